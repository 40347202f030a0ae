//! What the author of a port is given: every tensor of a run, and vectors for any model.

use std::fs;

use ndarray::{ArrayD, Axis};
use ndarray_npy::{ReadableElement, read_npy};
use serde_json::{Value, json};

use crate::support::Scratch;

const KIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/conformance");
/// A per-pixel model with a mix, a patch with passes, one of version 1, and two streams.
const MODELS: [&str; 5] = ["entry-mix", "passes", "unet", "stream-flagger", "stream-strided"];

fn array<T: ReadableElement>(scratch: &Scratch, name: &str) -> ArrayD<T> {
    read_npy(scratch.path(format!("{name}.npy"))).unwrap()
}

/// Runs a model of the kit on one of its inputs, into `y.npy` and the folder `layers`.
fn traced(model: &str, input: &str) -> (Scratch, Value) {
    let (scratch, files) =
        (Scratch::new(), [format!("{KIT}/{model}.sieve"), format!("{KIT}/{input}.npy")]);
    scratch.json(["run", &files[0], &files[1], "-o", "y.npy", "--layers", "layers"]);
    let network = serde_json::from_slice(&fs::read(scratch.path("layers/network.json")).unwrap());
    (scratch, network.unwrap())
}

#[test]
fn the_layers_of_every_pass_rebuild_a_patchs_output() {
    let (scratch, network) = traced("passes", "passes");
    let [output, scale, offset] =
        ["y", "layers/exit-scale", "layers/exit-offset"].map(|name| array::<f32>(&scratch, name));
    let (mut explained, mut passes) = (output.mapv(f32::is_nan), 0);
    let later = (1..).map(|pass| format!("layers/pass-{pass}"));
    for folder in
        ["layers".to_owned()].into_iter().chain(later).take_while(|f| scratch.path(f).exists())
    {
        let samples: ArrayD<u64> = array(&scratch, &format!("{folder}/samples"));
        let exponents: ArrayD<u8> = array(&scratch, &format!("{folder}/exponents"));
        let withheld: ArrayD<bool> = array(&scratch, &format!("{folder}/withheld-02"));
        for (at, &value) in array::<i16>(&scratch, &format!("{folder}/layer-02")).indexed_iter() {
            let place = [samples[at[0]] as usize, at[1], at[2], at[3]];
            let found = f32::from(value) * scale[at[3]] * 2f32.powi(exponents[at[0]].into())
                + offset[at[3]];
            explained[place] |= !withheld[[at[0], at[1], at[2]]] && found == output[place];
        }
        passes += 1;
    }
    assert!(passes > 2 && explained.iter().all(|&explained| explained), "{passes} passes");
    let any_nan = output.outer_iter().map(|sample| sample.iter().any(|y| y.is_nan()));
    assert!(array::<bool>(&scratch, "layers/withheld").into_iter().eq(any_nan));
    assert_eq!(network["entry"]["passes"], json!({"first": 2, "trusted": 6, "bits": 10}));
}

#[test]
fn the_weights_and_one_tensor_of_a_stream_give_the_next() {
    let (scratch, network) = traced("stream-flagger", "stream-flagger-131");
    let op = &network["layers"][1]["op"];
    assert_eq!(
        (&op["window"]["dilation"], &op["weights"]),
        (&json!([1, 2]), &json!("weights-02.npy"))
    );
    let [source, weights, result] = ["layer-01", "weights-02", "layer-02"]
        .map(|name| array::<i16>(&scratch, &format!("layers/{name}")).mapv(i64::from));
    let (bias, shift) = (array::<i32>(&scratch, "layers/bias-02"), op["shift"].as_u64().unwrap());
    assert_eq!((result.shape(), weights.shape()), (&[1, 1, 131, 6][..], &[6, 1, 3, 6][..]));
    for (at, &found) in result.indexed_iter() {
        let term = |(tap, &weight): (ndarray::IxDyn, &i64)| {
            weight * source.get([0, 0, (at[2] + 2 * tap[1]).wrapping_sub(2), tap[2]]).unwrap_or(&0)
        };
        let sum: i64 = weights.index_axis(Axis(0), at[3]).indexed_iter().map(term).sum();
        assert_eq!(found, ((sum + i64::from(bias[at[3]]) + (1 << shift >> 1)) >> shift).max(0));
    }
}

#[test]
fn version_one_withholds_a_samples_layers_as_a_whole() {
    let (scratch, _) = traced("unet", "unet");
    let (places, values) =
        (array::<bool>(&scratch, "layers/withheld-00"), array::<i16>(&scratch, "layers/layer-00"));
    // Its seventh sample holds one NaN.
    assert!(places.index_axis(Axis(0), 6).iter().all(|&withheld| withheld));
    assert!(values.index_axis(Axis(0), 6).iter().all(|&value| value == 0));
    assert!(!places.index_axis(Axis(0), 0).iter().any(|&withheld| withheld));
}

#[test]
fn a_models_vectors_are_what_run_gives_and_straddle_its_range() {
    for name in MODELS {
        let scratch = Scratch::new();
        let report = scratch.json(["vectors", &format!("{KIT}/{name}.sieve"), "-o", "kit"]);
        let table = fs::read_to_string(scratch.path("kit/digests.csv")).unwrap();
        let rows = report["vectors"].as_array().unwrap();
        assert!(rows.len() >= 6 && table.lines().count() == 1 + rows.len(), "{table}");
        assert_eq!(table.contains("length-"), name.starts_with("stream"), "{table}");
        for row in rows {
            let input = format!("kit/{}", row["input"].as_str().unwrap());
            let run = scratch.json([
                "run",
                "kit/model.sieve",
                &input,
                "-o",
                "y.npy",
                "--kernel",
                "portable",
            ]);
            assert_eq!(
                (&run["digest"], &run["missing"]),
                (&row["digest"], &row["missing"]),
                "{input}"
            );
            let [found, expected] = ["y.npy", &input.replace(".npy", "-output.npy")]
                .map(|file| fs::read(scratch.path(file)).unwrap());
            assert!(found == expected, "{name}: {input}");
        }
    }
    let scratch = Scratch::new();
    scratch.json(["vectors", &format!("{KIT}/dense-tanh.sieve"), "-o", "kit"]);
    scratch.json(["run", "kit/model.sieve", "kit/range.npy", "-o", "y.npy", "--layers", "layers"]);
    let withheld = array::<bool>(&scratch, "layers/withheld-00");
    assert!(withheld.len() == 40 && withheld.iter().copied().eq([false, true].repeat(20)));
    scratch.refuses(["vectors", "kit/model.sieve", "-o", "kit"], &["model.sieve"]);
}

#[test]
fn a_second_run_replaces_the_files_of_the_first_and_no_others() {
    let (scratch, _) = traced("passes", "passes");
    let [model, input] = ["sieve", "npy"].map(|kind| format!("{KIT}/entry-mix.{kind}"));
    fs::write(scratch.path("layers/notes.txt"), "mine").unwrap();
    scratch.json(["run", &model, &input, "-o", "y.npy", "--layers", "layers"]);
    let kept = ["notes.txt", "layer-01.npy", "layer-02.npy", "pass-1"];
    assert_eq!(
        kept.map(|name| scratch.path("layers").join(name).exists()),
        [true, true, false, false]
    );

    for name in ["samples.npy", "model.sieve"] {
        fs::write(scratch.path(name), "mine").unwrap();
    }
    scratch.refuses(
        ["run", &model, &input, "-o", "z.npy", "--layers", "."],
        &["samples.npy", "replaced"],
    );
    scratch.refuses(["vectors", &model, "-o", "."], &["model.sieve", "replaced"]);
}

#[test]
#[ignore = "needs Python with NumPy and xxhash: set SKYSIEVE_PYTHON"]
fn the_numpy_port_passes_a_models_own_vectors() {
    let exports = ["pytorch/textbook-unet", "pytorch/flagger", "pytorch/mean-variance"];
    for name in MODELS.into_iter().chain(exports) {
        let scratch = Scratch::new();
        scratch.json(["vectors", &format!("{KIT}/{name}.sieve"), "-o", "kit"]);
        let script = format!(
            "import runpy, sys; sys.argv[1:] = ['kit']; runpy.run_path({KIT:?} + '/port.py', run_name='__main__')"
        );
        assert!(scratch.python(&script).contains("gives all"), "{name}");
    }
}

#[test]
fn stored_models_of_version_two_still_give_the_same_bits() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored");
    let digests = [
        ("textbook-unet", "a443f069295bb057"),
        ("attention-unet", "587fd6dbb565c580"),
        ("flagger", "04799d54d4089084"),
    ];
    for (name, digest) in digests {
        let [model, input] = ["sieve", "npy"].map(|kind| format!("{stored}/{name}.{kind}"));
        assert_eq!(
            Scratch::new().json(["run", &model, &input, "-o", "y.npy"])["digest"],
            digest,
            "{name}"
        );
    }
}
