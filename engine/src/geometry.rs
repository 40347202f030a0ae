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
    pub transposed: bool,
}

impl Window {
    /// Rows, then columns.
    pub(crate) fn axes(&self, transposed: bool) -> [Axis; 2] {
        let axis = |kernel: u16, stride: u16, pad: u16| Axis {
            kernel: kernel.into(),
            stride: stride.into(),
            pad: pad.into(),
            transposed,
        };
        let Self { kernel, stride, pad } = self;
        [axis(kernel[0], stride[0], pad[0]), axis(kernel[1], stride[1], pad[1])]
    }
}

impl Conv<'_> {
    /// Rows, then columns.
    pub(crate) fn axes(&self) -> [Axis; 2] {
        self.window.axes(self.transposed)
    }
}

impl Axis {
    /// The source positions that reach `output`, padding included.
    #[inline]
    pub fn reach(self, output: usize) -> Range<i32> {
        let output = output as i32;
        if self.transposed {
            let after = |position: i32| position.div_euclid(self.stride.max(1)) + 1;
            after(output + self.pad - self.kernel)..after(output + self.pad)
        } else {
            let first = output * self.stride - self.pad;
            first..first + self.kernel
        }
    }

    /// The positions within a source of this `size` that reach `output`.
    #[inline]
    pub fn sources(self, output: usize, size: u16) -> Range<usize> {
        clip(self.reach(output), size)
    }

    /// The tap that joins `source`, which must be within its reach, to `output`.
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
