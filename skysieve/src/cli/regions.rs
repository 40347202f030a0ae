//! `skysieve regions`.

use std::path::PathBuf;

use sky::flat::{Apodization, Purify};
use sky::harmonics::Beam;
use sky::mask::Taper;
use sky::patch::Centre;
use sky::region::Settings;
use sky::{Ordering, Unit};

use super::Context;
use crate::Result;
use crate::clean::{Input, Source};
use crate::regions::{self, Options};

/// Fit power laws to EE and BB in patches of sky
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A HEALPix map with Q and U, or two for their cross-spectra
    #[arg(value_name = "MAP", required = true, num_args = 1..=2)]
    maps: Vec<PathBuf>,
    /// The table of fits of C_ℓ = A·(ℓ/80)^α in µK²; a plot goes beside it
    #[arg(short, long, value_name = "FIT.csv")]
    output: PathBuf,
    /// A patch's Galactic centre in degrees; repeat it for more [default: twelve of Casas et al.]
    #[arg(long, value_name = "L,B", allow_hyphen_values = true)]
    at: Vec<Centre>,
    /// The beam to divide out, as a FWHM or a file of b_ℓ [default: the one that the maps state]
    #[arg(long, value_name = "ARCMIN|FILE", allow_negative_numbers = true)]
    beam: Option<String>,
    /// A mask of any nside or ordering; repeat it for more
    #[arg(long, value_name = "FILE")]
    mask: Vec<PathBuf>,
    /// A map of region numbers: each patch keeps only the region that holds its centre
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Pixels on a patch's side
    #[arg(long, value_name = "N", default_value_t = Settings::default().grid.nx)]
    size: usize,
    /// The side of a patch's pixel [default: such that the patch is 29.44° wide]
    #[arg(long, value_name = "ARCMIN")]
    pixel: Option<f64>,
    /// The first multipole of the fit
    #[arg(long, value_name = "L", default_value_t = Settings::default().multipoles.start)]
    lmin: f64,
    /// The multipole at which the fit ends
    #[arg(long, value_name = "L", default_value_t = Settings::default().multipoles.end)]
    lmax: f64,
    /// Multipoles in a bin
    #[arg(long, value_name = "N", default_value_t = Settings::default().bin)]
    bin: f64,
    /// The taper's width around holes and at the footprint's edge
    #[arg(long, value_name = "DEGREES", default_value_t = Settings::default().apodization.hole_degrees)]
    apodize: f64,
    /// The taper's profile
    #[arg(long, value_name = "c1|c2|gaussian", default_value = "c2")]
    taper: Taper,
    /// Do not purify E and B
    #[arg(long)]
    no_purify: bool,
    /// Leave the HEALPix pixel window in, for maps that sample the sky instead of averaging it
    #[arg(long)]
    no_pixel_window: bool,
    /// The unit of maps that state none, such as mK_CMB
    #[arg(long)]
    unit: Option<Unit>,
    /// The ordering of files that state none
    #[arg(long, value_name = "ring|nested")]
    ordering: Option<Ordering>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let usual = regions::settings(args.size, args.pixel);
    let border_degrees = usual.apodization.border_degrees;
    let settings = Settings {
        grid: usual.grid,
        multipoles: args.lmin..args.lmax,
        bin: args.bin,
        apodization: Apodization { taper: args.taper, border_degrees, hole_degrees: args.apodize },
        purify: if args.no_purify { Purify::Neither } else { Purify::Both },
        pixel_window: !args.no_pixel_window,
    };
    let options = Options {
        centres: args.at,
        beam: args.beam.as_deref().map(Beam::from_argument).transpose()?,
        masks: args.mask.into_iter().map(Source::File).collect(),
        labels: args.labels,
        settings,
        unit: args.unit,
        ordering: args.ordering,
    };
    let maps: Vec<_> = args.maps.into_iter().map(Input::file).collect();
    let regions = regions::run(&maps, &args.output, &options, context)?;
    context.report(&regions, &regions)
}
