//! What `regions` is asked to do. Each field has the name of its command-line option.

use std::path::PathBuf;

use sky::flat::{Apodization, Grid, Purify};
use sky::mask::Taper;
use sky::patch::Centre;
use sky::region::Settings;

use crate::spectra::MapOptions;

/// Where and how to fit. The default is the patches and the range of Casas et al.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// A patch's Galactic centre in degrees; repeat it for more [default: twelve of Casas et al.]
    #[arg(long, value_name = "L,B", allow_hyphen_values = true)]
    pub at: Vec<Centre>,
    /// The maps' beams and masks.
    #[command(flatten)]
    pub maps: MapOptions,
    /// A map of region numbers: each patch keeps only the region that holds its centre
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Pixels on a patch's side [default: 128]
    #[arg(long, value_name = "N")]
    pub size: Option<usize>,
    /// The side of a patch's pixel [default: such that the patch is 29.44° wide]
    #[arg(long, value_name = "ARCMIN")]
    pub pixel: Option<f64>,
    /// The first multipole of the fit [default: 50]
    #[arg(long, value_name = "L")]
    pub lmin: Option<f64>,
    /// The multipole at which the fit ends [default: 200]
    #[arg(long, value_name = "L")]
    pub lmax: Option<f64>,
    /// Multipoles in a bin [default: 25]
    #[arg(long, value_name = "N")]
    pub bin: Option<f64>,
    /// The taper's width around holes and at the footprint's edge [default: 3]
    #[arg(long, value_name = "DEGREES")]
    pub apodize: Option<f64>,
    /// The taper's profile
    #[arg(long, value_name = "c1|c2|gaussian", default_value = "c2")]
    pub taper: Taper,
    /// Do not purify E and B
    #[arg(long)]
    pub no_purify: bool,
}

impl Options {
    /// The patch, its taper and the multipoles.
    pub fn settings(&self) -> Settings {
        let usual = settings(self.size.unwrap_or(Settings::default().grid.nx), self.pixel);
        let (multipoles, edges) = (usual.multipoles, usual.apodization);
        let hole_degrees = self.apodize.unwrap_or(edges.hole_degrees);
        Settings {
            grid: usual.grid,
            multipoles: self.lmin.unwrap_or(multipoles.start)..self.lmax.unwrap_or(multipoles.end),
            bin: self.bin.unwrap_or(usual.bin),
            apodization: Apodization { taper: self.taper, hole_degrees, ..edges },
            purify: if self.no_purify { Purify::Neither } else { Purify::Both },
            pixel_window: !self.maps.no_pixel_window,
        }
    }
}

/// The default settings on a patch of `size` pixels a side, by default as wide as the usual one.
/// The border's taper keeps its share of the side.
pub fn settings(size: usize, pixel_arcmin: Option<f64>) -> Settings {
    let mut settings = Settings::default();
    let usual_side = 60.0 * (settings.grid.nx as f64 * settings.grid.dx).to_degrees();
    let pixel = pixel_arcmin.unwrap_or(usual_side / size as f64);
    settings.grid = Grid::square(size, pixel);
    settings.apodization.border_degrees *= size as f64 * pixel / usual_side;
    settings
}
