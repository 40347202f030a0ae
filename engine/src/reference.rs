//! The specification as code: one value at a time, with 64-bit sums. Other kernels are tested
//! against it.

use crate::arithmetic::{in_range, rescale, shrink};
use crate::batch::Batch;
use crate::format::{Conv, Entry, Layer, Network, Op, Shape};
use crate::plan::{Plan, Sources, aligned, padded};

/// One sample's tensor, as [`Engine::trace`](crate::Engine::trace) shows it.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// Number 0 is the entry's, and number `i + 1` layer `i`'s.
    pub index: usize,
    /// Its size.
    pub shape: Shape,
    /// `[row][column][channel]`.
    pub values: &'a [i16],
    /// Whether every value so far was in range. If not, the values mean nothing.
    pub in_range: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    plan: Plan,
}

impl Reference {
    pub fn new(network: &Network) -> Self {
        Self { plan: Plan::new(network, |tensor| network.tensor(tensor).values()) }
    }

    pub fn arena_bytes(&self) -> usize {
        padded::<i16>(self.plan.length, align_of::<i16>())
    }

    /// Runs the batch, shows every tensor to `watch`, and counts the missing samples.
    pub fn run(
        &self,
        network: &Network,
        batch: &mut Batch,
        arena: &mut [u8],
        watch: &mut dyn FnMut(Tensor),
    ) -> usize {
        let arena = aligned(arena, align_of::<i16>());
        let mut missing = 0;
        for sample in 0..batch.samples {
            if !self.sample(network, batch, sample, arena, watch) {
                batch.withhold(sample);
                missing += 1;
            }
        }
        missing
    }

    fn sample(
        &self,
        network: &Network,
        batch: &mut Batch,
        sample: usize,
        arena: &mut [i16],
        watch: &mut dyn FnMut(Tensor),
    ) -> bool {
        let Network { entry, exit, layers, .. } = network;
        let exponent = entry.exponent_of(|pixel, channel| batch.get(sample, pixel, channel));
        let mut good = true;
        for index in 0..=layers.len() {
            let shape = network.tensor(index);
            let (sources, values) = self.plan.split(arena, index, 1);
            for (slot, (pixel, channel)) in values.iter_mut().zip(positions(shape)) {
                let (value, fits) = match layers.get(index.wrapping_sub(1)) {
                    None => {
                        let scaled = entry.scaled(channel, |c| batch.get(sample, pixel, c));
                        let value = Entry::quantize(scaled, exponent);
                        (value as i16, in_range(value))
                    }
                    Some(layer) => {
                        let operator = Operator { network, layer, sources: &sources, exponent };
                        let width = usize::from(shape.width);
                        layer.activation.apply(operator.at(pixel / width, pixel % width, channel))
                    }
                };
                *slot = value;
                good &= fits;
            }
            watch(Tensor { index, shape, values, in_range: good });
        }
        let last = &arena[self.plan.place(layers.len())];
        for (&value, (pixel, channel)) in last.iter().zip(positions(network.tensor(layers.len()))) {
            let scaled = exit.scaled(channel, value, exponent);
            let inputs = entry.shape.channels.into();
            let output = exit.bypassed(channel, scaled, inputs, |c| batch.get(sample, pixel, c));
            batch.set(sample, pixel, channel, output);
            good &= output.is_finite();
        }
        good
    }
}

/// Every `(pixel, channel)`, channels last.
fn positions(shape: Shape) -> impl Iterator<Item = (usize, usize)> {
    (0..shape.pixels()).flat_map(move |pixel| (0..shape.channels.into()).map(move |c| (pixel, c)))
}

/// One layer's operator, with its sources at hand.
struct Operator<'a> {
    network: &'a Network<'a>,
    layer: &'a Layer<'a>,
    sources: &'a Sources<'a, i16>,
    exponent: u32,
}

impl Operator<'_> {
    /// The channels of one pixel of the layer's source number `source`.
    fn pixel(&self, source: usize, row: usize, column: usize) -> &[i16] {
        let tensor = self.layer.sources[source];
        let shape = self.network.tensor(tensor.into());
        let channels = usize::from(shape.channels);
        &self.sources.get(tensor)[(row * usize::from(shape.width) + column) * channels..]
            [..channels]
    }

    /// The result at one place, before the activation.
    fn at(&self, row: usize, column: usize, channel: usize) -> i32 {
        let value = |source, row, column| self.pixel(source, row, column)[channel];
        match &self.layer.op {
            Op::Conv(conv) => rescale(self.sum(conv, row, column, channel), conv.shift),
            Op::Add { weights, shift } => {
                let term = |source| {
                    i64::from(weights.at(2 * channel + source))
                        * i64::from(value(source, row, column))
                };
                rescale(term(0) + term(1), *shift)
            }
            Op::Identity => value(0, row, column).into(),
            Op::MaxPool(window) => {
                let (size, [down, across]) = (self.network.source(self.layer), window.axes(false));
                let mut largest = i16::MIN;
                for y in down.sources(row, size.height) {
                    for x in across.sources(column, size.width) {
                        largest = largest.max(value(0, y, x));
                    }
                }
                largest.into()
            }
            Op::Upsample([down, across]) => {
                value(0, row / usize::from(*down), column / usize::from(*across)).into()
            }
        }
    }

    fn sum(&self, conv: &Conv, row: usize, column: usize, channel: usize) -> i64 {
        let (size, [down, across]) = (self.network.source(self.layer), conv.axes());
        let tap_length = self.network.tap_length(self.layer);
        let mut sum = i64::from(shrink(conv.bias.at(channel), self.exponent));
        for y in down.sources(row, size.height) {
            let tap_row = channel * down.kernel as usize + down.tap(row, y as i32);
            for x in across.sources(column, size.width) {
                let tap = tap_row * across.kernel as usize + across.tap(column, x as i32);
                let mut first = tap * tap_length;
                for source in 0..self.layer.sources.len() {
                    let values = self.pixel(source, y, x);
                    for (index, &value) in values.iter().enumerate() {
                        sum += i64::from(conv.weights.at(first + index)) * i64::from(value);
                    }
                    first += values.len().next_multiple_of(2);
                }
            }
        }
        sum
    }
}
