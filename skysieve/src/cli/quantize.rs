//! `skysieve quantize`.

use std::path::PathBuf;

use super::Context;
use crate::Result;
use crate::quantize::{Quantized, quantize};

/// Turn an ONNX perceptron or U-Net into a model for the engine
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The float network
    #[arg(value_name = "NET.onnx")]
    network: PathBuf,
    /// Typical inputs, in the ONNX graph's own layout; the first axis is the batch
    #[arg(long, value_name = "X.npy")]
    calibrate: PathBuf,
    /// The bands, unit and target, without which the model runs on arrays but cannot clean maps
    #[arg(long, value_name = "CARD.toml")]
    card: Option<PathBuf>,
    /// The model to write
    #[arg(short, long, value_name = "NET.sieve")]
    output: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let Args { network, calibrate, card, output } = args;
    let quantized = quantize(&network, &calibrate, card.as_deref(), &output, context)?;
    let Quantized { parameters, flash_bytes, samples, relative_rms } = quantized;
    let summary = format!(
        "wrote {}: {parameters} parameters, {flash_bytes} bytes\n\
         engine against float, calibrated on {samples} samples: relative rms {relative_rms:.1e}",
        output.display()
    );
    context.report(&quantized, summary)
}
