//! The rings of equal latitude on which pixel centres lie.

use std::f64::consts::{FRAC_PI_2, TAU};
use std::ops::Range;

use super::Nside;

/// One ring of pixel centres.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ring {
    /// The RING number of the first pixel.
    pub start: usize,
    /// The number of pixels, a multiple of four.
    pub len: usize,
    /// Cosine of the colatitude.
    pub cos_theta: f64,
    /// Sine of the colatitude, accurate near the poles too.
    pub sin_theta: f64,
    /// Whether the first centre lies half a pixel east of longitude zero, rather than on it.
    pub shifted: bool,
}

impl Ring {
    /// The colatitude in radians.
    pub fn theta(&self) -> f64 {
        libm::atan2(self.sin_theta, self.cos_theta)
    }

    /// The longitude of the ring's pixel number `index`, in radians.
    #[inline]
    pub fn phi(&self, index: usize) -> f64 {
        (index as f64 + if self.shifted { 0.5 } else { 0.0 }) * TAU / self.len as f64
    }

    /// The RING numbers of the ring's pixels.
    pub fn pixels(&self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

impl Nside {
    /// The number of rings, 4·nside − 1.
    pub const fn ring_count(self) -> usize {
        4 * self.0 - 1
    }

    /// All rings, from north to south.
    pub fn rings(self) -> impl DoubleEndedIterator<Item = Ring> + ExactSizeIterator {
        (0..self.ring_count()).map(move |index| self.ring(index))
    }

    /// Ring number `index`, counted from 0 in the north.
    pub fn ring(self, index: usize) -> Ring {
        let (start, quarter, shifted) = self.ring_layout(index);
        let n = self.0 as f64;
        let (cos_theta, sin_theta) = if quarter < self.0 {
            let drop = (quarter * quarter) as f64 / (3.0 * n * n);
            let cos = if index < self.0 { 1.0 - drop } else { drop - 1.0 };
            (cos, (drop * (2.0 - drop)).sqrt())
        } else {
            let cos = (2.0 * n - (index + 1) as f64) * 2.0 / (3.0 * n);
            (cos, ((1.0 - cos) * (1.0 + cos)).sqrt())
        };
        Ring { start, len: 4 * quarter, cos_theta, sin_theta, shifted }
    }

    /// The index of the ring that holds a pixel numbered in RING order.
    #[inline]
    pub fn ring_of(self, pixel: usize) -> usize {
        let cap = 2 * self.0 * (self.0 - 1);
        // The first i rings of a cap hold 2i(i + 1) pixels.
        let in_cap = |pixel: usize| ((2 * pixel + 1).isqrt() - 1) / 2;
        if pixel < cap {
            in_cap(pixel)
        } else if pixel < self.pixels() - cap {
            (pixel - cap) / (4 * self.0) + self.0 - 1
        } else {
            self.ring_count() - 1 - in_cap(self.pixels() - 1 - pixel)
        }
    }

    /// A ring's first pixel, a quarter of its length, and whether it is shifted.
    #[inline]
    pub(super) fn ring_layout(self, index: usize) -> (usize, usize, bool) {
        let (n, from_north) = (self.0, index + 1);
        if from_north < n {
            (2 * from_north * index, from_north, true)
        } else if from_north <= 3 * n {
            let in_belt = from_north - n;
            (2 * n * (n - 1) + 4 * n * in_belt, n, in_belt.is_multiple_of(2))
        } else {
            let from_south = 4 * n - from_north;
            (self.pixels() - 2 * from_south * (from_south + 1), from_south, true)
        }
    }

    /// The RING number of the pixel that holds a direction.
    pub(super) fn ring_pixel_at(self, cos_theta: f64, sin_theta: f64, phi: f64) -> usize {
        let n = self.0;
        let quarters = (phi / FRAC_PI_2).rem_euclid(4.0);
        // Pixel edges form two families of curves; count those of each kind that lie to the west.
        if cos_theta.abs() <= 2.0 / 3.0 {
            let (along, up) = (n as f64 * (0.5 + quarters), n as f64 * 0.75 * cos_theta);
            let (rising, falling) = ((along - up) as usize, (along + up) as usize);
            let index = (2 * n - 1 + rising).saturating_sub(falling).clamp(n - 1, 3 * n - 1);
            let (start, _, shifted) = self.ring_layout(index);
            start + (rising + falling + 7 * n + 2 - usize::from(shifted)) / 2 % (4 * n)
        } else {
            let radius = n as f64 * sin_theta * (3.0 / (1.0 + cos_theta.abs())).sqrt();
            let along = quarters - quarters.floor();
            let edges = (along * radius) as usize + ((1.0 - along) * radius) as usize;
            let from_pole = edges.min(n - 1);
            let index = if cos_theta > 0.0 { from_pole } else { self.ring_count() - 1 - from_pole };
            let (start, quarter, _) = self.ring_layout(index);
            start + (quarters * quarter as f64) as usize % (4 * quarter)
        }
    }
}
