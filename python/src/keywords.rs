//! A Python function's arguments, read by name.

use std::fmt::Display;
use std::str::FromStr;

use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::refusal;

/// The `locals()` of a function of the Python package. Every error names its argument.
#[derive(FromPyObject)]
pub struct Keywords<'py>(Bound<'py, PyDict>);

impl<'py> Keywords<'py> {
    pub fn py(&self) -> Python<'py> {
        self.0.py()
    }

    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        self.0.as_any().get_item(name)?.extract::<T>().map_err(|cause| {
            let cause: PyErr = cause.into();
            PyTypeError::new_err(format!("{name}: {}", cause.value(self.py())))
        })
    }

    /// The value, or `default` for `None`.
    pub fn get_or<T: FromPyObjectOwned<'py>>(&self, name: &str, default: T) -> PyResult<T> {
        Ok(self.get::<Option<T>>(name)?.unwrap_or(default))
    }

    /// A string, parsed as on the command line.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Option<T>> {
        let parsed = self.get::<Option<String>>(name)?.map(|text| text.parse()).transpose();
        parsed.map_err(|cause| refusal(format!("{name}: {cause}")))
    }
}
