//! The two float ends of a network, value by value. Each product and sum is rounded on its own.

use crate::arithmetic::{UNSEEN, exponent, magnitude, power_of_two, round};
use crate::format::{Entry, Exit, Numbers, Shape};

/// `start + Σ row[i]·input(i)`, from left to right.
#[inline(always)]
fn mix(start: f32, row: Numbers<f32>, input: impl Fn(usize) -> f32) -> f32 {
    row.iter().enumerate().fold(start, |sum, (channel, weight)| sum + weight * input(channel))
}

/// One channel's scale and offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaling {
    scale: f32,
    offset: f32,
}

impl Scaling {
    /// An input before the exponent and rounding.
    #[inline(always)]
    pub fn apply(self, input: f32) -> f32 {
        self.offset + self.scale * input
    }

    /// An output before any bypass.
    #[inline(always)]
    pub fn restore(self, value: i16, exponent: u32) -> f32 {
        f32::from(value) * self.scale * power_of_two(exponent as i32) + self.offset
    }
}

impl Entry<'_> {
    /// The scaling of one channel, where there is no mix.
    #[inline(always)]
    pub(crate) fn channel(&self, channel: usize) -> Scaling {
        Scaling { scale: self.scale.at(channel), offset: self.offset.at(channel) }
    }

    /// An input of `channel` after the model's clip, which leaves missing values as they are.
    #[cfg_attr(vector, inline(always))]
    pub fn clipped(&self, channel: usize, input: f32) -> f32 {
        if self.clip.is_empty() || !input.is_finite() || input == UNSEEN {
            return input;
        }
        match (self.clip.at(2 * channel), self.clip.at(2 * channel + 1)) {
            (low, _) if input < low => low,
            (_, high) if input > high => high,
            _ => input,
        }
    }

    /// The least and the largest input of `channel` that its clip lets pass.
    pub(crate) fn bounds(&self, channel: usize) -> [f32; 2] {
        match self.clip.is_empty() {
            true => [f32::MIN, f32::MAX],
            false => [self.clip.at(2 * channel), self.clip.at(2 * channel + 1)],
        }
    }

    /// The shape of tensor 0.
    pub fn tensor(&self) -> Shape {
        Shape { channels: self.offset.len() as u16, ..self.shape }
    }

    /// One `channel` of tensor 0 before the exponent and rounding, from the pixel's
    /// [`clipped`](Self::clipped) `input`.
    #[inline(always)]
    pub fn scaled(&self, channel: usize, input: impl Fn(usize) -> f32) -> f32 {
        if self.mix {
            mix(self.offset.at(channel), self.scale.row(channel, self.shape.channels.into()), input)
        } else {
            self.channel(channel).apply(input(channel))
        }
    }

    /// The one exponent of a sample whose clipped value at `(pixel, channel)` is given by `input`.
    pub fn exponent_of(&self, input: impl Fn(usize, usize) -> f32) -> u32 {
        if !self.exponent {
            return 0;
        }
        let mut peak = 0;
        for pixel in 0..self.shape.pixels() {
            for channel in 0..self.offset.len() {
                peak = peak.max(magnitude(self.scaled(channel, |c| input(pixel, c))));
            }
        }
        exponent(peak)
    }

    /// The integer for a [`scaled`](Self::scaled) value; it may be out of range.
    #[inline(always)]
    pub fn quantize(scaled: f32, exponent: u32) -> i32 {
        round(scaled * power_of_two(-(exponent as i32)))
    }
}

impl Exit<'_> {
    /// The scaling of one channel.
    #[inline(always)]
    pub(crate) fn channel(&self, channel: usize) -> Scaling {
        Scaling { scale: self.scale.at(channel), offset: self.offset.at(channel) }
    }

    /// One output `channel`, before any bypass, from the last tensor's `value`.
    #[inline(always)]
    pub fn scaled(&self, channel: usize, value: i16, exponent: u32) -> f32 {
        self.channel(channel).restore(value, exponent)
    }

    /// Adds the bypass, if there is one, from a pixel of `inputs` channels to a scaled output.
    #[inline(always)]
    pub fn bypassed(
        &self,
        channel: usize,
        scaled: f32,
        inputs: usize,
        input: impl Fn(usize) -> f32,
    ) -> f32 {
        mix(scaled, self.bypass.row(channel, inputs), input)
    }
}
