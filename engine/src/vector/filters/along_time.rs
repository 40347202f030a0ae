//! Winograd's F(2, 3) along a stream, in exact integers: 4 products for the 6 of two outputs.
//!
//! A *block* is two outputs that lie a dilation apart. The kernel is cut into *triples* of taps
//! `g₀, g₁, g₂`, each of which meets four inputs `d₀` to `d₃`. Summed over triples and channels,
//!
//! ```text
//! sum        = Σ (d₂ + d₁)·(g₀ + g₁ + g₂)      earlier = Σ (d₀ − d₂)·g₀
//! difference = Σ (d₂ − d₁)·(g₀ − g₁ + g₂)      later   = Σ (d₃ − d₁)·g₂
//!
//! y₀ = (sum + difference)/2 + earlier          y₁ = (sum − difference)/2 + later
//! ```
//!
//! These four are the *elements*. The first two have one parity, so the halving is exact and the
//! bits are those of the direct sum. Two taps that are left over are a `g₀` and a `g₁`, and one is a
//! `g₁`; products with the missing taps are skipped.
//!
//! A piece is summed directly if its inputs are too large to add in 16 bits, and so are all pieces of
//! a layer whose weights are. Elements carry as in the [overflow proof](crate::overflow).

use core::hint::black_box;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::bounds::Bounds;
use super::direct::Direct;
use super::panels::STEP_COST;
use super::store::{Lanes, Store};
use super::tile::{carry, multiply};
use super::{Connection, Filter};
use crate::OneThread;
use crate::vector::activation::Shift;
use crate::vector::simd::{MAX_LANES, Simd, largest_half, opaque};

// The elements, in the order in which they are packed and summed.
const SUM: usize = 0;
const DIFFERENCE: usize = 1;
const EARLIER: usize = 2;
const LATER: usize = 3;
const ELEMENTS: usize = 4;

/// The transformed inputs that are held at a time, in the first-level cache.
const BUFFER_WORDS: usize = 4096;
const MOST_BLOCKS: usize = 48;

#[repr(align(64))]
struct Buffer(MaybeUninit<[i32; BUFFER_WORDS]>);

/// What packing found, over all output channels.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    /// Those of each element: [`Bounds::ENDLESS`] if its weights need more than 16 bits.
    elements: [Bounds; ELEMENTS],
    /// Those of the direct sum.
    direct: Bounds,
}

// SAFETY: it is integers without padding, and any bits are valid.
unsafe impl bytemuck::Zeroable for Header {}
// SAFETY: likewise.
unsafe impl bytemuck::Pod for Header {}

const HEADER_WORDS: usize = size_of::<Header>() / size_of::<i32>();
/// The same in whole cache lines.
const FIRST_BUNDLE: usize = HEADER_WORDS.next_multiple_of(MAX_LANES);

/// A filter that suits the algorithm.
///
/// Packed, it is its [`Header`], and then for each bundle of output channels its biases and
/// `[element][triple][pair][lane]`.
pub(super) struct AlongTime<'a, S> {
    filter: &'a Filter<'a>,
    /// Pairs of channels, over all sources.
    pairs: usize,
    /// The triples that take part in each element.
    triples: [usize; ELEMENTS],
    simd: PhantomData<S>,
}

/// How one piece's sums stay within 32 bits.
struct Plan {
    /// Each element's steps between carries.
    runs: [usize; ELEMENTS],
    /// If not, the outputs and the first two elements all fit. What wraps around on the way to the
    /// outputs then does no harm.
    carries: bool,
}

impl<'a, S: Simd> AlongTime<'a, S> {
    pub fn suits(filter: &'a Filter) -> bool {
        let Filter { down, across, .. } = filter;
        filter.stream
            && filter.connection == Connection::Grouped(1)
            && (down.kernel, down.pad) == (1, 0)
            && (across.stride, across.transposed) == (1, false)
            && across.kernel >= 3
            && S::TILE * Self::new(filter).block_words() <= BUFFER_WORDS
    }

    pub fn new(filter: &'a Filter) -> Self {
        let taps = filter.across.kernel as usize;
        let triples = [taps.div_ceil(3), taps.div_ceil(3), (taps + 1) / 3, taps / 3];
        Self { filter, pairs: filter.pairs(), triples, simd: PhantomData }
    }

    /// As for [`Panels::best`](super::panels::Panels::best).
    pub fn cost(&self) -> usize {
        let Filter { size, pitch, sources, .. } = self.filter;
        let inputs: usize = sources.iter().map(|pairs| pairs.div_ceil(S::LANES)).sum();
        // In steps: joining and finishing the outputs, and transforming a vector of inputs.
        let (output, input) = (6 + 8 * S::STORE_COST, 2 + ELEMENTS * S::STORE_COST);
        let block =
            pitch.div_ceil(S::LANES) * (self.steps() + output) + inputs * self.triples[SUM] * input;
        size[1] / 2 * block * STEP_COST
    }

    fn steps(&self) -> usize {
        self.triples.iter().sum::<usize>() * self.pairs
    }

    /// Words from one element of a transformed block to the next. Vectors may overrun a source.
    fn element_words(&self) -> usize {
        let whole = self.filter.sources.iter().all(|pairs| pairs.is_multiple_of(S::LANES));
        (self.triples[SUM] * self.pairs + if whole { 0 } else { S::LANES - 1 })
            .next_multiple_of(S::LANES)
    }

    fn block_words(&self) -> usize {
        ELEMENTS * self.element_words()
    }

    fn bundle_words(&self) -> usize {
        (1 + self.steps()) * 2 * S::LANES
    }

    /// The packed size, a whole number of cache lines.
    pub fn words(&self) -> usize {
        let words = self.filter.bundles::<S>().len() * self.bundle_words();
        FIRST_BUNDLE + words.next_multiple_of(MAX_LANES)
    }

    /// The tap that is a triple's `g₁`.
    fn middle(&self, triple: usize) -> usize {
        (3 * triple + 1).min(self.filter.across.kernel as usize - 1)
    }

    /// An element's weight for one output channel and triple, and one value of a source place.
    fn weight(&self, element: usize, [channel, triple, value]: [usize; 3]) -> i32 {
        let (taps, middle) = (self.filter.across.kernel as usize, self.middle(triple));
        let at = |tap: usize| -> i32 {
            self.filter.weights.at(2 * (channel * taps + tap) * self.pairs + value).into()
        };
        let g0 = if triple < self.triples[EARLIER] { at(middle - 1) } else { 0 };
        let g2 = if triple < self.triples[LATER] { at(middle + 1) } else { 0 };
        [g0 + at(middle) + g2, g0 - at(middle) + g2, g0, g2][element]
    }

    /// `direct` are the bounds of the same filter's direct sums.
    pub fn pack(&self, simd: S, direct: Bounds, packed: &mut [i32]) {
        let filter = self.filter;
        packed[..self.words()].fill(0);
        let (start, bundles) = packed.split_at_mut(FIRST_BUNDLE);
        let mut header = Header { elements: [Bounds::EMPTY; ELEMENTS], direct };
        let bundles = filter.bundles::<S>().zip(bundles.chunks_mut(self.bundle_words()));
        for ((values, lanes), words) in bundles {
            let width = lanes.vectors() * S::LANES;
            let channels = || {
                let channels = (values.start..values.end.min(filter.channels)).enumerate();
                channels.map(|(index, channel)| (lanes.of_value::<S>(index), channel))
            };
            let (bias, mut rest) = words.split_at_mut(width);
            channels().for_each(|(lane, channel)| bias[lane] = filter.bias.at(channel));
            for (element, bounds) in header.elements.iter_mut().enumerate() {
                let steps;
                (steps, rest) = rest.split_at_mut(self.triples[element] * self.pairs * width);
                for (step, words) in steps.chunks_mut(width).enumerate() {
                    let (triple, pair) = (step / self.pairs, step % self.pairs);
                    for (lane, channel) in channels() {
                        let [even, odd] = [2 * pair, 2 * pair + 1]
                            .map(|value| self.weight(element, [channel, triple, value]));
                        words[lane] = even & 0xffff | odd << 16;
                        if even.abs().max(odd.abs()) > i16::MAX.into() {
                            *bounds = Bounds::ENDLESS;
                        }
                    }
                }
                let nonnegative = filter.nonnegative && element == SUM;
                *bounds = bounds.join(Bounds::of(simd, (steps, width), nonnegative));
            }
        }
        start[..HEADER_WORDS].copy_from_slice(bytemuck::cast_slice(&[header]));
    }

    /// `None` if inputs of up to this size have to be summed directly.
    fn plan(&self, header: &Header, peak: u16) -> Option<Plan> {
        if peak > i16::MAX as u16 / 2 {
            return None;
        }
        let shift = self.filter.shift;
        let runs: [_; ELEMENTS] = core::array::from_fn(|element| {
            let doubles = element == SUM || !self.filter.nonnegative;
            header.elements[element].safe_run(shift + 1, if doubles { 2 * peak } else { peak })
        });
        if runs.contains(&Some(0)) {
            return None;
        }
        let carries =
            runs[SUM].or(runs[DIFFERENCE]).or(header.direct.safe_run(shift, peak)).is_some();
        Some(Plan { runs: runs.map(|run| run.filter(|_| carries).unwrap_or(usize::MAX)), carries })
    }

    /// Fills the output of `direct`, and returns the largest size of the results that must be in
    /// range.
    pub fn run(&self, direct: &Direct<S>, packed: &[i32]) -> u16 {
        let (operands, across) = (&direct.operands, self.filter.across);
        let (columns, dilation) = (operands.output_size[1], across.dilation as usize);
        // Blocks cover whole pairs of dilations among the outputs that read no padding.
        let first = operands.pad as usize;
        let end = (operands.source_size[1] + first + 1).saturating_sub(across.span() as usize);
        let blocks = end.min(columns).saturating_sub(first) / (2 * dilation) * dilation;
        let header = bytemuck::from_bytes(bytemuck::cast_slice(&packed[..HEADER_WORDS]));
        let Some(plan) = self.plan(header, operands.peak).filter(|_| blocks >= S::TILE) else {
            return direct.run(&OneThread);
        };

        let mut buffer = Buffer(MaybeUninit::uninit());
        let inputs = buffer.0.as_mut_ptr().cast::<i32>();
        let batch = (BUFFER_WORDS / self.block_words()).min(MOST_BLOCKS) / S::TILE * S::TILE;
        let (mut peak, mut origins) = (bytemuck::Zeroable::zeroed(), [0; MOST_BLOCKS]);
        // This divides 16-bit numbers by the dilation exactly, and much faster.
        let reciprocal = (1usize << 32).div_ceil(dilation);
        for done in (0..blocks).step_by(batch) {
            let origins = &mut origins[..batch.min(blocks - done).next_multiple_of(S::TILE)];
            for (origin, block) in origins.iter_mut().zip(done..) {
                // The last tile is filled with copies of its last block.
                let block = block.min(blocks - 1);
                *origin = first + block + ((block * reciprocal) >> 32) * dilation;
            }
            // SAFETY: those blocks read no padding, and `buffer` has room for a batch.
            unsafe { self.transform(direct, origins, inputs) };
            let bundles = packed[FIRST_BUNDLE..].chunks(self.bundle_words());
            for ((values, lanes), words) in self.filter.bundles::<S>().zip(bundles) {
                let bundle = Bundle {
                    along_time: self,
                    simd: direct.simd,
                    plan: &plan,
                    vectors: bytemuck::cast_slice(&words[..self.bundle_words()]),
                    output: direct.output.0.wrapping_add(values.start),
                    store: Store::new(operands.activation, values, self.filter.pitch),
                };
                // SAFETY: they are transformed, and both outputs of each lie in the row.
                unsafe {
                    match (S::TILE, lanes.vectors()) {
                        (8, 1) => bundle.tiles::<8, 1>(origins, inputs, &mut peak),
                        (8, _) => bundle.tiles::<8, 2>(origins, inputs, &mut peak),
                        (_, 1) => bundle.tiles::<6, 1>(origins, inputs, &mut peak),
                        (_, _) => bundle.tiles::<6, 2>(origins, inputs, &mut peak),
                    }
                }
            }
        }
        let rest = [0..first, first + 2 * blocks..columns].map(|columns| direct.columns(columns));
        rest.into_iter().fold(largest_half::<S>(peak), u16::max)
    }

    /// Writes `[block][element][triple][pair]` for the blocks whose earlier outputs are `origins`.
    ///
    /// # Safety
    /// Their windows must lie in the sources, and `inputs` have room for them.
    unsafe fn transform(&self, direct: &Direct<S>, origins: &[usize], inputs: *mut i32) {
        let (simd, operands) = (direct.simd, &direct.operands);
        let (element_words, block_words) = (self.element_words(), self.block_words());
        let dilation = self.filter.across.dilation as usize;
        simd.enabled(
            #[inline(always)]
            move || {
                let mut to = inputs;
                for triple in 0..self.triples[SUM] {
                    // An element that skips this triple gets values from within the window.
                    let middle = self.middle(triple) * dilation;
                    let last = if triple < self.triples[LATER] { 2 * dilation } else { 0 };
                    let places = [middle - dilation, middle, middle + dilation, middle + last];
                    for (source, &pairs) in operands.sources.iter().zip(&self.filter.sources) {
                        for pair in (0..pairs).step_by(S::LANES) {
                            let mut from = [source.as_ptr().cast::<i32>(); 4];
                            for n in 0..4 {
                                let place = places[n] as isize - operands.pad as isize;
                                from[n] = opaque(
                                    from[n]
                                        .wrapping_offset(place * pairs as isize)
                                        .wrapping_add(pair),
                                );
                            }
                            for (block, origin) in origins.iter().enumerate() {
                                let (start, mut d) = (origin * pairs, [simd.splat(0); 4]);
                                for n in 0..4 {
                                    let place = from[n].wrapping_add(start);
                                    // SAFETY: the caller's promise; sources have slack.
                                    d[n] = unsafe { place.cast::<S::V>().read_unaligned() };
                                }
                                let elements = [
                                    (SUM, simd.add_halves(d[2], d[1])),
                                    (DIFFERENCE, simd.sub_saturating_halves(d[2], d[1])),
                                    (EARLIER, simd.sub_saturating_halves(d[0], d[2])),
                                    (LATER, simd.sub_saturating_halves(d[3], d[1])),
                                ];
                                for (element, values) in elements {
                                    let word = block * block_words + element * element_words + pair;
                                    // SAFETY: `element_words` leaves room for the last vector.
                                    unsafe { to.add(word).cast::<S::V>().write_unaligned(values) };
                                }
                            }
                        }
                        to = to.wrapping_add(pairs);
                    }
                }
            },
        )
    }
}

/// One or two vectors of output channels.
struct Bundle<'a, S: Simd> {
    along_time: &'a AlongTime<'a, S>,
    simd: S,
    plan: &'a Plan,
    /// Its biases, and then its steps.
    vectors: &'a [S::V],
    /// Its first value in the piece's first output.
    output: *mut i16,
    store: Store<'a, S>,
}

impl<S: Simd> Bundle<'_, S> {
    /// Computes both outputs of the blocks at `origins`, `P` blocks at a time.
    ///
    /// # Safety
    /// `inputs` must hold their transforms, and their outputs be writable.
    unsafe fn tiles<const P: usize, const V: usize>(
        &self,
        origins: &[usize],
        inputs: *const i32,
        peak: &mut S::V,
    ) {
        let Self { along_time, simd, plan, .. } = *self;
        let (filter, block_words) = (along_time.filter, along_time.block_words());
        let (element_words, steps) =
            (along_time.element_words(), along_time.triples.map(|count| count * along_time.pairs));
        let later = self.output.wrapping_add(filter.across.dilation as usize * filter.pitch);
        let offsets = black_box(core::array::from_fn(|p| p * block_words));
        simd.enabled(
            #[inline(always)]
            move || {
                let (zero, shift) = (simd.splat(0), Shift::new(simd, filter.shift));
                // The first two elements count double, and so does the bias that they start from.
                let (mut start, mut bias_high) = ([zero; V], [zero; V]);
                for v in 0..V {
                    let low = shift.rounded(shift.low(self.vectors[v]));
                    (start[v], bias_high[v]) = (simd.add(low, low), shift.high(self.vectors[v]));
                }
                // In memory, these leave the registers to the innermost loop.
                let constants = (shift, Shift::new(simd, filter.shift + 1), start, bias_high);
                let (shift, doubled, start, bias_high) = black_box(&constants);
                let stored = &mut [[[zero; V]; P], [*bias_high; P], [*bias_high; P]];
                let [saved, high, later_high] = black_box(stored);
                for (tile, origins) in origins.as_chunks::<P>().0.iter().enumerate() {
                    let mut sums = [[simd.start(zero); V]; P];
                    let mut step = self.vectors[V..].as_ptr().cast::<[S::V; V]>();
                    macro_rules! each {
                        (|$p:ident, $v:ident| $job:expr) => {
                            for $p in 0..P {
                                for $v in 0..V {
                                    $job;
                                }
                            }
                        };
                    }
                    macro_rules! add {
                        ($element:expr, $shift:expr, $high:expr) => {
                            let word = tile * P * block_words + $element * element_words;
                            let (mut values, mut left) =
                                (inputs.wrapping_add(word), steps[$element]);
                            loop {
                                let run = left.min(plan.runs[$element]);
                                let end = step.wrapping_add(run);
                                loop {
                                    // SAFETY: an element has at least one step, and all are packed.
                                    unsafe { multiply(simd, &mut sums, step, values, &offsets) };
                                    (values, step) =
                                        (opaque(values.wrapping_add(1)), step.wrapping_add(1));
                                    if step == end {
                                        break;
                                    }
                                }
                                left -= run;
                                if left == 0 {
                                    break;
                                }
                                carry(*$shift, &mut sums, $high);
                            }
                        };
                    }
                    macro_rules! finish {
                        ($element:expr, $high:expr, $output:expr) => {
                            if plan.carries {
                                carry(*shift, &mut sums, $high);
                            }
                            add!($element, shift, $high);
                            let (mut results, mut places) = ([zero; P], [0; P]);
                            for p in 0..P {
                                let first = shift.result(sums[p][0], $high[p][0]);
                                let last = shift.result(sums[p][V - 1], $high[p][V - 1]);
                                results[p] = Lanes::of::<V>().narrow(simd, first, last);
                                places[p] = origins[p] * filter.pitch;
                            }
                            // SAFETY: the caller's promise.
                            unsafe { self.store.write(simd, results, ($output, &places), peak) };
                        };
                    }

                    each!(|p, v| sums[p][v] = simd.start(start[v]));
                    add!(SUM, doubled, high);
                    each!(|p, v| (saved[p][v], sums[p][v]) =
                        (simd.total(sums[p][v]), simd.start(zero)));
                    if plan.carries {
                        each!(|p, v| later_high[p][v] = simd.add(high[p][v], high[p][v]));
                    }
                    add!(DIFFERENCE, doubled, high);
                    each!(|p, v| {
                        let (difference, one) = (simd.total(sums[p][v]), simd.splat(1));
                        let halves =
                            [simd.shift_right(saved[p][v], one), simd.shift_right(difference, one)];
                        saved[p][v] = simd.sub(halves[0], halves[1]);
                        sums[p][v] = simd.start(simd.add(saved[p][v], difference))
                    });
                    if plan.carries {
                        each!(|p, v| later_high[p][v] = simd.sub(later_high[p][v], high[p][v]));
                    }
                    finish!(EARLIER, high, self.output);
                    each!(|p, v| sums[p][v] = simd.start(saved[p][v]));
                    finish!(LATER, later_high, later);
                    if plan.carries {
                        *high = [*bias_high; P];
                    }
                }
            },
        )
    }
}
