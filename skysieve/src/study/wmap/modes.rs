//! Maps of T, or of Q and U, or of all three, as harmonics; and sums of such maps.

use sky::harmonics::{Alm, Spin, Transform};
use sky::spectra::Mode;
use sky::{Grid, Map, Stokes};

use crate::Result;

/// T, E and B, as far as a map has them.
#[derive(Clone, Debug, Default)]
pub struct Modes(pub [Option<Alm>; 3]);

impl Modes {
    /// Missing pixels count as zero. There is no iteration, which would colour white noise.
    pub fn of(map: &Map, transform: &Transform) -> Self {
        let t = map.plane(Stokes::T).map(|t| transform.analyze(t, 0));
        let polarization = map.plane(Stokes::Q).zip(map.plane(Stokes::U));
        let modes = polarization.map(|(q, u)| transform.analyze_polarization(q, u, 0));
        let [e, b] = modes.map_or([None, None], |modes| modes.map(Some));
        Self([t, e, b])
    }

    #[must_use]
    pub fn filtered(mut self, factor: impl Fn(usize, Spin) -> f64) -> Self {
        for (modes, mode) in self.0.iter_mut().zip([Mode::T, Mode::E, Mode::B]) {
            modes.iter_mut().for_each(|modes| modes.filter(|ell| factor(ell, spin_of(mode))));
        }
        self
    }

    pub fn to_map(&self, transform: &Transform) -> Result<Map> {
        let mut map = Map::new(Grid::ring(transform.nside()));
        if let Some(t) = &self.0[0] {
            map = map.with(Stokes::T, transform.synthesize(t))?;
        }
        if let [_, Some(e), Some(b)] = &self.0 {
            let [q, u] = transform.synthesize_polarization(e, b);
            map = map.with(Stokes::Q, q)?.with(Stokes::U, u)?;
        }
        Ok(map)
    }

    /// The C_ℓ of one mode of these and one of `other`, if both have theirs.
    pub fn cross(&self, other: &Self, [own, others]: [Mode; 2]) -> Option<Vec<f64>> {
        Some(self.0[own as usize].as_ref()?.cross_spectrum(other.0[others as usize].as_ref()?))
    }
}

pub fn spin_of(mode: Mode) -> Spin {
    if mode == Mode::T { Spin::Zero } else { Spin::Two }
}

pub fn stokes_of(spin: Spin) -> &'static [Stokes] {
    if spin == Spin::Zero { &[Stokes::T] } else { &[Stokes::Q, Stokes::U] }
}

/// The place of a spin in a pair of values for T and for Q and U.
pub fn slot(spin: Spin) -> usize {
    usize::from(spin != Spin::Zero)
}

/// The planes `stokes` of a weighted sum of maps on one grid.
pub fn sum<'a>(stokes: &[Stokes], terms: impl IntoIterator<Item = (f64, &'a Map)>) -> Result<Map> {
    let terms: Vec<_> = terms.into_iter().collect();
    let mut total = Map::new(terms[0].1.grid());
    for &stokes in stokes {
        let mut plane = vec![0.0; total.grid().pixels()];
        for &(factor, map) in &terms {
            let pixels = plane.iter_mut().zip(map.require(stokes)?);
            pixels.for_each(|(sum, value)| *sum += factor as f32 * value);
        }
        total = total.with(stokes, plane)?;
    }
    Ok(total)
}

/// The mean of one map, or of two halves.
pub fn mean(maps: &[Map]) -> Result<Map> {
    let stokes: Vec<_> = maps[0].planes().map(|(stokes, _)| stokes).collect();
    sum(&stokes, maps.iter().map(|map| (1.0 / maps.len() as f64, map)))
}

/// The mean of a·b over the planes of one spin, under `weights` and without missing pixels.
pub fn product(a: &Map, b: &Map, spin: Spin, weights: &[f32]) -> Result<f64> {
    let (mut sum, mut total) = (0.0, 0.0);
    for &stokes in stokes_of(spin) {
        for ((a, b), &weight) in a.require(stokes)?.iter().zip(b.require(stokes)?).zip(weights) {
            if weight > 0.0 && (a * b).is_finite() {
                let weight = f64::from(weight * weight);
                sum += weight * f64::from(*a) * f64::from(*b);
                total += weight;
            }
        }
    }
    Ok(sum / total)
}
