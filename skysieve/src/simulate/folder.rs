//! What an output folder holds already. A folder keeps one simulation, and never loses an
//! observation to it.

use std::path::{Path, PathBuf};

use sky::Instrument;
use sky::fits::MapFile;
use sky::simulate::{Split, release};

use crate::{Error, Result};

/// The instrument's description, which also tells the names of its bands' files.
pub const INSTRUMENT_FILE: &str = "simulated_instrument.toml";

/// Simulated maps have the names of the released ones, which must not be lost to them.
pub fn spare_observations(folder: &Path, names: impl IntoIterator<Item = String>) -> Result<()> {
    for path in names.into_iter().map(|name| folder.join(name)) {
        if path.is_file() && MapFile::open(&path).is_ok_and(|map| map.text("SIMSEED").is_none()) {
            let problem = "was not simulated, and would be replaced; choose another folder";
            return Err(Error::file(&path, problem));
        }
    }
    Ok(())
}

/// The maps that an earlier simulation wrote to `folder`. A copy under another name is the user's.
pub fn earlier_maps(folder: &Path) -> Vec<PathBuf> {
    let Ok(instrument) = Instrument::load(folder.join(INSTRUMENT_FILE)) else { return Vec::new() };
    let is_earlier = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let map = path.is_file().then(|| MapFile::open(path))?.ok()?;
        map.text("SIMSEED")?;
        let nside = map.grid(None).ok()?.nside();
        let mut names = Vec::from_iter(map.text("COMPNENT").map(truth_name));
        for band in &instrument.bands {
            names.push(signal_name(&band.name));
            for split in [Split::Whole, Split::First, Split::Second] {
                let name = |smoothed| release::file_name(&instrument, band, nside, smoothed, split);
                names.extend([false, true].map(name));
            }
        }
        Some(names.iter().any(|own| own == name))
    };
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_earlier(path) == Some(true)).collect()
}

/// The file of one part of the sky.
pub fn truth_name(component: &str) -> String {
    format!("truth_{component}.fits")
}

/// The file of a band without noise.
pub fn signal_name(band: &str) -> String {
    format!("signal_{band}.fits")
}
