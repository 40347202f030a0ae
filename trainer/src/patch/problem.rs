//! Patches in the form that training needs.

use std::ops::Range;

use ndarray::{Array2, Array4, ArrayView3, Axis, Slice, Zip, concatenate, s};
use sky::Instrument;
use sky::channels::{Channel, Encoded, Encoder, Encoding, SMOOTHED_MAP};
use sky::simulate::PatchSimulator;

use super::PatchRecipe;
use crate::fit::{Batch, Source, Split};
use crate::graph::{Graph, GraphError};

/// Validation patches are numbered from here, far beyond any training patch.
const FIRST_VALIDATION_PATCH: u64 = 1 << 62;
/// The input values that the quantizer is shown.
const CALIBRATION_VALUES: usize = 1 << 23;

/// A recipe's training and validation patches, as a [`Source`].
pub struct Problem {
    recipe: PatchRecipe,
    instrument: Instrument,
    seed: u64,
    simulator: PatchSimulator,
    /// For maps at their own beams, and for maps smoothed to the target's.
    encoders: [Encoder; 2],
}

impl Problem {
    /// Plans the simulations.
    pub fn new(recipe: &PatchRecipe, instrument: &Instrument, seed: u64) -> sky::Result<Self> {
        let instrument = match &recipe.noise_preset {
            Some(preset) => instrument.clone().with_noise_preset(preset)?,
            None => instrument.clone(),
        };
        let simulator = PatchSimulator::new(&instrument, recipe.geometry(), recipe.ranges.clone())?;
        let encoders = [0.0, recipe.target_beam_arcmin].map(|least: f64| {
            let channel = |band: &sky::Band| Channel {
                ghz: band.ghz,
                fwhm_arcmin: band.fwhm_arcmin.max(least),
            };
            let bands: Vec<Channel> = instrument.bands.iter().map(channel).collect();
            Encoder::new(recipe.network.encoding(), &bands, recipe.target(), recipe.pixel_arcmin)
        });
        Ok(Self { recipe: recipe.clone(), instrument, seed, simulator, encoders })
    }

    /// The graph to train, with its first weights.
    pub fn start(&self) -> Result<Graph, GraphError> {
        self.recipe.network.graph(self.instrument.bands.len(), self.recipe.size, self.seed)
    }

    /// Whether the graph's biases are trained.
    pub fn biases(&self) -> bool {
        self.encoding() == Encoding::MinMax
    }

    /// Text that changes whenever the patches do.
    pub fn identity(&self) -> String {
        let Self { recipe, instrument, seed, .. } = self;
        let facts = (seed, recipe.geometry(), &recipe.ranges, &instrument.bands);
        serde_json::to_string(&facts).expect("a recipe holds only what JSON can express")
    }

    /// Inputs like those of training, one run after another, for the quantizer.
    pub fn calibration(&self) -> Vec<f32> {
        let values = self.encoding().inputs(self.instrument.bands.len()) * self.recipe.size.pow(2);
        let samples = (CALIBRATION_VALUES / values).clamp(4, 128) as u64;
        self.samples(Split::Training, 0..samples).inputs.into_iter().collect()
    }

    fn encoding(&self) -> Encoding {
        self.recipe.network.encoding()
    }

    /// Every run of one patch.
    fn patch(&self, split: Split, number: u64) -> [Array4<f32>; 3] {
        let first = if split == Split::Validation { FIRST_VALIDATION_PATCH } else { 0 };
        let patch = self.simulator.simulate(self.seed, first + number);
        let encoder = &self.encoders[usize::from(patch.parameters.smoothed)];
        let encoded = encoder.encode(patch.maps.view(), patch.weights.view());
        let targets = encoded.targets(patch.truth.view());
        let weights = match self.encoding() {
            Encoding::Combined => relative_weights(&encoded, patch.truth.view()),
            Encoding::MinMax => encoded.coverage,
        };
        let (runs, _, rows, columns) = targets.dim();
        let weights =
            weights.broadcast((runs, 1, rows, columns)).expect("the same size").to_owned();
        [encoded.inputs, targets, weights]
    }
}

impl Source for Problem {
    fn samples(&self, split: Split, numbers: Range<u64>) -> Batch {
        let runs = self.encoding().runs() as u64;
        let patches = numbers.start / runs..numbers.end.div_ceil(runs);
        let skipped = (numbers.start % runs) as usize;
        let wanted = Slice::from(skipped..skipped + numbers.count());
        let patches: Vec<_> = patches.map(|number| self.patch(split, number)).collect();
        let [inputs, targets, weights] = [0, 1, 2].map(|part| {
            let parts: Vec<_> = patches.iter().map(|patch| patch[part].view()).collect();
            concatenate(Axis(0), &parts).expect("equal shapes").slice_axis_move(Axis(0), wanted)
        });
        Batch { inputs, targets, weights: Some(weights) }
    }
}

/// Loss weights under which plain smoothing scores 1 on every patch, faint or bright.
fn relative_weights(encoded: &Encoded, truth: ArrayView3<f32>) -> Array2<f32> {
    let mut squares = 0.0;
    for (stokes, truth) in truth.outer_iter().enumerate() {
        let mut error = truth.to_owned();
        for (scale, weight) in SMOOTHED_MAP.into_iter().enumerate() {
            error.scaled_add(-weight, &encoded.inputs.slice(s![0, 2 * scale + stokes, .., ..]));
        }
        let weighted = Zip::from(&error).and(&encoded.coverage).map_collect(|e, w| w * e * e);
        squares += weighted.sum();
    }
    let factor = if squares > 0.0 { truth.len() as f32 / squares } else { 0.0 };
    &encoded.coverage * factor
}
