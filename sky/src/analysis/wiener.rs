//! The Wiener filter of several bands for one polarized component.
//!
//! It is the bands' sum of least noise, times a known function of ℓ. So the sum alone, with its
//! beam divided out, is the filter's map with its transfer function undone.

use std::collections::BTreeMap;

use nalgebra::{DMatrix, DVector};
use ndarray::{Array3, Axis, Zip};

use super::statistics::mean_spectrum;
use super::{NoiseCovariance, NoiseLevels, PatchMask, SkyPower, Teb, unmixing};
use crate::harmonics::{Beam, Spin};
use crate::patch::Cut;
use crate::region::{PIVOT, Region};
use crate::spectra::Pair;
use crate::{Error, Result};

/// The sum of least noise in one patch.
#[derive(Clone, Debug)]
pub struct PatchWiener {
    /// w = N⁻¹a/(aᵀN⁻¹a), for the bands' responses a and their noise N at ℓ = 80.
    pub weights: Vec<f64>,
    /// The sum's beam, Σ w·a·b_ℓ.
    pub beam: Beam,
    covariance: NoiseCovariance,
    /// Each band's weight times the root of its white C_ℓ.
    weighted_rms: DVector<f64>,
}

impl PatchWiener {
    /// For bands with the weights of `cut`, which see `responses` of the component through `beams`.
    pub fn new(
        cut: &Cut,
        mask: &PatchMask,
        (covariance, levels): (&NoiseCovariance, &NoiseLevels),
        responses: &[f64],
        beams: &[Beam],
    ) -> Result<Self> {
        let rms = DVector::from_fn(responses.len(), |band, _| {
            let pixel_rms = cut.weights.select(Axis(0), &[band]).mapv(|w| w.sqrt().recip());
            levels[band] * mask.rms(&pixel_rms) * mask.fft.grid().pixel_area().sqrt()
        });
        let mut noise = covariance.at(PIVOT).component_mul(&(&rms * rms.transpose()));
        // Bands that share nearly all their noise must not be played off against each other.
        noise.set_diagonal(&(noise.diagonal() * 1.02));
        let weights = unmixing(&DMatrix::from_column_slice(rms.len(), 1, responses), &noise)
            .ok_or_else(|| Error::invalid("a band has no weight; check the maps"))?;
        let beam = |ell: usize| {
            let bands = weights.iter().zip(responses).zip(beams);
            bands.map(|((w, a), beam)| w * a * beam.at(ell as f64, Spin::Two)).sum()
        };
        let end = beams
            .iter()
            .filter_map(Beam::lmax)
            .fold(2 * mask.fft.grid().nyquist() as usize, usize::min);
        Ok(Self {
            beam: Beam::from_table((0..=end).map(beam).collect())?,
            covariance: covariance.clone(),
            weighted_rms: rms.component_mul(&weights.column(0)),
            weights: weights.data.into(),
        })
    }

    /// The sum's noise C_ℓ.
    pub fn noise(&self, ell: f64) -> f64 {
        self.weighted_rms.dot(&(self.covariance.at(ell) * &self.weighted_rms))
    }

    /// The filter's map at the beam `target`, for a sky with these spectra. Each mode of E and of
    /// B is multiplied by t·b·C/(b²·C + N), where b is the sum's beam and t the target's.
    pub fn filter(
        &self,
        cut: &Cut,
        (region, mask): (&Region, &PatchMask),
        spectra: &BTreeMap<Pair, SkyPower>,
        target: &Beam,
    ) -> Array3<f32> {
        let mut map = cut.mixed(&self.weights);
        let centred = [0, 1].map(|stokes| mask.centred(map.index_axis(Axis(0), stokes)));
        let [mut q, mut u] = centred.each_ref().map(|(image, _)| mask.fft.forward(image.view()));
        Zip::from(&mut q).and(&mut u).and(&region.grid().modes()).for_each(|q, u, mode| {
            let [b, t] =
                [&self.beam, target].map(|b| b.at(mode.ell, Spin::Two) * region.window(mode));
            let noise = self.noise(mode.ell);
            // The mode at ℓ = 0 stands for all scales larger than the patch.
            let gain = |pair| t * b / (b * b + noise / spectra[&pair].at(mode.ell.max(2.0)));
            let (e_mode, b_mode) = mode.eb(*q, *u);
            (*q, *u) = mode.qu(e_mode * gain(Pair::EE), b_mode * gain(Pair::BB));
        });
        for ((mut plane, modes), (_, mean)) in map.outer_iter_mut().zip([q, u]).zip(centred) {
            plane.zip_mut_with(&mask.fft.inverse(modes), |to, value| *to = (value + mean) as f32);
        }
        map
    }
}

/// S_ℓ/(S_ℓ + N_ℓ) for E and B together, from ℓ = 0: the cross-spectrum of two maps with
/// independent noise, over the spectrum of the `whole`. Each is summed from ℓ/1.2 − 2 to 1.2ℓ + 2.
///
/// A steep spectrum is all signal at the largest scales, so the gain is scaled to 1 there, which
/// takes out any error in the two maps' calibration. From there it never rises.
pub fn wiener_gain([first, second]: [Teb; 2], whole: Teb) -> Vec<f64> {
    let power = |a: &Teb, b: &Teb| {
        let pairs = a.eb.iter().flatten().zip(b.eb.iter().flatten());
        mean_spectrum(pairs.map(|(a, b)| a.cross_spectrum(b)))
    };
    let (signal, total) = (power(&first, &second), power(&whole, &whole));
    let ratio = |ell: usize| {
        let near = (5 * ell / 6).saturating_sub(2)..(6 * ell / 5 + 3).min(total.len());
        signal[near.clone()].iter().sum::<f64>() / total[near].iter().sum::<f64>()
    };
    let (ratios, mut least) = ((0..total.len()).map(ratio).collect::<Vec<_>>(), 1.0_f64);
    let (peak, highest) = (ratios.iter().copied().enumerate().take(30))
        .fold((0, f64::MIN_POSITIVE), |best, next| if next.1 > best.1 { next } else { best });
    let gain = |ell: usize| {
        least = if ell > peak { least.min(ratios[ell] / highest).max(0.0) } else { least };
        least
    };
    (0..total.len()).map(gain).collect()
}
