//! The six spectra, and how they compare with a theory.

use serde_json::json;
use sky::spectra::{Pair, dl_per_cl};

use super::Pages;
use crate::plot::Plot;
use crate::study::Report;
use crate::study::wmap::corrected::fiducial;
use crate::study::wmap::separators::{NETWORK, RIVALS};

/// A spectrum fails against a theory where χ² exceeds its n bins by this many times √(2n).
const MISFIT: f64 = 5.0;
/// With fewer simulations, the errors are too uncertain for χ² to be judged.
const FEWEST_SIMULATIONS: usize = 20;

/// What a spectrum is compared with.
struct Model {
    label: &'static str,
    /// Multipoles and D_ℓ, to draw.
    curve: (Vec<f64>, Vec<f64>),
    /// As the bins would measure it, and NaN where it does not reach.
    binned: Vec<f64>,
}

impl Pages<'_> {
    pub(super) fn spectra(&self, report: &mut Report) {
        let methods = [[NETWORK].as_slice(), &RIVALS].concat();
        let column = |method, pair: Pair| match method {
            NETWORK => (pair.to_string(), method, pair.to_string()),
            _ => (format!("{pair}_{method}"), method, pair.to_string()),
        };
        let columns =
            methods.iter().flat_map(|&m| self.survey.pairs().map(move |pair| column(m, pair)));
        let (mut table, mut panels, mut residuals) = (self.table(columns), Vec::new(), Vec::new());
        for (pair, truth) in self.truth.iter().flat_map(|(_, spectra)| spectra) {
            table = table.with_column(format!("{pair}_truth"), truth.clone());
        }
        let mut fits = Vec::new();
        for pair in self.survey.pairs() {
            let (name, given) = (pair.to_string(), self.theory(pair));
            if let Some(Model { binned, .. }) = &given {
                table = table.with_column(format!("{pair}_theory"), binned.clone());
            }
            let panel = self.panel(&name, &name, &methods);
            let (Some(model), Some(spectrum)) =
                (given.or(self.input(pair)), self.get(NETWORK, pair))
            else {
                panels.push(panel);
                continue;
            };
            let (ell, errors) = (self.ell(), spectrum.errors());
            let end = self.survey.plan.bins.edges()[self.shown(&name).len()];
            let shown = model.curve.0.partition_point(|&ell| ell <= end);
            panels.push(panel.reference(model.label, &model.curve.0[..shown], &model.curve.1));
            let Some((chi_squared, bins)) = spectrum.chi_squared(&model.binned) else { continue };
            let pulls: Vec<_> = (0..ell.len())
                .map(|at| (spectrum.values[at] - model.binned[at]) / errors[at])
                .collect();
            let plot = Plot::new(
                &format!("{pair}: χ² = {chi_squared:.1} in {bins} bins"),
                "ℓ",
                "residual / error",
            );
            residuals.push(
                plot.reference(model.label, &ell, &vec![0.0; ell.len()])
                    .points(NETWORK, &ell, &pulls),
            );
            report.value(
                &format!("{pair}_chi_squared"),
                json!({ "value": chi_squared, "bins": bins }),
            );
            let text = format!("{chi_squared:.1} in {bins} bins for {pair}");
            match chi_squared > bins as f64 + MISFIT * (2.0 * bins as f64).sqrt() {
                _ if self.provenance.simulations < FEWEST_SIMULATIONS => {}
                true => {
                    report.failure(format!("against the {} spectrum, χ² is {text}.", model.label))
                }
                false => fits.push(text),
            }
        }

        report.heading("Spectra");
        let caption = "the network, the internal linear combination and least squares, on the same \
                       maps. Points are moved apart within their bins.";
        report.figure("spectra", caption, panels);
        if !residuals.is_empty() {
            report.figure("pulls", "the network's spectra less the grey ones above.", residuals);
        }
        if !fits.is_empty() {
            report.finding(format!("Against the expected spectra, χ² is {}.", fits.join(", ")));
        }
        report.table("spectra", "D_ℓ in µK² with 1σ errors; plain names are the network's.", table);
    }

    /// The user's spectrum.
    fn theory(&self, pair: Pair) -> Option<Model> {
        let (theory, curve) =
            self.survey.theories.iter().find_map(|each| Some((each, each.curve(pair)?)))?;
        let reached = |end: usize| curve.ell.last().is_some_and(|&last| end as f64 <= last + 1.0);
        let plan = &self.survey.plan;
        let bins = plan.bins.multipoles().zip((self.bin_model)(pair, &theory.cl(pair, plan.lmax)));
        let binned: Vec<_> =
            bins.map(|(ells, dl)| if reached(ells.end) { dl } else { f64::NAN }).collect();
        Some(match curve.error {
            // Unbinned measurements are too noisy to draw.
            Some(_) => Model { label: "published", curve: (self.ell(), binned.clone()), binned },
            None => Model { label: "theory", curve: (curve.ell.clone(), curve.dl.clone()), binned },
        })
    }

    /// The spectrum that a simulated sky was drawn from.
    fn input(&self, pair: Pair) -> Option<Model> {
        let cl =
            (self.provenance.data == "simulated").then(|| fiducial(pair, self.survey.plan.lmax))?;
        let curve = (2..cl.len()).map(|ell| (ell as f64, cl[ell] * dl_per_cl(ell as f64))).unzip();
        Some(Model { label: "input", curve, binned: (self.bin_model)(pair, &cl) })
    }
}
