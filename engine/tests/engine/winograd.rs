//! Layers that are wide enough for the vector kernels to use Winograd's algorithm, at the sizes of
//! weights and values at which each of its sums could overflow.

use engine::Kernel;
use engine::format::{Activation, Op, Shape, Window};

use crate::draft::{Draft, bits, conv, halves, run, shape, window, with_engine};
use crate::random::Random;
use crate::streams::{in_pieces, whole};

/// A convolution of the input, of its ReLU or of both, with weights of any size.
fn wide(random: &mut Random, input: Shape, window: Window, output: Shape) -> Draft {
    let (sources, filters) = (random.pick(&[&[0][..], &[1], &[1, 0]]), output.channels);
    // Past 3640, nine weights of one sign need more than 16 bits, and past 10,922 three.
    let largest = random.pick(&[40, 1000, 3640, 4000, 7000, 9000, 10_922, 11_500]);
    let (alike, mut weights) = (random.one_in(3), vec![]);
    for _ in 0..usize::from(window.kernel[0] * window.kernel[1] * filters) * sources.len() {
        let weight = |_| if alike { largest } else { random.int(-largest, largest) } as i16;
        weights.extend((0..input.channels).map(weight));
        weights.resize(weights.len().next_multiple_of(2), 0);
    }
    let terms = weights.len() as u32 / u32::from(filters);
    let growth = if alike { terms } else { terms.isqrt() } * largest as u32;
    let shift = (growth.ilog2() as i32 + random.int(-2, 1)).min(24) as u8;
    let bias = (100i64 << shift) as i32;
    let bias: Vec<_> = (0..filters).map(|_| random.int(-bias, bias)).collect();
    let slopes: Vec<_> = (0..filters).map(|_| random.int(-32768, 32767) as i16).collect();
    let activations = [Activation::Linear, Activation::Tanh, Activation::Prelu(halves(&slopes))];
    let mut draft = Draft::new(input);
    if sources.contains(&1) {
        draft = draft.then(&[0], input, Op::Identity, Activation::LeakyRelu(0));
    }
    let op = Op::Conv(conv(window, &weights, &bias, shift));
    draft.then(sources, output, op, random.pick(&activations))
}

fn three_by_three(random: &mut Random) -> Draft {
    let input = shape(random.size(4, 14), random.size(4, 14), random.size(15, 70));
    let dilation = [(); 2].map(|()| random.pick(&[1, 1, 1, 2, 3]));
    let pad = dilation.map(|dilation| random.pick(&[dilation, dilation, 0, 4]));
    let (height, width) = (input.height + random.size(0, 1), input.width - random.size(0, 1));
    let output = shape(height, width, random.size(14, 50));
    wide(random, input, Window { dilation, ..window([3, 3], [1, 1], pad) }, output)
}

fn along_time(random: &mut Random) -> Draft {
    let (taps, dilation) = (random.size(3, 9), random.pick(&[1, 1, 2, 3, 8]));
    let pad = random.size(0, (taps - 1) * dilation);
    let window = Window { dilation: [1, dilation], ..window([1, taps], [1, 1], [0, pad]) };
    let [input, output] =
        [(15, 50), (6, 40)].map(|(low, high)| shape(1, 150, random.size(low, high)));
    let mut draft = wide(random, input, window, output);
    draft.extra = vec![0; draft.layers.len()];
    draft
}

/// Inputs that reach `size`: all of them, some, or a few. Now and then one is missing.
fn reaching(random: &mut Random, values: usize, size: f32) -> Vec<f32> {
    let mut sample = match random.size(0, 2) {
        0 => vec![size; values],
        1 => random.floats(values, size),
        _ => random.floats(values, size.min(3000.0)),
    };
    for _ in 0..6 {
        sample[random.int(0, values as i32 - 1) as usize] = random.pick(&[size, -size]);
    }
    if random.one_in(6) {
        sample[values / 2] = f32::NAN;
    }
    sample
}

#[test]
fn wide_three_by_three_layers_give_the_bits_of_the_direct_sum() {
    let (mut outputs, mut withheld) = (0, 0);
    for seed in 0..150 {
        let mut random = Random(seed);
        let draft = three_by_three(&mut random);
        let (values, mut input) = (draft.entry.shape.values(), vec![]);
        // Four values of up to 8191 fit 16 bits, and two of up to 16383.
        for size in [3.0, 8191.0, 8192.0, 11_000.0, 16_384.0, 32_766.0] {
            input.extend(reaching(&mut random, values, size));
        }
        let output = run(&draft.encode(), &input).0;
        outputs += output.len();
        withheld += output.iter().filter(|value| value.is_nan()).count();
    }
    assert!(withheld > outputs / 100 && withheld < outputs / 3, "{withheld} of {outputs} withheld");
}

/// Two outputs share a vector where each fills half of it.
#[test]
fn thin_three_by_three_layers_give_the_bits_of_the_direct_sum() {
    for seed in 0..60 {
        let mut random = Random(seed);
        let input = shape(3, random.size(20, 70), random.size(1, 16));
        let output = Shape { channels: random.pick(&[2, 4, 7, 8, 15, 16]), ..input };
        let draft = wide(&mut random, input, window([3, 3], [1, 1], [1, 1]), output);
        let input = [3000.0, 32_766.0].map(|size| reaching(&mut random, input.values(), size));
        assert!(run(&draft.encode(), &input.concat()).0.iter().any(|value| value.is_finite()));
    }
}

#[test]
fn wide_layers_along_time_give_the_bits_of_the_direct_sum() {
    let (mut outputs, mut withheld) = (0, 0);
    for seed in 0..120 {
        let mut random = Random(seed);
        let draft = along_time(&mut random);
        let file = draft.encode();
        for size in [3.0, 2000.0, 8000.0, 16_383.0, 16_384.0] {
            let signal = reaching(&mut random, draft.entry.shape.values(), size);
            let expected = whole(&draft, &signal);
            let (at_once, _) = run(&file, &signal);
            let cut = with_engine(&file, Kernel::fastest(), |engine, _| {
                in_pieces(&mut random, engine, &signal)
            });
            assert!(bits(&cut) == bits(&expected), "seed {seed}, size {size}");
            outputs += at_once.len();
            withheld += at_once.iter().filter(|value| value.is_nan()).count();
        }
    }
    assert!(withheld > outputs / 100 && withheld < outputs / 3, "{withheld} of {outputs} withheld");
}
