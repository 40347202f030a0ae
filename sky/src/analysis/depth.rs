//! How a survey's noise varies over the sky, where no weights say so.

use super::{Observable, Teb};
use crate::harmonics::Transform;
use crate::mask::Mask;
use crate::{Map, Result};

/// The local variance is a mean over this many modes, and so is known to 7%.
const MODES: f64 = 400.0;
/// Where the smoothed mask² falls below this, the variance tends to its mean.
const THIN_MASK: f64 = 0.02;

/// Each pixel's noise variance over the mean under the `mask`, from a map in RING order that holds
/// noise alone. It is measured from a quarter of the multipole `last` on, where foregrounds are faint.
pub fn relative_variance(
    noise: Map,
    of: Observable,
    mask: &Mask,
    (transform, last): (&Transform, usize),
) -> Result<Vec<f32>> {
    let modes = Teb::masked(noise.keeping(of.stokes()), mask, transform);
    let spectra = of.modes().iter().filter_map(|&mode| Some(modes.mode(mode)?.spectrum()));
    let (power, range) = (super::statistics::mean_spectrum(spectra), (last / 4).max(2)..=last);
    let is_used = |ell| range.contains(&ell) && power[ell] > 0.0;
    let white = modes
        .to_map(transform, |ell, _| if is_used(ell) { power[ell].sqrt().recip() } else { 0.0 })?;
    let mut squares = vec![0.0; mask.values().len()];
    for (_, plane) in white.planes() {
        squares.iter_mut().zip(plane).for_each(|(sum, value)| *sum += value * value);
    }
    let weights: Vec<f32> = mask.values().iter().map(|weight| weight * weight).collect();

    // A Gaussian of width σ covers 4πσ², and so the share σ² of the sky's modes.
    let count: usize = range.map(|ell| of.modes().len() * (2 * ell + 1)).sum();
    let smoothed = |plane: &[f32]| transform.blur(plane, (MODES / count as f64).sqrt());
    let sum = |plane: &[f32]| plane.iter().map(|&value| f64::from(value)).sum::<f64>();
    let mean = (sum(&squares) / sum(&weights)).max(f64::MIN_POSITIVE);
    let ratio = |(square, weight): (f32, f32)| {
        let [square, weight] = [square, weight].map(|value| f64::from(value).max(0.0));
        ((square / mean + THIN_MASK) / (weight + THIN_MASK)) as f32
    };
    Ok(smoothed(&squares).into_iter().zip(smoothed(&weights)).map(ratio).collect())
}
