//! A filter's innermost tile: a few pixels by one or two vectors of outputs, in registers.

use core::hint::black_box;
use core::ops::Range;

use super::store::{Lanes, Store};
use crate::vector::activation::Shift;
use crate::vector::simd::{Simd, opaque};

/// The most steps of a sum that counts as short.
const SHORT: usize = 192;

/// The way through one source and its part of a panel, for the first output of a rectangle.
///
/// Each row of taps is read as `spans` stretches of `span_steps` steps. A step takes the next pair
/// of channels.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// The first pair under the first tap in use.
    pub values: *const i32,
    /// Words from one source pixel to the next.
    pub pitch: usize,
    /// Words from one column of taps to the next.
    pub column_words: usize,
    /// Words from one row of taps to the next.
    pub row_words: usize,
    /// The panel's step for that first pair.
    pub first_step: usize,
    /// The panel's steps from one row of taps to the next.
    pub row_steps: usize,
    pub spans: usize,
    pub span_steps: usize,
}

/// One panel over a rectangle of outputs that all use the same taps of it.
pub(super) struct Tile<'a, S: Simd> {
    pub simd: S,
    pub walks: &'a [Walk],
    /// The rows of taps in use.
    pub tap_rows: usize,
    /// Source pixels from one output to the next, down and across.
    pub source_steps: [usize; 2],
    pub output: *mut i16,
    /// Values from one output to the next, down and across.
    pub output_steps: [usize; 2],
    pub bias: &'a [S::V],
    /// `[step][vector]`.
    pub weights: &'a [S::V],
    /// Steps of the panel between carries, if it needs any.
    pub run: Option<usize>,
    pub shift: u8,
    pub exponent: u32,
    pub store: Store<'a, S>,
}

/// The next output of a rectangle, row after row, as distances from its first.
#[derive(Clone, Copy)]
struct Cursor {
    pixel: usize,
    value: usize,
    column: usize,
    columns: usize,
}

/// The distances of a tile's source pixels and output values from those of its first output.
struct Distances<const P: usize> {
    pixels: [usize; P],
    values: [usize; P],
}

/// Steps of a short sum that follow each other in a source and in the panel.
struct Stretch<W> {
    /// Whether the sums carry before them.
    carries: bool,
    /// Their first values, for the first output of the rectangle.
    values: *const i32,
    weights: Range<*const W>,
}

impl<S: Simd> Tile<'_, S> {
    /// Computes a rectangle of this size, and keeps the largest size of its results in `peak`.
    ///
    /// # Safety
    /// For each of its outputs, the walks must stay inside the sources, with their slack, and the
    /// panel, and the store's values must be writable by this thread alone.
    pub unsafe fn cover(&self, lanes: Lanes, rows: usize, columns: usize, peak: &mut S::V) {
        // SAFETY: the caller's promise.
        unsafe {
            match lanes {
                Lanes::One => self.cover_with::<1>(rows, columns, peak),
                Lanes::Two => self.cover_with::<2>(rows, columns, peak),
            }
        }
    }

    /// A step multiplies `V` vectors of weights by one pair of values.
    unsafe fn cover_with<const V: usize>(&self, rows: usize, columns: usize, peak: &mut S::V) {
        // Short sums cannot hide the general tile's bookkeeping.
        let is_short = self.weights.len() <= SHORT * V;
        let alike = self.walks.iter().all(|walk| walk.pitch == self.walks[0].pitch);
        let tiles = if is_short && alike { columns / S::TILE } else { 0 };
        // SAFETY: those tiles lie in the rectangle.
        unsafe {
            match S::TILE {
                _ if tiles == 0 => {}
                8 => self.straight::<8, 4, V>(rows, tiles, peak),
                _ => self.straight::<6, 3, V>(rows, tiles, peak),
            }
        }
        let (done, columns) = (tiles * S::TILE, columns - tiles * S::TILE);
        let (pixel, value) = (done * self.source_steps[1], done * self.output_steps[1]);
        let at = &mut Cursor { pixel, value, column: 0, columns };
        let (mut whole, mut rest) = (rows * columns / S::TILE, rows * columns % S::TILE);
        // One or two pixels cannot hide the loads of the weights: share them with a full tile.
        if whole > 0 && (1..3).contains(&rest) {
            (whole, rest) = (whole - 1, rest + S::TILE);
        }
        // SAFETY: the tiles add up to the rectangle.
        unsafe {
            match S::TILE {
                _ if whole == 0 => {}
                8 => self.tiles::<8, V>(at, whole, peak),
                _ => self.tiles::<6, V>(at, whole, peak),
            }
            while rest > 0 {
                let pixels = if rest > 6 { rest.div_ceil(2) } else { rest };
                match pixels {
                    1 => self.tiles::<1, V>(at, 1, peak),
                    2 => self.tiles::<2, V>(at, 1, peak),
                    3 => self.tiles::<3, V>(at, 1, peak),
                    4 => self.tiles::<4, V>(at, 1, peak),
                    5 => self.tiles::<5, V>(at, 1, peak),
                    _ => self.tiles::<6, V>(at, 1, peak),
                }
                rest -= pixels;
            }
        }
    }

    /// Where the sums start and the whole steps of the bias, for each vector.
    #[inline(always)]
    fn biases<const V: usize>(&self, shift: Shift<S>) -> [[S::V; V]; 2] {
        let (simd, mut parts) = (self.simd, [[self.bias[0]; V]; 2]);
        for v in 0..V {
            let bias = simd.shift_right(self.bias[v], simd.splat(self.exponent as i32));
            (parts[0][v], parts[1][v]) = (shift.rounded(shift.low(bias)), shift.high(bias));
        }
        parts
    }

    /// All the steps in use of a short sum, in order.
    fn stretches<const V: usize>(&self) -> heapless::Vec<Stretch<[S::V; V]>, SHORT> {
        let (panel, run) = (self.weights.as_ptr().cast::<[S::V; V]>(), self.run.unwrap_or(SHORT));
        let (mut stretches, mut carry_at) = (heapless::Vec::new(), self.walks[0].first_step + run);
        for walk in self.walks {
            for (row, span) in (0..self.tap_rows).flat_map(|y| (0..walk.spans).map(move |x| (y, x)))
            {
                let mut values =
                    walk.values.wrapping_add(row * walk.row_words + span * walk.column_words);
                let mut step = walk.first_step + row * walk.row_steps + span * walk.span_steps;
                let end = step + walk.span_steps;
                while step < end {
                    let carries = step >= carry_at;
                    carry_at = if carries { step + run } else { carry_at };
                    let stop = end.min(carry_at);
                    let weights = panel.wrapping_add(step)..panel.wrapping_add(stop);
                    stretches.extend([Stretch { carries, values, weights }]);
                    (values, step) = (values.wrapping_add(stop - step), stop);
                }
            }
        }
        stretches
    }

    /// Computes the first `tiles` tiles of `P` outputs in each of the rectangle's `rows`. The sums
    /// must be short, and all sources have one pitch. `HALF` is `P / 2`.
    unsafe fn straight<const P: usize, const HALF: usize, const V: usize>(
        &self,
        rows: usize,
        tiles: usize,
        peak: &mut S::V,
    ) {
        let (simd, pitch) = (self.simd, self.walks[0].pitch);
        let ([down, across], [row_values, values]) = (self.source_steps, self.output_steps);
        let offsets = black_box(core::array::from_fn(|p| p * across * pitch));
        let outputs = core::array::from_fn(|p| p * values);
        let (stretches, for_two) = (&self.stretches::<V>()[..], self.store.for_two(values));
        simd.enabled(
            #[inline(always)]
            move || {
                let shift = Shift::new(simd, self.shift);
                // In memory, these leave the registers to the innermost loop.
                let constants = (shift, self.biases::<V>(shift), outputs);
                let (shift, [start, bias_high], outputs) = black_box(&constants);
                let high = &mut [*bias_high; P];
                let high = black_box(high);
                for row in 0..rows {
                    let mut first = row * down * pitch;
                    let mut output = self.output.wrapping_add(row * row_values);
                    for _ in 0..tiles {
                        let mut sums = [[simd.start(start[0]); V]; P];
                        for p in 0..P {
                            sums[p][V - 1] = simd.start(start[V - 1]);
                        }
                        for Stretch { carries, values, weights } in stretches {
                            if *carries {
                                carry(*shift, &mut sums, high);
                            }
                            let (mut values, mut step) =
                                (values.wrapping_add(first), weights.start);
                            loop {
                                // SAFETY: the taps in use lie in the panel and the sources.
                                unsafe { multiply(simd, &mut sums, step, values, &offsets) };
                                (values, step) =
                                    (opaque(values.wrapping_add(1)), step.wrapping_add(1));
                                if step == weights.end {
                                    break;
                                }
                            }
                        }
                        // SAFETY: these outputs lie in the rectangle that `cover` was promised.
                        unsafe {
                            match &for_two {
                                Some(store) if V == 1 => {
                                    let mut results = [bias_high[0]; HALF];
                                    for n in 0..HALF {
                                        let first = shift.result(sums[2 * n][0], high[2 * n][0]);
                                        let last =
                                            shift.result(sums[2 * n + 1][0], high[2 * n + 1][0]);
                                        results[n] = simd.in_order(simd.narrow(first, last));
                                    }
                                    let places = &core::array::from_fn(|n| n * 2 * S::LANES);
                                    store.write(simd, results, (output, places), peak)
                                }
                                _ => {
                                    self.finish::<P, V>(*shift, sums, high, (output, outputs), peak)
                                }
                            }
                        };
                        if self.run.is_some() {
                            *high = [*bias_high; P];
                        }
                        (first, output) =
                            (first + P * across * pitch, output.wrapping_add(P * values));
                    }
                }
            },
        )
    }

    /// Moves `at` past the next `P` outputs, and gives their distances.
    #[inline(always)]
    fn advance<const P: usize>(&self, at: &mut Cursor) -> Distances<P> {
        let ([down, across], [row, step]) = (self.source_steps, self.output_steps);
        let (first, mut distances) = (*at, Distances { pixels: [0; P], values: [0; P] });
        for p in 0..P {
            // Where windows lie in the padding, a row can start before the last one ended.
            distances.pixels[p] = at.pixel.wrapping_sub(first.pixel);
            distances.values[p] = at.value - first.value;
            (at.pixel, at.value, at.column) = (at.pixel + across, at.value + step, at.column + 1);
            if at.column == at.columns {
                at.pixel = at.pixel + down - at.columns * across;
                at.value = at.value + row - at.columns * step;
                at.column = 0;
            }
        }
        distances
    }

    /// Computes the next `count` tiles of `P` outputs, which must lie in the rectangle.
    unsafe fn tiles<const P: usize, const V: usize>(
        &self,
        cursor: &mut Cursor,
        count: usize,
        peak: &mut S::V,
    ) {
        let simd = self.simd;
        simd.enabled(
            #[inline(always)]
            move || {
                let shift = Shift::new(simd, self.shift);
                let [bias_low, bias_high] = self.biases::<V>(shift);
                let endless = &mut Cursor { pixel: 0, value: 0, column: 0, columns: usize::MAX };
                let (in_a_row, mut high) = (self.advance::<P>(endless), [bias_high; P]);
                // In memory, these leave the registers to the innermost loop.
                let (bias_low, high) = (black_box(&bias_low), black_box(&mut high));
                for _ in 0..count {
                    let (first, turning);
                    first = *cursor;
                    let distances = black_box(if first.column + P < first.columns {
                        cursor.pixel += P * self.source_steps[1];
                        cursor.value += P * self.output_steps[1];
                        cursor.column += P;
                        &in_a_row
                    } else {
                        turning = self.advance::<P>(cursor);
                        &turning
                    });
                    let pixels = (first.pixel, &distances.pixels);
                    // SAFETY: these outputs lie in the rectangle that `cover` was promised.
                    let sums = unsafe { self.sum::<P, V>(bias_low, pixels, high) };
                    let outputs = (self.output.wrapping_add(first.value), &distances.values);
                    // SAFETY: likewise.
                    unsafe { self.finish::<P, V>(shift, sums, high, outputs, peak) };
                    if self.run.is_some() {
                        *high = [bias_high; P];
                    }
                }
            },
        )
    }

    /// Rescales and stores a tile's sums.
    #[inline(always)]
    unsafe fn finish<const P: usize, const V: usize>(
        &self,
        shift: Shift<S>,
        sums: [[S::Sum; V]; P],
        high: &[[S::V; V]; P],
        outputs: (*mut i16, &[usize; P]),
        peak: &mut S::V,
    ) {
        let mut results = [self.simd.splat(0); P];
        for p in 0..P {
            let first = shift.result(sums[p][0], high[p][0]);
            let last = shift.result(sums[p][V - 1], high[p][V - 1]);
            results[p] = Lanes::of::<V>().narrow(self.simd, first, last);
        }
        // SAFETY: the caller's outputs lie in the rectangle.
        unsafe { self.store.write(self.simd, results, outputs, peak) };
    }

    /// What is left of the sums of `P` outputs after any carries into `high`.
    #[inline(always)]
    unsafe fn sum<const P: usize, const V: usize>(
        &self,
        start: &[S::V; V],
        (first, distances): (usize, &[usize; P]),
        high: &mut [[S::V; V]; P],
    ) -> [[S::Sum; V]; P] {
        let simd = self.simd;
        let mut sums = [[simd.start(start[0]); V]; P];
        for p in 0..P {
            for v in 0..V {
                sums[p][v] = simd.start(start[v]);
            }
        }
        let panel = self.weights.as_ptr().cast::<[S::V; V]>();
        // Runs are counted in the panel's steps: taps that are skipped only make a run safer.
        let run = self.run.unwrap_or(self.weights.len());
        let mut carry_at = panel.wrapping_add(self.walks[0].first_step + run);
        for walk in self.walks {
            let mut offsets = [0; P];
            for p in 1..P {
                offsets[p] = distances[p].wrapping_mul(walk.pitch);
            }
            let mut row = walk.values.wrapping_add(first * walk.pitch);
            let mut row_step = panel.wrapping_add(walk.first_step);
            for _ in 0..self.tap_rows {
                let (mut span, mut step, mut spans) = (row, row_step, walk.spans);
                loop {
                    let (mut values, end) = (span, step.wrapping_add(walk.span_steps));
                    loop {
                        if step >= carry_at {
                            carry(Shift::new(simd, self.shift), &mut sums, high);
                            carry_at = step.wrapping_add(run);
                        }
                        let stop = end.min(carry_at);
                        loop {
                            debug_assert!(self.weights.as_ptr_range().contains(&step.cast()));
                            // SAFETY: the taps in use, never none in a row, lie in the panel and
                            // the sources.
                            unsafe { multiply(simd, &mut sums, step, values, &offsets) };
                            (values, step) = (opaque(values.wrapping_add(1)), step.wrapping_add(1));
                            if step == stop {
                                break;
                            }
                        }
                        if step == end {
                            break;
                        }
                    }
                    (span, spans) = (span.wrapping_add(walk.column_words), spans - 1);
                    if spans == 0 {
                        break;
                    }
                }
                row = row.wrapping_add(walk.row_words);
                row_step = row_step.wrapping_add(walk.row_steps);
            }
        }
        sums
    }
}

#[inline(always)]
pub(super) fn carry<S: Simd, const P: usize, const V: usize>(
    shift: Shift<S>,
    sums: &mut [[S::Sum; V]; P],
    high: &mut [[S::V; V]; P],
) {
    for p in 0..P {
        for v in 0..V {
            shift.carry(&mut sums[p][v], &mut high[p][v]);
        }
    }
}

/// One step: adds to each pixel's sums the `weights` times the pair that lies `offsets[p]` words from
/// `values`.
///
/// # Safety
/// All of those must be readable, and the weights aligned.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, const P: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::Sum; V]; P],
    weights: *const [S::V; V],
    values: *const i32,
    offsets: &[usize; P],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let weights = weights.read();
        for p in 0..P {
            let value = simd.splat(values.wrapping_add(offsets[p]).read_unaligned());
            for v in 0..V {
                sums[p][v] = simd.dot(sums[p][v], weights[v], value);
            }
        }
    }
}
