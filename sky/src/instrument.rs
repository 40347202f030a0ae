//! Telescopes, described in TOML.

mod noise;
mod survey;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::noise::*;
pub use self::survey::*;
use crate::harmonics::{Beam, Spin};
use crate::units::cmb_per_rj;
use crate::{Error, Result};

/// The built-in instruments, as name and TOML text.
pub const BUILT_IN: [(&str, &str); 5] = [
    ("wmap", include_str!("../instruments/wmap.toml")),
    ("quijote", include_str!("../instruments/quijote.toml")),
    ("planck", include_str!("../instruments/planck.toml")),
    ("litebird", include_str!("../instruments/litebird.toml")),
    ("so-sat", include_str!("../instruments/so-sat.toml")),
];

/// A telescope: its bands, their beams and their noise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Instrument {
    /// A short name, such as `wmap`.
    pub name: String,
    /// Words besides `name` that mark the instrument in a file's name or header, such as `HFI`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// Words that mark a released map in a file's name, beside the instrument's own name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub release_patterns: Vec<String>,
    /// How the sky was scanned and the maps released.
    #[serde(default)]
    pub survey: Survey,
    /// The bands, in the order in which models take them.
    #[serde(rename = "band")]
    pub bands: Vec<Band>,
}

/// One frequency band.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Band {
    /// The name used in `BAND=FILE`; letter case does not matter.
    pub name: String,
    /// The reference frequency.
    pub ghz: f64,
    /// Full width at half maximum of the Gaussian nearest to the beam.
    pub fwhm_arcmin: f64,
    /// The beam of the released maps as a sum of Gaussians, each `[share, FWHM in arcminutes]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beam_profile: Vec<[f64; 2]>,
    /// Points of the bandpass as `[GHz, weight]`, for Rayleigh-Jeans spectra. None means `ghz`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bandpass: Vec<[f64; 2]>,
    /// Words besides `name` that mark the band in a file's name or header, such as `11ghz`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// The noise of one observation, for files whose weights are counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sigma0: Option<Sigma0>,
    /// The detector assemblies whose maps add up to the band's, each with its own σ0.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub assemblies: BTreeMap<String, Sigma0>,
    /// The noise of the band's maps.
    pub noise: Noise,
    /// Other descriptions of the noise, chosen by [`Instrument::with_noise_preset`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub noise_presets: BTreeMap<String, Noise>,
}

/// The noise of one observation: a pixel seen N times has rms σ0/√N.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sigma0 {
    /// For T, in µK_CMB.
    pub temperature_uk: f64,
    /// For Q and U, in µK_CMB.
    pub polarization_uk: f64,
}

impl Instrument {
    /// A built-in instrument's name, or the path of a TOML file.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        if let Some(instrument) = path.to_str().and_then(Self::built_in) {
            return Ok(instrument);
        }
        if !path.exists() {
            let known = BUILT_IN.map(|(name, _)| name).join(", ");
            let problem = format!("is no file and no built-in instrument; those are {known}");
            return Err(Error::file(path, problem));
        }
        Self::from_toml(&crate::text::read(path)?).map_err(|error| error.in_file(path))
    }

    /// The built-in instrument of this name, in any letter case.
    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| name.eq_ignore_ascii_case(known))?;
        Some(Self::from_toml(text).expect("the tests load every built-in instrument"))
    }

    /// Reads and checks a description.
    pub fn from_toml(text: &str) -> Result<Self> {
        let instrument: Self = toml::from_str(text)
            .map_err(|error| Error::invalid(format!("not an instrument: {error}")))?;
        instrument.check()?;
        Ok(instrument)
    }

    /// Refuses a description that no telescope could have.
    pub fn check(&self) -> Result<()> {
        if self.bands.is_empty() {
            return Err(Error::invalid("the instrument has no bands; add a [[band]] table"));
        }
        for (index, band) in self.bands.iter().enumerate() {
            let named = |problem| Error::invalid(format!("band {:?}: {problem}", band.name));
            if self.band_index(&band.name) != Some(index) {
                return Err(named("the name is used twice; give each band its own".into()));
            }
            band.check(&self.bands[..index]).map_err(|error| named(error.to_string()))?;
        }
        self.survey.check()
    }

    /// The position of the band with this name, in any letter case.
    pub fn band_index(&self, name: &str) -> Option<usize> {
        self.bands.iter().position(|band| band.name.eq_ignore_ascii_case(name))
    }
}

impl Band {
    /// The beam of the released maps: the profile, or else the Gaussian.
    pub fn measured_beam(&self) -> Result<Beam> {
        if self.beam_profile.is_empty() {
            return Beam::gaussian(self.fwhm_arcmin);
        }
        let terms =
            self.beam_profile.iter().map(|&[share, fwhm]| Ok((share, Beam::gaussian(fwhm)?)));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        // To the last multipole of a map at nside 1024, or until the narrowest term is 10⁻⁶.
        let narrowest = self.beam_profile.iter().map(|[_, fwhm]| *fwhm).fold(f64::MAX, f64::min);
        let lmax = ((42_600.0 / narrowest) as usize).clamp(3072, 3 * crate::Nside::MAX);
        let [scalar, tensor] = [Spin::Zero, Spin::Two].map(|spin| {
            let sum =
                |ell| terms.iter().map(|(share, beam)| share * beam.at(ell as f64, spin)).sum();
            (0..=lmax).map(sum).collect::<Vec<f64>>()
        });
        Beam::from_tables(&scalar, &tensor, &tensor)
    }

    /// The average over the bandpass of a spectrum given in Rayleigh-Jeans units at each GHz.
    pub fn average(&self, spectrum: impl Fn(f64) -> f64) -> f64 {
        if self.bandpass.is_empty() {
            return spectrum(self.ghz);
        }
        let total: f64 = self.bandpass.iter().map(|[_, weight]| weight).sum();
        self.bandpass.iter().map(|&[ghz, weight]| weight * spectrum(ghz)).sum::<f64>() / total
    }

    /// What the band measures, in CMB units, of a spectrum given in Rayleigh-Jeans units.
    /// The CMB's own spectrum gives exactly 1.
    pub fn response(&self, spectrum: impl Fn(f64) -> f64) -> f64 {
        self.average(spectrum) / self.average(|ghz| 1.0 / cmb_per_rj(ghz))
    }

    fn check(&self, earlier: &[Band]) -> Result<()> {
        let require = |holds: bool, problem: &str| {
            if holds { Ok(()) } else { Err(Error::invalid(problem)) }
        };
        let positive = |value: f64| value.is_finite() && value > 0.0;
        let microwave = |ghz: f64| (0.1..=1000.0).contains(&ghz);
        let word = |text: &String| !text.is_empty() && text.chars().all(char::is_alphanumeric);
        require(word(&self.name), "a name must be letters and digits")?;
        require(self.patterns.iter().all(word), "a pattern must be letters and digits")?;
        require(microwave(self.ghz), "ghz must be from 0.1 to 1000; give GHz, not MHz or Hz")?;
        require((0.0..=3600.0).contains(&self.fwhm_arcmin), "fwhm_arcmin must be from 0 to 3600")?;
        require(
            self.bandpass.iter().all(|&[ghz, weight]| microwave(ghz) && weight >= 0.0)
                && positive(self.average(|_| 1.0)),
            "bandpass points must be [GHz, weight], with weights that are not negative",
        )?;
        let shares: f64 = self.beam_profile.iter().map(|[share, _]| share).sum();
        require(
            self.beam_profile.iter().all(|[_, fwhm]| (0.0..=3600.0).contains(fwhm))
                && (self.beam_profile.is_empty() || (shares - 1.0).abs() < 0.01),
            "beam_profile must list [share, FWHM], with shares that add up to 1",
        )?;
        require(
            (self.sigma0.iter().chain(self.assemblies.values()))
                .all(|s| positive(s.temperature_uk) && positive(s.polarization_uk)),
            "sigma0 must be positive",
        )?;
        self.noise_presets.values().chain([&self.noise]).try_for_each(|noise| noise.check(earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cmb_is_the_same_in_every_built_in_band() {
        for (name, _) in BUILT_IN {
            for band in Instrument::load(name).unwrap().bands {
                assert!((band.response(|ghz| 1.0 / cmb_per_rj(ghz)) - 1.0).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn slips_in_a_description_are_named() {
        for (right, wrong, cause) in [
            ("ghz = 22.8", "ghz = 22800", "not MHz"),
            ("fwhm_arcmin", "fwhm", "unknown field `fwhm`"),
            ("name = \"Ka\"", "name = \"k\"", "used twice"),
        ] {
            let error = Instrument::from_toml(&BUILT_IN[0].1.replace(right, wrong)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
