//! Rewrites a graph as the engine's layers, folding into them whatever is linear.

use engine::format::{Activation, MAX_SOURCES};
use ndarray::{Array1, Array2, Array4, Axis, s};

use super::form::{Form, TensorId};
use super::program::{Filter, Program, SLOPE_ONE, Stage, StageOp};
use crate::graph::{Conv, Graph, Node, NodeId, Op, Shape};

/// Whether the network is a perceptron, for which the engine's ends can mix channels in floats.
pub(super) fn is_perceptron(graph: &Graph) -> bool {
    let windowed = |op: &Op| {
        matches!(op, Op::Conv(_) | Op::ConvTranspose(_) | Op::MaxPool { .. } | Op::Upsample { .. })
    };
    graph.input_shape().size() == [1, 1] && !graph.nodes().iter().any(|node| windowed(&node.op))
}

pub(super) fn lower(graph: &Graph) -> Program {
    let perceptron = is_perceptron(graph);
    let input = graph.input_shape();
    let centre = if perceptron { Array1::zeros(input.channels) } else { own_centre(graph) };
    let mut first = Form::of(0, input.channels);
    first.rows.iter_mut().zip(&centre).for_each(|(row, &centre)| row.offset = centre);
    let mut readers = vec![0; graph.nodes().len()];
    graph.nodes().iter().flat_map(|node| &node.inputs).for_each(|&input| readers[input] += 1);

    let program = Program {
        centre,
        mix: None,
        input,
        stages: Vec::new(),
        scale: Array1::zeros(0),
        offset: Array1::zeros(0),
        bypass: None,
    };
    let mut lowering = Lowering { program, perceptron, forms: vec![first], name: "input" };
    // For each node, the stage that computes it for one reader, who may still change that stage.
    let mut open = vec![None];
    for (id, node) in graph.nodes().iter().enumerate().skip(1) {
        lowering.name = &node.name;
        let (form, stage) = lowering.node(node, graph.shape(node.inputs[0]), open[node.inputs[0]]);
        lowering.forms.push(form);
        open.push(stage.filter(|_| readers[id] == 1));
    }
    lowering.finish(graph.output())
}

/// The input value that the graph's own normalisation turns into zero. Taken off at the entry, it
/// leaves zero padding as it is and the integers free for the signal.
fn own_centre(graph: &Graph) -> Array1<f64> {
    let channels = graph.input_shape().channels;
    let (mut centre, mut gain, mut last) =
        (Array1::zeros(channels), Array1::ones(channels), Graph::INPUT);
    for (id, node) in graph.nodes().iter().enumerate() {
        if let Op::Affine { scale, offset } = &node.op
            && node.inputs == [last]
            && scale.iter().all(|scale| scale.is_normal())
        {
            gain *= &scale.mapv(f64::from);
            centre -= &(offset.mapv(f64::from) / &gain);
            last = id;
        }
    }
    centre
}

struct Lowering<'a> {
    program: Program,
    perceptron: bool,
    forms: Vec<Form>,
    /// The node being lowered.
    name: &'a str,
}

impl Lowering<'_> {
    /// The node's form, and the stage whose unactivated result it is.
    fn node(&mut self, node: &Node, from: Shape, open: Option<usize>) -> (Form, Option<usize>) {
        let input = node.inputs[0];
        let form = match &node.op {
            Op::Input => self.forms[input].clone(),
            Op::Concat => Form::joined(node.inputs.iter().map(|&input| &self.forms[input])),
            Op::Add => self.forms[input].plus(&self.forms[node.inputs[1]], [1.0, 1.0]),
            Op::Dense { weights, bias } => {
                // A residual stream is computed once, and not again for each block that reads it.
                let hidden = |tensor| tensor > 0 || !self.perceptron;
                let sums_tensors = self.forms[input].rows.iter().any(|row| {
                    let mut tensors =
                        row.terms.iter().map(|term| term.0.0).filter(|&tensor| hidden(tensor));
                    tensors.next().is_some_and(|first| tensors.any(|other| other != first))
                });
                self.settle_if(sums_tensors, input).dense(weights, bias)
            }
            Op::Affine { scale, offset } => {
                if let Some(stage) = open
                    && let StageOp::Filter(filter) = &mut self.program.stages[stage].op
                {
                    for (c, mut weights) in filter.weights.outer_iter_mut().enumerate() {
                        weights *= f64::from(scale[c]);
                        filter.bias[c] =
                            filter.bias[c] * f64::from(scale[c]) + f64::from(offset[c]);
                    }
                    return (self.forms[input].clone(), open);
                }
                self.forms[input].affine(scale, offset)
            }
            Op::Conv(conv) | Op::ConvTranspose(conv) => {
                let tensor = self.conv(node, conv, from);
                return (self.whole(tensor), Some(tensor - 1));
            }
            Op::Tanh => self.activate(input, Activation::Tanh, open),
            &Op::LeakyRelu { slope } => match (slope * SLOPE_ONE).round() {
                steps @ 0.0..SLOPE_ONE => {
                    self.activate(input, Activation::LeakyRelu(steps as i16), open)
                }
                _ => {
                    let positive = self.activate(input, Activation::LeakyRelu(0), None);
                    self.forms[input].plus(&positive, [slope.into(), 1.0 - f64::from(slope)])
                }
            },
            &Op::MaxPool { kernel, stride } => {
                self.resample(node, StageOp::MaxPool { kernel, stride })
            }
            &Op::Upsample { factor } => self.resample(node, StageOp::Upsample(factor)),
        };
        (form, None)
    }

    fn conv(&mut self, node: &Node, conv: &Conv, from: Shape) -> TensorId {
        let transposed = matches!(node.op, Op::ConvTranspose(_));
        let reach = |a: usize| (conv.output[a] - 1) * conv.stride[a] + conv.kernel()[a];
        let padded =
            transposed || conv.pad_before != [0, 0] || (0..2).any(|a| reach(a) > from.size()[a]);
        // Padding stands for zero after the offset, so there an offset cannot join the bias.
        let form = &self.forms[node.inputs[0]];
        let folds =
            form.is_selection() && !(padded && form.rows.iter().any(|row| row.offset != 0.0));
        let form = self.settle_if(!folds, node.inputs[0]);
        let form = self.few_sources(form);

        let given =
            conv.weights.view().permuted_axes(if transposed { [1, 0, 2, 3] } else { [0, 1, 2, 3] });
        let (outputs, _, rows, columns) = given.dim();
        let (sources, starts) = self.columns(&form);
        let mut weights = Array4::zeros((outputs, starts[sources.len()], rows, columns));
        let mut bias = conv.bias.mapv(f64::from);
        for (row, taps) in form.rows.iter().zip(given.axis_iter(Axis(1))) {
            let taps = taps.mapv(f64::from);
            bias.scaled_add(row.offset, &taps.sum_axis(Axis(2)).sum_axis(Axis(1)));
            for &(channel, factor) in &row.terms {
                weights
                    .index_axis_mut(Axis(1), column(&sources, &starts, channel))
                    .scaled_add(factor, &taps);
            }
        }
        let filter =
            Filter { weights, bias, stride: conv.stride, pad: conv.pad_before, transposed };
        self.push(sources, node.shape, StageOp::Filter(filter), Activation::Linear)
    }

    fn activate(
        &mut self,
        input: NodeId,
        activation: Activation<'static>,
        open: Option<usize>,
    ) -> Form {
        let form = self.forms[input].clone();
        let Some(stage) = open else { return self.settle(form, activation) };
        self.program.stages[stage].activation = activation;
        form
    }

    /// Pools or upsamples each source of a form, which commutes with a rising map of one channel.
    fn resample(&mut self, node: &Node, op: StageOp) -> Form {
        let form = &self.forms[node.inputs[0]];
        let rising = form.rows.iter().flat_map(|row| &row.terms).all(|&(_, factor)| factor > 0.0);
        let form = self.settle_if(!(rising && form.is_selection()), node.inputs[0]);
        let (sources, first) = (form.sources(), self.program.stages.len() + 1);
        for &source in &sources {
            let shape = Shape { channels: self.program.shape(source).channels, ..node.shape };
            self.push(vec![source], shape, op.clone(), Activation::Linear);
        }
        let form = Form { anchor: sources[0], ..form };
        form.redirected(|(tensor, c)| (first + sources.partition_point(|&other| other < tensor), c))
    }

    /// A node's form, after computing the node, for all its readers, if that is `needed`.
    fn settle_if(&mut self, needed: bool, node: NodeId) -> Form {
        if needed {
            self.forms[node] = self.settle(self.forms[node].clone(), Activation::Linear);
        }
        self.forms[node].clone()
    }

    /// Computes a form. Parts of a patch that were only joined stay apart, and those that need no
    /// work stay as they are.
    fn settle(&mut self, form: Form, activation: Activation<'static>) -> Form {
        if self.perceptron || !form.is_selection() {
            let tensor = self.compute(form, activation);
            return self.whole(tensor);
        }
        let tensor = |row: &super::form::Row| row.terms.first().map(|term| term.0.0);
        let parts = form.rows.chunk_by(|a, b| tensor(a) == tensor(b)).map(|rows| {
            let part = form.with(rows.iter().cloned());
            let plain = rows
                .iter()
                .all(|row| row.offset == 0.0 && row.terms.iter().all(|term| term.1 > 0.0));
            if plain && activation == Activation::Linear {
                return part;
            }
            let tensor = self.compute(part, activation);
            self.whole(tensor)
        });
        Form::joined(&parts.collect::<Vec<_>>())
    }

    fn compute(&mut self, form: Form, activation: Activation<'static>) -> TensorId {
        let form = self.few_sources(form);
        let (sources, starts) = self.columns(&form);
        let mut weights = Array2::zeros((form.rows.len(), starts[sources.len()]));
        for (output, row) in form.rows.iter().enumerate() {
            for &(channel, factor) in &row.terms {
                weights[[output, column(&sources, &starts, channel)]] += factor;
            }
        }
        let filter = Filter::point(weights, form.rows.iter().map(|row| row.offset).collect());
        let shape = Shape { channels: form.rows.len(), ..self.program.shape(sources[0]) };
        self.push(sources, shape, StageOp::Filter(filter), activation)
    }

    /// Copies sources together until one layer can read them all.
    fn few_sources(&mut self, form: Form) -> Form {
        let sources = form.sources();
        if sources.len() <= MAX_SOURCES {
            return form;
        }
        let count = (sources.len() - MAX_SOURCES + 1).min(MAX_SOURCES);
        let parts: Vec<Form> =
            sources[sources.len() - count..].iter().map(|&source| self.whole(source)).collect();
        let together = Form::joined(&parts);
        let (copied, starts) = self.columns(&together);
        let copy = self.compute(together, Activation::Linear);
        let moved = |channel: (TensorId, usize)| match copied.contains(&channel.0) {
            true => (copy, column(&copied, &starts, channel)),
            false => channel,
        };
        self.few_sources(form.redirected(moved))
    }

    /// A form's sources, and where each starts among their joined channels, with the total last.
    fn columns(&self, form: &Form) -> (Vec<TensorId>, Vec<usize>) {
        let sources = form.sources();
        let mut starts = vec![0];
        for (index, &source) in sources.iter().enumerate() {
            starts.push(starts[index] + self.program.shape(source).channels);
        }
        (sources, starts)
    }

    fn whole(&self, tensor: TensorId) -> Form {
        Form::of(tensor, self.program.shape(tensor).channels)
    }

    fn push(
        &mut self,
        sources: Vec<TensorId>,
        shape: Shape,
        op: StageOp,
        activation: Activation<'static>,
    ) -> TensorId {
        self.program.stages.push(Stage {
            name: self.name.to_owned(),
            sources,
            shape,
            op,
            activation,
        });
        self.program.stages.len()
    }

    fn finish(mut self, output: NodeId) -> Program {
        let mut form = self.forms.swap_remove(output);
        let mut bypass = Array2::zeros((form.rows.len(), self.program.input.channels));
        if self.perceptron {
            for (output, row) in form.rows.iter_mut().enumerate() {
                for ((_, input), factor) in row.terms.extract_if(.., |term| term.0.0 == 0) {
                    bypass.slice_mut(s![output, input]).fill(factor);
                }
            }
        }
        let last = self.program.stages.len();
        let shape = Shape { channels: form.rows.len(), ..self.program.shape(form.anchor) };
        if last == 0 || !form.is_diagonal(last) || self.program.shape(last) != shape {
            let tensor = self.compute(form, Activation::Linear);
            form = self.whole(tensor);
        }
        Program {
            scale: form
                .rows
                .iter()
                .map(|row| row.terms.first().map_or(0.0, |term| term.1))
                .collect(),
            offset: form.rows.iter().map(|row| row.offset).collect(),
            bypass: bypass.iter().any(|&factor| factor != 0.0).then_some(bypass),
            ..self.program
        }
    }
}

fn column(sources: &[TensorId], starts: &[usize], (tensor, channel): (TensorId, usize)) -> usize {
    starts[sources.partition_point(|&source| source < tensor)] + channel
}
