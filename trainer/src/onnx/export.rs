//! Writes a graph as ONNX, with a batch of any length.

use ndarray::{Array4, ArrayRef, Dimension as Rank, s};
use onnx_rs::ast::{self, AttributeType, DataType, Dimension, TensorProto};

use crate::graph::{Conv, Graph, Layout, Node, Op, Shape};

/// Old enough for every current runtime.
const OPSET: i64 = 13;
const IR_VERSION: i64 = 7;

/// The bytes of an ONNX file whose input is named `input` and whose output is named `output`.
pub fn export(graph: &Graph) -> Vec<u8> {
    let flat = graph.input_layout == Layout::Vector
        && graph.output_layout == Layout::Vector
        && graph.nodes().iter().all(|node| {
            node.shape.size() == [1, 1] && !matches!(node.op, Op::Conv(_) | Op::ConvTranspose(_))
        });
    let mut file = Writer { flat, steps: Vec::new(), constants: Vec::new() };

    let input = vec!["input".to_owned()];
    let first = match graph.input_layout {
        Layout::ChannelsLast => file.step("to_nchw", "Transpose", input, permute([0, 3, 1, 2])),
        Layout::Vector if !flat => {
            let Shape { channels, height, width } = graph.input_shape();
            let inputs = [input, vec![file.integers(&[0, channels, height, width])]].concat();
            file.step("to_nchw", "Reshape", inputs, Vec::new())
        }
        _ => "input".to_owned(),
    };
    let mut names = vec![first];
    for node in &graph.nodes()[1..] {
        let inputs = node.inputs.iter().map(|&id| names[id].clone()).collect();
        names.push(file.node(node, inputs, graph.shape(node.inputs[0])));
    }
    let last = names.split_off(graph.output());
    match graph.output_layout {
        Layout::ChannelsLast => file.step("to_nhwc", "Transpose", last, permute([0, 2, 3, 1])),
        Layout::Vector if !flat => file.step("to_vector", "Flatten", last, Vec::new()),
        _ if file.steps.is_empty() => file.step("copy", "Identity", last, Vec::new()),
        _ => String::new(),
    };
    if let Some(step) = file.steps.last_mut() {
        step.output = "output".to_owned();
    }
    file.encode(graph)
}

type Attributes = Vec<ast::Attribute<'static>>;

struct Step {
    name: String,
    op: &'static str,
    inputs: Vec<String>,
    output: String,
    attributes: Attributes,
}

struct Constant {
    name: String,
    dims: Vec<i64>,
    kind: DataType,
    bytes: Vec<u8>,
}

/// Owns the text and bytes that the encoder borrows.
struct Writer {
    /// Whether tensors are `[batch, channels]`; otherwise they are channels first.
    flat: bool,
    steps: Vec<Step>,
    constants: Vec<Constant>,
}

impl Writer {
    fn node(&mut self, node: &Node, mut inputs: Vec<String>, from: Shape) -> String {
        let (op, attributes) = match &node.op {
            Op::Input => ("Identity", Vec::new()),
            Op::Dense { weights, bias } => {
                let kernel: &[usize] = if self.flat { &[] } else { &[1, 1] };
                inputs.extend([self.floats(weights, kernel), self.floats(bias, &[])]);
                if self.flat { ("Gemm", vec![int("transB", 1)]) } else { ("Conv", Vec::new()) }
            }
            Op::Conv(conv) => return self.conv(&node.name, conv, inputs, from),
            Op::ConvTranspose(conv) => return self.transposed(&node.name, conv, inputs, from),
            Op::Affine { scale, offset } => {
                let spread: &[usize] = if self.flat { &[] } else { &[1, 1] };
                inputs.push(self.floats(scale, spread));
                let scaled = self.step(&node.name, "Mul", inputs, Vec::new());
                inputs = vec![scaled, self.floats(offset, spread)];
                ("Add", Vec::new())
            }
            Op::Concat => ("Concat", vec![int("axis", 1)]),
            Op::Add => ("Add", Vec::new()),
            Op::LeakyRelu { slope } if *slope == 0.0 => ("Relu", Vec::new()),
            &Op::LeakyRelu { slope } => (
                "LeakyRelu",
                vec![ast::Attribute { f: slope, ..named("alpha", AttributeType::Float) }],
            ),
            Op::Tanh => ("Tanh", Vec::new()),
            Op::MaxPool { .. } | Op::Upsample { .. } if self.flat => ("Identity", Vec::new()),
            Op::MaxPool { kernel, stride } => {
                ("MaxPool", vec![ints("kernel_shape", kernel), ints("strides", stride)])
            }
            Op::Upsample { factor } => {
                let scales = ndarray::arr1(&[1.0, 1.0, factor[0] as f32, factor[1] as f32]);
                inputs.extend([String::new(), self.floats(&scales, &[])]);
                let attributes = vec![
                    text("coordinate_transformation_mode", "asymmetric"),
                    text("nearest_mode", "floor"),
                ];
                ("Resize", attributes)
            }
        };
        self.step(&node.name, op, inputs, attributes)
    }

    fn conv(&mut self, name: &str, conv: &Conv, mut inputs: Vec<String>, from: Shape) -> String {
        let (kernel, before) = (conv.kernel(), conv.pad_before);
        let reach = [0, 1].map(|a| (conv.output[a] - 1) * conv.stride[a] + kernel[a]);
        let padded = [0, 1].map(|a| before[a] + from.size()[a]);
        let after = [0, 1].map(|a| reach[a].saturating_sub(padded[a]));
        inputs.extend([self.floats(&conv.weights, &[]), self.floats(&conv.bias, &[])]);
        let attributes = vec![
            ints("kernel_shape", &kernel),
            ints("strides", &conv.stride),
            ints("pads", &[before, after].concat()),
        ];
        let whole = self.step(name, "Conv", inputs, attributes);
        if (0..2).all(|a| padded[a] < reach[a] + conv.stride[a]) {
            return whole;
        }
        // ONNX has no negative padding, so the surplus windows are computed and dropped.
        let [starts, ends, axes] = [[0, 0], conv.output, [2, 3]].map(|pair| self.integers(&pair));
        self.step(name, "Slice", vec![whole, starts, ends, axes], Vec::new())
    }

    fn transposed(
        &mut self,
        name: &str,
        conv: &Conv,
        mut inputs: Vec<String>,
        from: Shape,
    ) -> String {
        let (taps, before) = (conv.kernel(), conv.pad_before);
        let reach = [0, 1].map(|a| (from.size()[a] - 1) * conv.stride[a] + taps[a]);
        let end = [0, 1].map(|a| before[a] + conv.output[a]);
        let after = [0, 1].map(|a| reach[a].saturating_sub(end[a]));
        let beyond = [0, 1].map(|a| end[a].saturating_sub(reach[a]));
        // Output padding must stay below the stride; taps of zero reach the rest of the way.
        let extra = [0, 1].map(|a| beyond[a].min(conv.stride[a] - 1));
        let kernel = [0, 1].map(|a| taps[a] + beyond[a] - extra[a]);
        let (channels, filters, ..) = conv.weights.dim();
        let mut weights = Array4::zeros((channels, filters, kernel[0], kernel[1]));
        weights.slice_mut(s![.., .., ..taps[0], ..taps[1]]).assign(&conv.weights);
        inputs.extend([self.floats(&weights, &[]), self.floats(&conv.bias, &[])]);
        let attributes = vec![
            ints("kernel_shape", &kernel),
            ints("strides", &conv.stride),
            ints("pads", &[before, after].concat()),
            ints("output_padding", &extra),
        ];
        self.step(name, "ConvTranspose", inputs, attributes)
    }

    fn step(
        &mut self,
        name: &str,
        op: &'static str,
        inputs: Vec<String>,
        attributes: Attributes,
    ) -> String {
        // Runtimes refuse two nodes of one name.
        let output = format!("{name}:{}", self.steps.len());
        let taken = self.steps.iter().any(|step| step.name == name);
        let name = if taken { output.clone() } else { name.to_owned() };
        self.steps.push(Step { name, op, inputs, output: output.clone(), attributes });
        output
    }

    fn floats<D: Rank>(&mut self, values: &ArrayRef<f32, D>, more_dims: &[usize]) -> String {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.constant(&[values.shape(), more_dims].concat(), DataType::Float, bytes)
    }

    fn integers(&mut self, values: &[usize]) -> String {
        let bytes = values.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect();
        self.constant(&[values.len()], DataType::Int64, bytes)
    }

    fn constant(&mut self, dims: &[usize], kind: DataType, bytes: Vec<u8>) -> String {
        let name = format!("constant{}", self.constants.len());
        self.constants.push(Constant { name: name.clone(), dims: signed(dims), kind, bytes });
        name
    }

    fn encode(&self, graph: &Graph) -> Vec<u8> {
        let nodes = self.steps.iter().map(|step| ast::Node {
            name: &step.name,
            op_type: step.op.into(),
            input: step.inputs.iter().map(String::as_str).collect(),
            output: vec![&step.output],
            attribute: step.attributes.clone(),
            ..Default::default()
        });
        let constants = self.constants.iter().map(|constant| {
            TensorProto::from_raw(
                &constant.name,
                constant.dims.clone(),
                constant.kind,
                &constant.bytes,
            )
        });
        onnx_rs::encode(&ast::Model {
            ir_version: IR_VERSION,
            producer_name: "skysieve",
            opset_import: vec![ast::OperatorSetId { domain: "", version: OPSET }],
            graph: Some(ast::Graph {
                name: "network",
                node: nodes.collect(),
                initializer: constants.collect(),
                input: vec![port("input", &graph.input_layout.dims(graph.input_shape()))],
                output: vec![port("output", &graph.output_layout.dims(graph.output_shape()))],
                ..Default::default()
            }),
            ..Default::default()
        })
    }
}

fn port(name: &'static str, sample: &[usize]) -> ast::ValueInfo<'static> {
    let dims = [Dimension::Param("batch")]
        .into_iter()
        .chain(signed(sample).into_iter().map(Dimension::Value));
    let dim = dims.map(|value| ast::TensorShapeDimension { value, denotation: "" }).collect();
    let tensor =
        ast::TensorTypeProto { elem_type: DataType::Float, shape: Some(ast::TensorShape { dim }) };
    let kind = ast::TypeProto { value: Some(ast::TypeValue::Tensor(tensor)), denotation: "" };
    ast::ValueInfo { name, r#type: Some(kind), ..Default::default() }
}

fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

fn named(name: &'static str, kind: AttributeType) -> ast::Attribute<'static> {
    ast::Attribute { name, r#type: kind, ..Default::default() }
}

fn int(name: &'static str, value: i64) -> ast::Attribute<'static> {
    ast::Attribute { i: value, ..named(name, AttributeType::Int) }
}

fn ints(name: &'static str, values: &[usize]) -> ast::Attribute<'static> {
    ast::Attribute { ints: signed(values), ..named(name, AttributeType::Ints) }
}

fn text(name: &'static str, value: &'static str) -> ast::Attribute<'static> {
    ast::Attribute { s: value.as_bytes(), ..named(name, AttributeType::String) }
}

fn permute(axes: [usize; 4]) -> Attributes {
    vec![ints("perm", &axes)]
}
