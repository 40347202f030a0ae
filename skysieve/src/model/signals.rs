//! A stream model on whole signals of any length.

use std::ops::Range;

use engine::format::Layout;
use engine::{Samples, Series};
use rayon::prelude::*;

use super::{Model, SHARE, in_arena, refusal};
use crate::{Error, Progress, Result};

/// The input or output values of a part of a signal that one thread runs on its own.
const PART_VALUES: usize = 1 << 16;
/// A part is at least this many times as long as what it shares with its neighbours.
const OVERLAPS: usize = 32;

/// Part of a signal that can be run as a signal of its own. Its inputs overlap those of its
/// neighbours, so that the outputs that are kept have the bits of the whole.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// In steps of the whole signal.
    pub inputs: Range<usize>,
    /// The outputs to keep, in steps of the whole signal's output.
    pub outputs: Range<usize>,
    /// The part's own outputs before those.
    pub skipped: usize,
}

/// Where channel `c` of step `t` lies in one signal of this many `steps` and `channels`.
fn strides(layout: Layout, steps: usize, channels: usize) -> [usize; 2] {
    match layout {
        Layout::ChannelsFirst => [1, steps],
        Layout::ChannelsLast => [channels, 1],
    }
}

impl Model {
    /// Cuts a signal of this many `steps` into parts of about this many `values`.
    pub(crate) fn parts(&self, steps: usize, values: usize) -> Vec<Part> {
        let model = self.checked();
        let made = |steps: usize| model.output_steps(steps as u64) as usize;
        let (period, latency) = (model.stream_period(), model.latency());
        let history = model.history().next_multiple_of(period);
        // Far from the start, each period of inputs adds as many outputs.
        let periods = |count: u64| model.output_steps(count * period as u64);
        let gain = (periods((1 << 32) + 1) - periods(1 << 32)).max(1) as usize;
        let widest = usize::from(self.input().channels)
            .max((usize::from(self.output().channels) * gain).div_ceil(period));
        let length =
            (values / widest).max(OVERLAPS * (history + latency)).max(1).next_multiple_of(period);
        let part = |start: usize| {
            let end = steps.min(start + length);
            let outputs = made(start)..made(end);
            let first = (outputs.start / gain * period).min(start).saturating_sub(history);
            let skipped = outputs.start - first / period * gain;
            Part { inputs: first..steps.min(end + latency), outputs, skipped }
        };
        (0..steps).step_by(length).map(part).collect()
    }

    /// Runs `signals` whole signals of one length through a stream model, on rayon's current
    /// threads. They lie one after another in the model's layout, and so do their outputs.
    pub fn run_signals(
        &self,
        signals: usize,
        input: Samples,
        output: &mut [f32],
        progress: &dyn Progress,
    ) -> Result<()> {
        let (all, channels) =
            (Signals::new(self, signals, input), usize::from(self.output().channels));
        let made = self.checked().output_steps(all.steps as u64) as usize;
        self.timestream()?;
        if input.len() != all.values() || output.len() != signals * made * channels {
            return Err(Error::invalid("input and output must hold the same whole signals"));
        }
        let parts = self.parts(all.steps, PART_VALUES);
        let run = |job: usize| {
            let (mut signal, mut steps) = (Signal::start(self)?, Vec::new());
            signal.feed(
                self,
                all.series(job / parts.len(), &parts[job % parts.len()].inputs),
                &mut steps,
            )?;
            signal.finish(self, &mut steps).map(|()| steps)
        };
        let (jobs, longest) =
            (signals * parts.len(), parts.first().map_or(1, |part| part.inputs.len()));
        // Asked last, so that a small call never starts the pool.
        let threads =
            if jobs < 2 || input.len() < 2 * SHARE { 1 } else { rayon::current_num_threads() };
        let round = 4 * threads * (PART_VALUES / (longest * channels)).max(1);
        for first in (0..jobs).step_by(round) {
            progress.step("running", first, jobs)?;
            let round = first..jobs.min(first + round);
            let results: Result<Vec<_>> = match threads {
                1 => round.clone().map(run).collect(),
                _ => round.clone().into_par_iter().map(run).collect(),
            };
            for (job, steps) in round.zip(results?) {
                let Part { outputs, skipped, .. } = &parts[job % parts.len()];
                let signal = &mut output[job / parts.len() * made * channels..][..made * channels];
                self.arrange(
                    &steps[skipped * channels..][..outputs.len() * channels],
                    signal,
                    outputs.start,
                );
            }
        }
        progress.step("running", jobs, jobs)
    }

    /// Copies outputs `[step][channel]` into one `signal` in the model's layout, from step `first`.
    pub(crate) fn arrange(&self, steps: &[f32], signal: &mut [f32], first: usize) {
        let channels = usize::from(self.output().channels);
        if channels == 1 || self.checked().network().exit.layout == Layout::ChannelsLast {
            return signal[first * channels..][..steps.len()].copy_from_slice(steps);
        }
        let length = (signal.len() / channels).max(1);
        for (channel, plane) in signal.chunks_mut(length).enumerate() {
            let values = steps.chunks_exact(channels).map(|step| step[channel]);
            plane[first..].iter_mut().zip(values).for_each(|(to, value)| *to = value);
        }
    }
}

/// Signals of one length, one after another in a model's layout.
#[derive(Clone, Copy)]
pub(crate) struct Signals<'a> {
    samples: Samples<'a>,
    count: usize,
    channels: usize,
    pub steps: usize,
    layout: Layout,
}

impl<'a> Signals<'a> {
    pub fn new(model: &Model, count: usize, samples: Samples<'a>) -> Self {
        let (channels, layout) =
            (usize::from(model.input().channels), model.checked().network().entry.layout);
        let steps = (samples.len() / channels).checked_div(count).unwrap_or(0);
        Self { samples, count, channels, steps, layout }
    }

    fn values(self) -> usize {
        self.count * self.channels * self.steps
    }

    /// These `steps` of one signal.
    pub fn series(self, signal: usize, steps: &Range<usize>) -> Series<Samples<'a>> {
        let [step_stride, channel_stride] = strides(self.layout, self.steps, self.channels);
        let start = signal * self.channels * self.steps + steps.start * step_stride;
        let values = match self.samples {
            Samples::Floats(floats) => Samples::Floats(&floats[start..]),
            Samples::Counts(counts) => Samples::Counts(&counts[start..]),
        };
        Series { values, steps: steps.len(), step_stride, channel_stride }
    }
}

/// What the engine remembers of one signal.
#[derive(Clone, Debug)]
pub(super) struct Signal(Vec<u8>);

impl Signal {
    pub fn start(model: &Model) -> Result<Self> {
        let plan = model.timestream()?;
        let mut state = vec![0; plan.state_bytes()];
        plan.start(&mut state).map_err(refusal)?;
        Ok(Self(state))
    }

    /// Appends the outputs that `input` settles, as `[step][channel]`.
    pub fn feed(
        &mut self,
        model: &Model,
        mut input: Series<Samples>,
        outputs: &mut Vec<f32>,
    ) -> Result<()> {
        while input.steps > 0 {
            let taken = self.advance(model, Some(input), input.steps, outputs)?.taken;
            input.steps -= taken;
            let start = if input.steps > 0 { taken * input.step_stride } else { 0 };
            input.values = match input.values {
                Samples::Floats(floats) => Samples::Floats(&floats[start..]),
                Samples::Counts(counts) => Samples::Counts(&counts[start..]),
            };
        }
        Ok(())
    }

    /// Appends the outputs that depend on the signal's end.
    pub fn finish(&mut self, model: &Model, outputs: &mut Vec<f32>) -> Result<()> {
        while !self.advance(model, None, 1024, outputs)?.ended {}
        Ok(())
    }

    /// One call of the engine, with room for about this many `steps`.
    fn advance(
        &mut self,
        model: &Model,
        input: Option<Series<Samples>>,
        steps: usize,
        outputs: &mut Vec<f32>,
    ) -> Result<engine::Flow> {
        let (plan, channels, held) =
            (model.timestream()?, usize::from(model.output().channels), outputs.len());
        let room = steps + plan.burst();
        outputs.resize(held + room * channels, 0.0);
        let output = Series::interleaved(&mut outputs[held..], room, channels);
        let flow =
            in_arena(plan.arena_bytes(), |arena| plan.advance(&mut self.0, input, output, arena))?;
        outputs.truncate(held + flow.given * channels);
        Ok(flow)
    }
}
