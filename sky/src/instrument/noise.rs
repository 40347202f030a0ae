//! A band's noise: its level, its 1/f part, and what it shares with another band.

use std::f64::consts::{LN_2, PI};

use serde::{Deserialize, Serialize};

use crate::{Band, Error, Instrument, Nside, Result};

/// The noise of a band's maps, in µK_CMB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noise {
    /// The area that the levels refer to. It has no default: the choices differ a hundredfold.
    pub unit: NoiseUnit,
    /// The white level of T, as the rms over the observed sky.
    pub temperature: f64,
    /// The white level of Q, and of U.
    pub polarization: f64,
    /// The 1/f noise of T.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature_knee: Option<Knee>,
    /// The 1/f noise of Q and U.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub polarization_knee: Option<Knee>,
    /// Noise in common with an earlier band, as in two bands of one horn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<SharedNoise>,
}

/// 1/f noise on the sky: the white spectrum is multiplied by 1 + (`ell`/ℓ)^`slope`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Knee {
    /// Where the 1/f power equals the white power.
    pub ell: f64,
    /// How steeply it rises towards large scales.
    pub slope: f64,
}

impl Knee {
    /// The 1/f power over the white power. It is level below ℓ = 2.
    pub fn excess(self, ell: f64) -> f64 {
        libm::pow(self.ell / ell.max(2.0), self.slope)
    }
}

/// Correlation coefficients between a band's noise and that of an earlier band.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedNoise {
    /// The earlier band's name.
    pub band: String,
    /// For T.
    pub temperature: f64,
    /// For Q, and for U.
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

    /// `earlier` holds the bands that this one may share noise with.
    pub(super) fn check(&self, earlier: &[Band]) -> Result<()> {
        let levels = [self.temperature, self.polarization, self.unit.area()];
        let mut knees = self.temperature_knee.iter().chain(&self.polarization_knee);
        let shared_is_sound = |shared: &SharedNoise| {
            earlier.iter().any(|band| band.name.eq_ignore_ascii_case(&shared.band))
                && [shared.temperature, shared.polarization].iter().all(|r| r.abs() <= 1.0)
        };
        let problem = if !levels.iter().all(|level| (1e-12..1e12).contains(level)) {
            "noise levels must be positive"
        } else if !knees.all(|k| (0.0..=1e4).contains(&k.ell) && (0.1..=4.0).contains(&k.slope)) {
            "a knee needs an ell from 0 to 10000 and a slope from 0.1 to 4"
        } else if !self.shared.iter().all(shared_is_sound) {
            "shared noise needs the name of an earlier band and coefficients from -1 to 1"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

impl Instrument {
    /// The instrument with each band's noise replaced by its preset of this name.
    pub fn with_noise_preset(mut self, name: &str) -> Result<Self> {
        for band in &mut self.bands {
            let Some(preset) = band.noise_presets.get(name) else {
                let known: Vec<_> = band.noise_presets.keys().collect();
                return Err(Error::invalid(format!(
                    "band {:?} has no noise preset {name:?}; it has {known:?}",
                    band.name
                )));
            };
            band.noise = preset.clone();
        }
        Ok(self)
    }

    /// The position of the band whose noise band `index` shares, and the coefficients.
    pub(crate) fn shared_noise(&self, index: usize) -> Option<(usize, &SharedNoise)> {
        let shared = self.bands[index].noise.shared.as_ref()?;
        Some((self.band_index(&shared.band)?, shared))
    }
}
