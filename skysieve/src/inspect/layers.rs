//! Where a model's time, memory and error lie.

use std::fmt;

use engine::format::{Activation, Layer, Op};
use serde::Serialize;

use crate::{Model, Result};

/// One layer of a model, or its entry.
#[derive(Clone, Debug, Serialize)]
pub struct LayerFacts {
    /// The name of its ONNX node, if the model records that.
    pub name: Option<String>,
    /// The operator, or `Entry`.
    pub operator: &'static str,
    /// What follows the operator.
    pub activation: &'static str,
    /// Rows, columns and channels of its result.
    pub shape: [u16; 3],
    /// For one sample, counting those that fall on padding.
    pub multiply_adds: u64,
    /// Its weights, biases and tables.
    pub flash_bytes: usize,
    /// Its rows in the least arena; for a stream, its history in each signal's state.
    pub ram_bytes: usize,
    /// An estimate for one sample on a Cortex-M4. The last layer's includes the exit.
    pub cycles: u64,
    /// Its error against the float network on the calibration samples, if the model records that.
    pub relative_rms: Option<f64>,
}

/// The entry, and then each layer.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct LayerTable(pub Vec<LayerFacts>);

impl LayerTable {
    /// Describes each layer of a loaded model.
    pub fn of(model: &Model) -> Result<Self> {
        let (network, origins) = (model.checked().network(), model.card()?.layers);
        let entry = &network.entry;
        let describe = |(tensor, cost): (usize, engine::Cost)| {
            let (layer, shape) =
                (tensor.checked_sub(1).map(|index| &network.layers[index]), network.tensor(tensor));
            let origin = tensor.checked_sub(1).and_then(|index| origins.get(index));
            let entry_bytes =
                [entry.scale, entry.offset, entry.clip].map(|floats| floats.bytes().len());
            LayerFacts {
                name: origin.map(|origin| origin.name.clone()),
                operator: layer.map_or("Entry", |layer| layer.op.name()),
                activation: layer.map_or(Activation::Linear, |layer| layer.activation).name(),
                shape: [shape.height, shape.width, shape.channels],
                multiply_adds: layer.map_or(0, |layer| network.products(layer)),
                flash_bytes: layer.map_or(entry_bytes.iter().sum(), |layer| stored(layer).bytes),
                ram_bytes: cost.ram_bytes,
                cycles: cost.cycles.round() as u64,
                relative_rms: origin.and_then(|origin| origin.relative_rms),
            }
        };
        Ok(Self(model.checked().costs().enumerate().map(describe).collect()))
    }
}

/// What a layer keeps in the file.
pub(super) struct Stored {
    /// The weights and biases of a filter.
    pub parameters: usize,
    /// Those, and every other array.
    pub bytes: usize,
}

pub(super) fn stored(layer: &Layer) -> Stored {
    let (weights, bias, other) = match &layer.op {
        Op::Conv(conv) => (conv.weights, conv.bias, 0),
        Op::Depthwise(filter) => (filter.weights, filter.bias, 0),
        Op::Add { weights, .. } => (Default::default(), Default::default(), weights.bytes().len()),
        Op::Identity
        | Op::MaxPool(_)
        | Op::Upsample(_)
        | Op::Multiply { .. }
        | Op::AveragePool { .. }
        | Op::DepthToSpace(_)
        | Op::Pad { .. }
        | Op::Resize { .. } => Default::default(),
    };
    let activation = match layer.activation {
        Activation::Prelu(slopes) => slopes.bytes().len(),
        Activation::Table(table) => table.coefficients.bytes().len(),
        Activation::Linear
        | Activation::LeakyRelu(_)
        | Activation::Tanh
        | Activation::Clip { .. } => 0,
    };
    let bytes = weights.bytes().len() + bias.bytes().len() + other + activation;
    Stored { parameters: weights.len() + bias.len(), bytes }
}

impl fmt::Display for LayerTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:>3}  {:22} {:>12} {:>13} {:>9} {:>9} {:>12} {:>8}  name",
            "", "operator", "shape", "multiply-adds", "flash", "RAM", "M4 cycles", "error"
        )?;
        for (tensor, layer) in self.0.iter().enumerate() {
            let LayerFacts {
                operator,
                activation,
                multiply_adds,
                flash_bytes,
                ram_bytes,
                cycles,
                ..
            } = layer;
            let is_linear = *activation == Activation::Linear.name();
            let operator =
                if is_linear { operator.to_string() } else { format!("{operator}, {activation}") };
            let shape = layer.shape.map(|size| size.to_string()).join("×");
            let error = layer.relative_rms.map_or(String::new(), |error| format!("{error:.1e}"));
            let name = layer.name.as_deref().unwrap_or_default().escape_debug();
            let line = format!(
                "{tensor:>3}  {operator:22} {shape:>12} {multiply_adds:>13} {flash_bytes:>9} {ram_bytes:>9} \
                 {cycles:>12} {error:>8}  {name}"
            );
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
