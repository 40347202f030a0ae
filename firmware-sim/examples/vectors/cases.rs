//! The models of version 1, and their inputs. `tests/conformance/README.md` says what each is for.

use engine::format::Activation::{self, LeakyRelu, Linear, Tanh};
use engine::format::Layout::{ChannelsFirst, ChannelsLast};
use engine::format::{Op, Version, Window};

use crate::builder::{Builder, INPUT, conv_op, same};
use crate::draft::{floats, window};
use crate::random::{Kind, Random};

/// A model file and its input.
pub type Case = (Vec<u8>, Vec<f32>);
pub type Named = (&'static str, fn() -> Case);

/// Small enough to commit, and to run in 16 KiB of RAM.
pub const KIT: &[Named] = &[
    ("dense-tanh", || varied(mlp(), 203)),
    ("dense-widths", dense_widths),
    ("dense-graph", dense_graph),
    ("dense-extreme", dense_extreme),
    ("entry-edges", entry_edges),
    ("exit-overflow", exit_overflow),
    ("tanh-sweep", || sweep(Tanh, Version::One)),
    ("leaky-sweep", || sweep(LeakyRelu(12345), Version::One)),
    ("conv", conv),
    ("conv-extreme", conv_extreme),
    ("conv-transposed", conv_transposed),
    ("pool-upsample", pool_upsample),
    ("unet", unet),
    ("subnormals", subnormals),
    ("exponent-edges", exponent_edges),
];

/// The forms whose instruction counts are stated.
pub const FIGURES: &[Named] = &[
    ("mlp", || ordinary(mlp(), 1024)),
    ("conv-9x9", || one_conv([64, 64, 4], 9, 8)),
    ("conv-7x7", || one_conv([16, 16, 16], 7, 64)),
    ("conv-3x3", conv_3x3),
    ("cenn", cenn),
    ("flagger", crate::version_two::flagger),
];

pub fn made(cases: &[Named]) -> Vec<(String, Case)> {
    cases.iter().map(|(name, make)| (name.to_string(), make())).collect()
}

/// Shapes that nobody chose, for the kernels that only an emulator can run.
pub fn random() -> Vec<(String, Case)> {
    let case = |seed: u64| {
        let (mut random, kind) = (Random(seed), Kind::ALL[seed as usize % 3]);
        let draft = random.model(kind);
        let samples = if kind == Kind::Pixels { random.int(1, 100) as usize } else { 2 };
        (format!("random-{seed}"), (draft.clone().sealed(), random.input(&draft, samples)))
    };
    (0..150).map(case).collect()
}

pub fn ordinary(mut net: Builder, samples: usize) -> Case {
    (net.finish(), net.draw(samples * net.entry.shape.values(), INPUT))
}

/// Ordinary samples, then a tiny, a bright, a huge, an absurd, a zero, a NaN and an infinite one.
pub fn varied(net: Builder, samples: usize) -> Case {
    let size = net.entry.shape.values();
    let (file, mut input) = ordinary(net, samples);
    let mut last = input.rchunks_mut(size);
    last.next().unwrap()[0] = f32::NEG_INFINITY;
    last.next().unwrap()[size - 1] = f32::NAN;
    for (sample, factor) in last.zip([0.0, 1e30, 1e12, 3000.0, 1e-40]) {
        sample.iter_mut().for_each(|value| *value *= factor);
    }
    (file, input)
}

/// Makes tensor 0 the input itself, rounded.
pub fn unscaled(mut net: Builder) -> Builder {
    let channels = net.entry.shape.channels.into();
    (net.entry.scale, net.entry.offset) =
        (floats(&vec![1.0; channels]), floats(&vec![0.0; channels]));
    net
}

fn mlp() -> Builder {
    let mut net = Builder::pixel(10);
    for (source, (channels, activation)) in (0..).zip([(5, Tanh), (3, Tanh), (2, Linear)]) {
        net.activation = activation;
        net.dense(&[source], channels);
    }
    net
}

fn dense_widths() -> Case {
    let mut net = Builder::pixel(19);
    for (source, channels) in (0..).zip([16, 13, 12, 9, 8, 5, 4, 1, 3]) {
        net.activation = [LeakyRelu(20000), Linear, LeakyRelu(0), Linear][source as usize % 4];
        net.dense(&[source], channels);
    }
    varied(net, 70)
}

fn dense_graph() -> Case {
    let mut net = Builder::pixel(5);
    (net.entry.mix, net.entry.exponent, net.bypass) = (true, true, true);
    (net.entry.scale, net.entry.offset) =
        (floats(&net.draw(3 * 5, 40.0)), floats(&net.draw(3, 9.0)));
    let [a, b] = [7, 7].map(|channels| net.dense(&[0], channels));
    let sum = net.add([a, b]);
    let copy = net.push(&[sum], [1, 1, 7], Op::Identity);
    net.weight = 32000;
    net.dense(&[copy, 0, a, sum], 3);
    varied(net, 45)
}

/// Sums near 2³⁵ of both signs, at the largest shift.
fn dense_extreme() -> Case {
    let mut net = unscaled(Builder::pixel(40));
    let filter = |channel: usize| {
        (0..40).map(move |at| if at % (channel + 1) == 0 { 32000 } else { -32000 })
    };
    let filters: Vec<i16> = [0, 1, 39].into_iter().flat_map(filter).collect();
    net.activation = Linear;
    net.push(
        &[0],
        [1, 1, 3],
        conv_op(Window::POINT, false, &filters, &[i32::MAX, 0, i32::MIN], 24),
    );
    let signs = net.draw(12 * 40, 1.0).into_iter().map(f32::signum);
    (
        net.finish(),
        [1.0; 40].into_iter().chain([-1.0; 40]).chain(signs).map(|s| s * 32766.0).collect(),
    )
}

/// Each edge has a pixel and a pair of channels to itself, so that none hides another.
fn entry_edges() -> Case {
    let edges = [
        0.5,
        1.5,
        2.5,
        32766.0,
        32766.5,
        32766.502,
        32767.0,
        65536.0,
        4.3e9,
        1e-45,
        f32::INFINITY,
        f32::NAN,
    ];
    let channels = 4 * edges.len();
    let mut net = unscaled(Builder::pixel(channels as u16));
    net.activation = Linear;
    net.push(&[0], [1, 1, channels as u16], Op::Identity);
    let mut input = vec![-0.0; channels / 2 * channels];
    for (pixel, edge) in edges.into_iter().flat_map(|edge| [edge, -edge]).enumerate() {
        input[pixel * channels + 2 * pixel + pixel / 2 % 2] = edge;
    }
    (net.finish(), input)
}

fn exit_overflow() -> Case {
    let mut net = Builder::pixel(2);
    net.exit_scale = 1e36;
    net.dense(&[0], 2);
    varied(net, 40)
}

/// Subnormal inputs under a huge scale, and subnormal outputs.
fn subnormals() -> Case {
    let mut net = Builder::pixel(2);
    (net.entry.scale, net.entry.offset) = (floats(&[3e38, 1e-39]), floats(&[0.0, 0.4]));
    (net.activation, net.exit_scale) = (Linear, 1e-40);
    net.push(&[0], [1, 1, 2], Op::Identity);
    let mut draft = net.draft();
    draft.exit.offset = floats(&[0.0, 1e-41]);
    (draft.sealed(), vec![1.1e-38, 0.0, -6e-39, 3e38, 2e-39, -3e38, 1e-36, 1e38])
}

/// Peaks on both sides of each change of exponent, under biases that show how they shrink.
fn exponent_edges() -> Case {
    let mut net = unscaled(Builder::pixel(2));
    (net.activation, net.entry.exponent) = (Linear, true);
    let filters = [0, 1, 0, 1, 0, 1, 1, 0];
    net.push(&[0], [1, 1, 4], conv_op(Window::POINT, false, &filters, &[-1, -1001, 1001, 0], 0));
    let peaks = [0, 1, 5, 31, 32, 40, 47, 48].map(|e| 32766.0 * 2f32.powi(e));
    let around = |peak: f32| [peak.next_down(), -peak, peak.next_up(), peak * 1.5];
    (
        net.finish(),
        peaks.into_iter().flat_map(around).flat_map(|x| [x, x / 32766.0 * 7.0]).collect(),
    )
}

/// Every 16-bit value, and larger ones if the activation takes them.
pub fn sweep(activation: Activation<'static>, version: Version) -> Case {
    let mut net = unscaled(Builder::pixel(1));
    net.version = version;
    (net.activation, net.exit_scale) = (activation, 1.0);
    let steep = if activation.saturates() { 32000 } else { 1 };
    let filters = [[1, 0]; 32].into_iter().chain([[steep, 0]]).flatten().collect::<Vec<i16>>();
    let bias: Vec<i32> = (-16..16).chain([0]).collect();
    net.push(&[0], [1, 1, 33], conv_op(Window::POINT, false, &filters, &bias, 0));
    let steps = (-32752..=32752).step_by(32).chain([-32751, -32750, 32750, 32751, 0, 1, -1]);
    (net.finish(), steps.map(|step| step as f32).collect())
}

fn conv() -> Case {
    let mut net = Builder::new([11, 13, 3], ChannelsFirst);
    net.conv(&[0], window([3, 5], [1, 2], [1, 3]), false, [11, 9, 5]);
    net.activation = Tanh;
    net.conv(&[1], window([2, 1], [3, 1], [3, 0]), false, [4, 9, 2]);
    net.activation = Linear;
    net.conv(&[2], window([3, 3], [1, 1], [0, 0]), false, [2, 7, 1]);
    varied(net, 8)
}

fn conv_extreme() -> Case {
    let mut net = unscaled(Builder::new([5, 6, 6], ChannelsLast));
    let filters = [[32000; 150], [-32000; 150]].concat();
    net.push(&[0], [5, 6, 2], conv_op(same(5, 1), false, &filters, &[i32::MAX, i32::MIN], 23));
    let signs = net.draw(180, 1.0).into_iter().map(f32::signum);
    (
        net.finish(),
        [1.0; 180].into_iter().chain([-1.0; 180]).chain(signs).map(|s| s * 32766.0).collect(),
    )
}

fn conv_transposed() -> Case {
    let mut net = Builder::new([3, 4, 7], ChannelsFirst);
    net.weight = 32000;
    net.conv(&[0], window([5, 4], [2, 3], [1, 2]), true, [7, 11, 3]);
    net.activation = Linear;
    net.conv(&[1], window([1, 3], [2, 1], [0, 1]), true, [14, 11, 2]);
    varied(net, 8)
}

fn pool_upsample() -> Case {
    let mut net = Builder::new([8, 9, 3], ChannelsLast);
    net.activation = Linear;
    let window = window([3, 4], [2, 3], [1, 1]);
    let pooled = net.push(&[0], [4, 3, 3], Op::MaxPool(window));
    let grown = net.push(&[pooled], [8, 9, 3], Op::Upsample([2, 3]));
    net.activation = LeakyRelu(0);
    let sum = net.add([0, grown]);
    net.activation = Tanh;
    net.push(&[sum], [8, 9, 3], Op::Identity);
    varied(net, 8)
}

/// Halves the size `levels.len()` times and doubles it again, with skips. A level is a kernel size
/// and a number of channels.
fn u_shaped(mut net: Builder, levels: &[(u16, u16)], outputs: u16) -> Builder {
    let side = net.entry.shape.width;
    net.entry.exponent = true;
    for (level, &(kernel, channels)) in (0..).zip(levels) {
        net.conv(
            &[level],
            same(kernel, 2),
            false,
            [side >> (level + 1), side >> (level + 1), channels],
        );
    }
    let mut sources = vec![levels.len() as u16];
    for (level, &(kernel, _)) in levels.iter().enumerate().rev() {
        let channels = level.checked_sub(1).map_or(outputs, |above| levels[above].1);
        let up =
            net.conv(&sources, same(kernel, 2), true, [side >> level, side >> level, channels]);
        sources = vec![level as u16, up];
    }
    net
}

fn unet() -> Case {
    varied(u_shaped(Builder::new([12, 12, 2], ChannelsLast), &[(3, 5), (3, 8)], 2), 8)
}

fn cenn() -> Case {
    let levels = [(9, 8), (9, 16), (7, 64), (7, 128), (5, 256), (3, 512)];
    ordinary(u_shaped(Builder::new([256, 256, 4], ChannelsFirst), &levels, 1), 1)
}

fn conv_3x3() -> Case {
    let mut net = Builder::new([16, 16, 32], ChannelsFirst);
    net.entry.exponent = true;
    net.conv(&[0], same(3, 1), false, [16, 16, 32]);
    ordinary(net, 1)
}

fn one_conv(input: [u16; 3], kernel: u16, channels: u16) -> Case {
    let mut net = Builder::new(input, ChannelsFirst);
    net.entry.exponent = true;
    net.conv(&[0], same(kernel, 2), false, [input[0] / 2, input[1] / 2, channels]);
    ordinary(net, 1)
}

/// For a trained model: its own test pixels, from faint to bright.
pub fn trained(file: &[u8]) -> Vec<f32> {
    let model = engine::Model::load(file).unwrap();
    let (shape, layout) = (model.input(), model.network().entry.layout);
    let samples = if model.is_per_pixel() { 256 } else { 1 };
    let mut input = vec![0.0; samples * shape.values()];
    let factors = Builder::pixel(1).draw(samples * shape.pixels(), 1.0);
    for (pixel, factor) in factors.into_iter().enumerate() {
        let (sample, place) = (pixel / shape.pixels(), pixel % shape.pixels());
        for channel in 0..shape.channels.into() {
            input[sample * shape.values() + layout.index(shape, place, channel)] =
                model.test_input(pixel, channel) * 2.0 * factor * factor;
        }
    }
    input
}
