//! Arguments that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;

use engine::Kernel;
use sky::{Ordering, Unit};

use crate::arrays::kernel_named;
use crate::clean::{Input, Options, Source};
use crate::{Model, Result};

/// A model, and the kernel to run it on.
#[derive(Debug, clap::Args)]
pub struct ModelArgs {
    /// A built-in model's name, or a .sieve file
    #[arg(value_name = "MODEL")]
    pub name: PathBuf,
    /// A kernel that `inspect MODEL` lists; all give the same bits [default: the fastest]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
}

impl ModelArgs {
    pub fn load(&self) -> Result<Model> {
        let kernel = self.kernel.as_deref().map_or_else(|| Ok(Kernel::fastest()), kernel_named)?;
        Model::load_on(&self.name, kernel)
    }
}

/// One map for each band, and how to read them.
#[derive(Debug, clap::Args)]
pub struct MapArgs {
    /// One HEALPix FITS file for each band, in any order; BAND=FILE states the band
    #[arg(required = true, value_name = "MAP")]
    pub maps: Vec<OsString>,
    /// Leave out the pixels where this map is zero; any nside and ordering
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// The unit of files that state none: K, mK or uK, with _CMB or _RJ
    #[arg(long)]
    unit: Option<Unit>,
    /// The ordering of files that state none
    #[arg(long, value_name = "ring|nested")]
    ordering: Option<Ordering>,
    /// The beam of files that state none
    #[arg(long, value_name = "ARCMIN")]
    beam: Option<f64>,
    /// Accept bands, units and weights as given, even if they look mistaken
    #[arg(long)]
    trust_inputs: bool,
}

impl MapArgs {
    pub fn inputs(&self) -> Vec<Input<'static>> {
        self.maps.iter().map(Input::parse).collect()
    }

    pub fn options(&self) -> Options<'static> {
        Options {
            unit: self.unit,
            ordering: self.ordering,
            beam_arcmin: self.beam,
            mask: self.mask.clone().map(Source::File),
            trust: self.trust_inputs,
        }
    }
}
