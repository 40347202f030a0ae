//! From an ONNX file to a model for the engine.

use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use trainer::graph::Graph;
use trainer::quantize::QuantizeError;

use crate::card::{Geometry, Separation};
use crate::{Card, Error, Progress, Result, npy, output};

/// The key in a card's `training` table that gives the float network's path from the model's folder.
pub const ONNX_KEY: &str = "onnx";

/// What [`quantize`] made.
#[derive(Clone, Debug, Serialize)]
pub struct Quantized {
    /// The float network's weights and biases.
    pub parameters: usize,
    /// The size of the model file.
    pub flash_bytes: usize,
    /// The calibration samples that were used.
    pub samples: usize,
    /// rms(engine − float) / rms(float) on those.
    pub relative_rms: f64,
}

/// Quantizes the network in `onnx` for inputs like the samples in the NumPy file `calibration`,
/// and writes it to `model`.
///
/// `card` names a TOML [`Card`], which a model needs to clean maps.
pub fn quantize(
    onnx: &Path,
    calibration: &Path,
    card: Option<&Path>,
    model: &Path,
    progress: &dyn Progress,
) -> Result<Quantized> {
    output::check(model, [onnx, calibration].into_iter().chain(card))?;
    let array = npy::read(calibration)?;
    let sample = array.shape().get(1..).unwrap_or_default();
    let graph = trainer::onnx::read(onnx, Some(sample));
    let graph = graph.map_err(|cause| Error::file(onnx, cause.to_string()))?;
    let wanted = graph.input_layout.dims(graph.input_shape());
    if sample != wanted {
        let found = array.shape();
        let problem = format!("has the shape {found:?}; give any number of samples of {wanted:?}");
        return Err(Error::file(calibration, problem));
    }
    let mut card = match card {
        Some(path) => read_card(path, &graph).map_err(|error| error.in_file(path))?,
        None => Card::new(onnx.file_stem().unwrap_or_default().to_string_lossy()),
    };
    let way = way_between(model, onnx).map_err(|cause| Error::write(model, cause))?;
    card.training.insert(ONNX_KEY.into(), way.to_string_lossy().as_ref().into());

    let total = array.shape()[0];
    let values = array.into_raw_vec_and_offset().0;
    let quantized =
        trainer::quantize::quantize(&graph, &values, &card.to_toml()).map_err(|cause| {
            let of_samples =
                matches!(cause, QuantizeError::NoSamples | QuantizeError::Length { .. });
            Error::file(if of_samples { calibration } else { onnx }, cause.to_string())
        })?;
    if quantized.skipped > 0 {
        let skipped = quantized.skipped;
        progress.note(&format!("left out {skipped} calibration samples that hold missing values"));
    }
    output::write(model, &quantized.bytes)?;
    Ok(Quantized {
        parameters: graph.parameters(),
        flash_bytes: quantized.bytes.len(),
        samples: total - quantized.skipped,
        relative_rms: quantized.relative_rms,
    })
}

fn read_card(path: &Path, graph: &Graph) -> Result<Card> {
    let card = Card::from_toml(&sky::text::read(path)?)?;
    if card.name.is_empty() {
        return Err(Error::invalid("is empty or has no name; a card starts with name = \"...\""));
    }
    card.maps.as_ref().map_or(Ok(()), |maps| check_fit(maps, graph))?;
    Ok(card)
}

fn check_fit(maps: &Separation, graph: &Graph) -> Result<()> {
    let (input, output) = (graph.input_shape(), graph.output_shape());
    let (side, channels) = match &maps.geometry {
        Geometry::Pixel => (1, [maps.channels(), maps.stokes_out.len()]),
        Geometry::Patch(patch) => {
            (patch.size, [patch.encoding.inputs(maps.bands.len()), patch.encoding.outputs()])
        }
    };
    let sizes = [input.size(), output.size()] == [[side; 2]; 2];
    if sizes && channels == [input.channels, output.channels] {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "describes {} inputs and {} outputs of {side}x{side}, but the network takes {input} and \
         gives {output}; correct its bands, Stokes parameters or geometry",
        channels[0], channels[1]
    )))
}

/// The path of `file` from the folder of `model`, which stays right when both move together.
fn way_between(model: &Path, file: &Path) -> std::io::Result<PathBuf> {
    let (from, to) = (sky::output::folder_of(model).canonicalize()?, file.canonicalize()?);
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    Ok(up.chain(to.components().skip(shared)).collect())
}
