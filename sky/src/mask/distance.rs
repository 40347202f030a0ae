//! How far each pixel lies from the nearest one that is cut.

use std::f64::consts::{PI, TAU};

use rayon::prelude::*;

use crate::Nside;
use crate::harmonics::Complex;
use crate::healpix::Ring;

/// A cut pixel that may be the nearest to a kept one.
struct Edge {
    phi: f64,
    direction: Complex,
}

/// `weight(1 − cos r)` times each pixel of the RING-ordered `mask`, where r is its distance to the
/// nearest zero, or `reach` if that is less.
pub(super) fn weigh_by_distance(
    nside: Nside,
    mask: &[f32],
    reach: f64,
    weight: impl Fn(f64) -> f64 + Sync,
) -> Vec<f32> {
    let rings: Vec<Ring> = nside.rings().collect();
    let edges: Vec<_> =
        (0..rings.len()).into_par_iter().map(|at| edges(&rings, at, mask)).collect();
    let cos_reach = reach.min(PI).cos();
    let weigh_ring = |ring: &Ring| {
        let mut cosines = vec![cos_reach; ring.len];
        let mut directions = Vec::new();
        for (other, edges) in rings.iter().zip(&edges).filter(|(_, edges)| !edges.is_empty()) {
            // cos r = along + across·cos Δφ
            let (along, across) =
                (ring.cos_theta * other.cos_theta, ring.sin_theta * other.sin_theta);
            if along + across <= cos_reach {
                continue;
            }
            if directions.is_empty() {
                directions.extend((0..ring.len).map(|index| Complex::cis(ring.phi(index))));
            }
            let half_width = ((cos_reach - along) / across).max(-1.0).acos();
            for (number, edge) in edges.iter().enumerate() {
                // Past the midpoint to the ring's next edge, that one is nearer.
                let west =
                    edges.get(number.wrapping_sub(1)).map_or(PI, |w| (edge.phi - w.phi) / 2.0);
                let east = edges.get(number + 1).map_or(PI, |e| (e.phi - edge.phi) / 2.0);
                let first = index_before(ring, edge.phi - west.min(half_width));
                let last = index_before(ring, edge.phi + east.min(half_width)) + 1;
                for index in (first % ring.len..ring.len).chain(0..ring.len).take(last + 1 - first)
                {
                    let cos_phi = (directions[index] * edge.direction.conj()).re;
                    cosines[index] = cosines[index].max(along + across * cos_phi);
                }
            }
        }
        let pixels = mask[ring.pixels()].iter().zip(cosines);
        pixels.map(|(&kept, cos)| kept * weight(1.0 - cos) as f32).collect::<Vec<_>>()
    };
    rings.par_iter().map(weigh_ring).collect::<Vec<_>>().concat()
}

/// The ring's last pixel at or before longitude `phi`, plus one whole turn to keep it positive.
fn index_before(ring: &Ring, phi: f64) -> usize {
    (((phi - ring.phi(0)) / TAU + 1.0) * ring.len as f64) as usize
}

/// The cut pixels of ring `at` that have a kept pixel nearby, by longitude.
fn edges(rings: &[Ring], at: usize, mask: &[f32]) -> Vec<Edge> {
    let near = rings[at.saturating_sub(2)..rings.len().min(at + 3)].iter();
    let near: Vec<_> = near.filter(|ring| mask[ring.pixels()].iter().any(|&v| v > 0.0)).collect();
    let beside_kept = |&phi: &f64| {
        near.iter().any(|ring| {
            let index = index_before(ring, phi);
            (index.max(1) - 1..index + 3).any(|index| mask[ring.start + index % ring.len] > 0.0)
        })
    };
    let ring = rings[at];
    let cut = (0..ring.len).filter(|index| mask[ring.start + index] <= 0.0);
    let longitudes = cut.map(|index| ring.phi(index)).filter(beside_kept);
    longitudes.map(|phi| Edge { phi, direction: Complex::cis(phi) }).collect()
}
