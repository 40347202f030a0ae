//! HEALPix geometry (Górski et al. 2005): resolutions, rings, pixel centres and orderings.
//!
//! Only basic IEEE operations and `libm` are used, so every processor gives the same bits.

mod nested;
mod rings;

use std::f64::consts::PI;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::nested::{nested_to_ring, reorder, ring_to_nested};
pub use self::rings::Ring;
use crate::{Error, Result};

/// A HEALPix resolution from 1 to [`Nside::MAX`]. Only NESTED needs it to be a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "usize", into = "usize")]
pub struct Nside(usize);

impl Nside {
    /// The finest resolution accepted: 805 million pixels of 26 arcseconds.
    pub const MAX: usize = 8192;

    /// Checks the range.
    pub fn new(nside: usize) -> Result<Self> {
        if (1..=Self::MAX).contains(&nside) {
            Ok(Self(nside))
        } else {
            let max = Self::MAX;
            Err(Error::invalid(format!("nside {nside} is not supported; use 1 to {max}")))
        }
    }

    /// The resolution whose full sky has `pixels` pixels.
    pub fn from_pixels(pixels: usize) -> Result<Self> {
        let nside = (pixels / 12).isqrt();
        if pixels == 0 || 12 * nside * nside != pixels {
            return Err(Error::invalid(format!(
                "{pixels} values are not a HEALPix sky; give 12·nside² values"
            )));
        }
        Self::new(nside)
    }

    /// The number itself.
    pub const fn get(self) -> usize {
        self.0
    }

    /// Pixels on the full sky.
    pub const fn pixels(self) -> usize {
        12 * self.0 * self.0
    }

    /// Refuses work that takes `bytes` for each pixel if the system will not lend that much. A small
    /// file of a partial sky can name any nside, and a failed allocation would end the process.
    pub fn check_memory(self, bytes: usize) -> Result<()> {
        let total = self.pixels().saturating_mul(bytes);
        let mut probe = Vec::<u8>::new();
        let lent = probe.try_reserve_exact(total);
        std::hint::black_box(probe);
        lent.map_err(|_| {
            let gib = total.div_ceil(1 << 30);
            Error::invalid(format!("nside {self} takes about {gib} GiB, which the system lacks"))
        })
    }

    /// A pixel's solid angle in steradians.
    pub fn pixel_area(self) -> f64 {
        4.0 * PI / self.pixels() as f64
    }

    /// The side of a square with a pixel's area, in radians.
    pub fn pixel_size(self) -> f64 {
        self.pixel_area().sqrt()
    }
}

impl TryFrom<usize> for Nside {
    type Error = Error;

    fn try_from(nside: usize) -> Result<Self> {
        Self::new(nside)
    }
}

impl From<Nside> for usize {
    fn from(nside: Nside) -> Self {
        nside.0
    }
}

impl FromStr for Nside {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::invalid(format!("nside {text:?} is not a whole number"));
        Self::new(text.trim().parse().map_err(invalid)?)
    }
}

impl fmt::Display for Nside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How pixels are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Ordering {
    /// Along rings of equal latitude, from the north pole.
    #[serde(alias = "ring")]
    Ring,
    /// Along a quadtree in each of the twelve faces.
    #[serde(alias = "nested")]
    Nested,
}

impl FromStr for Ordering {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_uppercase().as_str() {
            "RING" => Ok(Self::Ring),
            "NESTED" | "NEST" => Ok(Self::Nested),
            _ => Err(Error::invalid(format!("ordering {text:?} is unknown; use ring or nested"))),
        }
    }
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ring => "RING",
            Self::Nested => "NESTED",
        })
    }
}

/// The coordinate system whose north pole is the map's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Frame {
    /// Galactic coordinates, which microwave maps use unless they say otherwise.
    #[default]
    Galactic,
    /// Right ascension and declination.
    Equatorial,
    /// Ecliptic coordinates.
    Ecliptic,
}

impl Frame {
    /// The letter that stands for the frame in a `COORDSYS` keyword.
    pub const fn letter(self) -> &'static str {
        match self {
            Self::Galactic => "G",
            Self::Equatorial => "C",
            Self::Ecliptic => "E",
        }
    }
}

impl FromStr for Frame {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_uppercase().as_str() {
            "G" | "GAL" | "GALACTIC" => Ok(Self::Galactic),
            "C" | "Q" | "CEL" | "EQU" | "CELESTIAL" | "EQUATORIAL" | "ICRS" | "FK5" => {
                Ok(Self::Equatorial)
            }
            "E" | "ECL" | "ECLIPTIC" => Ok(Self::Ecliptic),
            _ => Err(Error::invalid(format!(
                "frame {text:?} is unknown; use galactic, equatorial or ecliptic"
            ))),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Galactic => "Galactic",
            Self::Equatorial => "equatorial",
            Self::Ecliptic => "ecliptic",
        })
    }
}

/// Where each pixel number lies on the sky. A NESTED grid's nside is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    nside: Nside,
    ordering: Ordering,
    frame: Frame,
}

impl Grid {
    /// Refuses NESTED with an nside that is no power of two.
    pub fn new(nside: Nside, ordering: Ordering, frame: Frame) -> Result<Self> {
        if ordering == Ordering::Nested && !nside.get().is_power_of_two() {
            return Err(Error::invalid(format!(
                "NESTED ordering needs an nside that is a power of two, not {nside}; use RING"
            )));
        }
        Ok(Self { nside, ordering, frame })
    }

    /// A Galactic grid in RING order.
    pub const fn ring(nside: Nside) -> Self {
        Self { nside, ordering: Ordering::Ring, frame: Frame::Galactic }
    }

    /// The same sky, numbered in another way.
    pub fn with_ordering(self, ordering: Ordering) -> Result<Self> {
        Self::new(self.nside, ordering, self.frame)
    }

    /// The resolution.
    pub const fn nside(self) -> Nside {
        self.nside
    }

    /// The numbering.
    pub const fn ordering(self) -> Ordering {
        self.ordering
    }

    /// The coordinate system.
    pub const fn frame(self) -> Frame {
        self.frame
    }

    /// Pixels on the full sky.
    pub const fn pixels(self) -> usize {
        self.nside.pixels()
    }

    /// The RING number of this grid's `pixel`.
    #[inline]
    pub fn to_ring(self, pixel: usize) -> usize {
        match self.ordering {
            Ordering::Ring => pixel,
            Ordering::Nested => nested_to_ring(self.nside, pixel),
        }
    }

    /// This grid's number for a pixel numbered in RING order.
    #[inline]
    pub fn renumber_ring(self, ring_pixel: usize) -> usize {
        match self.ordering {
            Ordering::Ring => ring_pixel,
            Ordering::Nested => ring_to_nested(self.nside, ring_pixel),
        }
    }

    /// Colatitude θ and longitude φ of a pixel's centre, in radians.
    pub fn angles(self, pixel: usize) -> (f64, f64) {
        let (ring, phi) = self.ring_and_longitude(pixel);
        (ring.theta(), phi)
    }

    /// The unit vector to a pixel's centre.
    pub fn vector(self, pixel: usize) -> [f64; 3] {
        let (ring, phi) = self.ring_and_longitude(pixel);
        let (sin, cos) = libm::sincos(phi);
        [ring.sin_theta * cos, ring.sin_theta * sin, ring.cos_theta]
    }

    /// The pixel that holds colatitude `theta` (0 to π) and longitude `phi`, in radians.
    pub fn pixel_at(self, theta: f64, phi: f64) -> usize {
        let (sin, cos) = libm::sincos(theta);
        self.renumber_ring(self.nside.ring_pixel_at(cos, sin, phi))
    }

    /// The pixel that a unit vector points into.
    pub fn pixel_towards(self, [x, y, z]: [f64; 3]) -> usize {
        self.renumber_ring(self.nside.ring_pixel_at(z, (x * x + y * y).sqrt(), libm::atan2(y, x)))
    }

    fn ring_and_longitude(self, pixel: usize) -> (Ring, f64) {
        let pixel = self.to_ring(pixel);
        let ring = self.nside.ring(self.nside.ring_of(pixel));
        (ring, ring.phi(pixel - ring.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_centre_lies_in_its_own_pixel() {
        let ring = [1, 2, 3, 5, 12, 16].map(|nside| (nside, Ordering::Ring));
        let nested = [1, 2, 16].map(|nside| (nside, Ordering::Nested));
        for (nside, ordering) in ring.into_iter().chain(nested) {
            let grid = Grid::new(Nside(nside), ordering, Frame::Galactic).unwrap();
            for pixel in 0..grid.pixels() {
                let (theta, phi) = grid.angles(pixel);
                assert_eq!(grid.pixel_at(theta, phi), pixel, "{grid:?}");
                assert_eq!(grid.pixel_towards(grid.vector(pixel)), pixel, "{grid:?}");
            }
        }
    }

    #[test]
    fn impossible_grids_are_refused() {
        assert!(Grid::new(Nside(17), Ordering::Nested, Frame::Galactic).is_err());
        assert!(Nside::new(0).is_err() && Nside::new(16384).is_err());
        assert!(Nside::from_pixels(13).is_err());
    }
}
