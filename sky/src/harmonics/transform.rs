//! Spherical harmonic transforms of maps in RING order.

use pulp::Arch;
use rayon::prelude::*;

use super::fft::Fft;
use super::legendre::{Analysis, Block, Order, Parts, Synthesis};
use super::rings::{RingFft, RingPair};
use super::{Alm, Spin, spin};
use crate::Nside;
use crate::simd::vectorized;

/// Ring pairs in a block. Analysis sums across lanes once a block, so it wants long ones;
/// synthesis hands whole blocks to threads.
const ANALYSIS_BLOCK: usize = 128;
const SYNTHESIS_BLOCK: usize = 64;

/// A pixel's type: `f32` or `f64`. The arithmetic is always `f64`.
pub trait Sample: Copy + Default + Send + Sync + Into<f64> {
    /// The nearest value of this type.
    fn nearest(value: f64) -> Self;
}

impl Sample for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Sample for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

/// Writes the values of a run of pixels, given the first one's index.
pub(crate) type Source<'a> = &'a (dyn Fn(usize, &mut [f64]) + Sync);

/// Transforms between maps of one nside, in RING order, and multipoles up to one `lmax`.
///
/// Conventions are HEALPix's (COSMO). Pixels that are not finite count as zero. Results are the
/// same bits on any processor and any number of threads. A map of the wrong length is a panic.
pub struct Transform {
    nside: Nside,
    lmax: usize,
    pairs: Vec<RingPair>,
    orders: Vec<Order>,
    fft: Fft,
    arch: Arch,
}

impl Transform {
    /// Prepares the recurrences, which costs a few percent of one transform.
    pub fn new(nside: Nside, lmax: usize) -> Self {
        // Spin 2 draws on scalar functions two multipoles further up.
        let orders = Order::all(lmax, lmax + 2, Arch::new());
        let (pairs, fft) = (RingPair::all(nside), Fft::new(nside.get()));
        Self { nside, lmax, pairs, orders, fft, arch: Arch::new() }
    }

    /// The same, but it takes a map to be zero on the rings where the `mask` is, and so is
    /// faster for a small patch.
    pub(crate) fn within(mut self, mask: &[f32]) -> Self {
        self.pairs.retain(|pair| {
            let rings = pair.south.into_iter().chain([pair.north]);
            let mut pixels = rings.flat_map(|start| start..start + pair.len);
            pixels.any(|pixel| mask[pixel] != 0.0)
        });
        self
    }

    /// The highest multipole.
    pub fn lmax(&self) -> usize {
        self.lmax
    }

    /// The maps' resolution.
    pub fn nside(&self) -> Nside {
        self.nside
    }

    /// The scalar map of `alm`. Multipoles above this transform's `lmax` are left out.
    pub fn synthesize<T: Sample>(&self, alm: &Alm) -> Vec<T> {
        let terms: Vec<_> = (self.orders.par_iter().enumerate())
            .map(|(m, order)| order.fold(self.row(alm, m)))
            .collect();
        self.terms_to_map(&terms, Spin::Zero)
    }

    /// The maps Q and U of the modes E and B.
    pub fn synthesize_polarization<T: Sample>(&self, e: &Alm, b: &Alm) -> [Vec<T>; 2] {
        self.synthesize_spin(Spin::Two, e, b)
    }

    /// The coefficients of a scalar map. Each of the `iterations` analyzes what is left of the map
    /// and adds it, at the cost of two transforms; healpy's default is 3.
    pub fn analyze<T: Sample>(&self, map: &[T], iterations: usize) -> Alm {
        self.analyze_from(&self.source(map), iterations)
    }

    /// The modes E and B of the maps Q and U, with `iterations` as in [`Self::analyze`].
    pub fn analyze_polarization<T: Sample>(&self, q: &[T], u: &[T], iterations: usize) -> [Alm; 2] {
        self.analyze_spin_from(Spin::Two, [&self.source(q), &self.source(u)], iterations)
    }

    /// A scalar map through a Gaussian whose width is `sigma` radians, without iterations.
    pub(crate) fn blur<T: Sample>(&self, map: &[T], sigma: f64) -> Vec<f32> {
        let mut modes = self.analyze(map, 0);
        modes.filter(|ell| libm::exp(-0.5 * (ell * (ell + 1)) as f64 * sigma * sigma));
        self.synthesize(&modes)
    }

    /// T from its coefficients, or Q and U from E and B.
    pub fn synthesize_planes(&self, modes: &[Alm]) -> Vec<Vec<f32>> {
        match modes {
            [e, b] => self.synthesize_polarization(e, b).into(),
            modes => modes.iter().map(|t| self.synthesize(t)).collect(),
        }
    }

    /// The inverse of [`Self::synthesize_planes`], with `iterations` as in [`Self::analyze`].
    pub fn analyze_planes(&self, planes: &[Vec<f32>], iterations: usize) -> Vec<Alm> {
        match planes {
            [q, u] => self.analyze_polarization(q, u, iterations).into(),
            planes => planes.iter().map(|t| self.analyze(t, iterations)).collect(),
        }
    }

    pub(crate) fn synthesize_spin<T: Sample>(&self, spin: Spin, e: &Alm, b: &Alm) -> [Vec<T>; 2] {
        let fold = |(m, order): (usize, &Order)| {
            let rows = [self.row(e, m), self.row(b, m)];
            let [q, u] = spin::to_scalars(self.arch, spin, m, &order.epsilons, rows);
            (order.fold(&q), order.fold(&u))
        };
        let (q, u): (Vec<_>, Vec<_>) = self.orders.par_iter().enumerate().map(fold).unzip();
        [q, u].map(|terms| self.terms_to_map(&terms, spin))
    }

    pub(crate) fn analyze_from(&self, map: Source, iterations: usize) -> Alm {
        let terms = self.map_to_terms(map, Spin::Zero);
        let mut alm = Alm::zeros(self.lmax);
        alm.par_rows_mut().zip(&self.orders).zip(terms).for_each(|((row, order), terms)| {
            row.copy_from_slice(&order.unfold(&terms)[..row.len()]);
        });
        for _ in 0..iterations {
            let fitted = self.synthesize(&alm);
            alm.add_filtered(&self.analyze_from(&residual(map, &fitted), 0), |_| 1.0);
        }
        alm
    }

    pub(crate) fn analyze_spin_from(
        &self,
        spin: Spin,
        maps: [Source; 2],
        iterations: usize,
    ) -> [Alm; 2] {
        let [q, u] = maps.map(|map| self.map_to_terms(map, spin));
        let [mut e, mut b] = [(); 2].map(|()| Alm::zeros(self.lmax));
        e.par_rows_mut().zip(b.par_rows_mut()).enumerate().for_each(|(m, (e, b))| {
            let order = &self.orders[m];
            let scalars = [order.unfold(&q[m]), order.unfold(&u[m])];
            spin::from_scalars(self.arch, spin, m, &order.epsilons, scalars, [e, b]);
        });
        for _ in 0..iterations {
            let [q, u] = self.synthesize_spin(spin, &e, &b);
            let left: [Source; 2] = [&residual(maps[0], &q), &residual(maps[1], &u)];
            let [more_e, more_b] = self.analyze_spin_from(spin, left, 0);
            e.add_filtered(&more_e, |_| 1.0);
            b.add_filtered(&more_b, |_| 1.0);
        }
        [e, b]
    }

    fn row<'a>(&self, alm: &'a Alm, m: usize) -> &'a [super::Complex] {
        let row = alm.row(m);
        &row[..row.len().min(self.lmax + 1 - m)]
    }

    fn source<T: Sample>(&self, map: &[T]) -> impl Fn(usize, &mut [f64]) + Sync {
        assert_eq!(map.len(), self.nside.pixels(), "the map is not of nside {}", self.nside);
        let arch = self.arch;
        move |start, run| {
            vectorized(
                arch,
                #[inline(always)]
                || {
                    for (value, &pixel) in run.iter_mut().zip(&map[start..]) {
                        *value =
                            if pixel.into().abs() < f64::INFINITY { pixel.into() } else { 0.0 };
                    }
                },
            )
        }
    }

    fn blocks(&self, size: usize) -> Vec<Block<'_>> {
        let mut blocks = Block::split(&self.pairs, size, self.lmax + 2);
        for mmax in blocks.iter_mut().flat_map(|block| &mut block.mmax) {
            *mmax = self.lmax.min(*mmax);
        }
        blocks
    }

    /// The Legendre sums of the map over sin^spin θ. Blocks are added in a fixed order.
    fn map_to_terms(&self, map: Source, spin: Spin) -> Vec<Vec<Parts>> {
        let area = self.nside.pixel_area();
        let mut terms: Vec<_> =
            self.orders.par_iter().map(|order| vec![[0.0; 4]; order.terms()]).collect();
        let mut table = Vec::with_capacity(ANALYSIS_BLOCK * (self.lmax + 2));
        for block in &self.blocks(ANALYSIS_BLOCK) {
            table.resize(block.pairs.len() * block.stride(), [0.0; 4]);
            let rings = table.par_chunks_mut(block.stride()).zip(block.pairs).zip(&block.mmax);
            let buffers = || RingFft::new(&self.fft, self.arch);
            rings.with_min_len(8).for_each_init(buffers, |fft, ((row, pair), &mmax)| {
                fft.north.resize(pair.len, 0.0);
                fft.south.resize(pair.len, 0.0);
                map(pair.north, &mut fft.north);
                match pair.south {
                    Some(start) => map(start, &mut fft.south),
                    None => fft.south.fill(0.0),
                }
                fft.analyze(pair, area / pair.sin_power(spin), &mut row[..=mmax]);
            });
            let orders = terms[..block.orders()].par_iter_mut().zip(&self.orders);
            orders.with_max_len(16).for_each(|(terms, order)| {
                self.arch.dispatch(Analysis { order, block, table: &table, terms });
            });
        }
        terms
    }

    /// The adjoint of [`Self::map_to_terms`], without the pixel area.
    fn terms_to_map<T: Sample>(&self, terms: &[Vec<Parts>], spin: Spin) -> Vec<T> {
        let mut map = vec![T::default(); self.nside.pixels()];
        let (mut rest, mut first) = (map.as_mut_slice(), 0);
        let mut jobs = Vec::new();
        for block in self.blocks(SYNTHESIS_BLOCK) {
            let rings = block.pairs.iter().map(|pair| {
                // Rings that are left out lie as far from one pole as from the other.
                let skipped = pair.north - std::mem::replace(&mut first, pair.north + pair.len);
                let end = rest.len() - skipped;
                rest = &mut std::mem::take(&mut rest)[skipped..end];
                let north = rest.split_off_mut(..pair.len).unwrap_or_default();
                let south = pair.south.and_then(|_| rest.split_off_mut(rest.len() - pair.len..));
                (north, south.unwrap_or_default())
            });
            let rings: Vec<_> = rings.collect();
            jobs.push((block, rings));
        }
        let buffers = || (RingFft::new(&self.fft, self.arch), Vec::new());
        jobs.into_par_iter().for_each_init(buffers, |(fft, table), (block, rings)| {
            table.resize(block.pairs.len() * block.stride(), [0.0; 4]);
            for (order, terms) in self.orders[..block.orders()].iter().zip(terms) {
                self.arch.dispatch(Synthesis { order, block: &block, terms, table });
            }
            for (ring, (north, south)) in rings.into_iter().enumerate() {
                let pair = &block.pairs[ring];
                let row = &table[ring * block.stride()..][..=block.mmax[ring]];
                fft.synthesize(pair, 1.0 / pair.sin_power(spin), row);
                for (ring, values) in [(north, &fft.north), (south, &fft.south)] {
                    ring.iter_mut().zip(values).for_each(|(to, &value)| *to = T::nearest(value));
                }
            }
        });
        map
    }
}

fn residual(map: Source, fitted: &[f64]) -> impl Fn(usize, &mut [f64]) + Sync {
    move |start, run| {
        map(start, run);
        run.iter_mut().zip(&fitted[start..]).for_each(|(value, fitted)| *value -= fitted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_out_empty_rings_changes_nothing_under_the_mask() {
        let nside = Nside::new(16).unwrap();
        let kept =
            |at: usize| [100..130, 1530..1540, 2500..2700].iter().any(|run| run.contains(&at));
        let mask: Vec<f32> = (0..nside.pixels()).map(|at| f32::from(kept(at))).collect();
        let through = |transform: Transform| {
            let map: Vec<f64> = transform.synthesize(&transform.analyze(&mask, 0));
            (0..map.len()).filter(|&at| kept(at)).map(move |at| map[at])
        };
        let [all, some] = [Transform::new(nside, 40), Transform::new(nside, 40).within(&mask)];
        assert!(some.pairs.len() < all.pairs.len() / 3);
        assert!(through(all).zip(through(some)).all(|(a, b)| (a - b).abs() < 1e-12));
    }

    #[test]
    fn every_vector_width_gives_the_same_bits() {
        let nside = Nside::new(40).unwrap();
        let map: Vec<f64> = (0..nside.pixels()).map(|at| (at * at % 101) as f64 - 50.0).collect();
        let modes = |arch| {
            Transform { arch, ..Transform::new(nside, 119) }.analyze_polarization(&map, &map, 1)
        };
        let expected = modes(Arch::Scalar);
        assert!(modes(Arch::new()) == expected);
        #[cfg(target_arch = "x86_64")]
        assert!(pulp::x86::V3::try_new().is_none_or(|avx2| modes(Arch::V3(avx2)) == expected));
    }
}
