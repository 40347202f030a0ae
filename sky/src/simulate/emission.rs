//! How each component's brightness changes with frequency.
//!
//! Frequencies are in GHz. Laws are stated in Rayleigh-Jeans temperature, where power laws hold;
//! [`Law::scale`] carries an amplitude into the thermodynamic units of a band.

use std::sync::LazyLock;

use libm::{exp, expm1, log, pow};

use crate::Band;
use crate::units::{H_OVER_K, cmb_per_rj};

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
                let planck = |ghz: f64| expm1(H_OVER_K * ghz / kelvin);
                pow(ratio, index + 1.0) * planck(reference_ghz) / planck(ghz)
            }
            Self::Ame { peak_ghz } => {
                let curve = |ghz: f64| log_spinning_dust(30.0 * ghz / peak_ghz);
                exp(curve(ghz) - curve(reference_ghz)) / (ratio * ratio)
            }
        }
    }

    /// µK_CMB in `band` for 1 µK_RJ at `reference_ghz`.
    pub fn scale(self, band: &Band, reference_ghz: f64) -> f64 {
        band.response(|ghz| self.rj(ghz, reference_ghz))
    }
}

/// Where the sky is looked at.
#[derive(Clone, Copy, Debug)]
pub enum Frequency<'a> {
    /// Through a band's bandpass.
    Band(&'a Band),
    /// At one frequency.
    Ghz(f64),
}

impl<'a> From<&'a Band> for Frequency<'a> {
    fn from(band: &'a Band) -> Self {
        Self::Band(band)
    }
}

impl Frequency<'_> {
    /// µK_CMB here for 1 µK_RJ at `reference_ghz`.
    pub fn scale(self, law: Law, reference_ghz: f64) -> f64 {
        match self {
            Self::Band(band) => law.scale(band, reference_ghz),
            Self::Ghz(ghz) => law.rj(ghz, reference_ghz) * cmb_per_rj(ghz),
        }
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
