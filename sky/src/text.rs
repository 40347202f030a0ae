//! Text files as editors and shells save them, and the names by which files are given.

use std::io::Read;
use std::path::Path;

use crate::{Error, Result};

/// Ten times a spectrum file of twenty columns up to ℓ = 20,000.
const MAX_BYTES: u64 = 64 << 20;

/// A file's text: UTF-8, or UTF-16 with a byte-order mark. Other bytes become U+FFFD, so that a µ
/// from another encoding does no harm in a comment.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::read(path, cause))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::file(path, "is over 64 MiB, too long for a text input; check the path"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Splits `FILE:COLUMN`. The name of a file that exists is never split.
pub fn split_column(argument: &Path) -> (&Path, Option<&str>) {
    match argument.to_str().and_then(|text| text.rsplit_once(':')) {
        Some((file, column)) if !argument.exists() && Path::new(file).exists() => {
            (Path::new(file), Some(column))
        }
        _ => (argument, None),
    }
}
