//! The caller's samples along time, and their way into tensor 0 and out of the last.

use super::wide;
use crate::arithmetic::{MARK, MISSING, in_range, round, softmax};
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

    /// Whether this many `values` hold all of its steps and `channels`.
    pub(super) fn fits(&self, values: usize, channels: u16) -> bool {
        let Some(last) = self.steps.checked_sub(1) else { return true };
        let across = usize::from(channels).saturating_sub(1).saturating_mul(self.channel_stride);
        last.saturating_mul(self.step_stride).saturating_add(across) < values
    }
}

/// Fills `tensor` from step `first` of the `input` on, and says whether no place is withheld. For
/// each that is, `unrounded` gets the bits of its entry values, if it has room.
#[inline(never)]
pub(super) fn enter(
    entry: &Entry,
    (input, first): (Series<Samples>, usize),
    tensor: &mut [i16],
    unrounded: &mut [u32],
) -> bool {
    let (channels, pitch) = (entry.offset.len(), entry.shape.paired_channels().max(1));
    let read = |step: usize, channel: usize| {
        input.values.at((first + step) * input.step_stride + channel * input.channel_stride)
    };
    let mut clear = true;
    for channel in 0..channels {
        let scaling = entry.channel(channel);
        for (step, slot) in tensor.iter_mut().skip(channel).step_by(pitch).enumerate() {
            let value = round(scaling.apply(entry.clipped(channel, read(step, channel))));
            *slot = if in_range(value) { value as i16 } else { MARK };
            clear &= in_range(value);
        }
    }
    if clear {
        return true;
    }
    for (step, place) in tensor.chunks_mut(pitch).enumerate() {
        if place.iter().take(channels).any(|&value| value == MARK) {
            place.fill(MARK);
            for (channel, bits) in
                unrounded.iter_mut().skip(step * channels).take(channels).enumerate()
            {
                *bits = wide::entered(entry, channel, read(step, channel)).to_bits();
            }
        }
    }
    false
}

/// Writes `tensor` to the `output` from step `first` on, and counts the places that are withheld.
#[inline(never)]
pub(super) fn leave(
    exit: &Exit,
    tensor: &[i16],
    (output, first): (&mut Series<&mut [f32]>, usize),
) -> usize {
    let (channels, stride) = (exit.scale.len(), output.channel_stride.max(1));
    let (pitch, mut finite) = (channels.next_multiple_of(2).max(1), true);
    let outputs = output.values.get_mut(first * output.step_stride..).unwrap_or_default();
    for channel in 0..channels {
        let scaling = exit.channel(channel);
        for (step, &value) in tensor.iter().skip(channel).step_by(pitch).enumerate() {
            if let Some(slot) = outputs.get_mut(step * output.step_stride + channel * stride) {
                *slot = scaling.restore(value, 0);
                finite &= slot.is_finite() & (value != MARK);
            }
        }
    }
    let mut withheld = 0;
    for (step, &value) in
        tensor.iter().step_by(pitch).enumerate().filter(|_| !finite || exit.softmax)
    {
        let start = step * output.step_stride;
        let place = outputs.get_mut(start..start + (channels - 1) * stride + 1).unwrap_or_default();
        if value == MARK || !place.iter().step_by(stride).all(|output| output.is_finite()) {
            place.iter_mut().step_by(stride).for_each(|output| *output = MISSING);
            withheld += 1;
        } else if exit.softmax {
            softmax(place, stride);
        }
    }
    withheld
}
