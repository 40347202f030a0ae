//! What a model holds and needs.

use std::fmt;

use engine::{Kernel, Stream, Timestream};
use firmware_sim::host::fits_stm32f405;
use serde::Serialize;

use super::layers::{LayerTable, stored};
use crate::board::Platform;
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
    /// An estimate of the cycles for one sample on a Cortex-M4; for a stream, of its nominal length.
    pub cycles: u64,
    /// The boards that have room for it.
    pub boards: Vec<&'static str>,
    /// For a network along time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamFacts>,
    /// The entry and each layer, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer_table: Option<LayerTable>,
    /// The kernels that this host can run, slowest first.
    pub kernels: Vec<&'static str>,
    /// What the model says of itself.
    #[serde(flatten)]
    pub card: Card,
}

/// What a stream model needs for each signal.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StreamFacts {
    /// The length of the signals that the model's shapes and `cycles` describe.
    pub nominal_steps: usize,
    /// The input steps by which the outputs lag.
    pub latency: usize,
    /// The state of one signal, such as one detector's.
    pub state_bytes: usize,
}

impl StreamFacts {
    fn of(model: &engine::Model) -> Option<Self> {
        let state_bytes = Timestream::portable(model, 1).ok()?.state_bytes();
        Some(Self { nominal_steps: model.input().pixels(), latency: model.latency(), state_bytes })
    }
}

impl ModelFacts {
    /// Describes a loaded model.
    pub fn of(model: &Model) -> Result<Self> {
        let layers = &model.checked().network().layers;
        let file_bytes = model.bytes().len();
        let fitting = Platform::ALL.iter().filter(|board| board.fits(model.checked(), file_bytes));
        Ok(Self {
            input: model.input_axes(),
            output: model.output_axes(),
            layers: layers.len(),
            parameters: layers.iter().map(|layer| stored(layer).parameters).sum(),
            ram_bytes: Stream::arena_bytes(model.checked()),
            flash_bytes: file_bytes,
            cycles: model.checked().costs().map(|cost| cost.cycles).sum::<f64>().round() as u64,
            boards: fitting
                .map(|board| board.name())
                .chain(fits_stm32f405(model.checked(), file_bytes).then_some("stm32f405"))
                .collect(),
            stream: StreamFacts::of(model.checked()),
            layer_table: None,
            kernels: Kernel::available().map(Kernel::name).collect(),
            // Its `layers` would hide the count, and the table has them.
            card: Card { layers: Vec::new(), ..model.card()? },
        })
    }
}

impl fmt::Display for ModelFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            input, output, layers, parameters, ram_bytes, flash_bytes, kernels, card, ..
        } = self;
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
        if let Some(StreamFacts { nominal_steps, latency, state_bytes }) = self.stream {
            writeln!(
                f,
                "stream   {latency} steps of latency, {state_bytes} bytes of state for each signal"
            )?;
            writeln!(
                f,
                "cycles   about {} a step on a Cortex-M4",
                self.cycles / nominal_steps as u64
            )?;
        } else {
            writeln!(f, "cycles   about {} a sample on a Cortex-M4", self.cycles)?;
        }
        writeln!(
            f,
            "boards   {}",
            if self.boards.is_empty() { "none".to_owned() } else { self.boards.join(", ") }
        )?;
        writeln!(f, "kernels  {}", kernels.join(", "))?;
        self.layer_table.as_ref().map_or(Ok(()), |table| write!(f, "\n{table}"))
    }
}
