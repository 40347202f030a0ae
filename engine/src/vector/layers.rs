//! The filters of a patch model or a stream: how each is computed, and where its weights are packed.

use super::filters::{Filter, Method};
use super::simd::Simd;
use crate::format::{Activation, MAX_LAYERS, Network, Op};

#[derive(Clone, Debug)]
pub(super) struct Layers {
    /// For each filter, its method and its first packed word.
    filters: [(Method, usize); MAX_LAYERS],
    pub words: usize,
    /// The values of scratch memory that any filter needs.
    pub scratch: usize,
}

/// The values from one place to the next, as layer `index` writes them. Nothing reads the last
/// tensor of a patch in pairs, so a convolution spends no lanes on making it even.
pub(super) fn pitch(network: &Network, index: usize) -> usize {
    let layer = &network.layers[index];
    let last = index + 1 == network.layers.len() && network.extra.is_empty();
    if last && matches!(layer.op, Op::Conv(_)) && !matches!(layer.activation, Activation::Prelu(_))
    {
        layer.shape.channels.into()
    } else {
        layer.shape.paired_channels()
    }
}

/// Layer `index`, if it is a filter.
pub(super) fn filter<'a>(network: &'a Network, index: usize) -> Option<Filter<'a>> {
    Filter::of(network, index, pitch(network, index))
}

impl Layers {
    pub fn new<S: Simd>(network: &Network) -> Self {
        let mut layers = Self { filters: [Default::default(); MAX_LAYERS], words: 0, scratch: 0 };
        for index in 0..network.layers.len() {
            if let Some(filter) = filter(network, index) {
                let method = filter.method::<S>();
                layers.filters[index] = (method, layers.words);
                layers.words += filter.words::<S>(method);
                layers.scratch = layers.scratch.max(filter.scratch::<S>(method));
            }
        }
        layers
    }

    pub fn pack<S: Simd>(&self, simd: S, network: &Network, packed: &mut [i32]) {
        for (index, &(method, start)) in self.filters.iter().enumerate().take(network.layers.len())
        {
            if let Some(filter) = filter(network, index) {
                filter.pack(simd, method, &mut packed[start..]);
            }
        }
    }

    /// The method of layer `index` and its part of `packed`, as [`Filter::run`] takes them.
    pub fn prepared<'p>(&self, index: usize, packed: &'p [i32]) -> (Method, &'p [i32]) {
        let (method, start) = self.filters[index];
        (method, &packed[start..])
    }
}

/// Whether a filter should apply this activation as it stores its results.
///
/// A table is a pass of its own. And withheld places would mostly overflow, after which only the
/// unactivated results can tell which places did.
pub(super) fn fuses(activation: Activation, marked: bool) -> bool {
    !matches!(activation, Activation::Table(_)) && (!marked || activation.saturates())
}
