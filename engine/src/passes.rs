//! The exponents at which a patch is run, so that a bright source costs the faint sky nothing.

use crate::arithmetic::{MAX_EXPONENT, magnitude, need};
use crate::format::{Network, Version};

/// Later exponents lie this far apart, or further.
const RISE: u32 = 2;

/// What decides the passes over one patch. The order of its values does not matter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    /// Bit `e` says that some value has this [`need`]; bit 63 stands for all over the limit.
    needs: u64,
    /// `Σ max(0, ⌊log₂|t|⌋)` over the values that are neither zero nor missing.
    octaves: u64,
    /// How many those are.
    count: u32,
}

/// One run over a patch. It gives outputs only to places that have none yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    /// The `e` of the entry, the biases and the exit.
    pub exponent: u32,
    /// A place of the last tensor is withheld unless one of its values is at least this large.
    pub floor: u16,
}

impl Survey {
    /// Takes in one entry value `t`, from before the exponent and rounding.
    #[inline]
    pub fn add(&mut self, scaled: f32) {
        let size = magnitude(scaled);
        if need(size) > MAX_EXPONENT {
            self.needs |= 1 << 63;
        } else if size > 0 {
            self.needs |= 1 << need(size);
            self.octaves += u64::from((size >> 23).saturating_sub(127));
            self.count = self.count.wrapping_add(1);
        }
    }

    /// The pass with which `network` starts on this patch. It is the only one in version 1, and in
    /// a model without an exponent.
    pub fn first(&self, network: &Network) -> Pass {
        let exponent = match network.version {
            _ if !network.entry.exponent => 0,
            Version::One => self.needs.checked_ilog2().unwrap_or(0).min(MAX_EXPONENT),
            Version::Two => self.top().min(network.entry.passes.first.into()),
        };
        Pass { exponent, floor: 0 }
    }

    /// The pass that follows `pass`, if there is one. It is not needed once no output is withheld.
    pub fn after(&self, network: &Network, pass: Pass) -> Option<Pass> {
        let (last, passes) = (pass.exponent, network.entry.passes);
        if !network.entry.exponent || last >= self.top() {
            return None;
        }
        let gap = self.needs.wrapping_shr(last + 1).trailing_zeros() + 1;
        let exponent = (last + gap.next_multiple_of(RISE)).min(self.top());
        let enough = u64::from(self.count) * u64::from(exponent + u32::from(passes.bits));
        let coarse = exponent > passes.trusted.into() && self.octaves < enough;
        Some(Pass { exponent, floor: u16::from(coarse).wrapping_shl(passes.bits.into()) })
    }

    fn top(&self) -> u32 {
        (self.needs & !(1 << 63)).checked_ilog2().unwrap_or(0)
    }
}

impl Pass {
    /// Whether a place of the last tensor, with these channels, is large enough to be given.
    #[inline(always)]
    pub fn resolves(self, place: &[i16]) -> bool {
        place.iter().any(|value| value.unsigned_abs() >= self.floor)
    }
}
