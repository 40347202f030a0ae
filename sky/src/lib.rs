//! HEALPix maps, FITS files, harmonics, simulation and power spectra of the microwave sky.

pub mod flat;
pub mod simulate;
