//! NumPy `.npy` files.

use std::path::Path;

use ndarray::{ArrayD, ArrayView, Dimension};
use ndarray_npy::{ReadNpyError, ReadNpyExt, WritableElement, WriteNpyExt};

use crate::{Error, Result, output};

/// Reads float32 or float64 of either byte order and either memory order, as float32 in C order.
pub fn read(path: &Path) -> Result<ArrayD<f32>> {
    let bytes = std::fs::read(path).map_err(|cause| Error::read(path, cause))?;
    let array = parse(&bytes).map_err(|cause| {
        Error::file(path, format!("is not a float32 array ({cause}); save one with numpy.save"))
    })?;
    Ok(if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() })
}

fn parse(bytes: &[u8]) -> Result<ArrayD<f32>, Box<dyn std::error::Error>> {
    // Reading allocates what the header promises, so the promise is checked first.
    let header = ndarray_npy::npy::header::Header::from_reader(&mut &*bytes)?;
    if header.shape.iter().fold(4, |size: usize, &axis| size.saturating_mul(axis)) > bytes.len() {
        return Err("its header promises more than it holds".into());
    }
    match ArrayD::<f32>::read_npy(bytes) {
        Err(ReadNpyError::WrongDescriptor(_)) => {
            Ok(ArrayD::<f64>::read_npy(bytes)?.mapv(|v| v as f32))
        }
        array => Ok(array?),
    }
}

/// Writes an array, atomically.
pub fn write<T: WritableElement, D: Dimension>(
    path: &Path,
    array: ArrayView<'_, T, D>,
) -> Result<()> {
    Ok(output::write_with(path, |out| array.write_npy(out).map_err(std::io::Error::other))?)
}
