//! The caller's pixels, in either layout.

use core::ops::{Deref, Range};

use super::LANES;
use crate::RunError;
use crate::format::{Layout, Numbers};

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
    /// Each pixel's value in one `channel`.
    #[inline(always)]
    pub fn channel(&self, channel: usize) -> impl Iterator<Item = f32> {
        let values = self.values.get(self.span(channel)).unwrap_or_default();
        strided(self.pixel_step).map_while(|at| values.get(at).copied())
    }

    /// Adds to each lane's sum the products of `weights` with the channels from `first` on, left to
    /// right, for the four pixels of a `group`. Lanes past the last pixel repeat it.
    #[inline(never)]
    pub fn mix(
        &self,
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
            for (sum, values) in sums.iter_mut().zip(&lanes) {
                *sum += f32::from_le_bytes(weight) * values.get(at).unwrap_or(&0.0);
            }
        }
        sums
    }

    /// At most `count` pixels, from `first` on.
    pub fn part(self, first: usize, count: usize) -> Self {
        let values = self.values.get(self.index(first, 0)..).unwrap_or_default();
        Self { values, pixels: count.min(self.pixels - first), ..self }
    }
}

impl Output<'_> {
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

/// Zero and the multiples of `step`. It takes fewer instructions than `step_by`.
#[inline(always)]
pub(super) fn strided(step: usize) -> impl Iterator<Item = usize> {
    core::iter::successors(Some(0), move |at: &usize| Some(at.wrapping_add(step)))
}
