//! Layers that are wide enough for the vector kernels to use Winograd's algorithm, at the sizes of
//! weights and values at which each of its sums could overflow.

use engine::format::{Activation, Op, Window};

use crate::draft::{Draft, conv, halves, run, shape, window};
use crate::random::Random;

/// A 3×3 convolution of the input and, in some, of a copy of it too.
fn wide(random: &mut Random) -> Draft {
    let input = shape(random.size(4, 14), random.size(4, 14), random.size(15, 70));
    let (sources, filters) = (random.pick(&[&[0][..], &[0], &[1, 0]]), random.size(14, 50));
    let dilation = [(); 2].map(|()| random.pick(&[1, 1, 1, 2, 3]));
    let pad = dilation.map(|dilation| random.pick(&[dilation, dilation, 0, 4]));
    // Past 3640, nine weights of one sign need more than 16 bits.
    let (largest, alike) = (random.pick(&[40, 1000, 3640, 4000, 7000, 9000]), random.one_in(3));
    let mut weights = vec![];
    for _ in 0..9 * usize::from(filters) * sources.len() {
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
    let op = conv(Window { dilation, ..window([3, 3], [1, 1], pad) }, &weights, &bias, shift);
    let output = shape(input.height + random.size(0, 1), input.width - random.size(0, 1), filters);
    let mut draft = Draft::new(input);
    if sources.len() > 1 {
        draft = draft.then(&[0], input, Op::Identity, Activation::LeakyRelu(0));
    }
    draft.then(sources, output, Op::Conv(op), random.pick(&activations))
}

#[test]
fn wide_three_by_three_layers_give_the_bits_of_the_direct_sum() {
    let (mut outputs, mut withheld) = (0, 0);
    for seed in 0..150 {
        let mut random = Random(seed);
        let draft = wide(&mut random);
        let (values, mut input) = (draft.entry.shape.values(), vec![]);
        // Four values of up to 8191 fit 16 bits, and two of up to 16383.
        for size in [3.0, 8191.0, 8192.0, 11_000.0, 16_384.0, 32_766.0] {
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
            input.extend(sample);
        }
        let output = run(&draft.encode(), &input).0;
        outputs += output.len();
        withheld += output.iter().filter(|value| value.is_nan()).count();
    }
    assert!(withheld > outputs / 100 && withheld < outputs / 3, "{withheld} of {outputs} withheld");
}
