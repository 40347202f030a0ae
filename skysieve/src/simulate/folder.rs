//! What an output folder holds already. A folder keeps the maps of one seed, and never loses an
//! observation to it.

use std::path::{Path, PathBuf};

use sky::fits::MapFile;
use sky::instrument::BUILT_IN;
use sky::simulate::{Split, release};
use sky::{Instrument, Nside};

use super::SimulateOptions;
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

/// The maps of an earlier simulation in `folder` that would be taken for those of a new one: all of
/// another seed or number, every truth, and the bands of the new `instrument` at the new `nside`.
///
/// A copy under another name is the user's, and is not among them.
pub fn stale_maps(folder: &Path, new: &SimulateOptions, instrument: &Instrument) -> Vec<PathBuf> {
    let earlier = Instrument::load(folder.join(INSTRUMENT_FILE)).into_iter();
    let built_in = BUILT_IN.iter().filter_map(|(name, _)| Instrument::built_in(name));
    let known: Vec<_> = earlier.chain(built_in).collect();
    let is_stale = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let map = (name.ends_with(".fits") && path.is_file()).then(|| MapFile::open(path))?.ok()?;
        let same_draw = map.text("SIMSEED")? == new.seed.to_string()
            && map.text("SIMNUM")? == new.number.to_string();
        let nside = map.grid(None).ok()?.nside();
        let is_of = |instrument: &Instrument| band_names(instrument, nside).any(|own| own == name);
        Some(
            map.text("COMPNENT").is_some_and(|component| truth_name(component) == name)
                || nside.get() == new.nside && is_of(instrument)
                || !same_draw && known.iter().any(is_of),
        )
    };
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_stale(path) == Some(true)).collect()
}

/// Every name that a simulation may give a map of an instrument's bands.
fn band_names(instrument: &Instrument, nside: Nside) -> impl Iterator<Item = String> {
    instrument.bands.iter().flat_map(move |band| {
        let released = [Split::Whole, Split::First, Split::Second].map(|split| {
            [false, true]
                .map(|smoothed| release::file_name(instrument, band, nside, smoothed, split))
        });
        released.into_iter().flatten().chain([signal_name(&band.name)])
    })
}

/// The file of one part of the sky.
pub fn truth_name(component: &str) -> String {
    format!("truth_{component}.fits")
}

/// The file of a band without noise.
pub fn signal_name(band: &str) -> String {
    format!("signal_{band}.fits")
}
