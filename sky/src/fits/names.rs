//! What columns are called, in capitals and without punctuation.

use super::Column;
use crate::Stokes;

/// The pixel numbers of a partial sky.
pub const INDEX: &[&str] = &["PIXEL", "PIX", "IPIX", "PIXELS", "HPXPIXEL"];
/// A mask.
pub const MASK: &[&str] = &["MASK", "BINARYMASK"];
/// WMAP's count of observations.
pub const OBSERVATIONS: &[&str] = &["NOBS"];

/// The rms error of a pixel, in HEALPix's partial format.
pub const ERROR: &[&str] = &["SERROR"];

/// A Stokes parameter's values.
pub const fn values(stokes: Stokes) -> &'static [&'static str] {
    match stokes {
        Stokes::T => {
            &["TEMPERATURE", "ISTOKES", "STOKESI", "T", "I", "TEMP", "INTENSITY", "IMAP", "SIGNAL"]
        }
        Stokes::Q => &["QPOLARISATION", "QPOLARIZATION", "QSTOKES", "STOKESQ", "Q", "QPOL", "QMAP"],
        Stokes::U => &["UPOLARISATION", "UPOLARIZATION", "USTOKES", "STOKESU", "U", "UPOL", "UMAP"],
    }
}

/// Its inverse variance, as in QUIJOTE's files.
pub const fn weight(stokes: Stokes) -> &'static [&'static str] {
    match stokes {
        Stokes::T => &["WEII"],
        Stokes::Q => &["WEIQ"],
        Stokes::U => &["WEIU"],
    }
}

/// Its variance, as in Planck's files.
pub const fn variance(stokes: Stokes) -> &'static [&'static str] {
    match stokes {
        Stokes::T => &["IICOV"],
        Stokes::Q => &["QQCOV"],
        Stokes::U => &["UUCOV"],
    }
}

/// The covariance of Q and U.
pub const COVARIANCE: &[&str] = &["COVQU", "QUCOV"];

/// The numeric column with the earliest of `names`.
pub fn find<'a>(columns: &'a [Column], names: &[&str]) -> Option<&'a Column> {
    let numeric = || columns.iter().filter(|column| column.is_numeric());
    names.iter().find_map(|name| numeric().find(|column| is_one_of(column, &[name])))
}

/// Whether a column has one of `names`.
pub fn is_one_of(column: &Column, names: &[&str]) -> bool {
    let letters = column.name.bytes().filter(u8::is_ascii_alphanumeric);
    let letters = letters.map(|letter| letter.to_ascii_uppercase());
    names.iter().any(|name| name.bytes().eq(letters.clone()))
}
