//! The simulated sky that stands in for the user's maps, and the Galaxy of the simulations.

use rayon::prelude::*;
use sky::harmonics::Beam;
use sky::simulate::{Cmb, Frequency, NoiseModel, Settings, Simulator, Sky, SkyModel, Split};
use sky::{Instrument, Map, Nside};

use super::beams::BandBeam;
use super::plan::Plan;
use super::survey::Source;
use super::{Options, Planes};
use crate::Result;

/// The number of the simulations' Galaxy among a seed's skies, far from any that users draw.
const GALAXY: u64 = 1 << 40;
/// Masks cut the sources that are brighter.
const UNMASKED_JY: f64 = 1.0;

/// The default sky without B modes, seen with more or less noise than its weights state.
pub fn simulator(instrument: &Instrument, nside: Nside, options: &Options) -> Result<Simulator> {
    let mut real = instrument.clone();
    for band in &mut real.bands {
        let factor = 1.0 + options.noise_error.unwrap_or(0.0) / 100.0;
        band.noise.temperature *= factor;
        band.noise.polarization *= factor;
    }
    let cmb = Some(Cmb { b_modes: false, ..Cmb::default() });
    let model = SkyModel { cmb, ..SkyModel::load("default")? };
    let planes = options.stokes.unwrap_or(Planes::Tqu);
    Ok(Simulator::new(&real, &model, Settings::new(nside, planes.into()))?)
}

/// One simulated sky as a survey's maps.
pub struct Known<'a> {
    sky: Sky<'a>,
    nside: Nside,
    planes: Planes,
    splits: &'static [Split],
    stated_noise: NoiseModel,
    beams: Vec<BandBeam>,
}

impl<'a> Known<'a> {
    pub fn new(
        simulator: &'a Simulator,
        instrument: &Instrument,
        seed: u64,
        planes: Planes,
        halves: bool,
    ) -> Result<Self> {
        let nside = simulator.settings().nside;
        let beam =
            |(at, band): (_, &sky::Band)| BandBeam::new(at, band, Some(band.fwhm_arcmin), false);
        Ok(Self {
            sky: simulator.sky(seed, 0),
            nside,
            planes,
            splits: if halves { &[Split::First, Split::Second] } else { &[Split::Whole] },
            stated_noise: NoiseModel::survey(instrument, nside, planes.into())?,
            beams: instrument.bands.iter().enumerate().map(beam).collect::<Result<_>>()?,
        })
    }
}

impl Source for Known<'_> {
    fn nside(&self) -> Nside {
        self.nside
    }

    fn planes(&self) -> Planes {
        self.planes
    }

    fn splits(&self) -> usize {
        self.splits.len()
    }

    fn beams(&self) -> &[BandBeam] {
        &self.beams
    }

    fn band(&self, band: usize) -> Result<Vec<Map>> {
        let share = 1.0 / self.splits.len() as f32;
        let maps = self.sky.splits(band, &self.sky.signal(band), self.splits)?;
        maps.into_iter().map(|map| Ok(self.stated_noise.with_weights(map, band, share)?)).collect()
    }

    fn true_cmb(&self) -> Result<Option<Map>> {
        Ok(Some(self.sky.truth("cmb", Frequency::Ghz(100.0), &Beam::default())?))
    }
}

/// The default sky's foregrounds in each band, at the plan's resolution and beam.
pub fn galaxy(instrument: &Instrument, plan: &Plan, planes: Planes, seed: u64) -> Result<Vec<Map>> {
    let mut model = SkyModel { cmb: None, ..SkyModel::load("default")? };
    model.sources.iter_mut().for_each(|sources| sources.brightest_jy = UNMASKED_JY);
    let mut settings = Settings::new(plan.nside, planes.into());
    settings.smooth_arcmin = Some(plan.beam_arcmin);
    let simulator = Simulator::new(instrument, &model, settings)?;
    let sky = simulator.sky(seed, GALAXY);
    Ok((0..instrument.bands.len()).into_par_iter().map(|band| sky.signal(band)).collect())
}
