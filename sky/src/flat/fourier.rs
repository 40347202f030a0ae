//! The two-dimensional Fourier transform of real images.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2};
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};

use super::{Complex64, Grid};

/// The transform of a real image, `[ny][nx/2 + 1]`. [`Grid::modes`] says which mode is where.
pub type Modes = Array2<Complex64>;

/// Columns transformed together: their gather reads whole cache lines.
const STRIP: usize = 8;

/// Planned transforms for one grid, shareable between threads.
///
/// White noise of unit variance per pixel has C_ℓ = [`Grid::pixel_area`], so multiplying its
/// modes by √(C_ℓ / pixel area) draws a Gaussian field of spectrum C_ℓ.
#[derive(Clone)]
pub struct Fft2 {
    grid: Grid,
    rows_forward: Arc<dyn RealToComplex<f64>>,
    rows_inverse: Arc<dyn ComplexToReal<f64>>,
    columns_forward: Arc<dyn Fft<f64>>,
    columns_inverse: Arc<dyn Fft<f64>>,
}

impl Fft2 {
    /// Plans both directions.
    pub fn new(grid: Grid) -> Self {
        let (mut real, mut complex) = (RealFftPlanner::new(), FftPlanner::new());
        Self {
            grid,
            rows_forward: real.plan_fft_forward(grid.nx),
            rows_inverse: real.plan_fft_inverse(grid.nx),
            columns_forward: complex.plan_fft_forward(grid.ny),
            columns_inverse: complex.plan_fft_inverse(grid.ny),
        }
    }

    /// The grid that this was planned for.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The sum of image · e^(−iℓ·x) over pixels, unscaled.
    ///
    /// # Panics
    /// If the image does not have the grid's shape.
    pub fn forward(&self, image: ArrayView2<f64>) -> Modes {
        assert_eq!(image.dim(), self.grid.shape(), "the image must have the grid's shape");
        let mut modes = Modes::zeros(self.grid.mode_shape());
        let mut line = ndarray::Array1::zeros(self.grid.nx);
        let mut scratch = self.rows_forward.make_scratch_vec();
        for (row, mut out) in image.rows().into_iter().zip(modes.rows_mut()) {
            line.assign(&row);
            let (line, out) = (line.as_slice_mut(), out.as_slice_mut());
            self.rows_forward
                .process_with_scratch(line.expect("owned"), out.expect("owned"), &mut scratch)
                .expect("the lengths are the plan's");
        }
        transform_columns(&*self.columns_forward, &mut modes);
        modes
    }

    /// The image whose [`Self::forward`] transform is `modes`.
    ///
    /// # Panics
    /// If the modes do not have the grid's [`Grid::mode_shape`].
    pub fn inverse(&self, mut modes: Modes) -> Array2<f64> {
        assert_eq!(modes.dim(), self.grid.mode_shape(), "the modes must have the grid's shape");
        if !modes.is_standard_layout() {
            modes = modes.as_standard_layout().into_owned();
        }
        transform_columns(&*self.columns_inverse, &mut modes);
        let mut image = Array2::zeros(self.grid.shape());
        let mut scratch = self.rows_inverse.make_scratch_vec();
        for (mut row, mut out) in modes.rows_mut().into_iter().zip(image.rows_mut()) {
            // A real image has no imaginary part at these two frequencies.
            row[0].im = 0.0;
            if self.grid.nx.is_multiple_of(2) {
                row[self.grid.nx / 2].im = 0.0;
            }
            let (row, out) = (row.as_slice_mut(), out.as_slice_mut());
            self.rows_inverse
                .process_with_scratch(row.expect("owned"), out.expect("owned"), &mut scratch)
                .expect("the lengths are the plan's");
        }
        image *= 1.0 / self.grid.pixels() as f64;
        image
    }
}

fn transform_columns(fft: &dyn Fft<f64>, modes: &mut Modes) {
    let (height, width) = modes.dim();
    let modes = modes.as_slice_mut().expect("standard layout");
    let mut strip = vec![Complex64::ZERO; STRIP * height];
    let mut scratch = vec![Complex64::ZERO; fft.get_inplace_scratch_len()];
    for first in (0..width).step_by(STRIP) {
        let count = STRIP.min(width - first);
        for (y, row) in modes.chunks_exact(width).enumerate() {
            for (x, &value) in row[first..first + count].iter().enumerate() {
                strip[x * height + y] = value;
            }
        }
        fft.process_with_scratch(&mut strip[..count * height], &mut scratch);
        for (y, row) in modes.chunks_exact_mut(width).enumerate() {
            for (x, value) in row[first..first + count].iter_mut().enumerate() {
                *value = strip[x * height + y];
            }
        }
    }
}
