//! Writes test vectors: models, inputs, and `digests.csv` with the reference kernel's results.
//!
//! `vectors kit DIR [TRAINED.sieve...]` writes the conformance kit. Trained models stay where they
//! are, and their paths are taken from `DIR`. `vectors figures DIR` writes the larger models whose
//! instructions are counted, and `vectors random DIR` some of the engine's seeded test models.

mod builder;
mod cases;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../engine/tests/engine/draft.rs"]
mod draft;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../engine/tests/engine/random.rs"]
mod random;

use std::{env, error::Error, fs, path::Path};

use engine::format::{Layout, Shape};
use engine::{Digest, Kernel, Model};
use ndarray::ArrayViewD;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (cases, kernel, folder, trained) = match &arguments[..] {
        [set, folder, trained @ ..] if set == "kit" => {
            (cases::made(cases::KIT), Kernel::Reference, folder, trained)
        }
        [set, folder] if set == "random" => (cases::random(), Kernel::Reference, folder, &[][..]),
        [set, folder] if set == "figures" => {
            (cases::made(cases::FIGURES), Kernel::fastest(), folder, &[][..])
        }
        _ => {
            return Err(
                "usage: vectors kit DIR [TRAINED.sieve...] | random DIR | figures DIR".into()
            );
        }
    };
    let folder = Path::new(folder);
    fs::create_dir_all(folder)?;
    let mut table = csv::Writer::from_path(folder.join("digests.csv"))?;
    table.write_record(["model", "input", "digest", "missing"])?;
    let mut record = |path: &str, file: &[u8], input: &[f32]| -> Result<(), Box<dyn Error>> {
        let model = Model::load(file)?;
        let samples = input.len() / model.input().values();
        let mut output = vec![0.0; samples * model.output().values()];
        let missing =
            draft::with_engine(file, kernel, |e, arena| e.run(input, &mut output, arena))?;
        let name = Path::new(path).with_extension("npy");
        let name = name.file_name().ok_or("a model has no name")?.to_string_lossy();
        let array = ArrayViewD::from_shape(axes(&model, samples), input)?;
        ndarray_npy::write_npy(folder.join(&*name), &array)?;
        let digest = format!("{:016x}", Digest::of(&output));
        Ok(table.write_record([path, &name, &digest, &missing.to_string()])?)
    };
    for (name, (file, input)) in cases {
        let path = format!("{name}.sieve");
        fs::write(folder.join(&path), &file)?;
        record(&path, &file, &input)?;
    }
    for path in trained {
        let file = fs::read(folder.join(path))?;
        record(path, &file, &cases::trained(&file))?;
    }
    Ok(table.flush()?)
}

fn axes(model: &Model, samples: usize) -> Vec<usize> {
    let Shape { height, width, channels } = model.input();
    let sample = match model.network().entry.layout {
        _ if model.is_per_pixel() => vec![channels],
        Layout::ChannelsFirst => vec![channels, height, width],
        Layout::ChannelsLast => vec![height, width, channels],
    };
    [samples].into_iter().chain(sample.into_iter().map(usize::from)).collect()
}
