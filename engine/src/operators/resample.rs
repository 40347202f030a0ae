//! The operators that move values to another grid.

use super::{ACROSS, At, DOWN, Ends, Operands, Operator, Site, Timing, Traits};
use crate::Fault;
use crate::arithmetic::rescale;
use crate::check::require;
use crate::format::{Border, Grid, MAX_DIVISOR};
use crate::geometry::Taps;
use crate::overflow::Run;

/// No result of these is larger than its source.
const MOVES: Traits = Traits { sources: [1, 1], scales: true, keeps_peak: true };
/// The largest size of `o·step + start` on a grid.
const MAX_POSITION: i64 = 1 << 30;

/// Checks that each place of the source becomes a block of these `factors`, and takes this many
/// `shares` of its channels to do so.
fn check_blocks(site: &Site, factors: [u16; 2], shares: u32) -> Result<Run, Fault> {
    let (source, shape) = (site.sources[0], site.layer.shape);
    let grown = |axis: usize| source.size()[axis].checked_mul(factors[axis]);
    require([grown(DOWN), grown(ACROSS)] == shape.size().map(Some), Fault::Shape)?;
    let channels = u32::from(shape.channels).checked_mul(shares);
    require(channels == Some(source.channels.into()), Fault::Shape).map(|()| Run::Whole)
}

/// The number of the block in which `position` lies, and its offset there.
fn split(position: usize, factor: u16) -> (usize, usize) {
    let factor = usize::from(factor).max(1);
    (position / factor, position % factor)
}

pub(super) struct Upsample(pub [u16; 2]);

impl Operator for Upsample {
    const NAME: &'static str = "Upsample";
    const TRAITS: Traits = MOVES;

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        check_blocks(site, self.0, 1)
    }

    fn reads(&self, axis: usize, output: usize, _: u16) -> Taps {
        Taps::neighbours(split(output, self.0[axis]).0, 1)
    }

    fn result(&self, _: &Site, at: At, operands: &impl Operands) -> i32 {
        let (row, column) = (split(at.row, self.0[DOWN]).0, split(at.column, self.0[ACROSS]).0);
        operands.value(0, At { row, column, ..at }) as i32
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::times(self.0[ACROSS]))
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, _: &Site) -> u64 {
        0
    }
}

pub(super) struct DepthToSpace(pub [u16; 2]);

impl Operator for DepthToSpace {
    const NAME: &'static str = "DepthToSpace";
    const TRAITS: Traits = MOVES;

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        check_blocks(site, self.0, u32::from(self.0[DOWN]) * u32::from(self.0[ACROSS]))
    }

    fn reads(&self, axis: usize, output: usize, _: u16) -> Taps {
        Taps::neighbours(split(output, self.0[axis]).0, 1)
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let ((row, y), (column, x)) =
            (split(at.row, self.0[DOWN]), split(at.column, self.0[ACROSS]));
        let share = y * usize::from(self.0[ACROSS]) + x;
        let channel = share * usize::from(site.layer.shape.channels) + at.channel;
        operands.value(0, At { row, column, channel }) as i32
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::times(self.0[ACROSS]))
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, _: &Site) -> u64 {
        0
    }
}

impl Border {
    /// Where `position` is read in a source of this `size`; `None` stands for a zero.
    pub fn position(self, position: i32, size: u16) -> Option<usize> {
        let last = i32::from(size) - 1;
        let inside = |position: i32| Some(position.min(last).max(0) as usize);
        match self {
            Self::Zero => inside(position).filter(|&read| read as i32 == position && size > 0),
            Self::Edge => inside(position),
            Self::Reflect if position > last => inside(2 * last - position),
            Self::Reflect => inside(position.abs()),
            Self::Wrap => inside(position.rem_euclid(i32::from(size).max(1))),
        }
    }
}

pub(super) struct Pad {
    pub before: [i16; 2],
    pub border: Border,
}

impl Operator for Pad {
    const NAME: &'static str = "Pad";
    const TRAITS: Traits = MOVES;

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        site.keeps_channels().map(|()| Run::Whole)
    }

    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        let position = self.border.position(output as i32 - i32::from(self.before[axis]), size);
        position.map_or(Taps::default(), |position| Taps::neighbours(position, 1))
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let rows = self.reads(DOWN, at.row, site.sources[0].height);
        let columns = self.reads(ACROSS, at.column, site.sources[0].width);
        match rows.count * columns.count {
            0 => 0,
            _ => operands.value(0, At { row: rows.first, column: columns.first, ..at }) as i32,
        }
    }

    fn timing(&self) -> Option<Timing> {
        let ends = match self.border {
            Border::Zero => Ends::Nothing,
            Border::Edge => Ends::Outermost,
            Border::Reflect => Ends::Mirrored,
            Border::Wrap => return None,
        };
        let before = i32::from(self.before[ACROSS]);
        Some(Timing { up: 1, down: 1, lead: before, back: -before, ends })
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, _: &Site) -> u64 {
        0
    }
}

impl Grid {
    /// The position at or before `output` in a source of this `size`, and the share of the next
    /// one, in units of 2⁻¹⁴; none unless `linear`.
    pub fn locate(self, output: usize, size: u16, linear: bool) -> (usize, i32) {
        let position = (output as u32).wrapping_mul(self.step).wrapping_add_signed(self.start);
        let (position, divisor) = ((position as i32).max(0) as u32, self.divisor.max(1));
        let (whole, last) = (position / divisor, u32::from(size).saturating_sub(1));
        let share = if linear && whole < last { ((position % divisor) << 14) / divisor } else { 0 };
        (whole.min(last) as usize, share as i32)
    }
}

/// The weights of `[row][column]`, for the shares of the second row and column. None is negative,
/// and their sum is 2¹⁴.
#[inline(always)]
pub(crate) fn corner_weights(down: i32, across: i32) -> [[i32; 2]; 2] {
    let both = (down * across + (1 << 13)) >> 14;
    [[(1 << 14) - down - across + both, across - both], [down - both, both]]
}

pub(super) struct Resize<'a> {
    pub grids: &'a [Grid; 2],
    pub linear: bool,
}

impl Operator for Resize<'_> {
    const NAME: &'static str = "Resize";
    const TRAITS: Traits = MOVES;

    fn check(&self, site: &Site) -> Result<Run, Fault> {
        for (grid, outputs) in self.grids.iter().zip(site.layer.shape.size()) {
            let sound = |part: u32| (1..=MAX_DIVISOR).contains(&part);
            let (first, reach) = (grid.start.into(), i64::from(outputs - 1) * i64::from(grid.step));
            let near = -MAX_POSITION <= first && first + reach <= MAX_POSITION;
            require(sound(grid.step) && sound(grid.divisor) && near, Fault::Window)?;
        }
        site.keeps_channels().map(|()| Run::Whole)
    }

    fn reads(&self, axis: usize, output: usize, size: u16) -> Taps {
        let (first, share) = self.grids[axis].locate(output, size, self.linear);
        Taps::neighbours(first, 1 + usize::from(share > 0))
    }

    fn result(&self, site: &Site, at: At, operands: &impl Operands) -> i32 {
        let (top, down) = self.grids[DOWN].locate(at.row, site.sources[0].height, self.linear);
        let (left, across) =
            self.grids[ACROSS].locate(at.column, site.sources[0].width, self.linear);
        let mut sum = 0;
        for (row, weights) in (top..).zip(corner_weights(down, across)) {
            for (column, weight) in (left..).zip(weights).filter(|&(_, weight)| weight > 0) {
                sum += i64::from(weight) * operands.value(0, At { row, column, ..at });
            }
        }
        rescale(sum, 14)
    }

    fn timing(&self) -> Option<Timing> {
        let Grid { step, start, divisor } = self.grids[ACROSS];
        let (up, down) = (divisor as i32, step as i32);
        let lead = down - start - if self.linear { up } else { 1 };
        Some(Timing { up, down, lead, back: start, ends: Ends::Outermost })
    }

    fn is_dense(&self) -> bool {
        false
    }

    fn products(&self, site: &Site) -> u64 {
        if self.linear { 4 * site.layer.shape.values() as u64 } else { 0 }
    }
}
