//! `skysieve bench`.

use std::path::PathBuf;
use std::time::Duration;

use super::Context;
use super::board::{BoardArgs, WithBoard};
use super::inputs::ModelArgs;
use crate::arrays::{self, Input};
use crate::{Result, npy};

/// Time a model on an array, float in to float out
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// An array in the ONNX graph's own layout; the first axis is the batch
    #[arg(value_name = "X.npy")]
    input: PathBuf,
    /// How long to keep calling
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    board: BoardArgs,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (model, samples) = (args.model.load()?, npy::read_samples(&args.input)?);
    let input = Input::from(&samples);
    model.output_shape(input.shape).map_err(|error| error.in_file(&args.input))?;
    let (timing, board) = match args.board.open(&model, context)? {
        None => (arrays::bench(&model, input, args.seconds)?, None),
        Some(board) => (arrays::bench_on(&model, &board, input)?, Some(board.summary())),
    };
    WithBoard { report: &timing, board }.print(context, &timing)
}
