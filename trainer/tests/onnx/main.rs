//! ONNX in and out, and the quantizer.

mod files;
mod networks;
mod precision;
mod quantizer;
mod runtime;
