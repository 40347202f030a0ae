//! Convolution with a mask's power, over the plane of modes.
//!
//! Everything convolved here is real and even, f(−ℓ) = f(ℓ). So two functions travel together as
//! real and imaginary part, and only the rows with ℓy ≥ 0 are stored and transformed: a quarter
//! of the work of plain complex transforms.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2};
use rustfft::{Fft, FftPlanner};

use super::{Complex64, Fft2, Grid};

/// Spare values after each row. Rows a power of two apart would evict each other from the cache.
const ROW_PADDING: usize = 4;

/// Convolves with P(ℓ) = |mask's transform|² / pixels², averaged with its mirror image.
///
/// Bins are round, so the mirror-odd part of P only makes terms in sin Δ, which vanish but for the
/// graininess of the grid. NaMaster leaves them out too.
pub(super) struct Convolver {
    grid: Grid,
    /// Forward and inverse.
    rows: [Arc<dyn Fft<f64>>; 2],
    columns: [Arc<dyn Fft<f64>>; 2],
    /// The transform of P, as `[x][y]` for x ≥ 0, with the scale of the round trip.
    response: Array2<f64>,
}

impl Convolver {
    pub fn new(fft: &Fft2, mask: ArrayView2<f64>) -> Self {
        let grid = fft.grid();
        let autocorrelation = fft.inverse(fft.forward(mask).map(|mode| mode.norm_sqr().into()));
        let scale = 0.5 / (grid.pixels() as f64).powi(2);
        let response = Array2::from_shape_fn((grid.nx / 2 + 1, grid.ny), |(x, y)| {
            scale * (autocorrelation[[y, x]] + autocorrelation[[(grid.ny - y) % grid.ny, x]])
        });
        let mut planner = FftPlanner::new();
        let mut plan = |len| [planner.plan_fft_forward(len), planner.plan_fft_inverse(len)];
        Self { grid, rows: plan(grid.nx), columns: plan(grid.ny), response }
    }

    /// The distance between the rows of a plane.
    pub fn stride(grid: Grid) -> usize {
        grid.nx + ROW_PADDING
    }

    /// A plane of zeros: the rows with ℓy ≥ 0, [`Self::stride`] apart.
    pub fn plane(&self) -> Vec<Complex64> {
        vec![Complex64::ZERO; (self.grid.ny / 2 + 1) * Self::stride(self.grid)]
    }

    /// Convolves a plane in place.
    pub fn convolve(&self, plane: &mut [Complex64]) {
        let (Grid { nx, ny, .. }, stride) = (self.grid, Self::stride(self.grid));
        let plans = self.rows.iter().chain(&self.columns);
        let scratch = plans.map(|plan| plan.get_inplace_scratch_len()).max().unwrap_or(0);
        let mut scratch = vec![Complex64::ZERO; scratch];

        for row in plane.chunks_exact_mut(stride) {
            if row.iter().any(|&value| value != Complex64::ZERO) {
                self.rows[0].process_with_scratch(&mut row[..nx], &mut scratch);
            }
        }
        // The lower half of column x is the upper half of column −x.
        let mut column = vec![Complex64::ZERO; ny + 1];
        for (x, response) in self.response.rows().into_iter().enumerate() {
            let opposite = (nx - x) % nx;
            for (y, row) in plane.chunks_exact(stride).enumerate() {
                (column[ny - y], column[y]) = (row[opposite], row[x]);
            }
            self.columns[0].process_with_scratch(&mut column[..ny], &mut scratch);
            let response = response.as_slice().expect("rows are contiguous");
            column.iter_mut().zip(response).for_each(|(value, response)| *value *= response);
            self.columns[1].process_with_scratch(&mut column[..ny], &mut scratch);
            column[ny] = column[0];
            for (y, row) in plane.chunks_exact_mut(stride).enumerate() {
                (row[opposite], row[x]) = (column[ny - y], column[y]);
            }
        }
        for row in plane.chunks_exact_mut(stride) {
            self.rows[1].process_with_scratch(&mut row[..nx], &mut scratch);
        }
    }
}
