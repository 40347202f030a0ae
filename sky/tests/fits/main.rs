//! FITS files as other programs write them, and as they arrive damaged.

mod build;
mod damage;
mod layouts;
mod public;
