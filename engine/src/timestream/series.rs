//! The caller's samples along time, and their way into tensor 0 and out of the last.

use core::hint::cold_path;

use super::wide;
use crate::arithmetic::{MARK, MISSING, each, in_range, round, softmax};
use crate::format::{Entry, Exit};

/// What a stream takes: floats, or a converter's counts, which give the bits of the same floats.
#[derive(Clone, Copy, Debug)]
pub enum Samples<'a> {
    /// NaN marks a missing sample.
    Floats(&'a [f32]),
    /// Every value is a sample, −32768 too.
    Counts(&'a [i16]),
}

impl<'a> From<&'a [f32]> for Samples<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self::Floats(values)
    }
}

impl<'a> From<&'a [i16]> for Samples<'a> {
    fn from(values: &'a [i16]) -> Self {
        Self::Counts(values)
    }
}

impl Samples<'_> {
    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// How many values there are.
    pub fn len(self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Counts(values) => values.len(),
        }
    }

    #[inline(always)]
    fn at(self, index: usize) -> f32 {
        match self {
            Self::Floats(values) => values.get(index).copied().unwrap_or(MISSING),
            Self::Counts(values) => values.get(index).map_or(MISSING, |&count| count.into()),
        }
    }
}

/// Some steps of every channel, within a larger array: channel `c` of step `t` is
/// `values[t·step_stride + c·channel_stride]`.
#[derive(Clone, Copy, Debug)]
pub struct Series<V> {
    /// From the first channel of the first step on.
    pub values: V,
    /// How many steps there are, or there is room for.
    pub steps: usize,
    /// The distance between steps.
    pub step_stride: usize,
    /// The distance between channels.
    pub channel_stride: usize,
}

impl<V> Series<V> {
    /// `[step][channel]`.
    pub fn interleaved(values: V, steps: usize, channels: usize) -> Self {
        Self { values, steps, step_stride: channels, channel_stride: 1 }
    }

    /// `[channel][step]`, with channels `stride` apart.
    pub fn planes(values: V, steps: usize, stride: usize) -> Self {
        Self { values, steps, step_stride: 1, channel_stride: stride }
    }

    /// Whether this many `values` hold all of its steps and `channels`, and no stride is zero.
    pub(super) fn fits(&self, values: usize, channels: u16) -> bool {
        let Some(last) = self.steps.checked_sub(1) else { return true };
        let across = usize::from(channels).saturating_sub(1).saturating_mul(self.channel_stride);
        let apart =
            (self.step_stride > 0 || last == 0) && (self.channel_stride > 0 || channels == 1);
        apart && last.saturating_mul(self.step_stride).saturating_add(across) < values
    }
}

/// Fills `tensor` from step `first` of the `input` on, and says whether no place is withheld. If it has
/// room, `unrounded` gets the bits of the entry values.
#[inline(never)]
pub(super) fn enter(
    entry: &Entry,
    (input, first): (Series<Samples>, usize),
    tensor: &mut [i16],
    unrounded: &mut [u32],
) -> bool {
    #[cfg(vector)]
    if super::quick::enter(entry, (input, first), tensor) {
        return true;
    }
    let (channels, pitch, mut clear) = (entry.offset.len(), entry.shape.paired_channels(), true);
    for channel in 0..channels {
        let (scaling, [low, high]) = (entry.channel(channel), entry.bounds(channel));
        let mut from = first * input.step_stride + channel * input.channel_stride;
        let (mut to, mut kept) = (channel, channel);
        while let Some(slot) = tensor.get_mut(to) {
            let mut sample = input.values.at(from);
            if !(low <= sample && sample <= high) {
                cold_path();
                sample = entry.clipped(channel, sample);
            }
            let scaled = scaling.apply(sample);
            *slot = round(scaled) as i16;
            if let Some(bits) = unrounded.get_mut(kept) {
                *bits = wide::known(sample, scaled).to_bits();
            }
            if !in_range(round(scaled)) {
                cold_path();
                tensor.get_mut(to - channel).into_iter().for_each(|first| *first = MARK);
                clear = false;
            }
            (from, to, kept) = (from.wrapping_add(input.step_stride), to + pitch, kept + channels);
        }
    }
    clear
}

/// Writes `tensor` to the `output` from step `first` on, and counts the places that are withheld.
#[inline(never)]
pub(super) fn leave(
    exit: &Exit,
    tensor: &[i16],
    (output, first): (&mut Series<&mut [f32]>, usize),
) -> usize {
    #[cfg(vector)]
    if !exit.softmax && super::quick::leave(exit, tensor, (output, first)) {
        return 0;
    }
    let (channels, stride) = (exit.scale.len(), output.channel_stride.max(1));
    let (pitch, mut ordinary) = (channels.next_multiple_of(2), !exit.softmax);
    let (outputs, step_stride) = (&mut *output.values, output.step_stride);
    for channel in 0..channels {
        let (scaling, mut from) = (exit.channel(channel), channel);
        let mut to = first * step_stride + channel * stride;
        while let (Some(&value), Some(slot)) = (tensor.get(from), outputs.get_mut(to)) {
            *slot = scaling.restore(value, 0);
            if value == MARK || !slot.is_finite() {
                cold_path();
                ordinary = false;
            }
            (from, to) = (from + pitch, to.wrapping_add(step_stride));
        }
    }
    let (mut withheld, mut step) = (0, 0);
    while !ordinary && let Some(&mark) = tensor.get(step * pitch) {
        let start = (first + step) * step_stride;
        let place = outputs.get_mut(start..start + (channels - 1) * stride + 1).unwrap_or_default();
        let mut given = mark != MARK;
        each(place, stride, |output| given &= output.is_finite());
        if !given {
            each(place, stride, |output| *output = MISSING);
            withheld += 1;
        } else if exit.softmax {
            softmax(place, stride);
        }
        step += 1;
    }
    withheld
}
