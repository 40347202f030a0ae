//! Single values against their definitions, on every kernel.

use engine::Model;
use engine::arithmetic::{MISSING, exponent, magnitude, tanh};
use engine::format::Activation::{self, LeakyRelu, Linear, Tanh};
use engine::format::{Op, Shape, Table, Window};
use engine::overflow::Run;

use crate::draft::{Draft, bits, conv, floats, halves, run};
use crate::random::Random;

fn dense(weights: &[i16], bias: i32, shift: u8) -> Op<'static> {
    let mut weights = weights.to_vec();
    weights.resize(weights.len().next_multiple_of(2), 0);
    Op::Conv(conv(Window::POINT, &weights, &[bias], shift))
}

/// Runs `op` both as a per-pixel layer and, on patches of two equal pixels, as a patch layer.
fn both(
    channels: u16,
    op: Op<'static>,
    activation: Activation<'static>,
    input: &[f32],
) -> Vec<f32> {
    let sources: &[u16] = if matches!(op, Op::Add { .. }) { &[0, 0] } else { &[0] };
    let [pixels, patches] = [1, 2].map(|width| {
        let shape = Shape { height: 1, width, channels };
        let draft =
            Draft::new(shape).then(sources, Shape { channels: 1, ..shape }, op.clone(), activation);
        let input: Vec<_> =
            input.chunks(channels.into()).flat_map(|x| x.repeat(width.into())).collect();
        run(&draft.encode(), &input).0.into_iter().step_by(width.into()).collect::<Vec<_>>()
    });
    assert_eq!(bits(&pixels), bits(&patches));
    pixels
}

#[test]
fn every_operator_rounds_once() {
    // 7984·755/2¹⁹ is 11.497, which a first rounding to sixteenths would carry on to 12.
    assert_eq!(both(1, dense(&[755], 0, 19), Linear, &[7984.0]), [11.0]);
    let add = Op::Add { weights: halves(&[700, 55]), shift: 19 };
    assert_eq!(both(1, add, Linear, &[7984.0]), [11.0]);
}

#[test]
fn ties_go_upward_in_layers_and_to_even_at_the_entry() {
    for op in [dense(&[1], 0, 1), Op::Add { weights: halves(&[1, 0]), shift: 1 }] {
        assert_eq!(both(1, op, Linear, &[1.0, -1.0, 3.0, -3.0]), [1.0, 0.0, 2.0, -1.0]);
    }
    let ties = [0.5, 1.5, 2.5, -0.5, -1.5];
    assert_eq!(both(1, dense(&[1], 0, 0), Linear, &ties), [0.0, 2.0, 2.0, 0.0, -2.0]);
}

#[test]
fn the_exit_does_not_fuse_its_product_and_sum() {
    let (scale, offset) = (4.956_984e-4_f32, 0.449_952_4_f32);
    let mut draft =
        Draft::new(Shape::pixel(1)).then(&[0], Shape::pixel(1), dense(&[1], 0, 0), Linear);
    (draft.exit.scale, draft.exit.offset) = (floats(&[scale]), floats(&[offset]));
    let apart = -791.0 * scale + offset;
    assert_ne!(apart, (-791.0 * f64::from(scale) + f64::from(offset)) as f32);
    assert_eq!(run(&draft.encode(), &[-791.0; 64]).0, [apart; 64]);
}

#[test]
fn a_pair_of_products_does_not_saturate_at_sixteen_bits() {
    assert_eq!(both(2, dense(&[127, 127], 0, 1), Linear, &[255.0, 255.0]), [32385.0]);
}

#[test]
fn sums_past_thirty_two_bits_are_exact() {
    for (terms, whole, expected) in [(516, true, 32764.0), (517, false, MISSING)] {
        let (shape, op) = (Shape::pixel(terms), dense(&vec![127; terms.into()], 0, 16));
        let file = Draft::new(shape).then(&[0], Shape::pixel(1), op.clone(), Linear).encode();
        assert_eq!(Model::load(&file).unwrap().run_of(0) == Run::Whole, whole);
        assert_eq!(bits(&both(terms, op, Linear, &vec![32766.0; terms.into()])), bits(&[expected]));
    }
    assert_eq!(both(517, dense(&[127; 517], 0, 17), Linear, &[32766.0; 517]), [16414.0]);
    // Partial sums reach 2⁴¹ and then cancel.
    let weights = [[32000; 2000], [-32000; 2000]].concat();
    assert_eq!(both(4000, dense(&weights, 5 << 12, 12), Linear, &[32766.0; 4000]), [5.0]);
}

#[test]
fn a_value_out_of_range_is_missing_and_never_clipped() {
    let found = both(1, dense(&[1], 0, 0), Linear, &[32766.0, -32766.0, 32767.0, -32767.0, 1e9]);
    assert_eq!(bits(&found), bits(&[32766.0, -32766.0, MISSING, MISSING, MISSING]));
    let found = both(1, dense(&[2], 0, 0), LeakyRelu(0), &[16383.0, 16384.0, -16384.0]);
    assert_eq!(bits(&found), bits(&[32766.0, MISSING, MISSING]));
    assert_eq!(both(1, dense(&[100], 0, 0), Tanh, &[30000.0, -30000.0]), [32765.0, -32765.0]);
}

#[test]
fn tanh_is_within_a_step_and_a_quarter_for_every_input() {
    let inputs: Vec<_> = (-32766..=32766).map(|value| value as f32).collect();
    for op in [dense(&[1], 0, 0), Op::Identity] {
        for (&input, output) in inputs.iter().zip(both(1, op, Tanh, &inputs)) {
            let exact = (f64::from(input) / 6144.0).tanh() * 32767.0;
            assert!((f64::from(output) - exact).abs() < 1.25, "tanh({input}) gave {output}");
        }
    }
    assert_eq!([0, 32767, -32768, i32::MIN].map(tanh), [0, 32765, -32765, -32765]);
}

#[test]
fn leaky_relu_scales_every_negative_value() {
    let inputs: Vec<_> = (-32766..=32766).map(|value| value as f32).collect();
    for (&input, output) in inputs.iter().zip(both(1, dense(&[1], 0, 0), LeakyRelu(6554), &inputs))
    {
        let exact = f64::from(input) * if input < 0.0 { 6554.0 / 32768.0 } else { 1.0 };
        assert_eq!(f64::from(output), (exact + 0.5).floor());
    }
}

#[test]
fn the_exponent_is_the_least_that_fits() {
    let peaks = [0.0, 32765.998, 32766.0, -65531.996, 65532.0, f32::MAX];
    assert_eq!(peaks.map(|peak| exponent(magnitude(peak))), [0, 0, 1, 1, 2, 48]);
    let mut draft =
        Draft::new(Shape::pixel(1)).then(&[0], Shape::pixel(1), dense(&[1], 64, 1), Linear);
    draft.entry.exponent = true;
    assert_eq!(run(&draft.encode(), &[10.0, 1_024_000.0]).0, [37.0, 512_032.0]);
    let largest = 32766.0 * 2f32.powi(48);
    assert_eq!(run(&draft.encode(), &[largest]).1, 0);
    assert_eq!(run(&draft.encode(), &[largest * 1.0001, -1.6375e30]).1, 2);
}

#[test]
fn a_table_follows_smooth_and_kinked_functions_within_three_steps() {
    // Each with the steps for one unit of its input and of its output.
    type Case = (fn(f64) -> f64, f64, f64);
    let functions: [Case; 6] = [
        (|x| x * 0.5 * (1.0 + libm::erf(x / 2f64.sqrt())), 2048.0, 2040.0),
        (|x| x / (1.0 + (-x).exp()), 2048.0, 2040.0),
        (|x| 1.0 / (1.0 + (-x).exp()), 2730.0, 32766.0),
        (|x| x.exp().ln_1p(), 1500.0, 1490.0),
        (|x| if x < 0.0 { x.exp_m1() } else { x }, 3000.0, 2990.0),
        (|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0), 2048.0, 2040.0),
    ];
    let inputs: Vec<_> = (-32766..=32766).map(|value| value as f32).collect();
    for (number, (function, input_one, output_one)) in functions.into_iter().enumerate() {
        let exact = |result: f64| function(result / input_one) * output_one;
        let table =
            Table { coefficients: halves(&Table::fit(exact).unwrap()), saturate: [false; 2] };
        let found = both(1, dense(&[1], 0, 0), Activation::Table(table), &inputs);
        let errors: Vec<_> =
            inputs.iter().zip(found).map(|(&r, v)| f64::from(v) - exact(r.into())).collect();
        let (worst, bias) =
            (errors.iter().fold(0.0, |a, b| b.abs().max(a)), errors.iter().sum::<f64>() / 65533.0);
        assert!(
            worst < 3.0 && bias.abs() < 0.2,
            "function {number}: {worst} at worst, {bias} on average"
        );
    }
    assert_eq!([Table::fit(|r| 2.0 * r), Table::fit(f64::sqrt)], [None, None]);
}

#[test]
fn a_clip_and_a_saturated_table_take_results_of_any_size() {
    let (steep, inputs) = (dense(&[30000], 0, 0), [-30000.0, 0.0, 30000.0]);
    assert_eq!(
        both(1, steep.clone(), Activation::Clip { low: -5, high: 6 }, &inputs),
        [-5.0, 0.0, 6.0]
    );
    let table =
        Table { coefficients: halves(&Table::fit(|_| 7.0).unwrap()), saturate: [true, false] };
    assert_eq!(
        bits(&both(1, steep, Activation::Table(table), &inputs)),
        bits(&[7.0, 7.0, MISSING])
    );
}

#[test]
fn a_prelu_takes_slopes_of_either_sign() {
    let pixel = Shape::pixel(3);
    let draft = Draft::new(pixel).then(
        &[0],
        pixel,
        Op::Identity,
        Activation::Prelu(halves(&[8192, -16384, i16::MIN])),
    );
    let found = run(&draft.encode(), &[-100.0, -100.0, -32766.0, 7.0, 7.0, 7.0]).0;
    assert_eq!(found, [-25.0, 50.0, 32766.0, 7.0, 7.0, 7.0]);
}

#[test]
fn softmax_is_within_a_hundred_thousandth_of_each_probability() {
    let pixel = Shape::pixel(7);
    let mut draft = Draft::new(pixel).then(&[0], pixel, Op::Identity, Linear);
    (draft.exit.softmax, draft.exit.scale) = (true, floats(&[1.0 / 1024.0; 7]));
    let input: Vec<_> =
        Random(1).floats(7 * 500, 30000.0).iter().map(|logit| logit.round()).collect();
    for (logits, found) in input.chunks(7).zip(run(&draft.encode(), &input).0.chunks(7)) {
        let power = |logit: &f32| (f64::from(*logit) / 1024.0).exp2();
        let sum: f64 = logits.iter().map(power).sum();
        assert!(
            logits
                .iter()
                .zip(found)
                .all(|(logit, &p)| (f64::from(p) * sum / power(logit) - 1.0).abs() < 1e-5)
        );
    }
}
