//! The perceptron of the needlet separator, trained on random skies seen by random instruments.
//!
//! It is told nothing of frequencies or positions, only how strong the evidence for a local
//! correction is. See [`sky::needlets`].

mod problem;
mod survey;

use serde::{Deserialize, Serialize};
use sky::simulate::Range;

pub use self::problem::Problem;
use crate::fit::Settings;
use crate::pixel::{Activation, Form, Perceptron};

/// The most skies in a recipe.
const MAX_SKIES: u64 = 10_000;

/// A recipe's `[needlet]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NeedletRecipe {
    /// Simulated skies to train on, each seen by an instrument of its own. A tenth as many validate.
    pub skies: u64,
    /// The range of their resolutions, drawn evenly in 1/nside² and rounded to a multiple of 16.
    pub nside: Range,
    /// The range of the number of bands, even in the logarithm.
    pub bands: Range,
    /// The range of the best band's noise in µK·arcmin, even in the logarithm.
    pub noise_uk_arcmin: Range,
    /// The range of a factor on each foreground's brightness, even in the logarithm.
    pub brightness: Range,
    /// The range of a factor on the variation of each foreground's spectrum across the sky.
    pub variation: Range,
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// The optimizer and its schedule.
    pub training: Settings,
}

impl NeedletRecipe {
    /// Refuses values that make no sense, naming the key.
    pub(crate) fn check(&self) -> Result<(), String> {
        for (key, range, [least, most]) in [
            ("skies", Range::fixed(self.skies as f64), [2.0, MAX_SKIES as f64]),
            ("nside", self.nside, [16.0, 512.0]),
            ("bands", self.bands, [3.0, 32.0]),
            ("noise_uk_arcmin", self.noise_uk_arcmin, [1e-3, 1e6]),
            ("brightness", self.brightness, [1e-3, 1e3]),
            ("variation", self.variation, [0.0, 5.0]),
        ] {
            if range.low < least || range.high > most {
                return Err(format!("needlet.{key} must be from {least} to {most}"));
            }
        }
        self.perceptron().check().map_err(|cause| format!("needlet: {cause}"))?;
        self.training.check()
    }

    fn perceptron(&self) -> Perceptron {
        let (form, activation) = (Form::Plain, Activation::LeakyRelu);
        Perceptron {
            form,
            hidden: self.hidden.clone(),
            activation,
            scale_free: false,
            knee_uk: None,
        }
    }
}
