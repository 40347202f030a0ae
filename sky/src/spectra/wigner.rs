//! Wigner's d functions on Gauss-Legendre nodes, which stand in for sums of 3j symbols.

use std::f64::consts::PI;

/// The indices of a function d^ℓ_{mn}(θ).
#[derive(Clone, Copy, Debug)]
pub(super) enum Wigner {
    D00,
    D20,
    D22,
    D2Minus2,
}

impl Wigner {
    /// Calls `visit(ℓ, values)` for each ℓ up to `lmax` at which the function exists.
    pub fn sweep(self, cosines: &[f64], lmax: usize, mut visit: impl FnMut(usize, &[f64])) {
        let (m, n, first): (f64, f64, fn(f64) -> f64) = match self {
            Self::D00 => (0.0, 0.0, |_| 1.0),
            Self::D20 => (2.0, 0.0, |x| 0.375f64.sqrt() * (1.0 - x * x)),
            Self::D22 => (2.0, 2.0, |x| (1.0 + x) * (1.0 + x) / 4.0),
            Self::D2Minus2 => (2.0, -2.0, |x| (1.0 - x) * (1.0 - x) / 4.0),
        };
        let step = |l: f64| ((l * l - m * m) * (l * l - n * n)).sqrt() / l.max(1.0);
        let mut current: Vec<f64> = cosines.iter().map(|&x| first(x)).collect();
        let mut previous = vec![0.0; cosines.len()];
        for ell in m as usize..=lmax {
            visit(ell, &current);
            let l = ell as f64;
            let (gain, decay) = ((2.0 * l + 1.0) / step(l + 1.0), step(l) / step(l + 1.0));
            let shift = m * n / (l * (l + 1.0)).max(1.0);
            for ((previous, current), x) in previous.iter_mut().zip(&current).zip(cosines) {
                *previous = gain * (x - shift) * current - decay * *previous;
            }
            std::mem::swap(&mut previous, &mut current);
        }
    }
}

/// Nodes and weights that integrate polynomials below degree 2·`count` over −1 to 1.
pub(super) fn gauss_legendre(count: usize) -> (Vec<f64>, Vec<f64>) {
    let n = count as f64;
    let guess = |k: usize| (1.0 - 0.125 / (n * n)) * (PI * (k as f64 + 0.75) / (n + 0.5)).cos();
    let mut nodes: Vec<f64> = (0..count).map(guess).collect();
    let mut weights = vec![0.0; count];
    // Three steps of Newton's method reach rounding; the fourth gives the weights there.
    for _ in 0..4 {
        let mut last = Vec::new();
        Wigner::D00.sweep(&nodes, count, |ell, values| {
            if ell + 1 >= count {
                last.push(values.to_vec());
            }
        });
        for (k, (x, weight)) in nodes.iter_mut().zip(&mut weights).enumerate() {
            let sin_squared = (1.0 - *x) * (1.0 + *x);
            let slope = n * (last[0][k] - *x * last[1][k]) / sin_squared;
            *weight = 2.0 / (sin_squared * slope * slope);
            *x -= last[1][k] / slope;
        }
    }
    (nodes, weights)
}
