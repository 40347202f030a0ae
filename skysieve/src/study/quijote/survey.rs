//! QUIJOTE's maps: the user's files or a simulated survey, masked alike in every band.

use sky::harmonics::Beam;
use sky::mask::Mask;
use sky::observation::{Expected, ObservedBand};
use sky::simulate::{Planes, Settings, Simulator, SkyModel};
use sky::{Instrument, Map, Nside, Observation, Ordering, Stokes};

use super::Setup;
use crate::study::{Shared, observed, splits};
use crate::{Progress, Result};

pub struct Survey {
    /// Q and U in RING order.
    pub observation: Observation<'static>,
    /// The synchrotron that the network should give, if the sky is simulated.
    pub truth: Option<Map>,
}

impl Survey {
    pub fn open(shared: &Shared, setup: &Setup, progress: &dyn Progress) -> Result<Self> {
        let stokes = vec![Stokes::Q, Stokes::U];
        let expected = Expected { stokes, ..Expected::instrument(&setup.instrument) };
        let observation = shared.observe(&expected, progress)?.in_ordering(Ordering::Ring)?;
        Ok(Self { observation, truth: None })
    }

    /// The default sky as `instrument` would release it, in two halves.
    pub fn simulate(
        instrument: &Instrument,
        nside: Nside,
        setup: &Setup,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let settings = Settings::new(nside, Planes::Polarization);
        let simulator = Simulator::new(instrument, &SkyModel::load("default")?, settings)?;
        let (sky, bands) = (simulator.sky(setup.seed, 0), &instrument.bands);
        let mut halves = [Vec::new(), Vec::new()];
        for (at, band) in bands.iter().enumerate() {
            progress.step("simulating the survey", at, bands.len())?;
            for (half, map) in halves.iter_mut().zip(sky.halves(at)?) {
                half.push((ObservedBand::from(band), map));
            }
        }
        let [first, second] = halves.map(Observation::from_maps);
        let beam = Beam::gaussian(setup.target.fwhm_arcmin)?;
        let truth = sky.truth("synchrotron", (&bands[0]).into(), &beam)?;
        Ok(Self { observation: Observation::from_halves([first?, second?])?, truth: Some(truth) })
    }

    /// Cuts what the user's masks do, or with none the survey's own analysis mask, and any pixel
    /// that one band or half lacks.
    pub fn masked(mut self, shared: &Shared) -> Result<Self> {
        let grid = self.observation.grid();
        let mut masks = shared.masks(&[Stokes::Q])?;
        if masks.is_empty() {
            masks.push(Mask::quijote(grid)?);
        }
        let mask = masks
            .iter()
            .try_fold(observed(&splits(&self.observation))?, |all, m| all.product(m))?;
        let cut: Vec<_> = mask.kept(grid)?.iter().map(|kept| !kept).collect();
        self.truth.iter_mut().for_each(|truth| truth.blank(&cut));
        Ok(Self { observation: self.observation.masked(cut), ..self })
    }
}
