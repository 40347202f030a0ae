//! The depth of a survey across the sky, from its scan.

use std::f64::consts::TAU;

use rayon::prelude::*;

use super::fields::bearings;
use crate::instrument::{Scan, Survey};
use crate::{Error, Frame, Nside, Result};

/// Steps of latitude, one a degree from pole to pole.
const STEPS: usize = 181;

/// The weights TT, QQ, QU and UU in RING order, zero where unobserved, for noise whose mean
/// variance over the observed pixels is 1.
pub fn relative_weights(survey: &Survey, nside: Nside) -> Result<[Vec<f32>; 4]> {
    let mut weights = [1.0, 1.0, 0.0, 1.0].map(|weight| vec![weight; nside.pixels()]);
    let [tt, qq, qu, uu] = &mut weights;
    let scanned = match survey.scan {
        Scan::Uniform => None,
        Scan::Wmap => Some((Frame::Ecliptic, profile(wmap_samples()))),
        Scan::Ground => Some((Frame::Equatorial, profile(ground_samples()))),
    };
    if let Some((frame, profile)) = scanned {
        (&mut *tt, &mut *qq, &mut *qu, &mut *uu, bearings(nside, frame)).into_par_iter().for_each(
            |(tt, qq, qu, uu, bearing)| {
                let place = (bearing.latitude + 90.0).clamp(0.0, 179.999);
                let (step, share) = (place as usize, place.fract());
                let [hits, skew] =
                    [0, 1].map(|i| profile[step][i] * (1.0 - share) + profile[step + 1][i] * share);
                let [cos, sin] = bearing.turn;
                let (cos4, sin4) = (cos * cos - sin * sin, 2.0 * cos * sin);
                (*tt, *qq, *qu, *uu) = (hits, hits + skew * cos4, -skew * sin4, hits - skew * cos4);
            },
        );
    }
    if survey.declinations != Survey::default().declinations {
        for (pixel, bearing) in bearings(nside, Frame::Equatorial).iter().enumerate() {
            let declination = f64::from(bearing.latitude);
            if !survey.declinations.iter().any(|&[low, high]| (low..=high).contains(&declination)) {
                (tt[pixel], qq[pixel], qu[pixel], uu[pixel]) = (0.0, 0.0, 0.0, 0.0);
            }
        }
    }
    let (mut observed, mut variances) = (0.0, [0.0; 2]);
    for pixel in (0..nside.pixels()).filter(|&pixel| tt[pixel] > 0.0) {
        observed += 1.0;
        variances[0] += f64::from(1.0 / tt[pixel]);
        variances[1] += f64::from(tt[pixel] / (qq[pixel] * uu[pixel] - qu[pixel] * qu[pixel]));
    }
    if observed == 0.0 {
        return Err(Error::invalid("the survey's declinations hold no pixel; widen them"));
    }
    for (plane, variance) in weights.iter_mut().zip([0, 1, 1, 1].map(|i| variances[i])) {
        plane.iter_mut().for_each(|weight| *weight *= (variance / observed) as f32);
    }
    Ok(weights)
}

/// Hits per solid angle at each latitude, and the hits times their mean cos 4γ, where γ is the
/// polarimeter's angle from the meridian. `samples` are evenly spaced in time: (sin latitude,
/// cos 4γ).
fn profile(samples: impl Iterator<Item = (f64, f64)>) -> [[f32; 2]; STEPS] {
    let mut sums = [[0.0; 2]; STEPS];
    for (height, cos4) in samples {
        let sum = &mut sums[(height.clamp(-1.0, 1.0).asin().to_degrees() + 90.5) as usize];
        (sum[0], sum[1]) = (sum[0] + 1.0, sum[1] + cos4);
    }
    let sine = |step: f64| (step - 90.0).clamp(-90.0, 90.0).to_radians().sin();
    let mean = sums.iter().map(|sum| sum[0]).sum::<f64>() / 2.0;
    // The beams' spread in the focal plane blurs the sharp turning points of each circle.
    std::array::from_fn(|centre| {
        let (mut blurred, mut area) = ([0.0; 2], 0.0);
        for (step, sum) in sums.iter().enumerate() {
            let weight = (-0.5 * (step.abs_diff(centre) as f64 / 1.5).powi(2)).exp();
            blurred = [0, 1].map(|i| blurred[i] + weight * sum[i]);
            area += weight * (sine(step as f64 + 0.5) - sine(step as f64 - 0.5));
        }
        let [hits, skew] = blurred.map(|sum| (sum / area / mean) as f32);
        [hits.max(0.05), skew]
    })
}

fn phases(count: usize) -> impl Iterator<Item = (f64, f64)> + Clone {
    (0..count).map(move |index| (TAU * (index as f64 + 0.5) / count as f64).sin_cos())
}

/// Beams 70.5° from a spin axis that circles 22.5° from the anti-Sun direction, with
/// polarimeters at 45° to the scan. The year's orbit spreads this evenly in ecliptic longitude.
fn wmap_samples() -> impl Iterator<Item = (f64, f64)> {
    let (sin_beam, cos_beam) = 70.5_f64.to_radians().sin_cos();
    phases(251).flat_map(move |(precession, _)| {
        let axis_height = 22.5_f64.to_radians().sin() * precession;
        let level = (1.0 - axis_height * axis_height).sqrt();
        phases(499).map(move |(sin_spin, cos_spin)| {
            let height = cos_beam * axis_height + sin_beam * level * cos_spin;
            // The scan's northward part is the cosine of its angle from the meridian.
            let cos_squared = (level * sin_spin).powi(2) / (1.0 - height * height).max(1e-12);
            (height, 1.0 - 2.0 * (2.0 * cos_squared - 1.0).powi(2))
        })
    })
}

/// Whole turns in azimuth at the elevations of QUIJOTE's wide survey, from latitude 28.3°.
fn ground_samples() -> impl Iterator<Item = (f64, f64)> {
    let (sin_site, cos_site) = 28.3_f64.to_radians().sin_cos();
    [30.0_f64, 35.0, 40.0, 50.0, 60.0, 65.0, 70.0].into_iter().flat_map(move |elevation| {
        let (sin, cos) = elevation.to_radians().sin_cos();
        phases(9973).map(move |(_, azimuth)| (sin_site * sin + cos_site * cos * azimuth, 0.0))
    })
}
