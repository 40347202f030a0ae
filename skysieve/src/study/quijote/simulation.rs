//! One simulated sky of one region, and what each method makes of it.

use nalgebra::DVector;

use super::field::{CURVED, Field, Method, STRAIGHT};
use super::skies::Spectrum;
use crate::Result;
use crate::study::Values;

/// The changes: the amplitude and then the slope of EE, and the same of BB.
pub const NUDGES: usize = 4;

pub struct Simulation {
    /// Each method's bandpowers.
    pub powers: [DVector<f64>; 3],
    /// The network's and then the Wiener filter's bandpowers under each nudge.
    pub nudged: DVector<f64>,
    /// The network's bandpowers when the frequency spectrum is straight, and then when it curves.
    pub curved: DVector<f64>,
    /// The rms error of each method's map.
    pub errors: DVector<f64>,
}

/// The spectra under one nudge. Odd simulations go the other way, which cancels the curvature of
/// the response.
pub fn nudged(mut spectra: [Spectrum; 2], nudge: usize, number: usize) -> [Spectrum; 2] {
    let spectrum = &mut spectra[nudge / 2];
    match nudge % 2 {
        0 => spectrum.amplitude *= 1.0 + 0.25 * direction(number),
        _ => spectrum.slope += 0.5 * direction(number),
    }
    spectra
}

pub fn direction(number: usize) -> f64 {
    if number.is_multiple_of(2) { 1.0 } else { -1.0 }
}

impl Simulation {
    pub fn run(field: &Field, number: usize) -> Result<Self> {
        let stream = field.stream(number as u64, "region");
        let white = field.skies.white(stream.named("sky"));
        let noise = field.noise(&field.setting.noise, &stream, field.long());
        let observe = |spectra| {
            field.observe(&field.skies.sky(&white, spectra, field.long()), STRAIGHT, &noise)
        };
        let seen = observe(field.spectra);
        let [network, wiener, cross] = Method::ALL.map(|method| field.bandpowers(method, &seen));
        let powers = [network?, wiener?, cross?];
        let (bins, blank) = (powers[0].len(), |length| DVector::repeat(length, f64::NAN));
        let (curved, errors) = (blank(2 * bins), blank(powers.len()));
        let mut simulation = Self { powers, nudged: blank(2 * NUDGES * bins), curved, errors };
        if number >= field.tools().varied {
            return Ok(simulation);
        }

        let (sky, modelled_noise) = field.modelled(&stream);
        let [seen, curved] =
            [STRAIGHT, CURVED].map(|law| field.observe(&sky, law, &modelled_noise));
        for (at, seen) in [&seen, &curved].into_iter().enumerate() {
            let powers = field.bandpowers(Method::Network, seen)?;
            simulation.curved.rows_mut(at * bins, bins).copy_from(&powers);
        }
        let truth = field.skies.truth(&sky);
        for method in Method::ALL {
            let map = match method {
                Method::Wiener => field.wiener_map(&seen.whole),
                _ => field.map(method, &seen.whole)?,
            };
            simulation.errors[method as usize] = field.error(&map, &truth);
        }
        for nudge in (0..NUDGES).filter(|_| !field.tools().published) {
            let seen = observe(nudged(field.spectra, nudge, number));
            for method in [Method::Network, Method::Wiener] {
                let mut place =
                    simulation.nudged.rows_mut((2 * nudge + method as usize) * bins, bins);
                place.copy_from(&field.bandpowers(method, &seen)?);
            }
        }
        Ok(simulation)
    }

    /// How a nudge changed the bandpowers of the network or of the Wiener filter.
    pub fn change(&self, nudge: usize, method: Method) -> DVector<f64> {
        let before = &self.powers[method as usize];
        self.nudged.rows((2 * nudge + method as usize) * before.len(), before.len()) - before
    }

    /// Stores it as the region at `place` in the list.
    pub fn store(&self, place: usize, values: &mut Values) {
        let powers = Method::ALL.map(Method::name).into_iter().zip(&self.powers);
        let others = [("nudged", &self.nudged), ("curved", &self.curved), ("errors", &self.errors)];
        for (name, list) in powers.chain(others) {
            values.insert(format!("{place} {name}"), list.iter().copied());
        }
    }

    pub fn load(place: usize, values: &Values) -> Result<Self> {
        let list = |name: &str| {
            let list = values.get(&format!("{place} {name}")).map(DVector::from_column_slice);
            list.ok_or_else(|| {
                crate::Error::invalid("a stored simulation lacks a region; delete it")
            })
        };
        let [network, wiener, cross] = Method::ALL.map(|method| list(method.name()));
        Ok(Self {
            powers: [network?, wiener?, cross?],
            nudged: list("nudged")?,
            curved: list("curved")?,
            errors: list("errors")?,
        })
    }
}
