//! What follows a layer's sums, on vectors: the carry, the range check and the activation.

use super::simd::Simd;
use crate::arithmetic::{TANH, half};
use crate::format::Activation;

/// A layer's shift, ready for vectors.
#[derive(Clone, Copy)]
pub(super) struct Shift<S: Simd> {
    simd: S,
    count: S::V,
    mask: S::V,
    half: S::V,
}

impl<S: Simd> Shift<S> {
    #[inline(always)]
    pub fn new(simd: S, shift: u8) -> Self {
        let (count, mask) = (simd.splat(shift.into()), simd.splat((1 << shift) - 1));
        Self { simd, count, mask, half: simd.splat(half(shift)) }
    }

    /// `value` with the half that makes [`high`](Self::high) round to nearest.
    #[inline(always)]
    pub fn rounded(self, value: S::V) -> S::V {
        self.simd.add(value, self.half)
    }

    /// The whole steps in `value`.
    #[inline(always)]
    pub fn high(self, value: S::V) -> S::V {
        self.simd.shift_right(value, self.count)
    }

    /// What [`high`](Self::high) leaves.
    #[inline(always)]
    pub fn low(self, value: S::V) -> S::V {
        self.simd.and(value, self.mask)
    }

    /// Moves the whole steps of `sum` into `high`.
    #[inline(always)]
    pub fn carry(self, sum: &mut S::Sum, high: &mut S::V) {
        let total = self.simd.total(*sum);
        *high = self.simd.add(*high, self.high(total));
        *sum = self.simd.start(self.low(total));
    }
}

/// Activates narrowed results, and keeps in `peak` the largest size of those that must be in range.
#[inline(always)]
pub(super) fn activate<S: Simd>(
    simd: S,
    activation: Activation,
    values: S::V,
    peak: &mut S::V,
) -> S::V {
    let size = simd.abs_halves(values);
    if activation == Activation::Tanh {
        let size = simd.min_unsigned_halves(size, simd.splat_halves(i16::MAX));
        let [segment, offset] = simd.split_halves(size);
        let offset = simd.add_halves(offset, simd.splat_halves(i16::MIN));
        let mut sum = simd.look_up(&TANH[4], segment);
        for power in [3, 2, 1, 0] {
            let coefficient = simd.look_up(&TANH[power], segment);
            sum = simd.add_halves(simd.mul_high_halves(sum, offset), coefficient);
        }
        return simd.sign_halves(sum, values);
    }
    *peak = simd.max_unsigned_halves(*peak, size);
    match activation {
        Activation::LeakyRelu(slope) => {
            simd.max_halves(values, simd.mul_round_halves(values, simd.splat_halves(slope)))
        }
        _ => values,
    }
}

/// Whether any half of a `peak` is out of range.
#[inline(always)]
pub(super) fn saturated<S: Simd>(simd: S, peak: S::V) -> bool {
    simd.overlaps(simd.add_halves(peak, simd.splat_halves(1)), simd.splat_halves(i16::MIN))
}
