//! The state in which the board runs its model.

use core::hint::black_box;
use core::ops::ControlFlow;

use engine::format::{Network, Numbers};
use engine::{Digest, Fed, RunError, Stream};

use super::VALUES;
use super::conversation::{Answerer, Conversation, Desk, Next};
use crate::message::{Health, Ready, Refusal, Reply, Request, Results, VERSION};
use crate::{Board, QuickLook, partition};

pub(super) struct Work<'a, 'model> {
    ready: Ready,
    partition: &'a [u8],
    /// `None` if `ready` holds a refusal.
    stream: Option<&'a mut Stream<'model>>,
    digest: Digest,
    quick_look: bool,
    /// What the patch or stream in progress has met.
    so_far: Gaps,
    output: &'a mut [f32; VALUES],
}

#[derive(Clone, Copy, Default)]
struct Gaps {
    /// An input that is not finite.
    in_input: bool,
    /// A withheld place.
    in_output: bool,
}

/// What a request gives the engine.
#[derive(Clone, Copy)]
enum Offer<'a> {
    Floats(&'a [f32]),
    Counts(&'a [i16]),
    End,
}

impl Answerer for Work<'_, '_> {
    fn answer(&mut self, request: Request, desk: Desk) -> ControlFlow<Next, Reply<'_>> {
        let Desk { board, health, busy_ticks, scratch } = desk;
        let reply = match request {
            Request::Begin { version: VERSION, quick_look } => Ok(self.begin(quick_look)),
            Request::Begin { .. } => Err(Refusal::Version(VERSION)),
            Request::Survey(pixels) => unpack(pixels.bytes(), scratch, f32::from_le_bytes)
                .and_then(|input| self.survey(input, board)),
            Request::Feed(pixels) => unpack(pixels.bytes(), scratch, f32::from_le_bytes)
                .and_then(|input| self.feed(Offer::Floats(input), board, health)),
            Request::FeedCounts(steps) => {
                unpack(steps.bytes(), bytemuck::cast_slice_mut(scratch), i16::from_le_bytes)
                    .and_then(|input| self.feed(Offer::Counts(input), board, health))
            }
            Request::End => self.feed(Offer::End, board, health),
            Request::Again => self.stream().and_then(|stream| {
                stream.again().then_some(Reply::Accepted).ok_or(Refusal::Request)
            }),
            Request::Finish => {
                let health = Health { stack_bytes: board.stack_used(), ..*health };
                Network::verify(partition::file(board.reread(self.partition)))
                    .map(|()| Reply::Finished { health, busy_ticks })
                    .map_err(|_| Refusal::Damaged)
            }
            Request::Upload { bytes } => {
                return ControlFlow::Break(Next::Upload { bytes: bytes as usize });
            }
            Request::Piece(_) | Request::Commit => Err(Refusal::Request),
        };
        ControlFlow::Continue(reply.unwrap_or_else(Reply::Refused))
    }
}

impl<'model> Work<'_, 'model> {
    /// Answers the host until it starts an upload or closes the link.
    #[inline(never)]
    pub fn converse(
        conversation: &mut Conversation,
        ready: Ready,
        partition: &[u8],
        stream: Option<&mut Stream<'model>>,
    ) -> Next {
        let ((digest, quick_look, so_far), output) = (Default::default(), &mut [0.0; VALUES]);
        let mut work = Work { ready, partition, stream, digest, quick_look, so_far, output };
        conversation.converse(&mut work)
    }

    fn stream(&mut self) -> Result<&mut Stream<'model>, Refusal> {
        self.stream.as_deref_mut().ok_or(self.ready.refusal.unwrap_or(Refusal::Damaged))
    }

    fn begin(&mut self, quick_look: bool) -> Reply<'static> {
        if let Some(stream) = &mut self.stream {
            stream.restart();
        }
        (self.digest, self.so_far) = Default::default();
        self.quick_look = quick_look;
        Reply::Ready(self.ready)
    }

    fn survey(&mut self, input: &[f32], board: &mut dyn Board) -> Result<Reply<'_>, Refusal> {
        let stream = self.stream()?;
        let ((), ticks) = timed(board, || stream.survey(input))?;
        let taken = (input.len() / usize::from(stream.model().input().channels)) as u16;
        let digest = self.digest.value();
        Ok(Reply::Results(Results { taken, digest, ticks, ..Results::default() }))
    }

    fn feed(
        &mut self,
        offer: Offer,
        board: &mut dyn Board,
        health: &mut Health,
    ) -> Result<Reply<'_>, Refusal> {
        let model = self.stream()?.model();
        let channels = usize::from(model.output().channels);
        let Some(stream) = self.stream.as_mut().filter(|_| channels == 2 || !self.quick_look)
        else {
            return Err(Refusal::Request);
        };
        let room = if self.quick_look { VALUES / 2 } else { VALUES };
        let output = &mut self.output[..room - room % channels];
        let (fed, ticks) = timed(board, || match offer {
            Offer::Floats(input) => stream.feed(input, output),
            Offer::Counts(input) => stream.feed_counts(input, output),
            Offer::End => stream.end(output),
        })?;
        let again = stream.has_another_pass();
        let floats = if let Offer::Floats(floats) = offer { floats } else { &[] };
        let inputs = usize::from(model.input().channels);
        let has_gap = |values: &[f32]| !values.iter().all(|value| value.is_finite());
        let gaps = if model.is_per_pixel() {
            let withheld = (0..fed.taken).filter(|pixel| self.output[pixel * channels].is_nan());
            withheld
                .take(fed.missing)
                .filter(|pixel| has_gap(&floats[pixel * inputs..][..inputs]))
                .count()
        } else {
            has_gap(floats.get(..fed.taken * inputs).unwrap_or_default()).into()
        };
        self.count(fed, model.is_per_pixel(), gaps, health);

        let (values, rest) = self.output.split_at_mut(fed.given * channels);
        self.digest.update(values);
        let looks = &mut rest[..if self.quick_look { values.len() } else { 0 }];
        for (look, &[q, u]) in looks.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0) {
            let QuickLook { amplitude, angle_degrees } = QuickLook::new(q, u);
            *look = [amplitude, angle_degrees];
        }
        Ok(Reply::Results(Results {
            taken: fed.taken as u16,
            samples: fed.samples as u16,
            withheld: fed.missing as u16,
            again,
            values: pack(values),
            quick_look: pack(looks),
            digest: self.digest.value(),
            ticks,
        }))
    }

    /// Books what the engine did. `gaps` counts the samples with an input that is not finite.
    fn count(&mut self, fed: Fed, per_pixel: bool, gaps: usize, health: &mut Health) {
        let (withheld, missing) = if per_pixel {
            (fed.missing, gaps)
        } else {
            self.so_far.in_input |= gaps > 0;
            self.so_far.in_output |= fed.missing > 0;
            let ended =
                if fed.samples > 0 { core::mem::take(&mut self.so_far) } else { Gaps::default() };
            (ended.in_output.into(), (ended.in_output && ended.in_input).into())
        };
        health.samples += fed.samples as u64;
        health.missing += missing as u64;
        health.out_of_range += (withheld - missing) as u64;
    }
}

fn timed<T>(
    board: &mut dyn Board,
    job: impl FnOnce() -> Result<T, RunError>,
) -> Result<(T, u64), Refusal> {
    let start = board.ticks();
    inference_starts();
    let result = job();
    inference_stops();
    Ok((result.map_err(|_| Refusal::Request)?, board.ticks().saturating_sub(start)))
}

// The emulator's model of cycles, in `cross/cycles`, finds these two by name. Their bodies differ so
// that the compiler does not merge them.
#[inline(never)]
fn inference_starts() {
    black_box(true);
}

#[inline(never)]
fn inference_stops() {
    black_box(false);
}

/// Reads little-endian numbers of `N` bytes into `buffer`.
fn unpack<'a, T, const N: usize>(
    bytes: &[u8],
    buffer: &'a mut [T],
    read: impl Fn([u8; N]) -> T,
) -> Result<&'a [T], Refusal> {
    let numbers = bytes.as_chunks().0;
    let values = buffer.get_mut(..numbers.len()).ok_or(Refusal::Request)?;
    values.iter_mut().zip(numbers).for_each(|(value, &number)| *value = read(number));
    Ok(values)
}

/// Turns `floats` little-endian where they lie.
pub(crate) fn pack(floats: &mut [f32]) -> Numbers<'_, f32> {
    let words: &mut [u32] = bytemuck::cast_slice_mut(floats);
    words.iter_mut().for_each(|word| *word = word.to_le());
    Numbers::new(bytemuck::cast_slice(words))
}
