//! Bandpowers of a cleaned CMB map, corrected by simulations for noise and gain, with their errors.

use std::ops::Range;

use nalgebra::{DMatrix, DVector, Matrix3, Vector3};

use super::statistics::{mean_spectrum, standard_deviation};
use crate::flat::Measured;
use crate::spectra::Bins;

/// A bin of a null spectrum counts as departing from the noise model past this many σ.
const SIGNIFICANT: f64 = 2.0;

/// Subtracting the mean of n simulations multiplies a variance by 1 + 1/n.
fn inflation(simulations: usize) -> f64 {
    (1.0 + 1.0 / simulations as f64).sqrt()
}

/// The spectrum of a map that holds only noise, against the same in simulations.
#[derive(Clone, Debug)]
pub struct NullTest {
    /// The data's noise power over the simulations'.
    pub level: f64,
    /// Its error.
    pub level_error: f64,
    /// Each bin's power over `level` times the simulations' mean.
    pub ratios: Vec<f64>,
    /// Their errors.
    pub errors: Vec<f64>,
    simulations: usize,
}

impl NullTest {
    /// From the null spectrum of the data and of each simulation.
    pub fn new(data: &[f64], simulations: &[Vec<f64>]) -> Self {
        let (mean, count) = (mean_spectrum(simulations), simulations.len());
        let level = Self::level(data, &mean);
        let error = |of: &dyn Fn(&Vec<f64>) -> f64| {
            standard_deviation(&simulations.iter().map(of).collect::<Vec<_>>()) * inflation(count)
        };
        Self {
            level,
            level_error: error(&|power| Self::level(power, &mean)),
            ratios: data.iter().zip(&mean).map(|(data, mean)| data / (level * mean)).collect(),
            errors: (0..mean.len()).map(|bin| error(&|power| power[bin] / mean[bin])).collect(),
            simulations: count,
        }
    }

    /// One null spectrum over another in the upper half of the bins, where foregrounds are faintest.
    pub fn level(measured: &[f64], expected: &[f64]) -> f64 {
        let upper = |power: &[f64]| power[power.len() / 2..].iter().sum::<f64>();
        (upper(measured) / upper(expected)).max(1e-12)
    }

    /// The share by which a bin's noise departs from the model beyond chance: ±√(excess² − (2σ)²).
    pub fn departure(&self, bin: usize) -> f64 {
        let (excess, error) = (self.ratios[bin] - 1.0, self.errors[bin]);
        (excess.powi(2) - (SIGNIFICANT * error).powi(2)).max(0.0).sqrt().copysign(excess)
    }

    /// The bin that departs most, and by how many σ of a Gaussian. Errors from ν + 1 simulations
    /// give a Student's t, which is z = √(ν·ln(1 + t²/ν))·(8ν + 1)/(8ν + 3) (Wallace 1959).
    pub fn worst(&self) -> (usize, f64) {
        let t = |bin: usize| ((self.ratios[bin] - 1.0) / self.errors[bin]).abs();
        let bin = (0..self.ratios.len()).max_by(|&a, &b| t(a).total_cmp(&t(b))).unwrap_or(0);
        let nu = self.simulations as f64 - 1.0;
        (bin, (nu * (t(bin).powi(2) / nu).ln_1p()).sqrt() * (8.0 * nu + 1.0) / (8.0 * nu + 3.0))
    }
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
    /// What the method leaves of a simulated Galaxy.
    pub foreground: Vec<f64>,
}

impl BinnedSpectrum {
    /// The mean of `dl` over each bin, with the scatter within the bin over √n as its error.
    pub fn from_scatter(bins: &Bins, dl: impl Fn(usize) -> f64) -> Self {
        let mut spectrum = Self::default();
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

    /// χ² against a model over the bins where both are numbers, and the count of those. It keeps
    /// only the diagonal of the statistical covariance, whose inverse few simulations would bias.
    pub fn chi_squared(&self, model: &[f64]) -> Option<(f64, usize)> {
        let errors = self.statistical_errors();
        let pull = |bin: usize| (self.values[bin] - model[bin]) / errors[bin];
        let bins: Vec<_> = (0..errors.len()).filter(|&bin| pull(bin).is_finite()).collect();
        let mut covariance = DMatrix::identity(bins.len(), bins.len());
        for shift in self.shifts().skip(self.statistical.len()) {
            let shift =
                DVector::from_iterator(bins.len(), bins.iter().map(|&b| shift[b] / errors[b]));
            covariance += &shift * shift.transpose();
        }
        let pulls = DVector::from_iterator(bins.len(), bins.iter().map(|&bin| pull(bin)));
        Some((pulls.dot(&covariance.cholesky()?.solve(&pulls)), bins.len())).filter(|fit| fit.1 > 0)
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
    /// Of the simulated Galaxy alone.
    pub galaxy: &'a [f64],
    /// The method's response to the CMB's power.
    pub gain: f64,
    /// The null test of each of the two fields that are crossed, where noise rules its scatter.
    pub noisy: Vec<&'a NullTest>,
    /// Where both fields hold the same noise: its null test, and the share of its power that no
    /// null map can check. None for halves, or for T with polarization.
    pub shared_noise: Option<(&'a NullTest, f64)>,
}

impl RawSpectrum<'_> {
    /// data/gain − noise. The noise is what the simulations hold beyond their CMB and Galaxy, times
    /// the null test's level and, in each bin, one plus its departure.
    pub fn corrected(&self) -> BinnedSpectrum {
        let Self { data, ref simulations, ref cmb, galaxy, gain, ref noisy, shared_noise } = *self;
        let (mean, count) = (mean_spectrum(simulations), simulations.len());
        let each = |value: &dyn Fn(usize) -> f64| (0..data.len()).map(value).collect::<Vec<_>>();
        let (mut noise, mut noise_level) = (vec![0.0; data.len()], vec![0.0; data.len()]);
        let mut scale = 1.0 / (gain * (count as f64 - 1.0).sqrt());
        if let Some((null, uncertainty)) = shared_noise {
            let modelled = each(&|bin| null.level * ((mean[bin] - galaxy[bin]) / gain - cmb[bin]));
            noise = each(&|bin| modelled[bin] * (1.0 + null.departure(bin)));
            // The null map mixes the bands in another way, so all of its departure is an error too.
            let known = uncertainty.hypot(null.level_error);
            noise_level = each(&|bin| modelled[bin] * known.hypot(null.departure(bin)));
            scale *= inflation(count);
        }
        // Noise that the model lacks multiplies a field's rms by √(1 + departure).
        let wider = |bin| noisy.iter().map(move |null| (1.0 + null.departure(bin).max(0.0)).sqrt());
        let scale = each(&|bin| scale * wider(bin).product::<f64>());
        let shift = |drawn: &&[f64]| each(&|bin| (drawn[bin] - mean[bin]) * scale[bin]);
        BinnedSpectrum {
            values: each(&|bin| data[bin] / gain - noise[bin]),
            statistical: simulations.iter().map(shift).collect(),
            foreground: each(&|bin| galaxy[bin] / gain),
            noise_level,
            noise,
        }
    }
}
