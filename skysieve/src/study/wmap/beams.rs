//! The beams of the bands' maps.

use sky::harmonics::{Alm, Beam, Spin, Transform};
use sky::mask::Mask;
use sky::{Band, Map, Stokes};

use super::modes::{Modes, stokes_of, sum};
use crate::Result;

/// The beam of the release's smoothed maps, and of `wmap-t`.
pub const DEGREE: f64 = 60.0;

/// Each band's beam as Gaussians of (share, FWHM in arcminutes), fitted to the mean of its 9-year
/// transfer functions. Their sidelobes matter: at ℓ = 200 the nominal Gaussian is 18% high in W.
const MEASURED: [[(f64, f64); 3]; 5] = [
    [(0.720, 45.5), (0.255, 76.3), (0.025, 289.0)],
    [(0.799, 36.3), (0.125, 48.5), (0.076, 107.0)],
    [(0.699, 27.2), (0.255, 45.2), (0.046, 116.0)],
    [(0.812, 19.01), (0.177, 58.2), (0.011, 215.0)],
    [(0.524, 10.74), (0.382, 32.0), (0.094, 78.5)],
];

/// A sum of Gaussian beams.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile(Vec<(f64, Beam)>);

impl Profile {
    pub fn gaussian(fwhm_arcmin: f64) -> Result<Self> {
        Ok(Self(vec![(1.0, Beam::gaussian(fwhm_arcmin)?)]))
    }

    fn measured(band: usize) -> Result<Self> {
        let term = |&(share, fwhm_arcmin): &(f64, f64)| Ok((share, Beam::gaussian(fwhm_arcmin)?));
        Ok(Self(MEASURED[band].iter().map(term).collect::<Result<_>>()?))
    }

    pub fn at(&self, ell: usize, spin: Spin) -> f64 {
        self.0.iter().map(|(share, beam)| share * beam.at(ell as f64, spin)).sum()
    }
}

/// The beams of one band's map.
#[derive(Clone, Debug, PartialEq)]
pub struct BandBeam {
    /// What the sky in the map has.
    pub map: Profile,
    /// What it had when its noise was white.
    pub own: Profile,
    /// The map's width, unless it has WMAP's measured beam.
    pub fwhm_arcmin: Option<f64>,
    /// Whether it was smoothed by the WMAP team, at nside 512 and from the measured beam.
    pub smoothed_in_release: bool,
}

impl BandBeam {
    /// The beams of band `index` in a map that has a Gaussian beam, or else WMAP's own. The
    /// `released` maps state no beam in their headers.
    pub fn new(
        index: usize,
        band: &Band,
        fwhm_arcmin: Option<f64>,
        released: bool,
    ) -> Result<Self> {
        let measured = Profile::measured(index)?;
        let map = fwhm_arcmin.map_or_else(|| Ok(measured.clone()), Profile::gaussian)?;
        let smoothed = fwhm_arcmin.is_some_and(|fwhm| fwhm > 1.05 * band.fwhm_arcmin);
        let own = match (smoothed, released) {
            (false, _) => map.clone(),
            (true, true) => measured,
            (true, false) => Profile::gaussian(band.fwhm_arcmin)?,
        };
        Ok(Self { map, own, fwhm_arcmin, smoothed_in_release: smoothed && released })
    }

    pub fn is_smoothed(&self) -> bool {
        self.map != self.own
    }
}

/// Whether two bands' maps, in RING order, were smoothed to 1°. Away from the Galaxy their
/// difference is mostly noise, whose spectrum is level unless they were.
pub fn look_smoothed(first: &Map, second: &Map) -> Result<bool> {
    let nside = first.nside();
    // In coarser pixels a 1° beam hardly tilts the spectrum.
    if nside.get() < 64 {
        return Ok(false);
    }
    let spin = if first.plane(Stokes::T).is_some() { Spin::Zero } else { Spin::Two };
    let mut difference = sum(stokes_of(spin), [(1.0, first), (-1.0, second)])?;
    let mask = Mask::latitude_cut(first.grid(), 30.0)?;
    difference.blank(&mask.values().iter().map(|&kept| kept == 0.0).collect::<Vec<_>>());
    let lmax = (5 * nside.get() / 2).min(300);
    let modes = Modes::of(&difference, &Transform::new(nside, lmax));
    let Some(power) = modes.0.iter().flatten().next().map(Alm::spectrum) else { return Ok(false) };
    let (low, high, reach) = (6 * lmax / 10, 9 * lmax / 10, lmax / 10);
    let around = |ell: usize| power[ell - reach..=ell + reach].iter().sum::<f64>();
    // The ratio of the beam's amplitudes lies halfway between that of its powers and 1.
    let degree = Profile::gaussian(DEGREE)?;
    Ok(around(high) / around(low) < degree.at(high, spin) / degree.at(low, spin))
}
