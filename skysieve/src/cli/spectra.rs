//! `skysieve spectra`.

use std::path::PathBuf;

use sky::observation::Input;

use super::Context;
use crate::Result;
use crate::spectra::{self, Options};

/// Measure a map's power spectra, or the cross-spectra of two maps
#[derive(Debug, clap::Args)]
pub struct Args {
    /// One HEALPix map or two; FILE:COLUMN chooses a column
    #[arg(value_name = "MAP", required = true, num_args = 1..=2)]
    map: Vec<PathBuf>,
    /// The table of bandpowers, as D_ℓ in µK²; a plot goes beside it
    #[arg(short, long, value_name = "CL.csv")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let maps: Vec<_> = args.map.iter().map(Input::parse).collect();
    let measured = spectra::run(&maps, &args.output, &args.options, context)?;
    let names: Vec<_> = measured.bandpowers.spectra.keys().map(ToString::to_string).collect();
    let files = [&args.output].into_iter().chain(&measured.plot);
    let text = format!(
        "{} in {} bins of {}, on {:.1}% of the sky: {}",
        names.join(", "),
        measured.bandpowers.ell.len(),
        measured.bin,
        100.0 * measured.sky_fraction,
        files.map(|file| file.display().to_string()).collect::<Vec<_>>().join(" and ")
    );
    context.report(&measured, text)
}
