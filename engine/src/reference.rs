//! The specification as code: one value at a time, with 64-bit sums. Other kernels are tested
//! against it.

use crate::arithmetic::{MARK, MISSING, in_range, saturate, softmax};
use crate::batch::Batch;
use crate::format::{Entry, Network, Shape, Version};
use crate::operators::{At, Operands, Site};
use crate::passes::{Pass, Survey};
use crate::plan::{Plan, Sources, aligned, padded};
use crate::timestream::{Piece, Steps, wide};
use crate::{Model, marks};

/// One tensor of one pass over a sample, as [`Engine::trace`](crate::Engine::trace) shows it.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// The sample's number in the batch.
    pub sample: usize,
    /// Counted from 0. Only a bright patch has more than one.
    pub pass: usize,
    /// The exponent of that pass.
    pub exponent: u32,
    /// Number 0 is the entry's, and number `i + 1` layer `i`'s.
    pub index: usize,
    /// Its size.
    pub shape: Shape,
    /// `[row][column][channel]`. Every channel of a withheld place holds [`MARK`].
    pub values: &'a [i16],
    /// Whether no place of this pass has been withheld so far.
    pub in_range: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    plan: Plan,
}

impl Reference {
    pub fn new(network: &Network) -> Self {
        Self { plan: Plan::new(network, |tensor| network.tensor(tensor).values()) }
    }

    pub fn arena_bytes(&self) -> usize {
        padded::<i16>(self.plan.length, align_of::<i16>())
    }

    /// Runs the batch, shows every tensor to `watch`, and counts the samples with a withheld place.
    pub fn run(
        &self,
        model: &Model,
        batch: &mut Batch,
        arena: &mut [u8],
        watch: &mut dyn FnMut(Tensor),
    ) -> usize {
        let arena = aligned(arena, align_of::<i16>());
        let mut missing = 0;
        for number in 0..batch.samples {
            let mut sample = Sample { model, plan: &self.plan, batch, number };
            missing += usize::from(!sample.run(arena, watch));
        }
        missing
    }
}

struct Sample<'a, 'b> {
    model: &'a Model<'a>,
    plan: &'a Plan,
    batch: &'a mut Batch<'b>,
    number: usize,
}

impl Sample<'_, '_> {
    /// Writes the outputs, and says whether none is withheld.
    fn run(&mut self, arena: &mut [i16], watch: &mut dyn FnMut(Tensor)) -> bool {
        let network = self.model.network();
        let (entry, mut survey) = (&network.entry, Survey::default());
        let mut pass = if self.model.is_per_pixel() {
            Pass { exponent: entry.exponent_of(|pixel, c| self.input(pixel, c)), floor: 0 }
        } else {
            for pixel in 0..entry.shape.pixels() {
                (0..entry.offset.len()).for_each(|c| survey.add(self.scaled(pixel, c)));
            }
            survey.first(network)
        };
        self.batch.withhold(self.number);
        for count in 0.. {
            let in_range = self.tensors(count, pass.exponent, arena, watch);
            let whole = self.leave(pass, &arena[self.plan.place(network.layers.len())]);
            if network.version == Version::One && !(in_range && whole) {
                self.batch.withhold(self.number);
                break;
            }
            match survey.after(network, pass) {
                Some(next) if !whole => pass = next,
                _ => return whole,
            }
        }
        false
    }

    fn input(&self, pixel: usize, channel: usize) -> f32 {
        self.model.network().entry.clipped(channel, self.batch.get(self.number, pixel, channel))
    }

    fn scaled(&self, pixel: usize, channel: usize) -> f32 {
        self.model.network().entry.scaled(channel, |c| self.input(pixel, c))
    }

    /// Makes every tensor, and says whether none has a withheld place.
    fn tensors(
        &self,
        pass: usize,
        exponent: u32,
        arena: &mut [i16],
        watch: &mut dyn FnMut(Tensor),
    ) -> bool {
        let (network, mut clear) = (self.model.network(), true);
        for index in 0..=network.layers.len() {
            let shape = network.tensor(index);
            let (sources, values) = self.plan.split(arena, index, 1);
            let site = network.layers.get(index.wrapping_sub(1)).map(|layer| network.site(layer));
            let marked = !clear;
            for (pixel, place) in values.chunks_exact_mut(shape.channels.into()).enumerate() {
                let given = match &site {
                    None => self.enter(pixel, exponent, place),
                    Some(site) => {
                        let width = usize::from(shape.width);
                        let operands = Whole { site, sources: &sources, exponent, marked };
                        self.compute(&operands, [pixel / width, pixel % width], place)
                    }
                };
                if !given {
                    place.fill(MARK);
                    clear = false;
                }
            }
            let sample = self.number;
            watch(Tensor { sample, pass, exponent, index, shape, values, in_range: clear });
        }
        clear
    }

    /// Fills one place of tensor 0, and says whether it is in range.
    fn enter(&self, pixel: usize, exponent: u32, place: &mut [i16]) -> bool {
        place.iter_mut().enumerate().all(|(channel, slot)| {
            let value = Entry::quantize(self.scaled(pixel, channel), exponent);
            *slot = saturate(value);
            in_range(value)
        })
    }

    /// Fills one place of a layer's tensor, unless it is withheld.
    fn compute(&self, operands: &Whole, [row, column]: [usize; 2], place: &mut [i16]) -> bool {
        let site = operands.site;
        let marked = |source, y, x| operands.place(source, y, x)[0] == MARK;
        if operands.marked && marks::reaches(site, [row, column], marked) {
            let value = |x, c| match operands.place(0, 0, x) {
                [MARK, ..] => wide::known(self.input(x, c), self.scaled(x, c)),
                values => values[c].into(),
            };
            return self.model.is_stream() && wide::compute(site, column, value, place);
        }
        place.iter_mut().enumerate().all(|(channel, slot)| {
            let taken;
            let result = site.result(At { row, column, channel }, operands);
            (*slot, taken) = site.layer.activation.apply(result, channel);
            taken
        })
    }

    /// Gives outputs to the places that have none, and says whether all have them now.
    fn leave(&mut self, pass: Pass, last: &[i16]) -> bool {
        let (exit, inputs) = (&self.model.network().exit, self.model.input().channels.into());
        let mut whole = true;
        for (pixel, place) in last.chunks_exact(self.model.output().channels.into()).enumerate() {
            if !self.batch.place(self.number, pixel).0[0].is_nan() {
                continue;
            }
            let mut given = place[0] != MARK && pass.resolves(place);
            for (channel, &value) in place.iter().enumerate() {
                let scaled = exit.scaled(channel, value, pass.exponent);
                let output = exit.bypassed(channel, scaled, inputs, |c| self.input(pixel, c));
                self.batch.set(self.number, pixel, channel, output);
                given &= output.is_finite();
            }
            let (outputs, step) = self.batch.place(self.number, pixel);
            if !given {
                outputs.iter_mut().step_by(step).for_each(|output| *output = MISSING);
            } else if exit.softmax {
                softmax(outputs, step);
            }
            whole &= given;
        }
        whole
    }
}

/// A layer's sources as whole tensors.
struct Whole<'a> {
    site: &'a Site<'a>,
    sources: &'a Sources<'a, i16>,
    exponent: u32,
    /// Whether they may have withheld places.
    marked: bool,
}

impl Operands for Whole<'_> {
    fn place(&self, source: usize, row: usize, column: usize) -> &[i16] {
        let (shape, tensor) = (self.site.sources[source], self.site.layer.sources[source]);
        let (pixel, channels) = (row * usize::from(shape.width) + column, shape.channels.into());
        &self.sources.get(tensor)[pixel * channels..][..channels]
    }

    fn exponent(&self) -> u32 {
        self.exponent
    }
}

/// The reference kernel on the pieces of a stream.
pub(crate) struct ByValue;

impl Steps for ByValue {
    fn results(&self, piece: &Piece, _: &mut [u8], output: &mut [i16]) {
        let shape = piece.site.layer.shape;
        for (column, place) in output.chunks_mut(shape.paired_channels().max(1)).enumerate() {
            for (channel, slot) in place.iter_mut().enumerate().take(shape.channels.into()) {
                *slot = saturate(piece.site.result(At { row: 0, column, channel }, piece));
            }
        }
    }
}
