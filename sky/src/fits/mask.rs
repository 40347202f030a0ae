//! Files of masks and of region numbers: which column is meant.

use std::path::Path;

use super::{Column, MapFile, names};
use crate::mask::weights::{Label, normalize};
use crate::mask::{Mask, Masks};
use crate::{ErrorKind, Map, Ordering, Result, Stokes, Unit, calibrate};

const TEMPERATURE_MASK: &[&str] = &["TMASK", "IMASK", "MASKT", "MASKI"];
const POLARIZATION_MASK: &[&str] = &["PMASK", "POLMASK", "MASKP", "MASKPOL"];

/// Reads [`Mask::read`]'s mask as the T plane of a map, in the file's own ordering.
pub fn read_mask(path: impl AsRef<Path>, ordering: Option<Ordering>) -> Result<Map> {
    let file = MapFile::open(crate::text::split_column(path.as_ref()).0)?;
    Mask::read(path.as_ref(), ordering)?.to_map()?.into_ordering(file.grid(ordering)?.ordering())
}

impl MapFile {
    /// The file's masks, as weights of any scale. Missing pixels are cut, and a sky map is refused.
    ///
    /// Unless `column` names one, they are `TMASK` for T and `PMASK` for polarization, or `MASK`,
    /// or else the only column that varies. `ordering` serves if the file states none.
    pub fn masks(&self, column: Option<&str>, ordering: Option<Ordering>) -> Result<Masks> {
        let grid = self.grid(ordering)?;
        self.check_memory()?;
        let weights = |column: &Column| -> Result<Vec<f32>> {
            let mut values = self.read_column(column)?;
            normalize(&mut values, label(column)).map_err(|error| error.in_file(self.path()))?;
            Ok(values)
        };
        let mask = |values| {
            Mask::new(grid, values).map_err(|_| {
                let problem = "is not a mask: it keeps no pixel; give weights that are 0 where the \
                               sky is cut and positive where it is kept";
                ErrorKind::Format.file(self.path(), problem)
            })
        };
        let named = |names| names::find(self.hdu().columns(), names);
        let (t, p) = (named(TEMPERATURE_MASK), named(POLARIZATION_MASK));
        let values = match (column, t.zip(p), named(names::MASK).or(t).or(p)) {
            (Some(name), ..) => weights(self.column_named(name)?)?,
            (None, Some((t, p)), _) => {
                let (temperature, polarization) = (mask(weights(t)?)?, mask(weights(p)?)?);
                return Ok(Masks { temperature, polarization });
            }
            (None, None, Some(only)) => weights(only)?,
            (None, None, None) => self.sole_column(1.0, weights)?,
        };
        Ok(mask(values)?.into())
    }

    /// Region numbers, in the file's ordering and with NaN for none: those of `column`, or else of
    /// the only column that varies.
    pub fn labels(&self, column: Option<&str>) -> Result<Vec<f32>> {
        self.check_memory()?;
        let read = |column: &Column| {
            let mut values = self.read_column(column)?;
            calibrate(&mut values, 1.0, None);
            Ok(values)
        };
        match column {
            Some(name) => read(self.column_named(name)?),
            None => self.sole_column(f32::INFINITY, read),
        }
    }

    /// The column that `FILE:COLUMN` names, in any letter case.
    pub fn column_named(&self, name: &str) -> Result<&Column> {
        let found = self.columns().find(|column| column.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| self.choose_column(&format!("has no column {name:?}")))
    }

    /// The values of the one column that says anything, as `read` gives them. Columns that are
    /// constant or repeat another do not count, and several that differ are refused.
    ///
    /// WMAP keeps masks and regions in the `N_OBS` of a sky map's layout, so beside other columns
    /// that one is taken, unless it is constant or holds counts above `most`.
    fn sole_column(
        &self,
        most: f32,
        read: impl Fn(&Column) -> Result<Vec<f32>>,
    ) -> Result<Vec<f32>> {
        let same = |a: &f32, b: &f32| a == b || (a.is_nan() && b.is_nan());
        let varies = |values: &[f32]| !values.iter().all(|value| same(value, &values[0]));
        let counts = names::find(self.hdu().columns(), names::OBSERVATIONS);
        let counts = counts.filter(|_| self.columns().count() > 1);
        if let Some(column) = counts {
            let stored = self.read_column(column)?;
            if varies(&stored) && !stored.iter().any(|&count| count > most) {
                return read(column);
            }
        }
        let mut sole = Vec::new();
        for column in self.columns().filter(|&column| Some(column) != counts) {
            let values = read(column)?;
            if !varies(&sole) && (varies(&values) || sole.first().is_none_or(|&w| w <= 0.0)) {
                sole = values;
            } else if varies(&values) && !sole.iter().zip(&values).all(|(a, b)| same(a, b)) {
                return Err(self.choose_column("has several columns that differ"));
            }
        }
        Ok(sole)
    }

    /// Up to three columns are held at once, or two and a reordered copy.
    fn check_memory(&self) -> Result<()> {
        self.nside().check_memory(3 * size_of::<f32>()).map_err(|cause| {
            ErrorKind::Invalid.file(self.path(), format!("{cause}; give a coarser map"))
        })
    }

    fn choose_column(&self, cause: &str) -> crate::Error {
        let names: Vec<_> = self.columns().map(|column| column.name.as_str()).collect();
        let problem = format!("{cause}; choose one of {}, as in FILE:COLUMN", names.join(", "));
        ErrorKind::Unstated.file(self.path(), problem)
    }
}

fn label(column: &Column) -> Label {
    let is_brightness = |unit: &str| unit.parse::<Unit>().is_ok() || unit.contains("Jy");
    if column.unit.as_deref().is_some_and(is_brightness) {
        Label::Brightness
    } else if Stokes::ALL.iter().any(|&stokes| names::is_one_of(column, names::values(stokes))) {
        Label::Stokes
    } else {
        Label::Weights
    }
}
