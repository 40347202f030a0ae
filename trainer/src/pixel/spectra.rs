//! Simulated spectra: steps 1 to 4 and 6 of Nørgaard-Nielsen (2012), section 5.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use libm::sincos;
use ndarray::Array2;
use rayon::prelude::*;
use sky::Observation;
use sky::observation::{Expected, Input, OpenOptions};
use sky::simulate::Stream;
use sky::{Band, Error, Instrument, Map, Ordering};

use super::foreground::{Sky, scatter_slopes};
use super::noise::NoiseModel;
use super::{PixelRecipe, Signal, Target};
use crate::recipe::{Kind, Recipe};

/// One of three sets of spectra that share no random numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    /// What the weights are fitted to.
    Training,
    /// What picks the best weights.
    Validation,
    /// What measures the finished network.
    Test,
}

/// Spectra and their truth, one in each row, in µK_CMB.
#[derive(Clone, Debug, PartialEq)]
pub struct Spectra {
    /// What the bands measure: each band's T, or its Q and U together.
    pub inputs: Array2<f32>,
    /// What the network should give.
    pub targets: Array2<f32>,
    /// What was drawn for each spectrum.
    pub draws: Vec<Draw>,
}

/// The parameters of one spectrum.
#[derive(Clone, Debug, PartialEq)]
pub struct Draw {
    /// Its place in the recipe's list of skies.
    pub sky: usize,
    /// The values of that sky's [`Simulator::parameters`].
    pub parameters: Vec<f32>,
}

/// Draws a recipe's spectra. Spectrum number k of a set and a seed is always the same.
#[derive(Clone, Debug)]
pub struct Simulator {
    recipe: PixelRecipe,
    bands: Vec<Band>,
    noise: NoiseModel,
    /// The component and band of the target, unless that is the CMB.
    foreground_target: Option<(String, usize)>,
    seed: u64,
}

impl Simulator {
    /// The simulator of a per-pixel recipe, with the instrument and noise maps that it names.
    pub fn from_recipe(recipe: &Recipe) -> sky::Result<Self> {
        let Kind::Pixel(pixel) = &recipe.kind else {
            return Err(Error::invalid(format!("{} is not a per-pixel recipe", recipe.name)));
        };
        let instrument = recipe.load_instrument()?;
        let mut maps = BTreeMap::new();
        for (name, path) in &pixel.noise.maps {
            let index = band_index(&instrument, name, "noise.maps")?;
            let band = &instrument.bands[index];
            let expected = Expected {
                stokes: pixel.signal.stokes().to_vec(),
                bands: vec![band.into()],
                ..Expected::instrument(&instrument)
            };
            // Only the weights are used, so the values may be anything.
            let options = OpenOptions { keep_zeros: true, ..OpenOptions::default() };
            let input =
                Input { band: Some(band.name.clone()), ..Input::file(recipe.resolve(path)) };
            let observation =
                Observation::open(&[input], &options, &expected)?.in_ordering(Ordering::Ring)?;
            let stated = observation.has_weights(0);
            maps.insert(
                index,
                if stated { observation.weighted_map(0)? } else { observation.map(0)? },
            );
        }
        Self::new(pixel, &instrument, &maps.into_values().collect::<Vec<_>>(), recipe.seed)
    }

    /// Checks the recipe against the instrument. `weights` is empty, for the instrument's stated
    /// noise, or has a map with weights for each band.
    pub fn new(
        recipe: &PixelRecipe,
        instrument: &Instrument,
        weights: &[Map],
        seed: u64,
    ) -> sky::Result<Self> {
        recipe.check().map_err(Error::invalid)?;
        let bands = instrument.bands.clone();
        if !(2..=super::MAX_BANDS).contains(&bands.len()) {
            return Err(Error::invalid(format!(
                "a per-pixel network separates 2 to {} bands, but the instrument has {}",
                super::MAX_BANDS,
                bands.len()
            )));
        }
        let unpolarized = bands.iter().find(|band| !band.noise.is_polarized());
        if let Some(Band { name, .. }) = unpolarized.filter(|_| recipe.signal != Signal::Intensity)
        {
            return Err(Error::invalid(format!(
                "band {name:?} has no polarization; list the others in the recipe's `bands`"
            )));
        }
        for component in recipe.skies.iter().flat_map(|sky| &sky.components) {
            let named = |cause| Error::invalid(format!("component {} {cause}", component.name));
            component.spectrum.check_bands(&bands).map_err(named)?;
        }
        let foreground_target = match &recipe.target {
            Target { band: None, .. } => None,
            Target { component, band: Some(band) } => {
                Some((component.clone(), band_index(instrument, band, "target.band")?))
            }
        };
        let noise =
            NoiseModel::new(&recipe.noise, &bands, recipe.signal, recipe.beam_arcmin, weights)?;
        Ok(Self { recipe: recipe.clone(), bands, noise, foreground_target, seed })
    }

    /// The recipe that it follows.
    pub fn recipe(&self) -> &PixelRecipe {
        &self.recipe
    }

    /// The seed of its spectra.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The band in which the target is given, unless the target is the CMB.
    pub fn target_band(&self) -> Option<&Band> {
        self.foreground_target.as_ref().map(|&(_, band)| &self.bands[band])
    }

    /// The names of what is drawn for a spectrum of this sky, such as `dust_q` and `dust_index`.
    pub fn parameters(&self, sky: &Sky) -> Vec<String> {
        let stokes = self.recipe.signal.stokes().iter().map(|s| s.to_string().to_lowercase());
        let mut names: Vec<_> = stokes.clone().map(|stokes| format!("cmb_{stokes}")).collect();
        for component in &sky.components {
            let shape = component.spectrum.parameters().into_iter().map(String::from);
            names.extend(stokes.clone().chain(shape).map(|p| format!("{}_{p}", component.name)));
        }
        names
    }

    /// As many spectra of `set` as the recipe asks for.
    ///
    /// `slope_scatter` is the rms of Gaussian noise added to every band-to-band slope of every
    /// component. It changes nothing else, so spectra with and without it can be compared.
    pub fn simulate(&self, set: Set, slope_scatter: f64) -> sky::Result<Spectra> {
        let PixelRecipe { spectra, training, .. } = &self.recipe;
        let (count, purpose) = match set {
            Set::Training => (spectra.training, "training spectra"),
            Set::Validation => (training.validation as usize, "validation spectra"),
            Set::Test => (spectra.test, "test spectra"),
        };
        let outputs = self.recipe.signal.stokes().len();
        let channels = outputs * self.bands.len();
        let (mut inputs, mut targets) = (vec![0.0; count * channels], vec![0.0; count * outputs]);
        let streams = Stream::new(self.seed, 0, purpose);
        let draws = (inputs.par_chunks_mut(channels).zip(targets.par_chunks_mut(outputs)))
            .enumerate()
            .map(|(k, (input, target))| {
                self.spectrum(streams.part(k as u64), slope_scatter, input, target)
            })
            .collect();
        if !inputs.iter().all(|value| value.abs() < MAX_UK) {
            return Err(Error::invalid(format!(
                "a simulated spectrum exceeds {MAX_UK:e} µK; check the amplitudes, indices and slopes"
            )));
        }
        let rows = |width, values| {
            Array2::from_shape_vec((count, width), values).expect("allocated with this shape")
        };
        Ok(Spectra { inputs: rows(channels, inputs), targets: rows(outputs, targets), draws })
    }

    /// Adds one spectrum to `input` and `target`, which start as zeros.
    fn spectrum(
        &self,
        mut stream: Stream,
        slope_scatter: f64,
        input: &mut [f32],
        target: &mut [f32],
    ) -> Draw {
        let outputs = target.len();
        let sky = self.pick_sky(&mut stream);
        let mut scatter = stream.named("scatter");
        let mut parameters = Vec::new();

        let cmb = self.orient(self.recipe.cmb.draw(&mut stream), &mut stream);
        parameters.extend(&cmb[..outputs]);
        if self.foreground_target.is_none() {
            add(target, cmb, 1.0);
        }
        for (band, noise) in input.chunks_mut(outputs).zip(self.noise.draw(&mut stream)) {
            add(band, noise, 1.0);
            add(band, cmb, 1.0);
        }

        let Sky { brightness, components, .. } = &self.recipe.skies[sky];
        let brightness = brightness.draw_log(&mut stream);
        for component in components {
            let amplitude = brightness * component.amplitude.draw(&mut stream);
            let stokes = self.orient(amplitude, &mut stream);
            let (mut spectrum, shape) = component.spectrum.draw(&self.bands, &mut stream);
            if slope_scatter != 0.0 {
                scatter_slopes(&mut spectrum, &self.bands, slope_scatter, &mut scatter);
            }
            for (band, &response) in input.chunks_mut(outputs).zip(&spectrum) {
                add(band, stokes, response);
            }
            if let Some((name, band)) = &self.foreground_target
                && *name == component.name
            {
                add(target, stokes, spectrum[*band]);
            }
            parameters.extend(stokes[..outputs].iter().chain(&shape));
        }
        Draw { sky, parameters: parameters.into_iter().map(|value: f64| value as f32).collect() }
    }

    fn pick_sky(&self, stream: &mut Stream) -> usize {
        let skies = &self.recipe.skies;
        let mut left = stream.uniform(0.0, skies.iter().map(|sky| sky.share).sum());
        let reached = |sky: &Sky| {
            left -= sky.share;
            left < 0.0
        };
        skies.iter().position(reached).unwrap_or(skies.len() - 1)
    }

    /// An amplitude as T, or as Q and U at a random angle.
    fn orient(&self, amplitude: f64, stream: &mut Stream) -> [f64; 2] {
        let (sin, cos) = match self.recipe.signal {
            Signal::Intensity => (0.0, 1.0),
            Signal::Polarization => sincos(stream.uniform(0.0, TAU)),
        };
        [amplitude * cos, amplitude * sin]
    }
}

/// Far above any sky, and low enough that squares stay finite in `f32`.
const MAX_UK: f32 = 1e12;

fn add(values: &mut [f32], stokes: [f64; 2], factor: f64) {
    for (value, stokes) in values.iter_mut().zip(stokes) {
        *value += (stokes * factor) as f32;
    }
}

/// The place of a band that the recipe names under `key`.
fn band_index(instrument: &Instrument, name: &str, key: &str) -> sky::Result<usize> {
    instrument.require_band(name).map_err(|error| Error::invalid(format!("{key}: {error}")))
}
