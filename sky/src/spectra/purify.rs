//! B modes free of the E modes that a mask leaks into them (Smith 2006; Grain et al. 2009).

use crate::harmonics::{Alm, Source, Spin, Transform};

/// A mask's first and second derivatives, as maps of spin 1 and spin 2.
pub(super) struct Purifier {
    first: [Vec<f32>; 2],
    second: [Vec<f32>; 2],
}

/// √((ℓ+2)(ℓ−1)), the factor between the harmonics of spin 1 and spin 2.
fn second_step(ell: usize) -> f64 {
    (((ell + 2) * ell.saturating_sub(1)) as f64).sqrt()
}

/// √(ℓ(ℓ+1)), the factor between the harmonics of spin 0 and spin 1.
fn first_step(ell: usize) -> f64 {
    ((ell * (ell + 1)) as f64).sqrt()
}

/// √((ℓ+2)!/(ℓ−2)!), the factor between the harmonics of spin 0 and spin 2.
pub(super) fn raising(ell: usize) -> f64 {
    first_step(ell) * second_step(ell)
}

impl Purifier {
    /// From the mask's coefficients, and the transform that gave them.
    pub fn new(transform: &Transform, mut mask: Alm) -> Self {
        let none = Alm::zeros(0);
        mask.filter(|ell| -first_step(ell));
        let first = transform.synthesize_spin(Spin::One, &mask, &none);
        mask.filter(|ell| -second_step(ell));
        Self { first, second: transform.synthesize_spin(Spin::Two, &mask, &none) }
    }

    /// Adds to `b`, the B modes of the masked maps, the two terms that cancel the leak.
    pub fn correct(
        &self,
        transform: &Transform,
        maps: [&[f32]; 2],
        iterations: usize,
        b: &mut Alm,
    ) {
        let inverse = |factor: f64| if factor > 0.0 { 1.0 / factor } else { 0.0 };
        let parts: [Source; 2] = [&product(&self.first, maps, 0), &product(&self.first, maps, 1)];
        let [_, vector] = transform.analyze_spin_from(Spin::One, parts, iterations);
        b.add_filtered(&vector, |ell| 2.0 * inverse(second_step(ell)));
        let scalar = transform.analyze_from(&product(&self.second, maps, 1), iterations);
        b.add_filtered(&scalar, |ell| inverse(raising(ell)));
    }
}

/// The real (0) or imaginary (1) `part` of Q + iU times the conjugate of a derivative.
fn product(
    derivative: &[Vec<f32>; 2],
    maps: [&[f32]; 2],
    part: usize,
) -> impl Fn(usize, &mut [f64]) + Sync {
    move |start, run| {
        for (value, pixel) in run.iter_mut().zip(start..) {
            let [re, im] = derivative.each_ref().map(|plane| f64::from(plane[pixel]));
            let [q, u] = maps.map(|plane| f64::from(plane[pixel]));
            let [q, u] = [q, u].map(|value| if value.is_finite() { value } else { 0.0 });
            *value = if part == 0 { re * q + im * u } else { re * u - im * q };
        }
    }
}
