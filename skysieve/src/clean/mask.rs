//! A mask of any nside and ordering, as the pixels that it cuts from a map.

use sky::healpix::reorder;
use sky::mask::Mask;
use sky::{Grid, Ordering};

use super::{Options, Source};
use crate::Result;

/// For each pixel of `grid`, whether the mask is zero anywhere in it.
pub fn cut_pixels(mask: &Source<'_>, grid: Grid, options: &Options<'_>) -> Result<Vec<bool>> {
    let fitted = kept(mask, options).and_then(|kept| Ok(kept.fitted_to(grid)?));
    let fitted = fitted.map_err(|error| error.in_file(mask.mask_label()))?;
    let cut: Vec<_> = fitted.values().iter().map(|&share| share < 1.0).collect();
    Ok(match grid.ordering() {
        Ordering::Ring => cut,
        Ordering::Nested => reorder(grid.nside(), &cut, Ordering::Nested),
    })
}

/// The mask with its taper, if it has one, raised to 1.
fn kept(mask: &Source<'_>, options: &Options<'_>) -> Result<Mask> {
    let mask = mask.read_mask(options.ordering)?;
    Ok(Mask::new(mask.grid(), mask.values().iter().map(|&value| f32::from(value > 0.0)).collect())?)
}
