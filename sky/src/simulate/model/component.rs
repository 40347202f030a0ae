//! One diffuse foreground of a sky model.

use serde::{Deserialize, Serialize};

use super::{SkyModel, Template};
use crate::simulate::{Emission, Parameter, within};
use crate::{Error, Result};

/// A diffuse foreground. Amplitudes are µK_RJ at `ghz`, and angles are degrees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Component {
    /// The reference frequency.
    pub ghz: f64,
    /// The spectrum.
    pub law: Emission,
    /// The map at `ghz`, in place of `intensity`, `polarization` and `aligned`.
    pub template: Option<Template>,
    /// How T is drawn.
    pub intensity: Option<Intensity>,
    /// How Q and U are drawn.
    pub polarization: Option<Polarization>,
    /// Q and U that copy another component's direction, in place of `polarization`.
    pub aligned: Option<Aligned>,
}

/// A slab with clouds and loops on it, multiplied by a log-normal field of mean 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Intensity {
    /// The slab's brightness is `pole` / √(sin²b + sin²`thickness`).
    pub pole: f64,
    /// The latitude below which the slab stops brightening.
    pub thickness: f64,
    /// The rms of the field's logarithm.
    pub clumping: f64,
    /// The multipole below which its spectrum is level.
    pub clumping_ell: f64,
    /// Its correlation with a field common to all components.
    pub shared: f64,
    /// Bright regions.
    pub clouds: Vec<Cloud>,
    /// Bright circles.
    pub loops: Vec<Loop>,
}

/// A bright region: Gaussian in longitude and Lorentzian in latitude.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cloud {
    /// Galactic longitude and latitude.
    pub at: [f64; 2],
    /// Half widths in longitude and latitude.
    pub size: [f64; 2],
    /// The brightness at the centre.
    pub peak: f64,
}

/// A bright circle with a Gaussian profile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    /// Galactic longitude and latitude of the centre.
    pub at: [f64; 2],
    /// The circle's radius.
    pub radius: f64,
    /// The profile's rms width.
    pub width: f64,
    /// The brightness on the circle.
    pub peak: f64,
}

/// Gaussian E and B modes, perhaps multiplied by a brightness of mean square 1 at |b| > 20°.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Polarization {
    /// C_ℓ^EE at ℓ = 80, in µK_RJ² sr.
    pub amplitude: f64,
    /// α in C_ℓ^EE ∝ ℓ^α.
    pub slope: f64,
    /// α of BB, if it differs.
    pub b_slope: Option<f64>,
    /// BB over EE at ℓ = 80.
    pub b_over_e: f64,
    /// The multipole below which the spectra are level.
    pub turnover: f64,
    /// The brightness goes as the intensity's outline to this power.
    pub follows: f64,
    /// The rms of the logarithm of a smooth random factor in the brightness.
    pub modulation: f64,
    /// Q/I added near the plane, from a magnetic field that lies along it.
    pub ordered: f64,
}

/// Polarization at another component's angle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Aligned {
    /// The other component's name.
    pub with: String,
    /// P/I.
    pub fraction: f64,
}

impl Default for Intensity {
    fn default() -> Self {
        let (clouds, loops) = (Vec::new(), Vec::new());
        Self {
            pole: 0.0,
            thickness: 5.0,
            clumping: 0.0,
            clumping_ell: 6.0,
            shared: 0.0,
            clouds,
            loops,
        }
    }
}

impl Default for Polarization {
    fn default() -> Self {
        Self {
            amplitude: 0.0,
            slope: -3.0,
            b_slope: None,
            b_over_e: 0.25,
            turnover: 5.0,
            follows: 0.0,
            modulation: 0.0,
            ordered: 0.0,
        }
    }
}

impl Component {
    pub(super) fn check(&self, model: &SkyModel) -> Result<()> {
        within("ghz", self.ghz, 0.1, 1000.0)?;
        for (name, parameter, [least, most]) in self.law.bounded() {
            match *parameter {
                Parameter::Uniform(range) => {
                    within(name, range.low, least, most)?;
                    within(name, range.high, least, most)?;
                }
                Parameter::Gaussian { mean, scatter } => {
                    within(name, mean, least, most)?;
                    within("scatter", scatter, 0.0, (most - least) / 8.0)?;
                }
                Parameter::Map { .. } => {}
            }
        }
        if self.template.is_some() {
            return Ok(());
        }
        self.intensity.iter().try_for_each(Intensity::check)?;
        self.polarization.iter().try_for_each(Polarization::check)?;
        let outlined = self.polarization.is_some_and(|p| p.follows != 0.0 || p.ordered != 0.0);
        if self.intensity.is_none() && (self.polarization.is_none() || outlined) {
            return Err(Error::invalid("it needs an intensity table or a template"));
        }
        let Some(Aligned { with, fraction }) = &self.aligned else { return Ok(()) };
        let polarized = |other: &Self| other.template.is_some() || other.polarization.is_some();
        if self.polarization.is_some() {
            return Err(Error::invalid("give `aligned` or `polarization`, not both"));
        }
        if !model.components.get(with).is_some_and(polarized) {
            return Err(Error::invalid(format!(
                "it is aligned with {with:?}, which is no polarized component; name another, or \
                 leave this one out too"
            )));
        }
        within("aligned.fraction", *fraction, 0.0, 1.0)
    }
}

impl Intensity {
    fn check(&self) -> Result<()> {
        within("pole", self.pole, 0.0, 1e12)?;
        within("thickness", self.thickness, 0.01, 90.0)?;
        within("clumping", self.clumping, 0.0, 3.0)?;
        within("clumping_ell", self.clumping_ell, 1.0, 1000.0)?;
        within("shared", self.shared, -1.0, 1.0)?;
        let clouds = self.clouds.iter().map(|cloud| (cloud.at, cloud.size, cloud.peak));
        let loops = self.loops.iter().map(|ring| (ring.at, [ring.radius, ring.width], ring.peak));
        clouds.chain(loops).try_for_each(|([longitude, latitude], sizes, peak)| {
            within("a longitude", longitude, -360.0, 360.0)?;
            within("a latitude", latitude, -90.0, 90.0)?;
            sizes.iter().try_for_each(|&size| within("a size", size, 0.01, 180.0))?;
            within("a peak", peak, 0.0, 1e12)
        })
    }
}

impl Polarization {
    fn check(&self) -> Result<()> {
        within("amplitude", self.amplitude, 0.0, 1e12)?;
        within("slope", self.slope, -6.0, 1.0)?;
        within("b_slope", self.b_slope.unwrap_or(self.slope), -6.0, 1.0)?;
        within("b_over_e", self.b_over_e, 0.0, 100.0)?;
        within("turnover", self.turnover, 2.0, 1000.0)?;
        within("follows", self.follows, 0.0, 2.0)?;
        within("modulation", self.modulation, 0.0, 3.0)?;
        within("ordered", self.ordered, -1.0, 1.0)
    }
}
