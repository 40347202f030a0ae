//! Masks: which parts of the sky count, and how much.

mod dipole;
mod distance;
mod taper;
mod tapering;
pub(crate) mod weights;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

pub use self::dipole::Dipole;
use self::distance::weigh_by_distance;
pub use self::taper::Taper;
pub use self::tapering::{Tapered, Tapering};
use crate::harmonics::{Beam, Sample, smooth};
use crate::resample::Overlap;
use crate::{Error, ErrorKind, Frame, Grid, Map, Nside, Ordering, Result, Stokes, fits};

/// A weight for each pixel, in RING order. A pixel is cut where it is 0, and kept everywhere else.
/// At least one pixel is kept. Clones share their weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    grid: Grid,
    values: Arc<Vec<f32>>,
}

/// A mask for T and one for Q and U. They are often the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Masks {
    /// The mask of T.
    pub temperature: Mask,
    /// The mask of Q and U.
    pub polarization: Mask,
}

impl From<Mask> for Masks {
    fn from(mask: Mask) -> Self {
        Self { temperature: mask.clone(), polarization: mask }
    }
}

impl Masks {
    /// Reads `FILE` or `FILE:COLUMN`, as [`fits::MapFile::masks`] describes. `ordering` serves if the
    /// file states none.
    pub fn read(argument: &Path, ordering: Option<Ordering>) -> Result<Self> {
        let (path, column) = crate::text::split_column(argument);
        fits::MapFile::open(path)?.masks(column, ordering)
    }

    /// The mask of a Stokes parameter.
    pub fn of(&self, stokes: Stokes) -> &Mask {
        match stokes {
            Stokes::T => &self.temperature,
            Stokes::Q | Stokes::U => &self.polarization,
        }
    }

    /// Whether one mask serves both.
    pub fn are_same(&self) -> bool {
        self.temperature == self.polarization
    }
}

impl Mask {
    /// A mask from a user's weights of any scale, in the ordering of `grid`. The largest becomes 1.
    /// A sky map is refused.
    pub fn from_weights(grid: Grid, mut values: Vec<f32>) -> Result<Self> {
        weights::normalize(&mut values, weights::Label::Weights)?;
        Self::new(grid, values)
    }

    /// A mask from `values` in the ordering of `grid`. Values that are negative or missing are cut.
    pub fn new(grid: Grid, values: Vec<f32>) -> Result<Self> {
        Self::from_map(Map::new(grid).with(Stokes::T, values)?)
    }

    /// The mask that a map's T plane holds.
    pub fn from_map(map: Map) -> Result<Self> {
        let mut map = map.into_ordering(Ordering::Ring)?;
        let mut values = map.take(Stokes::T).unwrap_or_default();
        for value in &mut values {
            *value = if value.is_finite() && *value > 0.0 { *value } else { 0.0 };
        }
        if !values.iter().any(|&value| value > 0.0) {
            return Err(Error::invalid(
                "the mask is empty: it keeps no pixel that has data; cut less, or taper less widely",
            ));
        }
        Ok(Self { grid: map.grid(), values: values.into() })
    }

    /// Reads one mask for all fields: the product of [`Masks::read`]'s two, if they differ.
    pub fn read(argument: &Path, ordering: Option<Ordering>) -> Result<Self> {
        let masks = Masks::read(argument, ordering)?;
        match masks.are_same() {
            true => Ok(masks.temperature),
            false => masks.temperature.product(&masks.polarization),
        }
    }

    /// The mask that keeps everything.
    pub fn full(grid: Grid) -> Result<Self> {
        Self::new(grid.with_ordering(Ordering::Ring)?, vec![1.0; grid.pixels()])
    }

    /// Cuts Galactic latitudes within `degrees` of the plane.
    pub fn latitude_cut(grid: Grid, degrees: f64) -> Result<Self> {
        let limit = degrees.clamp(0.0, 90.0).to_radians().sin();
        Self::by_latitude(grid, Frame::Galactic, |sin| sin.abs() >= limit)
    }

    /// Keeps the declinations in `degrees`.
    pub fn declination_band(grid: Grid, degrees: RangeInclusive<f64>) -> Result<Self> {
        let [low, high] = [degrees.start(), degrees.end()];
        let [low, high] = [low, high].map(|limit| limit.clamp(-90.0, 90.0).to_radians().sin());
        Self::by_latitude(grid, Frame::Equatorial, |sin| (low..=high).contains(&sin))
    }

    /// The QUIJOTE wide survey's default analysis mask: declinations from 6° to 70°.
    pub fn quijote(grid: Grid) -> Result<Self> {
        Self::declination_band(grid, 6.0..=70.0)
    }

    /// Keeps the pixels for whose sine of latitude in `frame` the test holds.
    fn by_latitude(grid: Grid, frame: Frame, keep: impl Fn(f64) -> bool + Sync) -> Result<Self> {
        let grid = grid.with_ordering(Ordering::Ring)?;
        let pole = grid.frame().rotation_to(frame)[2];
        let value = |pixel| {
            let sine: f64 = grid.vector(pixel).iter().zip(pole).map(|(a, b)| a * b).sum();
            f32::from(keep(sine.clamp(-1.0, 1.0)))
        };
        Self::new(grid, (0..grid.pixels()).into_par_iter().map(value).collect())
    }

    /// The grid, whose ordering is RING.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The weights, in RING order.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// A plane in RING order times the weights, for a transform. What is cut may be missing.
    pub(crate) fn times<T: Sample>(&self, plane: &[T]) -> impl Fn(usize, &mut [f64]) + Sync {
        move |start, run| {
            let pixels = plane[start..].iter().zip(&self.values[start..]);
            for (out, (&value, &weight)) in run.iter_mut().zip(pixels) {
                *out = if weight > 0.0 { value.into() * f64::from(weight) } else { 0.0 };
            }
        }
    }

    /// The weights as a map's T plane.
    pub fn to_map(&self) -> Result<Map> {
        Map::new(self.grid).with(Stokes::T, self.values.to_vec())
    }

    /// Whether every weight is 0 or 1.
    pub fn is_binary(&self) -> bool {
        self.values.iter().all(|&value| value == 0.0 || value == 1.0)
    }

    /// The share of the sky's modes that the mask keeps, ⟨w²⟩²/⟨w⁴⟩: for a binary mask, its area.
    pub fn sky_fraction(&self) -> f64 {
        let squares = || self.values.iter().map(|&value| f64::from(value).powi(2));
        let fourth: f64 = squares().map(|square| square * square).sum();
        squares().sum::<f64>().powi(2) / (fourth * self.values.len() as f64)
    }

    /// Refuses maps in another frame.
    pub fn check_frame(&self, grid: Grid) -> Result<()> {
        let (own, theirs) = (self.grid.frame(), grid.frame());
        match own == theirs {
            true => Ok(()),
            false => Err(ErrorKind::Mismatch.error(format!(
                "the mask is in the {own} frame and the map in the {theirs} frame; give a mask in \
                 the map's"
            ))),
        }
    }

    /// The mask for maps on `grid`. Coarser pixels take the mean. Another frame is refused.
    pub fn fitted_to(&self, grid: Grid) -> Result<Self> {
        self.check_frame(grid)?;
        if grid.nside() == self.nside() {
            return Ok(self.clone());
        }
        let values = Overlap::new(self.nside(), grid.nside()).map(|_, sources| {
            let sum: f64 = sources.iter().map(|&source| f64::from(self.values[source])).sum();
            (sum / sources.len() as f64) as f32
        });
        Self::new(grid.with_ordering(Ordering::Ring)?, values)
    }

    /// Which pixels of `grid` are kept, in its ordering: those with no part where the weight is 0.
    pub fn kept(&self, grid: Grid) -> Result<Vec<bool>> {
        let support =
            Self::new(self.grid, self.values.iter().map(|&w| f32::from(w > 0.0)).collect());
        let shares = support?.fitted_to(grid)?.values;
        Ok((0..grid.pixels()).into_par_iter().map(|at| shares[grid.to_ring(at)] == 1.0).collect())
    }

    /// The product with `other`, at this mask's resolution.
    pub fn product(&self, other: &Self) -> Result<Self> {
        let other = other.fitted_to(self.grid)?;
        Self::new(self.grid, self.values.iter().zip(other.values()).map(|(a, b)| a * b).collect())
    }

    /// The mask for `map`, with every pixel cut that is missing in any of its planes.
    pub fn without_missing(&self, map: &Map) -> Result<Self> {
        self.without_missing_in(&Stokes::ALL, map)
    }

    /// The same for the planes of `stokes` alone.
    pub fn without_missing_in(&self, stokes: &[Stokes], map: &Map) -> Result<Self> {
        let Self { grid, mut values } = self.fitted_to(map.grid())?;
        let kept = Arc::make_mut(&mut values);
        for plane in stokes.iter().filter_map(|&stokes| map.plane(stokes)) {
            for (pixel, _) in plane.iter().enumerate().filter(|(_, value)| !value.is_finite()) {
                kept[map.grid().to_ring(pixel)] = 0.0;
            }
        }
        Self::new(grid, Arc::unwrap_or_clone(values))
    }

    /// The mask times a taper that rises from its zeros over `degrees`. What was cut stays cut.
    pub fn apodize(&self, taper: Taper, degrees: f64) -> Result<Self> {
        if !(degrees > 0.0 && degrees <= 60.0) {
            return Err(Error::invalid(format!(
                "a taper of {degrees}° is impossible; give a width above 0° and up to 60°"
            )));
        }
        let width = degrees.to_radians();
        let reach = if taper == Taper::Gaussian { 2.5 * width } else { width };
        let far = 1.0 - reach.cos();
        let weight = |near: f64| match taper {
            _ if near >= far => 1.0,
            Taper::Gaussian => 0.0,
            _ => taper.profile((near.max(0.0) / far).sqrt()),
        };
        let mask =
            Self::new(self.grid, weigh_by_distance(self.nside(), &self.values, reach, weight))?;
        if taper != Taper::Gaussian {
            return Ok(mask);
        }
        let fwhm_per_sigma = (8.0 * std::f64::consts::LN_2).sqrt();
        self.product(&mask.blur(60.0 * degrees * fwhm_per_sigma)?)
    }

    /// The mask convolved with a Gaussian. Unlike [`Self::apodize`], this spills into the cut.
    pub fn blur(&self, fwhm_arcmin: f64) -> Result<Self> {
        Self::from_map(smooth(&self.to_map()?, &Beam::gaussian(fwhm_arcmin)?)?)
    }

    fn nside(&self) -> Nside {
        self.grid.nside()
    }
}
