//! `skysieve bench`.

use std::path::PathBuf;
use std::time::Duration;

use super::Context;
use super::inputs::ModelArgs;
use crate::{Result, arrays, npy};

/// Time a model on an array, float in to float out
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Float32 in the ONNX graph's own layout; the first axis is the batch
    #[arg(value_name = "X.npy")]
    input: PathBuf,
    /// How long to keep calling
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    seconds: Duration,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (model, input) = (args.model.load()?, npy::read(&args.input)?);
    let timing = arrays::bench(&model, input.view(), args.seconds);
    let timing = timing.map_err(|error| error.in_file(&args.input))?;
    context.report(&timing, &timing)
}
