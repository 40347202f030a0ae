//! What only the WMAP study is asked.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sky::Stokes;

use crate::study::Shared;
use crate::{Error, Result};

/// What only the WMAP study takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The Stokes parameters [default: those that all the maps have]
    #[arg(long, value_enum, ignore_case = true)]
    pub stokes: Option<Planes>,
    /// Spectra to compare with: a CAMB, WMAP or HEALPix file; repeat it for more
    #[arg(long, value_name = "FILE")]
    pub theory: Vec<PathBuf>,
    /// How well the power of the subtracted noise is known [default: 5]
    #[arg(long, value_name = "PERCENT")]
    pub noise_uncertainty: Option<f64>,
    /// Observe the simulated sky in two halves
    #[arg(long)]
    pub halves: bool,
    /// Give the simulated sky this much more rms noise than its weights state
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub noise_error: Option<f64>,
}

impl Options {
    pub(super) fn check(&self, shared: &Shared) -> Result<()> {
        let within = |value: Option<f64>, least| value.is_none_or(|v| (least..=100.0).contains(&v));
        let problem = if !shared.maps.is_empty() && (self.halves || self.noise_error.is_some()) {
            "`--halves` and `--noise-error` are for the simulated sky; leave them out, since halves \
             are known by half1 and half2 in the files' names"
        } else if !within(self.noise_uncertainty, 0.0) {
            "`--noise-uncertainty` is out of range; give 0 to 100 percent"
        } else if !within(self.noise_error, -50.0) {
            "`--noise-error` is out of range; give -50 to 100 percent"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

/// The Stokes parameters of a study.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Planes {
    /// Temperature
    #[value(alias = "i")]
    #[serde(alias = "T")]
    T,
    /// Polarization
    #[serde(alias = "QU")]
    Qu,
    /// Both
    #[value(alias = "iqu")]
    #[serde(alias = "TQU")]
    Tqu,
}

impl Planes {
    pub(super) fn stokes(self) -> &'static [Stokes] {
        match self {
            Self::T => &[Stokes::T],
            Self::Qu => &[Stokes::Q, Stokes::U],
            Self::Tqu => &Stokes::ALL,
        }
    }
}
