//! Neural network inference in 16-bit integers, with the same bits on every processor.
//!
//! The crate needs neither `std` nor an allocator. [`Model::load`] checks a `.sieve` file once and
//! borrows its weights; an [`Engine`] then runs it in memory that the caller lends.
//!
//! ```
//! use engine::{Engine, Kernel, Model};
//!
//! /// Five bands of one pixel in, the CMB out; `None` if the pixel is missing or out of range.
//! fn clean(file: &[u8], bands: [f32; 5]) -> Option<f32> {
//!     let model = Model::load(file).ok()?;
//!     let engine = Engine::new(model, Kernel::Portable, &mut []).ok()?;
//!     let (mut cmb, mut arena) = ([0.0], [0; 1024]);
//!     let missing = engine.run(&bands, &mut cmb, &mut arena).ok()?;
//!     (missing == 0).then_some(cmb[0])
//! }
//! assert_eq!(clean(b"not a model", [0.0; 5]), None);
//! ```
#![no_std]

mod activation;
pub mod arithmetic;
mod batch;
mod check;
mod digest;
mod ends;
mod error;
pub mod format;
mod geometry;
mod kernel;
mod marks;
mod model;
mod numbers;
mod operators;
pub mod overflow;
pub mod passes;
mod plan;
mod portable;
mod reference;
mod rows;
mod run;
mod self_test;
mod timestream;
#[cfg(vector)]
mod vector;
mod wire;

pub use batch::{OneThread, Threads};
pub use digest::Digest;
pub use error::{Fault, LoadError, RunError};
pub use kernel::Kernel;
pub use model::{Model, ModelSlot};
pub use portable::{Cost, Fed, Stream};
pub use reference::Tensor;
pub use run::Engine;
pub use timestream::{Flow, Samples, Series, Timestream};
