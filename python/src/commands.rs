//! The commands that go from files to files, and the command line itself.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use skysieve::SimulateOptions;
use skysieve::picture::Plotted;
use skysieve::train::TrainOptions;

use crate::error::json;
use crate::keywords::Keywords;
use crate::work::work;

#[pyfunction]
pub fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| skysieve::cli::main(arguments))
}

#[pyfunction]
pub fn demo(keywords: Keywords) -> PyResult<String> {
    let (output, seed): (PathBuf, _) = (keywords.get("output")?, keywords.get("seed")?);
    json(&work(&keywords, |progress| skysieve::demo::demo(&output, seed, progress))?)
}

#[pyfunction]
pub fn inspect(keywords: Keywords) -> PyResult<String> {
    use skysieve::inspect::{inspect, inspect_layers};
    let (file, layers): (PathBuf, bool) = (keywords.get("file")?, keywords.get("layers")?);
    json(&work(&keywords, |_| if layers { inspect_layers(&file) } else { inspect(&file) })?)
}

#[pyfunction]
pub fn plot(keywords: Keywords) -> PyResult<(Vec<u8>, String)> {
    let (map, options): (PathBuf, _) = (keywords.get("map")?, keywords.options()?);
    picture(&keywords, || skysieve::picture::plot(&map, &options))
}

/// The PNG file that `draw` makes, and its summary. It is also written to `output`, if there is one.
pub fn picture(
    keywords: &Keywords,
    draw: impl FnOnce() -> skysieve::Result<Plotted> + Send,
) -> PyResult<(Vec<u8>, String)> {
    let output: Option<PathBuf> = keywords.get("output")?;
    let plotted = work(keywords, |_| {
        let plotted = draw()?;
        output.map(|output| plotted.write(&output)).transpose()?;
        Ok(plotted)
    })?;
    let summary = json(&plotted)?;
    Ok((plotted.png, summary))
}

#[pyfunction]
pub fn simulate(keywords: Keywords) -> PyResult<String> {
    let options = SimulateOptions { seed: keywords.get("seed")?, ..keywords.options()? };
    let output: PathBuf = keywords.get("output")?;
    json(&work(&keywords, |progress| skysieve::simulate(&options, &output, progress))?)
}

#[pyfunction]
pub fn train(keywords: Keywords) -> PyResult<String> {
    let (recipe, output): (PathBuf, PathBuf) = (keywords.get("recipe")?, keywords.get("output")?);
    let options = TrainOptions { seed: keywords.get("seed")?, ..keywords.options()? };
    json(&work(&keywords, |progress| skysieve::train::train(recipe, output, &options, progress))?)
}

#[pyfunction]
pub fn quantize(keywords: Keywords) -> PyResult<String> {
    let (network, output): (PathBuf, PathBuf) = (keywords.get("network")?, keywords.get("output")?);
    let options = keywords.options()?;
    json(&work(&keywords, |progress| {
        skysieve::quantize::quantize(&network, &output, &options, progress)
    })?)
}
