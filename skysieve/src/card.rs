//! A model's description of itself, stored as TOML text inside its file.

use serde::{Deserialize, Serialize};
use sky::channels::Encoding;
pub use sky::observation::InputBand;
use sky::{Instrument, Stokes, Unit};

use crate::{Error, Result};

/// The card format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// What a model is, how it was made, and how maps become its inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// The version of this layout.
    #[serde(default = "first_format")]
    pub format: u32,
    /// The model's name.
    pub name: String,
    /// One line on what it does.
    #[serde(default)]
    pub description: String,
    /// The text of the recipe that trained it, if one did.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub recipe: String,
    /// How it applies to sky maps. Without this a model only runs on arrays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maps: Option<Separation>,
    /// Whether it gives the gains of the needlet separator, and so cleans any bands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needlets: bool,
    /// The ranges that it was trained on, and other facts of its training, for people to read.
    #[serde(default, skip_serializing_if = "toml::Table::is_empty")]
    pub training: toml::Table,
    /// The axes of the arrays that it takes and gives, where the engine's shapes do not tell them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub axes: Option<Axes>,
    /// Where each of the engine's layers came from; empty if that is not known.
    #[serde(default, rename = "layer", skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerOrigin>,
}

/// The lengths of a network's axes after the batch, as its ONNX graph has them. The values lie in
/// the order of the engine's layouts, so these only say how to reshape them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Axes {
    /// The input's; 0 stands for a stream's time axis.
    pub input: Vec<usize>,
    /// The output's, likewise. With none, each sample gives one number.
    pub output: Vec<usize>,
}

/// One of the engine's layers in the float network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerOrigin {
    /// The name of its ONNX node.
    pub name: String,
    /// rms(engine − float) / rms(float) of its result on calibration samples, if that was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relative_rms: Option<f64>,
}

/// The maps that a model takes and the map that it gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Separation {
    /// The instrument's name.
    pub instrument: String,
    /// The Stokes parameters taken from each band.
    pub stokes_in: Vec<Stokes>,
    /// The Stokes parameters of the output channels.
    pub stokes_out: Vec<Stokes>,
    /// How bands and Stokes parameters are laid out over the input channels.
    #[serde(default)]
    pub order: ChannelOrder,
    /// The unit of the network's inputs and outputs, before the two scales.
    pub unit: Unit,
    /// The network's input is the map's value times this.
    #[serde(default = "one")]
    pub input_scale: f64,
    /// The map's value is the network's output times this.
    #[serde(default = "one")]
    pub output_scale: f64,
    /// The one beam to which all bands were smoothed in training. None means the bands' own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub common_beam_arcmin: Option<f64>,
    /// What the output is.
    pub target: Target,
    /// Whether the network sees a pixel or a patch.
    #[serde(default)]
    pub geometry: Geometry,
    /// The bands, in the network's order.
    #[serde(rename = "band")]
    pub bands: Vec<InputBand>,
}

/// The layout of input channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelOrder {
    /// Each band's Stokes parameters together: K Q, K U, Ka Q, Ka U ...
    #[default]
    ByBand,
    /// Each Stokes parameter's bands together: K Q, Ka Q ... K U, Ka U ...
    ByStokes,
}

/// The component that a model extracts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Such as `cmb`, `synchrotron` or `dust`.
    pub component: String,
    /// The frequency at which it is given. The CMB needs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ghz: Option<f64>,
    /// The output's beam, if the network sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beam_arcmin: Option<f64>,
}

/// What one call of the network sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Geometry {
    /// One pixel's spectrum.
    #[default]
    Pixel,
    /// A flat square of sky.
    Patch(PatchLayout),
}

/// The patch that a convolutional model takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PatchLayout {
    /// Pixels on a side.
    pub size: usize,
    /// A pixel's side at the centre.
    pub pixel_arcmin: f64,
    /// How the bands' patches become the network's inputs, and its outputs a map.
    pub encoding: Encoding,
}

impl Card {
    /// The card of a model that only runs on arrays.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            format: FORMAT,
            name: name.into(),
            description: String::new(),
            recipe: String::new(),
            maps: None,
            needlets: false,
            training: toml::Table::new(),
            axes: None,
            layers: Vec::new(),
        }
    }

    /// Reads and checks a card. Empty text is a card without a name.
    pub fn from_toml(text: &str) -> Result<Self> {
        let unreadable = |error| Error::invalid(format!("the model's card is not valid: {error}"));
        let table: toml::Table = toml::from_str(text).map_err(unreadable)?;
        if table.is_empty() {
            return Ok(Self::new(""));
        }
        if table.get("format").and_then(toml::Value::as_integer) > Some(FORMAT.into()) {
            return Err(Error::invalid("the model's card is of a newer format; update Skysieve"));
        }
        let card: Self = table.try_into().map_err(unreadable)?;
        card.maps.as_ref().map_or(Ok(()), Separation::check)?;
        Ok(card)
    }

    /// The text stored in the model file.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a card holds only what TOML can express")
    }

    /// How the model applies to maps, or a refusal if it only runs on arrays.
    pub fn separation(&self) -> Result<&Separation> {
        self.maps.as_ref().ok_or_else(|| {
            Error::invalid(
                "the model names no bands, so it only runs on arrays; \
                 use `run`, or quantize it with a card that has a [maps] table",
            )
        })
    }
}

impl Separation {
    /// A per-pixel model in µK_CMB that takes `stokes` of every band and gives the same of `target`.
    pub fn new(instrument: &Instrument, stokes: &[Stokes], target: Target) -> Self {
        Self {
            instrument: instrument.name.clone(),
            stokes_in: stokes.to_vec(),
            stokes_out: stokes.to_vec(),
            order: ChannelOrder::ByBand,
            unit: Unit::UK_CMB,
            input_scale: 1.0,
            output_scale: 1.0,
            common_beam_arcmin: None,
            target,
            geometry: Geometry::Pixel,
            bands: instrument.bands.iter().map(InputBand::from).collect(),
        }
    }

    /// The input channel of band number `band` and of `stokes_in[stokes]`.
    pub fn channel(&self, band: usize, stokes: usize) -> usize {
        match self.order {
            ChannelOrder::ByBand => band * self.stokes_in.len() + stokes,
            ChannelOrder::ByStokes => stokes * self.bands.len() + band,
        }
    }

    /// The number of input channels that hold sky values.
    pub fn channels(&self) -> usize {
        self.bands.len() * self.stokes_in.len()
    }

    fn check(&self) -> Result<()> {
        let distinct = |stokes: &[Stokes]| {
            !stokes.is_empty() && (1..stokes.len()).all(|at| !stokes[..at].contains(&stokes[at]))
        };
        let problem = if self.bands.is_empty() {
            "has no [[maps.band]]"
        } else if !self.bands.iter().all(|band| band.ghz.is_normal() && band.ghz > 0.0) {
            "needs a positive ghz for each band"
        } else if !distinct(&self.stokes_in) || !distinct(&self.stokes_out) {
            "needs one or more different Stokes parameters in stokes_in and in stokes_out"
        } else if !self.input_scale.is_normal() || !self.output_scale.is_normal() {
            "needs scales that are finite and not zero"
        } else if self.unit.in_uk_cmb(self.target.ghz).is_err() {
            "needs target.ghz, since its unit is Rayleigh-Jeans"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the model's card {problem}")))
    }
}

const fn first_format() -> u32 {
    1
}

const fn one() -> f64 {
    1.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_survives_its_text() {
        let target = Target { component: "cmb".into(), ghz: None, beam_arcmin: None };
        let maps = Separation::new(&Instrument::load("wmap").unwrap(), &[Stokes::T], target);
        let recipe = "name = \"a\"\n''' \"\"\" [maps]".into();
        let card = Card { maps: Some(maps), recipe, ..Card::new("wmap-t") };
        assert_eq!(Card::from_toml(&card.to_toml()).unwrap(), card);
    }

    #[test]
    fn a_newer_format_asks_for_an_update() {
        let error = Card::from_toml("format = 2\nnovelty = 1").unwrap_err();
        assert!(error.to_string().contains("update"), "{error}");
    }
}
