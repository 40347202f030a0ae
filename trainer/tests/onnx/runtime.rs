//! Against ONNX Runtime and onnx's checker, through `runtime.py`.

use std::panic::catch_unwind;
use std::path::Path;
use std::process::Command;

use trainer::graph::{Layout, Op};
use trainer::onnx::{export, read};

use crate::files::{assert_matches, floats};
use crate::networks::*;

/// The samples in each case that the script writes.
const SAMPLES: usize = 16;

fn python(task: &str, path: &Path) -> String {
    let python = std::env::var("SKYSIEVE_PYTHON").expect("set SKYSIEVE_PYTHON to run this test");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/onnx/runtime.py");
    let output = Command::new(python)
        .env("ORT_DISABLE_TELEMETRY", "1")
        .args([script, task])
        .arg(path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON with onnx and onnxruntime"]
fn our_exports_pass_the_checker_and_run_in_onnx_runtime() {
    let mut small = perceptron(&[10, 5, 3, 2], &RELU, 0);
    small.affine();
    small.then(Op::Tanh);
    small.merge(Op::Concat, 0);
    let nets = [
        small,
        deep_unet(0.1),
        every_operator(Layout::ChannelsFirst),
        every_operator(Layout::ChannelsLast),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = |index: usize, ending: &str| folder.path().join(format!("{index}.{ending}"));
    for (index, net) in nets.iter().enumerate() {
        std::fs::write(path(index, "onnx"), export(&net.graph)).unwrap();
    }
    python("check", folder.path());
    for (index, net) in nets.iter().enumerate() {
        let values = floats(&path(index, "f32"));
        let (inputs, expected) = values.split_at(SAMPLES * net.graph.input_shape().values());
        assert!(relative_rms(&float(&net.graph, inputs), expected) < 1e-5, "network {index}");
    }
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON with onnx and onnxruntime"]
fn other_peoples_graphs_give_onnx_runtimes_answers() {
    let folder = tempfile::tempdir().unwrap();
    let names = python("accepted", folder.path());
    assert!(names.lines().count() > 50);
    let fails = |name: &&str| {
        catch_unwind(|| assert_matches(&folder.path().join(name), None, SAMPLES)).is_err()
    };
    assert_eq!(Vec::from_iter(names.lines().filter(fails)), [""; 0]);
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON with onnx"]
fn what_cannot_run_is_refused_by_the_name_of_its_node() {
    let folder = tempfile::tempdir().unwrap();
    let cases = python("refused", folder.path());
    assert!(cases.lines().count() > 15);
    for (name, words) in cases.lines().map(|case| case.split_once(' ').unwrap()) {
        let refusal = match read(&folder.path().join(name), None) {
            Ok(graph) => {
                let samples =
                    Net::new(graph.input_shape(), graph.input_layout, 0).samples(SAMPLES, 0);
                trainer::quantize::quantize(&graph, &samples, "")
                    .map(drop)
                    .expect_err(words)
                    .to_string()
            }
            Err(refusal) => refusal.to_string(),
        };
        assert!(refusal.contains("node 'last'") && refusal.contains(words), "{words}: {refusal}");
    }
}
