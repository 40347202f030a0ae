//! How a convolution's outputs are dealt to lanes, and its weights packed to match.
//!
//! An output row is cut into *periods* of a few pixels, and a period's values into *groups* of one
//! or two vectors. Lanes see the same weights in every period, and in every row of the same *phase*,
//! so each phase and group has one *panel* of weights over the source pixels that reach it.
//!
//! That one scheme covers three cases. A wide layer has one pixel in a period. A transposed one
//! has a stride of them, and so becomes a small convolution for each output phase. A thin one fills
//! its lanes with neighbouring pixels, at the price of some zero weights.

use core::ops::Range;

use crate::format::{Conv, Layer, Network, Numbers, Op};
use crate::geometry::Axis;
use crate::overflow::{budget, longest_run};
use crate::vector::simd::{MAX_LANES, Simd};

/// The words before a layer's panels, for each of them: where it starts, in vectors, and its run.
const ENTRY: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Blocking {
    /// Output pixels in a period.
    pub period: u16,
    /// Lanes in a group.
    pub lanes: u16,
}

/// A convolution under one blocking.
pub(super) struct Panels<'a> {
    pub network: &'a Network<'a>,
    pub layer: &'a Layer<'a>,
    pub conv: &'a Conv<'a>,
    pub blocking: Blocking,
    pub down: Axis,
    pub across: Axis,
    /// Values from one output pixel to the next.
    pub pitch: usize,
    /// Pairs of weights in one tap, over all sources.
    pub pairs: usize,
    pub phases: usize,
    pub groups: usize,
}

/// One panel: its biases, then `[source][source row][source column][pair][lane]`.
pub(super) struct Panel {
    /// The source rows that reach the first output row of its phase.
    pub rows: Range<i32>,
    /// The source columns that reach its group in the first period.
    pub columns: Range<i32>,
    /// Its group's values within a period.
    pub values: Range<usize>,
}

impl<'a> Panels<'a> {
    /// `None` unless layer `index` is a convolution.
    pub fn new(network: &'a Network, index: usize, blocking: Blocking) -> Option<Self> {
        let layer = network.layers.get(index)?;
        let Op::Conv(conv) = &layer.op else { return None };
        let ([down, across], pitch) = (conv.axes(), super::pitch(network, index + 1));
        let phases = period(down).min(layer.shape.height.into());
        let pixels = usize::from(blocking.period.min(layer.shape.width));
        let groups = (pixels * pitch).div_ceil(blocking.lanes.into());
        let pairs = network.tap_length(layer) / 2;
        Some(Self { network, layer, conv, blocking, down, across, pitch, pairs, phases, groups })
    }

    /// The blocking that takes the fewest steps for each output.
    pub fn best<S: Simd>(network: &'a Network, index: usize) -> Option<Self> {
        let Op::Conv(conv) = &network.layers.get(index)?.op else { return None };
        let least = period(conv.axes()[1]) as u16;
        // In sixteenths of a step: one vector loads more for each product than two do.
        let choices = [(2, 32), (1, 19)].into_iter().flat_map(|(vectors, step)| {
            let lanes = (vectors * S::LANES) as u16;
            [1, 2, 4, 8, 16, 32].map(|times| (Blocking { period: least * times, lanes }, step))
        });
        let costs = choices.filter_map(|(blocking, step)| {
            let panels = Self::new(network, index, blocking)?;
            let periods = usize::from(panels.layer.shape.width.div_ceil(blocking.period));
            let columns: usize = (0..panels.groups).map(|g| panels.panel(0, g).columns.len()).sum();
            let rows = (panels.down.kernel as usize).div_ceil(period(panels.down));
            // Finishing a group costs about as much as four steps.
            let cost = periods * (columns * rows * panels.pairs + 4 * panels.groups) * step;
            Some((cost, panels))
        });
        // A longer period multiplies the weights, so it has to earn a twentieth.
        let better = |best: (usize, Self), next: (usize, Self)| {
            if next.0 + next.0 / 20 < best.0 { next } else { best }
        };
        costs.reduce(better).map(|best| best.1)
    }

    pub fn panel(&self, phase: usize, group: usize) -> Panel {
        let lanes = usize::from(self.blocking.lanes);
        let end = usize::from(self.blocking.period.min(self.layer.shape.width)) * self.pitch;
        let values = group * lanes..end.min((group + 1) * lanes);
        let first = self.across.reach(values.start / self.pitch);
        let last = self.across.reach((values.end - 1) / self.pitch);
        Panel { rows: self.down.reach(phase), columns: first.start..last.end, values }
    }

    /// Steps in a panel; each is a pair of weights for every lane.
    fn steps(&self, panel: &Panel) -> usize {
        panel.rows.len() * panel.columns.len() * self.pairs
    }

    fn all(&self) -> impl Iterator<Item = Panel> {
        (0..self.phases * self.groups).map(|n| self.panel(n / self.groups, n % self.groups))
    }

    fn table_words(&self) -> usize {
        (ENTRY * self.phases * self.groups).next_multiple_of(2 * MAX_LANES)
    }

    /// The packed size, a whole number of cache lines.
    pub fn words(&self) -> usize {
        let steps: usize = self.all().map(|panel| 1 + self.steps(&panel)).sum();
        (self.table_words() + steps * usize::from(self.blocking.lanes)).next_multiple_of(MAX_LANES)
    }

    /// A panel's packed words, and how many of its steps can be summed without a carry.
    pub fn packed<'p>(&self, packed: &'p [i32], phase: usize, group: usize) -> (&'p [i32], usize) {
        let entry = &packed[ENTRY * (phase * self.groups + group)..][..ENTRY];
        let (lanes, steps) =
            (usize::from(self.blocking.lanes), self.steps(&self.panel(phase, group)));
        (&packed[entry[0] as usize * lanes..][..(1 + steps) * lanes], entry[1] as usize)
    }

    pub fn pack<S: Simd>(&self, simd: S, packed: &mut [i32]) {
        let lanes = usize::from(self.blocking.lanes);
        let mut start = self.table_words();
        for (number, panel) in self.all().enumerate() {
            let words = &mut packed[start..][..(1 + self.steps(&panel)) * lanes];
            words.fill(0);
            for (lane, value) in panel.values.clone().enumerate() {
                self.pack_lane(number / self.groups, &panel, value, &mut words[lane..]);
            }
            let run = simd.enabled(
                #[inline(always)]
                || self.run(&words[lanes..]),
            );
            let (entry, length) = ([(start / lanes) as i32, run as i32], words.len());
            packed[ENTRY * number..][..ENTRY].copy_from_slice(&entry);
            start += length;
        }
    }

    /// Writes the bias and weights of a period's `value` to the first lane of `words`.
    fn pack_lane(&self, phase: usize, panel: &Panel, value: usize, words: &mut [i32]) {
        let (pixel, channel) = (value / self.pitch, value % self.pitch);
        if channel >= self.conv.bias.len() {
            return;
        }
        words[0] = self.conv.bias.at(channel);
        let (weights, lanes) =
            (Numbers::<i32>::new(self.conv.weights.bytes()), self.blocking.lanes);
        let (mut step, mut before) = (1, 0);
        for &source in &self.layer.sources {
            let pairs = self.network.tensor(source.into()).paired_channels() / 2;
            for row in panel.rows.clone() {
                let taps = (channel * self.down.kernel as usize + self.down.tap(phase, row))
                    * self.across.kernel as usize;
                for column in self.across.reach(pixel) {
                    let tap = weights.row(taps + self.across.tap(pixel, column), self.pairs);
                    let first = step + (column - panel.columns.start) as usize * pairs;
                    for pair in 0..pairs {
                        words[(first + pair) * usize::from(lanes)] = tap.at(before + pair);
                    }
                }
                step += panel.columns.len() * pairs;
            }
            before += pairs;
        }
    }

    /// The overflow proof for a panel's own order of steps.
    #[inline(always)]
    fn run(&self, weights: &[i32]) -> usize {
        let lanes = usize::from(self.blocking.lanes);
        let run = longest_run::<{ 2 * MAX_LANES }>(
            weights.len() / lanes,
            budget(self.conv.shift),
            #[inline(always)]
            |step| {
                let mut costs = [0; 2 * MAX_LANES];
                for (cost, &word) in costs.iter_mut().zip(&weights[step * lanes..][..lanes]) {
                    *cost = i32::from(word as i16).unsigned_abs() + (word >> 16).unsigned_abs();
                }
                costs
            },
        );
        // Loading the model proved that any one pair fits; a panel may have no steps at all.
        run.max(1)
    }
}

/// The outputs after which an axis uses the same taps again.
pub(super) fn period(axis: Axis) -> usize {
    if axis.transposed { axis.stride as usize } else { 1 }
}

/// How far the source moves for this many outputs, a multiple of the axis's [`period`].
pub(super) fn advance(axis: Axis, outputs: usize) -> usize {
    if axis.transposed { outputs / axis.stride as usize } else { outputs * axis.stride as usize }
}
