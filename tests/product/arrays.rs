//! `run`, `bench`, `validate` and `inspect`.

use ndarray::{Array2, ArrayD, ShapeBuilder};
use ndarray_npy::{read_npy, write_npy};
use serde_json::json;
use skysieve::sky::{Ordering, Stokes};

use crate::bands::{FILES, Style, cleaning, five_bands};
use crate::support::Scratch;

/// Five bands' files, and their temperatures as rows in `x.npy`, with one value missing.
fn with_rows() -> (Scratch, Array2<f32>) {
    let mut maps = five_bands(8);
    maps[1].plane_mut(Stokes::T).unwrap()[5] = f32::NAN;
    let scratch = Scratch::with_bands(&maps, &Style::default());
    let rows =
        Array2::from_shape_fn((768, 5), |(at, band)| maps[band].plane(Stokes::T).unwrap()[at]);
    write_npy(scratch.path("x.npy"), &rows).unwrap();
    (scratch, rows)
}

#[test]
fn run_gives_the_digest_of_clean_however_the_array_was_saved() {
    let (scratch, rows) = with_rows();
    let cleaned = scratch.json(cleaning("wmap-t", &[]));
    let mut fortran = Array2::zeros(rows.dim().f());
    fortran.assign(&rows);
    write_npy(scratch.path("fortran.npy"), &fortran).unwrap();
    write_npy(scratch.path("double.npy"), &rows.mapv(f64::from)).unwrap();
    for input in ["x.npy", "fortran.npy", "double.npy"] {
        let run = scratch.json(["run", "wmap-t", input, "-o", "y.npy"]);
        assert_eq!(run, json!({"samples": 768, "missing": 1, "digest": cleaned["digest"]}));
    }
    let output: Array2<f32> = read_npy(scratch.path("y.npy")).unwrap();
    assert_eq!(output[(9, 0)], scratch.read("out.fits").plane(Stokes::T).unwrap()[9]);
}

#[test]
fn unseen_in_any_set_of_bands_is_missing_for_every_built_in_model() {
    for builtin in skysieve::builtin::ALL {
        let model = skysieve::Model::load(builtin.name).unwrap();
        let (inputs, outputs) = (model.input().values(), model.output().values());
        let sets = if model.checked().is_per_pixel() { (1 << inputs) - 1 } else { 1 };
        let value = |set: usize, n| if n < 32 && set >> n & 1 == 1 { -1.6375e30 } else { 10.0 };
        let input: Vec<f32> =
            (1..=sets).flat_map(|set| (0..inputs).map(move |n| value(set, n))).collect();
        let missing = model.run(&input, &mut vec![0.0; sets * outputs]).unwrap();
        assert_eq!(missing, sets, "{}", builtin.name);
    }
}

#[test]
fn run_takes_an_empty_batch_and_refuses_other_shapes() {
    let (scratch, rows) = with_rows();
    write_npy(scratch.path("empty.npy"), &Array2::<f32>::zeros((0, 5))).unwrap();
    assert_eq!(scratch.json(["run", "wmap-t", "empty.npy", "-o", "none.npy"])["samples"], 0);
    write_npy(scratch.path("planes.npy"), &rows.t()).unwrap();
    let whole = std::fs::read(scratch.path("x.npy")).unwrap();
    std::fs::write(scratch.path("cut.npy"), &whole[..1000]).unwrap();
    for (input, cause) in
        [("planes.npy", "[N, 5]"), ("cut.npy", "promises"), ("K.fits", "numpy.save")]
    {
        scratch.refuses(["run", "wmap-t", input, "-o", "y.npy"], &[input, cause]);
    }
    scratch.refuses(["run", "wmap-t", "x.npy", "-o", "x.npy"], &["also an input"]);
    scratch.refuses(
        ["run", "wmap-t", "x.npy", "-o", "y.npy", "--kernel", "z80"],
        &["z80", "reference"],
    );
}

#[test]
fn run_writes_every_layer() {
    let (scratch, _) = with_rows();
    let run = scratch.json(["run", "wmap-t", "x.npy", "-o", "y.npy", "--layers", "layers"]);
    let layers = scratch.json(["inspect", "wmap-t"])["layers"].as_u64().unwrap();
    assert_eq!(run["layers"].as_array().unwrap().len() as u64, layers + 1);
    let last: ArrayD<i16> =
        read_npy(scratch.path(format!("layers/layer-{layers:02}.npy"))).unwrap();
    assert_eq!(last.shape(), [768, 1, 1, 1]);
    assert!(last[[5, 0, 0, 0]] == 0 && last.iter().any(|&value| value != 0));
}

#[test]
fn bench_reports_its_best_call() {
    let timing =
        with_rows().0.json(["bench", "wmap-t", "x.npy", "--seconds", "0", "--threads", "1"]);
    assert!(timing["seconds"].as_f64().unwrap() > 0.0);
    assert_eq!([&timing["calls"], &timing["threads"]], [3, 1]);
}

#[test]
#[cfg(feature = "train")]
fn validate_finds_the_float_network_and_measures_the_engine_against_it() {
    let (scratch, _) = with_rows();
    let on_maps = |model| scratch.json([&["validate", model], &FILES[..]].concat());
    for model in ["wmap-t", "wmap-p", "wmap-synchrotron", "wmap-dust"] {
        let relative_rms = on_maps(model)["relative_rms"].as_f64().unwrap();
        assert!(relative_rms > 0.0 && relative_rms < 2e-3, "{model}: {relative_rms}");
    }
    let [own, other] = ["wmap-p", "wmap-dust"].map(|name| skysieve::builtin::find(name).unwrap());
    std::fs::write(scratch.path("net.sieve"), own.sieve).unwrap();
    scratch.refuses(["validate", "net.sieve", "x.npy"], &["net.onnx", "--onnx"]);
    std::fs::write(scratch.path("net.onnx"), own.onnx).unwrap();
    assert_eq!(on_maps("net.sieve"), on_maps("wmap-p"));
    std::fs::write(scratch.path("net.onnx"), other.onnx).unwrap();
    assert!(on_maps("net.sieve")["relative_rms"].as_f64().unwrap() > 0.1);
    let on_rows = scratch.json(["validate", "wmap-t", "x.npy"]);
    assert_eq!([&on_rows["values"], &on_rows["missing"]], [767, 1]);
}

#[test]
fn inspect_reports_a_map_as_found_and_a_model_s_needs() {
    let scratch = Scratch::new();
    let style =
        Style { ordering: Ordering::Nested, names: ["I", "q_stokes", "U"], ..Style::default() };
    scratch.save("map", &five_bands(4)[0], &style);
    let map = scratch.json(["inspect", "map"]);
    assert_eq!([&map["nside"], &map["ordering"]], [&json!(4), &json!("NESTED")]);
    assert_eq!(map["columns"], json!(["I", "q_stokes", "U"]));
    assert_eq!(map["values"][1]["stokes"], "Q");
    let t = [vec![f32::NAN, -4.0, 8.0], vec![0.0; 6], vec![1.0, 3.0, f32::NAN]].concat();
    scratch.save("t", &five_bands(1).remove(0).with(Stokes::T, t).unwrap(), &style);
    let t = scratch.json(["inspect", "t"])["values"][0].take();
    assert_eq!(["missing", "min", "max", "rms"].map(|key| &t[key]), [2.0, -4.0, 8.0, 3.0]);
    let model = scratch.json(["inspect", "wmap-p"]);
    assert_eq!(model["flash_bytes"], skysieve::builtin::find("wmap-p").unwrap().sieve.len());
    assert!(model["ram_bytes"].as_u64().unwrap() > 0);
    assert_eq!([&model["input"], &model["kernels"][0]], [&json!([10]), &json!("reference")]);
}
