//! The library's error type.

use std::path::Path;

pub use sky::ErrorKind;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request was refused. The message names the file, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a value that cannot be used.
    #[error(transparent)]
    Sky(#[from] sky::Error),
    /// The caller's [`Progress`](crate::Progress) asked to stop.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// A value that cannot be used; `problem` gives the cause and the remedy.
    pub fn invalid(problem: impl Into<String>) -> Self {
        sky::Error::invalid(problem).into()
    }

    /// A file that cannot be used; `problem` gives the cause and the remedy.
    pub fn file(path: &Path, problem: impl Into<String>) -> Self {
        sky::Error::file(path, problem).into()
    }

    /// A file that the system could not read.
    pub fn read(path: &Path, cause: std::io::Error) -> Self {
        sky::Error::read(path, cause).into()
    }

    /// A file that the system could not write.
    pub fn write(path: &Path, cause: std::io::Error) -> Self {
        sky::Error::write(path, cause).into()
    }

    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Sky(error) => error.kind(),
            Self::Interrupted => ErrorKind::Interrupted,
        }
    }

    /// Names the file that an error came from, unless it names one already.
    #[must_use]
    pub fn in_file(self, path: &Path) -> Self {
        match self {
            Self::Sky(error) => error.in_file(path).into(),
            other => other,
        }
    }
}
