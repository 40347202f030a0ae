//! A model as a separator, and whatever runs its network: the engine, the float reference or a board.

use ndarray::{ArrayView2, ArrayViewMut2};
use sky::observation::{Expected, ObservedBand};
use sky::{Instrument, Observation, Stokes};

use super::needlets::{self, Needlets};
use super::patches::PatchNetwork;
use super::pixels::PixelNetwork;
use super::{Beams, Fitted, Needs, Request, Separator};
use crate::card::{Geometry, Separation};
use crate::{Error, ErrorKind, Model, Progress, Result};

/// Runs a model's network. Any thread may call it. A sample with a NaN among its inputs, or one
/// that is out of range, must come out as NaN.
pub trait Runner: Sync {
    /// Runs whole samples that lie one after another, each in the model's layout.
    fn run_samples(&self, input: &[f32], output: &mut [f32]) -> Result<()>;

    /// Runs a per-pixel network with both ends as `[channel][pixel]`.
    fn run_planes(&self, pixels: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        let ragged = |_| Error::invalid("the planes differ in length");
        let (inputs, outputs) = (input.len() / pixels.max(1), output.len() / pixels.max(1));
        let planes = ArrayView2::from_shape((inputs, pixels), input).map_err(ragged)?;
        let mut rows = vec![0.0; output.len()];
        self.run_samples(&planes.t().iter().copied().collect::<Vec<_>>(), &mut rows)?;
        let rows = ArrayView2::from_shape((pixels, outputs), &rows).map_err(ragged)?;
        ArrayViewMut2::from_shape((outputs, pixels), output).map_err(ragged)?.assign(&rows.t());
        Ok(())
    }
}

impl Runner for Model {
    fn run_samples(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.run(input, output).map(drop)
    }

    fn run_planes(&self, _pixels: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        Model::run_planes(self, input, output).map(drop)
    }
}

/// How a model applies to maps, once its card is known to fit its network.
pub(super) fn separation(model: &Model) -> Result<Separation> {
    let named = |error: Error| error.in_file(model.path().unwrap_or("the model".as_ref()));
    let card = model.card().map_err(named)?;
    let maps = card.separation().map_err(named)?.clone();
    let (inputs, outputs) = (model.input().values(), model.output().values());
    let fits = match maps.geometry {
        Geometry::Pixel => {
            model.checked().is_per_pixel()
                && (inputs, outputs) == (maps.channels(), maps.stokes_out.len())
        }
        Geometry::Patch(_) => !model.checked().is_per_pixel(),
    };
    if !fits {
        return Err(named(Error::invalid(format!(
            "the card describes {} channels in and {} out, but the network has {inputs} values in \
             and {outputs} out; quantize it with the right card",
            maps.channels(),
            maps.stokes_out.len()
        ))));
    }
    Ok(maps)
}

impl Separator for Model {
    fn name(&self) -> String {
        self.card().map(|card| card.name).unwrap_or_default()
    }

    fn needs(&self) -> Result<Needs> {
        if self.card().is_ok_and(|card| card.needlets) {
            return Ok(needlets::needs());
        }
        let maps = separation(self)?;
        // A network that sets its output's beam was trained on the bands' own.
        let beams = match (&maps.geometry, maps.common_beam_arcmin, maps.target.beam_arcmin) {
            (Geometry::Patch(_), ..) | (Geometry::Pixel, None, Some(_)) => Beams::Own,
            (Geometry::Pixel, ..) => Beams::Common,
        };
        let expected = Expected {
            smoothed_arcmin: maps.common_beam_arcmin.or(maps.target.beam_arcmin),
            instrument: Instrument::built_in(&maps.instrument),
            stokes: maps.stokes_in,
            bands: maps.bands,
        };
        Ok(Needs { maps: expected, beams })
    }

    fn needs_zero_levels(&self) -> bool {
        separation(self)
            .is_ok_and(|maps| maps.stokes_in.contains(&Stokes::T) && maps.target.component == "cmb")
    }

    fn model(&self) -> Option<&Model> {
        Some(self)
    }

    fn fit<'n>(
        &self,
        observation: &Observation<'_>,
        request: &Request<'n>,
        progress: &dyn Progress,
    ) -> Result<Box<dyn Fitted + 'n>> {
        if self.card().is_ok_and(|card| card.needlets) {
            return Ok(Box::new(Needlets::learned(self, observation, request, progress)?));
        }
        let network = MapNetwork {
            model: self.on(self.kernel())?,
            runner: request.network,
            maps: separation(self)?,
        };
        let observation = network.inputs(observation)?;
        Ok(match network.maps.geometry.clone() {
            Geometry::Pixel => Box::new(PixelNetwork::new(network, &observation)?),
            Geometry::Patch(layout) => {
                Box::new(PatchNetwork::new(network, layout, &observation, request.trust, progress)?)
            }
        })
    }
}

/// A model with its card's account of the maps, and what runs it.
pub(super) struct MapNetwork<'n> {
    pub model: Model,
    runner: Option<&'n dyn Runner>,
    pub maps: Separation,
}

impl MapNetwork<'_> {
    pub fn runner(&self) -> &dyn Runner {
        self.runner.unwrap_or(&self.model)
    }

    pub fn inputs<'a>(&self, observation: &Observation<'a>) -> Result<Observation<'a>> {
        inputs(&self.maps, observation)
    }

    /// The output as the card describes it, with the filters of the bands.
    pub fn component(&self, observation: &Observation<'_>) -> ObservedBand {
        ObservedBand {
            ghz: self.maps.target.ghz,
            stokes: self.maps.stokes_out.clone(),
            ..ObservedBand::component(&self.maps.target.component, observation)
        }
    }
}

/// The bands and Stokes parameters that a model takes, in its order.
pub(super) fn inputs<'a>(
    maps: &Separation,
    observation: &Observation<'a>,
) -> Result<Observation<'a>> {
    let find = |name: &str| {
        let fits = |band: &ObservedBand| {
            band.name.eq_ignore_ascii_case(name)
                && maps.stokes_in.iter().all(|s| band.stokes.contains(s))
        };
        observation.bands().iter().position(fits).ok_or_else(|| {
            let stokes: Vec<_> = maps.stokes_in.iter().map(Stokes::to_string).collect();
            ErrorKind::Mismatch
                .error(format!("the model needs band {name} in {}", stokes.join(", ")))
        })
    };
    let bands = maps.bands.iter().map(|band| find(&band.name)).collect::<Result<Vec<_>, _>>()?;
    Ok(observation.select(&bands, &maps.stokes_in))
}
