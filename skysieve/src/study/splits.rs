//! Which share of a survey's time a file holds, by its name.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::clean::Input;

/// A share of a survey's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Split {
    Whole,
    /// Numbered 1 and 2.
    Half(u8),
    Year(u8),
}

impl Split {
    /// From `half1`, `half_2` or `yr3` in the file's name. The `9yr` of a release is no split.
    pub fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words: Vec<_> = name.split(|letter: char| !letter.is_alphanumeric()).collect();
        let numbered = |prefix: &str| {
            words.iter().enumerate().find_map(|(at, word)| match word.strip_prefix(prefix)? {
                "" => words.get(at + 1)?.parse().ok(),
                digits => digits.parse().ok(),
            })
        };
        let half = numbered("half").filter(|half| (1..=2).contains(half)).map(Self::Half);
        half.or(numbered("yr").map(Self::Year)).unwrap_or(Self::Whole)
    }

    /// The `MAP` arguments of each split.
    pub fn group(maps: &[PathBuf]) -> BTreeMap<Self, Vec<Input<'static>>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for input in maps.iter().map(Input::parse) {
            groups.entry(Self::of(input.label())).or_default().push(input);
        }
        groups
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
    fn splits_are_found_in_file_names() {
        for (name, split) in [
            ("half1/wmap_band_iqumap_r9_9yr_K_v5.fits", Split::Whole),
            ("wmap_band_iqumap_r9_yr3_K_v5.fits", Split::Year(3)),
            ("quijote_mfi_skymap_11ghz_512_dr1_half2.fits.gz", Split::Half(2)),
            ("K_HALF_1.FITS", Split::Half(1)),
            ("halfway_K.fits", Split::Whole),
        ] {
            assert_eq!(Split::of(name.as_ref()), split, "{name}");
        }
    }
}
