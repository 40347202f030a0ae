//! What callers hand over: files, or arrays in memory.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sky::{Frame, Grid, Map, Nside, Ordering, Stokes, Unit, Weight};

use crate::{Error, Result};

/// One band's map.
#[derive(Clone, Debug)]
pub struct Input<'a> {
    /// The band's name. A file may leave it to its header or its own name.
    pub band: Option<String>,
    /// Where the values are.
    pub source: Source<'a>,
    /// The map's beam, in place of what the file or the [`Options`] say.
    pub beam_arcmin: Option<f64>,
}

/// Where a map's values are.
#[derive(Clone, Debug)]
pub enum Source<'a> {
    /// In a HEALPix FITS file.
    File(PathBuf),
    /// In the caller's memory, which is not copied.
    Arrays(Arrays<'a>),
}

/// Full-sky arrays in the COSMO convention. UNSEEN, NaN and infinity mark missing pixels.
#[derive(Clone, Debug, Default)]
pub struct Arrays<'a> {
    /// The Stokes planes. A mask is a T plane.
    pub planes: Vec<(Stokes, &'a [f32])>,
    /// Inverse covariances in the planes' unit, for models that use them.
    pub weights: Vec<(Weight, &'a [f32])>,
    /// The unit, unless the [`Options`] give it.
    pub unit: Option<Unit>,
    /// The ordering, unless the [`Options`] give it.
    pub ordering: Option<Ordering>,
    /// The coordinate system.
    pub frame: Frame,
}

/// What applies to all inputs.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    /// The unit of inputs that state none.
    pub unit: Option<Unit>,
    /// The ordering of inputs that state none.
    pub ordering: Option<Ordering>,
    /// The beam of inputs that state none.
    pub beam_arcmin: Option<f64>,
    /// Pixels where this map is zero come out missing. It may have any nside and ordering.
    pub mask: Option<Source<'a>>,
    /// Accept bands, units and weights as given, even if they look mistaken.
    pub trust: bool,
}

impl<'a> Input<'a> {
    /// A file that tells its band itself.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { band: None, source: Source::File(path.into()), beam_arcmin: None }
    }

    /// `FILE` or `BAND=FILE`. The name of a file that exists is never split.
    pub fn parse(argument: impl AsRef<OsStr>) -> Self {
        let whole = Path::new(argument.as_ref());
        match whole.to_str().and_then(|text| text.split_once('=')) {
            Some((band, path)) if !whole.exists() && band.chars().all(char::is_alphanumeric) => {
                Self { band: Some(band.into()), ..Self::file(path) }
            }
            _ => Self::file(whole),
        }
    }

    /// A band's arrays.
    pub fn arrays(band: impl Into<String>, arrays: Arrays<'a>) -> Self {
        Self { band: Some(band.into()), source: Source::Arrays(arrays), beam_arcmin: None }
    }

    /// A band's map.
    pub fn map(band: impl Into<String>, map: &'a Map) -> Self {
        Self::arrays(band, map.into())
    }

    /// The same input, stated to have a Gaussian beam of this width.
    #[must_use]
    pub fn with_beam(self, fwhm_arcmin: f64) -> Self {
        Self { beam_arcmin: Some(fwhm_arcmin), ..self }
    }
}

impl Source<'_> {
    /// The file, if the values are in one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Arrays(_) => None,
        }
    }
}

impl<'a> From<&'a Map> for Source<'a> {
    fn from(map: &'a Map) -> Self {
        Self::Arrays(map.into())
    }
}

impl<'a> From<&'a Map> for Arrays<'a> {
    fn from(map: &'a Map) -> Self {
        Self {
            planes: map.planes().collect(),
            weights: Weight::ALL.into_iter().filter_map(|w| Some((w, map.weight(w)?))).collect(),
            unit: Some(Unit::UK_CMB),
            ordering: Some(map.grid().ordering()),
            frame: map.grid().frame(),
        }
    }
}

impl<'a> Arrays<'a> {
    /// The grid that all the arrays fill.
    pub(super) fn grid(&self, options: &Options<'_>) -> Result<Grid> {
        let mut lengths = (self.planes.iter().map(|(_, values)| values.len()))
            .chain(self.weights.iter().map(|(_, values)| values.len()));
        let pixels = lengths.next().unwrap_or(0);
        if let Some(other) = lengths.find(|&other| other != pixels) {
            return Err(Error::invalid(format!(
                "has arrays of {pixels} and of {other} values; give all the same length"
            )));
        }
        let ordering = self.ordering.or(options.ordering);
        let ordering =
            ordering.ok_or_else(|| Error::invalid("has no ordering; give ring or nested"))?;
        Ok(Grid::new(Nside::from_pixels(pixels)?, ordering, self.frame)?)
    }

    pub(super) fn plane(&self, stokes: Stokes) -> Result<&'a [f32]> {
        let found = self.planes.iter().find(|(held, _)| *held == stokes);
        let absent = || Error::invalid(format!("has no Stokes {stokes}; give a map that has"));
        found.map(|&(_, values)| values).ok_or_else(absent)
    }
}
