//! The first stage of Winograd's algorithm: `Bᵀ·d·B`.

use core::hint::black_box;

use heapless::Vec;

use super::{HALVED, MOST_BLOCKS, SECOND_HALF, Winograd};
use crate::geometry::Axis;
use crate::vector::filters::Operands;
use crate::vector::simd::{Simd, largest_half, opaque};

/// Where a block lies in the sources.
struct Corner {
    /// Its first place, which may lie in the padding.
    place: isize,
    /// Bit `4·row + column` says that this place of the block lies in the sources.
    inside: u16,
}

impl Corner {
    /// That of the block whose first output is at `y` and `x`.
    #[inline(always)]
    fn new([y, x]: [usize; 2], [down, across]: [Axis; 2], [height, width]: [usize; 2]) -> Self {
        let (top, left) = (y as isize - down.pad as isize, x as isize - across.pad as isize);
        let inside = |first: isize, axis: Axis, size: usize, bits: isize| {
            let is_inside = |n: isize| ((first + n * axis.dilation as isize) as usize) < size;
            match is_inside(0) & is_inside(3) {
                true => (0..4).map(|n| 1 << (n * bits)).sum::<u16>(),
                false => (0..4).map(|n| u16::from(is_inside(n)) << (n * bits)).sum(),
            }
        };
        let inside = inside(top, down, height, 4) * inside(left, across, width, 1);
        Self { place: top * width as isize + left, inside }
    }
}

impl<S: Simd> Winograd<'_, S> {
    /// Writes `Bᵀ·d·B` of the blocks at `origins` as `[block][element][pair]`, and returns its
    /// largest size, which is out of range if any sum saturated.
    pub(super) fn transform_inputs(
        &self,
        simd: S,
        operands: &Operands,
        origins: &[[usize; 2]],
        inputs: &mut [i32],
    ) -> u16 {
        let (filter, size) = (self.filter, operands.source_size);
        let (element_words, block_words) = (self.element_words(), self.block_words());
        let mut first = inputs[..origins.len() * block_words].as_mut_ptr();
        let mut corners = Vec::<_, MOST_BLOCKS>::new();
        corners
            .extend(origins.iter().map(|&at| Corner::new(at, [filter.down, filter.across], size)));
        // Otherwise a sum of two values cannot saturate.
        let (corners, bright) = (&corners[..], operands.peak > i16::MAX as u16 / 2);
        simd.enabled(
            #[inline(always)]
            move || {
                let mut peak = simd.splat(0);
                for (source, &pairs) in operands.sources.iter().zip(&filter.sources) {
                    let row_words = filter.down.dilation as usize * size[1] * pairs;
                    let column_words = filter.across.dilation as usize * pairs;
                    let columns = black_box([1, 2, 3].map(|n| n * column_words));
                    for pair in (0..pairs).step_by(S::LANES) {
                        let values = source.as_ptr().cast::<i32>().wrapping_add(pair);
                        let mut to = first.wrapping_add(pair);
                        for &Corner { place, inside } in corners {
                            let from = values.wrapping_offset(place * pairs as isize);
                            let block =
                                Block { simd, from, row_words, columns, to, element_words, bright };
                            // SAFETY: the places that are read lie in the source, which has slack, and
                            // `element_words` leaves room for the last vector.
                            unsafe {
                                match inside {
                                    u16::MAX => block.transform(u16::MAX, &mut peak),
                                    _ => block.transform(inside, &mut peak),
                                }
                            }
                            to = to.wrapping_add(block_words);
                        }
                    }
                    first = first.wrapping_add(pairs);
                }
                largest_half::<S>(peak)
            },
        )
    }
}

/// One vector of pairs in the 4×4 places under one block, and where its transform goes.
struct Block<S> {
    simd: S,
    from: *const i32,
    /// Words from one row to the next, and from the first column to each other.
    row_words: usize,
    columns: [usize; 3],
    to: *mut i32,
    element_words: usize,
    /// Whether a sum of two values can saturate.
    bright: bool,
}

impl<S: Simd> Block<S> {
    /// Writes `Bᵀ·d·B`, where `d` is zero at the places that are not [`inside`](Corner::inside).
    ///
    /// # Safety
    /// A vector must be readable at those inside, and writable at each element.
    #[inline(always)]
    unsafe fn transform(&self, inside: u16, peak: &mut S::V) {
        let (simd, zero) = (self.simd, self.simd.splat(0));
        let (mut d, mut from) = ([[zero; 4]; 4], opaque(self.from));
        for row in 0..4 {
            for column in 0..4 {
                if inside >> (4 * row + column) & 1 != 0 {
                    let place =
                        from.wrapping_add(if column > 0 { self.columns[column - 1] } else { 0 });
                    // SAFETY: the caller's promise.
                    d[row][column] = unsafe { place.cast::<S::V>().read_unaligned() };
                }
            }
            from = opaque(from.wrapping_add(self.row_words));
        }
        let mut to = self.to;
        macro_rules! write {
            ($to:expr, $result:expr) => {
                let result = $result;
                *peak = simd.peak_halves(*peak, result);
                // SAFETY: the caller's promise.
                unsafe { $to.cast::<S::V>().write_unaligned(result) };
            };
            ($result:expr) => {
                write!(to, $result);
                to = opaque(to.wrapping_add(self.element_words)).cast_mut();
            };
        }
        for row in 0..4 {
            let mut sums = [zero; 4];
            for n in 0..4 {
                sums[n] = match row {
                    0 => simd.sub_saturating_halves(d[0][n], d[2][n]),
                    1 => simd.add_saturating_halves(d[1][n], d[2][n]),
                    2 => simd.sub_saturating_halves(d[2][n], d[1][n]),
                    _ => simd.sub_saturating_halves(d[1][n], d[3][n]),
                };
            }
            let [a, b, c, d] = sums;
            // If b or c saturated, so does their sum or their difference.
            if self.bright {
                *peak = simd.peak_halves(simd.peak_halves(*peak, a), d);
            }
            write!(simd.sub_saturating_halves(a, c));
            if 4 * row + 1 == HALVED {
                write!(b);
                write!(self.to.wrapping_add(SECOND_HALF * self.element_words), c);
            } else {
                write!(simd.add_saturating_halves(b, c));
            }
            write!(simd.sub_saturating_halves(c, b));
            write!(simd.sub_saturating_halves(b, d));
        }
    }
}
