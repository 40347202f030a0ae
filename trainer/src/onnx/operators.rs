//! The operators that can be imported, by name, and what to do about those that cannot.

use super::call::{Call, Cut, Reshaping};
use super::elementwise::{self, Arithmetic};
use super::flow::Flow;
use super::import::Builder;
use super::windows::Reduction;
use super::{Outcome, gathered, rearrange};
use crate::graph::Op;

/// The operators that apply to tensors and to constants alike.
pub(super) enum Shared {
    Identity,
    Cast,
    Negate,
    Unary(Box<Op>),
    Arithmetic(Arithmetic),
    Where,
    Transpose,
    Reshape(Reshaping),
    Cut(Cut),
    Concat,
    Expand,
    Tile,
    Reduce(Reduction),
}

impl Shared {
    pub fn named(call: &Call) -> Option<Self> {
        Some(match call.op() {
            "Identity" => Self::Identity,
            "Cast" | "CastLike" => Self::Cast,
            "Neg" => Self::Negate,
            "Add" | "Sum" => Self::Arithmetic(Arithmetic::Add),
            "Sub" => Self::Arithmetic(Arithmetic::Sub),
            "Where" => Self::Where,
            "Transpose" => Self::Transpose,
            "Reshape" => Self::Reshape(Reshaping::Reshape),
            "Flatten" => Self::Reshape(Reshaping::Flatten),
            "Squeeze" => Self::Reshape(Reshaping::Squeeze),
            "Unsqueeze" => Self::Reshape(Reshaping::Unsqueeze),
            "Slice" => Self::Cut(Cut::Slice),
            "Split" => Self::Cut(Cut::Split),
            "Gather" => Self::Cut(Cut::Gather),
            "Concat" => Self::Concat,
            "Expand" => Self::Expand,
            "Tile" => Self::Tile,
            "ReduceMean" => Self::Reduce(Reduction::Mean),
            "ReduceSum" => Self::Reduce(Reduction::Sum),
            "ReduceMax" => Self::Reduce(Reduction::Max),
            "ReduceMin" => Self::Reduce(Reduction::Min),
            "ReduceL1" => Self::Reduce(Reduction::L1),
            "ReduceL2" => Self::Reduce(Reduction::L2),
            "ReduceSumSquare" => Self::Reduce(Reduction::SumSquare),
            _ => {
                let binary =
                    || elementwise::binary(call).map(Arithmetic::Other).map(Self::Arithmetic);
                return elementwise::unary(call).map(Box::new).map(Self::Unary).or_else(binary);
            }
        })
    }
}

impl Builder {
    /// Appends a node that has a tensor among its inputs.
    pub fn operator(&mut self, call: &Call) -> Outcome<Flow> {
        if let Some(shared) = Shared::named(call) {
            return self.shared(call, shared);
        }
        match call.op() {
            // scikit-learn's classifiers end by naming their probabilities.
            "ZipMap" => call.flow(0).cloned(),
            "Dropout" if call.number(2, "")?.unwrap_or(0.0) == 0.0 => call.flow(0).cloned(),
            "Dropout" => {
                Err("it is a Dropout in training mode; export the network for inference".to_owned())
            }
            "Gemm" | "MatMul" => self.dense(call),
            "LinearRegressor" | "LinearClassifier" => self.linear_model(call),
            // scikit-learn divides probabilities by their sum, which is 1 already.
            "Normalizer"
                if call.text("norm", "MAX") == "L1"
                    && self.graph.nodes()[call.flow(0)?.node].op == Op::Softmax =>
            {
                call.flow(0).cloned()
            }
            "BatchNormalization" => self.batch_normalization(call),
            "Scaler" => self.scaler(call),
            "Softmax" => self.softmax(call, false),
            "LogSoftmax" => self.softmax(call, true),
            "Clip" => self.clip(call),
            "PRelu" => self.prelu(call),
            "Mean" => {
                let sum = self.arithmetic(call, Arithmetic::Add)?;
                self.scaled(&sum, (call.inputs.len() as f32).recip(), 0.0)
            }
            "Conv" => self.conv(call),
            "ConvTranspose" => self.conv_transpose(call),
            "MaxPool" => self.pool(call, false),
            "AveragePool" => self.pool(call, true),
            "GlobalMaxPool" => self.global_pool(call, Reduction::Max),
            "GlobalAveragePool" => self.global_pool(call, Reduction::Mean),
            "Resize" | "Upsample" => self.resize(call),
            gathered::OPERATOR => self.interpolate(call),
            "Pad" => self.pad(call),
            "DepthToSpace" => rearrange::shuffle(call, true),
            "SpaceToDepth" => rearrange::shuffle(call, false),
            _ => Err(refusal(call)),
        }
    }

    fn shared(&mut self, call: &Call, shared: Shared) -> Outcome<Flow> {
        match shared {
            Shared::Identity => call.flow(0).cloned(),
            Shared::Cast => self.cast(call),
            Shared::Negate => self.scaled(call.flow(0)?, -1.0, 0.0),
            Shared::Unary(op) => self.apply(call.flow(0)?, *op),
            Shared::Arithmetic(how) => self.arithmetic(call, how),
            Shared::Where => {
                self.combine(Op::Where, &[call.value(0)?, call.value(1)?, call.value(2)?])
            }
            Shared::Transpose => {
                let flow = call.flow(0)?;
                Ok(rearrange::transpose(flow, &call.permutation(flow.rank())?))
            }
            Shared::Reshape(how) => rearrange::reshape(call, how),
            Shared::Cut(cut) => self.pick(call, cut),
            Shared::Concat => self.concat(call),
            Shared::Expand => rearrange::expand(call),
            Shared::Tile => rearrange::tile(call),
            Shared::Reduce(how) => self.reduce(call, how),
        }
    }
}

/// Whether an operator belongs to a network that another tool has quantized.
pub(super) fn is_quantized(op: &str) -> bool {
    ["QuantizeLinear", "DequantizeLinear", "Integer"].iter().any(|ending| op.ends_with(ending))
        || ["QLinear", "QGemm", "MatMulNBits"].iter().any(|start| op.starts_with(start))
}

/// Names an operator that stays out as its author knows it, and says what to use.
pub(super) fn refusal(call: &Call) -> String {
    const STATISTICS: &str = "it rescales each sample by that sample's own statistics; train with \
                              BatchNorm, which folds into the weights";
    // PyTorch writes a GroupNorm as the InstanceNormalization of a reshaped tensor.
    let regrouped = call.flow(0).is_ok_and(|flow| {
        flow.factors.iter().any(|factors| factors.len() > 1) || call.node.name.contains("GroupNorm")
    });
    let (name, remedy) = match call.op() {
        "InstanceNormalization" if regrouped => {
            ("GroupNorm (exported as InstanceNormalization)", STATISTICS)
        }
        "InstanceNormalization" => ("InstanceNorm (InstanceNormalization)", STATISTICS),
        "GroupNormalization" => ("GroupNorm (GroupNormalization)", STATISTICS),
        "LayerNormalization" => ("LayerNorm (LayerNormalization)", STATISTICS),
        op @ ("RMSNormalization"
        | "LpNormalization"
        | "MeanVarianceNormalization"
        | "LRN"
        | "Normalizer") => (op, STATISTICS),
        op @ ("LSTM" | "GRU" | "RNN" | "Loop" | "Scan") => {
            (op, "it is recurrent; use dilated convolutions along time")
        }
        op @ ("Attention" | "Einsum") => {
            (op, "write it with dense layers, convolutions and elementwise products")
        }
        op @ ("ArgMax" | "ArgMin" | "TopK") => {
            (op, "export the scores, and choose among the outputs yourself")
        }
        op @ "GatherND" => (
            op,
            "PyTorch writes it for adaptive pooling to a size that does not divide the input, so choose one that does",
        ),
        op if op.starts_with("Random") || op == "Bernoulli" => {
            (op, "export the network without sampling")
        }
        op => (op, "docs/onnx.md lists the operators that are"),
    };
    format!("the operator {name} is not supported; {remedy}")
}
