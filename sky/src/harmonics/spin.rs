//! Fields with spin, as pairs of scalar fields.
//!
//! Write the harmonics of spin ±s as (W ± X)·exp(imφ). Then sin^s θ times W or X is a sum of the
//! scalar functions λ_{ℓ−s} to λ_{ℓ+s}, exactly. So a transform with spin is two scalar transforms
//! of the maps over sin^s θ and a banded product, at half the arithmetic of a recurrence with spin.

use super::Complex;

/// How a field turns with its basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spin {
    /// A scalar, such as temperature.
    Zero,
    /// A vector, such as a gradient.
    One,
    /// Linear polarization.
    Two,
}

impl Spin {
    /// The spin as a number.
    pub fn value(self) -> usize {
        self as usize
    }
}

/// The weights of λ_{ℓ−2} to λ_{ℓ+2} in sin^s θ·W and in sin^s θ·X.
struct Stencil {
    w: [f64; 5],
    x: [f64; 5],
}

impl Stencil {
    /// `epsilons` starts at ℓ = m.
    #[inline(always)]
    fn new(spin: Spin, ell: usize, m: usize, epsilons: &[f64]) -> Self {
        let j = ell - m;
        let below = epsilons[j.saturating_sub(1)];
        let [here, above, top] = [epsilons[j], epsilons[j + 1], epsilons[j + 2]];
        let (l, m) = (ell as f64, m as f64);
        match spin {
            Spin::Zero => Self { w: [0.0, 0.0, 1.0, 0.0, 0.0], x: [0.0; 5] },
            Spin::One => {
                let norm = 1.0 / (l * (l + 1.0)).sqrt();
                Self {
                    w: [0.0, norm * (l + 1.0) * here, 0.0, -norm * l * above, 0.0],
                    x: [0.0, 0.0, norm * m, 0.0, 0.0],
                }
            }
            Spin::Two => {
                let (falling, rising) = (l * (l - 1.0), (l + 1.0) * (l + 2.0));
                let norm = 1.0 / (falling * rising).sqrt();
                let centre =
                    2.0 * m * m - l * (l + 1.0) + falling * above * above + rising * here * here;
                let w = [rising * here * below, 0.0, centre, 0.0, falling * above * top];
                let x = [0.0, (l + 2.0) * here, 0.0, (1.0 - l) * above, 0.0];
                Self { w: w.map(|w| norm * w), x: x.map(|x| 2.0 * m * norm * x) }
            }
        }
    }
}

fn times_i(value: Complex) -> Complex {
    Complex::new(-value.im, value.re)
}

/// From the E and B of order `m` to the scalar coefficients of sin^s θ·Q and sin^s θ·U, by
/// Q ± iU = −Σ (E ± iB)(W ± X). All rows start at ℓ = m.
pub(super) fn to_scalars(
    spin: Spin,
    m: usize,
    epsilons: &[f64],
    [e, b]: [&[Complex]; 2],
) -> [Vec<Complex>; 2] {
    let count = e.len().max(b.len());
    let [mut q, mut u] = [(); 2].map(|()| vec![Complex::ZERO; count + 4]);
    for j in spin.value().saturating_sub(m)..count {
        let Stencil { w, x } = Stencil::new(spin, m + j, m, epsilons);
        let [e, b] = [e, b].map(|row| row.get(j).copied().unwrap_or_default());
        let (q, u) = (&mut q[j..j + 5], &mut u[j..j + 5]);
        for tap in 0..5 {
            q[tap] -= e * w[tap] + times_i(b) * x[tap];
            u[tap] -= b * w[tap] - times_i(e) * x[tap];
        }
    }
    [q, u].map(|mut row| {
        row.drain(..2);
        row
    })
}

/// The adjoint of [`to_scalars`].
pub(super) fn from_scalars(
    spin: Spin,
    m: usize,
    epsilons: &[f64],
    scalars: [Vec<Complex>; 2],
    [e, b]: [&mut [Complex]; 2],
) {
    let [q, u] = scalars.map(|row| [&[Complex::ZERO; 2], row.as_slice()].concat());
    for j in spin.value().saturating_sub(m)..e.len() {
        let Stencil { w, x } = Stencil::new(spin, m + j, m, epsilons);
        let (q, u) = (&q[j..j + 5], &u[j..j + 5]);
        let dot = |row: &[Complex], weights: [f64; 5]| -> Complex {
            row.iter().zip(weights).map(|(value, weight)| value * weight).sum()
        };
        e[j] = -dot(q, w) - times_i(dot(u, x));
        b[j] = -dot(u, w) + times_i(dot(q, x));
    }
}
