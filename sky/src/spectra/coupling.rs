//! How a mask couples multipoles, and the inverse of that for bandpowers (Hivon et al. 2002).
//!
//! With ξ the mask's correlation function, each coupling matrix is an integral
//!
//! ```text
//! M[ℓ, ℓ′] = (2ℓ′ + 1)/2 · ∫ ξ(x) d^ℓ(x) d^ℓ′(x) dx
//! ```
//!
//! of polynomials, which Gauss-Legendre nodes do exactly. Binning ℓ under the integral makes it
//! cheap. A purified B is the scalar field ð²B under the mask (Smith 2006), so it couples like
//! temperature, times ratios of √((ℓ+2)!/(ℓ−2)!).

use std::collections::BTreeMap;
use std::f64::consts::PI;

use nalgebra::{DMatrix, Dyn, LU};
use rayon::prelude::*;

use super::purify::raising;
use super::wigner::{Wigner, gauss_legendre};
use super::{Bins, EbSplit, Form, Mode, Pair};
use crate::{Error, Result};

/// A bin with less of its power to itself is lost among its neighbours.
const LEAST_OWN_SHARE: f64 = 1e-3;

/// Spectra as columns: a row for each multipole, or for each bin.
pub(super) type Columns = DMatrix<f64>;

/// Bins, and what is taken to be flat within them.
pub(super) struct Binning {
    pub bins: Bins,
    pub form: Form,
}

impl Binning {
    /// The mean over each bin of `value(ℓ, column)` in the bins' form.
    pub fn mean(&self, columns: usize, value: impl Fn(usize, usize) -> f64) -> Columns {
        let mut means = Columns::zeros(self.bins.count(), columns);
        for (bin, ells) in self.bins.multipoles().enumerate() {
            for ell in ells.clone() {
                let weight = self.form.per_cl(ell) / ells.len() as f64;
                (0..columns).for_each(|column| means[(bin, column)] += weight * value(ell, column));
            }
        }
        means
    }

    /// From a response to each multipole to the response to each flat bandpower.
    fn square(&self, response: &Columns) -> Columns {
        let mut square = Columns::zeros(response.nrows(), self.bins.count());
        for (mut column, ells) in square.column_iter_mut().zip(self.bins.multipoles()) {
            ells.for_each(|ell| {
                column.axpy(1.0 / self.form.per_cl(ell), &response.column(ell), 1.0)
            });
        }
        square
    }
}

/// How a pair of fields is seen.
pub(super) struct Window {
    /// The cross-spectrum of their masks.
    pub mask_spectrum: Vec<f64>,
    /// The product of their beams and pixel windows.
    pub transfer: Vec<f64>,
}

/// The quadrature of one window.
struct Integral<'a> {
    nodes: &'a [f64],
    /// The nodes' weights times ξ.
    weights: Vec<f64>,
    transfer: &'a [f64],
    binning: &'a Binning,
    lmax: usize,
}

impl<'a> Integral<'a> {
    fn new(window: &'a Window, nodes: &'a [f64], weights: &[f64], binning: &'a Binning) -> Self {
        let Window { mask_spectrum, transfer } = window;
        let mut xi = vec![0.0; nodes.len()];
        Wigner::D00.sweep(nodes, mask_spectrum.len() - 1, |ell, values| {
            let term = (2 * ell + 1) as f64 / (4.0 * PI) * mask_spectrum[ell];
            xi.iter_mut().zip(values).for_each(|(xi, value)| *xi += term * value);
        });
        let weights = weights.iter().zip(xi).map(|(weight, xi)| weight * xi).collect();
        Self { nodes, weights, transfer, binning, lmax: transfer.len() - 1 }
    }

    /// The binned masked spectrum for a unit C_ℓ′ at each ℓ′. `pure` counts the purified fields.
    fn response(&self, wigner: Wigner, pure: i32) -> Columns {
        const NODES: usize = 256;
        let raising = |ell: usize| raising(ell).powi(pure);
        let lowering: Vec<f64> = (0..=self.lmax).map(|ell| 1.0 / raising(ell)).collect();
        let mut response = Columns::zeros(self.binning.bins.count(), self.lmax + 1);
        for (nodes, weights) in self.nodes.chunks(NODES).zip(self.weights.chunks(NODES)) {
            let mut d = Columns::zeros(nodes.len(), self.lmax + 1);
            wigner.sweep(nodes, self.lmax, |ell, values| d.column_mut(ell).copy_from_slice(values));
            let term = |ell: usize, node: usize| lowering[ell] * weights[node] * d[(node, ell)];
            response.gemm(1.0, &self.binning.mean(nodes.len(), term), &d, 1.0);
        }
        for (ell, mut column) in response.column_iter_mut().enumerate() {
            column *= (ell as f64 + 0.5) * raising(ell) * self.transfer[ell];
        }
        response
    }
}

/// The coupling of all six spectra.
pub(super) struct Coupling {
    /// Each masked spectrum's response to the same spectrum on the sky, in the order of [`Pair`].
    direct: [Columns; 6],
    /// The response of EE to BB; without purification also that of BB to EE, and of EB to −BE.
    leak: Columns,
    /// `leak` for flat bandpowers.
    binned_leak: Columns,
    /// Without purification, those of EE and BB solve for the sum and the difference of the two.
    solvers: Vec<LU<f64, Dyn, Dyn>>,
    pure: bool,
    /// What multiplies a spectrum of the sky beyond its [`Window`], at each ℓ.
    filters: BTreeMap<Pair, Columns>,
    /// The bandpowers that a flat spectrum of 1 gives through such a filter. They are divided out.
    gains: BTreeMap<Pair, Columns>,
}

impl Coupling {
    /// The windows are those of T with T, T with polarization, and polarization with itself. `losses`
    /// are what TT, TE and TB lose with T's dipole, if that is removed.
    pub fn new(
        windows: [&Window; 3],
        binning: &Binning,
        split: EbSplit,
        losses: Option<[Columns; 3]>,
    ) -> Result<Self> {
        use Wigner::{D00, D2Minus2, D20, D22};
        let Window { mask_spectrum, transfer } = windows[0];
        let (nodes, weights) = gauss_legendre(transfer.len() + mask_spectrum.len() / 2);
        let [scalar, mixed, tensor] =
            &windows.map(|window| Integral::new(window, &nodes, &weights, binning));
        let plain = [(D00, 0, scalar), (D22, 0, tensor), (D2Minus2, 0, tensor), (D20, 0, mixed)];
        let purified = [(D00, 2, tensor), (D00, 1, mixed), (D20, 1, tensor)];
        let jobs = match split {
            EbSplit::Masked => plain.to_vec(),
            EbSplit::Purified => [plain.as_slice(), &purified].concat(),
            EbSplit::WholeSky => vec![(D00, 0, scalar), (D00, 0, tensor), (D00, 0, mixed)],
        };
        let responses: Vec<Columns> = (jobs.into_par_iter())
            .map(|(wigner, pure, integral)| integral.response(wigner, pure))
            .collect();
        // As scalars, EE + BB and EE − BB couple alike, so nothing leaks.
        let (tt, sum, difference, te) = match split {
            EbSplit::WholeSky => [0, 1, 1, 2],
            EbSplit::Masked | EbSplit::Purified => [0, 1, 2, 3],
        }
        .map(|job| &responses[job])
        .into();
        let (ee, leak) = (&((sum + difference) / 2.0), (sum - difference) / 2.0);
        let mut direct = match responses.get(plain.len()..) {
            Some([bb, tb, eb]) => [tt, ee, bb, te, tb, eb],
            _ => [tt, ee, ee, te, te, ee],
        }
        .map(Clone::clone);
        let with_t = [(Pair::TT, windows[0]), (Pair::TE, windows[1]), (Pair::TB, windows[1])];
        for ((pair, window), loss) in with_t.into_iter().zip(losses.iter().flatten()) {
            let columns = direct[pair as usize].column_iter_mut().zip(loss.column_iter());
            for ((mut column, loss), transfer) in columns.zip(&window.transfer) {
                column.axpy(-transfer, &loss, 1.0);
            }
        }
        let pure = split == EbSplit::Purified;
        let solved = match pure {
            true => direct.iter().collect(),
            false => vec![&direct[Pair::TT as usize], sum, difference, &direct[Pair::TE as usize]],
        };
        let solvers: Vec<_> =
            solved.par_iter().map(|response| binning.square(response).lu()).collect();
        // A pivot is what a bin measures that the bins before it, and the dipole, do not.
        let is_distinct = |pair: Pair, response| {
            let whole = binning.square(response).diagonal();
            let shares = solvers[pair as usize].u().diagonal().component_div(&whole);
            shares.iter().all(|share| share.abs() > LEAST_OWN_SHARE)
        };
        let same_masks = windows[0].mask_spectrum == windows[2].mask_spectrum;
        let distinct =
            is_distinct(Pair::TT, tt) && (same_masks || is_distinct(Pair::EE, solved[1]));
        if !distinct || !solvers.iter().all(LU::is_invertible) {
            return Err(Error::invalid(
                "the mask keeps too little sky for bins this narrow: some have no modes of their \
                 own; use wider bins",
            ));
        }
        let binned_leak = binning.square(&leak);
        let (filters, gains) = Default::default();
        Ok(Self { direct, leak, binned_leak, solvers, pure, filters, gains })
    }

    /// Allows for spectra that a further `filter(pair)` multiplies, as when B has a beam of its own.
    pub fn with_filters(
        mut self,
        binning: &Binning,
        filter: impl Fn(Pair) -> Option<Vec<f64>>,
    ) -> Self {
        for (pair, filter) in Pair::ALL.into_iter().filter_map(|pair| Some((pair, filter(pair)?))) {
            self.filters.insert(pair, Columns::from_vec(filter.len(), 1, filter));
            let flat = |response: &Columns, source| {
                let sum = binning.square(response).column_sum() * f64::from(source == pair);
                Columns::from_column_slice(sum.len(), 1, sum.as_slice())
            };
            let gain = self.decouple(|modes| Some(self.couple(modes, flat))).remove(&pair);
            self.gains.extend(gain.map(|gain| (pair, gain)));
        }
        self
    }

    /// The binned masked spectrum of two modes, where `apply(response, pair)` multiplies a response
    /// by a spectrum of the sky. The sky's BE is taken to be its EB.
    pub fn couple(&self, modes: [Mode; 2], apply: impl Fn(&Columns, Pair) -> Columns) -> Columns {
        let pair = Pair::ALL.into_iter().find(|pair| pair.modes() == modes).unwrap_or(Pair::EB);
        let apply = |response: &Columns, source: Pair| match self.filters.get(&source) {
            None => apply(response, source),
            Some(filter) => {
                apply(&response.map_with_location(|_, ell, value| value * filter[ell]), source)
            }
        };
        let direct = apply(&self.direct[pair as usize], pair);
        match pair {
            Pair::EE => direct + apply(&self.leak, Pair::BB),
            Pair::BB if !self.pure => direct + apply(&self.leak, Pair::EE),
            Pair::EB if !self.pure => direct - apply(&self.leak, Pair::EB),
            _ => direct,
        }
    }

    /// Bandpowers from whichever binned masked spectra `coupled` has.
    pub fn decouple(
        &self,
        coupled: impl Fn([Mode; 2]) -> Option<Columns>,
    ) -> BTreeMap<Pair, Columns> {
        use Pair::{BB, EB, EE, TB, TE, TT};
        let of = |pair: Pair| coupled(pair.modes());
        let solve = |solver: Pair, columns: Columns| self.solvers[solver as usize].solve(&columns);
        let bandpowers = |pair: Pair| match (pair, self.pure) {
            (EE, true) => solve(EE, of(EE)? - &self.binned_leak * solve(BB, of(BB)?)?),
            (_, true) | (TT | TE, false) => solve(pair, of(pair)?),
            (TB, false) => solve(TE, of(TB)?),
            (EE | BB | EB, false) => {
                let (own, partner) = match pair {
                    EE => (of(EE)?, of(BB)?),
                    BB => (of(BB)?, of(EE)?),
                    _ => (of(EB)?, -coupled([Mode::B, Mode::E])?),
                };
                Some((solve(EE, &own + &partner)? + solve(BB, own - partner)?) / 2.0)
            }
        };
        let unfiltered = |pair: Pair| match self.gains.get(&pair) {
            None => bandpowers(pair),
            Some(gain) => {
                Some(bandpowers(pair)?.map_with_location(|bin, _, value| value / gain[bin]))
            }
        };
        Pair::ALL.into_iter().filter_map(|pair| Some((pair, unfiltered(pair)?))).collect()
    }
}
