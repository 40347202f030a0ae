//! [`softmax`](crate::arithmetic::softmax) on many places at once, with places across the lanes.

use super::simd::Simd;
use crate::arithmetic::softmax_term;

/// Places at a time.
const CHUNK: usize = 128;

/// Turns the logits `values[place·steps[0] + channel·steps[1]]` into probabilities, and leaves the
/// withheld ones as they are.
pub(super) fn softmax<S: Simd>(
    simd: S,
    values: &mut [f32],
    [places, channels]: [usize; 2],
    steps: [usize; 2],
) {
    simd.enabled(
        #[inline(always)]
        move || {
            for first in (0..places).step_by(CHUNK) {
                let (values, count) = (&mut values[first * steps[0]..], CHUNK.min(places - first));
                let mut chunk = Chunk { values, count, channels, steps };
                let (mut largest, mut sums) = ([f32::MIN; CHUNK], [0.0; CHUNK]);
                chunk.update(|place, logit| {
                    largest[place] = if logit > largest[place] { logit } else { largest[place] };
                    logit
                });
                chunk.update(|place, logit| {
                    let term = softmax_term(logit, largest[place]);
                    sums[place] += term;
                    if logit.is_nan() { logit } else { term }
                });
                chunk.update(|place, term| if term.is_nan() { term } else { term / sums[place] });
            }
        },
    )
}

struct Chunk<'a> {
    values: &'a mut [f32],
    /// Its places.
    count: usize,
    channels: usize,
    steps: [usize; 2],
}

impl Chunk<'_> {
    /// Replaces each value by `rule(place, value)`, one channel after another.
    #[inline(always)]
    fn update(&mut self, mut rule: impl FnMut(usize, f32) -> f32) {
        let (count, step, mut gathered) = (self.count.min(CHUNK), self.steps[0], [0.0; CHUNK]);
        for channel in 0..self.channels {
            let values = &mut self.values[channel * self.steps[1]..];
            let neighbours = if step == 1 {
                &mut values[..count]
            } else {
                (0..count).for_each(|place| gathered[place] = values[place * step]);
                &mut gathered[..count]
            };
            for place in 0..count {
                neighbours[place] = rule(place, neighbours[place]);
            }
            if step != 1 {
                (0..count).for_each(|place| values[place * step] = gathered[place]);
            }
        }
    }
}
