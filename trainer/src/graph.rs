//! The float network: what training produces, ONNX files hold and the quantizer takes.
//!
//! A [`Graph`] is a list of nodes, each reading earlier ones. Node 0 is the input and the last node
//! is the output. Every node yields one `[channels, height, width]` tensor per sample; a per-pixel
//! network has height and width 1.
//!
//! ```
//! use ndarray::{Array1, Array2};
//! use trainer::graph::{Graph, Layout, Op, Shape};
//!
//! let mut graph = Graph::new(Shape::vector(10), Layout::Vector)?;
//! let dense = Op::Dense { weights: Array2::zeros((5, 10)), bias: Array1::zeros(5) };
//! graph.then("hidden", dense)?;
//! graph.then("hidden_tanh", Op::Tanh)?;
//! assert_eq!(graph.output_shape(), Shape::vector(5));
//! # Ok::<(), trainer::graph::GraphError>(())
//! ```

use std::fmt;

use ndarray::{Array1, Array2, Array4, ArrayView4};

/// The most values that one sample of one node may hold.
pub const MAX_VALUES: usize = 1 << 28;

/// The size of one sample of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Values at each position.
    pub channels: usize,
    /// Rows.
    pub height: usize,
    /// Columns.
    pub width: usize,
}

impl Shape {
    /// A patch.
    pub fn new(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width }
    }

    /// One pixel.
    pub fn vector(channels: usize) -> Self {
        Self::new(channels, 1, 1)
    }

    /// Rows and columns.
    pub fn size(self) -> [usize; 2] {
        [self.height, self.width]
    }

    /// The dimensions of an array of this many samples: `[sample, channel, row, column]`.
    pub fn batch(self, samples: usize) -> (usize, usize, usize, usize) {
        (samples, self.channels, self.height, self.width)
    }

    /// Values in one sample.
    pub fn values(self) -> usize {
        self.channels.saturating_mul(self.height).saturating_mul(self.width)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} channels of {}x{}", self.channels, self.height, self.width)
    }
}

/// The axes of the arrays that a graph takes or gives. Weights do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `[batch, channels]`.
    Vector,
    /// `[batch, channels, height, width]`, as in PyTorch and burn.
    ChannelsFirst,
    /// `[batch, height, width, channels]`, as in Keras.
    ChannelsLast,
}

impl Layout {
    /// The array's dimensions after the batch.
    pub fn dims(self, Shape { channels, height, width }: Shape) -> Vec<usize> {
        match self {
            Self::Vector => vec![channels * height * width],
            Self::ChannelsFirst => vec![channels, height, width],
            Self::ChannelsLast => vec![height, width, channels],
        }
    }

    /// The whole samples in `values`, seen as `[sample, channel, row, column]`.
    pub fn samples(self, shape: Shape, values: &[f32]) -> ArrayView4<'_, f32> {
        let (count, Shape { channels, height, width }) = (values.len() / shape.values(), shape);
        let (dims, order) = match self {
            Self::ChannelsLast => ([count, height, width, channels], [0, 3, 1, 2]),
            _ => ([count, channels, height, width], [0, 1, 2, 3]),
        };
        let view = ArrayView4::from_shape(dims, &values[..count * shape.values()]);
        view.expect("the slice holds exactly these samples").permuted_axes(order)
    }

    /// The values of `[sample, channel, row, column]` in this layout's order.
    pub fn flatten(self, samples: ArrayView4<f32>) -> Vec<f32> {
        let order = if self == Self::ChannelsLast { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        samples.permuted_axes(order).iter().copied().collect()
    }
}

/// A convolution or its transpose. Pairs are `[rows, columns]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// `[outputs, inputs, rows, columns]` in [`Op::Conv`] and `[inputs, outputs, rows, columns]` in
    /// [`Op::ConvTranspose`], as in ONNX, PyTorch and burn.
    pub weights: Array4<f32>,
    /// One value for each output channel.
    pub bias: Array1<f32>,
    /// The step between windows.
    pub stride: [usize; 2],
    /// Zeros added above and to the left; in a transpose, rows and columns cropped there.
    pub pad_before: [usize; 2],
    /// The output's size. It fixes the padding below and to the right, which may be negative.
    pub output: [usize; 2],
}

impl Conv {
    /// The kernel's rows and columns.
    pub fn kernel(&self) -> [usize; 2] {
        [self.weights.dim().2, self.weights.dim().3]
    }
}

/// What a node computes.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The graph's input: node 0 only.
    Input,
    /// `y[o] = bias[o] + Σ weights[o, i] · x[i]` at every position.
    Dense {
        /// `[outputs, inputs]`.
        weights: Array2<f32>,
        /// One value for each output.
        bias: Array1<f32>,
    },
    /// `y[o, p] = bias[o] + Σ weights[o, i, k] · x[i, p·stride + k − pad_before]`, zero outside `x`.
    Conv(Conv),
    /// `y[o, p·stride + k − pad_before] += weights[i, o, k] · x[i, p]`, on top of `bias[o]`.
    ConvTranspose(Conv),
    /// `y[c] = scale[c] · x[c] + offset[c]`: a normalisation, never trained.
    Affine {
        /// One factor for each channel.
        scale: Array1<f32>,
        /// One term for each channel.
        offset: Array1<f32>,
    },
    /// The channels of all inputs, in order.
    Concat,
    /// The sum of two inputs.
    Add,
    /// `x` where positive, else `slope · x`. Slope 0 is ReLU.
    LeakyRelu {
        /// The factor for negative values.
        slope: f32,
    },
    /// The hyperbolic tangent.
    Tanh,
    /// The largest value of each window that lies wholly inside the input.
    MaxPool {
        /// The window's rows and columns.
        kernel: [usize; 2],
        /// The step between windows.
        stride: [usize; 2],
    },
    /// Repeats each value.
    Upsample {
        /// Copies along rows and along columns.
        factor: [usize; 2],
    },
}

/// A node's index in [`Graph::nodes`].
pub type NodeId = usize;

/// One step of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What messages call it.
    pub name: String,
    /// What it computes.
    pub op: Op,
    /// The earlier nodes that it reads.
    pub inputs: Vec<NodeId>,
    /// The shape of its result.
    pub shape: Shape,
}

/// A node that does not fit its inputs.
#[derive(Debug, thiserror::Error)]
#[error("node '{node}': {cause}")]
pub struct GraphError {
    /// The node's name.
    pub node: String,
    /// What is wrong with it.
    pub cause: String,
}

/// A network whose shapes all agree and whose weights are all finite.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    /// The axes of the input array.
    pub input_layout: Layout,
    /// The axes of the output array; at first, the input's.
    pub output_layout: Layout,
    nodes: Vec<Node>,
}

impl Graph {
    /// The node that holds the input.
    pub const INPUT: NodeId = 0;

    /// A graph that gives back its input.
    pub fn new(input: Shape, layout: Layout) -> Result<Self, GraphError> {
        let name = "input".to_owned();
        let shape = bounded(input).map_err(|cause| GraphError { node: name.clone(), cause })?;
        let nodes = vec![Node { name, op: Op::Input, inputs: Vec::new(), shape }];
        Ok(Self { input_layout: layout, output_layout: layout, nodes })
    }

    /// Appends a node, which becomes the output.
    pub fn push(
        &mut self,
        name: impl Into<String>,
        op: Op,
        inputs: &[NodeId],
    ) -> Result<NodeId, GraphError> {
        let name = name.into();
        let shapes: Option<Vec<Shape>> =
            inputs.iter().map(|&id| Some(self.nodes.get(id)?.shape)).collect();
        let shapes = shapes.ok_or_else(|| "it reads a node that does not precede it".to_owned());
        match shapes.and_then(|shapes| op.infer(&shapes)).and_then(bounded) {
            Ok(shape) => self.nodes.push(Node { name, op, inputs: inputs.to_vec(), shape }),
            Err(cause) => return Err(GraphError { node: name, cause }),
        }
        Ok(self.output())
    }

    /// Appends a node that reads the last one.
    pub fn then(&mut self, name: impl Into<String>, op: Op) -> Result<NodeId, GraphError> {
        self.push(name, op, &[self.output()])
    }

    /// All nodes, each after those it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The last node.
    pub fn output(&self) -> NodeId {
        self.nodes.len() - 1
    }

    /// The shape of a node's result.
    pub fn shape(&self, node: NodeId) -> Shape {
        self.nodes[node].shape
    }

    /// The shape of one input sample.
    pub fn input_shape(&self) -> Shape {
        self.shape(Self::INPUT)
    }

    /// The shape of one output sample.
    pub fn output_shape(&self) -> Shape {
        self.shape(self.output())
    }

    /// The network whose output is `output`, without the nodes that this does not need.
    pub fn ending_at(&self, output: NodeId) -> Self {
        let mut needed = vec![false; output + 1];
        needed[output] = true;
        for id in (0..=output).rev() {
            if needed[id] {
                self.nodes[id].inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        let kept: Vec<NodeId> = (0..=output).filter(|&id| needed[id]).collect();
        let renumbered = |&id: &NodeId| {
            let mut node = self.nodes[id].clone();
            for input in &mut node.inputs {
                *input = kept.partition_point(|other| other < input);
            }
            node
        };
        Self { nodes: kept.iter().map(renumbered).collect(), ..*self }
    }

    /// The number of weights and biases in dense and convolution nodes.
    pub fn parameters(&self) -> usize {
        self.nodes.iter().map(|node| node.op.parameters()).sum()
    }
}

impl Op {
    /// The number of its weights and biases.
    pub fn parameters(&self) -> usize {
        match self {
            Self::Dense { weights, bias } => weights.len() + bias.len(),
            Self::Conv(conv) | Self::ConvTranspose(conv) => conv.weights.len() + conv.bias.len(),
            _ => 0,
        }
    }

    /// A convolution padded as Keras pads "same": the output has `ceil(input / stride)` rows, and an
    /// odd row of padding goes below.
    pub fn conv_same(
        weights: Array4<f32>,
        bias: Array1<f32>,
        stride: [usize; 2],
        input: [usize; 2],
    ) -> Self {
        let kernel = [weights.dim().2, weights.dim().3];
        let output = [0, 1].map(|axis| input[axis].div_ceil(stride[axis].max(1)));
        let reach = |axis: usize| output[axis].saturating_sub(1) * stride[axis] + kernel[axis];
        let pad_before = [0, 1].map(|axis| reach(axis).saturating_sub(input[axis]) / 2);
        Self::Conv(Conv { weights, bias, stride, pad_before, output })
    }

    /// The transpose of [`Op::conv_same`]: the output has `input · stride` rows.
    pub fn conv_transpose_same(
        weights: Array4<f32>,
        bias: Array1<f32>,
        stride: [usize; 2],
        input: [usize; 2],
    ) -> Self {
        let kernel = [weights.dim().2, weights.dim().3];
        let output = [0, 1].map(|axis| input[axis] * stride[axis]);
        let pad_before = [0, 1].map(|axis| kernel[axis].saturating_sub(stride[axis]) / 2);
        Self::ConvTranspose(Conv { weights, bias, stride, pad_before, output })
    }

    fn infer(&self, inputs: &[Shape]) -> Result<Shape, String> {
        match (self, inputs) {
            (Self::Dense { weights, bias }, &[input]) => {
                finite(weights.iter().chain(bias))?;
                let channels = mixed_channels(input, weights.ncols(), weights.nrows(), bias)?;
                Ok(Shape { channels, ..input })
            }
            (Self::Conv(conv) | Self::ConvTranspose(conv), &[input]) => {
                finite(conv.weights.iter().chain(&conv.bias))?;
                positive(conv.kernel(), conv.stride)?;
                let (first, second, ..) = conv.weights.dim();
                let (from, to) =
                    if matches!(self, Self::Conv(_)) { (second, first) } else { (first, second) };
                let channels = mixed_channels(input, from, to, &conv.bias)?;
                Ok(Shape::new(channels, conv.output[0], conv.output[1]))
            }
            (Self::Affine { scale, offset }, &[input]) => {
                finite(scale.iter().chain(offset))?;
                mixed_channels(input, scale.len(), scale.len(), offset).map(|_| input)
            }
            (Self::Concat, [first, ..]) => {
                if let Some(other) = inputs.iter().find(|other| other.size() != first.size()) {
                    return Err(format!("it joins {first} with {other}; sizes must be equal"));
                }
                Ok(Shape { channels: inputs.iter().map(|input| input.channels).sum(), ..*first })
            }
            (Self::Add, &[left, right]) if left == right => Ok(left),
            (Self::Add, [left, right]) => {
                Err(format!("it adds {left} to {right}; shapes must be equal"))
            }
            (Self::LeakyRelu { slope }, &[input]) => finite([slope]).map(|()| input),
            (Self::Tanh, &[input]) => Ok(input),
            (&Self::MaxPool { kernel, stride }, &[input]) => {
                positive(kernel, stride)?;
                let [height, width] = [0, 1].map(|axis| {
                    let spare = input.size()[axis].checked_sub(kernel[axis]);
                    spare.map_or(0, |spare| spare / stride[axis] + 1)
                });
                Ok(Shape { height, width, ..input })
            }
            (Self::Upsample { factor }, &[input]) => {
                let [height, width] =
                    [0, 1].map(|axis| input.size()[axis].saturating_mul(factor[axis]));
                Ok(Shape { height, width, ..input })
            }
            _ => Err(format!("it cannot take {} inputs", inputs.len())),
        }
    }
}

fn mixed_channels(
    input: Shape,
    from: usize,
    to: usize,
    bias: &Array1<f32>,
) -> Result<usize, String> {
    if from != input.channels {
        return Err(format!("its weights take {from} channels, but its input has {input}"));
    }
    if bias.len() != to {
        return Err(format!("it has {} biases for {to} output channels", bias.len()));
    }
    Ok(to)
}

fn finite<'a>(values: impl IntoIterator<Item = &'a f32>) -> Result<(), String> {
    match values.into_iter().find(|value| !value.is_finite()) {
        Some(value) => Err(format!("its weights are not finite (one is {value}); retrain it")),
        None => Ok(()),
    }
}

fn positive(kernel: [usize; 2], stride: [usize; 2]) -> Result<(), String> {
    if kernel.contains(&0) || stride.contains(&0) {
        return Err(format!("its kernel {kernel:?} and stride {stride:?} must be at least 1"));
    }
    Ok(())
}

fn bounded(shape: Shape) -> Result<Shape, String> {
    if (1..=MAX_VALUES).contains(&shape.values()) {
        return Ok(shape);
    }
    Err(format!("its shape is {shape}; a tensor holds 1 to {MAX_VALUES} values a sample"))
}
