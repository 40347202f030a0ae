//! The figures: patches, spectra, parameters and maps of the results.

use ndarray::{Array3, Axis, Zip};
use sky::flat::{Measured, PowerLaw};

use super::Quijote;
use super::estimate::{Estimate, QUANTITIES};
use super::field::{Method, STRAIGHT};
use super::means::{Footprints, Group, Mean};

use super::places::{Fitted, Place};
use super::tables::{number, quantities};
use crate::Result;
use crate::picture::{self, Picture};
use crate::plot::{Figure, Plot};
use crate::regions::Regions;

/// What each method is called in a legend.
const LABELS: [&str; 3] = ["network", "Wiener filter", "11 GHz cross"];
/// The side to which each method's points are moved, so that all can be seen.
const ASIDE: [f64; 3] = [0.0, -1.0, 1.0];
/// A bandpower with this many times the Wiener filter's error would only flatten the others.
pub const NOISIEST: f64 = 4.0;
/// The unit of each of the quantities.
pub const UNITS: [&str; 5] = ["µK²", "µK²", "", "", ""];

fn title(quantity: usize) -> String {
    match UNITS[quantity] {
        "" => QUANTITIES[quantity].into(),
        unit => format!("{} [{unit}]", QUANTITIES[quantity]),
    }
}

fn with_errors(plot: Plot, label: &str, points: impl Iterator<Item = (f64, Measured)>) -> Plot {
    let (x, (y, errors)): (Vec<_>, (Vec<_>, Vec<_>)) =
        points.map(|(x, measured)| (x, (measured.value, measured.error))).unzip();
    plot.error_bars(label, &x, &y, &errors)
}

/// Q before and after the network, with what is left: of the data, and of a simulation like them.
pub fn patches(study: &Quijote, fitted: &Fitted) -> Result<Vec<u8>> {
    let field = fitted.field;
    let (sky, noise) = field.modelled(&field.stream(0, "picture"));
    let simulated = field.observe(&sky, STRAIGHT, &noise);
    let truth = study.survey.truth.as_ref().map(|map| field.region().cutter().polarization(map));
    let q = |map: Array3<f32>| map.index_axis_move(Axis(0), 0);
    let rows = [
        ("data", &field.data, truth.transpose()?.map(|cut| cut.q)),
        ("simulation", &simulated, Some(q(field.skies.truth(&sky)))),
    ];
    let mut pictures = Vec::new();
    for (name, seen, truth) in rows {
        let input = q(field.map(Method::Cross, &seen.whole)?);
        let output = q(field.map(Method::Network, &seen.whole)?);
        let observed = |&output: &f32, input: &f32| if input.is_nan() { f32::NAN } else { output };
        let output = Zip::from(&output).and(&input).map_collect(observed);
        let (residual, meaning) = match truth {
            Some(truth) => (&output - truth, "output − truth"),
            None => (&input - &output, "input − output"),
        };
        let first = Picture::patch(format!("{name}: input at 11 GHz"), input.view());
        let range = first.range();
        pictures.push(first);
        for (what, image) in [("output", output), (meaning, residual)] {
            pictures
                .push(Picture::patch(format!("{name}: {what}"), image.view()).scaled(range, "µK"));
        }
    }
    picture::png(&pictures, 3)
}

/// Each quantity by region and method.
pub fn results(places: &[Place], fitted: &[Fitted]) -> Figure {
    let panel = |quantity: usize| {
        let draw = |plot, method: Method| {
            let point = |fitted: &Fitted| {
                let estimate = fitted.measurements[method as usize].estimates[quantity]?;
                let aside = 0.25 * ASIDE[method as usize];
                Some((number(places, fitted.place) as f64 + aside, estimate.total()))
            };
            with_errors(plot, LABELS[method as usize], fitted.iter().filter_map(point))
        };
        Method::ALL.into_iter().fold(Plot::new(&title(quantity), "region", ""), draw)
    };
    Figure::new((0..QUANTITIES.len()).map(panel), 2)
}

/// The mean bandpowers of each group by method, and the law that the network's follow.
pub fn spectra(groups: &[Group]) -> Figure {
    let panel = |(group, side): (&Group, usize)| {
        let [network, wiener, cross] =
            group.means.each_ref().map(|Mean { fit, .. }| [&fit.ee, &fit.bb][side]);
        let draw = |plot, (method, law): (Method, &PowerLaw)| {
            let bins = group.means[0].fit.ell.iter().zip(&law.bandpowers).zip(&wiener.bandpowers);
            let shown = bins.filter(|((_, band), linear)| band.error < NOISIEST * linear.error);
            let points = shown.map(|((ell, &band), _)| (ell + 3.0 * ASIDE[method as usize], band));
            with_errors(plot, LABELS[method as usize], points)
        };
        let title = format!("{}, {}", ["EE", "BB"][side], group.name);
        let plot = Plot::new(&title, "ℓ", "C [µK²]");
        let plot = plot.reference("fit", &group.means[0].fit.ell, &network.model);
        Method::ALL.into_iter().zip([network, wiener, cross]).fold(plot, draw)
    };
    Figure::new(groups.iter().flat_map(|group| [(group, 0), (group, 1)]).map(panel), 2)
}

/// The network's gain in the faintest, the middle and the brightest region, if it was measured.
pub fn gains(places: &[Place], fitted: &[Fitted]) -> Option<Figure> {
    let mut sorted: Vec<_> = fitted.iter().collect();
    sorted.sort_by(|a, b| a.field.spectra[0].amplitude.total_cmp(&b.field.spectra[0].amplitude));
    let mut shown = vec![0, sorted.len() / 2, sorted.len() - 1];
    shown.dedup();
    let panel = |(side, pair): (usize, &str)| {
        shown.iter().try_fold(Plot::new(pair, "ℓ", "gain in power"), |plot, &at| {
            let Fitted { place, calibrations, measurements, .. } = sorted[at];
            let ell = &measurements[0].fit.ell;
            let gain = &calibrations[0].response.as_ref()?.gain.as_slice()[side * ell.len()..];
            Some(plot.line(&format!("region {}", number(places, *place)), ell, gain))
        })
    };
    let panels: Option<Vec<_>> = ["EE", "BB"].into_iter().enumerate().map(panel).collect();
    Some(Figure::new(panels?, 2))
}

/// A panel of one quantity against its true value, with the line on which they are equal.
fn against_truth(quantity: usize, points: &[(f64, Measured)]) -> Plot {
    let all = || points.iter().flat_map(|(truth, out)| [*truth, out.value]);
    let ends = |pick: fn(f64, f64) -> f64| all().fold(f64::NAN, pick);
    let diagonal = [ends(f64::min), ends(f64::max)];
    let plot = Plot::new(&title(quantity), "true", "recovered").reference("", &diagonal, &diagonal);
    let wide = quantity < 2 && diagonal[0] > 0.0 && diagonal[1] > 10.0 * diagonal[0];
    with_errors(if wide { plot.log_x().log_y() } else { plot }, LABELS[0], points.iter().copied())
}

/// What the network recovers from the simulations, and what it would without a transfer function.
pub fn recovered(fitted: &[Fitted]) -> Result<Figure> {
    let raw =
        fitted.iter().map(|fitted| fitted.calibrations[0].uncorrected(&fitted.measurements[0]));
    let raw = raw.collect::<Result<Vec<_>>>()?;
    let panel = |quantity: usize| {
        let point = |(fitted, raw): (&Fitted, &[f64; 5])| {
            Some((fitted.measurements[0].recovered[quantity]?, raw[quantity]))
        };
        let (points, raw): (Vec<_>, Vec<_>) = fitted.iter().zip(&raw).filter_map(point).unzip();
        let plot = against_truth(quantity, &points);
        let truths: Vec<_> = points.iter().map(|point| point.0).collect();
        if fitted[0].field.tools().published {
            plot
        } else {
            plot.points("uncorrected", &truths, &raw)
        }
    };
    Ok(Figure::new((0..QUANTITIES.len()).map(panel), 2))
}

/// The network's results against the fit to the survey's true synchrotron.
pub fn truth(fitted: &[Fitted], truth: &Regions) -> Figure {
    let panel = |quantity: usize| {
        let point = |fitted: &Fitted| {
            let truth = quantities(&truth.regions[fitted.place])[quantity]?;
            Some((truth.value, fitted.measurements[0].estimates[quantity]?.own()))
        };
        against_truth(quantity, &fitted.iter().filter_map(point).collect::<Vec<_>>())
    };
    Figure::new((0..QUANTITIES.len()).map(panel), 2)
}

/// For each quantity, a map of the network's value and one of its total error.
pub fn result_maps(fitted: &[Fitted], footprints: &Footprints) -> Vec<[Vec<f32>; 2]> {
    let parts: [fn(Estimate) -> f64; 2] = [|e| e.value, |e| e.total().error];
    let maps = |quantity: usize| {
        parts.map(|part| {
            let value =
                |fitted: &Fitted| fitted.measurements[0].estimates[quantity].map_or(f64::NAN, part);
            footprints.paint(&fitted.iter().map(value).collect::<Vec<_>>())
        })
    };
    (0..QUANTITIES.len()).map(maps).collect()
}

/// Those maps as a picture. Amplitudes span decades, so they are drawn as logarithms.
pub fn sky(maps: &[[Vec<f32>; 2]], footprints: &Footprints) -> Result<Vec<u8>> {
    let mut pictures = Vec::new();
    for (quantity, maps) in maps.iter().enumerate() {
        for (map, what) in maps.iter().zip(["", "error of "]) {
            let (log, name) = (quantity < 2, title(quantity));
            let values: Vec<_> = map.iter().map(|&v| if log { v.log10() } else { v }).collect();
            let known =
                || values.iter().filter(|value| value.is_finite()).map(|&v| 10.0 * f64::from(v));
            let low = known().reduce(f64::min).unwrap_or(0.0).floor();
            let high = known().fold(low + 1.0, f64::max).ceil();
            let title = format!("{}{what}{name}", if log { "log10 " } else { "" });
            let picture = Picture::sky(title, &values, footprints.grid)?;
            pictures.push(picture.scaled([low / 10.0, high / 10.0], ""));
        }
    }
    picture::png(&pictures, 2)
}
