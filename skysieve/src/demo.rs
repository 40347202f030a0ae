//! The whole path on a simulated sky, from files to a picture.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sky::fits::{Header, write_map};
use sky::simulate::{Frequency, Planes, Settings, Simulator, SkyModel};
use sky::{Instrument, Nside, Stokes};

use crate::clean::{Cleaner, Input, Options, Summary};
use crate::output::{self, StagedFolder};
use crate::picture::{Picture, png};
use crate::{Model, Progress, Result, Silent};

const NSIDE: usize = 128;
const BEAM_ARCMIN: f64 = 60.0;
/// One scale for the input and the output, in µK.
const COLOUR_LIMIT: f64 = 300.0;

/// What the demonstration found and wrote.
#[derive(Clone, Debug, Serialize)]
pub struct Demo {
    /// The cleaned map's digest and counts.
    #[serde(flatten)]
    pub summary: Summary,
    /// The rms of the simulated CMB, in µK.
    pub cmb_rms: f64,
    /// The rms of the K band less that CMB.
    pub input_error_rms: f64,
    /// The rms of the cleaned map less that CMB: noise, and what is left of the Galaxy.
    pub residual_rms: f64,
    /// The engine against the float network; none in a build without the `train` feature.
    pub relative_rms: Option<f64>,
    /// The files written.
    #[serde(serialize_with = "crate::output::lossy")]
    pub files: Vec<PathBuf>,
}

/// Simulates WMAP's five bands, cleans them with `cmb`, and writes maps and a picture.
pub fn demo(folder: &Path, seed: u64, progress: &dyn Progress) -> Result<Demo> {
    let staged = StagedFolder::new(folder, None::<&Path>)?;
    let (model, wmap) = (Model::load("cmb")?, Instrument::load("wmap")?);
    progress.note("simulating five WMAP bands at 1°");
    let mut settings = Settings::new(Nside::new(NSIDE)?, Planes::Temperature);
    settings.smooth_arcmin = Some(BEAM_ARCMIN);
    let simulator = Simulator::new(&wmap, &SkyModel::load("default")?, settings)?;
    let sky = simulator.sky(seed, 0);
    let (mut inputs, mut observed) = (Vec::new(), Vec::new());
    for (at, band) in wmap.bands.iter().enumerate() {
        progress.step("simulating", at, wmap.bands.len())?;
        let path = staged.path(format!("simulated_{}.fits", band.name));
        observed.push(sky.observed(at)?);
        let header = Header::new().with("FREQ", band.ghz, "[GHz]").with_beam(BEAM_ARCMIN);
        write_map(&path, &observed[at], &header)?;
        inputs.push(Input::file(path));
    }

    progress.note("cleaning them");
    let cleaner = Cleaner::open(&model, &inputs, &Options::default(), &Silent)?;
    let cleaned = cleaner.to_map(progress)?;
    cleaned.write(&staged.path("cmb.fits"))?;
    #[cfg(feature = "train")]
    let relative_rms = {
        use crate::validate::{FloatNetwork, Validation};
        let float = cleaner.clone().on(&FloatNetwork::of(&model, None)?).to_map(progress)?;
        Some(Validation::of_maps(&cleaned, &float)?.relative_rms)
    };
    #[cfg(not(feature = "train"))]
    let relative_rms = None;

    let truth = sky.truth("cmb", Frequency::Band(&wmap.bands[0]), simulator.beam(0))?;
    let [truth, input, output] =
        [&truth, &observed[0], &cleaned.map].map(|map| map.require(Stokes::T));
    let (truth, input, output) = (truth?, input?, output?);
    let less_cmb = |map: &[f32]| map.iter().zip(truth).map(|(a, b)| a - b).collect::<Vec<_>>();
    let (residual, grid) = (less_cmb(output), cleaner.grid());
    let picture = |title: &str, values, limit: Option<f64>| {
        let picture = Picture::sky(title, values, grid)?;
        let limit = limit.unwrap_or(picture.range()[1]);
        Ok::<_, crate::Error>(picture.scaled([-limit, limit], "µK"))
    };
    let pictures = [
        picture("Input: simulated K band, one of five", input, Some(COLOUR_LIMIT))?,
        picture("Output: the cleaned CMB", output, Some(COLOUR_LIMIT))?,
        picture("Residual: output − simulated CMB", &residual, None)?,
    ];
    output::write(&staged.path("cmb.png"), png(&pictures, 3)?)?;
    Ok(Demo {
        cmb_rms: rms(truth),
        input_error_rms: rms(&less_cmb(input)),
        residual_rms: rms(&residual),
        relative_rms,
        summary: cleaned.summary.clone(),
        files: staged.commit()?,
    })
}

fn rms(values: &[f32]) -> f64 {
    let squares = values.iter().filter(|value| !value.is_nan()).map(|&v| f64::from(v).powi(2));
    (squares.clone().sum::<f64>() / squares.count() as f64).sqrt()
}

impl fmt::Display for Demo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { summary, cmb_rms, input_error_rms, residual_rms, relative_rms, files } = self;
        write!(f, "{summary}")?;
        writeln!(f, "signal   {cmb_rms:.1} µK rms of simulated CMB")?;
        writeln!(
            f,
            "error    {input_error_rms:.0} µK rms in K band, {residual_rms:.1} µK cleaned"
        )?;
        if let Some(relative_rms) = relative_rms {
            writeln!(f, "engine   {relative_rms:.1e} relative rms from the float network")?;
        }
        files.iter().try_for_each(|file| writeln!(f, "wrote    {}", file.display()))
    }
}
