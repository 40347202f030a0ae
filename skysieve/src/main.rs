//! The `skysieve` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    skysieve::cli::main(std::env::args_os()).into()
}
