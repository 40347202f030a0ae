//! A model that has passed every check.

use heapless::Vec;

use crate::format::{Layer, MAX_LAYERS, Network, Op, Shape, Window};
use crate::overflow::Run;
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
}

impl<'a> Model<'a> {
    /// Checks a `.sieve` file, which may lie at any alignment.
    pub fn load(file: &'a [u8]) -> Result<Self, LoadError> {
        let network = Network::decode(file)?;
        let per_pixel = network.entry.shape.pixels() == 1 && network.layers.iter().all(is_dense);
        let runs = check::network(&network, per_pixel)?;
        Ok(Self { network, runs, per_pixel })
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

    /// Whether a sample is one pixel, and every layer dense, a sum or an activation.
    pub fn is_per_pixel(&self) -> bool {
        self.per_pixel
    }

    /// How far the sums of a convolution or dense layer can go in 32 bits.
    pub fn run_of(&self, layer: usize) -> Run {
        self.runs.get(layer).copied().unwrap_or(Run::Whole)
    }
}

fn is_dense(layer: &Layer) -> bool {
    layer.shape.pixels() == 1
        && match &layer.op {
            Op::Conv(conv) => conv.window == Window::POINT,
            Op::Add { .. } | Op::Identity => true,
            Op::MaxPool(_) | Op::Upsample(_) => false,
        }
}

impl Network<'_> {
    /// The shape of a tensor: number 0 is the entry's, and number `i + 1` layer `i`'s.
    pub fn tensor(&self, index: usize) -> Shape {
        self.layers.get(index.wrapping_sub(1)).map_or(self.entry.tensor(), |layer| layer.shape)
    }

    /// The shape of the first source of `layer`; any others have its height and width.
    pub fn source(&self, layer: &Layer) -> Shape {
        self.tensor(layer.sources.first().map_or(0, |&source| source.into()))
    }

    /// The weights in one tap of one filter of `layer`: its sources' channels, each made even.
    pub fn tap_length(&self, layer: &Layer) -> usize {
        layer.sources.iter().map(|&source| self.tensor(source.into()).paired_channels()).sum()
    }
}
