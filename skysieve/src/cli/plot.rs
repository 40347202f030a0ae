//! `skysieve plot`.

use std::path::PathBuf;

use super::Context;
use crate::picture::{PlotOptions, plot};
use crate::{Result, output};

/// Draw a map or a mask in the Mollweide projection
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A HEALPix FITS file; FILE:COLUMN draws one column
    #[arg(value_name = "MAP")]
    map: PathBuf,
    /// The picture to write
    #[arg(short, long, value_name = "MAP.png")]
    output: PathBuf,
    #[command(flatten)]
    options: PlotOptions,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    output::check_not_fits(&args.output, [&args.map])?;
    let plotted = plot(&args.map, &args.options)?;
    plotted.write(&args.output)?;
    context.report(&plotted, format_args!("wrote {}", args.output.display()))
}
