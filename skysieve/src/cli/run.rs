//! `skysieve run`.

use std::path::PathBuf;

use serde::Serialize;

use super::Context;
use super::board::{BoardArgs, WithBoard};
use super::inputs::ModelArgs;
use crate::arrays::{self, Input, RunSummary};
use crate::{Result, npy, output, port};

/// Run a model on an array
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// An array in the ONNX graph's own layout; the first axis is the batch
    #[arg(value_name = "X.npy")]
    input: PathBuf,
    /// The array to write
    #[arg(short, long, value_name = "Y.npy")]
    output: PathBuf,
    /// Also write every layer's 16-bit output, the exponents and the weights here, to test a port against
    #[arg(long, value_name = "DIR")]
    layers: Option<PathBuf>,
    #[command(flatten)]
    board: BoardArgs,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: RunSummary,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    layers: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (model, inputs) = (args.model.load()?, [&args.input, &args.model.name]);
    output::check(&args.output, inputs)?;
    let board = args.board.open(&model, context)?;
    if board.is_none() && args.layers.is_none() {
        let summary = arrays::run_file(&model, &args.input, &args.output, context)?;
        return context.report(&summary, &summary);
    }
    let samples = npy::read_samples(&args.input)?;
    let input = Input::from(&samples);
    model.output_shape(input.shape).map_err(|error| error.in_file(&args.input))?;
    let (array, summary) = arrays::run_on(&model, board.as_ref(), input, context)?;
    let board = board.map(|board| board.summary());
    let (mut text, mut layers) = (summary.to_string(), Vec::new());
    if let Some(folder) = &args.layers {
        let trace = port::trace(&model, samples.into_floats().view())?;
        trace.write(&model, folder, &inputs.map(PathBuf::as_path))?;
        layers = trace.digests();
        text.extend(
            layers.iter().enumerate().map(|(n, digest)| format!("layer {n:02} {digest}\n")),
        );
    }
    npy::write(&args.output, array.view())?;
    WithBoard { report: &Report { summary, layers }, board }.print(context, text)
}
