//! The polarized sky of one patch, as each band sees it.

use std::f64::consts::{PI, SQRT_2, TAU};

use ndarray::{Array2, Array3, ArrayViewMut3, Axis, Zip};

use super::canvas::{Canvas, window};
use super::{PatchGeometry, PatchParameters};
use crate::flat::Modes;
use crate::simulate::{Law, SourceCounts, Stream, beam_sigma, cmb_spectrum};
use crate::spectra::Pair;
use crate::units::cmb_per_rj;
use crate::{Band, Instrument};

/// What does not change from patch to patch.
pub struct Signal {
    geometry: PatchGeometry,
    canvas: Canvas,
    bands: Vec<Band>,
    /// √C_ℓ of E and B.
    cmb: Option<Array2<[f64; 2]>>,
    dust: Array2<[f64; 2]>,
    sources: SourceCounts,
}

/// Q and U modes, and how much of them each band receives.
struct Layer {
    modes: [Modes; 2],
    scales: Vec<f64>,
}

impl Signal {
    pub fn new(
        instrument: &Instrument,
        geometry: PatchGeometry,
        cmb: bool,
        sources: SourceCounts,
    ) -> Self {
        let canvas = Canvas::new(geometry.size, geometry.pixel_arcmin, 0.5);
        let cmb = cmb.then(cmb_spectrum).map(|theory| {
            let spectra = [Pair::EE, Pair::BB].map(|pair| theory.cl(pair, theory.lmax()));
            let rms =
                |cl: &Vec<f64>, ell: f64| cl.get(ell.round() as usize).map_or(0.0, |c| c.sqrt());
            canvas.modes.map(|mode| spectra.each_ref().map(|cl| rms(cl, mode.ell)))
        });
        // Planck's dust: C_ℓ ∝ ℓ^−2.42, with half as much B as E.
        let dust = canvas.modes.map(|mode| (mode.ell.max(10.0) / 80.0).powf(-1.21));
        Self {
            geometry,
            bands: instrument.bands.clone(),
            cmb,
            dust: dust.mapv(|e| [e, e / SQRT_2]),
            sources,
            canvas,
        }
    }

    /// Each band's `[Q/U, row, column]`, and the true synchrotron.
    pub fn draw(
        &self,
        drawn: &PatchParameters,
        stream: &Stream,
    ) -> (Vec<Array3<f64>>, Array3<f64>) {
        let mut layers = self.synchrotron(drawn, stream);
        let target = beam_sigma(self.geometry.target_beam_arcmin * drawn.stretch);
        let truth =
            self.observe(layers[0].modes.clone(), target, self.geometry.target_pixel_window);
        if drawn.dust > 0.0 {
            let dust = Law::Dust { index: 1.54, kelvin: 20.0 };
            let ame = Law::Ame { peak_ghz: stream.named("ame").uniform(17.0, 30.0) };
            layers.push(Layer {
                modes: self.canvas.polarized(&mut stream.named("dust"), &self.dust),
                scales: self.scales(|band| {
                    (dust.scale(band, 353.0) + drawn.ame * ame.scale(band, 22.8))
                        * drawn.dust.sqrt()
                }),
            });
        }
        if let Some(cmb) = &self.cmb {
            let modes = self.canvas.polarized(&mut stream.named("cmb"), cmb);
            layers.push(Layer { modes, scales: self.scales(|_| 1.0) });
        }
        let observe = |(index, band)| {
            let mixed = [0, 1].map(|stokes| {
                let mut sum = Modes::zeros(self.canvas.modes.dim());
                for layer in &layers {
                    let scale = layer.scales[index];
                    sum.zip_mut_with(&layer.modes[stokes], |sum, mode| *sum += mode * scale);
                }
                sum
            });
            self.observe(mixed, self.sigma(band, drawn), true)
        };
        let mut maps: Vec<_> = self.bands.iter().enumerate().map(observe).collect();
        self.add_sources(&mut maps, drawn, &mut stream.named("sources"));
        (maps, truth)
    }

    fn scales(&self, scale: impl Fn(&Band) -> f64) -> Vec<f64> {
        self.bands.iter().map(scale).collect()
    }

    /// The rms width of a band's beam, in radians.
    fn sigma(&self, band: &Band, drawn: &PatchParameters) -> f64 {
        let least = if drawn.smoothed { self.geometry.target_beam_arcmin } else { 0.0 };
        beam_sigma(band.fwhm_arcmin.max(least) * drawn.stretch)
    }

    /// The patch through a Gaussian beam, `averaged` over each pixel or sampled at its centre.
    fn observe(&self, modes: [Modes; 2], sigma: f64, averaged: bool) -> Array3<f64> {
        let pixel = if averaged { self.canvas.grid().dx } else { 0.0 };
        let filter = self.canvas.separable(|k| window(k, sigma, pixel));
        let mut image = Array3::zeros((2, self.geometry.size, self.geometry.size));
        for (mut modes, mut plane) in modes.into_iter().zip(image.outer_iter_mut()) {
            modes.zip_mut_with(&filter, |mode, filter| *mode *= filter);
            plane.assign(&self.canvas.cut(self.canvas.fft.inverse(modes)));
        }
        image
    }

    /// The sky at the target frequency, then its products with the index's deviation and with
    /// its square. Expanding the law in that deviation costs the same for any number of bands.
    fn synchrotron(&self, drawn: &PatchParameters, stream: &Stream) -> Vec<Layer> {
        let (canvas, ghz) = (&self.canvas, self.geometry.target_ghz);
        let modes = canvas.polarized(&mut stream.named("synchrotron"), &self.spectrum(drawn));
        let scales = |step: f64| {
            let law = Law::Power { index: drawn.index + step, curvature: drawn.curvature };
            self.scales(|band| law.scale(band, ghz) / cmb_per_rj(ghz))
        };
        if drawn.modulation == 0.0 && !drawn.ridge && drawn.index_scatter == 0.0 {
            return vec![Layer { modes, scales: scales(0.0) }];
        }
        let brightness = self.brightness(drawn, &mut stream.named("brightness"));
        let mut images = modes.map(|modes| canvas.fft.inverse(modes) * &brightness);
        let transform = |images: &[Array2<f64>; 2]| {
            images.each_ref().map(|image| canvas.fft.forward(image.view()))
        };
        let middle = scales(0.0);
        let mut layers = vec![Layer { modes: transform(&images), scales: middle.clone() }];
        if drawn.index_scatter > 0.0 {
            let deviation = canvas.unit_field(&mut stream.named("index"), |mode| {
                1.0 / (mode.ell * mode.ell.sqrt().sqrt())
            });
            let (down, up) = (scales(-drawn.index_scatter), scales(drawn.index_scatter));
            let bands = || down.iter().zip(&middle).zip(&up);
            let first = bands().map(|((down, _), up)| (up - down) / 2.0).collect();
            let second = bands().map(|((down, middle), up)| (up + down) / 2.0 - middle).collect();
            for scales in [first, second] {
                images.iter_mut().for_each(|image| *image *= &deviation);
                layers.push(Layer { modes: transform(&images), scales });
            }
        }
        layers
    }

    /// √C_ℓ of E and B. The constant mode carries all the power on scales beyond the canvas.
    fn spectrum(&self, drawn: &PatchParameters) -> Array2<[f64; 2]> {
        let level = (drawn.turnover / 80.0).ln();
        let (e, b) = (drawn.amplitude.sqrt(), (drawn.amplitude * drawn.b_over_e).sqrt());
        let rms = |log_ell: f64| {
            let half = 0.5 * log_ell.max(level);
            let b_slope = drawn.slope + drawn.slope_difference;
            [e * (drawn.slope * half).exp(), b * (b_slope * half).exp()]
        };
        let mut spectrum = self.canvas.log_ell.mapv(rms);
        // Rings of equal area fill a disc as large as that mode's cell.
        const RINGS: usize = 64;
        let radius = self.canvas.grid().fundamental().0 / PI.sqrt();
        let rings = (0..RINGS).map(|ring| radius * ((ring as f64 + 0.5) / RINGS as f64).sqrt());
        let power: f64 = rings.flat_map(|ell| rms((ell / 80.0).ln())).map(|rms| rms * rms).sum();
        spectrum[[0, 0]] = [(power / (2 * RINGS) as f64).sqrt(); 2];
        spectrum
    }

    /// A log-normal brightness, perhaps with a winding ridge, of mean square 1 over the patch.
    fn brightness(&self, drawn: &PatchParameters, stream: &mut Stream) -> Array2<f64> {
        let (size, grid) = (self.geometry.size as f64, self.canvas.grid());
        let cutoff = drawn.modulation_ell.max(grid.fundamental().0);
        let mut field = self.canvas.unit_field(stream, |mode| {
            let ell = mode.ell / cutoff;
            if ell < 4.0 { (-0.5 * ell * ell).exp() / ell } else { 0.0 }
        });
        let (sin, cos) = stream.uniform(0.0, TAU).sin_cos();
        let offset = stream.uniform(-0.5, 0.5) * size;
        let width = drawn.ridge_degrees.to_radians() / grid.dx;
        let winding = stream.uniform(-1.0, 1.0) * width;
        let height = if drawn.ridge { drawn.ridge_height } else { 0.0 };
        for ((row, column), value) in field.indexed_iter_mut() {
            let along = (column as f64 - size / 2.0) * cos + (row as f64 - size / 2.0) * sin;
            let across = (along - offset + winding * *value) / width;
            *value = (drawn.modulation * *value).exp() * (1.0 + height / (1.0 + across * across));
        }
        let patch = self.canvas.cut(field.clone());
        let mean_square = patch.fold(0.0, |sum, value| sum + value * value) / (size * size);
        field * (1.0 / mean_square.sqrt())
    }

    fn add_sources(&self, maps: &mut [Array3<f64>], drawn: &PatchParameters, stream: &mut Stream) {
        let (size, grid) = (self.geometry.size as f64, self.canvas.grid());
        for _ in 0..stream.count(self.sources.density() * size * size * grid.pixel_area()) {
            let source = self.sources.draw(stream);
            let centre = [stream.uniform(0.0, size), stream.uniform(0.0, size)];
            for (band, map) in self.bands.iter().zip(&mut *maps) {
                let total = source.strength(band.into()) / grid.pixel_area();
                let sigma = self.sigma(band, drawn) / grid.dx;
                add_gaussian(map.view_mut(), centre, sigma, source.polarization.map(|p| p * total));
            }
        }
    }
}

/// Adds a Gaussian, integrated over each pixel, that sums to `totals`. Lengths are in pixels.
fn add_gaussian(mut map: ArrayViewMut3<f64>, centre: [f64; 2], sigma: f64, totals: [f64; 2]) {
    let size = map.len_of(Axis(1));
    let [(top, rows), (left, columns)] = centre.map(|centre| {
        let first = (centre - 4.0 * sigma) as usize;
        let last = ((centre + 4.0 * sigma) as usize + 1).min(size);
        let below = |edge| 0.5 * libm::erf((edge as f64 - centre) / (SQRT_2 * sigma.max(1e-9)));
        let edges: Vec<f64> = (first..=last).map(below).collect();
        (first, edges.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>())
    });
    let area = ndarray::s![.., top..top + rows.len(), left..left + columns.len()];
    Zip::indexed(map.slice_mut(area)).for_each(|(stokes, row, column), value| {
        *value += totals[stokes] * rows[row] * columns[column];
    });
}
