//! Files or arrays as whole maps in memory, for the commands that analyze them.

use std::path::Path;

use sky::fits::{MapFile, ReadOptions};
use sky::mask::Mask;
use sky::{Map, Ordering, Stokes, calibrate};

use super::{Arrays, BandMap, Input, Options, Source};
use crate::{Error, Progress, Result};

impl Input<'_> {
    /// What messages call it.
    pub(crate) fn label(&self) -> &Path {
        self.source.path().unwrap_or(Path::new("the array"))
    }

    /// The map in RING order, and its beam if that is stated.
    pub(crate) fn read(&self, assumed: &ReadOptions, progress: &dyn Progress) -> Result<BandMap> {
        let (map, stated) = match &self.source {
            Source::File(path) => {
                let file = MapFile::open(path)?;
                let planes = file.planes(assumed)?;
                for note in planes.notes() {
                    progress.note(&format!("{}: {note}", path.display()));
                }
                (planes.to_map()?, file.beam_arcmin())
            }
            Source::Arrays(arrays) => {
                (arrays.to_map(assumed).map_err(|error| error.in_file(self.label()))?, None)
            }
        };
        let beam_arcmin = self.beam_arcmin.or(stated);
        Ok(BandMap { map: map.into_ordering(Ordering::Ring)?, beam_arcmin })
    }
}

impl Source<'_> {
    /// What messages call it when it is a mask.
    pub(crate) fn mask_label(&self) -> &Path {
        self.path().unwrap_or(Path::new("the mask"))
    }

    /// The mask that it holds. `ordering` serves if it states none.
    pub(crate) fn read_mask(&self, ordering: Option<Ordering>) -> Result<Mask> {
        match self {
            Self::File(path) => Ok(Mask::read(path, ordering)?),
            Self::Arrays(arrays) => {
                arrays.to_mask(ordering).map_err(|error| error.in_file(self.mask_label()))
            }
        }
    }
}

impl Arrays<'_> {
    fn to_map(&self, assumed: &ReadOptions) -> Result<Map> {
        let grid = self.grid(&Options { ordering: assumed.ordering, ..Options::default() })?;
        let unit = self.unit.or(assumed.unit);
        let unit = unit.ok_or_else(|| Error::invalid("has no unit; give one, such as mK_CMB"))?;
        let factor = unit.in_uk_cmb(assumed.ghz)?;
        let held: Vec<_> = self.planes.iter().map(|&(stokes, _)| stokes).collect();
        let wanted = if assumed.stokes.is_empty() { &held } else { &assumed.stokes };
        wanted.iter().try_fold(Map::new(grid), |map, &stokes| {
            let mut values = self.plane(stokes)?.to_vec();
            calibrate(&mut values, factor, None);
            Ok(map.with(stokes, values)?)
        })
    }

    fn to_mask(&self, ordering: Option<Ordering>) -> Result<Mask> {
        let grid = self.grid(&Options { ordering, ..Options::default() })?;
        let mut values = self.plane(Stokes::T)?.to_vec();
        calibrate(&mut values, 1.0, None);
        // Smoothed masks ring a little below 0 and above 1.
        if let Some(odd) = values.iter().find(|&&value| (value - 0.5).abs() > 0.6) {
            let problem = format!("holds {odd}; give values from 0 (cut) to 1 (kept)");
            return Err(Error::invalid(problem));
        }
        Ok(Mask::new(grid, values)?)
    }
}
