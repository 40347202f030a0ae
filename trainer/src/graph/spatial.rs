//! Which input positions each output position reads. Pairs are `[rows, columns]`.

use std::ops::Range;

/// Tap `k` of output `o` lies at input position `o·stride + k·dilation − pad_before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Taps.
    pub kernel: [usize; 2],
    /// The step between windows.
    pub stride: [usize; 2],
    /// The step between taps.
    pub dilation: [usize; 2],
    /// Padding above and to the left.
    pub pad_before: [usize; 2],
    /// The output's size. It fixes the padding below and to the right.
    pub output: [usize; 2],
    /// The padded columns after the last window: fewer than a stride. With them, the output's width
    /// follows from any other input's.
    pub leftover: usize,
}

impl Window {
    /// Blocks of `kernel` side by side, as many as fit in `input`.
    pub fn tiles(kernel: [usize; 2], input: [usize; 2]) -> Self {
        let output = [0, 1].map(|axis| input[axis] / kernel[axis].max(1));
        // A lone window takes no step.
        let stride = [0, 1].map(|axis| if output[axis] > 1 { kernel[axis] } else { 1 });
        let leftover = (input[1] % kernel[1].max(1)) % stride[1];
        Self { kernel, stride, dilation: [1, 1], pad_before: [0, 0], output, leftover }
    }

    /// The positions from the first tap to the last.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// The positions that all windows cover, padding included.
    pub fn reach(&self, axis: usize) -> usize {
        (self.output[axis] - 1) * self.stride[axis] + self.span(axis)
    }

    /// Whether a tap falls outside an input of this size.
    pub fn overhangs(&self, input: [usize; 2]) -> bool {
        self.pad_before != [0, 0] || (0..2).any(|axis| self.reach(axis) > input[axis])
    }

    /// The positions in an axis of `length` on which the taps of `output` fall.
    pub fn sources(
        &self,
        axis: usize,
        output: usize,
        length: usize,
    ) -> std::iter::StepBy<Range<usize>> {
        let (start, pad) = (output * self.stride[axis], self.pad_before[axis]);
        let first = start + pad.saturating_sub(start).next_multiple_of(self.dilation[axis]) - pad;
        let end = (start + self.span(axis)).saturating_sub(pad).min(length);
        (first..end).step_by(self.dilation[axis])
    }

    /// Whether the first and the last window each have a tap inside an input of this size.
    pub(super) fn always_meets(&self, input: [usize; 2]) -> bool {
        (0..2).all(|axis| {
            let ends = [0, self.output[axis].saturating_sub(1)];
            ends.iter().all(|&output| self.sources(axis, output, input[axis]).len() > 0)
        })
    }
}

/// What lies beyond the edge of an axis `a b c d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// `0 0 | a b c d | 0 0`.
    Zeros,
    /// `c b | a b c d | c b`.
    Reflect,
    /// `a a | a b c d | d d`.
    Edge,
    /// `c d | a b c d | a b`.
    Wrap,
}

/// Output position `o` holds input position `o − before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pad {
    /// Positions added above and to the left; negative numbers crop.
    pub before: [isize; 2],
    /// The output's size.
    pub size: [usize; 2],
    /// What the added positions hold.
    pub mode: PadMode,
}

impl Pad {
    /// The position in an axis of `length` that `output` holds, unless it holds zero.
    pub fn source(&self, axis: usize, output: usize, length: usize) -> Option<usize> {
        let (at, length) = (output as isize - self.before[axis], length as isize);
        let source = match self.mode {
            PadMode::Zeros => at,
            PadMode::Reflect => (length - 1) - ((length - 1) - at.abs()).abs(),
            PadMode::Edge => at.clamp(0, length - 1),
            PadMode::Wrap => at.rem_euclid(length),
        };
        (0..length).contains(&source).then_some(source as usize)
    }

    /// The positions added below and to the right of an input of this size.
    pub fn after(&self, input: [usize; 2]) -> [isize; 2] {
        [0, 1].map(|axis| self.size[axis] as isize - input[axis] as isize - self.before[axis])
    }

    pub(super) fn check(&self, input: [usize; 2]) -> Result<(), String> {
        let after = self.after(input);
        let widest = |axis: usize| self.before[axis].max(after[axis]);
        if self.mode == PadMode::Reflect && (0..2).any(|axis| widest(axis) >= input[axis] as isize)
        {
            return Err(format!("it reflects more than its input of {input:?} holds"));
        }
        Ok(())
    }
}

/// Output `o` lies at input position `(o·step + start) / divisor`, kept within the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct Grid {
    pub step: i64,
    pub start: i64,
    pub divisor: i64,
}

impl Grid {
    /// Leaves an axis as it is.
    pub const SAME: Self = Self { step: 1, start: 0, divisor: 1 };

    /// The position at or before `output` in an axis of `length`, and the fraction beyond it.
    pub fn source(self, output: usize, length: usize) -> (usize, f32) {
        let last = (length as i64 - 1) * self.divisor;
        let place = (output as i64 * self.step + self.start).clamp(0, last);
        ((place / self.divisor) as usize, (place % self.divisor) as f32 / self.divisor as f32)
    }
}

/// An image on another grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    /// Where the output's rows and columns lie.
    pub grids: [Grid; 2],
    /// Whether to interpolate bilinearly; else positions are rounded down.
    pub linear: bool,
    /// The output's size.
    pub size: [usize; 2],
}
