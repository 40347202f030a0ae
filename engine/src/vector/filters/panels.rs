//! How a filter's outputs are dealt to lanes, and its weights packed to match.
//!
//! An output row is cut into *periods* of a few pixels, and a period's values into *bundles* of one
//! or two vectors. Lanes see the same weights in every period, and in every row of the same *phase*,
//! so each phase and bundle has one *panel* of weights over the source pixels that reach it.
//!
//! That one scheme covers every case. A wide layer has one pixel in a period. A transposed one has
//! a stride of them, and so becomes a small convolution for each output phase. A thin one fills its
//! lanes with neighbouring pixels, at the price of some zero weights. The panel of a grouped one
//! covers only the channels of its bundle's groups.

use core::marker::PhantomData;
use core::ops::Range;

use super::Filter;
use super::bounds::Bounds;
use super::store::Lanes;
use crate::format::Numbers;
use crate::geometry::Axis;
use crate::vector::simd::{MAX_LANES, Simd};

/// The words before a layer's panels, for each of them: where it starts, in vectors, and its
/// [`Bounds`].
const ENTRY: usize = 1 + size_of::<Bounds>() / size_of::<i32>();
/// The cost of one step of one vector. Other costs are in this unit too.
pub(super) const STEP_COST: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::vector) struct Blocking {
    /// Output pixels in a period.
    pub(super) period: u16,
    /// The most values in a bundle.
    lanes: u16,
    /// A period is first cut into pieces of this many values, which no bundle straddles.
    segment: u32,
}

/// A filter under one blocking.
pub(super) struct Panels<'a, S> {
    pub filter: &'a Filter<'a>,
    pub blocking: Blocking,
    pub phases: usize,
    pub bundles: usize,
    simd: PhantomData<S>,
}

/// Evenly spaced source positions along one axis, some of which may lie in the padding.
#[derive(Clone, Copy)]
pub(super) struct Positions {
    pub first: i32,
    pub count: usize,
    pub step: usize,
}

/// One panel: its biases, then `[source][source row][source column][pair][lane]`.
pub(super) struct Panel {
    /// The source rows that reach the first output row of its phase.
    pub rows: Positions,
    /// The source columns that reach its bundle in the first period.
    pub columns: Positions,
    /// Its bundle's values within a period.
    pub values: Range<usize>,
    pub lanes: Lanes,
    /// The pairs of a source place at which its steps read, unless that is all of them.
    pairs: Option<Range<usize>>,
}

impl Positions {
    /// Those that reach any of these `outputs`, of which there is one if the axis is dilated.
    fn reaching(axis: Axis, [first, last]: [usize; 2]) -> Self {
        let (first, end) = (axis.reach(first).start, axis.reach(last).end);
        let step = axis.dilation as usize;
        Self { first, count: ((end - first) as usize).div_ceil(step), step }
    }

    /// The position with this number, once all are moved by `offset`.
    pub fn at(self, number: usize, offset: isize) -> isize {
        self.first as isize + offset + (number * self.step) as isize
    }

    /// The numbers of those that lie in a source of this `size` once moved by `offset`. Neither
    /// bound rises with the offset.
    pub fn inside(self, offset: isize, size: usize) -> Range<usize> {
        let before = |edge: isize| {
            ((edge - self.at(0, offset)).max(0) as usize).div_ceil(self.step).min(self.count)
        };
        before(0)..before(size as isize)
    }
}

impl Panel {
    /// The pairs that it reads in a source place of `all` pairs.
    pub fn pairs(&self, all: usize) -> Range<usize> {
        self.pairs.clone().unwrap_or(0..all)
    }
}

impl<'a, S: Simd> Panels<'a, S> {
    pub fn new(filter: &'a Filter, blocking: Blocking) -> Self {
        let phases = period(filter.down).min(filter.size[0]);
        let (values, segment) = (Self::values(filter, blocking), blocking.segment as usize);
        let bundles = |values: usize| values.div_ceil(blocking.lanes.into());
        let bundles = values / segment * bundles(segment) + bundles(values % segment);
        Self { filter, blocking, phases, bundles, simd: PhantomData }
    }

    /// The values of a period.
    fn values(filter: &Filter, blocking: Blocking) -> usize {
        usize::from(blocking.period).min(filter.size[1]) * filter.pitch
    }

    /// The blocking that costs least, and that cost.
    pub fn best(filter: &'a Filter) -> (Self, usize) {
        let (least, pitch) = (period(filter.across), filter.pitch);
        let blocking = |lanes: usize, period: usize, segment: usize| Blocking {
            period: period as u16,
            lanes: lanes as u16,
            segment: segment as u32,
        };
        let mut best = Self::new(filter, blocking(2 * S::LANES, least, pitch)).with_cost();
        let mut consider = |blocking| {
            let next = Self::new(filter, blocking).with_cost();
            // A longer period multiplies the weights, so it has to earn a twentieth.
            if next.1 + next.1 / 20 < best.1 {
                best = next;
            }
        };
        // A piece of a stream may start at any phase, and dilated neighbours share no taps.
        let pixel_by_pixel = filter.across.dilation > 1 || (filter.stream && least > 1);
        for lanes in [2 * S::LANES, S::LANES] {
            match filter.groups() {
                1 if pixel_by_pixel => {}
                1 => [1, 2, 3, 4, 6, 8, 16, 32]
                    .into_iter()
                    .for_each(|n| consider(blocking(lanes, n * least, n * least * pitch))),
                groups => {
                    let share = filter.channels / groups;
                    consider(blocking(lanes, 1, share * (lanes / share).max(1)));
                }
            }
        }
        best
    }

    fn with_cost(self) -> (Self, usize) {
        let [rows, columns] = self.filter.size;
        let periods = rows.div_ceil(self.phases) * columns.div_ceil(self.blocking.period.into());
        let cost = |panel: Panel| {
            // One vector loads more for each product than two do.
            let step = if panel.lanes.vectors() == 2 { 2 * STEP_COST } else { STEP_COST + 3 };
            // Finishing a bundle costs about as much as four steps.
            (self.steps(&panel) + 4) * step
        };
        let cost = periods * self.all().map(cost).sum::<usize>();
        (self, cost)
    }

    pub fn panel(&self, phase: usize, bundle: usize) -> Panel {
        let filter = self.filter;
        let (lanes, segment) = (usize::from(self.blocking.lanes), self.blocking.segment as usize);
        let (before, each) = (bundle / segment.div_ceil(lanes) * segment, segment.div_ceil(lanes));
        let start = before + bundle % each * lanes;
        let end = (start + lanes).min(before + segment).min(Self::values(filter, self.blocking));
        let groups = filter.groups();
        let pairs = (groups > 1).then(|| {
            let group = |value: usize| (value / (filter.channels / groups)).min(groups - 1);
            let share = filter.pairs() / groups;
            group(start) * share..(group(end - 1) + 1) * share
        });
        let pixels = [start / filter.pitch, (end - 1) / filter.pitch];
        Panel {
            rows: Positions::reaching(filter.down, [phase; 2]),
            columns: Positions::reaching(filter.across, pixels),
            values: start..end,
            lanes: Lanes::holding::<S>(end - start),
            pairs,
        }
    }

    /// Steps in a panel; each is a pair of weights for every lane.
    fn steps(&self, panel: &Panel) -> usize {
        let pairs: usize = self.filter.sources.iter().map(|&all| panel.pairs(all).len()).sum();
        panel.rows.count * panel.columns.count * pairs
    }

    fn panel_words(&self, panel: &Panel) -> usize {
        (1 + self.steps(panel)) * panel.lanes.vectors() * S::LANES
    }

    fn all(&self) -> impl Iterator<Item = Panel> {
        (0..self.phases * self.bundles).map(|n| self.panel(n / self.bundles, n % self.bundles))
    }

    fn table_words(&self) -> usize {
        (ENTRY * self.phases * self.bundles).next_multiple_of(MAX_LANES)
    }

    /// The packed size, a whole number of cache lines.
    pub fn words(&self) -> usize {
        let panels: usize = self.all().map(|panel| self.panel_words(&panel)).sum();
        (self.table_words() + panels).next_multiple_of(MAX_LANES)
    }

    /// The packed vectors of panel `number`, and how many of its steps can be summed between carries
    /// for values no larger than `peak`; `None` if all can. Loading the model proved that one can.
    pub fn packed<'p>(
        &self,
        packed: &'p [i32],
        number: usize,
        panel: &Panel,
        peak: u16,
    ) -> (&'p [S::V], Option<usize>) {
        let (start, bounds) = entry(packed, number);
        let words = &packed[start * S::LANES..][..self.panel_words(panel)];
        (bytemuck::cast_slice(words), bounds.safe_run(self.filter.shift, peak))
    }

    /// What holds for all the `packed` panels.
    pub fn bounds(&self, packed: &[i32]) -> Bounds {
        let each = (0..self.phases * self.bundles).map(|number| entry(packed, number).1);
        each.fold(Bounds::EMPTY, Bounds::join)
    }

    pub fn pack(&self, simd: S, packed: &mut [i32]) {
        let mut start = self.table_words();
        for (number, panel) in self.all().enumerate() {
            let words = &mut packed[start..][..self.panel_words(&panel)];
            words.fill(0);
            for (index, value) in panel.values.clone().enumerate() {
                let words = &mut words[panel.lanes.of_value::<S>(index)..];
                self.pack_lane(number / self.bundles, &panel, value, words);
            }
            let (width, length) = (panel.lanes.vectors() * S::LANES, words.len());
            let bounds = Bounds::of(simd, (&words[width..], width), self.filter.nonnegative);
            let [first, rest @ ..] = &mut packed.as_chunks_mut::<ENTRY>().0[number];
            (*first, *rest) = ((start / S::LANES) as i32, bytemuck::cast(bounds));
            start += length;
        }
    }

    /// Writes the bias and weights of a period's `value` to the first lane of `words`.
    fn pack_lane(&self, phase: usize, panel: &Panel, value: usize, words: &mut [i32]) {
        let filter = self.filter;
        let (pixel, channel) = (value / filter.pitch, value % filter.pitch);
        if channel >= filter.channels {
            return;
        }
        words[0] = filter.bias.at(channel);
        let lanes = panel.lanes.vectors() * S::LANES;
        let own = Positions::reaching(filter.across, [pixel; 2]);
        let skipped = (own.first - panel.columns.first) as usize;
        let taps = filter.down.kernel as usize * filter.across.kernel as usize;
        let groups = filter.groups();
        let group = channel / (filter.channels / groups);
        let (mut step, mut before) = (1, 0);
        for &all in &filter.sources {
            let (pairs, share) = (panel.pairs(all), all / groups);
            for row in 0..panel.rows.count {
                let tap_row = tap(filter.down, phase, panel.rows, row);
                for column in 0..own.count {
                    let tap = tap_row * filter.across.kernel as usize
                        + tap(filter.across, pixel, own, column);
                    let words = &mut words[(step + (skipped + column) * pairs.len()) * lanes..];
                    let weights = Numbers::<i32>::new(filter.weights.bytes())
                        .row(channel * taps + tap, filter.pairs() / groups);
                    for pair in 0..share {
                        words[(group * share + pair - pairs.start) * lanes] =
                            weights.at(before + pair);
                    }
                }
                step += panel.columns.count * pairs.len();
            }
            before += all;
        }
    }
}

/// Where panel `number` starts, in vectors, and its bounds.
fn entry(packed: &[i32], number: usize) -> (usize, Bounds) {
    let [start, bounds @ ..] = packed.as_chunks::<ENTRY>().0[number];
    (start as usize, bytemuck::cast(bounds))
}

/// The tap that joins `output` to number `index` of the `positions` that reach it.
fn tap(axis: Axis, output: usize, positions: Positions, index: usize) -> usize {
    if axis.transposed { axis.tap(output, positions.first + index as i32) } else { index }
}

/// The outputs after which an axis uses the same taps again.
pub(super) fn period(axis: Axis) -> usize {
    if axis.transposed { axis.stride as usize } else { 1 }
}

/// How far the source moves for this many outputs, a multiple of the axis's [`period`].
pub(super) fn advance(axis: Axis, outputs: usize) -> usize {
    if axis.transposed { outputs / axis.stride as usize } else { outputs * axis.stride as usize }
}
