//! Walks an ONNX graph, folding constants and appending the rest to a [`Graph`].

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use onnx_rs::ast::{self, Dimension};

use super::call::{Call, Value};
use super::constant::{self, Constant, is_float};
use super::flow::{Axis, Flow};
use super::{MAX_CONSTANT_VALUES, MAX_NODES, OnnxError, Outcome};
use crate::graph::{Graph, GraphError, Layout, NodeId, Op, Shape};

/// Stands for the batch's length in shape arithmetic: a prime that no other axis is likely to have.
const OPEN_BATCH: usize = 7919;

pub(super) fn import(
    bytes: &[u8],
    folder: Option<&Path>,
    sample: Option<&[usize]>,
) -> Result<Graph, OnnxError> {
    let model = onnx_rs::parse(bytes).map_err(|error| OnnxError::Damaged(error.to_string()))?;
    let damaged = |cause: &str| OnnxError::Damaged(cause.to_owned());
    let graph = model.graph.as_ref().ok_or_else(|| damaged("it holds no graph"))?;
    let opset = model.opset_import.iter().find(|set| matches!(set.domain, "" | "ai.onnx"));
    let opset = opset.ok_or_else(|| damaged("it names no operator set"))?.version;
    if opset < 7 {
        return Err(unsupported(format!(
            "it uses operator set {opset}; export it with 7 or later"
        )));
    }
    if graph.node.len() > MAX_NODES {
        return Err(unsupported(format!(
            "it has {} nodes; the limit is {MAX_NODES}",
            graph.node.len()
        )));
    }
    let weights: HashMap<_, _> =
        graph.initializer.iter().map(|tensor| (tensor.name(), tensor)).collect();
    let inputs: Vec<_> =
        graph.input.iter().filter(|input| !weights.contains_key(input.name)).collect();
    let ([input], [output]) = (&inputs[..], &graph.output[..]) else {
        let inputs: Vec<_> = inputs.iter().map(|input| input.name).collect();
        let outputs: Vec<_> = graph.output.iter().map(|output| output.name).collect();
        let cause = format!(
            "it takes {inputs:?} and gives {outputs:?}; export it with one input and one output"
        );
        return Err(unsupported(cause));
    };
    let file = File { graph, weights, input: input.name, output: output.name, opset, folder };

    // Nothing in the file says where the channels are, so the operators must tell: the reading that
    // fits is right, and if neither does, the one that got further has the better message.
    match input_dims(input, sample).map_err(unsupported)?[..] {
        [batch, channels] => file.walk(Shape::vector(channels), Layout::Vector, batch),
        [batch, a, b, c] => {
            file.walk(Shape::new(a, b, c), Layout::ChannelsFirst, batch).or_else(|first| {
                let last = file.walk(Shape::new(c, a, b), Layout::ChannelsLast, batch);
                last.map_err(|last| if last.after > first.after { last } else { first })
            })
        }
        ref dims => {
            let cause = format!(
                "its input has {} axes; an MLP's has 2 and a U-Net's 4, batch first",
                dims.len()
            );
            return Err(unsupported(cause));
        }
    }
    .map_err(|failure| failure.error.into())
}

fn unsupported(cause: String) -> OnnxError {
    OnnxError::Unsupported(cause)
}

fn input_dims(input: &ast::ValueInfo, sample: Option<&[usize]>) -> Outcome<Vec<usize>> {
    let kind = input.tensor_elem_type().unwrap_or_default();
    if !is_float(kind as i64) {
        return Err(format!("its input holds {kind:?}; export the network in float32"));
    }
    let stated = |dim: &ast::TensorShapeDimension| match dim.value {
        Dimension::Value(length @ 1..=0xffff_ffff) => Some(length as usize),
        _ => None,
    };
    let stated: Vec<Option<usize>> = match input.tensor_shape() {
        Some(shape) => shape.dim.iter().map(stated).collect(),
        None => vec![None; sample.map_or(1, <[_]>::len) + 1],
    };
    let sample = sample.filter(|sample| sample.len() + 1 == stated.len());
    let open = |at: usize| if at == 0 { Some(OPEN_BATCH) } else { Some(sample?[at - 1]) };
    let dims: Option<_> =
        stated.iter().enumerate().map(|(at, dim)| dim.or_else(|| open(at))).collect();
    dims.ok_or_else(|| {
        format!("its input's size is open; give samples in an array of {} axes", stated.len())
    })
}

struct File<'a> {
    graph: &'a ast::Graph<'a>,
    weights: HashMap<&'a str, &'a ast::TensorProto<'a>>,
    input: &'a str,
    output: &'a str,
    opset: i64,
    folder: Option<&'a Path>,
}

struct Failure {
    /// How many nodes were read before it.
    after: usize,
    error: GraphError,
}

impl<'a> File<'a> {
    fn walk(&self, shape: Shape, layout: Layout, batch: usize) -> Result<Graph, Failure> {
        let graph = Graph::new(shape, layout).map_err(|error| Failure { after: 0, error })?;
        let mut builder =
            Builder { graph, name: String::new(), parameters: 0, paddings: HashMap::new() };
        let input = Flow::new(Graph::INPUT, shape, layout, batch).bounded().map_err(|cause| {
            Failure { after: 0, error: GraphError { node: self.input.to_owned(), cause } }
        })?;
        let mut values = HashMap::from([(self.input, Value::Flow(input))]);
        let needed = self.needed();
        let mut held = 0;
        for (after, node) in self.graph.node.iter().enumerate() {
            for (output, &name) in
                node.output.iter().enumerate().filter(|(_, name)| needed.contains(*name))
            {
                builder.name = if node.name.is_empty() { name } else { node.name }.to_owned();
                let value = self.evaluate(node, output, &values, &mut builder).and_then(|value| {
                    if let Value::Constant(constant) = &value {
                        held += constant.values.len();
                    }
                    within_limit(held + builder.parameters).map(|()| value)
                });
                let failure = |cause| Failure {
                    after,
                    error: GraphError { node: builder.name.clone(), cause },
                };
                values.insert(name, value.map_err(failure)?);
            }
        }
        let graph = match values.get(self.output) {
            Some(Value::Flow(flow)) => builder.finish(flow),
            _ => Err("the output does not depend on the input".to_owned()),
        };
        let node = self.output.to_owned();
        graph.map_err(|cause| Failure { after: usize::MAX, error: GraphError { node, cause } })
    }

    /// The names on which the output depends.
    fn needed(&self) -> HashSet<&'a str> {
        let mut needed = HashSet::from([self.output]);
        for node in self.graph.node.iter().rev() {
            if node.output.iter().any(|name| needed.contains(name)) {
                needed.extend(node.input.iter().filter(|name| !name.is_empty()));
            }
        }
        needed
    }

    fn evaluate(
        &self,
        node: &ast::Node,
        output: usize,
        values: &HashMap<&str, Value>,
        builder: &mut Builder,
    ) -> Outcome<Value> {
        let resolve = |&name: &&str| match (values.get(name), self.weights.get(name)) {
            _ if name.is_empty() => Ok(None),
            (Some(value), _) => Ok(Some(value.clone())),
            (_, Some(tensor)) => {
                Ok(Some(Value::Constant(Rc::new(Constant::read(tensor, self.folder)?))))
            }
            _ => Err(format!("nothing before it makes its input '{name}'")),
        };
        let inputs = node.input.iter().map(resolve).collect::<Outcome<_>>()?;
        let call = Call { node, inputs, output, opset: self.opset };
        if !matches!(node.domain, "" | "ai.onnx" | "ai.onnx.ml") {
            return Err(format!("the operator {}.{} is not supported", node.domain, call.op()));
        }
        if output > 0 && call.op() != "Split" {
            return Err(format!("only the first output of {} is supported", call.op()));
        }
        let constant = match call.op() {
            "Constant" => Constant::literal(&call, self.folder)?,
            "Shape" => shape_of(&call)?,
            "CastLike" if call.constant(0).is_ok() => constant::fold(&call)?,
            _ if call.inputs.iter().any(|input| matches!(input, Some(Value::Flow(_)))) => {
                return builder.operator(&call)?.bounded().map(Value::Flow);
            }
            _ => constant::fold(&call)?,
        };
        Ok(Value::Constant(Rc::new(constant)))
    }
}

/// A small file can ask for many large arrays, so their sum is limited too.
fn within_limit(values: usize) -> Outcome<()> {
    if values > MAX_CONSTANT_VALUES {
        return Err(format!("with it, weights and constants exceed {MAX_CONSTANT_VALUES} values"));
    }
    Ok(())
}

fn shape_of(call: &Call) -> Outcome<Constant> {
    let dims = call.value(0)?.dims();
    let rank = dims.len() as i64;
    let [start, end] = [call.int("start", 0), call.int("end", rank)]
        .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
    Ok(Constant::list(dims[start.min(end)..end].iter().map(|&dim| dim as f64), true))
}

/// The graph so far. Nodes that turn out not to be needed are dropped at the end.
pub(super) struct Builder {
    pub graph: Graph,
    /// The name of the ONNX node being read.
    name: String,
    /// The weights and biases so far.
    parameters: usize,
    /// For each node that only pads with zeros, the rows and columns that it puts first.
    pub paddings: HashMap<NodeId, [usize; 2]>,
}

impl Builder {
    pub fn push(&mut self, op: Op, inputs: &[NodeId]) -> Outcome<NodeId> {
        self.parameters += op.parameters();
        within_limit(self.parameters)?;
        self.graph.push(self.name.clone(), op, inputs).map_err(|error| error.cause)
    }

    fn operator(&mut self, call: &Call) -> Outcome<Flow> {
        match call.op() {
            "Identity" | "CastLike" => call.flow(0).cloned(),
            "Dropout" if call.number(2, "")?.unwrap_or(0.0) == 0.0 => call.flow(0).cloned(),
            "Dropout" => Err("it is in training mode; export the network for inference".to_owned()),
            "Cast" if is_float(call.int("to", 0)) => call.flow(0).cloned(),
            "Cast" => Err("it casts to a type other than float32 or float64".to_owned()),
            "Gemm" | "MatMul" => self.dense(call),
            "Add" | "Sub" | "Mul" | "Div" | "Sum" => self.arithmetic(call),
            "Neg" | "BatchNormalization" | "Scaler" => self.normalisation(call),
            "Relu" | "LeakyRelu" | "PRelu" | "Clip" | "Max" | "Tanh" | "Sigmoid" => {
                self.activation(call)
            }
            "Conv" => self.conv(call),
            "ConvTranspose" => self.conv_transpose(call),
            "MaxPool" | "AveragePool" => self.pool(call),
            "Resize" | "Upsample" => self.resize(call),
            "Pad" => self.pad(call),
            "Transpose" => super::rearrange::transpose(call),
            "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => self.reshape(call),
            "Tile" | "Expand" => super::rearrange::repeat(call),
            "Concat" => self.concat(call),
            "Slice" | "Split" | "Gather" => self.pick(call),
            op => Err(format!(
                "the operator {op} is not supported; docs/onnx.md lists those that are"
            )),
        }
    }

    fn finish(&self, output: &Flow) -> Outcome<Graph> {
        let shape = self.graph.shape(output.node);
        let axes = |layout| Flow::new(output.node, shape, layout, output.length(Axis::Batch)).axes;
        let order = |axes: &[Axis]| -> Vec<Axis> {
            axes.iter().copied().filter(|&axis| axis != Axis::Unit).collect()
        };
        let layouts =
            [self.graph.input_layout, Layout::Vector, Layout::ChannelsFirst, Layout::ChannelsLast];
        let exact = layouts.into_iter().find(|&layout| axes(layout) == output.axes);
        let similar =
            layouts.into_iter().find(|&layout| order(&axes(layout)) == order(&output.axes));
        let mut graph = self.graph.ending_at(output.node);
        graph.output_layout = exact.or(similar).ok_or_else(|| {
            format!(
                "the output's axes are {:?}; put the batch first, and channels next or last",
                output.axes
            )
        })?;
        Ok(graph)
    }
}
