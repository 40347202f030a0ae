//! Maps that say which region each pixel belongs to.

use std::path::Path;

use sky::fits::MapFile;
use sky::{Frame, Grid, Ordering, calibrate};

use crate::{Error, Result};

/// A HEALPix map of region numbers, of any nside. Zero, negative or missing means no region.
#[derive(Clone, Debug)]
pub struct Labels {
    grid: Grid,
    values: Vec<f32>,
}

impl Labels {
    /// Reads a file's first column, which must be in `frame`. `ordering` serves if it states none.
    pub fn read(path: &Path, ordering: Option<Ordering>, frame: Frame) -> Result<Self> {
        let file = MapFile::open(path)?;
        let grid = file.grid(ordering)?;
        let refusal = |problem: String| Error::file(path, problem);
        if grid.frame() != frame {
            let own = grid.frame();
            return Err(refusal(format!(
                "is in the {own} frame, and the map in the {frame}; rotate it"
            )));
        }
        let column = file.columns().next().ok_or_else(|| refusal("has no column".into()))?;
        let mut values = file.read_column(column)?;
        calibrate(&mut values, 1.0, None);
        if let Some(odd) = values.iter().find(|value| value.fract().abs() > 0.0) {
            return Err(refusal(format!("holds {odd}, so it is no label map; give whole numbers")));
        }
        if !values.iter().any(|&value| value > 0.0) {
            return Err(refusal("labels no pixel; number the regions from 1".into()));
        }
        Ok(Self { grid, values })
    }

    /// The region that a unit vector points into.
    pub fn at(&self, vector: [f64; 3]) -> Option<usize> {
        let value = self.values[self.grid.pixel_towards(vector)];
        (value > 0.0).then_some(value as usize)
    }
}
