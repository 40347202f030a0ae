//! The noise of one pixel, from hit counts and Q/U weights.

use std::collections::BTreeMap;
use std::f64::consts::{LN_2, PI, TAU};
use std::path::PathBuf;

use libm::{sincos, sqrt};
use serde::{Deserialize, Serialize};
use sky::simulate::{Range, Stream};
use sky::{Band, Error, Map, Nside, Weight};

use super::foreground::unchanged;
use super::{Signal, require};

/// A recipe's `[pixel.noise]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoiseRecipe {
    /// The size of the pixels.
    pub nside: Nside,
    /// A pixel's hits over those of the instrument's stated level, or over those in `maps`. Drawn
    /// evenly in the logarithm, and shared by the bands.
    #[serde(default = "unchanged")]
    pub hits: Range,
    /// √((QQ − UU)² + 4·QU²) / (QQ + UU): how unevenly the scan covers polarization angles.
    #[serde(default = "even")]
    pub anisotropy: Range,
    /// For each band's name, a released map. Every spectrum then takes one pixel's weights.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub maps: BTreeMap<String, PathBuf>,
}

const fn even() -> Range {
    Range::fixed(0.0)
}

impl NoiseRecipe {
    pub(super) fn check(&self) -> Result<(), String> {
        require(self.hits.low > 0.0, "hits must be positive")?;
        let Range { low, high } = self.anisotropy;
        require(low >= 0.0 && high < 1.0, "anisotropy must be at least 0 and below 1")?;
        require(self.maps.is_empty() || high == 0.0, "maps set the anisotropy; remove one of them")
    }
}

/// The inverse covariance of (Q, U) in µK⁻². Intensity has its weight as both `qq` and `uu`.
#[derive(Clone, Copy, Debug)]
struct Weights {
    qq: f64,
    qu: f64,
    uu: f64,
}

impl Weights {
    fn is_positive(self) -> bool {
        let determinant = self.qq * self.uu - self.qu * self.qu;
        self.qq > 0.0 && determinant > 0.0 && determinant.is_finite()
    }

    /// Solves Lᵀn = z, where LLᵀ is the weight matrix, so that n has its inverse as covariance.
    fn draw(self, stream: &mut Stream) -> [f64; 2] {
        let u = stream.normal() / sqrt(self.uu - self.qu * self.qu / self.qq);
        [stream.normal() / sqrt(self.qq) - self.qu / self.qq * u, u]
    }
}

/// Draws noise for all bands of a pixel.
#[derive(Clone, Debug)]
pub(super) struct NoiseModel {
    hits: Range,
    anisotropy: Range,
    /// For each band, the solid angle over which a pixel averages noise.
    areas: Vec<f64>,
    /// The weights of one steradian, band after band, for each place that a spectrum may be at.
    places: Vec<Weights>,
}

/// The most pixels taken from weight maps: enough for their distribution.
const MAX_PLACES: usize = 1 << 16;

impl NoiseModel {
    /// `maps` is empty, or has each band's weights on one grid.
    pub fn new(
        recipe: &NoiseRecipe,
        bands: &[Band],
        signal: Signal,
        beam_arcmin: Option<f64>,
        maps: &[Map],
    ) -> sky::Result<Self> {
        let area = |band| Ok(recipe.nside.pixel_area() + smoothing_area(band, beam_arcmin)?);
        let level = |band: &Band| {
            let weight = 1.0
                / match signal {
                    Signal::Intensity => band.noise.temperature_power(),
                    Signal::Polarization => band.noise.polarization_power(),
                };
            Weights { qq: weight, qu: 0.0, uu: weight }
        };
        Ok(Self {
            hits: recipe.hits,
            anisotropy: recipe.anisotropy,
            areas: bands.iter().map(area).collect::<sky::Result<_>>()?,
            places: match maps {
                [] => bands.iter().map(level).collect(),
                maps => observed_places(bands, signal, maps)?,
            },
        })
    }

    /// For each band, the noise of (Q, U) in µK_CMB. The first of the two also serves as T.
    pub fn draw(&self, stream: &mut Stream) -> impl Iterator<Item = [f64; 2]> {
        let places = self.places.len() / self.areas.len();
        let place = (stream.uniform(0.0, places as f64) as usize).min(places - 1);
        let hits = self.hits.draw_log(stream);
        let anisotropy = self.anisotropy.draw(stream);
        let (sin, cos) = sincos(stream.uniform(0.0, TAU));
        let weights = &self.places[place * self.areas.len()..];
        weights.iter().zip(&self.areas).map(move |(&Weights { qq, qu, uu }, area)| {
            let (depth, uneven) = (hits * area, anisotropy * qq);
            let [qq, qu, uu] =
                [qq + uneven * cos, qu + uneven * sin, uu - uneven * cos].map(|w| w * depth);
            Weights { qq, qu, uu }.draw(stream)
        })
    }
}

/// Smoothing with a Gaussian of width σ averages white noise over 4πσ².
fn smoothing_area(band: &Band, beam_arcmin: Option<f64>) -> sky::Result<f64> {
    let Some(beam) = beam_arcmin else { return Ok(0.0) };
    let Band { name, fwhm_arcmin: own, .. } = band;
    if beam < *own {
        return Err(Error::invalid(format!(
            "beam_arcmin is {beam}, but band {name} has {own}; maps can only be smoothed, so raise it"
        )));
    }
    let square = |arcmin: f64| (arcmin / 60.0).to_radians() * (arcmin / 60.0).to_radians();
    Ok(4.0 * PI * (square(beam) - square(*own)) / (8.0 * LN_2))
}

fn observed_places(bands: &[Band], signal: Signal, maps: &[Map]) -> sky::Result<Vec<Weights>> {
    let grid = maps[0].grid();
    if maps.len() != bands.len() || maps.iter().any(|map| map.grid() != grid) {
        return Err(Error::invalid(
            "noise.maps needs a map of every band, all of one nside and frame",
        ));
    }
    let (diagonal, columns) = match signal {
        Signal::Intensity => ([Weight::TT, Weight::TT], "N_OBS or WEI_I"),
        Signal::Polarization => ([Weight::QQ, Weight::UU], "QQ and UU, or WEI_Q and WEI_U"),
    };
    let mut planes = Vec::new();
    for (band, map) in bands.iter().zip(maps) {
        let [Some(qq), Some(uu)] = diagonal.map(|weight| map.weight(weight)) else {
            return Err(Error::invalid(format!(
                "the noise map of band {} has no weights; give a file with {columns}",
                band.name
            )));
        };
        planes.push((qq, map.weight(Weight::QU).filter(|_| signal == Signal::Polarization), uu));
    }
    let per_steradian = |weight: f32| f64::from(weight) / grid.nside().pixel_area();
    let place = |pixel: usize| {
        planes.iter().map(move |(qq, qu, uu)| Weights {
            qq: per_steradian(qq[pixel]),
            qu: qu.map_or(0.0, |qu| per_steradian(qu[pixel])),
            uu: per_steradian(uu[pixel]),
        })
    };
    let observed: Vec<usize> =
        (0..grid.pixels()).filter(|&pixel| place(pixel).all(Weights::is_positive)).collect();
    if observed.is_empty() {
        return Err(Error::invalid("no pixel of noise.maps has a positive weight in every band"));
    }
    let step = observed.len().div_ceil(MAX_PLACES);
    Ok(observed.into_iter().step_by(step).flat_map(place).collect())
}

#[cfg(test)]
mod tests {
    use sky::{Frame, Grid, Instrument, Ordering};

    use super::*;

    /// The variance of Q, the covariance, and the variance of U in the first band.
    fn moments(model: &NoiseModel) -> [f64; 3] {
        let mut stream = Stream::new(1, 0, "noise");
        (0..100_000).fold([0.0; 3], |[qq, qu, uu], _| {
            let [q, u] = model.draw(&mut stream).next().unwrap();
            [qq + q * q / 1e5, qu + q * u / 1e5, uu + u * u / 1e5]
        })
    }

    #[test]
    fn weights_are_an_inverse_covariance() {
        let bands = &Instrument::load("wmap").unwrap().bands[..1];
        let recipe: NoiseRecipe = toml::from_str("nside = 1").unwrap();
        let grid = Grid::new(recipe.nside, Ordering::Ring, Frame::Galactic).unwrap();
        let mut map = Map::new(grid);
        for (weight, value) in [(Weight::QQ, 2.0), (Weight::QU, 1.0), (Weight::UU, 3.0)] {
            // The first pixel is unobserved, and must never be drawn.
            map = map.with_weight(weight, [vec![0.0], vec![value; 11]].concat()).unwrap();
        }
        let model = NoiseModel::new(&recipe, bands, Signal::Polarization, None, &[map]).unwrap();
        for (found, inverse) in moments(&model).into_iter().zip([0.6, -0.2, 0.4]) {
            assert!((found - inverse).abs() < 0.01, "{found} for {inverse}");
        }
    }

    #[test]
    fn noise_falls_with_the_root_of_hits_and_of_pixel_area() {
        let bands = Instrument::load("wmap").unwrap().bands;
        let recipe: NoiseRecipe = toml::from_str("nside = 256\nhits = 4").unwrap();
        let model = NoiseModel::new(&recipe, &bands, Signal::Polarization, None, &[]).unwrap();
        let at_512 = sqrt(bands[0].noise.polarization_power() * 12.0 * 512.0 * 512.0 / (4.0 * PI));
        assert!((sqrt(moments(&model)[0]) / (at_512 / 4.0) - 1.0).abs() < 0.01);
    }
}
