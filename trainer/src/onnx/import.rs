//! Walks an ONNX graph, folding constants and appending the rest to a [`Graph`].

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use ndarray::arr0;

use super::call::{Call, Value, product};
use super::constant::{self, Constant};
use super::flow::Flow;
use super::proto::{self, DataType};
use super::{MAX_AXIS, MAX_CONSTANT_VALUES, OnnxFile, Outcome};
use crate::graph::{Graph, GraphError, NodeId, Op};

/// The most values in a tensor of the file, over its whole batch.
const MAX_FLOW_VALUES: usize = 1 << 56;

/// The graph so far. Nodes that turn out not to be needed are dropped at the end.
pub(super) struct Builder {
    pub graph: Graph,
    /// The length of the batch in the file's shapes.
    pub batch: usize,
    /// The name of the ONNX node being read.
    pub name: String,
    /// How many nodes have been read.
    pub read: usize,
    /// How often values had to move between pixels and channels, which a wrong guess at the input's
    /// axes makes them do.
    pub rearrangements: usize,
    /// The values in weights and constants so far.
    held: usize,
}

impl Builder {
    pub fn new(graph: Graph, batch: usize) -> Self {
        Self { graph, batch, name: String::new(), read: 0, rearrangements: 0, held: 0 }
    }

    pub fn push(&mut self, op: Op, inputs: &[NodeId]) -> Outcome<NodeId> {
        self.spend(op.parameters())?;
        let node = self.graph.push(self.name.clone(), op, inputs)?;
        self.check(node).map(|()| node)
    }

    /// Refuses a length for which later nodes would make huge arrays.
    pub fn check(&self, node: NodeId) -> Outcome<()> {
        let shape = self.graph.shape(node);
        if shape.channels.max(shape.height).max(shape.width) > MAX_AXIS {
            return Err(format!("its result has {shape}; the limit is {MAX_AXIS} along each axis"));
        }
        Ok(())
    }

    /// A small file can ask for many large arrays, so their sum is limited too.
    pub fn spend(&mut self, values: usize) -> Outcome<()> {
        self.held = self.held.saturating_add(values);
        if self.held > MAX_CONSTANT_VALUES {
            return Err(format!(
                "with it, weights and constants exceed {MAX_CONSTANT_VALUES} values"
            ));
        }
        Ok(())
    }

    /// An error of the node being read.
    pub fn blame(&self, cause: String) -> GraphError {
        GraphError { node: self.name.clone(), cause }
    }
}

/// One pass over a file.
pub(super) struct Walk<'a> {
    pub builder: Builder,
    file: &'a OnnxFile,
    /// The names on which the outputs depend.
    needed: HashSet<&'a str>,
    weights: HashMap<&'a str, &'a proto::Tensor>,
    values: HashMap<&'a str, Value>,
}

impl<'a> Walk<'a> {
    pub fn new(
        file: &'a OnnxFile,
        builder: Builder,
        input: (&'a str, Flow),
        outputs: &[&'a str],
    ) -> Self {
        let mut needed = HashSet::from_iter(outputs.iter().copied());
        for node in file.graph.all_nodes().into_iter().rev() {
            if node.output.iter().any(|name| needed.contains(name.as_str())) {
                needed
                    .extend(node.input.iter().filter(|name| !name.is_empty()).map(String::as_str));
                needed.extend(
                    node.branches()
                        .flat_map(|branch| &branch.output)
                        .map(|port| port.name.as_str()),
                );
            }
        }
        let values = HashMap::from([(input.0, Value::Flow(input.1))]);
        Self { builder, file, needed, weights: HashMap::new(), values }
    }

    /// Reads the needed nodes of the file's graph, or of a branch in it.
    pub fn run(&mut self, graph: &'a proto::Graph) -> Outcome<()> {
        self.weights.extend(graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)));
        for node in &graph.node {
            self.builder.read += 1;
            for (output, name) in node.output.iter().enumerate() {
                if self.needed.contains(name.as_str()) {
                    self.builder.name.clone_from(if node.name.is_empty() {
                        name
                    } else {
                        &node.name
                    });
                    let value = self.evaluate(node, output)?;
                    self.values.insert(name, value);
                }
            }
        }
        Ok(())
    }

    /// What a name stands for.
    pub fn value(&mut self, name: &'a str) -> Outcome<Value> {
        if let Some(value) = self.values.get(name) {
            return Ok(value.clone());
        }
        let tensor = self
            .weights
            .get(name)
            .ok_or_else(|| format!("nothing before it makes its input '{name}'"))?;
        let value = Value::Constant(Rc::new(tensor.read(self.file.folder.as_deref())?));
        self.values.insert(name, value.clone());
        self.builder.spend(product(&value.dims()) / 4).map(|()| value)
    }

    fn evaluate(&mut self, node: &'a proto::Node, output: usize) -> Outcome<Value> {
        let inputs =
            node.input.iter().map(|name| (!name.is_empty()).then(|| self.value(name)).transpose());
        let call =
            Call { node, inputs: inputs.collect::<Outcome<_>>()?, output, opset: self.file.opset };
        if !matches!(&*node.domain, "" | "ai.onnx" | "ai.onnx.ml") {
            return Err(format!(
                "the operator {}.{} is not supported; export with standard operators, and inline \
                 any functions with onnx.inliner",
                node.domain,
                call.op()
            ));
        }
        // A classifier's scores follow its label.
        let first = usize::from(call.op() == "LinearClassifier");
        if output != first && !matches!(call.op(), "Split" | "If") {
            return Err(format!(
                "output {output} of {} is not supported; use only its values",
                call.op()
            ));
        }
        let constant = match call.op() {
            "Constant" => Constant::literal(&call, self.file.folder.as_deref())?,
            "Shape" => shape_of(&call)?,
            "Size" => Constant {
                values: arr0(product(&call.value(0)?.dims()) as f64).into_dyn(),
                kind: DataType::Int64,
            },
            "If" => return self.branch(&call),
            "CastLike" if call.constant(0).is_ok() => constant::fold(&call)?,
            _ if call.inputs.iter().flatten().any(|input| input.flow().is_some()) => {
                let flow = self.builder.operator(&call)?;
                if product(&flow.dims()) > MAX_FLOW_VALUES {
                    return Err(format!("its result has more than {MAX_FLOW_VALUES} values"));
                }
                self.builder.spend(self.builder.graph.shape(flow.node).channels)?;
                return Ok(Value::Flow(flow));
            }
            _ => constant::fold(&call)?,
        };
        self.builder.spend(constant.values.len())?;
        Ok(Value::Constant(Rc::new(constant)))
    }

    /// An If on a shape, as PyTorch writes around `squeeze` when a length is open.
    fn branch(&mut self, call: &Call<'a>) -> Outcome<Value> {
        let by_data = |_| "it is an If that depends on the data; compute both sides and blend them";
        let taken = call.number(0, "").map_err(by_data)?.is_some_and(|test| test != 0.0);
        let branch = call.attribute(if taken { "then_branch" } else { "else_branch" });
        let branch = branch.and_then(|branch| branch.g.as_deref()).ok_or("it lacks a branch")?;
        let name = &branch.output.get(call.output).ok_or("its branch lacks an output")?.name;
        if !self.values.contains_key(name.as_str()) {
            self.run(branch)?;
        }
        self.value(name)
    }
}

fn shape_of(call: &Call) -> Outcome<Constant> {
    let dims = call.value(0)?.dims();
    let rank = dims.len() as i64;
    let [start, end] = [call.int("start", 0), call.int("end", rank)]
        .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
    Ok(Constant::list(dims[start.min(end)..end].iter().map(|&dim| dim as f64), DataType::Int64))
}
