//! The checks of the paper's appendix A: FDEC, a curved spectrum, and realistic noise.

use nalgebra::DVector;
use ndarray::Array3;
use rayon::prelude::*;
use sky::mask::Mask;
use sky::{Grid, Nside};

use super::estimate::QUANTITIES;
use super::field::{Field, Method, STRAIGHT};
use super::noise::Noise;
use super::patch::{Observation, centred};
use super::places::{self, Fitted, Place, in_order};
use super::simulation::Simulation;
use super::skies::Long;
use super::survey::Survey;
use super::tables::name;
use super::{COARSEST, Quijote};
use crate::plot::{Figure, Plot};
use crate::regions::SITES;
use crate::study::Report;
use crate::study::statistics::{mean, median, standard_deviation};
use crate::table::{Cell, Table};
use crate::{Progress, Result, Silent};

/// The skies that calibrate the network for the check of FDEC.
const FDEC_SIMULATIONS: usize = 16;
/// The draws of noise on one sky, which make 45 pairs.
const DRAWS: u64 = 10;

/// The change of each quantity in a region, and that over its statistical error.
struct Shift {
    region: Cell,
    change: [f64; 5],
    in_errors: [f64; 5],
}

impl Shift {
    fn new(places: &[Place], fitted: &Fitted, change: [f64; 5]) -> Self {
        let estimates = fitted.measurements[Method::Network as usize].estimates;
        let scaled = |at: usize| estimates[at].map_or(f64::NAN, |e| change[at] / e.statistical);
        Self { region: name(places, fitted.place), change, in_errors: std::array::from_fn(scaled) }
    }
}

pub fn write(
    study: &Quijote,
    fitted: &[Fitted],
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<()> {
    report.heading("Checks: FDEC, a curved spectrum and noise");
    let caption = "the change that FDEC makes in the network's results for the paper's regions, on \
                   one simulated survey with the same noise before and after";
    let filter = tabulate("fdec", caption, &fdec(study, progress)?, report);
    let caption = "the change when the simulated synchrotron's spectrum curves like that of \
                   PySM's s7, with the same skies and noise";
    let shifts =
        fitted.iter().map(|fitted| Ok(Shift::new(&study.places, fitted, curvature(fitted)?)));
    let curve = tabulate("curvature", caption, &shifts.collect::<Result<Vec<_>>>()?, report);
    report.finding(format!(
        "In units of its statistical error, the most that a result moves is {filter:.2} for FDEC and \
         {curve:.2} for a curved spectrum."
    ));
    progress.step("checks", 0, 1)?;
    noise(study, fitted, report)
}

/// Adds the table, and returns the largest change in units of its error.
fn tabulate(name: &str, caption: &str, shifts: &[Shift], report: &mut Report) -> f64 {
    let names = QUANTITIES.iter().flat_map(|name| [name.to_string(), format!("{name}_in_errors")]);
    let mut table = Table::new(["region".to_string()].into_iter().chain(names));
    for Shift { region, change, in_errors } in shifts {
        let cells = change.iter().zip(in_errors).flat_map(|(&a, &b)| [a.into(), b.into()]);
        table.push([region.clone()].into_iter().chain(cells));
    }
    report.table(name, caption, table);
    shifts.iter().flat_map(|shift| shift.in_errors).map(f64::abs).fold(0.0, f64::max)
}

/// FDEC needs whole rings of declination, so this check has a survey of its own on the sphere.
fn fdec(study: &Quijote, progress: &dyn Progress) -> Result<Vec<Shift>> {
    let (tools, nside) = (&study.tools, Nside::new(COARSEST)?);
    let keep = Mask::quijote(Grid::ring(nside))?;
    let survey = |fdec| Survey::simulate((nside, tools.seed), fdec, &keep, tools, progress);
    let (before, after) = (survey(false)?, survey(true)?);
    let places = places::plan(&before, &SITES, None, tools, &Silent)?;
    let simulate = |number| {
        progress.step("checking FDEC", number, FDEC_SIMULATIONS)?;
        places::simulate(&places, number)
    };
    let simulations = (0..FDEC_SIMULATIONS).map(simulate).collect::<Result<Vec<_>>>()?;
    let shift = |fitted: &Fitted| {
        let (field, measurement) = (fitted.field, &fitted.measurements[Method::Network as usize]);
        let filtered = Observation::cut(&after, field.region().cutter(), &field.setting.cleaner)?;
        let [before, after] = [&field.data, &filtered].map(|seen| {
            fitted.calibrations[0].refit(measurement, &field.bandpowers(Method::Network, seen)?)
        });
        Ok(Shift::new(&places, fitted, difference(after?, before?)))
    };
    places::fit(&places, &simulations)?.iter().map(shift).collect()
}

fn curvature(fitted: &Fitted) -> Result<[f64; 5]> {
    let refit = |raw: &DVector<f64>| fitted.calibrations[0].refit(&fitted.measurements[0], raw);
    let mut changes = Vec::new();
    for Simulation { curved, .. } in fitted.simulations.iter().take(fitted.field.tools().varied) {
        let bins = curved.len() / 2;
        let [before, after] = [0, bins].map(|start| refit(&curved.rows(start, bins).into()));
        changes.push(difference(after?, before?));
    }
    Ok(std::array::from_fn(|at| median(&changes.iter().map(|c| c[at]).collect::<Vec<_>>())))
}

fn difference(after: [f64; 5], before: [f64; 5]) -> [f64; 5] {
    std::array::from_fn(|at| after[at] - before[at])
}

/// The network's maps of one sky under many draws of noise.
struct Agreement {
    /// The correlation of each pair of them, and of each with the true sky.
    pairs: Vec<f64>,
    with_truth: Vec<f64>,
    /// Their mean rms error.
    error: f64,
}

impl Agreement {
    fn measure(field: &Field, noise: &Noise) -> Result<Self> {
        let white = field.skies.white(field.stream(0, "one sky"));
        let sky = field.skies.sky(&white, field.spectra, Long::Modelled);
        let clean = |draw| {
            let noise = field.noise(noise, &field.stream(draw, "one sky"), Long::Modelled);
            field.map(Method::Network, &field.observe(&sky, STRAIGHT, &noise).whole)
        };
        let (maps, truth) =
            ((0..DRAWS).map(clean).collect::<Result<Vec<_>>>()?, field.skies.truth(&sky));
        let error = mean(&maps.iter().map(|map| field.error(map, &truth)).collect::<Vec<_>>());
        let standard = |mut map: Array3<f32>| {
            for mut plane in map.outer_iter_mut() {
                plane -= centred(plane.view(), field.mask().pow2().view()).1 as f32;
            }
            &map / field.product(&map, &map).sqrt() as f32
        };
        let (maps, truth): (Vec<_>, _) =
            (maps.into_iter().map(standard).collect(), standard(truth));
        let earlier = |at: usize| {
            maps[..at].iter().map(|map| field.product(map, &maps[at])).collect::<Vec<_>>()
        };
        let with_truth = maps.iter().map(|map| field.product(map, &truth)).collect();
        Ok(Self { pairs: (0..maps.len()).flat_map(earlier).collect(), with_truth, error })
    }
}

fn noise(study: &Quijote, fitted: &[Fitted], report: &mut Report) -> Result<()> {
    let any = fitted[0].field;
    let stated = |coloured| {
        Noise::stated(any.region().cutter(), &any.setting.cleaner.beams, coloured, any.tools())
    };
    let (white, coloured) = (stated(false)?, stated(true)?);
    let both = |Fitted { field, .. }: &Fitted| {
        Ok([Agreement::measure(field, &white)?, Agreement::measure(field, &coloured)?])
    };
    let agreements = in_order(fitted.par_iter().map(both))?;

    let mut table = Table::new([
        "region",
        "noise",
        "pair_correlation",
        "pair_scatter",
        "truth_correlation",
        "map_error",
    ]);
    let mut histogram = Plot::new("All pairs of maps", "correlation", "pairs");
    let mut by_region = Plot::new("Each region", "mean correlation", "its scatter");
    for (kind, label) in ["white", "1/f, correlated"].into_iter().enumerate() {
        let (mut centres, mut scatters) = (Vec::new(), Vec::new());
        for (fitted, agreement) in fitted.iter().zip(&agreements) {
            let Agreement { pairs, with_truth, error } = &agreement[kind];
            let numbers = [mean(pairs), standard_deviation(pairs), mean(with_truth), *error];
            let names = [name(&study.places, fitted.place), label.into()];
            table.push(names.into_iter().chain(numbers.map(Cell::from)));
            centres.push(numbers[0]);
            scatters.push(numbers[1]);
        }
        by_region = by_region.points(label, &centres, &scatters);
        let all = || agreements.iter().flat_map(|agreement| &agreement[kind].pairs);
        let steps = (0..40).flat_map(|bin| {
            let [low, high] = [bin, bin + 1].map(|edge| f64::from(edge) / 40.0);
            let count = all().filter(|&&r| low < r.max(1e-9) && r <= high).count() as f64;
            [(low, count), (high, count)]
        });
        let (x, y): (Vec<_>, Vec<_>) = steps.unzip();
        histogram = histogram.line(label, &x, &y);
    }
    report.figure(
        "The network's maps of one simulated sky a region under ten draws of noise: white, and \
         with the instrument's 1/f part and its correlation between the bands of one horn. Each \
         region has 45 pairs.",
        &Figure::new([histogram, by_region], 2),
    );
    let caption = "the same by region. A network that ignored its input would agree with itself, \
                   so the correlation with the true sky and the rms error in µK are given too";
    report.table("noise", caption, table);
    Ok(())
}
