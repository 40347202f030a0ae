//! Per-pixel networks.

use serde::Deserialize;

/// A recipe's `[pixel]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PixelRecipe {}

impl PixelRecipe {
    /// Refuses values that make no sense, naming the key.
    pub(crate) fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
