//! A model file, its checksum made right. Whatever loads must give the same bits on every kernel.
#![no_main]

use engine::format::{Activation, Entry, Exit, Layer, Network, Numbers, Op, Shape, TABLE_SEGMENTS};
use engine::{Digest, Engine, Kernel, Model, RunError, Stream, Threads};

/// The most values, and a sixteenth of the most multiply-adds, in a sample that is run.
const WORK: usize = 1 << 13;
/// Room for the arrays of a mended model.
const POOL_BYTES: usize = 1 << 15;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = bytes.to_vec();
    let Some((body, checksum)) = file.split_last_chunk_mut() else { return };
    *checksum = const { crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC) }.checksum(body).to_le_bytes();
    if let Ok(model) = Model::load(&file) {
        return compare(&model, bytes.len());
    }
    let mut pool = vec![0; POOL_BYTES];
    if let Some(file) = Network::decode(&file).ok().and_then(|net| mended(net, Pool(&mut pool)))
        && let Ok(model) = Model::load(&file)
    {
        compare(&model, bytes.len());
    }
});

struct Pool<'a>(&'a mut [u8]);

impl<'a> Pool<'a> {
    /// `pattern`, repeated or cut to this many bytes.
    fn filled(&mut self, pattern: &[u8], bytes: usize) -> Option<&'a mut [u8]> {
        let array = self.0.split_off_mut(..bytes)?;
        for part in array.chunks_mut(pattern.len().max(1)).filter(|_| !pattern.is_empty()) {
            part.copy_from_slice(&pattern[..part.len()]);
        }
        Some(array)
    }

    fn resize(&mut self, floats: &mut Numbers<'a, f32>, count: usize) -> Option<()> {
        *floats = Numbers::new(self.filled(floats.bytes(), 4 * count)?);
        Some(())
    }
}

/// A changed size leaves some array too long or too short. This makes them agree again, so that
/// new shapes reach the kernels.
fn mended<'a>(mut network: Network<'a>, mut pool: Pool<'a>) -> Option<Vec<u8>> {
    let Entry { shape, mix, scale, offset, clip, .. } = &mut network.entry;
    let inputs = usize::from(shape.channels);
    pool.resize(scale, if *mix { offset.len() * inputs } else { inputs })?;
    pool.resize(offset, if *mix { offset.len() } else { inputs })?;
    pool.resize(clip, if clip.is_empty() { 0 } else { 2 * inputs })?;
    pool.resize(&mut network.self_test.pixels, 7 * inputs)?;
    if !network.extra.is_empty() {
        network.extra = Numbers::new(pool.filled(network.extra.bytes(), 4 * network.layers.len())?);
    }
    for index in 0..network.layers.len() {
        let mut layer = network.layers[index].clone();
        layer.sources.iter_mut().for_each(|source| *source %= index as u16 + 1);
        layer.shape = mended_shape(&network, index, &layer)?;
        mend_arrays(&network, &mut layer, &mut pool)?;
        network.layers[index] = layer;
    }
    let outputs = usize::from(network.tensor(network.layers.len()).channels);
    let Exit { scale, offset, bypass, .. } = &mut network.exit;
    pool.resize(scale, outputs)?;
    pool.resize(offset, outputs)?;
    pool.resize(bypass, if bypass.is_empty() { 0 } else { outputs * inputs })?;
    network.encode().ok()
}

fn mended_shape(network: &Network, index: usize, layer: &Layer) -> Option<Shape> {
    let source = network.source(layer);
    let same_channels = Shape { channels: source.channels, ..layer.shape };
    let blocks = |[down, across]: [u16; 2], channels| {
        let height = source.height.checked_mul(down)?;
        Some(Shape { height, width: source.width.checked_mul(across)?, channels })
    };
    // With the steps that it makes along a stream for every so many of its source.
    let (shape, [up, down]) = match layer.op {
        Op::Add { .. } | Op::Multiply { .. } | Op::Identity => return Some(source),
        Op::Upsample(factors) => return blocks(factors, source.channels),
        Op::DepthToSpace(factors @ [down, across]) => {
            return blocks(factors, source.channels.checked_div(down)?.checked_div(across)?);
        }
        Op::Pad { .. } => (same_channels, [1, 1]),
        Op::Resize { grids: [_, grid], .. } => (same_channels, [grid.divisor, grid.step]),
        Op::Conv(_) | Op::Depthwise(_) | Op::MaxPool(_) | Op::AveragePool { .. } => {
            let (window, transposed) = layer.op.window()?;
            let stride = window.stride[1].into();
            let shape = if matches!(layer.op, Op::Conv(_)) { layer.shape } else { same_channels };
            (shape, if transposed { [stride, 1] } else { [1, stride] })
        }
    };
    if network.extra.is_empty() {
        return Some(shape);
    }
    let steps = i64::from(source.width) * i64::from(up) + i64::from(network.extra.at(index));
    Some(Shape { width: steps.checked_div(down.into())?.try_into().ok()?, ..shape })
}

fn mend_arrays<'a>(network: &Network, layer: &mut Layer<'a>, pool: &mut Pool<'a>) -> Option<()> {
    let (channels, tap) = (usize::from(layer.shape.channels), network.tap_length(layer));
    let sources = layer.sources.iter().map(|&source| network.tensor(source.into()));
    // This many taps of this length, with a zero after each odd source.
    let mut weights = |pattern: Numbers<i16>, taps: usize, length: usize| {
        let (weights, mut end) = (pool.filled(pattern.bytes(), taps.checked_mul(2 * length)?)?, 0);
        for shape in sources.clone() {
            end += shape.paired_channels();
            if shape.channels % 2 == 1 && end <= length {
                weights.chunks_mut(2 * length).for_each(|tap| tap[2 * end - 2..][..2].fill(0));
            }
        }
        Some(Numbers::new(&*weights))
    };
    match &mut layer.op {
        Op::Conv(conv) => {
            let length = tap.checked_div(conv.groups.into())?;
            conv.weights = weights(conv.weights, channels * conv.window.taps(), length)?;
            conv.bias = Numbers::new(pool.filled(conv.bias.bytes(), 4 * channels)?);
        }
        Op::Depthwise(filter) => {
            filter.weights = weights(filter.weights, filter.window.taps(), tap)?;
            filter.bias = Numbers::new(pool.filled(filter.bias.bytes(), 4 * channels)?);
        }
        Op::Add { weights, .. } => {
            *weights = Numbers::new(pool.filled(weights.bytes(), 4 * channels)?)
        }
        Op::Multiply { .. }
        | Op::Identity
        | Op::MaxPool(_)
        | Op::AveragePool { .. }
        | Op::Upsample(_)
        | Op::DepthToSpace(_)
        | Op::Pad { .. }
        | Op::Resize { .. } => {}
    }
    let (array, count) = match &mut layer.activation {
        Activation::Prelu(slopes) => (slopes, channels),
        Activation::Table(table) => (&mut table.coefficients, 4 * TABLE_SEGMENTS),
        Activation::Linear
        | Activation::LeakyRelu(_)
        | Activation::Tanh
        | Activation::Clip { .. } => {
            return Some(());
        }
    };
    *array = Numbers::new(pool.filled(array.bytes(), 2 * count)?);
    Some(())
}

/// Has a patch shared out as among three threads.
struct InTurn;

impl Threads for InTurn {
    fn count(&self) -> usize {
        3
    }

    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        second();
        first();
    }
}

fn is_small(network: &Network) -> bool {
    let values = (0..=network.layers.len()).map(|tensor| network.tensor(tensor).values());
    let pooled = |layer: &Layer| layer.op.window().map_or(0, |(window, _)| window.taps() as u64);
    let work = |layer| network.products(layer).max(pooled(layer) * layer.shape.values() as u64);
    values.sum::<usize>() <= WORK
        && network.layers.iter().map(work).sum::<u64>() <= 16 * WORK as u64
}

/// The digest of a signal of another length, which each kernel takes in pieces of another size.
fn in_pieces(engine: &Engine, input: &[f32], choice: usize) -> u64 {
    let (model, piece) = (engine.model(), [1, 3, 7, 50][engine.kernel().name().len() % 4]);
    let [inputs, outputs] =
        [model.input(), model.output()].map(|shape| usize::from(shape.channels));
    let steps = choice % (2 * input.len() / inputs + 1);
    if model.latency() + model.history() > WORK / 16
        || model.output_steps(steps as u64) > WORK as u64
    {
        return 0;
    }
    let (stream, signal) = (engine.timestream(piece).unwrap(), input.repeat(2));
    let (mut state, mut arena) = (vec![0; stream.state_bytes()], vec![0xa5; stream.arena_bytes()]);
    let (mut output, mut rest) =
        (vec![0.0; stream.burst() * piece * outputs], &signal[..steps * inputs]);
    let (mut digest, mut given) = (Digest::default(), 0);
    stream.start(&mut state).unwrap();
    loop {
        let flow = match rest {
            [] => stream.finish(&mut state, &mut output, &mut arena).unwrap(),
            _ => stream.feed(&mut state, rest, &mut output, &mut arena).unwrap(),
        };
        digest.update(&output[..flow.given * outputs]);
        (rest, given) = (&rest[flow.taken * inputs..], given + flow.given as u64);
        if flow.ended {
            assert_eq!(given, model.output_steps(steps as u64));
            return digest.value();
        }
    }
}

/// `choice` picks the number of samples, their brightness and the way in which they are run.
fn compare(model: &Model, choice: usize) {
    if !is_small(model.network()) {
        Kernel::available().for_each(|kernel| _ = Engine::packed_bytes(model, kernel));
        Stream::arena_bytes(model);
        return;
    }
    let (from, to) = (model.input().values(), model.output().values());
    let samples = if model.is_per_pixel() { 1 + choice % 70 } else { 1 };
    let channels = usize::from(model.input().channels);
    let value = |at: usize| {
        let brightness = [1.0, -0.3, 1e-3, 20.0][(choice + at / from) % 4];
        let glitch =
            [1.0, 1.0, 1e5, f32::NAN][if at == choice % from { choice / 4 % 4 } else { 0 }];
        model.test_input(at / channels, at % channels) * brightness * glitch
    };
    let input: Vec<f32> = (0..samples * from).map(value).collect();
    let mut results = Kernel::available().map(|kernel| {
        let mut packed = vec![0xa5; Engine::packed_bytes(model, kernel)];
        let engine = Engine::new(model.clone(), kernel, &mut packed).unwrap();
        let (mut output, mut arena) = (vec![0.0; samples * to], vec![0xa5; engine.arena_bytes()]);
        let missing = match choice % 3 {
            0 if model.is_per_pixel() => engine.run_planes(&input, &mut output, &mut arena),
            0 => engine.run_on(&InTurn, &input, &mut output, &mut arena),
            _ => engine.run(&input, &mut output, &mut arena),
        };
        // The self-test of a stream takes one pixel at a time, as firmware may.
        if kernel == Kernel::Portable && choice.is_multiple_of(5) {
            let whole = engine.test_digest(&mut vec![0.0; from], &mut vec![0.0; to], &mut arena);
            let streamed: Result<(), RunError> =
                Stream::new(model, &mut arena).unwrap().self_test();
            assert_eq!(streamed, model.check_test(whole.unwrap()));
        }
        let other_length = model.is_stream().then(|| in_pieces(&engine, &input, choice));
        (kernel, (Digest::of(&output), missing.unwrap(), other_length))
    });
    let (_, expected) = results.next().unwrap();
    results.for_each(|(kernel, found)| assert_eq!(found, expected, "{kernel}"));
}
