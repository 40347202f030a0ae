//! The kernel for small processors. It reads weights where they lie, and takes a patch row by row,
//! keeping of each tensor only the rows that are still to be read.
//!
//! Nothing here can panic: every slice is taken with `get`, whose `None` the plan rules out.

mod block;
mod conv;
#[cfg(dsp)]
mod dsp;
mod floats;
mod patch;
#[cfg(not(dsp))]
mod plain;
mod rings;

#[cfg(dsp)]
use dsp as tile;
use floats::{Floats, Input, Output};
use patch::Progress;
#[cfg(not(dsp))]
use plain as tile;
use rings::Rings;

use crate::arithmetic::MISSING;
use crate::batch::Batch;
use crate::format::Layout;
use crate::plan::aligned;
use crate::{Digest, Model, RunError};

pub(crate) use crate::reference::ByValue as Pieces;

/// Whether this kernel can run `model`. The reference runs any other.
pub(crate) fn runs(model: &Model) -> bool {
    model.network().version == crate::format::Version::One
}

/// The pixels that a tile works on at once, so that each weight read serves all of them.
const LANES: usize = 4;

/// Two neighbouring channels, as `[i16; 2]`.
type Pair = u32;
/// The same pair of channels in each lane.
type Quad = [Pair; LANES];
/// Two neighbouring weights, as the model stores them.
type WeightPair = [u8; 4];

/// What one call of [`Stream::feed`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fed {
    /// Input pixels used. Offer the rest again.
    pub taken: usize,
    /// Output pixels written.
    pub given: usize,
    /// Samples completed.
    pub samples: usize,
    /// How many of those are missing. A missing pixel is written as such. A patch is known to be
    /// missing only at its end, so the caller must then discard the rows that it was given.
    pub missing: usize,
}

/// Runs a model on pixels as they arrive, in the least memory, with the bits of every other kernel.
#[derive(Debug)]
pub struct Stream<'a> {
    model: &'a Model<'a>,
    rings: Rings,
    /// One input and one output pixel, for the self-test.
    spare: &'a mut [f32],
    arena: &'a mut [Pair],
    progress: Progress,
}

impl<'a> Stream<'a> {
    /// The least arena for `model`, the same on every processor. A per-pixel model runs faster in
    /// up to 32 times as much.
    pub fn arena_bytes(model: &Model) -> usize {
        arena_bytes(model, &Rings::new(model))
    }

    /// Plans the `arena`, which may lie at any alignment and hold anything.
    pub fn new(model: &'a Model<'a>, arena: &'a mut [u8]) -> Result<Self, RunError> {
        if !runs(model) {
            return Err(RunError::Unavailable);
        }
        let rings = Rings::new(model);
        let short = RunError::Arena { needed: arena_bytes(model, &rings) };
        if arena.len() < arena_bytes(model, &rings) {
            return Err(short);
        }
        let words: &mut [Pair] = aligned(arena, size_of::<Pair>());
        let (spare, arena) = words.split_at_mut_checked(spare_words(model)).ok_or(short)?;
        let spare = bytemuck::cast_slice_mut(spare);
        Ok(Self { model, rings, spare, arena, progress: Progress::default() })
    }

    /// The model that it runs.
    pub fn model(&self) -> &'a Model<'a> {
        self.model
    }

    /// Abandons the patch in progress.
    pub fn restart(&mut self) {
        self.progress = Progress::default();
        self.rings.rewind();
    }

    /// Takes a first look at more pixels of the coming patch, `[pixel][channel]`. If the model
    /// [`needs_survey`](Model::needs_survey), a patch must be surveyed whole before it is fed.
    pub fn survey(&mut self, input: &[f32]) -> Result<(), RunError> {
        self.survey_patch(Floats::pixels(input, self.model.input().channels)?)
    }

    /// Takes pixels and gives results, both `[pixel][channel]` and row after row, until `input` is
    /// used up, `output` is full or a patch ends. A patch's last rows come after its input has
    /// ended: go on calling, with no input, until it counts as a sample.
    pub fn feed(&mut self, input: &[f32], output: &mut [f32]) -> Result<Fed, RunError> {
        let input = Floats::pixels(input, self.model.input().channels)?;
        self.advance(input, Floats::pixels(output, self.model.output().channels)?)
    }

    /// Runs whole samples, as [`Engine::run`](crate::Engine::run) does.
    pub fn run(&mut self, input: &[f32], output: &mut [f32]) -> Result<usize, RunError> {
        self.run_batch(&mut Batch::new(self.model, input, output, false)?)
    }

    /// Runs the model's own test vector, in no memory but the arena.
    pub fn self_test(&mut self) -> Result<(), RunError> {
        self.restart();
        let spare = core::mem::take(&mut self.spare);
        let digest = self.test_digest(spare);
        self.spare = spare;
        self.model.check_test(digest?)
    }

    pub(crate) fn run_batch(&mut self, batch: &mut Batch) -> Result<usize, RunError> {
        self.restart();
        let (network, from, to) = (self.model.network(), self.model.input(), self.model.output());
        if self.model.is_per_pixel() {
            let layout = if batch.planes { Layout::ChannelsFirst } else { Layout::ChannelsLast };
            let input = Floats::new(batch.input, layout, batch.samples, from.channels);
            let output = Floats::new(&mut *batch.output, layout, batch.samples, to.channels);
            return Ok(self.advance(input, output)?.missing);
        }
        let mut missing = 0;
        let outputs = batch.output.chunks_mut(to.values().max(1));
        for (input, output) in batch.input.chunks(from.values().max(1)).zip(outputs) {
            let input = Floats::new(input, network.entry.layout, from.pixels(), from.channels);
            self.survey_patch(input)?;
            let results = Floats::new(&mut *output, network.exit.layout, to.pixels(), to.channels);
            if self.advance(input, results)?.missing > 0 {
                output.fill(MISSING);
                missing += 1;
            }
        }
        Ok(missing)
    }

    #[inline(never)]
    fn advance(&mut self, input: Input, output: Output) -> Result<Fed, RunError> {
        if self.model.is_per_pixel() {
            Ok(block::run(self.model, &self.rings, self.arena, input, output))
        } else {
            self.advance_patch(input, output)
        }
    }

    fn test_digest(&mut self, spare: &mut [f32]) -> Result<u64, RunError> {
        let model = self.model;
        let (input, output) =
            spare.split_at_mut_checked(model.input().channels.into()).ok_or(RunError::Length)?;
        let read = |pixel, input: &mut [f32]| {
            input.iter_mut().enumerate().for_each(|(c, value)| *value = model.test_input(pixel, c));
        };
        if model.needs_survey() {
            for pixel in 0..model.input().pixels() {
                read(pixel, input);
                self.survey(input)?;
            }
        }
        let (mut digest, mut pixel, mut samples) = (Digest::default(), 0, 0);
        while samples < model.test_samples() {
            read(pixel, input);
            let fed = self.feed(input, output)?;
            if fed.given > 0 {
                digest.update(output);
            }
            if fed.missing > 0 && !model.is_per_pixel() {
                digest = Digest::default();
                (0..model.output().values()).for_each(|_| digest.update(&[MISSING]));
            }
            pixel += fed.taken;
            samples += fed.samples;
        }
        Ok(digest.value())
    }
}

impl Model<'_> {
    /// Whether a [`Stream`] must see each patch twice, because its exponent depends on its peak.
    pub fn needs_survey(&self) -> bool {
        self.network().entry.exponent && !self.is_per_pixel()
    }
}

fn spare_words(model: &Model) -> usize {
    usize::from(model.input().channels) + usize::from(model.output().channels)
}

fn arena_bytes(model: &Model, rings: &Rings) -> usize {
    let working = if model.is_per_pixel() {
        block::words(model, rings)
    } else {
        rings.words() + conv::gather_words(model)
    };
    // Saturating, since a model may ask for more than a 32-bit processor can address.
    (spare_words(model) + working).saturating_mul(size_of::<Pair>()).saturating_add(3)
}
