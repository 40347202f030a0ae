//! Whole-sky noise that has been through all that an observation's maps have.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Observable, Teb};
use crate::harmonics::{Beam, Transform, pixel_window};
use crate::simulate::{NoiseModel, Planes};
use crate::{Instrument, Map, Nside, Observation, Result};

/// Draws the noise of one split of a survey, as it is after smoothing and a change of nside.
pub struct MapNoise {
    /// The factor on the noise power that the weights state. It is 1 where there is none.
    pub levels: BTreeMap<Observable, f64>,
    model: NoiseModel,
    transform: Transform,
    /// For each band that was smoothed, the factor on each a_ℓm of its noise.
    filters: Vec<Option<BTreeMap<Observable, Vec<f64>>>>,
}

impl MapNoise {
    /// For the bands of `given`, once they have the beams and nside of `working` and end at `lmax`.
    ///
    /// Noise is white at a band's own beam and at the nside that it was `made_at`. It is drawn on the
    /// working grid, and multiplied by (beam/own beam)·(pixel window/that nside's pixel window).
    pub fn new(
        instrument: &Instrument,
        [given, working]: [&Observation<'_>; 2],
        lmax: usize,
        made_at: &[Nside],
    ) -> Result<Self> {
        let (nside, stokes) = (working.grid().nside(), working.stokes());
        let maps = given.clone().at_nside(nside)?.weighted_maps()?;
        let filter = |band: usize| {
            let own = given.bands()[band].own_beam.as_ref()?;
            let beam: &Beam = working.bands()[band].beam.as_ref().filter(|&beam| beam != own)?;
            let factors = |observable: Observable| {
                let spin = observable.spin();
                let [old, new] = [made_at[band], nside].map(|at| pixel_window(at, lmax, spin));
                let smoothing = |ell: usize| beam.at(ell as f64, spin) / own.at(ell as f64, spin);
                (observable, (0..=lmax).map(|ell| smoothing(ell) * new[ell] / old[ell]).collect())
            };
            Some(Observable::among(&stokes).map(factors).collect())
        };
        Ok(Self {
            levels: BTreeMap::new(),
            model: NoiseModel::from_weights(instrument, &maps, Planes::of(&stokes))?,
            transform: Transform::new(nside, lmax),
            filters: (0..maps.len()).map(filter).collect(),
        })
    }

    /// Each band's noise. Each `number` of a seed gives another draw.
    pub fn draw(&self, seed: u64, number: u64) -> Result<Vec<Map>> {
        let draw = |(band, filter): (usize, &Option<BTreeMap<_, Vec<f64>>>)| {
            let mut noise = self.model.draw(band, seed, number);
            for (observable, level) in &self.levels {
                for &stokes in observable.stokes() {
                    let plane = noise.plane_mut(stokes).into_iter().flatten();
                    plane.for_each(|value| *value *= level.sqrt() as f32);
                }
            }
            let Some(filter) = filter else { return Ok(noise) };
            Teb::of(&noise, &self.transform).to_map(&self.transform, |ell, of| filter[&of][ell])
        };
        self.filters.par_iter().enumerate().map(draw).collect()
    }
}

impl Planes {
    /// The least that holds these Stokes parameters.
    pub fn of(stokes: &[crate::Stokes]) -> Self {
        match Observable::among(stokes).collect::<Vec<_>>()[..] {
            [Observable::Temperature] => Self::Temperature,
            [Observable::Polarization] => Self::Polarization,
            _ => Self::All,
        }
    }
}
