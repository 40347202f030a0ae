//! The spectra's tables, figures and words.

mod comparisons;
mod spectra;
mod summary;

use super::Wmap;
use super::estimate::{Estimates, Spectrum, paper_range_weights};
use super::spectrometer::key;
use crate::plot::Plot;
use crate::study::Provenance;
use crate::table::Table;

/// Plots end here; further up, noise would flatten all else.
const TEMPERATURE_LMAX: f64 = 700.0;
const POLARIZATION_LMAX: f64 = 190.0;

pub struct Pages<'a> {
    study: &'a Wmap,
    estimates: &'a Estimates,
    provenance: &'a Provenance,
    /// The bins' centres.
    ell: Vec<f64>,
    /// The bins' weights in a mean over the paper's range.
    weights: Vec<f64>,
}

impl<'a> Pages<'a> {
    pub fn new(study: &'a Wmap, estimates: &'a Estimates, provenance: &'a Provenance) -> Self {
        let ell = study.survey.plan.bins.centres();
        Self { study, estimates, provenance, weights: paper_range_weights(&ell), ell }
    }

    fn get(&self, method: &str, spectrum: impl std::fmt::Display) -> Option<&'a Spectrum> {
        self.estimates.spectra.get(&key(method, spectrum))
    }

    /// A table with a row for each bin, and each spectrum with its error.
    fn table<'s>(&self, columns: impl Iterator<Item = (String, &'s Spectrum)>) -> Table {
        let table = Table::default().with_column("ell", self.ell.clone());
        columns.fold(table, |table, (name, spectrum)| {
            let errors = format!("{name}_err");
            table.with_column(name, spectrum.values.clone()).with_column(errors, spectrum.errors())
        })
    }

    /// How many bins a panel of this spectrum shows.
    fn shown(&self, name: &str) -> usize {
        let last = if name == "TT" { TEMPERATURE_LMAX } else { POLARIZATION_LMAX };
        self.ell.partition_point(|&ell| ell < last).max(1)
    }

    /// A panel with the spectrum `name` of each method, side by side within each bin.
    fn panel(&self, mut plot: Plot, name: &str, methods: &[&str]) -> Plot {
        let edges = self.study.survey.plan.bins.edges();
        let apart = 0.6 * (edges[1] - edges[0]) / methods.len() as f64;
        for (at, method) in methods.iter().enumerate() {
            let Some(spectrum) = self.get(method, name) else { continue };
            let shift = apart * (at as f64 - (methods.len() - 1) as f64 / 2.0);
            let ell: Vec<_> = self.ell[..self.shown(name)].iter().map(|ell| ell + shift).collect();
            plot = plot.error_bars(
                &method.replace('_', " "),
                &ell,
                &spectrum.values,
                &spectrum.errors(),
            );
        }
        plot
    }

    /// Empty axes for D_ℓ with a line at zero.
    fn axes(&self, title: &str, name: &str) -> Plot {
        let end = self.study.survey.plan.bins.edges()[self.shown(name)];
        Plot::new(title, "ℓ", "ℓ(ℓ+1)C/2π  [µK²]").reference("", &[0.0, end], &[0.0; 2])
    }

    /// The first and the last multipole of the mean over the paper's range.
    fn mean_range(&self) -> [usize; 2] {
        let bins = self.study.survey.plan.bins.multipoles().zip(&self.weights);
        let used: Vec<_> =
            bins.filter(|(_, weight)| **weight > 0.0).map(|(ells, _)| ells).collect();
        [used[0].start, used[used.len() - 1].end - 1]
    }
}
