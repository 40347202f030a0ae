//! What the author of a port of the engine needs: a run's every tensor, and test vectors for any
//! model.

mod edges;
mod folder;
mod layers;
mod weights;

pub use edges::{Vector, Vectors, vectors};
pub use layers::{Pass, Trace, trace};
