//! Assembles a `.sieve` file, and runs one.

use engine::format::{
    self, Border, Entry, Exit, Layer, MAX_DILATED, MAX_DIVISOR, MAX_KERNEL, MAX_LAYERS, MAX_STRIDE,
    Network, Numbers, Passes, SelfTest, Version,
};
use engine::{Engine, Kernel, Model};
use ndarray::{Array1, Array2, ArrayView4, Axis};
use rayon::prelude::*;

use super::QuantizeError;
use super::integers::Integers;
use super::program::{Program, Stage, StageOp};
use crate::graph::{Graph, GraphError, Grid, Layout, PadMode, Shape, Window};

/// A prime, so that the pattern repeats along neither rows nor columns.
const PATCH_TEST_PIXELS: usize = 61;
const PERCEPTRON_TEST_PIXELS: usize = 8;

/// What a file holds beside its weights.
pub(super) struct Frame<'a> {
    pub graph: &'a Graph,
    pub card: &'a str,
    /// The self-test's `[pixel][channel]`, as bytes.
    test_pixels: Vec<u8>,
    /// For a stream, what each layer adds to its length, as bytes.
    extra: Vec<u8>,
}

/// Refuses a program whose sizes the format cannot hold.
pub(super) fn check_limits(program: &Program) -> Result<(), QuantizeError> {
    if program.stages.len() > MAX_LAYERS {
        return Err(QuantizeError::Layers(program.stages.len()));
    }
    let sides = |shape: Shape| {
        ("longest axis", shape.channels.max(shape.height).max(shape.width), u16::MAX.into())
    };
    let named = program
        .stages
        .iter()
        .map(|stage| (&*stage.name, [vec![sides(stage.shape)], sizes(stage)].concat()));
    for (node, sizes) in named.chain([("input", vec![sides(program.input)])]) {
        if let Some((what, size, limit)) =
            sizes.into_iter().find(|&(_, size, limit)| size > limit as usize)
        {
            let cause = format!("its {what} is {size}; the limit is {limit}");
            return Err(GraphError { node: node.to_owned(), cause }.into());
        }
    }
    Ok(())
}

/// The sizes of a stage's operator that have a limit, with their names and limits.
fn sizes(stage: &Stage) -> Vec<(&'static str, usize, u32)> {
    let of_window = |window: Window, transposed: bool| {
        let axis = |a: usize| {
            let lone = window.output[a] == 1 && !transposed;
            [
                ("kernel", window.kernel[a], if lone { u16::MAX } else { MAX_KERNEL }.into()),
                ("stride", if lone { 1 } else { window.stride[a] }, MAX_STRIDE.into()),
                ("padding", window.pad_before[a], u16::MAX.into()),
                (
                    "dilated span",
                    if window.dilation[a] > 1 { window.span(a) - 1 } else { 0 },
                    MAX_DILATED,
                ),
            ]
        };
        [axis(0), axis(1)].concat()
    };
    match stage.op {
        StageOp::Filter(ref filter) => of_window(filter.window, filter.transposed),
        StageOp::MaxPool(window) | StageOp::AveragePool(window) => of_window(window, false),
        StageOp::Pad(pad) => {
            pad.before.map(|n| ("padding", n.unsigned_abs(), i16::MAX as u32)).into()
        }
        StageOp::Resize(resize) => resize
            .grids
            .map(|grid| ("ratio of sizes", grid.step.max(grid.divisor) as usize, MAX_DIVISOR))
            .into(),
        StageOp::Multiply | StageOp::Upsample(_) | StageOp::DepthToSpace(_) => Vec::new(),
    }
}

impl<'a> Frame<'a> {
    /// The self-test takes its pixels from `samples`.
    pub fn new(
        graph: &'a Graph,
        card: &'a str,
        program: &Program,
        samples: ArrayView4<f32>,
    ) -> Self {
        let (count, channels, height, width) = samples.dim();
        let (wanted, pixels) = match height * width {
            1 => (PERCEPTRON_TEST_PIXELS.min(count), count),
            pixels => (PATCH_TEST_PIXELS.min(pixels), pixels),
        };
        let chosen = (0..wanted).map(|k| k * pixels / wanted);
        let places = chosen.flat_map(|at| {
            (0..channels).map(move |c| [at / (height * width), c, at / width % height, at % width])
        });
        let extra = program.stages.iter().filter(|_| graph.is_stream()).map(|stage| {
            stage.op.float().rate(program.shape(stage.sources[0]).width, stage.shape.width).extra
                as i32
        });
        Self {
            graph,
            card,
            test_pixels: places.flat_map(|at| samples[at].to_le_bytes()).collect(),
            extra: extra.flat_map(i32::to_le_bytes).collect(),
        }
    }

    /// The file, whose self-test expects `digest`. It has an exponent if it has `passes`.
    pub fn encode(
        &self,
        program: &Program,
        integers: &Integers,
        passes: Option<Passes>,
        digest: u64,
    ) -> Result<Vec<u8>, QuantizeError> {
        let (scale, offset) = entry(program, &integers.steps[0]);
        // The engine's softmax takes logits to base 2.
        let base = if program.softmax { std::f64::consts::LOG2_E } else { 1.0 };
        let exit_scale = &program.scale * &integers.steps[program.stages.len()] * base;
        let floats = |values: &mut dyn Iterator<Item = f64>| -> Vec<u8> {
            values.flat_map(|value| (value as f32).to_le_bytes()).collect()
        };
        let bounds = program.clip.iter().flatten().flatten();
        let [scale, offset, clip, exit_scale, exit_offset, bypass] = [
            floats(&mut scale.into_iter()),
            floats(&mut offset.into_iter()),
            floats(&mut bounds.map(|bound| bound.clamp(f32::MIN.into(), f32::MAX.into()))),
            floats(&mut exit_scale.into_iter()),
            floats(&mut program.offset.iter().map(|offset| offset * base)),
            floats(&mut program.bypass.iter().flatten().map(|factor| factor * base)),
        ];
        let layers = program.stages.iter().zip(&integers.layers).map(|(stage, rounded)| {
            let (op, activation) = rounded.borrowed();
            let sources = stage.sources.iter().map(|&source| source as u16).collect();
            Layer { sources, shape: shape(stage.shape), op, activation }
        });
        let network = Network {
            version: Version::Two,
            card: self.card,
            entry: Entry {
                shape: shape(program.input),
                layout: layout(self.graph.input_layout, program.input),
                mix: program.mix.is_some(),
                exponent: passes.is_some(),
                scale: Numbers::new(&scale),
                offset: Numbers::new(&offset),
                clip: Numbers::new(&clip),
                passes: passes.unwrap_or_default(),
            },
            layers: layers.collect(),
            exit: Exit {
                layout: layout(self.graph.output_layout, self.graph.output_shape()),
                scale: Numbers::new(&exit_scale),
                offset: Numbers::new(&exit_offset),
                bypass: Numbers::new(&bypass),
                softmax: program.softmax,
            },
            self_test: SelfTest { pixels: Numbers::new(&self.test_pixels), digest },
            extra: Numbers::new(&self.extra),
        };
        network.encode().map_err(refused)
    }
}

/// The same model with another card.
pub fn with_card(model: &[u8], card: &str) -> Result<Vec<u8>, QuantizeError> {
    Network { card, ..Network::decode(model).map_err(refused)? }.encode().map_err(refused)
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

pub(super) fn window(window: Window, transposed: bool) -> format::Window {
    // A lone window takes no step, however large that is.
    let stride =
        [0, 1].map(|a| if window.output[a] == 1 && !transposed { 1 } else { window.stride[a] });
    let dilation = [0, 1].map(|a| if window.kernel[a] == 1 { 1 } else { window.dilation[a] });
    let [kernel, stride, pad, dilation] =
        [window.kernel, stride, window.pad_before, dilation].map(pair);
    format::Window { kernel, stride, pad, dilation }
}

pub(super) fn grid(Grid { step, start, divisor }: Grid) -> format::Grid {
    format::Grid { step: step as u32, start: start as i32, divisor: divisor as u32 }
}

pub(super) fn border(mode: PadMode) -> Border {
    match mode {
        PadMode::Zeros => Border::Zero,
        PadMode::Reflect => Border::Reflect,
        PadMode::Edge => Border::Edge,
        PadMode::Wrap => Border::Wrap,
    }
}

pub(super) fn pair(sizes: [usize; 2]) -> [u16; 2] {
    sizes.map(|size| size as u16)
}

fn shape(shape: Shape) -> format::Shape {
    let [height, width] = pair(shape.size());
    format::Shape { height, width, channels: shape.channels as u16 }
}

fn layout(layout: Layout, shape: Shape) -> format::Layout {
    match layout {
        Layout::ChannelsLast => format::Layout::ChannelsLast,
        Layout::Vector if shape.size() == [1, 1] => format::Layout::ChannelsLast,
        Layout::Vector | Layout::ChannelsFirst => format::Layout::ChannelsFirst,
    }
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
