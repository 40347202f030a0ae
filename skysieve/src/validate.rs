//! The engine against the float network that it was quantized from.

use std::fmt;
use std::path::Path;

use ndarray::ArrayViewD;
use serde::Serialize;
use trainer::graph::Graph;

use crate::clean::{Cleaned, Cleaner, Input, Network, Options};
use crate::model::Origin;
use crate::{Error, Model, Progress, Result, arrays};

/// A model's float network, run by burn.
#[derive(Debug)]
pub struct FloatNetwork(Graph);

/// How far the engine's output is from the float network's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Validation {
    /// rms(engine − float) / rms(float).
    pub relative_rms: f64,
    /// rms(engine − float), in the output's unit.
    pub rms_error: f64,
    /// The largest difference.
    pub max_error: f64,
    /// rms(float).
    pub rms: f64,
    /// The values compared: those that both gave.
    pub values: usize,
    /// Pixels or samples that the engine withheld.
    pub missing: usize,
}

impl FloatNetwork {
    /// The network in `onnx`, or else the model's own: the built-in one, the file that it was
    /// quantized from, or NAME.onnx beside NAME.sieve.
    pub fn of(model: &Model, onnx: Option<&Path>) -> Result<Self> {
        let path = match (onnx, model.origin()) {
            (Some(path), _) => path.to_owned(),
            (None, Origin::Builtin(built_in)) => {
                let graph = trainer::onnx::import(built_in.onnx);
                return Ok(Self(graph.map_err(|cause| Error::invalid(cause.to_string()))?));
            }
            (None, Origin::File(sieve)) => {
                let card = model.card()?;
                let source =
                    card.training.get(crate::quantize::ONNX_KEY).and_then(toml::Value::as_str);
                let source = source.map(|source| sky::output::folder_of(sieve).join(source));
                source.filter(|path| path.exists()).unwrap_or(sieve.with_extension("onnx"))
            }
            (None, Origin::Memory) => return Err(Error::invalid("name the model's ONNX file")),
        };
        if !path.exists() {
            let problem = "is not there; put the float network there, or name it with --onnx";
            return Err(Error::file(&path, problem));
        }
        let graph = trainer::onnx::read(&path, Some(&model.input_axes()));
        let graph = graph.map_err(|cause| Error::file(&path, cause.to_string()))?;
        let ends = [graph.input_shape(), graph.output_shape()].map(|shape| shape.values());
        if ends != [model.input().values(), model.output().values()] {
            let problem =
                "has other inputs or outputs than the model; give the one it was made from";
            return Err(Error::file(&path, problem));
        }
        Ok(Self(graph))
    }
}

impl Network for FloatNetwork {
    fn run_samples(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let (graph, shape) = (&self.0, self.0.input_shape());
        let samples = input.len() / shape.values();
        if (input.len(), output.len())
            != (samples * shape.values(), samples * graph.output_shape().values())
        {
            return Err(Error::invalid("the arrays do not hold the same whole number of samples"));
        }
        let floats = trainer::reference::forward(graph, graph.input_layout.samples(shape, input));
        output.copy_from_slice(&graph.output_layout.flatten(floats.view()));
        // A maximum or a ReLU can swallow a NaN.
        let outputs = output.chunks_mut(graph.output_shape().values());
        for (input, output) in input.chunks(shape.values()).zip(outputs) {
            if !input.iter().all(|value| value.is_finite()) {
                output.fill(f32::NAN);
            }
        }
        Ok(())
    }
}

/// Cleans the same maps with the engine and with the float network, and compares the two.
pub fn validate(
    model: &Model,
    float: &FloatNetwork,
    inputs: &[Input<'_>],
    options: &Options<'_>,
    progress: &dyn Progress,
) -> Result<Validation> {
    let cleaner = Cleaner::open(model, inputs, options, progress)?;
    Validation::of_maps(&cleaner.to_map(model, progress)?, &cleaner.to_map(float, progress)?)
}

/// The same for an array in the network's own layout.
pub fn validate_array(
    model: &Model,
    float: &FloatNetwork,
    input: ArrayViewD<'_, f32>,
) -> Result<Validation> {
    let (engine, summary) = arrays::run(model, model, input.view())?;
    let (float, _) = arrays::run(model, float, input)?;
    Validation::of(engine.iter().zip(&float), summary.missing)
}

impl Validation {
    /// Compares what the engine and the float network made of the same maps.
    pub fn of_maps(engine: &Cleaned, float: &Cleaned) -> Result<Self> {
        let planes = engine.map.planes().zip(float.map.planes());
        Self::of(planes.flat_map(|((_, a), (_, b))| a.iter().zip(b)), engine.summary.missing)
    }

    fn of<'a>(pairs: impl Iterator<Item = (&'a f32, &'a f32)>, missing: usize) -> Result<Self> {
        let (mut errors, mut squares, mut max_error, mut values) = (0.0, 0.0, 0f64, 0);
        for (&engine, &float) in pairs.filter(|(a, b)| a.is_finite() && b.is_finite()) {
            let (error, float) = (f64::from(engine) - f64::from(float), f64::from(float));
            (errors, squares) = (errors + error * error, squares + float * float);
            (max_error, values) = (max_error.max(error.abs()), values + 1);
        }
        if values == 0 {
            return Err(Error::invalid(
                "nothing to compare: every input is missing or out of range",
            ));
        }
        let [rms_error, rms] = [errors, squares].map(|sum| (sum / values as f64).sqrt());
        let relative_rms = if rms_error == 0.0 { 0.0 } else { rms_error / rms };
        Ok(Self { relative_rms, rms_error, max_error, rms, values, missing })
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { relative_rms, rms_error, max_error, rms, values, missing } = self;
        writeln!(f, "relative rms   {relative_rms:.2e} (engine against float)")?;
        writeln!(f, "rms error      {rms_error:.2e} on an rms of {rms:.3e}")?;
        writeln!(f, "largest error  {max_error:.2e}")?;
        writeln!(f, "compared       {values} values; {missing} missing")
    }
}
