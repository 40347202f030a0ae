//! A model file, its checksum made right. Whatever loads must give the same bits on every kernel.
#![no_main]

use engine::format::{Entry, Exit, Network, Numbers, Op, Shape};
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
    let Entry { shape, mix, scale, offset, .. } = &mut network.entry;
    let inputs = usize::from(shape.channels);
    pool.resize(scale, if *mix { offset.len() * inputs } else { inputs })?;
    pool.resize(offset, if *mix { offset.len() } else { inputs })?;
    pool.resize(&mut network.self_test.pixels, 7 * inputs)?;
    for index in 0..network.layers.len() {
        let mut layer = network.layers[index].clone();
        layer.sources.iter_mut().for_each(|source| *source %= index as u16 + 1);
        let (source, tap) = (network.source(&layer), network.tap_length(&layer));
        match &mut layer.op {
            Op::Conv(conv) => {
                let filters = usize::from(layer.shape.channels);
                let taps: usize = conv.window.kernel.map(usize::from).iter().product();
                let bytes = (filters * taps).checked_mul(2 * tap)?;
                let (weights, mut end) = (pool.filled(conv.weights.bytes(), bytes)?, 0);
                for shape in layer.sources.iter().map(|&source| network.tensor(source.into())) {
                    end += shape.paired_channels();
                    if shape.channels % 2 == 1 {
                        weights.chunks_mut(2 * tap).for_each(|tap| tap[2 * end - 2..][..2].fill(0));
                    }
                }
                conv.weights = Numbers::new(weights);
                conv.bias = Numbers::new(pool.filled(conv.bias.bytes(), 4 * filters)?);
            }
            Op::Add { weights, .. } => {
                *weights =
                    Numbers::new(pool.filled(weights.bytes(), 4 * source.channels as usize)?);
                layer.shape = source;
            }
            Op::Identity => layer.shape = source,
            Op::MaxPool(_) => layer.shape.channels = source.channels,
            Op::Upsample([down, across]) => {
                let height = source.height.checked_mul(*down)?;
                layer.shape = Shape { height, width: source.width.checked_mul(*across)?, ..source };
            }
        }
        network.layers[index] = layer;
    }
    let outputs = usize::from(network.tensor(network.layers.len()).channels);
    let Exit { scale, offset, bypass, .. } = &mut network.exit;
    pool.resize(scale, outputs)?;
    pool.resize(offset, outputs)?;
    pool.resize(bypass, if bypass.is_empty() { 0 } else { outputs * inputs })?;
    network.encode().ok()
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
    let products = network.layers.iter().map(|layer| match &layer.op {
        Op::Conv(conv) => layer.shape.pixels() * conv.weights.len(),
        _ => 0,
    });
    values.sum::<usize>() <= WORK && products.sum::<usize>() <= 16 * WORK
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
        model.test_input(at / channels, at % channels) * brightness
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
        (kernel, (Digest::of(&output), missing.unwrap()))
    });
    let (_, expected) = results.next().unwrap();
    results.for_each(|(kernel, found)| assert_eq!(found, expected, "{kernel}"));
}
