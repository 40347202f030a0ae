//! What the studies of the CMB are asked.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sky::Stokes;

use crate::study::Shared;
use crate::{Error, Result};

/// What `study cmb` and `study wmap` take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The Stokes parameters [default: those that all the maps have]
    #[arg(long, value_enum, ignore_case = true)]
    pub stokes: Option<Planes>,
    /// Another method to compare: a name or a .sieve file, as for clean; repeat it for more
    #[arg(long, value_name = "MODEL")]
    pub compare: Vec<PathBuf>,
    /// Leave out a method that is only compared, such as nilc, to save its time
    #[arg(long, value_name = "NAME")]
    pub without: Vec<String>,
    /// Spectra to compare with: a CAMB, WMAP or HEALPix file; repeat it for more
    #[arg(long, value_name = "FILE")]
    pub theory: Vec<PathBuf>,
    /// How well the power of the subtracted noise is known [default: 5, or as the bands measure it]
    #[arg(long, value_name = "PERCENT")]
    pub noise_uncertainty: Option<f64>,
    /// The simulated sky: default, curved, cmb, or a sky model's TOML file
    #[arg(long, value_name = "MODEL")]
    pub sky: Option<PathBuf>,
    /// The tensor-to-scalar ratio of the simulated sky [default: its model's]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    pub r: Option<f64>,
    /// Observe the simulated sky in two halves
    #[arg(long)]
    pub halves: bool,
    /// Give the simulated sky this much more rms noise than its weights state
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub noise_error: Option<f64>,
}

impl Options {
    /// The same without the options that no simulation depends on.
    pub(crate) fn simulated(self) -> Self {
        Self { theory: Vec::new(), noise_uncertainty: None, ..self }
    }

    pub(super) fn check(&self, shared: &Shared) -> Result<()> {
        let within = |value: Option<f64>, least| value.is_none_or(|v| (least..=100.0).contains(&v));
        let problem = if !shared.maps.is_empty() && (self.halves || self.noise_error.is_some()) {
            "`--halves` and `--noise-error` are for the simulated sky; leave them out, since halves \
             are known by half1 and half2 in the files' names"
        } else if !shared.maps.is_empty() && (self.sky.is_some() || self.r.is_some()) {
            "`--sky` and `--r` are for the simulated sky; leave them out, or give no maps"
        } else if self.r.is_some_and(|r| !(0.0..=1.0).contains(&r)) {
            "`--r` is out of range; give 0 to 1"
        } else if shared.as_published && !self.compare.is_empty() {
            "`--compare` is for the default method; leave it or `--as-published` out"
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
