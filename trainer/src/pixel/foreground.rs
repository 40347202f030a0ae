//! The foregrounds of one pixel: components, their spectra, and the skies that mix them.

use libm::{exp, log, sqrt};
use serde::{Deserialize, Serialize};
use sky::Band;
use sky::simulate::{Emission, Law, Parameter, Range, Stream};

use super::require;
use super::slopes::{SlopeRelations, from_slopes};

/// How a parameter is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Distribution {
    /// Evenly over a range.
    Uniform(Range),
    /// Evenly in the logarithm.
    Log(Range),
    /// A Gaussian of this mean and standard deviation.
    Normal([f64; 2]),
    /// The polarized amplitude of a Gaussian Q and U, each of this rms.
    Rayleigh(f64),
}

impl Distribution {
    /// One draw.
    pub fn draw(self, stream: &mut Stream) -> f64 {
        match self {
            Self::Uniform(range) => range.draw(stream),
            Self::Log(range) => range.draw_log(stream),
            Self::Normal([mean, deviation]) => mean + deviation * stream.normal(),
            Self::Rayleigh(rms) => rms * sqrt(-2.0 * log(1.0 - stream.uniform(0.0, 1.0))),
        }
    }

    pub(super) fn check(self, key: &str) -> Result<(), String> {
        let spread = |value: f64| value.is_finite() && value >= 0.0;
        let sound = match self {
            Self::Uniform(_) => true,
            Self::Log(range) => range.low > 0.0,
            Self::Normal([mean, deviation]) => mean.is_finite() && spread(deviation),
            Self::Rayleigh(rms) => spread(rms),
        };
        require(sound, format!("{key} needs a log range above 0, or a width that is not negative"))
    }
}

/// How a component's brightness changes from band to band: its spectral energy distribution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Sed {
    /// An emission law, written as the component's `ghz` and `law`. The amplitude is µK_RJ there.
    #[serde(skip)]
    Law {
        /// The reference frequency.
        ghz: f64,
        /// The law, with the distributions of its parameters.
        law: Emission,
    },
    /// µK_CMB in each band for an amplitude of 1.
    Bands(Vec<f64>),
    /// Slopes that all follow from the first. The amplitude is µK_CMB in the first band.
    Slopes(SlopeRelations),
}

impl Sed {
    /// The names of the parameters that [`Sed::draw`] gives.
    pub(super) fn parameters(&self) -> Vec<&'static str> {
        match self {
            Self::Law { law, .. } => law.parameters().into_iter().map(|(key, _)| key).collect(),
            Self::Bands(_) => Vec::new(),
            Self::Slopes(_) => vec!["slope"],
        }
    }

    /// µK_CMB in each band for an amplitude of 1, and the parameters that were drawn.
    pub(super) fn draw(&self, bands: &[Band], stream: &mut Stream) -> (Vec<f64>, Vec<f64>) {
        match self {
            Self::Law { ghz, law } => {
                let law = law.map(|parameter| parameter.draw(stream));
                let drawn = law.parameters().into_iter().map(|(_, &value)| value).collect();
                (bands.iter().map(|band| law.scale(band, *ghz)).collect(), drawn)
            }
            Self::Bands(values) => (values.clone(), Vec::new()),
            Self::Slopes(relations) => {
                let slopes = relations.draw(stream);
                (from_slopes(bands, &slopes), vec![slopes[0]])
            }
        }
    }

    fn check(&self) -> Result<(), String> {
        match self {
            Self::Law { ghz, law } => check_law(*ghz, law),
            Self::Bands(values) => {
                require(values.iter().all(|value| value.is_finite()), "bands must be finite")
            }
            Self::Slopes(relations) => relations.check(),
        }
    }

    /// Refuses a spectrum that was written for other bands.
    pub(super) fn check_bands(&self, bands: &[Band]) -> Result<(), String> {
        let written_for = match self {
            Self::Law { .. } => bands.len(),
            Self::Bands(values) => values.len(),
            Self::Slopes(relations) => relations.gain.len() + 2,
        };
        let problem =
            format!("is written for {written_for} bands, but the instrument has {}", bands.len());
        require(written_for == bands.len(), problem)
    }
}

fn check_law(ghz: f64, law: &Emission) -> Result<(), String> {
    let mut extremes = Vec::new();
    for (key, parameter) in law.parameters() {
        extremes.push(match *parameter {
            Parameter::Uniform(range) => range,
            Parameter::Gaussian { mean, scatter } => {
                Range::new(mean - 6.0 * scatter, mean + 6.0 * scatter)
            }
            Parameter::Map { .. } => {
                return Err(format!("{key} cannot be a map, since a spectrum has no place"));
            }
        });
    }
    let microwave = |ghz: f64| {
        require((0.1..=3000.0).contains(&ghz), "frequencies must be from 0.1 to 3000 GHz")
    };
    let mut extremes = extremes.into_iter();
    microwave(ghz).and(match law.map(|_| extremes.next().unwrap_or(Range::fixed(0.0))) {
        Law::Cmb | Law::Power { .. } => Ok(()),
        Law::Dust { kelvin, .. } => require(kelvin.low >= 1.0, "kelvin must be at least 1"),
        Law::Ame { peak_ghz } => microwave(peak_ghz.low).and(microwave(peak_ghz.high)),
    })
}

/// Adds Gaussian scatter of `rms` to each band-to-band slope of a spectrum; the first band stays.
pub(super) fn scatter_slopes(spectrum: &mut [f64], bands: &[Band], rms: f64, stream: &mut Stream) {
    let mut tilt = 0.0;
    for (value, pair) in spectrum[1..].iter_mut().zip(bands.windows(2)) {
        tilt += rms * stream.normal() * log(pair[1].ghz / pair[0].ghz);
        *value *= exp(tilt);
    }
}

/// One kind of emission. In polarization it has one angle, drawn evenly, at all frequencies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WrittenComponent")]
pub struct Component {
    /// What a target and the statistics call it.
    pub name: String,
    /// Its intensity or its polarized amplitude, in the spectrum's unit.
    pub amplitude: Distribution,
    /// How it changes with frequency.
    pub spectrum: Sed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenComponent {
    name: String,
    amplitude: Distribution,
    ghz: Option<f64>,
    law: Option<Emission>,
    spectrum: Option<Sed>,
}

impl TryFrom<WrittenComponent> for Component {
    type Error = String;

    fn try_from(written: WrittenComponent) -> Result<Self, String> {
        let WrittenComponent { name, amplitude, ghz, law, spectrum } = written;
        let spectrum = match (ghz, law, spectrum) {
            (Some(ghz), Some(law), None) => Sed::Law { ghz, law },
            (None, None, Some(spectrum)) => spectrum,
            _ => return Err(format!("component {name} needs `ghz` and `law`, or else `spectrum`")),
        };
        Ok(Self { name, amplitude, spectrum })
    }
}

/// A kind of pixel, such as the faint sky or the Galactic plane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sky {
    /// What the statistics call it.
    pub name: String,
    /// How often it is drawn, relative to the other skies.
    #[serde(default = "one")]
    pub share: f64,
    /// A factor on all its components, drawn evenly in the logarithm.
    #[serde(default = "unchanged")]
    pub brightness: Range,
    /// What shines in it.
    #[serde(rename = "component")]
    pub components: Vec<Component>,
}

const fn one() -> f64 {
    1.0
}

pub(super) const fn unchanged() -> Range {
    Range::fixed(1.0)
}

impl Sky {
    pub(super) fn check(&self) -> Result<(), String> {
        require(self.share.is_normal() && self.share > 0.0, "share must be positive")?;
        require(self.brightness.low > 0.0, "brightness must be positive")?;
        super::check_names(self.components.iter().map(|component| &component.name))?;
        self.components.iter().try_for_each(|Component { name, amplitude, spectrum }| {
            require(name != "cmb", "the name cmb is taken; set pixel.cmb instead")
                .and(amplitude.check("amplitude"))
                .and(spectrum.check())
                .map_err(|cause| format!("component {name}: {cause}"))
        })
    }
}
