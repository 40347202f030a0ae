//! Per-pixel models, with pixels across the lanes.
//!
//! A *strip* is the pixels of two vectors, so that its 16-bit values of one channel fill one. A
//! *block* is as many strips as stay in the first-level cache, and goes through one layer at a
//! time. Tensors are `[strip][pair of channels]`, with both channels of a pixel in one lane.

mod dense;
mod entry;
mod exit;

use super::simd::Simd;
use crate::Model;
use crate::batch::Batch;
use crate::format::{MAX_LAYERS, Op};
use crate::plan::Plan;

/// One 32-bit lane for each pixel of a strip.
type Strip<S> = [<S as Simd>::V; 2];

/// A block's working set, well inside any first-level cache.
const BLOCK_BYTES: usize = 24 << 10;
/// Longer blocks would read ahead in larger bursts than memory can serve.
const MAX_BLOCK_PIXELS: usize = 256;

/// What is known of each pixel of a strip, beside its tensors.
#[derive(Clone, Copy)]
struct Notes<'a, S: Simd> {
    /// The pixel's exponent.
    exponents: &'a [Strip<S>],
    /// Whether the model has exponents at all.
    scaled: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Pixels {
    /// In pairs of channels.
    plan: Plan,
    /// Where each layer's packed weights start.
    starts: [u32; MAX_LAYERS],
    /// Strips in a block.
    strips: usize,
    /// Strips of floats that the entry and the exit work in.
    scratch: usize,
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
        let channels = [model.input(), network.tensor(0), model.output()].map(|s| s.channels);
        let scratch = usize::from(channels.into_iter().max().unwrap_or(0)) + 1;
        // The inputs as floats, the exponents and the peaks.
        let each = plan.length + entry::kept(network) + 2;
        let strips = BLOCK_BYTES / (each * size_of::<Strip<S>>());
        let strips = strips.clamp(1, MAX_BLOCK_PIXELS / (2 * S::LANES));
        let bytes = (strips * each + 2 * scratch) * size_of::<Strip<S>>();
        Self { plan, starts, strips, scratch, words, bytes }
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
        let network = model.network();
        let (scratch, arena) = arena.split_at_mut(2 * self.scratch);
        let (inputs, arena) = arena.split_at_mut(self.strips * entry::kept(network));
        let (exponents, arena) = arena.split_at_mut(self.strips);
        let (peaks, tensors) = arena.split_at_mut(self.strips);
        let peaks = peaks.as_flattened_mut();
        let (mut missing, block) = (0, self.strips * 2 * S::LANES);
        for first in (0..batch.samples).step_by(block) {
            let strips = (batch.samples - first).div_ceil(2 * S::LANES).min(self.strips);
            let (peaks, exponents) = (&mut peaks[..strips], &mut exponents[..strips]);
            let tensor = self.plan.split(tensors, 0, strips).1;
            let block = entry::Block { inputs, exponents, peaks, tensor };
            entry::run(simd, network, batch, first, block, scratch);
            let notes = Notes { exponents, scaled: network.entry.exponent };
            for (index, &start) in self.starts.iter().enumerate().take(network.layers.len()) {
                let (sources, output) = self.plan.split(tensors, index + 1, strips);
                let packed = &packed[start as usize..];
                dense::layer(simd, model, index, packed, &sources, notes, peaks, output);
            }
            let tensor = self.plan.split(tensors, network.layers.len(), strips).1;
            let block = exit::Block { inputs, notes, peaks, tensor };
            missing += exit::run(simd, network, batch, first, block, scratch);
        }
        missing
    }
}
