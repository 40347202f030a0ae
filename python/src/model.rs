//! A loaded model, and running it on arrays.

use std::path::PathBuf;

use numpy::prelude::*;
use numpy::{PyArrayDyn, PyReadonlyArrayDyn};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use skysieve::engine::{Digest, Kernel};
use skysieve::inspect::ModelFacts;
use skysieve::{arrays, builtin};

use crate::error::{exception, json, refusal};
use crate::work::kept_pool;

/// A per-pixel model runs this many values sooner than another thread would wake.
const FEW_VALUES: usize = 1 << 15;
/// The model's bytes times the pixels run between two looks for Ctrl-C: under a second's work.
const WORK_BETWEEN_SIGNALS: u64 = 1 << 36;

#[pyclass(frozen, module = "skysieve._native")]
pub struct Model(pub skysieve::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python, name: PathBuf, kernel: Option<&str>) -> PyResult<Self> {
        let kernel = kernel.map_or_else(|| Ok(Kernel::fastest()), arrays::kernel_named);
        py.detach(|| skysieve::Model::load_on(name, kernel?)).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn from_bytes(py: Python, file: &[u8]) -> PyResult<Self> {
        // A built-in model keeps its float network.
        let open = || match builtin::ALL.iter().find(|model| model.sieve == file) {
            Some(model) => skysieve::Model::load(model.name),
            None => skysieve::Model::from_bytes(file.to_vec()),
        };
        py.detach(open).map(Self).map_err(exception)
    }

    fn to_bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    fn facts(&self) -> PyResult<String> {
        json(&ModelFacts::of(&self.0).map_err(exception)?)
    }

    fn kernel(&self) -> &'static str {
        self.0.kernel().name()
    }

    fn run<'py>(
        &self,
        array: PyReadonlyArrayDyn<'py, f32>,
        out: Option<Bound<'py, PyAny>>,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = array.py();
        let shape = arrays::output_shape(&self.0, array.shape()).map_err(exception)?;
        let out = match out {
            Some(out) => out,
            // Through Python, an array that is too large is a MemoryError and not a panic.
            None => EMPTY.import(py, "numpy", "empty")?.call1((&shape, numpy::dtype::<f32>(py)))?,
        };
        let unfit = || {
            refusal(format!(
                "out must be a writable float32 array of shape {shape:?} in C order, which is \
                 not the input"
            ))
        };
        let output = out.cast::<PyArrayDyn<f32>>().ok();
        let output = output.filter(|out| out.shape() == shape && out.is_c_contiguous());
        let mut output = output.and_then(|out| out.try_readwrite().ok()).ok_or_else(unfit)?;
        let values = output.as_slice_mut().map_err(|_| unfit())?;
        self.run_samples(py, array.as_slice()?, values, threads)?;
        Ok(out)
    }
}

impl Model {
    fn run_samples(
        &self,
        py: Python,
        input: &[f32],
        output: &mut [f32],
        threads: Option<usize>,
    ) -> PyResult<()> {
        let model = &self.0;
        if model.checked().is_per_pixel() && input.len() <= FEW_VALUES {
            return py.detach(|| model.run(input, output)).map(drop).map_err(exception);
        }
        let pool = kept_pool(py, threads)?;
        let work = model.bytes().len() as u64 * model.input().pixels() as u64;
        let samples = (WORK_BETWEEN_SIGNALS / work).max(1) as usize;
        let samples = samples.next_multiple_of(8 * pool.current_num_threads());
        let inputs = input.chunks(samples.saturating_mul(model.input().values()));
        let outputs = output.chunks_mut(samples.saturating_mul(model.output().values()));
        for (input, output) in inputs.zip(outputs) {
            py.detach(|| pool.install(|| model.run(input, output))).map_err(exception)?;
            py.check_signals()?;
        }
        Ok(())
    }
}

#[pyfunction]
pub fn digest(array: PyReadonlyArrayDyn<f32>) -> PyResult<String> {
    let values = array.as_slice()?;
    Ok(format!("{:016x}", array.py().detach(|| Digest::of(values))))
}
