//! The resolution, the multipoles and the bins that a study works at.

use std::f64::consts::PI;
use std::ops::Range;

use sky::Nside;
use sky::harmonics::Spin;
use sky::spectra::Bins;

use super::beams::{BandBeam, DEGREE, Profile};
use crate::study::Shared;
use crate::{Error, Result};

const LEAST_NSIDE: usize = 16;
/// The resolution of the release and of the paper.
pub const RELEASED_NSIDE: usize = 512;
/// Spectra end where the common beam passes this share of the power: ℓ = 363 for 1°.
const FAINT_POWER: f64 = 7e-4;
const USUAL_BIN: usize = 30;
/// The paper's last multipole, and the ranges in which it scales the noise of T and of Q and U.
const PAPER_LMAX: usize = 1200;
const PAPER_NOISE_RANGES: [Range<usize>; 2] = [1150..1351, 600..1201];

#[derive(Clone, Debug)]
pub struct Plan {
    pub published: bool,
    pub nside: Nside,
    /// The beam to which the default method brings all bands.
    pub beam_arcmin: f64,
    beam: Profile,
    /// The bins that are reported.
    pub bins: Bins,
    /// The last multipole of the cleaned maps' analysis, a little past the bins.
    pub lmax: usize,
    /// The last multipole in the bands' maps.
    pub band_lmax: usize,
    /// Where the paper's method scales each spin's noise, if noise rules there.
    pub noise_ranges: [Option<Range<usize>>; 2],
}

impl Plan {
    pub fn new(shared: &Shared, given: Nside, beams: &[BandBeam]) -> Result<Self> {
        if given.get() < LEAST_NSIDE {
            return Err(Error::invalid(format!(
                "nside {given} is too coarse for spectra; use nside {LEAST_NSIDE} or more"
            )));
        }
        let published = shared.as_published;
        let finest = match (published, shared.quick) {
            (true, _) => RELEASED_NSIDE,
            (false, false) => 256,
            (false, true) => 128,
        };
        let nside = given.get().min(finest);
        let beam_arcmin = beams.iter().filter_map(|beam| beam.fwhm_arcmin).fold(DEGREE, f64::max);
        let beam = Profile::gaussian(beam_arcmin)?;
        let passes = |&ell: &usize| beam.at(ell, Spin::Zero).powi(2) > FAINT_POWER;
        let scaled = |ell: usize| ell * nside / RELEASED_NSIDE;
        let sharp = published && !beams.iter().any(BandBeam::is_smoothed);
        // HEALPix maps alias past about 2.4 nside.
        let last = match sharp {
            true => scaled(PAPER_LMAX),
            false => (2..12 * nside / 5).take_while(passes).last().unwrap_or(2),
        };
        let [temperature, polarization] =
            PAPER_NOISE_RANGES.map(|range| scaled(range.start)..scaled(range.end));
        let lmax = if sharp { temperature.end - 1 } else { (last + last / 10).max(last + 2) };
        Ok(Self {
            published,
            nside: Nside::new(nside)?,
            beam_arcmin,
            beam,
            bins: Bins::linear(shared.bin.unwrap_or((last / 8).clamp(1, USUAL_BIN)), last)?,
            lmax,
            band_lmax: (lmax + lmax / 5).min(3 * nside - 1),
            noise_ranges: [
                (sharp && nside == RELEASED_NSIDE).then_some(temperature),
                sharp.then_some(polarization),
            ],
        })
    }

    /// The common beam, brought smoothly to zero past `lmax` so that the bright plane does not ring.
    pub fn window(&self, ell: usize, spin: Spin) -> f64 {
        let past = ell.saturating_sub(self.lmax) as f64 / (self.band_lmax + 1 - self.lmax) as f64;
        self.beam.at(ell, spin) * 0.5 * (1.0 + libm::cos(PI * past.min(1.0)))
    }
}
