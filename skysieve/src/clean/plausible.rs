//! Refuses inputs that no microwave sky could give: a unit off by a thousand, or swapped bands.

use sky::Stokes;
use sky::units::cmb_per_rj;

use super::bands::Band;
use super::sample::Sample;
use crate::card::{InputBand, Separation};
use crate::{Error, Result};

const OVERRIDE: &str = "or pass --trust-inputs";
/// The noise allowed for in a band whose card states none.
const SHALLOW_UK_ARCMIN: f64 = 3000.0;

pub fn check(maps: &Separation, bands: &[Band<'_>], sample: &Sample) -> Result<()> {
    let mut by_frequency: Vec<_> = (0..bands.len()).collect();
    by_frequency.sort_by(|&a, &b| maps.bands[a].ghz.total_cmp(&maps.bands[b].ghz));
    let levels: Vec<_> = by_frequency.iter().filter_map(|&b| Some((b, sample.level(b)?))).collect();
    neighbours_agree(maps, bands, &levels)?;
    if levels.len() == bands.len() {
        level_is_real(maps, bands, sample, &levels)?;
    }
    spectrum_has_no_peak(maps, bands, sample, &by_frequency)?;
    polarization_falls(maps, bands, sample, &by_frequency)
}

/// Emission changes between neighbouring bands about as ν^±3 at most; thirty times that is a unit.
fn neighbours_agree(maps: &Separation, bands: &[Band<'_>], levels: &[(usize, f64)]) -> Result<()> {
    let mut sorted: Vec<_> = levels.iter().map(|&(_, level)| level).collect();
    sorted.sort_by(f64::total_cmp);
    for pair in levels.windows(2) {
        let (low, high) = (maps.bands[pair[0].0].ghz, maps.bands[pair[1].0].ghz);
        let allowed = 30.0 * libm::pow(high / low, 3.0) * cmb_per_rj(high) / cmb_per_rj(low);
        let factor = |a: f64, b: f64| (a / b).max(b / a);
        if factor(pair[0].1, pair[1].1) > allowed {
            let oddness = |at: usize| factor(pair[at].1, sorted[sorted.len() / 2]);
            let odd = usize::from(oddness(1) > oddness(0));
            let ((band, level), (other, usual)) = (pair[odd], pair[1 - odd]);
            let problem = format!(
                "is typically {level:.3} uK where band {} is {usual:.3} uK, so a unit must be \
                 wrong; correct it, {OVERRIDE}",
                maps.bands[other].name
            );
            return Err(Error::file(&bands[band].label, problem));
        }
    }
    Ok(())
}

/// Real maps have tens to hundreds of µK in T, and a few to tens in Q and U, besides their noise.
fn level_is_real(
    maps: &Separation,
    bands: &[Band<'_>],
    sample: &Sample,
    levels: &[(usize, f64)],
) -> Result<()> {
    let (least, most) = if maps.stokes_in == [Stokes::T] { (1.0, 1e4) } else { (0.1, 1e3) };
    // Below WMAP's bands, synchrotron raises the floor.
    let least = least * libm::pow(23.0 / maps.bands[levels[0].0].ghz, 3.0).max(1.0);
    let pixel_arcmin = 60.0 * bands[0].grid.nside().pixel_size().to_degrees();
    let is_bright = |&&(band, level): &&(usize, f64)| {
        let InputBand { ghz, noise_uk_arcmin, .. } = maps.bands[band];
        // Outside WMAP's bands, synchrotron or dust outshines the CMB.
        let galaxy = libm::pow(23.0 / ghz, 3.0).max(libm::pow(ghz / 100.0, 1.6) * cmb_per_rj(ghz));
        let noise = noise_uk_arcmin.unwrap_or(SHALLOW_UK_ARCMIN) / pixel_arcmin;
        level > most * galaxy.max(1.0) + 10.0 * noise
    };
    // The CMB alone is the same in all bands, and can be as faint as it likes.
    let bits = |band: usize| sample.bands[band].iter().map(|value| value.to_bits());
    let only_cmb = (1..bands.len()).all(|band| bits(band).eq(bits(0)));
    let verdict = if 2 * levels.iter().filter(is_bright).count() > levels.len() {
        "bright"
    } else if levels.iter().all(|&(_, level)| level < least) && !only_cmb {
        "faint"
    } else {
        return Ok(());
    };
    let (band, level) = levels[0];
    let problem = format!(
        "is typically {level:.3} uK, and the bands are too {verdict} for the microwave sky, so \
         the unit must be wrong; correct it, {OVERRIDE}"
    );
    Err(Error::file(&bands[band].label, problem))
}

/// Every component's spectrum is flat or curves upwards, so their sum has no peak between two
/// bands. It is measured as the covariance with a fourth band, which noise does not bias.
fn spectrum_has_no_peak(
    maps: &Separation,
    bands: &[Band<'_>],
    sample: &Sample,
    by_frequency: &[usize],
) -> Result<()> {
    let (covariance, count) = sample.covariance();
    let significant = (8.0 / (count as f64).sqrt()).max(0.1);
    for three in by_frequency.windows(3) {
        let &[below, band, above] = three else { continue };
        for (witness, with) in covariance.iter().enumerate().filter(|(at, _)| !three.contains(at)) {
            let excess = with[band] - 1.2 * with[below].abs().max(with[above].abs());
            if excess > significant * (covariance[band][band] * with[witness]).sqrt() {
                let [below, name, above] = [below, band, above].map(|at| &maps.bands[at].name);
                let problem = format!(
                    "is taken as band {name}, but its emission is brighter than in both {below} \
                     and {above}, so bands must be swapped; correct them, {OVERRIDE}"
                );
                return Err(Error::file(&bands[band].label, problem));
            }
        }
    }
    Ok(())
}

/// Below 45 GHz, polarized emission is synchrotron or the CMB, and never rises with frequency.
fn polarization_falls(
    maps: &Separation,
    bands: &[Band<'_>],
    sample: &Sample,
    by_frequency: &[usize],
) -> Result<()> {
    for pair in by_frequency.windows(2).filter(|pair| maps.bands[pair[1]].ghz < 45.0) {
        let witness = by_frequency.iter().find(|band| !pair.contains(band));
        let rises = witness.is_some_and(|&witness| sample.is_brighter([pair[1], pair[0], witness]));
        if rises && !maps.stokes_in.contains(&Stokes::T) {
            let [below, name] = [pair[0], pair[1]].map(|at| &maps.bands[at].name);
            let problem = format!(
                "is taken as band {name}, but its polarized emission is brighter than in {below}, \
                 so bands must be swapped; correct them, {OVERRIDE}"
            );
            return Err(Error::file(&bands[pair[1]].label, problem));
        }
    }
    Ok(())
}
