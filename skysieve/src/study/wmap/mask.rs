//! The combined mask and its taper.

use sky::harmonics::{Spin, Transform};
use sky::mask::Mask;
use sky::{Map, Stokes};

use super::beams::Profile;
use super::modes::{Modes, sum};
use super::survey::Survey;
use crate::clean::Source;
use crate::study::Shared;
use crate::{Result, Silent, spectra};

/// The share of the sky that is cut for its brightness, in T and again in polarization.
const BRIGHT_SHARE: f64 = 0.2;
/// A source of about 1 Jy stands this far above its surroundings in K, in µK.
const SOURCE_UK: f32 = 60.0;
const PLANE_DEGREES: f64 = 5.0;
/// The paper's whole taper.
const PAPER_BLUR_ARCMIN: f64 = 15.0;

/// The user's masks, or else one made from the maps, without missing pixels and tapered.
pub fn tapered(survey: &Survey, shared: &Shared) -> Result<Mask> {
    let own = shared.mask.is_empty().then(|| faint_sky(survey)).transpose()?;
    let given = shared.mask.iter().cloned().map(Source::File);
    let options = spectra::Options {
        masks: given.chain(own.as_ref().map(Source::from)).collect(),
        cut_latitude: own.as_ref().map(|_| PLANE_DEGREES),
        apodize: survey.plan.published.then_some(0.0),
        ordering: shared.ordering,
        ..spectra::Options::default()
    };
    // A sum is missing wherever a term is.
    let all = sum(survey.planes.stokes(), survey.maps.iter().flatten().map(|map| (1.0, map)))?;
    let (mask, _) = spectra::mask::build(&[all], &options, &Silent)?;
    let pixel_arcmin = 60.0 * survey.plan.nside.pixel_size().to_degrees();
    if survey.plan.published && pixel_arcmin < PAPER_BLUR_ARCMIN / 2.0 {
        return Ok(mask.blur(PAPER_BLUR_ARCMIN)?);
    }
    Ok(mask)
}

/// Keeps the pixels where K − V is faint. The CMB cancels in it, so the cut cannot bias the CMB.
fn faint_sky(survey: &Survey) -> Result<Map> {
    let bands = survey.whole()?;
    let galaxy = sum(survey.planes.stokes(), [(1.0, &bands[0]), (-1.0, &bands[3])])?;
    let nside = survey.plan.nside;
    let transform = Transform::new(nside, survey.plan.band_lmax.min(400));
    let modes = Modes::of(&galaxy, &transform);
    let smoothed = |degrees: f64| {
        let pixels = 3.0 * nside.pixel_size().to_degrees();
        let beam = Profile::gaussian(60.0 * degrees.max(pixels))?;
        modes.clone().filtered(|ell, spin: Spin| beam.at(ell, spin)).to_map(&transform)
    };
    let (compact, diffuse) = (smoothed(1.0)?, smoothed(4.0)?);

    let mut kept = vec![1.0; nside.pixels()];
    let mut cut = |values: Vec<f32>, limit: Option<f32>| {
        let rank = ((1.0 - BRIGHT_SHARE) * values.len() as f64) as usize;
        let limit = limit.unwrap_or(*values.clone().select_nth_unstable_by(rank, f32::total_cmp).1);
        kept.iter_mut().zip(values).for_each(|(kept, value)| *kept *= f32::from(value <= limit));
    };
    if let Some((compact, diffuse)) = compact.plane(Stokes::T).zip(diffuse.plane(Stokes::T)) {
        cut(diffuse.to_vec(), None);
        cut(compact.iter().zip(diffuse).map(|(a, b)| a - b).collect(), Some(SOURCE_UK));
    }
    if let Some((q, u)) = diffuse.plane(Stokes::Q).zip(diffuse.plane(Stokes::U)) {
        cut(q.iter().zip(u).map(|(q, u)| q * q + u * u).collect(), None);
    }
    Ok(Map::new(survey.grid()).with(Stokes::T, kept)?)
}
