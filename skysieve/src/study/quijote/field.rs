//! One region: its data, the three ways to measure it, and simulations that resemble it.

use std::sync::Arc;

use nalgebra::{DVector, Vector4};
use ndarray::{Array2, Array3, Array4, ArrayView2, Axis, Zip};
use sky::flat::{ASSUMED_SLOPE, Fitter, Modes, PowerLaw};
use sky::harmonics::{Beam, Spin};
use sky::region::{PIVOT, Region};
use sky::simulate::{Law, Stream};
use sky::spectra::Pair;
use sky::units::cmb_per_rj;

use super::noise::{Levels, Noise};
use super::patch::{Observation, centred, mixed};
use super::skies::{Long, Skies, Spectrum, Unevenness};
use super::{BANDS, Tools};
use crate::clean::{Cut, PatchCleaner};
use crate::study::statistics::{mean, standard_deviation};
use crate::{Error, Result};

/// EE and BB, in the order of every list of two here.
pub const PAIRS: [Pair; 2] = [Pair::EE, Pair::BB];
/// The synchrotron's frequency law in simulations.
pub const STRAIGHT: Law = Law::power(-3.1);
/// The same with the curvature of PySM's s7.
pub const CURVED: Law = Law::Power { index: -3.1, curvature: -0.052 };
/// The frequency at which those laws have their index.
const LAW_GHZ: f64 = 23.0;
/// Even skies that show how uneven chance alone makes a patch look.
const EVEN_SKIES: u64 = 12;

/// A way from the four bands to one map of the synchrotron.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Network,
    /// The bands' sum of least noise. A Wiener filter is that times a known function of ℓ, so this
    /// is its spectrum once its transfer function is divided out.
    Wiener,
    /// The first band alone.
    Cross,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Network, Self::Wiener, Self::Cross];

    pub fn name(self) -> &'static str {
        ["network", "wiener", "cross"][self as usize]
    }
}

/// What the regions of one survey share.
pub struct Setting {
    pub tools: Arc<Tools>,
    pub cleaner: PatchCleaner,
    /// The beam that, times a region's pixel windows, gives the network's target.
    pub network_beam: Beam,
    pub noise: Noise,
}

pub struct Field {
    pub setting: Arc<Setting>,
    pub data: Observation,
    /// The EE and BB at which skies are simulated.
    pub spectra: [Spectrum; 2],
    pub skies: Skies,
    /// The rms of the power's variation across the simulated patches, over its mean.
    pub contrast: f64,
    /// For each method.
    regions: [Region; 3],
    mix: Mix,
    levels: Levels,
    /// The long waves of each half.
    long_waves: [Array4<f32>; 2],
    /// Tells this region's random numbers from the others'.
    index: u64,
}

/// The bands' sum of least noise.
struct Mix {
    shares: [f64; BANDS],
    /// The root of each band's white C_ℓ over the whole survey.
    rms: Vector4<f64>,
    /// The Gaussian nearest to the sum's beam. It is within 1% in power at ℓ = 200.
    beam: Beam,
}

impl Mix {
    fn new(
        data: &Observation,
        mask: ArrayView2<f64>,
        levels: &Levels,
        setting: &Setting,
    ) -> Result<Self> {
        let (weight, area) = (mask.pow2(), setting.tools.fft.grid().pixel_area());
        let rms = Vector4::from_fn(|band, _| {
            let pixels = data.whole.weights.index_axis(Axis(0), band).into_iter().zip(&weight);
            let kept = pixels.filter(|(_, weight)| **weight > 0.0);
            let variance: f64 = kept.map(|(&inverse, weight)| weight / f64::from(inverse)).sum();
            levels[band] * (area * variance / weight.sum()).sqrt()
        });
        let mut covariance = setting.noise.at(PIVOT).component_mul(&(rms * rms.transpose()));
        // Bands that share nearly all their noise must not be played off against each other.
        covariance.set_diagonal(&(covariance.diagonal() * 1.02));
        let responses = Vector4::from(responses(STRAIGHT, &setting.tools));
        let solved = covariance.cholesky().map(|root| root.solve(&responses));
        let solved =
            solved.ok_or_else(|| Error::invalid("a band has no weight; check the maps"))?;
        let shares = solved / solved.dot(&responses);
        let squares =
            Vector4::from_fn(|band, _| responses[band] * setting.cleaner.beams[band].powi(2));
        let beam = Beam::gaussian(shares.dot(&squares).max(0.0).sqrt())?;
        Ok(Self { shares: shares.into(), rms, beam })
    }

    /// The sum's noise C_ℓ over the whole survey.
    fn noise(&self, noise: &Noise, ell: f64) -> f64 {
        let shares = self.rms.component_mul(&Vector4::from(self.shares));
        shares.dot(&(noise.at(ell) * shares))
    }
}

/// What each band sees of 1 µK_CMB of synchrotron at the network's frequency.
fn responses(law: Law, tools: &Tools) -> [f64; BANDS] {
    let target = law.rj(tools.target.ghz, LAW_GHZ) * cmb_per_rj(tools.target.ghz);
    std::array::from_fn(|band| law.scale(&tools.instrument.bands[band], LAW_GHZ) / target)
}

impl Field {
    /// `network` is the region through the network's beam, and `plan` gives it through another.
    pub fn new(
        setting: Arc<Setting>,
        index: usize,
        (data, levels): (Observation, Levels),
        network: Region,
        plan: impl Fn(&Beam) -> Result<Region>,
    ) -> Result<Self> {
        let mix = Mix::new(&data, network.fitter().estimator().mask(), &levels, &setting)?;
        let beams = setting.cleaner.beams.iter().map(|&fwhm| Beam::gaussian(fwhm));
        let mut beams = beams.collect::<sky::Result<Vec<_>>>()?;
        let regions = [network, plan(&mix.beam)?, plan(&beams[0])?];
        beams.push(setting.network_beam.clone());

        let halves = data.halves.each_ref().map(|half| mixed(half, &mix.shares));
        let spectra = first_fit(regions[Method::Wiener as usize].fitter(), &halves)?;
        let signal = |ell: f64| 0.5 * (spectra[0].at(ell) + spectra[1].at(ell));
        let share = |ell: f64| signal(ell) / (signal(ell) + mix.noise(&setting.noise, ell));
        let whole = mixed(&data.whole, &mix.shares);
        let skies = Skies::new(&regions[0], &setting.tools.canvas, &beams, whole.view(), share);
        let mask = regions[0].fitter().estimator().mask();
        let long_waves = data.halves.each_ref().map(|half| skies.long_part(&half.values, mask));
        let index = index as u64;
        let mut field = Self {
            setting,
            data,
            spectra,
            skies,
            contrast: 0.0,
            regions,
            mix,
            levels,
            long_waves,
            index,
        };
        if let Some(contrast) = field.uneven_power() {
            let mask = field.mask().to_owned();
            field.contrast = ((&contrast * &mask).pow2().sum() / mask.pow2().sum()).sqrt();
            field.skies.set_envelope(&contrast, mask.view());
        }
        Ok(field)
    }

    /// The excess of the data's power over its mean, as far as chance does not explain it.
    fn uneven_power(&self) -> Option<Array2<f64>> {
        let filter = |ell: f64| {
            let signal = 0.5 * (self.spectra[0].at(ell) + self.spectra[1].at(ell));
            let seen = signal * self.mix.beam.at(ell, Spin::Two).powi(2);
            seen.sqrt() / (seen + 2.0 * self.mix.noise(&self.setting.noise, ell))
                * f64::from(ell < self.tools().settings.multipoles.end)
        };
        let measure = |halves: &[Cut; 2]| {
            let halves = halves.each_ref().map(|half| mixed(half, &self.mix.shares));
            Unevenness::measure(&halves, self.mask(), &self.tools().fft, filter)
        };
        let even = |number| {
            let stream = self.stream(number, "even sky");
            let sky =
                self.skies.sky(&self.skies.white(stream.named("sky")), self.spectra, self.long());
            let noise = self.noise(&self.setting.noise, &stream, self.long());
            measure(&self.observe(&sky, STRAIGHT, &noise).halves).variance
        };
        let chance: Vec<_> = (0..EVEN_SKIES).map(even).collect();
        let Unevenness { excess, mean: power, variance } = measure(&self.data.halves);
        let significant = variance > mean(&chance) + 4.0 * standard_deviation(&chance);
        (significant && power > 0.0).then(|| excess * ((1.0 - mean(&chance) / variance) / power))
    }

    pub fn tools(&self) -> &Tools {
        &self.setting.tools
    }

    pub fn region(&self) -> &Region {
        &self.regions[0]
    }

    pub fn fitter(&self, method: Method) -> &Fitter {
        self.regions[method as usize].fitter()
    }

    pub fn mask(&self) -> ArrayView2<'_, f64> {
        self.fitter(Method::Network).estimator().mask()
    }

    pub fn stream(&self, number: u64, purpose: &str) -> Stream {
        Stream::new(self.tools().seed, number, purpose).part(self.index)
    }

    /// The long waves of the simulations that calibrate the fit. The paper's noise is white.
    pub fn long(&self) -> Long {
        if self.tools().published { Long::Modelled } else { Long::Observed }
    }

    /// Noise for each half at this region's levels, with the observed long waves if it is to have
    /// those.
    pub fn noise(&self, noise: &Noise, stream: &Stream, long: Long) -> [Array4<f32>; 2] {
        [0, 1].map(|half| {
            let (weights, stream) = (&self.data.halves[half].weights, stream.named("noise"));
            let draw = |filter| {
                noise.draw(&self.levels, weights, filter, stream.part(half as u64), self.tools())
            };
            match long {
                Long::Observed => draw(Some(&self.skies.short)) + &self.long_waves[half],
                Long::Modelled => draw(None),
            }
        })
    }

    /// What the survey sees of a sky with this frequency law and this noise.
    pub fn observe(&self, sky: &[Modes; 2], law: Law, noise: &[Array4<f32>; 2]) -> Observation {
        let signal = self.skies.bands(sky, &responses(law, self.tools()));
        Observation::of([0, 1].map(|half| Cut {
            values: &signal + &noise[half],
            weights: self.data.halves[half].weights.clone(),
        }))
    }

    /// A sky at the region's spectra and noise for it, both with modelled long waves.
    pub fn modelled(&self, stream: &Stream) -> ([Modes; 2], [Array4<f32>; 2]) {
        let white = self.skies.white(stream.named("sky"));
        let sky = self.skies.sky(&white, self.spectra, Long::Modelled);
        (sky, self.noise(&self.setting.noise, stream, Long::Modelled))
    }

    /// A method's map, as `[Q or U, row, column]`.
    pub fn map(&self, method: Method, cut: &Cut) -> Result<Array3<f32>> {
        match method {
            Method::Network => {
                let map = self.setting.cleaner.clean(cut, &self.tools().model)?;
                let problem = "a patch is too bright for the network; mask its brightest sources";
                map.iter()
                    .all(|value| value.is_finite())
                    .then_some(map)
                    .ok_or_else(|| Error::invalid(problem))
            }
            Method::Wiener => Ok(mixed(cut, &self.mix.shares)),
            Method::Cross => Ok(cut.values.index_axis(Axis(0), 0).to_owned()),
        }
    }

    /// EE and then BB of a method's two halves crossed. As published, the network's are instead
    /// those of its one map of the whole.
    pub fn bandpowers(&self, method: Method, seen: &Observation) -> Result<DVector<f64>> {
        let fitter = self.fitter(method);
        let field = |cut| modes(fitter, &self.map(method, cut)?);
        let powers = if self.tools().published && method == Method::Network {
            let whole = field(&seen.whole)?;
            fitter.bandpowers(&whole, &whole)
        } else {
            fitter.bandpowers(&field(&seen.halves[0])?, &field(&seen.halves[1])?)
        };
        Ok(DVector::from_vec(powers?))
    }

    /// The mean of [`Self::bandpowers`] for a sky with these spectra, were the method's gain 1.
    pub fn expected(&self, method: Method, spectra: [Spectrum; 2]) -> DVector<f64> {
        let powers = PAIRS.into_iter().zip(spectra).flat_map(|(pair, spectrum)| {
            let template = self.fitter(method).template(pair, spectrum.slope);
            template.into_iter().map(move |unit| spectrum.amplitude * unit)
        });
        DVector::from_vec(powers.collect())
    }

    /// The Wiener filter's map at the network's beam. It is told the simulations' own spectra.
    pub fn wiener_map(&self, cut: &Cut) -> Array3<f32> {
        let (fft, mut map) = (&self.tools().fft, mixed(cut, &self.mix.shares));
        let [(q, mean_q), (u, mean_u)] =
            [0, 1].map(|stokes| centred(map.index_axis(Axis(0), stokes), self.mask()));
        let (mut q, mut u) = (fft.forward(q.view()), fft.forward(u.view()));
        Zip::from(&mut q).and(&mut u).and(&self.region().grid().modes()).for_each(|q, u, mode| {
            let through = |beam: &Beam| beam.at(mode.ell, Spin::Two) * self.region().window(mode);
            let (seen, wanted) = (through(&self.mix.beam), through(&self.setting.network_beam));
            let noise = self.mix.noise(&self.setting.noise, mode.ell);
            let [on_e, on_b] = self
                .spectra
                .map(|spectrum| seen * wanted / (seen * seen + noise / spectrum.at(mode.ell)));
            let (e, b) = mode.eb(*q, *u);
            (*q, *u) = mode.qu(e * on_e, b * on_b);
        });
        for (mut plane, (modes, mean)) in map.outer_iter_mut().zip([(q, mean_q), (u, mean_u)]) {
            plane.zip_mut_with(&fft.inverse(modes), |to, value| *to = (value + mean) as f32);
        }
        map
    }

    /// The mean of Q and U times another Q and U, under the square of the mask.
    pub fn product(&self, one: &Array3<f32>, other: &Array3<f32>) -> f64 {
        let weight = self.mask().pow2();
        let sum =
            Zip::from(one).and(other).and_broadcast(&weight).fold(0.0, |sum, a, b, &weight| {
                if weight > 0.0 { sum + weight * f64::from(a * b) } else { sum }
            });
        sum / (2.0 * weight.sum())
    }

    /// The rms of a map's error in Q and in U.
    pub fn error(&self, map: &Array3<f32>, truth: &Array3<f32>) -> f64 {
        let error = map - truth;
        self.product(&error, &error).sqrt()
    }
}

fn modes(fitter: &Fitter, map: &Array3<f32>) -> Result<sky::flat::Field> {
    Ok(fitter.field(map.index_axis(Axis(0), 0), map.index_axis(Axis(0), 1))?)
}

/// Spectra near the data's, from a linear method, which has no prior. They only say where to
/// simulate, so a slope that is barely measured is drawn towards a usual one, and an amplitude is
/// kept above half its error.
fn first_fit(fitter: &Fitter, halves: &[Array3<f32>; 2]) -> Result<[Spectrum; 2]> {
    let fit = fitter.fit(&modes(fitter, &halves[0])?, Some(&modes(fitter, &halves[1])?))?;
    let near = |pair, law: &PowerLaw, usual: f64| -> Result<Spectrum> {
        let step =
            law.slope.map_or(0.0, |slope| (slope.value - usual) / (1.0 + slope.error.powi(4)));
        let slope = (usual + step).clamp(-5.0, 0.0);
        let amplitude = fitter.law(pair, &law.bandpowers, Some(slope))?.amplitude;
        Ok(Spectrum { amplitude: amplitude.value.max(0.5 * amplitude.error), slope })
    };
    let ee = near(Pair::EE, &fit.ee, ASSUMED_SLOPE)?;
    Ok([ee, near(Pair::BB, &fit.bb, ee.slope)?])
}
