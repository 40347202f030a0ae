//! Networks of a given form with seeded weights, scaled so that values neither die nor overflow.

use engine::format::{
    Activation, Conv, Depthwise, Entry, Exit, Layer, Layout, Op, SelfTest, Shape, Version, Window,
};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::draft::{Draft, conv, floats, halves, rate, window, words};

/// The size of ordinary inputs. The entry brings them to a quarter of the range.
pub const INPUT: f32 = 100.0;

pub fn conv_op(
    window: Window,
    transposed: bool,
    filters: &[i16],
    bias: &[i32],
    shift: u8,
) -> Op<'static> {
    Op::Conv(Conv { transposed, ..conv(window, filters, bias, shift) })
}

/// A square window that divides or multiplies the size by its stride, as Keras's "same" does.
pub fn same(kernel: u16, stride: u16) -> Window {
    window([kernel; 2], [stride; 2], [(kernel - stride) / 2; 2])
}

pub struct Builder {
    pub version: Version,
    pub entry: Entry<'static>,
    /// The largest weight of the layers to come.
    pub weight: i16,
    /// Of the layers to come.
    pub activation: Activation<'static>,
    pub exit_scale: f32,
    pub bypass: bool,
    pub softmax: bool,
    /// Of the convolutions to come.
    pub groups: u16,
    extra: Vec<i32>,
    layers: Vec<Layer<'static>>,
    generator: Xoshiro256PlusPlus,
}

impl Builder {
    pub fn new([height, width, channels]: [u16; 3], layout: Layout) -> Self {
        let shape = Shape { height, width, channels };
        let mut builder = Self {
            entry: Entry { shape, layout, ..Entry::default() },
            version: Version::One,
            softmax: false,
            groups: 1,
            extra: Vec::new(),
            weight: 3000,
            activation: Activation::LeakyRelu(6554),
            exit_scale: 0.01,
            bypass: false,
            layers: Vec::new(),
            generator: Xoshiro256PlusPlus::seed_from_u64(shape.values() as u64),
        };
        builder.entry.scale = floats(&builder.draw(channels.into(), 8192.0 / INPUT));
        builder.entry.offset = floats(&builder.draw(channels.into(), 100.0));
        builder
    }

    /// The same, for version 2.
    pub fn latest(shape: [u16; 3], layout: Layout) -> Self {
        Self { version: Version::Two, ..Self::new(shape, layout) }
    }

    pub fn pixel(channels: u16) -> Self {
        Self::new([1, 1, channels], Layout::ChannelsLast)
    }

    /// Floats between `−size` and `size`.
    pub fn draw(&mut self, count: usize, size: f32) -> Vec<f32> {
        (0..count).map(|_| size * self.generator.random_range(-1.0..1.0)).collect()
    }

    pub fn shape(&self, tensor: u16) -> Shape {
        tensor.checked_sub(1).map_or(self.entry.tensor(), |layer| self.layers[layer as usize].shape)
    }

    /// Adds a layer and returns its tensor's number.
    pub fn push(
        &mut self,
        sources: &[u16],
        [height, width, channels]: [u16; 3],
        op: Op<'static>,
    ) -> u16 {
        let (sources, activation) = (sources.iter().copied().collect(), self.activation);
        self.layers.push(Layer {
            sources,
            shape: Shape { height, width, channels },
            op,
            activation,
        });
        self.layers.len() as u16
    }

    pub fn conv(
        &mut self,
        sources: &[u16],
        window: Window,
        transposed: bool,
        shape: [u16; 3],
    ) -> u16 {
        let taps = usize::from(window.kernel[0] * window.kernel[1]);
        let mut filters = Vec::new();
        for _ in 0..usize::from(shape[2]) * taps {
            for &source in sources {
                for _ in 0..self.shape(source).channels / self.groups {
                    filters.push(self.generator.random_range(-self.weight..=self.weight));
                }
                filters.resize(filters.len().next_multiple_of(2), 0);
            }
        }
        let skipped = if transposed { window.stride[0] * window.stride[1] } else { 1 };
        let terms = (filters.len() / usize::from(shape[2] * skipped)).max(1) as u64;
        let shift = (terms * (self.weight as u64).pow(2) / 2).ilog2() as u8 / 2;
        let bias = self.draw(shape[2].into(), 500.0 * (1 << shift) as f32);
        let bias: Vec<i32> = bias.into_iter().map(|bias| bias as i32).collect();
        let conv = Conv { transposed, groups: self.groups, ..conv(window, &filters, &bias, shift) };
        self.push(sources, shape, Op::Conv(conv))
    }

    pub fn depthwise(&mut self, source: u16, window: Window, [height, width]: [u16; 2]) -> u16 {
        let (channels, mut weights) = (self.shape(source).channels, Vec::new());
        for _ in 0..window.taps() {
            weights.extend(self.draw(channels.into(), 3000.0).into_iter().map(|w| w as i16));
            weights.resize(weights.len().next_multiple_of(2), 0);
        }
        let bias: Vec<_> = self.draw(channels.into(), 2e6).into_iter().map(|b| b as i32).collect();
        let filter = Depthwise { window, weights: halves(&weights), bias: words(&bias), shift: 12 };
        self.push(&[source], [height, width, channels], Op::Depthwise(filter))
    }

    /// Makes the latest layer part of a stream: its width follows from its source and this `extra`.
    pub fn along_time(&mut self, extra: i32) -> u16 {
        let mut layer = self.layers.pop().unwrap();
        let ([up, down], source) = (rate(&layer.op), self.shape(layer.sources[0]));
        layer.shape.width = ((i64::from(source.width) * up + i64::from(extra)) / down) as u16;
        self.layers.push(layer);
        self.extra.push(extra);
        self.layers.len() as u16
    }

    pub fn dense(&mut self, sources: &[u16], channels: u16) -> u16 {
        self.conv(sources, Window::POINT, false, [1, 1, channels])
    }

    pub fn add(&mut self, sources: [u16; 2]) -> u16 {
        let Shape { height, width, channels } = self.shape(sources[0]);
        let pairs = self.draw(2 * usize::from(channels), 32500.0);
        let weights = halves(&pairs.into_iter().map(|weight| weight as i16).collect::<Vec<_>>());
        self.push(&sources, [height, width, channels], Op::Add { weights, shift: 15 })
    }

    /// The model file, self-test included.
    pub fn finish(&mut self) -> Vec<u8> {
        self.draft().sealed()
    }

    /// The network, with an exit and test pixels.
    pub fn draft(&mut self) -> Draft {
        let inputs = usize::from(self.entry.shape.channels);
        let outputs = usize::from(self.shape(self.layers.len() as u16).channels);
        let exit = Exit {
            layout: self.entry.layout,
            scale: floats(&self.draw(outputs, self.exit_scale)),
            offset: floats(&self.draw(outputs, 1.0)),
            bypass: floats(&self.draw(if self.bypass { outputs * inputs } else { 0 }, 1.0)),
            softmax: self.softmax,
        };
        let self_test = SelfTest { pixels: floats(&self.draw(7 * inputs, INPUT)), digest: 0 };
        let (entry, layers, extra) = (self.entry.clone(), self.layers.clone(), self.extra.clone());
        let (version, card) = (self.version, "name = \"conformance\"\n");
        Draft { version, card, entry, layers, exit, self_test, extra }
    }
}
