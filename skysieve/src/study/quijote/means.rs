//! Means over groups of regions, some of which overlap.

use nalgebra::{DMatrix, DVector, Vector3};
use ndarray::Array2;
use rayon::prelude::*;
use sky::flat::PolarizedFit;
use sky::patch::to_sphere;
use sky::{Frame, Grid, Nside, Ordering, Stokes};

use super::estimate::{Calibration, DETECTION, Estimate, RATIO};
use super::field::Method;
use super::places::{Fitted, Place, in_order};
use crate::Result;
use crate::study::statistics::mean;

/// A patch whose centre is within this many degrees of the Galactic plane holds it.
const PLANE_DEGREES: f64 = 15.0;

/// Where the fitted regions lie on a coarse sphere.
pub struct Footprints {
    pub grid: Grid,
    /// For each pixel, the nearest of the regions that hold it.
    owners: Vec<Option<usize>>,
    /// The correlation between the statistical errors of two regions.
    overlap: DMatrix<f32>,
}

impl Footprints {
    pub fn new(fitted: &[Fitted], frame: Frame) -> Result<Self> {
        let grid = Grid::new(Nside::new(64)?, Ordering::Ring, frame)?;
        let patch = |at: usize| fitted[at].field.region().cutter().patch();
        // A pixel counts in a spectrum by the square of the mask. That travels here as a polarized
        // brightness, which no rotation changes.
        let weights = |at: usize| {
            let mask = fitted[at].field.mask().mapv(|weight| weight as f32);
            let map = to_sphere(patch(at), mask.view(), Array2::zeros(mask.dim()).view(), grid)?;
            let pixels = map.require(Stokes::Q)?.iter().zip(map.require(Stokes::U)?);
            Ok(DVector::from_iterator(grid.pixels(), pixels.map(|(q, u)| (q * q + u * u).max(0.0))))
        };
        let weights = in_order((0..fitted.len()).into_par_iter().map(weights))?;
        let owner = |pixel: usize| {
            let nearness = |at: usize| {
                Vector3::from(patch(at).centre().vector()).dot(&Vector3::from(grid.vector(pixel)))
            };
            let holding = (0..weights.len()).filter(|&at| weights[at][pixel] > 1e-3);
            holding.max_by(|&a, &b| nearness(a).total_cmp(&nearness(b)))
        };
        let units: Vec<_> = weights.iter().map(DVector::normalize).collect();
        let overlap = DMatrix::from_fn(units.len(), units.len(), |a, b| units[a].dot(&units[b]));
        Ok(Self { grid, owners: (0..grid.pixels()).map(owner).collect(), overlap })
    }

    /// A map of one value for each region.
    pub fn paint(&self, values: &[f64]) -> Vec<f32> {
        self.owners.iter().map(|owner| owner.map_or(f32::NAN, |at| values[at] as f32)).collect()
    }
}

/// The plane, the high latitudes or all regions.
pub struct Group {
    pub name: &'static str,
    /// Positions among the fitted regions.
    pub members: Vec<usize>,
    /// By method.
    pub means: [Mean; 3],
}

/// One method's results for a group.
pub struct Mean {
    pub estimates: [Option<Estimate>; 5],
    /// Whether the slope of EE or of BB is that of the mean spectrum, since some member has none.
    pub joint: [bool; 2],
    /// That mean spectrum.
    pub fit: PolarizedFit,
}

/// The groups that have a member.
pub fn groups(places: &[Place], fitted: &[Fitted], footprints: &Footprints) -> Result<Vec<Group>> {
    let in_plane = |at: usize| places[fitted[at].place].site.centre.lat.abs() < PLANE_DEGREES;
    let mut groups = Vec::new();
    for (name, plane) in [("plane", Some(true)), ("high latitudes", Some(false)), ("all", None)] {
        let belongs = |&at: &usize| plane.is_none_or(|plane| in_plane(at) == plane);
        let members: Vec<_> = (0..fitted.len()).filter(belongs).collect();
        if !members.is_empty() {
            let [network, wiener, cross] =
                Method::ALL.map(|method| Mean::new(fitted, &members, method, footprints));
            groups.push(Group { name, members, means: [network?, wiener?, cross?] });
        }
    }
    Ok(groups)
}

impl Mean {
    fn new(
        fitted: &[Fitted],
        members: &[usize],
        method: Method,
        footprints: &Footprints,
    ) -> Result<Self> {
        let measurement = |at: usize| &fitted[at].measurements[method as usize];
        // None unless every member has it: those that chance made bright are no fair sample.
        let mean = |quantity: usize, correlation: &dyn Fn(usize, usize) -> f64| {
            let estimate = |&at: &usize| Some((at, measurement(at).estimates[quantity]?));
            Some(average(&members.iter().map(estimate).collect::<Option<Vec<_>>>()?, correlation))
        };
        // The paper averages the statistical errors too, as if all regions shared one.
        let published = fitted[0].field.tools().published;
        let overlap = |a, b| if published { 1.0 } else { f64::from(footprints.overlap[(a, b)]) };
        let mut estimates = [0, 1, 2, 3, RATIO].map(|quantity| mean(quantity, &overlap));

        let calibration = |&at: &usize| &fitted[at].calibrations[method as usize];
        let powers = |&at: &usize| {
            let fit = &measurement(at).fit;
            let bands = fit.ee.bandpowers.iter().chain(&fit.bb.bandpowers);
            DVector::from_vec(bands.map(|band| band.value).collect())
        };
        let together = Calibration::average(&members.iter().map(calibration).collect::<Vec<_>>())
            .measure(
            &(members.iter().map(powers).sum::<DVector<f64>>() / members.len() as f64),
        )?;
        let joint = [0, 1].map(|side| {
            let (None, Some(mut slope), Some(overlapping), Some(apart)) = (
                estimates[2 + side],
                together.estimates[2 + side],
                estimates[side],
                mean(side, &|a, b| f64::from(a == b)),
            ) else {
                return false;
            };
            // The regions' simulations are independent, even where their data are not.
            slope.statistical *= overlapping.statistical / apart.statistical;
            estimates[2 + side] = Some(slope);
            true
        });
        // Faint regions have no ratio of their own, but they count in the mean amplitudes.
        if let [Some(e), Some(b), .., ratio] = &mut estimates
            && !(published && ratio.is_some())
        {
            *ratio = (e.value > DETECTION * e.statistical).then(|| b.over(*e));
        }
        Ok(Self { estimates, joint, fit: together.fit })
    }
}

/// The plain mean. Only its statistical error falls with the number of regions.
fn average(estimates: &[(usize, Estimate)], correlation: impl Fn(usize, usize) -> f64) -> Estimate {
    let of = |part: fn(&Estimate) -> f64| {
        mean(&estimates.iter().map(|(_, estimate)| part(estimate)).collect::<Vec<_>>())
    };
    let pairs = estimates.iter().flat_map(|one| estimates.iter().map(move |other| (one, other)));
    let variance: f64 = pairs
        .map(|((a, one), (b, other))| correlation(*a, *b) * one.statistical * other.statistical)
        .sum();
    Estimate {
        value: of(|estimate| estimate.value),
        statistical: variance.sqrt() / estimates.len() as f64,
        bias: of(|estimate| estimate.bias),
        doubt: of(|estimate| estimate.doubt),
        calibration: of(|estimate| estimate.calibration),
    }
}
