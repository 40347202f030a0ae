//! One field, T, E or B, through the needlets: fitting the weights, and applying them.

use nalgebra::DVector;

use super::bands::{BandModes, BandNoise};
use super::footprint::nearest;
use super::gain::{Example, Gain};
use super::lattice::pixel_circles;
use super::moments::Coefficients;
use super::weights::{Modes, Weights};
use super::windows::Window;
use super::{Layout, Step};
use crate::harmonics::{Alm, Transform};
use crate::mask::Mask;
use crate::spectra::Mode;
use crate::{ErrorKind, Grid, Result};

/// The bands of one field on one footprint.
pub struct Bands<'a> {
    pub modes: Vec<BandModes>,
    /// Empty where weights are only applied.
    pub noise: Vec<BandNoise>,
    /// The pixels of the output's grid that they all see, unless that is the whole sky.
    pub footprint: Option<&'a [bool]>,
}

/// The weights of one field.
pub struct FieldWeights {
    /// For each window, the bands that cover it and their weights.
    pub needlets: Vec<(Vec<usize>, Weights)>,
    /// For T, the faint sky on the first needlet's grid, over which zero levels are measured.
    faint_sky: Option<Mask>,
}

impl Bands<'_> {
    /// The coefficients of one needlet in the `chosen` bands, without their zero levels if a
    /// `faint_sky` is given. Also returns the dipoles that were removed with those, as maps.
    fn needlet_maps(
        &self,
        (window, transform): (&Window, &Transform),
        chosen: &[usize],
        faint_sky: Option<&Mask>,
    ) -> (Vec<Vec<f32>>, Vec<Vec<f32>>) {
        let mut removed = Vec::new();
        let map = |&band: &usize| {
            let mut alm = Alm::zeros(window.lmax());
            alm.add_filtered(&self.modes[band].alm, |ell| window.at(ell));
            let mut map: Vec<f32> = transform.synthesize(&alm);
            if let Some(faint_sky) = faint_sky {
                let before = map.clone();
                faint_sky.remove_dipole(&mut map);
                removed
                    .push(before.iter().zip(&map).map(|(before, after)| before - after).collect());
            }
            map
        };
        (chosen.iter().map(map).collect(), removed)
    }
}

impl FieldWeights {
    /// Fits the weights, and returns them with the field that they make of `bands`.
    ///
    /// `truth` holds the same bands without CMB and noise, and takes the examples that they give.
    pub fn fit(
        (layout, field): (&Layout, Mode),
        bands: &Bands,
        gain: Gain,
        mut truth: Option<(&Bands, &mut Vec<Example>)>,
        step: &Step,
    ) -> Result<(Self, Alm)> {
        let (mut sum, response) = (Alm::zeros(layout.lmax), layout.response(field));
        let mut fitted = Self { needlets: Vec::new(), faint_sky: None };
        // Small scales come first: they show where the sky is faint, whatever the zero levels are.
        for (index, window) in layout.windows.iter().enumerate().rev() {
            let transform = window.transform()?;
            let nside = transform.nside();
            let chosen: Vec<_> =
                (0..bands.modes.len()).filter(|&band| bands.modes[band].covers(window)).collect();
            if chosen.is_empty() {
                return Err(ErrorKind::Mismatch.error(format!(
                    "no band resolves ℓ = {}, as the output would; give a wider `--smooth`",
                    window.lmax()
                )));
            }
            let observed = bands.footprint.map(|seen| nearest(layout.nside, nside, |at| seen[at]));
            if index == 0 && field == Mode::T {
                fitted.faint_sky = Some(fitted.faint_sky(&transform, observed.as_deref())?);
            }
            let place = nearest(layout.depth_nside, nside, |pixel| pixel as u32);
            let coefficients = |bands: &'_ Bands| {
                bands.needlet_maps((window, &transform), &chosen, fitted.faint_sky.as_ref())
            };
            let describe = |maps, noise| {
                let noise: &[BandNoise] = noise;
                let noises = chosen.iter().map(|&band| &noise[band]);
                Coefficients {
                    nside,
                    maps,
                    noise: noises
                        .clone()
                        .map(|of| window.variance(|ell| of.spectrum[ell]))
                        .collect(),
                    depths: noises.map(|of| &of.depth[..]).collect(),
                    place: &place,
                    observed: observed.as_deref(),
                }
            };
            let (maps, dipoles) = coefficients(bands);
            let data = describe(maps, &bands.noise);
            let known =
                truth.as_ref().map(|&(truth, _)| describe(coefficients(truth).0, &truth.noise));
            let truth = known.as_ref().zip(truth.as_mut().map(|(_, examples)| &mut **examples));
            let stated: Vec<_> = chosen.iter().map(|&band| bands.noise[band].stated).collect();
            let flat = |ell: usize| response[ell] * response[ell];
            // T has C_ℓ ∝ ℓ⁻², so its lowest multipoles carry most of a chance correlation.
            let red =
                |ell: usize| if field == Mode::T { 1.0 / (ell.max(2) as f64).powi(2) } else { 1.0 };
            let effective = window.modes(|ell| flat(ell) * red(ell));
            let modes = Modes { all: window.modes(flat), effective };
            let guide = fitted.needlets.first().map(|(own, finer)| {
                let place = |band| own.iter().position(|own| own == band);
                finer.guide.widened(&Vec::from_iter(chosen.iter().map(place)))
            });
            let weights = Weights::fit((&data, &stated), modes, guide, gain, truth)?;
            add_needlet(&mut sum, (window, &transform), &weights, &data.maps, &dipoles);
            fitted.needlets.insert(0, (chosen, weights));
            step()?;
        }
        Ok((fitted, sum))
    }

    /// The field that the weights make of other maps of the same bands.
    pub fn apply(&self, layout: &Layout, bands: &Bands, step: &Step) -> Result<Alm> {
        let mut sum = Alm::zeros(layout.lmax);
        for (index, (window, (chosen, weights))) in
            layout.windows.iter().zip(&self.needlets).enumerate().rev()
        {
            if !chosen.iter().all(|&band| bands.modes[band].covers(window)) {
                return Err(ErrorKind::Mismatch
                    .error("the maps are coarser, or have wider beams, than the weights are for"));
            }
            let transform = window.transform()?;
            let faint_sky = self.faint_sky.as_ref().filter(|_| index == 0);
            let (maps, dipoles) = bands.needlet_maps((window, &transform), chosen, faint_sky);
            add_needlet(&mut sum, (window, &transform), weights, &maps, &dipoles);
            step()?;
        }
        Ok(sum)
    }

    /// The observed sky, weighted by how faint the last needlet that was fitted found it.
    fn faint_sky(&self, transform: &Transform, observed: Option<&[bool]>) -> Result<Mask> {
        let nside = transform.nside();
        let mut weights = match self.needlets.first() {
            Some((_, finer)) => finer.lattice.interpolate(&pixel_circles(nside), |_, tents| {
                tents.iter().map(|&(node, tent)| tent * finer.faintness[node]).sum::<f64>() as f32
            }),
            None => vec![1.0; nside.pixels()],
        };
        for (weight, _) in
            weights.iter_mut().zip(observed.into_iter().flatten()).filter(|(_, s)| !**s)
        {
            *weight = 0.0;
        }
        Mask::from_weights(Grid::ring(nside), weights)
    }
}

/// Adds Σᵢ wᵢ·mapᵢ, filtered by the window once more, to `sum`. The bands' `dipoles` are no local
/// emission, so they take the whole sky's weights.
fn add_needlet(
    sum: &mut Alm,
    (window, transform): (&Window, &Transform),
    weights: &Weights,
    maps: &[Vec<f32>],
    dipoles: &[Vec<f32>],
) {
    let mix = |weights: &DVector<f64>, maps: &[Vec<f32>], pixel: usize| -> f64 {
        maps.iter()
            .zip(weights.as_slice())
            .map(|(map, weight)| weight * f64::from(map[pixel]))
            .sum()
    };
    let mixed = weights.lattice.interpolate(&pixel_circles(transform.nside()), |pixel, tents| {
        let local = tents.iter().map(|&(node, tent)| tent * mix(&weights.local[node], maps, pixel));
        (local.sum::<f64>() + mix(&weights.guide.weights, dipoles, pixel)) as f32
    });
    sum.add_filtered(&transform.analyze(&mixed, 1), |ell| window.at(ell));
}
