//! The beams of the bands' maps.

use sky::harmonics::{Beam, Spin};
use sky::{Band, Map};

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

/// Whether two bands' maps, in RING order, were smoothed. Their difference is mostly noise, and
/// white noise differs as much between neighbours as between pixels further apart.
pub fn look_smoothed(first: &Map, second: &Map) -> bool {
    let Some(((_, a), (_, b))) = first.planes().zip(second.planes()).last() else { return false };
    let median_step = |apart: usize| {
        let step = |at: usize| (a[at] - b[at] - a[at + apart] + b[at + apart]).abs();
        let steps = (0..a.len() - apart).step_by(7).map(step);
        let mut steps: Vec<_> = steps.filter(|step| step.is_normal()).collect();
        let middle = steps.len() / 2;
        (middle > 0).then(|| *steps.select_nth_unstable_by(middle, f32::total_cmp).1)
    };
    median_step(1).zip(median_step(2)).is_some_and(|(near, far)| near < 0.88 * far)
}
