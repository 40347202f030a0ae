//! The stages of Winograd's algorithm on a few blocks at a time, which stay in cache.

use core::hint::black_box;
use core::ops::Range;

use super::{
    CACHED_WORDS, CHUNK_WORDS, Chunk, ELEMENTS, FIRST, LAST, LEVEL, LOW_BITS, MOST_BLOCKS,
    MOST_TILES, SLOTS, Winograd, blocks,
};
use crate::Threads;
use crate::arithmetic::in_range;
use crate::geometry::Axis;
use crate::vector::activation::Shift;
use crate::vector::filters::direct::Direct;
use crate::vector::filters::store::{Lanes, Store};
use crate::vector::filters::tile::multiply;
use crate::vector::share::share_chunks;
use crate::vector::simd::{MAX_LANES, Simd, largest_half, opaque};

/// One element of `M` for one vector of output channels: `high·2^(low bits) + low`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Total<V> {
    high: V,
    low: V,
}

/// The first output row or column of the block with this number.
fn origin(axis: Axis, block: usize) -> usize {
    match axis.dilation as usize {
        1 => 2 * block,
        dilation => block + block / dilation * dilation,
    }
}

impl<S: Simd> Winograd<'_, S> {
    /// The blocks that are transformed together: more, where that saves fetching the weights.
    fn batch(&self) -> usize {
        let cached = ELEMENTS * self.pairs * self.filter.pitch <= CACHED_WORDS;
        S::TILE * if cached { 1 } else { MOST_TILES }
    }

    /// Words from one transformed block to the next. The last line keeps them in different sets of
    /// the cache.
    pub(super) fn block_words(&self) -> usize {
        (ELEMENTS + 1) * self.element_words() + MAX_LANES
    }

    /// One thread's scratch: `[element][block][vector]` of totals, then the transformed blocks.
    fn slot_words(&self) -> usize {
        Self::TOTAL_WORDS + self.batch() * self.block_words()
    }

    const TOTAL_WORDS: usize = ELEMENTS * S::TILE * 2 * 2 * S::LANES;

    /// The values of scratch memory that [`run`](Self::run) needs.
    pub fn scratch(&self) -> usize {
        2 * SLOTS * self.slot_words()
    }

    /// Fills the output of `direct`, and returns the largest size of the results that must be in
    /// range.
    pub fn run(
        &self,
        direct: &Direct<S>,
        packed: &[i32],
        scratch: &mut [i16],
        threads: &dyn Threads,
    ) -> u16 {
        if packed[0] == 0 {
            return direct.run(threads);
        }
        let job = Job { winograd: self, direct, packed: &packed[MAX_LANES..self.words()] };
        let rows = blocks(self.filter.down, direct.operands.output_size[0]);
        let parts = if threads.count() > 1 { SLOTS.min(2 * threads.count()).min(rows) } else { 1 };
        let words = self.slot_words();
        let slots = &mut bytemuck::cast_slice_mut(&mut scratch[..self.scratch()])[..parts * words];
        let stripe = |first: usize, slots: &mut [i32]| {
            let end = first + slots.len() / words;
            job.stripe(first * rows / parts..end * rows / parts, &mut slots[..words])
        };
        share_chunks(threads, (slots, words), 1, &stripe, u16::max)
    }
}

struct Job<'a, S: Simd> {
    winograd: &'a Winograd<'a, S>,
    direct: &'a Direct<'a, S>,
    /// The bundles.
    packed: &'a [i32],
}

impl<S: Simd> Job<'_, S> {
    /// Computes these rows of blocks, and returns the peak of their results.
    fn stripe(&self, rows: Range<usize>, slot: &mut [i32]) -> u16 {
        let (winograd, filter) = (self.winograd, self.winograd.filter);
        let columns = blocks(filter.across, self.direct.operands.output_size[1]);
        let (totals, inputs) = slot.split_at_mut(Winograd::<S>::TOTAL_WORDS);
        let (mut row, mut column) = (rows.start, 0);
        let (mut peak, mut direct_peak) = (bytemuck::Zeroable::zeroed(), 0);
        // Thin layers would feel the divisions behind these.
        let (batch, tile_words) = (winograd.batch(), S::TILE * winograd.block_words());
        let (bundle_words, weight_words) = (winograd.bundle_words(), winograd.weight_words());
        let (list_words, bundles) = (winograd.list_words(), filter.bundles::<S>().len());
        let mut origins = [[0; 2]; MOST_BLOCKS];
        while row < rows.end {
            let (first_row, mut count) = (row, 0);
            while row < rows.end && count < batch {
                origins[count] = [origin(filter.down, row), origin(filter.across, column)];
                (row, column) = if column + 1 < columns { (row, column + 1) } else { (row + 1, 0) };
                count += 1;
            }
            let (origins, operands) = (&origins[..count], &self.direct.operands);
            let largest = winograd.transform_inputs(self.direct.simd, operands, origins, inputs);
            let list = weight_words + usize::from(largest).saturating_sub(1) / LEVEL * list_words;
            let bundles = (0..bundles).map(|bundle| &self.packed[bundle * bundle_words..]);
            if !in_range(largest.into()) || bundles.clone().any(|words| words[list] == 0) {
                // Fewer rows would leave the tiles at the left and right edges part empty.
                let end = (row + usize::from(column > 0)).max(first_row + S::TILE / 2);
                (row, column) = (end.min(rows.end), 0);
                direct_peak = direct_peak.max(self.directly(first_row..row));
                continue;
            }
            for ((values, lanes), words) in filter.bundles::<S>().zip(bundles) {
                let chunks =
                    bytemuck::cast_slice(&words[list + 1..][..CHUNK_WORDS * words[list] as usize]);
                let vectors = bytemuck::cast_slice(&words[..weight_words]);
                let (bias, weights) = vectors.split_at(lanes.vectors());
                for (tile, origins) in origins.chunks(S::TILE).enumerate() {
                    let inputs = &inputs[tile * tile_words..][..tile_words];
                    macro_rules! tile {
                        ($blocks:literal, $vectors:literal) => {{
                            self.products::<$blocks, $vectors>(chunks, weights, inputs, totals);
                            self.outputs::<$blocks, $vectors>(
                                origins, bias, &values, totals, &mut peak,
                            )
                        }};
                    }
                    match (S::TILE, lanes.vectors()) {
                        (8, 1) => tile!(8, 1),
                        (8, _) => tile!(8, 2),
                        (_, 1) => tile!(6, 1),
                        (_, _) => tile!(6, 2),
                    }
                }
            }
        }
        direct_peak.max(largest_half::<S>(peak))
    }

    /// Computes these rows of blocks tap by tap.
    #[cold]
    fn directly(&self, rows: Range<usize>) -> u16 {
        let down = self.winograd.filter.down;
        let band = |rows: Range<usize>| {
            let panels = 0..self.direct.panels.bundles;
            panels.map(|panel| self.direct.band(rows.clone(), panel)).fold(0, u16::max)
        };
        if down.dilation == 1 {
            return band(2 * rows.start..2 * rows.end);
        }
        let rows = rows.flat_map(|row| [0, down.dilation as usize].map(|n| origin(down, row) + n));
        rows.map(|row| band(row..row + 1)).fold(0, u16::max)
    }

    fn low_bits(&self) -> u8 {
        LOW_BITS.min(self.winograd.filter.shift + 2)
    }

    /// Sums `M` for `P` blocks and `V` vectors of output channels. Blocks past the last hold stale
    /// values, whose sums nobody reads.
    fn products<const P: usize, const V: usize>(
        &self,
        chunks: &[Chunk],
        weights: &[S::V],
        inputs: &[i32],
        totals: &mut [i32],
    ) {
        let (simd, winograd) = (self.direct.simd, self.winograd);
        let block_words = winograd.block_words();
        assert!(P == S::TILE && inputs.len() == P * block_words);
        let totals = bytemuck::cast_slice_mut::<_, S::V>(&mut totals[..Winograd::<S>::TOTAL_WORDS]);
        let totals = totals.as_mut_ptr().cast::<[[Total<S::V>; V]; P]>();
        let (low_bits, offsets) = (self.low_bits(), core::array::from_fn(|p| p * block_words));
        simd.enabled(
            #[inline(always)]
            move || {
                // In memory, the shift leaves the registers to the innermost loop.
                let (offsets, shift) = (black_box(offsets), &Shift::new(simd, low_bits));
                let (shift, zeros) = (black_box(shift), [[simd.start(simd.splat(0)); V]; P]);
                let mut sums = zeros;
                for chunk in chunks {
                    let mut step =
                        weights.as_ptr().cast::<[S::V; V]>().wrapping_add(chunk.step.into());
                    let end = step.wrapping_add(chunk.steps.into());
                    let mut values = inputs.as_ptr().wrapping_add(chunk.input.into());
                    loop {
                        // SAFETY: packing made chunks that stay within the weights and a block.
                        unsafe { multiply(simd, &mut sums, step, values, &offsets) };
                        (values, step) = (opaque(values.wrapping_add(1)), step.wrapping_add(1));
                        if step == end {
                            break;
                        }
                    }
                    // SAFETY: and within the elements.
                    let totals = unsafe { &mut *totals.add(chunk.element.into()) };
                    let shift = *shift;
                    macro_rules! each {
                        (|$total:ident, $sum:ident| $job:expr) => {
                            for p in 0..P {
                                for v in 0..V {
                                    let ($total, $sum) = (&mut totals[p][v], &mut sums[p][v]);
                                    $job;
                                }
                            }
                        };
                    }
                    if chunk.ends & FIRST == 0 {
                        each!(|total, sum| shift.carry(sum, &mut total.high));
                    } else {
                        each!(|total, sum| {
                            total.high = shift.high(simd.total(*sum));
                            *sum = simd.start(shift.low(simd.total(*sum)))
                        });
                    }
                    if chunk.ends & LAST != 0 {
                        each!(|total, sum| total.low = simd.total(*sum));
                        sums = zeros;
                    }
                }
            },
        )
    }

    /// Writes the `values` of the four outputs of each block at `origins`, from its `M`.
    fn outputs<const P: usize, const V: usize>(
        &self,
        origins: &[[usize; 2]],
        bias: &[S::V],
        values: &Range<usize>,
        totals: &[i32],
        peak: &mut S::V,
    ) {
        let (simd, operands, filter) =
            (self.direct.simd, &self.direct.operands, self.winograd.filter);
        let totals = bytemuck::cast_slice::<_, S::V>(&totals[..Winograd::<S>::TOTAL_WORDS]);
        // SAFETY: they have that size, and any bits are a vector.
        let totals = unsafe { &*totals.as_ptr().cast::<[[[Total<S::V>; V]; P]; ELEMENTS]>() };
        let store = Store::<S>::new(operands.activation, values.clone(), filter.pitch);
        let lanes = Lanes::of::<V>();
        simd.enabled(
            #[inline(always)]
            move || {
                let (shift, low_bits) = (Shift::new(simd, filter.shift), self.low_bits());
                let further = simd.splat((filter.shift + 2 - low_bits).into());
                let low_bits = simd.splat(low_bits.into());
                let (mut bias_low, mut bias_high) = ([simd.splat(0); V], [simd.splat(0); V]);
                for v in 0..V {
                    let bias = simd.shift_right(bias[v], simd.splat(operands.exponent as i32));
                    bias_low[v] = simd.shift_left(shift.rounded(shift.low(bias)), simd.splat(2));
                    bias_high[v] = shift.high(bias);
                }
                let [height, width] = operands.output_size;
                let [down, across] =
                    [filter.down, filter.across].map(|axis| axis.dilation as usize);
                for (p, &[y, x]) in origins.iter().take(P).enumerate() {
                    let mut sums = [[simd.splat(0); 4]; V];
                    for v in 0..V {
                        let high = gathered(simd, |element| totals[element][p][v].high);
                        let low = gathered(simd, |element| totals[element][p][v].low);
                        for n in 0..4 {
                            let carried = simd.shift_right(simd.add(low[n], bias_low[v]), low_bits);
                            let high = simd.shift_right(simd.add(high[n], carried), further);
                            sums[v][n] = simd.add(high, bias_high[v]);
                        }
                    }
                    let mut results = [simd.splat(0); 4];
                    for n in 0..4 {
                        results[n] = lanes.narrow(simd, sums[0][n], sums[V - 1][n]);
                    }
                    // Past an odd edge, the first row or column is written again.
                    let (mut below, mut beside) =
                        (down * width * filter.pitch, across * filter.pitch);
                    if x + across >= width {
                        (beside, results[1], results[3]) = (0, results[0], results[2]);
                    }
                    if y + down >= height {
                        (below, results[2], results[3]) = (0, results[0], results[1]);
                    }
                    let first = (y * width + x) * filter.pitch + values.start;
                    let places = (
                        self.direct.output.0.wrapping_add(first),
                        &[0, beside, below, below + beside],
                    );
                    // SAFETY: those places lie in this job's rows of the output.
                    unsafe { store.write(simd, results, places, peak) };
                }
            },
        )
    }
}

/// `Aᵀ·M·A` modulo 2³², row after row.
#[inline(always)]
fn gathered<S: Simd>(simd: S, element: impl Fn(usize) -> S::V) -> [S::V; 4] {
    #[inline(always)]
    fn gather<S: Simd>(simd: S, [a, b, c, d]: [S::V; 4]) -> [S::V; 2] {
        [simd.add(simd.add(b, c), simd.add(a, a)), simd.sub(simd.sub(b, c), simd.add(d, d))]
    }
    let mut rows = [[simd.splat(0); 4]; 2];
    for n in 0..4 {
        let column = [element(n), element(4 + n), element(8 + n), element(12 + n)];
        [rows[0][n], rows[1][n]] = gather(simd, column);
    }
    let ([a, b], [c, d]) = (gather(simd, rows[0]), gather(simd, rows[1]));
    [a, b, c, d]
}
