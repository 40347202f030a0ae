//! What the masked spectra lose when T's monopole and dipole are fitted under the mask and removed.
//!
//! The fit also takes the part of the sky that looks like them there. Let fᵢ be the four templates,
//! orthonormal under the mask w. The masked map wT then loses Σ uᵢ·∫vᵢT, with uᵢ = w·fᵢ and
//! vᵢ = w²·fᵢ. That is linear in the sky, so it is a further term of the coupling, and needs no guess of
//! the spectrum. For a bin whose filter is G, and with × for a cross-spectrum at ℓ′,
//!
//! ```text
//! one[ℓ′]  = (2ℓ′ + 1) Σᵢ  vᵢ × (w′·Guᵢ)            w′ is the other field's mask
//! both[ℓ′] = (2ℓ′ + 1) Σᵢⱼ vᵢ × vⱼ · ∫ uᵢ·Guⱼ
//! ```
//!
//! TE and TB lose `one`, and TT loses 2·`one` − `both` (Elsner et al. 2017).

use std::f64::consts::PI;
use std::ops::Range;

use rayon::prelude::*;

use super::EbSplit;
use super::coupling::{Binning, Columns};
use super::purify::raising;
use crate::harmonics::{Alm, Spin, Transform};
use crate::mask::{Mask, Masks};
use crate::{Grid, Nside, Ordering, Result};

/// The four modes that are lost lie among the first of those that the mask keeps. The loss is
/// computed through this many, and extrapolated beyond.
const MODES: f64 = 512.0;
/// It is computed at least to this multipole, by which a wide mask's edges alone carry the loss.
const LEAST_REACH: usize = 64;
/// Keeps a mask without edges from dividing zero by zero.
const NO_EDGES: f64 = 1e-6;

/// What each bin of TT, TE and TB loses of a unit C_ℓ′, at the lowest ℓ′ and before the beams.
pub(super) fn losses(
    (masks, mask_spectrum): (&Masks, &[f64]),
    (binning, lmax): (&Binning, usize),
    split: EbSplit,
) -> Result<[Columns; 3]> {
    let (mask, own) = (&masks.temperature, masks.temperature.grid());
    let reach = LEAST_REACH.max((MODES / mask.sky_fraction()).sqrt() as usize).min(lmax);
    // The masks are averaged onto the coarsest grid that holds those multipoles.
    let nside = Nside::new((reach.max(LEAST_REACH) / 2).next_power_of_two())?.min(own.nside());
    let grid = Grid::new(nside, Ordering::Ring, own.frame())?;
    let (of_t, of_p) = (mask.fitted_to(grid)?, masks.polarization.fitted_to(grid)?);
    let squared = mask.product(mask)?.fitted_to(grid)?;
    let rms = Mask::new(grid, squared.values().iter().map(|square| square.sqrt()).collect())?;

    let [in_t, in_p] =
        [&of_t, &of_p].map(|mask| Transform::new(nside, reach).within(mask.values()));
    let basis = rms.orthonormal_dipoles();
    let templates = |mask: &Mask| {
        basis.map(|f| {
            let weighted = |start: usize, run: &mut [f64]| {
                for (value, at) in run.iter_mut().zip(start..) {
                    *value = f64::from(mask.values()[at]) * f.at(grid.vector(at));
                }
            };
            in_t.analyze_from(&weighted, 0)
        })
    };
    let (w, u, v) = (in_t.analyze(of_t.values(), 0), templates(&of_t), templates(&squared));
    let lost = Templates { w, u, v, mask_spectrum, binning };

    let scalar = |u: &Alm, mask: &Mask, transform: &Transform| {
        transform.analyze_from(&mask.times::<f32>(&transform.synthesize(u)), 0)
    };
    let tensor = |e: &Alm| {
        let [q, u] = in_p.synthesize_polarization::<f32>(e, &Alm::zeros(0));
        let [e, _] = in_p.analyze_spin_from(Spin::Two, [&of_p.times(&q), &of_p.times(&u)], 0);
        e
    };
    let purified = |b: &Alm| {
        let mut lowered = b.clone();
        lowered.filter(|ell| if ell < 2 { 0.0 } else { raising(ell).recip() });
        let mut coupled = scalar(&lowered, &of_p, &in_p);
        coupled.filter(raising);
        coupled
    };
    let tt = lost.table(|u| 2.0 * lost.one(u, |u| scalar(u, &of_t, &in_t)) - lost.both(u));
    let te = match split {
        EbSplit::WholeSky => lost.table(|u| lost.one(u, |e| scalar(e, &of_p, &in_p))),
        EbSplit::Masked | EbSplit::Purified => lost.table(|u| lost.one(u, tensor)),
    };
    let tb =
        if split == EbSplit::Purified { lost.table(|u| lost.one(u, purified)) } else { te.clone() };
    Ok([tt, te, tb])
}

/// The harmonics of w, uᵢ and vᵢ on the coarse grid.
struct Templates<'a> {
    w: Alm,
    u: [Alm; 4],
    v: [Alm; 4],
    /// The spectrum of w at every multipole.
    mask_spectrum: &'a [f64],
    binning: &'a Binning,
}

impl Templates<'_> {
    /// A row for each bin, from what `loss` makes of the four Guᵢ.
    fn table(&self, loss: impl Fn(&[Alm; 4]) -> Columns + Sync) -> Columns {
        let (Binning { bins, form }, reach) = (self.binning, self.w.lmax());
        let through = |filter: &dyn Fn(usize) -> f64| {
            let mut filtered = self.u.clone();
            filtered.iter_mut().for_each(|u| u.filter(filter));
            loss(&filtered)
        };
        let row = |ells: &Range<usize>| {
            let weight = |ell| form.per_cl(ell) / (ells.len() * (2 * ell + 1)) as f64;
            through(&|ell| if ells.contains(&ell) { weight(ell) } else { 0.0 })
        };
        let reached: Vec<_> = bins.multipoles().take_while(|ells| ells.start <= reach).collect();
        let rows: Vec<Columns> = reached.par_iter().map(row).collect();

        // Further up only the mask's edges carry the loss, so it goes as the mask's spectrum.
        // A smooth window over the last multipoles averages out the interference of two edges.
        let top = |ell: usize| {
            let phase = (4 * ell).saturating_sub(reach) as f64 / (3 * reach + 4) as f64;
            (ell as f64 * libm::sin(PI * phase)).powi(2)
        };
        let power = summed_over_m(&self.w, &self.w);
        let power: f64 = power.iter().enumerate().map(|(ell, w)| w * (top(ell) + NO_EDGES)).sum();
        let beyond = |ell: usize, _| {
            if ell > reach { *self.mask_spectrum.get(ell).unwrap_or(&0.0) } else { 0.0 }
        };
        let mut table = self.binning.mean(1, beyond) * through(&top) / power;
        table.row_iter_mut().zip(rows).for_each(|(mut sum, row)| sum += row);
        table
    }

    /// `couple` takes harmonics through the other field's mask.
    fn one(&self, filtered: &[Alm; 4], couple: impl Fn(&Alm) -> Alm) -> Columns {
        filtered.iter().zip(&self.v).map(|(u, v)| summed_over_m(v, &couple(u))).sum()
    }

    fn both(&self, filtered: &[Alm; 4]) -> Columns {
        let term = |(i, j): (usize, usize)| {
            summed_over_m(&self.u[i], &filtered[j]).sum() * summed_over_m(&self.v[i], &self.v[j])
        };
        (0..4).flat_map(|i| (0..4).map(move |j| (i, j))).map(term).sum()
    }
}

/// (2ℓ + 1) times a cross-spectrum, as a row.
fn summed_over_m(a: &Alm, b: &Alm) -> Columns {
    let cl = a.cross_spectrum(b);
    Columns::from_fn(1, cl.len(), |_, ell| (2 * ell + 1) as f64 * cl[ell])
}
