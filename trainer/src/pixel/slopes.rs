//! Foreground spectra as logarithmic slopes of flux between neighbouring bands.
//!
//! Nørgaard-Nielsen (2012) makes every slope a function of the first. The straight lines here are
//! fitted to maps by [`SlopeRelations::fit`]; they are not that paper's coefficients.

use libm::{exp, log};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};
use sky::simulate::Stream;
use sky::units::cmb_per_rj;
use sky::{Band, Error};

use super::foreground::Distribution;
use super::require;

/// `slope[i + 1] = gain[i] · slope[0] + offset[i] + Σ scatter[i][j] · z[j]`, for unit normal `z`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlopeRelations {
    /// The slope between the first two bands.
    pub first: Distribution,
    /// One for each later slope.
    pub gain: Vec<f64>,
    /// Likewise.
    pub offset: Vec<f64>,
    /// The Cholesky factor of the covariance about the lines, row by row. Empty means no scatter.
    #[serde(default)]
    pub scatter: Vec<Vec<f64>>,
}

/// Flux for 1 µK_CMB, up to a factor common to all bands.
fn flux_per_uk(band: &Band) -> f64 {
    band.ghz * band.ghz / cmb_per_rj(band.ghz)
}

/// µK_CMB in each band for 1 in the first.
pub(super) fn from_slopes(bands: &[Band], slopes: &[f64]) -> Vec<f64> {
    let mut spectrum = vec![1.0];
    for (at, (pair, slope)) in bands.windows(2).zip(slopes).enumerate() {
        let flux_ratio = exp(slope * log(pair[1].ghz / pair[0].ghz));
        spectrum.push(spectrum[at] * flux_ratio * flux_per_uk(&pair[0]) / flux_per_uk(&pair[1]));
    }
    spectrum
}

/// The slopes of a spectrum in µK_CMB.
fn to_slopes(bands: &[Band], spectrum: &[f64]) -> Vec<f64> {
    let slope = |(band, uk): (&[Band], &[f64])| {
        let flux = |at: usize| uk[at] * flux_per_uk(&band[at]);
        log(flux(1) / flux(0)) / log(band[1].ghz / band[0].ghz)
    };
    bands.windows(2).zip(spectrum.windows(2)).map(slope).collect()
}

impl SlopeRelations {
    /// Fits the lines by least squares to the pixels whose first band exceeds `threshold_uk`.
    ///
    /// `maps` are intensities in µK_CMB, one for each band, with one beam and one grid. Choose a
    /// threshold at which the foreground is well above the CMB in every band.
    pub fn fit(bands: &[Band], maps: &[&[f32]], threshold_uk: f64) -> sky::Result<Self> {
        if bands.len() < 3 || maps.len() != bands.len() {
            return Err(Error::invalid(
                "slope relations need three or more bands, and a map of each",
            ));
        }
        if maps.iter().any(|map| map.len() != maps[0].len()) {
            return Err(Error::invalid("the maps differ in size; bring them to one nside"));
        }
        let slopes: Vec<DVector<f64>> = (0..maps[0].len())
            .filter(|&pixel| f64::from(maps[0][pixel]) > threshold_uk)
            .map(|pixel| maps.iter().map(|map| f64::from(map[pixel])).collect::<Vec<_>>())
            .map(|spectrum| DVector::from(to_slopes(bands, &spectrum)))
            .filter(|slopes| slopes.iter().all(|slope| slope.is_finite()))
            .collect();
        let (count, size) = (slopes.len() as f64, bands.len() - 1);
        let mean = slopes.iter().fold(DVector::zeros(size), |sum, slopes| sum + slopes) / count;
        let covariance = slopes.iter().fold(DMatrix::zeros(size, size), |sum, slopes| {
            sum + (slopes - &mean) * (slopes - &mean).transpose() / count
        });
        let factor = covariance.cholesky().filter(|_| slopes.len() > size).ok_or_else(|| {
            Error::invalid(format!(
                "the {count} pixels above {threshold_uk} µK do not fix the slopes; lower the threshold"
            ))
        })?;
        // The factor's first column is the regression on the first slope; the rest is the scatter.
        let factor = factor.unpack();
        let gain: Vec<f64> = (1..size).map(|row| factor[(row, 0)] / factor[(0, 0)]).collect();
        Ok(Self {
            first: Distribution::Normal([mean[0], factor[(0, 0)]]),
            offset: (1..size).map(|row| mean[row] - gain[row - 1] * mean[0]).collect(),
            scatter: (1..size).map(|row| (1..=row).map(|at| factor[(row, at)]).collect()).collect(),
            gain,
        })
    }

    /// All the slopes of one spectrum.
    pub(super) fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let first = self.first.draw(stream);
        let lines = self.gain.iter().zip(&self.offset).map(|(gain, offset)| gain * first + offset);
        let mut slopes: Vec<f64> = std::iter::once(first).chain(lines).collect();
        let normals: Vec<f64> = self.scatter.iter().map(|_| stream.normal()).collect();
        for (slope, row) in slopes[1..].iter_mut().zip(&self.scatter) {
            *slope += row.iter().zip(&normals).map(|(factor, z)| factor * z).sum::<f64>();
        }
        slopes
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.first.check("first")?;
        require(self.offset.len() == self.gain.len(), "gain and offset must be equally long")?;
        let triangular = self.scatter.iter().map(Vec::len).eq(1..=self.gain.len());
        require(
            self.scatter.is_empty() || triangular,
            "scatter needs a row for each gain, with 1, 2, 3 ... numbers",
        )?;
        let mut numbers = self.gain.iter().chain(&self.offset).chain(self.scatter.iter().flatten());
        require(numbers.all(|number| number.is_finite()), "slopes must be finite")
    }
}

#[cfg(test)]
mod tests {
    use sky::Instrument;
    use sky::simulate::Law;

    use super::*;

    #[test]
    fn a_power_law_has_its_index_plus_two_as_every_slope() {
        let bands = Instrument::load("wmap").unwrap().bands;
        let spectrum: Vec<f64> =
            bands.iter().map(|b| Law::power(-3.0).rj(b.ghz, 22.8) * cmb_per_rj(b.ghz)).collect();
        assert!(to_slopes(&bands, &spectrum).iter().all(|slope| (slope + 1.0).abs() < 1e-12));
    }

    #[test]
    fn the_fit_recovers_the_relations_that_made_the_maps() {
        let bands = Instrument::load("wmap").unwrap().bands;
        let truth = SlopeRelations {
            first: Distribution::Normal([-0.4, 0.15]),
            gain: vec![0.9, -0.5, -2.0],
            offset: vec![-0.2, -0.3, 0.4],
            scatter: vec![vec![0.06], vec![-0.04, 0.1], vec![0.05, 0.0, 0.2]],
        };
        let mut stream = Stream::new(1, 0, "slopes");
        let spectra: Vec<_> =
            (0..20_000).map(|_| from_slopes(&bands, &truth.draw(&mut stream))).collect();
        let maps = [0, 1, 2, 3, 4].map(|b| spectra.iter().map(|s| s[b] as f32).collect::<Vec<_>>());
        let maps = maps.each_ref().map(Vec::as_slice);

        let fitted = SlopeRelations::fit(&bands, &maps, 0.5).unwrap();
        let numbers = |r: SlopeRelations| [r.gain, r.offset, r.scatter.concat()].concat();
        for (fitted, truth) in numbers(fitted).into_iter().zip(numbers(truth)) {
            assert!((fitted - truth).abs() < 0.03, "{fitted} for {truth}");
        }
        assert!(SlopeRelations::fit(&bands, &maps, 2.0).is_err());
    }
}
