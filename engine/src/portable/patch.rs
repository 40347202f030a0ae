//! A patch on its way through the rings.

use core::hint::cold_path;

use bytemuck::{cast_slice, cast_slice_mut, try_cast_slice};

use super::floats::{Input, Output, strided};
use super::rings::{Sources, open};
use super::{Fed, Stream, conv};
use crate::arithmetic::{MISSING, exponent, in_range, magnitude};
use crate::format::{Entry, Op};
use crate::{RunError, rows};

/// How far the current patch has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    surveyed: usize,
    /// The largest [`magnitude`] in the survey.
    peak: u32,
    /// The pixels in the input row that is being filled.
    entered: usize,
    /// The pixels of the latest output row that have not yet been given.
    pending: usize,
    out_of_range: bool,
}

impl Stream<'_> {
    pub(super) fn survey_patch(&mut self, input: Input) -> Result<(), RunError> {
        if !self.model.needs_survey() {
            return Ok(());
        }
        if input.pixels > self.model.input().pixels() - self.progress.surveyed {
            return Err(RunError::Survey);
        }
        let entry = &self.model.network().entry;
        let mut peak = self.progress.peak;
        for channel in 0..entry.offset.len() {
            let scaling = entry.channel(channel);
            input.channel(channel).for_each(|x| peak = peak.max(magnitude(scaling.apply(x))));
        }
        self.progress.peak = peak;
        self.progress.surveyed += input.pixels;
        Ok(())
    }

    pub(super) fn advance_patch(
        &mut self,
        input: Input,
        mut output: Output,
    ) -> Result<Fed, RunError> {
        let network = self.model.network();
        if self.model.needs_survey() && self.progress.surveyed < self.model.input().pixels() {
            return Err(RunError::Survey);
        }
        let mut fed = Fed::default();
        loop {
            if self.progress.pending > 0 {
                fed.given += self.leave(output.part(fed.given, self.progress.pending));
                if self.progress.pending > 0 {
                    return Ok(fed);
                }
            }
            let Some(tensor) = self.rings.next(network) else { break };
            let width = usize::from(network.tensor(tensor).width);
            if tensor == 0 {
                fed.taken += self.enter(input.part(fed.taken, width - self.progress.entered));
                if self.progress.entered < width {
                    return Ok(fed);
                }
                self.progress.entered = 0;
            } else {
                self.progress.out_of_range |= self.make_row(tensor) != Some(true);
            }
            self.rings.advance(tensor);
            if tensor == network.layers.len() {
                self.progress.pending = width;
            }
        }
        (fed.samples, fed.missing) = (1, self.progress.out_of_range.into());
        self.restart();
        Ok(fed)
    }

    /// Adds `input` to the row of tensor 0 that is being filled, and counts its pixels.
    #[inline(never)]
    fn enter(&mut self, input: Input) -> usize {
        let entry = &self.model.network().entry;
        let (pitch, exponent) = (entry.shape.paired_channels(), exponent(self.progress.peak));
        let row: &mut [i16] =
            cast_slice_mut(open(self.arena, self.rings.place(0, self.rings.made(0))).1);
        let mut good = true;
        for channel in 0..entry.offset.len() {
            let scaling = entry.channel(channel);
            let slots = row.get_mut(self.progress.entered * pitch + channel..).unwrap_or_default();
            for (input, at) in input.channel(channel).zip(strided(pitch)) {
                let value = Entry::quantize(scaling.apply(input), exponent);
                let Some(slot) = slots.get_mut(at) else { break };
                *slot = value as i16;
                if !in_range(value) {
                    cold_path();
                    good = false;
                }
            }
        }
        self.progress.out_of_range |= !good;
        self.progress.entered += input.pixels;
        input.pixels
    }

    /// Makes the next row of a layer's tensor, and says whether it is in range.
    #[inline(never)]
    fn make_row(&mut self, tensor: usize) -> Option<bool> {
        let (network, index, row) = (self.model.network(), tensor - 1, self.rings.made(tensor));
        let layer = network.layers.get(index)?;
        let (arena, gathered) = self.arena.split_at_mut_checked(self.rings.words())?;
        let (before, output) = open(arena, self.rings.place(tensor, row));
        let (sources, output) = (Sources { rings: &self.rings, before }, cast_slice_mut(output));
        if let Op::Conv(conv) = &layer.op {
            let (run, exponent) = (self.model.run_of(index), exponent(self.progress.peak));
            let job = conv::Row { network, layer, conv, run, exponent, sources, row };
            return job.fill(gathered.as_chunks_mut().0, output);
        }
        let source = |number: usize, y| {
            let pairs = sources.row(layer.sources.get(number).copied().unwrap_or(0), y);
            try_cast_slice(pairs).unwrap_or_default()
        };
        Some(rows::fill(&network.site(layer), row, 0, source, output))
    }

    /// Fills `output` from the latest row of the last tensor, and counts its pixels.
    #[inline(never)]
    fn leave(&mut self, output: Output) -> usize {
        let (network, shape) = (self.model.network(), self.model.output());
        let (pitch, exponent) = (shape.paired_channels(), exponent(self.progress.peak));
        let row: &[i16] = cast_slice(open(self.arena, self.rings.place(network.layers.len(), 0)).1);
        let first = usize::from(shape.width) - self.progress.pending;
        let mut good = true;
        for channel in 0..shape.channels.into() {
            let (scaling, span) = (network.exit.channel(channel), output.span(channel));
            let Some(values) = row.get(first * pitch + channel..) else { break };
            let Some(slots) = output.values.get_mut(span) else { break };
            let (mut from, mut to) = (0, 0);
            while let (Some(&value), Some(slot)) = (values.get(from), slots.get_mut(to)) {
                *slot = scaling.restore(value, exponent);
                if !slot.is_finite() {
                    cold_path();
                    // Processors differ in the bits of a NaN that they make.
                    (*slot, good) = (MISSING, false);
                }
                (from, to) = (from + pitch, to + output.pixel_step);
            }
        }
        self.progress.out_of_range |= !good;
        self.progress.pending -= output.pixels;
        output.pixels
    }
}
