//! Radio sources drawn from number counts.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use super::{Frequency, Law, Stream, within};
use crate::Result;
use crate::units::jansky_per_sr_per_uk_rj;

/// A population of radio sources: dN/dS = `counts`·(S/Jy)^`slope` per Jy and steradian.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceCounts {
    /// The frequency of the counts.
    pub ghz: f64,
    /// dN/dS at 1 Jy.
    pub counts: f64,
    /// The power law's index.
    pub slope: f64,
    /// The faintest source drawn.
    pub faintest_jy: f64,
    /// The brightest source drawn.
    pub brightest_jy: f64,
    /// The share with flat spectra (flux index 0 ± 0.3); the rest are steep (−0.8 ± 0.2).
    pub flat_share: f64,
    /// The median polarized fraction, whose logarithm scatters by 1.
    pub polarized: f64,
}

impl Default for SourceCounts {
    /// The 9C survey's counts, and the polarized fractions of Bonavera et al. (2017).
    fn default() -> Self {
        Self {
            ghz: 15.0,
            counts: 51.0,
            slope: -2.15,
            faintest_jy: 0.2,
            brightest_jy: 30.0,
            flat_share: 0.7,
            polarized: 0.02,
        }
    }
}

/// One source's emission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    /// Flux density at `ghz`.
    pub jansky: f64,
    /// The frequency of `jansky`.
    pub ghz: f64,
    /// Flux density goes as ν to this power.
    pub flux_index: f64,
    /// Q/I and U/I.
    pub polarization: [f64; 2],
}

impl Source {
    /// Temperature times solid angle, in µK_CMB sr.
    pub fn strength(&self, frequency: Frequency) -> f64 {
        let rj = self.jansky / jansky_per_sr_per_uk_rj(self.ghz);
        rj * frequency.scale(Law::source(self.flux_index), self.ghz)
    }
}

impl SourceCounts {
    /// The mean number of sources in a steradian.
    pub fn density(&self) -> f64 {
        let [faint, bright] = self.limits();
        self.counts * (bright - faint) / (self.slope + 1.0)
    }

    /// The flux limits in the variable that is uniformly distributed.
    fn limits(&self) -> [f64; 2] {
        [self.faintest_jy, self.brightest_jy].map(|jansky| libm::pow(jansky, self.slope + 1.0))
    }

    /// One source.
    pub fn draw(&self, stream: &mut Stream) -> Source {
        let [faint, bright] = self.limits();
        let jansky = libm::pow(stream.uniform(faint, bright), 1.0 / (self.slope + 1.0));
        let (mean, scatter) = if stream.chance(self.flat_share) { (0.0, 0.3) } else { (-0.8, 0.2) };
        let flux_index = mean + scatter * stream.normal();
        // Synchrotron radiation cannot be more polarized than this.
        let fraction = (self.polarized * libm::exp(stream.normal())).min(0.7);
        let (sin, cos) = libm::sincos(stream.uniform(0.0, TAU));
        Source { jansky, ghz: self.ghz, flux_index, polarization: [fraction * cos, fraction * sin] }
    }

    pub(super) fn check(&self) -> Result<()> {
        within("sources.ghz", self.ghz, 0.1, 1000.0)?;
        within("sources.slope", self.slope, -4.0, -1.1)?;
        within("sources.faintest_jy", self.faintest_jy, 1e-4, 1e4)?;
        within("sources.brightest_jy", self.brightest_jy, self.faintest_jy, 1e5)?;
        within("sources.flat_share", self.flat_share, 0.0, 1.0)?;
        within("sources.polarized", self.polarized, 0.0, 0.7)?;
        within("the number of sources per steradian", self.density(), 0.0, 1e5)
    }
}
