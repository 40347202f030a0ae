//! Gnomonic patches and flat spectra, against NaMaster, healpy and skies of known truth.

mod cuts;
mod fits;
mod namaster;
mod spectra;
mod support;
mod tiling;
