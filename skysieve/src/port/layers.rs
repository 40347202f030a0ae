//! Every 16-bit tensor of a run on the reference kernel.

use std::path::Path;

use engine::arithmetic::MARK;
use engine::format::{Layout, Version};
use engine::{Engine, Kernel, Series};
use ndarray::{Array3, Array4, ArrayView1, ArrayViewD, Axis};

use super::folder::Folder;
use super::weights;
use crate::{Error, Model, Result, arrays};

/// The inputs of a stream that are traced at once.
const BLOCK: usize = 4096;

/// What the reference kernel made on its way through a batch.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The first pass, over every sample, and any later ones over the bright patches.
    pub passes: Vec<Pass>,
    /// For each sample, whether an output is withheld.
    pub withheld: Vec<bool>,
}

/// One pass over some samples.
#[derive(Clone, Debug, Default)]
pub struct Pass {
    /// Their numbers in the batch.
    pub samples: Vec<u64>,
    /// The exponent of each.
    pub exponents: Vec<u8>,
    /// The quantized input, then each layer's output, as `[sample, row, column, channel]`. Values
    /// are zero where they are withheld.
    pub tensors: Vec<Array4<i16>>,
    /// For each tensor, the withheld places as `[sample, row, column]`.
    pub withheld: Vec<Array3<bool>>,
}

/// Runs `input`, which is as for [`arrays::run`], and keeps every tensor.
pub fn trace(model: &Model, input: ArrayViewD<'_, f32>) -> Result<Trace> {
    let outputs: usize = arrays::output_shape(model, input.shape())?.iter().product();
    let (samples, input) = (input.shape()[0], input.as_standard_layout());
    let (input, mut output) = (input.as_slice().unwrap_or_default(), vec![0.0; outputs]);
    let network = model.checked().network();
    let blank =
        || Recording { pass: Pass::default(), values: vec![vec![]; network.layers.len() + 1] };
    let mut passes = vec![blank()];
    if model.checked().is_stream() {
        trace_streams(model, samples, input, &mut output, &mut passes[0])?;
    } else {
        model.trace(input, &mut output, &mut |tensor| {
            passes.resize_with(passes.len().max(tensor.pass + 1), blank);
            let recording = &mut passes[tensor.pass];
            if tensor.index == 0 {
                recording.begin(tensor.sample, tensor.exponent);
            }
            // Version 1 withholds a sample as a whole.
            let whole = network.version == Version::One && !tensor.in_range;
            let values = tensor.values.iter().map(|&value| if whole { MARK } else { value });
            recording.values[tensor.index].extend(values);
        })?;
    }
    let size = outputs.checked_div(samples).unwrap_or(0);
    let is_withheld = |sample: usize| output[sample * size..][..size].iter().any(|y| y.is_nan());
    Ok(Trace {
        withheld: (0..samples).map(is_withheld).collect(),
        passes: passes.into_iter().map(|recording| recording.finish(model)).collect(),
    })
}

fn trace_streams(
    model: &Model,
    samples: usize,
    input: &[f32],
    output: &mut [f32],
    recording: &mut Recording,
) -> Result<()> {
    let refusal = |error: engine::RunError| Error::invalid(error.to_string());
    let engine =
        Engine::new(model.checked().clone(), Kernel::Reference, &mut []).map_err(refusal)?;
    let (stream, network) = (engine.timestream(BLOCK).map_err(refusal)?, model.checked().network());
    let (mut state, mut arena) = (vec![0; stream.state_bytes()], vec![0; stream.arena_bytes()]);
    let [inputs, outputs] =
        [model.input(), model.output()].map(|shape| usize::from(shape.channels));
    let [from, to] = [input.len(), output.len()].map(|values| values / samples.max(1));
    for sample in 0..samples {
        recording.begin(sample, 0);
        let (values, steps) = (input[sample * from..][..from].into(), from / inputs);
        let signal = match network.entry.layout {
            Layout::ChannelsFirst => Series::planes(values, steps, steps),
            Layout::ChannelsLast => Series::interleaved(values, steps, inputs),
        };
        let mut watch = |tensor: usize, steps: &[i16]| {
            let shape = network.tensor(tensor);
            let places = steps.chunks(shape.paired_channels());
            recording.values[tensor]
                .extend(places.flat_map(|place| &place[..shape.channels.into()]));
        };
        stream.start(&mut state).map_err(refusal)?;
        let mut rest = &mut output[sample * to..][..to];
        for input in [Some(signal), None] {
            let steps = rest.len() / outputs;
            let room = Series::interleaved(&mut *rest, steps, outputs);
            let flow = stream.trace(&mut state, input, room, &mut arena, &mut watch);
            rest = &mut rest[flow.map_err(refusal)?.given * outputs..];
        }
    }
    Ok(())
}

/// A pass whose tensors are still flat, with the engine's marks in them.
struct Recording {
    pass: Pass,
    values: Vec<Vec<i16>>,
}

impl Recording {
    fn begin(&mut self, sample: usize, exponent: u32) {
        self.pass.samples.push(sample as u64);
        self.pass.exponents.push(exponent as u8);
    }

    fn finish(mut self, model: &Model) -> Pass {
        let samples = self.pass.samples.len();
        for (index, values) in self.values.into_iter().enumerate() {
            let shape = model.checked().network().tensor(index);
            let [height, width, channels] =
                [shape.height, shape.width, shape.channels].map(usize::from);
            let width = values.len().checked_div(samples * height * channels).unwrap_or(width);
            let tensor = Array4::from_shape_vec((samples, height, width, channels), values);
            let mut tensor = tensor.expect("every sample's tensor has one shape");
            self.pass.withheld.push(tensor.map_axis(Axis(3), |place| place[0] == MARK));
            let withheld = tensor.lanes_mut(Axis(3)).into_iter().filter(|place| place[0] == MARK);
            withheld.for_each(|mut place| place.fill(0));
            self.pass.tensors.push(tensor);
        }
        self.pass
    }
}

impl Trace {
    /// The XXH64 of each tensor of the first pass as little-endian bytes, in hexadecimal.
    pub fn digests(&self) -> Vec<String> {
        let digest = |tensor: &Array4<i16>| {
            let bytes: Vec<_> = tensor.iter().flat_map(|value| value.to_le_bytes()).collect();
            format!("{:016x}", twox_hash::XxHash64::oneshot(0, &bytes))
        };
        self.passes.iter().take(1).flat_map(|pass| &pass.tensors).map(digest).collect()
    }

    /// Writes it to `folder` as NumPy files, with the numbers and a description of the `model` that
    /// made it. None of the `inputs` is replaced.
    pub fn write(&self, model: &Model, folder: &Path, inputs: &[&Path]) -> Result<()> {
        let mut folder = Folder::new(folder, "layers.txt", inputs)?;
        folder.array("withheld.npy", ArrayView1::from(&self.withheld))?;
        for (number, pass) in self.passes.iter().enumerate() {
            let prefix = if number == 0 { String::new() } else { format!("pass-{number}/") };
            pass.write(&mut folder, &prefix)?;
        }
        weights::write(model.checked().network(), &mut folder)?;
        folder.commit()
    }
}

impl Pass {
    fn write(&self, folder: &mut Folder, prefix: &str) -> Result<()> {
        folder.array(&format!("{prefix}samples.npy"), ArrayView1::from(&self.samples))?;
        folder.array(&format!("{prefix}exponents.npy"), ArrayView1::from(&self.exponents))?;
        for (index, (tensor, withheld)) in self.tensors.iter().zip(&self.withheld).enumerate() {
            // Earlier releases wrote these, and no list.
            let name = format!("{prefix}layer-{index:02}.npy");
            folder.claim(&name);
            folder.array(&name, tensor.view())?;
            folder.array(&format!("{prefix}withheld-{index:02}.npy"), withheld.view())?;
        }
        Ok(())
    }
}
