//! The smoothing that comes from averaging the sky over HEALPix pixels.
//!
//! A pixel is close to a parallelogram. One with sides a and b passes the power of a wave k by
//! sinc²(k·a/2)·sinc²(k·b/2). The mean over pixels and directions is a power series in |k|/nside.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};
use std::sync::LazyLock;

use super::Spin;
use crate::Nside;

const TERMS: usize = 40;
/// The series is accurate up to this many times nside, far beyond what a map can hold.
const REACH: f64 = 8.0;

/// The pixel window w_ℓ for ℓ = 0 to `lmax`: an amplitude, like a beam's. It is zero above 8·nside.
pub fn pixel_window(nside: Nside, lmax: usize, spin: Spin) -> Vec<f64> {
    static SERIES: LazyLock<[f64; TERMS]> = LazyLock::new(series);
    let window = |ell: usize| {
        let wave_squared = (ell * (ell + 1)).saturating_sub(spin.value().pow(2)) as f64;
        let x = wave_squared / nside.get().pow(2) as f64;
        if x > REACH * REACH {
            return 0.0;
        }
        SERIES.iter().rfold(0.0, |sum, term| sum * x + term).sqrt()
    };
    (0..=lmax).map(window).collect()
}

/// The coefficients of w² in powers of (k/nside)².
fn series() -> [f64; TERMS] {
    const DIRECTIONS: usize = 12;
    let mut series = [0.0; TERMS];
    for (share, sides) in pixel_shapes() {
        for fraction in midpoints(DIRECTIONS) {
            let (sin, cos) = libm::sincos(PI * fraction);
            let [a, b] = sides.map(|[east, south]| sinc_squared(east * cos + south * sin));
            for (power, a) in a.iter().enumerate() {
                for (term, b) in series[power..].iter_mut().zip(&b) {
                    *term += share * a * b;
                }
            }
        }
    }
    series.map(|term| term / series[0])
}

/// sinc²(k·length/2) in powers of k².
fn sinc_squared(length: f64) -> [f64; TERMS] {
    let mut terms = [1.0; TERMS];
    for j in 1..TERMS {
        terms[j] = -terms[j - 1] * length * length / ((2 * j + 1) * (2 * j + 2)) as f64;
    }
    terms
}

/// Samples of the sky: the share that each stands for, and nside times its pixels' two sides.
fn pixel_shapes() -> impl Iterator<Item = (f64, [[f64; 2]; 2])> {
    const STEPS: usize = 16;
    let belt = midpoints(STEPS).map(|height| {
        let z = 2.0 / 3.0 * height;
        let sin = (1.0 - z * z).sqrt();
        let (east, south) = (FRAC_PI_4 * sin, 2.0 / (3.0 * sin));
        (2.0 / 3.0, [[east, south], [-east, south]])
    });
    // In a cap, the shear depends on how far across its face a pixel lies.
    let caps = midpoints(STEPS).flat_map(|area| {
        let stretch = ((2.0 - area / 3.0) / 3.0).sqrt();
        let (east, south) = (FRAC_PI_2 * stretch, 2.0 / (3.0 * stretch));
        midpoints(STEPS).map(move |across| {
            (1.0 / (3 * STEPS) as f64, [[east * (1.0 - across), south], [-east * across, south]])
        })
    });
    belt.chain(caps)
}

fn midpoints(count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |index| (index as f64 + 0.5) / count as f64)
}
