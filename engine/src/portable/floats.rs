//! The caller's pixels, in either layout.

use core::ops::Deref;

use crate::RunError;
use crate::arithmetic::MISSING;
use crate::format::{Entry, Layout};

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
}

impl Input<'_> {
    #[inline(always)]
    pub fn get(&self, pixel: usize, channel: usize) -> f32 {
        self.values.get(self.index(pixel, channel)).copied().unwrap_or(MISSING)
    }

    /// Shows `each` every pixel's number and its [`Entry::scaled`] value in one `channel`.
    #[inline(always)]
    pub fn scaled(self, entry: &Entry, channel: usize, mut each: impl FnMut(usize, f32)) {
        // A copy, which the compiler knows that `each` cannot change.
        let entry = entry.clone();
        for pixel in 0..self.pixels {
            each(pixel, entry.scaled(channel, |c| self.get(pixel, c)));
        }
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
