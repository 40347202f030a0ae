//! The six spectra, and how they compare with what is expected.

use serde_json::json;
use sky::analysis::{BinnedSpectrum, FALSE_ALARM, chance_among, chance_of_chi_squared};
use sky::simulate::{cmb_spectrum, tensor_spectrum};
use sky::spectra::{Pair, dl_per_cl};

use super::{Pages, label, odds};
use crate::plot::Plot;
use crate::study::Report;
use crate::study::cmb::survey::Survey;

/// The reionization bump ends here.
const BUMP: f64 = 30.0;

/// What a spectrum is compared with.
struct Model {
    label: &'static str,
    /// Multipoles and D_ℓ, to draw.
    curve: (Vec<f64>, Vec<f64>),
    /// As the bins would measure it, and NaN where it does not reach.
    binned: Vec<f64>,
}

/// χ² of several spectra against what each should be.
pub(super) struct Agreement {
    /// The centre of each bin, and its modes.
    ell: Vec<f64>,
    modes: Vec<f64>,
    /// Each spectrum with its χ² and its number of bins.
    fits: Vec<(Pair, f64, usize)>,
    /// Each one's residuals over their errors.
    pub panels: Vec<Plot>,
}

impl Agreement {
    pub fn new(survey: &Survey) -> Self {
        let (ell, modes) = (survey.bins.centres(), survey.bins.modes(survey.mask.sky_fraction()));
        Self { ell, modes, fits: Vec::new(), panels: Vec::new() }
    }

    pub fn add(
        &mut self,
        pair: Pair,
        (name, spectrum): (&str, &BinnedSpectrum),
        (model_name, model): (&str, &[f64]),
    ) {
        let Some((chi_squared, bins)) = spectrum.chi_squared(model, &self.modes) else { return };
        let (ell, errors) = (&self.ell, spectrum.errors());
        let pulls: Vec<_> =
            (0..ell.len()).map(|at| (spectrum.values[at] - model[at]) / errors[at]).collect();
        let plot = Plot::new(
            &format!("{pair}: χ² = {chi_squared:.1} in {bins} bins"),
            "ℓ",
            "residual / error",
        );
        let plot = plot.reference(model_name, ell, &vec![0.0; ell.len()]);
        self.panels.push(plot.error_bars(name, ell, &pulls, &vec![1.0; ell.len()]));
        self.fits.push((pair, chi_squared, bins));
    }

    /// Records each χ² under `PAIR_{value}`, and says after the words `subject` which pass and fail.
    pub fn judge(&self, subject: &str, value: &str, report: &mut Report) {
        let mut passed = Vec::new();
        for &(pair, chi_squared, bins) in &self.fits {
            let chance = chance_of_chi_squared(chi_squared, bins);
            let entry = json!({ "value": chi_squared, "bins": bins, "p": chance });
            report.value(&format!("{pair}_{value}"), entry);
            let text = format!("{chi_squared:.1} in {bins} bins for {pair}");
            match chance_among(chance, self.fits.len()) {
                chance @ ..FALSE_ALARM => {
                    report.failure(format!("{subject}, χ² is {text} ({}).", odds(chance)))
                }
                _ => passed.push(text),
            }
        }
        if !passed.is_empty() {
            let (first, rest) = subject.split_at(1);
            report.finding(format!("{}{rest}, χ² is {}.", first.to_uppercase(), passed.join(", ")));
        }
    }
}

impl Pages<'_> {
    pub(super) fn spectra(&self, report: &mut Report) {
        let (methods, headline, ell) = (self.compared(), self.headline(), self.ell());
        let column = |method, pair: Pair| match method == headline {
            true => (pair.to_string(), method, pair.to_string()),
            false => (format!("{pair}_{method}"), method, pair.to_string()),
        };
        let columns =
            methods.iter().flat_map(|&m| self.survey.pairs().map(move |pair| column(m, pair)));
        let mut table = self.table(columns);
        for (pair, truth) in self.truth.iter().flat_map(|(_, spectra)| spectra) {
            table = table.with_column(format!("{pair}_truth"), truth.clone());
        }
        let (mut panels, mut bump, mut agreement) =
            (Vec::new(), Vec::new(), Agreement::new(self.survey));
        let low = ell.partition_point(|&ell| ell < BUMP);
        for pair in self.survey.pairs() {
            let (name, given) = (pair.to_string(), self.theory(pair));
            if let Some(Model { binned, .. }) = &given {
                table = table.with_column(format!("{pair}_theory"), binned.clone());
            }
            let model = given.or_else(|| self.expected(pair));
            let panel = |bins: usize| {
                let (plot, end) =
                    (self.panel_of(&name, &name, &methods, bins), self.survey.bins.edges()[bins]);
                model.iter().fold(plot, |plot, Model { label, curve: (ell, dl), .. }| {
                    plot.reference(label, &ell[..ell.partition_point(|&ell| ell <= end)], dl)
                })
            };
            panels.push(panel(self.shown(headline, &name)));
            if low > 3 && matches!(pair, Pair::EE | Pair::BB | Pair::TE) {
                bump.push(panel(low));
            }
            if let Some((model, spectrum)) = model.as_ref().zip(self.get(headline, pair)) {
                agreement.add(pair, (&label(headline), spectrum), (model.label, &model.binned));
            }
        }
        agreement.judge("against the expected spectra", "chi_squared", report);

        report.heading("Spectra");
        let caption = "each method on the same maps. Points are moved apart within their bins.";
        report.figure("spectra", caption, panels);
        if !bump.is_empty() {
            report.figure(
                "reionization",
                "the same on the largest scales, where reionization leaves its bump.",
                bump,
            );
        }
        if !agreement.panels.is_empty() {
            let caption = format!(
                "the spectra by {} less the grey ones above. For χ², bins of few modes are merged.",
                label(headline)
            );
            report.figure("pulls", &caption, agreement.panels);
        }
        let caption = format!("D_ℓ in µK² with 1σ errors; plain names are by {}.", label(headline));
        report.table("spectra", caption, table);
    }

    /// The user's spectrum.
    fn theory(&self, pair: Pair) -> Option<Model> {
        let (theory, curve) =
            self.survey.theories.iter().find_map(|each| Some((each, each.curve(pair)?)))?;
        let reached = |end: usize| curve.ell.last().is_some_and(|&last| end as f64 <= last + 1.0);
        let binned = (self.bin_model)(pair, &theory.cl(pair, self.survey.plan.lmax));
        let bins = self.survey.bins.multipoles().zip(binned);
        let binned: Vec<_> =
            bins.map(|(ells, dl)| if reached(ells.end) { dl } else { f64::NAN }).collect();
        Some(match curve.error {
            // Unbinned measurements are too noisy to draw.
            Some(_) => Model { label: "published", curve: (self.ell(), binned.clone()), binned },
            None => Model { label: "theory", curve: (curve.ell.clone(), curve.dl.clone()), binned },
        })
    }

    /// The spectrum that a simulated sky was drawn from, or else Planck's ΛCDM.
    fn expected(&self, pair: Pair) -> Option<Model> {
        let (label, lensing, r) = match self.truth.as_ref().map(|(truth, _)| &truth.cmb) {
            Some(cmb) if cmb.spectrum.is_some() || cmb.template.is_some() => return None,
            Some(cmb) => ("input", cmb.b_modes, cmb.r),
            None => ("ΛCDM", true, self.estimates.expected_r?),
        };
        let (lmax, share) = (self.survey.plan.lmax, f64::from(lensing || pair != Pair::BB));
        let both = cmb_spectrum().cl(pair, lmax).into_iter().zip(tensor_spectrum().cl(pair, lmax));
        let cl: Vec<_> = both.map(|(scalar, tensor)| share * scalar + r * tensor).collect();
        let curve = (2..cl.len()).map(|ell| (ell as f64, cl[ell] * dl_per_cl(ell as f64))).unzip();
        Some(Model { label, curve, binned: (self.bin_model)(pair, &cl) })
    }
}
