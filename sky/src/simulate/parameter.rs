//! An emission law as sky files and recipes write it, with parameters that are drawn.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Law, Range, Stream};

/// A [`Law`] whose parameters may vary, as in `law.power.index = { mean = -3.1, scatter = 0.1 }`.
pub type Emission = Law<Parameter>;

/// The values that one parameter of a law takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "toml::Value")]
pub enum Parameter {
    /// A number, or `[low, high]`: one uniform draw for each simulation.
    Uniform(Range),
    /// `{ mean, scatter }`: a Gaussian. On the sphere it is a field with C_ℓ ∝ ℓ^−2.6.
    Gaussian {
        /// The mean.
        mean: f64,
        /// The rms about it.
        scatter: f64,
    },
    /// `{ map = "file.fits" }`: a value for each pixel of the sky.
    Map {
        /// A HEALPix file.
        map: PathBuf,
    },
}

impl Parameter {
    /// The value at one place of one simulation. A map has no such single value, and gives NaN.
    pub fn draw(&self, stream: &mut Stream) -> f64 {
        match self {
            Self::Uniform(range) => range.draw(stream),
            Self::Gaussian { mean, scatter } => mean + scatter * stream.normal(),
            Self::Map { .. } => f64::NAN,
        }
    }
}

impl Default for Parameter {
    fn default() -> Self {
        0.0.into()
    }
}

impl From<f64> for Parameter {
    fn from(value: f64) -> Self {
        Self::Uniform(Range::fixed(value))
    }
}

impl TryFrom<toml::Value> for Parameter {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        #[serde(expecting = "a number, [low, high], { mean, scatter } or { map }")]
        struct Table {
            mean: Option<f64>,
            #[serde(default)]
            scatter: f64,
            map: Option<PathBuf>,
        }
        let message = |error: toml::de::Error| error.message().to_owned();
        if value.is_array() || value.is_float() || value.is_integer() {
            return value.try_into().map(Self::Uniform).map_err(message);
        }
        // A file that starts from another inherits its mean, which a map then replaces.
        match value.try_into().map_err(message)? {
            Table { map: Some(map), .. } => Ok(Self::Map { map }),
            Table { mean: Some(mean), scatter: 0.0, .. } => Ok(mean.into()),
            Table { mean: Some(mean), scatter, .. } => Ok(Self::Gaussian { mean, scatter }),
            Table { mean: None, .. } => Err("a parameter needs a mean or a map".into()),
        }
    }
}

impl Emission {
    /// The law for given values of the parameters, in the order of [`Law::parameters`].
    pub fn at(&self, values: [f64; 2]) -> Law {
        let mut values = values.into_iter();
        self.map(|_| values.next().unwrap_or_default())
    }

    /// The parameters in order, each with its key and the least and greatest values of a real sky.
    pub(crate) fn bounded(&self) -> impl Iterator<Item = (&'static str, &Parameter, [f64; 2])> {
        let limits: &[[f64; 2]] = match self {
            Self::Cmb => &[],
            Self::Power { .. } => &[[-8.0, 4.0], [-2.0, 2.0]],
            Self::Dust { .. } => &[[-1.0, 5.0], [3.0, 200.0]],
            Self::Ame { .. } => &[[3.0, 200.0]],
        };
        let parameters = self.parameters().into_iter().zip(limits);
        parameters.map(|((key, parameter), &limits)| (key, parameter, limits))
    }
}
