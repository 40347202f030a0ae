//! The layers that weigh taps: convolutions, depthwise convolutions and sums of two tensors.
//!
//! Output channels lie across the lanes. Tensors are `[row][column][channel]`, with channels made
//! even, so that neighbouring columns are one span of pairs. Each source is read where it lies:
//! nothing is concatenated, padded or unfolded.

mod direct;
mod panels;
mod store;
mod tile;
mod winograd;

use heapless::Vec;

use super::simd::{SLACK, Simd};
use crate::Threads;
use crate::format::{Activation, MAX_SOURCES, Network, Numbers, Op, Window};
use crate::geometry::Axis;
use direct::Direct;
use panels::{Blocking, Panels};
use winograd::Winograd;

/// Which source channels an output channel weighs, and the order of its weights.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Connection {
    /// All those of its group: `[output channel][tap][source][channel]`.
    Grouped(usize),
    /// Its own: `[tap][channel]`.
    Depthwise,
    /// Its own, in two sources: `[channel][source]`.
    Sum,
}

/// A layer's weights and window.
pub(super) struct Filter<'a> {
    connection: Connection,
    weights: Numbers<'a, i16>,
    bias: Numbers<'a, i32>,
    shift: u8,
    down: Axis,
    across: Axis,
    /// Pairs of channels in a place of each source.
    sources: Vec<usize, MAX_SOURCES>,
    /// Output channels.
    channels: usize,
    /// Values from one output place to the next.
    pitch: usize,
    /// Output rows and columns; for a stream, those of a typical piece.
    size: [usize; 2],
    stream: bool,
}

/// How one filter is computed, chosen when the model loads.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Method {
    blocking: Blocking,
    /// Where the weights for Winograd's algorithm start, after the panels, if it is used.
    winograd: Option<u32>,
}

/// What a filter is applied to: a patch, or a piece of a stream.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    /// Each is followed by [`SLACK`] values that may hold anything.
    pub sources: &'a [&'a [i16]],
    /// Rows and columns.
    pub source_size: [usize; 2],
    /// Rows and columns.
    pub output_size: [usize; 2],
    /// The padding on the left.
    pub pad: i32,
    pub exponent: u32,
    /// No value of the sources is larger.
    pub peak: u16,
    /// As far as [`activate`](super::activation::activate) applies it.
    pub activation: Activation<'a>,
}

/// The output tensor, of which each job writes its own part.
#[derive(Clone, Copy)]
struct Output(*mut i16);

// SAFETY: jobs differ in rows or in channels, and so never write the same value.
unsafe impl Sync for Output {}

/// The columns of a typical piece of a stream.
const PIECE: usize = 960;

impl<'a> Filter<'a> {
    /// Layer `index`, if it is a filter, with output places `pitch` values apart.
    pub fn of(network: &'a Network, index: usize, pitch: usize) -> Option<Self> {
        let layer = network.layers.get(index)?;
        let (connection, [down, across], weights, bias, shift) = match &layer.op {
            Op::Conv(conv) => {
                let connection = Connection::Grouped(conv.groups.into());
                (connection, conv.axes(), conv.weights, conv.bias, conv.shift)
            }
            Op::Depthwise(each) => (
                Connection::Depthwise,
                each.window.axes(false),
                each.weights,
                each.bias,
                each.shift,
            ),
            Op::Add { weights, shift } => {
                (Connection::Sum, Window::POINT.axes(false), *weights, Numbers::default(), *shift)
            }
            Op::Identity
            | Op::MaxPool(_)
            | Op::Upsample(_)
            | Op::Multiply { .. }
            | Op::AveragePool { .. }
            | Op::DepthToSpace(_)
            | Op::Pad { .. }
            | Op::Resize { .. } => return None,
        };
        // With one tap, no two lie apart.
        let [down, across] = [down, across]
            .map(|axis| Axis { dilation: if axis.kernel > 1 { axis.dilation } else { 1 }, ..axis });
        let pairs = |&source: &u16| network.tensor(source.into()).paired_channels() / 2;
        let (shape, stream) = (layer.shape, !network.extra.is_empty());
        Some(Self {
            connection,
            weights,
            bias,
            shift,
            down,
            across,
            sources: layer.sources.iter().map(pairs).collect(),
            channels: shape.channels.into(),
            pitch,
            size: [shape.height.into(), if stream { PIECE } else { shape.width.into() }],
            stream,
        })
    }

    /// The method that costs least.
    pub fn method<S: Simd>(&self) -> Method {
        let (panels, cost) = Panels::<S>::best(self);
        let gains = Winograd::<S>::new(self).is_some_and(|winograd| winograd.cost() < cost);
        Method { blocking: panels.blocking, winograd: gains.then(|| panels.words() as u32) }
    }

    fn winograd<S: Simd>(&self, method: Method) -> Option<(Winograd<'_, S>, usize)> {
        let start = method.winograd?;
        Some((Winograd::new(self)?, start as usize))
    }

    /// The packed size, a whole number of cache lines.
    pub fn words<S: Simd>(&self, method: Method) -> usize {
        match self.winograd::<S>(method) {
            Some((winograd, start)) => start + winograd.words(),
            None => Panels::<S>::new(self, method.blocking).words(),
        }
    }

    /// The values of scratch memory that [`run`](Self::run) needs.
    pub fn scratch<S: Simd>(&self, method: Method) -> usize {
        self.winograd::<S>(method).map_or(0, |(winograd, _)| winograd.scratch())
    }

    pub fn pack<S: Simd>(&self, simd: S, method: Method, packed: &mut [i32]) {
        Panels::<S>::new(self, method.blocking).pack(simd, packed);
        if let Some((winograd, start)) = self.winograd::<S>(method) {
            winograd.pack(simd, &mut packed[start..]);
        }
    }

    /// Fills `output`, and returns the largest size of the results that must be in range.
    /// `scratch` starts on a cache line.
    pub fn run<S: Simd>(
        &self,
        simd: S,
        (method, packed): (Method, &[i32]),
        operands: Operands,
        output: &mut [i16],
        scratch: &mut [i16],
        threads: &dyn Threads,
    ) -> u16 {
        let places = |[rows, columns]: [usize; 2]| rows * columns;
        assert!(operands.sources.len() == self.sources.len());
        for (source, pairs) in operands.sources.iter().zip(&self.sources) {
            assert!(source.len() >= 2 * pairs * places(operands.source_size) + SLACK);
        }
        let output = Output(output[..places(operands.output_size) * self.pitch].as_mut_ptr());
        let panels = Panels::new(self, method.blocking);
        let direct = Direct { simd, panels, packed, operands, output };
        match self.winograd::<S>(method) {
            Some((winograd, start)) => winograd.run(&direct, &packed[start..], scratch, threads),
            None => direct.run(threads),
        }
    }

    /// Whether its sums are long enough for the peak of its sources to matter.
    pub fn sums_channels(&self) -> bool {
        matches!(self.connection, Connection::Grouped(_))
    }

    /// Pairs of channels in a place, over all sources.
    fn pairs(&self) -> usize {
        self.sources.iter().sum()
    }
}
