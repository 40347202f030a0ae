//! Units of brightness, and their conversion to thermodynamic temperature.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// The temperature of the CMB in kelvin (Fixsen 2009).
pub const T_CMB: f64 = 2.7255;

/// Planck's constant over Boltzmann's, in kelvin per GHz.
pub const H_OVER_K: f64 = 6.626_070_15e-34 * 1e9 / 1.380_649e-23;

/// g(ν) = (eˣ − 1)² / (x²eˣ) with x = hν/kT, so that T_CMB = g·T_RJ.
pub fn cmb_per_rj(ghz: f64) -> f64 {
    let x = H_OVER_K * ghz / T_CMB;
    let ratio = libm::expm1(x) / x;
    ratio * ratio * libm::exp(-x)
}

/// The intensity 2kν²/c² of one Rayleigh-Jeans microkelvin, in Jy/sr.
pub fn jansky_per_sr_per_uk_rj(ghz: f64) -> f64 {
    const LIGHT: f64 = 299_792_458.0;
    2.0 * 1.380_649e-23 * 1e18 * 1e26 * 1e-6 / (LIGHT * LIGHT) * ghz * ghz
}

/// A multiple of the kelvin or of the Jy/sr.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    /// 10⁶.
    Mega,
    /// 10³.
    Kilo,
    /// 1.
    One,
    /// 10⁻³.
    Milli,
    /// 10⁻⁶.
    Micro,
}

/// What a unit measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Thermodynamic temperature: the CMB is the same at every frequency.
    Cmb,
    /// Rayleigh-Jeans (antenna) temperature: power laws hold.
    RayleighJeans,
    /// Specific intensity in Jy/sr, as in Planck's 545 and 857 GHz maps.
    Intensity,
}

/// A map's unit. A bare `K`, `mK` or `uK` is thermodynamic, as in the WMAP files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Unit {
    /// The multiple.
    pub prefix: Prefix,
    /// What it measures.
    pub scale: Scale,
}

impl Unit {
    /// The unit of every [`Map`](crate::Map).
    pub const UK_CMB: Self = Self { prefix: Prefix::Micro, scale: Scale::Cmb };
    /// The unit of the WMAP and QUIJOTE files.
    pub const MK_CMB: Self = Self { prefix: Prefix::Milli, scale: Scale::Cmb };
    /// The unit of foreground models.
    pub const UK_RJ: Self = Self { prefix: Prefix::Micro, scale: Scale::RayleighJeans };

    /// µK_CMB in one of this unit. All but thermodynamic units need the frequency.
    pub fn in_uk_cmb(self, ghz: Option<f64>) -> Result<f64> {
        let microkelvin = match self.prefix {
            Prefix::Mega => 1e12,
            Prefix::Kilo => 1e9,
            Prefix::One => 1e6,
            Prefix::Milli => 1e3,
            Prefix::Micro => 1.0,
        };
        match (self.scale, ghz) {
            (Scale::Cmb, _) => Ok(microkelvin),
            (Scale::RayleighJeans, Some(ghz)) => Ok(microkelvin * cmb_per_rj(ghz)),
            (Scale::Intensity, Some(ghz)) => {
                Ok(1e-6 * microkelvin / jansky_per_sr_per_uk_rj(ghz) * cmb_per_rj(ghz))
            }
            (Scale::RayleighJeans | Scale::Intensity, None) => {
                Err(ErrorKind::Unstated.error(format!(
                    "{self} cannot be converted to uK_CMB without a frequency; \
                 add FREQ (in GHz) to the header"
                )))
            }
        }
    }
}

impl FromStr for Unit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::invalid(format!(
                "unit {text:?} is not a brightness; use K, mK or uK, with _CMB or _RJ, or MJy/sr"
            ))
        };
        let mut letters = text.replace(['µ', 'μ'], "u").to_lowercase();
        letters.retain(char::is_alphanumeric);
        if let Some((prefix, "sr" | "sr1" | "persr")) = letters.split_once("jy") {
            let prefix = match prefix {
                "m" if text.contains("mJy") => Prefix::Milli,
                "m" => Prefix::Mega,
                "k" => Prefix::Kilo,
                "u" => Prefix::Micro,
                "" => Prefix::One,
                _ => return Err(unknown()),
            };
            return Ok(Self { prefix, scale: Scale::Intensity });
        }
        let prefixes = [
            ("micro", Prefix::Micro),
            ("milli", Prefix::Milli),
            ("mu", Prefix::Micro),
            ("u", Prefix::Micro),
            ("m", Prefix::Milli),
            ("", Prefix::One),
        ];
        let (prefix, rest) = prefixes
            .into_iter()
            .find_map(|(name, prefix)| Some((prefix, letters.strip_prefix(name)?)))
            .ok_or_else(unknown)?;
        let rest = rest.strip_prefix("kelvin").or(rest.strip_prefix('k')).ok_or_else(unknown)?;
        let scale = match rest.strip_suffix("temperature").unwrap_or(rest) {
            "" | "cmb" | "thermo" | "thermodynamic" => Scale::Cmb,
            "rj" | "rayleighjeans" | "ant" | "antenna" | "brightness" => Scale::RayleighJeans,
            _ => return Err(unknown()),
        };
        Ok(Self { prefix, scale })
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.prefix {
            Prefix::Mega => "M",
            Prefix::Kilo => "k",
            Prefix::One => "",
            Prefix::Milli => "m",
            Prefix::Micro => "u",
        };
        let scale = match self.scale {
            Scale::Cmb => "K_CMB",
            Scale::RayleighJeans => "K_RJ",
            Scale::Intensity => "Jy/sr",
        };
        write!(f, "{prefix}{scale}")
    }
}

impl TryFrom<String> for Unit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Unit> for String {
    fn from(unit: Unit) -> Self {
        unit.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_match_tabulated_values() {
        for (ghz, g, intensity) in [(11.1, 1.00319, 3.7855), (93.5, 1.24732, 268.59)] {
            assert!((cmb_per_rj(ghz) / g - 1.0).abs() < 1e-5);
            assert!((jansky_per_sr_per_uk_rj(ghz) / intensity - 1.0).abs() < 1e-4);
            let per_megajansky = "MJy/sr".parse::<Unit>().unwrap().in_uk_cmb(Some(ghz)).unwrap();
            assert!((per_megajansky / (1e6 * g / intensity) - 1.0).abs() < 1e-4);
        }
    }

    #[test]
    fn units_are_read_as_people_spell_them() {
        for (text, unit) in [
            ("mK, thermodynamic", "mK_CMB"),
            ("mK", "mK_CMB"),
            ("Kcmb", "K_CMB"),
            ("µK_CMB", "uK_CMB"),
            ("muK", "uK_CMB"),
            ("microkelvin (RJ)", "uK_RJ"),
            ("mK, antenna temperature", "mK_RJ"),
            ("MJy sr-1", "MJy/sr"),
            ("mJy/sr", "mJy/sr"),
        ] {
            assert_eq!(text.parse::<Unit>().unwrap().to_string(), unit);
        }
        for text in ["", "unknown", "Jy/beam", "counts", "uK^2", "km"] {
            assert!(text.parse::<Unit>().is_err(), "{text}");
        }
    }
}
