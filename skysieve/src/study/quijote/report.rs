//! The study's findings, its page and its maps.

use sky::fits::{Header, Table as FitsTable, TableColumn, write_map, write_tables};
use sky::harmonics::Beam;

use super::estimate::{CALIBRATION, DETECTION, Estimate, QUANTITIES, SLOPE_DOUBT};
use super::field::Method;
use super::means::{Footprints, Group, groups};
use super::places::Fitted;
use super::tables::{self, map_error, number};
use super::{QUICK_SIMULATIONS, Quijote, appendix, figures};
use crate::clean::{self, BandMap, Input};
use crate::output::StagedFolder;
use crate::regions::{Job, rounded};
use crate::study::Report;
use crate::study::statistics::mean;
use crate::{Progress, Result, Silent};

pub const OUTPUTS: &[&str] = &[
    "synchrotron.fits",
    "parameters.fits",
    "truth.fits",
    "regions.csv",
    "summary.csv",
    "table2.csv",
    "bandpowers.csv",
    "truth.csv",
    "fdec.csv",
    "curvature.csv",
    "noise.csv",
];
/// The region that the paper shows: the North Polar Spur.
const PICTURED: usize = 13;
/// Errors within this share of each other are a tie.
const TIE: f64 = 0.02;

pub fn write(
    study: &Quijote,
    fitted: &[Fitted],
    folder: &StagedFolder,
    header: &Header,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut report = Report::new("Polarized synchrotron in QUIJOTE's patches");
    let places = &study.places;
    let footprints = Footprints::new(fitted, study.survey.grid().frame())?;
    let groups = groups(places, fitted, &footprints)?;
    findings(study, fitted, &groups, &mut report);
    compare(study, fitted, &mut report);
    method(study, fitted, &mut report);

    report.heading("Results");
    let lines = tables::lines(places, fitted, &groups);
    let caption = "C = A·(ℓ/80)^α at 11.1 GHz, with A in µK² and total errors. map_error is the \
                   rms error of the method's Q and U on the simulations, in µK";
    report.table("summary", caption, tables::summary(&lines));
    report.unfold();
    let caption = "the same as numbers: each total error, and its statistical, systematic and \
                   calibration parts";
    report.table("table2", caption, tables::errors(&lines));
    let caption = "the network's results in the columns of skysieve regions. These errors leave \
                   out calibration, which all regions share";
    report.table("regions", caption, tables::regions(places, fitted).table());
    report.figure("Each region's results, with total errors.", &figures::results(places, fitted));

    report.heading("Spectra");
    let caption = format!(
        "The regions' mean bandpowers, with errors that ignore their overlap. The network passes \
         next to nothing of a faint sky's small scales, and its points are left out where their \
         error is over {} times the Wiener filter's.",
        figures::NOISIEST
    );
    report.figure(caption, &figures::spectra(&groups));
    if let Some(figure) = figures::gains(places, fitted) {
        let caption = "The network's measured transfer function in the faintest, a middling and \
                       the brightest region: the share of a change in the sky's power that \
                       reaches its output.";
        report.figure(caption, &figure);
    }
    let caption = "C in µK² by region and method, with the beam divided out";
    report.table("bandpowers", caption, tables::bandpowers(places, fitted));

    report.heading("Recovered against true");
    let pictured = fitted.iter().find(|each| places[each.place].site.region == Some(PICTURED));
    let pictured = pictured.unwrap_or(&fitted[0]);
    let caption = format!("Q in {}, on one scale in each row.", places[pictured.place].site);
    report.picture(caption, &figures::patches(study, pictured)?);
    let caption = "What the fit recovers from each region's simulations, and the scatter of one.";
    report.figure(caption, &figures::recovered(fitted)?);
    truth(study, fitted, &mut report)?;

    report.heading("The results on the sky");
    let maps = figures::result_maps(fitted, &footprints);
    let caption = "The network's results and their total errors. Grey is outside the regions, too \
                   faint to measure, or a negative amplitude.";
    report.picture(caption, &figures::sky(&maps, &footprints)?);
    write_results(&maps, &footprints, folder, header)?;
    write_synchrotron(study, folder, header, progress)?;
    if study.appendix {
        appendix::write(study, fitted, &mut report, progress)?;
    }
    Ok(report)
}

fn list(numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(", ")
}

fn findings(study: &Quijote, fitted: &[Fitted], groups: &[Group], report: &mut Report) {
    if study.simulations < QUICK_SIMULATIONS {
        let count = study.simulations;
        report
            .finding(format!("{count} skies a region are too few for errors that can be quoted."));
    }
    for Group { name, members, means } in groups {
        let text = |(quantity, estimate): (&str, Option<Estimate>)| {
            Some(format!("{quantity} = {}", rounded(estimate?.total())))
        };
        let all: Vec<_> = QUANTITIES.into_iter().zip(means[0].estimates).filter_map(text).collect();
        report.finding(format!("Mean, {name} ({} fitted): {}.", members.len(), all.join(", ")));
    }
    let places = &study.places;
    let outside = (0..places.len()).filter(|&at| places[at].field.is_none());
    let outside = list(outside.map(|at| number(places, at)));
    if !outside.is_empty() {
        report.finding(format!(
            "These regions lie mostly outside the survey or its mask, and have no result: {outside}."
        ));
    }
    for (side, pair) in ["EE", "BB"].into_iter().enumerate() {
        let faint = fitted.iter().filter(|each| each.measurements[0].assumed[side].is_some());
        let faint = list(faint.map(|each| number(places, each.place)));
        if !faint.is_empty() {
            report.finding(format!("{pair} is too faint for a slope in these regions: {faint}."));
        }
    }
}

/// Says whether the network's errors are smaller than those of the linear methods.
fn compare(study: &Quijote, fitted: &[Fitted], report: &mut Report) {
    let verdict = |ratios: &[f64]| {
        let ratio = mean(&ratios.iter().map(|ratio| ratio.ln()).collect::<Vec<_>>()).exp();
        let word = match ratio - 1.0 {
            excess if excess > TIE => "loses to",
            excess if excess < -TIE => "beats",
            _ => "ties with",
        };
        (word, ratio)
    };
    for (method, rival) in
        [(Method::Wiener, "the Wiener filter"), (Method::Cross, "the plain 11 GHz cross-spectrum")]
    {
        let ratios = fitted.iter().flat_map(|Fitted { measurements, .. }| {
            let [ours, theirs] = [0, method as usize].map(|at| measurements[at].sensitivity);
            [ours[0] / theirs[0], ours[1] / theirs[1]]
        });
        let (word, ratio) = verdict(&ratios.collect::<Vec<_>>());
        report.value(&format!("amplitude_error_over_{}", method.name()), ratio);
        report.finding(format!(
            "On spectra the network {word} {rival}: its errors on amplitudes are {ratio:.2} times \
             as large."
        ));
    }
    let ratio = |each: &Fitted| map_error(each, Method::Network) / map_error(each, Method::Wiener);
    let (word, overall) = verdict(&fitted.iter().map(ratio).collect::<Vec<_>>());
    let lost = fitted.iter().filter(|each| ratio(each) > 1.0 + TIE);
    let lost = list(lost.map(|each| number(&study.places, each.place)));
    let lost = if lost.is_empty() { lost } else { format!(" It loses in these regions: {lost}.") };
    report.value("map_error_over_wiener", overall);
    report.finding(format!(
        "On maps the network {word} a Wiener filter that is told each region's spectrum: its rms \
         error is {overall:.2} times as large.{lost}"
    ));
}

fn method(study: &Quijote, fitted: &[Fitted], report: &mut Report) {
    let settings = &study.tools.settings;
    let (count, percent) = (study.simulations, 100.0 * CALIBRATION);
    report.value("nside", study.survey.grid().nside().get());
    report.value("bin", settings.bin);
    report.value("multipoles", [settings.multipoles.start, settings.multipoles.end]);
    report.value("beams_arcmin", fitted[0].field.setting.cleaner.beams.clone());
    let simulated = fitted.iter().map(|Fitted { place, field, .. }| {
        let [ee, bb] = field.spectra;
        serde_json::json!({
            "region": number(&study.places, *place), "contrast": field.contrast,
            "A_EE": ee.amplitude, "alpha_EE": ee.slope, "A_BB": bb.amplitude, "alpha_BB": bb.slope,
        })
    });
    report.value("simulated", simulated.collect::<Vec<_>>());

    report.heading("Method");
    if !study.tools.published {
        report.text(format!(
            "The network cleans each half of the survey apart, and the two are crossed. Its \
             transfer function is measured on {count} simulated skies a region, which have that \
             region's spectra, long waves and uneven brightness, and the noise that the halves' \
             difference shows. The Wiener filter of all four bands and the 11 GHz band alone are \
             crossed likewise."
        ));
        report.text(format!(
            "The statistical error holds 68% of the fits to those skies, and the systematic error \
             is their bias. A calibration of {percent}% in the maps is {}% in an amplitude. A \
             slope is fitted only where the amplitude is {DETECTION} errors above zero. Elsewhere \
             it is assumed, and a doubt of {SLOPE_DOUBT} in it joins the systematic error.",
            2.0 * percent
        ));
        return;
    }
    report.text(format!(
        "As in Casas et al., the auto-spectrum of the network's map is fitted by unweighted least \
         squares, with no transfer function and no correction for noise. The statistical error is \
         the standard deviation over {count} skies a region with white noise, and the systematic \
         error is their bias, which is not subtracted. Calibration adds {percent}% of each \
         amplitude. Unlike the paper, this uses the built-in network, divides out the beam and \
         draws independent skies."
    ));
    report.text(match study.survey.halves {
        Some(_) => "The linear methods cross the two halves, with errors for white noise.",
        None => {
            "No halves were given, so the linear methods subtract simulated white noise in place \
             of crossing them. Any 1/f noise stays in their results, and in the skies that are \
             simulated at them."
        }
    });
}

/// Compares the results with the same fit to a simulated survey's own synchrotron.
fn truth(study: &Quijote, fitted: &[Fitted], report: &mut Report) -> Result<()> {
    let Some(map) = &study.survey.truth else { return Ok(()) };
    let beam = Beam::gaussian(study.tools.target.fwhm_arcmin)?;
    let job = Job { sites: &study.sites, beam: &beam, settings: &study.tools.settings };
    let truth = job.fit(map, None, study.labels.as_ref(), &Silent)?;
    let caption = "The results for the simulated survey against the fit to its true synchrotron.";
    report.figure(caption, &figures::truth(fitted, &truth));
    report.table("truth", "that fit to the true synchrotron, without noise", truth.table());
    let pulls = fitted.iter().flat_map(|Fitted { place, measurements, .. }| {
        let both =
            tables::quantities(&truth.regions[*place]).into_iter().zip(measurements[0].estimates);
        both.filter_map(|(truth, found)| Some((found?.value - truth?.value) / found?.own().error))
    });
    let pulls: Vec<_> = pulls.collect();
    let within = pulls.iter().filter(|pull| pull.abs() < 1.0).count();
    report.finding(format!(
        "{within} of the network's {} results are within one error of the fit to the true sky.",
        pulls.len()
    ));
    Ok(())
}

fn write_results(
    maps: &[[Vec<f32>; 2]],
    footprints: &Footprints,
    folder: &StagedFolder,
    header: &Header,
) -> Result<()> {
    let names = QUANTITIES.map(|name| [name.to_string(), format!("{name}_err")]);
    let columns = names.iter().zip(maps).zip(figures::UNITS).flat_map(|((names, maps), unit)| {
        let unit = if unit.is_empty() { "" } else { "(uK_CMB)^2" };
        names.iter().zip(maps).map(move |(name, values)| TableColumn { name, unit, values })
    });
    let header = Header::healpix(footprints.grid).merged(header);
    let table = FitsTable { header, columns: columns.collect(), per_row: 1 };
    Ok(write_tables(&folder.path("parameters.fits"), &Header::new(), &[table])?)
}

fn write_synchrotron(
    study: &Quijote,
    folder: &StagedFolder,
    header: &Header,
    progress: &dyn Progress,
) -> Result<()> {
    let bands = study.tools.instrument.bands.iter().zip(&study.survey.whole);
    let inputs = bands.map(|(band, BandMap { map, beam_arcmin }): (&sky::Band, _)| Input {
        beam_arcmin: *beam_arcmin,
        ..Input::map(&band.name, map)
    });
    let options = clean::Options { trust: study.tools.trust, ..Default::default() };
    let cleaned =
        clean::clean(&study.tools.model, &inputs.collect::<Vec<_>>(), &options, progress)?;
    write_map(&folder.path("synchrotron.fits"), &cleaned.map, &cleaned.header.merged(header))?;
    if let Some(truth) = &study.survey.truth {
        let header = header.clone().with_beam(study.tools.target.fwhm_arcmin);
        write_map(&folder.path("truth.fits"), truth, &header)?;
    }
    Ok(())
}
