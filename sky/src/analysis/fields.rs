//! Whole-sky maps of T, of Q and U, or of all three: their sums, products and harmonics.

use std::fmt;

use super::statistics::mean_spectrum;
use crate::harmonics::{Alm, Spin, Transform};
use crate::mask::Mask;
use crate::observation::ObservedBand;
use crate::spectra::{Mode, Pair};
use crate::{Grid, Map, Observation, Result, Stokes};

/// Temperature or polarization. Each has its own noise, and its own weights in a separation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Observable {
    /// T.
    Temperature,
    /// Q and U, or E and B.
    Polarization,
}

impl Observable {
    /// Those that these Stokes parameters make up.
    pub fn among(stokes: &[Stokes]) -> impl Iterator<Item = Self> + Clone + use<> {
        let held = |each: Self| each.stokes().iter().all(|s| stokes.contains(s)).then_some(each);
        [Self::Temperature, Self::Polarization].map(held).into_iter().flatten()
    }

    /// Those that any of these bands has.
    pub fn in_any(bands: &[ObservedBand]) -> impl Iterator<Item = Self> + Clone + use<> {
        Self::among(&Vec::from_iter(bands.iter().flat_map(|band| band.stokes.iter().copied())))
    }

    /// The numbers of those of `bands` that have it.
    pub fn bands(self, bands: &[ObservedBand]) -> Vec<usize> {
        let has = |&at: &usize| self.stokes().iter().all(|s| bands[at].stokes.contains(s));
        (0..bands.len()).filter(has).collect()
    }

    /// Its modes.
    pub fn modes(self) -> &'static [Mode] {
        match self {
            Self::Temperature => &[Mode::T],
            Self::Polarization => &[Mode::E, Mode::B],
        }
    }

    /// The one that a mode belongs to.
    pub fn of(mode: Mode) -> Self {
        match mode {
            Mode::T => Self::Temperature,
            Mode::E | Mode::B => Self::Polarization,
        }
    }

    /// Its Stokes parameters.
    pub fn stokes(self) -> &'static [Stokes] {
        match self {
            Self::Temperature => &[Stokes::T],
            Self::Polarization => &[Stokes::Q, Stokes::U],
        }
    }

    /// Its spin.
    pub fn spin(self) -> Spin {
        match self {
            Self::Temperature => Spin::Zero,
            Self::Polarization => Spin::Two,
        }
    }

    /// Its auto-spectra.
    pub fn pairs(self) -> &'static [Pair] {
        match self {
            Self::Temperature => &[Pair::TT],
            Self::Polarization => &[Pair::EE, Pair::BB],
        }
    }

    /// `T` or `P`.
    pub fn letter(self) -> char {
        match self {
            Self::Temperature => 'T',
            Self::Polarization => 'P',
        }
    }
}

impl fmt::Display for Observable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Temperature => "T",
            Self::Polarization => "Q and U",
        })
    }
}

/// Σ factor·map over one or more maps on one grid, in the planes that all of them have.
pub fn weighted_sum<'a>(terms: impl IntoIterator<Item = (f64, &'a Map)>) -> Result<Map> {
    let terms: Vec<_> = terms.into_iter().collect();
    let mut total = Map::new(terms[0].1.grid());
    for stokes in Stokes::ALL {
        if terms.iter().all(|(_, map)| map.plane(stokes).is_some()) {
            let mut plane = vec![0.0; total.grid().pixels()];
            for &(factor, map) in &terms {
                let pixels = plane.iter_mut().zip(map.require(stokes)?);
                pixels.for_each(|(sum, value)| *sum += factor as f32 * value);
            }
            total = total.with(stokes, plane)?;
        }
    }
    Ok(total)
}

/// The plain mean of some maps.
pub fn mean_map(maps: &[Map]) -> Result<Map> {
    weighted_sum(maps.iter().map(|map| (1.0 / maps.len() as f64, map)))
}

/// Σ w²·a·b / Σ w² over the planes of one observable, without missing pixels. None if a map lacks
/// those planes. The maps are on the mask's grid.
pub fn mean_product(a: &Map, b: &Map, observable: Observable, mask: &Mask) -> Option<f64> {
    let (mut sum, mut total) = (0.0, 0.0);
    for &stokes in observable.stokes() {
        for ((a, b), weight) in a.plane(stokes)?.iter().zip(b.plane(stokes)?).zip(mask.values()) {
            if (a * b).is_finite() {
                let weight = f64::from(weight * weight);
                sum += weight * f64::from(*a) * f64::from(*b);
                total += weight;
            }
        }
    }
    Some(sum / total)
}

/// The a_ℓm of T, E and B, as far as a map has them.
#[derive(Clone, Debug, Default)]
pub struct Teb {
    /// T.
    pub t: Option<Alm>,
    /// E and B.
    pub eb: Option<[Alm; 2]>,
}

impl Teb {
    /// Of a map in RING order. Missing pixels count as zero. The analysis is not iterated, which
    /// would colour white noise.
    pub fn of(map: &Map, transform: &Transform) -> Self {
        let polarization = map.plane(Stokes::Q).zip(map.plane(Stokes::U));
        Self {
            t: map.plane(Stokes::T).map(|t| transform.analyze(t, 0)),
            eb: polarization.map(|(q, u)| transform.analyze_polarization(q, u, 0)),
        }
    }

    /// Of a map times a mask, without the monopole and dipole that T has under that mask.
    pub fn masked(mut map: Map, mask: &Mask, transform: &Transform) -> Self {
        if let Some(t) = map.plane_mut(Stokes::T) {
            mask.remove_dipole(t);
        }
        for stokes in Stokes::ALL {
            let pixels = map.plane_mut(stokes).into_iter().flatten().zip(mask.values());
            pixels.for_each(|(value, weight)| *value *= weight);
        }
        Self::of(&map, transform)
    }

    /// The map of each a_ℓm times `factor(ℓ, observable)`.
    pub fn to_map(
        mut self,
        transform: &Transform,
        factor: impl Fn(usize, Observable) -> f64,
    ) -> Result<Map> {
        let mut map = Map::new(Grid::ring(transform.nside()));
        if let Some(t) = &mut self.t {
            t.filter(|ell| factor(ell, Observable::Temperature));
            map = map.with(Stokes::T, transform.synthesize(t))?;
        }
        if let Some(eb) = &mut self.eb {
            eb.iter_mut().for_each(|alm| alm.filter(|ell| factor(ell, Observable::Polarization)));
            let [q, u] = transform.synthesize_polarization(&eb[0], &eb[1]);
            map = map.with(Stokes::Q, q)?.with(Stokes::U, u)?;
        }
        Ok(map)
    }

    /// One mode, if the map had it.
    pub fn mode(&self, mode: Mode) -> Option<&Alm> {
        match mode {
            Mode::T => self.t.as_ref(),
            Mode::E => self.eb.as_ref().map(|[e, _]| e),
            Mode::B => self.eb.as_ref().map(|[_, b]| b),
        }
    }

    /// The C_ℓ of one mode of `a` with one of `b`. Each is one map, or two halves: then it is
    /// (a₁×b₂ + a₂×b₁)/2, which has no noise bias. None if either has no map with its mode.
    pub fn cross(a: &[Self], b: &[Self], [of_a, of_b]: [Mode; 2]) -> Option<Vec<f64>> {
        let cross = |(a, b): (&Self, &Self)| Some(a.mode(of_a)?.cross_spectrum(b.mode(of_b)?));
        let each = a.iter().zip(b.iter().rev()).map(cross).collect::<Option<Vec<_>>>()?;
        (!each.is_empty()).then(|| mean_spectrum(each))
    }
}

impl Observation<'_> {
    /// Every band's [`Observation::map`].
    pub fn maps(&self) -> Result<Vec<Map>> {
        (0..self.bands().len()).map(|band| self.map(band)).collect()
    }

    /// Every band's [`Observation::weighted_map`].
    pub fn weighted_maps(&self) -> Result<Vec<Map>> {
        (0..self.bands().len()).map(|band| self.weighted_map(band)).collect()
    }
}
