//! From the sphere to a patch.

use ndarray::{Array2, Array3, Array4, s};
use serde::{Deserialize, Serialize};

use super::Patch;
use super::projection::{Projection, Turn};
use crate::flat::Mode;
use crate::{Error, Grid, Map, Nside, Result, Stokes, Weight};

/// How a patch's pixel takes its value from the sphere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sampling {
    /// The weighted mean of the HEALPix pixels that it overlaps; their weights add. A pixel finer
    /// than the map's is interpolated linearly.
    #[default]
    Average,
    /// Like `Average`, with shares that fall linearly to the neighbouring pixels' centres. That
    /// smooths more, and folds less fine noise into the patch.
    Linear,
    /// The HEALPix pixel that holds its centre, with that pixel's weight and noise.
    Nearest,
}

impl Sampling {
    /// The FWHM of the Gaussian that smooths as much as the cut does, beyond the square window of
    /// the patch's own pixel. All three sizes have one unit.
    pub fn blur(self, pixel: f64, source_pixel: f64) -> f64 {
        let Kernel { wide, narrow } = Kernel::new(source_pixel / pixel, self);
        let variance = match self {
            Self::Average | Self::Linear => (wide * wide + narrow * narrow - 1.0) / 12.0,
            Self::Nearest => narrow * narrow / 12.0,
        };
        pixel * (8.0 * std::f64::consts::LN_2 * variance).sqrt()
    }

    /// [`Self::blur`] of a map of this `nside`.
    pub fn blur_arcmin(self, pixel_arcmin: f64, nside: Nside) -> f64 {
        self.blur(pixel_arcmin, 60.0 * nside.pixel_size().to_degrees())
    }
}

/// Q and U in a patch's frame.
#[derive(Clone, Debug, PartialEq)]
pub struct PolarizedCut {
    /// Stokes Q; NaN where nothing was observed.
    pub q: Array2<f32>,
    /// Stokes U; NaN where nothing was observed.
    pub u: Array2<f32>,
    /// The inverse of the mean variance of Q and U; 0 where nothing was observed. A map without
    /// weights counts as having 1 in each pixel.
    pub weight: Array2<f32>,
    /// About which share of each pixel was observed.
    pub coverage: Array2<f32>,
}

/// Q and U of several bands in a patch's frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    /// `[band, Q or U, row, column]`; NaN where unobserved.
    pub values: Array4<f32>,
    /// Their inverse variances, `[band, row, column]`; 0 where unobserved.
    pub weights: Array3<f32>,
}

/// One quantity without direction, such as T, in a patch.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalarCut {
    /// The values; NaN where nothing was observed.
    pub values: Array2<f32>,
    /// Their inverse variances; 0 where nothing was observed.
    pub weight: Array2<f32>,
    /// About which share of each pixel was observed.
    pub coverage: Array2<f32>,
}

/// A HEALPix pixel's part in the patch.
struct Source {
    pixel: u32,
    /// The first cell of the padded image that it adds to.
    corner: u32,
    turn: Turn,
}

/// Along one axis, the share of a HEALPix pixel that a patch's pixel takes: two boxes convolved.
/// Widths are in the patch's pixels.
#[derive(Clone, Copy)]
struct Kernel {
    wide: f64,
    narrow: f64,
}

impl Kernel {
    fn new(source_width: f64, sampling: Sampling) -> Self {
        let wide = source_width.max(1.0);
        Self { wide, narrow: if sampling == Sampling::Linear { wide } else { source_width } }
    }

    fn reach(self) -> f64 {
        0.5 * (self.wide + self.narrow)
    }

    /// Appends the shares of `taps` pixels for a source at `at` ≥ reach, and returns the first.
    #[inline]
    fn share(self, at: f64, taps: usize, shares: &mut Vec<f32>) -> usize {
        let (reach, scale) = (self.reach(), 1.0 / (self.wide * self.narrow));
        let first = (at - reach) as u32 + 1;
        shares.extend((0..taps as u32).map(|tap| {
            let overlap = reach - (f64::from(first + tap) - at).abs();
            (overlap.max(0.0).min(self.narrow) * scale) as f32
        }));
        first as usize
    }

    /// The transfer function at a phase of `phase` radians per pixel.
    fn window(self, phase: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { libm::sin(x) / x };
        sinc(0.5 * phase * self.wide) * sinc(0.5 * phase * self.narrow)
    }
}

/// The geometry of one patch on one HEALPix grid, worked out once for any number of maps.
pub struct Cutter {
    patch: Patch,
    sky: Grid,
    /// For columns and for rows; none for [`Sampling::Nearest`].
    kernels: Option<[Kernel; 2]>,
    /// Pixels that a source adds to along each axis, and the padding on each side.
    taps: usize,
    sources: Vec<Source>,
    /// For each source, `taps` shares of columns and then `taps` shares of rows.
    shares: Vec<f32>,
}

impl Cutter {
    /// The projection spreads HEALPix centres apart; up to this factor the kernels leave no gaps.
    const STRETCH_WITHOUT_GAPS: f64 = 1.15;

    /// Plans the cut of `patch` from maps on the grid `sky`.
    ///
    /// Fails if the map's pixels are wider than a quarter of the patch.
    pub fn new(patch: &Patch, sky: Grid, sampling: Sampling) -> Result<Self> {
        Self::within(patch, sky, sampling, |_| true)
    }

    /// Like [`Self::new`], but pixels of `sky` that are not kept count as unobserved.
    pub fn within(
        patch: &Patch,
        sky: Grid,
        sampling: Sampling,
        keep: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let grid = patch.grid;
        let side = (grid.nx as f64 * grid.dx).min(grid.ny as f64 * grid.dy);
        if 4.0 * sky.nside().pixel_size() > side {
            return Err(Error::invalid(format!(
                "nside {} is too coarse for a patch {:.1}° wide; use a finer map or a wider patch",
                sky.nside(),
                side.to_degrees()
            )));
        }
        let (sources, shares) = (Vec::new(), Vec::new());
        let mut cutter = Self { patch: *patch, sky, kernels: None, taps: 1, sources, shares };
        match sampling {
            Sampling::Average | Sampling::Linear => cutter.plan_average(sampling, keep),
            Sampling::Nearest => cutter.plan_nearest(keep),
        }
        Ok(cutter)
    }

    fn plan_average(&mut self, sampling: Sampling, keep: impl Fn(usize) -> bool) {
        let grid = self.patch.grid;
        let (x, y) = self.patch.offset(0, 0);
        let stretch = ((1.0 + x * x + y * y) / Self::STRETCH_WITHOUT_GAPS).max(1.0);
        let source = stretch * self.sky.nside().pixel_size();
        let kernels = [grid.dx, grid.dy].map(|pixel| Kernel::new(source / pixel, sampling));
        let taps = libm::ceil(2.0 * kernels[0].reach().max(kernels[1].reach())) as usize;
        (self.kernels, self.taps) = (Some(kernels), taps);
        let (padding, width) = (self.padding() as f64, self.padded_width());
        let margin = kernels.map(|kernel| kernel.reach() - 0.5);
        Projection::new(&self.patch).visit(self.sky, margin, keep, |place| {
            let column = kernels[0].share(place.x + padding, taps, &mut self.shares);
            let row = kernels[1].share(place.y + padding, taps, &mut self.shares);
            let corner = (row * width + column) as u32;
            self.sources.push(Source { pixel: place.pixel as u32, corner, turn: place.turn });
        });
    }

    fn plan_nearest(&mut self, keep: impl Fn(usize) -> bool) {
        let projection = Projection::new(&self.patch);
        for (row, column) in ndarray::indices(self.patch.grid.shape()) {
            let pixel = self.sky.pixel_towards(projection.vector(row, column));
            if keep(pixel) {
                let turn = projection.turn_at(self.sky.vector(pixel));
                let corner = self.padded_index(row, column) as u32;
                self.sources.push(Source { pixel: pixel as u32, corner, turn });
            }
        }
        self.shares = vec![1.0; 2 * self.sources.len()];
    }

    /// The patch that this cuts.
    pub fn patch(&self) -> &Patch {
        &self.patch
    }

    /// Whether no kept pixel falls in the patch.
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// About which share of each of the patch's pixels is kept.
    pub fn coverage(&self) -> Array2<f32> {
        self.covered(&self.sum(|_| terms(0.0, 0.0, 1.0)))
    }

    /// The factor by which the cut multiplies a mode's amplitude. The HEALPix pixel window is no
    /// part of it: that is already in the map.
    pub fn window(&self, mode: &Mode) -> f64 {
        let grid = self.patch.grid;
        match self.kernels {
            Some([x, y]) => x.window(mode.lx * grid.dx) * y.window(mode.ly * grid.dy),
            None => {
                let (kernel, size) =
                    (Kernel { wide: 1.0, narrow: 0.0 }, self.sky.nside().pixel_size());
                kernel.window(mode.lx * size) * kernel.window(mode.ly * size)
            }
        }
    }

    /// Cuts Q and U, turning each HEALPix pixel into the patch's frame before any averaging.
    ///
    /// A pixel counts as unobserved unless both are finite and its weight is positive.
    pub fn polarization(&self, map: &Map) -> Result<PolarizedCut> {
        if map.grid() != self.sky {
            return Err(Error::invalid(
                "the map's nside, ordering or frame is not the one that the cut was planned for",
            ));
        }
        let (q, u) = (map.require(Stokes::Q)?, map.require(Stokes::U)?);
        let weight = polarization_weight(map);
        let sums = self.sum(|source| {
            let at = source.pixel as usize;
            let (q, u) = source.turn.to_patch(q[at], u[at]);
            terms(q, u, weight(at))
        });
        Ok(PolarizedCut {
            q: sums.map(|sum| sum[0] / sum[2]),
            u: sums.map(|sum| sum[1] / sum[2]),
            weight: sums.map(|sum| sum[2]),
            coverage: self.covered(&sums),
        })
    }

    /// [`Self::polarization`] of each map.
    pub fn bands<'a>(&self, maps: impl ExactSizeIterator<Item = &'a Map>) -> Result<Cut> {
        let (rows, columns) = self.patch.grid.shape();
        let mut values = Array4::zeros((maps.len(), 2, rows, columns));
        let mut weights = Array3::zeros((maps.len(), rows, columns));
        for (band, map) in maps.enumerate() {
            let cut = self.polarization(map)?;
            values.slice_mut(s![band, 0, .., ..]).assign(&cut.q);
            values.slice_mut(s![band, 1, .., ..]).assign(&cut.u);
            weights.slice_mut(s![band, .., ..]).assign(&cut.weight);
        }
        Ok(Cut { values, weights })
    }

    /// Cuts one value per HEALPix pixel, with its inverse variances if there are any.
    pub fn scalar(&self, values: &[f32], weights: Option<&[f32]>) -> Result<ScalarCut> {
        let pixels = self.sky.pixels();
        if values.len() != pixels || weights.is_some_and(|weights| weights.len() != pixels) {
            return Err(Error::invalid(format!("the cut was planned for maps of {pixels} pixels")));
        }
        let sums = self.sum(|source| {
            let at = source.pixel as usize;
            terms(values[at], 0.0, weights.map_or(1.0, |weights| weights[at]))
        });
        Ok(ScalarCut {
            values: sums.map(|sum| sum[0] / sum[2]),
            weight: sums.map(|sum| sum[2]),
            coverage: self.covered(&sums),
        })
    }

    fn padding(&self) -> usize {
        self.taps + 1
    }

    fn padded_width(&self) -> usize {
        self.patch.grid.nx + 2 * self.padding()
    }

    fn padded_index(&self, row: usize, column: usize) -> usize {
        (row + self.padding()) * self.padded_width() + column + self.padding()
    }

    /// For each of the patch's pixels, the sum over sources of share × terms.
    fn sum(&self, terms: impl Fn(&Source) -> [f32; 4]) -> Array2<[f32; 4]> {
        let height = self.patch.grid.ny + 2 * self.padding();
        let mut sums = vec![[0.0; 4]; height * self.padded_width()];
        // The usual case is spelt out so that its loops unroll.
        match self.taps {
            2 => self.scatter(2, &terms, &mut sums),
            taps => self.scatter(taps, &terms, &mut sums),
        }
        Array2::from_shape_fn(self.patch.grid.shape(), |(row, column)| {
            sums[self.padded_index(row, column)]
        })
    }

    #[inline(always)]
    fn scatter(&self, taps: usize, terms: &impl Fn(&Source) -> [f32; 4], sums: &mut [[f32; 4]]) {
        let width = self.padded_width();
        for (source, shares) in self.sources.iter().zip(self.shares.chunks_exact(2 * taps)) {
            let terms = terms(source);
            let (columns, rows) = shares.split_at(taps);
            for (row, row_share) in rows.iter().enumerate() {
                let cells = &mut sums[source.corner as usize + row * width..][..taps];
                for (cell, column_share) in cells.iter_mut().zip(columns) {
                    let share = row_share * column_share;
                    *cell = std::array::from_fn(|i| cell[i] + share * terms[i]);
                }
            }
        }
    }

    fn covered(&self, sums: &Array2<[f32; 4]>) -> Array2<f32> {
        if self.kernels.is_none() {
            return sums.map(|sum| sum[3]);
        }
        let source_area = self.sky.nside().pixel_area() / self.patch.grid.pixel_area();
        Array2::from_shape_fn(sums.dim(), |(row, column)| {
            let each = source_area * self.patch.magnification(row, column);
            (sums[[row, column]][3] * each as f32).min(1.0)
        })
    }
}

/// What an observed pixel adds up: its two weighted values, its weight, and a count.
#[inline]
fn terms(first: f32, second: f32, weight: f32) -> [f32; 4] {
    let terms = [weight * first, weight * second, weight, 1.0];
    if weight > 0.0 && (terms[0] + terms[1]).is_finite() { terms } else { [0.0; 4] }
}

/// The inverse of the mean variance of Q and U in a pixel, which no rotation changes.
fn polarization_weight(map: &Map) -> impl Fn(usize) -> f32 {
    let (diagonal, between) =
        (map.weight(Weight::QQ).zip(map.weight(Weight::UU)), map.weight(Weight::QU));
    move |at| {
        let Some((qq, uu)) = diagonal else { return 1.0 };
        let (qq, uu, qu) = (qq[at], uu[at], between.map_or(0.0, |qu| qu[at]));
        if qq > 0.0 && uu > 0.0 { 2.0 * (qq * uu - qu * qu) / (qq + uu) } else { 0.0 }
    }
}
