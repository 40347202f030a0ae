//! Whole maps through a patch network: cut, encode, run, decode and blend.

mod axes;
mod noise;

use ndarray::{Array2, Array3, Axis};
use sky::channels::{Channel, Encoder, Encoding};
pub use sky::patch::Cut;
use sky::patch::{Cutter, Patch, Sampling, Tiling};
use sky::{Map, Nside, Stokes, Weight, flat};

pub use self::axes::Axes;
use super::{BandMap, Network};
use crate::card::{InputBand, PatchLayout, Separation};
use crate::{Error, Model, Progress, Result};

/// A beam this much wider than the widest in training would blur the output beyond its label.
const WIDEST_BEAM: f64 = 1.05;

/// A patch model, made ready for the beams and weights of one set of bands.
#[derive(Clone, Debug)]
pub struct PatchCleaner {
    encoder: Encoder,
    /// Each band's FWHM in arcminutes, as stated or as its noise shows.
    pub beams: Vec<f64>,
    /// For each band, the factor on a cut's weights.
    factors: Vec<f32>,
    axes: Axes,
}

impl PatchCleaner {
    /// For a model with this `layout`, and bands in its card's order.
    pub fn new(
        model: &Model,
        layout: &PatchLayout,
        bands: &[BandMap],
        trust: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (_, maps) = super::network::separation(model)?;
        Self::with(&maps, layout, Axes::of(model, &maps)?, bands, trust, progress)
    }

    /// Unless `trust` is set, the noise in the maps corrects weights that are far off, and reveals
    /// a smoothing that nothing states.
    pub(super) fn with(
        maps: &Separation,
        layout: &PatchLayout,
        axes: Axes,
        bands: &[BandMap],
        trust: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let nside = bands[0].map.nside();
        let target = output(maps, layout, nside)?;
        let sampling = layout.encoding.sampling();
        let pairs = || maps.bands.iter().zip(bands);
        let beams = |least: f64| -> Vec<f64> {
            let beam = |(band, given): (&InputBand, &BandMap)| {
                given.beam_arcmin.unwrap_or(band.fwhm_arcmin.max(least))
            };
            pairs().map(beam).collect()
        };
        let weight_of = |(band, given)| assumed_weight(band, given, layout.encoding, progress);
        let mut cleaner = Self {
            encoder: encoder(maps, layout, nside, sampling, &beams(0.0))?,
            beams: beams(0.0),
            factors: pairs().map(weight_of).collect::<Result<_>>()?,
            axes,
        };
        if let Some(usual) = maps.target.beam_arcmin.filter(|&usual| usual != target.fwhm_arcmin) {
            let beam = target.fwhm_arcmin;
            progress
                .note(&format!("nside {nside} widens the output's beam from {usual}′ to {beam}′"));
        }

        let measured = if trust { None } else { noise::measure(&cleaner, maps, layout, bands)? };
        if bands.iter().any(|band| band.beam_arcmin.is_none()) {
            let fits = |least| measured.as_ref().is_none_or(|noise| noise.allows(&beams(least)));
            let beam = target.fwhm_arcmin;
            if fits(0.0) {
                progress.note("no beam is stated; taken as the bands' own");
            } else if fits(beam) {
                progress
                    .note(&format!("no beam is stated, and the noise is smooth; taken as {beam}′"));
                cleaner.beams = beams(beam);
                cleaner.encoder = encoder(maps, layout, nside, sampling, &cleaner.beams)?;
            } else {
                return Err(Error::invalid(format!(
                    "the maps' noise is smoothed beyond {beam}′, and the model cannot sharpen \
                     them; give the maps at their own beams, or pass --trust-inputs"
                )));
            }
        }
        if let Some(excess) = measured.and_then(|noise| noise.untrained_excess()) {
            progress.note(&format!(
                "the bands' differences show {:.3} times the noise that was stated or assumed; the \
                 weights are scaled to match",
                excess.sqrt()
            ));
            cleaner.factors.iter_mut().for_each(|factor| *factor /= excess);
        }
        Ok(cleaner)
    }

    /// One patch of every band, with the weights that the network is to see.
    pub fn cut(&self, cutter: &Cutter, bands: &[BandMap]) -> Result<Cut> {
        let mut cut = cutter.bands(bands.iter().map(|band| &band.map))?;
        for (mut weights, &factor) in cut.weights.outer_iter_mut().zip(&self.factors) {
            weights *= factor;
        }
        Ok(cut)
    }

    /// The target as `[Q or U, row, column]`.
    pub fn clean(&self, cut: &Cut, network: &dyn Network) -> Result<Array3<f32>> {
        let encoded = self.encoder.encode(cut.values.view(), cut.weights.view());
        Ok(encoded.decode(&self.axes.run(network, encoded.inputs.view())?))
    }

    /// Q and U of the target wherever the bands have data. The bands are on one grid, and a pixel
    /// that is missing in one is missing in all.
    pub(super) fn separate(
        mut self,
        maps: &Separation,
        layout: &PatchLayout,
        bands: &[BandMap],
        network: &dyn Network,
        progress: &dyn Progress,
    ) -> Result<Map> {
        let tiling = Tiling::new(flat::Grid::square(layout.size, layout.pixel_arcmin))?;
        let sky = bands[0].map.grid();
        let sampling = best_sampling(maps, layout, sky.nside(), &self.beams)?;
        self.encoder = encoder(maps, layout, sky.nside(), sampling, &self.beams)?;
        let first = bands[0].map.require(Stokes::Q)?;
        let observed: Vec<_> = first.iter().map(|value| value.is_finite()).collect();
        let tile = |patch: &Patch| -> Result<Option<[Array2<f32>; 2]>> {
            let cutter = Cutter::within(patch, sky, sampling, |at| observed[at])?;
            if cutter.is_empty() {
                return Ok(None);
            }
            let decoded = self.clean(&self.cut(&cutter, bands)?, network)?;
            Ok(Some([0, 1].map(|stokes| decoded.index_axis(Axis(0), stokes).to_owned())))
        };
        let total = tiling.tiles().len();
        tiling.blend(sky, |at| observed[at], tile, |done| progress.step("patches", done, total))
    }
}

/// The output's frequency and beam: the model's, widened where `nside` cannot resolve that beam.
pub fn output(maps: &Separation, layout: &PatchLayout, nside: Nside) -> Result<Channel> {
    let (Some(ghz), Some(fwhm_arcmin)) = (maps.target.ghz, maps.target.beam_arcmin) else {
        return Err(Error::invalid("a patch model's card needs target.ghz and target.beam_arcmin"));
    };
    let target = Channel { ghz, fwhm_arcmin };
    let blur = layout.encoding.sampling().blur_arcmin(layout.pixel_arcmin, nside);
    if blur <= 0.5 * fwhm_arcmin {
        return Ok(target);
    }
    Ok(Channel { ghz, fwhm_arcmin: target.blurred(blur).fwhm_arcmin.round() })
}

/// Bands that must be smoothed anyway have less noise if the cut does a part of that.
fn best_sampling(
    maps: &Separation,
    layout: &PatchLayout,
    nside: Nside,
    beams: &[f64],
) -> Result<Sampling> {
    let target = output(maps, layout, nside)?.fwhm_arcmin;
    let blur = Sampling::Linear.blur_arcmin(layout.pixel_arcmin, nside);
    let has_room = beams.iter().all(|&beam| libm::hypot(beam, blur) <= target);
    Ok(match layout.encoding.sampling() {
        Sampling::Average if has_room => Sampling::Linear,
        usual => usual,
    })
}

/// The encoder for maps with these `beams`, once they are cut.
fn encoder(
    maps: &Separation,
    layout: &PatchLayout,
    nside: Nside,
    sampling: Sampling,
    beams: &[f64],
) -> Result<Encoder> {
    let target = output(maps, layout, nside)?;
    let blur = sampling.blur_arcmin(layout.pixel_arcmin, nside);
    let trained = maps.target.beam_arcmin.unwrap_or(target.fwhm_arcmin);
    let channel = |(band, &beam): (&InputBand, &f64)| {
        if beam > WIDEST_BEAM * trained.max(band.fwhm_arcmin) {
            return Err(Error::invalid(format!(
                "band {} is smoothed to {beam}′, and the model cannot sharpen it to {trained}′; \
                 give the map at its own beam",
                band.name
            )));
        }
        Ok(Channel { ghz: band.ghz, fwhm_arcmin: beam }.blurred(blur))
    };
    let channels = maps.bands.iter().zip(beams).map(channel).collect::<Result<Vec<_>>>()?;
    Ok(Encoder::new(layout.encoding, &channels, target, layout.pixel_arcmin))
}

/// The factor on a cut's weights: 1, or for a map without weights those of the instrument's noise.
fn assumed_weight(
    band: &InputBand,
    given: &BandMap,
    encoding: Encoding,
    progress: &dyn Progress,
) -> Result<f32> {
    let weighted = given.map.weight(Weight::QQ).and(given.map.weight(Weight::UU)).is_some();
    if weighted || encoding == Encoding::MinMax {
        return Ok(1.0);
    }
    let name = &band.name;
    let level = band.noise_uk_arcmin.filter(|&level| level > 0.0).ok_or_else(|| {
        Error::invalid(format!("band {name} has no weights; give a map with WEI_Q and WEI_U"))
    })?;
    let noise = level / (60.0 * given.map.nside().pixel_size().to_degrees());
    progress.note(&format!(
        "band {name} has no weights; its noise is taken as the survey's, {noise:.0} µK in a pixel \
         before any smoothing"
    ));
    Ok((1.0 / (noise * noise)) as f32)
}
