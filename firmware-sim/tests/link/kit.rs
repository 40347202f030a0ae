//! The conformance kit's vectors.

use std::{fs, path::Path};

use engine::{Digest, Model};
use firmware_sim::host::{Error, Fault, Faults, Outcome, Platform, Session};
use ndarray::ArrayD;

pub struct Vector {
    pub name: String,
    pub file: Vec<u8>,
    pub input: Vec<f32>,
    /// The digest, and the number of missing samples.
    pub expected: (u64, usize),
}

pub fn kit() -> Vec<Vector> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/conformance");
    let vector = |(name, input, digest, missing): (String, String, String, usize)| {
        let input: ArrayD<f32> = ndarray_npy::read_npy(folder.join(input)).unwrap();
        let expected = (u64::from_str_radix(&digest, 16).unwrap(), missing);
        let file = fs::read(folder.join(&name)).unwrap();
        Vector { name, file, input: input.into_iter().collect(), expected }
    };
    let mut table = csv::Reader::from_path(folder.join("digests.csv")).unwrap();
    table.deserialize().map(|row| vector(row.unwrap())).collect()
}

pub fn vector(name: &str) -> Vector {
    kit().into_iter().find(|vector| vector.name == format!("{name}.sieve")).unwrap()
}

impl Vector {
    pub fn model(&self) -> Model<'_> {
        Model::load(&self.file).unwrap()
    }

    pub fn output(&self) -> Vec<f32> {
        let model = self.model();
        vec![0.0; self.input.len() / model.input().values() * model.output().values()]
    }

    /// Never `Ok` with a wrong result.
    pub fn through(&self, mut session: Session) -> Result<Outcome, Error> {
        let mut output = self.output();
        let outcome = session.run(&self.input, &mut output)?;
        assert_eq!((Digest::of(&output), outcome.missing), self.expected, "{}", self.name);
        Ok(outcome)
    }

    pub fn on_sim(&self, kinds: &[Fault], rate: f64, seed: u64) -> Result<Outcome, Error> {
        self.through(
            Platform::SIM.start(&self.file, &Faults { kinds: kinds.to_vec(), rate, seed })?,
        )
    }
}
