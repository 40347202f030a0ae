//! `skysieve regions`.

use std::path::PathBuf;

use sky::observation::Input;

use super::Context;
use crate::Result;
use crate::regions::{self, Options};

/// Fit power laws to EE and BB in patches of sky
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A HEALPix map with Q and U, or two for their cross-spectra
    #[arg(value_name = "MAP", required = true, num_args = 1..=2)]
    map: Vec<PathBuf>,
    /// The table of fits of C_ℓ = A·(ℓ/80)^α in µK²; a plot goes beside it
    #[arg(short, long, value_name = "FIT.csv")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let maps: Vec<_> = args.map.iter().map(Input::parse).collect();
    let regions = regions::run(&maps, &args.output, &args.options, context)?;
    context.report(&regions, &regions)
}
