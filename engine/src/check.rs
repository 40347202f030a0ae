//! The checks that a decoded network must pass to become a model.

use heapless::Vec;

use crate::arithmetic::MAX_EXPONENT;
use crate::format::{Layer, MAX_LAYERS, MAX_VALUES, Network, Passes, Shape, Version};
use crate::overflow::Run;
use crate::{Fault, LoadError};

/// The most `bits` that a coarse pass may ask of an output.
const MAX_BITS: u8 = 14;

pub(crate) fn require(holds: bool, fault: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault) }
}

/// Checks all but a stream's schedule, and fills in each layer's safe run.
pub(crate) fn network(
    network: &Network,
    per_pixel: bool,
    runs: &mut Vec<Run, MAX_LAYERS>,
) -> Result<(), LoadError> {
    // In 64 bits, so that every later product of sizes fits a 32-bit processor's `usize`.
    let values = |shape: Shape| shape.pixels() as u64 * shape.paired_channels() as u64;
    let layers = network.layers.iter().map(|layer| values(layer.shape));
    if values(network.entry.tensor()) + layers.sum::<u64>() > MAX_VALUES {
        return Err(LoadError::TooLarge);
    }
    ends(network, per_pixel).map_err(LoadError::Ends)?;
    runs.clear();
    for (index, each) in network.layers.iter().enumerate() {
        let run = layer(network, index, each).map_err(|fault| LoadError::Layer(index, fault))?;
        runs.push(run).map_err(|_| LoadError::Malformed)?;
    }
    Ok(())
}

fn ends(network: &Network, per_pixel: bool) -> Result<(), Fault> {
    let Network { entry, exit, self_test, layers, extra, .. } = network;
    let (inputs, mixed) = (usize::from(entry.shape.channels), entry.offset.len());
    let outputs = usize::from(layers.last().ok_or(Fault::Sources)?.shape.channels);
    require(entry.shape.pixels() > 0 && inputs > 0, Fault::Shape)?;
    require(per_pixel || (!entry.mix && exit.bypass.is_empty()), Fault::Scaling)?;
    require((1..=u16::MAX.into()).contains(&mixed), Fault::Length)?;
    require(entry.mix || mixed == inputs, Fault::Length)?;
    require(entry.scale.len() == if entry.mix { mixed * inputs } else { inputs }, Fault::Length)?;
    require(entry.clip.is_empty() || entry.clip.len() == 2 * inputs, Fault::Length)?;
    require(exit.scale.len() == outputs && exit.offset.len() == outputs, Fault::Length)?;
    require(exit.bypass.is_empty() || exit.bypass.len() == outputs * inputs, Fault::Length)?;
    require(!self_test.pixels.is_empty(), Fault::Length)?;
    require(self_test.pixels.len().checked_rem(inputs) == Some(0), Fault::Length)?;
    require(extra.is_empty() || extra.len() == layers.len(), Fault::Length)?;
    let floats = [entry.scale, entry.offset, entry.clip, exit.scale, exit.offset, exit.bypass];
    require(floats.iter().all(|array| array.iter().all(f32::is_finite)), Fault::Value)?;
    require((0..inputs).all(|c| entry.clip.at(2 * c) <= entry.clip.at(2 * c + 1)), Fault::Value)?;
    let Passes { first, trusted, bits } = entry.passes;
    let ordered = first <= trusted && u32::from(trusted) <= MAX_EXPONENT;
    require(ordered && bits <= MAX_BITS, Fault::Value)
}

fn layer(network: &Network, index: usize, layer: &Layer) -> Result<Run, Fault> {
    let traits = layer.op.traits();
    let [fewest, most] = traits.sources;
    require((fewest..=most).contains(&layer.sources.len()), Fault::Sources)?;
    require(layer.sources.iter().all(|&source| usize::from(source) <= index), Fault::Sources)?;
    let read = network.layers.iter().any(|reader| reader.sources.contains(&(index as u16)));
    require(read || network.version == Version::One, Fault::Sources)?;
    require(layer.shape.values() > 0, Fault::Shape)?;
    layer.activation.check(layer.shape.channels.into())?;
    let scales = traits.scales && layer.activation.scales();
    require(scales || !network.entry.exponent, Fault::Scaling)?;
    network.site(layer).check()
}
