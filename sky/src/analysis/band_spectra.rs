//! The covariance between bands at each scale, and what it says of their foregrounds and noise.

use nalgebra::{DMatrix, DVector, Dyn, SymmetricEigen};

use super::Teb;
use crate::flat::Measured;
use crate::spectra::Mode;

/// An eigenvalue must pass the largest that noise gives by this factor, since the noise's level
/// in each band is not exact either.
const MARGIN: f64 = 1.1;

/// Overlapping ranges of ℓ. Each weight is 1 at its node, and falls linearly to 0 at the next.
#[derive(Clone, Debug)]
pub struct Scales {
    nodes: Vec<f64>,
}

impl Scales {
    /// Nodes from ℓ = 2 to `lmax`. They lie further apart on a small `share` of the sky, so that
    /// each range has enough modes for a covariance.
    pub fn new(lmax: usize, share: f64) -> Self {
        let next = |&ell: &f64| Some(ell + (0.5 * ell).max(16.0 / share.sqrt()));
        let nodes = std::iter::successors(Some(2.0), next);
        Self { nodes: nodes.take_while(|&ell| ell <= (0.9 * lmax as f64).max(2.0)).collect() }
    }

    /// The number of ranges.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// The weight of a multipole in a range. Those of all ranges add up to 1.
    pub fn weight(&self, range: usize, ell: usize) -> f64 {
        let (ell, node) = (ell as f64, self.nodes[range]);
        let neighbour = if ell < node { range.checked_sub(1) } else { Some(range + 1) };
        let neighbour = neighbour.and_then(|at| self.nodes.get(at));
        neighbour.map_or(1.0, |end| (1.0 - (ell - node) / (end - node)).max(0.0))
    }
}

/// The masked C_ℓ of every two of some bands.
#[derive(Clone, Debug)]
pub struct BandSpectra {
    /// `[ℓ][band, band]`.
    cl: Vec<DMatrix<f64>>,
    /// The independent modes behind each C_ℓ, over 2ℓ + 1.
    share: f64,
}

impl BandSpectra {
    /// The mean over some `modes` and over several sets of maps, `[set][band]`, that were measured
    /// on a `share` of the sky.
    ///
    /// # Panics
    /// Unless every map has those modes.
    pub fn of(sets: &[Vec<&Teb>], modes: &[Mode], share: f64) -> Self {
        let (mut cl, count) = (Vec::new(), (sets.len() * modes.len()) as f64);
        for (set, &mode) in sets.iter().flat_map(|set| modes.iter().map(move |mode| (set, mode))) {
            let alm = |band: usize| set[band].mode(mode).expect("the bands have the mode");
            cl.resize(alm(0).lmax() + 1, DMatrix::zeros(set.len(), set.len()));
            for (a, b) in (0..set.len()).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                for (matrix, value) in cl.iter_mut().zip(alm(a).cross_spectrum(alm(b))) {
                    matrix[(a, b)] += value / count;
                    matrix[(b, a)] = matrix[(a, b)];
                }
            }
        }
        Self { cl, share: share * count }
    }

    /// Σ weight·(2ℓ + 1)·C_ℓ from ℓ = 2, and the number of independent modes in that sum.
    pub fn covariance(&self, weight: impl Fn(usize) -> f64) -> (DMatrix<f64>, f64) {
        let terms = || (2..self.cl.len()).map(|ell| (ell, weight(ell), (2 * ell + 1) as f64));
        let moment = |power| terms().map(|(_, w, count)| w.powi(power) * count).sum::<f64>();
        let sum = terms().map(|(ell, weight, count)| &self.cl[ell] * (weight * count)).sum();
        (sum, self.share * moment(1).powi(2) / moment(2))
    }

    /// The fewest independent modes in any band's own Σ weight·(2ℓ + 1)·C_ℓ. They are fewer than
    /// [`BandSpectra::covariance`] counts, where a beam makes the power fall.
    pub fn effective_modes(&self, weight: impl Fn(usize) -> f64) -> f64 {
        let of_band = |band: usize| {
            let term = |ell: usize, power| (weight(ell) * self.cl[ell][(band, band)]).powi(power);
            let moment = |power| {
                (2..self.cl.len()).map(|ell| term(ell, power) * (2 * ell + 1) as f64).sum::<f64>()
            };
            self.share * moment(1).powi(2) / moment(2)
        };
        (0..self.cl[0].nrows()).map(of_band).fold(f64::INFINITY, f64::min)
    }

    /// Multiplies a band's power by `factor(ℓ)`.
    pub fn scale(&mut self, band: usize, factor: impl Fn(usize) -> f64) {
        for (ell, matrix) in self.cl.iter_mut().enumerate() {
            matrix.row_mut(band).scale_mut(factor(ell).sqrt());
            matrix.column_mut(band).scale_mut(factor(ell).sqrt());
        }
    }
}

/// The signal over noise λ of an eigenvector of a whitened covariance, unless noise could give its
/// eigenvalue. With γ dimensions for each mode, that is (1 + λ)(1 + γ/λ), and (1 + √γ)² at most
/// for noise alone (Baik and Silverstein 2006).
fn signal_to_noise(eigenvalue: f64, gamma: f64) -> Option<f64> {
    let half = 0.5 * (eigenvalue - 1.0 - gamma);
    (eigenvalue > MARGIN * (1.0 + gamma.sqrt()).powi(2))
        .then(|| half + (half * half - gamma).sqrt())
}

/// The matrix that takes the bands to their foregrounds, given their `covariance` over some number
/// of `modes`, and that of their `noise`. It needs no emission law and no spectrum of the CMB.
///
/// With the noise whitened, let u be the CMB's direction. Each eigenvector v of the covariance
/// across u that stands above the noise is a foreground, and is scaled to keep its power λ. Its
/// part along u, which the CMB hides, is a = cov(u, v)/λ. So the filter is Σ (v + a·u)·s·vᵀ, with
/// s² = λ over the eigenvalue. None if the noise's covariance is singular.
pub fn foreground_filter(
    covariance: &DMatrix<f64>,
    noise: &DMatrix<f64>,
    modes: f64,
) -> Option<DMatrix<f64>> {
    let bands = covariance.nrows();
    let root = noise.clone().cholesky()?.unpack();
    let whiten = root.solve_lower_triangular(&DMatrix::identity(bands, bands))?;
    let white = &whiten * covariance * whiten.transpose();
    let cmb = (&whiten * DVector::repeat(bands, 1.0)).normalize();
    let across = DMatrix::identity(bands, bands) - &cmb * cmb.transpose();
    let eigen = (&across * &white * &across).try_symmetric_eigen(f64::EPSILON, 10_000)?;
    let mut filter = DMatrix::zeros(bands, bands);
    for (&eigenvalue, vector) in eigen.eigenvalues.iter().zip(eigen.eigenvectors.column_iter()) {
        if let Some(power) = signal_to_noise(eigenvalue, bands as f64 / modes) {
            let vector = &across * vector;
            let spectrum = &vector + &cmb * (cmb.dot(&(&white * &vector)) / power);
            filter.ger((power / eigenvalue).sqrt(), &spectrum, &vector, 1.0);
        }
    }
    Some(root * filter * whiten)
}

/// Each band's noise variance, from the bands' disagreement. None if their covariance is singular.
///
/// It starts from the part of each band that the others cannot predict, 1/(C⁻¹)ᵢᵢ, which holds their
/// noise too. Each round takes the significant eigenvectors as the sky, and scales the noise so
/// that sky and noise together would leave as much unpredicted.
pub fn unshared_variance(covariance: &DMatrix<f64>, modes: f64) -> Option<DVector<f64>> {
    let bands = covariance.nrows();
    let unpredicted = |of: DMatrix<f64>| Some(of.cholesky()?.inverse().diagonal().map(f64::recip));
    let measured = unpredicted(covariance.clone())? * (modes / (modes - bands as f64)).max(1.0);
    let mut noise = measured.clone();
    for _round in 0..20 {
        let mut eigen = whitened(covariance, &noise)?;
        let mut sorted: Vec<f64> = eigen.eigenvalues.iter().copied().collect();
        sorted.sort_by(f64::total_cmp);
        // Two directions at least must be noise, or any noise would fit.
        let is_sky = |value: f64| {
            value > sorted[1] && signal_to_noise(value, bands as f64 / modes).is_some()
        };
        eigen.eigenvalues.apply(|value| *value = if is_sky(*value) { *value } else { 1.0 });
        noise = measured.component_div(&unpredicted(eigen.recompose())?);
    }
    Some(noise)
}

/// The noise power in a sum of bands with these `weights`, over what the variances of a `model` give it,
/// from the bands' disagreement. None unless that gives two equations or more for each band.
///
/// Let W be the whitened covariance, and P project out its significant eigenvectors. The bands' noise
/// levels a solve (P∘P)·a = diag(PWP), and have the covariance 2(P∘P)⁻¹/`modes`. The next eigenvector may
/// be a faint foreground, so the result lies halfway between those with it and without it.
pub fn noise_in_mix(
    covariance: &DMatrix<f64>,
    modes: f64,
    model: &DVector<f64>,
    weights: &[f64],
) -> Option<Measured> {
    let (bands, noise) = (covariance.nrows(), unshared_variance(covariance, modes)?);
    let eigen = whitened(covariance, &noise)?;
    let is_noise =
        |&at: &usize| signal_to_noise(eigen.eigenvalues[at], bands as f64 / modes).is_none();
    let mut quiet: Vec<_> = (0..bands).filter(is_noise).collect();
    quiet.sort_by(|&a, &b| eigen.eigenvalues[a].total_cmp(&eigen.eigenvalues[b]));
    if quiet.len() * quiet.len().saturating_sub(1) < 4 * bands {
        return None;
    }
    let squares = DVector::from_iterator(bands, weights.iter().map(|weight| weight * weight));
    let shares = squares.component_mul(&noise) / squares.dot(model);
    let estimate = |quiet: &[usize]| {
        let (mut projector, mut seen) = (DMatrix::zeros(bands, bands), DVector::zeros(bands));
        for &at in quiet {
            let vector = eigen.eigenvectors.column(at);
            projector.ger(1.0, &vector, &vector, 1.0);
            seen.axpy(eigen.eigenvalues[at], &vector.component_mul(&vector), 1.0);
        }
        let dual = projector.component_mul(&projector).cholesky()?.solve(&shares);
        Some((dual.dot(&seen), (2.0 * dual.dot(&shares) / modes).sqrt()))
    };
    let ((with, _), (without, error)) = (estimate(&quiet)?, estimate(&quiet[..quiet.len() - 1])?);
    Some(Measured { value: 0.5 * (with + without), error: error.hypot(0.5 * (with - without)) })
}

/// The eigenvectors of a covariance, in units of each band's `noise` variance.
fn whitened(covariance: &DMatrix<f64>, noise: &DVector<f64>) -> Option<SymmetricEigen<f64, Dyn>> {
    let rms = noise.map(f64::sqrt);
    covariance.component_div(&(&rms * rms.transpose())).try_symmetric_eigen(f64::EPSILON, 10_000)
}
