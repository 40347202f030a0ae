//! ONNX in and out, and the quantizer.

mod files;
mod networks;
mod quantizer;
mod runtime;
