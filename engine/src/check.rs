//! The checks that a decoded network must pass to become a model.

use heapless::Vec;

use crate::format::{
    Activation, Conv, Layer, MAX_KERNEL, MAX_LAYERS, MAX_SHIFT, MAX_STRIDE, MAX_VALUES, Network,
    Numbers, Op, Shape, Window,
};
use crate::overflow::{self, Run};
use crate::{Fault, LoadError};

/// With the rounding half of any shift, this keeps a sum of two tensors within 32 bits.
const MAX_ADD_WEIGHTS: u32 = 65000;

fn require(holds: bool, fault: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault) }
}

/// Checks everything, and returns each layer's safe run.
pub(crate) fn network(
    network: &Network,
    per_pixel: bool,
) -> Result<Vec<Run, MAX_LAYERS>, LoadError> {
    // In 64 bits, so that every later product of sizes fits a 32-bit processor's `usize`.
    let values = |shape: Shape| shape.pixels() as u64 * shape.paired_channels() as u64;
    let tensors = (0..=network.layers.len()).map(|index| values(network.tensor(index)));
    if tensors.sum::<u64>() > MAX_VALUES {
        return Err(LoadError::TooLarge);
    }
    ends(network, per_pixel).map_err(LoadError::Ends)?;
    let mut runs = Vec::new();
    for (index, each) in network.layers.iter().enumerate() {
        let run = layer(network, index, each).map_err(|fault| LoadError::Layer(index, fault))?;
        runs.push(run).map_err(|_| LoadError::Malformed)?;
    }
    Ok(runs)
}

fn ends(network: &Network, per_pixel: bool) -> Result<(), Fault> {
    let Network { entry, exit, self_test, layers, .. } = network;
    let (inputs, mixed) = (usize::from(entry.shape.channels), entry.offset.len());
    let outputs = usize::from(layers.last().ok_or(Fault::Sources)?.shape.channels);
    require(entry.shape.pixels() > 0 && inputs > 0, Fault::Shape)?;
    require(per_pixel || (!entry.mix && exit.bypass.is_empty()), Fault::Scaling)?;
    require((1..=u16::MAX.into()).contains(&mixed), Fault::Length)?;
    require(entry.mix || mixed == inputs, Fault::Length)?;
    require(entry.scale.len() == if entry.mix { mixed * inputs } else { inputs }, Fault::Length)?;
    require(exit.scale.len() == outputs && exit.offset.len() == outputs, Fault::Length)?;
    require(exit.bypass.is_empty() || exit.bypass.len() == outputs * inputs, Fault::Length)?;
    require(!self_test.pixels.is_empty(), Fault::Length)?;
    require(self_test.pixels.len().checked_rem(inputs) == Some(0), Fault::Length)?;
    let floats = [entry.scale, entry.offset, exit.scale, exit.offset, exit.bypass];
    require(floats.iter().all(|array| array.iter().all(f32::is_finite)), Fault::Value)
}

fn layer(network: &Network, index: usize, layer: &Layer) -> Result<Run, Fault> {
    let counts = match layer.op {
        Op::Conv(_) => 1..=usize::MAX,
        Op::Add { .. } => 2..=2,
        _ => 1..=1,
    };
    require(counts.contains(&layer.sources.len()), Fault::Sources)?;
    require(layer.sources.iter().all(|&source| usize::from(source) <= index), Fault::Sources)?;
    let (shape, source) = (layer.shape, network.source(layer));
    let mut sources = layer.sources.iter().map(|&source| network.tensor(source.into()));
    require(shape.values() > 0, Fault::Shape)?;
    require(sources.clone().all(|each| size(each) == size(source)), Fault::Shape)?;
    match layer.activation {
        Activation::Linear => {}
        Activation::LeakyRelu(slope) => require(slope >= 0, Fault::Value)?,
        Activation::Tanh => require(!network.entry.exponent, Fault::Scaling)?,
    }
    match &layer.op {
        Op::Conv(each) => return conv(network, layer, each),
        Op::Add { weights, shift } => {
            require(sources.all(|each| each == shape), Fault::Shape)?;
            add(*weights, *shift, shape.channels.into())?;
        }
        Op::Identity => require(shape == source, Fault::Shape)?,
        Op::MaxPool(each) => {
            window(each)?;
            require(shape.channels == source.channels, Fault::Shape)?;
            for ((axis, outputs), size) in
                each.axes(false).iter().zip(size(shape)).zip(size(source))
            {
                let covered = |output: u16| !axis.sources(output.into(), size).is_empty();
                require(covered(0) && covered(outputs - 1), Fault::Window)?;
            }
        }
        Op::Upsample([down, across]) => {
            let grown = [source.height.checked_mul(*down), source.width.checked_mul(*across)];
            require(grown == size(shape).map(Some), Fault::Shape)?;
            require(shape.channels == source.channels, Fault::Shape)?;
        }
    }
    Ok(Run::Whole)
}

fn size(shape: Shape) -> [u16; 2] {
    [shape.height, shape.width]
}

fn window(window: &Window) -> Result<(), Fault> {
    require(window.kernel.iter().all(|taps| (1..=MAX_KERNEL).contains(taps)), Fault::Window)?;
    require(window.stride.iter().all(|step| (1..=MAX_STRIDE).contains(step)), Fault::Window)
}

fn add(weights: Numbers<i16>, shift: u8, channels: usize) -> Result<(), Fault> {
    require(weights.len() == 2 * channels, Fault::Length)?;
    let size = |channel| weights.row(channel, 2).iter().map(|w| u32::from(w.unsigned_abs())).sum();
    let fits = (0..channels).map(size).all(|size: u32| size <= MAX_ADD_WEIGHTS);
    require(fits && shift <= MAX_SHIFT, Fault::Overflow)
}

fn conv(network: &Network, layer: &Layer, conv: &Conv) -> Result<Run, Fault> {
    window(&conv.window)?;
    let (filters, tap) = (usize::from(layer.shape.channels), network.tap_length(layer));
    let taps = usize::from(conv.window.kernel[0]) * usize::from(conv.window.kernel[1]);
    let weights = filters as u64 * taps as u64 * tap as u64;
    require(conv.weights.len() as u64 == weights && conv.bias.len() == filters, Fault::Length)?;
    let mut end = 0;
    for source in layer.sources.iter().map(|&source| network.tensor(source.into())) {
        end += source.paired_channels();
        if source.channels % 2 == 1 {
            let mut padding = (0..filters * taps).map(|each| conv.weights.at(each * tap + end - 1));
            require(padding.all(|weight| weight == 0), Fault::Value)?;
        }
    }
    require(conv.shift <= MAX_SHIFT, Fault::Overflow)?;
    overflow::prove(conv, taps * tap).ok_or(Fault::Overflow)
}
