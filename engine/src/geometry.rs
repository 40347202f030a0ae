//! Which source positions a window joins to which outputs, one axis at a time.

use core::ops::Range;

use crate::format::{Conv, Window};

/// The rows or the columns of a window. Source positions are signed: outside the source lies
/// padding, which contributes nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub kernel: i32,
    pub stride: i32,
    pub pad: i32,
    pub dilation: i32,
    pub transposed: bool,
}

/// Evenly spaced positions within a source, and the taps that they meet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Taps {
    pub first: usize,
    pub count: usize,
    pub step: usize,
    first_tap: i32,
    tap_step: i32,
}

impl Taps {
    /// `count` neighbours, from `first`.
    pub fn neighbours(first: usize, count: usize) -> Self {
        Self { first, count, step: 1, first_tap: 0, tap_step: 1 }
    }

    /// The positions, in rising order.
    #[inline(always)]
    pub fn positions(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.count).map(move |n| self.first + n * self.step)
    }

    /// Each position, with its tap.
    #[inline(always)]
    pub fn weighted(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let tap = move |n: usize| (self.first_tap + n as i32 * self.tap_step) as usize;
        (0..self.count).map(move |n| (self.first + n * self.step, tap(n)))
    }

    /// From the first position to past the last.
    pub fn range(self) -> Range<usize> {
        self.first..self.first + self.count.checked_sub(1).map_or(0, |gaps| gaps * self.step + 1)
    }
}

impl Window {
    /// Rows, then columns.
    #[cfg_attr(not(vector), inline(never))]
    pub(crate) fn axes(&self, transposed: bool) -> [Axis; 2] {
        let axis = |kernel: u16, stride: u16, pad: u16, dilation: u16| Axis {
            kernel: kernel.into(),
            stride: stride.into(),
            pad: pad.into(),
            dilation: dilation.into(),
            transposed,
        };
        let Self { kernel, stride, pad, dilation } = self;
        [
            axis(kernel[0], stride[0], pad[0], dilation[0]),
            axis(kernel[1], stride[1], pad[1], dilation[1]),
        ]
    }
}

impl Conv<'_> {
    /// Rows, then columns.
    pub(crate) fn axes(&self) -> [Axis; 2] {
        self.window.axes(self.transposed)
    }
}

impl Axis {
    /// The positions from the first tap to past the last.
    #[inline]
    pub fn span(self) -> i32 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The positions within a source of this `size` that meet a tap of `output`.
    pub fn taps(self, output: usize, size: u16) -> Taps {
        let (reach, step) = (self.reach(output), self.dilation.max(1) as usize);
        let skipped = (reach.start.min(0).unsigned_abs() as usize).div_ceil(step) as i32;
        let first = reach.start + skipped * self.dilation;
        let count = ((reach.end.min(size.into()) - first).max(0) as usize).div_ceil(step);
        let (first_tap, tap_step) = match self.transposed {
            true => (output as i32 + self.pad - first * self.stride, -self.stride),
            false => (skipped, 1),
        };
        Taps { first: first as usize, count, step, first_tap, tap_step }
    }

    /// The outputs, among the first `count`, that one `source` position reaches.
    pub fn outputs(self, source: usize, count: u16) -> impl Iterator<Item = usize> {
        let (source, stride) = (source as i32, self.stride.max(1));
        let output = move |tap: i32| match self.transposed {
            true => Some(source * stride + tap - self.pad),
            false => {
                let start = source + self.pad - tap * self.dilation;
                start.checked_div(stride).filter(|output| output * stride == start)
            }
        };
        (0..self.kernel)
            .filter_map(output)
            .map(|output| output as usize)
            .filter(move |&output| output < count.into())
    }

    /// The source positions that reach `output`, padding and the gaps between taps included.
    #[inline]
    pub fn reach(self, output: usize) -> Range<i32> {
        let output = output as i32;
        if self.transposed {
            let after = |position: i32| position.div_euclid(self.stride.max(1)) + 1;
            after(output + self.pad - self.kernel)..after(output + self.pad)
        } else {
            let first = output * self.stride - self.pad;
            first..first + self.span()
        }
    }

    /// The positions within a source of this `size` that reach `output`.
    #[cfg_attr(vector, inline)]
    #[cfg_attr(not(vector), inline(never))]
    pub fn sources(self, output: usize, size: u16) -> Range<usize> {
        clip(self.reach(output), size)
    }

    /// The tap of an undilated window that joins `source`, which is within its reach, to `output`.
    #[inline]
    pub fn tap(self, output: usize, source: i32) -> usize {
        let output = output as i32;
        if self.transposed {
            (output + self.pad - source * self.stride) as usize
        } else {
            (source - output * self.stride + self.pad) as usize
        }
    }
}

/// The part of `positions` that lies in a source of this `size`.
#[inline]
pub(crate) fn clip(positions: Range<i32>, size: u16) -> Range<usize> {
    let inside = |position: i32| position.max(0).min(size.into()) as usize;
    inside(positions.start)..inside(positions.end)
}
