//! The known answer that travels with a model.

use crate::arithmetic::{MISSING, magnitude, need};
use crate::format::Version;
use crate::{Digest, Engine, Model, RunError};

impl Model<'_> {
    /// The number of samples in the self-test.
    pub fn test_samples(&self) -> usize {
        if self.is_per_pixel() { self.test_pixels() } else { 1 }
    }

    /// The self-test's input at `channel` of `pixel`, counting pixels through all its samples.
    pub fn test_input(&self, pixel: usize, channel: usize) -> f32 {
        let (network, stored) = (self.network(), pixel % self.test_pixels().max(1));
        let (entry, channels) = (&network.entry, usize::from(self.input().channels));
        let input = network.self_test.pixels.at(stored * channels + channel);
        // A board has no memory in which to lay one pass over another.
        let passes = entry.exponent && network.version > Version::One && !self.is_per_pixel();
        let scaled = entry.channel(channel).apply(entry.clipped(channel, input));
        if passes && need(magnitude(scaled)) > entry.passes.first.into() { MISSING } else { input }
    }

    /// Whether `found` is the digest that the model expects of its self-test.
    pub fn check_test(&self, found: u64) -> Result<(), RunError> {
        let expected = self.network().self_test.digest;
        if found == expected { Ok(()) } else { Err(RunError::SelfTest { found, expected }) }
    }

    fn test_pixels(&self) -> usize {
        self.network().self_test.pixels.len() / usize::from(self.input().channels).max(1)
    }
}

impl Engine<'_> {
    /// Runs the self-test and returns its digest, for [`Model::check_test`]. `input` and `output`
    /// are room for exactly one sample.
    pub fn test_digest(
        &self,
        input: &mut [f32],
        output: &mut [f32],
        arena: &mut [u8],
    ) -> Result<u64, RunError> {
        let model = self.model();
        let (network, from, to) = (model.network(), model.input(), model.output());
        if input.len() != from.values() {
            return Err(RunError::Length);
        }
        let mut digest = Digest::default();
        for sample in 0..model.test_samples() {
            for pixel in 0..from.pixels() {
                for channel in 0..from.channels.into() {
                    input[network.entry.layout.index(from, pixel, channel)] =
                        model.test_input(sample + pixel, channel);
                }
            }
            self.run(input, output, arena)?;
            for pixel in 0..to.pixels() {
                for channel in 0..to.channels.into() {
                    digest.update(&[output[network.exit.layout.index(to, pixel, channel)]]);
                }
            }
        }
        Ok(digest.value())
    }
}
