//! Full-sky bandpowers from maps: the work of `skysieve spectra`.

pub(crate) mod dipole;
pub(crate) mod mask;

use std::path::{Path, PathBuf};

use serde::Serialize;
use sky::fits::ReadOptions;
use sky::harmonics::{Beam, Spin};
use sky::mask::Taper;
use sky::spectra::{Bandpowers, Estimator, Pair, Settings, Theory};
use sky::{Map, Ordering, Stokes, Unit};

use crate::clean::{BandMap, Input, ReadMap, Source};
use crate::plot::{Figure, Plot};
use crate::table::Table;
use crate::{Error, Progress, Result, output};

/// Where the beams pass less power than this, a bandpower is little but amplified noise.
const FAINT_POWER: f64 = 1e-4;

/// How to measure. The default takes the whole sky and divides out the pixel window only.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    /// Masks, which are multiplied.
    pub masks: Vec<Source<'a>>,
    /// Cuts Galactic latitudes within this many degrees of the plane.
    pub cut_latitude: Option<f64>,
    /// Keeps only the declinations of QUIJOTE's analysis mask.
    pub quijote_footprint: bool,
    /// Tapers the whole mask over this many degrees, or not at all if 0. By default only sharp
    /// masks are tapered.
    pub apodize: Option<f64>,
    /// The taper's profile.
    pub taper: Taper,
    /// The last multipole; 3·nside − 1 by default.
    pub lmax: Option<usize>,
    /// Multipoles in a bin; by default a twelfth of them, and at most 30.
    pub bin: Option<usize>,
    /// The beam of both maps, or one for each.
    pub beams: Vec<Beam>,
    /// Whether to purify B.
    pub purify_b: bool,
    /// Whether to leave the pixel window in.
    pub no_pixel_window: bool,
    /// Iterations of each analysis; 3 by default.
    pub iterations: Option<usize>,
    /// A file of spectra to draw behind the points.
    pub theory: Option<PathBuf>,
    /// The unit of maps that state none.
    pub unit: Option<Unit>,
    /// The ordering of files that state none.
    pub ordering: Option<Ordering>,
}

/// What was measured.
#[derive(Clone, Debug, Serialize)]
pub struct Spectra {
    /// D_ℓ in µK².
    #[serde(flatten)]
    pub bandpowers: Bandpowers,
    /// The last multipole analyzed.
    pub lmax: usize,
    /// Multipoles in a bin.
    pub bin: usize,
    /// The share of the sky's modes that the mask keeps.
    pub sky_fraction: f64,
    /// Missing pixels that joined the mask.
    pub missing: usize,
    /// How many bins, from the first, the beams let through.
    pub resolved_bins: usize,
}

/// Measures one map's spectra, or two maps' cross-spectra, and writes `table` and a plot beside it.
pub fn run(
    maps: &[Input],
    table: &Path,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Spectra> {
    let plot = Figure::path_beside(table);
    let sources = maps.iter().map(|map| &map.source).chain(&options.masks);
    let files = sources.filter_map(Source::path).chain(options.theory.as_deref());
    let inputs: Vec<_> = files.chain(options.beams.iter().filter_map(Beam::path)).collect();
    output::check_not_fits(table, &inputs)?;
    output::check(&plot, &inputs)?;
    let theory = options.theory.as_deref().map(Theory::read).transpose()?;
    let spectra = measure(maps, options, progress)?;
    spectra.figure(theory.as_ref()).write_png(&plot)?;
    spectra.table().write_csv(table)?;
    Ok(spectra)
}

/// Measures one map's spectra, or two maps' cross-spectra.
pub fn measure(maps: &[Input], options: &Options, progress: &dyn Progress) -> Result<Spectra> {
    if !(1..=2).contains(&maps.len()) || options.beams.len() > maps.len() {
        return Err(Error::invalid("give one map or two, and at most one beam for each"));
    }
    let mut read =
        maps.iter().map(|map| read(map, options, progress)).collect::<Result<Vec<_>>>()?;
    let (first, second) = (read[0].grid(), read[read.len() - 1].grid());
    if first != second {
        let [first, second] =
            [first, second].map(|g| format!("nside {} ({})", g.nside(), g.frame()));
        let problem = format!("has {second}, and the other map {first}; give maps on one grid");
        return Err(Error::file(maps[1].label(), problem));
    }

    let lmax = options.lmax.unwrap_or(3 * first.nside().get() - 1);
    let bin = options.bin.unwrap_or((lmax.saturating_add(1) / 12).clamp(1, 30));
    let mut settings = Settings::new(bin, lmax)?;
    settings.beams =
        [options.beams.first(), options.beams.last()].map(|b| b.cloned().unwrap_or_default());
    settings.purify_b = options.purify_b;
    // NaMaster purifies with the mask cut off there; a longer one moves BB by a percent or two.
    settings.mask_lmax = options.purify_b.then_some(lmax);
    settings.pixel_window = !options.no_pixel_window;
    settings.iterations = options.iterations.unwrap_or(settings.iterations);

    let (mask, missing) = mask::build(&read, options, progress)?;
    for (map, input) in read.iter_mut().zip(maps) {
        let t = map.plane_mut(Stokes::T);
        if let Some([monopole, dipole]) = t.and_then(|t| dipole::remove_if_dominant(t, &mask)) {
            progress.note(&format!(
                "{}: a monopole of {monopole:.1} µK and a dipole of {dipole:.1} µK are removed",
                input.label().display()
            ));
        }
    }
    // TE takes its T from the first map.
    let mut order: Vec<&Map> = read.iter().collect();
    if read[0].plane(Stokes::T).is_none() && read[read.len() - 1].plane(Stokes::T).is_some() {
        order.reverse();
        settings.beams.reverse();
    }

    let sky_fraction = mask.sky_fraction();
    let estimator = Estimator::new(mask, &settings)?;
    let mut fields = Vec::new();
    for map in order {
        progress.step("spectra", fields.len() + 1, maps.len() + 1)?;
        fields.push(estimator.field(map)?);
    }
    progress.step("spectra", maps.len() + 1, maps.len() + 1)?;
    let bandpowers = estimator.bandpowers(&fields[0], &fields[fields.len() - 1]);

    let power = |ell: f64| settings.beams.iter().map(|beam| beam.at(ell, Spin::Zero)).product();
    let resolved_bins = bandpowers.ell.iter().take_while(|&&ell| FAINT_POWER < power(ell)).count();
    if let Some(ell) = bandpowers.ell.get(resolved_bins) {
        progress.note(&format!(
            "from ℓ = {ell} the beam passes under {FAINT_POWER} of the power: those bins are \
             amplified noise, and are not plotted"
        ));
    }
    Ok(Spectra { bandpowers, lmax, bin, sky_fraction, missing, resolved_bins })
}

/// A map in RING order, without planes that hold no data.
fn read(input: &Input, options: &Options, progress: &dyn Progress) -> Result<Map> {
    let path = input.label();
    let note = |text: &str| progress.note(&format!("{}: {text}", path.display()));
    let assumed =
        ReadOptions { unit: options.unit, ordering: options.ordering, ..Default::default() };
    let BandMap { mut map, beam_arcmin } = input.read(&assumed, progress)?;
    if let Some(fwhm) = beam_arcmin.filter(|&fwhm| fwhm > 0.0 && options.beams.is_empty()) {
        note(&format!("its beam of {fwhm}′ is left in; --beam {fwhm} would divide it out"));
    }
    for stokes in Stokes::ALL {
        if map.plane(stokes).is_some_and(|plane| plane.iter().all(|value| value.is_nan())) {
            note(&format!("every pixel of {stokes} is missing"));
            map.take(stokes);
        }
    }
    match Stokes::ALL.map(|stokes| map.plane(stokes).is_some()) {
        [true, false, false] | [_, true, true] => Ok(map),
        _ => Err(Error::file(path, "has data for neither T nor both Q and U; give a map that has")),
    }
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
