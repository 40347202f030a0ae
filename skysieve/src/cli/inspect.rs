//! `skysieve inspect`.

use std::path::PathBuf;

use super::Context;
use crate::Result;

/// Describe a map or a model
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A HEALPix FITS file, a .sieve file or a built-in model's name
    file: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let inspection = crate::inspect::inspect(&args.file)?;
    context.report(&inspection, &inspection)
}
