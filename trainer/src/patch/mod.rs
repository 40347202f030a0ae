//! Patch networks.

use serde::Deserialize;

/// A recipe's `[patch]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PatchRecipe {}

impl PatchRecipe {
    /// Refuses values that make no sense, naming the key.
    pub(crate) fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
