//! Beams, as transfer functions b_ℓ.

use std::f64::consts::LN_2;
use std::fmt;
use std::path::{Path, PathBuf};

use super::Spin;
use crate::table::{Table, interpolate, plain_name};
use crate::{Error, Result};

/// A round beam. Its b_ℓ is an amplitude: power goes as b_ℓ². The default smooths nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Beam(Shape);

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Gaussian { fwhm_arcmin: f64 },
    Measured { path: PathBuf, ells: Vec<f64>, values: Vec<f64> },
}

impl Default for Beam {
    fn default() -> Self {
        Self(Shape::Gaussian { fwhm_arcmin: 0.0 })
    }
}

impl Beam {
    /// A Gaussian of the given full width at half maximum.
    pub fn gaussian(fwhm_arcmin: f64) -> Result<Self> {
        if !(0.0..=10_800.0).contains(&fwhm_arcmin) {
            return Err(Error::invalid(format!(
                "a beam of {fwhm_arcmin} arcminutes is impossible; give a width from 0 to 10800"
            )));
        }
        Ok(Self(Shape::Gaussian { fwhm_arcmin }))
    }

    /// Reads a text or FITS table of ℓ and b_ℓ, such as WMAP's, or one column of b_ℓ from ℓ = 0.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_column(path, None)
    }

    /// Reads the beam in the named column, for a file of several such as QUIJOTE's.
    pub fn read_column(path: &Path, column: Option<&str>) -> Result<Self> {
        let (ells, mut table) =
            Table::read(path)?.split_multipoles().map_err(|e| e.in_file(path))?;
        let is_beam = |name: &&String| name.starts_with('b') && !name.contains("err");
        let beams: Vec<_> = table.names.iter().filter(is_beam).collect();
        let index = match (column, beams.as_slice()) {
            (Some(name), _) => table.position(&[&plain_name(name)]),
            (None, [name]) => table.position(&[name]),
            (None, []) => Some(0),
            (None, _) => None,
        };
        let index = index.ok_or_else(|| {
            let names = table.names.join(", ");
            Error::file(path, format!("choose one of its columns ({names}), as in FILE:COLUMN"))
        })?;
        let values = table.columns.swap_remove(index);
        if ells[0] > 2.0 || !(0.8..=1.2).contains(&values[0]) {
            let problem = format!(
                "starts with {} at ℓ = {}, so it is no beam; give columns of ℓ and b_ℓ, with b_ℓ \
                 near 1 at ℓ = 0",
                values[0], ells[0]
            );
            return Err(Error::file(path, problem));
        }
        Ok(Self(Shape::Measured { path: path.into(), ells, values }))
    }

    /// A width in arcminutes if `text` is a number, and otherwise a beam's `FILE` or `FILE:COLUMN`.
    pub fn from_argument(text: &str) -> Result<Self> {
        match (text.trim().parse(), text.rsplit_once(':')) {
            (Ok(fwhm_arcmin), _) => Self::gaussian(fwhm_arcmin),
            (_, Some((file, column))) if Path::new(file).is_file() => {
                Self::read_column(Path::new(file), Some(column))
            }
            _ => Self::read(Path::new(text)),
        }
    }

    /// The width of a Gaussian beam.
    pub fn fwhm_arcmin(&self) -> Option<f64> {
        match self.0 {
            Shape::Gaussian { fwhm_arcmin } => Some(fwhm_arcmin),
            Shape::Measured { .. } => None,
        }
    }

    /// The file that a measured beam came from.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Shape::Gaussian { .. } => None,
            Shape::Measured { path, .. } => Some(path),
        }
    }

    /// The last multipole of a measured beam.
    pub fn lmax(&self) -> Option<usize> {
        match &self.0 {
            Shape::Gaussian { .. } => None,
            Shape::Measured { ells, .. } => ells.last().map(|&ell| ell as usize),
        }
    }

    /// Refuses a measured beam that ends before `lmax`.
    pub fn require(&self, lmax: usize) -> Result<()> {
        let Some((path, end)) = self.path().zip(self.lmax().filter(|&end| end < lmax)) else {
            return Ok(());
        };
        let problem = format!(
            "the beam ends at ℓ = {end}, before ℓmax = {lmax}; lower ℓmax or give a longer beam"
        );
        Err(Error::file(path, problem))
    }

    /// b_ℓ at any real `ell`. A measured beam serves every spin, and is zero past its end.
    pub fn at(&self, ell: f64, spin: Spin) -> f64 {
        match &self.0 {
            Shape::Gaussian { fwhm_arcmin } => {
                let fwhm = (fwhm_arcmin / 60.0).to_radians();
                let wave_squared = (ell * (ell + 1.0) - spin.value().pow(2) as f64).max(0.0);
                libm::exp(-wave_squared * fwhm * fwhm / (16.0 * LN_2))
            }
            Shape::Measured { ells, values, .. } => interpolate(ells, values, ell).unwrap_or(0.0),
        }
    }

    /// b_ℓ for ℓ = 0 to `lmax`. Refuses a measured beam that ends sooner.
    pub fn transfer(&self, lmax: usize, spin: Spin) -> Result<Vec<f64>> {
        self.require(lmax)?;
        Ok((0..=lmax).map(|ell| self.at(ell as f64, spin)).collect())
    }
}

impl fmt::Display for Beam {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Shape::Gaussian { fwhm_arcmin } => write!(f, "a Gaussian of {fwhm_arcmin}′"),
            Shape::Measured { path, .. } => path.display().fmt(f),
        }
    }
}
