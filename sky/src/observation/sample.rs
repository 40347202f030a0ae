//! A few thousand pixels from all over the sky, by which inputs are judged before the work starts.

use rayon::prelude::*;

use super::ObservedBand;
use super::layer::Layer;
use crate::{Frame, Grid, Result, Stokes};

/// Pixels in a run, which lie together on the sky in either ordering.
const RUN: usize = 32;
const RUNS: usize = 512;

/// The same pixels of every band, in µK_CMB. T is taken about its median, since a zero level says
/// nothing about a map.
pub struct Sample {
    /// For each band, its Stokes parameters and their values.
    bands: Vec<Vec<(Stokes, Vec<f32>)>>,
    grid: Grid,
    pixels: Vec<usize>,
}

impl Sample {
    pub fn draw(bands: &[ObservedBand], layers: &[Layer<'_>], grid: Grid) -> Result<Self> {
        let pixels = Self::pixels(grid);
        let read = |(band, layer): (&ObservedBand, &Layer<'_>)| {
            let planes = layer.gather(&band.stokes, grid, &pixels)?;
            let mut planes: Vec<_> = band.stokes.iter().copied().zip(planes).collect();
            for (_, values) in planes.iter_mut().filter(|(stokes, _)| *stokes == Stokes::T) {
                let middle = median(values.iter().copied()).unwrap_or(0.0);
                values.iter_mut().for_each(|value| *value -= middle);
            }
            Ok(planes)
        };
        let bands = bands.par_iter().zip(layers).map(read).collect::<Result<_>>()?;
        Ok(Self { bands, grid, pixels })
    }

    /// The pixels of `grid` that are drawn: all of a small sky, and runs of a large one.
    pub fn pixels(grid: Grid) -> Vec<usize> {
        if grid.pixels() <= RUNS * RUN {
            return (0..grid.pixels()).collect();
        }
        // Steps of the golden ratio never fall in with the rings or the faces.
        let runs = (grid.pixels() / RUN) as f64;
        let start = |at: usize| RUN * ((at as f64 * 0.618_033_988_749_895).fract() * runs) as usize;
        let mut starts: Vec<_> = (0..RUNS).map(start).collect();
        starts.sort_unstable();
        starts.into_iter().flat_map(|start| start..start + RUN).collect()
    }

    pub fn bands(&self) -> usize {
        self.bands.len()
    }

    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// A band's values of those of `stokes` that it has, plane after plane.
    pub fn values(&self, band: usize, stokes: &[Stokes]) -> Vec<f32> {
        let planes = self.bands[band].iter().filter(|(held, _)| stokes.contains(held));
        planes.flat_map(|(_, values)| values).copied().collect()
    }

    /// The means over runs of `values`, which keep the sky and lose most of the noise. With
    /// `parts` of 2, the means over the two halves of each run follow one another.
    pub fn run_means(&self, values: &[f32], parts: usize) -> Vec<f32> {
        let half = (self.pixels.len() / (2 * RUNS)).clamp(1, RUN / 2);
        let mean = |run: &[f32]| run.iter().sum::<f32>() / run.len() as f32;
        values.chunks_exact(2 * half / parts).map(mean).collect()
    }

    /// The direction of each pixel in Galactic coordinates.
    pub fn directions(&self) -> impl Iterator<Item = [f64; 3]> {
        let rotation = self.grid.frame().rotation_to(Frame::Galactic);
        self.pixels.iter().map(move |&pixel| rotation.map(|row| dot(row, self.grid.vector(pixel))))
    }
}

pub fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// The value below which lies this `share` of those that are numbers. A handful has none.
pub fn quantile(values: impl Iterator<Item = f32>, share: f64) -> Option<f32> {
    let mut values: Vec<_> = values.filter(|value| !value.is_nan()).collect();
    let place = (values.len() >= 40).then_some((share * values.len() as f64) as usize)?;
    Some(*values.select_nth_unstable_by(place, f32::total_cmp).1)
}

pub fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    quantile(values, 0.5)
}

/// About 8,000 of the values, which is enough for a level or a covariance.
fn thinned(values: &[f32]) -> impl Iterator<Item = f32> {
    values.iter().copied().step_by((values.len() / 8192).max(1))
}

/// The median size, without missing pixels and exact zeros.
pub fn level(values: &[f32]) -> Option<f64> {
    median(thinned(values).map(f32::abs).filter(|&size| size > 0.0)).map(f64::from)
}

/// Whether two sets of values are one map, even in another unit or precision.
pub fn are_same(a: &[f32], b: &[f32]) -> bool {
    let pairs = || a.iter().zip(b).filter(|(a, b)| !(*a + *b).is_nan());
    let scale = pairs().take(64).map(|(a, _)| a.abs()).sum::<f32>() / 64.0;
    scale > 0.0 && pairs().all(|(a, b)| (a - b).abs() <= 1e-4 * (a.abs() + scale))
}

/// The second moments of two sets of values, about their means, over the pixels that both have.
#[derive(Clone, Copy)]
pub struct Moments {
    pub covariance: f64,
    pub variances: [f64; 2],
    pub count: f64,
}

impl Moments {
    pub fn of(a: &[f32], b: &[f32]) -> Self {
        let pairs = thinned(a).zip(thinned(b)).filter(|(a, b)| a.is_finite() && b.is_finite());
        let mut sums = [0.0; 6];
        for (a, b) in pairs.map(|(a, b)| (f64::from(a), f64::from(b))) {
            sums.iter_mut().zip([1.0, a, b, a * a, b * b, a * b]).for_each(|(sum, x)| *sum += x);
        }
        let count = sums[0];
        let [_, a, b, aa, bb, ab] = sums.map(|sum| sum / count);
        Self { covariance: ab - a * b, variances: [aa - a * a, bb - b * b], count }
    }

    /// NaN if either set is constant or empty.
    pub fn correlation(self) -> f64 {
        self.covariance / (self.variances[0] * self.variances[1]).sqrt()
    }

    /// The rms of the correlation of unrelated values.
    pub fn chance(self) -> f64 {
        1.0 / self.count.sqrt()
    }
}
