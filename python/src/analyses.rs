//! Power spectra of the whole sky and of patches. Each returns its table and its summary.

use std::path::PathBuf;

use pyo3::prelude::*;
use skysieve::spectra::MapOptions;

use crate::error::{exception, json};
use crate::inputs::{hold, sources, subjects};
use crate::keywords::Keywords;
use crate::work::work;

#[pyfunction]
pub fn spectra(keywords: Keywords) -> PyResult<(String, String)> {
    use skysieve::spectra::{Options, measure, run};
    let (held, mut options): (_, Options) = (hold(&keywords, "maps")?, keywords.options()?);
    load_masks(&keywords, &mut options.maps)?;
    let (maps, output) = (subjects(&held)?, keywords.get::<Option<PathBuf>>("output")?);
    let measured = work(&keywords, |progress| match output {
        Some(output) => run(&maps, &output, &options, progress),
        None => measure(&maps, &options, progress),
    })?;
    Ok((json(&measured.table())?, json(&measured)?))
}

#[pyfunction]
pub fn regions(keywords: Keywords) -> PyResult<(String, String)> {
    use skysieve::regions::{Options, measure, run};
    let (held, mut options): (_, Options) = (hold(&keywords, "maps")?, keywords.options()?);
    load_masks(&keywords, &mut options.maps)?;
    let (maps, output) = (subjects(&held)?, keywords.get::<Option<PathBuf>>("output")?);
    let measured = work(&keywords, |progress| match output {
        Some(output) => run(&maps, &output, &options, progress),
        None => measure(&maps, &options, progress),
    })?;
    Ok((json(&measured.table())?, json(&measured)?))
}

fn load_masks(keywords: &Keywords, options: &mut MapOptions) -> PyResult<()> {
    for source in sources(&hold(keywords, "mask_arrays")?)? {
        options.loaded_masks.push(source.masks(options.open.ordering).map_err(exception)?);
    }
    Ok(())
}
