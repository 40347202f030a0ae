//! Rewrites a graph in the operators that the engine has, as the same function.

use ndarray::Array1;

use super::chains;
use super::table::flat_beyond;
use crate::graph::{Binary, Curve, Graph, GraphError, Node, NodeId, Op, PadMode, Unary};

/// `[low, high]` for each input channel; either may be infinite.
pub(super) type Bounds = Vec<[f64; 2]>;

/// The graph, and the clip that the engine's entry applies before it.
pub(super) fn rewrite(graph: &Graph) -> Result<(Graph, Option<Bounds>), GraphError> {
    let graph = rebuilt(graph, |new, id, inputs| simplify(new, graph, id, inputs))?;
    let stated = first_nonlinear(&graph).and_then(|(id, back)| match &graph.nodes()[id].op {
        Op::Clip { low, high } => Some((id, back(&|c| [low[c].into(), high[c].into()]))),
        _ => None,
    });
    let (curves, readers) = (chains::curves(&graph), graph.readers());
    let perceptron = super::lower::is_perceptron(&graph);
    let graph = rebuilt(&graph, |new, id, inputs| {
        let Node { name, op, .. } = &graph.nodes()[id];
        let gates = |&reader: &NodeId| matches!(graph.nodes()[reader].op, Op::Binary(_));
        if stated.as_ref().is_some_and(|stated| stated.0 == id) {
            Ok(inputs(graph.nodes()[id].inputs[0]))
        } else if let Some((root, curve)) = &curves[id] {
            new.push(name, Op::Curve(curve.clone()), &[inputs(*root)])
        } else if *op == Op::Unary(Unary::Sigmoid) && perceptron && !readers[id].iter().any(gates) {
            // A perceptron's tanh is faster than a table, and the offset joins the next bias.
            new.scaled(name, inputs(graph.nodes()[id].inputs[0]), 0.5, 0.0)?;
            let tanh = new.then(name, Op::Tanh)?;
            new.scaled(name, tanh, 0.5, 0.5)
        } else {
            let inputs =
                Vec::from_iter(graph.nodes()[id].inputs.iter().map(|&input| inputs(input)));
            expand(new, name, op.clone(), &inputs)
        }
    })?;
    let clip = stated.map(|stated| stated.1).or_else(|| saturation(&graph));
    Ok((graph, clip))
}

/// A graph with each node replaced by what `replace` appends for it. That is given the new graph,
/// the old node, and where each earlier one went.
fn rebuilt(
    graph: &Graph,
    replace: impl Fn(&mut Graph, NodeId, &dyn Fn(NodeId) -> NodeId) -> Result<NodeId, GraphError>,
) -> Result<Graph, GraphError> {
    let (mut new, mut moved) = (graph.emptied(), vec![Graph::INPUT]);
    for id in 1..graph.nodes().len() {
        let made = replace(&mut new, id, &|old| moved[old])?;
        moved.push(made);
    }
    Ok(new.ending_at(moved[graph.output()]))
}

/// Joins a clip with the one before it and zero padding with the convolution after it, and spells
/// out any softmax but a final one, which the engine's exit takes.
fn simplify(
    new: &mut Graph,
    graph: &Graph,
    id: NodeId,
    moved: &dyn Fn(NodeId) -> NodeId,
) -> Result<NodeId, GraphError> {
    let Node { name, op, inputs, .. } = &graph.nodes()[id];
    let inputs = Vec::from_iter(inputs.iter().map(|&input| moved(input)));
    let source = &new.nodes()[inputs[0]];
    if *op == Op::Softmax && id != graph.output() {
        new.log_softmax(name, inputs[0])?;
        return new.then(name, Op::Unary(Unary::Exp));
    }
    if let (Some([low, high]), Some(first)) =
        (bounds(op, source.shape.channels), bounds(&source.op, source.shape.channels))
    {
        let [low, high] = first
            .map(|first| Array1::from_shape_fn(low.len(), |c| first[c].max(low[c]).min(high[c])));
        return new.push(name, Op::clip(low, high), &[source.inputs[0]]);
    }
    if let (Op::Conv(conv), Op::Pad(pad)) = (op, &source.op)
        && pad.mode == PadMode::Zeros
        && [pad.before, pad.after(new.shape(source.inputs[0]).size())]
            .as_flattened()
            .iter()
            .all(|&n| n >= 0)
    {
        let mut conv = conv.clone();
        conv.window.pad_before = [0, 1].map(|a| conv.window.pad_before[a] + pad.before[a] as usize);
        return new.push(name, Op::Conv(conv), &[source.inputs[0]]);
    }
    new.push(name, op.clone(), &inputs)
}

/// The bounds of a clip or a ReLU.
fn bounds(op: &Op, channels: usize) -> Option<[Array1<f32>; 2]> {
    if let Op::Clip { low, high } = op {
        return Some([low.clone(), high.clone()]);
    }
    (*op == RELU).then(|| [0.0, f32::INFINITY].map(|bound| Array1::from_elem(channels, bound)))
}

const RELU: Op = Op::LeakyRelu { slope: 0.0 };

/// Appends an operator, or others that do the same.
fn expand(new: &mut Graph, name: &str, op: Op, inputs: &[NodeId]) -> Result<NodeId, GraphError> {
    let (x, shape) = (inputs[0], new.shape(inputs[0]));
    let all = |value: f32| Array1::from_elem(shape.channels, value);
    let affine =
        |new: &mut Graph, x, scale, offset| new.push(name, Op::Affine { scale, offset }, &[x]);
    match op {
        Op::Unary(Unary::Abs) => new.push(name, Op::PRelu(all(-1.0)), inputs),
        Op::Unary(function) => {
            let steps = vec![(Op::Unary(function), vec![0])];
            new.push(name, Op::Curve(Curve { steps }), inputs)
        }
        Op::LeakyRelu { slope } if !(0.0..1.0).contains(&slope) => {
            expand(new, name, Op::PRelu(all(slope)), inputs)
        }
        // slope·x + (1 − slope)·relu(x)
        Op::PRelu(slopes) if slopes.iter().any(|slope| slope.abs() > 1.0) => {
            let positive = new.push(name, RELU, inputs)?;
            let terms = [
                affine(new, positive, 1.0 - &slopes, all(0.0))?,
                affine(new, x, slopes, all(0.0))?,
            ];
            new.push(name, Op::Add, &terms)
        }
        Op::Clip { low, high } => {
            match [&low, &high].map(|bound| bound.iter().all(|b| b.is_infinite())) {
                [true, true] => Ok(x),
                // bound + sign·relu(sign·(x − bound))
                [below, above] if below || above => {
                    let (sign, bound) = if above { (1.0, low) } else { (-1.0, high) };
                    affine(new, x, all(sign), -sign * &bound)?;
                    let beyond = new.then(name, RELU)?;
                    affine(new, beyond, all(sign), bound)
                }
                _ if low.iter().all(|&v| v == low[0])
                    && high.iter().all(|&v| v == high[0])
                    && low[0] < high[0] =>
                {
                    new.push(name, Op::Clip { low, high }, inputs)
                }
                // The engine's clip has one pair of bounds, so each channel's become 0 and 1.
                _ => {
                    let width = (&high - &low).mapv(|width| width.max(0.0));
                    let scale = width.mapv(|width| if width > 0.0 { width.recip() } else { 0.0 });
                    affine(new, x, scale.clone(), -&low * scale)?;
                    let unit = new.then(name, Op::Clip { low: all(0.0), high: all(1.0) })?;
                    affine(new, unit, width.clone(), high - width)
                }
            }
        }
        // max(a, b) = b + relu(a − b), and min(a, b) = a − relu(a − b).
        Op::Binary(which @ (Binary::Max | Binary::Min)) => {
            let negative = new.scaled(name, inputs[1], -1.0, 0.0)?;
            expand(new, name, Op::Add, &[x, negative])?;
            let excess = new.then(name, RELU)?;
            let terms = match which == Binary::Max {
                true => [inputs[1], excess],
                false => [x, new.scaled(name, excess, -1.0, 0.0)?],
            };
            expand(new, name, Op::Add, &terms)
        }
        Op::Binary(Binary::Div) => {
            let reciprocal = expand(new, name, Op::Unary(Unary::Reciprocal), &inputs[1..])?;
            expand(new, name, Op::Binary(Binary::Mul), &[x, reciprocal])
        }
        // Only the second source of the engine's product broadcasts.
        Op::Binary(Binary::Mul) => {
            let mut pair = [x, inputs[1]];
            pair.sort_by_key(|&node| std::cmp::Reverse(new.shape(node).values()));
            let whole = widened(new, name, pair[0], pair[1])?;
            new.push(name, op, &[whole, pair[1]])
        }
        Op::Add => {
            let terms = [widened(new, name, x, inputs[1])?, widened(new, name, inputs[1], x)?];
            new.push(name, op, &terms)
        }
        // These stay as they are, and lowering refuses those that the engine lacks.
        Op::Input
        | Op::Dense { .. }
        | Op::Conv(_)
        | Op::ConvTranspose(_)
        | Op::Affine { .. }
        | Op::Concat
        | Op::Channels(_)
        | Op::LeakyRelu { .. }
        | Op::PRelu(_)
        | Op::Tanh
        | Op::Curve(_)
        | Op::Binary(_)
        | Op::Where
        | Op::Softmax
        | Op::MaxPool(_)
        | Op::AveragePool(_)
        | Op::Upsample { .. }
        | Op::Resize(_)
        | Op::Pad(_)
        | Op::DepthToSpace(_) => new.push(name, op, inputs),
    }
}

/// A node, repeated along its axes of length 1 to the lengths of `other`.
fn widened(
    new: &mut Graph,
    name: &str,
    mut node: NodeId,
    other: NodeId,
) -> Result<NodeId, GraphError> {
    let (shape, other) = (new.shape(node), new.shape(other));
    let factor = [0, 1].map(|a| (other.size()[a] / shape.size()[a]).max(1));
    if factor != [1, 1] {
        node = new.push(name, Op::Upsample { factor }, &[node])?;
    }
    if other.channels > shape.channels {
        node = new.push(name, Op::Channels(vec![0; other.channels]), &[node])?;
    }
    Ok(node)
}

/// Takes bounds on a node's input, by channel, to bounds on the graph's.
type Back = Box<dyn Fn(&dyn Fn(usize) -> [f64; 2]) -> Bounds>;

/// The first node after the input's normalisations, if all of the input goes through it.
fn first_nonlinear(graph: &Graph) -> Option<(NodeId, Back)> {
    let (readers, channels) = (graph.readers(), graph.input_shape().channels);
    let (mut gain, mut shift, mut id) =
        (Array1::<f64>::ones(channels), Array1::<f64>::zeros(channels), Graph::INPUT);
    loop {
        [id] = readers[id][..].try_into().ok()?;
        let Op::Affine { scale, offset } = &graph.nodes()[id].op else { break };
        let scale = scale.mapv(f64::from);
        (gain, shift) = (gain * &scale, shift * &scale + offset.mapv(f64::from));
    }
    let invertible = gain.iter().all(|gain| gain.is_normal());
    let back = move |bounds: &dyn Fn(usize) -> [f64; 2]| {
        let undone = |c: usize| {
            let [a, b] = bounds(c).map(|bound| (bound - shift[c]) / gain[c]);
            [a.min(b), a.max(b)]
        };
        (0..channels).map(undone).collect()
    };
    invertible.then(|| (id, Box::new(back) as Back))
}

/// Where a function of the input, such as tanh, has become constant, so that a clip changes nothing.
fn saturation(graph: &Graph) -> Option<Bounds> {
    let (id, back) = first_nonlinear(graph)?;
    let op = Some(&graph.nodes()[id].op).filter(|op| matches!(op, Op::Tanh | Op::Curve(_)))?;
    let function = |x: f64| op.at(0, [x; 3]).unwrap_or(f64::NAN);
    let height = function(1e30).abs().max(function(-1e30).abs());
    let [low, high] = [-1.0, 1.0].map(|side| flat_beyond(&function, side, 1e-5 * height));
    let bounds = [low?, high?];
    (bounds[0] < bounds[1]).then(|| back(&|_| bounds))
}
