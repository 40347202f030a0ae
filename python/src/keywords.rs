//! A Python function's arguments, read by name.

use std::any::TypeId;
use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use clap::error::ContextKind;
use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use skysieve::cli::keywords::keyword;

use crate::error::refusal;

/// The `locals()` of a function of the Python package. Every error names its argument.
#[derive(FromPyObject)]
pub struct Keywords<'py>(Bound<'py, PyDict>);

impl<'py> Keywords<'py> {
    pub fn py(&self) -> Python<'py> {
        self.0.py()
    }

    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        let value = self.0.as_any().get_item(name)?;
        value.extract::<T>().map_err(|cause| self.wrong_type(name, cause.into()))
    }

    /// A string, parsed as on the command line.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Option<T>> {
        let parsed = self.get::<Option<String>>(name)?.map(|text| text.parse()).transpose();
        parsed.map_err(|cause| refusal(format!("{name}: {cause}")))
    }

    /// A command's options, through the declaration that the command line parses. A keyword that
    /// is absent or `None` keeps its default.
    pub fn options<T: clap::Args>(&self) -> PyResult<T> {
        let command = T::augment_args(clap::Command::new("skysieve").no_binary_name(true));
        let (mut options, mut positional) = (Vec::new(), vec![OsString::from("--")]);
        for option in command.get_arguments() {
            let (name, switch) = keyword(option).unwrap_or((option.get_id().to_string(), None));
            let Some(given) = self.0.get_item(&name)?.filter(|given| !given.is_none()) else {
                continue;
            };
            let values = || words(option, &given).map_err(|cause| self.wrong_type(&name, cause));
            match (option.get_long(), switch) {
                (None, _) => positional.extend(values()?),
                (Some(long), None) => {
                    options
                        .extend(values()?.iter().map(|value| joined(format!("--{long}"), value)));
                }
                (Some(long), Some(on)) => {
                    options.extend(
                        (self.get::<bool>(&name)? == on).then(|| format!("--{long}").into()),
                    );
                }
            }
        }
        let matches = command.try_get_matches_from(options.into_iter().chain(positional));
        matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| usage(&error))
    }

    fn wrong_type(&self, name: &str, cause: PyErr) -> PyErr {
        PyTypeError::new_err(format!("{name}: {}", cause.value(self.py())))
    }
}

/// The values that the shell would give an option: one for each item of a list, and `KEY=VALUE`
/// for each of a dict.
fn words(option: &clap::Arg, given: &Bound<PyAny>) -> PyResult<Vec<OsString>> {
    let wanted = option.get_value_parser().type_id();
    let integers =
        [TypeId::of::<u8>(), TypeId::of::<u32>(), TypeId::of::<u64>(), TypeId::of::<usize>()];
    let word = |value: Bound<PyAny>| -> PyResult<OsString> {
        match value.extract::<PathBuf>() {
            _ if integers.iter().any(|&id| wanted == id) => {
                Ok(value.extract::<i128>()?.to_string().into())
            }
            Ok(text) if wanted != TypeId::of::<f64>() => Ok(text.into()),
            _ => Ok(value.extract::<f64>()?.to_string().into()),
        }
    };
    if let Ok(entries) = given.cast::<PyDict>() {
        entries
            .iter()
            .map(|(key, value)| Ok(joined(key.str()?.to_string(), &word(value)?)))
            .collect()
    } else if given.is_instance_of::<PyList>() || given.is_instance_of::<PyTuple>() {
        given.try_iter()?.map(|value| word(value?)).collect()
    } else {
        Ok(vec![word(given.clone())?])
    }
}

fn joined(key: String, value: &OsString) -> OsString {
    let mut word = OsString::from(key + "=");
    word.push(value);
    word
}

/// The parser's complaint, about a keyword.
fn usage(error: &clap::Error) -> PyErr {
    let part = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let option = part(ContextKind::InvalidArg);
    let name =
        option.trim_start_matches('-').split(' ').next().unwrap_or_default().replace('-', "_");
    let cause = match (error.source(), part(ContextKind::ValidValue)) {
        (Some(cause), _) => cause.to_string(),
        (None, choices) if !choices.is_empty() => format!("give one of {choices}"),
        (None, _) => error.kind().to_string(),
    };
    match part(ContextKind::InvalidValue) {
        value if value.is_empty() => refusal(format!("{name}: {cause}")),
        value => refusal(format!("{name} cannot be {value}: {cause}")),
    }
}
