//! Running and timing a model on arrays in its network's own layout.

mod files;

use std::fmt;
use std::time::{Duration, Instant};

use engine::{Digest, Kernel, Samples, Series};
use ndarray::{ArrayD, ArrayViewD};
use serde::Serialize;

pub use self::files::run_file;
use crate::board::Board;
use crate::model::Signals;
use crate::separate::Runner;
use crate::{Error, Model, Progress, Result, Silent, npy};

/// An array of floats or of int16 counts.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The batch, and then the axes of the ONNX graph's input.
    pub shape: &'a [usize],
    /// In C order.
    pub values: Samples<'a>,
}

impl<'a> From<&'a npy::Samples> for Input<'a> {
    fn from(samples: &'a npy::Samples) -> Self {
        let (shape, values) = match samples {
            npy::Samples::Floats(x) => (x.shape(), x.as_slice().unwrap_or_default().into()),
            npy::Samples::Counts(x) => (x.shape(), x.as_slice().unwrap_or_default().into()),
        };
        Self { shape, values }
    }
}

/// The outcome of a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunSummary {
    /// The length of the first axis.
    pub samples: usize,
    /// The length of a stream's input along time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<usize>,
    /// Samples with an output that is withheld as NaN, for missing or out-of-range input.
    pub missing: usize,
    /// The output pixels of patches, or steps of streams, that are withheld.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<usize>,
    /// The engine's digest of the output array, as 16 hexadecimal digits.
    pub digest: String,
}

/// How long a run takes, from the input array to floats.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Timing {
    /// The best time of one call on the whole array.
    pub seconds: f64,
    /// The samples in the array.
    pub samples: usize,
    /// The length of a stream's input along time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<usize>,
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

/// [`Model::output_shape`].
pub fn output_shape(model: &Model, input: &[usize]) -> Result<Vec<usize>> {
    model.output_shape(input)
}

/// Runs every sample on `network`, which is usually the model itself. Any other takes a stream only
/// at its nominal length.
pub fn run(
    model: &Model,
    network: &dyn Runner,
    input: ArrayViewD<'_, f32>,
) -> Result<(ArrayD<f32>, RunSummary)> {
    let (samples, shape) = (input.as_standard_layout(), input.shape());
    let floats = samples.as_slice().unwrap_or_default();
    if std::ptr::addr_eq(network, model) {
        return run_on(model, None, Input { shape, values: floats.into() }, &Silent);
    }
    let mut output = blank_output(model, shape)?;
    let values = output.as_slice_mut().unwrap_or_default();
    network.run_samples(floats, values)?;
    let summary = RunSummary::of(model, shape, values);
    Ok((output, summary))
}

/// Runs every sample on the model itself, or on a `board` that holds it.
pub fn run_on(
    model: &Model,
    board: Option<&Board>,
    input: Input,
    progress: &dyn Progress,
) -> Result<(ArrayD<f32>, RunSummary)> {
    let output = outputs(model, board, input, progress)?;
    let summary = RunSummary::of(model, input.shape, output.as_slice().unwrap_or_default());
    Ok((output, summary))
}

fn outputs(
    model: &Model,
    board: Option<&Board>,
    input: Input,
    progress: &dyn Progress,
) -> Result<ArrayD<f32>> {
    let mut output = blank_output(model, input.shape)?;
    run_into(model, board, input, output.as_slice_mut().unwrap_or_default(), progress)?;
    Ok(output)
}

fn blank_output(model: &Model, input: &[usize]) -> Result<ArrayD<f32>> {
    let shape = model.output_shape(input)?;
    ArrayD::from_shape_vec(
        &shape[..],
        vec![0.0; shape.iter().fold(1, |n: usize, &axis| n.saturating_mul(axis))],
    )
    .map_err(|_| Error::invalid(format!("no array can have the output's shape, {shape:?}")))
}

/// Like [`run_on`], into the values of an array of the [`output_shape`].
pub fn run_into(
    model: &Model,
    board: Option<&Board>,
    input: Input,
    output: &mut [f32],
    progress: &dyn Progress,
) -> Result<()> {
    model.check_input(input.shape, input.values)?;
    if !model.checked().is_stream() {
        let network: &dyn Runner = board.map_or(model, |board| board);
        return match input.values {
            Samples::Floats(floats) => network.run_samples(floats, output),
            Samples::Counts(counts) => network
                .run_samples(&counts.iter().map(|&count| count.into()).collect::<Vec<_>>(), output),
        };
    }
    let Some(board) = board else {
        return model.run_signals(input.shape[0], input.values, output, progress);
    };
    let signals = Signals::new(model, input.shape[0], input.values);
    let mut steps = vec![0.0; output.len() / input.shape[0].max(1)];
    for (number, signal) in output.chunks_mut(steps.len().max(1)).enumerate() {
        let (series, channels) =
            (signals.series(number, &(0..signals.steps)), model.input().channels.into());
        match series.values {
            Samples::Floats(x) => {
                board.run_stream(interleaved(x, series, channels)[..].into(), &mut steps)
            }
            Samples::Counts(x) => {
                board.run_stream(interleaved(x, series, channels)[..].into(), &mut steps)
            }
        }?;
        model.arrange(&steps, signal, 0);
    }
    Ok(())
}

/// The `values` of a series as `[step][channel]`.
fn interleaved<T: Copy>(values: &[T], series: Series<Samples>, channels: usize) -> Vec<T> {
    let step =
        |t| (0..channels).map(move |c| values[t * series.step_stride + c * series.channel_stride]);
    (0..series.steps).flat_map(step).collect()
}

/// Calls the model on the whole array for about `duration`, and at least three times.
pub fn bench(model: &Model, input: Input, duration: Duration) -> Result<Timing> {
    let mut output = blank_output(model, input.shape)?;
    let output = output.as_slice_mut().unwrap_or_default();
    let (started, mut best, mut calls) = (Instant::now(), Duration::MAX, 0);
    while calls < 3 || started.elapsed() < duration {
        let call = Instant::now();
        run_into(model, None, input, output, &Silent)?;
        (best, calls) = (best.min(call.elapsed()), calls + 1);
    }
    let (kernel, threads) = (model.kernel().name(), rayon::current_num_threads());
    let (samples, steps) = (input.shape[0], steps(model, input.shape));
    Ok(Timing { seconds: best.as_secs_f64(), samples, steps, calls, kernel, threads })
}

/// Runs the array once on a board. The time is that of its own clock where it has one, and else the
/// host's, link included.
pub fn bench_on(model: &Model, board: &Board, input: Input) -> Result<Timing> {
    let started = Instant::now();
    outputs(model, Some(board), input, &Silent)?;
    let (elapsed, summary) = (started.elapsed().as_secs_f64(), board.summary());
    let clock = summary.cycles.zip(summary.cycles_per_second);
    let seconds = clock.map_or(elapsed, |(cycles, rate)| cycles as f64 / f64::from(rate.max(1)));
    let (samples, steps) = (input.shape[0], steps(model, input.shape));
    Ok(Timing { seconds, samples, steps, calls: 1, kernel: Kernel::Portable.name(), threads: 1 })
}

/// The length along time of a stream's `input`.
fn steps(model: &Model, input: &[usize]) -> Option<usize> {
    model.time_axes().map(|[time, _]| input[time])
}

impl RunSummary {
    fn of(model: &Model, input: &[usize], output: &[f32]) -> Self {
        let mut summary = Self {
            samples: input[0],
            steps: steps(model, input),
            missing: 0,
            withheld: (!model.checked().is_per_pixel()).then_some(0),
            digest: format!("{:016x}", Digest::of(output)),
        };
        let samples = output.chunks((output.len() / input[0].max(1)).max(1));
        summary.count(model, samples.map(|values| values.iter().filter(|y| y.is_nan()).count()));
        summary
    }

    /// Adds samples that have these numbers of withheld values.
    fn count(&mut self, model: &Model, samples: impl IntoIterator<Item = usize>) {
        for values in samples.into_iter().filter(|&values| values > 0) {
            self.missing += 1;
            if let Some(places) = &mut self.withheld {
                *places += values / usize::from(model.output().channels);
            }
        }
    }
}

impl fmt::Display for RunSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, steps, missing, withheld, digest } = self;
        writeln!(f, "samples  {samples}")?;
        steps.map_or(Ok(()), |steps| writeln!(f, "steps    {steps}"))?;
        writeln!(f, "missing  {missing}")?;
        withheld.map_or(Ok(()), |places| writeln!(f, "withheld {places}"))?;
        writeln!(f, "digest   {digest}")
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, samples, steps, calls, kernel, threads } = *self;
        let (count, unit) = steps.map_or((samples, "samples"), |steps| (samples * steps, "steps"));
        let (best, rate) = (Duration::from_secs_f64(seconds), count as f64 / seconds);
        writeln!(f, "{best:.3?} for {count} {unit}: {rate:.3e} a second")?;
        writeln!(f, "best of {calls} calls; kernel {kernel}; threads {threads}")
    }
}
