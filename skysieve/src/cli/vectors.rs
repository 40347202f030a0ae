//! `skysieve vectors`.

use std::path::PathBuf;

use super::Context;
use super::inputs::ModelArgs;
use crate::{Result, port};

/// Write edge-case inputs and outputs of a model, to test a port of the engine against
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The folder to write
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let vectors = port::vectors(&args.model.load()?, &args.output, context.seed.unwrap_or(0))?;
    context.report(&vectors, &vectors)
}
