//! The engine against the float network that it was quantized from.

use std::fmt;
use std::path::Path;

use ndarray::ArrayViewD;
use serde::Serialize;
use trainer::graph::{Axes, Graph};
use trainer::quantize::least_rms;

use crate::clean::{Cleaned, Cleaner, Input, Options};
use crate::model::Origin;
use crate::separate::Runner;
use crate::{Error, Model, Progress, Result, arrays, quantize};

/// The error above which the command fails, unless it is given another.
pub const TOLERANCE: f64 = 0.01;
/// The float network's values that are made between two reports of progress.
const CHUNK_VALUES: usize = 1 << 20;
/// The size of a typical output is judged from about this many.
const TYPICAL_VALUES: usize = 1 << 16;

/// A model's float network, run by burn.
#[derive(Debug)]
pub struct FloatNetwork(Graph);

/// How far the engine's output is from the float network's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Validation {
    /// rms(engine − float) / rms(float).
    pub relative_rms: f64,
    /// The rms of each error over its own output's size, or over a typical output's if that is
    /// larger. A few bright outputs cannot hide the errors of the rest in this.
    pub local_relative_rms: f64,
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
    /// See [`trainer::quantize::least_rms`].
    #[serde(skip)]
    least_rms: f64,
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
            let problem = "is not there; put the float network there, or name it with `--onnx`";
            return Err(Error::file(&path, problem));
        }
        let graph = trainer::onnx::read(&path, Some(&model.input_axes()));
        let graph = graph.map_err(|cause| Error::file(&path, cause.to_string()))?;
        let fits = |float: trainer::graph::Shape, own: engine::format::Shape| match model
            .checked()
            .is_stream()
        {
            true => graph.is_stream() && float.channels == usize::from(own.channels),
            false => float.values() == own.values(),
        };
        if !fits(graph.input_shape(), model.input()) || !fits(graph.output_shape(), model.output())
        {
            let problem =
                "has other inputs or outputs than the model; give the one it was made from";
            return Err(Error::file(&path, problem));
        }
        Ok(Self(graph))
    }
}

impl Runner for FloatNetwork {
    fn run_samples(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let (graph, shape) = (&self.0, self.0.input_shape());
        let samples = input.len() / shape.values();
        if (input.len(), output.len())
            != (samples * shape.values(), samples * graph.output_shape().values())
        {
            return Err(Error::invalid("the arrays do not hold the same whole number of samples"));
        }
        output.copy_from_slice(&forward(graph, input));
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

fn forward(graph: &Graph, input: &[f32]) -> Vec<f32> {
    let samples = graph.input_layout.samples(graph.input_shape(), input);
    graph.output_layout.flatten(trainer::reference::forward(graph, samples).view())
}

/// Cleans the same maps with the engine and with the float network, and compares the two.
pub fn validate(
    model: &Model,
    float: &FloatNetwork,
    inputs: &[Input<'_>],
    options: &Options,
    progress: &dyn Progress,
) -> Result<Validation> {
    let cleaner = Cleaner::open(model, inputs, options, progress)?;
    Validation::of_maps(&cleaner.to_map(progress)?, &cleaner.on(float).to_map(progress)?)
}

/// The same for an array in the network's own layout. A stream is compared piece by piece, so that
/// the float network's memory does not grow with its length.
pub fn validate_array(
    model: &Model,
    float: &FloatNetwork,
    input: ArrayViewD<'_, f32>,
    progress: &dyn Progress,
) -> Result<Validation> {
    let whole = input.as_standard_layout();
    let (values, mut pieces) = (whole.as_slice().unwrap_or_default(), None);
    if model.checked().is_stream()
        && let Some(steps) = quantize::steps_in(&float.0, input.shape())?
    {
        pieces = Some(quantize::in_pieces(&float.0, values, steps)?);
    }
    let (graph, values) =
        pieces.as_ref().map_or((&float.0, values), |(graph, values)| (graph, values));
    let (sample, mut shape) = (graph.input_shape(), input.shape().to_vec());
    if let Some(time) = graph.array_axes().input.iter().position(|&axis| axis == Axes::TIME)
        && pieces.is_some()
    {
        (shape[0], shape[1 + time]) = (values.len() / sample.values(), sample.width);
    }
    let array = ArrayViewD::from_shape(shape, values).expect("the pieces have this shape");
    let (engine, summary) = arrays::run(model, model, array)?;
    let mut floats = Vec::with_capacity(engine.len());
    for chunk in values.chunks(CHUNK_VALUES.next_multiple_of(sample.values())) {
        progress.step("running the float network", floats.len(), engine.len())?;
        floats.extend(forward(graph, chunk));
    }
    progress.step("running the float network", engine.len(), engine.len())?;
    let engine = engine.as_standard_layout();
    Validation::of(
        &[(engine.as_slice().unwrap_or_default(), &floats)],
        summary.missing,
        least_rms(graph),
    )
}

impl Validation {
    /// Compares what the engine and the float network made of the same maps.
    pub fn of_maps(engine: &Cleaned, float: &Cleaned) -> Result<Self> {
        let planes = engine.map.planes().zip(float.map.planes()).map(|((_, a), (_, b))| (a, b));
        Self::of(&Vec::from_iter(planes), engine.summary.missing, 0.0)
    }

    /// An error if either relative error is above `tolerance`.
    pub fn check(&self, tolerance: f64) -> Result<()> {
        let error = self.local_relative_rms.max(self.rms_error / self.rms.max(self.least_rms));
        if error > tolerance {
            return Err(Error::invalid(format!(
                "the engine differs from the float network by {error:.1e}, over the `--tolerance` \
                 of {tolerance}; quantize this network again, calibrated on inputs like these"
            )));
        }
        Ok(())
    }

    /// `arrays` holds the engine's and the float network's outputs, in pairs.
    fn of(arrays: &[(&[f32], &[f32])], missing: usize, least_rms: f64) -> Result<Self> {
        let pairs = arrays.iter().flat_map(|(engine, float)| engine.iter().zip(*float));
        let pairs = pairs
            .filter(|(a, b)| a.is_finite() && b.is_finite())
            .map(|(&a, &b)| (f64::from(a), f64::from(b)));
        let step = (arrays.iter().map(|pair| pair.0.len()).sum::<usize>() / TYPICAL_VALUES) | 1;
        let mut sizes = Vec::from_iter(
            pairs.clone().step_by(step).map(|pair| pair.1.abs()).filter(|&size| size > 0.0),
        );
        sizes.sort_unstable_by(f64::total_cmp);
        // Two thirds of Gaussian values lie within their rms, and a few bright ones do not move that.
        let typical =
            sizes.get(sizes.len() * 2 / 3).map_or(f64::MIN_POSITIVE, |size| size.max(least_rms));

        let (mut errors, mut squares, mut local, mut max_error, mut values) =
            (0.0, 0.0, 0.0, 0f64, 0);
        for (engine, float) in pairs {
            let error = engine - float;
            (errors, squares) = (errors + error * error, squares + float * float);
            local += (error / float.abs().max(typical)).powi(2);
            (max_error, values) = (max_error.max(error.abs()), values + 1);
        }
        if values == 0 {
            return Err(Error::invalid(
                "nothing to compare: every input is missing or out of range",
            ));
        }
        let [rms_error, rms, local_relative_rms] =
            [errors, squares, local].map(|sum| (sum / values as f64).sqrt());
        let relative_rms = if rms_error == 0.0 { 0.0 } else { rms_error / rms };
        Ok(Self {
            relative_rms,
            local_relative_rms,
            rms_error,
            max_error,
            rms,
            values,
            missing,
            least_rms,
        })
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { relative_rms, rms_error, max_error, rms, values, missing, .. } = self;
        writeln!(f, "relative rms   {relative_rms:.2e} (engine against float)")?;
        writeln!(
            f,
            "local rms      {:.2e} (each error against its own output)",
            self.local_relative_rms
        )?;
        writeln!(f, "rms error      {rms_error:.2e} on an rms of {rms:.3e}")?;
        writeln!(f, "largest error  {max_error:.2e}")?;
        writeln!(f, "compared       {values} values; {missing} missing")
    }
}
