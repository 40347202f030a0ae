//! What a map or a model holds.

mod layers;
mod map;
mod model;

use std::fmt;
use std::io::Read;
use std::path::Path;

use engine::format::MAGIC;
use serde::Serialize;
use sky::fits::MapFile;

pub use self::layers::{LayerFacts, LayerTable};
pub use self::map::{ColumnFacts, MapFacts};
pub use self::model::{ModelFacts, StreamFacts};
use crate::{Model, Result};

/// A description of a map or of a model.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Inspection {
    /// A HEALPix file.
    Map(MapFacts),
    /// A `.sieve` file or a built-in model.
    Model(Box<ModelFacts>),
}

/// Describes a map file, a model file or a built-in model.
pub fn inspect(name_or_path: &Path) -> Result<Inspection> {
    let mut magic = MAGIC.map(|_| 0);
    let has_magic = name_or_path.is_file()
        && std::fs::File::open(name_or_path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == MAGIC;
    let is_model = match name_or_path.extension() {
        Some(extension) => extension == "sieve",
        None => !name_or_path.exists() || name_or_path.is_dir(),
    };
    Ok(if has_magic || is_model {
        Inspection::Model(Box::new(ModelFacts::of(&Model::load(name_or_path)?)?))
    } else {
        Inspection::Map(MapFacts::of(&MapFile::open(name_or_path)?)?)
    })
}

/// Describes a model file or a built-in model, with the table of its layers.
pub fn inspect_layers(name_or_path: &Path) -> Result<Inspection> {
    let model = Model::load(name_or_path)?;
    let layer_table = Some(LayerTable::of(&model)?);
    Ok(Inspection::Model(Box::new(ModelFacts { layer_table, ..ModelFacts::of(&model)? })))
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map(map) => map.fmt(f),
            Self::Model(model) => model.fmt(f),
        }
    }
}
