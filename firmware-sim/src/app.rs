//! The instrument application: one body of logic for every board.

use engine::format::{Network, Numbers};
use engine::{Digest, Fed, LoadError, Model, RunError, Stream};

use crate::frame::{Deframer, Frame, frame_bytes};
use crate::message::{Health, MAX_VALUES, Refusal, Reply, Request, Results, VERSION};
use crate::{QuickLook, partition};

const VALUES: usize = if cfg!(feature = "small-frames") { 64 } else { MAX_VALUES };
const BYTES: usize = frame_bytes(VALUES);

/// What the application needs of a board.
pub trait Board {
    /// Waits for bytes from the host and says how many came. Zero ends the application.
    fn read(&mut self, buffer: &mut [u8]) -> usize;

    /// Sends bytes to the host.
    fn write(&mut self, bytes: &[u8]);

    /// A clock that never runs backwards, if there is one.
    fn ticks(&mut self) -> u64 {
        0
    }

    /// The most bytes that the stack has held, if that is measured.
    fn stack_used(&self) -> u32 {
        0
    }

    /// The model partition as it reads now, which radiation may have changed since start-up.
    fn reread<'a>(&'a self, partition: &'a [u8]) -> &'a [u8] {
        core::hint::black_box(partition)
    }
}

/// Loads the model in `partition`, tests it, and answers the host until the link closes. A model
/// that fails is reported in answer to every request.
pub fn serve(board: &mut impl Board, partition: &[u8], arena: &mut [u8]) {
    let model = load(partition);
    let mut stream = match &model {
        Ok(model) => start(model, arena),
        Err(LoadError::NotAModel | LoadError::Checksum) => Err(Refusal::Damaged),
        Err(_) => Err(Refusal::Unsupported),
    };
    converse(board, partition, &mut stream);
}

// Loading, starting and conversing each need much stack. Not inlined, they share it.
#[inline(never)]
fn load(partition: &[u8]) -> Result<Model<'_>, LoadError> {
    Model::load(partition::file(partition))
}

#[inline(never)]
fn start<'a>(model: &'a Model<'a>, arena: &'a mut [u8]) -> Result<Stream<'a>, Refusal> {
    if usize::from(model.input().channels.max(model.output().channels)) > VALUES {
        return Err(Refusal::Channels(VALUES as u16));
    }
    let available = arena.len() as u32;
    let refusal = |error| match error {
        RunError::Arena { needed } => Refusal::Arena { needed: needed as u32, available },
        _ => Refusal::SelfTest,
    };
    let mut stream = Stream::new(model, arena).map_err(refusal)?;
    stream.self_test().map_err(refusal)?;
    Ok(stream)
}

#[inline(never)]
fn converse(board: &mut impl Board, partition: &[u8], stream: &mut Result<Stream, Refusal>) {
    let mut deframer = Deframer::<BYTES>::default();
    let (mut chunk, mut sent) = ([0; VALUES], [0; BYTES]);
    let mut work = Work::new();
    // The last request that was carried out, and the length of its reply in `sent`.
    let mut last: Option<(u32, usize)> = None;
    loop {
        let count = board.read(&mut chunk);
        let Some(mut incoming @ [_, ..]) = chunk.get(..count) else { return };
        while let Some(frame) = deframer.next(&mut incoming) {
            let Ok(Frame { sequence, message }) = frame else {
                work.health.bad_frames += 1;
                continue;
            };
            let step = last.map(|(last, _)| sequence.wrapping_sub(last));
            if matches!(message, Request::Begin { .. }) || step == Some(1) {
                let message = match stream {
                    Ok(stream) => work.answer(&message, stream, board, partition),
                    Err(refusal) => Err(*refusal),
                };
                let reply = Frame { sequence, message: message.unwrap_or_else(Reply::Refused) };
                last = reply.encode(&mut sent).map(|bytes| (sequence, bytes.len()));
            } else if step == Some(0) {
                work.health.repeated_frames += 1;
            } else {
                work.health.bad_frames += 1;
                let reply = Frame { sequence, message: Reply::Lost };
                board.write(reply.encode(&mut [0; 16]).unwrap_or_default());
                continue;
            }
            board.write(last.and_then(|(_, length)| sent.get(..length)).unwrap_or_default());
        }
    }
}

/// The state of the application, apart from the link and the engine.
struct Work {
    health: Health,
    digest: Digest,
    quick_look: bool,
    /// Whether the patch in progress has had an input that is not finite.
    patch_has_gap: bool,
    input: [f32; VALUES],
    output: [f32; VALUES],
}

impl Work {
    fn new() -> Self {
        Self {
            health: Health::default(),
            digest: Digest::default(),
            quick_look: false,
            patch_has_gap: false,
            input: [0.0; VALUES],
            output: [0.0; VALUES],
        }
    }

    fn answer(
        &mut self,
        request: &Request,
        stream: &mut Stream,
        board: &mut impl Board,
        partition: &[u8],
    ) -> Result<Reply<'_>, Refusal> {
        match *request {
            Request::Begin { version: VERSION, quick_look } => {
                if quick_look && stream.model().output().channels != 2 {
                    return Err(Refusal::Request);
                }
                stream.restart();
                (self.digest, self.quick_look) = (Digest::default(), quick_look);
                self.patch_has_gap = false;
                let model = partition::checksum(partition::file(partition));
                Ok(Reply::Ready { model, frame_values: VALUES as u16 })
            }
            Request::Begin { .. } => Err(Refusal::Version(VERSION)),
            Request::Survey(pixels) => {
                let input = unpack(pixels, &mut self.input)?;
                let (_, ticks) = timed(board, || stream.survey(input))?;
                let taken = input.len() / usize::from(stream.model().input().channels).max(1);
                let (taken, digest) = (taken as u16, self.digest.value());
                Ok(Reply::Results(Results { taken, digest, ticks, ..Results::default() }))
            }
            Request::Feed(pixels) => self.feed(pixels, stream, board).map(Reply::Results),
            Request::Finish => {
                Network::verify(partition::file(board.reread(partition)))
                    .map_err(|_| Refusal::Damaged)?;
                Ok(Reply::Finished(Health { stack_bytes: board.stack_used(), ..self.health }))
            }
        }
    }

    fn feed(
        &mut self,
        pixels: Numbers<f32>,
        stream: &mut Stream,
        board: &mut impl Board,
    ) -> Result<Results<'_>, Refusal> {
        let model = stream.model();
        let input = unpack(pixels, &mut self.input)?;
        let channels = usize::from(model.output().channels).max(1);
        let room = if self.quick_look { VALUES / 2 } else { VALUES };
        let output = self.output.get_mut(..room - room % channels).unwrap_or_default();
        let (fed, ticks) = timed(board, || stream.feed(input, output))?;
        self.count(model, fed);

        let (values, rest) =
            self.output.split_at_mut_checked(fed.given * channels).unwrap_or_default();
        self.digest.update(values);
        let looks =
            rest.get_mut(..if self.quick_look { values.len() } else { 0 }).unwrap_or_default();
        for (look, &[q, u]) in looks.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0) {
            let QuickLook { amplitude, angle_degrees } = QuickLook::new(q, u);
            *look = [amplitude, angle_degrees];
        }
        Ok(Results {
            taken: fed.taken as u16,
            samples: fed.samples as u16,
            withheld: fed.missing as u16,
            values: pack(values),
            quick_look: pack(looks),
            digest: self.digest.value(),
            ticks,
        })
    }

    /// Books what the engine did with the first pixels of `self.input`.
    fn count(&mut self, model: &Model, fed: Fed) {
        let pixels = self.input.chunks(usize::from(model.input().channels).max(1)).take(fed.taken);
        let mut missing = pixels.filter(|pixel| !pixel.iter().all(|x| x.is_finite())).count();
        if !model.is_per_pixel() {
            self.patch_has_gap |= missing > 0;
            missing = usize::from(fed.samples > 0 && core::mem::take(&mut self.patch_has_gap));
        }
        self.health.samples += fed.samples as u64;
        self.health.missing += missing as u64;
        self.health.out_of_range += fed.missing.saturating_sub(missing) as u64;
    }
}

fn timed<T>(
    board: &mut impl Board,
    job: impl FnOnce() -> Result<T, RunError>,
) -> Result<(T, u64), Refusal> {
    let start = board.ticks();
    let result = job().map_err(|_| Refusal::Request)?;
    Ok((result, board.ticks().saturating_sub(start)))
}

fn unpack<'a>(numbers: Numbers<f32>, buffer: &'a mut [f32]) -> Result<&'a [f32], Refusal> {
    let floats = buffer.get_mut(..numbers.len()).ok_or(Refusal::Request)?;
    floats.iter_mut().zip(numbers.iter()).for_each(|(float, number)| *float = number);
    Ok(floats)
}

/// Turns `floats` little-endian where they lie.
pub(crate) fn pack(floats: &mut [f32]) -> Numbers<'_, f32> {
    let words: &mut [u32] = bytemuck::cast_slice_mut(floats);
    words.iter_mut().for_each(|word| *word = word.to_le());
    Numbers::new(bytemuck::cast_slice(words))
}
