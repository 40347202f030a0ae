//! `skysieve simulate`.

use std::path::PathBuf;

use sky::simulate::Planes;

use super::Context;
use crate::{Result, SimulateOptions, simulate};

/// Simulate an instrument's maps in their released layout, with the truth beside them
#[derive(Debug, clap::Args)]
pub struct Args {
    /// wmap, quijote, or an instrument's TOML file
    instrument: PathBuf,
    /// The folder to write to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// default, curved, gaussian, cmb, or a sky model's TOML file
    #[arg(long, value_name = "MODEL", default_value = "default")]
    sky: PathBuf,
    /// The maps' resolution
    #[arg(long, value_name = "N", default_value_t = 512)]
    nside: usize,
    /// The Stokes parameters
    #[arg(long, value_enum, ignore_case = true, default_value = "tqu")]
    stokes: Stokes,
    /// Which simulation of the seed
    #[arg(long, value_name = "K", default_value_t = 0)]
    number: u64,
    /// Smooth every band, noise included, to this FWHM
    #[arg(long, value_name = "ARCMIN")]
    smooth: Option<f64>,
    /// Give a band another beam
    #[arg(long, value_name = "BAND=ARCMIN|FILE", value_parser = band_and_beam)]
    beam: Vec<(String, String)>,
    /// The truth's FWHM [default: that of --smooth, or 60]
    #[arg(long, value_name = "ARCMIN")]
    truth_beam: Option<f64>,
    /// One of the instrument's noise presets; quijote has "literal"
    #[arg(long, value_name = "PRESET")]
    noise: Option<String>,
    /// Write two halves of each band too
    #[arg(long)]
    halves: bool,
    /// Write each band without noise, footprint or filter too
    #[arg(long)]
    signal: bool,
    /// Leave out the survey's FDEC filter
    #[arg(long)]
    no_fdec: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Stokes {
    #[value(alias = "i")]
    T,
    Qu,
    #[value(alias = "iqu")]
    Tqu,
}

fn band_and_beam(text: &str) -> Result<(String, String), &'static str> {
    let (band, beam) = text.split_once('=').ok_or("write the band first, as in K=52.8")?;
    Ok((band.into(), beam.into()))
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let options = SimulateOptions {
        instrument: args.instrument,
        sky: args.sky,
        nside: args.nside,
        planes: match args.stokes {
            Stokes::T => Planes::Temperature,
            Stokes::Qu => Planes::Polarization,
            Stokes::Tqu => Planes::All,
        },
        seed: context.seed.unwrap_or_default(),
        number: args.number,
        smooth_arcmin: args.smooth,
        beams: args.beam,
        truth_arcmin: args.truth_beam,
        noise_preset: args.noise,
        halves: args.halves,
        signal: args.signal,
        fdec: args.no_fdec.then_some(false),
    };
    let written = simulate(&options, &args.output, context)?;
    let maps = written.maps.iter().chain(written.halves.as_flattened()).chain(&written.signal);
    let truth = written.truth.iter().map(|truth| {
        format!("{}  (band {}, {}' beam)", truth.path.display(), truth.band, truth.fwhm_arcmin)
    });
    let lines: Vec<_> = maps.map(|path| path.display().to_string()).chain(truth).collect();
    context.report(&written, lines.join("\n"))
}
