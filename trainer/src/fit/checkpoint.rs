//! Everything that a run needs in order to go on, and its file.
//!
//! The file is the magic, a version byte, the postcard encoding of [`State`], and the 64-bit xxHash
//! of all that, little-endian.

use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::optimizer::OptimizerState;
use super::{FitError, Record};

const MAGIC: &[u8] = b"skysieve checkpoint\n";
const VERSION: u8 = 1;

/// A run between two steps.
#[derive(Serialize, Deserialize)]
pub struct State {
    /// A hash of all that decides the run.
    pub fingerprint: u64,
    /// Steps taken.
    pub step: u64,
    /// Wall time spent on them, over all sittings.
    pub seconds: f64,
    /// The sum of the training losses since the last record.
    pub recent_loss: f64,
    pub history: Vec<Record>,
    pub parameters: Vec<f32>,
    /// The parameters at the record with the lowest validation loss.
    pub best: Vec<f32>,
    pub optimizer: OptimizerState,
}

/// The hash that checkpoints use.
pub fn hash(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

impl State {
    /// Reads the checkpoint of the run with this fingerprint, if the file exists.
    pub fn read(path: &Path, fingerprint: u64) -> Result<Option<Self>, FitError> {
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(sky::Error::read(path, cause).into()),
        };
        let refuse = |cause| FitError::Checkpoint { path: path.to_owned(), cause };
        let damaged = || refuse("is damaged");
        match bytes.strip_prefix(MAGIC).and_then(|rest| rest.first()) {
            Some(&VERSION) => {}
            Some(_) => return Err(refuse("was written by a later release of Skysieve")),
            None => return Err(refuse("is not a checkpoint")),
        }
        let (content, sum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        if hash(content) != u64::from_le_bytes(*sum) {
            return Err(damaged());
        }
        let state: Self =
            postcard::from_bytes(&content[MAGIC.len() + 1..]).map_err(|_| damaged())?;
        if state.fingerprint != fingerprint {
            return Err(refuse("belongs to another recipe, seed or set of maps"));
        }
        Ok(Some(state))
    }

    /// Replaces the checkpoint in one step.
    pub fn write(&self, path: &Path) -> Result<(), FitError> {
        let header = [MAGIC, &[VERSION]].concat();
        let mut bytes = postcard::to_extend(self, header).expect("a vector always has room");
        bytes.extend(hash(&bytes).to_le_bytes());
        Ok(sky::output::write(path, bytes)?)
    }
}
