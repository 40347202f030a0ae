//! The methods and the foreground models side by side, and the cross-spectra with foregrounds.

use rayon::prelude::*;
use sky::harmonics::Spin;
use sky::spectra::Pair;

use super::Pages;
use crate::Result;
use crate::plot::Figure;
use crate::study::Report;
use crate::study::wmap::modes::{product, slot, stokes_of, sum};
use crate::study::wmap::separators::{FOREGROUNDS, Method, PAPER_MODELS};
use crate::study::wmap::spectrometer::CROSSED;
use crate::table::{Cell, Table};

const COMPARED: [Pair; 3] = [Pair::EE, Pair::BB, Pair::TE];

/// A method's map under the mask, for T and for Q and U, in µK.
#[derive(Default)]
struct Levels {
    rms: [Option<f64>; 2],
    /// The rms of the map less the truth.
    error: [Option<f64>; 2],
}

impl Pages<'_> {
    pub fn comparisons(&self, report: &mut Report) -> Result<()> {
        self.methods(report)?;
        if !self.study.methods.foregrounds.is_empty() {
            self.models(report);
            self.foregrounds(report);
        }
        Ok(())
    }

    fn levels(&self, method: &Method) -> Result<Levels> {
        let (spectrometer, map) = (&self.study.spectrometer, self.study.map_of(method)?);
        let rms = |mut map: sky::Map, spin| {
            spectrometer.level(&mut map);
            product(&map, &map, spin, spectrometer.mask.values()).map(f64::sqrt)
        };
        let mut levels = Levels::default();
        for spin in method.separators.iter().map(|separator| separator.spin) {
            levels.rms[slot(spin)] = Some(rms(map.clone(), spin)?);
            if let Some(truth) = &self.study.survey.true_cmb {
                let error = sum(stokes_of(spin), [(1.0, &map), (-1.0, truth)])?;
                levels.error[slot(spin)] = Some(rms(error, spin)?);
            }
        }
        Ok(levels)
    }

    fn methods(&self, report: &mut Report) -> Result<()> {
        let methods = &self.study.methods.cmb;
        let levels = methods.par_iter().map(|m| self.levels(m)).collect::<Result<Vec<_>>>()?;
        let mut columns: Vec<(String, Vec<Option<f64>>)> = Vec::new();
        for (at, name) in ["T", "P"].into_iter().enumerate() {
            let gain = |method: &Method| self.estimates.gains.get(method.name)?[at];
            columns.push((format!("gain_{name}"), methods.iter().map(gain).collect()));
            columns.push((format!("rms_{name}"), levels.iter().map(|of| of.rms[at]).collect()));
            columns.push((format!("error_{name}"), levels.iter().map(|of| of.error[at]).collect()));
        }
        for pair in COMPARED {
            let mean = |method: &Method| Some(self.get(method.name, pair)?.mean(&self.weights));
            let (means, errors) = methods.iter().map(|method| mean(method).unzip()).unzip();
            columns.extend([(pair.to_string(), means), (format!("{pair}_err"), errors)]);
        }
        columns.retain(|(_, cells)| cells.iter().any(Option::is_some));
        let table =
            Table::default().with_column("method", methods.iter().map(|method| method.name));
        let table =
            columns.into_iter().fold(table, |table, (name, cells)| table.with_column(name, cells));

        for (at, name) in ["T", "Q and U"].into_iter().enumerate() {
            let known = self.study.survey.true_cmb.is_some();
            let level =
                |method: usize| (if known { levels[method].error } else { levels[method].rms })[at];
            let [Some(network), Some(ilc), Some(fit)] = [0, 1, 2].map(level) else { continue };
            let what = if known { "error" } else { "rms" };
            let verdict = if network > 1.01 * ilc.min(fit) { ", so the network loses" } else { "" };
            report.finding(format!(
                "The map's {what} in {name} is {network:.1} µK by the network, {ilc:.1} by ILC and \
                 {fit:.1} by least squares{verdict}."
            ));
        }

        let mut weights = Table::new(["method", "stokes", "K", "Ka", "Q", "V", "W"]);
        for method in methods {
            for separator in &method.separators {
                let Some(linear) = separator.weights() else { continue };
                let labels = [method.name, if separator.spin == Spin::Zero { "T" } else { "QU" }];
                weights.push(
                    labels.map(Cell::from).into_iter().chain(linear.iter().map(|&w| w.into())),
                );
            }
        }
        let [first, last] = self.mean_range();
        report.heading("Methods");
        report.text(
            "The internal linear combination (ILC) has the least variance under the mask. Where \
             noise rules, as in Q and U, it gets there by leaving foregrounds in. Least squares \
             removes foregrounds of fixed spectra, whatever noise that costs.",
        );
        let caption = format!(
            "each method's response to the CMB; its map's rms under the mask, and its error if the \
             truth is known, in µK; and mean D_ℓ over ℓ = {first} to {last}. P is Q and U."
        );
        report.table("methods", caption, table);
        report.table("weights", "the linear methods' weights for the bands.", weights);
        Ok(())
    }

    fn models(&self, report: &mut Report) {
        let pairs = || self.study.survey.planes.pairs().filter(|pair| COMPARED.contains(pair));
        let panel = |name: String| self.panel(self.axes(&name, &name), &name, &PAPER_MODELS);
        let column = |pair, model: &str| Some((format!("{pair}_{model}"), self.get(model, pair)?));
        let columns = pairs().flat_map(|pair| PAPER_MODELS.map(|model| column(pair, model)));
        report.heading("The five foreground models");
        let caption =
            "The same maps through the paper's network for each of its foreground models.";
        report.figure(caption, &Figure::new(pairs().map(|pair| panel(pair.to_string())), 2));
        report.table(
            "models",
            "D_ℓ in µK² by each model's network.",
            self.table(columns.flatten()),
        );
    }

    fn foregrounds(&self, report: &mut Report) {
        let panel = |modes: &str| {
            let title = format!("CMB {} × foreground {}", &modes[..1], &modes[1..]);
            self.panel(self.axes(&title, modes), modes, &FOREGROUNDS)
        };
        let column = |name, modes| Some((format!("{modes}_{name}"), self.get(name, modes)?));
        let columns = FOREGROUNDS.iter().flat_map(|&name| CROSSED.map(|modes| column(name, modes)));
        report.heading("CMB × foregrounds");
        let caption = "The network's CMB map crossed with the synchrotron and dust maps, without the \
                       noise that they share. Foreground that is left in the CMB map shows here \
                       far sooner than in its own spectra.";
        report.figure(caption, &Figure::new(CROSSED.map(panel), 2));
        let caption = "D_ℓ in µK²; the first letter is the CMB's mode.";
        report.table("foregrounds", caption, self.table(columns.flatten()));
    }
}
