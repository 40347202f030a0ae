//! Fetches the next block's rows a few at a time, so that memory works while the arithmetic does.

use core::cell::Cell;

use crate::vector::simd::{Simd, opaque};

/// Floats in a cache line.
const LINE: usize = 16;

/// Input that is still to be fetched.
pub(super) struct Ahead {
    next: Cell<*const f32>,
    end: *const f32,
    /// Lines for each unit of work.
    lines: usize,
}

impl Ahead {
    /// Spreads `floats` over this many units of work.
    pub fn new(floats: &[f32], units: usize) -> Self {
        let (next, end) = (Cell::new(floats.as_ptr()), floats.as_ptr_range().end);
        Self { next, end, lines: floats.len().div_ceil(LINE * units) }
    }

    /// Asks for the share of `N` units.
    #[inline(always)]
    pub fn fetch<S: Simd, const N: usize>(&self, simd: S) {
        let mut next = self.next.get();
        let end = self.end.min(next.wrapping_add(self.lines * N * LINE));
        while next < end {
            for line in 0..N {
                simd.prefetch(next.wrapping_add(line * LINE));
            }
            next = opaque(next.wrapping_add(N * LINE));
        }
        self.next.set(next);
    }
}
