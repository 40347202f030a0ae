//! What each operator is: its shape rule, its bound, the places that it reads, and its result.
//!
//! To add one, give it a variant of [`Op`] and an [`Operator`]. The compiler then names every match
//! that it must join: the file's encoding, and each kernel's fast path.

mod conv;
mod pointwise;
mod pool;
mod resample;

use core::ops::Range;

pub(crate) use pool::average;
pub(crate) use resample::corner_weights;

use crate::Fault;
use crate::check::require;
use crate::format::{
    Layer, MAX_DILATED, MAX_KERNEL, MAX_SOURCES, MAX_STRIDE, Network, Op, Shape, Window,
};
use crate::geometry::{Axis, Taps};
use crate::overflow::Run;

/// The number of the axis along the rows, and along the columns.
pub(crate) const DOWN: usize = 0;
pub(crate) const ACROSS: usize = 1;

/// A layer, with the shapes of its sources.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site<'a> {
    pub layer: &'a Layer<'a>,
    /// In the layer's order; those past its last source are empty.
    pub sources: [Shape; MAX_SOURCES],
}

/// One value of a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct At {
    pub row: usize,
    pub column: usize,
    pub channel: usize,
}

/// What an operator may read.
pub(crate) trait Operands {
    /// The channels at one place of the layer's source number `source`.
    fn place(&self, source: usize, row: usize, column: usize) -> &[i16];

    /// The exponent by which biases shrink.
    fn exponent(&self) -> u32;

    /// One value of source number `source`.
    fn value(&self, source: usize, at: At) -> i64 {
        self.place(source, at.row, at.column).get(at.channel).copied().unwrap_or(0).into()
    }
}

/// What holds for an operator whatever its parameters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    /// The fewest and the most sources.
    pub sources: [usize; 2],
    /// Whether doubling its sources and biases doubles its result, so that it may follow an exponent.
    pub scales: bool,
    /// Whether no result is larger than the largest value of its sources.
    pub keeps_peak: bool,
}

/// How an operator moves along a stream, in steps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// It makes `up` outputs for every `down` of its source.
    pub up: i32,
    pub down: i32,
    /// The first `n` of its source settle its first `⌊(n·up + lead) / down⌋` outputs.
    pub lead: i32,
    /// Output `o` and all after it read nothing before `⌊(o·down + back) / up⌋`.
    pub back: i32,
    /// How it continues its source past the ends.
    pub ends: Ends,
}

/// What an operator reads in place of a position outside its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ends {
    /// It never looks there, and its length follows from its rate.
    Exact,
    Nothing,
    Outermost,
    Mirrored,
}

impl Timing {
    /// `up` outputs from each step, and from that step alone.
    const fn times(up: u16) -> Self {
        Self { up: up as i32, down: 1, lead: 0, back: 0, ends: Ends::Exact }
    }

    fn of_window(axis: Axis) -> Self {
        let (Axis { kernel, stride, pad, .. }, ends) = (axis, Ends::Nothing);
        if axis.transposed {
            Self { up: stride, down: 1, lead: -pad, back: pad + stride - kernel.max(stride), ends }
        } else {
            Self { up: 1, down: stride, lead: pad + stride - axis.span(), back: -pad, ends }
        }
    }
}

/// One operator. Nothing but [`check`](Self::check) sees a layer that has not passed it, and
/// nothing may panic.
trait Operator {
    const NAME: &'static str;
    const TRAITS: Traits;

    /// The shape rule, and the proof that no sum overflows.
    fn check(&self, site: &Site) -> Result<Run, Fault>;

    /// The positions that `output` reads along one `axis`, in a source of this `size`.
    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps;

    /// The specification: one result, before the activation.
    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32;

    /// Along the columns; `None` if it needs the whole signal.
    fn timing(&self) -> Option<Timing>;

    /// Whether it may be part of a per-pixel model.
    fn is_dense(&self) -> bool;

    /// The multiply-adds of one sample, counting those that fall on padding.
    fn products(&self, site: &Site) -> u64;
}

/// Evaluates `$body` with `$operator` as the [`Operator`] of `$op`.
macro_rules! with {
    ($op:expr, |$operator:ident| $body:expr) => {
        match *$op {
            Op::Conv(ref $operator) => $body,
            Op::Depthwise(ref $operator) => $body,
            Op::Add { weights, shift } => with!(@ pointwise::Add { weights, shift }, $operator, $body),
            Op::Multiply { shift } => with!(@ pointwise::Multiply { shift }, $operator, $body),
            Op::Identity => with!(@ pointwise::Identity, $operator, $body),
            Op::MaxPool(ref window) => with!(@ pool::Max(window), $operator, $body),
            Op::AveragePool { ref window, gain } => with!(@ pool::Average { window, gain }, $operator, $body),
            Op::Upsample(factors) => with!(@ resample::Upsample(factors), $operator, $body),
            Op::DepthToSpace(factors) => with!(@ resample::DepthToSpace(factors), $operator, $body),
            Op::Pad { before, border } => with!(@ resample::Pad { before, border }, $operator, $body),
            Op::Resize { ref grids, linear } => with!(@ resample::Resize { grids, linear }, $operator, $body),
        }
    };
    (@ $value:expr, $operator:ident, $body:expr) => {{
        let $operator = &$value;
        $body
    }};
}

impl Op<'_> {
    /// Its name in the manual.
    pub fn name(&self) -> &'static str {
        fn of<O: Operator>(_: &O) -> &'static str {
            O::NAME
        }
        with!(self, |operator| of(operator))
    }

    /// Its window, if it has one, and whether that is transposed.
    pub fn window(&self) -> Option<(&Window, bool)> {
        match self {
            Self::Conv(conv) => Some((&conv.window, conv.transposed)),
            Self::Depthwise(filter) => Some((&filter.window, false)),
            Self::MaxPool(window) | Self::AveragePool { window, .. } => Some((window, false)),
            Self::Add { .. }
            | Self::Multiply { .. }
            | Self::Identity
            | Self::Upsample(_)
            | Self::DepthToSpace(_)
            | Self::Pad { .. }
            | Self::Resize { .. } => None,
        }
    }

    pub(crate) fn traits(&self) -> Traits {
        fn of<O: Operator>(_: &O) -> Traits {
            O::TRAITS
        }
        with!(self, |operator| of(operator))
    }

    /// The positions that `output` reads along one `axis`, in a source of this `size`.
    #[inline(never)]
    pub(crate) fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        with!(self, |operator| operator.reads(axis & 1, output, size))
    }

    /// How it moves along the columns; `None` if it needs the whole signal.
    #[inline(never)]
    pub(crate) fn timing(&self) -> Option<Timing> {
        with!(self, |operator| operator.timing())
    }

    pub(crate) fn is_dense(&self) -> bool {
        with!(self, |operator| operator.is_dense())
    }
}

impl Site<'_> {
    /// The shapes of the layer's sources.
    pub fn shapes(&self) -> &[Shape] {
        self.sources.get(..self.layer.sources.len()).unwrap_or_default()
    }

    /// The weights in one tap of one filter of an ungrouped convolution.
    pub fn tap_length(&self) -> usize {
        self.sources.iter().map(|source| source.paired_channels()).sum()
    }

    /// The rows of source number `source` that one `row` of the layer reads.
    pub fn rows_read(&self, source: usize, row: usize) -> Range<usize> {
        let height = self.sources.get(source).map_or(0, |shape| shape.height);
        self.layer.op.reads(DOWN, row, height).range()
    }

    /// The shape rule, and the proof that no sum overflows.
    pub fn check(&self) -> Result<Run, Fault> {
        with!(&self.layer.op, |operator| operator.check(self))
    }

    /// The specification: one result, before the activation.
    pub fn result(&self, at: At, operands: &impl Operands) -> i32 {
        with!(&self.layer.op, |operator| operator.result(self, at, operands))
    }

    fn keeps_channels(&self) -> Result<(), Fault> {
        require(self.layer.shape.channels == self.sources[0].channels, Fault::Shape)
    }

    /// Checks the limits of a window, which may be `dilated`.
    #[inline(never)]
    fn check_window(&self, window: &Window, dilated: bool) -> Result<(), Fault> {
        let Window { kernel, stride, dilation, .. } = window;
        let sound = |axis: usize| {
            let (kernel, dilation) = (kernel[axis], dilation[axis]);
            let reach = u32::from(kernel.saturating_sub(1)) * u32::from(dilation);
            kernel > 0
                && (kernel <= MAX_KERNEL || self.layer.shape.size()[axis] == 1)
                && (1..=MAX_STRIDE).contains(&stride[axis])
                && (dilation == 1 || dilated && dilation > 1 && reach <= MAX_DILATED)
        };
        require(sound(DOWN) && sound(ACROSS), Fault::Window)
    }
}

impl<'a> Network<'a> {
    #[inline(never)]
    pub(crate) fn site(&self, layer: &'a Layer<'a>) -> Site<'a> {
        let mut sources = [Shape::default(); MAX_SOURCES];
        for (shape, &source) in sources.iter_mut().zip(&layer.sources) {
            *shape = self.tensor(source.into());
        }
        Site { layer, sources }
    }

    /// The multiply-adds of `layer` for one sample, counting those that fall on padding.
    pub fn products(&self, layer: &Layer) -> u64 {
        with!(&layer.op, |operator| operator.products(&self.site(layer)))
    }
}
