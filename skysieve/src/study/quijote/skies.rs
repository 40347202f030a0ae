//! Simulated skies that resemble one region's.
//!
//! The network's gain follows the local brightness, so it must be measured on skies that are as
//! bright as the data, and in the same places. These keep the data's waves longer than the fit's,
//! and draw all shorter ones afresh under the envelope of the data's power.

use std::f64::consts::FRAC_PI_2;

use ndarray::{Array2, Array3, Array4, ArrayView2, ArrayView3, ArrayViewMut3, Axis, Zip, s};
use sky::flat::{Fft2, Grid, Mode, Modes};
use sky::harmonics::{Beam, Spin};
use sky::region::{PIVOT, Region, multipole};
use sky::simulate::Stream;

use super::BANDS;
use super::patch::{centred, tapered};

/// Over these multipoles the data's waves give way to drawn ones.
const HANDOVER: [f64; 2] = [20.0, 40.0];
/// The rms width, in pixels, of the smoothing that makes the envelope.
const ENVELOPE_PIXELS: f64 = 3.0;
/// The least share of the mean power that the envelope leaves anywhere.
const FAINTEST: f64 = 0.03;

/// C_ℓ = amplitude·(ℓ/80)^slope.
#[derive(Clone, Copy, Debug)]
pub struct Spectrum {
    pub amplitude: f64,
    pub slope: f64,
}

impl Spectrum {
    pub fn at(self, ell: f64) -> f64 {
        self.amplitude * (ell.max(2.0) / PIVOT).powf(self.slope)
    }
}

/// Where a simulation's waves longer than the fit's come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Long {
    /// Each band and half has those of the data, noise and all. The network judges the noise and
    /// the spectral index by them, and no model of either would be as true.
    Observed,
    /// The sky has the data's, and the noise is drawn, so that the true sky is known.
    Modelled,
}

/// Draws skies on a periodic canvas, of which the patch is the corner at row 0 and column 0.
pub struct Skies {
    canvas: Fft2,
    modes: Array2<Mode>,
    patch: (usize, usize),
    /// Beam and pixels: of each band, and last of the network's target.
    windows: Vec<Array2<f64>>,
    /// The filters that part long waves from short ones. Their squares sum to 1.
    long: Array2<f64>,
    pub short: Array2<f64>,
    /// The sky's long waves, in Q and U.
    kept: [Modes; 2],
    pixel_area: f64,
    envelope: Array2<f64>,
}

/// How far `ell` has come from `start` to `end`, as an angle up to π/2.
fn turn(ell: f64, [start, end]: [f64; 2]) -> f64 {
    FRAC_PI_2 * ((ell - start) / (end - start)).clamp(0.0, 1.0)
}

impl Skies {
    /// Skies of even power for the region whose Q and U are `map`. `signal_share` is the part of
    /// that map's power at a multipole that is not noise.
    pub fn new(
        region: &Region,
        canvas: &Fft2,
        beams: &[Beam],
        map: ArrayView3<f32>,
        signal_share: impl Fn(f64) -> f64,
    ) -> Self {
        let Grid { nx, ny, .. } = canvas.grid();
        let grid = Grid { nx, ny, ..region.grid() };
        let (modes, patch) = (grid.modes(), region.grid().shape());
        let pixels = modes.map(|mode| region.window(mode));
        let window = |beam: &Beam| modes.map(|mode| beam.at(multipole(mode), Spin::Two)) * &pixels;
        let long = modes.map(|mode| turn(mode.ell, HANDOVER).cos());
        let mask = region.fitter().estimator().mask();
        let kept = [0, 1].map(|stokes| {
            let waves = long_waves(map.index_axis(Axis(0), stokes), mask, canvas, &long);
            waves * modes.map(|mode| signal_share(mode.ell).sqrt())
        });
        Self {
            canvas: canvas.clone(),
            windows: beams.iter().map(window).collect(),
            short: long.map(|long| (1.0 - long * long).sqrt()),
            pixel_area: grid.pixel_area(),
            long,
            envelope: Array2::ones(grid.shape()),
            modes,
            patch,
            kept,
        }
    }

    /// The long waves of each band's Q and U.
    pub fn long_part(&self, bands: &Array4<f32>, mask: ArrayView2<f64>) -> Array4<f32> {
        let mut part = bands.clone();
        for (band, stokes) in ndarray::indices((BANDS, 2)) {
            let mut plane = part.slice_mut(s![band, stokes, .., ..]);
            let image =
                self.canvas.inverse(long_waves(plane.view(), mask, &self.canvas, &self.long));
            plane.zip_mut_with(&image.slice(s![..self.patch.0, ..self.patch.1]), |to, &value| {
                *to = value as f32
            });
        }
        part
    }

    /// Makes the power uneven by `contrast`, its excess over the mean in units of that mean.
    pub fn set_envelope(&mut self, contrast: &Array2<f64>, mask: ArrayView2<f64>) {
        let power = contrast.mapv(|excess| (1.0 + excess).max(FAINTEST));
        let mean = (&power * &mask.pow2()).sum() / mask.pow2().sum();
        self.envelope.slice_mut(s![..self.patch.0, ..self.patch.1]).assign(&(power / mean).sqrt());
    }

    /// E and B of white noise under the envelope. Modulating before the spectrum is imposed leaves
    /// that spectrum exact, and moves no E into B.
    pub fn white(&self, mut stream: Stream) -> [Modes; 2] {
        let [mut e, mut b] = [(); 2]
            .map(|()| self.canvas.forward(self.envelope.map(|rms| rms * stream.normal()).view()));
        Zip::from(&mut e).and(&mut b).and(&self.modes).for_each(|q, u, mode| {
            (*q, *u) = mode.eb(*q, *u);
        });
        [e, b]
    }

    /// The modes of Q and U of the sky that `white` makes with these EE and BB. Observed long
    /// waves are not in it: they come with the noise.
    pub fn sky(&self, [e, b]: &[Modes; 2], spectra: [Spectrum; 2], long: Long) -> [Modes; 2] {
        let [mut q, mut u] =
            self.kept.each_ref().map(|kept| kept * f64::from(long == Long::Modelled));
        Zip::from(&mut q).and(&mut u).and(e).and(b).and(&self.modes).and(&self.short).for_each(
            |q, u, e, b, mode, share| {
                let rms = spectra.map(|spectrum| {
                    share * (spectrum.at(multipole(mode)) / self.pixel_area).sqrt()
                });
                let short = mode.qu(e * rms[0], b * rms[1]);
                (*q, *u) = (*q + short.0, *u + short.1);
            },
        );
        [q, u]
    }

    /// What the bands see of a sky, as `[band, Q or U, row, column]`.
    pub fn bands(&self, sky: &[Modes; 2], responses: &[f64; BANDS]) -> Array4<f32> {
        let mut bands = Array4::zeros((BANDS, 2, self.patch.0, self.patch.1));
        for (band, map) in bands.outer_iter_mut().enumerate() {
            self.observe(sky, &self.windows[band], responses[band], map);
        }
        bands
    }

    /// What the network should make of a sky, as `[Q or U, row, column]`.
    pub fn truth(&self, sky: &[Modes; 2]) -> Array3<f32> {
        let mut truth = Array3::zeros((2, self.patch.0, self.patch.1));
        self.observe(sky, &self.windows[BANDS], 1.0, truth.view_mut());
        truth
    }

    fn observe(
        &self,
        sky: &[Modes; 2],
        window: &Array2<f64>,
        gain: f64,
        mut map: ArrayViewMut3<f32>,
    ) {
        for (modes, mut plane) in sky.iter().zip(map.outer_iter_mut()) {
            let image = self.canvas.inverse(modes * window);
            let patch = image.slice(s![..self.patch.0, ..self.patch.1]);
            plane.zip_mut_with(&patch, |to, value| *to = (gain * value) as f32);
        }
    }
}

/// An image's modes on the canvas under the filter `long`. What is not observed is filled in with
/// the last round's result, so that the edges are not pulled towards the mean.
fn long_waves(
    image: ArrayView2<f32>,
    mask: ArrayView2<f64>,
    canvas: &Fft2,
    long: &Array2<f64>,
) -> Modes {
    const ROUNDS: usize = 8;
    let mut filled = Array2::from_elem(canvas.grid().shape(), centred(image, mask).1);
    for _ in 0..ROUNDS {
        for (at, &value) in image.indexed_iter().filter(|&(at, _)| mask[at] > 0.0) {
            filled[at] = value.into();
        }
        filled = canvas.inverse(canvas.forward(filled.view()) * long);
    }
    canvas.forward(filled.view())
}

/// How the power of the fitted waves varies across a patch.
pub struct Unevenness {
    /// The smoothed product of the two halves, less its mean.
    pub excess: Array2<f64>,
    /// That mean.
    pub mean: f64,
    /// The variance of the excess under the mask.
    pub variance: f64,
}

impl Unevenness {
    /// Measures it from Q and U of two halves, with each multipole weighted by `filter`.
    pub fn measure(
        halves: &[Array3<f32>; 2],
        mask: ArrayView2<f64>,
        fft: &Fft2,
        filter: impl Fn(f64) -> f64,
    ) -> Self {
        let modes = fft.grid().modes();
        let filter =
            modes.map(|mode| turn(mode.ell, [35.0, 60.0]).sin().powi(2) * filter(mode.ell));
        let blur =
            modes.map(|mode| (-0.5 * (mode.ell * ENVELOPE_PIXELS * fft.grid().dx).powi(2)).exp());
        let smooth = |image: &Array2<f64>| fft.inverse(fft.forward(image.view()) * &blur);
        let [q, u] = [0, 1].map(|stokes| {
            let [first, second] = halves.each_ref().map(|half| {
                fft.inverse(tapered(half.index_axis(Axis(0), stokes), mask, fft) * &filter)
            });
            first * second
        });
        let (power, weight) = (q + u, mask.pow2());
        let mean = power.sum() / weight.sum();
        // Where the mask leaves little to measure, the excess fades to zero.
        let excess = smooth(&(power - mean * &weight)) / (smooth(&weight) + 0.05);
        let variance = (excess.pow2() * &weight).sum() / weight.sum();
        Self { excess, mean, variance }
    }
}
