//! How each component's brightness changes with frequency.
//!
//! Frequencies are in GHz. Laws are stated in Rayleigh-Jeans temperature, where power laws hold;
//! [`Law::scale`] carries an amplitude into the thermodynamic units of a band.

use libm::{exp, expm1, log, log2, pow};
use serde::{Deserialize, Serialize};

use crate::Band;
use crate::units::{H_OVER_K, cmb_per_rj};

/// A spectrum in Rayleigh-Jeans temperature, without its amplitude.
///
/// Its parameters are numbers, except in sky files and recipes, where they are drawn: see
/// [`Emission`](super::Emission).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[serde(bound(deserialize = "P: Deserialize<'de> + Default"))]
pub enum Law<P = f64> {
    /// A small change in the CMB's temperature.
    Cmb,
    /// (ν/ν₀)^(index + curvature·ln(ν/ν₀)), with ν₀ the reference frequency. An index near −3.1
    /// is synchrotron; see also [`Law::FREE_FREE`] and [`Law::source`].
    Power {
        /// β at the reference frequency.
        index: P,
        /// Negative if the spectrum steepens with frequency. Zero unless given.
        #[serde(default)]
        curvature: P,
    },
    /// Thermal dust, a modified black body: ν^(index−2)·B_ν(kelvin).
    Dust {
        /// The emissivity index β.
        index: P,
        /// The grains' temperature.
        kelvin: P,
    },
    /// Anomalous microwave emission: the SpDust2 cold-neutral-medium curve, moved in frequency.
    Ame {
        /// Where the flux density peaks.
        peak_ghz: P,
    },
}

impl<P> Law<P> {
    /// The parameters in order, each with its key in TOML.
    pub fn parameters(&self) -> Vec<(&'static str, &P)> {
        match self {
            Self::Cmb => Vec::new(),
            Self::Power { index, curvature } => vec![("index", index), ("curvature", curvature)],
            Self::Dust { index, kelvin } => vec![("index", index), ("kelvin", kelvin)],
            Self::Ame { peak_ghz } => vec![("peak_ghz", peak_ghz)],
        }
    }

    /// The same kind of law with each parameter converted, in the order of [`Law::parameters`].
    pub fn map<Q>(&self, mut convert: impl FnMut(&P) -> Q) -> Law<Q> {
        match self {
            Self::Cmb => Law::Cmb,
            Self::Power { index, curvature } => {
                Law::Power { index: convert(index), curvature: convert(curvature) }
            }
            Self::Dust { index, kelvin } => {
                Law::Dust { index: convert(index), kelvin: convert(kelvin) }
            }
            Self::Ame { peak_ghz } => Law::Ame { peak_ghz: convert(peak_ghz) },
        }
    }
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
                let curve = |ghz: f64| log_spinning_dust(ghz / peak_ghz);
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

/// The logarithm of spinning dust's emissivity over its peak (Silsbee, Ali-Haïmoud and Hirata
/// 2011), eight times an octave from three octaves below the peak to four above.
#[rustfmt::skip]
const SPINNING_DUST: [f64; 57] = [
    -6.1211, -5.7614, -5.4032, -5.0464, -4.6916, -4.3389, -3.9889, -3.6425,
    -3.3006, -2.9647, -2.6369, -2.3197, -2.0160, -1.7291, -1.4620, -1.2170,
    -0.9954, -0.7964, -0.6178, -0.4571, -0.3133, -0.1892, -0.0905, -0.0247,
    0.0000, -0.0257, -0.1113, -0.2635, -0.4854, -0.7753, -1.1285, -1.5401,
    -2.0050, -2.5144, -3.0529, -3.6086, -4.1840, -4.7788, -5.3827, -5.9982,
    -6.6356, -7.2934, -7.9676, -8.6577, -9.3634, -10.0881, -10.8342, -11.6039,
    -12.4028, -13.2346, -14.1053, -15.0225, -15.9935, -17.0277, -18.1364, -19.3309,
    -20.6252,
];

/// The table at `ratio` times the peak's frequency: a cubic through the four nearest entries, and
/// a straight line beyond its ends.
fn log_spinning_dust(ratio: f64) -> f64 {
    let (place, last) = (8.0 * (log2(ratio) + 3.0), SPINNING_DUST.len() - 1);
    let near = match place {
        ..0.0 => 0..2,
        _ if place > last as f64 => last - 1..last + 1,
        _ => {
            let first = (place as usize).saturating_sub(1).min(last - 3);
            first..first + 4
        }
    };
    let lagrange = |at: usize| {
        let others = near.clone().filter(|&other| other != at).map(|other| other as f64);
        others.fold(SPINNING_DUST[at], |term, other| term * (place - other) / (at as f64 - other))
    };
    near.clone().map(lagrange).sum()
}
