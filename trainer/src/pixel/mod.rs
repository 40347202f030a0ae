//! Per-pixel networks, trained on simulated spectra as in Nørgaard-Nielsen (2012).
//!
//! A [`Simulator`] draws a [`PixelRecipe`]'s spectra, a [`Problem`] presents them to
//! [`fit`](crate::fit::fit) and assembles the finished network, and [`test_residuals`] measures it.

mod foreground;
mod network;
mod noise;
mod problem;
mod slopes;
mod spectra;
mod statistics;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use sky::Stokes;

pub use self::foreground::{Component, Distribution, Sed, Sky};
pub use self::network::{Activation, Form, Perceptron};
pub use self::noise::NoiseRecipe;
pub use self::problem::Problem;
pub use self::slopes::SlopeRelations;
pub use self::spectra::{Draw, Set, Simulator, Spectra};
pub use self::statistics::{PAPER_SLOPE_SCATTER, Residuals, test_residuals};
use crate::fit::Settings;

/// The most spectra in one set.
const MAX_SPECTRA: usize = 4_000_000;
/// The most bands in an instrument.
const MAX_BANDS: usize = 32;

/// A recipe's `[pixel]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PixelRecipe {
    /// What is taken from each band, and given.
    pub signal: Signal,
    /// The component to extract.
    pub target: Target,
    /// The beam to which all bands are smoothed first. None means that they are mixed as given.
    pub beam_arcmin: Option<f64>,
    /// The CMB's temperature, or its polarized amplitude, in µK.
    pub cmb: Distribution,
    /// The sizes of the sets; that of the validation set is in `training`.
    pub spectra: Counts,
    /// The pixels' noise.
    pub noise: NoiseRecipe,
    /// The kinds of pixel.
    #[serde(rename = "sky")]
    pub skies: Vec<Sky>,
    /// The network's layers.
    pub network: Perceptron,
    /// The optimizer and its schedule.
    pub training: Settings,
}

/// The Stokes parameters that a network works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// T.
    Intensity,
    /// Q and U.
    Polarization,
}

impl Signal {
    /// The outputs, which are also each band's inputs.
    pub fn stokes(self) -> &'static [Stokes] {
        match self {
            Self::Intensity => &[Stokes::T],
            Self::Polarization => &[Stokes::Q, Stokes::U],
        }
    }
}

/// What a network extracts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// `cmb`, or the name of a foreground component.
    pub component: String,
    /// The band in which a foreground is given.
    pub band: Option<String>,
}

/// How many spectra are simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counts {
    /// For fitting the weights. Training passes over them as often as it has steps for.
    pub training: usize,
    /// For the statistics.
    pub test: usize,
}

impl PixelRecipe {
    /// Refuses values that make no sense, naming the key.
    pub(crate) fn check(&self) -> Result<(), String> {
        let within = |table: &str| {
            let table = table.to_owned();
            move |cause| format!("{table}: {cause}")
        };
        self.cmb.check("pixel.cmb")?;
        let beam = self.beam_arcmin.is_none_or(|beam| (0.0..=3600.0).contains(&beam));
        require(beam, "pixel.beam_arcmin must be from 0 to 3600")?;
        self.training.check()?;
        for (key, count) in [
            ("spectra.training", self.spectra.training),
            ("spectra.test", self.spectra.test),
            ("training.validation", self.training.validation as usize),
        ] {
            let problem = format!("pixel.{key} is {count}; it must be from 100 to {MAX_SPECTRA}");
            require((100..=MAX_SPECTRA).contains(&count), problem)?;
        }
        self.noise.check().map_err(within("pixel.noise"))?;
        self.network.check().map_err(within("pixel.network"))?;
        require(!self.skies.is_empty(), "it needs a [[pixel.sky]] table")?;
        check_names(self.skies.iter().map(|sky| &sky.name)).map_err(within("pixel.sky"))?;
        for sky in &self.skies {
            sky.check().map_err(within(&format!("sky {}", sky.name)))?;
        }
        self.check_target().map_err(within("pixel.target"))
    }

    fn check_target(&self) -> Result<(), String> {
        let Target { component, band } = &self.target;
        if component == "cmb" {
            return require(band.is_none(), "the CMB is the same in all bands; remove band");
        }
        let mut known = self.skies.iter().flat_map(|sky| &sky.components);
        let problem = format!("no sky has a component {component:?}; name one, or \"cmb\"");
        require(known.any(|known| known.name == *component), problem)?;
        require(band.is_some(), "a foreground needs the band in which to give it")
    }
}

fn require(holds: bool, problem: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

/// Names go into tables and FITS headers, so they are single words, and differ.
fn check_names<'a>(names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = std::collections::BTreeSet::new();
    for name in names {
        let word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        require(word, format!("name {name:?} must be a letter, then letters, digits, - and _"))?;
        require(seen.insert(name), format!("name {name:?} is used twice; give each its own"))?;
    }
    Ok(())
}
