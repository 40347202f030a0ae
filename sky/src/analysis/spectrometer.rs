//! The bandpowers of cleaned maps under one mask.

use super::{Observable, Spectra, Teb};
use crate::harmonics::{Alm, Beam, Spin, Transform, pixel_window};
use crate::mask::Mask;
use crate::spectra::{Bins, EbSplit, Estimator, Mode, Pair, Settings, dl_per_cl};
use crate::{Map, Result, Stokes};

/// Measures any number of maps that have one beam, on the mask's grid.
pub struct Spectrometer {
    /// It has one more bin than is reported, which takes up the power just past the others.
    estimator: Estimator,
    transform: Transform,
    /// Reaches a quarter further, to hold the modes of E that would alias into B.
    wider: Transform,
    bins: Bins,
    split: EbSplit,
    /// T's beam and pixel window over those of polarization.
    to_scalar: Vec<f64>,
}

impl Spectrometer {
    /// For maps with the `beam`, and with the grid's pixel window if `pixels`, analyzed to `lmax`.
    pub fn new(
        mask: Mask,
        (bins, lmax): (Bins, usize),
        (beam, pixels): (&Beam, bool),
        split: EbSplit,
    ) -> Result<Self> {
        let settings = Settings {
            bins: Bins::from_edges([bins.edges(), &[(lmax + 1) as f64]].concat())?,
            iterations: 0,
            pixel_window: pixels,
            purify_b: split == EbSplit::Purified,
            ..Settings::new(1, lmax)?.with_beam(beam.clone())
        };
        let nside = mask.grid().nside();
        let [scalar, tensor] = [Spin::Zero, Spin::Two].map(|spin| {
            let window = pixel_window(nside, lmax, spin);
            move |ell: usize| beam.at(ell as f64, spin) * if pixels { window[ell] } else { 1.0 }
        });
        let to_scalar = (0..=lmax).map(|ell| if ell < 2 { 0.0 } else { scalar(ell) / tensor(ell) });
        Ok(Self {
            estimator: Estimator::build(mask.into(), &settings, split, true)?,
            transform: Transform::new(nside, lmax),
            wider: Transform::new(nside, (lmax + lmax / 4).min(3 * nside.get() - 1)),
            to_scalar: to_scalar.collect(),
            bins,
            split,
        })
    }

    /// The mask.
    pub fn mask(&self) -> &Mask {
        self.estimator.mask()
    }

    /// The bins.
    pub fn bins(&self) -> &Bins {
        &self.bins
    }

    /// The number of independent modes in each bin, Σ(2ℓ + 1) times the mask's share of them.
    pub fn modes_per_bin(&self) -> Vec<f64> {
        self.bins.modes(self.mask().sky_fraction())
    }

    /// The masked harmonics of a map, without T's monopole and dipole. Missing pixels count as 0.
    pub fn modes(&self, mut map: Map) -> Result<Teb> {
        let (mask, transform) = (self.mask(), &self.transform);
        let polarization = match self.split {
            EbSplit::Masked => None,
            EbSplit::Purified | EbSplit::WholeSky => map.take(Stokes::Q).zip(map.take(Stokes::U)),
        };
        let mut modes = Teb::masked(map, mask, transform);
        let Some((q, u)) = polarization else { return Ok(modes) };
        modes.eb = if self.split == EbSplit::WholeSky {
            let masked = |mut alm: Alm| {
                alm.filter(|ell| self.to_scalar.get(ell).copied().unwrap_or(0.0));
                let mut scalar: Vec<f32> = transform.synthesize(&alm);
                scalar.iter_mut().zip(mask.values()).for_each(|(value, weight)| *value *= weight);
                transform.analyze(&scalar, 0)
            };
            // Without an iteration, E leaks a fifth of the lensed B's power near ℓ = 2 nside.
            Some(self.wider.analyze_polarization(&q, &u, 1).map(masked))
        } else {
            let known =
                |plane: Vec<f32>| plane.iter().map(|v| if v.is_nan() { 0.0 } else { *v }).collect();
            let planes = [(Stokes::Q, known(q)), (Stokes::U, known(u))];
            let field = self.estimator.field(&Map::from_planes(mask.grid(), planes)?)?;
            field.mode(Mode::E).cloned().zip(field.mode(Mode::B).cloned()).map(Into::into)
        };
        Ok(modes)
    }

    /// The spectra of `a` with `b`, as [`Teb::cross`] pairs them, without the mask's coupling, the
    /// beam and the pixel window.
    pub fn spectra(&self, a: &[Teb], b: &[Teb]) -> Spectra {
        let mut spectra = self.estimator.decouple(|modes| Teb::cross(a, b, modes)).spectra;
        spectra.values_mut().for_each(|bins| bins.truncate(self.bins.count()));
        spectra
    }

    /// TT, EE and BB with the mask and the beam left in. Of one map they are sums of squares, and so
    /// follow χ² distributions, which decoupled bins of few modes do not.
    pub fn coupled(&self, a: &[Teb], b: &[Teb]) -> Spectra {
        let binned = |&pair: &Pair| {
            let cl = Teb::cross(a, b, pair.modes())?;
            let dl = |ell: usize| cl[ell] * dl_per_cl(ell as f64);
            let bins = self.bins.multipoles();
            Some((
                pair,
                bins.map(|ells| ells.clone().map(dl).sum::<f64>() / ells.len() as f64).collect(),
            ))
        };
        Observable::among(&Stokes::ALL).flat_map(Observable::pairs).filter_map(binned).collect()
    }

    /// What [`Spectrometer::spectra`] gives on average for a sky with these C_ℓ in one spectrum.
    pub fn model(&self, pair: Pair, cl: &[f64]) -> Vec<f64> {
        let only = |other| if other == pair { cl.to_vec() } else { Vec::new() };
        self.estimator.bin_model(only).spectra[&pair][..self.bins.count()].to_vec()
    }

    /// The same for [`Spectrometer::coupled`].
    pub fn coupled_model(&self, pair: Pair, cl: &[f64]) -> Vec<f64> {
        self.estimator.coupled_model(pair, cl)[..self.bins.count()].to_vec()
    }

    /// For each bin of a spectrum, its response to the sky's C_ℓ at each ℓ.
    pub fn windows(&self, pair: Pair) -> Vec<Vec<f64>> {
        self.estimator.windows(pair, pair).into_iter().take(self.bins.count()).collect()
    }
}
