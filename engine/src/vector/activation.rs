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

    /// Moves the whole steps of `sum` into `high`, which stays in memory so that the sums keep the
    /// registers.
    #[inline(always)]
    pub fn carry(self, sum: &mut S::Sum, high: &mut S::V) {
        let (total, high) = (self.simd.total(*sum), &raw mut *high);
        // SAFETY: the pointer comes from a reference.
        unsafe { high.write_volatile(self.simd.add(high.read_volatile(), self.high(total))) };
        *sum = self.simd.start(self.low(total));
    }

    /// The rescaled result, after any carries into `high`.
    #[inline(always)]
    pub fn result(self, sum: S::Sum, high: S::V) -> S::V {
        self.simd.add(high, self.high(self.simd.total(sum)))
    }
}

/// Activates narrowed results, and keeps in `peak` the largest size of those that must be in range.
#[inline(always)]
pub(super) fn activate<S: Simd, const N: usize>(
    simd: S,
    activation: Activation,
    mut values: [S::V; N],
    peak: &mut S::V,
) -> [S::V; N] {
    if activation == Activation::Tanh {
        return tanh(simd, values);
    }
    for n in 0..N {
        *peak = simd.max_unsigned_halves(*peak, simd.abs_halves(values[n]));
    }
    if let Activation::LeakyRelu(slope) = activation {
        for n in 0..N {
            let leak = simd.mul_round_halves(values[n], simd.splat_halves(slope));
            values[n] = simd.max_halves(values[n], leak);
        }
    }
    values
}

/// Each step is taken for all vectors before the next, since it waits for the one before.
#[inline(always)]
fn tanh<S: Simd, const N: usize>(simd: S, values: [S::V; N]) -> [S::V; N] {
    let (mut segments, mut offsets, mut sums) = (values, values, values);
    for n in 0..N {
        let size = simd.abs_halves(values[n]);
        [segments[n], offsets[n]] =
            simd.split_halves(simd.min_unsigned_halves(size, simd.splat_halves(i16::MAX)));
        offsets[n] = simd.add_halves(offsets[n], simd.splat_halves(i16::MIN));
        sums[n] = simd.look_up(&TANH[4], segments[n]);
    }
    for power in [3, 2, 1, 0] {
        for n in 0..N {
            let coefficient = simd.look_up(&TANH[power], segments[n]);
            let product = simd.mul_high_halves(sums[n], offsets[n]);
            sums[n] = simd.hold(simd.add_halves(product, coefficient));
        }
    }
    for n in 0..N {
        sums[n] = simd.sign_halves(sums[n], values[n]);
    }
    sums
}

/// Whether any half of a `peak` is out of range.
#[inline(always)]
pub(super) fn saturated<S: Simd>(simd: S, peak: S::V) -> bool {
    simd.overlaps(simd.add_halves(peak, simd.splat_halves(1)), simd.splat_halves(i16::MIN))
}
