//! What simulations of a survey take from its own maps: the noise, and the Galaxy.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::bandpowers::inflation;
use super::{
    BandSpectra, MapNoise, NullMap, Observable, Scales, Teb, foreground_filter, noise_in_mix,
    relative_variance, unmixing, unshared_variance, weighted_sum,
};
use crate::flat::Measured;
use crate::harmonics::{Alm, Transform};
use crate::mask::Mask;
use crate::observation::ObservedBand;
use crate::spectra::Mode;
use crate::{Error, ErrorKind, Map, Result, Stokes};

/// The rounds in which the shape of noise that nothing states is fitted.
const SHAPE_ROUNDS: usize = 3;
/// The constrained map has the least noise at these multipoles, those of the tensor modes' peak.
const PEAK: RangeInclusive<usize> = 60..=120;
/// It takes the foregrounds there to have this many times their power, so that it cancels even the faint ones.
const EMPHASIS: f64 = 100.0;

/// The maps of a survey, all at one beam and in RING order.
pub struct BandMaps<'a> {
    /// The bands.
    pub bands: &'a [ObservedBand],
    /// `[split][band]`: the whole survey, or its two halves.
    pub splits: &'a [Vec<Map>],
    /// The sky that is analyzed.
    pub mask: &'a Mask,
    /// The last multipole that is reported.
    pub last: usize,
    /// The last one in the maps.
    pub lmax: usize,
}

/// What [`BandMaps::calibrate`] found.
pub struct Calibration {
    /// Each band's foregrounds, without CMB and nearly without noise: see [`foreground_filter`].
    pub galaxy: Vec<Map>,
    /// The combination of the maps that holds noise alone.
    pub null: NullMap,
    /// The noise power in that combination over what was stated, where both are known.
    pub noise_levels: BTreeMap<Observable, f64>,
    /// The noise power in cleaned Q and U over the scaled model's, if the bands are enough to tell it.
    pub cleaned_noise: BTreeMap<Observable, Measured>,
    /// The polarized bands' numbers, with their weights in the constrained map.
    constrained: Vec<(usize, f64)>,
}

impl Calibration {
    /// Q and U of the mix of `bands` that passes the CMB, and cancels at every ℓ the foregrounds that
    /// stand out on large scales or at the tensor modes' peak. None without polarization.
    ///
    /// A map of least variance leaves faint foregrounds in, to save noise. This one is noisier, but
    /// its cross-spectrum with that map is free of them.
    pub fn constrained(&self, bands: &[Map]) -> Result<Option<Map>> {
        let terms = self.constrained.iter().map(|&(band, weight)| (weight, &bands[band]));
        let map = (!self.constrained.is_empty()).then(|| weighted_sum(terms)).transpose()?;
        Ok(map.map(|map| map.keeping(Observable::Polarization.stokes())))
    }
}

/// Each band's mean over the splits, `[split][band]`.
pub fn mean_of_splits(splits: &[Vec<Map>]) -> Result<Vec<Map>> {
    let share = 1.0 / splits.len() as f64;
    let mean = |band: usize| weighted_sum(splits.iter().map(|split| (share, &split[band])));
    (0..splits[0].len()).into_par_iter().map(mean).collect()
}

impl BandMaps<'_> {
    /// Scales each split's `noise` to the maps, and estimates their Galaxy. `draws` are two or more
    /// draws of that noise as it is now, each `[split][band]`.
    ///
    /// With halves, each band's level comes from their difference. Without, one level for all comes
    /// from the null map. Noise that nothing states also gets its shape in ℓ, from the halves or from
    /// the bands' disagreement. If no band has weights, the null map tells where the survey is deep.
    pub fn calibrate(
        &self,
        noise: &mut [MapNoise],
        draws: &[Vec<Vec<Map>>],
    ) -> Result<Calibration> {
        let (grid, share) = (self.mask.grid(), self.mask.sky_fraction());
        let (transform, scales) =
            (Transform::new(grid.nside(), self.lmax), Scales::new(self.last, share));
        let masked = |maps: Vec<Map>| -> Vec<Teb> {
            maps.into_par_iter().map(|map| Teb::masked(map, self.mask, &transform)).collect()
        };
        let whole = mean_of_splits(self.splits)?;
        let data = [masked(whole.clone())];
        let drawn = draws.iter().map(|splits| Ok(masked(mean_of_splits(splits)?)));
        let drawn = drawn.collect::<Result<Vec<_>>>()?;
        let difference = match self.splits {
            [first, second] => {
                let halved =
                    first.iter().zip(second).map(|(a, b)| weighted_sum([(0.5, a), (-0.5, b)]));
                Some([masked(halved.collect::<Result<_>>()?)])
            }
            _ => None,
        };

        let mut found = Calibration {
            galaxy: vec![Map::new(grid); self.bands.len()],
            null: NullMap::default(),
            noise_levels: BTreeMap::new(),
            cleaned_noise: BTreeMap::new(),
            constrained: Vec::new(),
        };
        for of in Observable::in_any(self.bands) {
            let held = of.bands(self.bands);
            let spectra = |sets: &[Vec<Teb>], modes: &[Mode]| {
                let sets = sets.iter().map(|set| held.iter().map(|&band| &set[band]).collect());
                BandSpectra::of(&sets.collect::<Vec<_>>(), modes, share)
            };
            let mut fit = NoiseFit {
                of,
                held: &held,
                last: self.last,
                model: spectra(&drawn, of.modes()),
                seen: spectra(difference.as_ref().unwrap_or(&data), of.modes()),
                noise: &mut *noise,
            };
            fit.shapes(&scales)?;
            let level = fit.levels(self.bands, &mut found.null)?;
            found.noise_levels.extend(level.map(|level| (of, level)));

            let filters = |&mode: &Mode| {
                let data = spectra(&data, &[mode]);
                (0..scales.count())
                    .map(|range| fit.filter(&data, |ell| scales.weight(range, ell)))
                    .collect::<Result<Vec<_>>>()
            };
            let filters = of.modes().iter().map(filters).collect::<Result<Vec<_>>>()?;
            if of == Observable::Polarization {
                let b = spectra(&data, &[Mode::B]);
                let weights = fit.constrained(&b, &scales)?;
                found.constrained = held.iter().copied().zip(weights.iter().copied()).collect();
                let cleaned = level.and_then(|_| fit.cleaned(&b, draws.len()));
                found.cleaned_noise.extend(cleaned.map(|level| (of, level)));
            }
            let maps: Vec<_> =
                held.iter().map(|&band| whole[band].clone().keeping(of.stokes())).collect();
            for (&band, own) in held.iter().zip(filtered(maps, &filters, &scales, &transform)?) {
                for (stokes, plane) in own.planes() {
                    found.galaxy[band] = found.galaxy[band].clone().with(stokes, plane.to_vec())?;
                }
            }
        }
        if !noise[0].has_weights() {
            let null = found.null.apply(self.splits)?;
            for of in Observable::among(&Vec::from_iter(null.planes().map(|(stokes, _)| stokes))) {
                let depth =
                    relative_variance(null.clone(), of, self.mask, (&transform, self.last))?;
                noise.iter_mut().for_each(|noise| noise.modulate(of, &depth));
            }
        }
        Ok(found)
    }
}

fn no_noise(of: Observable) -> Error {
    ErrorKind::Implausible.error(format!(
        "in {of} the bands have no noise of their own to measure; give different bands, with their \
         noise, or describe it with `--instrument`"
    ))
}

/// The noise of one observable, as it is drawn and as the maps show it.
struct NoiseFit<'a> {
    of: Observable,
    /// The bands that have the observable. The spectra are of these alone.
    held: &'a [usize],
    last: usize,
    model: BandSpectra,
    /// Of half the difference of the halves, or else of the whole survey.
    seen: BandSpectra,
    noise: &'a mut [MapNoise],
}

impl NoiseFit<'_> {
    fn has_halves(&self) -> bool {
        self.noise.len() == 2
    }

    fn scale(&mut self, at: usize, factor: impl Fn(usize) -> f64) {
        self.model.scale(at, &factor);
        self.noise.iter_mut().for_each(|noise| noise.scale(self.held[at], self.of, &factor));
    }

    /// The model's covariance, with the stated correlations in place of the draws' chance ones.
    fn covariance(&self, weight: impl Fn(usize) -> f64) -> DMatrix<f64> {
        let rms = self.model.covariance(weight).0.diagonal().map(f64::sqrt);
        self.noise[0].correlation(self.of).component_mul(&(&rms * rms.transpose()))
    }

    /// The [`foreground_filter`] of what is `seen` at the multipoles with this `weight`.
    fn filter(&self, seen: &BandSpectra, weight: impl Fn(usize) -> f64) -> Result<DMatrix<f64>> {
        let (covariance, modes) = seen.covariance(&weight);
        foreground_filter(&covariance, &self.covariance(&weight), modes)
            .ok_or_else(|| no_noise(self.of))
    }

    /// The ILC of the noise at the [`PEAK`] and of the foregrounds that are `seen` in two places: in the
    /// second range, where they are bright and have many modes, and at that peak, where an index that
    /// varies from degree to degree gives them other spectra.
    fn constrained(&self, seen: &BandSpectra, scales: &Scales) -> Result<DMatrix<f64>> {
        let range = 1.min(scales.count() - 1);
        let (bright, first) = (|ell| scales.weight(range, ell), (self.last / 2).min(*PEAK.start()));
        let peak = |ell| f64::from((first..=self.last.min(*PEAK.end())).contains(&ell));
        let modes = |weight: &dyn Fn(usize) -> f64| {
            (2..=self.last).map(|ell| weight(ell) * (2 * ell + 1) as f64).sum::<f64>()
        };
        let foregrounds = |weight: &dyn Fn(usize) -> f64| {
            let filter = self.filter(seen, weight)?;
            Ok::<_, Error>(&filter * seen.covariance(weight).0 * filter.transpose() / modes(weight))
        };
        let noise = self.covariance(peak) / modes(&peak);
        let covariance = foregrounds(&bright)? + foregrounds(&peak)? * EMPHASIS + noise;
        unmixing(&DMatrix::repeat(self.held.len(), 1, 1.0), &covariance)
            .ok_or_else(|| no_noise(self.of))
    }

    /// Fits the spectrum of each band whose noise nothing states, as a broken line in ln N_ℓ.
    fn shapes(&mut self, scales: &Scales) -> Result<()> {
        let is_unstated = |&at: &usize| !self.noise[0].is_stated(self.held[at], self.of);
        let unstated: Vec<_> = (0..self.held.len()).filter(is_unstated).collect();
        for _round in 0..if unstated.is_empty() { 0 } else { SHAPE_ROUNDS } {
            let log_ratios = |range| {
                let weight = |ell| scales.weight(range, ell) * f64::from(ell <= self.last);
                let (seen, modes) = self.seen.covariance(weight);
                let seen = if self.has_halves() {
                    seen.diagonal()
                } else {
                    unshared_variance(&seen, modes)?
                };
                let ratios = seen.component_div(&self.covariance(weight).diagonal()).map(f64::ln);
                ratios.iter().all(|ratio| ratio.is_finite()).then_some(ratios)
            };
            let logs = (0..scales.count()).map(log_ratios).collect::<Option<Vec<_>>>();
            let logs = logs.ok_or_else(|| no_noise(self.of))?;
            for &at in &unstated {
                let terms = |ell| {
                    logs.iter().enumerate().map(move |(k, logs)| scales.weight(k, ell) * logs[at])
                };
                self.scale(at, |ell| terms(ell).sum::<f64>().exp());
            }
        }
        Ok(())
    }

    /// The weight of a multipole in the noise's levels, which are fitted where foregrounds are faintest.
    fn upper_half(&self) -> impl Fn(usize) -> f64 + Copy + use<> {
        let last = self.last;
        move |ell| f64::from((last / 2..=last).contains(&ell))
    }

    /// [`noise_in_mix`] for the ILC of `b`, whose faint CMB disturbs the weights little. The error includes
    /// that of a model which was measured in so many `draws`. None for halves or correlated noise.
    fn cleaned(&self, b: &BandSpectra, draws: usize) -> Option<Measured> {
        if self.has_halves() || !self.noise[0].correlation(self.of).is_identity(0.0) {
            return None;
        }
        let weight = self.upper_half();
        let ilc = unmixing(&DMatrix::repeat(self.held.len(), 1, 1.0), &b.covariance(weight).0)?;
        let (seen, model) = (self.seen.covariance(weight).0, self.covariance(weight).diagonal());
        let modes = self.model.effective_modes(weight) / draws as f64;
        let found = noise_in_mix(&seen, modes, &model, ilc.as_slice())?;
        Some(Measured { error: found.error * inflation(draws), ..found })
    }

    /// Chooses the null map, and fits the levels. Returns the null map's level, if there is one and
    /// the noise was stated.
    fn levels(&mut self, bands: &[ObservedBand], null: &mut NullMap) -> Result<Option<f64>> {
        let weight = self.upper_half();
        let (seen, model) = (self.seen.covariance(weight).0, self.model.covariance(weight).0);
        let weights = null.choose(self.of, bands, &self.covariance(weight), self.has_halves())?;
        let Some(weights) = weights else { return Ok(None) };
        let power = |covariance: &DMatrix<f64>| weights.dot(&(covariance * &weights));
        let level = power(&seen) / power(&model);
        let levels = match self.has_halves() {
            true => seen.diagonal().component_div(&model.diagonal()),
            false => DVector::repeat(self.held.len(), level),
        };
        // Maps without any noise are a fair test of a method.
        levels.iter().enumerate().for_each(|(at, level)| self.scale(at, |_| level.max(1e-12)));
        Ok(self.held.iter().all(|&band| self.noise[0].is_stated(band, self.of)).then_some(level))
    }
}

/// Maps of one observable through `filters[mode][range][band, band]`.
fn filtered(
    mut maps: Vec<Map>,
    filters: &[Vec<DMatrix<f64>>],
    scales: &Scales,
    transform: &Transform,
) -> Result<Vec<Map>> {
    // The quadrature's error would scatter a large zero level into every multipole.
    let take_mean = |map: &mut Map| {
        let Some(t) = map.plane_mut(Stokes::T) else { return 0.0 };
        let mean = super::statistics::mean(t.iter().map(|&value| f64::from(value)));
        t.iter_mut().for_each(|value| *value -= mean as f32);
        mean
    };
    let means = &filters[0][0] * DVector::from_iterator(maps.len(), maps.iter_mut().map(take_mean));
    let bands: Vec<_> = maps.par_iter().map(|map| Teb::of(map, transform)).collect();
    let mixed = |to: usize, mode: Mode, filters: &[DMatrix<f64>]| {
        let mut sum = Alm::zeros(transform.lmax());
        for (from, band) in bands.iter().enumerate() {
            let terms = |ell| {
                filters.iter().enumerate().map(move |(k, f)| scales.weight(k, ell) * f[(to, from)])
            };
            let factors: Vec<f64> = (0..=transform.lmax()).map(|ell| terms(ell).sum()).collect();
            sum.add_filtered(band.mode(mode)?, |ell| factors[ell]);
        }
        Some(sum)
    };
    let band = |to: usize| {
        let [first, last] = [0, filters.len() - 1].map(|mode| &filters[mode]);
        let eb = mixed(to, Mode::E, first).zip(mixed(to, Mode::B, last)).map(Into::into);
        let mut map = Teb { t: mixed(to, Mode::T, first), eb }.to_map(transform, |_, _| 1.0)?;
        map.plane_mut(Stokes::T).into_iter().flatten().for_each(|t| *t += means[to] as f32);
        Ok(map)
    };
    (0..bands.len()).into_par_iter().map(band).collect()
}
