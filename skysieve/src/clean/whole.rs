//! Files or arrays as whole maps in memory, for the commands that analyze them.

use sky::Ordering;
use sky::fits::ReadOptions;
use sky::observation::{Expected, OpenOptions};

use super::Input;
use crate::{Progress, Result};

pub(crate) struct BandMap {
    pub map: sky::Map,
    pub beam_arcmin: Option<f64>,
}

pub(crate) trait ReadMap {
    /// The map in RING order, and its beam if that is stated.
    fn read(&self, assumed: &ReadOptions, progress: &dyn Progress) -> Result<BandMap>;
}

impl ReadMap for Input<'_> {
    fn read(&self, assumed: &ReadOptions, progress: &dyn Progress) -> Result<BandMap> {
        let options = OpenOptions {
            unit: assumed.unit,
            ordering: assumed.ordering,
            ..OpenOptions::default()
        };
        let expected = Expected { stokes: assumed.stokes.clone(), ..Expected::default() };
        let observation =
            crate::observe(std::slice::from_ref(self), &options, &expected, progress)?;
        let beam_arcmin = observation.bands()[0].beam.as_ref().and_then(|beam| beam.fwhm_arcmin());
        Ok(BandMap { map: observation.in_ordering(Ordering::Ring)?.map(0)?, beam_arcmin })
    }
}
