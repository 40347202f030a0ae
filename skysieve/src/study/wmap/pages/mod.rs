//! The report's tables, figures and words, which both methods fill.

mod comparisons;
mod errors;
mod maps;
#[cfg(feature = "train")]
mod residuals;
mod spectra;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use serde_json::json;
use sky::Map;
use sky::analysis::{BinnedSpectrum, Observable, Spectra};
use sky::spectra::Pair;

use super::separators::NETWORK;
use super::survey::{Survey, key};
use crate::Result;
use crate::output::StagedFolder;
use crate::plot::Plot;
use crate::study::{Provenance, Report};
use crate::table::Table;

/// Plots end here; further up, noise would flatten all else.
const TEMPERATURE_LMAX: f64 = 700.0;
const POLARIZATION_LMAX: f64 = 190.0;
/// The multipoles over which the paper states its detections, and those of the first peak.
const PAPER_RANGE: Range<f64> = 24.0..150.0;
const FIRST_PEAK: Range<f64> = 130.0..310.0;
/// A mean this many σ from zero is called a departure.
const DEPARTURE: f64 = 3.0;

/// What a method makes of the data and the simulations.
pub struct Estimates {
    /// By [`key`].
    pub spectra: BTreeMap<String, BinnedSpectrum>,
    /// Each separator's response to the CMB, where it was measured.
    pub gains: BTreeMap<(&'static str, Observable), f64>,
    /// The noise power over the model's, where it was measured.
    pub noise_levels: BTreeMap<Observable, f64>,
    /// What was done.
    pub method: String,
}

pub struct Pages<'a> {
    pub survey: &'a Survey,
    pub estimates: Estimates,
    pub provenance: &'a Provenance,
    pub folder: &'a StagedFolder,
    /// A simulated sky's CMB, and its bandpowers.
    pub truth: Option<(&'a Map, Spectra)>,
    /// The maps' beam, if they have one.
    pub beam_arcmin: Option<f64>,
    /// The bandpowers that the method would measure of a spectrum with these C_ℓ.
    pub bin_model: &'a (dyn Fn(Pair, &[f64]) -> Vec<f64> + Sync),
}

impl Pages<'_> {
    /// Starts the report with the findings, the method, the maps and the spectra.
    pub fn results(&self) -> Result<Report> {
        let (survey, mut report) = (self.survey, Report::new("The CMB from WMAP's five bands"));
        let stokes: String = survey.splits[0].stokes().iter().map(ToString::to_string).collect();
        report.value("stokes", stokes.to_lowercase());
        report.value("nside", survey.plan.nside.get());
        report.value("beam_arcmin", self.beam_arcmin);
        report.value("bin_edges", survey.plan.bins.edges());
        report.value("sky_fraction", survey.mask.sky_fraction());
        report.value("halves", survey.splits.len() == 2);
        self.findings(&mut report);
        report.heading("Method");
        if self.provenance.data == "simulated" {
            report.text(
                "The sky is simulated: Skysieve's default Galaxy and radio sources, and a ΛCDM CMB \
                 without B modes. Nothing here is a measurement of the real sky.",
            );
        }
        report.text(&survey.description);
        report.text(&self.estimates.method);
        self.maps(&mut report)?;
        self.spectra(&mut report);
        Ok(report)
    }

    fn findings(&self, report: &mut Report) {
        let tt = self.get(NETWORK, Pair::TT);
        if let Some([ell, height]) = tt.and_then(|tt| tt.peak(&self.ell(), FIRST_PEAK)) {
            report.value("first_peak", json!({ "ell": ell, "TT": height }));
            report.finding(format!(
                "The first peak of TT is at ℓ = {:.0} ± {:.0}, and is {:.0} ± {:.0} µK² high.",
                ell.value, ell.error, height.value, height.error
            ));
        }
        let (weights, [first, last]) = self.paper_range();
        report.value("mean_range", [first, last]);
        for pair in [Pair::EE, Pair::BB] {
            let Some(spectrum) = self.get(NETWORK, pair) else { continue };
            let (mean, error) = spectrum.mean(&weights);
            let rest = match (mean / error).abs() {
                size @ ..DEPARTURE => {
                    format!("± {error:.2} µK², consistent with zero ({size:.1}σ)")
                }
                size if size.is_finite() => format!("± {error:.2} µK², {size:.1}σ from zero"),
                _ => "µK²; bins of one multipole have no scatter to give an error".into(),
            };
            report.finding(format!("{pair} over ℓ = {first} to {last} is {mean:.2} {rest}."));
            report.value(&format!("{pair}_mean"), json!({ "value": mean, "error": error }));
        }
        for (of, &level) in &self.estimates.noise_levels {
            report.finding(format!("The noise power in {of} is {level:.3} times the model's."));
            report.value(&format!("noise_level_{}", of.letter()), level);
        }
    }

    fn get(&self, method: &str, spectrum: impl Display) -> Option<&BinnedSpectrum> {
        self.estimates.spectra.get(&key(method, spectrum))
    }

    /// The bins' centres.
    fn ell(&self) -> Vec<f64> {
        self.survey.plan.bins.centres()
    }

    /// Weights for the bins in the paper's range, or else for the last one below its end; and the
    /// first and last multipole of those. They go as ℓ⁻³, the inverse variance of D_ℓ under white
    /// noise, and so owe nothing to the data.
    fn paper_range(&self) -> (Vec<f64>, [usize; 2]) {
        let (ell, edges) = (self.ell(), self.survey.plan.bins.edges());
        let end = ell.partition_point(|&ell| ell < PAPER_RANGE.end).max(1);
        let start = ell.partition_point(|&ell| ell < PAPER_RANGE.start).min(end - 1);
        let weight = |bin: usize| if (start..end).contains(&bin) { ell[bin].powi(-3) } else { 0.0 };
        let total: f64 = (0..ell.len()).map(weight).sum();
        let weights = (0..ell.len()).map(|bin| weight(bin) / total).collect();
        (weights, [edges[start] as usize, edges[end] as usize - 1])
    }

    /// A table with a row for each bin. `columns` gives a name, a method and one of its spectra.
    fn table<'s>(&self, columns: impl Iterator<Item = (String, &'s str, String)>) -> Table {
        let mut table = Table::default().with_column("ell", self.ell());
        for (name, method, spectrum) in columns {
            if let Some(found) = self.get(method, spectrum) {
                table = table.with_column(&name, found.values.clone());
                table = table.with_column(format!("{name}_err"), found.errors());
            }
        }
        table
    }

    /// The centres of the bins that a panel of this spectrum shows.
    fn shown(&self, name: &str) -> Vec<f64> {
        let last = if name == "TT" { TEMPERATURE_LMAX } else { POLARIZATION_LMAX };
        let mut ell = self.ell();
        ell.truncate(ell.partition_point(|&ell| ell < last).max(1));
        ell
    }

    /// A panel of D_ℓ with the spectrum `name` of each method, side by side within each bin.
    fn panel(&self, title: &str, name: &str, methods: &[&str]) -> Plot {
        let (edges, ell) = (self.survey.plan.bins.edges(), self.shown(name));
        let plot = Plot::new(title, "ℓ", "ℓ(ℓ+1)C/2π  [µK²]");
        let mut plot = plot.reference("", &[0.0, edges[ell.len()]], &[0.0; 2]);
        let apart = 0.6 * (edges[1] - edges[0]) / methods.len() as f64;
        for (at, method) in methods.iter().enumerate() {
            let Some(spectrum) = self.get(method, name) else { continue };
            let shift = apart * (at as f64 - (methods.len() - 1) as f64 / 2.0);
            let ell: Vec<_> = ell.iter().map(|ell| ell + shift).collect();
            plot = plot.error_bars(
                &method.replace('_', " "),
                &ell,
                &spectrum.values,
                &spectrum.errors(),
            );
        }
        plot
    }
}
