//! From several masks and the maps' gaps to the one tapered mask that spectra are measured under.

use super::{Mask, Taper};
use crate::Result;

/// The least width, in degrees and in pixels, of the taper that sharp edges get. Left sharp, they
/// scatter large scales into the multipoles that the beam has dimmed.
const DEFAULT_WIDTH: (f64, f64) = (2.0, 2.0);
/// The same for purification, which takes the taper's second derivative.
const PURIFYING_WIDTH: (f64, f64) = (5.0, 4.0);

/// How masks are tapered. By default only sharp edges are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tapering {
    /// The profile.
    pub taper: Taper,
    /// Tapers the whole mask over this many degrees, or not at all if 0.
    pub degrees: Option<f64>,
    /// Whether B will be purified, which needs every edge smooth.
    pub purifying: bool,
}

/// What [`Tapering::apply`] made.
#[derive(Clone, Debug)]
pub struct Tapered {
    /// The product of the masks, tapered, without the missing pixels.
    pub mask: Mask,
    /// The pixels that the masks keep and the maps lack.
    pub missing: usize,
    /// The width in degrees that sharp edges got by default, if any did.
    pub default_degrees: Option<f64>,
}

impl Tapering {
    /// Multiplies `masks` on the grid of `observed`, which is 0 where a map has no data, as
    /// [`Mask::without_missing`] leaves it.
    pub fn apply(&self, masks: &[Mask], observed: &Mask) -> Result<Tapered> {
        let grid = observed.grid();
        let mut smooth = Mask::full(grid)?;
        let mut sharp = smooth.clone();
        for mask in masks {
            // A sharp mask stays one, although averaging it onto coarser pixels blurs its edge.
            let product = if mask.is_binary() { &mut sharp } else { &mut smooth };
            *product = product.product(mask)?;
        }
        let asked = smooth.product(&sharp)?;
        let kept = asked.product(observed)?;
        let lost = || asked.values().iter().zip(kept.values()).map(|(asked, kept)| asked != kept);
        let missing = lost().filter(|&lost| lost).count();

        // Gaps leave the user's own taper as it is, unless purification needs them smooth too.
        let sharp_gaps = missing > 0 && (self.purifying || smooth.is_binary());
        let (mask, default_degrees) = match self.degrees {
            Some(0.0) => (kept, None),
            Some(degrees) => (kept.apodize(self.taper, degrees)?, None),
            None if !sharp_gaps && !sharp.values().contains(&0.0) => (kept, None),
            None => {
                let (least, pixels) = if self.purifying { PURIFYING_WIDTH } else { DEFAULT_WIDTH };
                let degrees = (pixels * grid.nside().pixel_size().to_degrees()).clamp(least, 60.0);
                let holes = Mask::new(grid, lost().map(|lost| f32::from(!lost)).collect())?;
                let edges = sharp.product(&holes)?.apodize(self.taper, degrees)?;
                (smooth.product(&edges)?, Some(degrees))
            }
        };
        Ok(Tapered { mask, missing, default_degrees })
    }
}
