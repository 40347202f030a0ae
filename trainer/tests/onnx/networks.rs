//! Networks with random weights, and ways to run them.

use engine::{Engine, Kernel, Model};
use ndarray::{Array, Array1, Dimension, ShapeBuilder};
use sky::simulate::Stream;
use trainer::graph::{Conv, Graph, Layout, NodeId, Op, Shape, Window};
use trainer::reference;

pub const LEAKY: Op = Op::LeakyRelu { slope: 0.2 };
pub const RELU: Op = Op::LeakyRelu { slope: 0.0 };

pub struct Net {
    pub graph: Graph,
    /// The size of the biases of layers yet to come.
    pub biases: f64,
    stream: Stream,
}

impl Net {
    pub fn new(shape: Shape, layout: Layout, seed: u64) -> Self {
        let graph = Graph::new(shape, layout).unwrap();
        Self { graph, biases: 0.1, stream: Stream::new(seed, 0, "weights") }
    }

    pub fn draw<D: Dimension>(
        &mut self,
        shape: impl ShapeBuilder<Dim = D>,
        size: f64,
    ) -> Array<f32, D> {
        Array::from_shape_simple_fn(shape, || (size * self.stream.normal()) as f32)
    }

    pub fn then(&mut self, op: Op) -> NodeId {
        self.push(op, &[self.graph.output()])
    }

    pub fn push(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        self.graph.push(format!("step{}", self.graph.nodes().len()), op, inputs).unwrap()
    }

    /// Joins or adds an earlier node to the last one.
    pub fn merge(&mut self, op: Op, earlier: NodeId) -> NodeId {
        self.push(op, &[earlier, self.graph.output()])
    }

    pub fn dense(&mut self, outputs: usize) -> NodeId {
        let inputs = self.graph.output_shape().channels;
        let weights = self.draw((outputs, inputs), (inputs as f64).sqrt().recip());
        let bias = self.draw(outputs, self.biases);
        self.then(Op::Dense { weights, bias })
    }

    pub fn affine(&mut self) -> NodeId {
        let channels = self.graph.output_shape().channels;
        let (scale, offset) = (self.draw(channels, 1.0), self.draw(channels, 0.3));
        self.then(Op::Affine { scale, offset })
    }

    pub fn conv(&mut self, outputs: usize, kernel: usize, stride: usize) -> NodeId {
        let from = self.graph.output_shape();
        let size = (2.0 / (from.channels * kernel * kernel) as f64).sqrt();
        let weights = self.draw((outputs, from.channels, kernel, kernel), size);
        let bias = self.draw(outputs, self.biases);
        self.then(Op::conv_same(weights, bias, [stride; 2], from.size()))
    }

    pub fn up(&mut self, outputs: usize, kernel: usize) -> NodeId {
        let from = self.graph.output_shape();
        let size = (4.0 / (from.channels * kernel * kernel) as f64).sqrt();
        let weights = self.draw((from.channels, outputs, kernel, kernel), size);
        let bias = self.draw(outputs, self.biases);
        self.then(Op::conv_transpose_same(weights, bias, [2; 2], from.size()))
    }

    pub fn samples(&self, count: usize, seed: u64) -> Vec<f32> {
        let mut stream = Stream::new(seed, 0, "samples");
        (0..count * self.graph.input_shape().values()).map(|_| stream.normal() as f32).collect()
    }
}

pub fn perceptron(widths: &[usize], activation: &Op, seed: u64) -> Net {
    let mut net = Net::new(Shape::vector(widths[0]), Layout::Vector, seed);
    for &width in &widths[1..widths.len() - 1] {
        net.dense(width);
        net.then(activation.clone());
    }
    net.dense(widths[widths.len() - 1]);
    net
}

/// CENN's six levels, with fewer channels.
pub fn deep_unet(biases: f64) -> Net {
    let mut net = Net { biases, ..Net::new(Shape::new(4, 64, 64), Layout::ChannelsFirst, 1) };
    let mut skips = Vec::new();
    for (channels, kernel) in [(4, 9), (6, 9), (8, 7), (12, 7), (16, 5), (24, 3)] {
        let inputs = net.graph.output_shape().channels;
        skips.push((net.conv(channels, kernel, 2), inputs, kernel));
        net.then(LEAKY);
    }
    for (level, (skip, channels, kernel)) in skips.into_iter().rev().enumerate() {
        if level > 0 {
            net.merge(Op::Concat, skip);
        }
        net.up(channels, kernel);
        net.then(LEAKY);
    }
    net
}

/// Every operator, in the places where it does not fold.
pub fn every_operator(layout: Layout) -> Net {
    let mut net = Net::new(Shape::new(3, 12, 10), layout, 2);
    net.affine();
    let top = net.conv(5, 3, 1);
    net.then(RELU);
    net.affine();
    let mut levels = vec![net.then(Op::MaxPool(Window::tiles([2, 2], [12, 10])))];
    for slope in [0.1, -0.5, 1.5, 0.0, 0.3] {
        net.conv(3, 3, 1);
        net.affine();
        levels.push(net.then(Op::LeakyRelu { slope }));
    }
    let joined = net.push(Op::Concat, &levels);
    net.conv(20, 2, 1);
    net.merge(Op::Add, joined);
    net.dense(4);
    net.then(Op::Tanh);
    net.then(Op::Upsample { factor: [2, 2] });
    net.merge(Op::Concat, top);
    net.then(LEAKY);
    // More rows than ONNX's output padding can give, then fewer windows than fit.
    for (transposed, output) in [(true, [29, 9]), (false, [12, 4])] {
        let weights = net.draw((9, 9, 3, 2), 0.2);
        let conv = Conv::new(weights, Array1::ones(9), [2, 1], [1, 0], output);
        net.then(if transposed { Op::ConvTranspose(conv) } else { Op::Conv(conv) });
    }
    net.dense(2);
    net
}

pub fn float(graph: &Graph, inputs: &[f32]) -> Vec<f32> {
    let outputs =
        reference::forward(graph, graph.input_layout.samples(graph.input_shape(), inputs));
    graph.output_layout.flatten(outputs.view())
}

/// The engine's outputs, after the model has passed its self-test.
pub fn integer(file: &[u8], inputs: &[f32]) -> Vec<f32> {
    let model = Model::load(file).unwrap();
    let (from, to) = (model.input().values(), model.output().values());
    let mut packed = vec![0; Engine::packed_bytes(&model, Kernel::fastest())];
    let engine = Engine::new(model, Kernel::fastest(), &mut packed).unwrap();
    let mut arena = vec![0; engine.arena_bytes()];
    let mut outputs = vec![0.0; inputs.len() / from * to];
    let digest = engine.test_digest(&mut vec![0.0; from], &mut outputs[..to], &mut arena).unwrap();
    engine.model().check_test(digest).unwrap();
    assert!(outputs[0].is_finite(), "the self-test is out of range");
    engine.run(inputs, &mut outputs, &mut arena).unwrap();
    outputs
}

/// NaN if any value is missing.
pub fn relative_rms(found: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let errors: f64 = found.iter().zip(expected).map(|(&a, &b)| f64::from(a - b).powi(2)).sum();
    (errors / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()).sqrt()
}
