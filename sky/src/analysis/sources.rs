//! Polarized radio sources, found in the maps themselves.

use super::{Teb, weighted_sum};
use crate::harmonics::{Beam, Spin, Transform, smooth};
use crate::mask::{Mask, Taper};
use crate::{Map, Nside, Observation, Result, Stokes};

/// The search works at this nside and up to this multipole, which suits beams of about 1°.
const NSIDE: usize = 128;
const LMAX: usize = 300;
/// Below this multipole the diffuse sky and 1/f noise outshine a source.
const KNEE: f64 = 100.0;
/// The width of the surroundings that a peak is compared with.
const SURROUNDINGS_ARCMIN: f64 = 360.0;
/// A source has this many times the Q² + U² of its surroundings, of which it makes up 2% itself.
/// That is 5σ, which chance reaches about once in the whole sky.
const CONTRAST: f32 = 10.0;
/// Holes reach this far past the pixels that stand out.
const MARGIN_DEGREES: f64 = 1.0;

/// A mask with a hole at each compact source in Q and U.
///
/// The bands are added with weights ν⁻², as a source of flat flux density has, and filtered by
/// b_ℓ·ℓ²/(ℓ² + 100²). A peak is judged by its own surroundings, so bright or noisy sky has no more
/// false sources than quiet sky.
pub fn without_sources(observation: &Observation<'_>) -> Result<Mask> {
    let nside = Nside::new(NSIDE)?.min(observation.grid().nside());
    let coarse = observation.clone().in_ordering(crate::Ordering::Ring)?.at_nside(nside)?;
    let weights = coarse.bands().iter().map(|band| band.ghz.map_or(1.0, |ghz| ghz.powi(-2)));
    let sum = weighted_sum(weights.zip(&coarse.maps()?))?;
    let (beam, transform) =
        (coarse.require_beam(0)?, Transform::new(nside, LMAX.min(3 * nside.get() - 1)));
    let filter = |ell: f64| beam.at(ell, Spin::Two) * ell * ell / (ell * ell + KNEE * KNEE);
    let filtered = Teb::of(&sum, &transform).to_map(&transform, |ell, _| filter(ell as f64))?;

    let pixels = filtered.require(Stokes::Q)?.iter().zip(filtered.require(Stokes::U)?);
    let seen = pixels.zip(sum.require(Stokes::Q)?);
    let power = seen.map(|((q, u), data)| if data.is_nan() { f32::NAN } else { q * q + u * u });
    let power = Map::from_planes(sum.grid(), [(Stokes::T, power.collect())])?;
    let around = smooth(&power, &Beam::gaussian(SURROUNDINGS_ARCMIN)?)?;
    let pixels = power.require(Stokes::T)?.iter().zip(around.require(Stokes::T)?);
    let kept = pixels.map(|(&own, &around)| 1.0 - f32::from(own > CONTRAST * around));
    let tapered = Mask::new(sum.grid(), kept.collect())?.apodize(Taper::C2, MARGIN_DEGREES)?;
    Mask::new(sum.grid(), tapered.values().iter().map(|weight| weight.floor()).collect())
}
