//! The monopole and dipole of T under a mask, which would scatter them into every multipole.

use nalgebra::{Cholesky, Matrix4, U4, Vector4};
use rayon::prelude::*;

use super::Mask;

/// Pixels that one task sums. It is fixed, so that the result does not depend on the threads.
const CHUNK: usize = 1 << 14;

/// T(n̂) = monopole + dipole · n̂, in the unit and frame of the map.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dipole {
    /// The constant.
    pub monopole: f64,
    /// The x, y and z components.
    pub dipole: [f64; 3],
}

impl Dipole {
    fn of(terms: Vector4<f64>) -> Self {
        Self { monopole: terms[0], dipole: [terms[1], terms[2], terms[3]] }
    }

    /// The value towards a unit vector.
    pub fn at(&self, [x, y, z]: [f64; 3]) -> f64 {
        self.monopole + self.dipole[0] * x + self.dipole[1] * y + self.dipole[2] * z
    }

    /// The dipole's length.
    pub fn amplitude(&self) -> f64 {
        self.dipole.iter().map(|part| part * part).sum::<f64>().sqrt()
    }
}

impl Mask {
    /// The fit that minimizes Σ w²·(T − monopole − dipole · n̂)², as NaMaster's deprojection does.
    /// `t` is in RING order on the mask's grid, and its missing pixels are left out.
    pub fn fit_dipole(&self, t: &[f32]) -> Dipole {
        let (normal, projection) = self.normal_equations(t);
        Dipole::of(normal.map_or(Vector4::zeros(), |normal| normal.solve(&projection)))
    }

    /// Four combinations fᵢ of the monopole and the dipole with ∫ w²·fᵢ·fⱼ dΩ = δᵢⱼ.
    pub(crate) fn orthonormal_dipoles(&self) -> [Dipole; 4] {
        let (normal, _) = self.normal_equations(&self.values);
        let rows =
            normal.and_then(|normal| normal.l().solve_lower_triangular(&Matrix4::identity()));
        let rows = rows.unwrap_or_default() / self.grid.nside().pixel_area().sqrt();
        [0, 1, 2, 3].map(|row| Dipole::of(rows.row(row).transpose()))
    }

    fn normal_equations(&self, t: &[f32]) -> (Option<Cholesky<f64, U4>>, Vector4<f64>) {
        let sums = |(chunk, t): (usize, &[f32])| {
            let (mut normal, mut projection) = (Matrix4::zeros(), Vector4::zeros());
            for (pixel, &value) in (chunk * CHUNK..).zip(t).filter(|(_, t)| t.is_finite()) {
                let weight = f64::from(self.values[pixel]);
                if weight > 0.0 {
                    let [x, y, z] = self.grid.vector(pixel);
                    let template = weight * Vector4::new(1.0, x, y, z);
                    normal += template * template.transpose();
                    projection += weight * f64::from(value) * template;
                }
            }
            (normal, projection)
        };
        let chunks: Vec<_> = t.par_chunks(CHUNK).enumerate().map(sums).collect();
        let normal: Matrix4<f64> = chunks.iter().map(|sums| sums.0).sum();
        let projection: Vector4<f64> = chunks.iter().map(|sums| sums.1).sum();
        // The ridge settles what a tiny patch, or a single ring, cannot tell apart.
        let ridge = Matrix4::identity() * (1e-14 * normal.trace());
        ((normal + ridge).cholesky(), projection)
    }

    /// Subtracts [`Mask::fit_dipole`] from every pixel of `t`, and returns it.
    pub fn remove_dipole(&self, t: &mut [f32]) -> Dipole {
        let fit = self.fit_dipole(t);
        t.par_iter_mut().enumerate().with_min_len(CHUNK).for_each(|(pixel, value)| {
            *value = (f64::from(*value) - fit.at(self.grid.vector(pixel))) as f32;
        });
        fit
    }
}
