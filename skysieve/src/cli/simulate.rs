//! `skysieve simulate`.

use std::path::PathBuf;

use super::Context;
use crate::{Result, SimulateOptions, simulate};

/// Simulate an instrument's maps in their released layout, with the truth beside them
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: SimulateOptions,
    /// The folder to write to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let options = SimulateOptions { seed: context.seed.unwrap_or_default(), ..args.options };
    let written = simulate(&options, &args.output, context)?;
    let maps = written.maps.iter().chain(written.halves.as_flattened()).chain(&written.signal);
    let truth = written.truth.iter().map(|truth| {
        format!("{}  (band {}, {}' beam)", truth.path.display(), truth.band, truth.fwhm_arcmin)
    });
    let lines: Vec<_> = maps.map(|path| path.display().to_string()).chain(truth).collect();
    context.report(&written, lines.join("\n"))
}
