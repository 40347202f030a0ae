//! The multi-frequency matched filter of a polarized source's B modes (Herranz et al. 2002).

use std::f64::consts::TAU;

use nalgebra::DVector;
use rayon::prelude::*;

use super::stencil::Stencil;
use super::{BandSpectra, Observable, Scales, Teb};
use crate::harmonics::{Alm, Complex, Spin, Transform, pixel_window};
use crate::mask::Mask;
use crate::observation::ObservedBand;
use crate::simulate::{Frequency, Law};
use crate::spectra::Mode;
use crate::{Grid, Map, Nside, Observation, Result, Stokes};

/// The spectral index of a typical source's flux.
const FLUX_INDEX: f64 = -0.2;

/// A source's brightness in each polarized band over that at 100 GHz, if its flux has this spectral `index`.
pub(super) fn source_spectrum(bands: &[ObservedBand], index: f64) -> DVector<f64> {
    let scale = |band: &ObservedBand| {
        let frequency =
            band.description.as_ref().map(Frequency::Band).or(band.ghz.map(Frequency::Ghz));
        frequency.map_or(0.0, |at| at.scale(Law::source(index), 100.0))
    };
    Vec::from_iter(Observable::Polarization.bands(bands).iter().map(|&at| scale(&bands[at]))).into()
}

pub(super) struct MatchedFilter {
    /// `[ℓ][band]`: C⁻¹s·b(ℓ)/norm, for the bands' covariance C, a source's spectrum s and the beam b.
    weights: Vec<DVector<f64>>,
    /// s.
    spectrum: DVector<f64>,
    /// b, with the pixel window.
    pub beam: Vec<f64>,
    /// κ: at a small angle θ from its centre, a filtered source has 1 − κθ²/2 of its flux.
    pub curvature: f64,
    /// To a grid that is fine enough for a [`Stencil`].
    fine: Transform,
}

impl MatchedFilter {
    /// For the `b` of an observation's polarized bands, up to the multipole `last`. None if their
    /// covariance on the `faint` sky is singular on every scale.
    pub fn new(
        observation: &Observation<'_>,
        b: &[Alm],
        faint: &Mask,
        last: usize,
        transform: &Transform,
    ) -> Result<Option<Self>> {
        let (bands, lmax) = (observation.bands(), transform.lmax());
        let held = Observable::Polarization.bands(bands);
        let spectrum = source_spectrum(bands, FLUX_INDEX);
        let (common, pixels) =
            (observation.require_beam(held[0])?, pixel_window(transform.nside(), lmax, Spin::Two));
        let beam: Vec<_> =
            (0..=lmax).map(|ell| common.at(ell as f64, Spin::Two) * pixels[ell]).collect();

        // B is masked as a scalar, so that no E leaks into its covariance.
        let masked = |b: &Alm| {
            let map = Map::new(faint.grid()).with(Stokes::T, transform.synthesize(b))?;
            Ok(Teb::masked(map, faint, transform))
        };
        let masked = b.par_iter().map(masked).collect::<Result<Vec<_>>>()?;
        let spectra = BandSpectra::of(&[masked.iter().collect()], &[Mode::T], faint.sky_fraction());
        let scales = Scales::new(last, faint.sky_fraction());
        let mut weights = vec![DVector::zeros(held.len()); lmax + 1];
        for range in 0..scales.count() {
            let tent =
                |ell: usize| scales.weight(range, ell) * f64::from((2..=last).contains(&ell));
            let (covariance, modes) = spectra.covariance(tent);
            let Some(root) = covariance.cholesky().filter(|_| modes > 4.0 * held.len() as f64)
            else {
                continue;
            };
            // Within a range, the covariance is taken to follow the beam.
            let size: f64 =
                (0..=lmax).map(|ell| tent(ell) * (2 * ell + 1) as f64 * beam[ell].powi(2)).sum();
            let best = root.solve(&spectrum) * size;
            (2..=last).for_each(|ell| weights[ell].axpy(tent(ell) / beam[ell], &best, 1.0));
        }
        // A source of unit flux has Σ (2ℓ + 1)/8π of B modes at its centre.
        let response = |ell: usize| (2 * ell + 1) as f64 * beam[ell] * weights[ell].dot(&spectrum);
        let norm = (2..=last).map(response).sum::<f64>() / (4.0 * TAU);
        let bending = |ell: usize| 0.5 * (ell * (ell + 1)) as f64 * response(ell);
        let curvature = (2..=last).map(bending).sum::<f64>() / (4.0 * TAU * norm);
        weights.iter_mut().for_each(|weights| *weights /= norm);
        let fine = Transform::new(
            Nside::new(last.next_power_of_two().min(1024).max(transform.nside().get()))?,
            lmax,
        );
        Ok((norm > 0.0).then_some(Self { weights, spectrum, beam, fine, curvature }))
    }

    /// The grid of the filtered maps.
    pub fn grid(&self) -> Grid {
        Grid::ring(self.fine.nside())
    }

    /// Q and U of a sum of B modes, each times a factor for each ℓ.
    fn map<'a>(&self, terms: impl Iterator<Item = (&'a Alm, Vec<f64>)>) -> [Vec<f32>; 2] {
        let mut sum = Alm::zeros(self.fine.lmax());
        terms.for_each(|(b, factors)| sum.add_filtered(b, |ell| factors[ell]));
        self.fine.synthesize_polarization(&Alm::zeros(self.fine.lmax()), &sum)
    }

    /// The flux of a source of the usual spectrum at each place, from all bands.
    pub fn detection(&self, bands: &[Alm]) -> [Vec<f32>; 2] {
        let factors = |band: usize| self.weights.iter().map(|weights| weights[band]).collect();
        self.map(bands.iter().enumerate().map(|(band, b)| (b, factors(band))))
    }

    /// The flux at each place in one band. Every band has the same filter, so what it takes of diffuse
    /// emission has that emission's spectrum, and is cleaned with it.
    pub fn flux(&self, b: &Alm) -> [Vec<f32>; 2] {
        let factors = self.weights.iter().map(|weights| weights.dot(&self.spectrum)).collect();
        self.map([(b, factors)].into_iter())
    }

    /// E and B of sources with these fluxes, through the beam.
    pub fn modes<'a>(&self, sources: impl Iterator<Item = (&'a Stencil, Complex)>) -> [Alm; 2] {
        let nside = self.fine.nside();
        let mut points = [(); 2].map(|()| vec![0.0; nside.pixels()]);
        for (source, flux) in sources {
            source.spread(flux / nside.pixel_area(), &mut points);
        }
        let mut modes = self.fine.analyze_polarization(&points[0], &points[1], 0);
        modes.iter_mut().for_each(|alm| alm.filter(|ell| self.beam[ell]));
        modes
    }
}
