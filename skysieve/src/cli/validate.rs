//! `skysieve validate`.

use std::path::{Path, PathBuf};

use super::Context;
use super::inputs::{MapArgs, ModelArgs};
use crate::validate::{FloatNetwork, TOLERANCE, validate, validate_array};
use crate::{Result, npy};

/// Compare the engine with the float network, on whole maps or on one .npy array
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The float network [default: the built-in one, or NAME.onnx beside NAME.sieve]
    #[arg(long, value_name = "FILE")]
    onnx: Option<PathBuf>,
    /// The relative rms error above which the command fails
    #[arg(long, value_name = "ERROR", default_value_t = TOLERANCE)]
    tolerance: f64,
    #[command(flatten)]
    maps: MapArgs,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let model = args.model.load()?;
    let float = FloatNetwork::of(&model, args.onnx.as_deref())?;
    let validation = match &args.maps.maps[..] {
        [array] if Path::new(array).extension().is_some_and(|extension| extension == "npy") => {
            let path = Path::new(array);
            validate_array(&model, &float, npy::read(path)?.view(), context)
                .map_err(|e| e.in_file(path))?
        }
        _ => validate(&model, &float, &args.maps.inputs(), &args.maps.options, context)?,
    };
    context.report(&validation, &validation)?;
    validation.check(args.tolerance)
}
