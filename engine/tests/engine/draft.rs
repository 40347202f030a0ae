//! Models written by hand, and a way to run them on every kernel.

use engine::format::*;
use engine::{Engine, Kernel, Model};

// A network borrows its arrays, and these programs are short-lived.
fn leak<T: Copy, const N: usize>(values: &[T], to_bytes: fn(T) -> [u8; N]) -> &'static [u8] {
    values.iter().flat_map(|&value| to_bytes(value)).collect::<Vec<_>>().leak()
}

pub fn floats(values: &[f32]) -> Numbers<'static, f32> {
    Numbers::new(leak(values, f32::to_le_bytes))
}

pub fn halves(values: &[i16]) -> Numbers<'static, i16> {
    Numbers::new(leak(values, i16::to_le_bytes))
}

pub fn words(values: &[i32]) -> Numbers<'static, i32> {
    Numbers::new(leak(values, i32::to_le_bytes))
}

pub fn shape(height: u16, width: u16, channels: u16) -> Shape {
    Shape { height, width, channels }
}

pub fn window(kernel: [u16; 2], stride: [u16; 2], pad: [u16; 2]) -> Window {
    Window { kernel, stride, pad, dilation: [1, 1] }
}

/// A plain convolution.
pub fn conv(window: Window, weights: &[i16], bias: &[i32], shift: u8) -> Conv<'static> {
    let (weights, bias) = (halves(weights), words(bias));
    Conv { window, transposed: false, weights, bias, shift, groups: 1 }
}

/// The outputs that an operator makes for every so many columns of its source.
pub fn rate(op: &Op) -> [i64; 2] {
    match (op, op.window()) {
        (_, Some((window, true))) => [window.stride[1].into(), 1],
        (_, Some((window, false))) => [1, window.stride[1].into()],
        (&(Op::Upsample([_, across]) | Op::DepthToSpace([_, across])), _) => [across.into(), 1],
        (Op::Resize { grids: [_, grid], .. }, _) => [grid.divisor.into(), grid.step.into()],
        _ => [1, 1],
    }
}

/// A network in the making. Scalings that are left empty become 1, offsets 0.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub version: Version,
    pub card: &'static str,
    pub entry: Entry<'static>,
    pub layers: Vec<Layer<'static>>,
    pub exit: Exit<'static>,
    pub self_test: SelfTest<'static>,
    /// One for each layer of a stream.
    pub extra: Vec<i32>,
}

impl Draft {
    pub fn new(shape: Shape) -> Self {
        Self { entry: Entry { shape, ..Entry::default() }, ..Self::default() }
    }

    /// The network in a file.
    pub fn of(file: &[u8]) -> Self {
        let network = Network::decode(file.to_vec().leak()).unwrap();
        let Network { version, card, entry, layers, exit, self_test, extra } = network;
        let (layers, extra) = (layers.to_vec(), extra.iter().collect());
        Self { version, card, entry, layers, exit, self_test, extra }
    }

    pub fn then(
        mut self,
        sources: &[u16],
        shape: Shape,
        op: Op<'static>,
        activation: Activation<'static>,
    ) -> Self {
        self.layers.push(Layer {
            sources: sources.iter().copied().collect(),
            shape,
            op,
            activation,
        });
        self
    }

    pub fn tensor(&self, index: u16) -> Shape {
        match usize::from(index).checked_sub(1) {
            Some(layer) => self.layers[layer].shape,
            None if self.entry.mix => self.entry.tensor(),
            None => self.entry.shape,
        }
    }

    /// This stream with another nominal length, at which the reference runs it as one patch. `None`
    /// if it then has no output.
    pub fn with_length(&self, steps: u16) -> Option<Self> {
        let mut draft = Self { layers: vec![], extra: vec![], ..self.clone() };
        draft.entry.shape.width = steps;
        let mut numbers = vec![0];
        for (layer, &extra) in self.layers.iter().zip(&self.extra) {
            let mut sources: Vec<u16> =
                layer.sources.iter().map(|&n| numbers[usize::from(n)]).collect();
            let shortest = sources.iter().map(|&source| draft.tensor(source).width).min()?;
            for source in &mut sources {
                let (whole, crop) =
                    (draft.tensor(*source), Op::Pad { before: [0, 0], border: Border::Zero });
                if whole.width > shortest {
                    draft.extra.push(i32::from(shortest) - i32::from(whole.width));
                    // A clip of the whole range lets every value pass, those of tanh too.
                    let all = Activation::Clip { low: -32766, high: 32766 };
                    draft = draft.then(&[*source], Shape { width: shortest, ..whole }, crop, all);
                    *source = draft.layers.len() as u16;
                }
            }
            let [up, down] = rate(&layer.op);
            let width =
                u16::try_from((i64::from(shortest) * up + i64::from(extra)).max(0) / down).unwrap();
            if shortest == 0 || width == 0 {
                return None;
            }
            draft = draft.then(
                &sources,
                Shape { width, ..layer.shape },
                layer.op.clone(),
                layer.activation,
            );
            draft.extra.push(extra);
            numbers.push(draft.layers.len() as u16);
        }
        Some(draft)
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { version, card, mut entry, layers, mut exit, mut self_test, extra } =
            self.clone();
        let inputs = entry.shape.channels;
        let outputs = layers.last().map_or(0, |layer| layer.shape.channels);
        for (array, default, count) in [
            (&mut entry.scale, 1.0, inputs),
            (&mut entry.offset, 0.0, inputs),
            (&mut exit.scale, 1.0, outputs),
            (&mut exit.offset, 0.0, outputs),
            (&mut self_test.pixels, 0.0, inputs),
        ] {
            if array.is_empty() {
                *array = floats(&vec![default; count.into()]);
            }
        }
        let (layers, extra) = (layers.into_iter().collect(), words(&extra));
        Network { version, card, entry, layers, exit, self_test, extra }.encode().unwrap()
    }

    /// The file, with the digest that its self-test gives.
    pub fn sealed(mut self) -> Vec<u8> {
        self.self_test.digest = with_engine(&self.encode(), Kernel::fastest(), |engine, arena| {
            let sizes = [engine.model().input(), engine.model().output()];
            let [mut input, mut output] = sizes.map(|shape| vec![0.0; shape.values()]);
            engine.test_digest(&mut input, &mut output, arena).unwrap()
        });
        self.encode()
    }
}

/// This many bytes of no pattern, after one that leaves them unaligned.
pub fn dirty(length: usize) -> Vec<u8> {
    (0..=length).map(|n| (n * 167 % 251) as u8).collect()
}

/// Lends `job` an engine and an arena of exactly the stated size, both in dirty, unaligned memory.
pub fn with_engine<T>(file: &[u8], kernel: Kernel, job: impl FnOnce(&Engine, &mut [u8]) -> T) -> T {
    let model = Model::load(file).unwrap();
    let mut packed = dirty(Engine::packed_bytes(&model, kernel));
    let engine = Engine::new(model, kernel, &mut packed[1..]).unwrap();
    assert_eq!(engine.kernel(), kernel);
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
