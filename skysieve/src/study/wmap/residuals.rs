//! The paper's Table 1, and its test with scattered slopes, for the networks that the study ran.

use trainer::pixel::{PAPER_SLOPE_SCATTER, Residuals, Simulator, test_residuals};
use trainer::recipe::Recipe;

use super::Wmap;
use crate::study::Report;
use crate::table::{Cell, Table};
use crate::train::residuals_table;
use crate::{Error, Model, Result};

impl Wmap {
    pub(super) fn add_residuals(&self, report: &mut Report) -> Result<()> {
        let mut all = Table::new(
            ["model"].iter().map(ToString::to_string).chain(residuals_table(&[]).names().to_vec()),
        );
        let mut summary = Table::new([
            "model",
            "sky",
            "stokes",
            "skewness",
            "excess_kurtosis",
            "largest_correlation",
            "chance_correlation",
            "rms_uk",
            "rms_scattered_uk",
        ]);
        // The paper's method has one of the five models as its network.
        let repeated = self.survey.plan.published.then_some("nn-temp");
        let methods = self.methods.cmb.iter().chain(&self.methods.foregrounds);
        let methods = methods.filter(|method| Some(method.name) != repeated);
        for model in methods.flat_map(|method| &method.separators).filter_map(|each| each.model()) {
            let (name, [plain, scattered]) = measure(model)?;
            for (plain, scattered) in plain.iter().zip(&scattered) {
                let labels = [name.clone(), plain.sky.clone(), plain.stokes.to_string()];
                let numbers = [
                    plain.skewness,
                    plain.excess_kurtosis,
                    plain.correlations.values().fold(0.0, |largest, r| r.abs().max(largest)),
                    (plain.spectra as f64).sqrt().recip(),
                    plain.rms_uk,
                    scattered.rms_uk,
                ];
                summary.push(labels.map(Cell::from).into_iter().chain(numbers.map(Cell::from)));
            }
            for row in residuals_table(&[plain, scattered].concat()).rows() {
                all.push([name.as_str().into()].into_iter().chain(row.iter().cloned()));
            }
        }
        report.heading("Residuals on test spectra");
        report.text(format!(
            "The paper's Table 1: each network's output less the truth, on simulated spectra of \
             single pixels that follow its recipe and that it was not trained on. The last column \
             repeats the test with Gaussian scatter of {PAPER_SLOPE_SCATTER} in every slope between \
             bands. The recipes of wmap-p, wmap-synchrotron and wmap-dust draw foregrounds far \
             brighter than the real sky's, so that column overstates the harm to them."
        ));
        report.table("scatter", "the residuals with and without scattered slopes.", summary);
        report.table("residuals", "every statistic, with the scatter that chance gives it.", all);
        Ok(())
    }
}

/// A model's name, and the engine's residuals without and with scatter.
fn measure(model: &Model) -> Result<(String, [Vec<Residuals>; 2])> {
    let card = model.card()?;
    let recipe = Recipe::parse(&card.recipe, &card.name);
    let simulator = Simulator::from_recipe(&recipe.map_err(|e| Error::invalid(e.to_string()))?)?;
    let network = |inputs: &[f32]| -> Result<Vec<f32>> {
        let mut outputs =
            vec![0.0; inputs.len() / model.input().values() * model.output().values()];
        model.run(inputs, &mut outputs)?;
        Ok(outputs)
    };
    let test = |scatter| test_residuals(&simulator, scatter, network);
    Ok((card.name, [test(0.0)?, test(PAPER_SLOPE_SCATTER)?]))
}
