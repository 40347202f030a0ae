//! What every command shares: its options, standard output and standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::{Error, Progress, Result};

/// The shared options, and the terminal as a [`Progress`].
#[derive(Debug)]
pub struct Context {
    /// `--seed`, if it was given.
    pub seed: Option<u64>,
    json: bool,
    last_shown: Mutex<Instant>,
}

impl Context {
    pub fn new(seed: Option<u64>, json: bool) -> Self {
        Self { seed, json, last_shown: Mutex::new(Instant::now()) }
    }

    /// Prints a command's result: `value` as one JSON object under `--json`, else `text`.
    pub fn report(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let mut out = io::stdout().lock();
        let printed = if self.json {
            serde_json::to_vec(value).map_err(io::Error::from).and_then(|json| out.write_all(&json))
        } else {
            out.write_all(text.to_string().trim_end().as_bytes())
        };
        match printed.and_then(|()| writeln!(out)) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::write(Path::new("standard output"), cause))
            }
            _ => Ok(()),
        }
    }
}

/// A terminal shows progress on one line that the next message erases; a log gets a line now
/// and then. Work goes on if standard error is closed.
impl Progress for Context {
    fn note(&self, text: &str) {
        let erase = if io::stderr().is_terminal() { "\x1b[K" } else { "" };
        let _ = writeln!(io::stderr(), "{erase}{text}");
    }

    fn warn(&self, text: &str) {
        self.note(&format!("warning: {text}"));
    }

    fn step(&self, stage: &str, done: usize, total: usize) -> Result<()> {
        let Ok(mut last_shown) = self.last_shown.try_lock() else { return Ok(()) };
        let mut out = io::stderr();
        let terminal = out.is_terminal();
        if terminal && done >= total {
            let _ = write!(out, "\x1b[K");
        } else if last_shown.elapsed() > Duration::from_millis(if terminal { 200 } else { 5000 }) {
            *last_shown = Instant::now();
            let end = if terminal { "\x1b[K\r" } else { "\n" };
            let _ = write!(out, "{stage}: {done}/{total}{end}");
        }
        Ok(())
    }
}
