//! Maps and masks as Python hands them over.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use skysieve::clean::{Arrays, Input, Source};
use skysieve::sky::{Stokes, Weight};

use crate::keywords::Keywords;

/// A file, or NumPy arrays that stay borrowed as long as this lives.
pub struct Held<'py> {
    keywords: Keywords<'py>,
    /// In the order of [`Stokes::ALL`].
    planes: Vec<Option<PyReadonlyArray1<'py, f32>>>,
    /// In the order of [`Weight::ALL`].
    weights: Vec<Option<PyReadonlyArray1<'py, f32>>>,
}

/// The maps that are listed under `name`.
pub fn hold<'py>(keywords: &Keywords<'py>, name: &str) -> PyResult<Vec<Held<'py>>> {
    let held = |keywords: Keywords<'py>| {
        Ok(Held { planes: keywords.get("planes")?, weights: keywords.get("weights")?, keywords })
    };
    keywords.get::<Vec<Keywords>>(name)?.into_iter().map(held).collect()
}

pub fn inputs<'a>(held: &'a [Held]) -> PyResult<Vec<Input<'a>>> {
    held.iter().map(Held::input).collect()
}

pub fn sources<'a>(held: &'a [Held]) -> PyResult<Vec<Source<'a>>> {
    held.iter().map(Held::source).collect()
}

impl Held<'_> {
    fn input(&self) -> PyResult<Input<'_>> {
        let (band, beam_arcmin) = (self.keywords.get("band")?, self.keywords.get("beam")?);
        Ok(match (band, self.source()?) {
            (None, Source::File(path)) => Input::parse(path),
            (band, source) => Input { band, source, beam_arcmin },
        })
    }

    fn source(&self) -> PyResult<Source<'_>> {
        if let Some(path) = self.keywords.get::<Option<PathBuf>>("path")? {
            return Ok(Source::File(path));
        }
        Ok(Source::Arrays(Arrays {
            planes: slices(Stokes::ALL, &self.planes)?,
            weights: slices(Weight::ALL, &self.weights)?,
            unit: self.keywords.parse("unit")?,
            ordering: self.keywords.parse("ordering")?,
            frame: self.keywords.parse("frame")?.unwrap_or_default(),
        }))
    }
}

fn slices<'a, Name>(
    names: impl IntoIterator<Item = Name>,
    arrays: &'a [Option<PyReadonlyArray1<f32>>],
) -> PyResult<Vec<(Name, &'a [f32])>> {
    let given = names.into_iter().zip(arrays).filter_map(|(name, a)| Some((name, a.as_ref()?)));
    given.map(|(name, array)| Ok((name, array.as_slice()?))).collect()
}
