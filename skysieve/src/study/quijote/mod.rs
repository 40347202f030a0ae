//! The QUIJOTE study.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Analysis, Provenance, Report, Shared, Values};
use crate::output::StagedFolder;
use crate::{Error, Progress, Result};

/// What only this study takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Options {}

pub(super) struct Quijote {
    simulations: usize,
}

impl Quijote {
    pub fn open(_: &Shared, _: &Options, _: &dyn Progress) -> Result<Self> {
        Err(Error::invalid("this study is not written yet"))
    }
}

impl Analysis for Quijote {
    fn inputs(&self) -> Vec<(String, PathBuf)> {
        Vec::new()
    }

    fn outputs(&self) -> &'static [&'static str] {
        &[]
    }

    fn simulations(&self) -> usize {
        self.simulations
    }

    fn simulate(&self, _: usize) -> Result<Values> {
        Ok(Values::default())
    }

    fn assemble(
        &self,
        _: &[Values],
        _: &StagedFolder,
        _: &Provenance,
        _: &dyn Progress,
    ) -> Result<Report> {
        Ok(Report::new("QUIJOTE"))
    }
}
