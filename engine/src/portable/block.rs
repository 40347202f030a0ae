//! A per-pixel model on a block of pixels, one channel at a time so that its constants stay in
//! registers. A tensor is `[group][pair][lane]`, where a group is four pixels.

use core::{array::from_fn, hint::cold_path};

use bytemuck::{cast, cast_slice_mut};

use super::floats::{Input, Output};
use super::rings::{Rings, open};
use super::{Fed, LANES, Pair, Quad, tile};
use crate::Model;
use crate::arithmetic::{
    MISSING, exponent, half, in_range, magnitude, prelu, rescale, shrink, softmax,
};
use crate::format::{Activation, Conv, Entry, Layer, Network, Op};
use crate::overflow::Run;

/// Longer blocks would gain nothing.
const MAX_GROUPS: usize = 32;
/// A pixel's mark holds its exponent, and this bit once it is out of range.
const BAD: u32 = 1 << 31;
/// A slope of one, which leaves negative values as they are.
const LINEAR: i32 = 1 << 15;

/// The quads that a block needs once: one group's channels before they are rounded.
fn fixed_quads(model: &Model) -> usize {
    model.network().entry.offset.len()
}

/// The quads that each group needs: its tensors, its sums and its marks.
fn group_quads(rings: &Rings) -> usize {
    rings.words() + 2
}

/// The least arena, in pairs.
pub(super) fn words(model: &Model, rings: &Rings) -> usize {
    LANES * (fixed_quads(model) + group_quads(rings))
}

/// Runs as many pixels as both ends hold, in blocks as long as the arena allows.
pub(super) fn run(
    model: &Model,
    rings: &Rings,
    arena: &mut [Pair],
    input: Input,
    mut output: Output,
) -> Fed {
    let arena: &mut [Quad] = arena.as_chunks_mut().0;
    let (scaled, arena) = arena.split_at_mut_checked(fixed_quads(model)).unwrap_or_default();
    let length = LANES * (arena.len() / group_quads(rings).max(1)).clamp(1, MAX_GROUPS);
    let pixels = input.pixels.min(output.pixels);
    let (mut done, mut missing) = (0, 0);
    while done < pixels {
        let count = length.min(pixels - done);
        let groups = count.div_ceil(LANES);
        let (marks, rest) = arena.split_at_mut_checked(groups).unwrap_or_default();
        let (sums, tensors) = rest.split_at_mut_checked(groups).unwrap_or_default();
        let (sums, scaled) = (cast_slice_mut(sums), cast_slice_mut(scaled));
        let mut block = Block { model, rings, marks, sums, scaled };
        missing += block.run(tensors, input.part(done, count), output.part(done, count));
        done += count;
    }
    Fed { taken: pixels, given: pixels, samples: pixels, missing }
}

/// One channel of a tensor.
pub(super) struct Channel<'a> {
    /// The whole tensor.
    pub quads: &'a mut [Quad],
    /// The quads in each group.
    pub pairs: usize,
    pub index: usize,
}

impl Channel<'_> {
    /// One group's values, in the even places of an array.
    #[inline(always)]
    pub fn group(&mut self, group: usize) -> Option<&mut [i16; 2 * LANES - 1]> {
        let values: &mut [i16] = cast_slice_mut(self.quads);
        let quad = group * self.pairs + self.index / 2;
        values.get_mut(quad * 2 * LANES + self.index % 2..)?.first_chunk_mut()
    }
}

struct Block<'a> {
    model: &'a Model<'a>,
    rings: &'a Rings,
    marks: &'a mut [[u32; LANES]],
    /// One channel of a layer, before its shift and activation.
    sums: &'a mut [[i32; LANES]],
    /// The channels of tensor 0 for one group, before their exponent and rounding.
    scaled: &'a mut [[f32; LANES]],
}

impl Block<'_> {
    /// Returns the number of missing pixels.
    fn run(&mut self, tensors: &mut [Quad], input: Input, mut output: Output) -> usize {
        let network = self.model.network();
        self.enter(input, open(tensors, self.place(0)).1);
        for (index, layer) in network.layers.iter().enumerate() {
            let (before, quads) = open(tensors, self.place(index + 1));
            self.layer(layer, self.model.run_of(index), before, quads);
        }
        self.leave(open(tensors, self.place(network.layers.len())).1, input, &mut output);
        let mut missing = 0;
        let (exit, step) = (&network.exit, output.channel_step);
        for (group, marks @ [a, b, c, d]) in self.marks.iter().enumerate() {
            if (a | b | c | d) & BAD == 0 && !exit.softmax {
                continue;
            }
            for (pixel, &mark) in (group * LANES..input.pixels).zip(marks) {
                if mark >= BAD {
                    (0..exit.scale.len()).for_each(|channel| output.set(pixel, channel, MISSING));
                    missing += 1;
                } else if exit.softmax {
                    softmax(output.place(pixel, exit.scale.len()), step);
                }
            }
        }
        missing
    }

    fn place(&self, tensor: usize) -> core::ops::Range<usize> {
        let place = self.rings.place(tensor, 0);
        place.start * self.marks.len()..place.end * self.marks.len()
    }

    /// Each group's quads in an earlier tensor.
    fn groups<'t>(&self, before: &'t [Quad], tensor: u16) -> core::slice::Chunks<'t, Quad> {
        let pairs = self.rings.place(tensor.into(), 0).len();
        before.get(self.place(tensor.into())).unwrap_or_default().chunks(pairs.max(1))
    }

    #[inline(never)]
    fn enter(&mut self, input: Input, quads: &mut [Quad]) {
        let entry = &self.model.network().entry;
        let (inputs, pairs) = (entry.shape.channels.into(), entry.offset.len().div_ceil(2));
        self.marks.fill([0; LANES]);
        let done = tile::enter(entry, input, quads);
        for (group, marks) in self.marks.iter_mut().enumerate().skip(done) {
            for (channel, scaled) in self.scaled.iter_mut().enumerate() {
                let (first, terms) = if entry.mix { (0, inputs) } else { (channel, 1) };
                let offsets = [entry.offset.at(channel); LANES];
                *scaled = input.mix(entry, offsets, group, first, entry.scale.row(channel, terms));
            }
            if entry.exponent {
                let larger = |peaks: [u32; LANES], scaled: &[f32; LANES]| {
                    from_fn(|lane| peaks[lane].max(magnitude(scaled[lane])))
                };
                *marks = self.scaled.iter().fold([0; LANES], larger).map(exponent);
            }
            let exponents = *marks;
            for (index, scaled) in self.scaled.iter().enumerate() {
                let mut channel = Channel { quads, pairs, index };
                let Some(values) = channel.group(group) else { return };
                for lane in 0..LANES {
                    let value = Entry::quantize(scaled[lane], exponents[lane]);
                    values[2 * lane] = value as i16;
                    if !in_range(value) {
                        cold_path();
                        marks[lane] |= BAD;
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn layer(&mut self, layer: &Layer, run: Run, before: &[Quad], quads: &mut [Quad]) {
        let pairs = layer.shape.paired_channels() / 2;
        let first = layer.sources.first().copied().unwrap_or(0);
        let source = before.get(self.place(first.into())).unwrap_or_default();
        let length = self.model.network().tap_length(layer);
        let short = run == Run::Whole && layer.sources.len() == 1 && length <= 2 * tile::SHORT;
        for index in 0..layer.shape.channels.into() {
            let shift = match &layer.op {
                Op::Conv(conv) if short => self.short_sums(conv, index, length, source),
                Op::Conv(conv) => self.long_sums(layer, conv, run, index, before),
                Op::Add { weights, shift } => {
                    let weights = [weights.at(2 * index), weights.at(2 * index + 1)];
                    self.weighted_sums(layer, index, &weights, *shift, before)
                }
                Op::Multiply { shift } => self.products(layer, index, *shift, before),
                Op::Identity => self.weighted_sums(layer, index, &[1], 0, before),
                // None of these is part of a per-pixel model.
                Op::MaxPool(_)
                | Op::Upsample(_)
                | Op::Depthwise(_)
                | Op::AveragePool { .. }
                | Op::DepthToSpace(_)
                | Op::Pad { .. }
                | Op::Resize { .. } => return,
            };
            let channel = Channel { quads, pairs, index };
            match layer.activation {
                Activation::Tanh => tile::tanh(self.sums, shift, channel),
                Activation::Linear => self.rectify(LINEAR, shift, channel),
                Activation::LeakyRelu(slope) => self.rectify(slope.into(), shift, channel),
                Activation::Prelu(slopes) => self.rectify(slopes.at(index).into(), shift, channel),
                other @ (Activation::Clip { .. } | Activation::Table(_)) => {
                    self.activate(other, shift, channel)
                }
            }
        }
    }

    /// Sums one filter in 32 bits. Like its two siblings, it returns the shift that is still due.
    #[inline(always)]
    fn short_sums(&mut self, conv: &Conv, channel: usize, length: usize, source: &[Quad]) -> u8 {
        let (bias, filter) = (conv.bias.at(channel), conv.weights.row(channel, length));
        let shrinks = self.model.network().entry.exponent;
        let start = half(conv.shift) + if shrinks { 0 } else { bias };
        tile::short_sums(self.sums, source, filter.bytes().as_chunks().0, start);
        if shrinks {
            for (sums, marks) in self.sums.iter_mut().zip(&*self.marks) {
                // A pixel that is out of range may get any bias that cannot overflow.
                each_lane!(|lane| sums[lane] += shrink(bias, marks[lane]));
            }
        }
        conv.shift
    }

    #[inline(never)]
    fn long_sums(
        &mut self,
        layer: &Layer,
        conv: &Conv,
        run: Run,
        channel: usize,
        before: &[Quad],
    ) -> u8 {
        let filter = conv.weights.row(channel, self.model.network().tap_length(layer));
        let mut sources = [const { None }; crate::format::MAX_SOURCES];
        for (groups, &source) in sources.iter_mut().zip(&layer.sources) {
            *groups = Some(self.groups(before, source));
        }
        for (results, marks) in self.sums.iter_mut().zip(&*self.marks) {
            let mut sums = marks.map(|mark| i64::from(shrink(conv.bias.at(channel), mark & !BAD)));
            let mut weights = filter.bytes().as_chunks().0;
            for quads in sources.iter_mut().map_while(|groups| groups.as_mut()?.next()) {
                tile::accumulate(&mut sums, quads, weights, run);
                weights = weights.get(quads.len()..).unwrap_or_default();
            }
            *results = sums.map(|sum| rescale(sum, conv.shift));
        }
        0
    }

    /// Sums one channel of each source.
    #[inline(never)]
    fn weighted_sums(
        &mut self,
        layer: &Layer,
        channel: usize,
        weights: &[i16],
        shift: u8,
        before: &[Quad],
    ) -> u8 {
        self.sums.fill([half(shift); LANES]);
        for (&source, &weight) in layer.sources.iter().zip(weights) {
            let quads = self.groups(before, source).map_while(|group| group.get(channel / 2));
            for (sums, quad) in self.sums.iter_mut().zip(quads) {
                for (sum, &pair) in sums.iter_mut().zip(quad) {
                    *sum += i32::from(weight) * i32::from(cast::<_, [i16; 2]>(pair)[channel % 2]);
                }
            }
        }
        shift
    }

    /// Multiplies one channel of the first source by that of the second, or by its only one.
    #[inline(never)]
    fn products(&mut self, layer: &Layer, channel: usize, shift: u8, before: &[Quad]) -> u8 {
        self.weighted_sums(layer, channel, &[1], 0, before);
        let second = layer.sources.last().copied().unwrap_or(0);
        let channel =
            if self.model.network().tensor(second.into()).channels == 1 { 0 } else { channel };
        let quads = self.groups(before, second).map_while(|group| group.get(channel / 2));
        for (sums, quad) in self.sums.iter_mut().zip(quads) {
            for (sum, &pair) in sums.iter_mut().zip(quad) {
                *sum = *sum * i32::from(cast::<_, [i16; 2]>(pair)[channel % 2]) + half(shift);
            }
        }
        shift
    }

    /// Stores the shifted sums, the negative ones times `slope·2⁻¹⁵`.
    #[inline(never)]
    fn rectify(&mut self, slope: i32, shift: u8, channel: Channel) {
        let (all, step): (&mut [i16], _) =
            (cast_slice_mut(channel.quads), channel.pairs * 2 * LANES);
        let mut rest =
            all.get_mut(channel.index / 2 * 2 * LANES + channel.index % 2..).unwrap_or_default();
        for (sums, marks) in self.sums.iter().zip(&mut *self.marks) {
            let Some(values) = rest.first_chunk_mut::<{ 2 * LANES - 1 }>() else { return };
            let mut results = *sums;
            each_lane!(|lane| {
                results[lane] = results[lane].wrapping_shr(shift.into());
                values[2 * lane] = results[lane] as i16;
            });
            let [a, b, c, d] = results;
            if !(in_range(a) && in_range(b) && in_range(c) && in_range(d)) {
                mark_out_of_range(sums, shift, marks);
            }
            if slope != LINEAR {
                each_lane!(|lane| values[2 * lane] = prelu(values[2 * lane], slope as i16));
            }
            rest = rest.get_mut(step..).unwrap_or_default();
        }
    }

    #[inline(never)]
    fn activate(&mut self, activation: Activation, shift: u8, mut channel: Channel) {
        for (group, (sums, marks)) in self.sums.iter().zip(&mut *self.marks).enumerate() {
            let index = channel.index;
            let Some(values) = channel.group(group) else { return };
            for lane in 0..LANES {
                let (value, fits) = activation.apply(sums[lane].wrapping_shr(shift.into()), index);
                values[2 * lane] = value;
                marks[lane] |= if fits { 0 } else { BAD };
            }
        }
    }

    #[inline(never)]
    fn leave(&mut self, quads: &mut [Quad], input: Input, output: &mut Output) {
        let Network { entry, exit, .. } = self.model.network();
        let pairs = exit.scale.len().div_ceil(2);
        for index in 0..exit.scale.len() {
            let (mut channel, scaling) = (Channel { quads, pairs, index }, exit.channel(index));
            let bypass = exit.bypass.row(index, entry.shape.channels.into());
            let plain = !entry.exponent && bypass.is_empty();
            let done = if plain { tile::leave(exit, &mut channel, output) } else { 0 };
            for (group, marks) in self.marks.iter_mut().enumerate().skip(done) {
                let Some(values) = channel.group(group) else { return };
                let mut floats =
                    from_fn(|lane| scaling.restore(values[2 * lane], marks[lane] & !BAD));
                if !bypass.is_empty() {
                    floats = input.mix(entry, floats, group, 0, bypass);
                }
                for ((pixel, float), mark) in (group * LANES..output.pixels).zip(floats).zip(marks)
                {
                    output.set(pixel, index, float);
                    if !float.is_finite() {
                        *mark |= BAD;
                    }
                }
            }
        }
    }
}

#[cold]
#[inline(never)]
fn mark_out_of_range(sums: &[i32; LANES], shift: u8, marks: &mut [u32; LANES]) {
    for (sum, mark) in sums.iter().zip(marks) {
        *mark |= if in_range(sum.wrapping_shr(shift.into())) { 0 } else { BAD };
    }
}
