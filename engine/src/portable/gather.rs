//! The windows of a convolution's outputs, side by side in groups of four.
//!
//! A group is `[tap row][tap column][pair][lane]`. Rows of padding are left out, and so are the gaps
//! of a dilated window. In a transposed convolution the four outputs lie a stride apart, so that they
//! meet the same taps, and no inserted zero is multiplied.

use core::ops::Range;

use bytemuck::try_cast_slice;

use super::row::Row;
use super::{LANES, Pair, Quad, tile};
use crate::format::{Network, Op};
use crate::geometry::{Axis, Taps};

/// The pairs that one group of any layer needs.
pub(super) fn words(network: &Network) -> usize {
    let mut most = 0;
    for layer in &network.layers {
        if let Op::Conv(conv) = &layer.op {
            let ([down, across], site) = (conv.axes(), network.site(layer));
            let rows = widest_reach(down).min(site.sources[0].height.into());
            most = most.max(rows * widest_reach(across) * (conv.tap_length(&site) / 2) * LANES);
        }
    }
    most
}

/// The distance between outputs that meet the same taps.
#[inline(always)]
pub(super) fn period(axis: Axis) -> usize {
    if axis.transposed { (axis.stride as usize).max(1) } else { 1 }
}

/// The most taps that one output meets.
fn widest_reach(axis: Axis) -> usize {
    (axis.kernel as usize).div_ceil(period(axis))
}

/// The windows along one row of a layer.
pub(super) struct Windows<'a, 'values> {
    pub job: &'a Row<'a, 'values>,
    pub across: Axis,
    /// The source rows under them.
    pub rows: Taps,
    /// The pairs in one tap of one filter.
    pub tap: usize,
}

/// How to copy pairs of a source row into quads. Quad `g·quads + n` gets, in lane `l`, the row's pair
/// `(4g + l)·lane_step + n`, for each `n` below `pairs` and each `g` below `groups`.
#[derive(Clone, Copy)]
pub(super) struct Interleaving {
    pub pairs: usize,
    pub lane_step: usize,
    pub groups: usize,
    pub quads: usize,
}

impl Windows<'_, '_> {
    /// The first source column of the output at `column`, and its number of taps.
    #[inline(never)]
    pub fn columns(&self, column: usize) -> (i32, usize) {
        let reach = self.across.reach(column);
        (
            reach.start,
            if self.across.transposed { reach.len() } else { self.across.kernel as usize },
        )
    }

    /// Gathers at least one group and at most `most`, from the output at `column` on and from each
    /// place's pair number `first_pair` on. Returns the groups, and the quads in each.
    #[inline(never)]
    pub fn gather(
        &self,
        gathered: &mut [Quad],
        column: usize,
        most: usize,
        first_pair: usize,
    ) -> Option<(usize, usize)> {
        let (Self { job, across, tap, .. }, (first_x, taps)) = (self, self.columns(column));
        let (tap, width, dilation) = (*tap, job.site.sources[0].width, across.dilation);
        let (step, quads) =
            (if across.transposed { 1 } else { across.stride }, self.rows.count * taps * tap);
        // Below this, the first lane's column puts all four lanes inside the source.
        let end = i32::from(width) - (LANES as i32 - 1) * step;
        let spare = end - first_x - (taps as i32 - 1) * dilation;
        let (inside, groups) = if first_x >= 0 && spare > 0 {
            let inner = (spare as usize - 1).checked_div(LANES * step as usize)? + 1;
            (0..taps, inner.min(most).min(gathered.len() / quads.max(1)).max(1))
        } else {
            let before = |x: i32| {
                ((x - first_x).max(0) as usize).div_ceil((dilation as usize).max(1)).min(taps)
            };
            (before(0)..before(end.max(0)), 1)
        };
        let mut first_quad = 0;
        for (number, shape) in job.site.shapes().iter().enumerate() {
            let pitch = shape.paired_channels() / 2;
            let line = Line { first_x, dilation, step, width, pitch, pairs: pitch.min(tap), tap };
            // The places of a lone, whole source follow each other without a gap.
            let joined = if pitch == tap && dilation == 1 { inside.len() } else { 1 };
            let copy = Interleaving {
                pairs: joined * line.pairs,
                lane_step: step as usize * pitch,
                groups,
                quads,
            };
            for (index, y) in self.rows.positions().enumerate() {
                let row: &[Pair] = try_cast_slice((job.source)(number, y)).ok()?;
                let row = row.get(first_pair..).unwrap_or_default();
                let to = gathered.get_mut(first_quad + index * taps * tap..).unwrap_or_default();
                let mut column = inside.start;
                while column < inside.end {
                    let x = (first_x + column as i32 * dilation) as usize;
                    tile::interleave(copy, row.get(x * pitch..)?, to.get_mut(column * tap..)?)?;
                    column += joined;
                }
                if inside.len() < taps {
                    line.gather_edge(0..inside.start, row, to)?;
                    line.gather_edge(inside.end..taps, row, to)?;
                }
            }
            first_quad += line.pairs;
        }
        Some((groups, quads))
    }
}

/// One row of four windows, in one source. Lane `l` of tap `k` reads place
/// `first_x + k·dilation + l·step`, and fills `pairs` quads from number `k·tap` on.
struct Line {
    first_x: i32,
    dilation: i32,
    step: i32,
    /// The places in a source row, and the pairs in each.
    width: u16,
    pitch: usize,
    pairs: usize,
    tap: usize,
}

impl Line {
    /// A lane that lies in the padding gets zeros.
    #[inline(never)]
    fn gather_edge(&self, taps: Range<usize>, row: &[Pair], quads: &mut [Quad]) -> Option<()> {
        for tap in taps {
            let quads = quads.get_mut(tap * self.tap..)?.get_mut(..self.pairs)?;
            let (x, step) = (self.first_x + tap as i32 * self.dilation, self.step);
            // Any start past the row's end stands for the padding.
            let start = |x: i32| (x as u32).min(self.width.into()) as usize * self.pitch;
            let mut at = [start(x), start(x + step), start(x + 2 * step), start(x + 3 * step)];
            for quad in quads {
                each_lane!(|lane| {
                    quad[lane] = row.get(at[lane]).copied().unwrap_or(0);
                    at[lane] += 1;
                });
            }
        }
        Some(())
    }
}
