//! How a mask mixes the power of a flat sky's modes into bins.
//!
//! A bin's mean power is a sum over pairs of modes, ℓ in the bin and ℓ′ anywhere, of the mask's
//! power at ℓ − ℓ′ times a kernel. Each kernel is a product f(ℓ)·g(ℓ′), so one convolution gives a
//! bin's response to every ℓ′. With Δ = 2(φ − φ′), cos Δ is such a product when written with
//! cos + sin of each angle: its cross terms cancel between mirror images.

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::convolve::Convolver;
use super::{Complex64, Grid, Mode};
use crate::spectra::Bins;
use crate::{Error, Result};

/// Shells between neighbouring modes. Within one, a spectrum is taken at its mean multipole.
const SHELLS_PER_FUNDAMENTAL: f64 = 4.0;

/// A factor of the coupling between ℓ and ℓ′.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kernel {
    /// The n of cos nΔ: 0, 1 or 2.
    pub harmonic: usize,
    /// The power of (ℓ′/ℓ)²: one for each purified field.
    pub pure: i32,
    /// How many of the two fields are polarization; the others are temperature.
    pub polarized: i32,
}

impl Kernel {
    /// The only kernel of a field without direction.
    pub const SCALAR: Self = Self { harmonic: 0, pure: 0, polarized: 0 };
}

/// A mode with ℓy ≥ 0, which stands for its opposite too.
struct HalfMode {
    /// Its place in a plane of the convolver.
    at: usize,
    shell: usize,
    /// 2, or 1 where the opposite mode is listed itself.
    count: f64,
    ell_squared: f64,
    /// cos + sin of 0, 2φ and 4φ.
    angular: [f64; 3],
    /// The factors on the amplitudes of temperature and polarization.
    transfer: [f64; 2],
}

/// Modes of nearly one multipole, all in the same bin.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shell {
    pub ell: f64,
    pub bin: Option<usize>,
    pub modes: f64,
    /// The mean factor on polarized power.
    pub transfer: f64,
}

/// The modes of a grid, sorted into bins and into much finer shells.
pub(super) struct Binning {
    pub bins: Bins,
    pub shells: Vec<Shell>,
    /// The number of modes in each bin.
    pub counts: Vec<f64>,
    modes: Vec<HalfMode>,
    /// For each bin, the indices of its modes.
    members: Vec<Vec<usize>>,
}

/// The bin of a mode. The mean, ℓ = 0, has no direction and is in none.
pub(super) fn bin_of(bins: &Bins, mode: &Mode) -> Option<usize> {
    bins.index(mode.ell).filter(|_| mode.ell > 0.0)
}

impl Binning {
    pub fn new(grid: Grid, bins: &Bins, transfer: impl Fn(&Mode) -> [f64; 2]) -> Result<Self> {
        let (step_x, step_y) = grid.fundamental();
        let per_ell = SHELLS_PER_FUNDAMENTAL / step_x.min(step_y);
        let mut members = vec![Vec::new(); bins.count()];
        let (mut shells, mut modes) = (Vec::new(), Vec::new());
        for (row, column) in ndarray::indices((grid.ny / 2 + 1, grid.nx)) {
            let mode = grid.mode(row, column);
            let bin = bin_of(bins, &mode);
            // Each edge that is passed starts a new shell, so that none straddles two bins.
            let edges_passed = bins.edges().partition_point(|&edge| edge <= mode.ell);
            let shell = (mode.ell * per_ell) as usize + edges_passed;
            let count = if row == 0 || 2 * row == grid.ny { 1.0 } else { 2.0 };
            // A Nyquist mode is its own mirror image.
            let sin2 = if 2 * row == grid.ny || 2 * column == grid.nx { 0.0 } else { mode.sin2 };
            let cos4 = 2.0 * mode.cos2 * mode.cos2 - 1.0;
            let transfer = transfer(&mode);

            if shells.len() <= shell {
                shells.resize(shell + 1, Shell { ell: 0.0, bin: None, modes: 0.0, transfer: 0.0 });
            }
            let sums = &mut shells[shell];
            sums.bin = bin;
            sums.ell += count * mode.ell;
            sums.modes += count;
            sums.transfer += count * transfer[1] * transfer[1];
            if let Some(bin) = bin {
                members[bin].push(modes.len());
            }
            modes.push(HalfMode {
                at: row * Convolver::stride(grid) + column,
                shell,
                count,
                ell_squared: mode.ell * mode.ell,
                angular: [1.0, mode.cos2 + sin2, cos4 + 2.0 * mode.cos2 * sin2],
                transfer,
            });
        }
        for shell in shells.iter_mut().filter(|shell| shell.modes > 0.0) {
            shell.ell /= shell.modes;
            shell.transfer /= shell.modes;
        }
        if let Some(empty) = members.iter().position(Vec::is_empty) {
            let (low, high) = (bins.edges()[empty], bins.edges()[empty + 1]);
            return Err(Error::invalid(format!(
                "the bin from ℓ = {low} to {high} has no modes: this patch's are {:.1} apart and \
                 end near ℓ = {:.0}; use wider bins that end below that",
                step_x.max(step_y),
                grid.nyquist()
            )));
        }
        let count = |members: &Vec<usize>| members.iter().map(|&at| modes[at].count).sum();
        let counts = members.iter().map(count).collect();
        Ok(Self { bins: bins.clone(), shells, counts, modes, members })
    }

    /// For each of two kernels, the response of every bin (rows) to every shell (columns).
    /// `seen` says whether the shells' power first passes through the transfer function.
    pub fn windows(&self, mask: &Convolver, kernels: [Kernel; 2], seen: bool) -> [DMatrix<f64>; 2] {
        let on_source = |mode: &HalfMode, kernel: Kernel| {
            let [t, p] = if seen { mode.transfer } else { [1.0; 2] };
            let transfer = t.powi(2 - kernel.polarized) * p.powi(kernel.polarized);
            mode.count
                * transfer
                * mode.angular[kernel.harmonic]
                * mode.ell_squared.powi(kernel.pure)
        };
        let sources: Vec<_> = (self.modes.iter())
            .map(|mode| (mode.at as u32, mode.shell as u32, kernels.map(|k| on_source(mode, k))))
            .collect();

        let rows: Vec<Vec<[f64; 2]>> = (0..self.bins.count())
            .into_par_iter()
            .map_init(
                || mask.plane(),
                |plane, bin| {
                    // Both parts stay near 1, or the rounding of one would swamp the other.
                    let unit = self.bins.edges()[bin + 1].powi(2);
                    plane.fill(Complex64::ZERO);
                    for mode in self.members[bin].iter().map(|&at| &self.modes[at]) {
                        let [re, im] = kernels.map(|k| {
                            mode.angular[k.harmonic] * (unit / mode.ell_squared).powi(k.pure)
                        });
                        plane[mode.at] = Complex64::new(re, im);
                    }
                    mask.convolve(plane);
                    let mut row = vec![[0.0; 2]; self.shells.len()];
                    for &(at, shell, factors) in &sources {
                        let (value, sums) = (plane[at as usize], &mut row[shell as usize]);
                        *sums = [sums[0] + value.re * factors[0], sums[1] + value.im * factors[1]];
                    }
                    let scales = kernels.map(|k| 1.0 / (self.counts[bin] * unit.powi(k.pure)));
                    row.iter().map(|sums| [sums[0] * scales[0], sums[1] * scales[1]]).collect()
                },
            )
            .collect();
        [0, 1].map(|k| DMatrix::from_fn(rows.len(), self.shells.len(), |bin, at| rows[bin][at][k]))
    }

    /// The response of bins to spectra that are flat in each bin and zero outside all of them.
    /// The columns of `windows` are the shells of one spectrum after those of another.
    pub fn matrix(&self, windows: &DMatrix<f64>) -> DMatrix<f64> {
        let (bins, shells) = (self.bins.count(), self.shells.len());
        let mut matrix = DMatrix::zeros(windows.nrows(), windows.ncols() / shells * bins);
        for (at, window) in windows.column_iter().enumerate() {
            if let Some(bin) = self.shells[at % shells].bin {
                let mut column = matrix.column_mut(at / shells * bins + bin);
                column += window;
            }
        }
        matrix
    }

    /// A spectrum at every shell. If it diverges at ℓ = 0 it is zero there.
    pub fn sample(&self, spectrum: impl Fn(f64) -> f64) -> DVector<f64> {
        let at = |shell: &Shell| match spectrum(shell.ell) {
            power if shell.ell == 0.0 && !power.is_finite() => 0.0,
            power => power,
        };
        DVector::from_iterator(self.shells.len(), self.shells.iter().map(at))
    }
}
