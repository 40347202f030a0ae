//! A mask of any nside and ordering, as the pixels that it cuts from a map.

use std::path::Path;

use sky::healpix::reorder;
use sky::mask::Mask;
use sky::{Grid, Ordering, Stokes};

use super::{Options, Source};
use crate::Result;

/// For each pixel of `grid`, whether the mask is zero anywhere in it.
pub fn cut_pixels(mask: &Source<'_>, grid: Grid, options: &Options<'_>) -> Result<Vec<bool>> {
    let label = mask.path().unwrap_or(Path::new("the mask"));
    let fitted = kept(mask, options).and_then(|kept| Ok(kept.fitted_to(grid)?));
    let fitted = fitted.map_err(|error| error.in_file(label))?;
    let cut: Vec<_> = fitted.values().iter().map(|&share| share < 1.0).collect();
    Ok(match grid.ordering() {
        Ordering::Ring => cut,
        Ordering::Nested => reorder(grid.nside(), &cut, Ordering::Nested),
    })
}

/// The mask with its taper, if it has one, raised to 1.
fn kept(mask: &Source<'_>, options: &Options<'_>) -> Result<Mask> {
    let binary = |grid, values: &[f32]| {
        Ok(Mask::new(grid, values.iter().map(|&value| f32::from(value > 0.0)).collect())?)
    };
    match mask {
        Source::File(path) => {
            let map = sky::fits::read_mask(path, options.ordering)?;
            binary(map.grid(), map.require(Stokes::T)?)
        }
        Source::Arrays(arrays) => binary(arrays.grid(options)?, arrays.plane(Stokes::T)?),
    }
}
