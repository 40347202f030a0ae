//! HEALPix maps, FITS files, harmonics, simulation and power spectra of the microwave sky.

pub mod analysis;
pub mod channels;
mod error;
pub mod fits;
pub mod flat;
mod frames;
pub mod harmonics;
pub mod healpix;
pub mod instrument;
mod map;
pub mod mask;
pub mod needlets;
pub mod observation;
pub mod output;
pub mod patch;
pub mod region;
mod resample;
mod simd;
pub mod simulate;
pub mod spectra;
mod table;
pub mod text;
pub mod units;

pub use error::{Error, ErrorKind, Note, Result};
pub use healpix::{Frame, Grid, Nside, Ordering};
pub use instrument::{Band, Instrument};
pub use map::{Map, Stokes, UNSEEN, Weight, calibrate};
pub use observation::Observation;
pub use units::Unit;
