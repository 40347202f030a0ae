//! How long work talks to its caller.

use sky::Note;

use crate::Result;

/// Receives what a command assumed and how far it has come. Any thread may call it.
pub trait Progress: Sync {
    /// Something that the user may want to know, such as what was done to a file.
    fn note(&self, _text: &str) {}

    /// An assumption that can change the answer. By default it is a note like any other.
    fn warn(&self, text: &str) {
        self.note(text);
    }

    /// Passes on a note from [`sky`].
    fn tell(&self, note: &Note) {
        match note {
            Note::Info(text) => self.note(text),
            Note::Assumption(text) => self.warn(text),
        }
    }

    /// `done` of `total` steps of `stage` are finished. An error, usually
    /// [`Error::Interrupted`](crate::Error::Interrupted), stops the work.
    fn step(&self, _stage: &str, _done: usize, _total: usize) -> Result<()> {
        Ok(())
    }
}

/// Ignores all progress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silent;

impl Progress for Silent {}
