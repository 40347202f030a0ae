//! Gnomonic patches: cutting them from HEALPix maps, and the way back onto the sphere.
//!
//! Q and U in a patch refer to its own axes, carried from the centre along great circles. At the
//! centre they are the map's. Only basic IEEE operations and `libm` are used, in a fixed order, so
//! every processor gives the same bits.

mod cut;
mod mosaic;
mod projection;
mod spline;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::cut::{Cut, Cutter, PolarizedCut, Sampling, ScalarCut};
pub use self::mosaic::{Tiling, to_sphere};
use crate::{Error, Frame, Grid, Result, flat};

/// Where a patch touches the sphere, in degrees and in the frame of the map that it is cut from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Centre {
    /// Longitude.
    pub lon: f64,
    /// Latitude.
    pub lat: f64,
}

impl Centre {
    /// The centre of a HEALPix pixel.
    pub fn of_pixel(sky: Grid, pixel: usize) -> Self {
        let (theta, phi) = sky.angles(pixel);
        Self { lon: phi.to_degrees(), lat: 90.0 - theta.to_degrees() }
    }

    /// The unit vector.
    pub fn vector(self) -> [f64; 3] {
        let [lon, lat] = [self.lon, self.lat].map(|degrees| libm::sincos(degrees.to_radians()));
        [lat.1 * lon.1, lat.1 * lon.0, lat.0]
    }

    /// The coordinates in `frame` of a centre that is given in Galactic ones.
    #[must_use]
    pub fn galactic_to(self, frame: Frame) -> Self {
        if frame == Frame::Galactic {
            return self;
        }
        let [a, b, c] = self.vector();
        let [x, y, z] = Frame::Galactic.rotation_to(frame).map(|r| r[0] * a + r[1] * b + r[2] * c);
        let (lon, lat) = (libm::atan2(y, x), libm::atan2(z, libm::hypot(x, y)));
        Self { lon: lon.to_degrees(), lat: lat.to_degrees() }
    }

    fn checked(self) -> Result<Self> {
        if self.lon.abs() <= 360.0 && self.lat.abs() <= 90.0 {
            return Ok(self);
        }
        Err(Error::invalid(format!(
            "{self} is not a place on the sky; give the longitude (-360 to 360) and then the \
             latitude (-90 to 90), in degrees"
        )))
    }
}

impl FromStr for Centre {
    type Err = Error;

    /// Reads `LON,LAT`, also as papers print it: `(120°, −30°)`.
    fn from_str(text: &str) -> Result<Self> {
        let plain = text.replace(['(', ')', '°'], "").replace('−', "-");
        let number = |part: &str| part.trim().parse().ok();
        let (lon, lat) =
            plain.split_once(',').and_then(|(lon, lat)| number(lon).zip(number(lat))).ok_or_else(
                || Error::invalid(format!("{text:?} is not a centre; give degrees, as in 120,-30")),
            )?;
        Self { lon, lat }.checked()
    }
}

impl fmt::Display for Centre {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.lon, self.lat)
    }
}

/// A flat grid that is tangent to the sphere at its middle, with north up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Patch {
    centre: Centre,
    grid: flat::Grid,
}

impl Patch {
    /// The fewest pixels on a side.
    pub const MIN_SIDE: usize = 8;
    /// The most pixels on a side.
    pub const MAX_SIDE: usize = 4096;
    /// The longest side, in degrees on the tangent plane.
    pub const MAX_DEGREES: f64 = 90.0;

    /// Checks the centre and the size.
    pub fn new(centre: Centre, grid: flat::Grid) -> Result<Self> {
        for (count, pixel) in [(grid.nx, grid.dx), (grid.ny, grid.dy)] {
            let (least, most, longest) = (Self::MIN_SIDE, Self::MAX_SIDE, Self::MAX_DEGREES);
            if !(least..=most).contains(&count) {
                return Err(Error::invalid(format!(
                    "a patch cannot have {count} pixels on a side; use {least} to {most}"
                )));
            }
            let (arcmin, degrees) = (60.0 * pixel.to_degrees(), count as f64 * pixel.to_degrees());
            if !(arcmin >= 0.1 && degrees <= longest) {
                return Err(Error::invalid(format!(
                    "{count} pixels of {arcmin:.2}′ make a patch {degrees:.1}° wide; use pixels of \
                     0.1′ or more and a side of at most {longest}°"
                )));
            }
        }
        Ok(Self { centre: centre.checked()?, grid })
    }

    /// The point of tangency.
    pub fn centre(&self) -> Centre {
        self.centre
    }

    /// The pixels, whose size is that at the centre.
    pub fn grid(&self) -> flat::Grid {
        self.grid
    }

    /// How many times larger the sky under a pixel appears on the plane, by area.
    pub fn magnification(&self, row: usize, column: usize) -> f64 {
        let (x, y) = self.offset(row, column);
        let secant_squared = 1.0 + x * x + y * y;
        secant_squared * secant_squared.sqrt()
    }

    /// A pixel's place on the tangent plane, in radians from the centre.
    fn offset(&self, row: usize, column: usize) -> (f64, f64) {
        let from_middle = |index: usize, count: usize| index as f64 - 0.5 * (count - 1) as f64;
        let flat::Grid { nx, ny, dx, dy } = self.grid;
        (from_middle(column, nx) * dx, from_middle(row, ny) * dy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn centres_are_read_as_people_write_them() {
        for text in ["120,-30", " 120.0 , -30 ", "(120°, −30°)", "+120,-3e1"] {
            assert_eq!(text.parse::<Centre>().unwrap(), Centre { lon: 120.0, lat: -30.0 });
        }
        for text in ["", "120", "30,120", "1,2,3", "nan,0", "0,inf", "120;30"] {
            assert!(text.parse::<Centre>().is_err(), "{text}");
        }
    }
}
