//! `skysieve completions`.

use clap::CommandFactory;

use super::{Cli, Context};
use crate::Result;

/// Print a script that completes commands and options in a shell
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "skysieve", &mut script);
    let script = String::from_utf8_lossy(&script);
    context.report(&serde_json::json!({ "script": script }), &script)
}
