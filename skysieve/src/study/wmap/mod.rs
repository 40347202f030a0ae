//! The analysis of WMAP's five bands by Nørgaard-Nielsen (2012), as published or made sound.
//!
//! `given` opens or simulates the maps. `corrected` and `published` are the two methods. Each
//! prepares a `survey` at its own resolution, runs the `separators` on it, and fills the `pages`.

mod corrected;
mod given;
mod mask;
mod options;
mod pages;
mod published;
mod separators;
mod survey;

use self::corrected::Corrected;
use self::given::Given;
pub use self::options::{Options, Planes};
use self::published::Published;
use super::{Analysis, Opened, Shared};
use crate::{Progress, Result};

/// The resolution of the release and of the paper.
const RELEASED_NSIDE: usize = 512;
const OUTPUTS: &str = "cmb.fits cmb_truth.fits synchrotron.fits dust.fits mask.fits spectra.csv \
    errors.csv covariance.csv windows.csv null.csv methods.csv weights.csv models.csv \
    foregrounds.csv residuals.csv scatter.csv";

pub(super) fn open(shared: &Shared, options: &Options, progress: &dyn Progress) -> Result<Opened> {
    options.check(shared)?;
    // The nside of a simulated sky, and the number of simulations.
    let (nside, simulations) = match (shared.as_published, shared.quick) {
        (false, false) => (256, 100),
        (false, true) => (128, 30),
        (true, false) => (RELEASED_NSIDE, 30),
        (true, true) => (256, 5),
    };
    let given = Given::open(shared, options, nside, progress)?;
    let mut inputs = given.observation.files();
    inputs
        .extend(options.theory.iter().map(|path| (super::provenance::THEORY.into(), path.clone())));
    let analysis: Box<dyn Analysis> = match shared.as_published {
        false => Box::new(Corrected::new(given, shared, options, nside, progress)?),
        true => Box::new(Published::new(given, shared, progress)?),
    };
    Ok(Opened {
        analysis,
        inputs,
        simulations: shared.sims.unwrap_or(simulations),
        outputs: OUTPUTS,
    })
}
