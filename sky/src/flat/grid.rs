//! The geometry of a flat image and of its Fourier modes.

use std::f64::consts::{SQRT_2, TAU};

use ndarray::Array2;

use super::{Complex64, Modes};

/// The shape of a flat image and the size of its pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// Columns.
    pub nx: usize,
    /// Rows.
    pub ny: usize,
    /// Width of a pixel, in radians.
    pub dx: f64,
    /// Height of a pixel, in radians.
    pub dy: f64,
}

impl Grid {
    /// A grid of `side` × `side` square pixels.
    pub fn square(side: usize, pixel_arcmin: f64) -> Self {
        let pixel = (pixel_arcmin / 60.0).to_radians();
        Self { nx: side, ny: side, dx: pixel, dy: pixel }
    }

    /// The shape of an image: rows, columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.ny, self.nx)
    }

    /// The shape of a real image's transform, which keeps only ℓx ≥ 0.
    pub fn mode_shape(&self) -> (usize, usize) {
        (self.ny, self.nx / 2 + 1)
    }

    /// The number of pixels.
    pub fn pixels(&self) -> usize {
        self.nx * self.ny
    }

    /// The solid angle of a pixel, in steradians.
    pub fn pixel_area(&self) -> f64 {
        self.dx * self.dy
    }

    /// The spacing of the modes in ℓx and in ℓy.
    pub fn fundamental(&self) -> (f64, f64) {
        (TAU / (self.nx as f64 * self.dx), TAU / (self.ny as f64 * self.dy))
    }

    /// The highest multipole that is sampled in every direction.
    pub fn nyquist(&self) -> f64 {
        0.5 * TAU / self.dx.max(self.dy)
    }

    /// The mode at a place in the transform. The Nyquist frequency counts as positive.
    pub fn mode(&self, row: usize, column: usize) -> Mode {
        let signed = |i: usize, n: usize| if 2 * i <= n { i as f64 } else { i as f64 - n as f64 };
        let (step_x, step_y) = self.fundamental();
        Mode::new(signed(column, self.nx) * step_x, signed(row, self.ny) * step_y)
    }

    /// Every mode of a real image's transform, in the layout of [`super::Modes`].
    pub fn modes(&self) -> Array2<Mode> {
        Array2::from_shape_fn(self.mode_shape(), |(row, column)| self.mode(row, column))
    }

    /// The modes of white noise with C_ℓ = `power`, from normal deviates. `nx` must be even.
    pub fn white(&self, power: f64, mut normal: impl FnMut() -> f64) -> Modes {
        let rms = (power * self.pixels() as f64 / self.pixel_area() / 2.0).sqrt();
        let draw = || Complex64::new(rms * normal(), rms * normal());
        let mut modes = Modes::from_shape_simple_fn(self.mode_shape(), draw);
        // The inverse transform keeps only the Hermitian half of these two columns.
        for column in [0, self.nx / 2] {
            modes.column_mut(column).mapv_inplace(|mode| mode * SQRT_2);
        }
        modes
    }
}

/// A plane wave on the flat sky, at the angle φ = atan2(ℓy, ℓx).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mode {
    /// Wavenumber along a row.
    pub lx: f64,
    /// Wavenumber along a column.
    pub ly: f64,
    /// The multipole, √(ℓx² + ℓy²).
    pub ell: f64,
    /// cos 2φ; 1 at ℓ = 0.
    pub cos2: f64,
    /// sin 2φ; 0 at ℓ = 0.
    pub sin2: f64,
}

impl Mode {
    fn new(lx: f64, ly: f64) -> Self {
        let square = lx * lx + ly * ly;
        let (cos2, sin2) = if square > 0.0 {
            ((lx * lx - ly * ly) / square, 2.0 * lx * ly / square)
        } else {
            (1.0, 0.0)
        };
        Self { lx, ly, ell: square.sqrt(), cos2, sin2 }
    }

    /// E and B from the amplitudes of Q and U in a patch's frame.
    ///
    /// The signs are HEALPix's, so that a patch has the TE and TB of the sphere it was cut from.
    /// NaMaster's flat E and B are both the negative of these.
    pub fn eb(&self, q: Complex64, u: Complex64) -> (Complex64, Complex64) {
        (u * self.sin2 - q * self.cos2, -q * self.sin2 - u * self.cos2)
    }

    /// Q and U from the amplitudes of E and B: the inverse of [`Self::eb`].
    pub fn qu(&self, e: Complex64, b: Complex64) -> (Complex64, Complex64) {
        (-e * self.cos2 - b * self.sin2, e * self.sin2 - b * self.cos2)
    }
}
