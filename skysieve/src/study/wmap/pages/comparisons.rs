//! The methods and the foreground models side by side, and the cross-spectra with foregrounds.

use std::collections::BTreeMap;

use rayon::prelude::*;
use sky::analysis::{Observable, mean_product, weighted_sum};
use sky::spectra::Pair;
use sky::{Map, Stokes};

use super::Pages;
use crate::Result;
use crate::study::wmap::separators::{
    FOREGROUNDS, ILC, LEAST_SQUARES, NETWORK, PAPER_MODELS, Separation,
};
use crate::study::wmap::survey::CROSSED;
use crate::study::{Report, Row, in_order};

const COMPARED: [Pair; 3] = [Pair::EE, Pair::BB, Pair::TE];

/// A method's map under the mask, in µK and without T's monopole and dipole.
struct Levels {
    rms: BTreeMap<Observable, f64>,
    /// The rms of the map less the truth, if that is known, and the monopole of that difference.
    error: BTreeMap<Observable, f64>,
    offset: Option<f64>,
}

impl Pages<'_> {
    /// Ends the report.
    pub fn comparisons(&self, report: &mut Report) -> Result<()> {
        self.methods(report)?;
        if !self.survey.separators.foregrounds.is_empty() {
            self.models(report);
            self.foregrounds(report);
        }
        #[cfg(feature = "train")]
        super::residuals::add(&self.survey.separators, report)?;
        Ok(())
    }

    fn levels(&self, method: &Separation) -> Result<(&'static str, Levels)> {
        let (survey, map) = (self.survey, self.survey.map_of(method)?);
        let rms = |map: Map| {
            let map = survey.levelled(map);
            let rms = |of| Some((of, mean_product(&map, &map, of, &survey.mask)?.sqrt()));
            survey.observables().filter_map(rms).collect()
        };
        let error =
            self.truth.as_ref().map(|(truth, _)| weighted_sum([(1.0, &map), (-1.0, truth)]));
        let error = error.transpose()?;
        let offset = error.as_ref().and_then(|error| error.plane(Stokes::T));
        let offset = offset.map(|t| survey.mask.fit_dipole(t).monopole);
        Ok((
            method.name,
            Levels { rms: rms(map), error: error.map(rms).unwrap_or_default(), offset },
        ))
    }

    fn methods(&self, report: &mut Report) -> Result<()> {
        let (methods, (in_range, [first, last])) =
            (&self.survey.separators.cmb, self.paper_range());
        let levels = in_order(methods.par_iter().map(|method| self.levels(method)))?;
        let levels: BTreeMap<_, _> = levels.into_iter().collect();
        let (mut rows, mut weights) = (Vec::new(), Vec::new());
        for method @ &Separation { name, .. } in methods {
            let (mut row, Levels { rms, error, .. }) = (Row::new("method", name), &levels[name]);
            for of in self.survey.observables() {
                let cells = [
                    ("gain", self.estimates.gains.get(&(name, of))),
                    ("rms", rms.get(&of)),
                    ("error", error.get(&of)),
                ];
                row =
                    row.with_all(cells.into_iter().filter_map(|(what, cell)| {
                        Some((format!("{what}_{}", of.letter()), *cell?))
                    }));
                let stokes: String = of.stokes().iter().map(Stokes::to_string).collect();
                let bands = self.survey.splits[0].bands().iter().map(|band| &band.name);
                let labels = Row::new("method", name).with("stokes", stokes);
                weights.extend(
                    method.weights(of).map(|w| labels.with_all(bands.zip(w.iter().copied()))),
                );
            }
            for (pair, spectrum) in
                COMPARED.iter().filter_map(|pair| Some((pair, self.get(name, pair)?)))
            {
                let (mean, error) = spectrum.mean(&in_range);
                row = row.with(pair, mean).with(format!("{pair}_err"), error);
            }
            rows.push(row);
        }
        for of in self.survey.observables() {
            let what = if self.truth.is_some() { "error" } else { "rms" };
            let level =
                |name| levels[name].error.get(&of).copied().unwrap_or(levels[name].rms[&of]);
            let [network, ilc, fit] = [NETWORK, ILC, LEAST_SQUARES].map(level);
            let verdict = if network > 1.01 * ilc.min(fit) { ", so the network loses" } else { "" };
            let offset = levels[NETWORK].offset.filter(|_| of == Observable::Temperature);
            let offset = offset.map(|uk| format!(" That is without monopole and dipole; the network's zero level is off by {uk:.1} µK."));
            report.finding(format!(
                "The map's {what} in {of} is {network:.1} µK by the network, {ilc:.1} by ILC and \
                 {fit:.1} by least squares{verdict}.{}",
                offset.unwrap_or_default()
            ));
        }

        report.heading("Methods");
        report.text(
            "The internal linear combination (ILC) has the least variance where the sky is faint. \
             Where noise rules, it gets there by leaving foregrounds in. Least squares removes \
             foregrounds of fixed spectra, whatever noise that costs.",
        );
        self.differences(report)?;
        let caption = format!(
            "each method's response to the CMB; its map's rms under the mask, and its error if the \
             truth is known, in µK; and any mean D_ℓ, over ℓ = {first} to {last}."
        );
        report.table("methods", caption, Row::table(rows));
        report.table("weights", "the linear methods' weights for the bands.", Row::table(weights));
        Ok(())
    }

    fn models(&self, report: &mut Report) {
        let names = || {
            self.survey.pairs().filter(|pair| COMPARED.contains(pair)).map(|pair| pair.to_string())
        };
        report.heading("The five foreground models");
        let caption =
            "the same maps through the paper's network for each of its foreground models.";
        report.figure(
            "models",
            caption,
            names().map(|name| self.panel(&name, &name, &PAPER_MODELS)),
        );
        let columns = names().flat_map(|name| {
            PAPER_MODELS.map(|model| (format!("{name}_{model}"), model, name.clone()))
        });
        report.table("models", "D_ℓ in µK² by each model's network.", self.table(columns));
    }

    fn foregrounds(&self, report: &mut Report) {
        let panel = |modes: &str| {
            let (cmb, foreground) = modes.split_at(1);
            self.panel(&format!("CMB {cmb} × foreground {foreground}"), modes, &FOREGROUNDS)
        };
        report.heading("CMB × foregrounds");
        let caption = "the network's CMB map crossed with the synchrotron and dust maps, without the \
                       noise that they share. Foreground that is left in the CMB map shows here \
                       far sooner than in its own spectra.";
        report.figure("foregrounds", caption, CROSSED.map(panel));
        let columns = FOREGROUNDS
            .into_iter()
            .flat_map(|name| CROSSED.map(|modes| (format!("{modes}_{name}"), name, modes.into())));
        let caption = "D_ℓ in µK²; the first letter is the CMB's mode.";
        report.table("foregrounds", caption, self.table(columns));
    }
}
