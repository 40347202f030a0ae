//! Simulated skies and instruments, on the sphere and on flat patches.

pub mod emission;
mod random;

pub use emission::{Bandpass, Law};
pub use random::{Range, Stream};
