//! Mask files.

use std::path::Path;

use super::{MapFile, names};
use crate::{Map, Ordering, Result, Stokes, calibrate};

/// Reads a mask as the T plane of a map: 0 is cut, 1 is kept, and a taper lies between.
///
/// The mask is the column called `MASK`, or else the first that keeps any pixel: one of WMAP's
/// masks has only zeros in its first. Missing pixels are cut. `ordering` serves if the file states
/// none.
pub fn read_mask(path: impl AsRef<Path>, ordering: Option<Ordering>) -> Result<Map> {
    let file = MapFile::open(path)?;
    let grid = file.grid(ordering)?;
    let named = names::find(file.hdu().columns(), names::MASK);
    for column in file.columns().filter(|&column| named.is_none_or(|named| named == column)) {
        let mut values = file.read_column(column)?;
        calibrate(&mut values, 1.0, None);
        // Smoothed masks ring a little below 0 and above 1.
        if let Some(odd) = values.iter().find(|&&value| (value - 0.5).abs() > 0.6) {
            return Err(file.refusal(format!(
                "is not a mask: column {} holds {odd}; give values from 0 (cut) to 1 (kept)",
                column.name
            )));
        }
        values.iter_mut().for_each(|value| *value = if *value > 0.0 { *value } else { 0.0 });
        if values.iter().any(|&value| value > 0.0) {
            return Map::new(grid).with(Stokes::T, values);
        }
    }
    Err(file.refusal("keeps no pixel; a mask is 1 where the sky is kept and 0 where it is cut"))
}
