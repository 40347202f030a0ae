//! Refusals as Python exceptions, with the command line's messages.

use std::fmt::Display;
use std::io;

use pyo3::exceptions::PyValueError;
use pyo3::{PyErr, PyResult};
use skysieve::sky;

pyo3::create_exception!(
    skysieve,
    Error,
    PyValueError,
    "A map, a model or a request that cannot be used. The message gives the cause and the remedy."
);

/// What the system could not read or write is an `OSError`, and all else an [`Error`].
pub fn exception(error: impl Into<skysieve::Error>) -> PyErr {
    let error = error.into();
    match &error {
        skysieve::Error::Sky(sky::Error::Read { cause, .. } | sky::Error::Write { cause, .. }) => {
            io::Error::new(cause.kind(), error.to_string()).into()
        }
        _ => refusal(error),
    }
}

/// An [`Error`] with this message.
pub fn refusal(message: impl Display) -> PyErr {
    Error::new_err(message.to_string())
}

/// A summary as JSON.
pub fn json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(refusal)
}
