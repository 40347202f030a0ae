//! What a HEALPix file holds.

use std::fmt;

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
        Ok(Self {
            nside: file.nside().get(),
            ordering: file.ordering()?.map(|ordering| ordering.to_string()),
            frame: file.frame()?,
            convention: file.is_iau()?.map(|iau| if iau { "IAU" } else { "COSMO" }),
            ghz: file.ghz(),
            beam_arcmin: file.beam_arcmin(),
            pixels: file.listed_pixels().unwrap_or(file.nside().pixels()),
            columns: file.hdu().columns().iter().map(|column| column.name.clone()).collect(),
            values: file
                .columns()
                .map(|column| ColumnFacts::of(file, column))
                .collect::<Result<_>>()?,
        })
    }
}

impl ColumnFacts {
    fn of(file: &MapFile, column: &Column) -> Result<Self> {
        let (mut min, mut max, mut squares, mut count) = (f32::NAN, f32::NAN, 0.0, 0);
        file.visit_column(column, |values| {
            sky::calibrate(values, 1.0, None);
            for &value in values.iter().filter(|value| !value.is_nan()) {
                (min, max) = (min.min(value), max.max(value));
                (squares, count) = (squares + f64::from(value) * f64::from(value), count + 1);
            }
        })?;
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
