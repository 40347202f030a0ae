//! The commands that go from files to files, and the command line itself.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use skysieve::SimulateOptions;
use skysieve::sky::simulate::Planes;
use skysieve::train::TrainOptions;

use crate::error::{json, refusal};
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
    let file: PathBuf = keywords.get("file")?;
    json(&work(&keywords, |_| skysieve::inspect::inspect(&file))?)
}

#[pyfunction]
pub fn simulate(keywords: Keywords) -> PyResult<String> {
    let usual = SimulateOptions::new(keywords.get::<PathBuf>("instrument")?);
    let options = SimulateOptions {
        sky: keywords.get_or("sky", usual.sky)?,
        nside: keywords.get_or("nside", usual.nside)?,
        planes: planes(&keywords.get::<String>("stokes")?)?,
        seed: keywords.get("seed")?,
        number: keywords.get("number")?,
        smooth_arcmin: keywords.get("smooth")?,
        beams: keywords.get("beam")?,
        truth_arcmin: keywords.get("truth_beam")?,
        noise_preset: keywords.get("noise")?,
        halves: keywords.get("halves")?,
        signal: keywords.get("signal")?,
        fdec: (!keywords.get::<bool>("fdec")?).then_some(false),
        ..usual
    };
    let output: PathBuf = keywords.get("output")?;
    json(&work(&keywords, |progress| skysieve::simulate(&options, &output, progress))?)
}

fn planes(stokes: &str) -> PyResult<Planes> {
    match stokes.to_uppercase().as_str() {
        "T" | "I" => Ok(Planes::Temperature),
        "QU" => Ok(Planes::Polarization),
        "TQU" | "IQU" => Ok(Planes::All),
        _ => Err(refusal(format!("stokes is {stokes:?}; give T, QU or TQU"))),
    }
}

#[pyfunction]
pub fn train(keywords: Keywords) -> PyResult<String> {
    let (recipe, output): (PathBuf, PathBuf) = (keywords.get("recipe")?, keywords.get("output")?);
    let options = TrainOptions {
        seed: keywords.get("seed")?,
        device: keywords.parse("device")?.unwrap_or_default(),
        minutes: keywords.get("minutes")?,
    };
    json(&work(&keywords, |progress| skysieve::train::train(recipe, output, &options, progress))?)
}

#[pyfunction]
pub fn quantize(keywords: Keywords) -> PyResult<String> {
    let path = |name| keywords.get::<PathBuf>(name);
    let (network, output) = (path("network")?, path("output")?);
    let options = skysieve::quantize::QuantizeOptions {
        calibrate: path("calibrate")?,
        card: keywords.get("card")?,
    };
    json(&work(&keywords, |progress| {
        skysieve::quantize::quantize(&network, &output, &options, progress)
    })?)
}
