//! `skysieve spectra`.

use std::path::PathBuf;

use sky::harmonics::Beam;
use sky::mask::Taper;
use sky::{Ordering, Unit};

use super::Context;
use crate::Result;
use crate::clean::{Input, Source};
use crate::plot::Figure;
use crate::spectra::{self, Options};

/// Measure a map's power spectra, or the cross-spectra of two maps
#[derive(Debug, clap::Args)]
pub struct Args {
    /// One HEALPix map or two
    #[arg(value_name = "MAP", required = true, num_args = 1..=2)]
    maps: Vec<PathBuf>,
    /// The table of bandpowers, as D_ℓ in µK²; a plot goes beside it
    #[arg(short, long, value_name = "CL.csv")]
    output: PathBuf,
    /// A mask of any nside or ordering; several are multiplied
    #[arg(long, value_name = "FILE")]
    mask: Vec<PathBuf>,
    /// Cut Galactic latitudes this near to the plane
    #[arg(long, value_name = "DEGREES")]
    cut_latitude: Option<f64>,
    /// Keep only declinations from 6° to 70°, as QUIJOTE's analysis mask does
    #[arg(long)]
    quijote_footprint: bool,
    /// Taper the mask over this distance from its edges; 0 for none [default: 2 for a sharp mask,
    /// 5 when purifying]
    #[arg(long, value_name = "DEGREES")]
    apodize: Option<f64>,
    /// The taper's profile
    #[arg(long, value_name = "c1|c2|gaussian", default_value = "c2")]
    taper: Taper,
    /// The last multipole [default: 3·nside − 1]
    #[arg(long, value_name = "L")]
    lmax: Option<usize>,
    /// Multipoles in a bin [default: a twelfth of them, at most 30]
    #[arg(long, value_name = "N")]
    bin: Option<usize>,
    /// The beam to divide out, as a FWHM or a file of b_ℓ; give it twice for two maps that differ
    #[arg(long, value_name = "ARCMIN|FILE", allow_negative_numbers = true)]
    beam: Vec<String>,
    /// Keep E from leaking into B
    #[arg(long)]
    purify_b: bool,
    /// Leave the pixel window in, for maps that sample the sky instead of averaging it
    #[arg(long)]
    no_pixel_window: bool,
    /// Iterations of each harmonic analysis [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=30))]
    iterations: Option<u8>,
    /// Spectra to draw behind the points: a CAMB, WMAP or HEALPix file
    #[arg(long, value_name = "FILE")]
    theory: Option<PathBuf>,
    /// The unit of maps that state none, such as mK_CMB
    #[arg(long)]
    unit: Option<Unit>,
    /// The ordering of files that state none
    #[arg(long, value_name = "ring|nested")]
    ordering: Option<Ordering>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let options = Options {
        masks: args.mask.into_iter().map(Source::File).collect(),
        cut_latitude: args.cut_latitude,
        quijote_footprint: args.quijote_footprint,
        apodize: args.apodize,
        taper: args.taper,
        lmax: args.lmax,
        bin: args.bin,
        beams: args.beam.iter().map(|text| Beam::from_argument(text)).collect::<Result<_, _>>()?,
        purify_b: args.purify_b,
        no_pixel_window: args.no_pixel_window,
        iterations: args.iterations.map(usize::from),
        theory: args.theory,
        unit: args.unit,
        ordering: args.ordering,
    };
    let maps: Vec<_> = args.maps.into_iter().map(Input::file).collect();
    let measured = spectra::run(&maps, &args.output, &options, context)?;
    let names: Vec<_> = measured.bandpowers.spectra.keys().map(ToString::to_string).collect();
    let text = format!(
        "{} in {} bins of {}, on {:.1}% of the sky: {} and {}",
        names.join(", "),
        measured.bandpowers.ell.len(),
        measured.bin,
        100.0 * measured.sky_fraction,
        args.output.display(),
        Figure::path_beside(&args.output).display()
    );
    context.report(&measured, text)
}
