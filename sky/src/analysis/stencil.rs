//! Q + iU at a point between the centres of pixels, precisely enough to subtract a bright source.

use nalgebra::{SMatrix, SVector, Vector3};

use crate::Grid;
use crate::harmonics::Complex;

/// The polynomial's degree, and its number of terms.
const DEGREE: i32 = 4;
const TERMS: usize = 15;
/// The pixels within this many pixel sizes are fitted, with Gaussian weights of this width.
const REACH: f64 = 3.0;
const WIDTH: f64 = 0.8;

/// A direction, with the two axes across it that Q and U refer to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tangent {
    pub centre: Vector3<f64>,
    axes: [Vector3<f64>; 2],
}

impl Tangent {
    /// A pixel's centre, with the axes south and east.
    pub fn of(grid: Grid, pixel: usize) -> Self {
        let centre = Vector3::from(grid.vector(pixel));
        Self::new(centre, Vector3::z().cross(&centre))
    }

    fn new(centre: Vector3<f64>, east: Vector3<f64>) -> Self {
        let south = east.cross(&centre).normalize();
        Self { centre, axes: [south, centre.cross(&south)] }
    }

    /// The direction at a small offset along the axes, in radians.
    pub fn towards(&self, [x, y]: [f64; 2]) -> Vector3<f64> {
        (self.centre + self.axes[0] * x + self.axes[1] * y).normalize()
    }

    /// The same with the axes carried along, so that Q and U keep their values even beside a pole.
    pub fn moved(&self, offset: [f64; 2]) -> Self {
        Self::new(self.towards(offset), self.axes[1])
    }

    /// e^(2iψ), which takes Q + iU from the axes of a `near` direction to these.
    fn turn_from(&self, near: &Self) -> Complex {
        let dot = |own: usize, other: usize| self.axes[own].dot(&near.axes[other]);
        let turn = Complex::new(dot(0, 0) + dot(1, 1), dot(1, 0) - dot(0, 1));
        turn * turn / turn.norm_sqr()
    }
}

/// The weights of a polynomial that is fitted to the pixels around a point.
pub(super) struct Stencil {
    /// Each pixel, with its weight in the value and in the slopes along the two axes.
    weights: Vec<(usize, [Complex; 3])>,
}

impl Stencil {
    pub fn new(grid: Grid, at: &Tangent) -> Self {
        let (size, last) = (grid.nside().pixel_size(), 2 * REACH as i32);
        let steps = || (-last..=last).map(|step| 0.5 * f64::from(step));
        let offsets = steps().flat_map(|x| steps().map(move |y| [x, y]));
        let mut pixels: Vec<_> = (offsets.filter(|[x, y]| x.hypot(*y) <= REACH))
            .map(|offset| grid.pixel_towards(at.towards(offset.map(|v| v * size)).into()))
            .collect();
        pixels.sort_unstable();
        pixels.dedup();
        let mut normal = SMatrix::<f64, TERMS, TERMS>::zeros();
        let row = |pixel: usize| {
            let own = Tangent::of(grid, pixel);
            let [x, y] = at.axes.map(|axis| axis.dot(&own.centre) / size);
            let of_degree = |all| (0..=all).map(move |of_y| x.powi(all - of_y) * y.powi(of_y));
            let terms = SVector::<f64, TERMS>::from_iterator((0..=DEGREE).flat_map(of_degree));
            let weight = libm::exp(-0.5 * (x * x + y * y) / (WIDTH * WIDTH));
            normal.ger(weight, &terms, &terms, 1.0);
            (pixel, terms * weight, at.turn_from(&own))
        };
        let rows: Vec<_> = pixels.into_iter().map(row).collect();
        let normal = normal.cholesky().expect("a disc of three pixels' radius fixes every term");
        let weights = rows.into_iter().map(|(pixel, terms, turn)| {
            let shares = normal.solve(&terms);
            (pixel, [shares[0], shares[1] / size, shares[2] / size].map(|share| turn * share))
        });
        Self { weights: weights.collect() }
    }

    /// Q + iU at the point, and its change per radian along each axis.
    pub fn read(&self, [q, u]: &[Vec<f32>; 2]) -> [Complex; 3] {
        let value = |pixel: usize| Complex::new(q[pixel].into(), u[pixel].into());
        [0, 1, 2].map(|term| self.weights.iter().map(|(pixel, w)| w[term] * value(*pixel)).sum())
    }

    /// Adds values to the pixels that have the harmonics of one pixel of `value` at the point.
    pub fn spread(&self, value: Complex, [q, u]: &mut [Vec<f32>; 2]) {
        for &(pixel, [weight, ..]) in &self.weights {
            let share = weight.conj() * value;
            q[pixel] += share.re as f32;
            u[pixel] += share.im as f32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Nside;
    use crate::harmonics::{Alm, Transform};
    use crate::simulate::Stream;

    /// The field is white up to ℓ = nside, the most that a search for sources asks. With
    /// q = (ℓ·size·WIDTH)²/2, the fit keeps e^−q·(1 + q + q²/2) of a wave and e^−q·(1 + q) of its slope.
    /// At that ℓ it loses 0.5% and 4.5%, and no pixel is expected past three times those.
    #[test]
    fn values_and_slopes_between_pixels_are_those_of_a_finer_map_even_at_the_poles() {
        let [coarse, fine] = [32, 256].map(|nside| Grid::ring(Nside::new(nside).unwrap()));
        let mut stream = Stream::new(1, 0, "field");
        let [e, b] = [(); 2].map(|()| Alm::gaussian(&[1.0; 33], &mut stream));
        let [few, many] = [coarse, fine]
            .map(|grid| Transform::new(grid.nside(), 32).synthesize_polarization(&e, &b));
        // Q + iU has the variance 2·Σ(2ℓ + 1)/4π, and each slope ℓ²/4 times that.
        let rms = 33.0 / std::f64::consts::TAU.sqrt();
        for pixel in (0..40).chain((0..fine.pixels()).step_by(997)).chain([fine.pixels() - 1]) {
            let at = Tangent::of(fine, pixel);
            let [value, slope, _] = Stencil::new(coarse, &at).read(&few);
            let truth = Complex::new(many[0][pixel].into(), many[1][pixel].into());
            assert!((value - truth).norm() < 0.015 * rms, "{pixel}: {value} {truth}");
            let beside = Stencil::new(fine, &at.moved([1e-4, 0.0])).read(&many)[0];
            assert!((slope - (beside - truth) / 1e-4).norm() < 0.135 * 16.0 * rms, "{pixel}");
        }
    }
}
