//! `quantize`, and what its models can do afterwards.

use std::fs;

use engine::format::BOARD_LAYERS;
use ndarray::{Array, Array1, Array2, Array3, ArrayD, Axis, s};
use skysieve::card::{Separation, Target};
use skysieve::sky::channels::{Channel, Encoder, Encoding};
use skysieve::sky::simulate::Stream;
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

fn copy_export(scratch: &Scratch, name: &str, to: &str) {
    let exports = concat!(env!("CARGO_MANIFEST_DIR"), "/../trainer/tests/onnx/exports");
    fs::copy(format!("{exports}/{name}"), scratch.path(to)).unwrap();
}

fn write_noise(scratch: &Scratch, name: &str, shape: &[usize]) -> ArrayD<f32> {
    let mut stream = Stream::new(0, 0, name);
    let noise = ArrayD::from_shape_simple_fn(shape, || stream.normal() as f32);
    npy::write(&scratch.path(name), noise.view()).unwrap();
    noise
}

#[test]
fn a_networks_file_of_weights_is_never_replaced() {
    let (scratch, data) = (Scratch::new(), "pytorch-unet.onnx.data");
    copy_export(&scratch, "pytorch-unet.onnx", "net.onnx");
    copy_export(&scratch, data, data);
    write_noise(&scratch, "x.npy", &[4, 2, 9, 13]);
    let weights = fs::read(scratch.path(data)).unwrap();
    scratch.refuses(QUANTIZE.into_iter().chain(["-o", data]), &[data, "also an input"]);
    assert_eq!(fs::read(scratch.path(data)).unwrap(), weights);
}

#[test]
fn an_outlier_among_the_calibration_samples_is_left_out_with_a_note() {
    let scratch = Scratch::new();
    copy_export(&scratch, "mean-variance.onnx", "net.onnx");
    let mut samples = write_noise(&scratch, "clean.npy", &[1000, 6]);
    samples[[500, 2]] = 2f32.powi(31);
    npy::write(&scratch.path("x.npy"), samples.view()).unwrap();
    let made = scratch.run(QUANTIZE.into_iter().chain(["-o", "net.sieve"]));
    assert!(String::from_utf8_lossy(&made.stderr).contains("left out 1 calibration values"));
    let validated = scratch.json(["validate", "net.sieve", "clean.npy"]);
    assert!(validated["relative_rms"].as_f64().unwrap() < 2e-3);
    let layers = skysieve::Model::load(scratch.path("net.sieve")).unwrap().card().unwrap().layers;
    assert!(layers[0].name.starts_with("node_") && layers[0].relative_rms.unwrap() < 1e-3);
}

#[test]
fn validate_fails_on_errors_that_bright_outputs_would_hide() {
    let (scratch, mut samples) = prepared();
    scratch.json(QUANTIZE.into_iter().chain(["-o", "net.sieve"]));
    // The same network but for an offset, which is nothing beside one very bright sample.
    let mut other = trainer::onnx::read(&scratch.path("net.onnx"), None).unwrap();
    other.scaled("offset", other.output(), 1.0, 1.0).unwrap();
    fs::write(scratch.path("other.onnx"), trainer::onnx::export(&other)).unwrap();
    samples.row_mut(0).fill(1e7);
    npy::write(&scratch.path("x.npy"), samples.view()).unwrap();

    let command = ["validate", "net.sieve", "x.npy", "--onnx", "other.onnx"];
    let failed = scratch.run(command);
    assert_eq!(failed.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&failed.stderr).contains("--tolerance"));
    let report = scratch.json(command.into_iter().chain(["--tolerance", "1"]));
    assert!(report["relative_rms"].as_f64().unwrap() < 1e-3);
    assert!(report["local_relative_rms"].as_f64().unwrap() > 0.05);
}

#[test]
fn a_model_too_deep_for_a_board_is_said_to_be() {
    let (scratch, _) = prepared();
    for (depth, warned) in [(BOARD_LAYERS, false), (BOARD_LAYERS + 1, true)] {
        let mut graph = Graph::new(Shape::vector(5), Layout::Vector).unwrap();
        for _ in 0..depth {
            let next = Array2::from_shape_fn((5, 5), |(to, from)| f32::from(to == (from + 1) % 5));
            graph.then("next", Op::Dense { weights: next, bias: Array1::zeros(5) }).unwrap();
            graph.then("leaky", Op::LeakyRelu { slope: 0.99 }).unwrap();
        }
        fs::write(scratch.path("net.onnx"), trainer::onnx::export(&graph)).unwrap();
        let made = scratch.run(QUANTIZE.into_iter().chain(["-o", "net.sieve"]));
        let said = String::from_utf8_lossy(&made.stderr);
        assert!(made.status.success() && said.contains("a board takes") == warned, "{said}");
    }
}

/// The built-in U-Net's output and its float network's, for QUIJOTE's noise, a faint sky and one
/// source of this peak at 11 GHz, centred on row and column 4. A `glitch` is added to one
/// of the network's inputs there.
fn quijote_beside(peak_uk: f64, glitch: f32) -> [Array3<f32>; 2] {
    let (bands, pixel_arcmin) = (Instrument::load("quijote").unwrap().bands, 27.6f64);
    let noise =
        Vec::from_iter(bands.iter().map(|band| {
            band.noise.polarization_power().sqrt() / (pixel_arcmin / 60.0).to_radians()
        }));
    let mut stream = Stream::new(1, 0, "noise");
    let maps = Array::from_shape_fn((bands.len(), 2, 64, 64), |(band, stokes, y, x)| {
        let arcmin = (y as f64 - 4.0).hypot(x as f64 - 4.0) * pixel_arcmin;
        let beam = 0.5f64.powf((2.0 * arcmin / bands[band].fwhm_arcmin).powi(2));
        let source = peak_uk * (bands[band].ghz / 11.1).powf(-2.3) * [1.0, 0.1][stokes];
        let diffuse =
            50.0 * (0.2 * (x + stokes * y) as f64).sin() * (bands[band].ghz / 11.1).powi(-3);
        (source * beam + diffuse + noise[band] * stream.normal()) as f32
    });
    let weights =
        Array::from_shape_fn((bands.len(), 64, 64), |(band, ..)| noise[band].powi(-2) as f32);
    let channels = Vec::from_iter(
        bands.iter().map(|band| Channel { ghz: band.ghz, fwhm_arcmin: band.fwhm_arcmin }),
    );
    let encoder = Encoder::new(
        Encoding::Combined,
        &channels,
        Channel { ghz: 11.1, fwhm_arcmin: 60.0 },
        pixel_arcmin,
    );
    let mut inputs = encoder.encode(maps.view(), weights.view()).inputs;
    inputs[[0, 2, 4, 4]] += glitch;

    let mut engine = Array3::zeros((2, 64, 64));
    let model = skysieve::Model::load("quijote").unwrap();
    model
        .run(&Layout::ChannelsFirst.flatten(inputs.view()), engine.as_slice_mut().unwrap())
        .unwrap();
    let graph = trainer::onnx::import(include_bytes!("../../models/quijote.onnx")).unwrap();
    [engine, trainer::reference::forward(&graph, inputs.view()).remove_axis(Axis(0))]
}

#[test]
fn the_built_in_unet_cleans_the_crab_nebula_and_keeps_faint_sky_beside_any_source() {
    // The Crab's polarized peak in QUIJOTE's beam is about 30 mK.
    // The inputs' noise is about 100 µK.
    for (peak_uk, glitch) in [(3e4, 0.0), (1e5, 0.0), (0.0, 1e7)] {
        let [engine, float] = quijote_beside(peak_uk, glitch);
        let withheld = engine.iter().filter(|value| value.is_nan()).count();
        let [error, rms] =
            [&engine - &float, float].map(|all| all.slice(s![.., 52.., 52..]).pow2().sum().sqrt());
        println!("{peak_uk} µK: {withheld} withheld, far error {:.1e}", error / rms);
        assert!(error < 0.01 * rms && (withheld == 0 || glitch > 0.0));
    }
}

#[test]
fn outputs_keep_the_graphs_shape_and_a_stream_takes_any_length() {
    let cases: [(_, &[_], &[_], &[_]); 2] = [
        ("classifier.onnx", &[8, 2, 14, 18], &[5, 2, 14, 18], &[5, 3]),
        ("flagger.onnx", &[1, 1, 3000], &[2, 1, 70_001], &[2, 1, 70_001]),
    ];
    for (name, calibration, input, output) in cases {
        let scratch = Scratch::new();
        copy_export(&scratch, name, "net.onnx");
        write_noise(&scratch, "x.npy", calibration);
        write_noise(&scratch, "other.npy", input);
        scratch.json(QUANTIZE.into_iter().chain(["-o", "net.sieve"]));
        scratch.json(["run", "net.sieve", "other.npy", "-o", "y.npy"]);
        let found = npy::read(&scratch.path("y.npy")).unwrap();
        assert_eq!(found.shape(), output);
        assert!(found.iter().all(|probability| (0.0..=1.0).contains(probability)), "{name}");
        scratch.json(["validate", "net.sieve", "other.npy", "--tolerance", "2e-3"]);
    }
}
