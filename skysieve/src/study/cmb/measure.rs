//! The spectra that are measured of every method's maps, on the data and on each simulation.

use std::fmt::Display;

use rayon::prelude::*;
use sky::Map;
use sky::analysis::{Spectrometer, Teb};
use sky::spectra::Pair;

use super::methods::{Method, Role};
use super::survey::Survey;
use crate::Result;
use crate::study::{Values, in_order};

/// The name of the headline method's spectra under the wider mask. No method's name has a space.
pub const WIDER: &str = "wider mask";
/// The CMB's mode and the foreground's in each of their cross-spectra.
pub const CROSSED: [&str; 4] = ["EE", "EB", "BE", "BB"];

/// The name of a method's spectrum among [`Values`].
pub fn key(method: &str, spectrum: impl Display) -> String {
    format!("{method} {spectrum}")
}

/// The same for a spectrum with the mask and the beam left in.
pub fn coupled(method: &str, pair: Pair) -> String {
    format!("{method} {pair} coupled")
}

/// The name of a method's cross-spectra with the constrained map.
pub fn constrained(method: &str) -> String {
    format!("constrained map with {method}")
}

/// From maps to the spectra that a study stores.
pub trait Meter: Sync {
    /// The masked harmonics of a map.
    fn modes(&self, map: Map) -> Result<Teb>;

    /// The spectra of `a` with `b`, as [`Teb::cross`] pairs them, under the keys of `name`.
    fn values(&self, name: &str, a: &[Teb], b: &[Teb]) -> Values;

    /// The spectra of one map, or of two that are crossed.
    fn measure(&self, name: &str, maps: Vec<Map>) -> Result<Values> {
        let modes = maps.into_iter().map(|map| self.modes(map)).collect::<Result<Vec<_>>>()?;
        Ok(self.values(name, &modes, &modes))
    }
}

impl Meter for Spectrometer {
    fn modes(&self, map: Map) -> Result<Teb> {
        self.modes(map)
    }

    fn values(&self, name: &str, a: &[Teb], b: &[Teb]) -> Values {
        let mut values = Values::default();
        self.spectra(a, b).into_iter().for_each(|(pair, dl)| values.insert(key(name, pair), dl));
        self.coupled(a, b)
            .into_iter()
            .for_each(|(pair, dl)| values.insert(coupled(name, pair), dl));
        values
    }
}

/// Gives N sets of maps by a method. Each set is one map, or two that are to be crossed.
pub type Separate<'a, const N: usize> = &'a (dyn Fn(&Method) -> Result<[Vec<Map>; N]> + Sync);

impl Survey {
    /// For each set of maps: every method's spectra, the headline's under the `wider` mask, and its
    /// cross-spectra with the foregrounds. A set that has `partners`, the constrained maps of the same
    /// bands, is crossed with those too. An empty set gives nothing.
    pub fn measure<const N: usize>(
        &self,
        (meter, wider): (&dyn Meter, Option<&Spectrometer>),
        separate: Separate<'_, N>,
        partners: &[Vec<Map>; N],
    ) -> Result<[Values; N]> {
        let modes_of = |meter: &dyn Meter, sets: &[Vec<Map>; N]| -> Result<Vec<Vec<Teb>>> {
            sets.iter()
                .map(|maps| maps.iter().map(|map| meter.modes(map.clone())).collect())
                .collect()
        };
        let maps = separate(self.headline())?;
        let (headline, masked) = (modes_of(meter, &maps)?, modes_of(meter, partners)?);
        let measure = |method: &Method| -> Result<Vec<Values>> {
            let name = &method.name;
            let own = match method.role {
                Role::Headline => headline.clone(),
                _ => modes_of(meter, &separate(method)?)?,
            };
            let of_set = |(set, mut own): (usize, Vec<Teb>)| {
                if method.role == Role::Foreground {
                    return with_foreground(meter, name, &headline[set], &own);
                }
                if method.role == Role::Variant {
                    own.iter_mut().zip(&headline[set]).for_each(|(own, all)| own.t = all.t.clone());
                }
                of_cmb(meter, name, &own, &masked[set])
            };
            Ok(own.into_iter().enumerate().map(of_set).collect())
        };
        let mut each = in_order(self.methods.par_iter().map(measure))?;
        if let Some(wider) = wider {
            let sets = modes_of(wider, &maps)?.into_iter().zip(modes_of(wider, partners)?);
            each.push(sets.map(|(own, partners)| of_cmb(wider, WIDER, &own, &partners)).collect());
        }
        Ok(std::array::from_fn(|set| {
            each.iter_mut().map(|sets| std::mem::take(&mut sets[set])).collect()
        }))
    }
}

fn of_cmb(meter: &dyn Meter, name: &str, own: &[Teb], partners: &[Teb]) -> Values {
    [meter.values(name, own, own), meter.values(&constrained(name), own, partners)]
        .into_iter()
        .collect()
}

fn with_foreground(meter: &dyn Meter, name: &str, cmb: &[Teb], foreground: &[Teb]) -> Values {
    let mut values = meter.values(name, cmb, foreground);
    let reversed = meter.values(name, foreground, cmb);
    if let Some(eb) = reversed.get(&key(name, Pair::EB)) {
        values.insert(key(name, "BE"), eb.to_vec());
    }
    values
}
