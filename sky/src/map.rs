//! A sky map in memory.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::harmonics::Spin;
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

    /// The spin of the field that it belongs to.
    pub const fn spin(self) -> Spin {
        match self {
            Self::T => Spin::Zero,
            Self::Q | Self::U => Spin::Two,
        }
    }

    /// The fields among `stokes`: T, and Q with U.
    pub fn fields(stokes: &[Self]) -> impl Iterator<Item = &[Self]> {
        stokes.chunk_by(|a, b| a.spin() == b.spin())
    }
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

    /// The element on the diagonal for a Stokes parameter.
    pub const fn of(stokes: Stokes) -> Self {
        match stokes {
            Stokes::T => Self::TT,
            Stokes::Q => Self::QQ,
            Stokes::U => Self::UU,
        }
    }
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

    /// A map of these Stokes planes.
    pub fn from_planes(
        grid: Grid,
        planes: impl IntoIterator<Item = (Stokes, Vec<f32>)>,
    ) -> Result<Self> {
        planes
            .into_iter()
            .try_fold(Self::new(grid), |map, (stokes, values)| map.with(stokes, values))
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

    /// The planes of weights that the map has.
    pub fn weights(&self) -> impl Iterator<Item = (Weight, &[f32])> {
        Weight::ALL.into_iter().filter_map(|weight| Some((weight, self.weight(weight)?)))
    }

    /// Whether every Stokes plane has its weight.
    pub fn has_weights(&self) -> bool {
        self.planes().all(|(stokes, _)| self.weight(Weight::of(stokes)).is_some())
    }

    /// Gives every pixel that is not missing one weight, in each plane for which `weight` has one.
    pub fn with_even_weights(mut self, weight: impl Fn(Stokes) -> Option<f64>) -> Result<Self> {
        for stokes in Stokes::ALL {
            let Some((values, even)) = self.plane(stokes).zip(weight(stokes)) else { continue };
            let weights = values.iter().map(|value| if value.is_nan() { 0.0 } else { even as f32 });
            let weights = weights.collect();
            self = self.with_weight(Weight::of(stokes), weights)?;
            self.weights[Weight::QU as usize].take_if(|_| stokes != Stokes::T);
        }
        Ok(self)
    }

    /// The same values without weights.
    #[must_use]
    pub fn without_weights(self) -> Self {
        Self { weights: Default::default(), ..self }
    }

    /// The same with only these Stokes planes, and their weights.
    #[must_use]
    pub fn keeping(mut self, kept: &[Stokes]) -> Self {
        for stokes in Stokes::ALL.into_iter().filter(|stokes| !kept.contains(stokes)) {
            (self.planes[stokes as usize], self.weights[Weight::of(stokes) as usize]) =
                (None, None);
            self.weights[Weight::QU as usize].take_if(|_| stokes != Stokes::T);
        }
        self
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
        Stokes::ALL.into_iter().for_each(|stokes| self.blank_plane(stokes, cut));
    }

    /// The same for one Stokes parameter.
    pub fn blank_plane(&mut self, stokes: Stokes, cut: &[bool]) {
        let fill = |plane: &mut Option<Vec<f32>>, blank: f32| {
            let pixels = plane.iter_mut().flatten().zip(cut);
            pixels.for_each(|(value, &cut)| *value = if cut { blank } else { *value });
        };
        fill(&mut self.planes[stokes as usize], f32::NAN);
        fill(&mut self.weights[Weight::of(stokes) as usize], 0.0);
        if stokes != Stokes::T {
            fill(&mut self.weights[Weight::QU as usize], 0.0);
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
