//! Linear combinations of bands. Nothing here multiplies two large matrices, which would fuse
//! operations on some processors, so weights have the same bits everywhere.

use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

use super::Observable;

/// The share of the sky on which weights are fitted. A smaller one leaves fewer modes and fainter
/// foregrounds to fit, so that chance correlations with the CMB grow.
const QUIET_SHARE: f64 = 0.9;

/// The weights W = C⁻¹A(AᵀC⁻¹A)⁻¹, `[band, component]`, for the mixing matrix A and the covariance
/// C. Of all weights that pass one component at gain 1 and cancel the others, they leave the least
/// variance. None if the bands cannot tell the components apart.
pub fn unmixing(mixing: &DMatrix<f64>, covariance: &DMatrix<f64>) -> Option<DMatrix<f64>> {
    // With C = LLᵀ and L⁻¹A = QR, W = L⁻ᵀ(R⁻¹Qᵀ)ᵀ.
    let root = cholesky(covariance).filter(|_| mixing.nrows() >= mixing.ncols())?.unpack();
    let (q, r) = root.solve_lower_triangular(mixing)?.qr().unpack();
    let independent = (0..r.ncols()).all(|at| r[(at, at)].abs() > 1e-10 * r.column(at).norm());
    let inverse = r.solve_upper_triangular(&q.transpose()).filter(|_| independent)?;
    root.tr_solve_lower_triangular(&inverse.transpose())
}

/// With a ridge, since bands without noise have a singular covariance.
fn cholesky(covariance: &DMatrix<f64>) -> Option<Cholesky<f64, Dyn>> {
    let mut covariance = covariance.clone();
    covariance.set_diagonal(&(covariance.diagonal() * (1.0 + 1e-10)));
    covariance.cholesky()
}

/// The bands' covariance over the nine tenths of `samples`, `[band, pixel]`, where foregrounds
/// are faintest. The Galactic plane would otherwise set the weights for all the sky.
///
/// Faintness is the Mahalanobis distance of a pixel's spectrum from a flat one. The CMB does not
/// change that, so the choice cannot bias it. T is taken about its mean, and Q and U about zero.
pub fn quiet_covariance(samples: &DMatrix<f64>, observable: Observable) -> DMatrix<f64> {
    let bands = samples.nrows();
    let moments = |kept: &[usize]| {
        let (share, mut mean) = (1.0 / kept.len() as f64, DVector::zeros(bands));
        if observable == Observable::Temperature {
            kept.iter().for_each(|&at| mean.axpy(share, &samples.column(at), 1.0));
        }
        let (mut covariance, mut centred) = (DMatrix::zeros(bands, bands), mean.clone());
        for &at in kept {
            samples.column(at).sub_to(&mean, &mut centred);
            covariance.ger(share, &centred, &centred, 1.0);
        }
        (mean, covariance)
    };
    let all: Vec<_> = (0..samples.ncols()).collect();
    let (mean, covariance) = moments(&all);
    let Some(root) = cholesky(&covariance).map(Cholesky::unpack) else { return covariance };
    let (mut flat, mut white) = (DVector::repeat(bands, 1.0), mean.clone());
    root.solve_lower_triangular_mut(&mut flat);
    let flat = flat.normalize();
    let distance = |&at: &usize| {
        samples.column(at).sub_to(&mean, &mut white);
        root.solve_lower_triangular_mut(&mut white);
        white.axpy(-flat.dot(&white), &flat, 1.0);
        white.norm_squared()
    };
    let distances: Vec<_> = all.iter().map(distance).collect();
    let rank = (QUIET_SHARE * all.len() as f64) as usize;
    let limit = *distances.clone().select_nth_unstable_by(rank, f64::total_cmp).1;
    moments(&all.iter().copied().filter(|&at| distances[at] <= limit).collect::<Vec<_>>()).1
}
