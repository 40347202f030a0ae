//! `skysieve clean`.

use std::path::PathBuf;

use super::Context;
use super::inputs::{MapArgs, ModelArgs};
use crate::Result;
use crate::clean::Cleaner;

/// Extract the CMB or a Galactic component from one map for each band
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The FITS file to write
    #[arg(short, long, value_name = "OUT.fits")]
    output: PathBuf,
    #[command(flatten)]
    maps: MapArgs,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let model = args.model.load()?;
    let cleaner = Cleaner::open(&model, &args.maps.inputs(), &args.maps.options(), context)?;
    let summary = cleaner.to_file(&args.output, &model, context)?;
    context.report(&summary, format_args!("{summary}wrote    {}", args.output.display()))
}
