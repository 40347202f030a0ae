//! Bands of multipoles.

use std::ops::Range;

use crate::{Error, Result};

/// Adjoining bands of multipoles, each from its lower edge up to but without its upper edge.
#[derive(Clone, Debug, PartialEq)]
pub struct Bins {
    edges: Vec<f64>,
}

impl Bins {
    /// Bands between rising `edges`.
    pub fn from_edges(edges: Vec<f64>) -> Result<Self> {
        let valid = |pair: &[f64]| 0.0 <= pair[0] && pair[0] < pair[1] && pair[1].is_finite();
        if edges.len() < 2 || !edges.windows(2).all(valid) {
            return Err(Error::invalid(
                "a bin would have no modes; give two or more edges that rise from zero or above",
            ));
        }
        Ok(Self { edges })
    }

    /// As many whole bands of `width` multipoles as fit from ℓ = 2 to `lmax`.
    pub fn linear(width: usize, lmax: usize) -> Result<Self> {
        let count = lmax.saturating_sub(1).checked_div(width).unwrap_or(0);
        if count == 0 {
            return Err(Error::invalid(format!(
                "a bin of {width} multipoles has no modes, or too few, from ℓ = 2 to ℓmax = \
                 {lmax}; use a width from 1 to ℓmax − 1"
            )));
        }
        Self::from_edges((0..=count).map(|bin| (2 + bin * width) as f64).collect())
    }

    /// Bands from ℓ = 2 to `lmax` at most, a third as wide as their first multipole and no wider than
    /// `widest`. A mask that keeps a `share` of the sky cannot part multipoles nearer than about
    /// 1/share, and any but a slight one ties neighbours together.
    pub fn graded(share: f64, widest: usize, lmax: usize) -> Result<Self> {
        let narrowest = ((1.0 / share).round() as usize).max(1 + usize::from(share < 0.9));
        let next = |&ell: &usize| Some(ell + (ell / 3).min(widest).max(narrowest).max(1));
        let edges = std::iter::successors(Some(2), next).take_while(|&edge| edge <= lmax + 1);
        Self::from_edges(edges.map(|edge| edge as f64).collect()).map_err(|_| {
            Error::invalid(format!(
                "the mask keeps {:.2}% of the sky, too little for any bin below ℓ = {lmax}; cut \
                 less, or give finer maps",
                100.0 * share
            ))
        })
    }

    /// The number of bands, which is at least one.
    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    /// The edges, one more than the bands.
    pub fn edges(&self) -> &[f64] {
        &self.edges
    }

    /// The band that holds `ell`.
    pub fn index(&self, ell: f64) -> Option<usize> {
        self.edges.partition_point(|&edge| edge <= ell).checked_sub(1).filter(|&b| b < self.count())
    }

    /// The whole multipoles of each band.
    pub fn multipoles(&self) -> impl ExactSizeIterator<Item = Range<usize>> + '_ {
        self.edges.windows(2).map(|pair| pair[0].ceil() as usize..pair[1].ceil() as usize)
    }

    /// The modes in each bin on a `share` of the sky: that times Σ (2ℓ + 1).
    pub fn modes(&self, share: f64) -> Vec<f64> {
        self.multipoles().map(|ells| share * (ells.end.pow(2) - ells.start.pow(2)) as f64).collect()
    }

    /// The mean of each band's whole multipoles.
    pub fn centres(&self) -> Vec<f64> {
        self.multipoles().map(|ells| (ells.start + ells.end - 1) as f64 / 2.0).collect()
    }
}
