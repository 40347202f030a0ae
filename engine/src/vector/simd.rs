//! What a processor must supply.

use bytemuck::Pod;

use crate::format::TABLE_SEGMENTS;

/// The most 32-bit lanes in any processor's vector.
pub(super) const MAX_LANES: usize = 16;
/// The values after a tensor's last that a vector may read. They take no part in any result.
pub(super) const SLACK: usize = 2 * MAX_LANES;

/// A table's coefficients of one power, in the order that a processor looks them up in.
pub(super) type Coefficients = [u8; 2 * TABLE_SEGMENTS];

/// One instruction set. A value of the type proves that the processor has it.
///
/// A vector is seen as 32-bit *lanes* (integers or floats) or as twice as many 16-bit *halves*.
pub(super) trait Simd: Copy + Send + Sync {
    /// A vector.
    type V: Pod + Send + Sync;
    /// Four lanes of one.
    type Quad: Pod;
    /// A 32-bit sum for each lane, in whatever form [`dot`](Self::dot) is fastest on.
    type Sum: Copy;
    /// Lanes in a vector.
    const LANES: usize;
    /// Pixels in a convolution's tile: twice as many sums must fit the registers. 6 or 8.
    const TILE: usize;
    /// The time to store a vector that is read again soon, in [`dot`](Self::dot)s.
    const STORE_COST: usize = 1;

    /// Calls `job` in a function of its own in which these instructions are enabled. Whatever uses
    /// them must be inlined into `job`.
    fn enabled<T>(self, job: impl FnOnce() -> T) -> T;

    fn start(self, initial: Self::V) -> Self::Sum;
    /// Adds to each lane the two products of its halves.
    fn dot(self, sum: Self::Sum, a: Self::V, b: Self::V) -> Self::Sum;
    fn total(self, sum: Self::Sum) -> Self::V;

    fn splat(self, lane: i32) -> Self::V;
    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    /// Whether `a & b` has any bit set.
    fn overlaps(self, a: Self::V, b: Self::V) -> bool;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// Each lane by its own count, keeping the sign; counts past 31 act as 31.
    fn shift_right(self, a: Self::V, counts: Self::V) -> Self::V;
    fn shift_left(self, a: Self::V, counts: Self::V) -> Self::V;

    /// All lanes of `a` and `b`, saturated to halves: a quad of `a`, then one of `b`, and so on.
    fn narrow(self, a: Self::V, b: Self::V) -> Self::V;
    /// The result of [`narrow`](Self::narrow) with all of `a` before all of `b`.
    fn in_order(self, narrowed: Self::V) -> Self::V;
    /// For `first = narrow(a, b)` and `second = narrow(c, d)`, the lanes `[(a, c), (b, d)]`.
    fn pair(self, first: Self::V, second: Self::V) -> [Self::V; 2];

    fn add_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn add_saturating_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub_saturating_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// Unsigned: that of −32768 is 32768.
    fn abs_halves(self, a: Self::V) -> Self::V;
    fn max_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn min_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn max_unsigned_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn min_unsigned_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `(a·b + 2¹⁴) >> 15`, unless both are −32768.
    fn mul_round_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `(a·b) >> 16`, for even `b`.
    fn mul_high_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a·b` modulo 2¹⁶.
    fn mul_low_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a` negated where `sign` is negative; `a` must be zero where `sign` is.
    fn sign_halves(self, a: Self::V, sign: Self::V) -> Self::V;
    /// The top four bits of each half, in the form that [`look_up`](Self::look_up) takes, and the
    /// half shifted left by four.
    fn split_halves(self, a: Self::V) -> [Self::V; 2];
    fn look_up(self, table: &[i16; 8], index: Self::V) -> Self::V;
    /// `[power][vector]`: for each half of `values`, the coefficients of segment `(half >> 10) + 32`.
    fn segments(self, table: &[Coefficients; 4], values: [Self::V; 2]) -> [[Self::V; 2]; 4];

    /// Little-endian coefficients as [`segments`](Self::segments) takes them: unless a processor
    /// shuffles whole halves, all low bytes and then all high ones.
    #[inline(always)]
    fn arrange(stored: &Coefficients) -> Coefficients {
        let mut planes = [0; 2 * TABLE_SEGMENTS];
        for segment in 0..TABLE_SEGMENTS {
            planes[segment] = stored[2 * segment];
            planes[TABLE_SEGMENTS + segment] = stored[2 * segment + 1];
        }
        planes
    }

    fn add_floats(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul_floats(self, a: Self::V, b: Self::V) -> Self::V;
    /// The nearest integers, ties to even; out of range where too large or not finite.
    fn round(self, floats: Self::V) -> Self::V;
    fn to_floats(self, integers: Self::V) -> Self::V;
    /// The lanes of `a` and `b` in turn.
    fn interleave(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    /// `a` with this `quad` in place `index`; the places after it may change too.
    fn insert(self, a: Self::V, index: usize, quad: Self::Quad) -> Self::V;
    fn extract(self, a: Self::V, index: usize) -> Self::Quad;
    /// Transposes the 4×4 lanes that four vectors hold in each of their quads.
    fn transpose(self, rows: [Self::V; 4]) -> [Self::V; 4];

    /// Writes the first `count` halves of `a`: at least one, and no more than it has.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store_halves(self, a: Self::V, count: usize, to: *mut i16) {
        let from = (&raw const a).cast::<i16>();
        // Two pieces of a fixed size, which may overlap, cost less than a call to copy any number.
        macro_rules! both_ends {
            ($size:expr) => {
                for at in [0, count - $size] {
                    // SAFETY: the caller's promise.
                    unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), $size) }
                }
            };
        }
        match count {
            _ if count == 2 * Self::LANES => both_ends!(2 * Self::LANES),
            _ if count >= Self::LANES => both_ends!(Self::LANES),
            8.. if Self::LANES > 8 => both_ends!(8),
            4.. if Self::LANES > 4 => both_ends!(4),
            2.. => both_ends!(2),
            _ => both_ends!(1),
        }
    }

    /// `a`, computed before whatever is held after it. The compiler would put chains of dependent
    /// steps one after another, further apart than the processor looks ahead.
    #[inline(always)]
    fn hold(self, a: Self::V) -> Self::V {
        a
    }

    /// Asks for the cache line at any address.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// `peak` raised to the size of each of `values`, as unsigned halves.
    #[inline(always)]
    fn peak_halves(self, peak: Self::V, values: Self::V) -> Self::V {
        self.max_unsigned_halves(peak, self.abs_halves(values))
    }

    #[inline(always)]
    fn splat_halves(self, half: i16) -> Self::V {
        self.splat(i32::from(half as u16).wrapping_mul(0x1_0001))
    }

    #[inline(always)]
    fn splat_float(self, float: f32) -> Self::V {
        self.splat(float.to_bits() as i32)
    }
}

/// The vector of `values` that starts at `index`.
#[inline(always)]
pub(super) fn load<S: Simd>(values: &[i16], index: usize) -> S::V {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[index..index + 2 * S::LANES]))
}

/// A mask that keeps the first `count` halves of a vector.
#[inline(always)]
pub(super) fn first_halves<S: Simd>(count: usize) -> S::V {
    static EDGE: [[i16; SLACK]; 2] = [[-1; SLACK], [0; SLACK]];
    load::<S>(EDGE.as_flattened(), SLACK - count)
}

/// The largest unsigned half of `peak`.
#[inline(always)]
pub(super) fn largest_half<S: Simd>(peak: S::V) -> u16 {
    bytemuck::cast_slice(&[peak]).iter().copied().fold(0, u16::max)
}

/// Hides where a pointer came from, so that the compiler keeps addresses as this pointer plus an
/// offset, where it would otherwise give each a register of its own and run out.
#[inline(always)]
pub(super) fn opaque<T>(pointer: *const T) -> *const T {
    let mut address = pointer.expose_provenance();
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    core::ptr::with_exposed_provenance(address)
}

/// Implements methods of [`Simd`] that are one expression of intrinsics each.
macro_rules! instructions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the processor has the instructions, and any memory that
            // they read is behind a reference.
            unsafe { $body }
        }
    )*};
}
pub(super) use instructions;
