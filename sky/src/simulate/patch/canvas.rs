//! A periodic grid, larger than the patch, on which Gaussian fields are drawn.

use ndarray::{Array2, Zip, s};

use crate::flat::{Fft2, Grid, Mode, Modes};
use crate::simulate::Stream;

/// The patch is the corner of this grid at row 0 and column 0.
pub struct Canvas {
    pub fft: Fft2,
    pub modes: Array2<Mode>,
    /// ln(ℓ/80), so that a power law costs one exponential.
    pub log_ell: Array2<f64>,
    patch: usize,
}

impl Canvas {
    /// At least `margin` patches wider than the patch, at a size that transforms quickly.
    pub fn new(patch: usize, pixel_arcmin: f64, margin: f64) -> Self {
        let least = (patch as f64 * (1.0 + margin)).ceil() as usize;
        let side = [8, 9, 10, 12].map(|odd| odd * least.div_ceil(odd).next_power_of_two());
        let grid = Grid::square(side.into_iter().min().expect("four sizes"), pixel_arcmin);
        let modes = grid.modes();
        let log_ell = modes.map(|mode| (mode.ell.max(1.0) / 80.0).ln());
        Self { fft: Fft2::new(grid), modes, log_ell, patch }
    }

    pub fn grid(&self) -> Grid {
        self.fft.grid()
    }

    /// The modes of a field whose C_ℓ is 1 everywhere.
    pub fn white(&self, stream: &mut Stream) -> Modes {
        self.grid().white(1.0, || stream.normal())
    }

    /// The modes of Q and U, given √C_ℓ of E and of B.
    pub fn polarized(&self, stream: &mut Stream, rms: &Array2<[f64; 2]>) -> [Modes; 2] {
        let (mut q, mut u) = (self.white(stream), self.white(stream));
        Zip::from(&mut q).and(&mut u).and(&self.modes).and(rms).for_each(|q, u, mode, rms| {
            (*q, *u) = mode.qu(*q * rms[0], *u * rms[1]);
        });
        [q, u]
    }

    /// A field of mean 0 and rms 1 whose modes have the given relative amplitudes.
    pub fn unit_field(&self, stream: &mut Stream, shape: impl Fn(&Mode) -> f64) -> Array2<f64> {
        let mut modes = self.white(stream);
        Zip::from(&mut modes).and(&self.modes).for_each(|value, mode| {
            *value *= if mode.ell > 0.0 { shape(mode) } else { 0.0 };
        });
        let field = self.fft.inverse(modes);
        let rms = (field.fold(0.0, |sum, value| sum + value * value) / field.len() as f64).sqrt();
        field * (1.0 / rms.max(f64::MIN_POSITIVE))
    }

    /// A filter that is the product of one function of ℓx and the same function of ℓy.
    pub fn separable(&self, along: impl Fn(f64) -> f64) -> Array2<f64> {
        let line = self.modes.column(0).map(|mode| along(mode.ly));
        Array2::from_shape_fn(self.modes.dim(), |(row, column)| line[row] * line[column])
    }

    /// The patch's part of an image.
    pub fn cut(&self, image: Array2<f64>) -> Array2<f64> {
        image.slice_move(s![..self.patch, ..self.patch])
    }
}

/// The transform along one axis of a Gaussian of rms `sigma` and a pixel of width `pixel`.
pub fn window(wavenumber: f64, sigma: f64, pixel: f64) -> f64 {
    let phase = 0.5 * wavenumber * pixel;
    let top_hat = if phase == 0.0 { 1.0 } else { phase.sin() / phase };
    top_hat * (-0.5 * (wavenumber * sigma).powi(2)).exp()
}
