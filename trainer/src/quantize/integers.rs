//! Rounds a program's weights, given the real value of one step in each channel.

use engine::arithmetic::{LIMIT, TANH_INPUT_ONE, TANH_OUTPUT_ONE};
use engine::format::{Activation, MAX_SHIFT};
use ndarray::{Array1, Array2, Axis, s};

use super::program::{Filter, Program, Stage, StageOp};
use super::ranges::Ranges;
use crate::graph::GraphError;

/// Two such weights, the pair that kernels multiply at once, fit any 32-bit run.
const MAX_WEIGHT: f64 = 32000.0;

/// How far beyond the measured [`Ranges`] the integers reach.
#[derive(Clone, Copy, Debug)]
pub(super) struct Margin {
    /// For the calibration samples, without an exponent.
    pub plain: f64,
    /// With one, brightness needs no room, but unseen patterns still do.
    pub normalised: f64,
    /// For the probes.
    pub probes: f64,
}

pub(super) struct Integers {
    /// The real value of one step, for each channel of each tensor.
    pub steps: Vec<Array1<f64>>,
    pub stages: Vec<Rounded>,
}

#[derive(PartialEq)]
pub(super) enum Rounded {
    Conv {
        weights: Vec<i16>,
        bias: Vec<i32>,
        shift: u8,
    },
    Add {
        weights: Vec<i16>,
        shift: u8,
    },
    /// A stage without weights, or one whose weights only change the size of a step.
    Unweighted,
}

impl Integers {
    /// `precision` is the least mean size of a layer's integer weights.
    pub fn round(
        program: &Program,
        ranges: &Ranges,
        margin: Margin,
        precision: f64,
    ) -> Result<Self, GraphError> {
        let (entry, headroom) =
            if ranges.exponent { (1.0, margin.normalised) } else { (margin.plain, margin.plain) };
        let mut all =
            Self { steps: vec![&ranges.level * (entry / f64::from(LIMIT))], stages: Vec::new() };
        for (index, stage) in program.stages.iter().enumerate() {
            let (seen, probed) = (&ranges.seen[index], &ranges.probed[index]);
            let range = seen
                .iter()
                .zip(probed)
                .map(|(seen, probed)| (seen * headroom).max(probed * margin.probes));
            let (rounded, step) = all
                .stage(program, stage, range.collect(), precision)
                .ok_or_else(|| GraphError {
                    node: stage.name.clone(),
                    cause: "its weights or biases are too large for the range of its input"
                        .to_owned(),
                })?;
            all.stages.push(rounded);
            all.steps.push(step);
        }
        Ok(all)
    }

    fn stage(
        &self,
        program: &Program,
        stage: &Stage,
        range: Array1<f64>,
        precision: f64,
    ) -> Option<(Rounded, Array1<f64>)> {
        let sources: Vec<&Array1<f64>> =
            stage.sources.iter().map(|&source| &self.steps[source]).collect();
        let StageOp::Filter(filter) = &stage.op else {
            return Some((Rounded::Unweighted, sources[0].clone()));
        };
        let tanh = stage.activation == Activation::Tanh;
        let diagonals = program.point_filter(stage).and_then(|filter| diagonals(filter, &sources));
        if let Some(diagonals) = &diagonals
            && sources.len() == 1
            && !tanh
            && diagonals.iter().all(|&factor| factor > 0.0)
        {
            return Some((Rounded::Unweighted, diagonals.column(0).to_owned()));
        }

        let sum = diagonals.filter(|_| sources.len() == 2);
        let is_sum = sum.is_some();
        let mut weights = sum.unwrap_or_else(|| paired(filter, &sources));
        let step = if tanh {
            Array1::from_elem(range.len(), 1.0 / f64::from(TANH_INPUT_ONE))
        } else {
            // No step is so fine that the rounding of the sources alone could fill the range.
            let noise =
                weights.map_axis(Axis(1), |row| row.fold(0.0, |sum, w| sum + w * w).sqrt() / 64.0);
            let step =
                range.iter().zip(noise).map(|(range, noise)| (range / f64::from(LIMIT)).max(noise));
            step.map(|step| step.max(1e-30)).collect()
        };
        weights /= &step.view().insert_axis(Axis(1));
        let bias = &filter.bias / &step;
        let shift = shift(&weights, &bias, if is_sum { f64::INFINITY } else { precision })?;
        let unit = f64::from(1 << shift);
        let weights = weights.iter().map(|weight| (weight * unit).round() as i16).collect();
        let rounded = match is_sum {
            true => Rounded::Add { weights, shift },
            false => Rounded::Conv {
                weights,
                bias: bias.iter().map(|bias| (bias * unit).round() as i32).collect(),
                shift,
            },
        };
        let after_tanh = || Array1::from_elem(range.len(), 1.0 / f64::from(TANH_OUTPUT_ONE));
        Some((rounded, if tanh { after_tanh() } else { step }))
    }
}

/// What a step of each source adds to each `[channel, source]`, if the filter does nothing else.
fn diagonals(filter: &Filter, sources: &[&Array1<f64>]) -> Option<Array2<f64>> {
    let channels = filter.bias.len();
    let weights = filter.weights.slice(s![.., .., 0, 0]);
    let diagonal = sources.iter().all(|steps| steps.len() == channels)
        && filter.bias.iter().all(|&bias| bias == 0.0)
        && weights
            .indexed_iter()
            .all(|((to, from), &weight)| weight == 0.0 || to == from % channels);
    let factor =
        |(c, source): (usize, usize)| weights[[c, source * channels + c]] * sources[source][c];
    diagonal.then(|| Array2::from_shape_fn((channels, sources.len()), factor))
}

/// What a step of each input adds to each output, in the engine's order and padded to pairs.
fn paired(filter: &Filter, sources: &[&Array1<f64>]) -> Array2<f64> {
    let mut columns = Vec::new();
    let mut channels = 0..;
    for steps in sources {
        columns.extend(steps.iter().copied().zip(channels.by_ref()));
        columns.resize(columns.len().next_multiple_of(2), (0.0, 0));
    }
    let (outputs, _, rows, across) = filter.weights.dim();
    let mut weights = Array2::zeros((outputs, rows * across * columns.len()));
    for (mut paired, filter) in weights.outer_iter_mut().zip(filter.weights.outer_iter()) {
        for (tap, mut paired) in paired.axis_chunks_iter_mut(Axis(0), columns.len()).enumerate() {
            let given = filter.slice(s![.., tap / across, tap % across]);
            paired
                .iter_mut()
                .zip(&columns)
                .for_each(|(weight, &(step, c))| *weight = given[c] * step);
        }
    }
    weights
}

/// The largest shift at which a filter's whole sum fits in 32 bits, since up to there precision is
/// free; or, if that is too coarse, the least that gives the weights a mean size of `precision`.
fn shift(weights: &Array2<f64>, bias: &Array1<f64>, precision: f64) -> Option<u8> {
    let largest = |values: &mut dyn Iterator<Item = f64>| values.map(f64::abs).fold(0.0, f64::max);
    let sizes = weights.map_axis(Axis(1), |row| row.fold(0.0, |sum, weight| sum + weight.abs()));
    let mean = sizes.sum() / weights.iter().filter(|&&weight| weight != 0.0).count().max(1) as f64;
    let bound =
        largest(&mut sizes.iter().zip(bias).map(|(size, bias)| size * 32768.0 + bias.abs() + 0.5));
    let (weight, bias) =
        (largest(&mut weights.iter().copied()), largest(&mut bias.iter().copied()));
    // Rounding adds a quarter to each weight at worst on average.
    let room = f64::from(i32::MAX) - 32768.0 * (2.0 + weights.ncols() as f64 / 4.0);

    let unit = |shift: u8| f64::from(1 << shift);
    let finest = (0..=MAX_SHIFT).rfind(|&shift| {
        weight * unit(shift) <= MAX_WEIGHT && bias * unit(shift) < f64::from(i32::MAX)
    })?;
    let whole = (0..=finest).rfind(|&shift| bound * unit(shift) <= room).unwrap_or(0);
    Some((whole..finest).find(|&shift| mean * unit(shift) >= precision).unwrap_or(finest))
}
