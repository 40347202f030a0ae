//! Bandpowers of a cleaned CMB map, corrected by simulations for noise and gain, with their errors.

use std::ops::Range;

use nalgebra::{DMatrix, DVector, Matrix3, Vector3};

use super::statistics::{mean, mean_spectrum, standard_deviation};
use super::{chance_among, chance_of_sigmas, gaussian_of_t};
use crate::flat::Measured;
use crate::spectra::Bins;

/// A bin of a null spectrum counts as departing from the noise model past this many σ.
const SIGNIFICANT: f64 = 2.0;
/// With fewer modes a bin's power is skewed, and a mask ties it to its neighbours'.
const GAUSSIAN_MODES: f64 = 100.0;

/// Subtracting the mean of n simulations multiplies a variance by 1 + 1/n.
pub(super) fn inflation(simulations: usize) -> f64 {
    (1.0 + 1.0 / simulations as f64).sqrt()
}

/// The part of an `excess` of so many `sigmas` that is beyond chance: excess·√(1 − (2σ/excess)²).
fn beyond_chance(excess: f64, sigmas: f64) -> f64 {
    excess * (1.0 - (SIGNIFICANT / sigmas).powi(2)).max(0.0).sqrt()
}

/// The spectrum of a map that holds only noise, against the same in simulations.
#[derive(Clone, Debug)]
pub struct NullTest {
    /// The data's noise power over the simulations'.
    pub level: f64,
    /// Its error, as a share of it.
    pub level_error: f64,
    /// Each bin's power over `level` times the simulations' mean.
    pub ratios: Vec<f64>,
    /// Their errors.
    pub errors: Vec<f64>,
    /// How far each ratio is from 1, in σ of a Gaussian. It allows for the skew of a bin with few
    /// modes, and for errors that come from few simulations.
    pub sigmas: Vec<f64>,
}

impl NullTest {
    /// From the null spectrum of the data and of each simulation, with the mask left in.
    pub fn new(data: &[f64], simulations: &[Vec<f64>]) -> Self {
        let (model, count) = (mean_spectrum(simulations), simulations.len());
        let error = |values: &[f64]| standard_deviation(values) * inflation(count);
        let ratios = |power: &[f64]| -> Vec<f64> {
            let level = Self::level(power, &model);
            power.iter().zip(&model).map(|(power, model)| power / (level * model)).collect()
        };
        let (own, drawn) =
            (ratios(data), Vec::from_iter(simulations.iter().map(|power| ratios(power))));
        let column = |bin: usize| drawn.iter().map(move |ratios| ratios[bin]);
        // The cube root of a χ² is nearly Gaussian.
        let sigmas = |bin: usize| {
            let roots: Vec<_> = column(bin).map(f64::cbrt).collect();
            let t = (own[bin].cbrt() - mean(roots.clone())) / error(&roots).max(1e-9);
            gaussian_of_t(t, count as f64 - 1.0)
        };
        Self {
            level: Self::level(data, &model),
            level_error: error(&Vec::from_iter(
                simulations.iter().map(|power| Self::level(power, &model)),
            )),
            errors: (0..model.len()).map(|bin| error(&Vec::from_iter(column(bin)))).collect(),
            sigmas: (0..model.len()).map(sigmas).collect(),
            ratios: own,
        }
    }

    /// One null spectrum over another in the upper half of the bins, where foregrounds are faintest.
    fn level(measured: &[f64], expected: &[f64]) -> f64 {
        let upper = |power: &[f64]| power[power.len() / 2..].iter().sum::<f64>();
        (upper(measured) / upper(expected)).max(1e-12)
    }

    /// The same with the `level` of the cleaned map's own noise. If the two levels differ beyond chance,
    /// the model has the bands' proportions wrong, and that difference is an error too.
    #[must_use]
    pub fn with_level(self, level: Measured) -> Self {
        let excess = level.value - self.level;
        let departure =
            beyond_chance(excess, excess / level.error.hypot(self.level * self.level_error));
        Self { level: level.value, level_error: level.error.hypot(departure) / level.value, ..self }
    }

    /// The share by which a bin's noise departs from the model beyond chance.
    pub fn departure(&self, bin: usize) -> f64 {
        beyond_chance(self.ratios[bin] - 1.0, self.sigmas[bin])
    }

    /// The bin that departs most among those that are `judged`, and the probability that chance takes
    /// one of so many `tries` as far.
    pub fn worst(&self, judged: impl Fn(usize) -> bool, tries: usize) -> Option<(usize, f64)> {
        let size = |bin: &usize| self.sigmas[*bin].abs();
        let bin = (0..self.ratios.len())
            .filter(|&bin| judged(bin))
            .max_by(|a, b| size(a).total_cmp(&size(b)))?;
        Some((bin, chance_among(chance_of_sigmas(self.sigmas[bin]), tries)))
    }
}

/// The mean of a/b over the bins within 12 + ℓ/2 of each, weighted by their modes.
pub fn smooth_ratio(a: &[f64], b: &[f64], bins: &Bins) -> Vec<f64> {
    let (ell, edges) = (bins.centres(), bins.edges());
    let around = |centre: &f64| {
        let near =
            || (0..ell.len()).filter(|&bin| (ell[bin] - centre).abs() <= 12.0 + 0.5 * centre);
        let modes = |bin: usize| edges[bin + 1].powi(2) - edges[bin].powi(2);
        near().map(|bin| modes(bin) * a[bin] / b[bin]).sum::<f64>() / near().map(modes).sum::<f64>()
    };
    ell.iter().map(around).collect()
}

/// D_ℓ in µK² for each bin, with its errors as independent shifts of 1σ, each of all bins at once.
#[derive(Clone, Debug, Default)]
pub struct BinnedSpectrum {
    /// The estimate.
    pub values: Vec<f64>,
    /// The noise that was subtracted.
    pub noise: Vec<f64>,
    /// The shifts whose outer products sum to the statistical covariance.
    pub statistical: Vec<Vec<f64>>,
    /// The shift if the subtracted noise is off by 1σ.
    pub noise_level: Vec<f64>,
    /// What the method leaves of the Galaxy.
    pub foreground: Vec<f64>,
    /// The degrees of freedom of the statistical errors, unless those are exact.
    pub freedom: Option<usize>,
}

impl BinnedSpectrum {
    /// The mean of `dl` over each bin, with the scatter within the bin over √n as its error.
    pub fn from_scatter(bins: &Bins, dl: impl Fn(usize) -> f64) -> Self {
        let freedom = bins.multipoles().map(|ells| ells.len() - 1).min();
        let mut spectrum = Self { freedom, ..Self::default() };
        for (bin, ells) in bins.multipoles().enumerate() {
            let (values, mut shift) = (ells.map(&dl).collect::<Vec<_>>(), vec![0.0; bins.count()]);
            shift[bin] = standard_deviation(&values) / (values.len() as f64).sqrt();
            spectrum.values.push(values.iter().sum::<f64>() / values.len() as f64);
            spectrum.statistical.push(shift);
        }
        spectrum
    }

    /// The covariance of two bins.
    pub fn covariance(&self, a: usize, b: usize) -> f64 {
        self.shifts().map(|shift| shift[a] * shift[b]).sum()
    }

    /// The statistical covariance of a bin with one of another spectrum from the same simulations.
    pub fn covariance_with(&self, own: usize, other: &Self, others: usize) -> f64 {
        self.statistical.iter().zip(&other.statistical).map(|(a, b)| a[own] * b[others]).sum()
    }

    /// The difference from another spectrum of the same simulations, whose shared errors cancel.
    #[must_use]
    pub fn less(&self, other: &Self) -> Self {
        let less = |a: &Vec<f64>, b: &Vec<f64>| a.iter().zip(b).map(|(a, b)| a - b).collect();
        Self {
            values: less(&self.values, &other.values),
            noise: less(&self.noise, &other.noise),
            statistical: self
                .statistical
                .iter()
                .zip(&other.statistical)
                .map(|(a, b)| less(a, b))
                .collect(),
            noise_level: less(&self.noise_level, &other.noise_level),
            foreground: less(&self.foreground, &other.foreground),
            freedom: self.freedom,
        }
    }

    /// Takes the first `count` bins from another spectrum of the same simulations.
    pub fn splice(&mut self, count: usize, other: &Self) {
        let own = [&mut self.values, &mut self.noise, &mut self.noise_level, &mut self.foreground];
        let others = [&other.values, &other.noise, &other.noise_level, &other.foreground];
        let others = others.into_iter().chain(&other.statistical);
        for (own, other) in own.into_iter().chain(&mut self.statistical).zip(others) {
            own[..count].copy_from_slice(&other[..count]);
        }
    }

    /// Multiplies each bin's statistical error by `factor(bin)`.
    pub fn widen(&mut self, factor: impl Fn(usize) -> f64) {
        for shift in &mut self.statistical {
            shift.iter_mut().enumerate().for_each(|(bin, shift)| *shift *= factor(bin));
        }
    }

    /// Each bin's total error.
    pub fn errors(&self) -> Vec<f64> {
        (0..self.values.len()).map(|bin| self.covariance(bin, bin).sqrt()).collect()
    }

    /// Each bin's statistical error.
    pub fn statistical_errors(&self) -> Vec<f64> {
        let squares = |bin: usize| self.statistical.iter().map(move |shift| shift[bin].powi(2));
        (0..self.values.len()).map(|bin| squares(bin).sum::<f64>().sqrt()).collect()
    }

    /// Σ weight·value over the bins whose weight is positive, and its error.
    pub fn mean(&self, weights: &[f64]) -> (f64, f64) {
        let sum = |bins: &[f64]| -> f64 {
            bins.iter().zip(weights).filter(|(_, w)| **w > 0.0).map(|(bin, w)| bin * w).sum()
        };
        (sum(&self.values), self.shifts().map(|shift| sum(shift).powi(2)).sum::<f64>().sqrt())
    }

    /// χ² against a model over the bins where both are numbers, and its number of terms. Bins of few
    /// `modes` are merged until each term is nearly Gaussian.
    ///
    /// It keeps only the diagonal of the statistical covariance, whose inverse few simulations would bias.
    /// Errors from few simulations make each residual a Student's t, which is turned into a Gaussian.
    pub fn chi_squared(&self, model: &[f64], modes: &[f64]) -> Option<(f64, usize)> {
        let (errors, mut terms) = (self.statistical_errors(), Vec::<Vec<usize>>::new());
        let is_known = |&bin: &usize| ((self.values[bin] - model[bin]) / errors[bin]).is_finite();
        for bin in (0..errors.len()).filter(is_known) {
            match terms.last_mut() {
                Some(last) if last.iter().map(|&b| modes[b]).sum::<f64>() < GAUSSIAN_MODES => {
                    last.push(bin)
                }
                _ => terms.push(vec![bin]),
            }
        }
        let merged = |bins: &[f64]| {
            let sum = |term: &Vec<usize>| term.iter().map(|&b| modes[b] * bins[b]).sum::<f64>();
            DVector::from_iterator(terms.len(), terms.iter().map(sum))
        };
        let squares = self.statistical.iter().map(|shift| merged(shift).map(|v| v * v));
        let errors = squares.reduce(|sum, squares| sum + squares)?.map(f64::sqrt);
        let mut covariance = DMatrix::identity(terms.len(), terms.len());
        for shift in self.shifts().skip(self.statistical.len()) {
            let shift = merged(shift).component_div(&errors);
            covariance += &shift * shift.transpose();
        }
        let pulls = (merged(&self.values) - merged(model)).component_div(&errors);
        // These are the pulls less the systematic shifts that fit them best.
        let left = covariance.cholesky()?.solve(&pulls);
        let gaussian = |t: f64| self.freedom.map_or(t, |nu| gaussian_of_t(t, nu as f64));
        let of_shifts = pulls.dot(&left) - left.norm_squared();
        Some((left.map(gaussian).norm_squared() + of_shifts, terms.len())).filter(|fit| fit.1 > 0)
    }

    /// The multipole and height of the peak of a Gaussian, fitted as a parabola in ln D_ℓ to the
    /// bins whose centres `ell` lie in `range`. None unless four or more bins show a peak there.
    pub fn peak(&self, ell: &[f64], range: Range<f64>) -> Option<[Measured; 2]> {
        let bins: Vec<_> = (0..ell.len()).filter(|&bin| range.contains(&ell[bin])).collect();
        let (errors, middle) = (self.errors(), 0.5 * (range.start + range.end));
        let fit = |shift: &[f64]| {
            let (mut normal, mut projection) = (Matrix3::zeros(), Vector3::zeros());
            for &bin in &bins {
                let (x, weight) = (ell[bin] - middle, (self.values[bin] / errors[bin]).powi(2));
                let powers = Vector3::new(1.0, x, x * x);
                normal += weight * powers * powers.transpose();
                projection += weight * (self.values[bin] + shift[bin]).ln() * powers;
            }
            let [a, b, c]: [f64; 3] = normal.cholesky()?.solve(&projection).into();
            (c < 0.0).then(|| [middle - b / (2.0 * c), (a - b * b / (4.0 * c)).exp()])
        };
        let best =
            fit(&vec![0.0; ell.len()]).filter(|[at, _]| bins.len() > 3 && range.contains(at))?;
        let shifted = self.shifts().map(|shift| fit(shift)).collect::<Option<Vec<_>>>()?;
        let variance =
            |at: usize| shifted.iter().map(|fit| (fit[at] - best[at]).powi(2)).sum::<f64>();
        Some([0, 1].map(|at| Measured { value: best[at], error: variance(at).sqrt() }))
    }

    fn shifts(&self) -> impl Iterator<Item = &Vec<f64>> {
        let systematic = [&self.noise_level, &self.foreground].into_iter();
        self.statistical.iter().chain(systematic.filter(|shift| !shift.is_empty()))
    }
}

/// One spectrum of a cleaned map. Its mean is gain·(CMB + noise) + what is left of the Galaxy.
#[derive(Clone, Debug)]
pub struct RawSpectrum<'a> {
    /// Of the data.
    pub data: &'a [f64],
    /// Of each simulation of CMB, Galaxy and noise.
    pub simulations: Vec<&'a [f64]>,
    /// The mean of the simulations' true CMB.
    pub cmb: Vec<f64>,
    /// Of the Galaxy alone.
    pub galaxy: Vec<f64>,
    /// The method's response to the CMB's power.
    pub gain: Vec<f64>,
    /// For each of the two fields that are crossed, if it has one: its null test, and the share of its
    /// power in each bin that is noise.
    pub noisy: Vec<(&'a NullTest, Vec<f64>)>,
    /// None for halves, or for T with polarization.
    pub shared_noise: Option<SharedNoise<'a>>,
}

/// The noise that both fields of a spectrum hold.
#[derive(Clone, Debug)]
pub struct SharedNoise<'a> {
    /// Its spectrum, as it is simulated.
    pub power: Vec<f64>,
    /// Its null test, if there is one.
    pub null: Option<&'a NullTest>,
    /// The share of its power that no null map can check.
    pub uncertainty: f64,
}

impl RawSpectrum<'_> {
    /// data/gain − noise. The noise is all that the simulations hold beyond their CMB and Galaxy, so
    /// it is lowered by what fitted weights remove by chance. Its shared part is then scaled by the
    /// null test's level and, in each bin, one plus its departure.
    pub fn corrected(&self) -> BinnedSpectrum {
        let Self { data, simulations, cmb, galaxy, gain, noisy, shared_noise } = self;
        let (mean, count) = (mean_spectrum(simulations), simulations.len());
        let each = |value: &dyn Fn(usize) -> f64| (0..data.len()).map(value).collect::<Vec<_>>();
        let mut noise = each(&|bin| (mean[bin] - galaxy[bin]) / gain[bin] - cmb[bin]);
        let mut noise_level = vec![0.0; data.len()];
        if let Some(SharedNoise { power, null, uncertainty }) = shared_noise {
            let (level, error) = null.map_or((1.0, 0.0), |null| (null.level, null.level_error));
            for bin in 0..data.len() {
                let (power, departure) =
                    (power[bin] / gain[bin], null.map_or(0.0, |null| null.departure(bin)));
                noise[bin] += power * (level * (1.0 + departure) - 1.0);
                // The null map mixes the bands in another way, so all of its departure is an error too.
                noise_level[bin] = power * level * uncertainty.hypot(error).hypot(departure);
            }
        }
        // Noise that the model lacks multiplies a field's rms by √(1 + share·departure).
        let wider = |bin: usize| {
            let more = noisy.iter().map(move |(null, shares)| shares[bin] * null.departure(bin));
            more.map(|more| (1.0 + more.max(0.0)).sqrt())
        };
        let scale = inflation(count) / (count as f64 - 1.0).sqrt();
        let scale = each(&|bin| scale * wider(bin).product::<f64>() / gain[bin]);
        let shift = |drawn: &&[f64]| each(&|bin| (drawn[bin] - mean[bin]) * scale[bin]);
        BinnedSpectrum {
            values: each(&|bin| data[bin] / gain[bin] - noise[bin]),
            statistical: simulations.iter().map(shift).collect(),
            foreground: each(&|bin| galaxy[bin] / gain[bin]),
            freedom: Some(count - 1),
            noise_level,
            noise,
        }
    }
}
