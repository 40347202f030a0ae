//! What callers hand over: files, or arrays in memory.

pub use sky::observation::{Arrays, Input, Source};
use sky::{Ordering, Unit};

/// What applies to all inputs.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    /// The unit of inputs that state none.
    pub unit: Option<Unit>,
    /// The ordering of inputs that state none.
    pub ordering: Option<Ordering>,
    /// The beam of inputs that state none.
    pub beam_arcmin: Option<f64>,
    /// Pixels where this map is zero come out missing. It may have any nside and ordering.
    pub mask: Option<Source<'a>>,
    /// Accept bands, units and weights as given, even if they look mistaken.
    pub trust: bool,
}
