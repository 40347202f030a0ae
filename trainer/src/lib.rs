//! Trains Skysieve's networks, reads and writes ONNX, and quantizes for the engine.

pub mod graph;
