//! A convolution's innermost tile: a few pixels by one or two vectors of outputs, in registers.

use core::hint::black_box;
use core::ops::Range;

use crate::format::Activation;
use crate::vector::activation::{Shift, activate, saturated};
use crate::vector::simd::{MAX_LANES, Simd};

/// Read from `2·MAX_LANES − n`, this keeps the first `n` halves of a vector.
static KEEP: [[i16; 2 * MAX_LANES]; 2] = [[-1; 2 * MAX_LANES], [0; 2 * MAX_LANES]];

/// A tensor as pairs of channels.
#[derive(Clone, Copy, Default)]
pub(super) struct Source<'a> {
    pub words: &'a [i32],
    /// Pairs in a pixel.
    pub pairs: usize,
}

/// One panel over a rectangle of outputs that all use the same taps of it.
pub(super) struct Tile<'a, S: Simd> {
    pub simd: S,
    pub sources: &'a [Source<'a>],
    pub source_width: usize,
    /// The source pixel under the first output's first tap in use.
    pub source_start: usize,
    /// Source pixels from one output to the next, down and across.
    pub source_steps: [usize; 2],
    pub output: *mut i16,
    /// Values from one output to the next, down and across.
    pub output_steps: [usize; 2],
    /// The lanes that stand for outputs.
    pub filled: usize,
    /// One for each lane of the panel.
    pub bias: &'a [i32],
    pub weights: &'a [i32],
    pub panel_columns: usize,
    /// Pairs in a pixel of all sources together.
    pub pairs: usize,
    /// The panel's rows and columns in use.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Steps of the panel between carries.
    pub run: usize,
    pub shift: u8,
    pub exponent: u32,
    pub activation: Activation,
}

/// The next output of a rectangle, row after row.
struct Cursor {
    row: usize,
    column: usize,
    columns: usize,
}

impl<S: Simd> Tile<'_, S> {
    /// Computes a rectangle of this size, and says whether it is in range.
    ///
    /// # Safety
    /// For each of its outputs, the taps in use must lie inside the sources and the panel, and
    /// `filled` values must be writable by this thread alone.
    pub unsafe fn cover(&self, rows: usize, columns: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            if self.bias.len() == S::LANES {
                self.cover_with::<1>(rows, columns)
            } else {
                self.cover_with::<2>(rows, columns)
            }
        }
    }

    unsafe fn cover_with<const V: usize>(&self, rows: usize, columns: usize) -> bool {
        let (mut cursor, mut good) = (Cursor { row: 0, column: 0, columns }, true);
        let (mut whole, mut rest) = (rows * columns / S::TILE, rows * columns % S::TILE);
        // One or two pixels cannot hide the loads of the weights: share them with a full tile.
        if whole > 0 && (1..3).contains(&rest) {
            (whole, rest) = (whole - 1, rest + S::TILE);
        }
        // SAFETY: the tiles add up to the rectangle.
        unsafe {
            if whole > 0 {
                good &= match S::TILE {
                    8 => self.tiles::<8, V>(&mut cursor, whole),
                    _ => self.tiles::<6, V>(&mut cursor, whole),
                };
            }
            while rest > 0 {
                let pixels = if rest > 5 { rest.div_ceil(2) } else { rest };
                good &= match pixels {
                    1 => self.tiles::<1, V>(&mut cursor, 1),
                    2 => self.tiles::<2, V>(&mut cursor, 1),
                    3 => self.tiles::<3, V>(&mut cursor, 1),
                    4 => self.tiles::<4, V>(&mut cursor, 1),
                    _ => self.tiles::<5, V>(&mut cursor, 1),
                };
                rest -= pixels;
            }
        }
        good
    }

    /// Computes the next `count` tiles of `P` outputs, which must lie in the rectangle.
    unsafe fn tiles<const P: usize, const V: usize>(
        &self,
        cursor: &mut Cursor,
        count: usize,
    ) -> bool {
        let simd = self.simd;
        simd.enabled(
            #[inline(always)]
            move || {
                let mut peak = simd.splat(0);
                for _ in 0..count {
                    let (mut pixels, mut outputs) = ([0; P], [self.output; P]);
                    for p in 0..P {
                        let Cursor { row, column, columns } = *cursor;
                        pixels[p] = self.source_start
                            + row * self.source_steps[0]
                            + column * self.source_steps[1];
                        let offset = row * self.output_steps[0] + column * self.output_steps[1];
                        outputs[p] = self.output.wrapping_add(offset);
                        (cursor.row, cursor.column) =
                            if column + 1 == columns { (row + 1, 0) } else { (row, column + 1) };
                    }
                    let mut results = [[simd.splat(0); V]; P];
                    // SAFETY: these outputs lie in the rectangle that `cover` was promised.
                    unsafe {
                        // In memory, the results and addresses leave the registers to the sums.
                        self.sum(black_box(&pixels), black_box(&mut results));
                        self.store(&results, black_box(&outputs), &mut peak);
                    }
                }
                !saturated(simd, peak)
            },
        )
    }

    /// Leaves in `high` the rescaled sums of the outputs whose first taps lie over `pixels`.
    #[inline(always)]
    unsafe fn sum<const P: usize, const V: usize>(
        &self,
        pixels: &[usize; P],
        high: &mut [[S::V; V]; P],
    ) {
        let (simd, shift) = (self.simd, Shift::new(self.simd, self.shift));
        let mut sums = [[simd.start(simd.splat(0)); V]; P];
        for v in 0..V {
            let bias = bytemuck::cast_slice(&self.bias[v * S::LANES..][..S::LANES]);
            let bias = simd
                .shift_right(bytemuck::pod_read_unaligned(bias), simd.splat(self.exponent as i32));
            for p in 0..P {
                (high[p][v], sums[p][v]) =
                    (shift.high(bias), simd.start(shift.rounded(shift.low(bias))));
            }
        }
        let panel = self.weights.as_ptr().cast::<[S::V; V]>();
        // Runs are counted in the panel's steps: taps that are skipped only make a run safer.
        let mut carry_at = self.rows.start * self.panel_columns * self.pairs + self.run;
        for row in self.rows.clone() {
            let mut span = row * self.panel_columns * self.pairs;
            let below = (row - self.rows.start) * self.source_width;
            for source in self.sources {
                let (mut step, end) = (
                    span + self.columns.start * source.pairs,
                    span + self.columns.end * source.pairs,
                );
                // Placed so that the panel's step indexes them too.
                let mut values = [source.words.as_ptr(); P];
                for p in 0..P {
                    let first = (pixels[p] + below) * source.pairs;
                    debug_assert!(first + end - step <= source.words.len());
                    values[p] = values[p].wrapping_add(first).wrapping_sub(step);
                }
                debug_assert!(end * V * S::LANES <= self.weights.len());
                loop {
                    if step >= carry_at {
                        for p in 0..P {
                            for v in 0..V {
                                shift.carry(&mut sums[p][v], &mut high[p][v]);
                            }
                        }
                        carry_at = step + self.run;
                    }
                    let stop = end.min(carry_at);
                    loop {
                        // SAFETY: the taps in use, never none in a row, lie in the panel and sources.
                        unsafe {
                            let weights = panel.add(step).read();
                            for p in 0..P {
                                let value = simd.splat(values[p].wrapping_add(step).read());
                                for v in 0..V {
                                    sums[p][v] = simd.dot(sums[p][v], value, weights[v]);
                                }
                            }
                        }
                        step += 1;
                        if step == stop {
                            break;
                        }
                    }
                    if step == end {
                        break;
                    }
                }
                span += self.panel_columns * source.pairs;
            }
        }
        for p in 0..P {
            for v in 0..V {
                shift.carry(&mut sums[p][v], &mut high[p][v]);
            }
        }
    }

    /// Narrows, checks, activates and writes a tile's results.
    #[inline(always)]
    unsafe fn store<const P: usize, const V: usize>(
        &self,
        results: &[[S::V; V]; P],
        outputs: &[*mut i16; P],
        peak: &mut S::V,
    ) {
        let simd = self.simd;
        // Lanes past the row's end hold the sums of pixels that do not exist.
        let keep = &KEEP.as_flattened()[2 * MAX_LANES - self.filled..][..2 * S::LANES];
        let keep = bytemuck::pod_read_unaligned(bytemuck::cast_slice(keep));
        for p in 0..P {
            let values = simd.in_order(simd.narrow(results[p][0], results[p][V - 1]));
            let values = [activate(simd, self.activation, simd.and(values, keep), peak)];
            let values = values.as_ptr().cast::<i16>();
            // SAFETY: `filled` values are writable, and a vector holds at least as many.
            unsafe {
                if self.filled == V * S::LANES {
                    outputs[p].copy_from_nonoverlapping(values, V * S::LANES);
                } else {
                    outputs[p].copy_from_nonoverlapping(values, self.filled);
                }
            }
        }
    }
}
