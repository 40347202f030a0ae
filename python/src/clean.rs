//! Cleaning maps, and checking the engine against the float network.

use std::path::PathBuf;

use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArrayDyn};
use pyo3::prelude::*;
use skysieve::board::{Board, BoardSummary, Faults, Platform};
use skysieve::clean::{Cleaner, Options};
use skysieve::sky::Stokes;
use skysieve::sky::observation::OpenOptions;
use skysieve::validate::{FloatNetwork, Validation};

use crate::error::{exception, json, refusal};
use crate::inputs::{hold, inputs, sources};
use crate::keywords::Keywords;
use crate::model::Model;
use crate::work::work;

#[pyclass(frozen, module = "skysieve._native")]
pub struct Cleaned {
    cleaned: skysieve::clean::Cleaned,
    board: Option<BoardSummary>,
}

#[pymethods]
impl Cleaned {
    /// Each Stokes parameter's name, and a read-only view of its values.
    #[allow(unsafe_code)]
    fn planes<'py>(this: &Bound<'py, Self>) -> Vec<(String, Bound<'py, PyArray1<f32>>)> {
        let view = |(stokes, values): (Stokes, &[f32])| {
            let (values, owner) = (numpy::ndarray::aview1(values), this.clone().into_any());
            // SAFETY: the array keeps `this` alive, whose map cannot change, as it is frozen.
            let array = unsafe { PyArray1::borrow_from_array(&values, owner) };
            array.readwrite().make_nonwriteable();
            (stokes.to_string(), array)
        };
        this.get().cleaned.map.planes().map(view).collect()
    }

    fn summary(&self) -> PyResult<String> {
        json(&self.cleaned.summary)
    }

    fn board(&self) -> PyResult<String> {
        json(&self.board)
    }

    fn frame(&self) -> String {
        self.cleaned.map.grid().frame().to_string().to_lowercase()
    }

    fn beam(&self) -> Option<f64> {
        self.cleaned.summary.beam_arcmin
    }

    fn write(&self, keywords: Keywords) -> PyResult<()> {
        let path: PathBuf = keywords.get("path")?;
        work(&keywords, |_| self.cleaned.write(&path))
    }
}

#[pyfunction]
pub fn clean(model: &Model, keywords: Keywords) -> PyResult<Cleaned> {
    let (maps, mask) = (hold(&keywords, "maps")?, hold(&keywords, "mask")?);
    let (model, inputs, options) = (&model.0, inputs(&maps)?, options(&keywords)?);
    let mask = sources(&mask)?.pop();
    let platform = keywords.get::<Option<String>>("on")?.map(platform).transpose()?;
    work(&keywords, |progress| {
        let cleaner = Cleaner::open(model, &inputs, &options, progress)?;
        let cleaner = mask.iter().try_fold(cleaner, Cleaner::with_mask)?;
        let Some(platform) = platform else {
            return Ok(Cleaned { cleaned: cleaner.to_map(progress)?, board: None });
        };
        let board = Board::start(model, platform, &Faults::default())?;
        Ok(Cleaned { cleaned: cleaner.on(&board).to_map(progress)?, board: Some(board.summary()) })
    })
}

#[pyfunction]
pub fn validate(model: &Model, keywords: Keywords) -> PyResult<String> {
    let (maps, mask) = (hold(&keywords, "maps")?, hold(&keywords, "mask")?);
    let (model, inputs, options) = (&model.0, inputs(&maps)?, options(&keywords)?);
    let mask = sources(&mask)?.pop();
    let onnx: Option<PathBuf> = keywords.get("onnx")?;
    json(&work(&keywords, |progress| {
        let float = FloatNetwork::of(model, onnx.as_deref())?;
        let cleaner = Cleaner::open(model, &inputs, &options, progress)?;
        let cleaner = mask.iter().try_fold(cleaner, Cleaner::with_mask)?;
        Validation::of_maps(&cleaner.to_map(progress)?, &cleaner.on(&float).to_map(progress)?)
    })?)
}

#[pyfunction]
pub fn validate_array(
    model: &Model,
    array: PyReadonlyArrayDyn<f32>,
    keywords: Keywords,
) -> PyResult<String> {
    // First, since `as_array` panics on more than 32 axes.
    skysieve::arrays::output_shape(&model.0, array.shape()).map_err(exception)?;
    let (model, array) = (&model.0, array.as_array());
    let onnx: Option<PathBuf> = keywords.get("onnx")?;
    json(&work(&keywords, |progress| {
        let float = FloatNetwork::of(model, onnx.as_deref())?;
        skysieve::validate::validate_array(model, &float, array, progress)
    })?)
}

fn options(keywords: &Keywords) -> PyResult<Options> {
    let open = OpenOptions {
        unit: keywords.parse("unit")?,
        ordering: keywords.parse("ordering")?,
        beam: keywords.get::<Option<f64>>("beam")?.iter().map(f64::to_string).collect(),
        trust_inputs: keywords.get("trust_inputs")?,
        ..OpenOptions::default()
    };
    Ok(Options { open, ..Options::default() })
}

fn platform(name: String) -> PyResult<Platform> {
    let known = Platform::ALL.iter().find(|known| known.name().eq_ignore_ascii_case(&name));
    known.copied().ok_or_else(|| {
        let names: Vec<_> = Platform::ALL.iter().map(|known| known.name()).collect();
        refusal(format!("there is no board {name:?}; use one of {}", names.join(", ")))
    })
}
