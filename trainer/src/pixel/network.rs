//! The layers of a per-pixel network.

use ndarray::{Array1, Array2, Axis, concatenate};
use serde::{Deserialize, Serialize};
use sky::simulate::Stream;

use super::require;
use crate::graph::{Graph, GraphError, Op};
use crate::init::glorot;

/// The leaky ReLU's factor for negative values.
const LEAK: f32 = 0.125;
const MAX_HIDDEN_LAYERS: usize = 8;
const MAX_WIDTH: usize = 512;

/// A recipe's `[pixel.network]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Perceptron {
    /// What the perceptron sees and gives.
    pub form: Form,
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// What follows each of them.
    pub activation: Activation,
    /// Makes f(c·x) = c·f(x) for every c, negative ones too. The network then suits any noise
    /// level, and adds no offset to Q or U. It has no biases, and each hidden layer is doubled
    /// after training.
    #[serde(default)]
    pub scale_free: bool,
    /// The loss weighs a spectrum by 1/(1 + (b/knee)²), where b is the length of what the
    /// perceptron sees of it, so that bright pixels do not drown out faint ones.
    pub knee_uk: Option<f64>,
}

/// What a network's perceptron sees and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// From the bands to the answer, as Nørgaard-Nielsen (2012) has it.
    Plain,
    /// From differences of bands to a correction of a linear map. The CMB cancels in differences,
    /// so its gain is exactly 1 where it is the target, and otherwise exactly 0.
    Differences,
}

/// The function after each hidden layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// With a slope of 1/8 below zero. The engine takes pixels of any brightness.
    LeakyRelu,
    /// The engine withholds pixels far brighter than those of training.
    Tanh,
}

/// One dense layer.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    /// `[outputs, inputs]`.
    pub weights: Array2<f32>,
    pub bias: Array1<f32>,
}

impl Layer {
    pub fn linear(weights: Array2<f32>) -> Self {
        Self { bias: Array1::zeros(weights.nrows()), weights }
    }

    /// The dense layers of a graph, in order.
    pub fn all(graph: &Graph) -> Vec<Self> {
        let layer = |op: &Op| match op.clone() {
            Op::Dense { weights, bias } => Some(Self { weights, bias }),
            _ => None,
        };
        graph.nodes().iter().filter_map(|node| layer(&node.op)).collect()
    }

    pub fn into_op(self) -> Op {
        Op::Dense { weights: self.weights, bias: self.bias }
    }
}

impl Perceptron {
    pub(crate) fn check(&self) -> Result<(), String> {
        let sizes = (1..=MAX_HIDDEN_LAYERS).contains(&self.hidden.len())
            && self.hidden.iter().all(|width| (1..=MAX_WIDTH).contains(width));
        require(
            sizes,
            format!("hidden needs 1 to {MAX_HIDDEN_LAYERS} widths of 1 to {MAX_WIDTH}"),
        )?;
        let suits = self.activation == Activation::LeakyRelu && self.form == Form::Differences;
        require(
            !self.scale_free || suits,
            "scale_free needs activation = \"leaky_relu\" and form = \"differences\"",
        )?;
        require(self.knee_uk.is_none_or(|knee| knee > 0.0), "knee_uk must be positive")
    }

    /// Random layers. The last is small, so that training starts near the linear answer.
    pub(crate) fn random_layers(&self, inputs: usize, outputs: usize, seed: u64) -> Vec<Layer> {
        let mut stream = Stream::new(seed, 0, "first weights");
        let widths = [&[inputs], self.hidden.as_slice(), &[outputs]].concat();
        let layer = |pair: &[usize]| Layer::linear(glorot((pair[1], pair[0]), &mut stream));
        let mut layers: Vec<Layer> = widths.windows(2).map(layer).collect();
        layers[self.hidden.len()].weights *= 0.1;
        layers
    }

    /// Appends the perceptron to a graph's last node.
    pub(crate) fn append(&self, graph: &mut Graph, layers: Vec<Layer>) -> Result<(), GraphError> {
        let activation = match self.activation {
            Activation::LeakyRelu => Op::LeakyRelu { slope: LEAK },
            Activation::Tanh => Op::Tanh,
        };
        for (number, layer) in (1..).zip(layers) {
            graph.then(format!("dense{number}"), layer.into_op())?;
            if number <= self.hidden.len() {
                graph.then(format!("activation{number}"), activation.clone())?;
            }
        }
        Ok(())
    }
}

/// Turns the bias-free perceptron g into (g(x) − g(−x))/2, by running both side by side.
///
/// Where x and −x are equally likely, this odd part has no more squared error than g.
pub(super) fn odd_part(layers: Vec<Layer>) -> Vec<Layer> {
    let last = layers.len() - 1;
    let join = |axis, a: &Array2<f32>, b: &Array2<f32>| concatenate![Axis(axis), *a, *b];
    let double = |(at, Layer { weights: w, .. }): (usize, Layer)| {
        let zero = Array2::zeros(w.dim());
        Layer::linear(match at {
            0 => join(0, &w, &-&w),
            _ if at == last => join(1, &w, &-&w) / 2.0,
            _ => join(0, &join(1, &w, &zero), &join(1, &zero, &w)),
        })
    };
    layers.into_iter().enumerate().map(double).collect()
}
