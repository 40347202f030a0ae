//! Spherical harmonics on HEALPix grids, and the filters built on them.

mod alm;
mod beam;
mod legendre;
mod pixel_window;
mod rings;
mod spin;
mod transform;

pub use alm::Alm;
pub use beam::Beam;
pub use pixel_window::pixel_window;
pub use spin::Spin;
pub use transform::{Sample, Transform};

/// A harmonic coefficient.
pub type Complex = rustfft::num_complex::Complex64;
