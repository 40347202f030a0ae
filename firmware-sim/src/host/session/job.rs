//! A run in progress: cutting the input into frames, and checking and keeping what comes back.

use engine::arithmetic::{MAX_EXPONENT, MISSING};
use engine::format::{Layout, Numbers, Shape, Version};
use engine::{Digest, Model, Samples};

use super::{Break, Error, Event, Exchange, Observer, Outcome};
use crate::QuickLook;
use crate::app::pack;
use crate::message::{MAX_VALUES, Ready, Reply, Request};

/// The engine is quickest on pixels in groups of this many.
const LANES: usize = 4;

/// What is to be run.
#[derive(Clone, Copy)]
pub(super) enum Task<'a> {
    /// Whole samples in the model's layout.
    Samples(&'a [f32]),
    /// One stream, `[step][channel]`.
    Stream(Samples<'a>),
}

impl Task<'_> {
    /// The values that it gives, unless it does not suit the model.
    pub fn output_values(self, model: &Model) -> Option<usize> {
        let (from, to) = (model.input(), model.output());
        let whole = |values: usize, size| values.is_multiple_of(size).then(|| values / size);
        match self {
            Self::Samples(input) => Some(whole(input.len(), from.values())? * to.values()),
            Self::Stream(input) => {
                let steps =
                    whole(input.len(), from.channels.into()).filter(|_| model.is_stream())?;
                Some(model.output_steps(steps as u64) as usize * usize::from(to.channels))
            }
        }
    }
}

pub(super) struct Job<'a, 'observer> {
    pub exchange: &'a mut Exchange,
    pub model: &'a Model<'a>,
    pub quick_look: bool,
    pub observer: &'a mut Observer<'observer>,
    /// What the board said when it last held the model.
    pub ready: Option<Ready>,
    /// The output values that are complete; they survive a reset.
    pub done: usize,
    pub outcome: Outcome,
    output: &'a mut [f32],
    /// Of the results since `Begin`.
    digest: Digest,
}

/// The results of one or more frames, `[pixel][channel]`.
#[derive(Default)]
struct Received {
    samples: usize,
    withheld: usize,
    again: bool,
    values: Vec<f32>,
    quick_look: Vec<f32>,
}

impl<'a, 'observer> Job<'a, 'observer> {
    pub fn new(
        exchange: &'a mut Exchange,
        model: &'a Model<'a>,
        quick_look: bool,
        output: &'a mut [f32],
        observer: &'a mut Observer<'observer>,
    ) -> Self {
        let (ready, done, digest) = Default::default();
        let outcome =
            Outcome { modelled_cycles: exchange.link.modelled_cycles(), ..Outcome::default() };
        Self { exchange, model, quick_look, observer, ready, done, outcome, output, digest }
    }

    pub fn into_outcome(self) -> Outcome {
        let cycles_per_second = self.ready.and_then(|ready| ready.cycles_per_second);
        let (resent, link_bytes) = (self.exchange.resent, self.exchange.bytes);
        let cycles = self.outcome.modelled_cycles.zip(self.exchange.link.modelled_cycles());
        let modelled_cycles = cycles.map(|(before, after)| after.saturating_sub(before));
        Outcome { cycles_per_second, modelled_cycles, resent, link_bytes, ..self.outcome }
    }

    /// Does what is left of `task`, in the session that has just begun.
    pub fn run(&mut self, task: Task) -> Result<(), Break> {
        self.digest = Digest::default();
        match task {
            Task::Samples(input) => self.run_samples(input)?,
            Task::Stream(input) => self.run_stream(input)?,
        }
        (self.outcome.health, self.outcome.busy_ticks) =
            self.exchange.ask(self.observer, Request::Finish, |reply| {
                let Reply::Finished { health, busy_ticks } = reply else { return None };
                Some((health, busy_ticks))
            })?;
        Ok(())
    }

    fn run_samples(&mut self, input: &[f32]) -> Result<(), Break> {
        let (network, from, to) = (self.model.network(), self.model.input(), self.model.output());
        while self.done < self.output.len() {
            let rest = &input[self.done / to.values() * from.values()..];
            let mut received = Received::default();
            if self.model.is_per_pixel() {
                self.feed(Samples::Floats(rest), &mut received)?;
            } else {
                let sample: Vec<f32> =
                    by_pixel(from, network.entry.layout).map(|at| rest[at]).collect();
                received = self.send_sample(&sample)?;
            }
            let Received { samples, withheld, ref values, .. } = received;
            let places = if self.model.is_stream() { to.pixels() } else { samples };
            if samples == 0 || withheld > places || values.len() != samples * to.values() {
                return Err(Error::Protocol.into());
            }
            self.keep(&received, 0, to, network.exit.layout)?;
        }
        Ok(())
    }

    /// Sends a patch as often as its passes need, or a stream of the nominal length.
    fn send_sample(&mut self, sample: &[f32]) -> Result<Received, Break> {
        let mut rest = if self.model.needs_survey() { sample } else { &[] };
        while !rest.is_empty() {
            let mut offer = rest[..rest.len().min(self.frame_values(size_of::<f32>()))].to_vec();
            let (offered, mut none) = (offer.len(), Received::default());
            rest = &rest[self.ask(Request::Survey(pack(&mut offer)), offered, &mut none)?..];
            if none.samples > 0 || !none.values.is_empty() {
                return Err(Error::Protocol.into());
            }
        }
        let mut first = self.send_pass(sample)?;
        if first.withheld > 0 && self.model.network().version == Version::One {
            first.values.fill(MISSING);
            first.quick_look.fill(MISSING);
        }
        // Each pass has a higher exponent than the one before.
        for _ in 0..MAX_EXPONENT {
            if !(first.again && first.values.iter().any(|value| value.is_nan())) {
                break;
            }
            self.exchange.tell(self.observer, Request::Again)?;
            let later = self.send_pass(sample)?;
            first.again = later.again;
            let pairs =
                [(&mut first.values, later.values), (&mut first.quick_look, later.quick_look)];
            for (kept, later) in
                pairs.into_iter().flat_map(|(kept, later)| kept.iter_mut().zip(later))
            {
                if kept.is_nan() {
                    *kept = later;
                }
            }
        }
        Ok(first)
    }

    fn send_pass(&mut self, mut rest: &[f32]) -> Result<Received, Break> {
        let mut received = Received::default();
        while received.samples == 0 && received.values.len() <= self.model.output().values() {
            rest = &rest[self.feed(Samples::Floats(rest), &mut received)?..];
        }
        Ok(received)
    }

    fn run_stream(&mut self, input: Samples) -> Result<(), Break> {
        let place = Shape::pixel(self.model.output().channels);
        let steps = input.len() / usize::from(self.model.input().channels);
        let (first_input, first_output) = self.restart_point(self.done / place.values(), steps);
        let mut taken = first_input * usize::from(self.model.input().channels);
        let mut given = first_output * place.values();
        loop {
            let mut received = Received::default();
            taken += self.feed(skip(input, taken), &mut received)?;
            let known = self.done.saturating_sub(given).min(received.values.len());
            self.keep(&received, known, place, Layout::ChannelsLast)?;
            given += received.values.len();
            match received.samples {
                0 if given <= self.output.len() => {}
                1 if given == self.output.len() => return Ok(()),
                _ => return Err(Error::Protocol.into()),
            }
        }
    }

    /// An input step from which a fresh stream gives this `output_step` and all later ones as the
    /// whole stream does, and the number of that fresh stream's first output.
    fn restart_point(&self, output_step: usize, input_steps: usize) -> (usize, usize) {
        // Far from the start, each period of inputs gives the same number of outputs.
        const FAR: u64 = 1 << 32;
        let period = self.model.stream_period();
        let outputs = self.model.output_steps(FAR + period as u64) - self.model.output_steps(FAR);
        let outputs = (outputs as usize).max(1);
        let periods =
            (output_step / outputs).min(input_steps.saturating_sub(self.model.latency()) / period);
        let periods = periods.saturating_sub(self.model.history().div_ceil(period));
        (periods * period, periods * outputs)
    }

    /// The most input values of this size in a frame: whole pixels, and if possible whole groups.
    fn frame_values(&self, value_bytes: usize) -> usize {
        let floats = self.ready.map_or(0, |ready| ready.frame_values.into()).min(MAX_VALUES);
        let channels = usize::from(self.model.input().channels);
        let pixels = floats * size_of::<f32>() / value_bytes / channels;
        channels * if pixels < LANES { pixels } else { pixels - pixels % LANES }
    }

    /// Offers one frame from the start of `input`, and says how many values the board took. No input
    /// ends a stream.
    fn feed(&mut self, input: Samples, received: &mut Received) -> Result<usize, Break> {
        // More steps than give a frame of results would only have to be sent again.
        let most = |value_bytes| match self.model.is_per_pixel() || self.model.is_stream() {
            true => self.frame_values(value_bytes).min(self.values_for_one_reply()),
            false => self.frame_values(value_bytes),
        };
        match input {
            _ if input.is_empty() && self.model.is_stream() => self.ask(Request::End, 0, received),
            Samples::Floats(floats) => {
                let mut offer = floats[..floats.len().min(most(size_of::<f32>()))].to_vec();
                let offered = offer.len();
                self.ask(Request::Feed(pack(&mut offer)), offered, received)
            }
            Samples::Counts(counts) => {
                let offer = &counts[..counts.len().min(most(size_of::<i16>()))];
                let bytes: Vec<u8> = offer.iter().flat_map(|count| count.to_le_bytes()).collect();
                self.ask(Request::FeedCounts(Numbers::new(&bytes)), offer.len(), received)
            }
        }
    }

    /// The input values whose results about fill one reply.
    fn values_for_one_reply(&self) -> usize {
        let (from, to) = (self.model.input(), self.model.output());
        let floats: usize = self.ready.map_or(0, |ready| ready.frame_values.into());
        let places = floats / usize::from(to.channels) / if self.quick_look { 2 } else { 1 };
        let pixels = (places * from.pixels()).div_ceil(to.pixels());
        pixels.next_multiple_of(LANES).max(LANES) * usize::from(from.channels)
    }

    /// Sends a request that has `offered` values, and says how many the board took.
    fn ask(
        &mut self,
        request: Request,
        offered: usize,
        received: &mut Received,
    ) -> Result<usize, Break> {
        let (known, channels) = (received.values.len(), usize::from(self.model.input().channels));
        let (taken, digest) = self.exchange.ask(self.observer, request, |reply| {
            let Reply::Results(results) = reply else { return None };
            received.samples += usize::from(results.samples);
            received.withheld += usize::from(results.withheld);
            received.again = results.again;
            received.values.extend(results.values.iter());
            received.quick_look.extend(results.quick_look.iter());
            self.outcome.ticks = self.outcome.ticks.saturating_add(results.ticks);
            let taken = usize::from(results.taken) * channels;
            let moved = taken > 0 || results.samples > 0 || !results.values.is_empty();
            (moved && taken <= offered).then_some((taken, results.digest))
        })?;
        self.digest.update(&received.values[known..]);
        if self.digest.value() != digest {
            return Err(Error::Digest.into());
        }
        let (done, total, link_bytes) = (self.done, self.output.len(), self.exchange.bytes);
        (self.observer)(Event::Running { done, total, link_bytes })?;
        Ok(taken)
    }

    /// Stores what was received, but for the first `known` values, as samples of this `shape`.
    fn keep(
        &mut self,
        received: &Received,
        known: usize,
        shape: Shape,
        layout: Layout,
    ) -> Result<(), Error> {
        let looks = if self.quick_look { received.values.len() } else { 0 };
        let (values, size) = (&received.values[known..], shape.values());
        let output = self.output.get_mut(self.done..self.done + values.len());
        let fits = received.quick_look.len() == looks && values.len().is_multiple_of(size);
        let output = output.filter(|_| fits).ok_or(Error::Protocol)?;
        for (output, values) in output.chunks_mut(size).zip(values.chunks(size)) {
            by_pixel(shape, layout).zip(values).for_each(|(index, &value)| output[index] = value);
            let withheld = values.iter().step_by(shape.channels.into()).filter(|v| v.is_nan());
            self.outcome.missing += withheld.take(1).count();
        }
        let look = |&[amplitude, angle_degrees]: &[f32; 2]| QuickLook { amplitude, angle_degrees };
        let looks = received.quick_look.get(known..).unwrap_or_default().as_chunks().0;
        self.outcome.quick_look.extend(looks.iter().map(look));
        self.done += values.len();
        Ok(())
    }
}

/// The `input` without its first `count` values.
fn skip(input: Samples, count: usize) -> Samples {
    match input {
        Samples::Floats(floats) => Samples::Floats(floats.get(count..).unwrap_or_default()),
        Samples::Counts(counts) => Samples::Counts(counts.get(count..).unwrap_or_default()),
    }
}

/// Where a sample's values lie, in the order of the link: `[pixel][channel]`.
fn by_pixel(shape: Shape, layout: Layout) -> impl Iterator<Item = usize> {
    let channels =
        move |pixel| (0..shape.channels.into()).map(move |c| layout.index(shape, pixel, c));
    (0..shape.pixels()).flat_map(channels)
}
