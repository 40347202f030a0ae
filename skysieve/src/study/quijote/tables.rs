//! The tables of results.

use sky::flat::Measured;

use super::estimate::{Estimate, QUANTITIES, RATIO};
use super::field::Method;
use super::means::{Group, Mean};
use super::places::{Fitted, Place};

use crate::regions::{Regions, Row, rounded};
use crate::study::statistics::mean;
use crate::table::{Cell, Table};

const OUTSIDE: &str = "outside the survey";

/// A region's number, or its position in the list from 1 if it has none.
pub fn number(places: &[Place], place: usize) -> usize {
    places[place].site.region.unwrap_or(place + 1)
}

pub fn name(places: &[Place], place: usize) -> Cell {
    number(places, place).into()
}

/// The network's results in the form of `regions`.
pub fn regions(places: &[Place], fitted: &[Fitted]) -> Regions {
    let row =
        |Place { site, observed, .. }: &Place| Row { site: *site, observed: *observed, fit: None };
    let mut regions: Vec<_> = places.iter().map(row).collect();
    for Fitted { place, measurements, .. } in fitted {
        regions[*place].fit = Some(measurements[Method::Network as usize].fit.clone());
    }
    Regions { regions }
}

/// The rms error of a method's map over the simulations, in µK.
pub fn map_error(fitted: &Fitted, method: Method) -> f64 {
    let varied = fitted.simulations.iter().take(fitted.field.tools().varied);
    mean(&varied.map(|each| each.errors[method as usize].powi(2)).collect::<Vec<_>>()).sqrt()
}

/// One method's results in a region or a group.
pub struct Line {
    name: Cell,
    method: Method,
    estimates: [Option<Estimate>; 5],
    map_error: f64,
    note: String,
}

/// Each method's line for each region and then each group.
pub fn lines(places: &[Place], fitted: &[Fitted], groups: &[Group]) -> Vec<Line> {
    let mut lines = Vec::new();
    for (at, place) in places.iter().enumerate() {
        let Some(fitted) = fitted.iter().find(|fitted| fitted.place == at) else {
            let note = format!("{OUTSIDE}: {:.0}% has data", 100.0 * place.observed);
            let (name, method) = (name(places, at), Method::Network);
            lines.push(Line { name, method, estimates: [None; 5], map_error: f64::NAN, note });
            continue;
        };
        for (method, measurement) in Method::ALL.into_iter().zip(&fitted.measurements) {
            let assumed = ["EE", "BB"].into_iter().zip(measurement.assumed);
            let notes =
                assumed.filter_map(|(pair, slope)| Some(format!("{:.1} for {pair}", slope?)));
            let notes = notes.collect::<Vec<_>>().join(", ");
            lines.push(Line {
                name: name(places, at),
                method,
                estimates: measurement.estimates,
                map_error: map_error(fitted, method),
                note: if notes.is_empty() { notes } else { format!("slope taken as {notes}") },
            });
        }
    }
    for (group, method) in groups.iter().flat_map(|group| Method::ALL.map(|method| (group, method)))
    {
        let Mean { estimates, joint, .. } = group.means[method as usize];
        let errors = group.members.iter().map(|&at| map_error(&fitted[at], method));
        let slopes = match joint {
            [false, false] => "",
            [true, false] => "; EE slope of their mean spectrum",
            [false, true] => "; BB slope of their mean spectrum",
            [true, true] => "; slopes of their mean spectra",
        };
        let (name, note) = (group.name.into(), format!("mean of {}{slopes}", group.members.len()));
        let map_error = mean(&errors.collect::<Vec<_>>());
        lines.push(Line { name, method, estimates, map_error, note });
    }
    lines
}

fn table(lines: &[Line], names: Vec<String>, cells: impl Fn(&Line) -> Vec<Cell>) -> Table {
    let [before, after] =
        [["region", "method"], ["map_error", "note"]].map(|n| n.map(String::from));
    let mut table = Table::new(before.into_iter().chain(names).chain(after));
    for line in lines {
        let before = [line.name.clone(), line.method.name().into()];
        let after = [line.map_error.into(), line.note.as_str().into()];
        table.push(before.into_iter().chain(cells(line)).chain(after));
    }
    table
}

/// The paper's Table 2 as it would be printed, with total errors.
pub fn summary(lines: &[Line]) -> Table {
    // A spreadsheet takes text that starts with a hyphen for a formula.
    let text = |estimate: Estimate| rounded(estimate.total()).replace('-', "−");
    let cells = |line: &Line| line.estimates.map(|estimate| estimate.map(text).into()).to_vec();
    table(lines, QUANTITIES.map(String::from).to_vec(), cells)
}

/// The same as numbers, with each part of each error.
pub fn errors(lines: &[Line]) -> Table {
    // Only amplitudes have a calibration error.
    let parts = |quantity: usize| if quantity < 2 { 5 } else { 4 };
    let names = QUANTITIES.iter().enumerate().flat_map(|(at, name)| {
        let all = ["", "_err", "_stat", "_sys", "_cal"].map(|part| format!("{name}{part}"));
        all.into_iter().take(parts(at))
    });
    table(lines, names.collect(), |line| {
        let cells = line.estimates.iter().enumerate().flat_map(|(at, estimate)| {
            let all = |e: Estimate| {
                [e.value, e.total().error, e.statistical, e.systematic(), e.calibration]
            };
            estimate.map_or([f64::NAN; 5], all).into_iter().take(parts(at))
        });
        cells.map(Cell::from).collect()
    })
}

/// Every method's bandpowers, and the network's gain.
pub fn bandpowers(places: &[Place], fitted: &[Fitted]) -> Table {
    let mut table = Table::new([
        "region", "method", "ell", "EE", "EE_err", "BB", "BB_err", "EE_gain", "BB_gain",
    ]);
    for fitted in fitted {
        for (method, measurement) in Method::ALL.into_iter().zip(&fitted.measurements) {
            let fit = &measurement.fit;
            let response =
                fitted.calibrations[0].response.as_ref().filter(|_| method == Method::Network);
            for (bin, &ell) in fit.ell.iter().enumerate() {
                let [ee, bb] = [&fit.ee, &fit.bb].map(|law| law.bandpowers[bin]);
                let gain =
                    |side: usize| response.map_or(f64::NAN, |r| r.gain[side * fit.ell.len() + bin]);
                let numbers = [ell, ee.value, ee.error, bb.value, bb.error, gain(0), gain(1)];
                let names = [name(places, fitted.place), method.name().into()];
                table.push(names.into_iter().chain(numbers.map(Cell::from)));
            }
        }
    }
    table
}

/// The quantities of a row of `regions`, in the order of Table 2.
pub fn quantities(row: &Row) -> [Option<Measured>; 5] {
    let theirs = row.quantities();
    [0, 2, 1, 3, RATIO].map(|at| theirs[at])
}
