//! Whole maps through a patch network: cut, encode, run, decode and blend.

use ndarray::{Array2, Array3, Array4, ArrayView4, Axis, s};
use sky::channels::{Channel, Encoder, Encoding};
use sky::patch::{Cutter, Patch, Tiling};
use sky::{Map, Stokes, Unit, Weight, flat};

use super::{BandMap, Network};
use crate::card::{Geometry, InputBand, PatchLayout, Separation};
use crate::{Error, Model, Progress, Result};

/// A beam this much wider than the widest in training would blur the output beyond its label.
const WIDEST_BEAM: f64 = 1.05;

/// Where the channel axis is in the network's input and output: first as PyTorch has it, or last
/// as Keras has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Axes {
    channels_last: [bool; 2],
}

impl Axes {
    /// Refuses a patch model whose card does not describe its network.
    pub fn of(model: &Model, maps: &Separation) -> Result<Self> {
        let Geometry::Patch(PatchLayout { size, encoding, .. }) = maps.geometry else {
            return Ok(Self::default());
        };
        let refusal = |problem: String| {
            let problem = format!("{problem}; quantize the network with the right card");
            Error::file(model.path().unwrap_or("the model".as_ref()), problem)
        };
        let polarized = [&maps.stokes_in, &maps.stokes_out] == [&[Stokes::Q, Stokes::U]; 2];
        if !polarized
            || (maps.unit, maps.input_scale, maps.output_scale) != (Unit::UK_CMB, 1.0, 1.0)
        {
            return Err(refusal(
                "a patch model takes and gives Q and U in µK_CMB, unscaled".into(),
            ));
        }
        let last = |axes: Vec<usize>, channels: usize| {
            let first = [channels, size, size];
            if axes != first && axes != [size, size, channels] {
                return Err(refusal(format!(
                    "the card needs {first:?} where the network has {axes:?}"
                )));
            }
            Ok(axes != first)
        };
        let input = last(model.input_axes(), encoding.inputs(maps.bands.len()))?;
        Ok(Self { channels_last: [input, last(model.output_axes(), encoding.outputs())?] })
    }

    /// Runs `[run, channel, row, column]`, and returns Q and then U.
    fn run(self, network: &dyn Network, inputs: ArrayView4<f32>) -> Result<Vec<f32>> {
        let (runs, _, rows, columns) = inputs.dim();
        let inputs =
            if self.channels_last[0] { inputs.permuted_axes([0, 2, 3, 1]) } else { inputs };
        let mut outputs = vec![0.0; 2 * rows * columns];
        let inputs = inputs.as_standard_layout();
        network.run_samples(inputs.as_slice().expect("standard layout"), &mut outputs)?;
        if self.channels_last[1] && runs == 1 {
            let stokes = |first| outputs.iter().skip(first).step_by(2).copied();
            return Ok(stokes(0).chain(stokes(1)).collect());
        }
        Ok(outputs)
    }
}

/// One patch of every band.
#[derive(Clone, Debug)]
pub struct Cut {
    /// `[band, Q or U, row, column]`; NaN where unobserved.
    pub values: Array4<f32>,
    /// Their inverse variances, `[band, row, column]`; 0 where unobserved.
    pub weights: Array3<f32>,
}

/// A patch model, made ready for the beams and weights of one set of bands.
#[derive(Clone, Debug)]
pub struct PatchCleaner {
    encoder: Encoder,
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
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (_, maps) = super::network::separation(model)?;
        Self::with(&maps, layout, Axes::of(model, &maps)?, bands, progress)
    }

    fn with(
        maps: &Separation,
        layout: &PatchLayout,
        axes: Axes,
        bands: &[BandMap],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let encoder = encoder(maps, layout, bands, progress)?;
        let weight_of = |(band, given)| assumed_weight(band, given, layout.encoding, progress);
        let factors = maps.bands.iter().zip(bands).map(weight_of).collect::<Result<_>>()?;
        Ok(Self { encoder, factors, axes })
    }

    pub fn cut(&self, cutter: &Cutter, bands: &[BandMap]) -> Result<Cut> {
        let (rows, columns) = cutter.patch().grid().shape();
        let mut values = Array4::zeros((bands.len(), 2, rows, columns));
        let mut weights = Array3::zeros((bands.len(), rows, columns));
        for (at, (band, &factor)) in bands.iter().zip(&self.factors).enumerate() {
            let cut = cutter.polarization(&band.map)?;
            values.slice_mut(s![at, 0, .., ..]).assign(&cut.q);
            values.slice_mut(s![at, 1, .., ..]).assign(&cut.u);
            weights.index_axis_mut(Axis(0), at).assign(&(cut.weight * factor));
        }
        Ok(Cut { values, weights })
    }

    /// The target as `[Q or U, row, column]`.
    pub fn clean(&self, cut: &Cut, network: &dyn Network) -> Result<Array3<f32>> {
        let encoded = self.encoder.encode(cut.values.view(), cut.weights.view());
        Ok(encoded.decode(&self.axes.run(network, encoded.inputs.view())?))
    }
}

/// Q and U of the model's target wherever the bands have data. The bands are on one grid, in the
/// card's order, and a pixel that is missing in one is missing in all.
pub fn separate(
    maps: &Separation,
    layout: &PatchLayout,
    bands: &[BandMap],
    network: &dyn Network,
    axes: Axes,
    progress: &dyn Progress,
) -> Result<Map> {
    let tiling = Tiling::new(flat::Grid::square(layout.size, layout.pixel_arcmin))?;
    let sky = bands[0].map.grid();
    let first = bands[0].map.require(Stokes::Q)?;
    let observed: Vec<_> = first.iter().map(|value| value.is_finite()).collect();
    let cleaner = PatchCleaner::with(maps, layout, axes, bands, progress)?;

    let tile = |patch: &Patch| -> Result<Option<[Array2<f32>; 2]>> {
        let cutter = Cutter::within(patch, sky, layout.encoding.sampling(), |at| observed[at])?;
        if cutter.is_empty() {
            return Ok(None);
        }
        let decoded = cleaner.clean(&cleaner.cut(&cutter, bands)?, network)?;
        Ok(Some([0, 1].map(|stokes| decoded.index_axis(Axis(0), stokes).to_owned())))
    };
    let total = tiling.tiles().len();
    tiling.blend(sky, |at| observed[at], tile, |done| progress.step("patches", done, total))
}

/// The encoder for the beams that the bands have once they are cut.
fn encoder(
    maps: &Separation,
    layout: &PatchLayout,
    bands: &[BandMap],
    progress: &dyn Progress,
) -> Result<Encoder> {
    let (Some(ghz), Some(fwhm_arcmin)) = (maps.target.ghz, maps.target.beam_arcmin) else {
        return Err(Error::invalid("a patch model's card needs target.ghz and target.beam_arcmin"));
    };
    let nside = bands[0].map.nside();
    let source_arcmin = 60.0 * nside.pixel_size().to_degrees();
    let blur = layout.encoding.sampling().blur(layout.pixel_arcmin, source_arcmin);
    if blur > 0.5 * fwhm_arcmin {
        progress.note(&format!(
            "nside {nside} does not resolve a beam of {fwhm_arcmin}′, so the output is smoother \
             than that; a finer map is better"
        ));
    }
    if bands.iter().any(|band| band.beam_arcmin.is_none()) {
        progress.note("no beam is stated; taken as the bands' own (--beam 60 if smoothed to 1°)");
    }
    let channel = |(band, given): (&InputBand, &BandMap)| {
        let beam = given.beam_arcmin.unwrap_or(band.fwhm_arcmin);
        if beam > WIDEST_BEAM * fwhm_arcmin.max(band.fwhm_arcmin) {
            return Err(Error::invalid(format!(
                "band {} is smoothed to {beam}′, and the model cannot sharpen it to {fwhm_arcmin}′; \
                 give the map at its own beam",
                band.name
            )));
        }
        Ok(Channel { ghz: band.ghz, fwhm_arcmin: (beam * beam + blur * blur).sqrt() })
    };
    let channels = maps.bands.iter().zip(bands).map(channel).collect::<Result<Vec<_>>>()?;
    Ok(Encoder::new(layout.encoding, &channels, Channel { ghz, fwhm_arcmin }, layout.pixel_arcmin))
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
