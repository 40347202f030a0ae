//! What a processor must supply.

use bytemuck::Pod;

/// The most 32-bit lanes in any processor's vector.
pub(super) const MAX_LANES: usize = 16;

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

    /// All lanes of `a` and `b`, saturated to halves, in an order of the processor's choosing.
    fn narrow(self, a: Self::V, b: Self::V) -> Self::V;
    /// The result of [`narrow`](Self::narrow) with all of `a` before all of `b`.
    fn in_order(self, narrowed: Self::V) -> Self::V;
    /// For `first = narrow(a, b)` and `second = narrow(c, d)`, the lanes `[(a, c), (b, d)]`.
    fn pair(self, first: Self::V, second: Self::V) -> [Self::V; 2];

    fn add_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// Unsigned: that of −32768 is 32768.
    fn abs_halves(self, a: Self::V) -> Self::V;
    fn max_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn max_unsigned_halves(self, a: Self::V, b: Self::V) -> Self::V;
    fn min_unsigned_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `(a·b + 2¹⁴) >> 15`, for `b ≥ 0`.
    fn mul_round_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `(a·b) >> 16`, for even `b`.
    fn mul_high_halves(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a` negated where `sign` is negative; `a` must be zero where `sign` is.
    fn sign_halves(self, a: Self::V, sign: Self::V) -> Self::V;
    /// The top four bits of each half, in the form that [`look_up`](Self::look_up) takes, and the
    /// half shifted left by four.
    fn split_halves(self, a: Self::V) -> [Self::V; 2];
    fn look_up(self, table: &[i16; 8], index: Self::V) -> Self::V;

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

    /// Writes the first `count` halves of `a`, which has at least as many.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store_halves(self, a: Self::V, count: usize, to: *mut i16) {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping((&raw const a).cast(), count) }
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

    #[inline(always)]
    fn splat_halves(self, half: i16) -> Self::V {
        self.splat(i32::from(half as u16).wrapping_mul(0x1_0001))
    }

    #[inline(always)]
    fn splat_float(self, float: f32) -> Self::V {
        self.splat(float.to_bits() as i32)
    }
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
