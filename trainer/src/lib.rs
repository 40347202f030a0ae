//! Trains Skysieve's networks, reads and writes ONNX, and quantizes for the engine.

pub mod graph;
pub mod patch;
pub mod pixel;
pub mod recipe;
