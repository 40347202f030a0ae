//! The noise of several bands in a patch: measured from two halves, or as an instrument states it.

use std::f64::consts::TAU;
use std::ops::Range;

use nalgebra::{DMatrix, DVector};
use ndarray::Array2;

use super::statistics::mean;
use super::{PatchMask, SplitCut};
use crate::flat::{Complex64, Fft2, Mode};
use crate::harmonics::{Beam, Spin};
use crate::patch::Cutter;
use crate::simulate::FlatNoise;
use crate::{Error, Instrument, Result};

/// The edges of the shells of ℓ in which noise is measured.
const EDGES: [f64; 15] =
    [6., 24., 36., 50., 66., 85., 110., 140., 175., 215., 260., 310., 370., 440., 600.];
/// The shells that set a patch's own level: ℓ = 36 to 215, where power laws are fitted.
const LEVEL_SHELLS: Range<usize> = 2..9;

/// The covariance between bands at each multipole, in units of the noise that the weights state.
/// White noise that follows its weights has the identity.
#[derive(Clone, Debug)]
pub struct NoiseCovariance(Vec<(f64, DMatrix<f64>)>);

/// The factor on each band's rms noise in one patch.
pub type NoiseLevels = DVector<f64>;

impl NoiseCovariance {
    /// The noise in the differences of the halves, whatever its 1/f part, correlations and
    /// smoothing. One patch has too few modes, so all share a spectrum and each has its levels.
    pub fn measure(patches: &[(&SplitCut, &PatchMask)]) -> (Self, Vec<NoiseLevels>) {
        let (bands, modes) = (patches[0].0.whole.weights.dim().0, patches[0].1.fft.grid().modes());
        let within = |edges: &[f64]| {
            let inside = |(_, mode): &(_, &Mode)| (edges[0]..edges[1]).contains(&mode.ell);
            modes.indexed_iter().filter(inside).map(|(at, _)| at).collect::<Vec<_>>()
        };
        let shells: Vec<_> = EDGES.windows(2).map(within).collect();
        // For each shell, the mean of Re(n_a·n_b*)/Σ mask² over its modes and over Q and U.
        let measure = |&(patch, mask): &(&SplitCut, &PatchMask)| {
            let transform = |band| [0, 1].map(|s| mask.modes(patch.difference(band, s).view()));
            let noise: Vec<_> = (0..bands).map(transform).collect();
            let shell = |shell: &Vec<(usize, usize)>| {
                DMatrix::from_fn(bands, bands, |a, b| {
                    let product =
                        |at, s: usize| (noise[a][s][at] * Complex64::conj(&noise[b][s][at])).re;
                    mean(shell.iter().flat_map(|&at| [product(at, 0), product(at, 1)]))
                }) / mask.weights.pow2().sum()
            };
            shells.iter().map(shell).collect::<Vec<_>>()
        };
        let each: Vec<_> = patches.iter().map(measure).collect();
        let pooled = |(at, shell): (usize, &Vec<(usize, usize)>)| {
            let sum: DMatrix<f64> = each.iter().map(|own| &own[at]).sum();
            (mean(shell.iter().map(|&at| modes[at].ell)), sum / each.len() as f64)
        };
        let pooled = Self(shells.iter().enumerate().map(pooled).collect());
        let levels = |own: &Vec<DMatrix<f64>>| {
            let count = |at: usize| shells[at].len() as f64;
            let ratio = |at: usize| own[at].diagonal().component_div(&pooled.0[at].1.diagonal());
            let sum: NoiseLevels = LEVEL_SHELLS.map(|at| ratio(at) * count(at)).sum();
            (sum / LEVEL_SHELLS.map(count).sum::<f64>()).map(f64::sqrt)
        };
        (pooled.deconvolved(&shells, patches), each.iter().map(levels).collect())
    }

    /// The spectrum that, convolved with the masks' own, gives this one. A taper moves 1/f power to
    /// higher ℓ by several percent. Each of two rounds scales a shell by measured/predicted.
    fn deconvolved(
        &self,
        shells: &[Vec<(usize, usize)>],
        patches: &[(&SplitCut, &PatchMask)],
    ) -> Self {
        let (fft, mut spectrum) = (&patches[0].1.fft, self.clone());
        let (modes, mut autocorrelation) = (fft.grid().modes(), Array2::zeros(fft.grid().shape()));
        for (_, mask) in patches {
            let own = fft.inverse(fft.forward(mask.weights.view()).map(|w| w.norm_sqr().into()));
            autocorrelation.scaled_add(1.0 / (own[[0, 0]] * patches.len() as f64), &own);
        }
        for _round in 0..2 {
            let covariances = modes.map(|mode| spectrum.at(mode.ell));
            for band in 0..self.0[0].1.nrows() {
                let mut power = covariances.map(|covariance| covariance[(band, band)].into());
                // A patch is measured without its mean.
                power[[0, 0]] = Complex64::ZERO;
                let predicted = fft.forward((fft.inverse(power) * &autocorrelation).view());
                for (at, (_, covariance)) in spectrum.0.iter_mut().enumerate() {
                    let predicted = mean(shells[at].iter().map(|&mode| predicted[mode].re));
                    let factor = (self.0[at].1[(band, band)] / predicted).sqrt();
                    covariance.row_mut(band).scale_mut(factor);
                    covariance.column_mut(band).scale_mut(factor);
                }
            }
        }
        spectrum
    }

    /// The noise that an instrument states, with its 1/f part and its correlations between bands,
    /// in maps that were smoothed to `beams_arcmin` and then cut.
    pub fn stated(instrument: &Instrument, beams_arcmin: &[f64], cutter: &Cutter) -> Result<Self> {
        let (bands, grid) = (&instrument.bands, cutter.patch().grid());
        let kernel = |(band, beam): (&crate::Band, &f64)| {
            Beam::gaussian((beam * beam - band.fwhm_arcmin.powi(2)).max(0.0).sqrt())
        };
        let kernels = bands.iter().zip(beams_arcmin).map(kernel).collect::<Result<Vec<_>>>()?;
        let correlation = instrument.noise_correlation(Spin::Two);
        let at = |ell: f64| {
            let rms = DVector::from_fn(bands.len(), |band, _| {
                // Averaging into pixels aliases k + 2πn/dx onto k. One direction of k serves all.
                let aliases = ndarray::indices((7, 7)).into_iter().map(|(x, y)| {
                    let alias = |step: usize| (step as f64 - 3.0) * TAU / grid.dx;
                    let (lx, ly) = (0.92 * ell + alias(x), 0.39 * ell + alias(y));
                    let window = cutter.window(&Mode { lx, ly, ..grid.mode(0, 0) });
                    (window * kernels[band].at(lx.hypot(ly), Spin::Zero)).powi(2)
                });
                let excess = bands[band].noise.polarization_knee.map_or(0.0, |k| k.excess(ell));
                (aliases.sum::<f64>() * (1.0 + excess)).sqrt()
            });
            (ell, correlation.component_mul(&(&rms * rms.transpose())))
        };
        Ok(Self((1..=60).map(|step| at(f64::from(10 * step))).collect()))
    }

    /// The covariance at a multipole: linear between those that are known, and level past them.
    pub fn at(&self, ell: f64) -> DMatrix<f64> {
        let above = self.0.partition_point(|(known, _)| *known < ell).clamp(1, self.0.len() - 1);
        let ((low, first), (high, second)) = (&self.0[above - 1], &self.0[above]);
        first + (second - first) * ((ell - low) / (high - low)).clamp(0.0, 1.0)
    }

    /// What draws this noise on a periodic `canvas` that is wider than the patch.
    pub fn generator(&self, canvas: &Fft2) -> Result<FlatNoise> {
        let covariance = |mode: &Mode| {
            // Bands may share all their noise.
            let mut covariance = self.at(mode.ell);
            covariance.set_diagonal(&(covariance.diagonal() * 1.000001));
            covariance
        };
        FlatNoise::from_covariance(canvas.grid(), covariance)
            .ok_or_else(|| Error::invalid("a band has no noise to measure; check its halves"))
    }
}

impl Instrument {
    /// The instrument without 1/f noise in Q and U, and without correlations between its bands.
    #[must_use]
    pub fn with_white_noise(mut self) -> Self {
        for band in &mut self.bands {
            (band.noise.polarization_knee, band.noise.shared) = (None, None);
        }
        self
    }
}
