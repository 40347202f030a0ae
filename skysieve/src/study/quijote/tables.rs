//! The tables of results.

use std::collections::BTreeMap;

use sky::analysis::statistics::mean;
use sky::analysis::{Estimate, POLARIZED, Quantity, Spectra, mean_spectra};

use super::field::{Estimator, Simulated};
use super::means::Group;
use super::places::{Fitted, Place};
use crate::regions::{self, Regions, rounded};
use crate::study::Row;
use crate::table::{Cell, Table};

/// The headline's results in the form of `regions`.
pub fn regions(places: &[Place], fitted: &[Fitted]) -> Regions {
    let row =
        |place: &Place| regions::Row { site: place.site, observed: place.observed, fit: None };
    let mut regions: Vec<_> = places.iter().map(row).collect();
    for fitted in fitted {
        regions[fitted.index].fit = Some(fitted.headline().fit.clone());
    }
    Regions { regions }
}

/// One estimator's results in a region or a group.
pub struct Line {
    name: Cell,
    /// The positions among the places of the regions that it covers.
    places: Vec<usize>,
    pub estimator: Estimator,
    estimates: BTreeMap<Quantity, Estimate>,
    map_error: f64,
    note: String,
}

/// Each estimator's line for each region and then each group.
pub fn lines(
    headline: Estimator,
    places: &[Place],
    fitted: &[Fitted],
    groups: &[Group],
) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut push = |name: Cell, members: &[&Fitted], estimator, found: Option<(&_, String)>| {
        let map_error = mean(members.iter().map(|each| each.map_error(estimator)));
        let none = BTreeMap::new();
        let (estimates, note) = found.unwrap_or((&none, "gives only the map".into()));
        let places = members.iter().map(|each| each.index).collect();
        lines.push(Line { name, places, estimator, estimates: estimates.clone(), map_error, note });
    };
    let nothing = BTreeMap::new();
    for (at, Place { number, observed, .. }) in places.iter().enumerate() {
        let Some(fitted) = fitted.iter().find(|fitted| fitted.index == at) else {
            let note = format!("outside the survey: {:.0}% has data", 100.0 * observed);
            push((*number).into(), &[], headline, Some((&nothing, note)));
            continue;
        };
        for estimator in Estimator::ALL {
            let found = fitted.measurements.get(&estimator).map(|found| {
                let notes =
                    found.assumed.iter().map(|(pair, slope)| format!("{pair} at slope {slope:.1}"));
                (&found.estimates, notes.collect::<Vec<_>>().join(", "))
            });
            push((*number).into(), &[fitted], estimator, found);
        }
    }
    for Group { name, members, means } in groups {
        let members: Vec<_> = members.iter().map(|&at| &fitted[at]).collect();
        for estimator in Estimator::ALL {
            let found = means.get(&estimator).map(|mean| {
                let joint =
                    mean.joint.iter().map(|pair| format!("; {pair} slope of their mean spectrum"));
                (&mean.estimates, format!("mean of {}{}", members.len(), joint.collect::<String>()))
            });
            push((*name).into(), &members, estimator, found);
        }
    }
    lines
}

impl Line {
    fn row(&self, cells: impl Fn(Row, Quantity, Option<&Estimate>) -> Row) -> Row {
        let row = Row::new("region", self.name.clone()).with("method", self.estimator.to_string());
        let add = |row, quantity| cells(row, quantity, self.estimates.get(&quantity));
        let row = Quantity::ALL.into_iter().fold(row, add);
        row.with("map_error", self.map_error).with("note", self.note.as_str())
    }

    /// As the paper's Table 2 would print it, with total errors.
    pub fn printed(&self) -> Row {
        self.row(|row, quantity, estimate| row.with(quantity, estimate.map(printed)))
    }

    /// The same for the head of the report, with the mean of the fits to the `truth` beside it.
    pub fn beside(&self, truth: Option<&Regions>) -> Row {
        let mut row = Row::new("region", self.name.clone());
        for quantity in Quantity::ALL {
            row = row.with(quantity, self.estimates.get(&quantity).map(printed));
            let value = |truth: &Regions, at: usize| quantity.of(truth.regions[at].fit.as_ref()?);
            let values =
                |truth| self.places.iter().filter_map(move |&at| Some(value(truth, at)?.value));
            row =
                row.with_all(truth.map(|truth| (format!("true {quantity}"), mean(values(truth)))));
        }
        row
    }

    /// As numbers, with each part of each error. Only amplitudes have a calibration error.
    pub fn numbers(&self) -> Row {
        self.row(|row, quantity, estimate| {
            let part = |end: &str, of: fn(&Estimate) -> f64| {
                (format!("{quantity}{end}"), estimate.map(of))
            };
            row.with_all([part("", |e| e.value), part("_err", |e| e.total().error)])
                .with_all([part("_stat", |e| e.statistical), part("_sys", |e| e.systematic())])
                .with_all(quantity.is_amplitude().then(|| part("_cal", |e| e.calibration)))
        })
    }
}

fn printed(estimate: &Estimate) -> String {
    // A spreadsheet takes text that starts with a hyphen for a formula.
    rounded(estimate.total()).replace('-', "−")
}

/// The share of the sky's power that reaches the network's map: (⟨map × truth⟩/⟨truth × truth⟩)².
pub fn network_gain(fitted: &Fitted) -> Spectra {
    let [crossed, truth] = [Simulated::NetworkByTruth, Simulated::Truth]
        .map(|kind| mean_spectra(&fitted.field.stored(kind, fitted.simulations)));
    let gain = |pair| crossed[&pair].iter().zip(&truth[&pair]).map(|(a, b)| (a / b).powi(2));
    POLARIZED.map(|pair| (pair, gain(pair).collect())).into()
}

/// Every estimator's bandpowers, and the network's gain.
pub fn bandpowers(fitted: &[Fitted]) -> Table {
    let mut rows = Vec::new();
    for (fitted, gain) in fitted.iter().map(|fitted| (fitted, network_gain(fitted))) {
        for estimator in Estimator::ALL {
            for (bin, &ell) in fitted.headline().fit.ell.iter().enumerate() {
                let mut row =
                    Row::new("region", fitted.number).with("method", estimator.to_string());
                row = row.with("ell", ell);
                for pair in POLARIZED {
                    let band = fitted
                        .measurements
                        .get(&estimator)
                        .map(|m| m.fit.law(pair).bandpowers[bin]);
                    row = row
                        .with(pair, band.map(|b| b.value))
                        .with(format!("{pair}_err"), band.map(|b| b.error));
                }
                let gains = gain.iter().map(|(pair, gain)| (format!("{pair}_gain"), gain[bin]));
                rows.push(row.with_all(gains.filter(|_| estimator == Estimator::Network)));
            }
        }
    }
    Row::table(rows)
}
