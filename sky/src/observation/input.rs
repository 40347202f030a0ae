//! What callers hand over: files or arrays, their statements about them, and what they need.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::InputBand;
use crate::mask::{Mask, Masks};
use crate::text::split_column;
use crate::{
    Error, ErrorKind, Frame, Grid, Instrument, Map, Nside, Ordering, Result, Stokes, Unit, Weight,
};

/// One map.
#[derive(Clone, Debug)]
pub struct Input<'a> {
    /// The band's name or frequency, perhaps followed by a split: `K`, `143GHz` or `Khalf1`. A
    /// file may leave these to its header or its own name.
    pub band: Option<String>,
    /// Where the values are.
    pub source: Source<'a>,
    /// The map's beam, in place of what the file or the [`OpenOptions`] say.
    pub beam_arcmin: Option<f64>,
}

/// Where a map's values are.
#[derive(Clone, Debug)]
pub enum Source<'a> {
    /// In a HEALPix FITS file, given as `FILE` or `FILE:COLUMN`.
    File(PathBuf),
    /// In the caller's memory, which is not copied.
    Arrays(Arrays<'a>),
}

/// Full-sky arrays in the COSMO convention. UNSEEN, NaN and infinity mark missing pixels.
#[derive(Clone, Debug, Default)]
pub struct Arrays<'a> {
    /// The Stokes planes. A mask is a T plane.
    pub planes: Vec<(Stokes, &'a [f32])>,
    /// Inverse covariances in the planes' unit.
    pub weights: Vec<(Weight, &'a [f32])>,
    /// The unit, unless the [`OpenOptions`] give it.
    pub unit: Option<Unit>,
    /// The ordering, unless the [`OpenOptions`] give it.
    pub ordering: Option<Ordering>,
    /// The coordinate system.
    pub frame: Frame,
}

/// The user's statements about the maps. Each field has the name of its command-line option.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct OpenOptions {
    /// The bands, beams and noise of maps that do not state them: a built-in name or a TOML file
    #[arg(long, value_name = "NAME|FILE")]
    pub instrument: Option<PathBuf>,
    /// The unit of files that state none: K, mK or uK, with _CMB or _RJ, or MJy/sr
    #[arg(long)]
    pub unit: Option<Unit>,
    /// The ordering of files that state none
    #[arg(long, value_name = "ring|nested")]
    pub ordering: Option<Ordering>,
    /// The beam of the maps, or of one band, as a FWHM or a table of b_l; it wins over a header
    #[arg(long, value_name = "[BAND=]ARCMIN|FILE")]
    pub beam: Vec<String>,
    /// Take regions of exact zeros as data, and not as unobserved sky
    #[arg(long)]
    pub keep_zeros: bool,
    /// Accept bands, units, zero levels and weights as given, even if they look mistaken
    #[arg(long)]
    pub trust_inputs: bool,
}

/// What a method needs of the maps. By default it takes any bands, and all that each one holds.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    /// The Stokes parameters to read, which every band must have.
    pub stokes: Vec<Stokes>,
    /// The bands, which must all be given, in the order in which the observation is to hold them.
    pub bands: Vec<InputBand>,
    /// The instrument, unless [`OpenOptions::instrument`] names another.
    pub instrument: Option<Instrument>,
    /// The beam of maps that state none, if their pixels show that they share one.
    pub smoothed_arcmin: Option<f64>,
}

impl Expected {
    /// All the bands of an instrument.
    pub fn instrument(instrument: &Instrument) -> Self {
        let bands = instrument.bands.iter().map(InputBand::from).collect();
        Self { bands, instrument: Some(instrument.clone()), ..Self::default() }
    }
}

impl<'a> Input<'a> {
    /// A file that tells its band itself.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { band: None, source: Source::File(path.into()), beam_arcmin: None }
    }

    /// `FILE` or `BAND=FILE`. The name of a file that exists is never split.
    pub fn parse(argument: impl AsRef<OsStr>) -> Self {
        let whole = Path::new(argument.as_ref());
        match split_band(whole) {
            Some((band, path)) => Self { band: Some(band.into()), ..Self::file(path) },
            None => Self::file(whole),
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

    /// Its file, or words for an array.
    pub fn label(&self) -> &Path {
        self.source.path().unwrap_or(Path::new("the array"))
    }
}

/// The two sides of `BAND=VALUE`, unless the whole names a file.
pub(super) fn split_band(argument: &Path) -> Option<(&str, &str)> {
    let (band, value) = argument.to_str()?.split_once('=')?;
    let is_word = band.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
    (is_word && !split_column(argument).0.exists()).then_some((band, value))
}

impl Source<'_> {
    /// The file, if the values are in one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(argument) => Some(split_column(argument).0),
            Self::Arrays(_) => None,
        }
    }

    /// What messages call it when it is a mask.
    pub fn mask_label(&self) -> &Path {
        self.path().unwrap_or(Path::new("the mask"))
    }

    /// The masks that it holds. `ordering` serves if it states none.
    pub fn masks(&self, ordering: Option<Ordering>) -> Result<Masks> {
        match self {
            Self::File(argument) => Masks::read(argument, ordering),
            Self::Arrays(arrays) => (arrays.grid(ordering))
                .and_then(|grid| Mask::from_weights(grid, arrays.plane(Stokes::T)?.to_vec()))
                .map(Masks::from)
                .map_err(|error| error.in_file(self.mask_label())),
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
            weights: map.weights().collect(),
            unit: Some(Unit::UK_CMB),
            ordering: Some(map.grid().ordering()),
            frame: map.grid().frame(),
        }
    }
}

impl<'a> Arrays<'a> {
    /// The grid that all the arrays fill. `ordering` serves if they state none.
    pub fn grid(&self, ordering: Option<Ordering>) -> Result<Grid> {
        let mut lengths = (self.planes.iter().map(|(_, values)| values.len()))
            .chain(self.weights.iter().map(|(_, values)| values.len()));
        let pixels = lengths.next().unwrap_or(0);
        if let Some(other) = lengths.find(|&other| other != pixels) {
            return Err(Error::invalid(format!(
                "has arrays of {pixels} and of {other} values; give all the same length"
            )));
        }
        let ordering = self.ordering.or(ordering).ok_or_else(|| {
            let problem = "has no ordering; give `--ordering ring` or `--ordering nested`";
            ErrorKind::Unstated.error(problem)
        })?;
        Grid::new(Nside::from_pixels(pixels)?, ordering, self.frame)
    }

    /// The values of a Stokes parameter, as they were given.
    pub fn plane(&self, stokes: Stokes) -> Result<&'a [f32]> {
        let found = self.planes.iter().find(|(held, _)| *held == stokes);
        let absent = || Error::invalid(format!("has no Stokes {stokes}; give a map that has"));
        found.map(|&(_, values)| values).ok_or_else(absent)
    }

    pub(super) fn weight(&self, weight: Weight) -> Option<&'a [f32]> {
        self.weights.iter().find(|(held, _)| *held == weight).map(|&(_, values)| values)
    }
}
