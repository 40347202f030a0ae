//! The pixels of one file, one set of arrays or one map in memory.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::{Arrays, zeros};
use crate::fits::Planes;
use crate::{Grid, Map, Result, Stokes, Weight, calibrate};

/// Scattered pixels that lie closer than this in a file are read at once.
const GAP: usize = 64;
/// Pixels that a pass over the whole sky reads at once.
pub const BLOCK: usize = 1 << 14;

/// Values that can be read as µK_CMB.
#[derive(Debug)]
pub struct Values<'a> {
    pub grid: Grid,
    pub stokes: Vec<Stokes>,
    pub medium: Medium<'a>,
}

#[derive(Debug)]
pub enum Medium<'a> {
    File(Box<Planes>),
    /// `factor` is µK_CMB for each unit of the arrays.
    Borrowed {
        arrays: Arrays<'a>,
        factor: f64,
    },
    Owned(Map),
}

/// [`Values`] without their regions of exact zeros.
#[derive(Debug)]
pub struct Stored<'a> {
    /// The file's path, or words for an array.
    pub label: PathBuf,
    pub values: Arc<Values<'a>>,
    /// None if zeros are data.
    pub zeros: Option<Zeros<'a>>,
}

/// The search for zero regions, which is made when a read first meets a zero.
#[derive(Debug, Default)]
pub struct Zeros<'a> {
    /// Another band on the same grid. A lone zero that it shares is no chance.
    pub witness: Option<Arc<Values<'a>>>,
    /// For each Stokes parameter, the pixels that are missing, if any are.
    pub found: OnceLock<Vec<Option<Arc<[bool]>>>>,
}

impl Values<'_> {
    /// Fills a slice for each of `stokes` with the pixels from `first` on.
    pub fn read(&self, stokes: &[Stokes], first: usize, out: &mut [&mut [f32]]) -> Result<()> {
        let pixels = first..first + out.first().map_or(0, |plane| plane.len());
        match &self.medium {
            Medium::File(planes) if stokes == self.stokes => planes.read(first, out)?,
            Medium::File(planes) => {
                let mut all = vec![vec![0.0; pixels.len()]; self.stokes.len()];
                planes.read(first, &mut slices(&mut all))?;
                for (held, values) in self.stokes.iter().zip(all) {
                    if let Some(place) = stokes.iter().position(|wanted| wanted == held) {
                        out[place].copy_from_slice(&values);
                    }
                }
            }
            Medium::Borrowed { arrays, factor } => {
                for (&stokes, out) in stokes.iter().zip(out) {
                    out.copy_from_slice(&arrays.plane(stokes)?[pixels.clone()]);
                    let seen = arrays.weight(Weight::of(stokes));
                    calibrate(out, *factor, seen.map(|weights| &weights[pixels.clone()]));
                }
            }
            Medium::Owned(map) => {
                for (&stokes, out) in stokes.iter().zip(out) {
                    out.copy_from_slice(&map.require(stokes)?[pixels.clone()]);
                }
            }
        }
        Ok(())
    }

    /// Whether every value of `stokes` is zero or missing, and some are zero.
    pub fn is_blank(&self, stokes: &[Stokes]) -> Result<bool> {
        let mut any_zero = false;
        for first in (0..self.grid.pixels()).step_by(BLOCK) {
            let mut block = vec![vec![0.0; BLOCK.min(self.grid.pixels() - first)]; stokes.len()];
            self.read(stokes, first, &mut slices(&mut block))?;
            if block.iter().flatten().any(|value| value.abs() > 0.0) {
                return Ok(false);
            }
            any_zero |= block.iter().flatten().any(|&value| value == 0.0);
        }
        Ok(any_zero)
    }

    pub fn has_weight(&self, stokes: Stokes) -> bool {
        match &self.medium {
            Medium::File(planes) => planes.has_weights(stokes),
            Medium::Borrowed { arrays, .. } => arrays.weight(Weight::of(stokes)).is_some(),
            Medium::Owned(map) => map.weight(Weight::of(stokes)).is_some(),
        }
    }

    /// The whole sky, with the weights that are stated if `weighted`.
    fn map(&self, stokes: &[Stokes], weighted: bool) -> Result<Map> {
        let (arrays, factor) = match &self.medium {
            Medium::File(planes) => return Ok(planes.read_map(weighted)?.keeping(stokes)),
            Medium::Borrowed { arrays, factor } => (arrays.clone(), *factor),
            Medium::Owned(map) => (Arrays::from(map), 1.0),
        };
        let mut planes = vec![vec![0.0; self.grid.pixels()]; stokes.len()];
        self.read(stokes, 0, &mut slices(&mut planes))?;
        let mut map = Map::from_planes(self.grid, stokes.iter().copied().zip(planes))?;
        for &(weight, values) in arrays.weights.iter().filter(|_| weighted) {
            let mut values = values.to_vec();
            calibrate(&mut values, 1.0 / (factor * factor), None);
            let usable = |value: f32| value > 0.0 || weight == Weight::QU && value < 0.0;
            values.iter_mut().filter(|value| !usable(**value)).for_each(|value| *value = 0.0);
            map = map.with_weight(weight, values)?;
        }
        Ok(map.keeping(stokes))
    }
}

impl Stored<'_> {
    pub fn grid(&self) -> Grid {
        self.values.grid
    }

    /// [`Values::read`], with NaN in regions of zeros.
    pub fn read(&self, stokes: &[Stokes], first: usize, out: &mut [&mut [f32]]) -> Result<()> {
        self.values.read(stokes, first, out)?;
        for (&stokes, values) in stokes.iter().zip(out) {
            if let Some(missing) = self.zero_regions(stokes, values)? {
                let pixels = values.iter_mut().zip(&missing[first..]);
                pixels.filter(|(_, missing)| **missing).for_each(|(value, _)| *value = f32::NAN);
            }
        }
        Ok(())
    }

    /// The whole sky on its own grid.
    pub fn map(&self, stokes: &[Stokes], weighted: bool) -> Result<Map> {
        let mut map = self.values.map(stokes, weighted)?;
        for &stokes in stokes {
            if let Some(missing) = self.zero_regions(stokes, map.require(stokes)?)? {
                map.blank_plane(stokes, missing);
            }
        }
        Ok(map)
    }

    /// The whole sky at a coarser nside. Only the pixels that a partial file lists are visited.
    pub fn coarser_partial(&self, stokes: &[Stokes], grid: Grid) -> Result<Option<Map>> {
        let Medium::File(planes) = &self.values.medium else { return Ok(None) };
        let Some(listed) = planes.listed().filter(|listed| listed.len() < grid.pixels()) else {
            return Ok(None);
        };
        let values = self.gather(stokes, &listed)?;
        let planes: Vec<_> = stokes.iter().copied().zip(values).collect();
        Map::average_listed(self.grid(), &listed, &planes, grid).map(Some)
    }

    /// For each of `stokes`, the values of some pixels of its own grid.
    pub fn gather(&self, stokes: &[Stokes], pixels: &[usize]) -> Result<Vec<Vec<f32>>> {
        gather(stokes.len(), pixels, |first, out| self.read(stokes, first, out))
    }

    /// The pixels of a Stokes parameter that lie in regions of zeros, if `values` has any zero.
    fn zero_regions(&self, stokes: Stokes, values: &[f32]) -> Result<Option<&[bool]>> {
        // A fold, which the compiler turns into vector instructions.
        let has_zero = || values.iter().fold(false, |any, &value| any | (value == 0.0));
        let Some(zeros) = self.zeros.as_ref().filter(|_| has_zero()) else { return Ok(None) };
        let found = match zeros.found.get() {
            Some(found) => found,
            // Not inside the lock: a thread that waits there may hold work that the search needs.
            None => {
                let found = zeros::find(&self.values, zeros.witness.as_deref())?;
                zeros.found.get_or_init(|| found)
            }
        };
        let place = self.values.stokes.iter().position(|&held| held == stokes);
        Ok(place.and_then(|place| found[place].as_deref()))
    }
}

/// The values of scattered `pixels` in each of some `planes`, in few calls of `read`.
pub fn gather(
    planes: usize,
    pixels: &[usize],
    read: impl Fn(usize, &mut [&mut [f32]]) -> Result<()>,
) -> Result<Vec<Vec<f32>>> {
    let mut places: Vec<_> = (0..pixels.len()).collect();
    places.sort_by_key(|&place| pixels[place]);
    let (mut values, mut run) = (vec![vec![0.0; pixels.len()]; planes], vec![Vec::new(); planes]);
    let together = |&a: &usize, &b: &usize| pixels[b] - pixels[a] <= GAP;
    for near in places.chunk_by(together).flat_map(|near| near.chunks(BLOCK)) {
        let (first, last) = (pixels[near[0]], pixels[near[near.len() - 1]]);
        run.iter_mut().for_each(|plane| plane.resize(last + 1 - first, 0.0));
        read(first, &mut slices(&mut run))?;
        for (values, run) in values.iter_mut().zip(&run) {
            near.iter().for_each(|&place| values[place] = run[pixels[place] - first]);
        }
    }
    Ok(values)
}

pub fn slices(planes: &mut [Vec<f32>]) -> Vec<&mut [f32]> {
    planes.iter_mut().map(Vec::as_mut_slice).collect()
}
