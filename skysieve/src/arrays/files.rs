//! Running a model from one `.npy` file to another.

use std::path::Path;

use ndarray::Axis;

use super::{Input, RunSummary, run_on};
use crate::npy::slabs::{Slab, SlabReader, SlabWriter};
use crate::{Model, Progress, Result, Silent, npy};

/// The values of a stream that are in memory at once, for each thread.
const SLAB_VALUES: usize = 1 << 18;

/// Runs the array in the file `input`, and writes the outputs to the file `output`, atomically.
/// Signals pass through in slabs, so that memory does not grow with their length.
pub fn run_file(
    model: &Model,
    input: &Path,
    output: &Path,
    progress: &dyn Progress,
) -> Result<RunSummary> {
    if let Some(time_axes) = model.time_axes()
        && let Some(reader) = SlabReader::open(input)
    {
        let shape = model.output_shape(reader.shape()).map_err(|error| error.in_file(input))?;
        return run_slabs(model, time_axes, reader, (output, &shape), progress);
    }
    let samples = npy::read_samples(input)?;
    let given = Input::from(&samples);
    model.output_shape(given.shape).map_err(|error| error.in_file(input))?;
    let (array, summary) = run_on(model, None, given, progress)?;
    npy::write(output, array.view())?;
    Ok(summary)
}

fn run_slabs(
    model: &Model,
    [from, to]: [usize; 2],
    mut reader: SlabReader,
    (output, shape): (&Path, &[usize]),
    progress: &dyn Progress,
) -> Result<RunSummary> {
    let (signals, steps) = (shape[0], reader.shape()[from]);
    let budget = SLAB_VALUES * rayon::current_num_threads();
    let values = |shape: &[usize]| shape[1..].iter().product::<usize>();
    let together = match reader.interleaves_batch() {
        true => signals.max(1),
        false => (budget / values(shape).max(values(reader.shape())).max(1)).max(1),
    };
    let parts = model.parts(steps, budget / together.min(signals).max(1));
    let mut writer = SlabWriter::create(output, shape)?;
    let mut summary = RunSummary::of(model, reader.shape(), &[]);
    for first in (0..signals).step_by(together) {
        let batch = first..signals.min(first + together);
        let mut withheld = vec![0; batch.len()];
        for part in &parts {
            progress.step(
                "running",
                first * steps + part.inputs.start * batch.len(),
                signals * steps,
            )?;
            let samples = reader.read(&Slab {
                batch: batch.clone(),
                axis: from,
                along: part.inputs.clone(),
            })?;
            let mut array = super::outputs(model, None, Input::from(&samples), &Silent)?;
            array.slice_axis_inplace(
                Axis(to),
                (part.skipped..part.skipped + part.outputs.len()).into(),
            );
            for (count, signal) in withheld.iter_mut().zip(array.outer_iter()) {
                *count += signal.fold(0, |count, value| count + usize::from(value.is_nan()));
            }
            writer.write(
                &Slab { batch: batch.clone(), axis: to, along: part.outputs.clone() },
                array.view(),
            )?;
        }
        summary.count(model, withheld);
    }
    progress.step("running", signals * steps, signals * steps)?;
    Ok(RunSummary { digest: format!("{:016x}", writer.commit()?), ..summary })
}
