//! ONNX files to and from the float [`Graph`].

mod arrange;
mod call;
mod constant;
mod elementwise;
mod export;
mod flow;
mod gathered;
mod import;
mod linear;
mod operators;
mod ports;
mod proto;
mod rearrange;
mod resize;
mod tensor;
mod windows;

use std::io;
use std::path::{Path, PathBuf};

pub use export::{export, try_export};
use prost::Message;

use crate::graph::{Graph, GraphError};

/// The largest ONNX file that is read.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
/// The most values in all weights and constants together.
pub const MAX_CONSTANT_VALUES: usize = 1 << 27;
/// The most channels, rows or columns of a sample, as in the engine.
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

/// A parsed file, whose operators have not been looked at yet.
pub struct OnnxFile {
    graph: proto::Graph,
    opset: i64,
    /// Where its external weights may lie.
    folder: Option<PathBuf>,
}

impl OnnxFile {
    /// Parses a file.
    pub fn open(path: &Path) -> Result<Self, OnnxError> {
        let length = path.metadata()?.len();
        if length > MAX_FILE_BYTES {
            let cause = format!("it has {length} bytes; the limit is {MAX_FILE_BYTES}");
            return Err(OnnxError::Unsupported(cause));
        }
        let folder = path.parent().map(|parent| Path::new(".").join(parent));
        Ok(Self { folder, ..Self::parse(prost::bytes::Bytes::from(std::fs::read(path)?))? })
    }

    fn parse(bytes: impl prost::bytes::Buf) -> Result<Self, OnnxError> {
        let damaged = |cause: &str| OnnxError::Damaged(cause.to_owned());
        let model = proto::Model::decode(bytes).map_err(|error| {
            // prost puts the name of every enclosing field before the cause.
            let text = error.to_string();
            damaged(
                &Vec::from_iter(text.split(": ").skip(1).filter(|part| !part.contains('.')))
                    .join(" "),
            )
        })?;
        let mut graph = model.graph.ok_or_else(|| damaged("it holds no graph"))?;
        let opset = model.opset_import.iter().find(|set| matches!(&*set.domain, "" | "ai.onnx"));
        let opset = opset.ok_or_else(|| damaged("it names no operator set"))?.version;
        let nodes = graph.all_nodes().len();
        let cause = if opset < 7 {
            format!("it uses operator set {opset}; export it with 7 or later")
        } else if nodes > MAX_NODES {
            format!("it has {nodes} nodes; the limit is {MAX_NODES}")
        } else {
            gathered::recognize(&mut graph);
            return Ok(Self { graph, opset, folder: None });
        };
        Err(OnnxError::Unsupported(cause))
    }

    /// The other files that hold its weights.
    pub fn weight_files(&self) -> Vec<PathBuf> {
        let attributes = self.graph.all_nodes().into_iter().flat_map(|node| &node.attribute);
        let literals = attributes.filter_map(|attribute| attribute.t.as_deref());
        let locations = self.graph.initializer.iter().chain(literals).filter_map(|t| t.location());
        let files = locations.filter_map(|location| Some(self.folder.as_ref()?.join(location)));
        Vec::from_iter(std::collections::BTreeSet::from_iter(files))
    }

    /// Its network. `sample` has the lengths of one input sample, for those that it leaves open.
    pub fn graph(&self, sample: Option<&[usize]>) -> Result<Graph, OnnxError> {
        ports::import(self, sample)
    }
}

/// Reads a model that holds its own weights and states its input's shape.
pub fn import(bytes: &[u8]) -> Result<Graph, OnnxError> {
    OnnxFile::parse(bytes)?.graph(None)
}

/// Reads a model file, and weights that it keeps in files beside it; see [`OnnxFile::graph`].
pub fn read(path: &Path, sample: Option<&[usize]>) -> Result<Graph, OnnxError> {
    OnnxFile::open(path)?.graph(sample)
}

/// A result whose error is the cause alone; the caller adds the node's name.
type Outcome<T> = Result<T, String>;

impl From<GraphError> for String {
    fn from(error: GraphError) -> Self {
        error.cause
    }
}
