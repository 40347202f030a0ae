//! Full-sky bandpowers from maps: the work of `skysieve spectra`.

mod maps;

use std::path::{Path, PathBuf};

use serde::Serialize;
use sky::harmonics::Beam;
use sky::mask::{Mask, Masks, Taper, Tapered, Tapering};
use sky::spectra::{Bandpowers, Estimator, Field, Mode, Pair, Settings, Theory};
use sky::{Map, Stokes};

pub(crate) use self::maps::{Loaded, Opened};
pub use self::maps::{MapOptions, Subject};
use crate::plot::{Figure, Plot, PlotBeside};
use crate::table::Table;
use crate::{Error, Progress, Result, output};

/// Where the beams pass less power than this, dividing by them amplifies what a mask scatters
/// from larger scales: under WMAP's mask, a 1° CMB map is 40% off in the first bin beyond.
const FAINT_POWER: f64 = 1e-3;
/// The bins that are measured past the default ℓmax and dropped. Power above the last bin leaks
/// into it, and these take that up.
const GUARD_BINS: usize = 2;

/// How to measure. The default takes the whole sky, and divides out the stated beams and the pixel
/// window.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// The last multipole [default: the last that the beam resolves, and at most 3·nside − 1]
    #[arg(long, value_name = "L")]
    pub lmax: Option<usize>,
    /// Multipoles in a bin [default: 30, or fewer if that leaves too few bins]
    #[arg(long, value_name = "N")]
    pub bin: Option<usize>,
    /// The maps' beams and masks.
    #[command(flatten)]
    pub maps: MapOptions,
    /// Cut Galactic latitudes this near to the plane
    #[arg(long, value_name = "DEGREES")]
    pub cut_latitude: Option<f64>,
    /// Keep only declinations from 6° to 70°, as QUIJOTE's analysis mask does
    #[arg(long)]
    pub quijote_footprint: bool,
    /// Taper the mask over this distance from its edges; 0 for none [default: 2 for a sharp mask,
    /// 5 when purifying]
    #[arg(long, value_name = "DEGREES")]
    pub apodize: Option<f64>,
    /// The taper's profile
    #[arg(long, value_name = "c1|c2|gaussian", default_value = "c2")]
    pub taper: Taper,
    /// Keep E from leaking into B
    #[arg(long)]
    pub purify_b: bool,
    /// Iterations of each harmonic analysis [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=30))]
    pub iterations: Option<u8>,
    /// Spectra to draw behind the points: a file from CAMB, CLASS, WMAP, Planck or HEALPix
    #[arg(long, value_name = "FILE")]
    pub theory: Option<PathBuf>,
}

/// What was measured.
#[derive(Clone, Debug, Serialize)]
pub struct Spectra {
    /// D_ℓ in µK².
    #[serde(flatten)]
    pub bandpowers: Bandpowers,
    /// The last multipole that bins may reach.
    pub lmax: usize,
    /// Multipoles in a bin.
    pub bin: usize,
    /// The share of the sky's modes that the mask keeps: that of T, if the maps have T.
    pub sky_fraction: f64,
    /// Missing pixels that joined that mask.
    pub missing: usize,
    /// How many bins, from the first, the beams let through.
    pub resolved_bins: usize,
    /// The plot that [`run`] wrote.
    #[serde(skip)]
    pub plot: Option<PathBuf>,
}

/// Measures one map's spectra, or two maps' cross-spectra, and writes `table` and a plot beside it.
pub fn run<'a>(
    maps: &[impl Clone + Into<Subject<'a>>],
    table: &Path,
    options: &'a Options,
    progress: &dyn Progress,
) -> Result<Spectra> {
    let opened = options.maps.open(maps, &[], progress)?;
    output::check_not_fits(table, opened.files().iter().chain(&options.theory))?;
    let plot = PlotBeside::reserve("spectra", table)?;
    let theory = options.theory.as_deref().map(Theory::read).transpose()?;
    let spectra = estimate(&opened, options, progress)?;
    let plot = Some(plot.write(&spectra.figure(theory.as_ref()))?);
    spectra.table().write_csv(table)?;
    Ok(Spectra { plot, ..spectra })
}

/// Measures one map's spectra, or two maps' cross-spectra.
pub fn measure<'a>(
    maps: &[impl Clone + Into<Subject<'a>>],
    options: &'a Options,
    progress: &dyn Progress,
) -> Result<Spectra> {
    estimate(&options.maps.open(maps, &[], progress)?, options, progress)
}

/// The multipoles of a measurement.
struct Reach {
    /// The last that is reported.
    lmax: usize,
    /// The last that is analyzed.
    analyzed: usize,
    bin: usize,
}

impl Reach {
    fn of(opened: &Opened, options: &Options) -> Self {
        let width = |lmax: usize| (lmax.saturating_add(1) / 12).clamp(1, 30);
        if let Some(lmax) = options.lmax {
            return Self { lmax, analyzed: lmax, bin: options.bin.unwrap_or(width(lmax)) };
        }
        let (beams, held) = (opened.beams(), 3 * opened.nside().get() - 1);
        let limit = beams.iter().filter_map(|beam| beam.lmax()).fold(held, usize::min);
        let lmax = (2..limit).find(|&ell| !resolves(beams, ell as f64 + 1.0)).unwrap_or(limit);
        let bin = options.bin.unwrap_or(width(held.min(2 * lmax)));
        Self { lmax, analyzed: lmax.saturating_add(bin.saturating_mul(GUARD_BINS)).min(limit), bin }
    }
}

/// Whether the beams of two maps pass enough power at `ell` in every field.
fn resolves([first, second]: [&Beam; 2], ell: f64) -> bool {
    let power = |mode| first.in_field(ell, mode) * second.in_field(ell, mode);
    Mode::ALL.into_iter().all(|mode| power(mode) > FAINT_POWER)
}

fn estimate(opened: &Opened, options: &Options, progress: &dyn Progress) -> Result<Spectra> {
    let Reach { lmax, analyzed, bin } = Reach::of(opened, options);
    Settings::new(bin, lmax)?;
    let Loaded { mut maps, mut beams, pixel_window, masks } = opened.load(analyzed, progress)?;
    for (at, map) in maps.iter_mut().enumerate() {
        drop_empty_planes(map, opened.label(at), progress)?;
    }
    let (masks, missing) = tapered_masks(&maps, &masks, options, progress)?;
    // TE takes its T from the first map.
    if maps[0].plane(Stokes::T).is_none() && maps[maps.len() - 1].plane(Stokes::T).is_some() {
        maps.reverse();
        beams.reverse();
    }

    let usual = Settings::new(bin, analyzed)?;
    let settings = Settings {
        beams: [beams[0].clone(), beams[beams.len() - 1].clone()],
        purify_b: options.purify_b,
        // NaMaster purifies with the mask cut off there; a longer one moves BB by a percent or two.
        mask_lmax: options.purify_b.then_some(analyzed),
        pixel_window,
        iterations: options.iterations.map_or(usual.iterations, usize::from),
        ..usual
    };
    let (sky_fraction, steps) = (masks.temperature.sky_fraction(), maps.len() + 1);
    let estimator = match maps[0].plane(Stokes::T) {
        Some(_) => Estimator::without_dipole(masks, &settings)?,
        None => Estimator::new(masks, &settings)?,
    };
    let mut fields = Vec::new();
    for map in maps {
        progress.step("spectra", fields.len() + 1, steps)?;
        fields.push(estimator.field(&map)?);
    }
    for fit in fields.iter().filter_map(Field::dipole) {
        let (monopole, dipole) = (fit.monopole, fit.amplitude());
        progress.note(&format!(
            "a monopole of {monopole:.1} µK and a dipole of {dipole:.1} µK are removed"
        ));
    }
    progress.step("spectra", steps, steps)?;
    let mut bandpowers = estimator.bandpowers(&fields[0], &fields[fields.len() - 1]);
    let Bandpowers { ell, spectra } = &mut bandpowers;
    spectra.values_mut().chain([ell]).for_each(|column| column.truncate((lmax - 1) / bin));

    let resolved_bins =
        bandpowers.ell.iter().take_while(|&&ell| resolves(opened.beams(), ell)).count();
    if let Some(ell) = bandpowers.ell.get(resolved_bins) {
        progress.warn(&format!(
            "from ℓ = {ell} the beam passes under {FAINT_POWER} of the power: those bins are \
             amplified noise, and are not plotted"
        ));
    }
    Ok(Spectra { bandpowers, lmax, bin, sky_fraction, missing, resolved_bins, plot: None })
}

fn drop_empty_planes(map: &mut Map, label: &Path, progress: &dyn Progress) -> Result<()> {
    for stokes in Stokes::ALL {
        if map.plane(stokes).is_some_and(|plane| plane.iter().all(|value| value.is_nan())) {
            progress.note(&format!("{}: every pixel of {stokes} is missing", label.display()));
            map.take(stokes);
        }
    }
    match Stokes::ALL.map(|stokes| map.plane(stokes).is_some()) {
        [true, false, false] | [_, true, true] => Ok(()),
        _ => {
            Err(Error::file(label, "has data for neither T nor both Q and U; give a map that has"))
        }
    }
}

/// The masks that the options describe, and the number of missing pixels that joined that of T. A
/// field that the maps lack takes the other's mask.
fn tapered_masks(
    maps: &[Map],
    given: &[Masks],
    options: &Options,
    progress: &dyn Progress,
) -> Result<(Masks, usize)> {
    let grid = maps[0].grid();
    let mut cuts = Vec::new();
    cuts.extend(options.cut_latitude.map(|degrees| Mask::latitude_cut(grid, degrees)).transpose()?);
    cuts.extend(options.quijote_footprint.then(|| Mask::quijote(grid)).transpose()?);
    let tapering =
        Tapering { taper: options.taper, degrees: options.apodize, purifying: options.purify_b };
    // For T and then for Q and U, if any map has them: the user's masks, and the pixels with data.
    let mut fields = Vec::new();
    for field in Stokes::fields(&Stokes::ALL) {
        if maps.iter().any(|map| map.plane(field[0]).is_some()) {
            let own = given.iter().map(|masks| masks.of(field[0])).chain(&cuts).cloned();
            let observed = |mask: Mask, map| mask.without_missing_in(field, map);
            fields.push((Vec::from_iter(own), maps.iter().try_fold(Mask::full(grid)?, observed)?));
        }
    }
    fields.dedup();
    let Tapered { mask, missing, default_degrees } = tapering.apply(&fields[0].0, &fields[0].1)?;
    if missing > 0 {
        progress.note(&format!("{missing} missing pixels join the mask"));
    }
    if let Some(degrees) = default_degrees {
        progress.note(&format!(
            "sharp edges of the mask are tapered over {degrees:.1}°; `--apodize` sets another width, or 0"
        ));
    }
    let masks = match fields.get(1) {
        Some((own, observed)) => {
            Masks { temperature: mask, polarization: tapering.apply(own, observed)?.mask }
        }
        None => mask.into(),
    };
    Ok((masks, missing))
}

impl Spectra {
    /// The columns `ell`, and those of `TT`, `EE`, `BB`, `TE`, `TB` and `EB` that exist.
    pub fn table(&self) -> Table {
        let Bandpowers { ell, spectra } = &self.bandpowers;
        let table = Table::default().with_column("ell", ell.iter().copied());
        spectra.iter().fold(table, |table, (pair, dl)| {
            table.with_column(pair.to_string(), dl.iter().copied())
        })
    }

    /// A panel for each spectrum, over the curve of `theory` if it has one.
    pub fn figure(&self, theory: Option<&Theory>) -> Figure {
        let ell = &self.bandpowers.ell[..self.resolved_bins];
        let end = ell.last().map_or(0.0, |last| last + self.bin as f64 / 2.0);
        let panel = |(&pair, dl): (&Pair, &Vec<f64>)| {
            let mut plot = Plot::new(&pair.to_string(), "ℓ", "ℓ(ℓ+1)C/2π  [µK²]");
            if let Some(curve) = theory.and_then(|theory| theory.curve(pair)) {
                let shown = curve.ell.partition_point(|&ell| ell <= end);
                plot = plot.reference("", &curve.ell[..shown], &curve.dl);
            }
            plot.points("", ell, dl)
        };
        Figure::new(self.bandpowers.spectra.iter().map(panel), 3)
    }
}
