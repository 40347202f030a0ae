//! `skysieve._native`: the library's functions, for the Python package around it.
//!
//! That package converts arrays, and holds the signatures and the documentation. Summaries cross
//! as the JSON text that `--json` prints.

mod analyses;
mod clean;
mod cleaned;
mod commands;
mod error;
mod inputs;
mod keywords;
mod model;
mod study;
mod work;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::analyses::{regions, spectra};
    #[pymodule_export]
    use crate::clean::{clean, validate, validate_array};
    #[pymodule_export]
    use crate::cleaned::Cleaned;
    #[pymodule_export]
    use crate::commands::{demo, inspect, main, plot, quantize, simulate, train};
    #[pymodule_export]
    use crate::error::{
        AssumptionWarning, Error, FormatError, ImplausibleError, MismatchError, OverwriteError,
        UnstatedError,
    };
    #[pymodule_export]
    use crate::model::{Model, Stream, digest};
    #[pymodule_export]
    use crate::study::{Store, Study};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
