//! The six spectra, and what their errors are made of.

use sky::spectra::{Curve, Pair, Theory, dl_per_cl};

use super::Pages;
use crate::Result;
use crate::output::StagedFolder;
use crate::plot::{Figure, Plot};
use crate::study::Report;
use crate::study::wmap::corrected::{TRUTH, fiducial};
use crate::study::wmap::separators::{NETWORK, RIVALS};
use crate::table::{Cell, Table};

impl Pages<'_> {
    pub fn spectra(&self, report: &mut Report, folder: &StagedFolder) -> Result<()> {
        let pairs = || self.study.survey.planes.pairs();
        let methods = [NETWORK, RIVALS[0], RIVALS[1]];
        let column = |method: &str, pair: Pair| {
            let name =
                if method == NETWORK { pair.to_string() } else { format!("{pair}_{method}") };
            Some((name, self.get(method, pair)?))
        };
        let columns = methods.iter().flat_map(|m| pairs().filter_map(|pair| column(m, pair)));
        let mut table = self.table(columns);
        for (name, truth) in pairs().filter_map(|pair| column(TRUTH, pair)) {
            table = table.with_column(name, truth.values.clone());
        }
        for (pair, binned) in pairs().filter_map(|pair| Some((pair, self.binned_theory(pair)?))) {
            table = table.with_column(format!("{pair}_theory"), binned);
        }

        report.heading("Spectra");
        let panel = |pair: Pair| {
            let name = pair.to_string();
            self.panel(self.with_theory(self.axes(&name, &name), pair), &name, &methods)
        };
        let caption = "The network, the internal linear combination and least squares, on the same \
                       maps. Points are moved apart within their bins.";
        report.figure(caption, &Figure::new(pairs().map(panel), 2));
        report.table("spectra", "D_ℓ in µK² with 1σ errors; plain names are the network's.", table);
        if !self.study.survey.plan.published {
            self.errors(report);
            self.write_matrices(folder)?;
        }
        Ok(())
    }

    fn theory(&self, pair: Pair) -> Option<(&Theory, &Curve)> {
        self.study.theories.iter().find_map(|theory| Some((theory, theory.curve(pair)?)))
    }

    /// The user's spectrum as the bins would measure it, as far as it reaches.
    fn binned_theory(&self, pair: Pair) -> Option<Vec<f64>> {
        let ((theory, curve), plan) = (self.theory(pair)?, &self.study.survey.plan);
        let cl = theory.cl(pair, plan.lmax);
        let flat = |ells: std::ops::Range<usize>| {
            ells.clone().map(|ell| cl[ell] * dl_per_cl(ell as f64)).sum::<f64>() / ells.len() as f64
        };
        let binned = match &self.study.spectrometer.estimator {
            Some(estimator) => {
                let only = |other| if other == pair { cl.clone() } else { Vec::new() };
                estimator.bin_model(only).get(pair)?.to_vec()
            }
            None => plan.bins.multipoles().map(flat).collect(),
        };
        let reached = |end: usize| curve.ell.last().is_some_and(|&last| end as f64 <= last + 1.0);
        let bins = plan.bins.multipoles().zip(binned);
        Some(bins.map(|(ells, value)| if reached(ells.end) { value } else { f64::NAN }).collect())
    }

    /// Adds the user's spectrum, or else the one that a simulated sky was drawn from.
    fn with_theory(&self, plot: Plot, pair: Pair) -> Plot {
        let end = self.study.survey.plan.bins.edges()[self.shown(&pair.to_string())];
        match self.theory(pair) {
            // Unbinned measurements are too noisy to draw.
            Some((_, curve)) if curve.error.is_some() => {
                let shown = &self.ell[..self.shown(&pair.to_string())];
                plot.reference("published", shown, &self.binned_theory(pair).unwrap_or_default())
            }
            Some((_, curve)) => {
                let shown = curve.ell.partition_point(|&ell| ell <= end);
                plot.reference("theory", &curve.ell[..shown], &curve.dl)
            }
            None if self.provenance.data == "simulated" => {
                let cl = fiducial(pair, end as usize).into_iter().zip(0..).skip(2);
                let point = |(cl, ell): (f64, u32)| (f64::from(ell), cl * dl_per_cl(ell.into()));
                let (ell, dl): (Vec<_>, Vec<_>) = cl.map(point).unzip();
                plot.reference("input", &ell, &dl)
            }
            None => plot,
        }
    }

    fn errors(&self, report: &mut Report) {
        let names =
            ["spectrum", "ell", "noise", "statistical", "noise_level", "foreground", "total"];
        let mut table = Table::new(names);
        let mut panels = Vec::new();
        for pair in self.study.survey.planes.pairs() {
            let Some(spectrum) = self.get(NETWORK, pair) else { continue };
            let sizes = |shift: &[f64]| shift.iter().map(|shift| shift.abs()).collect();
            let parts = [
                spectrum.statistical_errors(),
                sizes(&spectrum.noise_level),
                sizes(&spectrum.foreground),
                spectrum.errors(),
            ];
            for (bin, ell) in self.ell.iter().enumerate() {
                let numbers = [*ell, spectrum.noise[bin]].into_iter();
                let numbers = numbers.chain(parts.iter().map(|part| part[bin])).map(Cell::from);
                table.push([pair.to_string().into()].into_iter().chain(numbers));
            }
            if matches!(pair, Pair::TT | Pair::BB) {
                let plot = Plot::new(&format!("Errors of {pair}"), "ℓ", "µK²").log_y();
                let parts = names[3..6].iter().zip(&parts);
                panels.push(parts.fold(plot, |plot, (name, part)| {
                    plot.line(&name.replace('_', " "), &self.ell, part)
                }));
            }
        }

        let mut null = Table::default().with_column("ell", self.ell.clone());
        for (name, ratios) in ["T", "P"].iter().zip(&self.estimates.null) {
            let Some([ratios, errors]) = ratios else { continue };
            null = null.with_column(*name, ratios.clone());
            null = null.with_column(format!("{name}_err"), errors.clone());
            let plot = Plot::new(&format!("Null map of {name}"), "ℓ", "data / noise model");
            let plot = plot.reference("", &self.ell, &vec![1.0; self.ell.len()]);
            panels.push(plot.error_bars("", &self.ell, ratios, errors));
        }
        report.heading("Errors");
        let caption = "The parts of the network's error bars, and the power of a map without CMB \
                       over that of the fitted noise model. An excess there is noise that the \
                       model lacks, such as 1/f noise, or, without halves, a foreground.";
        report.figure(caption, &Figure::new(panels, 2));
        report.table(
            "errors",
            "the noise that was subtracted, and the parts of each error.",
            table,
        );
        report.table("null", "the null map's power over the noise model's.", null);
    }

    /// The network's covariances between bins, and each bin's response to D_ℓ at each ℓ.
    fn write_matrices(&self, folder: &StagedFolder) -> Result<()> {
        let Some(estimator) = &self.study.spectrometer.estimator else { return Ok(()) };
        let start = |columns: Vec<String>| {
            Table::new([vec!["spectrum".into(), "ell".into()], columns].concat())
        };
        let mut covariance = start(self.ell.iter().map(f64::to_string).collect());
        let mut windows =
            start((2..=self.study.survey.plan.lmax).map(|ell| ell.to_string()).collect());
        for pair in self.study.survey.planes.pairs() {
            let Some(spectrum) = self.get(NETWORK, pair) else { continue };
            for (bin, (&ell, window)) in
                self.ell.iter().zip(estimator.windows(pair, pair)).enumerate()
            {
                let labels = || [Cell::from(pair.to_string()), ell.into()].into_iter();
                let others =
                    (0..self.ell.len()).map(|other| spectrum.covariance(bin, other).into());
                covariance.push(labels().chain(others));
                let per_dl = |(ell, per_cl): (usize, &f64)| (per_cl / dl_per_cl(ell as f64)).into();
                windows.push(labels().chain(window.iter().enumerate().skip(2).map(per_dl)));
            }
        }
        covariance.write_csv(&folder.path("covariance.csv"))?;
        windows.write_csv(&folder.path("windows.csv"))
    }
}
