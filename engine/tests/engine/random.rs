//! Seeded random models and inputs, covering every operator and option.

use std::mem::take;
use std::ops::Range;

use engine::arithmetic::UNSEEN;
use engine::format::*;

use crate::draft::{Draft, conv, floats, halves, rate, shape, window, words};

const LAYOUTS: [Layout; 2] = [Layout::ChannelsFirst, Layout::ChannelsLast];
const BORDERS: [Border; 4] = [Border::Zero, Border::Edge, Border::Reflect, Border::Wrap];
/// Beside ordinary inputs of size 1.
pub const GLITCHES: [f32; 11] =
    [f32::NAN, f32::NEG_INFINITY, UNSEEN, f32::MAX, 1e-42, 0.0, 3.0, -40.0, 700.0, 1e5, -1e12];

/// What a sample of a model is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pixels,
    Patch,
    Stream,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Pixels, Self::Patch, Self::Stream];
}

/// SplitMix64: the same cases on every platform and with every release of every crate.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// From `low` to `high`, both included.
    pub fn int(&mut self, low: i32, high: i32) -> i32 {
        (i64::from(low) + (self.next() % (u64::from(high.abs_diff(low)) + 1)) as i64) as i32
    }

    pub fn size(&mut self, low: u16, high: u16) -> u16 {
        self.int(low.into(), high.into()) as u16
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.next() % choices.len() as u64) as usize]
    }

    pub fn one_in(&mut self, n: u64) -> bool {
        self.next().is_multiple_of(n)
    }

    pub fn floats(&mut self, count: usize, size: f32) -> Vec<f32> {
        (0..count).map(|_| self.int(-(1 << 23), 1 << 23) as f32 / 8_388_608.0 * size).collect()
    }

    fn channels(&mut self) -> u16 {
        let most = self.pick(&[2, 5, 9, 20, 40]);
        if self.one_in(5) { self.pick(&[8, 16, 32]) } else { self.size(1, most) }
    }

    /// A model of this kind. One in five that is no stream has version 1.
    pub fn model(&mut self, kind: Kind) -> Draft {
        let side = self.pick(&[3, 9, 21]);
        let size = match kind {
            Kind::Pixels => [1, 1],
            Kind::Patch => [self.size(1, side), self.size(1, side)],
            Kind::Stream => [1, self.size(side, 4 * side)],
        };
        let (old, channels) = (kind != Kind::Stream && self.one_in(5), self.channels());
        let mut maker = Maker::new(self, kind, shape(size[0], size[1], channels), old);
        for _ in 0..maker.random.size(1, 5) {
            maker.any_layer();
        }
        maker.finish()
    }

    /// A model that reaches one of the format's limits, chosen by `number`.
    pub fn extreme(&mut self, number: u64) -> Draft {
        const MOST: u16 = u16::MAX;
        let along = |axis: usize, long: u16, short: u16| {
            if axis == 0 { [long, short] } else { [short, long] }
        };
        let axis = self.size(0, 1).into();
        let line = |length, channels| {
            shape(along(axis, length, 1)[0], along(axis, length, 1)[1], channels)
        };
        let sliding = |kernel, stride, pad| {
            window(along(axis, kernel, 1), along(axis, stride, 1), along(axis, pad, 0))
        };
        let (kind, input) = match number % 12 {
            0 => (Kind::Pixels, Shape::pixel(3)),
            1 => (Kind::Pixels, Shape::pixel(MOST)),
            2 => (Kind::Stream, shape(1, 300, 2)),
            3 => (Kind::Patch, line(4096, 1)),
            4..=6 => (Kind::Patch, line(600, 3)),
            _ => (Kind::Patch, line(MOST, 1)),
        };
        let mut maker = Maker::new(self, kind, input, false);
        let filter = |maker: &mut Maker, window, transposed, shape| {
            let op = maker.filter(&[input], window, transposed, 1, shape);
            maker.push(&[0], shape, op, 0);
        };
        match number % 12 {
            0 => (0..MAX_LAYERS)
                .for_each(|_| maker.push(&[maker.last()], maker.shape(), Op::Identity, 0)),
            1 => {
                let (from, to) = (maker.shape(), Shape::pixel(2));
                let op = maker.filter(&[from], Window::POINT, false, 1, to);
                maker.push(&[0], to, op, 0);
            }
            2 => {
                let window = Window { dilation: [1, 8191], ..window([1, 3], [1, 1], [0, 16382]) };
                filter(&mut maker, window, false, input);
            }
            // Offsets into the source pass 2³¹ here, if they are counted in values.
            3 => filter(&mut maker, sliding(1, MAX_STRIDE, 0), false, line(32769, 1)),
            4 => filter(&mut maker, sliding(MAX_KERNEL, MAX_STRIDE, 255), false, line(14, 5)),
            5 => filter(&mut maker, sliding(MAX_KERNEL, MAX_STRIDE, 300), true, line(38400, 1)),
            6 => filter(&mut maker, sliding(3, 1, MOST), false, line(MOST, 1)),
            7 => filter(&mut maker, sliding(MOST, 1, 0), false, line(1, 3)),
            8 => {
                let window = Window { dilation: along(axis, 32767, 1), ..sliding(2, 1, 9) };
                filter(&mut maker, window, false, line(32800, 2));
            }
            9 => {
                let op = Op::AveragePool {
                    window: sliding(MOST, 1, 0),
                    gain: maker.random.pick(&[0, MAX_GAIN]),
                };
                maker.push(&[0], line(1, 1), op, 0);
            }
            10 => {
                let (step, divisor) = (maker.random.pick(&[MAX_DIVISOR, 1 << 14]), MAX_DIVISOR - 1);
                let grid = Grid { step, start: maker.random.pick(&[-(1 << 30), -77]), divisor };
                maker.push(&[0], line(8192, 1), Op::Resize { grids: [grid; 2], linear: true }, 0);
            }
            _ => {
                let (before, border) =
                    (maker.random.pick(&[i16::MIN, i16::MAX]), maker.random.pick(&BORDERS));
                maker.push(&[0], input, Op::Pad { before: [before; 2], border }, 0);
            }
        }
        maker.finish()
    }

    /// Samples that are faint, full-scale or far too bright, some with glitches or missing values.
    pub fn input(&mut self, draft: &Draft, samples: usize) -> Vec<f32> {
        let (entry, mut input) = (&draft.entry, vec![]);
        for _ in 0..samples {
            let size = self.pick(&[1e-3, 0.1, 0.3, 0.5, 1.0, 1.0, 1.0, 1.05, 3e4]);
            let size = if size > 1.0 && !entry.exponent && self.one_in(2) { 0.7 } else { size };
            let mut sample = self.floats(entry.shape.values(), size);
            if self.one_in(5) && !entry.mix {
                for (index, value) in sample.iter_mut().enumerate() {
                    let channel = match entry.layout {
                        Layout::ChannelsFirst => index / entry.shape.pixels(),
                        Layout::ChannelsLast => index % usize::from(entry.shape.channels),
                    };
                    *value = (32760.0 - entry.offset.at(channel)) / entry.scale.at(channel);
                }
            }
            let rarely = if entry.shape.pixels() == 1 { 10 } else { 4 };
            for _ in 0..if self.one_in(rarely) { self.size(1, 4) } else { 0 } {
                let index = self.int(0, sample.len() as i32 - 1) as usize;
                sample[index] = self.pick(&GLITCHES);
            }
            input.extend(sample);
        }
        input
    }
}

/// A random model in the making.
struct Maker<'a> {
    random: &'a mut Random,
    kind: Kind,
    draft: Draft,
    /// For each tensor of a stream, its steps for one of the input, as a fraction.
    rates: Vec<[i64; 2]>,
}

impl<'a> Maker<'a> {
    fn new(random: &'a mut Random, kind: Kind, input: Shape, old: bool) -> Self {
        let mut draft = Draft::new(input);
        let (entry, inputs) = (&mut draft.entry, usize::from(input.channels));
        draft.version = if old { Version::One } else { Version::Two };
        entry.layout = random.pick(&LAYOUTS);
        entry.mix = kind == Kind::Pixels && inputs < 100 && random.one_in(3);
        entry.exponent = kind != Kind::Stream && random.one_in(3);
        let mixed = if entry.mix { random.channels().into() } else { inputs };
        entry.offset = floats(&random.floats(mixed, 700.0));
        entry.scale = floats(&match entry.mix {
            true => random.floats(inputs * mixed, 32000.0 / inputs as f32),
            false => random.floats(inputs, 32000.0),
        });
        if !old && random.one_in(5) {
            let bounds =
                |_| [random.pick(&[-0.9, -0.2, 0.0, f32::MIN]), random.pick(&[0.0, 0.6, 1.0])];
            entry.clip = floats(&(0..inputs).flat_map(bounds).collect::<Vec<_>>());
        }
        if !old {
            let first = random.pick(&[0, 0, 1, 5, 48]);
            let trusted = random.pick(&[first, first + 3, 48]).min(48);
            entry.passes = Passes { first, trusted, bits: random.pick(&[0, 7, 10, 14]) };
        }
        Self { random, kind, draft, rates: vec![[1, 1]] }
    }

    fn finish(self) -> Draft {
        let (outputs, is_new) = (usize::from(self.shape().channels), self.is_new());
        let Self { random, kind, mut draft, .. } = self;
        let (exit, inputs) = (&mut draft.exit, usize::from(draft.entry.shape.channels));
        exit.layout = random.pick(&LAYOUTS);
        exit.softmax = is_new && random.one_in(6);
        let scale = random.pick(&[0.01, 0.01, 0.01, 0.01, 3e-4, 3e-4, 3e-4, 3e-4, 3e-4, 2e34]);
        (exit.scale, exit.offset) =
            (floats(&random.floats(outputs, scale)), floats(&random.floats(outputs, 1.0)));
        if kind == Kind::Pixels && inputs < 100 && random.one_in(3) {
            exit.bypass = floats(&random.floats(outputs * inputs, 3.0));
        }
        let size = random.pick(&[1.0, 1.0, 4.0]);
        draft.self_test.pixels = floats(&random.floats(7 * inputs, size));
        draft
    }

    fn is_new(&self) -> bool {
        self.draft.version == Version::Two
    }

    fn last(&self) -> u16 {
        self.draft.layers.len() as u16
    }

    fn shape(&self) -> Shape {
        self.draft.tensor(self.last())
    }

    /// The axes along which a layer may do anything.
    fn axes(&self) -> Range<usize> {
        match self.kind {
            Kind::Pixels => 0..0,
            Kind::Patch => 0..2,
            Kind::Stream => 1..2,
        }
    }

    /// One of the tensors with the size and rate of the last, and with its channels if `alike`.
    fn partner(&mut self, alike: bool) -> u16 {
        let (last, [up, down]) = (self.shape(), self.rates[usize::from(self.last())]);
        let suits = |&tensor: &u16| {
            let (shape, rate) = (self.draft.tensor(tensor), self.rates[usize::from(tensor)]);
            let paced = self.kind != Kind::Stream || rate[0] * down == rate[1] * up;
            paced && shape.size() == last.size() && (!alike || shape == last)
        };
        self.random.pick(&(0..=self.last()).filter(suits).collect::<Vec<_>>())
    }

    /// Adds a layer with any activation. In a stream, `slack` is added to the least `extra` that
    /// gives its shape.
    fn push(&mut self, sources: &[u16], shape: Shape, op: Op<'static>, slack: i32) {
        let ([up, down], from) = (rate(&op), self.draft.tensor(sources[0]));
        if self.kind == Kind::Stream {
            let least = i64::from(shape.width) * down - i64::from(from.width) * up;
            self.draft.extra.push(least as i32 + slack);
        }
        let [ups, downs] = self.rates[usize::from(sources[0])];
        self.rates.push([ups * up, downs * down]);
        let activation = self.activation(shape.channels);
        self.draft = take(&mut self.draft).then(sources, shape, op, activation);
    }

    fn activation(&mut self, channels: u16) -> Activation<'static> {
        let (curved, new, random) = (!self.draft.entry.exponent, self.is_new(), &mut *self.random);
        match random.size(0, 7) {
            0 if curved => Activation::Tanh,
            1 if new => {
                let slope =
                    |_| if random.one_in(9) { i16::MIN } else { random.int(-32768, 32767) as i16 };
                Activation::Prelu(halves(&(0..channels).map(slope).collect::<Vec<_>>()))
            }
            2 if curved && new => Activation::Clip {
                low: random.pick(&[-32766, -900, 0]),
                high: random.pick(&[0, 12000, 32766]),
            },
            3 if curved && new => {
                // The higher powers are as large as loading allows, or a smooth function's.
                let sizes = random.pick(&[[32767, 16383, 16383, 32767], [20000, 2000, 200, 20]]);
                let coefficient =
                    |index: usize| random.int(-sizes[index / 64], sizes[index / 64]) as i16;
                let coefficients = halves(&(0..256).map(coefficient).collect::<Vec<_>>());
                Activation::Table(Table {
                    coefficients,
                    saturate: [random.one_in(2), random.one_in(2)],
                })
            }
            0..=5 => Activation::LeakyRelu(random.pick(&[0, 328, 6554, i16::MAX])),
            _ => Activation::Linear,
        }
    }

    fn any_layer(&mut self) {
        let (last, from) = (self.last(), self.shape());
        let (moves, new) = (self.kind != Kind::Pixels, self.is_new());
        let (small, curved) = (moves && from.pixels() < 200, new && !self.draft.entry.exponent);
        match self.random.size(0, 19) {
            0 | 1 => {
                let weight = |_| self.random.int(-32500, 32500) as i16;
                let weights = halves(&(0..2 * from.channels).map(weight).collect::<Vec<_>>());
                let (other, shift) = (self.partner(true), self.random.pick(&[15, 16, 16]));
                self.push(&[last, other], from, Op::Add { weights, shift }, 0);
            }
            2 => self.push(&[last], from, Op::Identity, 0),
            3 if curved => {
                let (other, shift) = (self.partner(true), self.random.pick(&[14, 15, 15]));
                self.push(&[other, last], from, Op::Multiply { shift }, 0);
            }
            4 if curved => self.gate(),
            5 | 6 if moves => self.pool(),
            7 if small => self.blocks(),
            8 if small && new => self.blocks(),
            9 | 10 if small && new => self.pad(),
            11 | 12 if small && new => self.resize(),
            13 | 14 if moves && new => self.depthwise(),
            15 if small && new => self.skip(),
            _ => self.conv(),
        }
    }

    /// A window and the size of its output.
    fn sliding(&mut self, transposed: bool) -> (Window, [u16; 2], i32) {
        let (mut window, mut size) = (Window::POINT, self.shape().size());
        for axis in self.axes() {
            let dilated = self.is_new() && !transposed && self.random.one_in(3);
            let random = &mut *self.random;
            let (kernel, stride) =
                (random.pick(&[1, 2, 3, 3, 4, 5, 9]), random.pick(&[1, 1, 1, 2, 2, 3]));
            let dilation = if dilated { random.pick(&[2, 3, 8]) } else { 1 };
            let span = (kernel - 1) * dilation + 1;
            // Sometimes past the kernel, so that whole windows lie in the padding.
            let (before, after) = (random.size(0, span), random.size(0, span));
            (window.kernel[axis], window.stride[axis]) = (kernel, stride);
            (window.pad[axis], window.dilation[axis]) = (before, dilation);
            size[axis] = match transposed {
                true => (size[axis] * stride + span).saturating_sub(before + after).max(1),
                false => (size[axis] + before + after).saturating_sub(span) / stride + 1,
            };
        }
        let slack = if transposed { 0 } else { self.random.size(0, window.stride[1] - 1) };
        (window, size, slack.into())
    }

    fn conv(&mut self) {
        let from = self.shape();
        let transposed = self.kind != Kind::Pixels && from.pixels() < 150 && self.random.one_in(3);
        let ((window, size, slack), mut channels) =
            (self.sliding(transposed), self.random.channels());
        let (mut sources, mut groups) = (vec![self.last()], 1);
        if self.kind != Kind::Pixels && self.is_new() && !transposed && self.random.one_in(2) {
            let shares =
                (1..=from.channels).filter(|&n| n == 1 || from.channels.is_multiple_of(2 * n));
            groups = self.random.pick(&shares.collect::<Vec<_>>());
            channels = channels.next_multiple_of(groups);
        }
        for _ in 0..if groups == 1 { self.random.pick(&[0, 0, 1, 3]) } else { 0 } {
            sources.insert(0, self.partner(false));
        }
        let shapes: Vec<_> = sources.iter().map(|&source| self.draft.tensor(source)).collect();
        let to = shape(size[0], size[1], channels);
        let op = self.filter(&shapes, window, transposed, groups, to);
        self.push(&sources, to, op, slack);
    }

    /// This many `taps` of weights for these sources' channels, and a shift and biases that suit a
    /// sum of this many `terms`.
    fn weights(
        &mut self,
        largest: i32,
        taps: usize,
        sources: &[u16],
        terms: usize,
        filters: u16,
    ) -> (Vec<i16>, Vec<i32>, u8) {
        let (random, mut weights) = (&mut *self.random, vec![]);
        let alike = random.one_in(4);
        for &channels in (0..taps).flat_map(|_| sources) {
            // Weights of one sign and size make the sums as large as the proof allows.
            let weight = |_| if alike { largest } else { random.int(-largest, largest) } as i16;
            weights.extend((0..channels).map(weight));
            weights.resize(weights.len().next_multiple_of(2), 0);
        }
        let growth = if alike { terms } else { terms.isqrt() } as u64 * largest as u64;
        let shift = (growth.ilog2() as i32 + random.int(-1, 2)).clamp(0, MAX_SHIFT.into()) as u8;
        let bias = (3000i64 << shift).min(i32::MAX.into()) as i32;
        (weights, (0..filters).map(|_| random.int(-bias, bias)).collect(), shift)
    }

    fn filter(
        &mut self,
        sources: &[Shape],
        window: Window,
        transposed: bool,
        groups: u16,
        to: Shape,
    ) -> Op<'static> {
        let sources: Vec<u16> = sources.iter().map(|source| source.channels / groups).collect();
        let terms =
            window.taps() * sources.iter().map(|&channels| usize::from(channels)).sum::<usize>();
        let (largest, taps) =
            (self.random.pick(&[3, 200, 2000, 30000]), usize::from(to.channels) * window.taps());
        let (weights, bias, shift) = self.weights(largest, taps, &sources, terms, to.channels);
        Op::Conv(Conv { transposed, groups, ..conv(window, &weights, &bias, shift) })
    }

    fn depthwise(&mut self) {
        let ((window, size, slack), channels) = (self.sliding(false), self.shape().channels);
        let taps = window.taps();
        let largest = self.random.pick(&[3, 200, 30000]).min(30000 / taps as i32);
        let (weights, bias, shift) = self.weights(largest, taps, &[channels], taps, channels);
        let op = Op::Depthwise(Depthwise {
            window,
            weights: halves(&weights),
            bias: words(&bias),
            shift,
        });
        self.push(&[self.last()], shape(size[0], size[1], channels), op, slack);
    }

    fn pooling(&mut self, window: Window) -> Op<'static> {
        match self.is_new() && self.random.one_in(2) {
            true => Op::AveragePool { window, gain: self.random.pick(&[0, 0, 0, 1, 2]) },
            false => Op::MaxPool(window),
        }
    }

    fn pool(&mut self) {
        let (from, mut window) = (self.shape(), Window::POINT);
        let (mut size, mut slack) = (from.size(), 0);
        for axis in self.axes() {
            let (kernel, stride) = (self.random.size(1, 4), self.random.size(1, 3));
            let pad = self.random.size(0, kernel - 1);
            (window.kernel[axis], window.stride[axis], window.pad[axis]) = (kernel, stride, pad);
            // From no padding at the end to windows that overhang it.
            let end = (size[axis] + pad + stride - 1)
                .saturating_sub(self.random.size(0, kernel - 1))
                .max(stride);
            (size[axis], slack) = (end / stride, end % stride);
        }
        let op = self.pooling(window);
        self.push(&[self.last()], shape(size[0], size[1], from.channels), op, slack.into());
    }

    /// A product with a tensor that is repeated along some axes, as in squeeze-excite.
    fn gate(&mut self) {
        let (source, from) = (self.last(), self.shape());
        if self.kind == Kind::Patch && !self.random.one_in(3) {
            let whole = [(); 2].map(|()| !self.random.one_in(4));
            let kernel = [0, 1].map(|axis| if whole[axis] { from.size()[axis] } else { 1 });
            let op = self.pooling(window(kernel, [1, 1], [0, 0]));
            self.push(
                &[source],
                shape(from.height - kernel[0] + 1, from.width - kernel[1] + 1, from.channels),
                op,
                0,
            );
        }
        if self.last() == source || self.random.one_in(3) {
            let to = Shape { channels: 1, ..self.shape() };
            let op = self.filter(&[self.shape()], Window::POINT, false, 1, to);
            self.push(&[self.last()], to, op, 0);
        }
        self.push(&[source, self.last()], from, Op::Multiply { shift: 15 }, 0);
    }

    /// Down by a stride and up again, beside a skip.
    fn skip(&mut self) {
        let (source, from, stride) = (self.last(), self.shape(), self.random.size(2, 3));
        let coarse = Shape { width: from.width.div_ceil(stride), ..from };
        let (op, slack) =
            (self.pooling(window([1, stride], [1, stride], [0, 0])), (from.width - 1) % stride);
        self.push(&[source], coarse, op, slack.into());
        let pad = self.random.size(0, 2);
        let op = self.filter(&[coarse], window([1, 4], [1, stride], [0, pad]), true, 1, from);
        self.push(&[self.last()], from, op, 0);
        let op = self.filter(&[from, from], Window::POINT, false, 1, from);
        self.push(&[source, self.last()], from, op, 0);
    }

    fn blocks(&mut self) {
        let (from, mut factors) = (self.shape(), [1, 1]);
        self.axes().for_each(|axis| factors[axis] = self.random.size(1, 3));
        let (to, shares) = (
            shape(from.height * factors[0], from.width * factors[1], from.channels),
            factors[0] * factors[1],
        );
        if !self.is_new() || self.random.one_in(2) {
            return self.push(&[self.last()], to, Op::Upsample(factors), 0);
        }
        let channels = self.random.size(1, 9);
        let deep = Shape { channels: channels * shares, ..from };
        let op = self.filter(&[from], Window::POINT, false, 1, deep);
        self.push(&[self.last()], deep, op, 0);
        self.push(&[self.last()], Shape { channels, ..to }, Op::DepthToSpace(factors), 0);
    }

    fn pad(&mut self) {
        let (from, mut before) = (self.shape(), [0, 0]);
        let mut size = from.size();
        for axis in self.axes() {
            before[axis] = self.random.int(-2, 6) as i16;
            size[axis] = size[axis]
                .saturating_add_signed(before[axis] + self.random.int(-2, 6) as i16)
                .max(1);
        }
        let border = self.random.pick(&BORDERS[..if self.kind == Kind::Stream { 3 } else { 4 }]);
        self.push(
            &[self.last()],
            shape(size[0], size[1], from.channels),
            Op::Pad { before, border },
            0,
        );
    }

    fn resize(&mut self) {
        let (from, mut grids) = (self.shape(), [Grid { step: 1, start: 0, divisor: 1 }; 2]);
        let mut size = from.size();
        for axis in self.axes() {
            let (old, new) = match self.kind {
                Kind::Stream => (self.random.size(1, 3), self.random.size(1, 4)),
                Kind::Pixels | Kind::Patch => (size[axis], self.random.size(1, 2 * size[axis] + 1)),
            };
            let (n, m, start) = (u32::from(old), u32::from(new), i32::from(old) - i32::from(new));
            grids[axis] = self.random.pick(&[
                Grid { step: 2 * n, start, divisor: 2 * m },
                Grid { step: (n - 1).max(1), start: 0, divisor: (m - 1).max(1) },
                Grid { step: n, start: 3 * start, divisor: m },
            ]);
            size[axis] = (size[axis] * new / old).max(1);
        }
        let (op, slack) = (
            Op::Resize { grids, linear: !self.random.one_in(3) },
            self.random.int(0, grids[1].step as i32 - 1),
        );
        self.push(&[self.last()], shape(size[0], size[1], from.channels), op, slack);
    }
}
