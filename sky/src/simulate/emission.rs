//! How each component's brightness changes with frequency.
//!
//! Frequencies are in GHz. Laws are stated in Rayleigh-Jeans temperature, where power laws hold;
//! [`Law::scale`] carries an amplitude into the thermodynamic units of a band.

use std::sync::LazyLock;

use libm::{exp, expm1, log, pow};
use serde::{Deserialize, Serialize};

/// h/k in K per GHz.
const KELVIN_PER_GHZ: f64 = 0.047_992_430_733_662_21;
const CMB_KELVIN: f64 = 2.7255;
/// 2k/c² in Jy/sr per µK_RJ and GHz².
const JY_PER_SR: f64 = 0.030_723_583;

/// µK_CMB per µK_RJ.
pub fn cmb_per_rj(ghz: f64) -> f64 {
    let x = KELVIN_PER_GHZ * ghz / CMB_KELVIN;
    (expm1(x) / x).powi(2) / exp(x)
}

/// Brightness times solid angle, in µK_RJ·sr, of a source of 1 Jy.
pub fn rj_sr_per_jansky(ghz: f64) -> f64 {
    1.0 / (JY_PER_SR * ghz * ghz)
}

/// A spectrum in Rayleigh-Jeans temperature, without its amplitude.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Law {
    /// A small change in the CMB's temperature.
    Cmb,
    /// (ν/ν₀)^(index + curvature·ln(ν/ν₀)), with ν₀ the reference frequency. An index near −3.1
    /// is synchrotron; see also [`Law::FREE_FREE`] and [`Law::source`].
    Power {
        /// β at the reference frequency.
        index: f64,
        /// Negative if the spectrum steepens with frequency.
        curvature: f64,
    },
    /// Thermal dust, a modified black body: ν^(index−2)·B_ν(kelvin).
    Dust {
        /// The emissivity index β.
        index: f64,
        /// The grains' temperature.
        kelvin: f64,
    },
    /// Anomalous microwave emission: the SpDust2 cold-neutral-medium curve, moved in frequency.
    Ame {
        /// Where the flux density peaks.
        peak_ghz: f64,
    },
}

impl Law {
    /// Optically thin free-free emission.
    pub const FREE_FREE: Self = Self::power(-2.14);

    /// A straight power law in temperature.
    pub const fn power(index: f64) -> Self {
        Self::Power { index, curvature: 0.0 }
    }

    /// A radio source whose flux density goes as ν^`flux_index`.
    pub const fn source(flux_index: f64) -> Self {
        Self::power(flux_index - 2.0)
    }

    /// µK_RJ at `ghz` for 1 µK_RJ at `reference_ghz`.
    pub fn rj(self, ghz: f64, reference_ghz: f64) -> f64 {
        let ratio = ghz / reference_ghz;
        match self {
            Self::Cmb => cmb_per_rj(reference_ghz) / cmb_per_rj(ghz),
            Self::Power { index, curvature } => {
                let x = log(ratio);
                exp((index + curvature * x) * x)
            }
            Self::Dust { index, kelvin } => {
                let planck = |ghz: f64| expm1(KELVIN_PER_GHZ * ghz / kelvin);
                pow(ratio, index + 1.0) * planck(reference_ghz) / planck(ghz)
            }
            Self::Ame { peak_ghz } => {
                let curve = |ghz: f64| log_spinning_dust(30.0 * ghz / peak_ghz);
                exp(curve(ghz) - curve(reference_ghz)) / (ratio * ratio)
            }
        }
    }

    /// µK_CMB in `band` for 1 µK_RJ at `reference_ghz`.
    pub fn scale(self, band: &Bandpass, reference_ghz: f64) -> f64 {
        band.average(|ghz| self.rj(ghz, reference_ghz))
    }
}

/// Emissivity of spinning dust (Silsbee, Ali-Haïmoud and Hirata 2011) as (GHz, share of the peak).
#[rustfmt::skip]
const SPINNING_DUST: [(f64, f64); 18] = [
    (5.0, 0.0072), (8.0, 0.0474), (10.0, 0.1085), (12.0, 0.1993), (15.0, 0.3696), (18.0, 0.5487),
    (20.0, 0.6642), (25.0, 0.9054), (30.0, 1.0), (35.0, 0.9168), (40.0, 0.7211), (50.0, 0.3367),
    (60.0, 0.1347), (70.0, 0.0533), (80.0, 0.0226), (100.0, 0.0049), (120.0, 0.0013),
    (150.0, 0.00023),
];

/// The table's logarithm: cubic in ln ν through the four nearest rows, straight beyond its ends.
fn log_spinning_dust(ghz: f64) -> f64 {
    static LOGS: LazyLock<[(f64, f64); 18]> =
        LazyLock::new(|| SPINNING_DUST.map(|(ghz, share)| (log(ghz), log(share))));
    let (x, rows) = (log(ghz), LOGS.len());
    let near = match LOGS.partition_point(|row| row.0 < x) {
        0 => &LOGS[..2],
        above if above == rows => &LOGS[rows - 2..],
        above => &LOGS[above.saturating_sub(2).min(rows - 4)..][..4],
    };
    let lagrange = |&(xi, yi): &(f64, f64)| {
        near.iter()
            .filter(|row| row.0 != xi)
            .fold(yi, |term, row| term * (x - row.0) / (xi - row.0))
    };
    near.iter().map(lagrange).sum()
}

/// A band's response to Rayleigh-Jeans temperature, as (GHz, weight) samples.
///
/// Bands are calibrated on the CMB, so it has the same µK_CMB in all of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<[f64; 2]>", into = "Vec<[f64; 2]>")]
pub struct Bandpass {
    samples: Vec<[f64; 2]>,
    /// The weighted sum of a CMB signal of 1 µK_CMB.
    cmb: f64,
}

/// Samples that are not a bandpass.
#[derive(Debug, thiserror::Error)]
#[error("a bandpass is a list of [GHz, weight], from 0.1 to 3000 GHz, with some positive weight")]
pub struct BandpassError;

impl Bandpass {
    /// A band of one frequency.
    pub fn single(ghz: f64) -> Self {
        Self { samples: vec![[ghz, 1.0]], cmb: 1.0 / cmb_per_rj(ghz) }
    }

    /// A band of `[GHz, weight]` samples; the weights need no normalization.
    pub fn new(samples: Vec<[f64; 2]>) -> Result<Self, BandpassError> {
        let cmb: f64 = samples.iter().map(|&[ghz, weight]| weight / cmb_per_rj(ghz)).sum();
        let sound = samples.iter().all(|s| (0.1..=3000.0).contains(&s[0]) && s[1] >= 0.0);
        (sound && cmb.is_normal()).then_some(Self { samples, cmb }).ok_or(BandpassError)
    }

    /// µK_CMB measured from a spectrum given in µK_RJ as a function of GHz.
    pub fn average(&self, rj: impl Fn(f64) -> f64) -> f64 {
        self.samples.iter().map(|&[ghz, weight]| weight * rj(ghz)).sum::<f64>() / self.cmb
    }
}

impl TryFrom<Vec<[f64; 2]>> for Bandpass {
    type Error = BandpassError;

    fn try_from(samples: Vec<[f64; 2]>) -> Result<Self, BandpassError> {
        Self::new(samples)
    }
}

impl From<Bandpass> for Vec<[f64; 2]> {
    fn from(band: Bandpass) -> Self {
        band.samples
    }
}
