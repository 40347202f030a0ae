//! The likelihood of the tensor-to-scalar ratio r, from coupled bandpowers of BB.
//!
//! A bin of ν modes whose mean is P has the distribution P·χ²_ν/ν, so
//!
//! ```text
//! −2 ln L = Σ_bins ν·(P̂/P + ln P) + Σ_k η_k²,    P = baseline + r·tensors + Σ_k η_k·nuisance_k
//! ```
//!
//! This is exact on the whole sky at any ℓ. The nuisances η are set to their best at each r.

use nalgebra::{DMatrix, DVector};

use super::BinnedSpectrum;
use super::statistics::median;
use crate::spectra::{Bins, dl_per_cl};

/// Tensor modes have died out by this multipole. Bins above it would only fix the nuisances more
/// tightly than their shapes are known.
const LAST: usize = 200;
/// A mask ties together multipoles that are nearer than this, so scatter is measured in such groups.
const GROUP: usize = 20;
/// The weight, as a number of simulations, that the groups' median scatter has in that of each.
const POOLING: f64 = 30.0;
/// The slope d ln D/d ln ℓ of the diffuse residual, its error, and the multipole about which it turns.
/// The Galaxy's own is near −0.5, and a method's local weights cancel more of it at low ℓ.
const SLOPE: f64 = -0.2;
const TILT: f64 = 0.3;
const PIVOT: f64 = 10.0;
/// The prior of the faint radio sources' power, and its error, over what the number of bright ones
/// implies. That tells it only roughly, and the search misses some in crowded places.
const SOURCES: f64 = 2.5;
/// The likelihood is followed down to this rise in −2 ln L.
const TAIL: f64 = 16.0;
const CURVE_STEPS: usize = 100;

/// One value for each bin, in any one unit.
#[derive(Clone, Debug)]
pub struct TensorLikelihood {
    /// P̂, the power of the map, with its noise.
    pub measured: Vec<f64>,
    /// What is expected without tensors: lensing, noise and what is left of the foregrounds.
    pub baseline: Vec<f64>,
    /// What r = 1 adds.
    pub tensors: Vec<f64>,
    /// ν.
    pub modes: Vec<f64>,
    /// For each uncertain part of the baseline, the shift that 1σ of it makes.
    pub nuisances: Vec<Vec<f64>>,
}

/// What the likelihood says of r.
#[derive(Clone, Debug)]
pub struct TensorFit {
    /// The most likely value. It may be negative, so that its mean over skies is the truth.
    pub r: f64,
    /// Where −2 ln L has risen by 1: the 68% interval.
    pub interval: [f64; 2],
    /// The value below which 95% of the likelihood at r ≥ 0 lies.
    pub upper_limit: f64,
    /// Values of r, each with its likelihood over the greatest.
    pub curve: Vec<[f64; 2]>,
}

impl TensorFit {
    /// Half the width of the interval.
    pub fn error(&self) -> f64 {
        0.5 * (self.interval[1] - self.interval[0])
    }
}

/// What a coupled BB is made of, for each of its bins.
pub struct PartsOfBb {
    /// The simulations' lensed CMB.
    pub lensing: Vec<f64>,
    /// The noise in the spectrum.
    pub noise: Vec<f64>,
    /// The further noise of the second map, if BB is a cross-spectrum. Its variance is then
    /// P·(2P + this)/ν.
    pub more_noise: Vec<f64>,
    /// The tensor modes of r = 1.
    pub tensors: Vec<f64>,
    /// [`diffuse_residual`].
    pub diffuse: Vec<f64>,
    /// What is expected to be left of the radio sources that are too faint to find.
    pub sources: Vec<f64>,
    /// The modes that the mask leaves.
    pub modes: Vec<f64>,
}

/// The C_ℓ of the diffuse residual that is fitted, before its tilt. Its D_ℓ is 1 µK² at ℓ = 10.
pub fn diffuse_residual(lmax: usize) -> Vec<f64> {
    let cl =
        |ell: f64| if ell < 2.0 { 0.0 } else { libm::pow(ell / PIVOT, SLOPE) / dl_per_cl(ell) };
    (0..=lmax).map(|ell| cl(ell as f64)).collect()
}

impl TensorLikelihood {
    /// From a coupled BB that is free of the foregrounds that the bands show. Also returns the factors
    /// on the diffuse residual and on the sources that fit best. None if the bins cannot tell the `parts` apart.
    ///
    /// The diffuse residual is emission that the bands cannot tell from the CMB, as when a spectral index
    /// varies by less than the noise shows, so its level is free.
    ///
    /// Where the simulations scatter more than the modes allow, as under uneven noise, ν is lowered.
    pub fn new(bb: &BinnedSpectrum, bins: &Bins, parts: &PartsOfBb) -> Option<(Self, [f64; 2])> {
        let PartsOfBb { lensing, noise, more_noise, tensors, diffuse, sources, modes } = parts;
        let count = bins.multipoles().take_while(|ells| ells.start < LAST).count();
        let each = |value: &dyn Fn(usize) -> f64| (0..count).map(value).collect::<Vec<_>>();
        let baseline = each(&|bin| lensing[bin] + noise[bin] + SOURCES * sources[bin]);
        let modes =
            each(&|bin| modes[bin] / (1.0 + 0.5 * more_noise[bin].max(0.0) / baseline[bin]));
        let excess = excess_variance(bb, bins, &baseline, &modes);
        // Crossed maps can scatter below zero in a bin of very few modes.
        let measured = each(&|bin| (bb.values[bin] + noise[bin]).max(1e-2 * baseline[bin]));
        // A prior as wide as the highest bin is no constraint.
        let free = each(&|bin| measured[bin] / diffuse[bin]).into_iter().fold(0.0, f64::max);
        let shifts = [
            each(&|bin| free * diffuse[bin]),
            each(&|bin| SOURCES * sources[bin]),
            each(&|bin| bb.noise_level[bin]),
        ];
        let mut likelihood = Self {
            tensors: each(&|bin| tensors[bin]),
            modes: each(&|bin| modes[bin] / excess[bin]),
            nuisances: shifts.into(),
            measured,
            baseline,
        };
        let (best, _) = likelihood.best()?;
        let [level, of_sources] =
            [free * best[1], SOURCES * (1.0 + best[2])].map(|factor| factor.max(0.0));
        let (ell, pivot) = (bins.centres(), bins.centres()[0].max(PIVOT));
        likelihood.baseline.iter_mut().zip(diffuse).for_each(|(power, own)| *power += level * own);
        likelihood
            .nuisances
            .push(each(&|bin| level * diffuse[bin] * TILT * (ell[bin] / pivot).ln()));
        Some((likelihood, [level, of_sources]))
    }

    /// The parameters (r, η…) that fit best, and −2 ln L there.
    fn best(&self) -> Option<(DVector<f64>, f64)> {
        self.minimize(DVector::zeros(1 + self.nuisances.len()), 0)
    }

    /// None if the bins say nothing of r.
    pub fn fit(&self) -> Option<TensorFit> {
        let (best, least) = self.best()?;
        let step = self.fisher(&best)?.0.try_inverse()?[(0, 0)].sqrt();
        let rise = |r: f64| self.profile(r, &best) - least;
        // The r on one side of `from` at which −2 ln L has risen by `height`.
        let crossing = |from: f64, side: f64, height: f64| {
            let widths = (0..40).map(|doubling| from + side * step * f64::powi(2.0, doubling));
            let (mut near, mut far) = (from, widths.into_iter().find(|&r| rise(r) > height)?);
            for _ in 0..30 {
                let middle = 0.5 * (near + far);
                *(if rise(middle) > height { &mut far } else { &mut near }) = middle;
            }
            Some(near)
        };
        let curve = |low: f64, high: f64, floor: f64| -> Vec<[f64; 2]> {
            let at = |step: usize| low + (high - low) * step as f64 / CURVE_STEPS as f64;
            (0..=CURVE_STEPS).map(at).map(|r| [r, (0.5 * (floor - rise(r))).exp()]).collect()
        };
        let (r, physical) = (best[0], best[0].max(0.0));
        let (low, floor) = (crossing(r, -1.0, TAIL)?, rise(physical));
        let positive = curve(low.max(0.0), crossing(physical, 1.0, floor + TAIL)?, floor);
        Some(TensorFit {
            r,
            interval: [crossing(r, -1.0, 1.0)?, crossing(r, 1.0, 1.0)?],
            upper_limit: quantile(&positive, 0.95),
            curve: curve(low, crossing(r, 1.0, TAIL)?, 0.0),
        })
    }

    /// The least −2 ln L at one r. A negative r may need higher nuisances to keep P positive.
    fn profile(&self, r: f64, best: &DVector<f64>) -> f64 {
        let start =
            |raise: f64| best.map_with_location(|at, _, eta| if at == 0 { r } else { eta + raise });
        let found = [0.0, 1.0, 4.0].into_iter().find_map(|raise| self.minimize(start(raise), 1));
        found.map_or(f64::INFINITY, |(_, least)| least)
    }

    /// Fisher scoring on the parameters (r, η…) from number `first` on.
    fn minimize(&self, mut at: DVector<f64>, first: usize) -> Option<(DVector<f64>, f64)> {
        let (mut least, free) = (self.minus_two_log(&at)?, at.len() - first);
        for _ in 0..100 {
            let (fisher, score) = self.fisher(&at)?;
            let fisher = fisher.view((first, first), (free, free)).into_owned().cholesky()?;
            let step = fisher.solve(&score.rows(first, free)).insert_rows(0, first, 0.0);
            let better = (0..30).find_map(|halving| {
                let next = &at + &step * f64::powi(0.5, halving);
                Some((self.minus_two_log(&next).filter(|&value| value < least - 1e-9)?, next))
            });
            let Some(better) = better else { break };
            (least, at) = better;
        }
        Some((at, least))
    }

    /// ∂P/∂(r, η…) and P in a bin, unless P is not positive.
    fn power(&self, bin: usize, at: &DVector<f64>) -> Option<(DVector<f64>, f64)> {
        let shapes = [&self.tensors].into_iter().chain(&self.nuisances);
        let slopes = DVector::from_iterator(at.len(), shapes.map(|shape| shape[bin]));
        let power = self.baseline[bin] + slopes.dot(at);
        (power > 0.0).then_some((slopes, power))
    }

    fn minus_two_log(&self, at: &DVector<f64>) -> Option<f64> {
        let term = |bin: usize| {
            let ratio = self.measured[bin] / self.power(bin, at)?.1;
            Some(self.modes[bin] * (ratio - 1.0 - ratio.ln()))
        };
        let prior: f64 = at.iter().skip(1).map(|eta| eta * eta).sum();
        Some((0..self.modes.len()).map(term).sum::<Option<f64>>()? + prior)
    }

    /// The Fisher matrix Σ ν/2P²·∂P·∂Pᵀ and the gradient of ln L, both with the priors.
    fn fisher(&self, at: &DVector<f64>) -> Option<(DMatrix<f64>, DVector<f64>)> {
        let (mut fisher, mut score) = (DMatrix::identity(at.len(), at.len()), -at);
        (fisher[(0, 0)], score[0]) = (0.0, 0.0);
        for (bin, modes) in self.modes.iter().enumerate() {
            let (slopes, power) = self.power(bin, at)?;
            let weight = 0.5 * modes / (power * power);
            fisher.ger(weight, &slopes, &slopes, 1.0);
            score.axpy(weight * (self.measured[bin] - power), &slopes, 1.0);
        }
        Some((fisher, score))
    }
}

/// For each bin, the simulations' variance of Σ ν·P̂/P over its group of bins, divided by 2Σν. It is
/// at least 1 + 1/n, since the baseline is a mean of n simulations.
fn excess_variance(bb: &BinnedSpectrum, bins: &Bins, power: &[f64], modes: &[f64]) -> Vec<f64> {
    let (group_of, all): (Vec<_>, Vec<_>) =
        bins.multipoles().map(|ells| ells.start / GROUP).zip(0..power.len()).unzip();
    let groups: Vec<_> = all.chunk_by(|&a, &b| group_of[a] == group_of[b]).collect();
    let ratio = |group: &[usize]| {
        let sum =
            |shift: &Vec<f64>| group.iter().map(|&b| modes[b] * shift[b] / power[b]).sum::<f64>();
        let variance: f64 = bb.statistical.iter().map(|shift| sum(shift).powi(2)).sum();
        variance / (2.0 * group.iter().map(|&bin| modes[bin]).sum::<f64>())
    };
    let pooled = median(&Vec::from_iter(groups.iter().map(|group| ratio(group))));
    let count = bb.statistical.len() as f64;
    // A group whose own scatter is surely higher, as that of purified low multipoles, keeps it.
    let excess = |group| {
        let own = ratio(group);
        let surely = own / (1.0 + 3.0 * (2.0 / count).sqrt());
        ((POOLING * pooled + count * own) / (POOLING + count)).max(surely)
    };
    groups
        .iter()
        .flat_map(|group| vec![excess(group).max(1.0 + 1.0 / count); group.len()])
        .collect()
}

/// The x below which lies `share` of the area under a curve of evenly spaced points.
fn quantile(curve: &[[f64; 2]], share: f64) -> f64 {
    let area = |pair: &[[f64; 2]]| pair[0][1] + pair[1][1];
    let mut left = share * curve.windows(2).map(area).sum::<f64>();
    for pair in curve.windows(2) {
        if left < area(pair) {
            return pair[0][0] + (pair[1][0] - pair[0][0]) * left / area(pair);
        }
        left -= area(pair);
    }
    f64::NAN
}
