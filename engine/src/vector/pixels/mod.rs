//! Per-pixel models, with pixels across the lanes.
//!
//! A *strip* is the pixels of two vectors, so that its 16-bit values of one channel fill one. A
//! *block* is as many strips as stay in the first-level cache, and goes through one layer at a
//! time. Tensors are `[strip][pair of channels]`, with both channels of a pixel in one lane.

mod ahead;
mod dense;
mod entry;
mod exit;
mod floats;
mod pointwise;

use core::ops::Range;

use super::simd::Simd;
use crate::Model;
use crate::batch::Batch;
use crate::format::{MAX_LAYERS, Op, Shape};
use crate::plan::Plan;
use ahead::Ahead;
use floats::{Floats, SLACK};

/// One 32-bit lane for each pixel of a strip.
type Strip<S> = [<S as Simd>::V; 2];

/// A block's working set, about that of a first-level cache.
const BLOCK_BYTES: usize = 40 << 10;
/// Enough to make up for the start of each loop.
const MAX_BLOCK_PIXELS: usize = 512;

/// What is known of each pixel of a strip, beside its tensors.
#[derive(Clone, Copy)]
struct Notes<'a, S: Simd> {
    /// The pixel's exponent.
    exponents: &'a [Strip<S>],
    /// Whether the model has exponents at all.
    scaled: bool,
    /// Input that is still to be fetched.
    ahead: &'a Ahead,
}

#[derive(Clone, Debug)]
pub(super) struct Pixels {
    /// In pairs of channels.
    plan: Plan,
    /// Where each layer's packed weights start.
    starts: [u32; MAX_LAYERS],
    /// Strips in a block.
    strips: usize,
    /// The channels of all layers.
    units: usize,
    pub words: usize,
    pub bytes: usize,
}

impl Pixels {
    pub fn new<S: Simd>(model: &Model) -> Self {
        let network = model.network();
        let plan = Plan::new(network, |tensor| network.tensor(tensor).paired_channels() / 2);
        let (mut starts, mut words) = ([0; MAX_LAYERS], 0);
        for (start, layer) in starts.iter_mut().zip(&network.layers) {
            *start = words as u32;
            if let Op::Conv(conv) = &layer.op {
                words += dense::words(conv);
            }
        }
        // Beside the tensors: the inputs as floats, the exponents and the peaks.
        let each = plan.length + entry::kept(network) + 2;
        let strips = BLOCK_BYTES / (each * size_of::<Strip<S>>());
        let strips = strips.clamp(1, MAX_BLOCK_PIXELS / (2 * S::LANES));
        let scratch = padded_strip(model.input()) + padded_strip(model.output());
        let bytes = (strips * each + scratch + network.entry.offset.len()) * size_of::<Strip<S>>();
        let units = network.layers.iter().map(|layer| usize::from(layer.shape.channels)).sum();
        Self { plan, starts, units, strips, words, bytes }
    }

    pub fn pack(&self, model: &Model, packed: &mut [i32]) {
        for (&start, layer) in self.starts.iter().zip(&model.network().layers) {
            if let Op::Conv(conv) = &layer.op {
                dense::pack(conv, &mut packed[start as usize..][..dense::words(conv)]);
            }
        }
    }

    pub fn run<S: Simd>(
        &self,
        simd: S,
        model: &Model,
        packed: &[i32],
        batch: &mut Batch,
        arena: &mut [Strip<S>],
    ) -> usize {
        let (width, samples, planes) = (2 * S::LANES, batch.samples, batch.planes);
        let [from, to] = [model.input(), model.output()].map(|shape| usize::from(shape.channels));
        let (last_input, arena) = arena.split_at_mut(padded_strip(model.input()));
        let (last_output, arena) = arena.split_at_mut(padded_strip(model.output()));
        let input = Floats::new(batch.input, from, samples, planes);
        let mut output = Floats::new(&mut *batch.output, to, samples, planes);
        let mut block = |input: &Floats<&[f32]>, output: &mut Floats<&mut [f32]>, pixels| {
            self.block(simd, model, packed, (input, output), pixels, arena)
        };

        let mut missing = 0;
        let whole = samples.saturating_sub(SLACK) / width * width;
        for first in (0..whole).step_by(self.strips * width) {
            missing += block(&input, &mut output, first..whole.min(first + self.strips * width));
        }
        // The last pixels go through copies that have the room of a whole strip.
        for first in (whole..samples).step_by(width) {
            let count = width.min(samples - first);
            let mut x = Floats::new(bytemuck::cast_slice_mut(last_input), from, width, planes);
            let mut y = Floats::new(bytemuck::cast_slice_mut(last_output), to, width, planes);
            x.values.fill(0.0);
            x.copy(0, &input, first, count);
            missing += block(&x.shared(), &mut y, 0..count);
            output.copy(first, &y.shared(), 0, count);
        }
        missing
    }

    /// Runs the strips that hold `pixels`, and counts the missing ones among those.
    fn block<S: Simd>(
        &self,
        simd: S,
        model: &Model,
        packed: &[i32],
        (input, output): (&Floats<&[f32]>, &mut Floats<&mut [f32]>),
        pixels: Range<usize>,
        arena: &mut [Strip<S>],
    ) -> usize {
        let (network, strips) = (model.network(), pixels.len().div_ceil(2 * S::LANES));
        let (scratch, arena) = arena.split_at_mut(network.entry.offset.len());
        let (inputs, arena) = arena.split_at_mut(strips * entry::kept(network));
        let (exponents, arena) = arena.split_at_mut(strips);
        let (peaks, tensors) = arena.split_at_mut(strips);
        let peaks = &mut peaks.as_flattened_mut()[..strips];

        let tensor = self.plan.split(tensors, 0, strips).1;
        let block = entry::Block { inputs, exponents, peaks, tensor };
        entry::run(simd, network, input, pixels.start, block, scratch);
        // The processor finds its own way along planes.
        let next =
            if input.is_planes() { &[] } else { &input.values[input.index(pixels.end, 0)..] };
        let next = &next[..next.len().min(input.index(pixels.len(), 0))];
        let ahead = &Ahead::new(next, self.units * strips);
        let notes = Notes { exponents, scaled: network.entry.exponent, ahead };
        for (index, &start) in self.starts.iter().enumerate().take(network.layers.len()) {
            let (sources, output) = self.plan.split(tensors, index + 1, strips);
            let packed = &packed[start as usize..];
            dense::layer(simd, model, index, packed, &sources, notes, peaks, output);
        }
        let tensor = self.plan.split(tensors, network.layers.len(), strips).1;
        exit::run(simd, network, output, pixels, exit::Block { inputs, notes, peaks, tensor })
    }
}

/// The strips that hold one strip of floats of this shape, and its [`SLACK`].
fn padded_strip(shape: Shape) -> usize {
    usize::from(shape.channels) + 1
}

/// `count` slices of `length` items that start `stride` apart, with one check of bounds for all.
#[inline(always)]
fn places<T>(
    items: &mut [T],
    stride: usize,
    length: usize,
    count: usize,
) -> impl Iterator<Item = &mut [T]> {
    assert!(length <= stride && (count - 1) * stride + length <= items.len());
    let first = items.as_mut_ptr();
    // SAFETY: by that check, the slices lie apart and inside `items`.
    (0..count)
        .map(move |n| unsafe { core::slice::from_raw_parts_mut(first.add(n * stride), length) })
}
