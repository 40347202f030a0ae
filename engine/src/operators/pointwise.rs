//! The operators that read one place of each source.

use super::{At, Operands, Operator, Site, Timing, Traits};
use crate::Fault;
use crate::arithmetic::rescale;
use crate::check::require;
use crate::format::{MAX_SHIFT, Numbers};
use crate::geometry::Taps;
use crate::overflow::Run;

/// With the rounding half of any shift, this keeps a sum of two tensors within 32 bits.
const MAX_ADD_WEIGHTS: u32 = 65000;

/// The position that `output` reads along an axis of this `size`, which is its own or 1.
fn repeated(output: usize, size: u16) -> usize {
    if size == 1 { 0 } else { output }
}

pub(super) struct Add<'a> {
    pub weights: Numbers<'a, i16>,
    pub shift: u8,
}

impl Operator for Add<'_> {
    const NAME: &'static str = "Add";
    const TRAITS: Traits = Traits { sources: [2, 2], scales: true, keeps_peak: false };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        let channels = usize::from(site.layer.shape.channels);
        require(site.shapes().iter().all(|&each| each == site.layer.shape), Fault::Shape)?;
        require(self.weights.len() == 2 * channels, Fault::Length)?;
        let size = |index| u32::from(self.weights.at(index).unsigned_abs());
        let fits = (0..channels).all(|c| size(2 * c) + size(2 * c + 1) <= MAX_ADD_WEIGHTS);
        require(fits && self.shift <= MAX_SHIFT, Fault::Overflow).map(|()| Run::Whole)
    }

    fn reads(&self, _: usize, output: usize, _: u16) -> Taps {
        Taps::neighbours(output, 1)
    }

    fn result(&self, _: &Site, at: At, operands: &impl Operands) -> i32 {
        let weight = |source| i64::from(self.weights.at(2 * at.channel + source));
        rescale(weight(0) * operands.value(0, at) + weight(1) * operands.value(1, at), self.shift)
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::times(1))
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn products(&self, site: &Site) -> u64 {
        2 * site.layer.shape.values() as u64
    }
}

pub(super) struct Multiply {
    pub shift: u8,
}

impl Operator for Multiply {
    const NAME: &'static str = "Multiply";
    const TRAITS: Traits = Traits { sources: [2, 2], scales: false, keeps_peak: false };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        let [a, b, ..] = site.sources;
        let spreads = |whole: u16, size: u16| size == whole || size == 1;
        let places = spreads(a.height, b.height) && spreads(a.width, b.width);
        require(a == site.layer.shape && places && spreads(a.channels, b.channels), Fault::Shape)?;
        // A product is at most 2³⁰, and the rounding half 2²³.
        require(self.shift <= MAX_SHIFT, Fault::Overflow).map(|()| Run::Whole)
    }

    fn reads(&self, _: usize, output: usize, size: u16) -> Taps {
        Taps::neighbours(repeated(output, size), 1)
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let second = site.sources[1];
        let there = At {
            row: repeated(at.row, second.height),
            column: repeated(at.column, second.width),
            channel: repeated(at.channel, second.channels),
        };
        rescale(operands.value(0, at) * operands.value(1, there), self.shift)
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::times(1))
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn products(&self, site: &Site) -> u64 {
        site.layer.shape.values() as u64
    }
}

pub(super) struct Identity;

impl Operator for Identity {
    const NAME: &'static str = "Identity";
    const TRAITS: Traits = Traits { sources: [1, 1], scales: true, keeps_peak: true };

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        require(site.layer.shape == site.sources[0], Fault::Shape).map(|()| Run::Whole)
    }

    fn reads(&self, _: usize, output: usize, _: u16) -> Taps {
        Taps::neighbours(output, 1)
    }

    fn result(&self, _: &Site, at: At, operands: &impl Operands) -> i32 {
        operands.value(0, at) as i32
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::times(1))
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn products(&self, _: &Site) -> u64 {
        0
    }
}
