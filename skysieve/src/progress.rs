//! How long work talks to its caller.

use crate::Result;

/// Receives what a command assumed and how far it has come. Any thread may call it.
pub trait Progress: Sync {
    /// Something that the user should know, such as an assumption about a file.
    fn note(&self, _text: &str) {}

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
