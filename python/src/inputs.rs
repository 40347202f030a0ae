//! Maps and masks as Python hands them over.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use skysieve::clean::{Arrays, Input, Source};
use skysieve::sky::{Stokes, Weight};
use skysieve::spectra::Subject;

use crate::cleaned::Cleaned;
use crate::error::exception;
use crate::keywords::Keywords;

/// A map, whose arrays stay borrowed as long as this lives.
pub struct Held<'py> {
    keywords: Keywords<'py>,
    values: Values<'py>,
}

enum Values<'py> {
    File(PathBuf),
    /// A result of `clean`, or one half of it.
    Cleaned(Bound<'py, Cleaned>, Option<usize>),
    /// In the orders of [`Stokes::ALL`] and [`Weight::ALL`].
    Arrays {
        planes: Rows<'py>,
        weights: Rows<'py>,
    },
}

type Rows<'py> = Vec<Option<PyReadonlyArray1<'py, f32>>>;

/// The maps that are listed under `name`.
pub fn hold<'py>(keywords: &Keywords<'py>, name: &str) -> PyResult<Vec<Held<'py>>> {
    let held = |keywords: Keywords<'py>| {
        let values = match (keywords.get("path")?, keywords.get("cleaned")?) {
            (Some(path), _) => Values::File(path),
            (None, Some((cleaned, half))) => Values::Cleaned(cleaned, half),
            (None, None) => Values::Arrays {
                planes: keywords.get("planes")?,
                weights: keywords.get("weights")?,
            },
        };
        Ok(Held { keywords, values })
    };
    keywords.get::<Vec<Keywords>>(name)?.into_iter().map(held).collect()
}

pub fn inputs<'a>(held: &'a [Held]) -> PyResult<Vec<Input<'a>>> {
    held.iter().map(Held::input).collect()
}

pub fn sources<'a>(held: &'a [Held]) -> PyResult<Vec<Source<'a>>> {
    held.iter().map(|held| Ok(held.input()?.source)).collect()
}

/// The same as [`inputs`], except that a result of `clean` keeps its beam table and its filters.
pub fn subjects<'a>(held: &'a [Held]) -> PyResult<Vec<Subject<'a>>> {
    let subject = |held: &'a Held| match &held.values {
        Values::Cleaned(cleaned, half) => {
            Ok(cleaned.get().observation(*half).map_err(exception)?.into())
        }
        Values::File(_) | Values::Arrays { .. } => Ok(held.input()?.into()),
    };
    held.iter().map(subject).collect()
}

impl Held<'_> {
    fn input(&self) -> PyResult<Input<'_>> {
        let band: Option<String> = self.keywords.get("band")?;
        let (source, beam_arcmin) = match &self.values {
            Values::File(path) if band.is_none() => return Ok(Input::parse(path)),
            Values::File(path) => (Source::File(path.clone()), None),
            Values::Cleaned(cleaned, half) => {
                (cleaned.get().map(*half).into(), cleaned.get().beam_arcmin())
            }
            Values::Arrays { planes, weights } => {
                let arrays = Arrays {
                    planes: slices(Stokes::ALL, planes)?,
                    weights: slices(Weight::ALL, weights)?,
                    unit: self.keywords.parse("unit")?,
                    ordering: self.keywords.parse("ordering")?,
                    frame: self.keywords.parse("frame")?.unwrap_or_default(),
                };
                (Source::Arrays(arrays), self.keywords.get("beam")?)
            }
        };
        Ok(Input { band, source, beam_arcmin })
    }
}

fn slices<'a, Name>(
    names: impl IntoIterator<Item = Name>,
    arrays: &'a [Option<PyReadonlyArray1<f32>>],
) -> PyResult<Vec<(Name, &'a [f32])>> {
    let given = names.into_iter().zip(arrays).filter_map(|(name, a)| Some((name, a.as_ref()?)));
    given.map(|(name, array)| Ok((name, array.as_slice()?))).collect()
}
