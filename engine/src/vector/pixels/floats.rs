//! The caller's floats, read and written four channels of a strip at a time.

use core::ops::Deref;

use bytemuck::Zeroable;

use super::Strip;
use crate::vector::simd::{Simd, opaque};

/// Rows move four floats at a time, so this many after a strip's last are touched too.
pub(super) const SLACK: usize = 3;

/// Pixels as rows, or channels as planes.
pub(super) struct Floats<T> {
    pub values: T,
    pub channels: usize,
    /// Floats from one pixel to the next.
    pixel: usize,
    /// Floats from one channel to the next.
    channel: usize,
}

impl<T> Floats<T> {
    pub fn new(values: T, channels: usize, pixels: usize, planes: bool) -> Self {
        let (pixel, channel) = if planes { (1, pixels) } else { (channels, 1) };
        Self { values, channels, pixel, channel }
    }

    #[inline(always)]
    pub fn is_planes(&self) -> bool {
        self.pixel == 1
    }

    #[inline(always)]
    pub fn index(&self, pixel: usize, channel: usize) -> usize {
        pixel * self.pixel + channel * self.channel
    }

    #[inline(always)]
    fn with<U>(&self, values: U) -> Floats<U> {
        Floats { values, channels: self.channels, pixel: self.pixel, channel: self.channel }
    }

    /// The floats that moving `N` channels of this many strips touches, from the first.
    #[inline(always)]
    fn extent<S: Simd, const N: usize>(&self, strips: usize) -> usize {
        self.index(strips * 2 * S::LANES - 1, N - 1) + if self.is_planes() { 1 } else { 5 - N }
    }
}

impl<T: Deref<Target = [f32]>> Floats<T> {
    pub fn shared(&self) -> Floats<&[f32]> {
        self.with(&*self.values)
    }

    /// `N ≤ 4` channels from number `channel`, in `count` strips from `pixel`, checked once.
    #[inline(always)]
    pub fn strips<S: Simd, const N: usize>(
        &self,
        pixel: usize,
        channel: usize,
        count: usize,
    ) -> Floats<*const f32> {
        self.with(self.values[self.index(pixel, channel)..][..self.extent::<S, N>(count)].as_ptr())
    }
}

impl Floats<&mut [f32]> {
    /// Like [`strips`](Self::strips), for writing.
    #[inline(always)]
    pub fn strips_mut<S: Simd, const N: usize>(
        &mut self,
        pixel: usize,
        channel: usize,
        count: usize,
    ) -> Floats<*mut f32> {
        let (start, extent) = (self.index(pixel, channel), self.extent::<S, N>(count));
        let first = self.values[start..][..extent].as_mut_ptr();
        self.with(first)
    }

    /// Copies `count` pixels of the same layout, from its pixel `start` to our pixel `first`.
    pub fn copy(&mut self, first: usize, from: &Floats<&[f32]>, start: usize, count: usize) {
        let (runs, length) =
            if self.is_planes() { (self.channels, count) } else { (1, count * self.pixel) };
        for channel in 0..runs {
            let to = self.index(first, channel);
            self.values[to..][..length]
                .copy_from_slice(&from.values[from.index(start, channel)..][..length]);
        }
    }
}

impl Floats<*const f32> {
    /// # Safety
    /// `strip` must be one of those that `self` was made for, with the same `S` and `N`.
    #[inline(always)]
    pub unsafe fn read<S: Simd, const N: usize>(&self, simd: S, strip: usize) -> [Strip<S>; N] {
        let mut first = self.values.wrapping_add(strip * 2 * S::LANES * self.pixel);
        let mut strips = [Strip::<S>::zeroed(); N];
        if self.is_planes() {
            for n in 0..N {
                // SAFETY: within the extent.
                strips[n] =
                    unsafe { first.add(n * self.channel).cast::<Strip<S>>().read_unaligned() };
            }
            return strips;
        }
        for side in 0..2 {
            let mut rows = [S::V::zeroed(); 4];
            for quad in 0..S::LANES / 4 {
                first = opaque(first);
                for row in 0..4 {
                    // SAFETY: within the extent.
                    let floats =
                        unsafe { first.add(row * self.pixel).cast::<S::Quad>().read_unaligned() };
                    rows[row] = simd.insert(rows[row], quad, floats);
                }
                first = first.wrapping_add(4 * self.pixel);
            }
            let columns = simd.transpose(rows);
            for n in 0..N {
                strips[n][side] = columns[n];
            }
        }
        strips
    }
}

impl Floats<*mut f32> {
    /// In rows, fewer than four channels may spoil what follows each pixel's last: write them first.
    ///
    /// # Safety
    /// `strip` must be one of those that `self` was made for, with the same `S` and `N`.
    #[inline(always)]
    pub unsafe fn write<S: Simd, const N: usize>(
        &self,
        simd: S,
        strip: usize,
        strips: [Strip<S>; N],
    ) {
        let mut first = self.values.wrapping_add(strip * 2 * S::LANES * self.pixel);
        if self.is_planes() {
            for n in 0..N {
                // SAFETY: within the extent.
                unsafe {
                    first.add(n * self.channel).cast::<Strip<S>>().write_unaligned(strips[n])
                };
            }
        } else if N == 2 && self.pixel == 2 {
            let [a, b] = [strips[0], strips[N - 1]];
            let rows = [simd.interleave(a[0], b[0]), simd.interleave(a[1], b[1])];
            // SAFETY: within the extent.
            unsafe { first.cast::<[Strip<S>; 2]>().write_unaligned(rows) };
        } else {
            for side in 0..2 {
                let mut columns = [strips[0][side]; 4];
                for n in 0..N {
                    columns[n] = strips[n][side];
                }
                let rows = simd.transpose(columns);
                for quad in 0..S::LANES / 4 {
                    first = opaque(first).cast_mut();
                    for row in 0..4 {
                        let floats = simd.extract(rows[row], quad);
                        // SAFETY: within the extent.
                        unsafe {
                            first.add(row * self.pixel).cast::<S::Quad>().write_unaligned(floats)
                        };
                    }
                    first = first.wrapping_add(4 * self.pixel);
                }
            }
        }
    }
}

/// Evaluates `$job` for each group of up to four channels, the last and shortest first, with the
/// group's first channel and its size as a constant.
macro_rules! fours {
    ($channels:expr, |$first:ident, $count:ident| $job:expr) => {
        for $first in (0..$channels).step_by(4).rev() {
            match $channels - $first {
                1 => {
                    const $count: usize = 1;
                    $job
                }
                2 => {
                    const $count: usize = 2;
                    $job
                }
                3 => {
                    const $count: usize = 3;
                    $job
                }
                _ => {
                    const $count: usize = 4;
                    $job
                }
            }
        }
    };
}
pub(super) use fours;
