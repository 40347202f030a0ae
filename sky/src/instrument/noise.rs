//! A band's noise level.

use std::f64::consts::{LN_2, PI};

use serde::{Deserialize, Serialize};

use crate::{Error, Nside, Result};

/// The white noise of a band's maps, in µK_CMB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noise {
    /// The area that the levels refer to. It has no default: the choices differ a hundredfold.
    pub unit: NoiseUnit,
    /// The level of T.
    pub temperature: f64,
    /// The level of Q, and of U.
    pub polarization: f64,
}

/// The area over which a noise level is the rms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum NoiseUnit {
    /// A square arcminute.
    UkArcmin,
    /// A square degree.
    UkDegree,
    /// A HEALPix pixel.
    UkPerPixel {
        /// The pixel's resolution.
        nside: Nside,
    },
    /// The solid angle of a Gaussian beam.
    UkPerBeam {
        /// The beam's width.
        fwhm_arcmin: f64,
    },
}

impl NoiseUnit {
    /// The area in steradians.
    pub fn area(self) -> f64 {
        let square = |arcmin: f64| (arcmin / 60.0).to_radians() * (arcmin / 60.0).to_radians();
        match self {
            Self::UkArcmin => square(1.0),
            Self::UkDegree => square(60.0),
            Self::UkPerPixel { nside } => nside.pixel_area(),
            Self::UkPerBeam { fwhm_arcmin } => PI / (4.0 * LN_2) * square(fwhm_arcmin),
        }
    }
}

impl Noise {
    /// The white C_ℓ of T, in µK² sr.
    pub fn temperature_power(&self) -> f64 {
        self.temperature * self.temperature * self.unit.area()
    }

    /// The white C_ℓ of E and of B, in µK² sr.
    pub fn polarization_power(&self) -> f64 {
        self.polarization * self.polarization * self.unit.area()
    }

    pub(super) fn check(&self) -> Result<()> {
        let levels = [self.temperature, self.polarization, self.unit.area()];
        if levels.iter().all(|level| level.is_finite() && *level > 0.0) {
            Ok(())
        } else {
            Err(Error::invalid("noise levels must be positive"))
        }
    }
}
