//! Power spectra of the whole sky and of patches. Each returns its table and its summary.

use std::path::PathBuf;

use pyo3::prelude::*;
use skysieve::sky::flat::Purify;
use skysieve::sky::harmonics::Beam;
use skysieve::sky::region::Settings;

use crate::error::{exception, json};
use crate::inputs::{hold, inputs, sources};
use crate::keywords::Keywords;
use crate::work::work;

#[pyfunction]
pub fn spectra(keywords: Keywords) -> PyResult<(String, String)> {
    use skysieve::spectra::{Options, measure, run};
    let (maps, masks) = (hold(&keywords, "maps")?, hold(&keywords, "mask")?);
    let options = Options {
        masks: sources(&masks)?,
        cut_latitude: keywords.get("cut_latitude")?,
        quijote_footprint: keywords.get("quijote_footprint")?,
        apodize: keywords.get("apodize")?,
        taper: keywords.parse("taper")?.unwrap_or_default(),
        lmax: keywords.get("lmax")?,
        bin: keywords.get("bin")?,
        beams: keywords.get::<Vec<String>>("beam")?.iter().map(beam).collect::<PyResult<_>>()?,
        purify_b: keywords.get("purify_b")?,
        no_pixel_window: !keywords.get::<bool>("pixel_window")?,
        iterations: keywords.get::<Option<u8>>("iterations")?.map(usize::from),
        theory: keywords.get("theory")?,
        unit: keywords.parse("unit")?,
        ordering: keywords.parse("ordering")?,
    };
    let (maps, output) = (inputs(&maps)?, keywords.get::<Option<PathBuf>>("output")?);
    let measured = work(&keywords, |progress| match output {
        Some(output) => run(&maps, &output, &options, progress),
        None => measure(&maps, &options, progress),
    })?;
    Ok((json(&measured.table())?, json(&measured)?))
}

#[pyfunction]
pub fn regions(keywords: Keywords) -> PyResult<(String, String)> {
    use skysieve::regions::{Options, measure, run};
    let (maps, masks) = (hold(&keywords, "maps")?, hold(&keywords, "mask")?);
    let centres = keywords.get::<Vec<String>>("at")?.into_iter().map(|text| text.parse());
    let options = Options {
        centres: centres.collect::<Result<_, _>>().map_err(exception)?,
        beam: keywords.get::<Option<String>>("beam")?.map(beam).transpose()?,
        masks: sources(&masks)?,
        labels: keywords.get("labels")?,
        settings: region_settings(&keywords)?,
        unit: keywords.parse("unit")?,
        ordering: keywords.parse("ordering")?,
    };
    let (maps, output) = (inputs(&maps)?, keywords.get::<Option<PathBuf>>("output")?);
    let measured = work(&keywords, |progress| match output {
        Some(output) => run(&maps, &output, &options, progress),
        None => measure(&maps, &options, progress),
    })?;
    Ok((json(&measured.table())?, json(&measured)?))
}

fn region_settings(keywords: &Keywords) -> PyResult<Settings> {
    let size = keywords.get_or("size", Settings::default().grid.nx)?;
    let mut settings = skysieve::regions::settings(size, keywords.get("pixel")?);
    let Settings { multipoles, bin, apodization, .. } = &mut settings;
    multipoles.start = keywords.get_or("lmin", multipoles.start)?;
    multipoles.end = keywords.get_or("lmax", multipoles.end)?;
    *bin = keywords.get_or("bin", *bin)?;
    apodization.hole_degrees = keywords.get_or("apodize", apodization.hole_degrees)?;
    apodization.taper = keywords.parse("taper")?.unwrap_or(apodization.taper);
    settings.purify = if keywords.get("purify")? { Purify::Both } else { Purify::Neither };
    settings.pixel_window = keywords.get("pixel_window")?;
    Ok(settings)
}

fn beam(arcmin_or_file: impl AsRef<str>) -> PyResult<Beam> {
    Beam::from_argument(arcmin_or_file.as_ref()).map_err(exception)
}
