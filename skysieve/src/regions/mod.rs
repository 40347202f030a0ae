//! Power laws of EE and BB in patches of sky: the work of `skysieve regions`.

mod labels;
mod report;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;
use serde::Serialize;
use sky::fits::ReadOptions;
use sky::flat::{Grid, PolarizedFit};
use sky::harmonics::Beam;
use sky::patch::Centre;
use sky::region::{Plan, Region, Settings};
use sky::{Map, Ordering, Stokes, Unit};

pub use self::labels::Labels;
pub(crate) use self::report::rounded;
use crate::clean::{BandMap, Input, ReadMap, Source};
use crate::plot::Figure;
use crate::{Error, Progress, Result, output};

/// A patch's name and its Galactic centre.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Site {
    /// Its number among the regions of Fuskeland et al. (2014), if it is one of them.
    pub region: Option<usize>,
    /// Galactic longitude and latitude.
    #[serde(flatten)]
    pub centre: Centre,
}

impl Site {
    /// Plans its patch for maps on `grid`. With `labels` that keeps only the pixels labelled like
    /// its centre, and the site that is returned has that label.
    pub(crate) fn plan(
        self,
        grid: sky::Grid,
        beam: &Beam,
        settings: &Settings,
        observed: impl Fn(usize) -> bool,
        labels: Option<&Labels>,
    ) -> Result<(Self, Plan)> {
        let centre = self.centre.galactic_to(grid.frame());
        let label = labels.map(|labels| labels.at(centre.vector()));
        let inside = |pixel| {
            let own = label.flatten();
            own.is_some() && labels.and_then(|labels| labels.at(grid.vector(pixel))) == own
        };
        let outline = labels.map(|_| &inside as &dyn Fn(usize) -> bool);
        let plan = Region::plan(centre, grid, beam, settings, observed, outline)?;
        Ok((Self { region: label.unwrap_or(self.region), ..self }, plan))
    }

    /// The error, saying where it arose.
    pub(crate) fn blame(self, error: Error) -> Error {
        Error::invalid(format!("at {}: {error}", self.centre))
    }
}

/// The twelve patches of Casas et al.
pub const SITES: [Site; 12] = {
    const fn site(region: usize, lon: f64, lat: f64) -> Site {
        Site { region: Some(region), centre: Centre { lon, lat } }
    }
    [
        site(1, 60.0, 75.0),
        site(2, 160.0, 45.0),
        site(3, 60.0, 45.0),
        site(4, 340.0, 90.0),
        site(6, 200.0, 45.0),
        site(8, 120.0, -30.0),
        site(9, 275.0, -75.0),
        site(13, 45.0, 45.0),
        site(17, 90.0, 0.0),
        site(18, 135.0, 0.0),
        site(19, 165.0, 0.0),
        site(20, 225.0, 0.0),
    ]
};

/// Where and how to fit, and what to assume of files that do not say.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    /// Galactic centres; [`SITES`] if there are none.
    pub centres: Vec<Centre>,
    /// The beam to divide out; by default the one that the files state.
    pub beam: Option<Beam>,
    /// Masks. A pixel is kept where all of them are at least a half.
    pub masks: Vec<Source<'a>>,
    /// A map of whole numbers. Each patch keeps only the pixels labelled like its centre.
    pub labels: Option<PathBuf>,
    /// The patch, its taper and the multipoles.
    pub settings: Settings,
    /// The unit of maps that state none.
    pub unit: Option<Unit>,
    /// The ordering of files that state none.
    pub ordering: Option<Ordering>,
}

/// The default settings on a patch of `size` pixels a side, by default as wide as the usual one.
/// The border's taper keeps its share of the side.
pub fn settings(size: usize, pixel_arcmin: Option<f64>) -> Settings {
    let mut settings = Settings::default();
    let usual_side = 60.0 * (settings.grid.nx as f64 * settings.grid.dx).to_degrees();
    let pixel = pixel_arcmin.unwrap_or(usual_side / size as f64);
    settings.grid = Grid::square(size, pixel);
    settings.apodization.border_degrees *= size as f64 * pixel / usual_side;
    settings
}

/// One patch's result.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The patch. With a label map, `region` is the label at its centre.
    #[serde(flatten)]
    pub site: Site,
    /// The share of it that has data.
    pub observed: f64,
    /// None if the data are too few.
    pub fit: Option<PolarizedFit>,
}

/// The results, in the order of the centres.
#[derive(Clone, Debug, Serialize)]
pub struct Regions {
    /// One row for each patch.
    pub regions: Vec<Row>,
}

/// Fits one map's spectra, or two maps' cross-spectra, and writes `table` and a plot beside it.
pub fn run(
    maps: &[Input],
    table: &Path,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Regions> {
    let plot = Figure::path_beside(table);
    let sources = maps.iter().map(|map| &map.source).chain(&options.masks);
    let files = sources.filter_map(Source::path).chain(options.labels.as_deref());
    let inputs: Vec<_> = files.chain(options.beam.as_ref().and_then(Beam::path)).collect();
    output::check_not_fits(table, &inputs)?;
    output::check(&plot, &inputs)?;
    let regions = measure(maps, options, progress)?;
    regions.figure().write_png(&plot)?;
    regions.table().write_csv(table)?;
    Ok(regions)
}

/// Reads one map or two, and fits them.
pub fn measure(inputs: &[Input], options: &Options, progress: &dyn Progress) -> Result<Regions> {
    if !(1..=2).contains(&inputs.len()) {
        return Err(Error::invalid("give one map, or two for their cross-spectra"));
    }
    let (mut maps, beams): (Vec<_>, Vec<_>) =
        inputs.iter().map(|input| read(input, options, progress)).collect::<Result<_>>()?;
    let grid = maps[0].grid();
    if let Some(other) = maps.get(1).map(Map::grid).filter(|&other| other != grid) {
        let [first, second] = [grid, other].map(|g| format!("nside {} ({})", g.nside(), g.frame()));
        let problem = format!("has {second}, and the other map {first}; give maps on one grid");
        return Err(Error::file(inputs[1].label(), problem));
    }
    for source in &options.masks {
        let mask = source.read_mask(options.ordering)?.fitted_to(grid);
        let mask = mask.map_err(|error| error.in_file(source.mask_label()))?;
        let cut: Vec<_> = mask.values().iter().map(|&weight| weight < 0.5).collect();
        maps[0].blank(&cut);
    }
    let labels =
        options.labels.as_ref().map(|path| Labels::read(path, options.ordering, grid.frame()));
    let beam = options.beam.clone().map_or_else(|| stated_beam(inputs, &beams, progress), Ok)?;
    if maps.len() == 1 {
        progress
            .note("one map's spectra include its noise; two halves of the data would cancel it");
    }
    let unnumbered = options.centres.iter().map(|&centre| Site { region: None, centre });
    let sites = if options.centres.is_empty() { SITES.to_vec() } else { unnumbered.collect() };
    let job = Job { sites: &sites, beam: &beam, settings: &options.settings };
    job.fit(&maps[0], maps.get(1), labels.transpose()?.as_ref(), progress)
}

/// What to fit in maps that are already in memory.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// The patches.
    pub sites: &'a [Site],
    /// The beam to divide out.
    pub beam: &'a Beam,
    /// The patch, its taper and the multipoles.
    pub settings: &'a Settings,
}

impl Job<'_> {
    /// Fits the cross-spectra of two maps on one grid, or the auto-spectra of one. A pixel that is
    /// missing in either is left out of both.
    pub fn fit(
        &self,
        first: &Map,
        second: Option<&Map>,
        labels: Option<&Labels>,
        progress: &dyn Progress,
    ) -> Result<Regions> {
        let grid = first.grid();
        if second.is_some_and(|second| second.grid() != grid) {
            return Err(Error::invalid("the maps differ in nside, ordering or frame"));
        }
        let planes = [first].into_iter().chain(second);
        let planes =
            planes.flat_map(|map| [Stokes::Q, Stokes::U].map(|stokes| map.require(stokes)));
        let planes = planes.collect::<Result<Vec<_>, _>>()?;
        let observed = |pixel: usize| planes.iter().all(|plane| plane[pixel].is_finite());
        let done = AtomicUsize::new(0);

        let row = |site: &Site| -> Result<Row> {
            let (site, plan) = site.plan(grid, self.beam, self.settings, observed, labels)?;
            let fit = plan.region.map(|region| region.fit(first, second)).transpose();
            let fit = fit.map_err(|error| site.blame(error.into()))?;
            progress.step("regions", done.fetch_add(1, Relaxed) + 1, self.sites.len())?;
            Ok(Row { site, observed: plan.observed, fit })
        };
        // Gathered first, so that the error reported does not depend on which thread was quickest.
        let rows: Vec<_> = self.sites.par_iter().map(row).collect();
        Ok(Regions { regions: rows.into_iter().collect::<Result<_>>()? })
    }
}

/// Q and U in RING order, with exact zeros taken as unobserved: some surveys blank with them.
/// The stated beam comes with them.
fn read(input: &Input, options: &Options, progress: &dyn Progress) -> Result<(Map, Option<f64>)> {
    let note = |text: &str| progress.note(&format!("{}: {text}", input.label().display()));
    let (stokes, unit, ordering) = (vec![Stokes::Q, Stokes::U], options.unit, options.ordering);
    let assumed = ReadOptions { stokes, unit, ordering, ..Default::default() };
    let BandMap { mut map, beam_arcmin } = input.read(&assumed, progress)?;
    let (q, u) = (map.require(Stokes::Q)?, map.require(Stokes::U)?);
    let blank: Vec<_> = q.iter().zip(u).map(|(&q, &u)| q == 0.0 && u == 0.0).collect();
    let count = blank.iter().filter(|&&blank| blank).count();
    if count > 0 {
        note(&format!("{count} pixels where Q and U are both zero are taken as unobserved"));
        map.blank(&blank);
    }
    Ok((map, beam_arcmin))
}

/// The Gaussian whose square is the product of the beams that the maps state.
fn stated_beam(inputs: &[Input], beams: &[Option<f64>], progress: &dyn Progress) -> Result<Beam> {
    let stated: Vec<_> = beams.iter().flatten().copied().collect();
    if stated.is_empty() {
        progress.note("no beam is stated, so none is divided out; --beam 60 would take out 1°");
        return Ok(Beam::default());
    }
    if let Some(silent) = beams.iter().position(Option::is_none) {
        return Err(Error::file(
            inputs[silent].label(),
            "states no beam, unlike the other map; give --beam",
        ));
    }
    let fwhm = (stated.iter().map(|fwhm| fwhm * fwhm).sum::<f64>() / stated.len() as f64).sqrt();
    progress.note(&format!("the stated beam, {fwhm:.2}′, is divided out"));
    Ok(Beam::gaussian(fwhm)?)
}
