//! The models of version 2, and their inputs. `tests/conformance/README.md` says what each is for.

use engine::arithmetic::UNSEEN;
use engine::format::Activation::{self, Clip, LeakyRelu, Linear, Prelu, Tanh};
use engine::format::Layout::{ChannelsFirst, ChannelsLast};
use engine::format::{Border, Grid, Op, Passes, Table, Version, Window};

use crate::builder::{Builder, INPUT, conv_op, same};
use crate::cases::{Case, Named, ordinary, sweep, unscaled, varied};
use crate::draft::{floats, halves, window};

/// Small enough to commit, and to run in 16 KiB of RAM.
pub const KIT: &[Named] = &[
    ("table-sweep", || sweep(table(ripple, [true; 2]), Version::Two)),
    ("table-ends", table_ends),
    ("entry-clip", entry_clip),
    ("entry-mix", entry_mix),
    ("dense-gates", dense_gates),
    ("softmax", softmax),
    ("conv-dilated", conv_dilated),
    ("averages", averages),
    ("broadcast", broadcast),
    ("borders", borders),
    ("resize", resize),
    ("passes", passes),
    ("passes-floor", passes_floor),
    ("stream-flagger", stream_flagger),
    ("stream-wide", stream_wide),
    ("stream-uncertain", stream_uncertain),
    ("stream-strided", stream_strided),
];

/// Beside the nominal one, the lengths at which each stream of the kit is run.
pub const LENGTHS: [usize; 5] = [1, 2, 7, 58, 131];

fn table(function: fn(f64) -> f64, saturate: [bool; 2]) -> Activation<'static> {
    Activation::Table(Table { coefficients: halves(&Table::fit(function).unwrap()), saturate })
}

/// It uses every power, and passes both ends of the range in places.
fn ripple(result: f64) -> f64 {
    32767.0 * libm::sin((result - 512.0) / 1303.8)
}

fn gelu(result: f64) -> f64 {
    result * 0.5 * (1.0 + libm::erf(result / 4000.0))
}

fn sigmoid(result: f64) -> f64 {
    32766.0 / (1.0 + libm::exp(-result / 2700.0))
}

/// Ordinary samples. From the second on, each has some of the `glitches` at scattered places.
fn glitched(net: Builder, samples: usize, glitches: &[f32]) -> Case {
    let size = net.entry.shape.values();
    let (file, mut input) = ordinary(net, samples);
    for (number, &glitch) in glitches.iter().enumerate() {
        let sample = 1 + number % (samples - 1);
        input[sample * size + (number * 7919 + size / 3) % size] = glitch;
    }
    (file, input)
}

/// Tables that saturate on one side, given results at and past both ends of the range.
fn table_ends() -> Case {
    let mut net = unscaled(Builder::latest([1, 1, 4], ChannelsLast));
    let mut tables = Vec::new();
    for (first, saturate) in [(0, [true, false]), (2, [false, true])] {
        net.activation = table(gelu, saturate);
        let mut filter = [0; 4];
        filter[first..first + 2].copy_from_slice(&[2, 1]);
        tables.push(net.push(&[0], [1, 1, 1], conv_op(Window::POINT, false, &filter, &[0], 0)));
    }
    net.activation = Linear;
    net.push(
        &tables,
        [1, 1, 2],
        conv_op(Window::POINT, false, &[1, 0, 0, 0, 0, 0, 1, 0], &[0, 0], 0),
    );
    let results = [900, 32765, 32766, 32767, 32768, 60000].into_iter().flat_map(|r: i32| [r, -r]);
    let pixels = |r: i32| [[r / 2, r % 2, 0, 0], [0, 0, r / 2, r % 2]];
    // The tables would take these, but the entry does not.
    let entries = [[0, -32767, 0, 0], [0, 0, 0, 32767]];
    (
        net.finish(),
        results.flat_map(pixels).chain(entries).flatten().map(|value| value as f32).collect(),
    )
}

fn entry_clip() -> Case {
    let mut net = Builder::latest([1, 1, 2], ChannelsLast);
    (net.entry.clip, net.bypass) = (floats(&[-30.0, 70.0, f32::MIN, 0.0]), true);
    net.dense(&[0], 3);
    let edges = [3.0, 30.000002, 70.0, 70.00001, 1e5, UNSEEN, f32::MAX, f32::INFINITY, f32::NAN];
    let pixels = |edge: f32| [edge, -1.0, -edge, -1.0, 1.0, edge, 1.0, -edge];
    (net.finish(), edges.into_iter().flat_map(pixels).collect())
}

/// A mix whose first product cancels its offset. Its exponent ignores the passes.
fn entry_mix() -> Case {
    let mut net = Builder::latest([1, 1, 2], ChannelsLast);
    (net.entry.mix, net.entry.exponent) = (true, true);
    (net.entry.scale, net.entry.offset) = (floats(&[1e8, 1.0, 3.0, 0.0]), floats(&[-1e8, 0.0]));
    (net.entry.passes.bits, net.activation) = (14, Prelu(halves(&[-9000, 700])));
    net.push(&[0], [1, 1, 2], conv_op(Window::POINT, false, &[1, 0, 5, 0], &[0, 0], 2));
    let seconds = [3.0, -101.0, 26000.0, 27000.0, -27000.0, 40001.0, -3e9];
    (net.finish(), seconds.into_iter().flat_map(|second| [1.0, second]).collect())
}

fn dense_gates() -> Case {
    let mut net = Builder::latest([1, 1, 6], ChannelsLast);
    net.activation = Prelu(halves(&[16384, -16384, i16::MIN, i16::MAX, 0]));
    let values = net.dense(&[0], 5);
    net.activation = Clip { low: -1500, high: 2500 };
    let clipped = net.dense(&[0], 5);
    net.activation = Linear;
    let product = net.push(&[values, clipped], [1, 1, 5], Op::Multiply { shift: 10 });
    net.activation = table(sigmoid, [true; 2]);
    let gate = net.dense(&[product], 1);
    net.activation = Prelu(halves(&[-20000, 3, 16384, 30000, -1]));
    net.push(&[product, gate], [1, 1, 5], Op::Multiply { shift: 13 });
    varied(net, 90)
}

fn softmax() -> Case {
    let mut net = Builder::latest([3, 4, 2], ChannelsFirst);
    (net.activation, net.softmax, net.exit_scale) = (Linear, true, 0.02);
    net.conv(&[0], Window::POINT, false, [3, 4, 5]);
    let (file, mut input) = glitched(net, 9, &[f32::NAN, 1e5]);
    input.iter_mut().skip(3 * 24).for_each(|value| *value /= 30.0);
    (file, input)
}

fn conv_dilated() -> Case {
    let mut net = Builder::latest([9, 14, 4], ChannelsLast);
    (net.groups, net.activation) = (2, Clip { low: -9000, high: 9000 });
    let dilated = Window { dilation: [2, 3], ..window([2, 3], [1, 1], [1, 4]) };
    let grouped = net.conv(&[0], dilated, false, [9, 14, 6]);
    net.activation = Clip { low: -32766, high: 32766 };
    // A tap whose weights are all zero still reads its place.
    let filters = [[0; 6], [9, -7, 5, 8, -3, 6]].concat().repeat(3);
    let op = conv_op(window([1, 2], [1, 1], [0, 0]), false, &filters, &[5, -900, 4000], 4);
    let odd = net.push(&[grouped], [9, 13, 3], op);
    net.activation = LeakyRelu(9000);
    net.depthwise(odd, Window { dilation: [3, 1], ..window([2, 2], [2, 1], [2, 0]) }, [5, 13]);
    glitched(net, 3, &[f32::NAN, 1e5])
}

fn averages() -> Case {
    let mut net = Builder::latest([10, 11, 3], ChannelsFirst);
    net.activation = Linear;
    let overhanging = window([3, 4], [2, 3], [1, 2]);
    let local = net.push(&[0], [6, 5, 3], Op::AveragePool { window: overhanging, gain: 1 });
    let largest = net.push(&[local], [6, 5, 3], Op::MaxPool(window([1, 2], [1, 1], [0, 1])));
    net.push(
        &[largest],
        [6, 1, 3],
        Op::AveragePool { window: window([1, 5], [1, 1], [0, 0]), gain: 0 },
    );
    glitched(net, 4, &[f32::NAN])
}

/// Squeeze-excite, then gates for rows, for columns and for places.
fn broadcast() -> Case {
    let mut net = Builder::latest([5, 6, 3], ChannelsLast);
    let mut latest = 0;
    for (kernel, channels, gain) in [([5, 6], 3, 3), ([1, 6], 3, 1), ([5, 1], 3, 1), ([1, 1], 1, 0)]
    {
        let size = |channels| [6 - kernel[0], 7 - kernel[1], channels];
        let pool = Op::AveragePool { window: window(kernel, [1, 1], [0, 0]), gain };
        net.activation = Linear;
        let mean = net.push(&[latest], size(3), pool);
        net.activation = table(sigmoid, [true; 2]);
        let gate = net.conv(&[mean], Window::POINT, false, size(channels));
        net.activation = Linear;
        latest = net.push(&[latest, gate], [5, 6, 3], Op::Multiply { shift: 14 });
    }
    glitched(net, 5, &[f32::NAN])
}

fn borders() -> Case {
    let mut net = Builder::latest([4, 5, 2], ChannelsLast);
    net.activation = Linear;
    // Some reach past the whole source, and some crop it.
    let borders = [
        (Border::Zero, [2, -1]),
        (Border::Edge, [-1, 3]),
        (Border::Reflect, [5, 1]),
        (Border::Wrap, [1, 7]),
    ];
    let padded =
        borders.map(|(border, before)| net.push(&[0], [11, 12, 2], Op::Pad { before, border }));
    let sum = net.add([padded[1], padded[3]]);
    let deep = net.conv(&[padded[0], padded[2], sum], Window::POINT, false, [11, 12, 18]);
    net.push(&[deep], [22, 36, 3], Op::DepthToSpace([2, 3]));
    glitched(net, 11, &[f32::NAN, 1e5].repeat(5))
}

fn resize() -> Case {
    let mut net = Builder::latest([5, 7, 3], ChannelsFirst);
    net.activation = Linear;
    let grid = |step, start, divisor| Grid { step, start, divisor };
    let half_pixels = [grid(10, -4, 18), grid(14, -4, 22)];
    let corners = [grid(4, 0, 8), grid(6, 0, 10)];
    let grown = [(half_pixels, true), (corners, true), (half_pixels, false)]
        .map(|(grids, linear)| net.push(&[0], [9, 11, 3], Op::Resize { grids, linear }));
    net.conv(&grown, Window::POINT, false, [9, 11, 4]);
    glitched(net, 4, &[f32::NAN, 1e5])
}

/// Faint and bright patches, and sources of many sizes on each.
fn passes() -> Case {
    let mut net = unscaled(Builder::latest([6, 12, 1], ChannelsLast));
    (net.entry.exponent, net.entry.passes) = (true, Passes { first: 2, trusted: 6, bits: 10 });
    let rough = net.conv(&[0], same(3, 1), false, [6, 12, 2]);
    net.activation = Linear;
    net.depthwise(rough, window([1, 2], [1, 1], [0, 0]), [6, 12]);
    // The size of the sky, and the needs of its sources; 60 stands for a missing value.
    let patches: [(i32, &[i32]); 17] = [
        (12, &[]),
        (16, &[]),
        (12, &[60]),
        (12, &[3]),
        (12, &[3, 9]),
        (15, &[5, 6, 7]),
        (12, &[6]),
        (12, &[7, 60]),
        (12, &[4, 8, 13]),
        (18, &[7]),
        (19, &[7]),
        (20, &[7]),
        (30, &[18]),
        (-9, &[12, 48]),
        (12, &[49]),
        (12, &[1, 2]),
        (17, &[10]),
    ];
    let mut input = Vec::new();
    for (sky, needs) in patches {
        let mut patch = net.draw(72, 2f32.powi(sky));
        for (number, &need) in needs.iter().enumerate() {
            patch[13 + 16 * number] = if need == 60 { f32::NAN } else { 19000.0 * 2f32.powi(need) };
        }
        input.extend(patch);
    }
    // Every value has k = 17 = e + bits, but for the zeros and the smallest; then just less.
    for small in [0.0, 0.25, 16.0] {
        let mut patch = vec![140_000.0; 72];
        (patch[30], patch[0], patch[1], patch[2]) = (19000.0 * 128.0, 8192.0, 0.0, small);
        input.extend(patch);
    }
    // Here k is 0 for the value of ¼, and not −2, which just keeps the pass from being coarse.
    let mut patch = vec![140_000.0; 72];
    patch[..13].fill(270_000.0);
    (patch[30], patch[50]) = (19000.0 * 128.0, 0.25);
    input.extend(patch);
    (net.finish(), input)
}

/// Outputs on both sides of a coarse pass's floor, each beside a source that it reads with weight 0.
/// The first output overflows in the first pass, and waits for the source's.
fn passes_floor() -> Case {
    let mut net = unscaled(Builder::latest([1, 8, 1], ChannelsLast));
    (net.entry.exponent, net.entry.passes) = (true, Passes { first: 0, trusted: 0, bits: 6 });
    net.activation = Linear;
    net.push(
        &[0],
        [1, 7, 1],
        conv_op(window([1, 2], [1, 1], [0, 0]), false, &[2, 0, 0, 0], &[0], 0),
    );
    let patch = |steps: f32| [20001.0, 1.0, 1.0, steps * 256.0, 19000.0 * 256.0, 1.0, 1.0, 1.0];
    (net.finish(), [31.0, 32.0, -32.0, -31.0].into_iter().flat_map(patch).collect())
}

/// A dilated window along time, with this much padding `before`.
fn taps(kernel: u16, dilation: u16, before: u16) -> Window {
    Window { dilation: [1, dilation], ..window([1, kernel], [1, 1], [0, before]) }
}

fn dilated_flagger(steps: u16, channels: u16, dilations: &[u16]) -> Builder {
    let mut net = Builder::latest([1, steps, 1], ChannelsFirst);
    (net.entry.clip, net.activation) = (floats(&[-2.0 * INPUT, 2.0 * INPUT]), LeakyRelu(0));
    net.weight = 1000;
    for (source, &dilation) in (0..).zip(dilations) {
        net.conv(&[source], taps(3, dilation, dilation), false, [1, 1, channels]);
        net.along_time(0);
    }
    net.activation = table(sigmoid, [true; 2]);
    net.conv(&[dilations.len() as u16], Window::POINT, false, [1, 1, 1]);
    net.along_time(0);
    net
}

/// The flagger whose instructions are counted.
pub fn flagger() -> Case {
    ordinary(dilated_flagger(4096, 16, &[1, 2, 4, 8, 16]), 1)
}

fn stream_flagger() -> Case {
    glitched(dilated_flagger(60, 6, &[1, 2, 5]), 4, &[1e7, f32::NAN, UNSEEN, -1e35])
}

/// Filters on the input that are wide, beside one that is not.
fn stream_wide() -> Case {
    let mut net = Builder::latest([1, 90, 2], ChannelsLast);
    net.activation = Clip { low: -30000, high: 30000 };
    net.conv(&[0], window([1, 4], [1, 2], [0, 1]), true, [1, 1, 3]);
    let doubled = net.along_time(0);
    net.conv(&[doubled], window([1, 2], [1, 2], [0, 0]), false, [1, 1, 2]);
    let halved = net.along_time(0);
    net.activation = Tanh;
    net.depthwise(0, taps(3, 2, 4), [1, 1]);
    let causal = net.along_time(0);
    net.activation = Clip { low: -9000, high: 9000 };
    let op =
        conv_op(window([1, 3], [1, 1], [0, 1]), true, &[1001, 7, -1001, 0, 999, 5], &[777], 10);
    net.push(&[0], [1, 1, 1], op);
    let difference = net.along_time(0);
    net.activation = Linear;
    net.push(&[0], [1, 1, 1], conv_op(taps(1, 1, 40), false, &[3, -2], &[0], 9));
    let checked = net.along_time(0);
    net.conv(&[halved, causal, difference, checked], Window::POINT, false, [1, 1, 3]);
    net.along_time(0);
    let glitches = [600.0, f32::NAN, -900.0, 1e5, UNSEEN, 1e20, 1500.0, 1e34, 2500.0, -3000.0];
    let (file, mut input) = glitched(net, 3, &glitches);
    for (step, size) in (5..40).step_by(7).zip(1..) {
        (input[2 * step], input[2 * step + 2]) = (20f32.powi(size) * 99.0, 20f32.powi(size) * 99.0);
    }
    (file, input)
}

/// A difference of neighbours on plateaus that leave it just certain enough, and just not. Its
/// terms cancel there, so that their order shows.
fn stream_uncertain() -> Case {
    let mut net = unscaled(Builder::latest([1, 44, 1], ChannelsLast));
    net.activation = Clip { low: -300, high: 30000 };
    let filter = [0, 0, -31001, 0, 31001, 0];
    net.push(&[0], [1, 1, 1], conv_op(taps(3, 1, 2), true, &filter, &[777], 10));
    net.along_time(0);
    let plateaus = [1000.0, 262_144.0, 262_400.0, 262_656.0, 3e5, 1e9, 1e30];
    let mut input: Vec<_> =
        plateaus.into_iter().flat_map(|level| [5.0, level, level, 2.0]).collect();
    input.extend([1.0, 4e35, 1.0, 3e5, 3e5 - 200.0, 1.0, 3e5, 3e5 + 200.0, 7.0, 3.0, 1e20]);
    // Products on both sides of 2³², and then values uncertain by 512 or 513.
    for level in [138_543.0, 262_500.0] {
        input.extend(net.draw(40, 2.0).into_iter().map(|ripple| level + ripple));
    }
    input.resize(3 * 44, 9.0);
    (net.finish(), input)
}

/// Every way of changing the rate, with a skip whose length differs at some lengths.
fn stream_strided() -> Case {
    let mut net = Builder::latest([1, 48, 2], ChannelsFirst);
    let linear = |step, start, divisor| Op::Resize {
        grids: [Grid { step, start, divisor }; 2],
        linear: true,
    };
    let moves = [
        (Op::Pad { before: [0, 3], border: Border::Reflect }, 2, 5),
        (Op::MaxPool(window([1, 3], [1, 2], [0, 0])), 2, -4),
        (Op::AveragePool { window: window([1, 3], [1, 3], [0, 1]), gain: 0 }, 2, 2),
        (linear(4, -1, 6), 2, 0),
        (Op::DepthToSpace([1, 2]), 1, 0),
        (Op::Upsample([1, 2]), 1, 0),
        (Op::Pad { before: [0, -1], border: Border::Edge }, 1, 0),
    ];
    let mut latest = 0;
    for (op, channels, extra) in moves {
        net.push(&[latest], [1, 1, channels], op);
        (latest, net.activation) = (net.along_time(extra), Linear);
    }
    net.conv(&[0, latest], taps(2, 1, 2), false, [1, 1, 3]);
    net.along_time(2);
    glitched(net, 3, &[f32::NAN, 1e5])
}
