//! A model that has passed every check.

use heapless::Vec;

use crate::format::{Layer, MAX_LAYERS, Network, Shape};
use crate::overflow::Run;
use crate::timestream::Schedule;
use crate::{LoadError, check};

/// A checked network that borrows its weights.
///
/// Holding one proves that the checksum held, that every index, shape and array length agrees, and
/// that no input can overflow a sum. It does not prove that the network is any good.
#[derive(Clone, Debug)]
pub struct Model<'a> {
    network: Network<'a>,
    runs: Vec<Run, MAX_LAYERS>,
    per_pixel: bool,
    /// Only a stream's means anything.
    schedule: Schedule,
}

/// Room for a [`Model`], which is loaded in place. Each move of a model copies its table of layers,
/// and a small stack has no room for that.
#[derive(Clone, Debug)]
pub struct ModelSlot<'a>(Model<'a>);

impl Default for ModelSlot<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self(Model {
            network: Network::default(),
            runs: Vec::new(),
            per_pixel: false,
            schedule: Schedule::EMPTY,
        })
    }
}

impl<'a> ModelSlot<'a> {
    /// As [`Model::load`]. It replaces any model that was here.
    pub fn load(&mut self, file: &'a [u8]) -> Result<&Model<'a>, LoadError> {
        let Model { network, runs, per_pixel, schedule } = &mut self.0;
        network.read(file)?;
        let dense = |layer: &Layer| layer.shape.pixels() == 1 && layer.op.is_dense();
        let one_place = network.entry.shape.pixels() == 1 && network.extra.is_empty();
        *per_pixel = one_place && network.layers.iter().all(dense);
        check::network(network, *per_pixel, runs)?;
        if !network.extra.is_empty() {
            schedule.plan(network)?;
        }
        Ok(&self.0)
    }
}

impl<'a> Model<'a> {
    /// Checks a `.sieve` file, which may lie at any alignment.
    pub fn load(file: &'a [u8]) -> Result<Self, LoadError> {
        let mut slot = ModelSlot::default();
        slot.load(file)?;
        Ok(slot.0)
    }

    /// What the file holds.
    pub fn network(&self) -> &Network<'a> {
        &self.network
    }

    /// The shape of one input sample.
    pub fn input(&self) -> Shape {
        self.network.entry.shape
    }

    /// The shape of one output sample.
    pub fn output(&self) -> Shape {
        self.network.tensor(self.network.layers.len())
    }

    /// Whether a sample is one pixel, and every layer dense, a sum, a product or an activation.
    pub fn is_per_pixel(&self) -> bool {
        self.per_pixel
    }

    /// Whether it runs along time, on a signal of any length: see [`Timestream`](crate::Timestream).
    /// Its input and output shapes are then those for one nominal length.
    pub fn is_stream(&self) -> bool {
        !self.network.extra.is_empty()
    }

    pub(crate) fn schedule(&self) -> Option<&Schedule> {
        self.is_stream().then_some(&self.schedule)
    }

    /// How far the sums of a convolution or dense layer can go in 32 bits.
    pub fn run_of(&self, layer: usize) -> Run {
        self.runs.get(layer).copied().unwrap_or(Run::Whole)
    }
}

impl Network<'_> {
    /// The shape of a tensor: number 0 is the entry's, and number `i + 1` layer `i`'s.
    #[cfg_attr(not(vector), inline(never))]
    pub fn tensor(&self, index: usize) -> Shape {
        self.layers.get(index.wrapping_sub(1)).map_or(self.entry.tensor(), |layer| layer.shape)
    }

    /// The shape of the first source of `layer`.
    pub fn source(&self, layer: &Layer) -> Shape {
        self.tensor(layer.sources.first().map_or(0, |&source| source.into()))
    }

    /// The weights in one tap of an ungrouped filter of `layer`: its sources' channels, each made even.
    pub fn tap_length(&self, layer: &Layer) -> usize {
        layer.sources.iter().map(|&source| self.tensor(source.into()).paired_channels()).sum()
    }
}
