//! One row of a convolution, plain or transposed.
//!
//! The windows of four outputs are gathered side by side, as `[row][column][pair][lane]`, and every
//! filter then runs over them. Rows of padding are left out. In a transposed convolution the four
//! outputs lie a stride apart, so that they meet the same taps, and no inserted zero is multiplied.

use super::rings::Sources;
use super::{LANES, Pair, Quad, tile};
use crate::Model;
use crate::arithmetic::{rescale, shrink};
use crate::format::{Conv, Layer, Network, Op};
use crate::geometry::{Axis, clip};
use crate::overflow::Run;

/// The pairs that the gathered windows of any layer need.
pub(super) fn gather_words(model: &Model) -> usize {
    let network = model.network();
    let words = |layer: &Layer| {
        let Op::Conv(conv) = &layer.op else { return 0 };
        let [down, across] = conv.axes();
        let rows = widest_reach(down).min(network.source(layer).height.into());
        rows * widest_reach(across) * (network.tap_length(layer) / 2) * LANES
    };
    network.layers.iter().map(words).fold(0, usize::max)
}

/// The distance between outputs that meet the same taps.
fn period(axis: Axis) -> usize {
    if axis.transposed { axis.stride.max(1) as usize } else { 1 }
}

fn widest_reach(axis: Axis) -> usize {
    (axis.kernel as usize).div_ceil(period(axis))
}

/// One row to be made.
pub(super) struct Row<'a> {
    pub network: &'a Network<'a>,
    pub layer: &'a Layer<'a>,
    pub conv: &'a Conv<'a>,
    pub run: Run,
    pub exponent: u32,
    pub sources: Sources<'a>,
    pub row: usize,
}

impl Row<'_> {
    /// Writes the row, `[column][channel]`, and says whether it is in range.
    pub fn fill(&self, gathered: &mut [Quad], output: &mut [i16]) -> Option<bool> {
        let (width, period) = (usize::from(self.layer.shape.width), period(self.conv.axes()[1]));
        let mut good = true;
        for phase in 0..period {
            let mut column = phase;
            while column < width {
                good &= self.weigh(self.gather(gathered, column)?, column, output)?;
                column += LANES * period;
            }
        }
        Some(good)
    }

    /// Gathers the windows of the output at `column` and of the next three in its phase.
    #[inline(never)]
    fn gather<'g>(&self, gathered: &'g mut [Quad], column: usize) -> Option<&'g [Quad]> {
        let ([down, across], size) = (self.conv.axes(), self.network.source(self.layer));
        let (rows, tap) = (down.sources(self.row, size.height), self.tap_pairs());
        let reach = across.reach(column);
        let lane_step = if across.transposed { 1 } else { across.stride };
        let line = reach.len() * tap;
        let gathered = gathered.get_mut(..rows.len() * line)?;
        if reach.start < 0 || reach.end + (LANES as i32 - 1) * lane_step > size.width.into() {
            gathered.fill([0; LANES]);
        }
        let mut first_pair = 0;
        for &source in &self.layer.sources {
            let pairs = self.network.tensor(source.into()).paired_channels() / 2;
            for (y, line) in rows.clone().zip(gathered.chunks_mut(line.max(1))) {
                let row = self.sources.row(source, y);
                for lane in 0..LANES {
                    let start = reach.start + lane as i32 * lane_step;
                    let columns = clip(start..start + reach.len() as i32, size.width);
                    if columns.is_empty() {
                        continue;
                    }
                    let from = row.get(columns.start * pairs..columns.end * pairs)?;
                    let to = line.get_mut((columns.start as i32 - start) as usize * tap..)?;
                    // The pixels of a lone source follow each other without a gap.
                    let (count, step) =
                        if pairs == tap { (from.len(), to.len()) } else { (pairs, tap) };
                    for (from, to) in from.chunks(count.max(1)).zip(to.chunks_mut(step.max(1))) {
                        spread(from, to.get_mut(first_pair..)?, lane);
                    }
                }
            }
            first_pair += pairs;
        }
        Some(gathered)
    }

    /// Runs every filter over the gathered windows.
    #[inline(never)]
    fn weigh(&self, gathered: &[Quad], column: usize, output: &mut [i16]) -> Option<bool> {
        let (conv, [down, across]) = (self.conv, self.conv.axes());
        let rows = down.sources(self.row, self.network.source(self.layer).height);
        let (reach, tap) = (across.reach(column), self.tap_pairs());
        let (line, weights) = (across.kernel as usize * tap, conv.weights.bytes().as_chunks().0);
        let first_line = down.tap(self.row, rows.start as i32).wrapping_mul(line);
        let (pitch, period) = (self.layer.shape.paired_channels(), period(across));
        let mut good = true;
        for (channel, filter) in weights.chunks((down.kernel as usize * line).max(1)).enumerate() {
            let mut sums = [i64::from(shrink(conv.bias.at(channel), self.exponent)); LANES];
            if conv.transposed {
                let mut taps = gathered.chunks(tap.max(1));
                for y in rows.clone() {
                    let line = filter.get(down.tap(self.row, y as i32) * line..)?;
                    for x in reach.clone() {
                        let weights = line.get(across.tap(column, x) * tap..)?;
                        tile::accumulate(&mut sums, taps.next()?, weights, self.run);
                    }
                }
            } else if !gathered.is_empty() {
                tile::accumulate(&mut sums, gathered, filter.get(first_line..)?, self.run);
            }
            for (lane, &sum) in sums.iter().enumerate() {
                // Lanes past the end of the row have nowhere to go.
                if let Some(slot) = output.get_mut((column + lane * period) * pitch + channel) {
                    let (value, fits) = self.layer.activation.apply(rescale(sum, conv.shift));
                    *slot = value;
                    good &= fits;
                }
            }
        }
        Some(good)
    }

    fn tap_pairs(&self) -> usize {
        self.network.tap_length(self.layer) / 2
    }
}

/// Copies `pairs` into one lane.
#[inline(always)]
fn spread(pairs: &[Pair], quads: &mut [Quad], lane: usize) {
    quads.iter_mut().zip(pairs).for_each(|(quad, &pair)| quad[lane % LANES] = pair);
}
