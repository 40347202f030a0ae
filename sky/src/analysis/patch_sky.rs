//! Simulated polarized skies with one region's spectra, pixels and uneven brightness.

use std::collections::BTreeMap;
use std::f64::consts::FRAC_PI_2;

use ndarray::{Array2, Array3, Axis, Zip, s};

use super::PatchMask;
use crate::flat::{Fft2, Grid, Mode, Modes};
use crate::harmonics::{Beam, Spin};
use crate::region::{PIVOT, Region, multipole};
use crate::simulate::Stream;
use crate::spectra::Pair;

/// The rms width, in pixels, of the smoothing that makes a map of local power.
const ENVELOPE_PIXELS: f64 = 3.0;
/// The least share of the mean power that an envelope leaves anywhere.
const FAINTEST: f64 = 0.03;

/// C_ℓ = amplitude·(ℓ/80)^slope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SkyPower {
    /// In µK².
    pub amplitude: f64,
    /// α.
    pub slope: f64,
}

impl SkyPower {
    /// C_ℓ, and 0 below ℓ = 2.
    pub fn at(self, ell: f64) -> f64 {
        if ell < 2.0 { 0.0 } else { self.amplitude * libm::pow(ell / PIVOT, self.slope) }
    }
}

/// Draws skies on a periodic canvas, of which the patch is the corner at row 0 and column 0.
pub struct PatchSkies {
    /// The spectra of EE and BB.
    pub spectra: BTreeMap<Pair, SkyPower>,
    canvas: Fft2,
    /// The canvas with the region's true pixel size, and that grid's modes.
    grid: Grid,
    modes: Array2<Mode>,
    /// What the region's pixels do to each mode.
    window: Array2<f64>,
    patch: (usize, usize),
    /// The sky's local rms over its mean rms.
    envelope: Array2<f64>,
}

impl PatchSkies {
    /// Gaussian skies of even power. The `canvas` is wider than the patch, which is not periodic.
    pub fn new(region: &Region, canvas: &Fft2, spectra: BTreeMap<Pair, SkyPower>) -> Self {
        let Grid { nx, ny, .. } = canvas.grid();
        let grid = Grid { nx, ny, ..region.grid() };
        let (modes, patch) = (grid.modes(), region.grid().shape());
        let (window, envelope) = (modes.map(|mode| region.window(mode)), Array2::ones((ny, nx)));
        Self { spectra, canvas: canvas.clone(), grid, modes, window, patch, envelope }
    }

    /// Multiplies the local power by 1 + `contrast`, and keeps its mean under the mask.
    pub fn set_envelope(&mut self, contrast: &Array2<f64>, mask: &PatchMask) {
        let (power, weight) = (contrast.mapv(|c| (1.0 + c).max(FAINTEST)), mask.weights.pow2());
        let mean = (&power * &weight).sum() / weight.sum();
        self.envelope.slice_mut(s![..self.patch.0, ..self.patch.1]).assign(&(power / mean).sqrt());
    }

    /// The modes of one sky's Q and U. White noise takes the envelope first and the spectra after,
    /// which leaves the spectra exact and moves no E into B.
    pub fn draw(&self, mut stream: Stream) -> [Modes; 2] {
        let [mut q, mut u] = [(); 2]
            .map(|()| self.canvas.forward(self.envelope.map(|rms| rms * stream.normal()).view()));
        let (ee, bb) = (self.spectra[&Pair::EE], self.spectra[&Pair::BB]);
        Zip::from(&mut q).and(&mut u).and(&self.modes).for_each(|q, u, mode| {
            let rms = |power: SkyPower| (power.at(multipole(mode)) / self.grid.pixel_area()).sqrt();
            let (e, b) = mode.eb(*q, *u);
            (*q, *u) = mode.qu(e * rms(ee), b * rms(bb));
        });
        [q, u]
    }

    /// The patch of a sky through a beam and the region's pixels, as `[Q or U, row, column]`.
    pub fn observe(&self, sky: &[Modes; 2], beam: &Beam) -> Array3<f32> {
        let transfer = self.modes.map(|mode| beam.at(multipole(mode), Spin::Two)) * &self.window;
        let images = sky.each_ref().map(|modes| self.canvas.inverse(modes * &transfer));
        let (rows, columns) = self.patch;
        Array3::from_shape_fn((2, rows, columns), |(stokes, y, x)| images[stokes][[y, x]] as f32)
    }
}

/// How the polarized power above ℓ ≈ 50 varies across a patch.
pub struct LocalPower {
    /// The smoothed product of the two halves, less its mean.
    pub excess: Array2<f64>,
    /// That mean.
    pub mean: f64,
    /// The variance of the excess under the mask.
    pub variance: f64,
}

impl LocalPower {
    /// Measures it from Q and U of two halves, with each multipole weighted by `filter`.
    pub fn measure(
        halves: &[Array3<f32>; 2],
        mask: &PatchMask,
        filter: impl Fn(f64) -> f64,
    ) -> Self {
        let (fft, modes) = (&mask.fft, mask.fft.grid().modes());
        let high_pass =
            |ell: f64| (FRAC_PI_2 * ((ell - 35.0) / 25.0).clamp(0.0, 1.0)).sin().powi(2);
        let filter = modes.map(|mode| high_pass(mode.ell) * filter(mode.ell));
        let width = ENVELOPE_PIXELS * fft.grid().dx;
        let blur = modes.map(|mode| (-0.5 * (mode.ell * width).powi(2)).exp());
        let smooth = |image: &Array2<f64>| fft.inverse(fft.forward(image.view()) * &blur);
        let [q, u] = [0, 1].map(|stokes| {
            let plane = |half: &Array3<f32>| mask.modes(half.index_axis(Axis(0), stokes));
            let [first, second] = halves.each_ref().map(|half| fft.inverse(plane(half) * &filter));
            first * second
        });
        let (power, weight) = (q + u, mask.weights.pow2());
        let mean = power.sum() / weight.sum();
        // Where the mask leaves little to measure, the excess fades to zero.
        let excess = smooth(&(power - mean * &weight)) / (smooth(&weight) + 0.05);
        let variance = (excess.pow2() * &weight).sum() / weight.sum();
        Self { excess, mean, variance }
    }
}
