//! The caller's pixels, in either layout.

use core::ops::{Deref, Range};

use super::LANES;
use crate::RunError;
use crate::format::{Entry, Layout, Numbers};

/// Channel `c` of pixel `p` is `values[p·pixel_step + c·channel_step]`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Floats<Values> {
    pub values: Values,
    pub pixels: usize,
    pub pixel_step: usize,
    pub channel_step: usize,
}

pub(super) type Input<'a> = Floats<&'a [f32]>;
pub(super) type Output<'a> = Floats<&'a mut [f32]>;

impl<Values: Deref<Target = [f32]>> Floats<Values> {
    pub fn new(values: Values, layout: Layout, pixels: usize, channels: u16) -> Self {
        let (pixel_step, channel_step) = match layout {
            Layout::ChannelsFirst => (1, pixels),
            Layout::ChannelsLast => (channels.into(), 1),
        };
        Self { values, pixels, pixel_step, channel_step }
    }

    /// Whole pixels, one after another.
    pub fn pixels(values: Values, channels: u16) -> Result<Self, RunError> {
        let pixels = values.len() / usize::from(channels).max(1);
        if pixels * usize::from(channels) != values.len() {
            return Err(RunError::Length);
        }
        Ok(Self::new(values, Layout::ChannelsLast, pixels, channels))
    }

    #[inline(always)]
    fn index(&self, pixel: usize, channel: usize) -> usize {
        pixel * self.pixel_step + channel * self.channel_step
    }

    /// From the first pixel's value in `channel` to the last one's.
    #[inline(always)]
    pub fn span(&self, channel: usize) -> Range<usize> {
        let end = self.pixels.checked_sub(1).map_or(0, |last| self.index(last, channel) + 1);
        self.index(0, channel)..end
    }
}

impl Input<'_> {
    /// Visits each pixel's value in one `channel`.
    #[inline(always)]
    pub fn each(&self, channel: usize, mut visit: impl FnMut(f32)) {
        let (values, mut at) = (self.values.get(self.span(channel)).unwrap_or_default(), 0);
        while let Some(&value) = values.get(at) {
            visit(value);
            at = at.wrapping_add(self.pixel_step);
        }
    }

    /// Adds to each lane's sum the products of `weights` with the channels from `first` on, left to
    /// right, for the four pixels of a `group`, after the `entry`'s clip. Lanes past the last pixel repeat it.
    #[inline(never)]
    pub fn mix(
        &self,
        entry: &Entry,
        mut sums: [f32; LANES],
        group: usize,
        first: usize,
        weights: Numbers<f32>,
    ) -> [f32; LANES] {
        let last = self.pixels.saturating_sub(1);
        let start = |lane: usize| self.index((group * LANES + lane).min(last), first);
        // Of one length, so that one bounds check serves all.
        let length = self.values.len().saturating_sub(start(LANES - 1));
        let mut lanes: [&[f32]; LANES] = [&[]; LANES];
        for (lane, values) in lanes.iter_mut().enumerate() {
            let Some(rest) = self.values.get(start(lane)..) else { return sums };
            let Some(rest) = rest.get(..length) else { return sums };
            *values = rest;
        }
        for (channel, &weight) in weights.bytes().as_chunks().0.iter().enumerate() {
            let at = channel * self.channel_step;
            let value = |lane: usize| lanes[lane].get(at).copied().unwrap_or(0.0);
            let mut values = [value(0), value(1), value(2), value(3)];
            if !entry.clip.is_empty() {
                values = clipped(entry, first + channel, values);
            }
            each_lane!(|lane| sums[lane] += f32::from_le_bytes(weight) * values[lane]);
        }
        sums
    }

    /// At most `count` pixels, from `first` on.
    pub fn part(self, first: usize, count: usize) -> Self {
        let values = self.values.get(self.index(first, 0)..).unwrap_or_default();
        Self { values, pixels: count.min(self.pixels - first), ..self }
    }
}

#[cold]
fn clipped(entry: &Entry, channel: usize, mut values: [f32; LANES]) -> [f32; LANES] {
    values.iter_mut().for_each(|value| *value = entry.clipped(channel, *value));
    values
}

impl Output<'_> {
    /// From the first of one pixel's `channels` to the last.
    #[inline(always)]
    pub fn place(&mut self, pixel: usize, channels: usize) -> &mut [f32] {
        let place = self.index(pixel, 0)..self.index(pixel, channels - 1) + 1;
        self.values.get_mut(place).unwrap_or_default()
    }

    #[inline(always)]
    pub fn set(&mut self, pixel: usize, channel: usize, value: f32) {
        let index = self.index(pixel, channel);
        if let Some(output) = self.values.get_mut(index) {
            *output = value;
        }
    }

    /// At most `count` pixels, from `first` on.
    pub fn part(&mut self, first: usize, count: usize) -> Output<'_> {
        let (start, pixels) = (self.index(first, 0), count.min(self.pixels - first));
        let values = self.values.get_mut(start..).unwrap_or_default();
        Floats { values, pixels, pixel_step: self.pixel_step, channel_step: self.channel_step }
    }
}
