//! The Fourier half of a transform: between the pixels of a ring and its orders m.

use std::f64::consts::PI;
use std::sync::{Arc, OnceLock};

use rustfft::{Fft, FftPlanner};

use super::Complex;
use super::legendre::Parts;
use crate::Nside;
use crate::healpix::Ring;

/// A northern ring and its mirror image, which share their Legendre functions up to a sign.
#[derive(Clone, Copy, Debug)]
pub(super) struct RingPair {
    pub cos: f64,
    pub sin: f64,
    /// Pixels in each of the two rings.
    pub len: usize,
    /// First pixel of the northern ring.
    pub north: usize,
    /// First pixel of the southern ring. The equator has none.
    pub south: Option<usize>,
    /// Whether the first pixel lies half a step east of longitude zero.
    shifted: bool,
}

impl RingPair {
    /// The 2·nside pairs, from the poles to the equator.
    pub fn all(nside: Nside) -> Vec<Self> {
        let pair = |ring: Ring| Self {
            cos: ring.cos_theta,
            sin: ring.sin_theta,
            len: ring.len,
            north: ring.start,
            south: Some(nside.pixels() - ring.pixels().end).filter(|&south| south != ring.start),
            shifted: ring.shifted,
        };
        nside.rings().take(2 * nside.get()).map(pair).collect()
    }

    /// The highest order at which a harmonic up to `lmax` is above rounding on this ring.
    pub fn mmax(&self, lmax: usize) -> usize {
        // Past the turning point the functions die off like an Airy function of this width.
        let turning_point = lmax as f64 * self.sin;
        lmax.min((turning_point + 12.0 * turning_point.cbrt() + 8.0) as usize)
    }

    /// `scale`·exp(imφ₀) for m = 0, 1, 2, ..., where φ₀ is the longitude of the first pixel.
    fn phases(&self, scale: f64, count: usize, phases: &mut Vec<Complex>) {
        const RUN: usize = 32;
        phases.clear();
        if !self.shifted {
            return phases.resize(count, scale.into());
        }
        let turn = |m: usize| Complex::cis(PI * m as f64 / self.len as f64);
        let fine: [Complex; RUN] = std::array::from_fn(turn);
        for start in (0..count).step_by(RUN) {
            let coarse = turn(start) * scale;
            phases.extend(fine.iter().map(|step| coarse * step));
        }
    }
}

/// One thread's buffers. Both rings of a pair go through one complex transform: their sum as its
/// real part and their difference as its imaginary part.
#[derive(Default)]
pub(super) struct RingFft {
    pub north: Vec<f64>,
    pub south: Vec<f64>,
    packed: Vec<Complex>,
    scratch: Vec<Complex>,
    phases: Vec<Complex>,
}

impl RingFft {
    /// From the pixels in `north` and `south` to `orders`, times `scale`.
    pub fn analyze(&mut self, pair: &RingPair, scale: f64, orders: &mut [Parts]) {
        let pixels = self.north.iter().zip(&self.south);
        self.packed.clear();
        self.packed.extend(pixels.map(|(n, s)| Complex::new(n + s, (n - s) * pair.cos)));
        self.transform();
        pair.phases(0.5 * scale, orders.len(), &mut self.phases);
        for ((parts, phase), (up, down)) in orders.iter_mut().zip(&self.phases).zip(aliases(pair)) {
            let (up, down) = (self.packed[up], self.packed[down].conj());
            let (even, odd) = ((up + down) * phase.conj(), (up - down) * phase.conj());
            *parts = [even.re, even.im, odd.im, -odd.re];
        }
    }

    /// From `orders`, times `scale`, to the northern and southern pixel at each longitude.
    pub fn synthesize(
        &mut self,
        pair: &RingPair,
        scale: f64,
        orders: &[Parts],
    ) -> impl Iterator<Item = (f64, f64)> + Clone {
        self.packed.clear();
        self.packed.resize(pair.len, Complex::ZERO);
        pair.phases(scale, orders.len(), &mut self.phases);
        // Order zero is its own conjugate, and would count twice.
        self.phases[0] *= 0.5;
        for ((parts, phase), (up, down)) in orders.iter().zip(&self.phases).zip(aliases(pair)) {
            let even = Complex::new(parts[0], parts[1]) * phase;
            let odd = Complex::new(parts[2], parts[3]) * phase;
            self.packed[down] += Complex::new(even.re - odd.im, even.im + odd.re);
            self.packed[up] += Complex::new(even.re + odd.im, odd.re - even.im);
        }
        self.transform();
        let cos = pair.cos;
        self.packed.iter().map(move |value| (value.re + cos * value.im, value.re - cos * value.im))
    }

    fn transform(&mut self) {
        let plan = plan(self.packed.len());
        self.scratch.resize(plan.get_inplace_scratch_len(), Complex::ZERO);
        plan.process_with_scratch(&mut self.packed, &mut self.scratch);
    }
}

/// The Fourier bins of +m and −m, for m = 0, 1, 2, ...
fn aliases(pair: &RingPair) -> impl Iterator<Item = (usize, usize)> {
    let len = pair.len;
    (0..len).cycle().map(move |up| (up, if up == 0 { 0 } else { len - up }))
}

/// The forward transform of a ring. Plans are kept for the rings of nside 1024 and for equatorial
/// ones; keeping those of larger polar caps would hold hundreds of megabytes.
fn plan(len: usize) -> Arc<dyn Fft<f64>> {
    const KEPT: usize = 1024;
    static PLANS: [OnceLock<Arc<dyn Fft<f64>>>; KEPT + 64] = [const { OnceLock::new() }; KEPT + 64];
    // A shared planner builds on what it planned before, which would tie rounding to thread timing.
    let fresh = || FftPlanner::new().plan_fft_forward(len);
    match len / 4 {
        quarter @ ..KEPT => PLANS[quarter].get_or_init(fresh).clone(),
        _ if len.is_power_of_two() => PLANS[KEPT + len.ilog2() as usize].get_or_init(fresh).clone(),
        _ => fresh(),
    }
}
