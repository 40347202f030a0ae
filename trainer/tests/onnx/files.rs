//! Real exports, our own, and damaged ones.

use std::path::{Path, PathBuf};

use trainer::graph::{Graph, Layout, Op, Shape};
use trainer::onnx::{export, import, read};
use trainer::quantize::{MAX_RELATIVE_RMS, quantize};

use crate::networks::*;

fn exported(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/onnx/exports").join(name)
}

pub fn floats(path: &Path) -> Vec<f32> {
    std::fs::read(path)
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes))
        .collect()
}

/// Checks the float graph and the engine against `NAME.f32`: `count` inputs, then their outputs.
pub fn assert_matches(onnx: &Path, sample: Option<&[usize]>, count: usize) {
    let name = onnx.display();
    let graph = read(onnx, sample).unwrap_or_else(|error| panic!("{name}: {error}"));
    let values = floats(&onnx.with_extension("f32"));
    let (inputs, expected) = values.split_at(count * graph.input_shape().values());
    let error = relative_rms(&float(&graph, inputs), expected);
    assert!(error < 1e-5, "{name}: the float graph is off by {error:.1e}");

    let calibration = Net::new(graph.input_shape(), graph.input_layout, 0).samples(32, 0);
    let quantized =
        quantize(&graph, &calibration, "").unwrap_or_else(|error| panic!("{name}: {error}"));
    let error = relative_rms(&integer(&quantized.bytes, inputs), expected);
    assert!(error <= MAX_RELATIVE_RMS, "{name}: the engine is off by {error:.1e}");
}

#[test]
fn pytorch_exports_give_pytorchs_answers() {
    assert_matches(&exported("pytorch-mlp.onnx"), None, 2);
    assert_matches(&exported("pytorch-unet.onnx"), None, 2);
    assert_matches(&exported("pytorch-script-unet.onnx"), Some(&[2, 9, 13]), 2);
}

#[test]
fn keras_exports_give_kerass_answers() {
    assert_matches(&exported("keras-mlp.onnx"), None, 2);
    assert_matches(&exported("keras-unet.onnx"), None, 2);
}

#[test]
fn an_open_size_needs_a_sample() {
    let refusal = read(&exported("pytorch-script-unet.onnx"), None).unwrap_err();
    assert!(refusal.to_string().contains("size is open"), "{refusal}");
}

#[test]
fn weights_that_were_left_behind_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let moved = folder.path().join("net.onnx");
    std::fs::copy(exported("pytorch-unet.onnx"), &moved).unwrap();
    let refusal = read(&moved, None).unwrap_err();
    assert!(refusal.to_string().contains("pytorch-unet.onnx.data"), "{refusal}");
}

#[test]
fn our_exports_come_back_as_the_same_function() {
    let small = perceptron(&[10, 5, 3, 2], &Op::Tanh, 0);
    assert_eq!(import(&export(&small.graph)).unwrap(), small.graph);
    for net in [
        deep_unet(0.1),
        every_operator(Layout::ChannelsFirst),
        every_operator(Layout::ChannelsLast),
    ] {
        let (back, inputs) = (import(&export(&net.graph)).unwrap(), net.samples(2, 0));
        assert!(relative_rms(&float(&back, &inputs), &float(&net.graph, &inputs)) < 1e-6);
    }
}

#[test]
fn a_small_file_cannot_ask_for_a_huge_axis() {
    let mut graph = Graph::new(Shape::vector(1 << 27), Layout::Vector).unwrap();
    graph.then("tanh", Op::Tanh).unwrap();
    let refusal = import(&export(&graph)).unwrap_err();
    assert!(refusal.to_string().contains("the limit is 65535"), "{refusal}");
}

#[test]
fn an_empty_constant_with_a_huge_axis_is_not_cut() {
    let refusal = import(include_bytes!("empty-constant.onnx")).unwrap_err();
    assert!(refusal.to_string().contains("the limit is 1048576"), "{refusal}");
}

#[test]
fn no_truncation_or_flipped_bit_panics() {
    for name in ["keras-unet.onnx", "pytorch-script-unet.onnx"] {
        let mut bytes = std::fs::read(exported(name)).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        let mut refused = 0;
        for at in (0..bytes.len()).step_by(11) {
            let _ = import(&bytes[..at]);
            bytes[at] ^= 1 << (at % 8);
            std::fs::write(&path, &bytes).unwrap();
            refused += usize::from(read(&path, Some(&[2, 9, 13])).is_err());
            bytes[at] ^= 1 << (at % 8);
        }
        assert!(refused > 30, "{name}: {refused}");
    }
    assert!(import(b"").is_err() && import(b"\x93NUMPY").is_err());
}
