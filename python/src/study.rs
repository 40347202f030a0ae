//! A study's steps, so that its simulations can run in other processes. Records travel as JSON.

use std::path::PathBuf;

use pyo3::prelude::*;
use serde_json::{Map, Value};
use skysieve::study::{self, Options, Part, Record};

use crate::error::{exception, json, refusal};
use crate::keywords::Keywords;
use crate::work::work;

#[pyclass(frozen, module = "skysieve._native")]
pub struct Study(study::Study);

#[pymethods]
impl Study {
    #[new]
    fn prepare(options: &str, keywords: Keywords) -> PyResult<Self> {
        let options = parse(options)?;
        work(&keywords, |progress| study::Study::prepare(&options, progress)).map(Self)
    }

    fn fingerprint(&self) -> &str {
        &self.0.provenance().fingerprint
    }

    fn store(&self, py: Python, folder: PathBuf) -> PyResult<Store> {
        py.detach(|| self.0.store(&folder)).map(Store).map_err(exception)
    }

    fn simulate(&self, number: usize, keywords: Keywords) -> PyResult<String> {
        json(&work(&keywords, |_| self.0.simulate(number))?)
    }

    fn fill(&self, store: &Store, keywords: Keywords) -> PyResult<usize> {
        work(&keywords, |progress| self.0.fill(&store.0, Part::WHOLE, progress))
    }

    fn assemble(&self, store: &Store, keywords: Keywords) -> PyResult<String> {
        json(&work(&keywords, |progress| self.0.assemble(&store.0, progress))?)
    }
}

#[pyclass(frozen, module = "skysieve._native")]
pub struct Store(study::Store);

#[pymethods]
impl Store {
    fn missing(&self, py: Python) -> PyResult<Vec<usize>> {
        py.detach(|| self.0.missing()).map_err(exception)
    }

    fn save(&self, py: Python, record: &str) -> PyResult<()> {
        let record: Record = serde_json::from_str(record).map_err(refusal)?;
        py.detach(|| self.0.save(&record)).map_err(exception)
    }
}

/// Each option is first read alone, since serde's errors do not say which one is wrong.
fn parse(options: &str) -> PyResult<Options> {
    let options: Map<String, Value> = serde_json::from_str(options).map_err(refusal)?;
    let read = |options| serde_json::from_value::<Options>(options);
    let study = options.get("study");
    read(serde_json::json!({ "study": study })).map_err(refusal)?;
    for (name, value) in &options {
        let alone = read(serde_json::json!({ "study": study, name: value }));
        alone.map_err(|cause| refusal(format!("{name}: {cause}")))?;
    }
    read(options.into()).map_err(refusal)
}
