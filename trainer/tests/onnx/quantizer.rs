//! Quantized models against their float networks, on inputs that the quantizer has not seen.

use engine::Model;
use engine::format::Op as LayerOp;
use engine::overflow::Run;
use ndarray::{Array1, Array2};
use trainer::graph::{Graph, Layout, Op, Shape};
use trainer::quantize::{MAX_RELATIVE_RMS, QuantizeError, quantize, quantize_unbounded};

use crate::networks::*;

fn model(net: &Net, calibration: &[f32]) -> Vec<u8> {
    quantize(&net.graph, calibration, "").unwrap().bytes
}

#[track_caller]
fn assert_close(net: &Net, file: &[u8], inputs: &[f32]) {
    let error = relative_rms(&integer(file, inputs), &float(&net.graph, inputs));
    assert!(error <= MAX_RELATIVE_RMS, "relative rms {error:.1e}");
}

fn times(values: &[f32], factor: f32) -> Vec<f32> {
    values.iter().map(|value| value * factor).collect()
}

#[test]
fn perceptrons_hold_at_twice_the_size_however_few_the_calibration_samples() {
    let shapes: [&[usize]; 5] =
        [&[10, 5, 3, 2], &[1, 9, 1], &[7, 33, 17, 9, 3], &[40, 130, 64, 5], &[3, 2]];
    for (seed, widths) in (0..).zip(shapes) {
        for activation in [Op::Tanh, RELU, LEAKY] {
            let net = perceptron(widths, &activation, seed);
            for count in [4, 16, 1000] {
                let file = model(&net, &net.samples(count, seed));
                assert_close(&net, &file, &net.samples(1000, 99));
                assert_close(&net, &file, &times(&net.samples(1000, 98), 2.0));
            }
        }
    }
}

#[test]
fn the_papers_network_takes_the_fastest_path() {
    let net = perceptron(&[10, 5, 3, 2], &Op::Tanh, 0);
    let file = model(&net, &net.samples(1000, 0));
    let model = Model::load(&file).unwrap();
    let network = model.network();
    assert!(!network.entry.mix && !network.entry.exponent && network.exit.bypass.is_empty());
    assert_eq!(network.layers.len(), 3);
    assert!((0..3).all(|layer| model.run_of(layer) == Run::Whole));
}

#[test]
fn inputs_and_outputs_may_have_any_offsets_and_units() {
    let (size, offset) = ([1e-4, 1.0, 3e3, 0.02], [0.0, 2000.0, -1e4, 2.725]);
    for shape in [Shape::vector(4), Shape::new(4, 8, 8)] {
        for activation in [Op::Tanh, RELU] {
            let layout = if shape.height == 1 { Layout::Vector } else { Layout::ChannelsLast };
            let mut net = Net::new(shape, layout, 3);
            net.then(Op::Affine { scale: Array1::ones(4), offset: -Array1::from(offset.to_vec()) });
            net.then(Op::Affine {
                scale: Array1::from(size.to_vec()).recip(),
                offset: Array1::zeros(4),
            });
            let _ = if shape.height == 1 { net.dense(12) } else { net.conv(12, 3, 1) };
            net.then(activation);
            net.dense(1);
            net.then(Op::Affine { scale: Array1::ones(1), offset: Array1::from_elem(1, 300.0) });
            let inputs = |seed| -> Vec<f32> {
                net.samples(100, seed)
                    .iter()
                    .enumerate()
                    .map(|(i, x)| x * size[i % 4] + offset[i % 4])
                    .collect()
            };
            let outputs =
                [integer(&model(&net, &inputs(0)), &inputs(1)), float(&net.graph, &inputs(1))];
            let [found, expected] =
                outputs.map(|all| all.iter().map(|y| y - 300.0).collect::<Vec<_>>());
            assert!(relative_rms(&found, &expected) <= MAX_RELATIVE_RMS);
        }
    }
}

#[test]
fn channels_that_slept_during_calibration_may_wake() {
    for activation in [Op::Tanh, RELU] {
        let net = perceptron(&[6, 16, 8, 2], &activation, 4);
        let mut calibration = net.samples(500, 0);
        for sample in calibration.chunks_mut(6) {
            (sample[1], sample[4]) = (0.0, sample[4] * 1e-6);
        }
        assert_close(&net, &model(&net, &calibration), &times(&net.samples(500, 1), 0.5));
    }
}

#[test]
fn dead_and_tiny_filters_cost_the_others_nothing() {
    let mut net = Net::new(Shape::new(2, 8, 8), Layout::ChannelsFirst, 5);
    net.conv(4, 3, 1);
    for scale in [[0.0, 1e-9, 1.0, 1e5], [1.0, 1e9, 1.0, 1e-5]] {
        net.then(Op::Affine { scale: Array1::from(scale.to_vec()), offset: Array1::zeros(4) });
        net.then(LEAKY);
    }
    net.conv(2, 3, 1);
    assert_close(&net, &model(&net, &net.samples(2, 0)), &net.samples(4, 1));
}

#[test]
fn faint_pixels_stay_precise_beside_the_galactic_plane() {
    let mut net = Net::new(Shape::vector(5), Layout::Vector, 6);
    let differences =
        Array2::from_shape_fn((4, 5), |(to, from)| f32::from(to == from) - f32::from(from == 4));
    net.then(Op::Dense { weights: differences, bias: Array1::zeros(4) });
    for width in [16, 8] {
        net.dense(width);
        net.then(LEAKY);
    }
    let correction = net.dense(1);
    let mean = Op::Dense { weights: Array2::from_elem((1, 5), 0.2), bias: Array1::zeros(1) };
    net.push(mean, &[Graph::INPUT]);
    net.merge(Op::Add, correction);

    let brightness = |i: usize| 10f32.powi((i / 5 % 5) as i32);
    let calibration: Vec<f32> =
        net.samples(1000, 0).iter().enumerate().map(|(i, x)| x * brightness(i)).collect();
    let file = model(&net, &calibration);
    let faint = net.samples(500, 1);
    for factor in [0.3, 1.0, 1e4, 1e9] {
        assert_close(&net, &file, &times(&faint, factor));
    }
    // What all bands share never meets an integer.
    let lifted: Vec<f32> = faint.iter().map(|x| x + 300.0).collect();
    let lowered: Vec<f32> = integer(&file, &lifted).iter().map(|y| y - 300.0).collect();
    let error = relative_rms(&lowered, &float(&net.graph, &faint));
    assert!(error <= MAX_RELATIVE_RMS, "relative rms {error:.1e}");
}

#[test]
fn beyond_its_range_a_model_withholds_unless_it_is_unbounded() {
    let net = perceptron(&[4, 8, 2], &LEAKY, 6);
    let (calibration, bright) = (net.samples(1000, 0), times(&net.samples(200, 1), 1e4));
    assert!(integer(&model(&net, &calibration), &bright).iter().all(|value| value.is_nan()));
    assert_close(&net, &quantize_unbounded(&net.graph, &calibration, "").unwrap().bytes, &bright);
}

#[test]
fn a_residual_perceptron_of_many_blocks_holds() {
    let mut net = perceptron(&[5, 12], &RELU, 7);
    for _ in 0..6 {
        let stream = net.graph.output();
        net.dense(12);
        net.then(RELU);
        net.dense(12);
        net.merge(Op::Add, stream);
    }
    net.dense(2);
    assert_close(&net, &model(&net, &net.samples(300, 0)), &net.samples(300, 1));
}

#[test]
fn a_deep_unet_calibrated_on_one_patch_holds_at_any_brightness() {
    for (biases, faintest) in [(0.1, 0.1), (0.0, 1e-3)] {
        let net = deep_unet(biases);
        let file = model(&net, &net.samples(1, 0));
        for factor in [faintest, 1.0, 2.0, 1e6] {
            assert_close(&net, &file, &times(&net.samples(1, 1), factor));
        }
        assert_close(&net, &file, &vec![5.0; net.graph.input_shape().values()]);
    }
}

#[test]
fn joins_cost_no_layer() {
    let net = deep_unet(0.1);
    let file = model(&net, &net.samples(1, 0));
    let model = Model::load(&file).unwrap();
    let layers = &model.network().layers;
    assert_eq!(layers.iter().filter(|layer| matches!(layer.op, LayerOp::Conv(_))).count(), 12);
    assert_eq!(layers.iter().filter(|layer| layer.op == LayerOp::Identity).count(), 5);
    assert_eq!(layers.len(), 17);
}

#[test]
fn every_operator_holds_in_both_layouts() {
    for layout in [Layout::ChannelsFirst, Layout::ChannelsLast] {
        let net = every_operator(layout);
        assert_close(&net, &model(&net, &net.samples(4, 0)), &times(&net.samples(4, 1), 2.0));
    }
}

#[test]
fn missing_samples_are_left_out_and_counted() {
    let net = perceptron(&[3, 4, 1], &RELU, 8);
    let clean = net.samples(50, 0);
    let holed = [&[0.0, f32::NAN, 0.0], &clean[..], &[-1.6375e30; 3]].concat();
    let quantized = quantize(&net.graph, &holed, "").unwrap();
    assert_eq!((quantized.skipped, quantized.bytes), (2, model(&net, &clean)));
    for useless in [&[][..], &[0.0; 6], &[f32::INFINITY; 3]] {
        assert!(matches!(quantize(&net.graph, useless, ""), Err(QuantizeError::NoSamples)));
    }
    assert!(matches!(quantize(&net.graph, &[1.0; 4], ""), Err(QuantizeError::Length { .. })));
}

#[test]
fn a_network_that_sixteen_bits_cannot_follow_is_refused() {
    let mut net = Net::new(Shape::vector(3), Layout::Vector, 9);
    net.biases = 0.0;
    net.dense(4);
    net.then(Op::Tanh);
    let refusal = quantize(&net.graph, &times(&net.samples(100, 0), 1e-3), "").unwrap_err();
    assert!(matches!(refusal, QuantizeError::Inaccurate(error, _) if error > 0.01), "{refusal}");
}

#[test]
fn a_kernel_beyond_the_engine_is_named() {
    let mut net = Net::new(Shape::new(1, 4, 4), Layout::ChannelsFirst, 0);
    net.conv(1, usize::from(engine::format::MAX_KERNEL) + 1, 1);
    let refusal = quantize(&net.graph, &net.samples(1, 0), "").unwrap_err().to_string();
    assert!(refusal.contains("node 'step1': its kernel"), "{refusal}");
}
