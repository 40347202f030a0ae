//! The noise that maps really hold, measured on a few patches.
//!
//! A network is told the noise by the weights, and its colour by the beams. Maps that contradict
//! either would be filtered wrongly, with nothing to show for it.

use std::f64::consts::{LN_2, PI};
use std::ops::RangeInclusive;

use ndarray::{Array3, Axis, Zip, s};
use rayon::prelude::*;
use sky::channels::Encoding;
use sky::patch::{Centre, Cut, Cutter, Patch};
use sky::{Stokes, flat};

use super::PatchCleaner;
use crate::Result;
use crate::card::{PatchLayout, Separation};
use crate::clean::BandMap;

const PATCHES: usize = 9;
/// Fewer observed pixels in a patch measure nothing.
const LEAST_PIXELS: usize = 400;
/// The excess of noise power that training covers, with its errors in the weights and 1/f noise.
const TRAINED_EXCESS: RangeInclusive<f32> = 0.4..=12.0;
/// With less than this share of the finest noise that its beam predicts, a band is smoother than
/// that. Smoothing QUIJOTE to 1° leaves 0.02, and 1/f noise lowers the share to about 0.3.
const LEAST_FINE_SHARE: f64 = 0.05;
/// Above this correlation between the outer bands, the finest detail is sky and not noise.
const SKY_CORRELATION: f32 = 0.5;

/// Medians over the patches. Powers are over the white noise that the weights state.
pub struct Noise {
    /// The power on degree scales.
    excess: f32,
    /// Each band's power on the finest scale, and its own beam. Empty if the sky hides the noise.
    fine: Vec<(f32, f64)>,
    pixel_arcmin: f64,
    blur_arcmin: f64,
}

/// None if the model does not use the noise, or the maps are too small to show it.
pub fn measure(
    cleaner: &PatchCleaner,
    maps: &Separation,
    layout: &PatchLayout,
    bands: &[BandMap],
) -> Result<Option<Noise>> {
    if layout.encoding == Encoding::MinMax {
        return Ok(None);
    }
    let (sky, first) = (bands[0].map.grid(), bands[0].map.require(Stokes::Q)?);
    // In ring order, so that the maps' ordering does not move the patches.
    let rings =
        (0..sky.pixels()).step_by(1 + sky.pixels() / 10_007).map(|at| sky.renumber_ring(at));
    let observed: Vec<usize> = rings.filter(|&pixel| first[pixel].is_finite()).collect();
    let cut = |&pixel: &usize| {
        let grid = flat::Grid::square(layout.size, layout.pixel_arcmin);
        let patch = Patch::new(Centre::of_pixel(sky, pixel), grid)?;
        cleaner.cut(&Cutter::new(&patch, sky, layout.encoding.sampling())?, bands)
    };
    let centres = observed.par_iter().step_by(observed.len().div_ceil(PATCHES).max(1));
    let mut cuts = centres.map(cut).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    let pixels = |cut: &Cut| cut.weights.slice(s![0, .., ..]).iter().filter(|&&w| w > 0.0).count();
    cuts.retain(|cut| pixels(cut) >= LEAST_PIXELS);

    let excess = |cut: &Cut| cleaner.encoder.excess_noise(cut.values.view(), cut.weights.view());
    let Some(excess) = median(cuts.iter().filter_map(excess)) else { return Ok(None) };
    let details: Vec<Vec<_>> =
        cuts.iter().map(|cut| (0..bands.len()).map(|band| detail(cut, band)).collect()).collect();
    let product = |a: usize, b: usize| {
        median(details.iter().map(|bands| mean_product(&bands[a], &bands[b]))).unwrap_or(0.0)
    };
    let last = bands.len() - 1;
    let sky_shows =
        product(0, last) > SKY_CORRELATION * (product(0, 0) * product(last, last)).sqrt();
    let fine = maps.bands.iter().enumerate().map(|(at, band)| (product(at, at), band.fwhm_arcmin));
    Ok(Some(Noise {
        excess,
        fine: if sky_shows { Vec::new() } else { fine.collect() },
        pixel_arcmin: layout.pixel_arcmin,
        blur_arcmin: layout.encoding.sampling().blur_arcmin(layout.pixel_arcmin, sky.nside()),
    }))
}

impl Noise {
    /// The factor on the stated noise power, where it is beyond what networks are trained for.
    pub fn untrained_excess(&self) -> Option<f32> {
        (!TRAINED_EXCESS.contains(&self.excess)).then_some(self.excess)
    }

    /// Whether every band is as rough as it would be at these beams.
    pub fn allows(&self, beams: &[f64]) -> bool {
        self.fine.iter().zip(beams).all(|(&(found, own), beam)| {
            let smoothing =
                (beam * beam - own * own).max(0.0) + self.blur_arcmin * self.blur_arcmin;
            // In pixels², with the pixel's own window taken as a Gaussian.
            let variance = smoothing / (8.0 * LN_2 * self.pixel_arcmin.powi(2)) + 1.0 / 12.0;
            let along_one_axis = -libm::expm1(-0.25 / variance) / (4.0 * PI * variance).sqrt();
            let expected = f64::from(self.excess) * along_one_axis * along_one_axis;
            f64::from(found) >= LEAST_FINE_SHARE * expected
        })
    }
}

/// The checkerboard of every 2 × 2 pixels of Q and U, in units of its stated noise; NaN in gaps.
fn detail(cut: &Cut, band: usize) -> Array3<f32> {
    let windows = [1, 2, 2];
    let values = cut.values.index_axis(Axis(0), band);
    let weights = cut.weights.slice(s![band..=band, .., ..]);
    let weights = weights.broadcast(values.dim()).expect("one weight for Q and U");
    Zip::from(values.windows(windows)).and(weights.windows(windows)).map_collect(
        |values, weights| {
            let signed =
                values.iter().zip([1.0, -1.0, -1.0, 1.0]).map(|(value, sign)| value * sign);
            signed.sum::<f32>() / weights.iter().map(|weight| weight.recip()).sum::<f32>().sqrt()
        },
    )
}

fn mean_product(a: &Array3<f32>, b: &Array3<f32>) -> f32 {
    let products: Vec<f32> =
        a.iter().zip(b).map(|(a, b)| a * b).filter(|x| x.is_finite()).collect();
    products.iter().sum::<f32>() / products.len() as f32
}

/// Of the values that are numbers other than zero.
fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<f32> = values.filter(|value| value.is_normal()).collect();
    values.sort_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}
