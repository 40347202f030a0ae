//! Simulated skies and instruments, on the sphere and on flat patches.

mod emission;
mod flat_noise;
mod model;
mod parameter;
mod patch;
mod random;
mod sources;
mod sphere;

pub use emission::{Frequency, Law};
pub use flat_noise::FlatNoise;
pub use model::*;
pub use parameter::{Emission, Parameter};
pub use patch::{PatchGeometry, PatchParameters, PatchRanges, PatchSimulator, SimulatedPatch};
pub use random::{Range, Stream};
pub use sources::{Source, SourceCounts};
pub use sphere::{Fdec, FdecMask, NoiseModel, Planes, Settings, Simulator, Sky, Split, release};

use crate::spectra::Theory;
use crate::{Error, Result};

/// Lensed ΛCDM without tensors for the Planck 2018 parameters, up to ℓ = 4100.
pub fn cmb_spectrum() -> Theory {
    Theory::parse(include_str!("../../data/cmb_spectrum.txt")).expect("the built-in table is sound")
}

/// What tensor modes with r = 1 at k = 0.05/Mpc add to [`cmb_spectrum`], up to ℓ = 600.
pub fn tensor_spectrum() -> Theory {
    let table = include_str!("../../data/tensor_spectrum.txt");
    Theory::parse(table).expect("the built-in table is sound")
}

/// The standard deviation, in radians, of a Gaussian beam.
fn beam_sigma(fwhm_arcmin: f64) -> f64 {
    (fwhm_arcmin / 60.0).to_radians() / (8.0 * std::f64::consts::LN_2).sqrt()
}

/// Refuses a setting that is outside its limits, or not a number.
fn within(name: &str, value: f64, least: f64, most: f64) -> Result<()> {
    if (least..=most).contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name} is {value}; it must be from {least} to {most}")))
}
