//! The figures: patches, spectra, parameters and maps of the results.

use ndarray::{Array3, Axis, Zip};
use sky::analysis::{POLARIZED, Quantity};
use sky::flat::Measured;
use sky::spectra::Pair;
use sky::{Grid, Map};

use super::field::{Estimator, STRAIGHT};
use super::means::Group;
use super::places::Fitted;
use super::tables::network_gain;
use crate::Result;
use crate::picture::{Colours, Picture};
use crate::plot::Plot;

fn title(quantity: Quantity) -> String {
    format!("{quantity}{}", if quantity.is_amplitude() { " [µK²]" } else { "" })
}

/// Adds an estimator's points, moved aside by `step` so that those of all can be seen.
fn with_errors(
    plot: Plot,
    estimator: Estimator,
    step: f64,
    points: impl Iterator<Item = (f64, Measured)>,
) -> Plot {
    let (label, side) = match estimator {
        Estimator::Network => ("network", -1.0),
        Estimator::Wiener => ("Wiener filter", 0.0),
        Estimator::Cross => ("11 GHz cross", 1.0),
    };
    let (x, (y, errors)): (Vec<_>, (Vec<_>, Vec<_>)) =
        points.map(|(x, measured)| (x + side * step, (measured.value, measured.error))).unzip();
    plot.error_bars(label, &x, &y, &errors)
}

/// Q before and after the network, with what is left: of the data, and of a simulation like them.
pub fn patches(fitted: &Fitted, truth: Option<&Map>) -> Result<Vec<Picture>> {
    let field = fitted.field;
    let (sky, noise) = field.draw(0, "picture");
    let truth = truth.map(|map| field.region(Estimator::Network).cutter().polarization(map));
    let q = |map: Array3<f32>| map.index_axis_move(Axis(0), 0);
    let rows = [
        ("data", &field.data, truth.transpose()?.map(|cut| cut.q)),
        ("simulation", &field.observe(&sky, STRAIGHT, &noise), Some(q(field.truth(&sky)))),
    ];
    let mut pictures = Vec::new();
    for (name, seen, truth) in rows {
        let input = q(field.map(Estimator::Cross, &seen.whole)?);
        let output = q(field.map(Estimator::Network, &seen.whole)?);
        let observed = |&output: &f32, input: &f32| if input.is_nan() { f32::NAN } else { output };
        let output = Zip::from(&output).and(&input).map_collect(observed);
        let residual = match truth {
            Some(truth) => ("output − truth", &output - truth),
            None => ("input − output", &input - &output),
        };
        let range = Picture::patch("", input.view()).range();
        for (what, image) in [("input at 11 GHz", input), ("output", output), residual] {
            pictures
                .push(Picture::patch(format!("{name}: {what}"), image.view()).scaled(range, "µK"));
        }
    }
    Ok(pictures)
}

/// Each quantity by region and estimator.
pub fn results(fitted: &[Fitted]) -> [Plot; 5] {
    Quantity::ALL.map(|quantity| {
        let draw = |plot, estimator: &Estimator| {
            let point = |each: &Fitted| {
                Some((
                    each.number as f64,
                    each.measurements[estimator].estimates.get(&quantity)?.total(),
                ))
            };
            with_errors(plot, *estimator, 0.25, fitted.iter().filter_map(point))
        };
        fitted[0].measurements.keys().fold(Plot::new(&title(quantity), "region", ""), draw)
    })
}

/// The mean bandpowers of each group by estimator, and the law that the headline's follow.
pub fn spectra(headline: Estimator, groups: &[Group]) -> impl Iterator<Item = Plot> {
    let panel = move |group: &Group, pair: Pair| {
        let fit = &group.means[&headline].fit;
        let plot = Plot::new(&format!("{pair}, {}", group.name), "ℓ", "C [µK²]").log_x().log_y();
        let plot = plot.reference("fit", &fit.ell, &fit.law(pair).model);
        group.means.iter().fold(plot, |plot, (&estimator, mean)| {
            let bands = mean.fit.law(pair).bandpowers.iter().copied();
            with_errors(plot, estimator, 2.0, fit.ell.iter().copied().zip(bands))
        })
    };
    groups.iter().flat_map(move |group| POLARIZED.map(|pair| panel(group, pair)))
}

/// The network's gain in the faintest, the middle and the brightest region.
pub fn gains(fitted: &[Fitted]) -> [Plot; 2] {
    let mut sorted: Vec<_> = fitted.iter().collect();
    let brightness = |each: &Fitted| each.field.skies.spectra[&Pair::EE].amplitude;
    sorted.sort_by(|a, b| brightness(a).total_cmp(&brightness(b)));
    let mut shown = vec![0, sorted.len() / 2, sorted.len() - 1];
    shown.dedup();
    POLARIZED.map(|pair| {
        let plot = Plot::new(&pair.to_string(), "ℓ", "gain in power");
        shown.iter().map(|&at| sorted[at]).fold(plot, |plot, each| {
            let label = format!("region {}", each.number);
            plot.line(&label, &each.headline().fit.ell, &network_gain(each)[&pair])
        })
    })
}

/// For each quantity, what an estimator found in each region against the true value, which
/// `point` gives, with the line on which they are equal.
pub fn against_truth(
    estimator: Estimator,
    fitted: &[Fitted],
    point: impl Fn(&Fitted, Quantity) -> Option<(f64, Measured)>,
) -> [Plot; 5] {
    Quantity::ALL.map(|quantity| {
        let points: Vec<_> = fitted.iter().filter_map(|each| point(each, quantity)).collect();
        let all = || points.iter().flat_map(|(truth, found)| [*truth, found.value]);
        let ends = [f64::min, f64::max].map(|pick| all().fold(f64::NAN, pick));
        let plot =
            Plot::new(&title(quantity), "true", "recovered").reference("equal", &ends, &ends);
        let wide = quantity.is_amplitude() && ends[0] > 0.0 && ends[1] > 10.0 * ends[0];
        with_errors(
            if wide { plot.log_x().log_y() } else { plot },
            estimator,
            0.0,
            points.into_iter(),
        )
    })
}

/// A map of a quantity or of its error. Amplitudes span decades, so their logarithms are drawn.
pub fn sky(quantity: Quantity, name: &str, map: &[f32], grid: Grid) -> Result<Picture> {
    let log = quantity.is_amplitude();
    let values: Vec<_> = map.iter().map(|&v| if log { v.log10() } else { v }).collect();
    let title = if log { format!("log10 {name} [µK²]") } else { name.into() };
    let known = || values.iter().filter(|value| value.is_finite()).map(|&v| 10.0 * f64::from(v));
    let low = known().reduce(f64::min).unwrap_or(0.0).floor();
    let range = [low / 10.0, known().fold(low + 1.0, f64::max).ceil() / 10.0];
    Ok(Picture::sky(title, &values, grid)?.coloured(Colours::Sequential).scaled(range, ""))
}
