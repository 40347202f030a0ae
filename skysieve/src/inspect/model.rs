//! What a model holds and needs.

use std::fmt;

use engine::format::Op;
use engine::{Kernel, Stream};
use serde::Serialize;

use crate::card::{Card, Geometry};
use crate::{Model, Result};

/// A model's size, shape and card.
#[derive(Clone, Debug, Serialize)]
pub struct ModelFacts {
    /// The axes of one input sample.
    pub input: Vec<usize>,
    /// The axes of one output sample.
    pub output: Vec<usize>,
    /// The number of layers.
    pub layers: usize,
    /// The 16-bit weights and 32-bit biases stored.
    pub parameters: usize,
    /// The least arena of the portable kernel, which is what firmware needs.
    pub ram_bytes: usize,
    /// The size of the model file.
    pub flash_bytes: usize,
    /// The kernels that this host can run, slowest first.
    pub kernels: Vec<&'static str>,
    /// What the model says of itself.
    #[serde(flatten)]
    pub card: Card,
}

impl ModelFacts {
    /// Describes a loaded model.
    pub fn of(model: &Model) -> Result<Self> {
        let layers = &model.checked().network().layers;
        let parameters = layers.iter().map(|layer| match &layer.op {
            Op::Conv(conv) => conv.weights.len() + conv.bias.len(),
            _ => 0,
        });
        Ok(Self {
            input: model.input_axes(),
            output: model.output_axes(),
            layers: layers.len(),
            parameters: parameters.sum(),
            ram_bytes: Stream::arena_bytes(model.checked()),
            flash_bytes: model.bytes().len(),
            kernels: Kernel::available().map(Kernel::name).collect(),
            card: model.card()?,
        })
    }
}

impl fmt::Display for ModelFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input, output, layers, parameters, ram_bytes, flash_bytes, kernels, card } =
            self;
        writeln!(f, "model    {}", card.name)?;
        if !card.description.is_empty() {
            writeln!(f, "         {}", card.description)?;
        }
        if let Some(maps) = &card.maps {
            let band = |band: &crate::card::InputBand| format!("{} ({} GHz)", band.name, band.ghz);
            let bands: Vec<_> = maps.bands.iter().map(band).collect();
            let beam = |arcmin: Option<f64>| {
                arcmin.map(|arcmin| format!(", beam {arcmin}′")).unwrap_or_default()
            };
            let at = maps.target.ghz.map(|ghz| format!(" at {ghz} GHz")).unwrap_or_default();
            let (instrument, common) = (&maps.instrument, beam(maps.common_beam_arcmin));
            writeln!(
                f,
                "takes    {:?} of {instrument} {}{common}",
                maps.stokes_in,
                bands.join(", ")
            )?;
            let (component, beam) = (&maps.target.component, beam(maps.target.beam_arcmin));
            writeln!(f, "gives    {:?} of {component}{at}{beam}", maps.stokes_out)?;
            if let Geometry::Patch(patch) = &maps.geometry {
                writeln!(f, "patch    {0}×{0} pixels of {1}′", patch.size, patch.pixel_arcmin)?;
            }
        }
        writeln!(f, "network  {input:?} to {output:?}, {layers} layers, {parameters} parameters")?;
        writeln!(f, "memory   {flash_bytes} bytes of flash, {ram_bytes} of RAM")?;
        writeln!(f, "kernels  {}", kernels.join(", "))
    }
}
