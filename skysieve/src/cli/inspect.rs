//! `skysieve inspect`.

use std::path::PathBuf;

use super::Context;
use crate::Result;
use crate::inspect::{inspect, inspect_layers};

/// Describe a map or a model
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A HEALPix FITS file, a .sieve file or a built-in model's name
    file: PathBuf,
    /// For a model, also list each layer's shape, multiply-adds, memory, cycles and error
    #[arg(long)]
    layers: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let inspection = if args.layers { inspect_layers(&args.file) } else { inspect(&args.file) }?;
    context.report(&inspection, &inspection)
}
