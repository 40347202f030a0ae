//! A band's noise: its level, its 1/f part, and what it shares with another band.

use std::f64::consts::{LN_2, PI};

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use crate::harmonics::Spin;
use crate::{Band, Error, Instrument, Nside, Result};

/// The noise of a band's maps, in µK_CMB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noise {
    /// The area that the levels refer to. It has no default: the choices differ a hundredfold.
    pub unit: NoiseUnit,
    /// The white level of T, as the rms over the observed sky.
    pub temperature: f64,
    /// The white level of Q, and of U. Infinite, and left out in TOML, if the band measures T alone.
    #[serde(default = "unmeasured", skip_serializing_if = "is_unmeasured")]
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

const fn unmeasured() -> f64 {
    f64::INFINITY
}

fn is_unmeasured(level: &f64) -> bool {
    *level == unmeasured()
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
    /// Whether the band measures Q and U.
    pub fn is_polarized(&self) -> bool {
        !is_unmeasured(&self.polarization)
    }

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
        let polarization = if self.is_polarized() { self.polarization } else { 1.0 };
        let levels = [self.temperature, polarization, self.unit.area()];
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

    /// The instrument with only the bands of these names, in this order.
    pub fn with_bands(mut self, names: &[String]) -> Result<Self> {
        let chosen = names.iter().map(|name| Ok(self.bands[self.require_band(name)?].clone()));
        self.bands = chosen.collect::<Result<_>>()?;
        for band in &mut self.bands {
            for noise in band.noise_presets.values_mut().chain([&mut band.noise]) {
                let kept = |name: &String| names.iter().any(|own| own.eq_ignore_ascii_case(name));
                noise.shared.take_if(|shared| !kept(&shared.band));
            }
        }
        self.check()?;
        Ok(self)
    }

    /// The position of the band with this name, or an error that lists the bands.
    pub fn require_band(&self, name: &str) -> Result<usize> {
        self.band_index(name).ok_or_else(|| {
            let known: Vec<_> = self.bands.iter().map(|band| band.name.as_str()).collect();
            Error::invalid(format!("there is no band {name:?}; the bands are {}", known.join(", ")))
        })
    }

    /// A band's noise as a sum over independent draws, one for each band: their positions, and
    /// shares whose squares add up to 1. Each stated correlation is multiplied by `factor`.
    pub fn noise_mixture(&self, band: usize, spin: Spin, factor: f64) -> Vec<(usize, f64)> {
        let shared = self.bands[band].noise.shared.as_ref();
        let Some((earlier, shared)) = shared.and_then(|s| Some((self.band_index(&s.band)?, s)))
        else {
            return vec![(band, 1.0)];
        };
        let stated = if spin == Spin::Zero { shared.temperature } else { shared.polarization };
        let share = (stated * factor).clamp(-1.0, 1.0);
        let inherited = self.noise_mixture(earlier, spin, factor).into_iter();
        let own = (band, (1.0 - share * share).sqrt());
        inherited.map(|(source, its)| (source, its * share)).chain([own]).collect()
    }

    /// The correlation coefficients of the bands' noise.
    pub fn noise_correlation(&self, spin: Spin) -> DMatrix<f64> {
        let mut root = DMatrix::zeros(self.bands.len(), self.bands.len());
        for band in 0..self.bands.len() {
            for (source, share) in self.noise_mixture(band, spin, 1.0) {
                root[(band, source)] = share;
            }
        }
        &root * root.transpose()
    }
}
