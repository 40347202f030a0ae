//! Polarized radio sources on the whole sky: found in B, and subtracted from every band.
//!
//! Once synchrotron and dust are cancelled, a source's spectrum is much like the CMB's, so no
//! weighting removes it. A hole in the mask does not either, because its B falls off only as 1/θ².

use std::f64::consts::TAU;

use nalgebra::Vector3;
use rayon::prelude::*;

use super::matched_filter::{MatchedFilter, source_spectrum};
use super::source_fit::{Source, improve};
use super::statistics::{half_width, median};
use super::stencil::Tangent;
use super::{Observable, Teb, mean_of_splits};
use crate::harmonics::{Alm, Transform};
use crate::mask::{Mask, Taper};
use crate::simulate::Stream;
use crate::{Error, Grid, Map, Observation, Result, Stokes};

/// A peak of |Q + iU| this many σ high is a source, where σ is that of the faint sky or of the
/// peak's surroundings, whichever is more.
const THRESHOLD: f64 = 5.0;
/// For counts N(>S) ∝ S^−γ, the sources below a limit have γ/(2 − γ) times the ΣS² that those above
/// it would have at the limit. Radio sources have γ near 4/3.
const UNRESOLVED: f64 = 2.0;
/// The spectral index of their flux. The search leaves more of the steep ones, which resemble synchrotron.
const UNRESOLVED_INDEX: f64 = -0.5;
/// A filtered source ends this many radians times 1/ℓ from its centre, for the filter's rms multipole.
const EXTENT: f64 = 4.0;
/// The search ends after so many rounds, or sooner if two in a row find nothing.
const ROUNDS: usize = 8;
/// What subtracting leaves of a source this many times the threshold still rules its surroundings.
const BRIGHT: f64 = 3.0;
/// The greatest radius that is cut around one, in radians.
const WIDEST: f64 = 0.2;
/// The median of |Q + iU| over σ, √(2 ln 2).
const MEDIAN_PER_SIGMA: f64 = 1.1774;
/// Nearer the Galactic plane, only a [`BRIGHT`] peak is sure to be no diffuse emission.
const PLANE_DEGREES: f64 = 10.0;

/// The sources that were found in a survey.
#[derive(Clone, Debug, Default)]
pub struct PolarizedSources {
    /// How many.
    pub count: usize,
    /// The C_ℓ that the fainter ones are expected to have in E and in B, at 100 GHz.
    pub unresolved_cl: f64,
    /// Q and U with that C_ℓ, through the beam. None if it is zero.
    pub unresolved: Option<Map>,
    /// The direction of each that is [`BRIGHT`], and the cosine of the radius of its remains.
    bright: Vec<(Vector3<f64>, f64)>,
    /// The polarized bands' numbers, each with the fainter sources' brightness over that at 100 GHz.
    spectrum: Vec<(usize, f64)>,
}

/// Between the maps of all bands and the harmonics of those that have Q and U.
struct Bands {
    held: Vec<usize>,
    /// The observed sky, tapered.
    edges: Mask,
    transform: Transform,
}

impl Bands {
    /// Of the mean of the `splits`.
    fn b_modes(&self, splits: &[Vec<Map>]) -> Result<Vec<Alm>> {
        let maps = mean_of_splits(splits)?;
        let b_of = |&band: &usize| {
            let tapered = |stokes| {
                let pixels = maps[band].require(stokes)?.iter().zip(self.edges.values());
                Ok::<Vec<f32>, Error>(pixels.map(|(value, weight)| value * weight).collect())
            };
            let [_, b] =
                self.transform.analyze_polarization(&tapered(Stokes::Q)?, &tapered(Stokes::U)?, 1);
            Ok(b)
        };
        self.held.par_iter().map(b_of).collect()
    }

    fn subtract(&self, modes: Vec<[Alm; 2]>, splits: &mut [Vec<Map>]) -> Result<()> {
        let to_map = |eb| Teb { t: None, eb: Some(eb) }.to_map(&self.transform, |_, _| 1.0);
        let maps = modes.into_par_iter().map(to_map).collect::<Result<Vec<_>>>()?;
        for (&band, map) in self.held.iter().zip(&maps) {
            splits.iter_mut().for_each(|split| add(&mut split[band], -1.0, map));
        }
        Ok(())
    }
}

impl PolarizedSources {
    /// Finds sources in an observation whose bands share a beam and end at `lmax`, and takes them off
    /// its `splits`, `[split][band]`. It searches the sky that is `seen`, up to the multipole `last`, with
    /// the bands' covariance on the `faint` sky. `stream` draws the map of the fainter sources.
    pub fn subtract(
        observation: &Observation<'_>,
        splits: &mut [Vec<Map>],
        [seen, faint]: [&Mask; 2],
        [last, lmax]: [usize; 2],
        stream: &mut Stream,
    ) -> Result<Self> {
        let grid = observation.grid();
        let bands = Bands {
            held: Observable::Polarization.bands(observation.bands()),
            edges: seen.apodize(Taper::C2, 4.0)?,
            transform: Transform::new(grid.nside(), lmax),
        };
        let (mut left, edges) = (bands.b_modes(splits)?, bands.edges.values());
        let Some(filter) = MatchedFilter::new(observation, &left, faint, last, &bands.transform)?
        else {
            return Ok(Self::default());
        };

        let (fine, apart) = (filter.grid(), EXTENT / (2.0 * filter.curvature).sqrt());
        let coarse = |pixel: usize| grid.pixel_towards(fine.vector(pixel));
        let off_plane = Mask::latitude_cut(grid, PLANE_DEGREES)?;
        let (mut sources, mut limit, mut fruitless) = (Vec::<Source>::new(), 0.0, 0);
        for _round in 0..ROUNDS {
            let detection = filter.detection(&left);
            let [q, u] = &detection;
            let quiet =
                (0..q.len()).step_by(17).filter(|&pixel| faint.values()[coarse(pixel)] > 0.0);
            limit = THRESHOLD * half_width(&Vec::from_iter(quiet.map(|pixel| f64::from(q[pixel]))));
            let heights: Vec<_> =
                q.iter().zip(u).map(|(q, u)| f64::from(q * q + u * u).sqrt()).collect();
            let is_high = |&pixel: &usize| heights[pixel] > limit && edges[coarse(pixel)] == 1.0;
            let high = (0..heights.len()).filter(is_high).collect();
            let peaks = new_peaks(&sources, high, (&heights, fine), &off_plane, apart);
            sources.extend(peaks.iter().map(|&place| Source::new(place, left.len())));
            if sources.is_empty() {
                return Ok(Self::default());
            }
            bands.subtract(improve(&mut sources, &left, &detection, &filter), splits)?;
            // Analyzing the maps anew undoes the quadrature's error too.
            left = bands.b_modes(splits)?;
            fruitless = if peaks.is_empty() { fruitless + 1 } else { 0 };
            if fruitless == 2 {
                break;
            }
        }

        // Sources are counted on the faint sky, where no peak is the Galaxy's, less those that may be chance.
        // E and B each have half of ΣS² over the area.
        let counts = |pixel: usize| {
            edges[pixel] * off_plane.values()[pixel] == 1.0 && faint.values()[pixel] > 0.5
        };
        let area = (0..grid.pixels()).filter(|&pixel| counts(pixel)).count().max(1) as f64
            * grid.nside().pixel_area();
        let count = sources
            .iter()
            .filter(|source| counts(grid.pixel_towards(source.place.centre.into())))
            .count() as f64;
        let chance = chance_peaks(last, area);
        let count = (count - chance - 2.0 * chance.sqrt()).floor().max(0.0);
        let power = 0.5 * UNRESOLVED * count * limit * limit / area;
        let cl: Vec<_> = filter.beam.iter().map(|beam| power * beam * beam).collect();
        let modes = Teb { t: None, eb: Some([(); 2].map(|()| Alm::gaussian(&cl, stream))) };
        let spectrum = source_spectrum(observation.bands(), UNRESOLVED_INDEX);
        let remains = |source: &Source| {
            let excess = source.flux.norm() / (BRIGHT * limit);
            let radius = 1.5 * apart * libm::cbrt(excess);
            (excess > 1.0).then(|| (source.place.centre, libm::cos(radius.min(WIDEST))))
        };
        Ok(Self {
            count: sources.len(),
            unresolved_cl: power,
            bright: sources.iter().filter_map(remains).collect(),
            unresolved: (power > 0.0)
                .then(|| modes.to_map(&bands.transform, |_, _| 1.0))
                .transpose()?,
            spectrum: bands.held.into_iter().zip(spectrum.iter().copied()).collect(),
        })
    }

    /// Cuts what subtracting leaves of the brightest.
    pub fn without_remains(&self, grid: Grid) -> Result<Mask> {
        let kept = |pixel: usize| {
            let here = Vector3::from(grid.vector(pixel));
            f32::from(self.bright.iter().all(|(centre, least)| centre.dot(&here) < *least))
        };
        Mask::new(grid, (0..grid.pixels()).into_par_iter().map(kept).collect())
    }

    /// Adds the fainter sources to one map for each band.
    pub fn add_unresolved(&self, maps: &mut [Map]) {
        if let Some(unresolved) = &self.unresolved {
            self.spectrum
                .iter()
                .for_each(|&(band, scale)| add(&mut maps[band], scale as f32, unresolved));
        }
    }
}

/// The most peaks of |Q + iU| above ν = [`THRESHOLD`] that a Gaussian field up to the multipole `last`
/// has on average in an `area`: ℓ²·(ν² − 1)·exp(−ν²/2) on the whole sky (Worsley 1994).
fn chance_peaks(last: usize, area: f64) -> f64 {
    let square = THRESHOLD * THRESHOLD;
    (last * last) as f64 * (square - 1.0) * libm::exp(-0.5 * square) * area / (2.0 * TAU)
}

fn add(map: &mut Map, factor: f32, other: &Map) {
    for (stokes, plane) in other.planes() {
        let pixels = map.plane_mut(stokes).into_iter().flatten().zip(plane);
        pixels.for_each(|(sum, value)| *sum += factor * value);
    }
}

/// The peaks among the `high` pixels that are no side lobes, lie over `apart` radians from all `sources`,
/// and stand out of their surroundings in the map of `heights`.
fn new_peaks(
    sources: &[Source],
    high: Vec<usize>,
    (heights, grid): (&[f64], Grid),
    off_plane: &Mask,
    apart: f64,
) -> Vec<Tangent> {
    let height_at = |place: &Tangent, radius: f64, turn: f64| {
        let (sin, cos) = libm::sincos(turn);
        heights[grid.pixel_towards(place.towards([radius * cos, radius * sin]).into())]
    };
    let peak = |pixel: usize| {
        let (place, size) = (Tangent::of(grid, pixel), grid.nside().pixel_size());
        let is_lower =
            |side: u32| height_at(&place, size, TAU * f64::from(side) / 6.0) <= heights[pixel];
        (0..6).all(is_lower).then_some((heights[pixel], place))
    };
    let mut peaks: Vec<_> = high.into_par_iter().filter_map(peak).collect();
    peaks.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut higher, mut found) = (Vec::<(Vector3<f64>, f64)>::new(), Vec::new());
    for (height, place) in peaks {
        // A peak's side lobes at an angle θ stay below (`apart`/θ)^(3/2) of its height.
        let (size, square_to) = (libm::pow(height, 4.0 / 3.0), |other: &Vector3<f64>| {
            (other - place.centre).norm_squared() / (apart * apart)
        });
        if higher.iter().any(|(centre, own)| size * square_to(centre) < *own) {
            continue;
        }
        higher.push((place.centre, size));
        if sources.iter().any(|source| square_to(&source.place.centre) < 1.0) {
            continue;
        }
        // A spiral of points covers the ring from 1 to 2.7 times `apart` evenly.
        let around = |step: f64| height_at(&place, apart * (1.0 + 0.04 * step).sqrt(), 2.4 * step);
        let sigma = median(&Vec::from_iter((0..160).map(f64::from).map(around))) / MEDIAN_PER_SIGMA;
        let is_off = off_plane.values()[off_plane.grid().pixel_towards(place.centre.into())] > 0.0;
        let least = THRESHOLD * sigma * if is_off { 1.0 } else { BRIGHT };
        if height > least {
            found.push(place);
        }
    }
    found
}
