//! What the default method's errors are made of, and its null tests.

use std::collections::BTreeMap;

use sky::analysis::{NullTest, Observable};
use sky::spectra::{Estimator, Pair, dl_per_cl};

use super::Pages;
use crate::Result;
use crate::plot::Plot;
use crate::study::wmap::separators::NETWORK;
use crate::study::{Report, Row};
use crate::table::Table;

/// A null test fails if a bin is this many σ from the noise model.
const FAILED: f64 = 4.0;

impl Pages<'_> {
    /// Also writes the network's covariances between bins, and each bin's response to each D_ℓ.
    pub fn errors(
        &self,
        nulls: &BTreeMap<Observable, NullTest>,
        estimator: &Estimator,
        report: &mut Report,
    ) -> Result<()> {
        let (ell, mut panels) = (self.ell(), Vec::new());
        let (mut errors, mut covariance, mut windows) = (Vec::new(), Vec::new(), Vec::new());
        for pair in self.survey.pairs() {
            let Some(spectrum) = self.get(NETWORK, pair) else { continue };
            let sizes = |shift: &[f64]| shift.iter().map(|shift| shift.abs()).collect();
            let parts = [
                ("statistical", spectrum.statistical_errors()),
                ("noise_level", sizes(&spectrum.noise_level)),
                ("foreground", sizes(&spectrum.foreground)),
                ("total", spectrum.errors()),
            ];
            for (bin, window) in estimator.windows(pair, pair).iter().enumerate().take(ell.len()) {
                let row = || Row::new("spectrum", pair.to_string()).with("ell", ell[bin]);
                let own = parts.iter().map(|(name, part)| (name, part[bin]));
                errors.push(row().with("noise", spectrum.noise[bin]).with_all(own));
                let others =
                    ell.iter().enumerate().map(|(at, ell)| (ell, spectrum.covariance(bin, at)));
                covariance.push(row().with_all(others));
                let per_dl =
                    (2..window.len()).map(|ell| (ell, window[ell] / dl_per_cl(ell as f64)));
                windows.push(row().with_all(per_dl));
            }
            if matches!(pair, Pair::TT | Pair::BB) {
                let plot = Plot::new(&format!("Errors of {pair}"), "ℓ", "µK²").log_y();
                let line = |plot: Plot, (name, part): &(&str, Vec<f64>)| {
                    plot.line(&name.replace('_', " "), &ell, part)
                };
                panels.push(parts.iter().fold(plot, line));
            }
        }
        Row::table(covariance).write_csv(&self.folder.path("covariance.csv"))?;
        Row::table(windows).write_csv(&self.folder.path("windows.csv"))?;

        let mut table = Table::default().with_column("ell", ell.clone());
        for (of, null) in nulls {
            table = table.with_column(of.letter(), null.ratios.clone());
            table = table.with_column(format!("{}_err", of.letter()), null.errors.clone());
            let plot = Plot::new(&format!("Null map of {of}"), "ℓ", "data / noise model");
            let plot = plot.reference("model", &ell, &vec![1.0; ell.len()]);
            panels.push(plot.error_bars("data", &ell, &null.ratios, &null.errors));
            if let (bin, sigmas @ FAILED..) = null.worst() {
                report.failure(format!(
                    "at ℓ = {}, the null map of {of} has {:.2} times the power of the noise model, \
                     which is {sigmas:.1}σ off. See Errors below.",
                    ell[bin], null.ratios[bin]
                ));
            }
        }
        report.heading("Errors");
        let caption = "the parts of the network's error bars, and the power of a map without CMB \
                       over that of the fitted noise model. An excess there is noise that the \
                       model lacks, such as 1/f noise, or, without halves, a foreground.";
        report.figure("errors", caption, panels);
        let caption = "the noise that was subtracted, and the parts of each error.";
        report.table("errors", caption, Row::table(errors));
        report.table("null", "the null map's power over the noise model's.", table);
        Ok(())
    }
}
