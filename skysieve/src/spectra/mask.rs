//! From the masks and cuts that were asked for, and the maps' gaps, to one tapered mask.

use sky::Map;
use sky::mask::Mask;

use super::Options;
use crate::{Progress, Result};

/// The least width, in degrees and in pixels, of the taper that sharp edges get. Left sharp, they
/// scatter large scales into the multipoles that the beam has dimmed.
const DEFAULT_TAPER: (f64, f64) = (2.0, 2.0);
/// The same for purification, which takes the taper's second derivative.
const PURIFYING_TAPER: (f64, f64) = (5.0, 4.0);

/// The mask that the options describe, and the number of missing pixels that joined it.
pub fn build(maps: &[Map], options: &Options, progress: &dyn Progress) -> Result<(Mask, usize)> {
    let grid = maps[0].grid();
    let mut given = Mask::full(grid)?;
    let mut sharp = Mask::full(grid)?;
    for source in &options.masks {
        let (mask, path) = (source.read_mask(options.ordering)?, source.mask_label());
        // A sharp mask stays one, although averaging it onto coarser pixels blurs its edge.
        let product = if mask.is_binary() { &mut sharp } else { &mut given };
        *product = product.product(&mask).map_err(|error| error.in_file(path))?;
    }
    if let Some(degrees) = options.cut_latitude {
        sharp = sharp.product(&Mask::latitude_cut(grid, degrees)?)?;
    }
    if options.quijote_footprint {
        sharp = sharp.product(&Mask::quijote(grid)?)?;
    }

    let asked = given.product(&sharp)?;
    let kept = maps.iter().try_fold(asked.clone(), |mask, map| mask.without_missing(map))?;
    let lost = || asked.values().iter().zip(kept.values()).map(|(asked, kept)| asked != kept);
    let missing = lost().filter(|&lost| lost).count();
    if missing > 0 {
        progress.note(&format!("{missing} missing pixels join the mask"));
    }

    if let Some(degrees) = options.apodize {
        let mask = if degrees == 0.0 { kept } else { kept.apodize(options.taper, degrees)? };
        return Ok((mask, missing));
    }
    // Gaps leave the user's own taper as it is, unless purification needs them smooth too.
    let sharp_gaps = missing > 0 && (options.purify_b || given.is_binary());
    if !sharp_gaps && !sharp.values().contains(&0.0) {
        return Ok((kept, missing));
    }
    let (degrees, pixels) = if options.purify_b { PURIFYING_TAPER } else { DEFAULT_TAPER };
    let degrees = (pixels * grid.nside().pixel_size().to_degrees()).clamp(degrees, 60.0);
    progress.note(&format!(
        "sharp edges of the mask are tapered over {degrees:.1}°; --apodize sets another width, or 0"
    ));
    let holes = Mask::new(grid, lost().map(|lost| f32::from(!lost)).collect())?;
    Ok((given.product(&sharp.product(&holes)?.apodize(options.taper, degrees)?)?, missing))
}
