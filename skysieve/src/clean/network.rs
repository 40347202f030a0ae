//! Whatever runs a model's network: the engine, the float reference or a board.

use ndarray::{ArrayView2, ArrayViewMut2};

use crate::card::{Geometry, Separation};
use crate::{Error, Model, Result};

/// Runs a model's network. Any thread may call it. A sample with a NaN among its inputs, or one
/// that is out of range, must come out as NaN.
pub trait Network: Sync {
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

impl Network for Model {
    fn run_samples(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.run(input, output).map(drop)
    }

    fn run_planes(&self, _pixels: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        Model::run_planes(self, input, output).map(drop)
    }
}

/// A model's name and how it applies to maps, once its card is known to fit its network.
pub(super) fn separation(model: &Model) -> Result<(String, Separation)> {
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
    Ok((card.name, maps))
}
