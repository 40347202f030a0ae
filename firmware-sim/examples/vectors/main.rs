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
mod version_two;

use std::{env, error::Error, fs, path::Path};

use engine::format::{Layout, Shape};
use engine::{Digest, Kernel, Model, RunError};
use ndarray::{ArrayD, ArrayViewD};

/// The kit's folder of quantized PyTorch networks.
const EXPORTS: &str = "pytorch";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (cases, kernel, folder, trained) = match &arguments[..] {
        [set, folder, trained @ ..] if set == "kit" => (
            cases::made(&[cases::KIT, version_two::KIT].concat()),
            Kernel::Reference,
            folder,
            trained,
        ),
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
    let mut table = Table::create(folder, "digests.csv")?;
    for (name, (file, input)) in &cases {
        let (path, model) = (format!("{name}.sieve"), Model::load(file)?);
        fs::write(folder.join(&path), file)?;
        table.record(&path, name, &model, input, whole_samples(file, kernel, input)?)?;
    }
    for path in trained {
        let file = fs::read(folder.join(path))?;
        let (input, name) = (cases::trained(&file), Path::new(path).file_stem());
        let name = name.ok_or("a model has no name")?.to_string_lossy();
        table.record(
            path,
            &name,
            &Model::load(&file)?,
            &input,
            whole_samples(&file, kernel, &input)?,
        )?;
    }
    if arguments[0] == "kit" {
        exports(&mut table)?;
        other_lengths(folder, &cases)?;
    }
    Ok(())
}

/// Outputs in the model's layout, and the number of samples with a withheld one.
type Outcome = (Vec<f32>, usize);

fn whole_samples(file: &[u8], kernel: Kernel, input: &[f32]) -> Result<Outcome, RunError> {
    draft::with_engine(file, kernel, |engine, arena| {
        let mut output = draft::room(engine, input);
        engine.run(input, &mut output, arena).map(|missing| (output, missing))
    })
}

/// Adds the rows of the models from PyTorch, which are kept with their inputs.
fn exports(table: &mut Table) -> Result<(), Box<dyn Error>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(table.folder.join(EXPORTS))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        names.extend(name.strip_suffix(".sieve").map(|name| format!("{EXPORTS}/{name}")));
    }
    names.sort();
    for name in names {
        let path = format!("{name}.sieve");
        let file = fs::read(table.folder.join(&path))?;
        let input: ArrayD<f32> = ndarray_npy::read_npy(table.folder.join(format!("{name}.npy")))?;
        let input: Vec<_> = input.into_iter().collect();
        let outcome = whole_samples(&file, Kernel::Reference, &input)?;
        table.record(&path, &name, &Model::load(&file)?, &input, outcome)?;
    }
    Ok(())
}

/// Writes `lengths.csv`: one signal for each stream at each length that gives it an output.
fn other_lengths(folder: &Path, cases: &[(String, cases::Case)]) -> Result<(), Box<dyn Error>> {
    let mut table = Table::create(folder, "lengths.csv")?;
    for (name, (file, input)) in cases {
        let model = Model::load(file)?;
        for steps in version_two::LENGTHS.into_iter().filter(|_| model.is_stream()) {
            let Some(draft) = draft::Draft::of(file).with_length(steps as u16) else { continue };
            let (file, input) =
                (draft.encode(), &input[..steps * usize::from(model.input().channels)]);
            let (path, outcome) =
                (format!("{name}.sieve"), whole_samples(&file, Kernel::Reference, input)?);
            table.record(
                &path,
                &format!("{name}-{steps}"),
                &Model::load(&file)?,
                input,
                outcome,
            )?;
        }
    }
    Ok(())
}

struct Table<'a> {
    folder: &'a Path,
    rows: csv::Writer<fs::File>,
}

impl<'a> Table<'a> {
    fn create(folder: &'a Path, name: &str) -> csv::Result<Self> {
        let mut rows = csv::Writer::from_path(folder.join(name))?;
        rows.write_record(["model", "input", "digest", "missing"])?;
        Ok(Self { folder, rows })
    }

    /// Writes the input under this `name`, and its row.
    fn record(
        &mut self,
        path: &str,
        name: &str,
        model: &Model,
        input: &[f32],
        (output, missing): Outcome,
    ) -> Result<(), Box<dyn Error>> {
        let (name, samples) = (format!("{name}.npy"), input.len() / model.input().values());
        ndarray_npy::write_npy(
            self.folder.join(&name),
            &ArrayViewD::from_shape(axes(model, samples), input)?,
        )?;
        let digest = format!("{:016x}", Digest::of(&output));
        self.rows.write_record([path, &name, &digest, &missing.to_string()])?;
        Ok(self.rows.flush()?)
    }
}

fn axes(model: &Model, samples: usize) -> Vec<usize> {
    let Shape { height, width, channels } = model.input();
    let sample = match model.network().entry.layout {
        _ if model.is_per_pixel() => vec![channels],
        Layout::ChannelsFirst if model.is_stream() => vec![channels, width],
        Layout::ChannelsLast if model.is_stream() => vec![width, channels],
        Layout::ChannelsFirst => vec![channels, height, width],
        Layout::ChannelsLast => vec![height, width, channels],
    };
    [samples].into_iter().chain(sample.into_iter().map(usize::from)).collect()
}
