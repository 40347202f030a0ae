//! A network in the engine's layers, but still in real numbers.

use engine::format::Activation;
use ndarray::{Array1, Array2, Array4, ArrayView4, Axis, Slice};

use super::form::TensorId;
use crate::graph::{Conv, Graph, GraphError, Layout, NodeId, Op, Shape};

/// The size of a leaky ReLU's slope of 1 in the engine.
pub(super) const SLOPE_ONE: f32 = 32768.0;

#[derive(Clone)]
pub(super) struct Program {
    /// Tensor 0 is `mix·(x − centre)`.
    pub centre: Array1<f64>,
    pub mix: Option<Array2<f64>>,
    pub input: Shape,
    pub stages: Vec<Stage>,
    /// The output is `scale·last + offset + bypass·x`.
    pub scale: Array1<f64>,
    pub offset: Array1<f64>,
    pub bypass: Option<Array2<f64>>,
}

#[derive(Clone)]
pub(super) struct Stage {
    pub name: String,
    pub sources: Vec<TensorId>,
    pub shape: Shape,
    pub op: StageOp,
    pub activation: Activation<'static>,
}

#[derive(Clone)]
pub(super) enum StageOp {
    Filter(Filter),
    MaxPool { kernel: [usize; 2], stride: [usize; 2] },
    Upsample([usize; 2]),
}

/// A convolution, transposed or not, or with one tap any linear map of each pixel.
#[derive(Clone)]
pub(super) struct Filter {
    /// `[output, channel of the joined sources, row, column]`.
    pub weights: Array4<f64>,
    pub bias: Array1<f64>,
    pub stride: [usize; 2],
    pub pad: [usize; 2],
    pub transposed: bool,
}

impl Filter {
    pub fn point(weights: Array2<f64>, bias: Array1<f64>) -> Self {
        let weights = weights.insert_axis(Axis(2)).insert_axis(Axis(3));
        Self { weights, bias, stride: [1, 1], pad: [0, 0], transposed: false }
    }

    pub fn kernel(&self) -> [usize; 2] {
        [self.weights.dim().2, self.weights.dim().3]
    }
}

impl Program {
    pub fn shape(&self, tensor: TensorId) -> Shape {
        let channels = self.mix.as_ref().map_or(self.input.channels, Array2::nrows);
        tensor
            .checked_sub(1)
            .map_or(Shape { channels, ..self.input }, |stage| self.stages[stage].shape)
    }

    pub fn has_tanh(&self) -> bool {
        self.stages.iter().any(|stage| stage.activation == Activation::Tanh)
    }

    /// The stage's filter, if it reads each pixel of its sources for that pixel alone.
    pub fn point_filter<'a>(&self, stage: &'a Stage) -> Option<&'a Filter> {
        let StageOp::Filter(filter) = &stage.op else { return None };
        let window = (filter.kernel(), filter.stride, filter.pad) == ([1, 1], [1, 1], [0, 0]);
        (window && stage.shape.size() == self.shape(stage.sources[0]).size()).then_some(filter)
    }

    /// The weights that each filter gives to tensor 0, which is first wherever it is a source.
    pub fn first_weights(&self) -> impl Iterator<Item = ArrayView4<'_, f64>> {
        let own = Slice::from(..self.shape(0).channels);
        self.stages.iter().filter_map(move |stage| match &stage.op {
            StageOp::Filter(filter) if stage.sources[0] == 0 => {
                Some(filter.weights.slice_axis(Axis(1), own))
            }
            _ => None,
        })
    }

    /// The multiplications of one sample, counting those that fall on padding.
    pub fn products(&self) -> usize {
        let products = |stage: &Stage| match &stage.op {
            StageOp::Filter(filter) => {
                let at = if filter.transposed { self.shape(stage.sources[0]) } else { stage.shape };
                filter.weights.len() * at.height * at.width
            }
            _ => stage.shape.values(),
        };
        self.stages.iter().map(products).sum()
    }

    /// The stages as a graph from tensor 0 on, and each stage's node before its activation.
    pub fn graph(&self) -> Result<(Graph, Vec<NodeId>), GraphError> {
        let mut graph = Graph::new(self.shape(0), Layout::ChannelsFirst)?;
        let (mut tensors, mut sums) = (vec![Graph::INPUT], Vec::new());
        for stage in &self.stages {
            let sources: Vec<NodeId> =
                stage.sources.iter().map(|&source| tensors[source]).collect();
            let source = match sources[..] {
                [only] => only,
                _ => graph.push(&stage.name, Op::Concat, &sources)?,
            };
            sums.push(graph.push(&stage.name, self.float_op(stage), &[source])?);
            tensors.push(match stage.activation {
                Activation::Linear => graph.output(),
                Activation::Prelu(_) | Activation::Clip { .. } | Activation::Table(_) => {
                    unreachable!("no stage has it")
                }
                Activation::Tanh => graph.then(&stage.name, Op::Tanh)?,
                Activation::LeakyRelu(slope) => graph
                    .then(&stage.name, Op::LeakyRelu { slope: f32::from(slope) / SLOPE_ONE })?,
            });
        }
        Ok((graph, sums))
    }

    fn float_op(&self, stage: &Stage) -> Op {
        let filter = match stage.op {
            StageOp::MaxPool { kernel, stride } => return Op::MaxPool { kernel, stride },
            StageOp::Upsample(factor) => return Op::Upsample { factor },
            StageOp::Filter(ref filter) => filter,
        };
        let order = if filter.transposed { [1, 0, 2, 3] } else { [0, 1, 2, 3] };
        let weights =
            filter.weights.view().permuted_axes(order).as_standard_layout().mapv(|w| w as f32);
        let bias = filter.bias.mapv(|bias| bias as f32);
        if !filter.transposed && self.point_filter(stage).is_some() {
            return Op::Dense { weights: weights.remove_axis(Axis(3)).remove_axis(Axis(2)), bias };
        }
        let conv = Conv {
            weights,
            bias,
            stride: filter.stride,
            pad_before: filter.pad,
            output: stage.shape.size(),
        };
        if filter.transposed { Op::ConvTranspose(conv) } else { Op::Conv(conv) }
    }
}
