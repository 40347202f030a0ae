//! Real exports, our own, and damaged ones.

use std::path::{Path, PathBuf};

use trainer::graph::{Axes, Graph, Layout, Op, Shape};
use trainer::onnx::{export, import, read};
use trainer::quantize::{MAX_RELATIVE_RMS, quantize};

use crate::networks::*;

pub fn exported(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/onnx/exports").join(name)
}

pub fn floats(path: &(impl AsRef<Path> + ?Sized)) -> Vec<f32> {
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
    let steps = sample.and_then(<[_]>::last).filter(|_| graph.is_stream());
    let graph = steps.map_or(graph.clone(), |&steps| graph.with_width(steps).unwrap());
    let values = floats(&onnx.with_extension("f32").to_string_lossy().replace("-script.", "."));
    let (inputs, expected) = values.split_at(count * graph.input_shape().values());
    let error = relative_rms(&float(&graph, inputs), expected);
    assert!(error < 1e-5, "{name}: the float graph is off by {error:.1e}");

    let calibration = Net::new(graph.input_shape(), graph.input_layout, 0).samples(32, 0);
    let quantized =
        quantize(&graph, &calibration, "").unwrap_or_else(|error| panic!("{name}: {error}"));
    let error = relative_rms(&integer(&quantized.bytes, inputs), expected);
    assert!(error <= MAX_RELATIVE_RMS, "{name}: the engine is off by {error:.1e}");
    println!("{name}: {} layers, relative rms {error:.1e}", quantized.layers.len());
}

/// The networks of `make_networks.py`, each with its output's axes.
pub const PUBLISHED: [(&str, &[usize]); 10] = [
    ("textbook-unet", &[1, 14, 18]),
    ("reflect-unet", &[1, 14, 18]),
    ("gelu-unet", &[1, 14, 18]),
    ("attention-unet", &[1, 14, 18]),
    ("squeeze-excite", &[1, 14, 18]),
    ("pixel-shuffle", &[1, 28, 36]),
    ("depthwise", &[2, 14, 18]),
    ("flagger", &[1, Axes::TIME]),
    ("classifier", &[3]),
    ("mean-variance", &[4]),
];

#[test]
fn published_networks_from_both_exporters_give_onnx_runtimes_answers() {
    for (name, output) in PUBLISHED {
        for file in [format!("{name}.onnx"), format!("{name}-script.onnx")] {
            assert_matches(&exported(&file), Some(&[1, 300]), 2);
            assert_eq!(read(&exported(&file), None).unwrap().array_axes().output, output, "{file}");
        }
    }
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

/// A protobuf field that holds `bytes`.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    prost::encode_length_delimiter(bytes.len(), &mut field).unwrap();
    [&field, bytes].concat()
}

#[test]
fn graphs_nested_too_deeply_for_the_stack_are_refused() {
    // A graph holds a node, which holds an attribute, which holds a graph.
    let nested = (0..2000).fold(Vec::new(), |graph, _| field(1, &field(5, &field(6, &graph))));
    let refusal = import(&field(7, &nested)).unwrap_err().to_string();
    assert!(refusal.contains("recursion limit") && refusal.len() < 200, "{refusal}");
}

#[test]
#[cfg(unix)]
fn weights_are_read_only_from_ordinary_files_in_the_models_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (model, data) =
        (folder.path().join("net.onnx"), folder.path().join("pytorch-unet.onnx.data"));
    let mut bytes = std::fs::read(exported("pytorch-unet.onnx")).unwrap();
    // Without their `length`, weights end where their shape says.
    while let Some(at) = bytes.windows(6).position(|key| key == b"length") {
        bytes[at] = b'_';
    }
    std::fs::write(&model, bytes).unwrap();
    std::fs::copy(exported("pytorch-unet.onnx.data"), &data).unwrap();
    assert_eq!(read(&model, None).unwrap(), read(&exported("pytorch-unet.onnx"), None).unwrap());

    std::fs::remove_file(&data).unwrap();
    std::os::unix::fs::symlink(exported("pytorch-unet.onnx.data"), &data).unwrap();
    assert!(read(&model, None).unwrap_err().to_string().contains("outside the model's folder"));
    std::fs::remove_file(&data).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&data).status().unwrap().success());
    assert!(read(&model, None).unwrap_err().to_string().contains("not an ordinary file"));
}

#[test]
fn no_truncation_or_flipped_bit_panics() {
    for name in ["keras-unet.onnx", "pytorch-script-unet.onnx", "squeeze-excite-script.onnx"] {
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
