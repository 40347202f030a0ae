//! The analysis of WMAP's five bands by Nørgaard-Nielsen (2012), as published or made sound.

mod beams;
mod corrected;
mod estimate;
mod files;
mod known;
mod maps;
mod mask;
mod modes;
mod options;
mod pages;
mod plan;
mod published;
#[cfg(feature = "train")]
mod residuals;
mod separators;
mod spectrometer;
mod survey;

use std::path::PathBuf;

use sky::spectra::Theory;
use sky::{Instrument, Map, Nside};

use self::files::Files;
use self::known::Known;
pub use self::options::{Options, Planes};
use self::pages::Pages;
use self::plan::{Plan, RELEASED_NSIDE};
use self::separators::Methods;
use self::spectrometer::Spectrometer;
use self::survey::{Source, Splits, Survey};
use super::{Analysis, Provenance, Report, Shared, Values};
use crate::output::StagedFolder;
use crate::{Progress, Result};

/// The doubt in the noise power that the null map cannot remove, in percent.
const NOISE_UNCERTAINTY: f64 = 5.0;

/// A use of random numbers.
#[derive(Clone, Copy)]
enum Draw {
    Calibration,
    Gain,
    Galaxy(u64),
    Simulation(usize),
}

impl Draw {
    /// Far from the numbers of the skies that `simulate` draws with the same seed.
    fn number(self) -> u64 {
        (1 << 32)
            + match self {
                Self::Calibration => 0,
                Self::Gain => 1,
                Self::Galaxy(at) => 2 + at,
                Self::Simulation(number) => 4 + number as u64,
            }
    }
}

pub(super) struct Wmap {
    seed: u64,
    simulations: usize,
    inputs: Vec<(String, PathBuf)>,
    theories: Vec<Theory>,
    /// As a share of the noise power.
    noise_uncertainty: f64,
    /// Whether the mask was made from the maps.
    own_mask: bool,
    survey: Survey,
    /// The simulations' foregrounds in each band; none in the paper's method.
    galaxy: Vec<Map>,
    methods: Methods,
    spectrometer: Spectrometer,
}

impl Wmap {
    pub fn open(shared: &Shared, options: &Options, progress: &dyn Progress) -> Result<Self> {
        options.check(shared)?;
        let instrument = Instrument::load("wmap")?;
        let theories = options.theory.iter().map(|path| Theory::read(path));
        let theories = theories.collect::<Result<_, _>>()?;
        for path in &shared.mask {
            sky::fits::MapFile::open(path)?;
        }
        let role = |role: &'static str| move |path: &PathBuf| (role.to_owned(), path.clone());
        let mut inputs: Vec<_> = shared.mask.iter().map(role("mask")).collect();
        inputs.extend(options.theory.iter().map(role(super::provenance::THEORY)));

        let read = |source: &dyn Source| {
            let plan = Plan::new(shared, source.nside(), source.beams())?;
            Survey::read(source, &instrument, plan, progress)
        };
        let survey = if shared.maps.is_empty() {
            let usual = RELEASED_NSIDE >> (u8::from(shared.quick) + u8::from(!shared.as_published));
            let nside = Nside::new(shared.nside.unwrap_or(usual))?;
            progress.note(&format!("no maps are given; simulating a sky at nside {nside}"));
            let simulator = known::simulator(&instrument, nside, options)?;
            let planes = options.stokes.unwrap_or(Planes::Tqu);
            let halves = options.halves && !shared.as_published;
            read(&Known::new(&simulator, &instrument, shared.seed, planes, halves)?)?
        } else {
            let files = Files::open(shared, options, &instrument, progress)?;
            inputs.extend(files.roles());
            read(&files)?
        };

        let (plan, planes) = (&survey.plan, survey.planes);
        let spectrometer = Spectrometer::new(mask::tapered(&survey, shared)?, plan)?;
        let noise = survey.noise(shared.seed, Draw::Calibration.number())?;
        let fitted = [&survey.whole()?[..], &noise[0]];
        let methods =
            Methods::new(&instrument, planes, plan.published, fitted, spectrometer.mask.values())?;
        let (usual, galaxy) = match (plan.published, shared.quick) {
            (true, quick) => (if quick { 5 } else { 30 }, Vec::new()),
            (false, quick) => (
                if quick { 30 } else { 100 },
                known::galaxy(&instrument, plan, planes, shared.seed)?,
            ),
        };
        let mut study = Self {
            seed: shared.seed,
            simulations: shared.sims.unwrap_or(usual),
            inputs,
            theories,
            noise_uncertainty: options.noise_uncertainty.unwrap_or(NOISE_UNCERTAINTY) / 100.0,
            own_mask: shared.mask.is_empty(),
            survey,
            galaxy,
            methods,
            spectrometer,
        };
        if !shared.as_published {
            study.calibrate(&noise)?;
        }
        Ok(study)
    }

    /// Cleans each split apart, and measures every spectrum.
    fn measure(&self, splits: &Splits) -> Result<Values> {
        let separate = |separator: &separators::Separator, at: usize| separator.apply(&splits[at]);
        self.spectrometer.measure(&self.methods, splits.len(), &separate)
    }
}

impl Analysis for Wmap {
    fn inputs(&self) -> Vec<(String, PathBuf)> {
        self.inputs.clone()
    }

    fn outputs(&self) -> &'static [&'static str] {
        &[
            "cmb.fits",
            "cmb_truth.fits",
            "synchrotron.fits",
            "dust.fits",
            "mask.fits",
            "spectra.csv",
            "errors.csv",
            "covariance.csv",
            "windows.csv",
            "null.csv",
            "methods.csv",
            "weights.csv",
            "models.csv",
            "foregrounds.csv",
            "residuals.csv",
            "scatter.csv",
        ]
    }

    fn simulations(&self) -> usize {
        self.simulations
    }

    fn simulate(&self, number: usize) -> Result<Values> {
        let draw = Draw::Simulation(number);
        match self.survey.plan.published {
            true => self.measure(&self.survey.noise(self.seed, draw.number())?),
            false => self.simulate_sky(draw),
        }
    }

    fn assemble(
        &self,
        simulations: &[Values],
        folder: &StagedFolder,
        provenance: &Provenance,
        progress: &dyn Progress,
    ) -> Result<Report> {
        progress.step("assembling", 0, 3)?;
        let estimates = match self.survey.plan.published {
            true => self.as_published(simulations)?,
            false => self.corrected(simulations)?,
        };
        let mut report = Report::new("The CMB from WMAP's five bands");
        let pages = Pages::new(self, &estimates, provenance);
        pages.summary(&mut report);
        progress.step("assembling", 1, 3)?;
        self.add_maps(&mut report, folder, provenance)?;
        pages.spectra(&mut report, folder)?;
        progress.step("assembling", 2, 3)?;
        pages.comparisons(&mut report)?;
        #[cfg(feature = "train")]
        self.add_residuals(&mut report)?;
        progress.step("assembling", 3, 3)?;
        Ok(report)
    }
}
