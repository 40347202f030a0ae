//! Windows and paddings against answers worked out another way.

use engine::format::Activation::{LeakyRelu, Linear};
use engine::format::{Border, Conv, Depthwise, Grid, Layout, Op, Shape, Window};

use crate::draft::{Draft, conv, halves, run, shape, window, words};
use crate::random::Random;

/// One unscaled convolution, with weights as `[output][row][column][input]`.
fn convolve(
    from: Shape,
    to: Shape,
    window: Window,
    transposed: bool,
    weights: &[i16],
    input: &[f32],
) -> Vec<f32> {
    let padding = vec![0; usize::from(from.channels % 2)];
    let weights = weights.chunks(from.channels.into()).flat_map(|tap| [tap, &padding].concat());
    let bias = vec![0; to.channels.into()];
    let op = Op::Conv(Conv { transposed, ..conv(window, &weights.collect::<Vec<_>>(), &bias, 0) });
    run(&Draft::new(from).then(&[0], to, op, Linear).encode(), input).0
}

fn small(random: &mut Random, count: usize) -> (Vec<i16>, Vec<f32>) {
    (0..count).map(|_| random.int(-9, 9) as i16).map(|value| (value, f32::from(value))).unzip()
}

#[test]
fn uneven_padding_falls_on_the_stated_side() {
    for (pad, expected) in [(0, [3.0, 2.0]), (1, [2.0, 3.0])] {
        let window = window([1, 3], [1, 2], [0, pad]);
        assert_eq!(
            convolve(shape(1, 4, 1), shape(1, 2, 1), window, false, &[1; 3], &[1.0; 4]),
            expected
        );
    }
}

#[test]
fn padding_crops_the_output_of_a_transposed_convolution() {
    let window = window([3, 3], [2, 2], [1, 1]);
    let taps = [1, 2, 3, 4, 5, 6, 7, 8, 9];
    let found =
        convolve(shape(2, 2, 1), shape(3, 3, 1), window, true, &taps, &[1.0, 0.0, 0.0, 0.0]);
    assert_eq!(found, [5.0, 6.0, 0.0, 8.0, 9.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_transposed_convolution_is_a_scatter_and_the_adjoint_of_a_convolution() {
    let cases = [
        (shape(4, 4, 8), shape(8, 8, 4), window([4, 4], [2, 2], [1, 1])),
        (shape(1, 9, 4), shape(1, 17, 4), window([1, 1], [1, 2], [0, 0])),
        (shape(5, 3, 3), shape(10, 9, 1), window([9, 2], [2, 3], [3, 0])),
        (shape(2, 4, 1), shape(4, 6, 3), window([2, 2], [1, 1], [0, 0])),
    ];
    let mut random = Random(1);
    for (from, to, window) in cases {
        let [inputs, outputs] = [from.channels, to.channels].map(usize::from);
        let ([_, across], taps) = (window.kernel, usize::from(window.kernel[0] * window.kernel[1]));
        let (weights, x) =
            (small(&mut random, outputs * taps * inputs).0, small(&mut random, from.values()).1);
        let mut scattered = vec![0.0; to.values()];
        let mut adjoint = vec![0; weights.len()];
        for (index, &weight) in weights.iter().enumerate() {
            let (output, tap, input) =
                (index / inputs / taps, index / inputs % taps, index % inputs);
            adjoint[(input * taps + tap) * outputs + output] = weight;
            for pixel in 0..from.pixels() as u16 {
                let row = (pixel / from.width * window.stride[0] + tap as u16 / across)
                    .wrapping_sub(window.pad[0]);
                let column = (pixel % from.width * window.stride[1] + tap as u16 % across)
                    .wrapping_sub(window.pad[1]);
                if row < to.height && column < to.width {
                    scattered[usize::from(row * to.width + column) * outputs + output] +=
                        f32::from(weight) * x[usize::from(pixel) * inputs + input];
                }
            }
        }
        assert_eq!(convolve(from, to, window, true, &weights, &x), scattered);
        let y = small(&mut random, to.values()).1;
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        assert_eq!(dot(&scattered, &y), dot(&x, &convolve(to, from, window, false, &adjoint, &y)));
    }
}

#[test]
fn a_patch_smaller_than_any_tile_is_right() {
    let window = window([2, 2], [1, 1], [0, 0]);
    let (weights, input) =
        ([1, 2, 3, 4, -1, 1, -1, 1, -1, -1, 1, 1], [1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0]);
    let found = convolve(shape(2, 4, 1), shape(1, 3, 3), window, false, &weights, &input);
    assert_eq!(found, [17.0, 0.0, 2.0].repeat(3));
}

#[test]
fn joined_tensors_keep_their_own_scales() {
    // 100 in steps of 1, joined with the same 100 in steps of 2.
    let pixels = shape(1, 2, 1);
    let conv = |weights: &[i16], shift| Op::Conv(conv(Window::POINT, weights, &[0], shift));
    let draft = Draft::new(pixels).then(&[0], pixels, conv(&[1, 0], 1), Linear);
    let draft = draft.then(&[0, 1], pixels, conv(&[1, 0, 2, 0], 0), Linear);
    assert_eq!(run(&draft.encode(), &[100.0, -100.0]).0, [200.0, -200.0]);
}

#[test]
fn pooling_ignores_its_padding_and_upsampling_repeats() {
    let pool = Op::MaxPool(window([1, 2], [1, 2], [0, 1]));
    let draft = Draft::new(shape(1, 3, 1)).then(&[0], shape(1, 2, 1), pool, Linear);
    let draft = draft.then(&[1], shape(2, 4, 1), Op::Upsample([2, 2]), Linear);
    assert_eq!(run(&draft.encode(), &[-5.0, 3.0, 7.0]).0, [-5.0, -5.0, 7.0, 7.0].repeat(2));
}

#[test]
fn runs_that_grow_for_faint_tensors_never_overflow() {
    let (pixels, shift) = (shape(1, 9, 64), 21);
    let conv = |weights: Vec<i16>, outputs, shift| {
        Op::Conv(conv(Window::POINT, &weights, &vec![0; outputs], shift))
    };
    let copy = (0..64 * 64).map(|index| i16::from(index % 65 == 0)).collect();
    let draft = Draft::new(pixels).then(&[0], pixels, conv(copy, 64, 0), Linear);
    let file = draft.then(&[1], shape(1, 9, 1), conv(vec![32700; 64], 1, shift), Linear).encode();
    // Each is the largest value for some length of run, or the next.
    for peak in [1, 2, 1024, 1025, 8192, 8193, 10922, 10923, 16384, 16385, 32766] {
        for value in [peak, -peak] {
            let expected = (64 * 32700 * value + (1i64 << (shift - 1))) >> shift;
            assert_eq!(run(&file, &[value as f32; 9 * 64]).0, [expected as f32; 9], "{value}");
        }
    }
}

/// Each place is as bright as it can be under the weights of one sign of one filter, and dark elsewhere.
#[test]
fn runs_that_grow_after_a_relu_never_overflow() {
    let (pixels, shift) = (shape(2, 9, 200), 22);
    for seed in 0..40 {
        let mut random = Random(seed);
        let mut weights: Vec<i16> = vec![];
        while weights.len() < 9 * 200 {
            let (size, sign) = (random.pick(&[300, 3000, 30_000]), random.pick(&[-1, 1]));
            weights.extend((0..random.size(1, 40)).map(|_| random.int(0, size) as i16 * sign));
        }
        weights.truncate(9 * 200);
        let peak = random.int(2000, 32766) as f32;
        let bright = |sign: i16| weights.iter().map(move |w| peak * f32::from(w.signum() == sign));
        let input: Vec<_> = bright(1).chain(bright(-1)).collect();
        let op = Op::Conv(conv(Window::POINT, &weights, &[0; 9], shift));
        let draft = Draft::new(pixels).then(&[0], pixels, Op::Identity, LeakyRelu(0));
        let output = run(&draft.then(&[1], shape(2, 9, 9), op, Linear).encode(), &input).0;
        for (found, (place, filter)) in output.iter().zip((0..18 * 9).map(|n| (n / 9, n % 9))) {
            let terms = input[200 * place..].iter().zip(&weights[200 * filter..][..200]);
            let sum: i64 = terms.map(|(&value, &weight)| value as i64 * i64::from(weight)).sum();
            assert_eq!(*found, ((sum + (1 << (shift - 1))) >> shift) as f32, "seed {seed}");
        }
    }
}

/// The outputs of one layer without an activation, in the units of its input.
fn apply(from: Shape, to: Shape, op: Op<'static>, input: &[f32]) -> Vec<f32> {
    run(&Draft::new(from).then(&[0], to, op, Linear).encode(), input).0
}

#[test]
fn dilation_and_groups_are_convolutions_with_zeros_left_out() {
    let (patch, mut random) = (shape(6, 7, 4), Random(3));
    let (input, dilated) = (
        small(&mut random, patch.values()).1,
        Window { dilation: [2, 3], ..window([2, 2], [1, 1], [1, 2]) },
    );
    for share in [4, 2, 1] {
        let weights = small(&mut random, 4 * 4 * share).0;
        // `[filter][tap][channel]`, and for the depthwise layer `[tap][filter]`.
        let index = |filter, tap, channel| {
            if share == 1 { tap * 4 + filter } else { (filter * 4 + tap) * share + channel }
        };
        let mut dense = vec![0; 4 * 12 * 4];
        for (filter, tap, channel) in
            (0..16 * share).map(|n| (n / share / 4, n / share % 4, n % share))
        {
            let place = filter * 12 + tap / 2 * 8 + tap % 2 * 3;
            dense[place * 4 + filter / share * share + channel] =
                weights[index(filter, tap, channel)];
        }
        let Conv { weights, bias, .. } = conv(dilated, &weights, &[0; 4], 0);
        let op = match share {
            1 => Op::Depthwise(Depthwise { window: dilated, weights, bias, shift: 0 }),
            _ => Op::Conv(Conv {
                weights,
                groups: 4 / share as u16,
                ..conv(dilated, &[], &[0; 4], 0)
            }),
        };
        let expected =
            convolve(patch, patch, window([3, 4], [1, 1], [1, 2]), false, &dense, &input);
        assert_eq!(apply(patch, patch, op, &input), expected, "{share} channels a group");
    }
}

#[test]
fn an_average_is_the_nearest_step_to_the_mean_of_what_lies_in_the_source() {
    let pool = |window, gain| Op::AveragePool { window, gain };
    let found = apply(
        shape(1, 4, 1),
        shape(1, 3, 1),
        pool(window([1, 3], [1, 2], [0, 1]), 0),
        &[1.0, 5.0, -9.0, 12.0],
    );
    assert_eq!(found, [3.0, 3.0, 12.0]);
    let (patch, input) = (shape(300, 211, 1), Random(1).floats(300 * 211, 32000.0));
    let mean =
        input.iter().map(|&value| f64::from(value.round())).sum::<f64>() / input.len() as f64;
    for gain in [0, 1, 6] {
        let found =
            apply(patch, shape(1, 1, 1), pool(window([300, 211], [1, 1], [0, 0]), gain), &input);
        assert!((f64::from(found[0]) - mean * f64::from(1 << gain)).abs() < 0.7, "gain {gain}");
    }
}

#[test]
fn each_border_continues_its_source() {
    let cases = [
        (Border::Zero, [0, 0, 1, 2, 3, 0, 0]),
        (Border::Edge, [1, 1, 1, 2, 3, 3, 3]),
        (Border::Reflect, [3, 2, 1, 2, 3, 2, 1]),
        (Border::Wrap, [2, 3, 1, 2, 3, 1, 2]),
    ];
    for (border, expected) in cases {
        let (expected, input) = (expected.map(|value| value as f32), [1.0, 2.0, 3.0]);
        assert_eq!(
            apply(shape(1, 3, 1), shape(1, 7, 1), Op::Pad { before: [0, 2], border }, &input),
            expected
        );
        assert_eq!(
            apply(shape(3, 1, 1), shape(7, 1, 1), Op::Pad { before: [2, 0], border }, &input),
            expected
        );
        assert_eq!(
            apply(shape(1, 3, 1), shape(1, 1, 1), Op::Pad { before: [0, -1], border }, &input),
            [2.0]
        );
    }
}

#[test]
fn depth_goes_to_space_with_channels_fastest() {
    let input =
        [0.0, 10.0, 1.0, 11.0, 2.0, 12.0, 3.0, 13.0, 4.0, 14.0, 5.0, 15.0, 6.0, 16.0, 7.0, 17.0];
    let found = apply(shape(1, 2, 8), shape(2, 4, 2), Op::DepthToSpace([2, 2]), &input);
    assert_eq!(found, [0, 1, 4, 5, 2, 3, 6, 7].map(|n| [n as f32, n as f32 + 10.0]).concat());
}

#[test]
fn bilinear_resizing_follows_both_of_pytorchs_alignments() {
    let ([n, m], input) = ([5, 12], Random(9).floats(25, 30000.0));
    let half_pixels = (
        Grid { step: 2 * n, start: n as i32 - m as i32, divisor: 2 * m },
        5.0 / 12.0,
        5.0 / 24.0 - 0.5,
    );
    for (grid, scale, offset) in
        [half_pixels, (Grid { step: n - 1, start: 0, divisor: m - 1 }, 4.0 / 11.0, 0.0)]
    {
        let found = apply(
            shape(5, 5, 1),
            shape(12, 12, 1),
            Op::Resize { grids: [grid; 2], linear: true },
            &input,
        );
        let tent = |output: usize, source: usize| {
            (1.0 - ((output as f32 * scale + offset).clamp(0.0, 4.0) - source as f32).abs())
                .max(0.0)
        };
        for (at, found) in found.into_iter().enumerate() {
            let exact: f32 = (0..25)
                .map(|from| input[from] * tent(at / 12, from / 5) * tent(at % 12, from % 5))
                .sum();
            assert!((found - exact).abs() < 8.0, "{found} for {exact}");
        }
    }
}

#[test]
fn a_product_repeats_its_second_source_along_each_short_axis() {
    let (patch, input) = (shape(2, 2, 2), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    let crop = || Op::Pad { before: [0, 0], border: Border::Zero };
    let cases = [
        (shape(1, 1, 2), crop(), [1, 2, 1, 2, 1, 2, 1, 2]),
        (shape(2, 1, 2), crop(), [1, 2, 1, 2, 5, 6, 5, 6]),
        (shape(1, 2, 2), crop(), [1, 2, 3, 4, 1, 2, 3, 4]),
        (shape(2, 2, 1), Op::Conv(conv(Window::POINT, &[0, 1], &[0], 0)), [2, 2, 4, 4, 6, 6, 8, 8]),
    ];
    for (second, op, factors) in cases {
        let draft = Draft::new(patch).then(&[0], second, op, Linear).then(
            &[0, 1],
            patch,
            Op::Multiply { shift: 0 },
            Linear,
        );
        let expected: Vec<_> = input.iter().zip(factors).map(|(a, b)| a * b as f32).collect();
        assert_eq!(run(&draft.encode(), &input).0, expected);
    }
}

#[test]
fn a_large_depthwise_window_on_a_wide_image_sums_every_tap() {
    // Around the 64 taps and 128 columns that a vector kernel takes at a time.
    for kernel in [[7, 9], [8, 8], [5, 13], [11, 13], [1, 129]] {
        let (image, taps) = (shape(12, 131, 18), usize::from(kernel[0] * kernel[1]));
        let (pad, bias) = (kernel.map(|side| side / 2), words(&[0; 18]));
        let weights = halves(&Vec::from_iter((1..=18).cycle().take(18 * taps)));
        let op = Depthwise { window: window(kernel, [1, 1], pad), weights, bias, shift: 0 };
        let mut draft = Draft::new(image).then(&[0], image, Op::Depthwise(op), Linear);
        draft.exit.layout = Layout::ChannelsLast;
        let (found, _) = run(&draft.encode(), &vec![1.0; image.values()]);
        let inside = |axis: usize, at: u16| {
            let reached = at..at + kernel[axis];
            reached.filter(|n| (pad[axis]..pad[axis] + image.size()[axis]).contains(n)).count()
        };
        let places = (0..12).flat_map(|y| (0..131).map(move |x| inside(0, y) * inside(1, x)));
        let expected = places.flat_map(|taps| (1..=18).map(move |weight| (taps * weight) as f32));
        assert!(found == Vec::from_iter(expected), "{kernel:?}");
    }
}
