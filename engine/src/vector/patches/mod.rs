//! Patch models, with output channels across the lanes.
//!
//! Tensors are `[row][column][channel]`, with channels made even, so that the columns under a
//! window are one span of pairs. A convolution reads each of its sources where it lies: nothing is
//! concatenated, padded or unfolded.

mod conv;
mod ends;
mod panels;
mod tile;

use core::ops::Range;

use super::simd::Simd;
use crate::arithmetic::{LIMIT, in_range};
use crate::batch::Batch;
use crate::format::{Activation, MAX_LAYERS, Network, Op};
use crate::plan::Plan;
use crate::{Model, Threads, rows};
use panels::{Blocking, Panels};

/// Values in a cache line; every tensor starts on one.
const LINE: usize = 32;
/// The fewest values of a simple pass that are worth handing to another thread.
const SHARE: usize = 1 << 13;

#[derive(Clone, Debug)]
pub(super) struct Patches {
    /// In cache lines.
    plan: Plan,
    /// For each convolution, its blocking and where its packed weights start.
    layers: [(Blocking, usize); MAX_LAYERS],
    pub words: usize,
}

/// The values from one pixel of `tensor` to the next. Nothing reads the last tensor in pairs, so a
/// convolution spends no lanes on making it even.
fn pitch(network: &Network, tensor: usize) -> usize {
    match network.layers.last() {
        Some(last) if tensor == network.layers.len() && matches!(last.op, Op::Conv(_)) => {
            last.shape.channels.into()
        }
        _ => network.tensor(tensor).paired_channels(),
    }
}

impl Patches {
    pub fn new<S: Simd>(model: &Model) -> Self {
        let network = model.network();
        let values = |tensor| network.tensor(tensor).pixels() * pitch(network, tensor);
        let plan = Plan::new(network, |tensor| values(tensor).div_ceil(LINE));
        let (mut layers, mut words) = ([(Blocking::default(), 0); MAX_LAYERS], 0);
        for (index, layer) in layers.iter_mut().enumerate() {
            if let Some(panels) = Panels::best::<S>(network, index) {
                *layer = (panels.blocking, words);
                words += panels.words();
            }
        }
        Self { plan, layers, words }
    }

    pub fn bytes(&self) -> usize {
        self.plan.length * LINE * size_of::<i16>()
    }

    pub fn pack<S: Simd>(&self, simd: S, model: &Model, packed: &mut [i32]) {
        for (index, &(blocking, start)) in self.layers.iter().enumerate() {
            if let Some(panels) = Panels::new(model.network(), index, blocking) {
                panels.pack(simd, &mut packed[start..]);
            }
        }
    }

    pub fn run<S: Simd>(
        &self,
        simd: S,
        model: &Model,
        packed: &[i32],
        batch: &mut Batch,
        arena: &mut [i16],
        threads: &dyn Threads,
    ) -> usize {
        let (inputs, outputs) = (model.input().values(), model.output().values());
        let mut missing = 0;
        for sample in 0..batch.samples {
            let input = &batch.input[sample * inputs..][..inputs];
            let output = &mut batch.output[sample * outputs..][..outputs];
            if !self.sample(simd, model.network(), packed, (input, output), arena, threads) {
                batch.withhold(sample);
                missing += 1;
            }
        }
        missing
    }

    /// Runs one patch, up to its first value out of range, and says whether it had none.
    fn sample<S: Simd>(
        &self,
        simd: S,
        network: &Network,
        packed: &[i32],
        (input, output): (&[f32], &mut [f32]),
        arena: &mut [i16],
        threads: &dyn Threads,
    ) -> bool {
        let exponent = ends::exponent(simd, &network.entry, input, threads);
        let tensor = self.plan.split(arena, 0, LINE).1;
        if !ends::enter(simd, &network.entry, exponent, input, tensor, threads) {
            return false;
        }
        // For each tensor, a size that no value exceeds.
        let mut peaks = [LIMIT as u16; MAX_LAYERS + 1];
        for (index, (layer, &(blocking, start))) in
            network.layers.iter().zip(&self.layers).enumerate()
        {
            let (sources, tensor) = self.plan.split(arena, index + 1, LINE);
            let mut peak = layer.sources.iter().fold(0, |peak, &n| peaks[usize::from(n)].max(peak));
            let good = if let Some(panels) = Panels::new(network, index, blocking) {
                let (patch, packed) = (conv::Patch { exponent, peak }, &packed[start..]);
                peak = conv::run(simd, &panels, packed, patch, &sources, tensor, threads);
                in_range(peak.into())
            } else {
                let (size, shape, site) = (network.source(layer), layer.shape, network.site(layer));
                let from = usize::from(size.width) * size.paired_channels();
                let to = usize::from(shape.width) * shape.paired_channels();
                let source =
                    |n: usize, row: usize| &sources.get(layer.sources[n])[row * from..][..from];
                let tensor = &mut tensor[..to * usize::from(shape.height)];
                share_chunks(threads, tensor, to, 0, &|first, tensor| {
                    simd.enabled(
                        #[inline(always)]
                        || {
                            let mut good = true;
                            for (output, row) in tensor.chunks_exact_mut(to).zip(first..) {
                                good &= rows::fill(&site, row, exponent, source, output);
                            }
                            good
                        },
                    )
                })
            };
            if !good {
                return false;
            }
            if layer.activation != Activation::Tanh && !matches!(layer.op, Op::Add { .. }) {
                peaks[index + 1] = peak;
            }
        }
        let tensor = self.plan.split(arena, network.layers.len(), LINE).1;
        ends::leave(simd, network, exponent, tensor, output, threads)
    }
}

/// Runs `job` on every item, spread over the threads, and combines the results.
fn share<T: Send + Default>(
    threads: &dyn Threads,
    items: Range<usize>,
    job: &(dyn Fn(usize) -> T + Sync),
    combine: fn(T, T) -> T,
) -> T {
    if items.len() < 2 || threads.count() < 2 {
        return items.map(job).reduce(combine).unwrap_or_default();
    }
    let (mut a, mut b, middle) = (T::default(), T::default(), items.start + items.len() / 2);
    threads.join(&mut || a = share(threads, items.start..middle, job, combine), &mut || {
        b = share(threads, middle..items.end, job, combine)
    });
    combine(a, b)
}

/// Runs `job` on pieces of `values`, each some whole chunks of `size`, with the number of its first
/// chunk. Says whether every call returned true.
fn share_chunks<T: Send>(
    threads: &dyn Threads,
    values: &mut [T],
    size: usize,
    first: usize,
    job: &(dyn Fn(usize, &mut [T]) -> bool + Sync),
) -> bool {
    let half = values.len() / size / 2;
    if half * size < SHARE || threads.count() < 2 {
        return job(first, values);
    }
    let ((left, right), mut a, mut b) = (values.split_at_mut(half * size), true, true);
    threads.join(&mut || a = share_chunks(threads, left, size, first, job), &mut || {
        b = share_chunks(threads, right, size, first + half, job)
    });
    a && b
}
