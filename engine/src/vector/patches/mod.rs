//! Patch models: one whole layer after another, with output channels across the lanes.
//!
//! While no value leaves the range, nothing is spent on withheld places. A layer's results are
//! looked at place by place only once their peak says that some are out of range.

mod ends;

use super::filters::Operands;
use super::layers::{self, Layers, fuses};
use super::operators;
use super::share::{SHARE, share_chunks};
use super::simd::{SLACK, Simd};
use super::softmax::softmax;
use super::tensor::{self, Bound};
use crate::arithmetic::{MISSING, in_range};
use crate::batch::Batch;
use crate::format::{Activation, MAX_LAYERS, MAX_SOURCES, Network, Shape, Version};
use crate::operators::{ACROSS, Site};
use crate::plan::Plan;
use crate::{Model, Threads, marks};

/// Values in a cache line; every tensor starts on one.
const LINE: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Patches {
    /// In cache lines.
    plan: Plan,
    pub layers: Layers,
}

impl Patches {
    pub fn new<S: Simd>(model: &Model) -> Self {
        let network = model.network();
        let values = |shape: Shape| shape.pixels() * shape.paired_channels() + SLACK;
        let plan = Plan::new(network, |tensor| values(network.tensor(tensor)).div_ceil(LINE));
        Self { plan, layers: Layers::new::<S>(network) }
    }

    pub fn bytes(&self) -> usize {
        (self.plan.length * LINE + self.layers.scratch) * size_of::<i16>()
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
        let run = Run { simd, patches: self, network: model.network(), packed, threads };
        let inputs = batch.input.chunks(model.input().values());
        let samples = inputs.zip(batch.output.chunks_mut(model.output().values()));
        samples.map(|(input, output)| usize::from(!run.sample(input, output, arena))).sum()
    }
}

struct Run<'a, S> {
    simd: S,
    patches: &'a Patches,
    network: &'a Network<'a>,
    packed: &'a [i32],
    threads: &'a dyn Threads,
}

impl<S: Simd> Run<'_, S> {
    /// Writes the outputs of one patch, and says whether none is withheld.
    fn sample(&self, input: &[f32], output: &mut [f32], arena: &mut [i16]) -> bool {
        let Self { simd, network, threads, .. } = *self;
        let (last, survey) = (network.layers.len(), ends::survey(simd, network, input, threads));
        let (shape, mut pass, mut first) = (network.tensor(last), survey.first(network), true);
        let whole = loop {
            let marked = self.tensors(input, pass.exponent, arena);
            let pitch =
                if marked { shape.paired_channels() } else { layers::pitch(network, last - 1) };
            let tensor = (&*self.patches.plan.split(arena, last, LINE).1, pitch);
            if first {
                if !marked && ends::leave(simd, network, pass.exponent, tensor, output, threads) {
                    break true;
                }
                output.fill(MISSING);
                if network.version == Version::One {
                    break false;
                }
            }
            let whole = ends::overlay(network, pass, tensor, output);
            match survey.after(network, pass) {
                Some(next) if !whole => (pass, first) = (next, false),
                _ => break whole,
            }
        };
        if network.exit.softmax {
            let steps =
                [(1, 0), (0, 1)].map(|(pixel, c)| network.exit.layout.index(shape, pixel, c));
            softmax(simd, output, [shape.pixels(), shape.channels.into()], steps);
        }
        whole
    }

    /// Makes every tensor, and says whether the last has a withheld place; its channels are then
    /// paired. Version 1 stops at the first tensor that has one.
    fn tensors(&self, input: &[f32], exponent: u32, arena: &mut [i16]) -> bool {
        let (network, plan) = (self.network, &self.patches.plan);
        let (arena, scratch) = arena.split_at_mut(plan.length * LINE);
        let (tensor, shape) = (plan.split(arena, 0, LINE).1, network.tensor(0));
        let peak = ends::enter(self.simd, &network.entry, exponent, input, tensor, self.threads);
        let mut bounds = [Bound { peak, marked: false }; MAX_LAYERS + 1];
        if !in_range(peak.into()) {
            bounds[0] = self.finish(Activation::Linear, (shape, shape.paired_channels()), tensor);
        }
        for (index, layer) in network.layers.iter().enumerate() {
            if bounds[index].marked && network.version == Version::One {
                return true;
            }
            let (tensors, output) = plan.split(arena, index + 1, LINE);
            let (mut sources, mut before) = ([&[][..]; MAX_SOURCES], Bound::default());
            for (source, &tensor) in sources.iter_mut().zip(&layer.sources) {
                (*source, before) = (tensors.get(tensor), before.join(bounds[usize::from(tensor)]));
            }
            let step = Step { index, site: network.site(layer), sources, before, exponent };
            let mut bound = self.layer(&step, output, scratch);
            if before.marked || bound.marked {
                bound.marked |= !self.spread(&step, output);
                if !bound.marked {
                    respace(
                        output,
                        layer.shape,
                        layer.shape.paired_channels(),
                        layers::pitch(network, index),
                    );
                }
            }
            bounds[index + 1] = bound;
        }
        bounds[network.layers.len()].marked
    }

    /// Makes one layer's tensor, and marks the places whose own results are out of range.
    fn layer(&self, step: &Step, output: &mut [i16], scratch: &mut [i16]) -> Bound {
        let (simd, layer, pitch) =
            (self.simd, step.site.layer, layers::pitch(self.network, step.index));
        let (shape, activation) = (layer.shape, layer.activation);
        let Some(filter) = layers::filter(self.network, step.index) else {
            let unchanged = activation == Activation::Linear && layer.op.traits().keeps_peak;
            let job = |first: usize, rows: &mut [i16]| {
                operators::results(simd, &step.site, &step.sources, first, rows);
                match unchanged {
                    true => Bound { peak: step.before.peak, marked: false },
                    false => tensor::finish(simd, activation, (shape, pitch), rows),
                }
            };
            let rows = (&mut output[..shape.pixels() * pitch], usize::from(shape.width) * pitch);
            return share_chunks(self.threads, rows, SHARE, &job, Bound::join);
        };
        let mut run = |activation| {
            let operands = Operands {
                sources: &step.sources[..layer.sources.len()],
                source_size: step.site.sources[0].size().map(usize::from),
                output_size: shape.size().map(usize::from),
                pad: layer.op.window().map_or(0, |(window, _)| window.pad[ACROSS].into()),
                exponent: step.exponent,
                peak: step.before.peak,
                activation,
            };
            let prepared = self.patches.layers.prepared(step.index, self.packed);
            filter.run(simd, prepared, operands, output, scratch, self.threads)
        };
        if fuses(activation, step.before.marked) {
            let checked = run(activation);
            if in_range(checked.into()) {
                let peak = match activation {
                    Activation::Linear
                    | Activation::LeakyRelu(_)
                    | Activation::Prelu(_)
                    | Activation::Clip { .. } => checked,
                    Activation::Tanh | Activation::Table(_) => i16::MAX as u16,
                };
                return Bound { peak, marked: false };
            }
        }
        run(Activation::Linear);
        self.finish(activation, (shape, pitch), output)
    }

    /// [`tensor::finish`] on all threads.
    fn finish(
        &self,
        activation: Activation,
        (shape, pitch): (Shape, usize),
        results: &mut [i16],
    ) -> Bound {
        let job =
            |_, places: &mut [i16]| tensor::finish(self.simd, activation, (shape, pitch), places);
        let places = (&mut results[..shape.pixels() * pitch], pitch);
        share_chunks(self.threads, places, SHARE, &job, Bound::join)
    }

    /// Pairs the channels of a layer's tensor, marks the places that read a withheld one, and says
    /// whether there was none.
    fn spread(&self, step: &Step, output: &mut [i16]) -> bool {
        let shape = step.site.layer.shape;
        respace(output, shape, layers::pitch(self.network, step.index), shape.paired_channels());
        let row_values = |shape: Shape| usize::from(shape.width) * shape.paired_channels();
        let source = |source: usize, row: usize| {
            let values = row_values(step.site.sources[source]);
            &step.sources[source][row * values..][..values]
        };
        let job = |first: usize, rows: &mut [i16]| {
            let rows = rows.chunks_mut(row_values(shape)).zip(first..);
            rows.fold(true, |clear, (output, row)| {
                marks::spread(&step.site, row, &source, output) & clear
            })
        };
        let rows = (&mut output[..shape.pixels() * shape.paired_channels()], row_values(shape));
        !step.before.marked || share_chunks(self.threads, rows, SHARE, &job, bool::min)
    }
}

/// One layer, with its sources.
struct Step<'a> {
    index: usize,
    site: Site<'a>,
    sources: [&'a [i16]; MAX_SOURCES],
    /// What is known of them.
    before: Bound,
    exponent: u32,
}

/// Moves the places of a tensor, which are `from` values apart, `to` values apart.
fn respace(tensor: &mut [i16], shape: Shape, from: usize, to: usize) {
    let copy =
        |place: usize| tensor.copy_within(place * from..place * from + from.min(to), place * to);
    match from.cmp(&to) {
        core::cmp::Ordering::Less => (0..shape.pixels()).rev().for_each(copy),
        core::cmp::Ordering::Equal => {}
        core::cmp::Ordering::Greater => (0..shape.pixels()).for_each(copy),
    }
}
