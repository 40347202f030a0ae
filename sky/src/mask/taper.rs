//! The profiles with which a mask rises from its edge.

use std::f64::consts::{PI, TAU};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A kind of apodization, as NaMaster names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Taper {
    /// x − sin(2πx)/2π, where x is the distance to the edge over the taper's width.
    C1,
    /// (1 − cos πx)/2.
    #[default]
    C2,
    /// Holes grow by 2.5 widths, and the result is blurred by a Gaussian whose σ is the width.
    Gaussian,
}

impl Taper {
    /// The weight at `x` widths from a straight edge.
    pub fn profile(self, x: f64) -> f64 {
        match self {
            _ if x <= 0.0 => 0.0,
            Self::Gaussian => 0.5 * libm::erfc((2.5 - x) / 2f64.sqrt()),
            _ if x >= 1.0 => 1.0,
            Self::C1 => x - libm::sin(TAU * x) / TAU,
            Self::C2 => 0.5 * (1.0 - libm::cos(PI * x)),
        }
    }
}

impl FromStr for Taper {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "c1" => Ok(Self::C1),
            "c2" => Ok(Self::C2),
            "gaussian" | "smooth" => Ok(Self::Gaussian),
            _ => Err(Error::invalid(format!("taper {text:?} is unknown; use c1, c2 or gaussian"))),
        }
    }
}
