//! The inputs, opened, put in the model's order and brought onto one grid.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sky::fits::{MapFile, Planes, ReadOptions};
use sky::{Grid, Map, Ordering, Stokes, Weight, calibrate};

use super::matching::{self, Clues};
use super::{Arrays, Input, Options, Source};
use crate::card::{Geometry, InputBand, Separation};
use crate::{Error, Progress, Result};

/// One band, readable as µK_CMB in the order of the model's `stokes_in`.
#[derive(Debug)]
pub struct Band<'a> {
    /// The file's path, or words for an array.
    pub label: PathBuf,
    pub beam_arcmin: Option<f64>,
    pub grid: Grid,
    stokes: Vec<Stokes>,
    values: Values<'a>,
}

#[derive(Debug)]
enum Values<'a> {
    File(Box<Planes>),
    Borrowed { planes: Vec<&'a [f32]>, weights: Vec<(Weight, &'a [f32])>, factor: f64 },
    Owned(Map),
}

/// Opens every input. Bands in the less common ordering are read whole and reordered.
pub fn open<'a>(
    maps: &Separation,
    inputs: &[Input<'a>],
    options: &Options<'_>,
    progress: &dyn Progress,
) -> Result<Vec<Band<'a>>> {
    // Gathered first so that the error reported does not depend on which thread was quickest.
    let files: Vec<_> = inputs.par_iter().map(|i| i.source.path().map(MapFile::open)).collect();
    let files = files.into_iter().map(Option::transpose).collect::<Result<Vec<_>, _>>()?;
    let labels: Vec<_> = inputs.iter().map(label).collect();
    let clues = |at: usize| Clues {
        label: &labels[at],
        stated: inputs[at].band.as_deref(),
        file: files[at].as_ref(),
    };
    let clues: Vec<_> = (0..inputs.len()).map(clues).collect();
    let order = matching::assign(&maps.bands, &clues, options.trust, progress)?;
    let open = |(band, at): (&InputBand, usize)| {
        Band::new(maps, band, &inputs[at], files[at].as_ref(), options)
            .map_err(|error| error.in_file(&labels[at]))
    };
    let mut bands = maps.bands.iter().zip(order).map(open).collect::<Result<Vec<_>>>()?;
    let ordering = common_grid(&bands)?.ordering();
    report_assumptions(maps, &bands, progress);
    for band in bands.iter_mut().filter(|band| band.grid.ordering() != ordering) {
        progress.note(&format!("{}: reordered to {ordering}", band.label.display()));
        band.replace(band.to_map()?.into_ordering(ordering)?);
    }
    Ok(bands)
}

fn label(input: &Input<'_>) -> PathBuf {
    let array = || format!("the array of band {}", input.band.as_deref().unwrap_or("?")).into();
    input.source.path().map_or_else(array, Path::to_owned)
}

fn common_grid(bands: &[Band<'_>]) -> Result<Grid> {
    // The odd one out is the file to name.
    let sky = |band: &Band<'_>| (band.grid.nside(), band.grid.frame());
    let alike = |band: &&Band<'_>| bands.iter().filter(|other| sky(other) == sky(band)).count();
    let usual = bands.iter().rev().max_by_key(alike).unwrap_or(&bands[0]);
    if let Some(odd) = bands.iter().find(|band| sky(band) != sky(usual)) {
        let ((nside, frame), (usual_nside, usual_frame)) = (sky(odd), sky(usual));
        let other = usual.label.display();
        let problem = if nside == usual_nside {
            format!("is in the {frame} frame, but {other} in the {usual_frame}; rotate it")
        } else {
            format!("has nside {nside}, but {other} has {usual_nside}; bring all to one nside")
        };
        return Err(Error::file(&odd.label, problem));
    }
    let nested = bands.iter().filter(|band| band.grid.ordering() == Ordering::Nested).count();
    let ordering = if 2 * nested > bands.len() { Ordering::Nested } else { Ordering::Ring };
    Ok(usual.grid.with_ordering(ordering)?)
}

/// Says each assumption once, with the bands that it applies to.
fn report_assumptions(maps: &Separation, bands: &[Band<'_>], progress: &dyn Progress) {
    let mut notes: Vec<(&sky::Note, Vec<&str>)> = Vec::new();
    for (band, InputBand { name, .. }) in bands.iter().zip(&maps.bands) {
        let Values::File(planes) = &band.values else { continue };
        progress.note(&format!("band {name}: {}", band.label.display()));
        for note in planes.notes() {
            match notes.iter_mut().find(|(known, _)| *known == note) {
                Some((_, names)) => names.push(name),
                None => notes.push((note, vec![name])),
            }
        }
    }
    notes.iter().for_each(|(note, names)| progress.note(&format!("{}: {note}", names.join(", "))));
}

impl<'a> Band<'a> {
    fn new(
        maps: &Separation,
        band: &InputBand,
        input: &Input<'a>,
        file: Option<&MapFile>,
        options: &Options<'_>,
    ) -> Result<Self> {
        let stokes = maps.stokes_in.clone();
        let (grid, values) = match (&input.source, file) {
            (Source::Arrays(arrays), _) => {
                (arrays.grid(options.ordering)?, borrow(arrays, &stokes, band, options)?)
            }
            (Source::File(path), file) => {
                let file = file.cloned().map_or_else(|| MapFile::open(path), Ok)?;
                let planes = file.planes(&ReadOptions {
                    stokes: stokes.clone(),
                    unit: options.unit,
                    ordering: options.ordering,
                    ghz: Some(band.ghz),
                    weights: maps.geometry != Geometry::Pixel,
                    sigma0: band.sigma0,
                })?;
                (planes.grid(), Values::File(Box::new(planes)))
            }
        };
        let beam_arcmin =
            input.beam_arcmin.or(file.and_then(MapFile::beam_arcmin)).or(options.beam_arcmin);
        if let Some(beam) = beam_arcmin.filter(|beam| !(0.0..=3600.0).contains(beam)) {
            return Err(Error::invalid(format!(
                "has a beam of {beam}′; give 0 to 3600 arcminutes"
            )));
        }
        Ok(Self { label: label(input), beam_arcmin, grid, stokes, values })
    }

    /// Fills one slice for each Stokes parameter with the pixels from `first` on.
    pub fn read(&self, first: usize, out: &mut [&mut [f32]]) -> Result<()> {
        match &self.values {
            Values::File(planes) => planes.read(first, out)?,
            Values::Borrowed { planes, weights, factor } => {
                for ((plane, out), &stokes) in planes.iter().zip(out).zip(&self.stokes) {
                    let pixels = first..first + out.len();
                    let own = [Weight::TT, Weight::QQ, Weight::UU][stokes as usize];
                    let seen = weights.iter().find(|(weight, _)| *weight == own);
                    out.copy_from_slice(&plane[pixels.clone()]);
                    calibrate(out, *factor, seen.map(|(_, values)| &values[pixels]));
                }
            }
            Values::Owned(map) => {
                for (&stokes, out) in self.stokes.iter().zip(out) {
                    out.copy_from_slice(&map.require(stokes)?[first..first + out.len()]);
                }
            }
        }
        Ok(())
    }

    /// The whole map, with weights if the model can use them.
    pub fn to_map(&self) -> Result<Map> {
        let (weights, factor) = match &self.values {
            Values::File(planes) => return Ok(planes.to_map()?),
            Values::Owned(map) => return Ok(map.clone()),
            Values::Borrowed { weights, factor, .. } => (weights, factor),
        };
        let mut planes = vec![vec![0.0; self.grid.pixels()]; self.stokes.len()];
        self.read(0, &mut planes.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>())?;
        let mut map = Map::new(self.grid);
        for (&stokes, values) in self.stokes.iter().zip(planes) {
            map = map.with(stokes, values)?;
        }
        for &(weight, values) in weights {
            let mut values = values.to_vec();
            calibrate(&mut values, 1.0 / (factor * factor), None);
            let usable = |value: f32| value > 0.0 || weight == Weight::QU && value < 0.0;
            values.iter_mut().filter(|value| !usable(**value)).for_each(|value| *value = 0.0);
            map = map.with_weight(weight, values)?;
        }
        Ok(map)
    }

    /// Takes values from `map` from now on.
    pub fn replace(&mut self, map: Map) {
        (self.grid, self.values) = (map.grid(), Values::Owned(map));
    }
}

fn borrow<'a>(
    arrays: &Arrays<'a>,
    stokes: &[Stokes],
    band: &InputBand,
    options: &Options<'_>,
) -> Result<Values<'a>> {
    let unit = arrays.unit.or(options.unit);
    let unit = unit.ok_or_else(|| Error::invalid("has no unit; give one, such as mK_CMB"))?;
    Ok(Values::Borrowed {
        planes: stokes.iter().map(|&stokes| arrays.plane(stokes)).collect::<Result<_, _>>()?,
        weights: arrays.weights.clone(),
        factor: unit.in_uk_cmb(Some(band.ghz))?,
    })
}
