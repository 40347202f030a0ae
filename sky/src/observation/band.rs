//! The facts about one band's map, and how a file records them.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Observation;
use crate::fits::{Header, MapWriter, write_described};
use crate::harmonics::{Beam, Spin};
use crate::instrument::Sigma0;
use crate::{Band, Grid, Map, Result, Stokes};

/// A filter that was applied to a map, and that removed a part of the sky's power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// A function of declination was subtracted, as in QUIJOTE's maps.
    Fdec,
    /// A Wiener filter or a patch network damped the modes in which noise dominates.
    Wiener,
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fdec => f.write_str("FDEC"),
            Self::Wiener => f.write_str("a noise filter"),
        }
    }
}

/// What is known about one band's map, or about a component that was made from several.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedBand {
    /// The band's name.
    pub name: String,
    /// The reference frequency.
    pub ghz: Option<f64>,
    /// The Stokes parameters that it has.
    pub stokes: Vec<Stokes>,
    /// The beam that the sky in the map has, if anything states it.
    pub beam: Option<Beam>,
    /// The beam that it had while its noise was white. It is `beam` unless the map was smoothed.
    pub own_beam: Option<Beam>,
    /// Whether pixels are means over their areas, so that the sky has the grid's pixel window.
    pub pixel_window: bool,
    /// The filters that were applied.
    pub filters: Vec<Filter>,
    /// What was extracted, such as `cmb`, if this is no band as it was observed.
    pub component: Option<String>,
    /// The instrument's description of the band, with its bandpass and noise.
    pub description: Option<Band>,
    /// The white noise of Q and U in µK·arcmin, for a band without a description.
    pub noise_uk_arcmin: Option<f64>,
}

impl Default for ObservedBand {
    fn default() -> Self {
        Self {
            name: String::new(),
            ghz: None,
            stokes: Vec::new(),
            beam: None,
            own_beam: None,
            pixel_window: true,
            filters: Vec::new(),
            component: None,
            description: None,
            noise_uk_arcmin: None,
        }
    }
}

impl From<&Band> for ObservedBand {
    /// T, Q and U at the band's Gaussian beam.
    fn from(band: &Band) -> Self {
        let beam = Beam::gaussian(band.fwhm_arcmin).ok();
        Self {
            name: band.name.clone(),
            ghz: Some(band.ghz),
            stokes: Stokes::ALL.to_vec(),
            own_beam: beam.clone(),
            beam,
            description: Some(band.clone()),
            ..Self::default()
        }
    }
}

impl ObservedBand {
    /// A component that is mixed from the bands of an observation. It has all their filters, the
    /// Stokes parameters that they share, and their beam if they share one.
    pub fn component(name: &str, of: &Observation<'_>) -> Self {
        let is_applied = |filter: &Filter| of.bands().iter().any(|b| b.filters.contains(filter));
        let filters = [Filter::Fdec, Filter::Wiener].into_iter().filter(is_applied).collect();
        Self {
            name: name.into(),
            stokes: of.stokes(),
            beam: of.common_beam(),
            pixel_window: of.bands().iter().all(|band| band.pixel_window),
            filters,
            component: Some(name.into()),
            ..Self::default()
        }
    }

    /// The whole survey's white C_ℓ in µK² sr, before any smoothing, as the instrument gives it.
    pub fn white_noise(&self, spin: Spin) -> Option<f64> {
        let noise = self.description.as_ref().map(|band| &band.noise);
        let square = |uk_arcmin: f64| (uk_arcmin / 60.0).to_radians().powi(2);
        let power = match spin {
            Spin::Zero => noise.map(|noise| noise.temperature_power()),
            Spin::One | Spin::Two => {
                (noise.map(|noise| noise.polarization_power())).or(self.noise_uk_arcmin.map(square))
            }
        };
        power.filter(|power| power.is_normal())
    }

    /// Writes `map` as this band, with its covariances and with the keywords of `extra` added.
    pub fn write(&self, path: &Path, map: &Map, extra: &Header) -> Result<()> {
        write_described(path, map, self.beam.as_ref(), &self.header().merged(extra))
    }

    /// Starts a file of this band's values, to be written block by block.
    pub fn writer(&self, path: &Path, grid: Grid, extra: &Header) -> Result<MapWriter> {
        let header = self.header().merged(extra);
        MapWriter::create(path, grid, &self.stokes, self.beam.as_ref(), &header)
    }

    /// The keywords that state these facts. The beam has its own, [`Header::with_any_beam`].
    pub fn header(&self) -> Header {
        let mut header = match &self.component {
            Some(component) => Header::new().with("COMPNENT", &**component, "what was extracted"),
            None => Header::new().with("BAND", self.name.as_str(), ""),
        };
        if let Some(ghz) = self.ghz {
            header = header.with("FREQ", ghz, "[GHz]");
        }
        let [fdec, wiener] = [Filter::Fdec, Filter::Wiener].map(|f| self.filters.contains(&f));
        header
            .with("PIXWIN", self.pixel_window, "the sky has the pixel window")
            .with("FDEC", fdec, "a function of declination was removed")
            .with("WIENER", wiener, "modes in which noise dominates were damped")
    }
}

/// What a model remembers of a band: enough to recognize its files and read them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputBand {
    /// The name used in `BAND=FILE`.
    pub name: String,
    /// The reference frequency.
    pub ghz: f64,
    /// The band's own beam.
    pub fwhm_arcmin: f64,
    /// Words besides `name` that mark the band in a file's name or header.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// The noise of one observation, for files whose weights are counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sigma0: Option<Sigma0>,
    /// The white noise of Q and U in µK·arcmin, for files without weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise_uk_arcmin: Option<f64>,
}

impl From<&Band> for InputBand {
    fn from(band: &Band) -> Self {
        let Band { name, ghz, fwhm_arcmin, patterns, sigma0, .. } = band.clone();
        let noise = 60.0 * band.noise.polarization_power().sqrt().to_degrees();
        let noise_uk_arcmin = noise.is_finite().then_some(noise);
        Self { name, ghz, fwhm_arcmin, patterns, sigma0, noise_uk_arcmin }
    }
}
