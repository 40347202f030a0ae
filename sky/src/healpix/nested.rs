//! Conversion between RING and NESTED numbering.
//!
//! A NESTED number is a face (0 to 11) followed by the interleaved bits of the pixel's two
//! coordinates in that face, `x` towards the north-east and `y` towards the north-west.

use rayon::prelude::*;

use super::{Nside, Ordering};

/// Pixels that one task reorders.
const CHUNK: usize = 1 << 14;
/// The side of a square of NESTED pixels that is filled at once, while it is in the cache.
const TILE: usize = 64;
/// The bits of `x` in a NESTED number; those of `y` lie between them.
const X_BITS: usize = 0x5555_5555;

/// The RING number of a NESTED pixel. `nside` must be a power of two.
#[inline]
pub fn nested_to_ring(nside: Nside, pixel: usize) -> usize {
    let (face, x, y) = face_and_place(nside, pixel);
    let (start, quarter, shifted) = nside.ring_layout(ring_of_nested(nside, pixel));
    // Face 4 straddles longitude zero, so a full turn is added and taken off again.
    let along = ((face_longitude(face) + 8) * quarter + x - y - usize::from(shifted)) / 2;
    start + if along >= 4 * quarter { along - 4 * quarter } else { along }
}

/// The NESTED number of a RING pixel. `nside` must be a power of two.
#[inline]
pub fn ring_to_nested(nside: Nside, pixel: usize) -> usize {
    let ring = nside.ring_of(pixel);
    let (start, ..) = nside.ring_layout(ring);
    nested_on_ring(nside, ring, pixel - start)
}

/// The NESTED number of pixel `along` of ring number `ring`.
#[inline]
fn nested_on_ring(nside: Nside, ring: usize, along: usize) -> usize {
    let (n, bits) = (nside.get(), nside.get().trailing_zeros());
    let (_, quarter, shifted) = nside.ring_layout(ring);
    let (face, x, y) = if quarter < n {
        let (column, east) = (along / quarter, along % quarter);
        if ring < n {
            (column, n - quarter + east, n - 1 - east)
        } else {
            (8 + column, east, quarter - 1 - east)
        }
    } else {
        // In the belt, pixels form one diagonal lattice that the faces cut into squares.
        let half_steps = 2 * along + usize::from(shifted);
        let falling = (half_steps + 3 * n - ring - 1) / 2;
        let rising = (half_steps + ring + 1 - n) / 2;
        let face = match (rising >> bits, falling >> bits) {
            (rising, falling) if rising == falling => 4 + rising % 4,
            (rising, falling) if rising < falling => rising,
            (_, falling) => 8 + falling,
        };
        (face, falling & (n - 1), n - 1 - (rising & (n - 1)))
    };
    face << (2 * bits) | spread_bits(x) | spread_bits(y) << 1
}

/// A full-sky array in the ordering `to`, from one in the other ordering.
///
/// # Panics
/// If `nside` is no power of two or `values` is not a full sky.
pub fn reorder<T: Copy + Default + Send + Sync>(
    nside: Nside,
    values: &[T],
    to: Ordering,
) -> Vec<T> {
    assert!(nside.get().is_power_of_two() && values.len() == nside.pixels());
    let mut reordered = vec![T::default(); values.len()];
    reordered.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, out)| match to {
        Ordering::Nested => gather_tiles(nside, values, chunk * CHUNK, out),
        Ordering::Ring => gather_rings(nside, values, chunk * CHUNK, out),
    });
    reordered
}

/// Fills `out` with the NESTED pixels from `first` on. Each diagonal of a tile is part of a ring.
fn gather_tiles<T: Copy>(nside: Nside, ring: &[T], first: usize, out: &mut [T]) {
    let side = TILE.min(nside.get());
    for (tile, first) in out.chunks_mut(side * side).zip((first..).step_by(side * side)) {
        for diagonal in 0..2 * side - 1 {
            let y = diagonal.min(side - 1);
            let (x, mut at) = (diagonal - y, spread_bits(diagonal - y) | spread_bits(y) << 1);
            let (start, quarter, _) = nside.ring_layout(ring_of_nested(nside, first + at));
            let (west, east) = ring[start..start + 4 * quarter]
                .split_at(nested_to_ring(nside, first + at) - start);
            east.iter().chain(west).take(y - x + 1).for_each(|&value| {
                tile[at] = value;
                at = eastward(at);
            });
        }
    }
}

/// Fills `out` with the RING pixels from `first` on, a ring's run across one face at a time.
fn gather_rings<T: Copy>(nside: Nside, nested: &[T], mut first: usize, mut out: &mut [T]) {
    while !out.is_empty() {
        let ring = nside.ring_of(first);
        let (start, quarter, _) = nside.ring_layout(ring);
        let mut at = nested_on_ring(nside, ring, first - start);
        let (_, x, y) = face_and_place(nside, at);
        let in_face = (nside.get() - x).min(y + 1);
        let (run, rest) = out.split_at_mut(out.len().min(in_face).min(start + 4 * quarter - first));
        for value in &mut *run {
            (*value, at) = (nested[at], eastward(at));
        }
        (first, out) = (first + run.len(), rest);
    }
}

/// The NESTED number with `x` one more and `y` one less: the next pixel east, within a face.
#[inline]
const fn eastward(pixel: usize) -> usize {
    let y_bits = X_BITS << 1;
    (pixel | !X_BITS).wrapping_add(1) & X_BITS | (pixel & y_bits).wrapping_sub(1) & y_bits
}

/// A NESTED pixel's face, `x` and `y`.
#[inline]
fn face_and_place(nside: Nside, pixel: usize) -> (usize, usize, usize) {
    let bits = 2 * nside.get().trailing_zeros();
    let inside = pixel & ((1 << bits) - 1);
    (pixel >> bits, even_bits(inside), even_bits(inside >> 1))
}

/// The index of a NESTED pixel's ring.
#[inline]
fn ring_of_nested(nside: Nside, pixel: usize) -> usize {
    let (face, x, y) = face_and_place(nside, pixel);
    (face / 4 + 2) * nside.get() - x - y - 2
}

/// The longitude of a face's centre, in eighths of a turn.
const fn face_longitude(face: usize) -> usize {
    2 * (face % 4) + (face / 4 != 1) as usize
}

/// Packs bits 0, 2, 4 ... 30 together.
#[inline]
const fn even_bits(bits: usize) -> usize {
    let bits = bits & X_BITS;
    let bits = (bits | bits >> 1) & 0x3333_3333;
    let bits = (bits | bits >> 2) & 0x0f0f_0f0f;
    let bits = (bits | bits >> 4) & 0x00ff_00ff;
    (bits | bits >> 8) & 0xffff
}

/// The inverse of [`even_bits`].
#[inline]
const fn spread_bits(bits: usize) -> usize {
    let bits = (bits | bits << 8) & 0x00ff_00ff;
    let bits = (bits | bits << 4) & 0x0f0f_0f0f;
    let bits = (bits | bits << 2) & 0x3333_3333;
    (bits | bits << 1) & X_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_numberings_are_inverse_to_each_other() {
        for depth in [0, 1, 2, 5, 13] {
            let nside = Nside(1 << depth);
            for pixel in (0..nside.pixels()).step_by(if depth > 5 { 7919 } else { 1 }) {
                assert_eq!(ring_to_nested(nside, nested_to_ring(nside, pixel)), pixel, "{nside}");
            }
        }
        // As in healpy's documentation.
        let first: Vec<_> = (0..10).map(|pixel| nested_to_ring(Nside(2), pixel)).collect();
        assert_eq!(first, [13, 5, 4, 0, 15, 7, 6, 1, 17, 9]);
        assert_eq!(nested_to_ring(Nside(16), 1130), 1504);
    }

    #[test]
    fn reordering_moves_every_pixel_to_its_number() {
        for nside in [1, 2, 4, 64, 256].map(Nside) {
            let numbers: Vec<usize> = (0..nside.pixels()).collect();
            let nested = reorder(nside, &numbers, Ordering::Nested);
            assert!(nested.iter().enumerate().all(|(at, &ring)| ring == nested_to_ring(nside, at)));
            assert_eq!(reorder(nside, &nested, Ordering::Ring), numbers);
        }
    }
}
