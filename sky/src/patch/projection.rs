//! The gnomonic projection, and the turn of Q and U that goes with it.

use std::f64::consts::TAU;

use super::Patch;
use crate::Grid;

/// Where a HEALPix pixel's centre falls in a patch.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The pixel's number in its own grid.
    pub pixel: usize,
    /// The column, whole at the centres of the patch's pixels.
    pub x: f64,
    /// The row, likewise.
    pub y: f64,
    pub turn: Turn,
}

/// cos 2ψ and sin 2ψ, where ψ runs from the local north to the patch's "up", through east.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    cos: f32,
    sin: f32,
}

impl Turn {
    #[inline]
    pub fn to_patch(self, q: f32, u: f32) -> (f32, f32) {
        (q * self.cos - u * self.sin, q * self.sin + u * self.cos)
    }

    #[inline]
    pub fn to_sphere(self, q: f32, u: f32) -> (f32, f32) {
        (q * self.cos + u * self.sin, u * self.cos - q * self.sin)
    }
}

/// The sine and cosine of an angle.
#[derive(Clone, Copy)]
struct Angle {
    sin: f64,
    cos: f64,
}

impl Angle {
    fn new(radians: f64) -> Self {
        let (sin, cos) = libm::sincos(radians);
        Self { sin, cos }
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self {
            sin: self.sin * other.cos + self.cos * other.sin,
            cos: self.cos * other.cos - self.sin * other.sin,
        }
    }
}

/// A direction as its latitude and its longitude east of the patch's centre.
#[derive(Clone, Copy)]
struct Direction {
    lat: Angle,
    lon: Angle,
}

impl Direction {
    /// Components along the centre, along its east and along its north.
    #[inline]
    fn seen_from(self, centre: Angle) -> [f64; 3] {
        let in_meridian = self.lat.cos * self.lon.cos;
        [
            in_meridian * centre.cos + self.lat.sin * centre.sin,
            self.lat.cos * self.lon.sin,
            self.lat.sin * centre.cos - in_meridian * centre.sin,
        ]
    }

    /// The centre's north, carried here along the great circle, in the local east and north.
    #[inline]
    fn turn(self, centre: Angle) -> Turn {
        let [depth, _, north] = self.seen_from(centre);
        let slide = north / (1.0 + depth);
        let (along, across) = (centre.sin + slide * centre.cos, centre.cos - slide * centre.sin);
        let east = along * self.lon.sin;
        let north = along * self.lat.sin * self.lon.cos + across * self.lat.cos;
        Turn { cos: (north * north - east * east) as f32, sin: (2.0 * north * east) as f32 }
    }
}

/// A patch's centre, ready for projecting.
pub(super) struct Projection {
    patch: Patch,
    lon: Angle,
    lat: Angle,
}

impl Projection {
    pub fn new(patch: &Patch) -> Self {
        let angle = |degrees: f64| Angle::new(degrees.to_radians());
        Self { patch: *patch, lon: angle(patch.centre.lon), lat: angle(patch.centre.lat) }
    }

    /// The unit vector to the centre of one of the patch's pixels.
    pub fn vector(&self, row: usize, column: usize) -> [f64; 3] {
        let (x, y) = self.patch.offset(row, column);
        let depth = 1.0 / (1.0 + x * x + y * y).sqrt();
        let outward = self.lat.cos - y * self.lat.sin;
        [
            depth * (outward * self.lon.cos + x * self.lon.sin),
            depth * (outward * self.lon.sin - x * self.lon.cos),
            depth * (self.lat.sin + y * self.lat.cos),
        ]
    }

    /// The turn at a unit vector, which must not be a pole. No HEALPix centre is.
    pub fn turn_at(&self, [x, y, z]: [f64; 3]) -> Turn {
        let radius = (x * x + y * y).sqrt();
        let lon = Angle { sin: y / radius, cos: x / radius };
        let lon = lon.plus(Angle { sin: -self.lon.sin, cos: self.lon.cos });
        Direction { lat: Angle { sin: z, cos: radius }, lon }.turn(self.lat)
    }

    /// Visits, ring by ring, the pixels of `sky` that are `wanted` and whose centres lie in the
    /// patch, grown on each side by `margin` of its pixels (columns, rows).
    pub fn visit(
        &self,
        sky: Grid,
        margin: [f64; 2],
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Place),
    ) {
        let grid = self.patch.grid;
        let reach_x = (0.5 * grid.nx as f64 + margin[0]) * grid.dx;
        let reach_y = (0.5 * grid.ny as f64 + margin[1]) * grid.dy;
        let least_depth = 1.0 / (1.0 + reach_x * reach_x + reach_y * reach_y).sqrt();
        let (middle_x, middle_y) = (0.5 * (grid.nx - 1) as f64, 0.5 * (grid.ny - 1) as f64);
        let (per_dx, per_dy) = (1.0 / grid.dx, 1.0 / grid.dy);
        let centre_lon = self.patch.centre.lon.to_radians();

        for ring in sky.nside().rings() {
            // The arc of this ring inside the circle through the patch's corners.
            let lat = Angle { sin: ring.cos_theta, cos: ring.sin_theta };
            let (needed, most) = (least_depth - lat.sin * self.lat.sin, lat.cos * self.lat.cos);
            if needed > most {
                continue;
            }
            let half_arc = libm::acos((needed / most).clamp(-1.0, 1.0));
            let step = TAU / ring.len as f64;
            let first = libm::floor((centre_lon - half_arc - ring.phi(0)) / step);
            let count = ring.len.min((2.0 * half_arc / step) as usize + 2);
            let mut index = (first as i64).rem_euclid(ring.len as i64) as usize;
            let (mut lon, step) = (Angle::new(ring.phi(index) - centre_lon), Angle::new(step));
            for _ in 0..count {
                let direction = Direction { lat, lon };
                let [depth, east, north] = direction.seen_from(self.lat);
                if east.abs() < reach_x * depth && north.abs() < reach_y * depth {
                    let pixel = sky.renumber_ring(ring.start + index);
                    if wanted(pixel) {
                        let scale = 1.0 / depth;
                        let x = middle_x - east * scale * per_dx;
                        let y = middle_y + north * scale * per_dy;
                        visit(Place { pixel, x, y, turn: direction.turn(self.lat) });
                    }
                }
                lon = lon.plus(step);
                index = if index + 1 == ring.len { 0 } else { index + 1 };
            }
        }
    }
}
