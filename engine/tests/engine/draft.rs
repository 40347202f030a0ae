//! Models written by hand, in plain vectors, and a way to run them on every kernel.

use engine::format::*;
use engine::{Engine, Kernel, Model};

#[derive(Clone, Debug)]
pub enum DraftOp {
    Conv { window: Window, transposed: bool, weights: Vec<i16>, bias: Vec<i32>, shift: u8 },
    Add { weights: Vec<i16>, shift: u8 },
    Other(Op<'static>),
}

#[derive(Clone, Debug)]
pub struct DraftLayer {
    pub sources: Vec<u16>,
    pub shape: Shape,
    pub op: DraftOp,
    pub activation: Activation,
}

/// A network that owns its numbers. Scalings that are left empty become 1, offsets 0.
#[derive(Clone, Debug)]
pub struct Draft {
    pub input: Shape,
    pub layouts: [Layout; 2],
    pub mix: bool,
    pub exponent: bool,
    pub entry_scale: Vec<f32>,
    pub entry_offset: Vec<f32>,
    pub layers: Vec<DraftLayer>,
    pub exit_scale: Vec<f32>,
    pub exit_offset: Vec<f32>,
    pub bypass: Vec<f32>,
    pub test_pixels: Vec<f32>,
    pub test_digest: u64,
}

fn bytes<T: Copy, const N: usize>(values: &[T], to_bytes: fn(T) -> [u8; N]) -> Vec<u8> {
    values.iter().flat_map(|&value| to_bytes(value)).collect()
}

impl Draft {
    pub fn new(input: Shape) -> Self {
        Self {
            input,
            layouts: [Layout::ChannelsLast; 2],
            mix: false,
            exponent: false,
            entry_scale: vec![],
            entry_offset: vec![],
            layers: vec![],
            exit_scale: vec![],
            exit_offset: vec![],
            bypass: vec![],
            test_pixels: vec![],
            test_digest: 0,
        }
    }

    pub fn then(
        mut self,
        sources: &[u16],
        shape: Shape,
        op: DraftOp,
        activation: Activation,
    ) -> Self {
        self.layers.push(DraftLayer { sources: sources.to_vec(), shape, op, activation });
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        let floats = |values: &[f32], default: f32, count: u16| match values {
            [] => bytes(&vec![default; count.into()], f32::to_le_bytes),
            _ => bytes(values, f32::to_le_bytes),
        };
        let inputs = self.input.channels;
        let outputs = self.layers.last().map_or(0, |layer| layer.shape.channels);
        let ends = [
            floats(&self.entry_scale, 1.0, inputs),
            floats(&self.entry_offset, 0.0, inputs),
            floats(&self.exit_scale, 1.0, outputs),
            floats(&self.exit_offset, 0.0, outputs),
            floats(&self.bypass, 0.0, 0),
            floats(&self.test_pixels, 0.0, inputs),
        ];
        let [scale, offset, exit_scale, exit_offset, bypass, pixels] =
            ends.each_ref().map(|bytes| Numbers::new(bytes));
        let arrays: Vec<_> = (self.layers.iter())
            .map(|layer| match &layer.op {
                DraftOp::Conv { weights, bias, .. } => {
                    [bytes(weights, i16::to_le_bytes), bytes(bias, i32::to_le_bytes)]
                }
                DraftOp::Add { weights, .. } => [bytes(weights, i16::to_le_bytes), vec![]],
                DraftOp::Other(_) => [vec![], vec![]],
            })
            .collect();
        let layers = self.layers.iter().zip(&arrays).map(|(layer, [weights, bias])| {
            let (weights, bias) = (Numbers::new(weights), Numbers::new(bias));
            let op = match layer.op.clone() {
                DraftOp::Conv { window, transposed, shift, .. } => {
                    Op::Conv(Conv { window, transposed, weights, bias, shift })
                }
                DraftOp::Add { shift, .. } => Op::Add { weights, shift },
                DraftOp::Other(op) => op,
            };
            let sources = layer.sources.iter().copied().collect();
            Layer { sources, shape: layer.shape, op, activation: layer.activation }
        });
        let Self { input: shape, layouts: [layout, exit_layout], mix, exponent, .. } = *self;
        let network = Network {
            card: "",
            entry: Entry { shape, layout, mix, exponent, scale, offset },
            layers: layers.collect(),
            exit: Exit { layout: exit_layout, scale: exit_scale, offset: exit_offset, bypass },
            self_test: SelfTest { pixels, digest: self.test_digest },
        };
        network.encode().unwrap()
    }
}

/// Lends `job` an engine and an arena of exactly the stated size, both in dirty, unaligned memory.
pub fn with_engine<T>(file: &[u8], kernel: Kernel, job: impl FnOnce(&Engine, &mut [u8]) -> T) -> T {
    let dirty = |length: usize| (0..=length).map(|n| (n * 167 % 251) as u8).collect::<Vec<_>>();
    let model = Model::load(file).unwrap();
    let mut packed = dirty(Engine::packed_bytes(&model, kernel));
    let engine = Engine::new(model, kernel, &mut packed[1..]).unwrap();
    job(&engine, &mut dirty(engine.arena_bytes())[1..])
}

/// Room for the outputs of `input`.
pub fn room(engine: &Engine, input: &[f32]) -> Vec<f32> {
    vec![-1.0; input.len() / engine.model().input().values() * engine.model().output().values()]
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// The outputs and the missing count, on which every kernel must agree.
pub fn run(file: &[u8], input: &[f32]) -> (Vec<f32>, usize) {
    let mut results = Kernel::available().map(|kernel| {
        with_engine(file, kernel, |engine, arena| {
            let mut output = room(engine, input);
            let missing = engine.run(input, &mut output, arena).unwrap();
            (kernel, output, missing)
        })
    });
    let (_, expected, expected_missing) = results.next().unwrap();
    for (kernel, output, missing) in results {
        let differs = bits(&output).iter().zip(bits(&expected)).position(|(&a, b)| a != b);
        let found = differs.map(|index| (index, output[index], expected[index]));
        assert_eq!(
            (found, missing),
            (None, expected_missing),
            "{kernel} on {:?}",
            Model::load(file)
        );
    }
    (expected, expected_missing)
}
