//! Fourier transforms of four sequences at once, of any length.
//!
//! FFT libraries choose their algorithm by processor and take their sines from the C library. This
//! one uses sums, products and `libm` in one order, so every processor gives the same bits.

use std::array::from_fn;
use std::f64::consts::PI;
use std::ops::{Add, Mul, Sub};

use super::Complex;

/// Four complex numbers, which operators take one by one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub(super) struct Quad {
    pub re: [f64; 4],
    pub im: [f64; 4],
}

impl Quad {
    #[inline(always)]
    pub fn new(values: [Complex; 4]) -> Self {
        Self { re: from_fn(|at| values[at].re), im: from_fn(|at| values[at].im) }
    }

    #[inline(always)]
    pub fn splat(value: Complex) -> Self {
        Self { re: [value.re; 4], im: [value.im; 4] }
    }

    #[inline(always)]
    pub fn conj(self) -> Self {
        Self { re: self.re, im: from_fn(|at| -self.im[at]) }
    }

    #[inline(always)]
    pub fn sum(self) -> Complex {
        let sum = |[a, b, c, d]: [f64; 4]| (a + c) + (b + d);
        Complex::new(sum(self.re), sum(self.im))
    }
}

impl Add for Quad {
    type Output = Self;

    #[inline(always)]
    fn add(self, Self { re, im }: Self) -> Self {
        Self { re: from_fn(|at| self.re[at] + re[at]), im: from_fn(|at| self.im[at] + im[at]) }
    }
}

impl Sub for Quad {
    type Output = Self;

    #[inline(always)]
    fn sub(self, Self { re, im }: Self) -> Self {
        Self { re: from_fn(|at| self.re[at] - re[at]), im: from_fn(|at| self.im[at] - im[at]) }
    }
}

impl Mul for Quad {
    type Output = Self;

    #[inline(always)]
    fn mul(self, Self { re, im }: Self) -> Self {
        Self {
            re: from_fn(|at| self.re[at] * re[at] - self.im[at] * im[at]),
            im: from_fn(|at| self.re[at] * im[at] + self.im[at] * re[at]),
        }
    }
}

/// exp(−iπ·`half_turns`).
pub(super) fn clockwise(half_turns: f64) -> Complex {
    let (sin, cos) = libm::sincos(PI * half_turns);
    Complex::new(cos, -sin)
}

/// Visits `items` one by one. Left alone, the compiler would vectorize across quads, which takes
/// more shuffles than arithmetic; this makes it vectorize within each.
#[inline(always)]
pub(super) fn one_by_one<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    items.inspect(|_| std::hint::black_box(()))
}

/// Transforms up to some length.
pub(super) struct Fft {
    /// The roots of unity in bit-reversed order, which is the same for every length.
    roots: Vec<Complex>,
}

/// One thread's buffers for lengths that are no power of two.
#[derive(Default)]
pub(super) struct Scratch {
    chirp: Vec<Complex>,
    kernel: Vec<Quad>,
}

impl Fft {
    pub fn new(longest: usize) -> Self {
        let root = |at: u32| clockwise(f64::from(at.reverse_bits()) / (1u64 << 32) as f64);
        Self { roots: (0..longest.next_power_of_two() as u32).map(root).collect() }
    }

    /// Replaces x_j by Σ_j x_j·exp(−2πi·jm/n).
    #[inline(always)]
    pub fn forward(&self, data: &mut Vec<Quad>, scratch: &mut Scratch) {
        let len = data.len();
        if !len.is_power_of_two() {
            return self.by_convolution(data, scratch);
        }
        self.radix4_passes(data);
        for at in 1..len {
            let reversed = at.reverse_bits() >> (usize::BITS - len.ilog2());
            if at < reversed {
                data.swap(at, reversed);
            }
        }
    }

    /// Bluestein's way: 2jm = j² + m² − (m − j)² makes the transform a convolution.
    #[inline(always)]
    fn by_convolution(&self, data: &mut Vec<Quad>, Scratch { chirp, kernel }: &mut Scratch) {
        let (len, padded) = (data.len(), (2 * data.len()).next_power_of_two());
        chirp.clear();
        chirp.extend((0..=len / 2).map(|j| clockwise((j * j % (2 * len)) as f64 / len as f64)));
        for j in chirp.len()..len {
            chirp.push(if len % 2 == 0 { chirp[len - j] } else { -chirp[len - j] });
        }
        kernel.clear();
        kernel.resize(padded, Quad::default());
        for (j, (value, &chirp)) in one_by_one(data.iter_mut().zip(&*chirp).enumerate()) {
            *value = *value * Quad::splat(chirp);
            let tap = Quad::splat(chirp.conj() * (1.0 / padded as f64));
            (kernel[j], kernel[(padded - j) & (padded - 1)]) = (tap, tap);
        }
        data.resize(padded, Quad::default());
        self.radix4_passes(kernel);
        self.radix4_passes(data);
        for (value, &gain) in one_by_one(data.iter_mut().zip(&*kernel)) {
            *value = *value * gain;
        }
        self.inverse_radix4_passes(data);
        data.truncate(len);
        for (value, &chirp) in one_by_one(data.iter_mut().zip(&*chirp)) {
            *value = *value * Quad::splat(chirp);
        }
    }

    /// The transform of a power of two, left in bit-reversed order. A pass does two halvings.
    #[inline(always)]
    fn radix4_passes(&self, data: &mut [Quad]) {
        let mut size = data.len();
        if size.ilog2() % 2 == 1 {
            sum_and_difference(data);
            size /= 2;
        }
        while size >= 4 {
            for (number, block) in data.chunks_exact_mut(size).enumerate() {
                let [outer, left, right] = self.twiddles(number);
                for (((a, b), c), d) in quarters(block) {
                    let (turned_c, turned_d) = (*c * outer, *d * outer);
                    let (low, low_turned) = (*a + turned_c, (*b + turned_d) * left);
                    let (high, high_turned) = (*a - turned_c, (*b - turned_d) * right);
                    (*a, *b) = (low + low_turned, low - low_turned);
                    (*c, *d) = (high + high_turned, high - high_turned);
                }
            }
            size /= 4;
        }
    }

    /// The inverse of [`Self::radix4_passes`], times the length.
    #[inline(always)]
    fn inverse_radix4_passes(&self, data: &mut [Quad]) {
        let mut size = 4;
        while size <= data.len() {
            for (number, block) in data.chunks_exact_mut(size).enumerate() {
                let [outer, left, right] = self.twiddles(number);
                for (((a, b), c), d) in quarters(block) {
                    let (low, low_turned) = (*a + *b, (*a - *b) * left.conj());
                    let (high, high_turned) = (*c + *d, (*c - *d) * right.conj());
                    (*a, *c) = (low + high, (low - high) * outer.conj());
                    (*b, *d) =
                        (low_turned + high_turned, (low_turned - high_turned) * outer.conj());
                }
            }
            size *= 4;
        }
        if data.len().ilog2() % 2 == 1 {
            sum_and_difference(data);
        }
    }

    /// The factors of a block, and of its two halves.
    #[inline(always)]
    fn twiddles(&self, block: usize) -> [Quad; 3] {
        let roots = &self.roots;
        [
            Quad::splat(roots[block]),
            Quad::splat(roots[2 * block]),
            Quad::splat(roots[2 * block + 1]),
        ]
    }
}

#[inline(always)]
fn quarters(
    block: &mut [Quad],
) -> impl Iterator<Item = (((&mut Quad, &mut Quad), &mut Quad), &mut Quad)> {
    let quarter = block.len() / 4;
    let (low, high) = block.split_at_mut(2 * quarter);
    let ((a, b), (c, d)) = (low.split_at_mut(quarter), high.split_at_mut(quarter));
    one_by_one(a.iter_mut().zip(b).zip(c).zip(d))
}

#[inline(always)]
fn sum_and_difference(data: &mut [Quad]) {
    let (low, high) = data.split_at_mut(data.len() / 2);
    for (a, b) in one_by_one(low.iter_mut().zip(high)) {
        (*a, *b) = (*a + *b, *a - *b);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_gives_the_plain_sum() {
        let value =
            |j: usize, lane: usize| Complex::new((j * j % 7) as f64, ((j + lane) % 5) as f64);
        for len in 1..=70 {
            let mut data = (0..len).map(|j| Quad::new(from_fn(|lane| value(j, lane)))).collect();
            Fft::new(len).forward(&mut data, &mut Scratch::default());
            for (m, lane) in (0..len).zip((0..4).cycle()) {
                let term = |j| value(j, lane) * clockwise((2 * j * m) as f64 / len as f64);
                let got = Complex::new(data[m].re[lane], data[m].im[lane]);
                assert!((got - (0..len).map(term).sum::<Complex>()).norm() < 1e-10, "{len} {m}");
            }
        }
    }
}
