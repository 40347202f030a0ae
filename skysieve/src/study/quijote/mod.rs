//! The synchrotron's spectra in patches of QUIJOTE's sky, after Casas et al.
//!
//! `survey` reads or simulates the maps, and `places` cuts them into one `field` a region. Each
//! field draws `skies` and `noise` like its data for every `simulation`. Those give the network's
//! `response` and the errors of each `estimate`. The other modules make the report.

mod appendix;
mod estimate;
mod field;
mod figures;
mod means;
mod noise;
mod patch;
mod places;
mod report;
mod response;
mod simulation;
mod skies;
mod survey;
mod tables;

use std::path::PathBuf;
use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};
use sky::channels::Channel;
use sky::flat::{Fft2, Grid};
use sky::region::Settings;
use sky::{Instrument, Nside};

use self::places::Place;
use self::survey::Survey;
use super::{Analysis, Provenance, Report, Shared, Values};
use crate::card::{Geometry, PatchLayout};
use crate::output::StagedFolder;
use crate::regions::{self, Labels, SITES, Site};
use crate::{Error, Model, Progress, Result};

const BANDS: usize = 4;
/// The skies of each region: as in the paper, with `--quick`, and at the least.
const SIMULATIONS: usize = 100;
const QUICK_SIMULATIONS: usize = 24;
const FEWEST_SIMULATIONS: usize = 4;
/// The coarsest maps that hold the fitted multipoles.
const COARSEST: usize = 128;

/// What only this study takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// A patch's Galactic centre in degrees; repeat it for more [default: twelve of Casas et al.]
    #[arg(long, value_name = "L,B", allow_hyphen_values = true)]
    pub at: Vec<String>,
    /// A map of region numbers: each patch keeps only the region that holds its centre
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Leave out the checks of FDEC, curvature and noise
    #[arg(long)]
    pub no_appendix: bool,
}

/// What does not depend on the maps.
struct Tools {
    instrument: Instrument,
    model: Model,
    layout: PatchLayout,
    target: Channel,
    settings: Settings,
    /// For a patch, and for the wider periodic grid on which it is simulated.
    fft: Fft2,
    canvas: Fft2,
    /// This many first skies are also varied with their random numbers kept, which shows a change
    /// precisely.
    varied: usize,
    seed: u64,
    published: bool,
    trust: bool,
}

impl Tools {
    fn new(shared: &Shared) -> Result<Self> {
        let model = Model::load("quijote")?;
        let card = model.card()?;
        let maps = card.separation()?;
        let (Geometry::Patch(layout), Some(ghz), Some(fwhm_arcmin)) =
            (maps.geometry.clone(), maps.target.ghz, maps.target.beam_arcmin)
        else {
            return Err(Error::invalid("the built-in model has no patch layout or target"));
        };
        let mut settings = regions::settings(layout.size, Some(layout.pixel_arcmin));
        settings.bin = shared.bin.map_or(settings.bin, |bin| bin as f64);
        // Bins that cannot be fitted are refused before any map is read.
        settings.fitter(Array2::from_elem(settings.grid.shape(), true).view(), |_| 1.0)?;
        Ok(Self {
            instrument: Instrument::load("quijote")?,
            target: Channel { ghz, fwhm_arcmin },
            fft: Fft2::new(settings.grid),
            canvas: Fft2::new(Grid::square(layout.size * 5 / 4, layout.pixel_arcmin)),
            varied: if shared.quick { 8 } else { 24 },
            seed: shared.seed,
            published: shared.as_published,
            trust: shared.trust_inputs,
            model,
            layout,
            settings,
        })
    }
}

pub(super) struct Quijote {
    tools: Arc<Tools>,
    survey: Survey,
    /// The centres as they were given, and the map that outlines their regions.
    sites: Vec<Site>,
    labels: Option<Labels>,
    places: Vec<Place>,
    simulations: usize,
    appendix: bool,
}

impl Quijote {
    pub fn open(shared: &Shared, own: &Options, progress: &dyn Progress) -> Result<Self> {
        let usual = if shared.quick { QUICK_SIMULATIONS } else { SIMULATIONS };
        let simulations = shared.sims.unwrap_or(usual);
        if simulations < FEWEST_SIMULATIONS {
            return Err(Error::invalid(format!(
                "{simulations} skies give no error bar; give --sims {FEWEST_SIMULATIONS} or more"
            )));
        }
        let site = |text: &String| Ok(Site { region: None, centre: text.parse()? });
        let given = own.at.iter().map(site).collect::<Result<Vec<_>>>()?;
        let sites = if given.is_empty() { SITES.to_vec() } else { given };
        let tools = Arc::new(Tools::new(shared)?);
        let mut survey = if shared.maps.is_empty() {
            let nside = shared.nside.unwrap_or(if shared.quick { COARSEST } else { 512 });
            if !(COARSEST..=2048).contains(&nside) {
                let problem = format!("the fit needs --nside from {COARSEST} to 2048, not {nside}");
                return Err(Error::invalid(problem));
            }
            let nside = Nside::new(nside)?;
            let keep = survey::kept(&shared.mask, shared.ordering, sky::Grid::ring(nside))?;
            Survey::simulate((nside, shared.seed), true, &keep, &tools, progress)?
        } else {
            Survey::read(shared, &tools, progress)?
        };
        survey.files.extend(shared.mask.iter().map(|path| ("mask".into(), path.clone())));
        survey.files.extend(own.labels.iter().map(|path| ("labels".into(), path.clone())));
        let read = |path| Labels::read(path, shared.ordering, survey.grid().frame());
        let labels = own.labels.as_deref().map(read).transpose()?;
        let places = places::plan(&survey, &sites, labels.as_ref(), &tools, progress)?;
        // The regions hold all that is needed of the halves.
        survey.halves.iter_mut().flatten().for_each(Vec::clear);
        Ok(Self { tools, survey, sites, labels, places, simulations, appendix: !own.no_appendix })
    }
}

impl Analysis for Quijote {
    fn inputs(&self) -> Vec<(String, PathBuf)> {
        self.survey.files.clone()
    }

    fn outputs(&self) -> &'static [&'static str] {
        report::OUTPUTS
    }

    fn simulations(&self) -> usize {
        self.simulations
    }

    fn simulate(&self, number: usize) -> Result<Values> {
        places::simulate(&self.places, number)
    }

    fn assemble(
        &self,
        simulations: &[Values],
        folder: &StagedFolder,
        provenance: &Provenance,
        progress: &dyn Progress,
    ) -> Result<Report> {
        let fitted = places::fit(&self.places, simulations)?;
        report::write(self, &fitted, folder, &provenance.header(), progress)
    }
}
