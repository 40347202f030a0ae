//! One row of a convolution, plain or transposed.
//!
//! The windows of four outputs are gathered side by side, as `[row][column][pair][lane]`, and every
//! filter then runs over them. Rows of padding are left out. In a transposed convolution the four
//! outputs lie a stride apart, so that they meet the same taps, and no inserted zero is multiplied.

use super::rings::Sources;
use super::{LANES, Pair, Quad, WeightPair, tile};
use crate::Model;
use crate::arithmetic::{half, shrink};
use crate::format::{Activation, Conv, Layer, Network, Op};
use crate::geometry::Axis;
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
        let (rows, reach) = (down.sources(self.row, size.height), across.reach(column));
        let (tap, step) = (self.tap_pairs(), if across.transposed { 1 } else { across.stride });
        let gathered = gathered.get_mut(..rows.len() * reach.len() * tap)?;
        // The first lane's columns for which all four lanes lie inside the source.
        let inside = 0..reach.end.min(i32::from(size.width) - (LANES as i32 - 1) * step);
        let mut first_pair = 0;
        for &source in &self.layer.sources {
            let pairs = self.network.tensor(source.into()).paired_channels() / 2;
            let mut at = first_pair;
            for y in rows.clone() {
                let (row, mut x) = (self.sources.row(source, y), reach.start);
                while x < reach.end {
                    // The pixels of a lone source follow each other without a gap.
                    let joined = pairs == tap && inside.contains(&x);
                    let columns = if joined { (inside.end - x) as usize } else { 1 };
                    let quads = gathered.get_mut(at..at + columns * pairs)?;
                    if inside.contains(&x) {
                        let first = row.get(x as usize * pairs..)?;
                        tile::interleave(quads, first, step as usize * pairs);
                    } else {
                        interleave_edge(quads, row, x, step);
                    }
                    (x, at) = (x + columns as i32, at + columns * tap);
                }
            }
            first_pair += pairs;
        }
        Some(gathered)
    }

    /// Runs every filter over the gathered windows.
    fn weigh(&self, gathered: &[Quad], column: usize, output: &mut [i16]) -> Option<bool> {
        let (conv, [down, across]) = (self.conv, self.conv.axes());
        let rows = down.sources(self.row, self.network.source(self.layer).height);
        let (reach, tap) = (across.reach(column), self.tap_pairs());
        let line = across.kernel as usize * tap;
        if conv.transposed {
            return self.each_filter(column, output, |sums, filter| {
                let mut taps = gathered.chunks(tap.max(1));
                for y in rows.clone() {
                    let line = filter.get(down.tap(self.row, y as i32) * line..)?;
                    for x in reach.clone() {
                        let weights = line.get(across.tap(column, x) * tap..)?;
                        tile::accumulate(sums, taps.next()?, weights, self.run);
                    }
                }
                Some(())
            });
        }
        let first = if rows.is_empty() { 0 } else { down.tap(self.row, rows.start as i32) * line };
        self.each_filter(column, output, |sums, filter| {
            filter.get(first..).map(|weights| tile::accumulate(sums, gathered, weights, self.run))
        })
    }

    /// Has `add` sum the products of each filter, and stores the results from `column` on.
    #[inline(never)]
    fn each_filter(
        &self,
        column: usize,
        output: &mut [i16],
        add: impl Fn(&mut [i64; LANES], &[WeightPair]) -> Option<()>,
    ) -> Option<bool> {
        let (conv, [down, across]) = (self.conv, self.conv.axes());
        let (activation, shift, exponent) = (self.layer.activation, conv.shift, self.exponent);
        let length = (down.kernel * across.kernel) as usize * self.tap_pairs();
        let pitch = self.layer.shape.paired_channels();
        let (mut filters, step) = (conv.weights.bytes().as_chunks().0, period(across) * pitch);
        // Lanes past the end of the row have nowhere to go.
        let (mut slots, mut good) = (output.get_mut(column * pitch..)?, true);
        for &bias in conv.bias.bytes().as_chunks().0 {
            let bias = shrink(i32::from_le_bytes(bias), exponent);
            let mut sums = [i64::from(bias) + i64::from(half(shift)); LANES];
            add(&mut sums, filters.split_off(..length)?)?;
            if !tile::activate(activation, &sums, shift, slots, step) {
                good &= activate(activation, &sums, shift, slots, step);
            }
            slots = slots.get_mut(1..)?;
        }
        Some(good)
    }

    fn tap_pairs(&self) -> usize {
        self.network.tap_length(self.layer) / 2
    }
}

/// Fills the first lane of `quads` with pixel `x` of a `row`, and each other with the pixel `step`
/// further on. A lane that lies in the padding gets zeros.
#[inline(never)]
fn interleave_edge(quads: &mut [Quad], row: &[Pair], x: i32, step: i32) {
    for lane in 0..LANES {
        let start = (x + lane as i32 * step) * quads.len() as i32;
        match row.get(start as usize..) {
            Some(pairs @ [_, ..]) => quads.iter_mut().zip(pairs).for_each(|(q, &p)| q[lane] = p),
            _ => quads.iter_mut().for_each(|quad| quad[lane] = 0),
        }
    }
}

/// Stores the lanes that have a slot, `step` apart, and says whether they are in range. Their `sums`
/// hold the rounding half already.
#[inline(never)]
fn activate(
    activation: Activation,
    sums: &[i64; LANES],
    shift: u8,
    slots: &mut [i16],
    step: usize,
) -> bool {
    let mut good = true;
    for (lane, sum) in sums.iter().enumerate() {
        let Some(slot) = slots.get_mut(lane * step) else { break };
        // Told that the shift is short, the compiler spares the other case.
        good &= store(activation, (sum >> (shift % 32)) as i32, slot);
    }
    good
}

// Not inlined, or the loop above would hold four copies of every activation.
#[inline(never)]
fn store(activation: Activation, value: i32, slot: &mut i16) -> bool {
    let fits;
    (*slot, fits) = activation.apply(value, 0);
    fits
}
