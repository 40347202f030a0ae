//! Whether maps that state no beam are at their instrument's beams, or were smoothed to a common one.
//!
//! Two things show it in the bands' covariance matrix C(ℓ), away from the Galactic plane.
//! - The noise is its least eigenvalue. That is level in ℓ, unless a smoothing made it fall.
//! - The CMB has the pattern e over the bands: 1 in each at a common beam, and b(ℓ) at their own.
//!   The most power with a pattern that C can hold is 1 / (eᵀC⁻¹e), which is small for the wrong one.

use nalgebra::{DMatrix, DVector};

use super::{gaussian_width, width};
use crate::harmonics::{Alm, Beam, Spin, Transform};
use crate::observation::sample::{Sample, are_same, dot, level};
use crate::{Frame, Grid, Nside, Observation, Ordering, Result, Stokes};

/// The bands that are looked at: those nearest to the Galaxy's minimum.
const MOST_BANDS: usize = 5;
/// By this multipole a 1° beam leaves 1% of the power.
const LAST_MULTIPOLE: usize = 280;
/// Where a beam spans six pixels, neighbours differ by at most 0.3 of the map's level, even in a
/// map of pure noise; in an unsmoothed map they differ by 1 or more.
const ROUGH: f64 = 0.6;

/// What the pixels show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// Nothing against the instrument's beams.
    OwnBeams,
    /// The noise falls as it would after smoothing to the beam that was supposed.
    SmoothNoise,
    /// The noise falls as it would after smoothing to about this wider FWHM, in arcminutes.
    SmoothedTo(f64),
    /// The CMB is alike in all bands, at a beam that does not show.
    CommonBeam,
}

/// Weighs the instrument's beams against a common one of `supposed` arcminutes. None if the
/// `bands` are too few. `sample` is the observation's, if one has been drawn.
pub fn weigh(
    observation: &Observation<'_>,
    sample: Option<Sample>,
    bands: &[usize],
    supposed: f64,
) -> Result<Option<Evidence>> {
    let remoteness =
        |band: usize| libm::log(observation.bands[band].ghz.unwrap_or(1.0) / 70.0).abs();
    let mut bands = bands.to_vec();
    bands.sort_by(|&a, &b| remoteness(a).total_cmp(&remoteness(b)));
    bands.truncate(MOST_BANDS);
    let stokes = observation.select(&bands, &Stokes::ALL).stokes();
    let Some(field) =
        Stokes::fields(&stokes).find(|field| field.len() == 2 || field == &[Stokes::T])
    else {
        return Ok(None);
    };
    if bands.len() < 3 {
        return Ok(None);
    }
    let chosen = observation.whole().select(&bands, field);
    let draw = || Sample::draw(&observation.bands, &observation.layers, observation.grid);
    let sample = sample.map_or_else(draw, Ok)?;
    let values: Vec<_> = bands.iter().map(|&band| sample.values(band, field)).collect();
    if values.iter().all(|band| are_same(band, &values[0])) {
        return Ok(Some(Evidence::CommonBeam));
    }
    // This settles the largest maps without a transform, so that they can still be streamed.
    let pixel_arcmin = 60.0 * chosen.grid.nside().pixel_size().to_degrees();
    let difference: Vec<_> = values[0].iter().zip(&values[1]).map(|(a, b)| a - b).collect();
    let steps: Vec<_> = difference.chunks_exact(2).map(|pair| pair[0] - pair[1]).collect();
    let roughness = level(&steps).zip(level(&difference)).map(|(step, level)| step / level);
    if supposed > 6.0 * pixel_arcmin && roughness.is_some_and(|roughness| roughness > ROUGH) {
        return Ok(Some(Evidence::OwnBeams));
    }
    Ok(Some(Spectra::of(chosen, field[0].spin())?.judge(supposed)?))
}

/// The bands' harmonic coefficients away from the Galactic plane: T, or E and B.
struct Spectra<'a> {
    observation: Observation<'a>,
    spin: Spin,
    modes: Vec<Vec<Alm>>,
    lmax: usize,
    sky_fraction: f64,
}

/// The bands' covariance over a range of multipoles.
struct Bin {
    ell: usize,
    covariance: DMatrix<f64>,
    modes: f64,
}

impl<'a> Spectra<'a> {
    fn of(observation: Observation<'a>, spin: Spin) -> Result<Self> {
        let nside = observation.grid.nside().min(Nside::new(256)?);
        let observation = observation.in_ordering(Ordering::Ring)?.at_nside(nside)?;
        let lmax = LAST_MULTIPOLE.min(27 * nside.get() / 10);
        let (transform, pole) =
            (Transform::new(nside, lmax), observation.grid.frame().rotation_to(Frame::Galactic)[2]);
        // The taper rises smoothly from |b| = 17° to 37°.
        let taper = |pixel: usize| {
            let rise =
                ((dot(pole, Grid::ring(nside).vector(pixel)).abs() - 0.3) / 0.3).clamp(0.0, 1.0);
            (rise * rise * (3.0 - 2.0 * rise)) as f32
        };
        let mut taper: Vec<_> = (0..nside.pixels()).map(taper).collect();
        let maps = (0..observation.bands.len())
            .map(|band| observation.map(band))
            .collect::<Result<Vec<_>>>()?;
        for (_, values) in maps.iter().flat_map(|map| map.planes()) {
            taper.iter_mut().zip(values).filter(|(_, v)| v.is_nan()).for_each(|(t, _)| *t = 0.0);
        }
        let total: f64 = taper.iter().copied().map(f64::from).sum();
        let tapered = |(_, values): (Stokes, &[f32])| {
            let seen =
                || values.iter().zip(&taper).map(|(&v, &t)| (if t > 0.0 { v } else { 0.0 }, t));
            let mean = seen().map(|(value, taper)| f64::from(value * taper)).sum::<f64>() / total;
            seen().map(|(value, taper)| (value - mean as f32) * taper).collect::<Vec<_>>()
        };
        let analyze = |map: &crate::Map| match &map.planes().map(tapered).collect::<Vec<_>>()[..] {
            [q, u] => transform.analyze_polarization(q, u, 0).to_vec(),
            planes => planes.iter().map(|plane| transform.analyze(plane, 0)).collect(),
        };
        let (modes, sky_fraction) =
            (maps.iter().map(analyze).collect(), total / taper.len() as f64);
        Ok(Self { observation, spin, modes, lmax, sky_fraction })
    }

    /// The bin that is centred at this share of ℓmax, and is a fifth of that wide.
    fn bin(&self, share: f64) -> Bin {
        let ell = (share * self.lmax as f64) as usize;
        let ells = ell - ell / 10..=(ell + ell / 10).min(self.lmax);
        let count = ells.clone().count() as f64;
        let mut covariance = DMatrix::zeros(self.modes.len(), self.modes.len());
        for (a, b) in (0..self.modes.len()).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            let fields = self.modes[a].iter().zip(&self.modes[b]);
            let power = fields.map(|(a, b)| a.cross_spectrum(b)[ells.clone()].iter().sum::<f64>());
            covariance[(a, b)] = power.sum::<f64>() / count;
            covariance[(b, a)] = covariance[(a, b)];
        }
        Bin { ell, covariance, modes: 2.0 * ell as f64 * count * self.sky_fraction }
    }

    fn judge(&self, supposed: f64) -> Result<Evidence> {
        let bins = [0.32, 0.45, 0.64, 0.9].map(|share| self.bin(share));
        let [lowest, low, middle, high] = &bins;
        if high.modes.is_nan() || high.modes < 100.0 {
            return Ok(Evidence::OwnBeams);
        }
        let bands = &self.observation.bands;
        let beams: Vec<Beam> =
            bands.iter().map(|band| band.own_beam.clone().unwrap_or_default()).collect();
        let narrowest =
            (0..bands.len()).min_by(|&a, &b| width(&beams[a]).total_cmp(&width(&beams[b])));
        let narrowest = narrowest.unwrap_or(0);

        // The power that the CMB can have at a common beam, over that at the bands' own.
        let own = |band: usize| beams[band].at(middle.ell as f64, self.spin);
        let pattern = DVector::from_fn(bands.len(), |band, _| own(band) / own(narrowest));
        let mut covariance = middle.covariance.clone();
        covariance.set_diagonal(&(covariance.diagonal() * (1.0 + 1e-6)));
        let Some(root) = covariance.cholesky() else { return Ok(Evidence::OwnBeams) };
        let power = |pattern: &DVector<f64>| 1.0 / pattern.dot(&root.solve(pattern));
        let common = power(&DVector::repeat(bands.len(), 1.0));
        let preference = common / power(&pattern);
        let shows_cmb = common > 0.2 * middle.covariance.diagonal().min()
            && common > 4.0 * middle.covariance.symmetric_eigenvalues().min();
        // Noise alone makes it as low as the least of the pattern, squared.
        if preference < 0.5 * pattern.min() * pattern.min() {
            return Ok(Evidence::OwnBeams);
        }

        let knee = bands[narrowest].description.as_ref().and_then(|band| match self.spin {
            Spin::Zero => band.noise.temperature_knee,
            Spin::One | Spin::Two => band.noise.polarization_knee,
        });
        // The logarithm of the white part of the noise; NaN if the maps have none.
        let noise = |bin: &Bin| {
            let least = bin.covariance.symmetric_eigenvalues().min();
            let colour = 1.0 + knee.map_or(0.0, |knee| knee.excess(bin.ell as f64));
            if least > 2e-4 * bin.covariance.diagonal().min() {
                libm::log(least / colour)
            } else {
                f64::NAN
            }
        };
        // The kernel that would make the noise fall so between two bins, in arcminutes, less 4σ.
        let kernel = |from: &Bin, to: &Bin, sigmas: f64| {
            let fall =
                noise(from) - noise(to) - sigmas * (2.0 / from.modes + 2.0 / to.modes).sqrt();
            let ell = ((to.ell * to.ell - from.ell * from.ell) as f64).sqrt() as usize;
            gaussian_width(ell, libm::exp(-0.5 * fall))
        };
        let native = width(&beams[narrowest]);
        let needed = (supposed * supposed - native * native).max(0.0).sqrt();
        // Coarse pixels blur noise by themselves, if the map was made from harmonic coefficients.
        let pixel = 60.0 * self.observation.grid.nside().pixel_size().to_degrees();
        let is_measurable = needed > 0.75 * pixel;
        Ok(if is_measurable && kernel(lowest, low, 4.0) > 1.3 * needed {
            Evidence::SmoothedTo(libm::hypot(kernel(lowest, low, 0.0), native))
        } else if is_measurable && kernel(middle, high, 4.0) > 1.3 * needed {
            Evidence::SmoothedTo(libm::hypot(kernel(middle, high, 0.0), native))
        } else if is_measurable
            && kernel(middle, high, 0.0) > 0.65 * needed
            && kernel(middle, high, 4.0) > 0.0
        {
            Evidence::SmoothNoise
        } else if shows_cmb && preference > 1.1 + 20.0 / middle.modes {
            Evidence::CommonBeam
        } else {
            Evidence::OwnBeams
        })
    }
}
