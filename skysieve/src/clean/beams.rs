//! A per-pixel model trained at one beam for all bands must see one beam in all bands.

use sky::harmonics::{Beam, match_beam};

use super::bands::Band;
use super::sample::Sample;
use crate::card::{Geometry, Separation};
use crate::{Progress, Result};

/// Beams within this share of each other count as equal.
const TOLERANCE: f64 = 0.02;
/// Where a beam spans six pixels, neighbours differ by at most 0.3 of the map's level, even in a
/// map of pure noise; in an unsmoothed map they differ by 1 or more.
const ROUGH: f64 = 0.6;

/// Smooths the bands to one beam if the model needs that. Returns the output's beam, if known.
pub fn equalize(
    maps: &Separation,
    bands: &mut [Band<'_>],
    sample: &Sample,
    progress: &dyn Progress,
) -> Result<Option<f64>> {
    if let Geometry::Patch(layout) = &maps.geometry {
        return Ok(Some(super::patches::output(maps, layout, bands[0].grid.nside())?.fwhm_arcmin));
    }
    let Some(trained) = maps.common_beam_arcmin else {
        let stated: Option<Vec<_>> = bands.iter().map(|band| band.beam_arcmin).collect();
        return Ok(maps.target.beam_arcmin.or(stated.and_then(|beams| common(&beams))));
    };
    let unstated: Vec<_> = (0..bands.len()).filter(|&at| bands[at].beam_arcmin.is_none()).collect();
    let pixel_arcmin = 60.0 * bands[0].grid.nside().pixel_size().to_degrees();
    let is_rough = |&at: &usize| sample.roughness(at).is_some_and(|steps| steps > ROUGH);
    let unsmoothed = (trained > 6.0 * pixel_arcmin && unstated.iter().any(is_rough))
        || differ_in_detail(maps, unstated.clone(), sample);
    if unsmoothed {
        progress.note("no beam is stated, and the maps are not smoothed; taken as the bands' own");
    } else if !unstated.is_empty() {
        progress.note(&format!("no beam is stated; taken as {trained}′, as in training"));
    }
    let assumed = |at: usize| if unsmoothed { maps.bands[at].fwhm_arcmin } else { trained };
    let beams: Vec<_> =
        (0..bands.len()).map(|at| bands[at].beam_arcmin.unwrap_or(assumed(at))).collect();
    if let Some(beam) = common(&beams) {
        return Ok(Some(beam));
    }
    let target = beams.iter().copied().fold(trained, f64::max);
    progress.note(&format!("the bands' beams differ; all are smoothed to {target}′"));
    for (at, (band, &beam)) in bands.iter_mut().zip(&beams).enumerate() {
        progress.step("smoothing", at, beams.len())?;
        if common(&[beam, target]).is_none() {
            band.replace(match_beam(
                &band.to_map()?,
                &Beam::gaussian(beam)?,
                &Beam::gaussian(target)?,
            )?);
        }
    }
    Ok(Some(target))
}

/// Whether the band with the widest beam of its own shows it, beside the two with the narrowest.
fn differ_in_detail(maps: &Separation, mut bands: Vec<usize>, sample: &Sample) -> bool {
    bands.sort_by(|&a, &b| maps.bands[b].fwhm_arcmin.total_cmp(&maps.bands[a].fwhm_arcmin));
    matches!(bands[..], [wide, .., narrow, witness] if sample.is_blurrier([wide, narrow, witness]))
}

fn common(beams: &[f64]) -> Option<f64> {
    let widest = beams.iter().copied().fold(0.0, f64::max);
    beams.iter().all(|&beam| beam >= (1.0 - TOLERANCE) * widest).then_some(widest)
}
