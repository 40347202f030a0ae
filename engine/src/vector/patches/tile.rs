//! A convolution's innermost tile: a few pixels by one or two vectors of outputs, in registers.

use core::hint::black_box;
use core::ops::Range;

use crate::format::Activation;
use crate::vector::activation::{Shift, activate};
use crate::vector::simd::{MAX_LANES, Simd, opaque};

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
    /// The panel's rows and columns.
    pub panel: [usize; 2],
    /// Those in use.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Steps of the panel between carries.
    pub run: usize,
    pub shift: u8,
    pub exponent: u32,
    pub activation: Activation<'a>,
}

/// The next output of a rectangle, row after row.
#[derive(Clone, Copy)]
struct Cursor {
    pixel: usize,
    output: *mut i16,
    column: usize,
    columns: usize,
}

impl<S: Simd> Tile<'_, S> {
    /// Computes a rectangle of this size, and keeps the largest size of its results in `peak`.
    ///
    /// # Safety
    /// For each of its outputs, the taps in use must lie inside the sources and the panel, and
    /// `filled` values must be writable by this thread alone.
    pub unsafe fn cover(&self, rows: usize, columns: usize, peak: &mut S::V) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.bias.len() == S::LANES {
                self.cover_with::<1>(rows, columns, peak)
            } else {
                self.cover_with::<2>(rows, columns, peak)
            }
        }
    }

    unsafe fn cover_with<const V: usize>(&self, rows: usize, columns: usize, peak: &mut S::V) {
        let at = &mut Cursor { pixel: self.source_start, output: self.output, column: 0, columns };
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

    /// The source pixels and the places of the next `P` outputs.
    #[inline(always)]
    fn next<const P: usize>(&self, at: &mut Cursor) -> ([usize; P], [*mut i16; P]) {
        let ([down, across], [row, step]) = (self.source_steps, self.output_steps);
        let (mut pixels, mut outputs) = ([0; P], [at.output; P]);
        for p in 0..P {
            (pixels[p], outputs[p]) = (at.pixel, at.output);
            (at.pixel, at.output) = (at.pixel + across, at.output.wrapping_add(step));
            at.column += 1;
            if at.column == at.columns {
                core::hint::cold_path();
                at.pixel = at.pixel + down - at.columns * across;
                at.output = at.output.wrapping_add(row).wrapping_sub(at.columns * step);
                at.column = 0;
            }
        }
        (pixels, outputs)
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
                let mut bias = [simd.splat(0); V];
                for v in 0..V {
                    let lanes = bytemuck::cast_slice(&self.bias[v * S::LANES..][..S::LANES]);
                    let lanes = bytemuck::pod_read_unaligned(lanes);
                    bias[v] = simd.shift_right(lanes, simd.splat(self.exponent as i32));
                }
                for _ in 0..count {
                    let mut at = *cursor;
                    let (pixels, outputs) = self.next::<P>(&mut at);
                    *cursor = at;
                    // In memory, these leave the registers to the innermost loop.
                    let (pixels, outputs) = (black_box(&pixels), black_box(&outputs));
                    // SAFETY: these outputs lie in the rectangle that `cover` was promised.
                    unsafe { self.store(self.sum(bias, pixels), outputs, peak) };
                }
            },
        )
    }

    /// The narrowed results of the outputs whose first taps lie over `pixels`.
    #[inline(always)]
    unsafe fn sum<const P: usize, const V: usize>(
        &self,
        bias: [S::V; V],
        pixels: &[usize; P],
    ) -> [S::V; P] {
        let (simd, shift) = (self.simd, Shift::new(self.simd, self.shift));
        let (mut sums, mut high) = ([[simd.start(bias[0]); V]; P], [bias; P]);
        for p in 0..P {
            for v in 0..V {
                sums[p][v] = simd.start(shift.rounded(shift.low(bias[v])));
                high[p][v] = shift.high(bias[v]);
            }
        }
        let mut panel = self.weights.as_ptr().cast::<[S::V; V]>();
        let first = self.rows.start * self.panel[1] + self.columns.start;
        // Runs are counted in the panel's steps: taps that are skipped only make a run safer.
        let mut carry_at = panel.wrapping_add(first * self.sources[0].pairs + self.run);
        for source in self.sources {
            let mut offsets = [0; P];
            for p in 0..P {
                offsets[p] = pixels[p] * source.pairs;
            }
            let (mut values, mut step) =
                (source.words.as_ptr(), panel.wrapping_add(first * source.pairs));
            let length = self.columns.len() * source.pairs;
            for _ in self.rows.clone() {
                let end = step.wrapping_add(length);
                loop {
                    if step >= carry_at {
                        for p in 0..P {
                            for v in 0..V {
                                shift.carry(&mut sums[p][v], &mut high[p][v]);
                            }
                        }
                        carry_at = step.wrapping_add(self.run);
                    }
                    let stop = end.min(carry_at);
                    loop {
                        debug_assert!(self.weights.as_ptr_range().contains(&step.cast()));
                        // SAFETY: the taps in use, never none in a row, lie in the panel and sources.
                        unsafe {
                            let weights = step.read();
                            for p in 0..P {
                                let value = values.wrapping_add(offsets[p]);
                                debug_assert!(source.words.as_ptr_range().contains(&value));
                                let value = simd.splat(value.read());
                                for v in 0..V {
                                    sums[p][v] = simd.dot(sums[p][v], weights[v], value);
                                }
                            }
                        }
                        (values, step) = (opaque(values.wrapping_add(1)), step.wrapping_add(1));
                        if step == stop {
                            break;
                        }
                    }
                    if step == end {
                        break;
                    }
                }
                values = values.wrapping_sub(length).wrapping_add(self.source_width * source.pairs);
                step = step.wrapping_add(self.panel[1] * source.pairs - length);
            }
            panel = panel.wrapping_add(self.panel[0] * self.panel[1] * source.pairs);
        }
        let mut results = [bias[0]; P];
        for p in 0..P {
            let result = |v: usize| (sums[p][v], high[p][v]);
            let ((a, a_high), (b, b_high)) = (result(0), result(V - 1));
            results[p] = simd.narrow(shift.result(a, a_high), shift.result(b, b_high));
        }
        results
    }

    /// Checks, activates and writes a tile's results.
    #[inline(always)]
    unsafe fn store<const P: usize>(
        &self,
        mut results: [S::V; P],
        outputs: &[*mut i16; P],
        peak: &mut S::V,
    ) {
        let (simd, filled) = (self.simd, self.filled);
        // Lanes past the row's end hold the sums of pixels that do not exist.
        let keep = &KEEP.as_flattened()[2 * MAX_LANES - filled..][..2 * S::LANES];
        let keep = bytemuck::pod_read_unaligned(bytemuck::cast_slice(keep));
        for p in 0..P {
            results[p] = simd.and(simd.in_order(results[p]), keep);
        }
        let results = activate(simd, self.activation, results, peak);
        // A count that is known here becomes one plain store.
        macro_rules! write {
            ($count:expr) => {
                for p in 0..P {
                    // SAFETY: `filled` values are writable, and a vector holds at least as many.
                    unsafe { simd.store_halves(results[p], $count, outputs[p]) }
                }
            };
        }
        if filled == 2 * S::LANES {
            write!(2 * S::LANES)
        } else if filled == S::LANES {
            write!(S::LANES)
        } else {
            write!(filled)
        }
    }
}
