//! The tables and the plot that training leaves beside a model.

use std::path::Path;

use trainer::fit::Record;
use trainer::pixel::Residuals;

use crate::Result;
use crate::plot::{Figure, Plot};
use crate::table::{Cell, Table};

/// One row for each statistic of each output, with the scatter that chance alone would give it.
pub fn residuals_table(residuals: &[Residuals]) -> Table {
    let mut table = Table::new(["sky", "slope_scatter", "stokes", "statistic", "value", "chance"]);
    for of in residuals {
        let chance = |variance: f64| Some((variance / of.spectra as f64).sqrt());
        let mut push = |statistic: &str, value: Option<f64>, chance: Option<f64>| {
            let [sky, stokes] = [of.sky.clone(), of.stokes.to_string()].map(Cell::from);
            let scatter = of.slope_scatter.into();
            table.push([sky, scatter, stokes, statistic.into(), value.into(), chance.into()]);
        };
        push("spectra", Some(of.spectra as f64), None);
        push("mean_uk", Some(of.mean_uk), chance(of.rms_uk * of.rms_uk));
        push("rms_uk", Some(of.rms_uk), None);
        push("gain", of.gain, None);
        push("skewness", Some(of.skewness), chance(6.0));
        push("excess_kurtosis", Some(of.excess_kurtosis), chance(24.0));
        for (parameter, &correlation) in &of.correlations {
            push(&format!("correlation_{parameter}"), Some(correlation), chance(1.0));
        }
    }
    table
}

/// Writes the losses as CSV, and their plot beside it.
pub(super) fn write_losses(name: &str, history: &[Record], path: &Path) -> Result<()> {
    let column = |value: fn(&Record) -> f64| history.iter().map(value).collect::<Vec<_>>();
    let step = column(|record| record.step as f64);
    let (training, validation) = (column(|at| at.training), column(|at| at.validation));
    let plot = Plot::new(name, "step", "loss").line("training", &step, &training).line(
        "validation",
        &step,
        &validation,
    );
    // A logarithmic axis has no ticks within one decade.
    let falls_far = training.iter().any(|loss| *loss < 0.1 * training[0]);
    Figure::from(if falls_far { plot.log_y() } else { plot })
        .write_png(&Figure::path_beside(path))?;
    Table::default()
        .with_column("step", step)
        .with_column("training", training)
        .with_column("validation", validation)
        .write_csv(path)
}
