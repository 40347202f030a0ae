//! Writing a simulated survey and its truth to a folder.

use std::path::{Path, PathBuf};

use serde::Serialize;
use sky::fits::{Header, MapFile, write_map};
use sky::harmonics::Beam;
use sky::simulate::{Planes, Settings, Simulator, Sky, SkyModel, Split, release};
use sky::{Instrument, Nside};

use crate::output::{self, StagedFolder};
use crate::{Error, Progress, Result};

/// What to simulate.
#[derive(Clone, Debug)]
pub struct SimulateOptions {
    /// A built-in instrument's name, or a TOML file.
    pub instrument: PathBuf,
    /// A built-in sky model's name, or a TOML file.
    pub sky: PathBuf,
    /// The maps' resolution.
    pub nside: usize,
    /// The Stokes parameters.
    pub planes: Planes,
    /// The seed.
    pub seed: u64,
    /// Which simulation of that seed.
    pub number: u64,
    /// A Gaussian beam that every band is smoothed to, noise and all.
    pub smooth_arcmin: Option<f64>,
    /// Beams in place of the instrument's Gaussians: a band's name, and arcminutes or a file.
    pub beams: Vec<(String, String)>,
    /// The truth's beam. Without it, the smoothed maps' beam or 1°.
    pub truth_arcmin: Option<f64>,
    /// One of the instrument's noise presets.
    pub noise_preset: Option<String>,
    /// Whether to write two halves of each band too.
    pub halves: bool,
    /// Whether to write each band without noise, footprint or filter too.
    pub signal: bool,
    /// Whether FDEC is applied. Without it, as the survey does.
    pub fdec: Option<bool>,
}

impl SimulateOptions {
    /// T, Q and U of the default sky at nside 512, as the survey released them.
    pub fn new(instrument: impl Into<PathBuf>) -> Self {
        Self {
            instrument: instrument.into(),
            sky: "default".into(),
            nside: 512,
            planes: Planes::All,
            seed: 0,
            number: 0,
            smooth_arcmin: None,
            beams: Vec::new(),
            truth_arcmin: None,
            noise_preset: None,
            halves: false,
            signal: false,
            fdec: None,
        }
    }

    fn splits(&self) -> &'static [Split] {
        if self.halves { &[Split::Whole, Split::First, Split::Second] } else { &[Split::Whole] }
    }
}

/// What [`simulate`] wrote. Lists of bands are in the instrument's order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Simulated {
    /// The seed.
    pub seed: u64,
    /// The simulation's number.
    pub number: u64,
    /// The maps' resolution.
    pub nside: usize,
    /// Each band's map.
    pub maps: Vec<PathBuf>,
    /// Each band's two halves, if asked for.
    pub halves: Vec<[PathBuf; 2]>,
    /// Each band without noise, if asked for.
    pub signal: Vec<PathBuf>,
    /// Each part of the sky alone.
    pub truth: Vec<Truth>,
}

/// A map of one part of the sky, in µK_CMB.
#[derive(Clone, Debug, Serialize)]
pub struct Truth {
    /// `cmb`, `sources` or a component's name.
    pub name: String,
    /// The band that it is given in: the one where it is brightest.
    pub band: String,
    /// Its Gaussian beam.
    pub fwhm_arcmin: f64,
    /// The file.
    pub path: PathBuf,
}

/// Simulates a survey, and writes its maps in the released layout, with the truth, to `folder`.
pub fn simulate(
    options: &SimulateOptions,
    folder: &Path,
    progress: &dyn Progress,
) -> Result<Simulated> {
    let mut instrument = Instrument::load(&options.instrument)?;
    if let Some(preset) = &options.noise_preset {
        instrument = instrument.with_noise_preset(preset)?;
    }
    instrument.survey.fdec = options.fdec.unwrap_or(instrument.survey.fdec);
    let (model, nside) = (SkyModel::load(&options.sky)?, Nside::new(options.nside)?);
    release::check(&instrument, nside)?;
    let settings = Settings {
        smooth_arcmin: options.smooth_arcmin,
        beams: beams(&instrument, &options.beams)?,
        ..Settings::new(nside, options.planes)
    };
    let truth_arcmin = options.truth_arcmin.or(options.smooth_arcmin).unwrap_or(60.0);
    let truth_beam = Beam::gaussian(truth_arcmin)?;
    let mut inputs = model.files();
    inputs.extend(
        [options.instrument.clone(), options.sky.clone()].into_iter().filter(|p| p.is_file()),
    );
    inputs.extend(settings.beams.iter().filter_map(|beam| Some(beam.path()?.to_owned())));
    spare_observations(folder, &instrument, nside, options)?;
    let staged = StagedFolder::new(folder, inputs)?;
    let simulator = Simulator::new(&instrument, &model, settings)?;
    simulator.notes().iter().for_each(|note| progress.note(note));

    let (seed, number, names) = (options.seed, options.number, model.names());
    let header = Header::new()
        .with("ORIGIN", concat!("skysieve ", env!("CARGO_PKG_VERSION")), "simulated, not observed")
        .with("SIMSEED", seed.to_string(), "seed")
        .with("SIMNUM", number.to_string(), "simulation number");
    let (bands, steps) = (instrument.bands.len(), instrument.bands.len() + names.len());
    progress.step("simulating", 0, steps)?;
    let sky = simulator.sky(seed, number);
    let writer = Writer { options, simulator: &simulator, sky, staged: &staged, folder, header };
    let mut written = Simulated { seed, number, nside: nside.get(), ..Simulated::default() };
    for band in 0..bands {
        writer.band(band, &mut written)?;
        progress.step("simulating", band + 1, steps)?;
    }
    for (name, done) in names.iter().zip(bands + 1..) {
        let band = &instrument.bands[writer.sky.brightest_band(name)];
        let mut header = writer.header.clone().with_beam(truth_arcmin).with("COMPNENT", *name, "");
        if *name != "cmb" {
            header = header.with("FREQ", format!("{} GHz", band.ghz), "");
        }
        let file = format!("truth_{name}.fits");
        write_map(
            &staged.path(&file),
            &writer.sky.truth(name, band.into(), &truth_beam)?,
            &header,
        )?;
        let (name, band, path) = (name.to_string(), band.name.clone(), folder.join(file));
        written.truth.push(Truth { name, band, fwhm_arcmin: truth_arcmin, path });
        progress.step("simulating", done, steps)?;
    }
    let description =
        toml::to_string(&instrument).map_err(|cause| Error::invalid(cause.to_string()))?;
    output::write(&staged.path("simulated_instrument.toml"), description.as_bytes())?;
    output::write(&staged.path("simulated_sky.toml"), model.to_toml()?.as_bytes())?;
    staged.commit()?;
    Ok(written)
}

/// Simulated maps have the names of the released ones, which must not be lost to them.
fn spare_observations(
    folder: &Path,
    instrument: &Instrument,
    nside: Nside,
    options: &SimulateOptions,
) -> Result<()> {
    for band in &instrument.bands {
        for &split in options.splits() {
            let smoothed = options.smooth_arcmin.is_some();
            let path = folder.join(release::file_name(instrument, band, nside, smoothed, split));
            if path.is_file() && MapFile::open(&path).is_ok_and(|map| map.text("SIMSEED").is_none())
            {
                let problem = "was not simulated, and would be replaced; choose another folder";
                return Err(Error::file(&path, problem));
            }
        }
    }
    Ok(())
}

/// Every band's beam, with those that the user gave in place of the instrument's.
fn beams(instrument: &Instrument, given: &[(String, String)]) -> Result<Vec<Beam>> {
    let own = instrument.bands.iter().map(|band| Beam::gaussian(band.fwhm_arcmin));
    let mut beams = own.collect::<sky::Result<Vec<_>>>()?;
    for (name, beam) in given {
        let Some(band) = instrument.band_index(name) else {
            let known: Vec<_> = instrument.bands.iter().map(|band| &band.name).collect();
            return Err(Error::invalid(format!(
                "there is no band {name:?}; the bands are {known:?}"
            )));
        };
        beams[band] = Beam::from_argument(beam)?;
    }
    Ok(beams)
}

struct Writer<'a> {
    options: &'a SimulateOptions,
    simulator: &'a Simulator,
    sky: Sky<'a>,
    staged: &'a StagedFolder,
    folder: &'a Path,
    header: Header,
}

impl Writer<'_> {
    /// Writes one band's files and lists them in `written`.
    fn band(&self, index: usize, written: &mut Simulated) -> Result<()> {
        let (instrument, settings) = (self.simulator.instrument(), self.simulator.settings());
        let (band, signal) = (&instrument.bands[index], self.sky.signal(index));
        let header = match self.simulator.beam(index).fwhm_arcmin() {
            Some(arcmin) => self.header.clone().with_beam(arcmin),
            None => self.header.clone(),
        };
        if self.options.signal {
            let file = format!("signal_{}.fits", band.name);
            let header = header.clone().with("FREQ", format!("{} GHz", band.ghz), "");
            write_map(&self.staged.path(&file), &signal, &header)?;
            written.signal.push(self.folder.join(file));
        }
        let splits = self.options.splits();
        let mut paths = Vec::new();
        for (&split, map) in splits.iter().zip(self.sky.splits(index, &signal, splits)?) {
            let smoothed = settings.smooth_arcmin.is_some();
            let file = release::file_name(instrument, band, settings.nside, smoothed, split);
            release::write(&self.staged.path(&file), instrument, band, map, &header)?;
            paths.push(self.folder.join(file));
        }
        written.maps.push(paths.remove(0));
        written.halves.extend(<[PathBuf; 2]>::try_from(paths));
        Ok(())
    }
}
