//! Whole arrays and streams through a board, which is sent the model if it lacks it.

mod job;
mod upload;

use engine::format::BOARD_LAYERS;
use engine::{Model, RunError, Samples};

use self::job::{Job, Task};
use super::exchange::{Break, Exchange};
use super::{Error, Link};
use crate::QuickLook;
use crate::message::{Health, Ready, Refusal, Reply, Request, VERSION};

/// The resets in a row, with nothing completed between them, after which the host gives up.
const MAX_RESETS: u32 = 8;

/// What a run brought, besides its output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// What is withheld, as [`engine::Engine::run`] counts it: samples, or the steps of a stream.
    pub missing: usize,
    /// The time that the engine took, link excluded, by the board's clock.
    pub ticks: u64,
    /// The time from bytes in to bytes out, since the board's last reset.
    pub busy_ticks: u64,
    /// The core's frequency, if the ticks are its cycles.
    pub cycles_per_second: Option<u32>,
    /// The engine's cycles on the emulated Cortex-M4.
    pub modelled_cycles: Option<u64>,
    /// If asked for, one for each output pixel.
    pub quick_look: Vec<QuickLook>,
    /// The board's own counts.
    pub health: Health,
    /// Requests that were sent again, because a frame was lost or the board was slow.
    pub resent: u64,
    /// Times that the board forgot the session, or was unplugged.
    pub resets: u64,
    /// Times that the model was sent to the board.
    pub uploads: u64,
    /// Bytes on the link, in both directions.
    pub link_bytes: u64,
}

/// How a run is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The model is on its way to the board.
    Uploading {
        /// Bytes.
        done: usize,
        /// Bytes.
        total: usize,
    },
    /// Results are coming.
    Running {
        /// Output values.
        done: usize,
        /// Output values.
        total: usize,
        /// Bytes on the link in this run.
        link_bytes: u64,
    },
    /// The device has gone. The run goes on when it is back.
    Unplugged,
    /// The board has not answered yet.
    Waiting,
}

/// Hears each [`Event`]. An error, usually [`Error::Interrupted`], stops the run.
pub type Observer<'a> = dyn FnMut(Event) -> Result<(), Error> + 'a;

/// A board, and the model that it is to run.
pub struct Session {
    exchange: Exchange,
    file: Vec<u8>,
    quick_look: bool,
}

impl Session {
    /// Talks over `link` to a board that is to run the model `file`.
    pub fn new(link: Box<dyn Link>, file: &[u8]) -> Result<Self, Error> {
        if Model::load(file)?.network().layers.len() > BOARD_LAYERS {
            return Err(Error::Refused(Refusal::Unsupported));
        }
        Ok(Self { exchange: Exchange::new(link), file: file.to_vec(), quick_look: false })
    }

    /// Asks for amplitude and angle too. The model's two outputs must be Q and U.
    pub fn with_quick_look(self) -> Self {
        Self { quick_look: true, ..self }
    }

    /// Runs samples as [`engine::Engine::run`] does, and carries on after a reset from the last
    /// whole sample. After an error, `output` means nothing.
    pub fn run(&mut self, input: &[f32], output: &mut [f32]) -> Result<Outcome, Error> {
        self.run_observed(input, output, &mut |_| Ok(()))
    }

    /// Like [`run`](Self::run), and tells `observer` how it goes.
    pub fn run_observed(
        &mut self,
        input: &[f32],
        output: &mut [f32],
        observer: &mut Observer,
    ) -> Result<Outcome, Error> {
        self.carry_out(Task::Samples(input), output, observer)
    }

    /// Runs one whole stream of any length, with both ends as `[step][channel]`. `output` has room
    /// for exactly [`Model::output_steps`]. After a reset it goes back only as far as it must.
    pub fn run_stream(
        &mut self,
        input: Samples,
        output: &mut [f32],
        observer: &mut Observer,
    ) -> Result<Outcome, Error> {
        self.carry_out(Task::Stream(input), output, observer)
    }

    /// Asks what the board holds now, and what it has room for.
    pub fn ask_board(&mut self) -> Result<Ready, Error> {
        begin(&mut self.exchange, false, &mut |_| Ok(())).map_err(|stop| match stop {
            Break::Failed(error) => error,
            Break::Lost => Error::Resetting(1),
        })
    }

    fn carry_out(
        &mut self,
        task: Task,
        output: &mut [f32],
        observer: &mut Observer,
    ) -> Result<Outcome, Error> {
        let model = Model::load(&self.file)?;
        if task.output_values(&model) != Some(output.len()) {
            return Err(RunError::Length.into());
        }
        (self.exchange.resent, self.exchange.bytes) = (0, 0);
        let mut job = Job::new(&mut self.exchange, &model, self.quick_look, output, observer);
        let mut fruitless = 0;
        while fruitless < MAX_RESETS {
            let before = job.done;
            match job.meet(&self.file).and_then(|()| job.run(task)) {
                Ok(()) => return Ok(job.into_outcome()),
                Err(Break::Failed(error)) => return Err(error),
                Err(Break::Lost) => job.outcome.resets += 1,
            }
            fruitless = if job.done > before { 0 } else { fruitless + 1 };
        }
        Err(Error::Resetting(MAX_RESETS))
    }
}

fn begin(
    exchange: &mut Exchange,
    quick_look: bool,
    observer: &mut Observer,
) -> Result<Ready, Break> {
    exchange.ask(observer, Request::Begin { version: VERSION, quick_look }, |reply| {
        let Reply::Ready(ready) = reply else { return None };
        Some(ready)
    })
}
