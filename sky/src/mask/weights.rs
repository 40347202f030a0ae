//! Users' weights: telling them from a sky map, and bringing them to one scale.

use crate::{Error, Result, calibrate};

/// What a header suggests that a column holds. Masks are often saved under a sky's name or unit,
/// so the values decide.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Label {
    /// Nothing suggests a sky.
    Weights,
    /// It is named as a Stokes parameter.
    Stokes,
    /// It has a unit of temperature or intensity.
    Brightness,
}

/// Scales `values` so that the largest is 1, and makes 0 of those that are missing or no larger
/// than the ringing that smoothing has left. Refuses a sky map.
pub(crate) fn normalize(values: &mut [f32], label: Label) -> Result<()> {
    calibrate(values, 1.0, None);
    let (low, peak) = values.iter().fold((0.0_f32, 0.0_f32), |(a, b), &v| (a.min(v), b.max(v)));
    if is_sky(values, low, peak, label) {
        return Err(Error::invalid(format!(
            "is not a mask: its values, from {low} to {peak}, are those of a sky; give weights \
             that are 0 where the sky is cut and positive where it is kept"
        )));
    }
    values.iter_mut().for_each(|value| *value = if *value > -low { *value / peak } else { 0.0 });
    Ok(())
}

fn is_sky(values: &[f32], low: f32, peak: f32, label: Label) -> bool {
    let above = |level: f32| values.iter().filter(|value| value.abs() > level).count();
    // Of a mask's pixels that stand out from its ringing, many are near the peak: a tenth, even
    // for a Gaussian spot. Only a few of a sky's are.
    let has_plateau = 20 * above(0.5 * peak) >= above(f32::max(-0.3 * low, 1e-3 * peak));
    let cuts = low < 0.0 || above(0.0) < values.len();
    // A sharp edge rings by 9% when its multipoles are cut off.
    if -low > 1e-4 * peak {
        return !has_plateau || -low > 0.15 * peak;
    }
    match label {
        _ if peak == 0.0 || ((0.9..=1.1).contains(&peak) && has_plateau) => false,
        Label::Weights => false,
        // The Galactic plane outshines most of the sky by far more than any survey's depth varies.
        Label::Stokes => !cuts && 2 * above(peak / 300.0) < values.len(),
        Label::Brightness => !(has_plateau && cuts),
    }
}
