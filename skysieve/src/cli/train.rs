//! `skysieve train`.

use std::path::PathBuf;

use super::Context;
use crate::Result;
use crate::train::{TrainOptions, Trained, train};

/// Train a network on simulations, and quantize it for the engine
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(help = recipe_help())]
    recipe: PathBuf,
    /// The folder for NAME.sieve, NAME.onnx, the losses and the statistics; a run that was stopped
    /// goes on from the checkpoint in it
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    options: TrainOptions,
}

fn recipe_help() -> String {
    format!("A TOML file, or one of {}", trainer::recipe::built_in_names())
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let options = TrainOptions { seed: context.seed, ..args.options };
    let trained = train(&args.recipe, &args.output, &options, context)?;
    context.report(&trained, summary(&trained))
}

fn summary(trained: &Trained) -> String {
    let Trained { name, parameters, steps, seconds, relative_rms, .. } = trained;
    let mut lines = vec![
        format!("{name}: {parameters} parameters, {steps} steps in {seconds:.0} s"),
        format!("engine against float: relative rms {relative_rms:.1e}"),
    ];
    lines.extend(trained.validation_loss.map(|loss| format!("validation loss: {loss:.4}")));
    for of in trained.residuals.iter().filter(|of| of.slope_scatter == 0.0) {
        lines.push(format!(
            "test residuals of {} on sky {}: rms {:.1} µK, skewness {:.2}, excess kurtosis {:.2}",
            of.stokes, of.sky, of.rms_uk, of.skewness, of.excess_kurtosis
        ));
    }
    lines.extend(trained.files.iter().map(|file| format!("wrote {}", file.display())));
    if !trained.finished {
        lines.push("stopped before the recipe's last step; run the same command to go on".into());
    }
    lines.join("\n")
}
