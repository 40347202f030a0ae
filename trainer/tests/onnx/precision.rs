//! Glitches, in the calibration samples and afterwards, and what the new operators cost.

use engine::Model;
use engine::format::{Activation, Op as LayerOp};
use ndarray::Array1;
use trainer::graph::{Graph, Layout, Op, Shape};
use trainer::onnx::read;
use trainer::quantize::{
    Clips, MAX_RELATIVE_RMS, QuantizeError, Quantized, Settings, quantize, quantize_with,
};

use crate::files::exported;
use crate::networks::*;

fn noise(graph: &Graph, count: usize, seed: u64) -> Vec<f32> {
    Net::new(graph.input_shape(), graph.input_layout, 0).samples(count, seed)
}

fn published(name: &str) -> (Graph, Quantized) {
    let graph = read(&exported(&format!("{name}.onnx")), None).unwrap();
    let graph = if graph.is_stream() { graph.with_width(500).unwrap() } else { graph };
    let quantized = quantize(&graph, &noise(&graph, 16, 0), "").unwrap();
    (graph, quantized)
}

fn clip(channels: usize, bound: f32) -> Op {
    let [low, high] = [-bound, bound].map(|bound| Array1::from_elem(channels, bound));
    Op::Clip { low, high }
}

/// Three 3×3 convolutions, so that an input reaches three pixels each way.
fn small_net(activation: &Op) -> Net {
    let mut net = Net::new(Shape::new(1, 32, 32), Layout::ChannelsFirst, 11);
    for _ in 0..2 {
        net.conv(8, 3, 1);
        net.then(activation.clone());
    }
    net.conv(1, 3, 1);
    net
}

#[test]
fn one_bright_or_missing_value_costs_only_its_receptive_field() {
    for activation in [RELU, Op::Tanh, Op::Unary(trainer::graph::Unary::Gelu)] {
        let net = small_net(&activation);
        let file = quantize(&net.graph, &net.samples(8, 0), "").unwrap().bytes;
        for glitch in [30.0, 300.0, 3e3, 3e4, -1e5, 1e12, f32::NAN] {
            let mut inputs = net.samples(1, 1);
            inputs[10 * 32 + 10] = glitch;
            let (found, expected) = (integer(&file, &inputs), float(&net.graph, &inputs));
            let is_near = |at: &usize| (at / 32).abs_diff(10) <= 3 && (at % 32).abs_diff(10) <= 3;
            let (near, far): (Vec<usize>, Vec<usize>) = (0..32 * 32).partition(is_near);
            let [far_found, far_expected] =
                [&found, &expected].map(|all| Vec::from_iter(far.iter().map(|&at| all[at])));
            let error = relative_rms(&far_found, &far_expected);
            assert!(error < 0.01, "{activation:?} beside {glitch}: {error:.1e}");
            // Near it, an output is accurate or withheld.
            for at in near.into_iter().filter(|&at| found[at].is_finite()) {
                let (found, expected) = (found[at], expected[at]);
                assert!(
                    (found - expected).abs() < 0.05 * expected.abs().max(1.0),
                    "{found} for {expected}"
                );
            }
        }
    }
}

#[test]
fn a_stated_clip_is_honoured_at_any_input_size() {
    let mut nets = vec![published("flagger").0];
    for (shape, layout) in
        [(Shape::vector(6), Layout::Vector), (Shape::new(2, 12, 12), Layout::ChannelsLast)]
    {
        for first in [clip(shape.channels, 10.0), Op::Tanh] {
            let mut net = Net::new(shape, layout, 12);
            net.affine();
            net.then(first);
            let _ = if layout == Layout::Vector { net.dense(12) } else { net.conv(12, 3, 1) };
            net.then(RELU);
            net.dense(2);
            nets.push(net.graph);
        }
    }
    // In a stream, a filter may come before the clip.
    let mut filtered = Net::new(Shape::new(1, 1, 500), Layout::ChannelsFirst, 13);
    filtered.graph.axes.clone_from(&nets[0].axes);
    let taps = Op::conv_same(filtered.draw((4, 1, 1, 5), 0.5), Array1::zeros(4), [1, 1], [1, 500]);
    filtered.then(taps);
    filtered.then(clip(4, 6.0));
    filtered.dense(1);
    nets.push(filtered.graph);

    for (case, graph) in nets.iter().enumerate() {
        let quantized =
            quantize(graph, &noise(graph, 300.min(6000 / graph.input_shape().values()), 0), "")
                .unwrap();
        assert_eq!(quantized.clips, Clips::AnyInput, "case {case}");
        for (every, size) in [(97, 1e5), (1, 1e3)] {
            let mut inputs = noise(graph, 20, 1);
            inputs.iter_mut().step_by(every).for_each(|value| *value *= size);
            let pairs = integer(&quantized.bytes, &inputs).into_iter().zip(float(graph, &inputs));
            let (found, expected): (Vec<f32>, Vec<f32>) =
                pairs.filter(|pair| !pair.0.is_nan()).unzip();
            // Where glitches cancel in a filter before its clip, rounded weights leave it in doubt.
            let cancels = case == nets.len() - 1 && every == 1;
            let all = 20 * graph.output_shape().values();
            assert!(found.len() >= if cancels { all * 9 / 10 } else { all }, "case {case}, {size}");
            let error = relative_rms(&found, &expected);
            assert!(error < MAX_RELATIVE_RMS, "case {case}, {size}: {error:.1e}");
        }
    }
}

#[test]
fn a_clip_too_far_out_to_honour_costs_no_precision() {
    let mut net = Net::new(Shape::vector(6), Layout::Vector, 14);
    for _ in 0..2 {
        net.then(clip(6, 1e6));
        net.dense(6);
    }
    let quantized = quantize(&net.graph, &net.samples(500, 0), "").unwrap();
    assert_eq!(quantized.clips, Clips::OutOfReach);
    let inputs = net.samples(100, 1);
    assert!(relative_rms(&integer(&quantized.bytes, &inputs), &float(&net.graph, &inputs)) < 1e-3);
    assert!(integer(&quantized.bytes, &[1e7; 6]).iter().all(|value| value.is_nan()));
}

#[test]
fn glitches_in_the_calibration_samples_leave_a_good_model() {
    for activation in [RELU, Op::Tanh] {
        for (net, count) in
            [(perceptron(&[5, 16, 2], &activation, 15), 1000), (small_net(&activation), 6)]
        {
            // One value of 2³¹; then one in a hundred, of 3σ to 10⁵σ.
            let (mut one, mut many) = (net.samples(count, 0), net.samples(count, 0));
            one[2500] = 2f32.powi(31);
            for (k, value) in many.iter_mut().step_by(101).enumerate() {
                *value += 3.0 * 10f32.powf((k % 10) as f32 / 2.0);
            }
            for calibration in [one, many] {
                let (quantized, inputs) =
                    (quantize(&net.graph, &calibration, "").unwrap(), net.samples(count, 1));
                let error =
                    relative_rms(&integer(&quantized.bytes, &inputs), &float(&net.graph, &inputs));
                assert!(error <= MAX_RELATIVE_RMS, "{activation:?}, {count}: {error:.1e}");
                assert!(quantized.outliers > 0 || activation == RELU);
            }
        }
    }
}

#[test]
fn depthwise_and_dilated_weights_keep_their_size() {
    for name in ["depthwise", "flagger"] {
        let (graph, quantized) = published(name);
        let model = Model::load(&quantized.bytes).unwrap();
        let stored = model.network().layers.iter().map(|layer| match &layer.op {
            LayerOp::Conv(conv) => conv.weights.len() + conv.bias.len(),
            LayerOp::Depthwise(conv) => conv.weights.len() + conv.bias.len(),
            _ => 0,
        });
        // Odd numbers of channels are padded to pairs.
        assert!(stored.sum::<usize>() < graph.parameters() * 11 / 10, "{name}");
    }
}

#[test]
fn a_chain_of_elementwise_nodes_is_one_table_on_the_layer_before_it() {
    let (_, quantized) = published("mean-variance");
    let model = Model::load(&quantized.bytes).unwrap();
    let tables =
        model.network().layers.iter().map(|layer| matches!(layer.activation, Activation::Table(_)));
    // SiLU, GELU, and softplus with its test for large inputs; then the two heads are joined.
    assert_eq!(Vec::from_iter(tables), [true, true, true, false]);
    assert!(model.is_per_pixel());
    assert!(quantized.layers.iter().all(|layer| layer.relative_rms.unwrap() < 1e-3));
}

#[test]
fn a_conv1d_network_is_a_stream_whose_length_follows_its_input() {
    let (graph, quantized) = published("flagger");
    let model = Model::load(&quantized.bytes).unwrap();
    assert!(model.is_stream());
    assert_eq!([1, 77, 10_000_000].map(|steps| model.output_steps(steps)), [1, 77, 10_000_000]);
    let (short, pieces) =
        graph.in_pieces(&Vec::from_iter((0..2500).map(|at| at as f32)), 2500).unwrap();
    assert_eq!((short.input_shape().width, pieces.len()), (1024, 3072));
    assert_eq!([pieces[1024], pieces[2048], pieces[3071]], [1024.0, 1476.0, 2499.0]);
}

#[test]
fn the_caller_can_stop_the_work_at_any_stage() {
    let net = small_net(&RELU);
    for last in ["measuring ranges", "choosing ranges", "sizing weights"] {
        let settings = Settings { proceed: &|stage, _, _| stage != last, ..Settings::default() };
        let stopped = quantize_with(&net.graph, &net.samples(2, 0), &settings);
        assert!(matches!(stopped, Err(QuantizeError::Interrupted)), "{last}");
    }
}
