//! Arguments that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;

use engine::Kernel;

use crate::arrays::kernel_named;
use crate::clean::{Input, Options};
use crate::separate::{self, Separator};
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
        Model::load_on(&self.name, self.kernel()?)
    }

    /// The model, or the method of that name.
    pub fn separator(&self) -> Result<Box<dyn Separator>> {
        separate::load(&self.name, self.kernel()?)
    }

    fn kernel(&self) -> Result<Kernel> {
        self.kernel.as_deref().map_or_else(|| Ok(Kernel::fastest()), kernel_named)
    }
}

/// The maps of every band, and what to make of them.
#[derive(Debug, clap::Args)]
pub struct MapArgs {
    /// HEALPix FITS files in any order, as [BAND=]FILE[:COLUMN]; halves, years and assemblies too
    #[arg(required = true, value_name = "MAP")]
    pub maps: Vec<OsString>,
    #[command(flatten)]
    pub options: Options,
}

impl MapArgs {
    pub fn inputs(&self) -> Vec<Input<'static>> {
        self.maps.iter().map(Input::parse).collect()
    }
}
