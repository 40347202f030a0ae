//! Fits slope relations to intensity maps of one beam, and prints them as a recipe takes them.
//!
//! ```text
//! cargo run --release --example fit_slopes -- wmap 5000 K.fits Ka.fits Q.fits V.fits W.fits
//! ```

use std::path::PathBuf;

use clap::Parser;
use sky::fits::{ReadOptions, read_map};
use sky::{Instrument, Ordering, Stokes};
use trainer::pixel::SlopeRelations;

#[derive(Parser)]
struct Args {
    /// A built-in instrument's name, or a TOML file
    instrument: PathBuf,
    /// Pixels are used where the first band exceeds this many µK_CMB
    threshold_uk: f64,
    /// A map of each band, in the instrument's order
    #[arg(required = true)]
    maps: Vec<PathBuf>,
}

fn main() -> Result<(), String> {
    let relations = fit(&Args::parse()).map_err(|error| error.to_string())?;
    let table = toml::Table::try_from(relations).map_err(|error| error.to_string())?;
    println!("[pixel.sky.component.spectrum.slopes]");
    for (key, value) in table {
        println!("{key} = {value}");
    }
    Ok(())
}

fn fit(args: &Args) -> sky::Result<SlopeRelations> {
    let bands = Instrument::load(&args.instrument)?.bands;
    let mut maps = Vec::new();
    for (at, path) in args.maps.iter().enumerate() {
        let ghz = bands.get(at).map(|band| band.ghz);
        let options = ReadOptions { stokes: vec![Stokes::T], ghz, ..ReadOptions::default() };
        maps.push(read_map(path, &options)?.into_ordering(Ordering::Ring)?);
    }
    let planes: sky::Result<Vec<_>> = maps.iter().map(|map| map.require(Stokes::T)).collect();
    SlopeRelations::fit(&bands, &planes?, args.threshold_uk)
}
