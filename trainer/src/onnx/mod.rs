//! ONNX files to and from the float [`Graph`].

mod call;
mod constant;
mod export;
mod flow;
mod import;
mod layers;
mod rearrange;
mod windows;

use std::io;
use std::path::Path;

pub use export::export;

use crate::graph::{Graph, GraphError};

/// The largest ONNX file that is read.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
/// The most values in all weights and constants together.
pub const MAX_CONSTANT_VALUES: usize = 1 << 27;
/// The longest axis of a sample, as in the engine.
pub const MAX_AXIS: usize = u16::MAX as usize;
/// The most operators in one file.
pub const MAX_NODES: usize = 20_000;

/// Why an ONNX file cannot become a [`Graph`].
#[derive(Debug, thiserror::Error)]
pub enum OnnxError {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The bytes are no ONNX model.
    #[error("it is not an ONNX model, or is damaged ({0}); export the network again")]
    Damaged(String),
    /// The model as a whole is of a kind that the engine cannot run.
    #[error("{0}")]
    Unsupported(String),
    /// One node cannot be run.
    #[error(transparent)]
    Node(#[from] GraphError),
}

/// Reads a model that holds its own weights and states its input's shape.
pub fn import(bytes: &[u8]) -> Result<Graph, OnnxError> {
    import::import(bytes, None, None)
}

/// Reads a model file, and weights that it keeps in files beside it.
///
/// `sample` gives the dimensions of one input sample, for those that the file leaves open.
pub fn read(path: &Path, sample: Option<&[usize]>) -> Result<Graph, OnnxError> {
    let length = path.metadata()?.len();
    if length > MAX_FILE_BYTES {
        let cause = format!("it has {length} bytes; the limit is {MAX_FILE_BYTES}");
        return Err(OnnxError::Unsupported(cause));
    }
    import::import(&std::fs::read(path)?, path.parent(), sample)
}

/// A result whose error is the cause alone; the caller adds the node's name.
type Outcome<T> = Result<T, String>;
