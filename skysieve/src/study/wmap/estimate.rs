//! Finished spectra with their errors.

use std::collections::BTreeMap;
use std::ops::Range;

/// The multipoles over which the paper states its detections.
const PAPER_RANGE: Range<f64> = 24.0..150.0;

/// D_ℓ in µK² for each bin.
#[derive(Clone, Debug, Default)]
pub struct Spectrum {
    pub values: Vec<f64>,
    /// The noise that was subtracted.
    pub noise: Vec<f64>,
    /// Independent shifts of 1σ, each of all bins together: one for each simulation.
    pub statistical: Vec<Vec<f64>>,
    /// The shift if the noise level is off by 1σ.
    pub noise_level: Vec<f64>,
    /// What the method leaves of a simulated Galaxy.
    pub foreground: Vec<f64>,
    /// Errors that are taken to be independent between bins.
    pub scatter: Vec<f64>,
}

/// What either method makes of the data and the simulations.
#[derive(Debug, Default)]
pub struct Estimates {
    /// By [`key`](super::spectrometer::key).
    pub spectra: BTreeMap<String, Spectrum>,
    /// Each method's response to the CMB in T, and in Q and U.
    pub gains: BTreeMap<&'static str, [Option<f64>; 2]>,
    /// The noise power of T, and of Q and U, over the model's; none if it was not measured.
    pub noise_levels: [Option<f64>; 2],
    /// For T and for Q and U, the null map's power over its simulations', and the error.
    pub null: [Option<[Vec<f64>; 2]>; 2],
}

impl Spectrum {
    fn shifts(&self) -> impl Iterator<Item = &Vec<f64>> {
        let systematic = [&self.noise_level, &self.foreground].into_iter();
        self.statistical.iter().chain(systematic.filter(|shift| !shift.is_empty()))
    }

    pub fn covariance(&self, a: usize, b: usize) -> f64 {
        let own = self.scatter.get(a).filter(|_| a == b).map_or(0.0, |error| error * error);
        own + self.shifts().map(|shift| shift[a] * shift[b]).sum::<f64>()
    }

    pub fn errors(&self) -> Vec<f64> {
        (0..self.values.len()).map(|bin| self.covariance(bin, bin).sqrt()).collect()
    }

    pub fn statistical_errors(&self) -> Vec<f64> {
        let squares = |bin: usize| self.statistical.iter().map(move |shift| shift[bin].powi(2));
        (0..self.values.len()).map(|bin| squares(bin).sum::<f64>().sqrt()).collect()
    }

    /// A weighted mean of the bins, and its error.
    pub fn mean(&self, weights: &[f64]) -> (f64, f64) {
        let used = |bins: &[f64]| -> Vec<f64> {
            bins.iter().zip(weights).filter(|(_, w)| **w > 0.0).map(|(bin, w)| bin * w).collect()
        };
        let mean = |bins: &[f64]| used(bins).iter().sum::<f64>();
        let shifted: f64 = self.shifts().map(|shift| mean(shift).powi(2)).sum();
        let own: f64 = used(&self.scatter).iter().map(|error| error * error).sum();
        (mean(&self.values), (shifted + own).sqrt())
    }
}

/// Weights for the bins in the paper's range, or else for the last one below its end. They go as
/// ℓ⁻³, the inverse variance of D_ℓ under white noise, and so owe nothing to the data.
pub fn paper_range_weights(ell: &[f64]) -> Vec<f64> {
    let end = ell.partition_point(|&ell| ell < PAPER_RANGE.end).max(1);
    let used = ell.partition_point(|&ell| ell < PAPER_RANGE.start).min(end - 1)..end;
    let weight = |bin: usize| if used.contains(&bin) { ell[bin].powi(-3) } else { 0.0 };
    let total: f64 = (0..ell.len()).map(weight).sum();
    (0..ell.len()).map(|bin| weight(bin) / total).collect()
}

/// The mean of each element over some lists.
pub fn average<'a>(lists: impl ExactSizeIterator<Item = &'a [f64]>) -> Vec<f64> {
    let (count, mut mean) = (lists.len() as f64, Vec::new());
    for list in lists {
        mean.resize(list.len(), 0.0);
        mean.iter_mut().zip(list).for_each(|(mean, value)| *mean += value / count);
    }
    mean
}
