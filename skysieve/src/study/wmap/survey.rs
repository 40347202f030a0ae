//! The bands' maps at the study's resolution, and noise like theirs.

use rayon::prelude::*;
use sky::harmonics::{Spin, Transform, pixel_window};
use sky::mask::Mask;
use sky::simulate::NoiseModel;
use sky::{Grid, Instrument, Map, Nside, Stokes, Weight};

use super::Planes;
use super::beams::{BandBeam, Profile};
use super::modes::{Modes, slot, stokes_of, sum};
use super::plan::{Plan, RELEASED_NSIDE};
use crate::{Progress, Result};

/// Where the maps come from.
pub trait Source {
    fn nside(&self) -> Nside;

    fn planes(&self) -> Planes;

    /// 1 for the whole survey, or 2 for halves.
    fn splits(&self) -> usize;

    fn beams(&self) -> &[BandBeam];

    /// A band's map in each split, in RING order and with any weights.
    fn band(&self, band: usize) -> Result<Vec<Map>>;

    /// The CMB without a beam, if it is known.
    fn true_cmb(&self) -> Result<Option<Map>> {
        Ok(None)
    }
}

/// For each split, a map of each band.
pub type Splits = Vec<Vec<Map>>;

pub struct Survey {
    pub plan: Plan,
    pub planes: Planes,
    pub maps: Splits,
    pub beams: Vec<BandBeam>,
    /// At the common beam.
    pub true_cmb: Option<Map>,
    /// Whether the noise follows the maps' own weights, and not the survey's usual depth.
    pub weighted: bool,
    /// The noise power of T, and of Q and U, over what the weights give.
    pub noise_levels: [f64; 2],
    noise: Vec<NoiseModel>,
    given_nside: Nside,
    transform: Transform,
}

impl Survey {
    /// Reads one band at a time, so that memory holds no more than that at full resolution.
    pub fn read(
        source: &dyn Source,
        instrument: &Instrument,
        plan: Plan,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (planes, bands) = (source.planes(), instrument.bands.len());
        let analysis = Transform::new(source.nside(), plan.band_lmax);
        let mut survey = Self {
            planes,
            maps: vec![Vec::new(); source.splits()],
            beams: source.beams().to_vec(),
            true_cmb: None,
            weighted: true,
            noise_levels: [1.0; 2],
            noise: Vec::new(),
            given_nside: source.nside(),
            transform: Transform::new(plan.nside, plan.band_lmax),
            plan,
        };
        let mut averaged: Splits = survey.maps.clone();
        for band in 0..bands {
            progress.step("preparing the bands", band, bands)?;
            for (split, map) in source.band(band)?.into_iter().enumerate() {
                survey.weighted &= has_weights(&map);
                averaged[split].push(map.resample(survey.plan.nside)?);
                let working = match survey.plan.published {
                    true => sum(planes.stokes(), [(1.0, &averaged[split][band])])?,
                    false => survey.at_common_beam(&map, &survey.beams[band].map, &analysis)?,
                };
                survey.maps[split].push(working);
            }
        }
        progress.step("preparing the bands", bands, bands)?;
        for maps in &averaged {
            survey.noise.push(match survey.weighted {
                true => NoiseModel::from_weights(instrument, maps, planes.into())?,
                false => NoiseModel::survey(instrument, survey.plan.nside, planes.into())?,
            });
        }
        if !survey.plan.published
            && let Some(cmb) = source.true_cmb()?
        {
            survey.true_cmb =
                Some(survey.at_common_beam(&cmb, &Profile::gaussian(0.0)?, &analysis)?);
        }
        Ok(survey)
    }

    pub fn grid(&self) -> Grid {
        Grid::ring(self.plan.nside)
    }

    /// Each band's mean over the splits.
    pub fn whole(&self) -> Result<Vec<Map>> {
        let share = 1.0 / self.maps.len() as f64;
        let splits = |band: usize| self.maps.iter().map(move |bands| (share, &bands[band]));
        (0..self.beams.len()).map(|band| sum(self.planes.stokes(), splits(band))).collect()
    }

    /// Noise that has been through all that the maps have. Each `number` gives another.
    pub fn noise(&self, seed: u64, number: u64) -> Result<Splits> {
        let draw = |split: usize, band: usize| {
            let BandBeam { map, own, smoothed_in_release, .. } = &self.beams[band];
            let white_at =
                if *smoothed_in_release { Nside::new(RELEASED_NSIDE)? } else { self.given_nside };
            let mut noise = self.noise[split].draw(band, seed, 2 * number + split as u64);
            for &spin in self.planes.spins() {
                let factor = self.noise_levels[slot(spin)].sqrt() as f32;
                for &stokes in stokes_of(spin) {
                    noise
                        .plane_mut(stokes)
                        .into_iter()
                        .flatten()
                        .for_each(|value| *value *= factor);
                }
            }
            let modes = || Modes::of(&noise, &self.transform);
            match (self.plan.published, self.beams[band].is_smoothed()) {
                (true, false) => return Ok(noise),
                (true, true) => {
                    let pixels = self.pixel_change(white_at);
                    modes().filtered(|ell, spin| {
                        map.at(ell, spin) / own.at(ell, spin) * pixels(ell, spin)
                    })
                }
                (false, _) => modes().filtered(self.filter_from(own, white_at)),
            }
            .to_map(&self.transform)
        };
        let split =
            |split| (0..self.beams.len()).into_par_iter().map(|band| draw(split, band)).collect();
        (0..self.maps.len()).map(split).collect()
    }

    /// The map of a sky without a beam, as the default method sees it.
    pub fn observe(&self, sky: Modes) -> Result<Map> {
        let pixel = self.pixel_windows(self.plan.nside);
        sky.filtered(|ell, spin| self.plan.window(ell, spin) * pixel[slot(spin)][ell])
            .to_map(&self.transform)
    }

    /// A new pixel is missing if any part of it was.
    fn at_common_beam(&self, map: &Map, beam: &Profile, analysis: &Transform) -> Result<Map> {
        let modes = Modes::of(map, analysis).filtered(self.filter_from(beam, map.nside()));
        let mut filtered = modes.to_map(&self.transform)?;
        if map.missing() > 0 {
            let seen = Mask::full(map.grid())?.without_missing(map)?.fitted_to(self.grid())?;
            filtered.blank(&seen.values().iter().map(|&seen| seen < 1.0).collect::<Vec<_>>());
        }
        Ok(filtered)
    }

    /// From `beam` and the pixels of `nside` to the common beam and the study's pixels.
    fn filter_from(&self, beam: &Profile, nside: Nside) -> impl Fn(usize, Spin) -> f64 {
        let pixels = self.pixel_change(nside);
        move |ell, spin| self.plan.window(ell, spin) / beam.at(ell, spin) * pixels(ell, spin)
    }

    fn pixel_change(&self, from: Nside) -> impl Fn(usize, Spin) -> f64 {
        let [old, new] = [from, self.plan.nside].map(|nside| self.pixel_windows(nside));
        move |ell, spin| new[slot(spin)][ell] / old[slot(spin)][ell]
    }

    fn pixel_windows(&self, nside: Nside) -> [Vec<f64>; 2] {
        [Spin::Zero, Spin::Two].map(|spin| pixel_window(nside, self.plan.band_lmax, spin))
    }
}

/// Whether each plane of a map has its weights.
pub fn has_weights(map: &Map) -> bool {
    let own = |stokes| if stokes == Stokes::T { Weight::TT } else { Weight::QQ };
    map.planes().all(|(stokes, _)| map.weight(own(stokes)).is_some())
}
