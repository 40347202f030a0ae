//! What follows a layer's sums, on vectors: the carry, the range check and the activation.

use super::simd::{Coefficients, Simd};
use crate::arithmetic::{LIMIT, TANH, half};
use crate::format::{Activation, Table};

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

    /// The rescaled sum of some products of pairs, which fits 32 bits.
    #[inline(always)]
    pub fn rescale<const N: usize>(self, terms: [(S::V, S::V); N]) -> S::V {
        let mut sum = self.simd.start(self.half);
        for (a, b) in terms {
            sum = self.simd.dot(sum, a, b);
        }
        self.high(self.simd.total(sum))
    }

    /// The rescaled result, after any carries into `high`.
    #[inline(always)]
    pub fn result(self, sum: S::Sum, high: S::V) -> S::V {
        self.simd.add(high, self.high(self.simd.total(sum)))
    }
}

/// Activates narrowed results, and keeps in `peak` the largest size of those that must be in range,
/// or after a clip.
/// `slopes(n)` has a [`Prelu`](Activation::Prelu)'s for `values[n]`.
///
/// A table only has its results checked here. It needs too many registers for a tile, so a
/// [`Lookup`] follows.
#[inline(always)]
pub(super) fn activate<S: Simd, const N: usize>(
    simd: S,
    activation: Activation,
    mut values: [S::V; N],
    slopes: impl Fn(usize) -> S::V,
    peak: &mut S::V,
) -> [S::V; N] {
    let zero = simd.splat(0);
    macro_rules! checked {
        (|$n:ident, $value:ident| $activated:expr) => {
            for $n in 0..N {
                let $value = values[$n];
                (*peak, values[$n]) = (simd.peak_halves(*peak, $value), $activated);
            }
        };
    }
    match activation {
        Activation::Linear => checked!(|n, value| value),
        Activation::LeakyRelu(0) => checked!(|n, value| simd.max_halves(value, zero)),
        Activation::LeakyRelu(slope) => checked!(|n, value| {
            simd.max_halves(value, simd.mul_round_halves(value, simd.splat_halves(slope)))
        }),
        Activation::Prelu(_) => checked!(|n, value| {
            let leak = simd.mul_round_halves(simd.min_halves(value, zero), slopes(n));
            simd.add_halves(simd.max_halves(value, zero), leak)
        }),
        Activation::Clip { low, high } => {
            for n in 0..N {
                values[n] = clamp(simd, values[n], [low, high]);
                *peak = simd.peak_halves(*peak, values[n]);
            }
        }
        Activation::Table(_) => {
            for n in 0..N {
                *peak = simd.peak_halves(*peak, clamp(simd, values[n], checked_side(activation)));
            }
        }
        Activation::Tanh => return tanh(simd, values),
    }
    values
}

/// Bounds that bring a result into range on each side on which `activation` takes any size.
#[inline(always)]
pub(super) fn checked_side(activation: Activation) -> [i16; 2] {
    let (low, high) = activation.domain().into_inner();
    [if low == i16::MIN { 0 } else { i16::MIN }, if high == i16::MAX { 0 } else { i16::MAX }]
}

#[inline(always)]
pub(super) fn clamp<S: Simd>(simd: S, values: S::V, [low, high]: [i16; 2]) -> S::V {
    simd.min_halves(simd.max_halves(values, simd.splat_halves(low)), simd.splat_halves(high))
}

/// A table, ready for vectors.
pub(super) struct Lookup<S> {
    simd: S,
    coefficients: [Coefficients; 4],
}

impl<S: Simd> Lookup<S> {
    #[inline(always)]
    pub fn new(simd: S, table: Table) -> Self {
        let mut coefficients = [[0; _]; 4];
        for (power, stored) in coefficients.iter_mut().zip(table.coefficients.bytes().as_chunks().0)
        {
            *power = S::arrange(stored);
        }
        Self { simd, coefficients }
    }

    /// [`look_up`](crate::arithmetic::look_up) on every half.
    #[inline(always)]
    pub fn apply(&self, mut values: [S::V; 2]) -> [S::V; 2] {
        let (simd, limit) = (self.simd, LIMIT as i16);
        let coefficients = simd.segments(&self.coefficients, values);
        for n in 0..2 {
            let offset = simd.mul_low_halves(values[n], simd.splat_halves(64));
            let offset = simd.add_halves(offset, simd.splat_halves(i16::MIN));
            let mut sum = coefficients[3][n];
            for power in [2, 1, 0] {
                let product = simd.mul_high_halves(sum, offset);
                sum = simd.add_saturating_halves(product, coefficients[power][n]);
            }
            values[n] = clamp(simd, sum, [-limit, limit]);
        }
        values
    }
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
