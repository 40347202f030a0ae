//! Power spectra: bins, theory curves and full-sky bandpowers.

mod bins;
mod coupling;
mod deprojection;
mod estimator;
mod pair;
mod purify;
mod theory;
mod wigner;

pub use bins::Bins;
pub use estimator::{Bandpowers, EbSplit, Estimator, Field, Form, Settings};
pub use pair::{Mode, Pair};
pub use theory::{Curve, Theory};

/// The factor ℓ(ℓ+1)/2π that turns C_ℓ into D_ℓ.
pub fn dl_per_cl(ell: f64) -> f64 {
    ell * (ell + 1.0) / std::f64::consts::TAU
}
