//! Transforms, filters, masks and full-sky spectra, against closed forms and outside results.

mod bandpowers;
mod files;
mod filters;
mod masks;
mod support;
mod transforms;
