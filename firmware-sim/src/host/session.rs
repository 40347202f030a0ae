//! Whole arrays through a board.

use engine::arithmetic::MISSING;
use engine::format::{Layout, Shape};
use engine::{Digest, Model, RunError};

use super::exchange::{Break, Exchange};
use super::{Error, Link};
use crate::app::pack;
use crate::message::{Health, MAX_VALUES, Reply, Request, VERSION};
use crate::{QuickLook, partition};

/// The resets in a row, with no sample completed between them, after which the host gives up.
const MAX_RESETS: u32 = 8;

/// What a run brought, besides its output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The samples withheld, as [`engine::Engine::run`] counts them.
    pub missing: usize,
    /// The time that the engine took, link excluded, by the board's clock.
    pub ticks: u64,
    /// If asked for, one for each output pixel.
    pub quick_look: Vec<QuickLook>,
    /// The board's own counts.
    pub health: Health,
    /// Requests that were sent again, because a frame was lost or the board was slow.
    pub resent: u64,
    /// Times that the board forgot the session.
    pub resets: u64,
}

/// A board that holds a model.
pub struct Session {
    exchange: Exchange,
    checksum: u32,
    input: (Shape, Layout),
    output: (Shape, Layout),
    per_pixel: bool,
    needs_survey: bool,
    quick_look: bool,
}

/// A run in progress.
struct Job<'a> {
    input: &'a [f32],
    output: &'a mut [f32],
    /// The samples completed; they survive a reset.
    done: usize,
    outcome: Outcome,
    /// The most input pixels in a frame.
    frame_pixels: usize,
    /// Of the results since `Begin`.
    digest: Digest,
}

/// The results of one or more frames.
#[derive(Default)]
struct Received {
    samples: usize,
    withheld: usize,
    values: Vec<f32>,
    quick_look: Vec<f32>,
}

impl Session {
    /// Talks over `link` to a board that should hold the model `file`.
    pub fn new(link: Box<dyn Link>, file: &[u8]) -> Result<Self, Error> {
        let model = Model::load(file)?;
        Ok(Self {
            exchange: Exchange::new(link),
            checksum: partition::checksum(file),
            input: (model.input(), model.network().entry.layout),
            output: (model.output(), model.network().exit.layout),
            per_pixel: model.is_per_pixel(),
            needs_survey: model.needs_survey(),
            quick_look: false,
        })
    }

    /// Asks for amplitude and angle too. The model's two outputs must be Q and U.
    pub fn with_quick_look(self) -> Self {
        Self { quick_look: true, ..self }
    }

    /// Runs samples as [`engine::Engine::run`] does, and carries on after a reset from the last
    /// whole sample. After an error, `output` means nothing.
    pub fn run(&mut self, input: &[f32], output: &mut [f32]) -> Result<Outcome, Error> {
        let (from, to) = (self.input.0.values(), self.output.0.values());
        if !input.len().is_multiple_of(from) || input.len() / from * to != output.len() {
            return Err(RunError::Length.into());
        }
        let (outcome, digest) = Default::default();
        let mut job = Job { input, output, done: 0, outcome, frame_pixels: 0, digest };
        let mut fruitless = 0;
        while fruitless < MAX_RESETS {
            let before = job.done;
            match self.attempt(&mut job) {
                Ok(health) => {
                    let resent = std::mem::take(&mut self.exchange.resent);
                    return Ok(Outcome { health, resent, ..job.outcome });
                }
                Err(Break::Failed(error)) => return Err(error),
                Err(Break::Lost) => job.outcome.resets += 1,
            }
            fruitless = if job.done > before { 0 } else { fruitless + 1 };
        }
        Err(Error::Resetting(MAX_RESETS))
    }

    fn attempt(&mut self, job: &mut Job) -> Result<Health, Break> {
        let begin = Request::Begin { version: VERSION, quick_look: self.quick_look };
        let (model, values) = self.exchange.ask(begin, |reply| match reply {
            Reply::Ready { model, frame_values } => Some((model, usize::from(frame_values))),
            _ => None,
        })?;
        if model != self.checksum {
            return Err(Error::WrongModel.into());
        }
        // The engine is quickest on pixels in fours.
        let pixels = values.min(MAX_VALUES) / usize::from(self.input.0.channels);
        job.frame_pixels = if pixels < 4 { pixels } else { pixels - pixels % 4 };
        job.digest = Digest::default();
        while job.done * self.input.0.values() < job.input.len() {
            let rest = &job.input[job.done * self.input.0.values()..];
            let mut received = Received::default();
            if self.per_pixel {
                self.send(job, rest, false, &mut received)?;
            } else {
                self.send_patch(job, rest, &mut received)?;
            }
            self.keep(job, received).ok_or(Error::Protocol)?;
        }
        self.exchange.ask(Request::Finish, |reply| match reply {
            Reply::Finished(health) => Some(health),
            _ => None,
        })
    }

    /// Sends the patch with which `input` starts, row after row.
    fn send_patch(
        &mut self,
        job: &mut Job,
        input: &[f32],
        received: &mut Received,
    ) -> Result<(), Break> {
        let patch: Vec<f32> = by_pixel(self.input).map(|index| input[index]).collect();
        let mut rest = if self.needs_survey { &patch[..] } else { &[] };
        while !rest.is_empty() {
            rest = &rest[self.send(job, rest, true, received)?..];
        }
        rest = &patch;
        while received.samples == 0 && received.values.len() <= self.output.0.values() {
            rest = &rest[self.send(job, rest, false, received)?..];
        }
        if received.withheld > 0 {
            received.values.fill(MISSING);
            received.quick_look.fill(MISSING);
        }
        Ok(())
    }

    /// Offers one frame from the start of `input`, and says how many values the board took.
    fn send(
        &mut self,
        job: &mut Job,
        input: &[f32],
        survey: bool,
        received: &mut Received,
    ) -> Result<usize, Break> {
        let channels = usize::from(self.input.0.channels);
        let mut offer = input[..input.len().min(job.frame_pixels * channels)].to_vec();
        let (known, pixels) = (received.values.len(), pack(&mut offer));
        let request = if survey { Request::Survey(pixels) } else { Request::Feed(pixels) };
        let (taken, digest) = self.exchange.ask(request, |reply| {
            let Reply::Results(results) = reply else { return None };
            received.samples += usize::from(results.samples);
            received.withheld += usize::from(results.withheld);
            received.values.extend(results.values.iter());
            received.quick_look.extend(results.quick_look.iter());
            job.outcome.ticks = job.outcome.ticks.saturating_add(results.ticks);
            let taken = usize::from(results.taken) * channels;
            let gave = results.samples > 0 || !results.values.is_empty();
            let moved = if survey { taken > 0 && !gave } else { taken > 0 || gave };
            (moved && taken <= pixels.len()).then_some((taken, results.digest))
        })?;
        job.digest.update(&received.values[known..]);
        if job.digest.value() != digest {
            return Err(Error::Digest.into());
        }
        Ok(taken)
    }

    /// Stores whole samples, unless the board's counts disagree.
    fn keep(&self, job: &mut Job, received: Received) -> Option<()> {
        let (Received { samples, withheld, values, quick_look }, size) =
            (received, self.output.0.values());
        let output = job.output.get_mut(job.done * size..(job.done + samples) * size)?;
        let looks = if self.quick_look { values.len() } else { 0 };
        if samples == 0
            || withheld > samples
            || values.len() != output.len()
            || quick_look.len() != looks
        {
            return None;
        }
        for (output, values) in output.chunks_mut(size).zip(values.chunks(size)) {
            by_pixel(self.output).zip(values).for_each(|(index, &value)| output[index] = value);
        }
        let look = |&[amplitude, angle_degrees]: &[f32; 2]| QuickLook { amplitude, angle_degrees };
        job.outcome.quick_look.extend(quick_look.as_chunks().0.iter().map(look));
        job.outcome.missing += withheld;
        job.done += samples;
        Some(())
    }
}

/// Where a sample's values lie, in the order of the link: `[pixel][channel]`.
fn by_pixel((shape, layout): (Shape, Layout)) -> impl Iterator<Item = usize> {
    let channels =
        move |pixel| (0..shape.channels.into()).map(move |c| layout.index(shape, pixel, c));
    (0..shape.pixels()).flat_map(channels)
}
