//! A zero level or a dipole left in T, which a mask would scatter into every bin.

use nalgebra::{Matrix4, Vector4};
use sky::mask::Mask;

/// The fit stands out if its variance is this many times that of the rest, over the sky fraction:
/// under a small mask, the sky's own large scales look like an offset and a slope.
const STANDS_OUT: f64 = 10.0;
/// Enough pixels to tell.
const SAMPLES: usize = 20_000;

/// Subtracts the monopole and dipole that fit `t` under the mask, if they stand out from the rest
/// of the sky. Returns their sizes in µK. `t` is in RING order.
pub fn remove_if_dominant(t: &mut [f32], mask: &Mask) -> Option<[f64; 2]> {
    let (_, ratio) = fit(t, mask, (t.len() / SAMPLES) | 1)?;
    if ratio < STANDS_OUT / mask.sky_fraction() {
        return None;
    }
    remove(t, mask)
}

/// The same whether or not they stand out.
pub fn remove(t: &mut [f32], mask: &Mask) -> Option<[f64; 2]> {
    let (fitted, _) = fit(t, mask, 1)?;
    for (pixel, value) in t.iter_mut().enumerate() {
        *value = (f64::from(*value) - fitted.dot(&basis(mask, pixel))) as f32;
    }
    Some([fitted[0], fitted.rows(1, 3).norm()])
}

/// The least-squares fit to every `stride`th pixel, and its variance over that of the residual.
fn fit(t: &[f32], mask: &Mask, stride: usize) -> Option<(Vector4<f64>, f64)> {
    let (mut normal, mut projection, mut total) = (Matrix4::zeros(), Vector4::zeros(), 0.0);
    let kept = |&pixel: &usize| mask.values()[pixel] > 0.0 && t[pixel].is_finite();
    for pixel in (0..t.len()).step_by(stride).filter(kept) {
        let (weight, value) = (f64::from(mask.values()[pixel]), f64::from(t[pixel]));
        let basis = basis(mask, pixel);
        normal += weight * basis * basis.transpose();
        projection += weight * value * basis;
        total += weight * value * value;
    }
    let fitted = normal.cholesky()?.solve(&projection);
    let explained = fitted.dot(&projection);
    Some((fitted, explained / (total - explained).max(f64::MIN_POSITIVE)))
}

fn basis(mask: &Mask, pixel: usize) -> Vector4<f64> {
    let [x, y, z] = mask.grid().vector(pixel);
    Vector4::new(1.0, x, y, z)
}
