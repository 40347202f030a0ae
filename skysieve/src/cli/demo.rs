//! `skysieve demo`.

use std::path::PathBuf;

use super::Context;
use crate::Result;

/// Simulate a sky, clean it and draw the result; needs no files
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder for the maps and the picture
    #[arg(short, long, value_name = "DIR", default_value = "skysieve-demo")]
    output: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let demo = crate::demo::demo(&args.output, context.seed.unwrap_or(0), context)?;
    context.report(&demo, &demo)
}
