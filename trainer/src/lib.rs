//! Trains Skysieve's networks, reads and writes ONNX, and quantizes for the engine.

pub mod fit;
pub mod graph;
pub mod init;
pub mod needlet;
mod network;
pub mod onnx;
pub mod patch;
pub mod pixel;
pub mod quantize;
pub mod recipe;
pub mod reference;
