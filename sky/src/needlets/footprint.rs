//! Partial skies: which bands see which pixels, and what stands in for the rest.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::lattice::{Lattice, pixel_circles};
use crate::harmonics::Transform;
use crate::{Grid, Nside};

/// The most sets of bands that are cleaned apart.
const MAX_PIECES: usize = 4;
/// A set of bands is cleaned apart only if it alone sees this share of the observed sky.
const LEAST_SHARE: f64 = 2e-3;
/// A pixel is withheld where more of its beam-matching kernel than this lies on unobserved sky.
const MAX_UNOBSERVED: f32 = 0.15;

/// Some of the bands, as one bit for each.
pub type BandSet = u32;

/// The values of a map of `from` at the pixel centres of `to`, both in RING order.
pub fn nearest<T: Send>(from: Nside, to: Nside, value: impl Fn(usize) -> T + Sync) -> Vec<T> {
    if from == to {
        return (0..to.pixels()).into_par_iter().map(&value).collect();
    }
    let pixel = |(theta, phi)| value(Grid::ring(from).pixel_at(theta, phi));
    pixel_circles(to).into_par_iter().flat_map_iter(|circle| circle.points().map(pixel)).collect()
}

/// Makes the pixels that were not `seen` missing.
pub fn blank(plane: &mut [f32], seen: &[bool]) {
    plane.iter_mut().zip(seen).filter(|(_, seen)| !**seen).for_each(|(to, _)| *to = f32::NAN);
}

/// The sets of at least `least` bands that see most of the sky, the largest set first, given the
/// set that sees each pixel.
pub fn common_sets(seen: &[BandSet], least: usize) -> Vec<BandSet> {
    let mut counts = BTreeMap::new();
    for run in seen.chunk_by(|a, b| a == b).filter(|run| run[0].count_ones() as usize >= least) {
        *counts.entry(run[0]).or_insert(0) += run.len();
    }
    let enough = LEAST_SHARE * counts.values().sum::<usize>() as f64;
    let mut sets: Vec<_> =
        counts.into_iter().filter(|&(_, count)| count as f64 >= enough).collect();
    sets.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    sets.truncate(MAX_PIECES);
    sets.sort_by_key(|&(set, _)| std::cmp::Reverse(set.count_ones()));
    sets.into_iter().map(|(set, _)| set).collect()
}

/// Continues a plane smoothly into its missing pixels, so that its edge does not ring.
///
/// A gap takes the mean of the nearest observed pixels, on the finest lattice that has any. That
/// is linear and the same for every band, so the filled sky still has the spectra of its edge.
pub fn fill_gaps(nside: Nside, plane: &mut Vec<f32>) {
    if !plane.iter().any(|value| value.is_nan()) {
        return;
    }
    let pixels = pixel_circles(nside);
    let finest = Lattice::new(2 * nside.get());
    let sums = finest.gather(&pixels, 2, |pixel, terms| {
        terms.copy_from_slice(&[1.0, plane[pixel].into()]);
        !plane[pixel].is_nan()
    });
    let means = means(&finest, &sums, 1.0);
    *plane = finest.interpolate(&pixels, |pixel, nodes| match plane[pixel] {
        value if value.is_nan() => {
            nodes.iter().map(|&(at, tent)| tent * means[at]).sum::<f64>() as f32
        }
        value => value,
    });
}

/// Each node's mean. One with far fewer than `count` pixels takes that of a coarser lattice.
fn means(lattice: &Lattice, sums: &[f64], count: f64) -> Vec<f64> {
    if lattice.nodes() == 1 {
        return vec![sums[1] / sums[0].max(f64::MIN_POSITIVE)];
    }
    let coarser = Lattice::new(lattice.steps() / 2);
    let coarse = coarser.gather(&lattice.circles, 2, |node, terms| {
        terms.copy_from_slice(&sums[3 * node..][..2]);
        true
    });
    let coarse = means(&coarser, &coarse, 4.0 * count);
    coarser.interpolate(&lattice.circles, |node, nodes| {
        let around: f64 = nodes.iter().map(|&(at, tent)| tent * coarse[at]).sum();
        let pull = 0.05 * count;
        (sums[3 * node + 1] + pull * around) / (sums[3 * node] + pull)
    })
}

/// The pixels of a footprint that are far enough from its edge for a change of beam by a Gaussian
/// of rms `sigma` radians. Nearer ones would depend on the sky that nobody saw.
pub fn interior(nside: Nside, footprint: &[bool], sigma: f64) -> Vec<bool> {
    if sigma < 0.3 * nside.pixel_size() {
        return footprint.to_vec();
    }
    let transform = Transform::new(nside, (3 * nside.get() - 1).min((4.0 / sigma) as usize + 2));
    let unobserved: Vec<f32> = footprint.iter().map(|&seen| f32::from(!seen)).collect();
    let shares = transform.blur(&unobserved, sigma);
    footprint.iter().zip(shares).map(|(&seen, share)| seen && share < MAX_UNOBSERVED).collect()
}
