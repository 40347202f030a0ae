//! Assembles a `.sieve` file, and runs one.

use engine::format::{
    self, Conv, Entry, Exit, Layer, MAX_KERNEL, MAX_LAYERS, MAX_STRIDE, Network, Numbers, SelfTest,
    Window,
};
use engine::{Engine, Kernel, Model};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::QuantizeError;
use super::integers::{Integers, Rounded};
use super::program::{Program, Stage, StageOp};
use crate::graph::{Graph, GraphError, Layout, Shape};

/// What a file holds beside its weights.
pub(super) struct Frame<'a> {
    pub graph: &'a Graph,
    pub card: &'a str,
    /// `[pixel][channel]`.
    pub test_pixels: Vec<f32>,
}

/// Refuses a program whose sizes the format cannot hold.
pub(super) fn check_limits(program: &Program) -> Result<(), QuantizeError> {
    if program.stages.len() > MAX_LAYERS {
        return Err(QuantizeError::Layers(program.stages.len()));
    }
    let fits = |node: &str, what: &str, sizes: &[usize], limit: u16| match sizes
        .iter()
        .find(|&&size| size > limit.into())
    {
        Some(size) => Err(GraphError {
            node: node.to_owned(),
            cause: format!("its {what} is {size}; the limit is {limit}"),
        }),
        None => Ok(()),
    };
    let sides = |shape: Shape| [shape.channels, shape.height, shape.width];
    fits("input", "longest axis", &sides(program.input), u16::MAX)?;
    for stage in &program.stages {
        let [kernel, stride, pad] = window(stage);
        fits(&stage.name, "longest axis", &sides(stage.shape), u16::MAX)?;
        fits(&stage.name, "kernel", &kernel, MAX_KERNEL)?;
        fits(&stage.name, "stride", &stride, MAX_STRIDE)?;
        fits(&stage.name, "padding", &pad, u16::MAX)?;
    }
    Ok(())
}

impl Frame<'_> {
    /// The file, whose self-test expects `digest`.
    pub fn encode(
        &self,
        program: &Program,
        integers: &Integers,
        exponent: bool,
        digest: u64,
    ) -> Result<Vec<u8>, QuantizeError> {
        let (scale, offset) = entry(program, &integers.steps[0]);
        let exit_scale = &program.scale * &integers.steps[program.stages.len()];
        let floats = |values: &mut dyn Iterator<Item = &f64>| -> Vec<u8> {
            values.flat_map(|&value| (value as f32).to_le_bytes()).collect()
        };
        let [scale, offset, exit_scale, exit_offset, bypass] = [
            floats(&mut scale.iter()),
            floats(&mut offset.iter()),
            floats(&mut exit_scale.iter()),
            floats(&mut program.offset.iter()),
            floats(&mut program.bypass.iter().flatten()),
        ];
        let pixels: Vec<u8> =
            self.test_pixels.iter().flat_map(|value| value.to_le_bytes()).collect();
        let numbers: Vec<_> = integers.stages.iter().map(bytes).collect();
        let layers = program.stages.iter().zip(&integers.stages).zip(&numbers);
        let network = Network {
            version: format::Version::One,
            extra: Numbers::default(),
            card: self.card,
            entry: Entry {
                shape: shape(program.input),
                layout: layout(self.graph.input_layout, program.input),
                mix: program.mix.is_some(),
                exponent,
                scale: Numbers::new(&scale),
                offset: Numbers::new(&offset),
                ..Entry::default()
            },
            layers: layers
                .map(|((stage, rounded), numbers)| layer(stage, rounded, numbers))
                .collect(),
            exit: Exit {
                layout: layout(self.graph.output_layout, self.graph.output_shape()),
                scale: Numbers::new(&exit_scale),
                offset: Numbers::new(&exit_offset),
                bypass: Numbers::new(&bypass),
                softmax: false,
            },
            self_test: SelfTest { pixels: Numbers::new(&pixels), digest },
        };
        network.encode().map_err(refused)
    }
}

fn entry(program: &Program, steps: &Array1<f64>) -> (Array2<f64>, Array1<f64>) {
    // The offset cancels the centre under the scale as it is stored.
    let stored = |scale: f64| f64::from(scale as f32);
    let steps = steps.view().insert_axis(Axis(1));
    match &program.mix {
        Some(mix) => {
            let scale = (mix / &steps).mapv(stored);
            let offset = -scale.dot(&program.centre);
            (scale, offset)
        }
        None => {
            let scale = steps.recip().mapv(stored);
            let offset = -(&scale.column(0) * &program.centre);
            (scale, offset)
        }
    }
}

/// A stage's weights and biases.
fn bytes(rounded: &Rounded) -> [Vec<u8>; 2] {
    let (weights, bias): (&[i16], &[i32]) = match rounded {
        Rounded::Conv { weights, bias, .. } => (weights, bias),
        Rounded::Add { weights, .. } => (weights, &[]),
        Rounded::Unweighted => (&[], &[]),
    };
    [
        weights.iter().flat_map(|w| w.to_le_bytes()).collect(),
        bias.iter().flat_map(|b| b.to_le_bytes()).collect(),
    ]
}

fn layer<'a>(stage: &Stage, rounded: &Rounded, [weights, bias]: &'a [Vec<u8>; 2]) -> Layer<'a> {
    let [kernel, stride, pad] = window(stage).map(pair);
    let (window, weights) =
        (Window { kernel, stride, pad, dilation: [1, 1] }, Numbers::new(weights));
    let op = match (&stage.op, rounded) {
        (StageOp::MaxPool { .. }, _) => format::Op::MaxPool(window),
        (&StageOp::Upsample(factor), _) => format::Op::Upsample(pair(factor)),
        (StageOp::Filter(filter), &Rounded::Conv { shift, .. }) => format::Op::Conv(Conv {
            window,
            transposed: filter.transposed,
            weights,
            bias: Numbers::new(bias),
            shift,
            groups: 1,
        }),
        (_, &Rounded::Add { shift, .. }) => format::Op::Add { weights, shift },
        (_, Rounded::Unweighted) => format::Op::Identity,
    };
    let sources = stage.sources.iter().map(|&source| source as u16).collect();
    Layer { sources, shape: shape(stage.shape), op, activation: stage.activation }
}

/// Kernel, stride and padding.
fn window(stage: &Stage) -> [[usize; 2]; 3] {
    match &stage.op {
        StageOp::Filter(filter) => [filter.kernel(), filter.stride, filter.pad],
        &StageOp::MaxPool { kernel, stride } => [kernel, stride, [0, 0]],
        StageOp::Upsample(_) => [[1, 1], [1, 1], [0, 0]],
    }
}

fn pair(sizes: [usize; 2]) -> [u16; 2] {
    sizes.map(|size| size as u16)
}

fn shape(shape: Shape) -> format::Shape {
    let [height, width] = pair(shape.size());
    format::Shape { height, width, channels: shape.channels as u16 }
}

fn layout(layout: Layout, shape: Shape) -> format::Layout {
    let last =
        layout == Layout::ChannelsLast || (layout == Layout::Vector && shape.size() == [1, 1]);
    if last { format::Layout::ChannelsLast } else { format::Layout::ChannelsFirst }
}

/// The engine's outputs for whole samples.
pub(super) fn run(file: &[u8], inputs: &[f32]) -> Result<Vec<f32>, QuantizeError> {
    with_engine(file, |engine| {
        let (from, to) = (engine.model().input().values(), engine.model().output().values());
        let samples = inputs.len() / from;
        let share = samples.div_ceil(rayon::current_num_threads()).max(1);
        let mut outputs = vec![0.0; samples * to];
        let shares = inputs.par_chunks(share * from).zip(outputs.par_chunks_mut(share * to));
        shares.try_for_each(|(input, output)| {
            engine.run(input, output, &mut vec![0; engine.arena_bytes()]).map(drop)
        })?;
        Ok(outputs)
    })
}

/// The digest that the file's self-test gives.
pub(super) fn test_digest(file: &[u8]) -> Result<u64, QuantizeError> {
    with_engine(file, |engine| {
        let [mut input, mut output] = [engine.model().input(), engine.model().output()]
            .map(|shape| vec![0.0; shape.values()]);
        engine.test_digest(&mut input, &mut output, &mut vec![0; engine.arena_bytes()])
    })
}

fn with_engine<T>(
    file: &[u8],
    work: impl FnOnce(&Engine) -> Result<T, engine::RunError>,
) -> Result<T, QuantizeError> {
    let model = Model::load(file).map_err(refused)?;
    let mut packed = vec![0; Engine::packed_bytes(&model, Kernel::fastest())];
    work(&Engine::new(model, Kernel::fastest(), &mut packed).map_err(refused)?).map_err(refused)
}

fn refused(error: impl ToString) -> QuantizeError {
    QuantizeError::Engine(error.to_string())
}
