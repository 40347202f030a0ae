//! Tests of the `skysieve` command as its users run it. One module for each command or subject.

mod arrays;
mod bad_input;
mod bands;
mod board;
mod clean;
<<<<<<< HEAD
mod demo;
#[cfg(feature = "train")]
mod quantize;
=======
mod simulate;
>>>>>>> acbce5d (Test the simulator against PySM, healpy and its own inputs)
mod spectra;
mod regions;
mod support;
#[cfg(feature = "train")]
mod unets;
mod usage;
mod whole_maps;
