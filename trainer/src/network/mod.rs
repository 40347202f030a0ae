//! Any [`Graph`] as burn tensors, forward and backward.
//!
//! The backward pass walks the graph itself and not burn's tape, so that convolutions can use a
//! faster kernel than burn's on the CPU. The tests hold it to burn's automatic differentiation.

mod convolution;
mod device;
mod fixed;
mod kernel;
pub(crate) mod parameters;
#[cfg(test)]
mod tests;

use std::hint::black_box;
use std::sync::Once;

use burn::tensor::activation::leaky_relu;
use burn::tensor::module::{max_pool2d_with_indices, max_pool2d_with_indices_backward};
use burn::tensor::ops::MaxPoolOptions;
use burn::tensor::{Tensor, TensorData};
use ndarray::{Array4, ArrayView4};

use self::convolution::{Convolution, Windows};
pub use self::device::Device;
use self::parameters::Slot;
use crate::graph::{Binary, Graph, Node, NodeId, Op, Window};

const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// A graph with one set of parameters, ready to run. Its tensors have their channels last.
pub(crate) struct BurnGraph<'a> {
    graph: &'a Graph,
    layers: Vec<Option<Layer>>,
    device: burn::tensor::Device,
}

/// A node that has weights.
struct Layer {
    convolution: Convolution,
    /// Absent where all are zero.
    biases: Option<Tensor<4>>,
    slot: Slot,
}

/// What every node gave for one batch.
pub(crate) struct Activations {
    outputs: Vec<Tensor<4>>,
    /// The padded input of each dense or convolution node.
    padded: Vec<Option<Tensor<4>>>,
}

impl Activations {
    /// One node's output, as `[sample, channel, row, column]`.
    pub fn array(&self, node: NodeId) -> Array4<f32> {
        let tensor = self.outputs[node].clone().permute(CHANNELS_FIRST);
        let shape = tensor.dims();
        Array4::from_shape_vec(shape, floats(&tensor.into_data()).to_vec()).expect("same size")
    }

    /// What `look` makes of one node's output, as `[sample][row][column][channel]`.
    pub fn with_values<T>(&self, node: NodeId, look: impl FnOnce(&[f32]) -> T) -> T {
        look(floats(&self.outputs[node].to_data()))
    }
}

impl<'a> BurnGraph<'a> {
    /// Takes the parameters as [`parameters::gather`] lays them out.
    pub fn new(graph: &'a Graph, parameters: &[f32], device: Device) -> Self {
        // Once glibc has freed a block this large, it stops handing each batch's buffers back to
        // the system, which takes a tenth of the time or more.
        static KEEP_MEMORY: Once = Once::new();
        KEEP_MEMORY.call_once(|| drop(black_box(Vec::<u8>::with_capacity(30 << 20))));
        let burn = device.burn();
        if device == Device::Cpu {
            Self::with(graph, parameters, &burn, Convolution::packed)
        } else {
            Self::with(graph, parameters, &burn, |at, of| Convolution::on_device(at, of, &burn))
        }
    }

    fn with(
        graph: &'a Graph,
        parameters: &[f32],
        device: &burn::tensor::Device,
        prepare: impl Fn(Windows, &[f32]) -> Convolution,
    ) -> Self {
        let layer = |(node, slot): (&Node, Slot)| {
            let windows = parameters::windows(graph, node)?;
            let biases = &parameters[slot.biases.clone()];
            Some(Layer {
                convolution: prepare(windows, &parameters[slot.weights.clone()]),
                biases: biases.iter().any(|&bias| bias != 0.0).then(|| per_channel(biases, device)),
                slot,
            })
        };
        let layers = graph.nodes().iter().zip(parameters::slots(graph)).map(layer).collect();
        Self { graph, layers, device: device.clone() }
    }

    /// Runs a batch of `[sample, channel, row, column]`.
    pub fn forward(&self, inputs: ArrayView4<f32>) -> Activations {
        let mut outputs: Vec<Tensor<4>> = Vec::with_capacity(self.layers.len());
        let mut padded = vec![None; self.layers.len()];
        for (id, node) in self.graph.nodes().iter().enumerate() {
            let input = |index: usize| outputs[node.inputs[index]].clone();
            let fixed = |make: &dyn Fn(&[ArrayView4<f32>]) -> Array4<f32>| {
                self.by_arrays(node.inputs.iter().map(|&input| &outputs[input]), make)
            };
            let shape = node.shape;
            let output = match &node.op {
                Op::Input => self.tensor(inputs),
                Op::Conv(conv) if !conv.is_plain() => {
                    fixed(&|x| fixed::convolve(x[0], conv, shape))
                }
                Op::ConvTranspose(conv) if !conv.is_plain() => {
                    fixed(&|x| fixed::scatter(x[0], conv, shape))
                }
                Op::Dense { .. } | Op::Conv(_) => {
                    let layer = self.layer(id);
                    let input = padded[id].insert(layer.convolution.pad(input(0)));
                    layer.biased(layer.convolution.apply(input.clone()))
                }
                Op::ConvTranspose(_) => {
                    let layer = self.layer(id);
                    layer.biased(layer.convolution.adjoint(input(0)))
                }
                Op::Affine { scale, offset } => {
                    input(0) * per_channel(scale, &self.device) + per_channel(offset, &self.device)
                }
                Op::Concat => Tensor::cat((0..node.inputs.len()).map(input).collect(), 3),
                Op::Add => input(0) + input(1),
                &Op::LeakyRelu { slope } => leaky_relu(input(0), slope.into()),
                Op::Tanh => input(0).tanh(),
                Op::Binary(Binary::Mul) => input(0) * input(1),
                Op::PRelu(_)
                | Op::Clip { .. }
                | Op::Unary(_)
                | Op::Curve(_)
                | Op::Binary(_)
                | Op::Where => fixed(&|x| fixed::elementwise(&node.op, x, shape)),
                Op::Channels(channels) => fixed(&|x| fixed::channels(x[0], channels, shape)),
                Op::Softmax => fixed(&|x| fixed::softmax(x[0])),
                Op::MaxPool(window) => fixed(&|x| fixed::pool(x[0], window, false, shape)),
                Op::AveragePool(window) => fixed(&|x| fixed::pool(x[0], window, true, shape)),
                Op::Resize(resize) => fixed(&|x| fixed::resize(x[0], resize, shape)),
                Op::Pad(pad) => fixed(&|x| fixed::pad(x[0], pad)),
                &Op::DepthToSpace(block) => fixed(&|x| fixed::depth_to_space(x[0], block, shape)),
                &Op::Upsample { factor: [down, across] } => {
                    let [samples, height, width, channels] = input(0).dims();
                    input(0)
                        .reshape([samples * height, 1, width, 1, channels])
                        .expand([samples * height, down, width, across, channels])
                        .reshape([samples, height * down, width * across, channels])
                }
            };
            outputs.push(output);
        }
        Activations { outputs, padded }
    }

    /// Adds to `gradient` the derivative of a loss by each weight, and by each bias if `biases`,
    /// given its derivative by each output.
    pub fn backward(
        &self,
        mut activations: Activations,
        by_output: ArrayView4<f32>,
        biases: bool,
        gradient: &mut [f32],
    ) {
        let nodes = self.graph.nodes();
        // A node needs a derivative only if it, or something that it reads, has weights.
        let mut needed: Vec<bool> = Vec::with_capacity(nodes.len());
        for (id, node) in nodes.iter().enumerate() {
            needed
                .push(self.layers[id].is_some() || node.inputs.iter().any(|&input| needed[input]));
        }
        let mut pending: Vec<Option<Tensor<4>>> = vec![None; nodes.len()];
        pending[self.graph.output()] = Some(self.tensor(by_output));
        for (id, node) in nodes.iter().enumerate().rev() {
            let output = activations.outputs.pop().expect("one output for each node");
            let Some(by_node) = pending[id].take().filter(|_| needed[id]) else { continue };
            let input = activations.outputs[node.inputs[0]].clone();
            let by_inputs = match &self.layers[id] {
                Some(layer) => {
                    let padded = activations.padded[id].take();
                    if biases {
                        layer.add_bias_gradient(by_node.clone(), gradient);
                    }
                    let pass_back = needed[node.inputs[0]];
                    Vec::from_iter(layer.backward(input, padded, by_node, pass_back, gradient))
                }
                None => self.pass_back(node, input, output, by_node),
            };
            for (&input, by_input) in node.inputs.iter().zip(by_inputs) {
                pending[input] = Some(match pending[input].take() {
                    Some(earlier) => earlier + by_input,
                    None => by_input,
                });
            }
        }
    }

    /// The derivatives by the inputs of a node without weights.
    fn pass_back(
        &self,
        node: &Node,
        input: Tensor<4>,
        output: Tensor<4>,
        by_node: Tensor<4>,
    ) -> Vec<Tensor<4>> {
        let by_input = match &node.op {
            Op::Input => return Vec::new(),
            // Dense layers and plain convolutions have a `Layer`, and do not come here.
            Op::Dense { .. }
            | Op::Conv(_)
            | Op::ConvTranspose(_)
            | Op::Channels(_)
            | Op::PRelu(_)
            | Op::Clip { .. }
            | Op::Unary(_)
            | Op::Curve(_)
            | Op::Binary(_)
            | Op::Where
            | Op::Softmax
            | Op::AveragePool(_)
            | Op::Resize(_)
            | Op::Pad(_)
            | Op::DepthToSpace(_) => unreachable!("no recipe makes a node like '{}'", node.name),
            Op::Add => return vec![by_node.clone(), by_node],
            Op::Concat => {
                let sizes = node.inputs.iter().map(|&input| self.graph.shape(input).channels);
                return by_node.split_with_sizes(sizes.collect(), 3);
            }
            Op::Affine { scale, .. } => by_node * per_channel(scale, &self.device),
            &Op::LeakyRelu { slope } => {
                // Not `mask_where`, which branches on every value.
                let negative = input.lower_elem(0.0).float();
                by_node * (negative * (slope - 1.0) + 1.0)
            }
            Op::Tanh => by_node * (-(output.clone() * output) + 1.0),
            &Op::MaxPool(Window { kernel, stride, .. }) => {
                let [input, by_node] = [input, by_node].map(|x| x.permute(CHANNELS_FIRST));
                let options = MaxPoolOptions::new(kernel).with_stride(stride);
                let (_, winners) = max_pool2d_with_indices(input.clone(), options);
                max_pool2d_with_indices_backward(
                    input, kernel, stride, [0; 2], [1; 2], false, by_node, winners,
                )
                .permute(CHANNELS_LAST)
            }
            &Op::Upsample { factor: [down, across] } => {
                let [samples, height, width, channels] = input.dims();
                let copies = by_node.reshape([samples * height, down, width, across, channels]);
                copies.sum_dim(1).sum_dim(3).reshape(input.dims())
            }
        };
        vec![by_input]
    }

    /// Applies one of the [`fixed`] operators.
    fn by_arrays<'t>(
        &self,
        inputs: impl Iterator<Item = &'t Tensor<4>>,
        make: &dyn Fn(&[ArrayView4<f32>]) -> Array4<f32>,
    ) -> Tensor<4> {
        let data = Vec::from_iter(inputs.map(|input| (input.dims(), input.to_data())));
        let views = data
            .iter()
            .map(|(dims, data)| ArrayView4::from_shape(*dims, floats(data)).expect("same size"));
        let made = make(&Vec::from_iter(views));
        let dims = made.shape().to_vec();
        Tensor::from_data(TensorData::new(made.into_raw_vec_and_offset().0, dims), &self.device)
    }

    fn layer(&self, id: NodeId) -> &Layer {
        self.layers[id].as_ref().expect("every node with weights has a layer")
    }

    fn tensor(&self, array: ArrayView4<f32>) -> Tensor<4> {
        let array = array.permuted_axes(CHANNELS_LAST);
        let mut values = Array4::zeros(array.dim());
        values.assign(&array);
        let data = TensorData::new(values.into_raw_vec_and_offset().0, array.shape().to_vec());
        Tensor::from_data(data, &self.device)
    }
}

impl Layer {
    fn biased(&self, sums: Tensor<4>) -> Tensor<4> {
        match &self.biases {
            Some(biases) => sums + biases.clone(),
            None => sums,
        }
    }

    fn add_bias_gradient(&self, by_node: Tensor<4>, gradient: &mut [f32]) {
        let sums = by_node.flatten::<2>(0, 2).sum_dim(0);
        add_to(&mut gradient[self.slot.biases.clone()], floats(&sums.into_data()));
    }

    /// Adds the weights' part of the gradient, and gives the derivative by the input if that is
    /// wanted. Only a transposed convolution has no `padded` input.
    fn backward(
        &self,
        input: Tensor<4>,
        padded: Option<Tensor<4>>,
        by_node: Tensor<4>,
        pass_back: bool,
        gradient: &mut [f32],
    ) -> Option<Tensor<4>> {
        let Self { convolution, slot, .. } = self;
        let transposed = padded.is_none();
        let (fine, coarse) = match padded {
            Some(padded) => (padded, by_node),
            None => (convolution.pad(by_node), input),
        };
        let by_input = pass_back.then(|| match transposed {
            true => convolution.apply(fine.clone()),
            false => convolution.adjoint(coarse.clone()),
        });
        convolution.add_weight_gradient(fine, coarse, &mut gradient[slot.weights.clone()]);
        by_input
    }
}

fn per_channel<'a>(
    values: impl IntoIterator<Item = &'a f32>,
    device: &burn::tensor::Device,
) -> Tensor<4> {
    let values: Vec<f32> = values.into_iter().copied().collect();
    let shape = [1, 1, 1, values.len()];
    Tensor::from_data(TensorData::new(values, shape), device)
}

fn floats(data: &TensorData) -> &[f32] {
    data.as_slice().expect("every tensor here holds f32")
}

/// Adds one vector to another.
pub(crate) fn add_to(totals: &mut [f32], terms: &[f32]) {
    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
}

/// How many samples one thread takes at a time: few enough for their activations to stay in cache,
/// and enough to repay reading the weights. It depends on the graph alone, so that sums over a batch
/// have the same order on any number of threads.
pub(crate) fn samples_per_shard(graph: &Graph) -> usize {
    let widest = graph.nodes().iter().map(|node| node.shape.values()).max().unwrap_or(1);
    ((1 << 16) / widest).max(graph.parameters() >> 20).clamp(1, 256).next_power_of_two()
}
