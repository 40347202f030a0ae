//! The noise variance that the weights leave in each pixel.

use nalgebra::{DMatrix, DVector};

use super::Layout;
use super::bands::BandNoise;
use super::field::FieldWeights;
use super::footprint::nearest;
use super::lattice::pixel_circles;
use crate::Nside;

impl FieldWeights {
    /// The field's noise variance at the pixels of `nside`, given the `correlation` of the bands.
    ///
    /// Weights and depths change slowly beside the needlets' kernels. So for independent bands it
    /// is Σᵢ Σⱼₖ wᵢⱼ·wᵢₖ·depthᵢ·Σ_ℓ (2ℓ + 1)/4π · hⱼ²·hₖ²·Nᵢ(ℓ), where only neighbouring windows j
    /// and k overlap.
    pub fn variance(
        &self,
        layout: &Layout,
        noise: &[BandNoise],
        correlation: &DMatrix<f64>,
        nside: Nside,
    ) -> Vec<f64> {
        let pixels = pixel_circles(nside);
        let place = nearest(layout.depth_nside, nside, |pixel| pixel);
        let mut variance = vec![0.0; nside.pixels()];
        // For the needlet before this one, each band's weight times its noise rms, at each pixel.
        let mut earlier: Vec<DVector<f32>> = Vec::new();
        for (index, (window, (chosen, weights))) in
            layout.windows.iter().zip(&self.needlets).enumerate()
        {
            let amplitudes = weights.lattice.interpolate(&pixels, |pixel, tents| {
                let mut amplitudes = DVector::zeros(noise.len());
                for (at, &band) in chosen.iter().enumerate() {
                    let weight: f64 =
                        tents.iter().map(|&(node, t)| t * weights.local[node][at]).sum();
                    let depth = f64::from(noise[band].depth[place[pixel]]);
                    amplitudes[band] = (weight * (weights.noise_factors[at] * depth).sqrt()) as f32;
                }
                amplitudes
            });
            let before = index.checked_sub(1).map(|before| (2.0, before, &earlier));
            for (count, other, others) in before.into_iter().chain([(1.0, index, &amplitudes)]) {
                let pairs = chosen.iter().flat_map(|&a| (0..noise.len()).map(move |b| (a, b)));
                for (a, b) in pairs.filter(|&pair| correlation[pair] != 0.0) {
                    let power =
                        |band: usize, ell| noise[band].spectrum.get(ell).copied().unwrap_or(0.0);
                    let shared = window.variance(|ell| {
                        layout.windows[other].at(ell).powi(2)
                            * (power(a, ell) * power(b, ell)).sqrt()
                    });
                    let factor = count * correlation[(a, b)] * shared;
                    for ((sum, own), other) in variance.iter_mut().zip(&amplitudes).zip(others) {
                        *sum += factor * f64::from(own[a]) * f64::from(other[b]);
                    }
                }
            }
            earlier = amplitudes;
        }
        variance
    }
}
