//! `skysieve clean`.

use std::path::PathBuf;

use super::Context;
use super::board::{BoardArgs, WithBoard};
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
    #[command(flatten)]
    board: BoardArgs,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let model = args.model.load()?;
    let cleaner = Cleaner::open(&model, &args.maps.inputs(), &args.maps.options(), context)?;
    let (summary, board) = args
        .board
        .run(&model, context, |network| cleaner.to_file(&args.output, network, context))?;
    WithBoard { report: &summary, board }
        .print(context, format_args!("{summary}wrote    {}", args.output.display()))
}
