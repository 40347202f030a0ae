//! The caller's floats, and the caller's threads.

use crate::arithmetic::MISSING;
use crate::format::{Layout, Shape};
use crate::{Model, RunError};

/// Threads that the host lends, such as rayon's.
pub trait Threads: Sync {
    /// How many jobs can run at once.
    fn count(&self) -> usize;

    /// Runs both jobs, perhaps at once, and returns when both are done.
    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send));
}

/// The calling thread alone.
#[derive(Clone, Copy, Debug)]
pub struct OneThread;

impl Threads for OneThread {
    fn count(&self) -> usize {
        1
    }

    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        first();
        second();
    }
}

/// Input and output that hold the same whole number of samples.
pub(crate) struct Batch<'a> {
    pub input: &'a [f32],
    pub output: &'a mut [f32],
    pub samples: usize,
    /// Whether both are `[channel][sample]`, and not one sample after another.
    pub planes: bool,
    ends: [(Shape, Layout); 2],
}

impl<'a> Batch<'a> {
    pub fn new(
        model: &Model,
        input: &'a [f32],
        output: &'a mut [f32],
        planes: bool,
    ) -> Result<Self, RunError> {
        if planes && !model.is_per_pixel() {
            return Err(RunError::NotPerPixel);
        }
        let samples = input.len().checked_div(model.input().values()).unwrap_or(0);
        if samples * model.input().values() != input.len()
            || samples.checked_mul(model.output().values()) != Some(output.len())
        {
            return Err(RunError::Length);
        }
        let network = model.network();
        let ends = [(model.input(), network.entry.layout), (model.output(), network.exit.layout)];
        Ok(Self { input, output, samples, planes, ends })
    }

    #[inline(always)]
    fn index(&self, end: usize, sample: usize, pixel: usize, channel: usize) -> usize {
        let (shape, layout) = self.ends[end];
        if self.planes {
            channel * self.samples + sample
        } else {
            sample * shape.values() + layout.index(shape, pixel, channel)
        }
    }

    /// One input value.
    #[inline(always)]
    pub fn get(&self, sample: usize, pixel: usize, channel: usize) -> f32 {
        self.input.get(self.index(0, sample, pixel, channel)).copied().unwrap_or(MISSING)
    }

    /// Writes one output value.
    #[inline(always)]
    pub fn set(&mut self, sample: usize, pixel: usize, channel: usize, value: f32) {
        let index = self.index(1, sample, pixel, channel);
        if let Some(output) = self.output.get_mut(index) {
            *output = value;
        }
    }

    /// The outputs from the first channel of one place to its last, and the step between channels.
    pub fn place(&mut self, sample: usize, pixel: usize) -> (&mut [f32], usize) {
        let last = usize::from(self.ends[1].0.channels).saturating_sub(1);
        let [first, second, last] = [0, 1, last].map(|c| self.index(1, sample, pixel, c));
        (self.output.get_mut(first..last + 1).unwrap_or_default(), second - first)
    }

    /// Marks every output of `sample` as missing.
    pub fn withhold(&mut self, sample: usize) {
        let (shape, _) = self.ends[1];
        for pixel in 0..shape.pixels() {
            (0..shape.channels.into()).for_each(|c| self.set(sample, pixel, c, MISSING));
        }
    }
}
