//! How an instrument covered the sky and released its maps. Only simulations need this.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A survey's coverage, filtering and files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Survey {
    /// The columns and units of the files.
    pub layout: Layout,
    /// The pattern of depth.
    pub scan: Scan,
    /// The observed ranges of declination, in degrees.
    pub declinations: Vec<[f64; 2]>,
    /// Whether a function of declination is removed from the maps.
    pub fdec: bool,
    /// A band's file. `{band}`, `{nside}`, `{order}` and `{half}` are filled in.
    pub file_name: String,
    /// The same for smoothed maps.
    pub smoothed_file_name: String,
}

/// The columns and units of a release's FITS files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// Skysieve's own.
    Plain,
    /// NESTED, in mK, with counts of observations in two tables.
    Wmap,
    /// RING, in mK, with hits, weights and the QU covariance.
    Quijote,
}

/// The pattern of a survey's depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scan {
    /// The same everywhere.
    Uniform,
    /// WMAP's spin and precession: deepest about the ecliptic poles.
    Wmap,
    /// Circles at fixed elevations from Tenerife's latitude: stripes in declination.
    Ground,
}

impl Default for Survey {
    fn default() -> Self {
        Self {
            layout: Layout::Plain,
            scan: Scan::Uniform,
            declinations: vec![[-90.0, 90.0]],
            fdec: false,
            file_name: "map_{band}{half}.fits".into(),
            smoothed_file_name: "map_smth_{band}{half}.fits".into(),
        }
    }
}

impl Survey {
    pub(super) fn check(&self) -> Result<()> {
        let range = |&[low, high]: &[f64; 2]| -90.0 <= low && low < high && high <= 90.0;
        let name = |name: &String| {
            name.contains("{band}") && name.contains("{half}") && !name.contains(['/', '\\'])
        };
        if self.declinations.is_empty() || !self.declinations.iter().all(range) {
            Err(Error::invalid("survey.declinations must list [low, high] between -90 and 90"))
        } else if !name(&self.file_name) || !name(&self.smoothed_file_name) {
            Err(Error::invalid("a survey's file names need {band} and {half}, and no folder"))
        } else {
            Ok(())
        }
    }
}
