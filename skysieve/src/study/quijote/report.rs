//! The study's findings, its page and its maps.

use sky::Stokes;
use sky::analysis::statistics::mean;
use sky::analysis::{Estimate, POLARIZED, Quantity};
use sky::fits::write_map;
use sky::flat::Measured;
use sky::harmonics::Beam;

use super::field::Estimator;
use super::means::{Footprints, Group, groups};
use super::places::Fitted;
use super::tables::{self, Line};
use super::{QUICK_SIMULATIONS, Quijote, appendix, figures};
use crate::clean::{self, Cleaner};
use crate::output::StagedFolder;
use crate::picture::Picture;
use crate::regions::{Job, Regions, rounded};
use crate::study::{Provenance, Report, Row, write_columns};
use crate::{Progress, Result, Silent};

/// The region that the paper shows: the North Polar Spur.
const PICTURED: usize = 13;
/// Errors within this share of each other are a tie.
const TIE: f64 = 0.02;
/// A law fails where χ² exceeds its n degrees of freedom by this many times √(2n).
const MISFIT: f64 = 7.0;

pub fn write(
    study: &Quijote,
    fitted: &[Fitted],
    folder: &StagedFolder,
    provenance: &Provenance,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut report = Report::new("Polarized synchrotron in QUIJOTE's patches");
    let (Quijote { setup, survey, places, .. }, method) = (study, study.setup.method);
    let footprints = Footprints::new(fitted, survey.observation.grid().frame())?;
    let groups = groups(method, fitted, &footprints)?;
    let beam = Beam::gaussian(setup.target.fwhm_arcmin)?;
    let job = Job { sites: &study.sites, beam: &beam, settings: &setup.settings };
    let truth = survey.truth.as_ref().map(|map| job.fit(map, None, study.labels.as_ref(), &Silent));
    let truth = truth.transpose()?;
    findings(study, fitted, &groups, &mut report);
    compare(study, fitted, &mut report);

    report.heading("Results");
    let lines = tables::lines(method.headline(), places, fitted, &groups);
    let own = lines.iter().filter(|line| line.estimator == method.headline());
    let caption = "C = A·(ℓ/80)^α at 11.1 GHz, with A in µK² and total errors. A slope or a ratio \
                   is blank where the sky is too faint for it.";
    report.table("headline", caption, Row::table(own.map(|line| line.beside(truth.as_ref()))));
    synchrotron(study, &mut report, folder, provenance, progress)?;

    report.heading("Method");
    report.text(method.describe(provenance.simulations, survey.observation.halves().is_some()));

    report.heading("Every method's results");
    report.figure("results", "each region's results, with total errors.", figures::results(fitted));
    let caption = "the paper's Table 2. map_error is the rms error of the method's Q and U on the \
                   simulations, in µK.";
    report.table("summary", caption, Row::table(lines.iter().map(Line::printed)));
    let caption = "the same as numbers: each total error, and its statistical, systematic and \
                   calibration parts.";
    report.table("table2", caption, Row::table(lines.iter().map(Line::numbers)));
    let caption = "the headline in the columns of skysieve regions. These errors leave out \
                   calibration, which all regions share.";
    report.table("regions", caption, tables::regions(places, fitted).table());

    report.heading("Spectra");
    let caption = "the regions' mean bandpowers, with errors that ignore their overlap. Noise \
                   makes some negative, and those are not drawn.";
    report.figure("spectra", caption, figures::spectra(method.headline(), &groups));
    let caption = "the share of the sky's power that reaches the network's map, in the faintest, a \
                   middling and the brightest region.";
    report.figure("gains", caption, figures::gains(fitted));
    let caption = "C in µK² by region and method, with the beam divided out, and that gain.";
    report.table("bandpowers", caption, tables::bandpowers(fitted));

    report.heading("Recovered against true");
    recovered(study, fitted, truth, &mut report)?;
    report.heading("The results on the sky");
    parameters(fitted, &footprints, &mut report, folder, provenance)?;
    if study.appendix {
        appendix::write(study, fitted, &mut report, progress)?;
    }
    Ok(report)
}

/// The regions' numbers, unless there are none.
fn list(numbers: impl Iterator<Item = usize>) -> Option<String> {
    numbers.map(|number| number.to_string()).reduce(|list, next| format!("{list}, {next}"))
}

fn findings(study: &Quijote, fitted: &[Fitted], groups: &[Group], report: &mut Report) {
    let (setup, count) = (&study.setup, fitted[0].simulations.len());
    let misfit = |each: &&Fitted| {
        let freedom = each.headline().fit.ell.len() as f64 - 2.0;
        let limit = freedom + MISFIT * (2.0 * freedom).sqrt();
        POLARIZED.iter().any(|&pair| each.headline().fit.law(pair).chi_squared > limit)
    };
    if count < QUICK_SIMULATIONS {
        report
            .failure(format!("{count} skies a region are too few for errors that can be quoted."));
    } else if let Some(poor) = list(fitted.iter().filter(misfit).map(|each| each.number)) {
        report.failure(format!("by its χ², a power law does not fit in these regions: {poor}."));
    }
    for Group { members, means, .. } in groups.iter().filter(|group| group.name == "all") {
        let text = |(quantity, estimate): (&Quantity, &Estimate)| {
            let unit = if quantity.is_amplitude() { " µK²" } else { "" };
            format!("{quantity} = {}{unit}", rounded(estimate.total()))
        };
        let all: Vec<_> = means[&setup.method.headline()].estimates.iter().map(text).collect();
        report.finding(format!("The mean of {} regions has {}.", members.len(), all.join(", ")));
    }
    let outside = study.places.iter().filter(|place| place.field.is_none());
    if let Some(outside) = list(outside.map(|place| place.number)) {
        report.finding(format!(
            "These regions lie mostly outside the survey or its mask, and have no result: {outside}."
        ));
    }

    report.value("headline", setup.method.headline().to_string());
    report.value("nside", study.survey.observation.grid().nside().get());
    report.value("bin", setup.settings.bin);
    report.value("multipoles", [setup.settings.multipoles.start, setup.settings.multipoles.end]);
    report.value("beams_arcmin", fitted[0].field.common.cleaner.beams.clone());
    let simulated = fitted.iter().map(|Fitted { number, field, .. }| {
        let [ee, bb] = POLARIZED.map(|pair| field.skies.spectra[&pair]);
        serde_json::json!({
            "region": number, "contrast": field.contrast,
            "A_EE": ee.amplitude, "alpha_EE": ee.slope, "A_BB": bb.amplitude, "alpha_BB": bb.slope,
        })
    });
    report.value("simulated", simulated.collect::<Vec<_>>());
}

/// Compares the headline's errors with its rivals', and the network's map with the Wiener filter's.
/// Ratios are geometric means over the regions.
fn compare(study: &Quijote, fitted: &[Fitted], report: &mut Report) {
    for rival in study.setup.method.rivals() {
        let log_ratio = |each: &Fitted, pair| {
            (each.headline().sensitivity[&pair] / each.measurements[rival].sensitivity[&pair]).ln()
        };
        let ratio =
            mean(fitted.iter().flat_map(|each| POLARIZED.map(|p| log_ratio(each, p)))).exp();
        report.value(&format!("amplitude_error_over_{rival}"), ratio);
        report.finding(format!("The amplitudes' errors are {ratio:.2} times those of {rival}."));
    }
    let ratio =
        |each: &Fitted| each.map_error(Estimator::Network) / each.map_error(Estimator::Wiener);
    let overall = mean(fitted.iter().map(|each| ratio(each).ln())).exp();
    let lost = list(fitted.iter().filter(|each| ratio(each) > 1.0 + TIE).map(|each| each.number));
    let lost = lost.map(|lost| format!(" It loses in these regions: {lost}.")).unwrap_or_default();
    report.value("map_error_over_wiener", overall);
    report.finding(format!(
        "The network's map has {overall:.2} times the rms error of a Wiener filter that is told \
         each region's spectrum.{lost}"
    ));
}

/// The network's map of the whole survey, beside the truth if that is known.
fn synchrotron(
    study: &Quijote,
    report: &mut Report,
    folder: &StagedFolder,
    provenance: &Provenance,
    progress: &dyn Progress,
) -> Result<()> {
    let (Quijote { setup, survey, .. }, header) = (study, provenance.header());
    let mut options = clean::Options::default();
    options.open.trust_inputs = setup.trust;
    let whole = survey.observation.whole();
    let mut cleaned = Cleaner::new(&setup.model, whole, &options, progress)?.to_map(progress)?;
    // The study knows its inputs by their content, so that their names change no bit.
    cleaned.header = header.clone();
    cleaned.write(&folder.path("synchrotron.fits"))?;
    let picture = |title, map: &sky::Map| Picture::sky(title, map.require(Stokes::Q)?, map.grid());
    let mut pictures = vec![picture("The network's Q", &cleaned.map)?];
    if let Some(truth) = &survey.truth {
        write_map(&folder.path("truth.fits"), truth, &header.with_beam(setup.target.fwhm_arcmin))?;
        pictures.push(picture("True Q", truth)?.scaled(pictures[0].range(), "µK"));
    }
    report.pictures("synchrotron", "the synchrotron at 11.1 GHz and 1°.", &pictures, 2)
}

/// The fits against what went into the simulations, and against a simulated survey's own sky.
fn recovered(
    study: &Quijote,
    fitted: &[Fitted],
    truth: Option<Regions>,
    report: &mut Report,
) -> Result<()> {
    let headline = study.setup.method.headline();
    let pictured =
        fitted.iter().find(|each| each.site.region == Some(PICTURED)).unwrap_or(&fitted[0]);
    let caption = format!("Q in {}, on one scale in each row.", pictured.site);
    report.pictures(
        "patches",
        &caption,
        &figures::patches(pictured, study.survey.truth.as_ref())?,
        3,
    )?;
    let simulated = |each: &Fitted, quantity| {
        let Estimate { simulated, bias, statistical, .. } =
            *each.headline().estimates.get(&quantity)?;
        Some((simulated, Measured { value: simulated + bias, error: statistical }))
    };
    let caption = "what the fit recovers from each region's simulations, and the scatter of one. \
                   Those skies set the errors, and correct no result.";
    report.figure("recovered", caption, figures::against_truth(headline, fitted, simulated));

    let Some(truth) = truth else { return Ok(()) };
    let point = |each: &Fitted, quantity: Quantity| {
        let truth = quantity.of(truth.regions[each.index].fit.as_ref()?)?;
        Some((truth.value, each.headline().estimates.get(&quantity)?.own()))
    };
    let caption = "the results for the simulated survey against the fit to its true synchrotron.";
    report.figure("truth", caption, figures::against_truth(headline, fitted, point));
    let points = fitted.iter().flat_map(|each| Quantity::ALL.map(|q| point(each, q))).flatten();
    let within = points.clone().filter(|(truth, found)| (found.value - truth).abs() < found.error);
    let (within, all) = (within.count(), points.count());
    report.finding(format!(
        "{within} of {all} results are within one error of the fit to the true sky."
    ));
    report.table("truth", "that fit to the true synchrotron, without noise.", truth.table());
    Ok(())
}

/// A map of each quantity, and one of its total error.
fn parameters(
    fitted: &[Fitted],
    footprints: &Footprints,
    report: &mut Report,
    folder: &StagedFolder,
    provenance: &Provenance,
) -> Result<()> {
    let (mut columns, mut pictures) = (Vec::new(), Vec::new());
    for quantity in Quantity::ALL {
        let total = |at: usize| Some(fitted[at].headline().estimates.get(&quantity)?.total());
        let values = (quantity.to_string(), footprints.paint(|at| Some(total(at)?.value)));
        let errors = (format!("{quantity}_err"), footprints.paint(|at| Some(total(at)?.error)));
        for (name, map) in [values, errors] {
            pictures.push(figures::sky(quantity, &name, &map, footprints.grid)?);
            columns.push((name, if quantity.is_amplitude() { "(uK_CMB)^2" } else { "" }, map));
        }
    }
    write_columns(
        &folder.path("parameters.fits"),
        footprints.grid,
        &provenance.header(),
        &columns,
    )?;
    let caption = "the results and their total errors. Grey is outside the regions, too faint to \
                   measure, or a negative amplitude.";
    report.pictures("parameters", caption, &pictures, 2)
}
