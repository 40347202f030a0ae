//! Where the Galaxy is bright, for a study that makes its own mask.

use super::statistics::half_width;
use super::{Observable, Teb, weighted_sum};
use crate::harmonics::{Beam, Transform};
use crate::mask::Mask;
use crate::simulate::{Frequency, Law};
use crate::{Grid, Observation, Result, Stokes};

/// A source of about 1 Jy stands this far above its surroundings in a beam of 1° at 22.8 GHz, in µK.
const SOURCE_UK: f64 = 60.0;
/// Foregrounds are faintest near the middle frequency, in GHz. Synchrotron rules below the first,
/// and dust above the last.
const FREQUENCIES: [f64; 3] = [50.0, 70.0, 150.0];
/// The σ of a Gaussian whose full width at half maximum is 8°.
const DUST_SIGMA_DEGREES: f64 = 3.4;

/// The lowest and the highest band, less the one nearest 70 GHz. The CMB cancels in those
/// differences, so a cut by them cannot bias it.
pub struct Brightness {
    grid: Grid,
    /// T, or Q² + U², of each difference at 4°.
    diffuse: Vec<Vec<f32>>,
    /// The mean of the highest band's Q² + U² over 8°, if that band shows dust. Q and U themselves
    /// pass through zero within bright clouds.
    dust: Option<Vec<f32>>,
    /// 0 where T's lowest band has a compact source, and 1 elsewhere.
    sources: Vec<f32>,
}

impl Brightness {
    /// Of bands that share a beam, in RING order, and that end at `lmax`.
    pub fn of(observation: &Observation<'_>, lmax: usize) -> Result<Self> {
        let (grid, bands, [low, middle, high]) =
            (observation.grid(), observation.bands(), FREQUENCIES);
        let transform = Transform::new(grid.nside(), lmax.min(400));
        let mut found =
            Self { grid, diffuse: Vec::new(), dust: None, sources: vec![1.0; grid.pixels()] };
        let ghz = |band: usize| bands[band].ghz.unwrap_or(middle);
        for of in Observable::in_any(bands) {
            let mut held = of.bands(bands);
            let remoteness = |band: usize| (ghz(band) / middle).ln().abs();
            held.sort_by(|&a, &b| remoteness(b).total_cmp(&remoteness(a)));
            let Some(reference) = held.pop() else { continue };
            let first =
                |test: &dyn Fn(f64) -> bool| held.iter().copied().find(|&band| test(ghz(band)));
            let (lowest, highest) = (first(&|ghz| ghz < low), first(&|ghz| ghz > high));
            let fallback = held.first().copied().filter(|_| lowest.or(highest).is_none());
            for tracer in [lowest, highest, fallback].into_iter().flatten() {
                let pair = observation.select(&[tracer, reference], of.stokes()).maps()?;
                let modes =
                    Teb::of(&weighted_sum([(1.0, &pair[0]), (-1.0, &pair[1])])?, &transform);
                let smoothed = |degrees: f64| {
                    let least = 3.0 * grid.nside().pixel_size().to_degrees();
                    let beam = Beam::gaussian(60.0 * degrees.max(least))?;
                    modes.clone().to_map(&transform, |ell, of| beam.at(ell as f64, of.spin()))
                };
                let diffuse = smoothed(4.0)?;
                let Some(t) = diffuse.plane(Stokes::T) else {
                    let pixels =
                        diffuse.require(Stokes::Q)?.iter().zip(diffuse.require(Stokes::U)?);
                    let power: Vec<f32> = pixels.map(|(q, u)| q * q + u * u).collect();
                    if Some(tracer) == highest {
                        found.dust = Some(transform.blur(&power, DUST_SIGMA_DEGREES.to_radians()));
                    }
                    found.diffuse.push(power);
                    continue;
                };
                if Some(tracer) == lowest {
                    found.sources =
                        without_peaks(smoothed(1.0)?.require(Stokes::T)?, t, ghz(tracer));
                }
                found.diffuse.push(t.to_vec());
            }
        }
        Ok(found)
    }

    /// Cuts the `share` of the pixels that `among` keeps where each difference is brightest.
    pub fn faint_sky(&self, among: &Mask, share: f64) -> Result<Mask> {
        self.without_brightest(&self.diffuse, among, share)
    }

    /// The same for polarized dust alone. It cuts nothing if no band shows dust.
    pub fn clear_of_dust(&self, among: &Mask, share: f64) -> Result<Mask> {
        self.without_brightest(self.dust.as_slice(), among, share)
    }

    fn without_brightest(&self, tracers: &[Vec<f32>], among: &Mask, share: f64) -> Result<Mask> {
        let mut kept = vec![1.0; self.grid.pixels()];
        for values in tracers {
            let inside = values.iter().zip(among.values()).filter(|(_, weight)| **weight > 0.0);
            let mut inside: Vec<f32> = inside.map(|(&value, _)| value).collect();
            let rank = ((1.0 - share) * (inside.len() - 1) as f64) as usize;
            let limit = *inside.select_nth_unstable_by(rank, f32::total_cmp).1;
            kept.iter_mut()
                .zip(values)
                .for_each(|(kept, &value)| *kept *= f32::from(value <= limit));
        }
        Mask::new(self.grid, kept)
    }

    /// Cuts radio sources above about 1 Jy, or 5σ if that is more.
    pub fn without_sources(&self) -> Result<Mask> {
        Mask::new(self.grid, self.sources.clone())
    }
}

fn without_peaks(compact: &[f32], diffuse: &[f32], ghz: f64) -> Vec<f32> {
    let contrast: Vec<_> = compact.iter().zip(diffuse).map(|(a, b)| f64::from(a - b)).collect();
    let flux = |ghz| Frequency::Ghz(ghz).scale(Law::source(0.0), 22.8);
    let limit = (SOURCE_UK * flux(ghz) / flux(22.8)).max(5.0 * half_width(&contrast));
    contrast.iter().map(|&value| f32::from(value <= limit)).collect()
}
