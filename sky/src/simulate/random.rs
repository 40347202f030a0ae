//! Random streams named by seed, simulation number and purpose.

use std::convert::Infallible;

use rand::{RngExt, SeedableRng, TryRng};
use rand_distr::{Distribution, Poisson, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

/// Random numbers that depend only on a seed, a simulation number and a purpose.
///
/// No stream is advanced by another, so simulations can be computed in any order, and adding a
/// component to a sky leaves the others as they were. It implements [`rand::Rng`].
#[derive(Clone, Debug)]
pub struct Stream {
    key: u64,
    generator: Xoshiro256PlusPlus,
}

/// The SplitMix64 finalizer: a bijection that spreads every input bit over the word.
fn absorb(key: u64, word: u64) -> u64 {
    let mut z = (key ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Stream {
    /// The stream for one `purpose`, such as `"noise"`, of simulation `number` of `seed`.
    pub fn new(seed: u64, number: u64, purpose: &str) -> Self {
        Self::keyed(absorb(absorb(0, seed), number)).named(purpose)
    }

    fn keyed(key: u64) -> Self {
        Self { key, generator: Xoshiro256PlusPlus::seed_from_u64(key) }
    }

    /// An independent stream for a part of this purpose, however much of `self` has been drawn.
    pub fn named(&self, part: &str) -> Self {
        let start = absorb(self.key, !(part.len() as u64));
        Self::keyed(part.bytes().fold(start, |key, byte| absorb(key, byte.into())))
    }

    /// Like [`Stream::named`], for numbered parts: one for each block that a thread may take.
    pub fn part(&self, index: u64) -> Self {
        Self::keyed(absorb(self.key, index))
    }

    /// A normal deviate of mean 0 and variance 1.
    #[inline]
    pub fn normal(&mut self) -> f64 {
        self.generator.sample(StandardNormal)
    }

    /// A uniform deviate from `low` to `high`.
    #[inline]
    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.generator.random::<f64>()
    }

    /// A deviate from `low` to `high`, both positive, whose logarithm is uniform.
    pub fn log_uniform(&mut self, low: f64, high: f64) -> f64 {
        low * libm::pow(high / low, self.uniform(0.0, 1.0))
    }

    /// True with the given probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.uniform(0.0, 1.0) < probability
    }

    /// A Poisson count; zero unless the mean is positive.
    pub fn count(&mut self, mean: f64) -> usize {
        Poisson::new(mean).map_or(0, |poisson| poisson.sample(&mut self.generator) as usize)
    }
}

impl TryRng for Stream {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.generator.try_next_u32()
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        self.generator.try_next_u64()
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.generator.try_fill_bytes(bytes)
    }
}

/// The interval that a parameter is drawn from. In TOML: `[low, high]`, or one fixed number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "[f64; 2]")]
pub struct Range {
    /// The least value.
    pub low: f64,
    /// The greatest value.
    pub high: f64,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or [low, high]")]
enum Written {
    Fixed(f64),
    Between([f64; 2]),
}

impl TryFrom<Written> for Range {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let (Written::Fixed(low @ high) | Written::Between([low, high])) = written;
        if low.is_finite() && high.is_finite() && low <= high {
            Ok(Self { low, high })
        } else {
            Err(format!("[{low}, {high}] is not a range: give finite numbers, the lower first"))
        }
    }
}

impl From<Range> for [f64; 2] {
    fn from(range: Range) -> Self {
        [range.low, range.high]
    }
}

impl Range {
    /// From `low` to `high`.
    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    /// Always `value`.
    pub const fn fixed(value: f64) -> Self {
        Self::new(value, value)
    }

    /// A uniform draw.
    pub fn draw(self, stream: &mut Stream) -> f64 {
        stream.uniform(self.low, self.high)
    }

    /// A draw that is uniform in the logarithm; plainly uniform if the range reaches zero.
    pub fn draw_log(self, stream: &mut Stream) -> f64 {
        if self.low > 0.0 { stream.log_uniform(self.low, self.high) } else { self.draw(stream) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_gives_its_own_stream() {
        let base = Stream::new(1, 2, "a");
        let others = [(2, 1, "a"), (1, 3, "a"), (1, 2, "b"), (1, 2, "aa"), (1, 2, "")];
        let mut first: Vec<u64> = others
            .map(|(seed, number, purpose)| Stream::new(seed, number, purpose))
            .into_iter()
            .chain([base.named("a"), base.named(""), base.part(0), base.part(1), base])
            .map(|mut stream| stream.random())
            .collect();
        first.sort_unstable();
        first.dedup();
        assert_eq!(first.len(), 10);
    }

    #[test]
    fn parts_do_not_depend_on_what_was_drawn() {
        let mut stream = Stream::new(5, 0, "noise");
        let before = stream.part(3).normal();
        stream.normal();
        assert_eq!(stream.part(3).normal(), before);
    }
}
