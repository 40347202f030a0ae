//! A model on the instrument firmware, in this process or on an emulated board.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use firmware_sim::host::{self, Outcome, Session};
pub use firmware_sim::host::{Fault, Faults, Platform};
use firmware_sim::message::Health;
use serde::Serialize;
use sky::Stokes;

use crate::clean::Network;
use crate::{Error, Model, Result};

/// A running board. As a [`Network`] it stands in for its model, with the same bits.
pub struct Board {
    platform: Platform,
    /// The model's name and the board's, with which every error starts.
    subject: String,
    state: Mutex<State>,
}

struct State {
    /// After a failure only its message is kept, so that other threads do not wait to fail too.
    session: std::result::Result<Session, String>,
    ticks: u64,
    summary: BoardSummary,
}

/// What a board has done so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BoardSummary {
    /// The platform's name.
    pub board: &'static str,
    /// Instructions, not cycles, that an emulated board spent in inference, link excluded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    /// The board's own counts since its last reset.
    pub health: Health,
    /// Requests sent again, because a frame was lost or the board was slow to answer.
    pub resent: u64,
    /// Times that the board forgot the session.
    pub resets: u64,
    /// For a model that gives Q and U, the most polarized pixel that the board saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quick_look: Option<firmware_sim::QuickLook>,
}

impl Board {
    /// Flashes `model` and starts the firmware.
    pub fn start(model: &Model, platform: Platform, faults: &Faults) -> Result<Self> {
        let card = model.card()?;
        let name = model.path().map_or(card.name, |path| path.display().to_string());
        let subject = format!("{name} on {}", platform.name());
        let mut session =
            platform.start(model.bytes(), faults).map_err(|e| failure(&subject, &e))?;
        if card.maps.is_some_and(|maps| maps.stokes_out == [Stokes::Q, Stokes::U]) {
            session = session.with_quick_look();
        }
        let summary = BoardSummary { board: platform.name(), ..BoardSummary::default() };
        let state = Mutex::new(State { session: Ok(session), ticks: 0, summary });
        Ok(Self { platform, subject, state })
    }

    /// What it has done so far.
    pub fn summary(&self) -> BoardSummary {
        let state = self.state();
        BoardSummary {
            instructions: self.platform.instructions(state.ticks),
            ..state.summary.clone()
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn failure(subject: &str, error: &impl fmt::Display) -> Error {
    Error::invalid(format!("{subject}: {error}"))
}

impl State {
    fn book(&mut self, outcome: Outcome) {
        let summary = &mut self.summary;
        self.ticks += outcome.ticks;
        summary.health = outcome.health;
        summary.resent += outcome.resent;
        summary.resets += outcome.resets;
        let looks = outcome.quick_look.into_iter().chain(summary.quick_look);
        summary.quick_look = looks
            .filter(|look| look.amplitude.is_finite())
            .max_by_key(|look| (look.amplitude.to_bits(), look.angle_degrees.to_bits()));
    }
}

impl Network for Board {
    fn run_samples(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let mut state = self.state();
        let session = state.session.as_mut().map_err(|error| failure(&self.subject, error))?;
        let outcome = session.run(input, output).map_err(|error: host::Error| {
            state.session = Err(error.to_string());
            failure(&self.subject, &error)
        })?;
        state.book(outcome);
        Ok(())
    }
}

impl fmt::Display for BoardSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { board, health, resent, resets, .. } = self;
        let Health { missing, out_of_range, bad_frames, stack_bytes, .. } = health;
        write!(f, "board    {board}")?;
        if let Some(count) = self.instructions {
            write!(
                f,
                ", emulated: {count} instructions (not cycles), {stack_bytes} bytes of stack"
            )?;
        }
        write!(f, "\nhealth   {missing} missing, {out_of_range} out of range, ")?;
        writeln!(f, "{bad_frames} bad frames, {resent} sent again, {resets} resets")?;
        self.quick_look.map_or(Ok(()), |look| {
            writeln!(f, "peak     polarization {:.1} at {:.1}°", look.amplitude, look.angle_degrees)
        })
    }
}
