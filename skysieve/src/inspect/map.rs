//! What a HEALPix file holds.

use std::fmt;

use rayon::prelude::*;
use serde::Serialize;
use sky::fits::{Column, MapFile};
use sky::{Frame, Stokes};

use crate::Result;

/// A map as found in its file. What the file does not state is none.
#[derive(Clone, Debug, Serialize)]
pub struct MapFacts {
    /// The resolution.
    pub nside: usize,
    /// `RING` or `NESTED`.
    pub ordering: Option<String>,
    /// The coordinate system.
    pub frame: Option<Frame>,
    /// `COSMO` or `IAU`.
    pub convention: Option<&'static str>,
    /// The frequency.
    pub ghz: Option<f64>,
    /// The beam's FWHM.
    pub beam_arcmin: Option<f64>,
    /// The pixels that the file lists; fewer than 12·nside² for a partial sky.
    pub pixels: usize,
    /// The names of all columns.
    pub columns: Vec<String>,
    /// The numeric columns, as stored.
    pub values: Vec<ColumnFacts>,
}

/// One column of a map, in its own unit.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnFacts {
    /// Its name.
    pub name: String,
    /// The Stokes parameter that it is read as.
    pub stokes: Option<Stokes>,
    /// Its unit, as written.
    pub unit: Option<String>,
    /// Pixels that are UNSEEN, not finite or not listed.
    pub missing: usize,
    /// The least of the others.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// Their root mean square.
    pub rms: f64,
}

impl MapFacts {
    /// Reads every column once.
    pub fn of(file: &MapFile) -> Result<Self> {
        let numeric: Vec<_> = file.columns().collect();
        Ok(Self {
            nside: file.nside().get(),
            ordering: file.ordering()?.map(|ordering| ordering.to_string()),
            frame: file.frame()?,
            convention: file.is_iau()?.map(|iau| if iau { "IAU" } else { "COSMO" }),
            ghz: file.ghz(),
            beam_arcmin: file.beam_arcmin(),
            pixels: file.listed_pixels().unwrap_or(file.nside().pixels()),
            columns: file.hdu().columns().iter().map(|column| column.name.clone()).collect(),
            values: numeric.par_iter().map(|c| ColumnFacts::of(file, c)).collect::<Result<_>>()?,
        })
    }
}

impl ColumnFacts {
    fn of(file: &MapFile, column: &Column) -> Result<Self> {
        // Separate lanes, so that the compiler can use vectors.
        const LANES: usize = 16;
        let (mut min, mut max) = ([f32::INFINITY; LANES], [f32::NEG_INFINITY; LANES]);
        let (mut squares, mut counts) = ([0.0; LANES], [0_u32; LANES]);
        file.visit_column(column, |values| {
            sky::calibrate(values, 1.0, None);
            let (whole, rest) = values.as_chunks::<LANES>();
            let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(f32::NAN));
            for values in whole.iter().chain([&last]) {
                for (lane, &value) in values.iter().enumerate() {
                    min[lane] = if value < min[lane] { value } else { min[lane] };
                    max[lane] = if value > max[lane] { value } else { max[lane] };
                    squares[lane] += f64::from(if value.is_nan() { 0.0 } else { value }).powi(2);
                    counts[lane] += u32::from(!value.is_nan());
                }
            }
        })?;
        let (squares, count) = (squares.iter().sum::<f64>(), counts.iter().sum::<u32>() as usize);
        let finite = |lanes: [f32; LANES]| lanes.into_iter().filter(|value| value.is_finite());
        let (min, max) =
            (finite(min).fold(f32::NAN, f32::min), finite(max).fold(f32::NAN, f32::max));
        Ok(Self {
            name: column.name.clone(),
            stokes: Stokes::ALL.into_iter().find(|&s| file.stokes_column(s) == Some(column)),
            unit: column.unit.clone(),
            missing: file.nside().pixels().saturating_sub(count),
            min: min.into(),
            max: max.into(),
            rms: (squares / count as f64).sqrt(),
        })
    }
}

impl fmt::Display for MapFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "nside       {} ({} pixels listed)", self.nside, self.pixels)?;
        for (label, value) in [
            ("ordering", self.ordering.clone()),
            ("frame", self.frame.map(|frame| frame.to_string())),
            ("convention", self.convention.map(String::from)),
            ("frequency", self.ghz.map(|ghz| format!("{ghz} GHz"))),
            ("beam", self.beam_arcmin.map(|fwhm| format!("{fwhm:.1}′"))),
        ] {
            writeln!(f, "{label:11} {}", value.as_deref().unwrap_or("not stated"))?;
        }
        let width = self.values.iter().map(|column| column.name.len()).fold(6, usize::max);
        writeln!(
            f,
            "\n{:width$} Stokes   missing        min        max        rms  unit",
            "column"
        )?;
        for ColumnFacts { name, stokes, unit, missing, min, max, rms } in &self.values {
            let stokes = stokes.map(|stokes| stokes.to_string()).unwrap_or_default();
            let unit = unit.as_deref().unwrap_or("not stated");
            writeln!(
                f,
                "{name:width$} {stokes:6} {missing:9} {min:10.3e} {max:10.3e} {rms:10.3e}  {unit}"
            )?;
        }
        Ok(())
    }
}
