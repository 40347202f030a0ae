//! Tapered masks on flat grids.

use ndarray::{Array2, ArrayView2};

use super::Grid;
use crate::mask::Taper;
use crate::{Error, Result};

/// How a flat mask falls to zero, at its holes and at the border of the image.
///
/// The border is an edge like any other: a patch of sky is not periodic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Apodization {
    /// The profile.
    pub taper: Taper,
    /// Its width at the border, in degrees. Steep spectra leak unless this is wide.
    pub border_degrees: f64,
    /// Its width around pixels that are not kept, in degrees.
    pub hole_degrees: f64,
}

/// Widths from an edge beyond which every profile is 1 to within 1e-6.
const FULL_HEIGHT: f64 = 7.5;

impl Apodization {
    /// Weights from 0 to 1 that are 0 wherever `keep` is false, and on the outermost pixels.
    pub fn mask(&self, grid: Grid, keep: ArrayView2<bool>) -> Result<Array2<f64>> {
        if keep.dim() != grid.shape() {
            let (found, shape) = (keep.dim(), grid.shape());
            return Err(Error::invalid(format!("the mask is {found:?}, but the grid {shape:?}")));
        }
        let [border, hole] = [self.border_degrees, self.hole_degrees].map(f64::to_radians);
        if !(border > 0.0 && hole > 0.0 && (border + hole).is_finite()) {
            return Err(Error::invalid("a taper needs a width; give a positive number of degrees"));
        }
        // A product of two profiles has no crease along the diagonals, as a distance would have.
        let rise = |count: usize, pixel: f64| -> Vec<f64> {
            let from_edge = |at: usize| at.min(count - 1 - at) as f64 * pixel;
            (0..count).map(|at| self.taper.profile(from_edge(at) / border)).collect()
        };
        let (across, up) = (rise(grid.nx, grid.dx), rise(grid.ny, grid.dy));
        let mut mask = distance_to_hole(grid, keep, FULL_HEIGHT * hole);
        for ((row, column), value) in mask.indexed_iter_mut() {
            *value = up[row] * across[column] * self.taper.profile(*value / hole);
        }
        Ok(mask)
    }
}

/// The distance in radians to the nearest pixel that is not kept, but at most `reach`.
fn distance_to_hole(grid: Grid, keep: ArrayView2<bool>, reach: f64) -> Array2<f64> {
    let mut in_column = keep.map(|&kept| if kept { reach } else { 0.0 });
    if keep.iter().all(|&kept| kept) {
        return in_column;
    }
    for mut line in in_column.columns_mut() {
        for _ in 0..2 {
            for row in 1..grid.ny {
                line[row] = line[row].min(line[row - 1] + grid.dy);
            }
            line.invert_axis(ndarray::Axis(0));
        }
    }
    Array2::from_shape_fn(grid.shape(), |(row, column)| {
        let mut least = in_column[[row, column]].powi(2);
        for step in 1..grid.nx {
            let sideways = (step as f64 * grid.dx).powi(2);
            if sideways >= least {
                break;
            }
            for other in [column.wrapping_sub(step), column + step] {
                if let Some(distance) = in_column.get([row, other]) {
                    least = least.min(sideways + distance * distance);
                }
            }
        }
        least.sqrt()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_DEGREES: Apodization =
        Apodization { taper: Taper::C2, border_degrees: 2.0, hole_degrees: 2.0 };

    #[test]
    fn a_mask_of_ones_is_tapered_at_the_border() {
        let grid = Grid::square(32, 30.0);
        let mask = TWO_DEGREES.mask(grid, Array2::from_elem((32, 32), true).view()).unwrap();
        assert!(mask.row(0).iter().chain(mask.column(31)).all(|&value| value == 0.0));
        assert!((mask[[16, 2]] - 0.5).abs() < 1e-12 && mask[[16, 16]] == 1.0);
    }

    #[test]
    fn the_taper_of_a_hole_is_round() {
        let keep = Array2::from_shape_fn((64, 64), |at| at != (30, 30));
        let mask = TWO_DEGREES.mask(Grid::square(64, 12.0), keep.view()).unwrap();
        assert_eq!(mask[[30, 30]], 0.0);
        for at in [[35, 30], [30, 25], [33, 34], [26, 27]] {
            assert!((mask[at] - 0.5).abs() < 1e-12, "{at:?}");
        }
    }
}
