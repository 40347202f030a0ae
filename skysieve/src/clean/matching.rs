//! Which input is which band: by what the caller states, by header or by file name.

use std::path::Path;

use sky::fits::MapFile;

use crate::card::InputBand;
use crate::{Error, Progress, Result};

/// How far a stated frequency may lie from a band's, as a share of it.
const FREQUENCY_TOLERANCE: f64 = 0.04;

/// What is known of an input's band.
pub struct Clues<'a> {
    /// The file's path, or words for an array.
    pub label: &'a Path,
    pub stated: Option<&'a str>,
    pub file: Option<&'a MapFile>,
}

/// For each band, the number of its input. Position alone never decides.
pub fn assign(
    bands: &[InputBand],
    inputs: &[Clues<'_>],
    trust: bool,
    progress: &dyn Progress,
) -> Result<Vec<usize>> {
    let mut assigned: Vec<Option<usize>> = vec![None; bands.len()];
    let mut misnamed = None;
    for (number, clues) in inputs.iter().enumerate() {
        let band = identify(bands, clues, trust).map_err(|error| error.in_file(clues.label))?;
        let (name, label) = (&bands[band].name, clues.label.display());
        if let Some(earlier) = assigned[band].replace(number) {
            let earlier = inputs[earlier].label.display();
            let problem = format!("is band {name}, and so is {earlier}; give each band once");
            return Err(Error::file(clues.label, problem));
        }
        if let [named] = in_file_name(bands, clues)[..]
            && named != band
        {
            if !trust && misnamed == Some((named, band)) {
                let other = &bands[named].name;
                return Err(Error::invalid(format!(
                    "{label} is given as band {name}, and the file named for {name} as {other}; \
                     swap them, or pass --trust-inputs"
                )));
            }
            misnamed = Some((band, named));
            progress.note(&format!("{label}: taken as band {name}, in spite of its name"));
        }
    }
    let absent: Vec<_> = (0..bands.len()).filter(|&band| assigned[band].is_none()).collect();
    if !absent.is_empty() {
        return Err(Error::invalid(format!(
            "band {} is missing; the model needs a map for each of {}",
            list(bands, absent),
            list(bands, 0..bands.len())
        )));
    }
    Ok(assigned.into_iter().flatten().collect())
}

fn identify(bands: &[InputBand], clues: &Clues<'_>, trust: bool) -> Result<usize> {
    let all = list(bands, 0..bands.len());
    let from_header = clues.file.and_then(|file| in_header(bands, file));
    if let Some(stated) = clues.stated {
        let by_name = bands.iter().position(|band| band.name.eq_ignore_ascii_case(stated));
        let band = by_name.or_else(|| only(&in_text(bands, stated))).ok_or_else(|| {
            Error::invalid(format!("is given as band {stated}, but the model's bands are {all}"))
        })?;
        return match from_header {
            Some(other) if other != band && !trust => Err(Error::invalid(format!(
                "is given as band {stated}, but its header says {}; \
                 correct that, or pass --trust-inputs",
                bands[other].name
            ))),
            _ => Ok(band),
        };
    }
    let cause =
        match (from_header, &in_file_name(bands, clues)[..], clues.file.and_then(MapFile::ghz)) {
            (Some(band), &[named], _) if named != band => {
                format!(
                    "is band {} by its header but {} by its name",
                    bands[band].name, bands[named].name
                )
            }
            (Some(band), ..) | (None, &[band], None) => return Ok(band),
            (None, _, Some(ghz)) => format!("is at {ghz} GHz, where the model has no band"),
            (None, [], None) => "has no band in its header or its name".into(),
            (None, several, None) => {
                format!("has the bands {} in its name", list(bands, several.to_vec()))
            }
        };
    Err(Error::invalid(format!("{cause}; write BAND=FILE, with BAND one of {all}")))
}

fn in_header(bands: &[InputBand], file: &MapFile) -> Option<usize> {
    let mut texts = ["BAND", "FREQ", "CHANNEL"].into_iter().filter_map(|key| file.text(key));
    let by_frequency = file.ghz().and_then(|ghz| at_frequency(bands, ghz));
    texts.find_map(|text| only(&in_text(bands, text))).or(by_frequency)
}

fn in_file_name(bands: &[InputBand], clues: &Clues<'_>) -> Vec<usize> {
    let name = clues.file.and_then(|file| file.path().file_name());
    name.map(|name| in_text(bands, &name.to_string_lossy())).unwrap_or_default()
}

/// The bands that a text mentions. Surer kinds of mention hide the others, so that the `v1` of
/// `K_v1` is not band V1 and the `13` of `sim_13_11ghz` is not band 13.
fn in_text(bands: &[InputBand], text: &str) -> Vec<usize> {
    let all: Vec<_> = text.split(|letter: char| !letter.is_alphanumeric()).collect();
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
    let exact = bands.iter().enumerate().filter(|(_, band)| band.ghz == ghz).map(|(at, _)| at);
    only(&exact.collect::<Vec<_>>())
        .or_else(|| only(&(0..bands.len()).filter(near).collect::<Vec<_>>()))
}

fn only(found: &[usize]) -> Option<usize> {
    found.first().copied().filter(|_| found.len() == 1)
}

fn list(bands: &[InputBand], which: impl IntoIterator<Item = usize>) -> String {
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
            let instrument = sky::Instrument::load(instrument).unwrap();
            let bands: Vec<_> = instrument.bands.iter().map(InputBand::from).collect();
            assert_eq!(list(&bands, in_text(&bands, name)), expected, "{name}");
        }
    }
}
