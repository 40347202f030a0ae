//! Which share of a survey's time a map holds.

use std::fmt;
use std::path::Path;

use crate::fits::{Header, MapFile};

/// A share of a survey's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Split {
    /// All of it.
    Whole,
    /// One of two halves, numbered 1 and 2.
    Half(u8),
    /// One year, numbered from 1.
    Year(u8),
}

impl Split {
    /// From `half1`, `half_2`, `halfmission-1` or `yr3` in the file's name. The `9yr` of a release
    /// is no split.
    pub fn of(path: &Path) -> Self {
        Self::in_text(&path.file_name().unwrap_or_default().to_string_lossy())
    }

    /// The keyword that records it.
    pub fn header(self) -> Header {
        let word = match self {
            Self::Whole => return Header::new(),
            Self::Half(half) => format!("half{half}"),
            Self::Year(year) => format!("yr{year}"),
        };
        Header::new().with("SPLIT", word, "share of the survey's time")
    }

    /// From the header, or else from the file's name.
    pub(super) fn of_file(file: &MapFile) -> Self {
        let stated = file.text("SPLIT").map(Self::in_text).filter(|&split| split != Self::Whole);
        stated.unwrap_or_else(|| Self::of(file.path()))
    }

    /// Takes the split off the end of a statement such as `Khalf1`, `K_yr3` or `half2`.
    pub(super) fn strip(statement: &str) -> (&str, Option<Self>) {
        let lower = statement.to_ascii_lowercase();
        let start = ["half", "yr"].into_iter().find_map(|word| lower.rfind(word));
        match start.map(|start| (start, Self::in_text(&lower[start..]))) {
            None | Some((_, Self::Whole)) => (statement, None),
            Some((start, split)) => (statement[..start].trim_end_matches('_'), Some(split)),
        }
    }

    fn in_text(text: &str) -> Self {
        let text = text.to_lowercase();
        let words: Vec<_> = text.split(|letter: char| !letter.is_alphanumeric()).collect();
        let numbered = |prefix: &str| {
            words.iter().enumerate().find_map(|(at, word)| match word.strip_prefix(prefix)? {
                "" => words.get(at + 1)?.parse().ok(),
                digits => digits.parse().ok(),
            })
        };
        let half = ["half", "halfmission", "ringhalf", "hm"].into_iter().find_map(numbered);
        let half = half.filter(|half| (1..=2).contains(half)).map(Self::Half);
        half.or(numbered("yr").map(Self::Year)).unwrap_or(Self::Whole)
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => f.write_str("whole survey"),
            Self::Half(half) => write!(f, "half {half}"),
            Self::Year(year) => write!(f, "year {year}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_are_found_in_file_names_and_statements() {
        for (name, split) in [
            ("half1/wmap_band_iqumap_r9_9yr_K_v5.fits", Split::Whole),
            ("wmap_iqumap_r9_yr3_K1_v5.fits", Split::Year(3)),
            ("quijote_mfi_skymap_11ghz_512_dr1_half2.fits.gz", Split::Half(2)),
            ("HFI_SkyMap_143_2048_R3.01_halfmission-2.fits", Split::Half(2)),
            ("K_HALF_1.FITS", Split::Half(1)),
            ("halfway_K.fits", Split::Whole),
        ] {
            assert_eq!(Split::of(name.as_ref()), split, "{name}");
        }
        assert_eq!(Split::strip("11half1"), ("11", Some(Split::Half(1))));
        assert_eq!(Split::strip("Ka_YR3"), ("Ka", Some(Split::Year(3))));
        assert_eq!(Split::strip("halfway"), ("halfway", None));
    }
}
