//! Which band, assembly and split an input is: by what the caller states, by its header or by its
//! file name. Its position never decides.

use std::path::Path;

use super::{InputBand, Split};
use crate::fits::MapFile;
use crate::{Band, ErrorKind, Instrument, Note, Result};

/// How far a stated frequency may lie from a band's, as a share of it.
pub const FREQUENCY_TOLERANCE: f64 = 0.04;

/// What is known of an input's band.
pub struct Clues<'a> {
    /// The file's path, or words for an array.
    pub label: &'a Path,
    /// The `BAND` of `BAND=FILE`, without its split.
    pub stated: Option<&'a str>,
    pub stated_split: Option<Split>,
    pub file: Option<&'a MapFile>,
}

impl<'a> Clues<'a> {
    pub fn new(label: &'a Path, statement: Option<&'a str>, file: Option<&'a MapFile>) -> Self {
        let (band, stated_split) = Split::strip(statement.unwrap_or_default());
        Self { label, stated: Some(band).filter(|band| !band.is_empty()), stated_split, file }
    }

    pub fn split(&self, trust: bool) -> Result<Split> {
        let own = self.file.map_or(Split::Whole, Split::of_file);
        match self.stated_split {
            Some(stated) if own != Split::Whole && own != stated && !trust => {
                Err(ErrorKind::Mismatch.error(format!(
                    "is given as {stated}, against its name; correct that, or pass `--trust-inputs`"
                )))
            }
            stated => Ok(stated.unwrap_or(own)),
        }
    }

    /// The number of its band among `bands`.
    pub fn band(&self, bands: &[InputBand], trust: bool) -> Result<usize> {
        let all = list(bands, 0..bands.len());
        let from_header = self.file.and_then(|file| in_header(bands, file));
        if let Some(stated) = self.stated {
            let band = named(bands, stated).ok_or_else(|| {
                ErrorKind::Mismatch
                    .error(format!("is given as band {stated}, but the bands are {all}"))
            })?;
            return match from_header {
                Some(other) if other != band && !trust => Err(ErrorKind::Mismatch.error(format!(
                    "is given as band {stated}, but its header says {}; \
                     correct that, or pass `--trust-inputs`",
                    bands[other].name
                ))),
                _ => Ok(band),
            };
        }
        let cause =
            match (from_header, &self.in_file_name(bands)[..], self.file.and_then(MapFile::ghz)) {
                (Some(band), &[named], _) if named != band => {
                    let [header, name] = [band, named].map(|band| &bands[band].name);
                    format!("is band {header} by its header but {name} by its name")
                }
                (Some(band), ..) | (None, &[band], None) => return Ok(band),
                (None, _, Some(ghz)) => format!("is at {ghz} GHz, where there is no band"),
                (None, [], None) => "has no band in its header or its name".into(),
                (None, several, None) => {
                    format!("has the bands {} in its name", list(bands, several.to_vec()))
                }
            };
        Err(ErrorKind::Unstated.error(format!("{cause}; write BAND=FILE, with BAND one of {all}")))
    }

    /// The frequency of a band that no instrument describes.
    pub fn ghz(&self) -> Option<f64> {
        let bare = |text: &str| text.parse().ok();
        let own = self.file.and_then(|file| file.ghz().or_else(|| frequency(&self.file_name())));
        let ghz = self.stated.and_then(frequency).or(own).or(self.stated.and_then(bare));
        ghz.filter(|ghz| (0.1..=1000.0).contains(ghz))
    }

    /// The detector assembly of `band` that it holds, unless it holds the whole band.
    pub fn assembly<'b>(&self, band: &'b Band) -> Option<&'b str> {
        let names = || band.assemblies.keys().map(String::as_str);
        let stated = names().find(|name| self.stated.is_some_and(|s| s.eq_ignore_ascii_case(name)));
        let keywords = ["DA", "BAND", "FREQ", "CHANNEL"].map(|key| self.file?.text(key));
        // Letter case counts, since `v1` is a version and `V1` an assembly.
        let file_name = self.file_name();
        let mut texts = keywords.into_iter().flatten().chain([file_name.as_str()]);
        stated.or_else(|| texts.find_map(|text| names().find(|&n| words(text).any(|w| w == n))))
    }

    /// Whether its header or its name mentions the instrument.
    pub fn mentions(&self, instrument: &Instrument) -> bool {
        self.header_names(instrument) || is_named_in(instrument, &self.file_name())
    }

    /// Whether it is one of the instrument's released maps, by its header or by its name.
    pub fn is_released_by(&self, instrument: &Instrument) -> bool {
        let name = self.file_name();
        let marked = instrument.release_patterns.iter().any(|pattern| has_words(&name, pattern));
        self.header_names(instrument) || marked && is_named_in(instrument, &name)
    }

    pub fn has_word(&self, word: &str) -> bool {
        has_words(&self.file_name(), word)
    }

    fn header_names(&self, instrument: &Instrument) -> bool {
        let texts = ["TELESCOP", "INSTRUME", "MISSION"].map(|key| self.file?.text(key));
        texts.into_iter().flatten().any(|text| is_named_in(instrument, text))
    }

    fn file_name(&self) -> String {
        let name = self.file.and_then(|file| file.path().file_name());
        name.unwrap_or_default().to_string_lossy().into_owned()
    }

    fn in_file_name(&self, bands: &[InputBand]) -> Vec<usize> {
        in_text(bands, &self.file_name())
    }
}

/// Notes each input that is taken as another band than its name says, and refuses two that cross.
pub fn check_names(
    bands: &[InputBand],
    assigned: &[(&Clues<'_>, usize)],
    trust: bool,
) -> Result<Vec<Note>> {
    let (mut notes, mut misnamed) = (Vec::new(), Vec::new());
    for &(clues, band) in assigned {
        let [named] = clues.in_file_name(bands)[..] else { continue };
        let (name, other, label) = (&bands[band].name, &bands[named].name, clues.label.display());
        if named != band && !trust && misnamed.contains(&(named, band)) {
            return Err(ErrorKind::Implausible.error(format!(
                "{label} is given as band {name}, and the file named for {name} as {other}; \
                 swap them, or pass `--trust-inputs`"
            )));
        } else if named != band {
            misnamed.push((band, named));
            notes.push(Note::Info(format!("{label}: taken as band {name}, in spite of its name")));
        }
    }
    Ok(notes)
}

/// The band that a user's word stands for: its name, one of its patterns, or its frequency.
pub fn named(bands: &[InputBand], word: &str) -> Option<usize> {
    let by_name = bands.iter().position(|band| band.name.eq_ignore_ascii_case(word));
    let by_number = || at_frequency(bands, word.parse().ok()?);
    by_name.or_else(|| only(&in_text(bands, word))).or_else(by_number)
}

fn is_named_in(instrument: &Instrument, text: &str) -> bool {
    instrument.patterns.iter().chain([&instrument.name]).any(|name| has_words(text, name))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric())
}

/// Whether the words of `phrase` stand together in `text`, in any letter case.
fn has_words(text: &str, phrase: &str) -> bool {
    let spaced = |text| format!(" {} ", words(text).collect::<Vec<_>>().join(" ").to_lowercase());
    spaced(text).contains(&spaced(phrase))
}

fn in_header(bands: &[InputBand], file: &MapFile) -> Option<usize> {
    let mut texts = ["BAND", "FREQ", "CHANNEL"].into_iter().filter_map(|key| file.text(key));
    let by_frequency = file.ghz().and_then(|ghz| at_frequency(bands, ghz));
    texts.find_map(|text| only(&in_text(bands, text))).or(by_frequency)
}

/// The bands that a text mentions. Surer kinds of mention hide the others, so that the `v1` of
/// `K_v1` is not band V1 and the `13` of `sim_13_11ghz` is not band 13.
fn in_text(bands: &[InputBand], text: &str) -> Vec<usize> {
    let all: Vec<_> = words(text).collect();
    let is_kelvin = |at: usize| {
        let scale = |next: &&str| ["cmb", "rj"].iter().any(|s| next.eq_ignore_ascii_case(s));
        all[at] == "K" && all.get(at + 1).is_some_and(scale)
    };
    let words = |with_kelvin: bool| -> Vec<&str> {
        let kept = (0..all.len()).filter(|&at| with_kelvin || !is_kelvin(at));
        kept.map(|at| all[at].trim_end_matches("band").trim_start_matches("band")).collect()
    };
    let mentioned = |words: &[&str], same: &dyn Fn(&str, &str) -> bool| -> Vec<usize> {
        let names = |band: usize| bands[band].patterns.iter().chain([&bands[band].name]);
        let is_named = |&band: &usize| names(band).any(|name| words.iter().any(|w| same(name, w)));
        (0..bands.len()).filter(is_named).collect()
    };
    let has_letter = |name: &str| name.chars().any(char::is_alphabetic);
    let kinds = [
        mentioned(&words(false), &|name, word| has_letter(name) && name == word),
        mentioned(&words(false), &|name, word| has_letter(name) && name.eq_ignore_ascii_case(word)),
        frequency(text).and_then(|ghz| at_frequency(bands, ghz)).into_iter().collect(),
        mentioned(&words(true), &|name, word| name == word),
    ];
    kinds.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
}

/// The number before `GHz`, as in `22.8GHz`, `22p8_ghz` or `023 GHz`.
fn frequency(text: &str) -> Option<f64> {
    let text = text.to_lowercase();
    let before = text.split_once("ghz")?.0.trim_end_matches([' ', '_']);
    let number = before.rsplit(|letter| !matches!(letter, '0'..='9' | '.' | 'p')).next()?;
    number.trim_start_matches(['p', '.']).replace('p', ".").parse().ok()
}

/// The one band at a frequency.
fn at_frequency(bands: &[InputBand], ghz: f64) -> Option<usize> {
    let near = |&band: &usize| (ghz / bands[band].ghz - 1.0).abs() < FREQUENCY_TOLERANCE;
    // A band may be named by a nominal frequency, as Planck's 030 is at 28.4 GHz.
    let exact =
        (0..bands.len()).filter(|&at| bands[at].ghz == ghz || bands[at].name.parse() == Ok(ghz));
    only(&exact.collect::<Vec<_>>())
        .or_else(|| only(&(0..bands.len()).filter(near).collect::<Vec<_>>()))
}

fn only(found: &[usize]) -> Option<usize> {
    found.first().copied().filter(|_| found.len() == 1)
}

pub fn list(bands: &[InputBand], which: impl IntoIterator<Item = usize>) -> String {
    which.into_iter().map(|band| bands[band].name.as_str()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_are_found_in_file_names() {
        for (instrument, name, expected) in [
            ("wmap", "wmap_band_iqumap_r9_9yr_Ka_v5.fits", "Ka"),
            ("wmap", "wmap_iqumap_r9_9yr_K1_v1.fits.gz", "K"),
            ("wmap", "WMAP_BAND_SMTH_IMAP_KA_V5.FITS", "Ka"),
            ("wmap", "w.fits", "W"),
            ("wmap", "Vband_K_CMB.fits", "V"),
            ("wmap", "sim_K_cmb.fits", "K"),
            ("wmap", "map40.7GHz.fits", "Q"),
            ("wmap", "Q_map_W.fits", "Q, W"),
            ("wmap", "a.fits", ""),
            ("quijote", "quijote_mfi_smth_skymap_17ghz_512_dr1_half1.fits", "17"),
            ("quijote", "sim_13_11GHz.fits", "11"),
            ("quijote", "mfi_19.fits", "19"),
        ] {
            let instrument = Instrument::load(instrument).unwrap();
            let bands: Vec<_> = instrument.bands.iter().map(InputBand::from).collect();
            assert_eq!(list(&bands, in_text(&bands, name)), expected, "{name}");
        }
    }
}
