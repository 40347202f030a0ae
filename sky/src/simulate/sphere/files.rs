//! The maps that a sky model takes from files.

use std::path::Path;
use std::sync::Arc;

use super::Planes;
use super::fields::{each_pixel, stokes};
use super::layer::Body;
use crate::fits::{MapFile, ReadOptions};
use crate::harmonics::Spin;
use crate::simulate::Template;
use crate::units::cmb_per_rj;
use crate::{Error, Frame, Grid, Map, Nside, Ordering, Result, Stokes};

/// A template's fields, in µK_RJ at `ghz` or, for the CMB, in µK_CMB.
pub struct Loaded {
    pub nside: Nside,
    pub bodies: Vec<(Spin, Body)>,
}

/// Reads the wanted planes that a template has, and adds to `notes` what had to be assumed.
pub fn template(
    template: &Template,
    ghz: Option<f64>,
    planes: Planes,
    notes: &mut Vec<String>,
) -> Result<Loaded> {
    let Template { file: path, unit, ordering } = template;
    let options = ReadOptions { unit: *unit, ordering: *ordering, ghz, ..Default::default() };
    let file = MapFile::open(path)?;
    if let Some((stated, ghz)) = file.ghz().zip(ghz).filter(|(a, b)| (a / b - 1.0).abs() > 0.03) {
        let problem = format!("is a map at {stated} GHz, but the component has ghz = {ghz}");
        return Err(Error::file(path, problem));
    }
    let opened = file.planes(&options)?;
    let mut note = |text: &str| notes.push(format!("{}: {text}", path.display()));
    opened.notes().iter().for_each(|text| note(&text.to_string()));
    let mut map = opened.to_map()?.into_ordering(Ordering::Ring)?;
    require_whole_sky(&map, path)?;
    let (nside, factor) = (map.nside(), ghz.map_or(1.0, |ghz| 1.0 / cmb_per_rj(ghz)) as f32);
    let mut bodies = Vec::new();
    for &spin in planes.spins() {
        let taken: Option<Vec<_>> = stokes(spin).iter().map(|&plane| map.take(plane)).collect();
        let Some(mut planes) = taken else {
            note(&format!("it lacks {:?}, taken as zero", stokes(spin)));
            continue;
        };
        planes.iter_mut().flatten().for_each(|value| *value *= factor);
        bodies.push((spin, Body::Pixels { nside, planes: Arc::new(planes), iterations: 3 }));
    }
    Ok(Loaded { nside, bodies })
}

/// A map of a law's parameter at the centres of the pixels of `nside`.
pub fn parameter(
    path: &Path,
    name: &str,
    [least, most]: [f64; 2],
    nside: Nside,
) -> Result<Vec<f32>> {
    let file = MapFile::open(path)?;
    let column = file.columns().next().ok_or_else(|| Error::file(path, "has no column"))?;
    let map = Map::new(file.grid(None)?).with(Stokes::T, file.read_column(column)?)?;
    require_whole_sky(&map, path)?;
    let values = map.require(Stokes::T)?;
    if let Some(value) = values.iter().find(|&&value| !(least..=most).contains(&value.into())) {
        let problem =
            format!("holds {value}, but {name} must be from {least} to {most} everywhere");
        return Err(Error::file(path, problem));
    }
    Ok(resampled(values, map.grid(), nside))
}

/// The nearest pixel's value at each pixel of `nside`, in RING order.
pub fn resampled(values: &[f32], from: Grid, nside: Nside) -> Vec<f32> {
    if from == Grid::ring(nside) {
        return values.to_vec();
    }
    each_pixel(nside, |ring, phi| values[from.pixel_at(ring.theta(), phi)])
}

fn require_whole_sky(map: &Map, path: &Path) -> Result<()> {
    match (map.grid().frame(), map.missing()) {
        (Frame::Galactic, 0) => Ok(()),
        (Frame::Galactic, missing) => Err(Error::file(
            path,
            format!("lacks {missing} pixels; a sky model needs the whole sky, so fill them"),
        )),
        (frame, _) => Err(Error::file(path, format!("is {frame}; rotate it to Galactic"))),
    }
}
