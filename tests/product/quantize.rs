//! `quantize`, and what its models can do afterwards.

use std::fs;

use ndarray::{Array, Array1, Array2, Axis};
use skysieve::card::{Separation, Target};
use skysieve::sky::{Instrument, Stokes};
use skysieve::{Card, npy};
use trainer::graph::{Graph, Layout, Op, Shape};

use crate::support::Scratch;

const QUANTIZE: [&str; 4] = ["quantize", "net.onnx", "--calibrate", "x.npy"];

/// A folder with a network that gives the ReLU of the mean of five bands, and samples for it.
fn prepared() -> (Scratch, Array2<f32>) {
    let mut graph = Graph::new(Shape::vector(5), Layout::Vector).unwrap();
    let mean = Op::Dense { weights: Array2::from_elem((1, 5), 0.2), bias: Array1::zeros(1) };
    graph.then("mean", mean).unwrap();
    graph.then("relu", Op::LeakyRelu { slope: 0.0 }).unwrap();
    let samples = Array::from_shape_fn((200, 5), |(n, c)| ((n * 37 + c * 11) % 101) as f32 - 50.0);
    let scratch = Scratch::new();
    fs::write(scratch.path("net.onnx"), trainer::onnx::export(&graph)).unwrap();
    npy::write(&scratch.path("x.npy"), samples.view()).unwrap();
    (scratch, samples)
}

fn write_card(scratch: &Scratch, stokes: &[Stokes]) {
    let target = Target { component: "cmb".into(), ghz: None, beam_arcmin: None };
    let maps = Separation::new(&Instrument::load("wmap").unwrap(), stokes, target);
    let card = Card { maps: Some(maps), ..Card::new("mean") };
    fs::write(scratch.path("card.toml"), card.to_toml()).unwrap();
}

#[test]
fn a_model_in_another_folder_runs_and_finds_its_float_network() {
    let (scratch, samples) = prepared();
    fs::create_dir(scratch.path("models")).unwrap();
    let made = scratch.json(QUANTIZE.into_iter().chain(["-o", "models/other.sieve"]));
    assert_eq!((made["parameters"].as_u64(), made["samples"].as_u64()), (Some(6), Some(200)));

    scratch.json(["run", "models/other.sieve", "x.npy", "-o", "y.npy"]);
    let expected = samples.mean_axis(Axis(1)).unwrap().mapv(|mean| mean.max(0.0));
    let found = npy::read(&scratch.path("y.npy")).unwrap();
    assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 0.02));
    let validated = scratch.json(["validate", "models/other.sieve", "x.npy"]);
    assert!(validated["relative_rms"].as_f64().unwrap() < 2e-3);
}

#[test]
fn the_file_does_not_depend_on_the_number_of_threads() {
    let (scratch, _) = prepared();
    let [one, three] = ["1", "3"].map(|threads| {
        scratch.json(QUANTIZE.into_iter().chain(["-o", "net.sieve", "--threads", threads]));
        fs::read(scratch.path("net.sieve")).unwrap()
    });
    assert_eq!(one, three);
}

#[test]
fn a_card_travels_in_the_model_if_it_fits_the_network() {
    let (scratch, _) = prepared();
    let command = || QUANTIZE.into_iter().chain(["-o", "net.sieve", "--card", "card.toml"]);
    write_card(&scratch, &[Stokes::Q, Stokes::U]);
    scratch.refuses(command(), &["card.toml", "10 inputs", "5 channels"]);
    write_card(&scratch, &[Stokes::T]);
    scratch.json(command());
    let model = skysieve::Model::load(scratch.path("net.sieve")).unwrap();
    assert_eq!(model.card().unwrap().separation().unwrap().bands.len(), 5);
}

#[test]
fn refusals_name_the_file_at_fault_and_keep_an_earlier_model() {
    let (scratch, samples) = prepared();
    let command = |output| QUANTIZE.into_iter().chain(["-o", output]);
    fs::write(scratch.path("net.sieve"), "earlier").unwrap();
    scratch.refuses(command("net.onnx"), &["net.onnx"]);
    npy::write(&scratch.path("x.npy"), samples.t()).unwrap();
    scratch.refuses(command("net.sieve"), &["x.npy", "[5, 200]", "[5]"]);
    npy::write(&scratch.path("x.npy"), (samples * f32::NAN).view()).unwrap();
    scratch.refuses(command("net.sieve"), &["x.npy", "missing values"]);
    let whole = fs::read(scratch.path("net.onnx")).unwrap();
    fs::write(scratch.path("net.onnx"), &whole[..whole.len() / 2]).unwrap();
    scratch.refuses(command("net.sieve"), &["net.onnx", "damaged"]);
    assert_eq!(fs::read(scratch.path("net.sieve")).unwrap(), b"earlier");
}
