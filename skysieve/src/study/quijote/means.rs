//! Means over groups of regions, some of which overlap.

use ndarray::Array2;
use rayon::prelude::*;
use sky::patch::to_sphere;
use sky::{Frame, Grid, Nside, Ordering, Stokes};

use super::estimate::{DETECTION, Estimate, RATIO};
use super::field::Method;
use super::places::{Fitted, Place, in_order};
use super::statistics::mean;
use crate::Result;

/// A patch whose centre is within this many degrees of the Galactic plane holds it.
const PLANE_DEGREES: f64 = 15.0;

/// Where each fitted region's tapered mask lies on a coarse sphere.
pub struct Footprints {
    pub grid: Grid,
    /// The square of each mask, by which its pixels count in a spectrum.
    weights: Vec<Vec<f32>>,
}

impl Footprints {
    pub fn new(fitted: &[Fitted], frame: Frame) -> Result<Self> {
        let grid = Grid::new(Nside::new(64)?, Ordering::Ring, frame)?;
        let footprint = |Fitted { field, .. }: &Fitted| {
            // The mask travels as a polarized brightness, which no rotation changes.
            let (mask, zero) = (field.mask().mapv(|m| m as f32), Array2::zeros(field.mask().dim()));
            let map = to_sphere(field.region().cutter().patch(), mask.view(), zero.view(), grid)?;
            let pixels = map.require(Stokes::Q)?.iter().zip(map.require(Stokes::U)?);
            Ok(pixels.map(|(q, u)| (q * q + u * u).max(0.0)).collect())
        };
        Ok(Self { grid, weights: in_order(fitted.par_iter().map(footprint))? })
    }

    /// The correlation between the statistical errors of two regions.
    fn overlap(&self, one: usize, other: usize) -> f64 {
        let product = |a: usize, b: usize| -> f64 {
            self.weights[a].iter().zip(&self.weights[b]).map(|(a, b)| f64::from(a * b)).sum()
        };
        product(one, other) / (product(one, one) * product(other, other)).sqrt()
    }

    /// A map with the value of the region that counts most in each pixel.
    pub fn paint(&self, values: &[f64]) -> Vec<f32> {
        let pixel = |pixel: usize| {
            let claims = self.weights.iter().map(|weights| weights[pixel]).zip(values);
            let best =
                claims.filter(|(weight, _)| *weight > 1e-3).max_by(|a, b| a.0.total_cmp(&b.0));
            best.map_or(f32::NAN, |(_, &value)| value as f32)
        };
        (0..self.grid.pixels()).map(pixel).collect()
    }
}

/// The plane, the high latitudes or all regions.
pub struct Group {
    pub name: &'static str,
    /// Positions among the fitted regions.
    pub members: Vec<usize>,
    /// For each method, the mean of each quantity over the members that have it.
    pub means: [[Option<Estimate>; 5]; 3],
}

/// The groups that have a member.
pub fn groups(places: &[Place], fitted: &[Fitted], footprints: &Footprints) -> Vec<Group> {
    let in_plane = |at: usize| places[fitted[at].place].site.centre.lat.abs() < PLANE_DEGREES;
    let group = |(name, plane): (&'static str, Option<bool>)| {
        let belongs = |&at: &usize| plane.is_none_or(|plane| in_plane(at) == plane);
        let members: Vec<_> = (0..fitted.len()).filter(belongs).collect();
        let published = fitted[*members.first()?].field.tools().published;
        let means = Method::ALL.map(|method| {
            let mut means = [0, 1, 2, 3, RATIO].map(|quantity| {
                let estimate = |&at: &usize| {
                    Some((at, fitted[at].measurements[method as usize].estimates[quantity]?))
                };
                let estimates: Vec<_> = members.iter().filter_map(estimate).collect();
                // The paper averages the errors too, as if all regions shared one.
                average(&estimates, |a, b| if published { 1.0 } else { footprints.overlap(a, b) })
            });
            // Faint regions have no ratio of their own, but they count in the mean amplitudes.
            if let ([Some(e), Some(b), ..], false) = (means, published) {
                means[RATIO] = (e.value > DETECTION * e.statistical).then(|| b.over(e));
            }
            means
        });
        Some(Group { name, members, means })
    };
    let all = [("plane", Some(true)), ("high latitudes", Some(false)), ("all", None)];
    all.into_iter().filter_map(group).collect()
}

/// The plain mean. Systematic and calibration errors do not average down.
fn average(
    estimates: &[(usize, Estimate)],
    correlation: impl Fn(usize, usize) -> f64,
) -> Option<Estimate> {
    let of = |part: fn(&Estimate) -> f64| {
        mean(&estimates.iter().map(|(_, estimate)| part(estimate)).collect::<Vec<_>>())
    };
    let pairs = estimates.iter().flat_map(|one| estimates.iter().map(move |other| (one, other)));
    let variance: f64 = pairs
        .map(|((a, one), (b, other))| correlation(*a, *b) * one.statistical * other.statistical)
        .sum();
    (!estimates.is_empty()).then(|| Estimate {
        value: of(|estimate| estimate.value),
        statistical: variance.sqrt() / estimates.len() as f64,
        systematic: of(|estimate| estimate.systematic),
        calibration: of(|estimate| estimate.calibration),
    })
}
