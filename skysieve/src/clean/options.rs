//! What `clean` is asked to do. Each field has the name of its command-line option.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sky::observation::OpenOptions;

/// The options of `clean`, for the command line, Rust and Python.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
#[group(id = "clean")]
pub struct Options {
    /// Leave out the pixels where this map is zero; any nside and ordering
    #[arg(long, value_name = "FILE[:COLUMN]")]
    pub mask: Option<PathBuf>,
    /// The output's beam [default: the widest band's, or the method's own]
    #[arg(long, value_name = "ARCMIN")]
    pub smooth: Option<f64>,
    /// The output's resolution [default: the coarsest band's]
    #[arg(long, value_name = "N")]
    pub nside: Option<usize>,
    /// Mix the bands at their own beams, and record the beam that results; per-pixel methods only
    #[arg(long)]
    pub native_beams: bool,
    /// Statements about the maps.
    #[command(flatten)]
    #[serde(flatten)]
    pub open: OpenOptions,
}
