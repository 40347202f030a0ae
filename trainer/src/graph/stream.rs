//! Networks along time, whose columns are steps: the same graph for a stream of any length.

use super::{Axes, Graph, GraphError, Layout, Node, Op, PadMode, Shape, Window};

/// The fewest steps in a piece of a longer stream.
const MIN_PIECE: usize = 1024;

/// From `n` columns a node makes `⌊(n·up + extra) / down⌋`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct Rate {
    pub up: usize,
    pub down: usize,
    pub extra: isize,
}

impl Rate {
    /// The rate that makes `to` columns of `from`, with `leftover` before the division rounds down.
    pub fn between(from: usize, to: usize, [up, down]: [usize; 2], leftover: usize) -> Self {
        Self { up, down, extra: (to * down + leftover) as isize - (from * up) as isize }
    }

    fn columns(self, from: usize) -> usize {
        (from * self.up).saturating_add_signed(self.extra) / self.down
    }
}

impl Op {
    /// How its width follows its input's, given that it makes `to` columns of `from`.
    pub fn rate(&self, from: usize, to: usize) -> Rate {
        let sliding = |window: &Window| ([1, window.stride[1]], window.leftover);
        let (ratio, leftover) = match self {
            Self::Conv(conv) => sliding(&conv.window),
            Self::MaxPool(window) | Self::AveragePool(window) => sliding(window),
            Self::ConvTranspose(conv) => ([conv.window.stride[1], 1], 0),
            &Self::Upsample { factor: [_, across] } | &Self::DepthToSpace([_, across]) => {
                ([across, 1], 0)
            }
            Self::Resize(resize) => {
                let [up, down] =
                    [resize.grids[1].divisor, resize.grids[1].step].map(|n| n as usize);
                ([up, down], from * up % down)
            }
            Self::Input
            | Self::Dense { .. }
            | Self::Affine { .. }
            | Self::Concat
            | Self::Channels(_)
            | Self::Add
            | Self::LeakyRelu { .. }
            | Self::PRelu(_)
            | Self::Tanh
            | Self::Clip { .. }
            | Self::Unary(_)
            | Self::Curve(_)
            | Self::Binary(_)
            | Self::Where
            | Self::Softmax
            | Self::Pad(_) => ([1, 1], 0),
        };
        Rate::between(from, to, ratio, leftover)
    }
}

impl Graph {
    /// Whether its arrays have a time axis of any length.
    pub fn is_stream(&self) -> bool {
        self.axes.as_ref().is_some_and(|axes| axes.input.contains(&Axes::TIME))
    }

    /// The least number of input columns that moves every node on by a whole number of its own;
    /// `None` if some node needs the whole input at once, as a global pool does.
    pub fn period(&self) -> Option<usize> {
        // Each node's columns for each of the input's, as a fraction in lowest terms.
        let mut ratios = vec![[1, 1]];
        let mut period: usize = 1;
        for node in &self.nodes[1..] {
            let Rate { up, down, extra } = self.rate(node);
            let [over, under]: [usize; 2] = ratios[node.inputs[0]];
            let ratio = [over.checked_mul(up)?, under.checked_mul(down)?];
            let ratio = ratio.map(|part| part / gcd(ratio[0], ratio[1]));
            let in_step = node.inputs.iter().all(|&input| ratios[input] == [over, under]);
            let wraps = matches!(&node.op, Op::Pad(pad) if pad.mode == PadMode::Wrap);
            let tall = matches!(&node.op, Op::Conv(conv) | Op::ConvTranspose(conv) if conv.window.kernel[0] > 1);
            // Aligned corners tie every position to the length.
            let stretches = matches!(node.op, Op::Resize(_)) && extra != 0;
            if tall
                || stretches
                || node.shape.height > 1
                || node.shape.width == 1
                || wraps
                || !in_step
            {
                return None;
            }
            period = (period / gcd(period, ratio[1])).checked_mul(ratio[1])?;
            ratios.push(ratio);
        }
        let input = self.input_shape();
        (input.height == 1 && period < input.width).then_some(period)
    }

    /// The same network for an input of `width` columns.
    pub fn with_width(&self, width: usize) -> Result<Self, GraphError> {
        let mut graph = Self::new(Shape { width, ..self.input_shape() }, self.input_layout)?;
        (graph.output_layout, graph.axes) = (self.output_layout, self.axes.clone());
        for node in &self.nodes[1..] {
            let (rate, from) = (self.rate(node), graph.shape(node.inputs[0]).width);
            let (mut op, to) = (node.op.clone(), rate.columns(from));
            let leftover = (from * rate.up).saturating_add_signed(rate.extra) % rate.down;
            if let Op::Conv(conv) | Op::ConvTranspose(conv) = &mut op {
                (conv.window.output[1], conv.window.leftover) = (to, leftover);
            } else if let Op::MaxPool(window) | Op::AveragePool(window) = &mut op {
                (window.output[1], window.leftover) = (to, leftover);
            } else if let Op::Pad(pad) = &mut op {
                pad.size[1] = to;
            } else if let Op::Resize(resize) = &mut op {
                resize.size[1] = to;
            }
            graph.push(&node.name, op, &node.inputs)?;
        }
        Ok(graph)
    }

    /// Streams of `steps` each, cut into pieces of one length, and the network for that length.
    /// Where a stream is no whole number of pieces, its last overlaps the one before.
    pub fn in_pieces(&self, streams: &[f32], steps: usize) -> Result<(Self, Vec<f32>), GraphError> {
        let (own, period) = (self.input_shape(), self.period().unwrap_or(1));
        // A piece is long beside the taps of all layers, so that few of its outputs meet its ends.
        let taps = self
            .nodes
            .iter()
            .map(|node| if let Op::Conv(conv) = &node.op { conv.window.span(1) } else { 0 });
        let wanted = (4 * period * taps.sum::<usize>()).clamp(MIN_PIECE, own.width.max(MIN_PIECE));
        // Skips rejoin only at lengths that differ from the network's own by whole periods.
        let longest = wanted.min(steps);
        let aligned = longest.saturating_sub((longest + period - own.width % period) % period);
        let graph = self.with_width(aligned).or_else(|_| self.with_width(longest))?;

        let (width, mut pieces) = (graph.input_shape().width, Vec::with_capacity(streams.len()));
        let (runs, run) = match self.input_layout {
            Layout::ChannelsLast => (1, own.channels),
            Layout::Vector | Layout::ChannelsFirst => (own.channels, 1),
        };
        for stream in streams.chunks_exact(runs * run * steps) {
            for start in (0..steps).step_by(width).map(|start| start.min(steps - width)) {
                for series in stream.chunks_exact(run * steps) {
                    pieces.extend_from_slice(&series[start * run..][..width * run]);
                }
            }
        }
        Ok((graph, pieces))
    }

    fn rate(&self, node: &Node) -> Rate {
        node.op.rate(self.shape(node.inputs[0]).width, node.shape.width)
    }
}

/// The greatest common divisor.
pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
