//! `skysieve quantize`.

use std::path::PathBuf;

use super::Context;
use crate::Result;
use crate::quantize::{QuantizeOptions, Quantized, quantize};

/// Turn an ONNX network into a model for the engine
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The float network
    #[arg(value_name = "NET.onnx")]
    network: PathBuf,
    #[command(flatten)]
    options: QuantizeOptions,
    /// The model to write
    #[arg(short, long, value_name = "NET.sieve")]
    output: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let Args { network, options, output } = args;
    let quantized = quantize(&network, &output, &options, context)?;
    let Quantized { parameters, flash_bytes, layers, stream, samples, relative_rms } = quantized;
    let kind = if stream { ", for streams of any length" } else { "" };
    let summary = format!(
        "wrote {}: {parameters} parameters in {layers} layers, {flash_bytes} bytes{kind}\n\
         engine against float, calibrated on {samples} samples: relative rms {relative_rms:.1e}",
        output.display()
    );
    context.report(&quantized, summary)
}
