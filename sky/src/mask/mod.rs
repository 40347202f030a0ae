//! Masks: which parts of the sky count, and how much.

mod taper;

pub use taper::Taper;
