//! The places and fluxes of polarized sources, fitted to B with a matched filter.

use rayon::prelude::*;

use super::matched_filter::MatchedFilter;
use super::stencil::{Stencil, Tangent};
use crate::harmonics::{Alm, Complex};

/// A source, as far as it has been fitted.
pub(super) struct Source {
    /// A pixel's centre would not do: what it leaves of a source at 1000σ bends a needlet method's
    /// weights for tens of degrees around.
    pub place: Tangent,
    /// Q + iU in the map of all bands.
    pub flux: Complex,
    /// Q + iU in each band.
    bands: Vec<Complex>,
}

impl Source {
    /// One without flux, in so many `bands`.
    pub fn new(place: Tangent, bands: usize) -> Self {
        Self { place, flux: Complex::ZERO, bands: vec![Complex::ZERO; bands] }
    }

    /// Takes one step of Newton's method, and returns the places before and after it. A source of flux
    /// A that lies δ from its place leaves the slope A·κ·δ there.
    fn follow(&mut self, detection: &[Vec<f32>; 2], filter: &MatchedFilter) -> [Stencil; 2] {
        let (grid, most) = (filter.grid(), filter.grid().nside().pixel_size());
        let before = Stencil::new(grid, &self.place);
        let [value, slopes @ ..] = before.read(detection);
        self.flux += value;
        let step = |slope: Complex| ((slope / self.flux).re / filter.curvature).clamp(-most, most);
        self.place = self.place.moved(slopes.map(step));
        [before, Stencil::new(grid, &self.place)]
    }
}

/// Fits `sources` to what they have `left` of each band's B, and to the `detection` of that. Returns the
/// change of their E and B in each band.
pub(super) fn improve(
    sources: &mut [Source],
    left: &[Alm],
    detection: &[Vec<f32>; 2],
    filter: &MatchedFilter,
) -> Vec<[Alm; 2]> {
    let steps: Vec<_> =
        sources.par_iter_mut().map(|source| source.follow(detection, filter)).collect();
    let fit = |(band, left): (usize, &Alm)| {
        let more = filter.flux(left);
        let old = sources.iter().map(|source| source.bands[band]).zip(&steps);
        let new: Vec<_> =
            old.clone().map(|(flux, [_, after])| flux + after.read(&more)[0]).collect();
        let points = (old.zip(&new))
            .flat_map(|((old, [before, after]), &new)| [(before, -old), (after, new)]);
        (filter.modes(points), new)
    };
    let (changes, fluxes): (Vec<_>, Vec<_>) = left.par_iter().enumerate().map(fit).unzip();
    for (at, source) in sources.iter_mut().enumerate() {
        source.bands = fluxes.iter().map(|band| band[at]).collect();
    }
    changes
}
