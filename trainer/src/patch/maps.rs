//! Patches cut from the user's own simulated skies.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use ndarray::{Array3, Axis, stack};
use serde::{Deserialize, Serialize};
use sky::channels::{Channel, Encoded, Encoder};
use sky::observation::{Expected, Input, OpenOptions};
use sky::patch::{Centre, Cutter, Patch, Sampling};
use sky::simulate::Stream;
use sky::{Band, Error, Instrument, Map, Observation, Ordering, Stokes, flat};

use super::PatchRecipe;

/// A recipe's `[[patch.sky]]` table: the HEALPix files of one simulated sky.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SkyFiles {
    /// Each band's map, with its noise, by the band's name.
    pub bands: BTreeMap<String, PathBuf>,
    /// The synchrotron alone, at the target's frequency and beam.
    pub truth: PathBuf,
    /// Whether this sky chooses the best weights, and is kept out of training.
    #[serde(default)]
    pub validation: bool,
}

/// One sky in memory.
pub(super) struct Sky {
    bands: Vec<Map>,
    truth: Map,
    /// The pixels that the truth and some band both hold.
    observed: Vec<u32>,
    encoder: Encoder,
    grid: flat::Grid,
    sampling: Sampling,
}

impl Sky {
    /// Reads the files, whose paths `resolve` completes.
    pub fn read(
        files: &SkyFiles,
        resolve: impl Fn(&Path) -> PathBuf,
        recipe: &PatchRecipe,
        instrument: &Instrument,
    ) -> sky::Result<Self> {
        let path = resolve(&files.truth);
        let (truth, beam) = read(&path, recipe.target_ghz, None)?;
        if let Some(beam) =
            beam.filter(|beam| (beam / recipe.target_beam_arcmin - 1.0).abs() > 0.01)
        {
            let wanted = recipe.target_beam_arcmin;
            let problem = format!("has a beam of {beam}', not the {wanted}' of target_beam_arcmin");
            return Err(Error::file(&path, problem));
        }
        if let Some(name) = files.bands.keys().find(|name| instrument.band_index(name).is_none()) {
            return Err(Error::invalid(format!("patch.sky: the instrument has no band {name:?}")));
        }
        let encoding = recipe.network.encoding();
        let blur = encoding.sampling().blur_arcmin(recipe.pixel_arcmin, truth.nside());
        let (mut bands, mut channels) = (Vec::new(), Vec::new());
        for band in &instrument.bands {
            let named = files.bands.iter().find(|(name, _)| name.eq_ignore_ascii_case(&band.name));
            let missing = || Error::invalid(format!("patch.sky: give a map of band {}", band.name));
            let path = resolve(named.ok_or_else(missing)?.1);
            let (map, beam) = read(&path, band.ghz, Some((instrument, band)))?;
            if map.grid() != truth.grid() {
                return Err(Error::file(&path, "differs from the truth in nside or frame"));
            }
            let fwhm_arcmin = beam.unwrap_or(band.fwhm_arcmin);
            channels.push(Channel { ghz: band.ghz, fwhm_arcmin }.blurred(blur));
            bands.push(map);
        }
        let holds =
            |map: &Map, pixel: u32| map.planes().all(|(_, x)| x[pixel as usize].is_finite());
        let observed: Vec<u32> = (0..truth.grid().pixels() as u32)
            .filter(|&pixel| holds(&truth, pixel) && bands.iter().any(|map| holds(map, pixel)))
            .collect();
        if observed.is_empty() {
            return Err(Error::file(&path, "shares no observed pixel with its bands"));
        }
        let encoder = Encoder::new(encoding, &channels, recipe.target(), recipe.pixel_arcmin);
        let grid = flat::Grid::square(recipe.size, recipe.pixel_arcmin);
        let sky = Self { bands, truth, observed, encoder, grid, sampling: encoding.sampling() };
        // What can go wrong in a cut depends on the grids alone, so one cut vouches for all.
        sky.cut(&mut Stream::new(0, 0, "trial")).map_err(|error| error.in_file(&path))?;
        Ok(sky)
    }

    /// The patch around a random observed pixel, and its truth as `[Q or U, row, column]`.
    pub fn cut(&self, stream: &mut Stream) -> sky::Result<(Encoded, Array3<f32>)> {
        let pixel = self.observed[stream.uniform(0.0, self.observed.len() as f64) as usize];
        let patch = Patch::new(Centre::of_pixel(self.truth.grid(), pixel as usize), self.grid)?;
        let cut =
            Cutter::new(&patch, self.truth.grid(), self.sampling)?.bands(self.bands.iter())?;
        let mut encoded = self.encoder.encode(cut.values.view(), cut.weights.view());

        let truth = Cutter::new(&patch, self.truth.grid(), Sampling::Nearest)?;
        let truth = truth.polarization(&self.truth)?;
        encoded.coverage *= &truth.weight.mapv(|weight| f32::from(weight > 0.0));
        let truth = stack![Axis(0), truth.q, truth.u];
        Ok((encoded, truth.mapv(|value| if value.is_nan() { 0.0 } else { value })))
    }

    /// Feeds `hasher` with every value of Q and U.
    pub fn hash(&self, hasher: &mut impl Hasher) {
        for (_, values) in self.bands.iter().chain([&self.truth]).flat_map(Map::planes) {
            values.iter().for_each(|value| hasher.write(&value.to_le_bytes()));
        }
    }
}

/// Q and U in ring order, with the weights of its file or of the instrument, and the beam's width.
/// Without a band of the instrument, it is a component at `ghz`.
fn read(
    path: &Path,
    ghz: f64,
    band: Option<(&Instrument, &Band)>,
) -> sky::Result<(Map, Option<f64>)> {
    let expected = Expected {
        stokes: vec![Stokes::Q, Stokes::U],
        bands: Vec::from_iter(band.map(|(_, band)| band.into())),
        instrument: band.map(|(instrument, _)| instrument.clone()),
        smoothed_arcmin: None,
    };
    let name = band.map_or(format!("{ghz}GHz"), |(_, band)| band.name.clone());
    let input = Input { band: Some(name), ..Input::file(path) };
    let observation = Observation::open(&[input], &OpenOptions::default(), &expected)?;
    let observation = observation.in_ordering(Ordering::Ring)?;
    let map = if band.is_some() { observation.weighted_map(0)? } else { observation.map(0)? };
    Ok((map, observation.beam_width(0).ok()))
}
