//! `--on BOARD` and `--on DEVICE`, for the commands that run a model.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::Context;
use crate::board::{Board, BoardSummary, Fault, Faults, Target};
use crate::separate::Runner;
use crate::{Model, Result};

/// Where the network runs.
#[derive(Debug, clap::Args)]
pub struct BoardArgs {
    /// Run the network in the instrument firmware: on a serial port such as /dev/ttyACM0, in this
    /// process (sim), or emulated (cortex-m0, cortex-m4, cortex-m7, cortex-m55, riscv32, leon3, s390x,
    /// wasm32)
    #[arg(long, value_name = "BOARD|DEVICE", conflicts_with = "kernel")]
    on: Option<String>,
    /// The serial port's bits a second [default: 921600]
    #[arg(long, value_name = "N", requires = "on")]
    baud: Option<u32>,
    /// Inflict these on the board and its link, as chosen by --seed
    #[arg(
        long,
        value_name = "KIND,...",
        value_delimiter = ',',
        ignore_case = true,
        requires = "on"
    )]
    #[arg(value_parser = one_of(Fault::ALL, Fault::name))]
    faults: Vec<Fault>,
}

fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|&each| name(each))).try_map(move |given| {
        all.iter().copied().find(|&each| name(each).eq_ignore_ascii_case(&given)).ok_or("unknown")
    })
}

impl BoardArgs {
    /// Whether `--on` was given.
    pub fn is_asked(&self) -> bool {
        self.on.is_some()
    }

    /// The board, if one was asked for.
    pub fn open<'a>(&self, model: &'a Model, context: &'a Context) -> Result<Option<Board<'a>>> {
        let Some(name) = &self.on else { return Ok(None) };
        let seed = context.seed.unwrap_or(0);
        let faults = Faults { kinds: self.faults.clone(), seed, ..Faults::default() };
        Board::open(model, &Target::named(name, self.baud)?, &faults, context).map(Some)
    }

    /// Gives `job` the board, if one was asked for, or else the model itself.
    pub fn run<T>(
        &self,
        model: &Model,
        context: &Context,
        job: impl FnOnce(&dyn Runner) -> Result<T>,
    ) -> Result<(T, Option<BoardSummary>)> {
        let Some(board) = self.open(model, context)? else { return Ok((job(model)?, None)) };
        Ok((job(&board)?, Some(board.summary())))
    }
}

/// A command's report, and the board's if there was one.
#[derive(serde::Serialize)]
pub struct WithBoard<'a, T> {
    #[serde(flatten)]
    pub report: &'a T,
    #[serde(flatten)]
    pub board: Option<BoardSummary>,
}

impl<T: serde::Serialize> WithBoard<'_, T> {
    /// Prints both, the board's lines first.
    pub fn print(&self, context: &Context, text: impl std::fmt::Display) -> Result<()> {
        let board = self.board.as_ref().map(BoardSummary::to_string).unwrap_or_default();
        context.report(self, format_args!("{board}{text}"))
    }
}
