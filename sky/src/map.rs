//! A sky map in memory.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::healpix::reorder;
use crate::simd::vectorized;
use crate::{Error, Grid, Nside, Ordering, Result};

/// The value that marks a missing pixel in HEALPix files. In memory it is NaN.
pub const UNSEEN: f32 = -1.6375e30;

/// Multiplies stored values by `factor`, and makes NaN of those that are UNSEEN (at any precision)
/// or not finite, or whose value in `seen` is not positive.
pub fn calibrate(values: &mut [f32], factor: f64, seen: Option<&[f32]>) {
    let factor = factor as f32;
    let convert = move |value: f32, seen: bool| {
        if seen & (value.abs() < 1e29) { value * factor } else { f32::NAN }
    };
    vectorized(
        pulp::Arch::new(),
        #[inline(always)]
        || match seen {
            Some(seen) => values.iter_mut().zip(seen).for_each(|(v, &s)| *v = convert(*v, s > 0.0)),
            None => values.iter_mut().for_each(|value| *value = convert(*value, true)),
        },
    );
}

/// A Stokes parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stokes {
    /// Intensity, as a temperature.
    #[serde(alias = "I")]
    T,
    /// Linear polarization along the meridian.
    Q,
    /// Linear polarization at 45° to the meridian, with the COSMO sign.
    U,
}

impl Stokes {
    /// T, Q and U.
    pub const ALL: [Self; 3] = [Self::T, Self::Q, Self::U];
}

impl fmt::Display for Stokes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// An element of a pixel's inverse noise covariance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Weight {
    /// The weight of T.
    TT,
    /// The weight of Q.
    QQ,
    /// The element between Q and U, with the COSMO sign.
    QU,
    /// The weight of U.
    UU,
}

impl Weight {
    /// TT, QQ, QU and UU.
    pub const ALL: [Self; 4] = [Self::TT, Self::QQ, Self::QU, Self::UU];
}

/// A full-sky map of some Stokes parameters, and perhaps their weights.
///
/// Values are µK_CMB in the COSMO convention, weights are µK_CMB⁻², and a missing pixel is NaN.
/// Every plane has one value for each pixel of the grid.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    grid: Grid,
    planes: [Option<Vec<f32>>; 3],
    weights: [Option<Vec<f32>>; 4],
}

impl Map {
    /// A map without planes; add them with [`Map::with`].
    pub fn new(grid: Grid) -> Self {
        Self { grid, planes: Default::default(), weights: Default::default() }
    }

    /// Adds or replaces a Stokes plane.
    pub fn with(mut self, stokes: Stokes, values: Vec<f32>) -> Result<Self> {
        self.planes[stokes as usize] = Some(self.full_sky(values)?);
        Ok(self)
    }

    /// Adds or replaces a plane of weights.
    pub fn with_weight(mut self, weight: Weight, values: Vec<f32>) -> Result<Self> {
        self.weights[weight as usize] = Some(self.full_sky(values)?);
        Ok(self)
    }

    /// Resolution, ordering and frame.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The resolution.
    pub fn nside(&self) -> Nside {
        self.grid.nside()
    }

    /// A Stokes plane, if the map has it.
    pub fn plane(&self, stokes: Stokes) -> Option<&[f32]> {
        self.planes[stokes as usize].as_deref()
    }

    /// A Stokes plane to change in place.
    pub fn plane_mut(&mut self, stokes: Stokes) -> Option<&mut [f32]> {
        self.planes[stokes as usize].as_deref_mut()
    }

    /// A Stokes plane that the caller cannot do without.
    pub fn require(&self, stokes: Stokes) -> Result<&[f32]> {
        self.plane(stokes).ok_or_else(|| {
            Error::invalid(format!("the map has no Stokes {stokes}; give a map that has"))
        })
    }

    /// Removes a Stokes plane and returns it.
    pub fn take(&mut self, stokes: Stokes) -> Option<Vec<f32>> {
        self.planes[stokes as usize].take()
    }

    /// The Stokes planes that the map has, in the order T, Q, U.
    pub fn planes(&self) -> impl Iterator<Item = (Stokes, &[f32])> {
        Stokes::ALL.into_iter().filter_map(|stokes| Some((stokes, self.plane(stokes)?)))
    }

    /// Q and U together, to change in place.
    pub fn polarization_mut(&mut self) -> Option<(&mut [f32], &mut [f32])> {
        let [_, q, u] = &mut self.planes;
        q.as_deref_mut().zip(u.as_deref_mut())
    }

    /// A plane of weights, if the map has it.
    pub fn weight(&self, weight: Weight) -> Option<&[f32]> {
        self.weights[weight as usize].as_deref()
    }

    /// The same map in the given ordering. Nothing is copied if it has that ordering already.
    pub fn into_ordering(mut self, ordering: Ordering) -> Result<Self> {
        if ordering != self.grid.ordering() {
            self.grid = self.grid.with_ordering(ordering)?;
            for values in self.planes.iter_mut().chain(&mut self.weights).flatten() {
                *values = reorder(self.grid.nside(), values, ordering);
            }
        }
        Ok(self)
    }

    /// The number of pixels that are missing in any Stokes plane.
    pub fn missing(&self) -> usize {
        let planes: Vec<_> = self.planes().map(|(_, values)| values).collect();
        (0..self.grid.pixels()).filter(|&at| planes.iter().any(|plane| plane[at].is_nan())).count()
    }

    /// Makes each pixel missing, and without weight, whose entry in `cut` is true.
    pub fn blank(&mut self, cut: &[bool]) {
        for (planes, blank) in [(&mut self.planes[..], f32::NAN), (&mut self.weights[..], 0.0)] {
            for plane in planes.iter_mut().flatten() {
                plane.iter_mut().zip(cut).for_each(|(v, &cut)| *v = if cut { blank } else { *v });
            }
        }
    }

    fn full_sky(&self, values: Vec<f32>) -> Result<Vec<f32>> {
        let (given, needed, nside) = (values.len(), self.grid.pixels(), self.nside());
        if given != needed {
            return Err(Error::invalid(format!(
                "a plane has {given} values, but nside {nside} needs {needed}"
            )));
        }
        Ok(values)
    }
}
