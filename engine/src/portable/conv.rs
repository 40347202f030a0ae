//! One row of a convolution: plain, dilated, grouped or transposed.
//!
//! The windows of four outputs are gathered side by side, as `[tap row][tap column][pair][lane]`, and
//! every filter of the group then runs over them. Rows of padding are left out, and so are the gaps
//! of a dilated window. In a transposed convolution the four outputs lie a stride apart, so that they
//! meet the same taps, and no inserted zero is multiplied.

use core::ops::Range;

use bytemuck::try_cast_slice;

use super::row::{Row, activate};
use super::{LANES, Pair, Quad, WeightPair, tile};
use crate::arithmetic::{half, saturate, shrink};
use crate::format::{Activation, Conv, Network, Op};
use crate::geometry::{Axis, Taps};

/// The pairs that the gathered windows of any layer need.
pub(super) fn gather_words(network: &Network) -> usize {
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
fn period(axis: Axis) -> usize {
    if axis.transposed { axis.stride.max(1) as usize } else { 1 }
}

/// The most taps that one output meets.
fn widest_reach(axis: Axis) -> usize {
    (axis.kernel as usize).div_ceil(period(axis).max(1))
}

/// The filters of one group, and where their results go.
pub(super) struct Filters<'a> {
    /// From the first gathered tap of the first filter on.
    pub weights: &'a [WeightPair],
    /// The pairs from one filter to the next.
    pub length: usize,
    /// One for each filter, as the model stores them.
    pub biases: &'a [[u8; 4]],
    pub exponent: u32,
    pub shift: u8,
    /// The values from one lane's place to the next.
    pub lane_step: usize,
}

/// What stays the same along the row.
struct Sweep<'a, 'values> {
    job: &'a Row<'a, 'values>,
    conv: &'a Conv<'a>,
    across: Axis,
    /// The source rows under the window.
    rows: Taps,
    /// The pairs in one tap of one filter.
    tap: usize,
}

/// Writes the row, `[column][channel]`, with `activation` if there is one, and says whether that took
/// every result. Without one, results are only saturated. `None` is ruled out by the plan.
#[inline(never)]
pub(super) fn fill(
    job: &Row,
    conv: &Conv,
    activation: Option<Activation>,
    gathered: &mut [Quad],
    output: &mut [i16],
) -> Option<bool> {
    let ([down, across], shape) = (conv.axes(), job.site.layer.shape);
    let (rows, tap) =
        (down.taps(job.row, job.site.sources[0].height), conv.tap_length(job.site) / 2);
    let sweep = Sweep { job, conv, across, rows, tap };
    let (width, pitch, period) =
        (usize::from(shape.width), shape.paired_channels(), period(across));
    let share = usize::from(shape.channels / conv.groups.max(1));
    let (line, first_row) =
        (across.kernel as usize * tap, rows.weighted().next().map_or(0, |(_, tap)| tap));
    let length = down.kernel as usize * line;

    // A tile takes four whole places and pairs of filters. The last one overlaps the one before.
    let tiled =
        tile::WEIGHS && !conv.transposed && width >= LANES && (conv.groups == 1 || share % 2 == 0);
    let fused = activation.filter(|&each| tiled && conv.groups == 1 && tile::fuses(each));
    let mut clear = true;
    for group in 0..usize::from(conv.groups) {
        let weights = conv.weights.bytes().as_chunks().0;
        let filters = Filters {
            weights: weights.get(
                group * share * length + if conv.transposed { 0 } else { first_row * line }..,
            )?,
            length,
            biases: conv.bias.bytes().as_chunks().0.get(group * share..(group + 1) * share)?,
            exponent: job.exponent,
            shift: conv.shift,
            lane_step: period * pitch,
        };
        for phase in 0..period {
            let mut next = phase;
            while next < width {
                let column = if tiled { next.min(width - LANES) } else { next };
                let quads = sweep.gather(gathered, column, group * tap)?;
                let slots = output.get_mut(column * pitch + group * share..)?;
                if !(tiled && tile::weigh(&filters, fused, quads, slots)) {
                    sweep.weigh(&filters, quads, column, slots)?;
                    if let Some(activation) = fused {
                        clear &= activate(activation, shape, slots.get_mut(..LANES * pitch)?);
                    }
                }
                next += LANES * period;
            }
        }
    }
    Some(activation.filter(|_| fused.is_none()).map_or(clear, |each| activate(each, shape, output)))
}

impl Sweep<'_, '_> {
    /// The source columns of the first lane: `columns.len()` of them from `columns.start`, a
    /// dilation apart.
    #[inline(always)]
    fn columns(&self, column: usize) -> Range<i32> {
        let reach = self.across.reach(column);
        if self.across.transposed { reach } else { reach.start..reach.start + self.across.kernel }
    }

    /// Gathers the windows of the output at `column` and of the next three in its phase, from each
    /// place's pair number `first_pair` on.
    #[inline(never)]
    fn gather<'g>(
        &self,
        gathered: &'g mut [Quad],
        column: usize,
        first_pair: usize,
    ) -> Option<&'g [Quad]> {
        let (Self { job, across, tap, .. }, columns) = (self, self.columns(column));
        let (step, width) =
            (if across.transposed { 1 } else { across.stride }, job.site.sources[0].width);
        let gathered = gathered.get_mut(..self.rows.count * columns.len() * tap)?;
        // Below this, the first lane's position puts all four lanes inside the source.
        let inside = (i32::from(width) - (LANES as i32 - 1) * step).max(0) as u32;
        let mut first_quad = 0;
        for (number, shape) in job.site.shapes().iter().enumerate() {
            let pitch = shape.paired_channels() / 2;
            let (pairs, mut at) = (pitch.min(*tap), first_quad);
            for y in self.rows.positions() {
                let row: &[Pair] = try_cast_slice((job.source)(number, y)).ok()?;
                let (row, mut x, mut left) =
                    (row.get(first_pair..).unwrap_or_default(), columns.start, columns.len());
                while left > 0 {
                    let mut taps = 1;
                    if (x as u32) < inside {
                        // The places of a lone, whole source follow each other without a gap.
                        if pitch == *tap && across.dilation == 1 {
                            taps = left.min(inside as usize - x as usize);
                        }
                        let quads = gathered.get_mut(at..at + taps * pairs)?;
                        tile::interleave(
                            quads,
                            row.get(x as usize * pitch..)?,
                            step as usize * pitch,
                        );
                    } else {
                        interleave_edge(
                            gathered.get_mut(at..at + pairs)?,
                            (row, pitch, width),
                            x,
                            step,
                        );
                    }
                    (x, at, left) =
                        (x + taps as i32 * across.dilation, at + taps * tap, left - taps);
                }
            }
            first_quad += pairs;
        }
        Some(gathered)
    }

    /// Runs each filter over the gathered windows in 64 bits, and stores the saturated results of
    /// the lanes that have a slot.
    #[inline(never)]
    fn weigh(
        &self,
        filters: &Filters,
        quads: &[Quad],
        column: usize,
        slots: &mut [i16],
    ) -> Option<()> {
        let (run, shift, columns) = (self.job.run, filters.shift, self.columns(column));
        for (channel, &bias) in filters.biases.iter().enumerate() {
            let filter = filters.weights.get(channel * filters.length..)?;
            let bias = shrink(i32::from_le_bytes(bias), filters.exponent);
            let mut sums = [i64::from(bias) + i64::from(half(shift)); LANES];
            if self.conv.transposed {
                let mut rest = quads;
                for (_, tap_row) in self.rows.weighted() {
                    for x in columns.clone() {
                        let tap =
                            tap_row * self.across.kernel as usize + self.across.tap(column, x);
                        let weights = filter.get(tap * self.tap..)?;
                        tile::accumulate(&mut sums, rest.split_off(..self.tap)?, weights, run);
                    }
                }
            } else {
                tile::accumulate(&mut sums, quads, filter, run);
            }
            for (lane, sum) in sums.iter().enumerate() {
                let Some(slot) = slots.get_mut(lane * filters.lane_step + channel) else { break };
                // Told that the shift is short, the compiler spares the other case.
                *slot = saturate((sum >> (shift % 32)) as i32);
            }
        }
        Some(())
    }
}

/// Fills the first lane of `quads` from place `x` of a `row` of `width` places with `pitch` pairs,
/// and each other lane from `step` places further on. A lane that lies in the padding gets zeros.
#[inline(never)]
fn interleave_edge(
    quads: &mut [Quad],
    (row, pitch, width): (&[Pair], usize, u16),
    x: i32,
    step: i32,
) {
    for lane in 0..LANES {
        let place = u16::try_from(x + lane as i32 * step).ok().filter(|&place| place < width);
        match place.and_then(|place| row.get(usize::from(place) * pitch..)) {
            Some(pairs) => quads.iter_mut().zip(pairs).for_each(|(quad, &pair)| quad[lane] = pair),
            None => quads.iter_mut().for_each(|quad| quad[lane] = 0),
        }
    }
}
