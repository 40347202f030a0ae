//! A loaded model, and running it on arrays and streams.

use std::borrow::Borrow;
use std::path::PathBuf;

use numpy::prelude::*;
use numpy::{PyArrayDyn, PyReadonlyArrayDyn};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;
use skysieve::arrays::{self, Input};
use skysieve::board::{Board, Faults, Target};
use skysieve::engine::{Digest, Kernel, Samples};
use skysieve::inspect::ModelFacts;
use skysieve::{Silent, builtin};

use crate::error::{exception, json, refusal};
use crate::work::{kept_pool, work};

/// Up to this many values of a per-pixel model or a stream run on the calling thread.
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

    fn is_stream(&self) -> bool {
        self.0.checked().is_stream()
    }

    /// `board` is the name and the baud rate of one to run on.
    fn run<'py>(
        &self,
        array: Array<'py>,
        out: Option<Bound<'py, PyAny>>,
        threads: Option<usize>,
        board: Option<(String, Option<u32>)>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, model, input) = (array.py(), &self.0, array.input()?);
        let shape = model.output_shape(input.shape).map_err(exception)?;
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
        if let (Samples::Floats(floats), None, false) = (input.values, &board, self.is_stream()) {
            self.run_samples(py, floats, values, threads)?;
        } else if board.is_none() && input.values.len() <= FEW_VALUES {
            py.detach(|| arrays::run_into(model, None, input, values, &Silent))
                .map_err(exception)?;
        } else {
            let keywords = [("threads", threads)].into_py_dict(py)?.extract()?;
            work(&keywords, |progress| {
                let target = board.map(|(name, baud)| Target::named(&name, baud)).transpose()?;
                let open = |target| Board::open(model, &target, &Faults::default(), progress);
                arrays::run_into(
                    model,
                    target.map(open).transpose()?.as_ref(),
                    input,
                    values,
                    progress,
                )
            })?;
        }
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
        let cost = model.bytes().len() as u64 * model.input().pixels() as u64;
        let samples = (WORK_BETWEEN_SIGNALS / cost).max(1) as usize;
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

/// Floats, or a stream's counts.
#[derive(FromPyObject)]
enum Array<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Counts(PyReadonlyArrayDyn<'py, i16>),
}

impl<'py> Array<'py> {
    fn py(&self) -> Python<'py> {
        match self {
            Self::Floats(array) => array.py(),
            Self::Counts(array) => array.py(),
        }
    }

    fn input(&self) -> PyResult<Input<'_>> {
        Ok(match self {
            Self::Floats(array) => Input { shape: array.shape(), values: array.as_slice()?.into() },
            Self::Counts(array) => Input { shape: array.shape(), values: array.as_slice()?.into() },
        })
    }
}

/// A Python object's model, which it keeps alive.
struct Held(Py<Model>);

impl Borrow<skysieve::Model> for Held {
    fn borrow(&self) -> &skysieve::Model {
        &self.0.get().0
    }
}

#[pyclass(module = "skysieve._native")]
pub struct Stream(skysieve::model::Stream<Held>);

#[pymethods]
impl Stream {
    #[new]
    fn new(model: Py<Model>) -> PyResult<Self> {
        skysieve::model::Stream::new(Held(model)).map(Self).map_err(exception)
    }

    fn latency(&self) -> usize {
        self.0.latency()
    }

    fn feed<'py>(
        &mut self,
        piece: Array<'py>,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        let (py, Input { shape, values }) = (piece.py(), piece.input()?);
        let pool = (values.len() > FEW_VALUES).then(|| kept_pool(py, threads)).transpose()?;
        let mut feed = || self.0.feed(shape, values);
        let output = py.detach(|| match pool {
            Some(pool) => pool.install(feed),
            None => feed(),
        });
        Ok(output.map_err(exception)?.into_pyarray(py))
    }

    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        Ok(py.detach(|| self.0.finish()).map_err(exception)?.into_pyarray(py))
    }
}

#[pyfunction]
pub fn digest(array: PyReadonlyArrayDyn<f32>) -> PyResult<String> {
    let values = array.as_slice()?;
    Ok(format!("{:016x}", array.py().detach(|| Digest::of(values))))
}
