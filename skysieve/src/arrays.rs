//! Running and timing a model on arrays in its network's own layout.

use std::fmt;
use std::time::{Duration, Instant};

use engine::format::Shape;
use engine::{Digest, Kernel};
use ndarray::{Array4, ArrayD, ArrayViewD};
use serde::Serialize;

use crate::clean::Network;
use crate::{Error, Model, Result};

/// The outcome of a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunSummary {
    /// The length of the first axis.
    pub samples: usize,
    /// Samples withheld as NaN, for missing or out-of-range input.
    pub missing: usize,
    /// The engine's digest of the output array, as 16 hexadecimal digits.
    pub digest: String,
}

/// How long a run takes, float in to float out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Timing {
    /// The best time of one call on the whole array.
    pub seconds: f64,
    /// The samples in the array.
    pub samples: usize,
    /// The calls timed.
    pub calls: usize,
    /// The kernel's name.
    pub kernel: &'static str,
    /// The threads that it could use.
    pub threads: usize,
}

/// The kernel of this name, or a refusal that lists those of this processor.
pub fn kernel_named(name: &str) -> Result<Kernel> {
    Kernel::named(name).ok_or_else(|| {
        let names = Kernel::available().map(Kernel::name).collect::<Vec<_>>().join(", ");
        Error::invalid(format!("there is no kernel {name:?}; use one of {names}"))
    })
}

/// The shape of the output for an input of this shape, or a refusal that names both.
pub fn output_shape(model: &Model, input: &[usize]) -> Result<Vec<usize>> {
    let (wanted, channels) = (model.input_axes(), usize::from(model.output().channels));
    let per_pixel = model.checked().is_per_pixel();
    // A per-pixel network may have been exported for images of one pixel.
    match *input {
        [samples, ref sample @ ..] if sample == wanted => {
            Ok([vec![samples], model.output_axes()].concat())
        }
        [samples, first, 1, 1] if per_pixel && wanted == [first] => {
            Ok(vec![samples, channels, 1, 1])
        }
        [samples, 1, 1, last] if per_pixel && wanted == [last] => Ok(vec![samples, 1, 1, channels]),
        _ => {
            let wanted: String = wanted.iter().map(|axis| format!(", {axis}")).collect();
            Err(Error::invalid(format!(
                "the array has shape {input:?}, but the model takes [N{wanted}] for any N"
            )))
        }
    }
}

/// Runs every sample on `network`, which is usually the model itself.
pub fn run(
    model: &Model,
    network: &dyn Network,
    input: ArrayViewD<'_, f32>,
) -> Result<(ArrayD<f32>, RunSummary)> {
    let (samples, mut output) = (input.as_standard_layout(), blank_output(model, &input)?);
    let values = output.as_slice_mut().unwrap_or_default();
    network.run_samples(samples.as_slice().unwrap_or_default(), values)?;
    let missing = values.iter().step_by(model.output().values()).filter(|v| v.is_nan()).count();
    let digest = format!("{:016x}", Digest::of(values));
    Ok((output, RunSummary { samples: input.shape()[0], missing, digest }))
}

fn blank_output(model: &Model, input: &ArrayViewD<'_, f32>) -> Result<ArrayD<f32>> {
    Ok(ArrayD::zeros(output_shape(model, input.shape())?))
}

/// Calls the model on the whole array for about `duration`, and at least three times.
pub fn bench(model: &Model, input: ArrayViewD<'_, f32>, duration: Duration) -> Result<Timing> {
    let (samples, mut output) = (input.as_standard_layout(), blank_output(model, &input)?);
    let (from, to) =
        (samples.as_slice().unwrap_or_default(), output.as_slice_mut().unwrap_or_default());
    let (started, mut best, mut calls) = (Instant::now(), Duration::MAX, 0);
    while calls < 3 || started.elapsed() < duration {
        let call = Instant::now();
        model.run(from, to)?;
        (best, calls) = (best.min(call.elapsed()), calls + 1);
    }
    let (kernel, threads) = (model.kernel().name(), rayon::current_num_threads());
    Ok(Timing { seconds: best.as_secs_f64(), samples: input.shape()[0], calls, kernel, threads })
}

/// Every 16-bit tensor of the reference kernel, as `[sample, row, column, channel]`: the quantized
/// input, then each layer's output. From where a sample goes out of range its values are zero.
pub fn layers(model: &Model, input: ArrayViewD<'_, f32>) -> Result<Vec<Array4<i16>>> {
    let (samples, mut output) = (input.as_standard_layout(), blank_output(model, &input)?);
    let blank = |index| {
        let Shape { height, width, channels } = model.checked().network().tensor(index);
        Array4::zeros((input.shape()[0], height.into(), width.into(), channels.into()))
    };
    let mut tensors: Vec<_> = (0..=model.checked().network().layers.len()).map(blank).collect();
    let inputs = samples.as_slice().unwrap_or_default().chunks(model.input().values());
    let outputs = output.as_slice_mut().unwrap_or_default().chunks_mut(model.output().values());
    for (sample, (input, output)) in inputs.zip(outputs).enumerate() {
        model.trace(input, output, &mut |tensor| {
            let all = tensors[tensor.index].as_slice_mut().unwrap_or_default();
            if tensor.in_range {
                let len = tensor.values.len();
                all[sample * len..][..len].copy_from_slice(tensor.values);
            }
        })?;
    }
    Ok(tensors)
}

/// XXH64 of a tensor's values as little-endian bytes, as 16 hexadecimal digits.
pub fn tensor_digest(tensor: &Array4<i16>) -> String {
    let bytes: Vec<_> = tensor.iter().flat_map(|value| value.to_le_bytes()).collect();
    format!("{:016x}", twox_hash::XxHash64::oneshot(0, &bytes))
}

impl fmt::Display for RunSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, missing, digest } = self;
        writeln!(f, "samples  {samples}\nmissing  {missing}\ndigest   {digest}")
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, samples, calls, kernel, threads } = self;
        let (best, rate) = (Duration::from_secs_f64(*seconds), *samples as f64 / seconds);
        writeln!(f, "{best:.3?} for {samples} samples: {rate:.3e} a second")?;
        writeln!(f, "best of {calls} calls; kernel {kernel}; threads {threads}")
    }
}
