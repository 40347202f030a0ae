//! From a float [`Graph`] to a model for the 16-bit engine.
//!
//! The graph is rewritten as the engine's layers, each channel's range is measured, and the weights
//! are rounded. Where there is a choice, the options run on the engine, fastest and roomiest first,
//! and the first that is close to the float network is kept.

mod entry;
mod file;
mod form;
mod integers;
mod lower;
mod program;
mod ranges;

use engine::format::MAX_LAYERS;
use ndarray::{Array, ArrayView, ArrayView4, Axis, RemoveAxis, Slice, s};

use self::file::Frame;
use self::integers::{Integers, Margin};
use self::program::Program;
use self::ranges::Ranges;
use crate::graph::{Graph, GraphError};
use crate::reference;

/// The largest rms(engine − float) / rms(float) of a model that is written.
pub const MAX_RELATIVE_RMS: f64 = 2e-3;
/// An error that leaves room enough for unseen inputs, as a share of the output's variation.
const GOOD: f64 = 1e-3;
/// The part of that which rounding the activations may take, leaving the rest to the weights.
const ACTIVATION_SHARE: f64 = 0.7;
/// A slower or tighter option must cut the error to this share.
const WORTHWHILE: f64 = 0.8;

/// Fewer pixels than this say too little about ranges for headroom to be traded for accuracy.
const FEW_PIXELS: usize = 256;

/// Roomiest first.
const MARGINS: [Margin; 3] = [
    Margin { plain: 4.0, normalised: 2.5, probes: 1.25 },
    Margin { plain: 3.0, normalised: 2.0, probes: 0.5 },
    Margin { plain: 2.5, normalised: 1.75, probes: 0.0625 },
];
/// Mean sizes of integer weights. Small ones make long 32-bit runs, and so fast kernels.
const PRECISIONS: [f64; 5] = [250.0, 500.0, 1000.0, 2000.0, 4000.0];

/// Options are compared on as many samples as take this many multiplications.
const TRIAL_PRODUCTS: usize = 1 << 32;
const MAX_TRIAL_SAMPLES: usize = 1 << 17;
/// A prime, so that the pattern repeats along neither rows nor columns.
const PATCH_TEST_PIXELS: usize = 61;
const PERCEPTRON_TEST_PIXELS: usize = 8;
/// Larger values mark missing pixels, as HEALPix's UNSEEN does.
const LARGEST_INPUT: f32 = 1e30;

/// A finished model.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// The `.sieve` file.
    pub bytes: Vec<u8>,
    /// rms(engine − float) / rms(float) on the calibration samples, or an even spread of them.
    pub relative_rms: f64,
    /// The calibration samples that were left out for holding a missing value.
    pub skipped: usize,
}

/// Why a network cannot become a model.
#[derive(Debug, thiserror::Error)]
pub enum QuantizeError {
    /// The calibration values are no whole number of samples.
    #[error("{values} calibration values do not make whole samples of {sample}")]
    Length {
        /// How many there are.
        values: usize,
        /// How many one sample has.
        sample: usize,
    },
    /// Nothing is left to calibrate on.
    #[error(
        "no calibration sample is free of missing values and other than zero; give typical inputs"
    )]
    NoSamples,
    /// The float network overflows.
    #[error(
        "the float network's output is not finite on the calibration samples; check their unit"
    )]
    NotFinite,
    /// One node is beyond the engine.
    #[error(transparent)]
    Node(#[from] GraphError),
    /// The network is too deep.
    #[error("it needs {0} layers; the limit is {MAX_LAYERS}")]
    Layers(usize),
    /// The engine does not take the result.
    #[error("the engine refuses the quantized network: {0}")]
    Engine(String),
    /// Sixteen bits are too few for it.
    #[error(
        "in 16 bits it differs from the float network by a relative rms of {0:.1e}, over the limit \
         of {MAX_RELATIVE_RMS:.0e}; leave outliers out of the calibration samples, or retrain with \
         normalised inputs, weight decay, or leaky ReLU in place of tanh"
    )]
    Inaccurate(f64),
}

/// Quantizes `graph` for inputs like `calibration`: whole samples in the graph's input layout.
///
/// The model carries `card` as it is.
pub fn quantize(
    graph: &Graph,
    calibration: &[f32],
    card: &str,
) -> Result<Quantized, QuantizeError> {
    quantize_with(graph, calibration, card, false)
}

/// Like [`quantize`], but a network without tanh takes inputs of any size, even where one fixed
/// scale would do for the calibration samples, and be faster.
pub fn quantize_unbounded(
    graph: &Graph,
    calibration: &[f32],
    card: &str,
) -> Result<Quantized, QuantizeError> {
    quantize_with(graph, calibration, card, true)
}

fn quantize_with(
    graph: &Graph,
    calibration: &[f32],
    card: &str,
    unbounded: bool,
) -> Result<Quantized, QuantizeError> {
    let shape = graph.input_shape();
    if !calibration.len().is_multiple_of(shape.values()) {
        return Err(QuantizeError::Length { values: calibration.len(), sample: shape.values() });
    }
    let complete = |sample: &&[f32]| sample.iter().all(|value| value.abs() < LARGEST_INPUT);
    let usable: Vec<f32> =
        calibration.chunks(shape.values()).filter(complete).flatten().copied().collect();
    if usable.iter().all(|&value| value == 0.0) {
        return Err(QuantizeError::NoSamples);
    }
    let samples = graph.input_layout.samples(shape, &usable);
    let graph = &graph.ending_at(graph.output());
    let program = lower::lower(graph);
    file::check_limits(&program)?;

    let trial = Trial::new(graph, card, &program, samples)?;
    let mut best: Option<Candidate> = None;
    let mut refusal = QuantizeError::NoSamples;
    for (mut program, exponent) in entries(graph, program, samples, unbounded) {
        ranges::centre_exit(&mut program)?;
        let ranges = Ranges::measure(&program, entry::tensor(&program, samples).view(), exponent)?;
        match trial.search(program, &ranges) {
            Ok(new)
                if best.as_ref().is_none_or(|old| trial.prefers(new.error, old.error, GOOD)) =>
            {
                best = Some(new)
            }
            Ok(_) => {}
            Err(error) => refusal = error,
        }
        if best.as_ref().is_some_and(|best| trial.within(best.error, GOOD)) {
            break;
        }
    }
    let Candidate { program, integers, exponent, error } = best.ok_or(refusal)?;
    let relative_rms = if error == 0.0 { 0.0 } else { error / trial.rms };
    if relative_rms > MAX_RELATIVE_RMS {
        return Err(QuantizeError::Inaccurate(relative_rms));
    }
    let digest = file::test_digest(&trial.frame.encode(&program, &integers, exponent, 0)?)?;
    let bytes = trial.frame.encode(&program, &integers, exponent, digest)?;
    Ok(Quantized {
        bytes,
        relative_rms,
        skipped: (calibration.len() - usable.len()) / shape.values(),
    })
}

/// The ways into the network, best first, each with whether samples get an exponent.
fn entries(
    graph: &Graph,
    program: Program,
    samples: ArrayView4<f32>,
    unbounded: bool,
) -> Vec<(Program, bool)> {
    let tanh = program.has_tanh();
    if !lower::is_perceptron(graph) {
        return vec![(program, !tanh)];
    }
    let pixels = samples.slice(s![.., .., 0, 0]);
    let centred = entry::centred(&program, pixels);
    let offset = centred.centre.iter().any(|&centre| centre != 0.0);
    let unbounded = unbounded || offset || pixels.nrows() < FEW_PIXELS;
    let exponents: &[bool] = match tanh {
        true => &[false],
        false if unbounded || entry::spans_wide_range(samples) => &[true],
        false => &[false, true],
    };
    let programs = match entry::mixed(&centred, pixels) {
        Some((mixed, true)) => vec![mixed, centred],
        Some((mixed, false)) => vec![centred, mixed],
        None => vec![centred],
    };
    exponents
        .iter()
        .flat_map(|&exponent| programs.iter().map(move |program| (program.clone(), exponent)))
        .collect()
}

struct Candidate {
    program: Program,
    integers: Integers,
    exponent: bool,
    /// The rms of engine − float.
    error: f64,
}

/// The samples on which options are compared, and what the float network makes of them.
struct Trial<'a> {
    frame: Frame<'a>,
    inputs: Vec<f32>,
    expected: Vec<f32>,
    rms: f64,
    /// The rms about each channel's mean, behind which no offset can hide an error.
    variation: f64,
    /// Whether there are [`FEW_PIXELS`], whose mean is no better known than their range.
    few: bool,
}

impl<'a> Trial<'a> {
    fn new(
        graph: &'a Graph,
        card: &'a str,
        program: &Program,
        samples: ArrayView4<f32>,
    ) -> Result<Self, QuantizeError> {
        let samples =
            spread_out(samples, (TRIAL_PRODUCTS / program.products()).clamp(2, MAX_TRIAL_SAMPLES));
        let outputs = reference::forward(graph, samples.view());
        let wide = outputs.mapv(f64::from);
        let rms = wide
            .pow2()
            .mean()
            .filter(|mean| mean.is_finite())
            .ok_or(QuantizeError::NotFinite)?
            .sqrt();
        let variance = wide.axis_iter(Axis(1)).map(|channel| channel.var(0.0)).sum::<f64>()
            / wide.dim().1 as f64;

        let (count, channels, height, width) = samples.dim();
        let wanted = if height * width == 1 { PERCEPTRON_TEST_PIXELS } else { PATCH_TEST_PIXELS };
        let pixels = if height * width == 1 { count } else { height * width };
        let pixel = |at: usize| (at / (height * width), at / width % height, at % width);
        let chosen = (0..wanted.min(pixels)).map(|k| pixel(k * pixels / wanted.min(pixels)));
        let test_pixels = chosen
            .flat_map(|(n, y, x)| (0..channels).map(move |c| [n, c, y, x]))
            .map(|at| samples[at])
            .collect();
        let few = count * height * width < FEW_PIXELS;
        Ok(Self {
            frame: Frame { graph, card, test_pixels },
            inputs: graph.input_layout.flatten(samples.view()),
            expected: graph.output_layout.flatten(outputs.view()),
            rms,
            variation: if few { rms } else { variance.sqrt() },
            few,
        })
    }

    /// The roomiest margin, and then the smallest weights, that are accurate enough.
    fn search(&self, program: Program, ranges: &Ranges) -> Result<Candidate, QuantizeError> {
        let round = |margin, precision| Integers::round(&program, ranges, margin, precision);
        let error = |integers: &Integers| self.error(&program, integers, ranges.exponent);
        let enough = ACTIVATION_SHARE * if self.few { MAX_RELATIVE_RMS } else { GOOD };
        let mut best: Option<(Margin, Integers, f64)> = None;
        let mut refusal = QuantizeError::NoSamples;
        for margin in MARGINS {
            match round(margin, f64::INFINITY) {
                Ok(integers) => {
                    let new = error(&integers)?;
                    if best.as_ref().is_none_or(|old| self.prefers(new, old.2, enough)) {
                        best = Some((margin, integers, new));
                    }
                }
                Err(error) => refusal = error.into(),
            }
            if best.as_ref().is_some_and(|best| self.within(best.2, enough)) {
                break;
            }
        }
        let (margin, mut integers, mut least) = best.ok_or(refusal)?;
        for precision in PRECISIONS {
            let coarse = round(margin, precision)?;
            let new = error(&coarse)?;
            let near_best = new * WORTHWHILE.sqrt() <= least && new <= MAX_RELATIVE_RMS * self.rms;
            if self.within(new, GOOD) || near_best {
                (integers, least) = (coarse, new);
                break;
            }
        }
        Ok(Candidate { program, integers, exponent: ranges.exponent, error: least })
    }

    /// Infinite if a sample is withheld.
    fn error(
        &self,
        program: &Program,
        integers: &Integers,
        exponent: bool,
    ) -> Result<f64, QuantizeError> {
        let outputs = file::run(&self.frame.encode(program, integers, exponent, 0)?, &self.inputs)?;
        let squares = outputs
            .iter()
            .zip(&self.expected)
            .map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2));
        let error = (squares.sum::<f64>() / outputs.len() as f64).sqrt();
        Ok(if error.is_nan() { f64::INFINITY } else { error })
    }

    fn within(&self, error: f64, share: f64) -> bool {
        error <= share * self.variation
    }

    /// Whether a later option earns its place.
    fn prefers(&self, new: f64, old: f64, enough: f64) -> bool {
        let rescues = old > MAX_RELATIVE_RMS * self.rms && new < old;
        self.within(new, enough) || new < WORTHWHILE * old || rescues
    }
}

/// At most `count` samples, evenly spaced.
fn spread_out<T: Clone, D: RemoveAxis>(samples: ArrayView<T, D>, count: usize) -> Array<T, D> {
    let step = samples.len_of(Axis(0)).div_ceil(count).max(1);
    samples
        .slice_axis(Axis(0), Slice::new(0, None, step as isize))
        .as_standard_layout()
        .into_owned()
}
