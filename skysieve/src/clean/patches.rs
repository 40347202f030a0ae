//! Patch models: the sky is cut into tiles, which are cleaned and blended.

use sky::Map;

use super::{BandMap, Network};
use crate::card::{PatchLayout, Separation};
use crate::{Error, Progress, Result};

pub fn separate(
    _maps: &Separation,
    _layout: &PatchLayout,
    _bands: &[BandMap],
    _network: &dyn Network,
    _progress: &dyn Progress,
) -> Result<Map> {
    Err(Error::invalid("patch models cannot clean whole maps yet; use `run` on patches"))
}
