//! Spherical harmonics on HEALPix grids, and the filters built on them.

mod alm;
mod beam;
mod fft;
mod legendre;
mod pixel_window;
mod rings;
mod smoothing;
mod spin;
mod transform;

pub use alm::Alm;
pub use beam::Beam;
pub use pixel_window::pixel_window;
pub use smoothing::{Smoothing, SmoothingOptions, match_beam, smooth};
pub use spin::Spin;
pub(crate) use transform::Source;
pub use transform::{Sample, Transform};

use crate::{Error, Nside, Result};

/// A harmonic coefficient.
pub type Complex = rustfft::num_complex::Complex64;

/// Refuses multipoles that maps of `nside` cannot hold.
pub(crate) fn check_lmax(nside: Nside, lmax: usize) -> Result<()> {
    let limit = 3 * nside.get() - 1;
    if lmax > limit {
        return Err(Error::invalid(format!(
            "ℓmax = {lmax} is more than a map of nside {nside} holds; use at most {limit}"
        )));
    }
    Ok(())
}
