//! Harmonic coefficients of a real field on the sphere.

use std::f64::consts::FRAC_1_SQRT_2;
use std::ops::{Index, IndexMut};

use rand::Rng;
use rand_distr::{Distribution, StandardNormal};
use rayon::prelude::*;

use super::Complex;

/// The coefficients a_ℓm for 0 ≤ m ≤ ℓ ≤ `lmax`, indexed by `(ell, m)` and stored in healpy's order.
#[derive(Clone, Debug, PartialEq)]
pub struct Alm {
    lmax: usize,
    values: Vec<Complex>,
}

impl Alm {
    /// The field that is zero everywhere.
    pub fn zeros(lmax: usize) -> Self {
        Self { lmax, values: vec![Complex::ZERO; (lmax + 1) * (lmax + 2) / 2] }
    }

    /// A Gaussian field with the spectrum C_ℓ = `spectrum[ℓ]`, up to its last multipole.
    ///
    /// Draws go by rising ℓ, so a longer spectrum adds detail to the same sky.
    pub fn gaussian(spectrum: &[f64], rng: &mut impl Rng) -> Self {
        let [mut alm] = Self::white(spectrum.len().saturating_sub(1), rng);
        alm.filter(|ell| spectrum.get(ell).map_or(0.0, |power| power.max(0.0).sqrt()));
        alm
    }

    /// Gaussian T, E and B with the C_ℓ of TT, EE, BB and TE. A spectrum is zero past its end.
    pub fn gaussian_teb(lmax: usize, spectra: [&[f64]; 4], rng: &mut impl Rng) -> [Self; 3] {
        let [tt, ee, bb, te] = spectra.map(|cl| move |ell| cl.get(ell).copied().unwrap_or(0.0));
        let root = |power: f64| power.max(0.0).sqrt();
        let shared = |ell: usize| if tt(ell) > 0.0 { te(ell) / root(tt(ell)) } else { 0.0 };
        let [mut t, mut e, mut b] = Self::white(lmax, rng);
        e.filter(|ell| root(ee(ell) - shared(ell) * shared(ell)));
        e.add_filtered(&t, shared);
        t.filter(|ell| root(tt(ell)));
        b.filter(|ell| root(bb(ell)));
        [t, e, b]
    }

    /// Independent fields with C_ℓ = 1.
    fn white<const N: usize>(lmax: usize, rng: &mut impl Rng) -> [Self; N] {
        let mut fields = [(); N].map(|()| Self::zeros(lmax));
        let mut normal = || -> f64 { StandardNormal.sample(rng) };
        for ell in 0..=lmax {
            for alm in &mut fields {
                alm[(ell, 0)] = normal().into();
                for m in 1..=ell {
                    alm[(ell, m)] = Complex::new(normal(), normal()) * FRAC_1_SQRT_2;
                }
            }
        }
        fields
    }

    /// The highest multipole held.
    pub fn lmax(&self) -> usize {
        self.lmax
    }

    /// All coefficients, by m and then by ℓ.
    pub fn values(&self) -> &[Complex] {
        &self.values
    }

    /// Multiplies each a_ℓm by `factor(ℓ)`: a beam, a pixel window or any other filter.
    pub fn filter(&mut self, factor: impl Fn(usize) -> f64) {
        let factors: Vec<f64> = (0..=self.lmax).map(factor).collect();
        for (m, row) in self.rows_mut().enumerate() {
            row.iter_mut().zip(&factors[m..]).for_each(|(value, factor)| *value *= factor);
        }
    }

    /// Adds `factor(ℓ)` times `other`, over the multipoles that both hold.
    pub fn add_filtered(&mut self, other: &Self, factor: impl Fn(usize) -> f64) {
        let factors: Vec<f64> = (0..=self.lmax.min(other.lmax)).map(factor).collect();
        for (m, row) in self.rows_mut().take(factors.len()).enumerate() {
            for ((value, term), factor) in row.iter_mut().zip(other.row(m)).zip(&factors[m..]) {
                *value += term * factor;
            }
        }
    }

    /// C_ℓ = Σ_m Re(a_ℓm b*_ℓm) / (2ℓ + 1), over the multipoles that both hold.
    pub fn cross_spectrum(&self, other: &Self) -> Vec<f64> {
        let mut sums = vec![0.0; self.lmax.min(other.lmax) + 1];
        for m in 0..sums.len() {
            let count = if m == 0 { 1.0 } else { 2.0 };
            for ((sum, a), b) in sums[m..].iter_mut().zip(self.row(m)).zip(other.row(m)) {
                *sum += count * (a.re * b.re + a.im * b.im);
            }
        }
        sums.iter().enumerate().map(|(ell, sum)| sum / (2 * ell + 1) as f64).collect()
    }

    /// The power spectrum C_ℓ.
    pub fn spectrum(&self) -> Vec<f64> {
        self.cross_spectrum(self)
    }

    /// The coefficients of order `m`, from ℓ = m upward. Empty above `lmax`.
    pub(super) fn row(&self, m: usize) -> &[Complex] {
        if m > self.lmax { &[] } else { &self.values[self.offset(m, m)..][..=self.lmax - m] }
    }

    pub(super) fn par_rows_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [Complex]> {
        self.rows_mut().collect::<Vec<_>>().into_par_iter()
    }

    fn rows_mut(&mut self) -> impl Iterator<Item = &mut [Complex]> {
        let mut rest = self.values.as_mut_slice();
        (1..=self.lmax + 1).rev().map_while(move |length| rest.split_off_mut(..length))
    }

    fn offset(&self, ell: usize, m: usize) -> usize {
        assert!(m <= ell && ell <= self.lmax, "no coefficient ({ell}, {m})");
        m * (2 * self.lmax + 1 - m) / 2 + ell
    }
}

impl Index<(usize, usize)> for Alm {
    type Output = Complex;

    fn index(&self, (ell, m): (usize, usize)) -> &Complex {
        &self.values[self.offset(ell, m)]
    }
}

impl IndexMut<(usize, usize)> for Alm {
    fn index_mut(&mut self, (ell, m): (usize, usize)) -> &mut Complex {
        let offset = self.offset(ell, m);
        &mut self.values[offset]
    }
}
