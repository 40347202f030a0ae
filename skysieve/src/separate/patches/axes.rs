//! The order of a patch network's axes.

use ndarray::ArrayView4;
use sky::{Stokes, Unit};

use crate::card::{Geometry, PatchLayout, Separation};
use crate::separate::Runner;
use crate::{Error, Model, Result};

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
    pub(super) fn run(self, network: &dyn Runner, inputs: ArrayView4<f32>) -> Result<Vec<f32>> {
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
