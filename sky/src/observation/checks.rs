//! Refuses bands that no microwave sky could give: a unit off by a thousand, swapped or repeated
//! bands, a band of another sky, a flipped U, or a dipole left in.

use std::path::Path;

use super::ObservedBand;
use super::sample::{self, Moments, Sample, are_same, dot};
use crate::harmonics::Spin;
use crate::units::cmb_per_rj;
use crate::{Error, ErrorKind, Result, Stokes};

/// The noise allowed for in a band whose instrument is not known, in µK·rad: 3000 µK·arcmin.
const SHALLOW: f64 = 0.87;
/// The CMB's own Q and U have less variance than this, in µK². Unequal beams shape its spectrum
/// over the bands, so fainter emission says nothing about their order.
const CMB_POLARIZATION: f64 = 20.0;
/// No real sky is brighter than this many µK in WMAP's bands, so such a pixel is a fault of its own.
const BRIGHTEST: f64 = 1e6;
/// The solar dipole in µK, as a vector in Galactic coordinates: 3362 µK towards (264.02°, 48.25°).
const SOLAR_DIPOLE: [f64; 3] = [-233.2, -2226.5, 2508.3];

/// T, or Q and U together, in the bands that have it, by rising frequency.
struct Field<'a> {
    spin: Spin,
    sample: &'a Sample,
    bands: Vec<Band<'a>>,
}

struct Band<'a> {
    number: usize,
    facts: &'a ObservedBand,
    name: &'a str,
    label: &'a Path,
    ghz: f64,
    values: Vec<f32>,
    run_means: Vec<f32>,
    /// The median size of the values.
    level: Option<f64>,
}

impl Band<'_> {
    fn refusal(&self, cause: String) -> Result<()> {
        Err(implausible(self.label, cause))
    }
}

/// How much brighter the Galaxy can be than in WMAP's bands, in CMB units: synchrotron below them,
/// and dust above.
fn galaxy(ghz: f64) -> f64 {
    libm::pow(23.0 / ghz, 3.0).max(libm::pow(ghz / 100.0, 1.6) * cmb_per_rj(ghz)).max(1.0)
}

fn implausible(label: &Path, cause: String) -> Error {
    ErrorKind::Implausible.file(label, format!("{cause}, or pass `--trust-inputs`"))
}

pub fn check(bands: &[ObservedBand], labels: &[&Path], sample: &Sample) -> Result<()> {
    for stokes in Stokes::fields(&Stokes::ALL) {
        let band = |(number, facts): (usize, _)| {
            let facts: &ObservedBand = facts;
            let values = stokes
                .iter()
                .all(|s| facts.stokes.contains(s))
                .then(|| sample.values(number, stokes))?;
            let (run_means, level) = (Vec::new(), sample::level(&values));
            let (name, label, ghz) = (facts.name.as_str(), labels[number], facts.ghz?);
            Some(Band { number, facts, name, label, ghz, values, run_means, level })
        };
        let mut bands: Vec<_> = bands.iter().enumerate().filter_map(band).collect();
        // Bands with different footprints are compared where they overlap, without wild pixels.
        let first = bands.first().map_or(0, |band| band.values.len());
        let limits: Vec<_> =
            bands.iter().map(|band| (BRIGHTEST * galaxy(band.ghz)) as f32).collect();
        let is_absent = |at: usize| {
            !bands.iter().zip(&limits).all(|(band, &limit)| band.values[at].abs() < limit)
        };
        let absent: Vec<_> = (0..first).filter(|&at| is_absent(at)).collect();
        for band in &mut bands {
            absent.iter().for_each(|&at| band.values[at] = f32::NAN);
            band.run_means = sample.run_means(&band.values, 1);
        }
        bands.sort_by(|a, b| a.ghz.total_cmp(&b.ghz));
        let field = Field { spin: stokes[0].spin(), sample, bands };
        if field.bands.len() > 1 {
            field.neighbours_agree()?;
            field.level_is_real()?;
            field.bands_differ()?;
            field.dipoles_agree()?;
            field.signs_of_u_agree()?;
            field.sky_is_shared()?;
            field.spectrum_has_no_peak()?;
            field.polarization_falls()?;
        }
    }
    Ok(())
}

/// Refuses one map that is given as two splits, whose noise would then pass for signal.
pub fn splits_differ([first, second]: [&Sample; 2], labels: [&[&Path]; 2]) -> Result<()> {
    let same = |&band: &usize| {
        are_same(&first.values(band, &Stokes::ALL), &second.values(band, &Stokes::ALL))
    };
    let Some(band) = (0..first.bands()).find(same) else { return Ok(()) };
    let cause = format!(
        "is the same map as {}, and has the same values, so their noise would pass for signal; \
         give independent halves",
        labels[0][band].display()
    );
    Err(implausible(labels[1][band], cause))
}

impl Field<'_> {
    /// Emission changes between neighbouring bands about as ν^±3 at most; thirty times that is a unit.
    fn neighbours_agree(&self) -> Result<()> {
        let levels: Vec<_> = self.bands.iter().filter_map(|b| Some((b, b.level?))).collect();
        let mut sorted: Vec<_> = levels.iter().map(|&(_, level)| level).collect();
        sorted.sort_by(f64::total_cmp);
        let factor = |a: f64, b: f64| (a / b).max(b / a);
        for pair in levels.windows(2) {
            let (low, high) = (pair[0].0.ghz, pair[1].0.ghz);
            let allowed = 30.0 * libm::pow(high / low, 3.0) * cmb_per_rj(high) / cmb_per_rj(low);
            if factor(pair[0].1, pair[1].1) > allowed {
                let oddness = |at: usize| factor(pair[at].1, sorted[sorted.len() / 2]);
                let odd = usize::from(oddness(1) > oddness(0));
                let ((band, level), (other, usual)) = (pair[odd], pair[1 - odd]);
                return band.refusal(format!(
                    "is typically {level:.3} uK where band {} is {usual:.3} uK, so a unit must be \
                     wrong; correct it",
                    other.name
                ));
            }
        }
        Ok(())
    }

    /// Real maps have tens to hundreds of µK in T, and a few to tens in Q and U, besides their noise.
    fn level_is_real(&self) -> Result<()> {
        let levels: Option<Vec<_>> = self.bands.iter().map(|band| band.level).collect();
        let Some(levels) = levels else { return Ok(()) };
        let (least, most) = if self.spin == Spin::Zero { (1.0, 1e4) } else { (0.1, 1e3) };
        // Below WMAP's bands, synchrotron raises the floor.
        let least = least * libm::pow(23.0 / self.bands[0].ghz, 3.0).max(1.0);
        let pixel = self.sample.grid().nside().pixel_size();
        let noise = |band: &Band<'_>| Some(band.facts.white_noise(self.spin)?.sqrt() / pixel);
        let pairs = || self.bands.iter().zip(levels.iter().copied());
        let is_bright = |&(band, level): &(&Band<'_>, f64)| {
            level > most * galaxy(band.ghz) + 10.0 * noise(band).unwrap_or(SHALLOW / pixel)
        };
        // Methods are tested on the CMB alone, which is about the same in all bands, and on null
        // maps, which share nothing. Either can be as faint as it likes.
        let (first, last) = (&self.bands[0], &self.bands[self.bands.len() - 1]);
        let only_cmb = || match self.spin {
            Spin::Zero => are_same(&first.values, &last.values),
            Spin::One | Spin::Two => {
                levels.iter().all(|level| (0.4..2.5).contains(&(level / levels[0])))
                    && Moments::of(&first.values, &last.values).correlation() > 0.7
            }
        };
        let only_noise = || {
            let shared = Moments::of(&first.run_means, &self.bands[self.bands.len() / 2].run_means);
            shared.correlation() < 0.2 + 4.0 * shared.chance()
                && pairs().all(|(band, level)| noise(band).is_none_or(|rms| level > rms / 30.0))
        };
        let verdict = if 2 * pairs().filter(is_bright).count() > levels.len() {
            "bright"
        } else if levels.iter().all(|&level| level < least) && !only_cmb() && !only_noise() {
            "faint"
        } else {
            return Ok(());
        };
        first.refusal(format!(
            "is typically {:.3} uK, and the bands are too {verdict} for the microwave sky, so the \
             unit must be wrong; correct it",
            levels[0]
        ))
    }

    /// Two bands can only be the same if most are, as in a test on the CMB alone.
    fn bands_differ(&self) -> Result<()> {
        for band in self.bands.iter().rev().filter(|_| self.bands.len() > 2) {
            let twins = self.bands.iter().filter(|other| are_same(&band.values, &other.values));
            if let [other, _] = twins.collect::<Vec<_>>()[..] {
                return band.refusal(format!(
                    "has the same values as {}, so one map is given as two bands, {} and {}; give \
                     each band its own",
                    other.label.display(),
                    other.name,
                    band.name
                ));
            }
        }
        Ok(())
    }

    /// The solar dipole must be in every band or in none. It is fitted to the difference of
    /// neighbouring bands, away from the Galactic plane.
    fn dipoles_agree(&self) -> Result<()> {
        if self.spin == Spin::Two {
            return Ok(());
        }
        let outside_plane =
            |at: [f64; 3]| if at[2].abs() > 0.3 { dot(at, SOLAR_DIPOLE) } else { f64::NAN };
        let dipole: Vec<_> = self.sample.directions().map(|at| outside_plane(at) as f32).collect();
        let share = |values: &[f32]| {
            let moments = Moments::of(&dipole, values);
            (moments.covariance / moments.variances[0], moments.correlation().abs())
        };
        for pair in self.bands.windows(2) {
            let difference = pair[0].values.iter().zip(&pair[1].values).map(|(a, b)| a - b);
            let (amplitude, correlation) = share(&difference.collect::<Vec<_>>());
            if (0.7..1.3).contains(&amplitude.abs()) && correlation > 0.8 {
                let (with, without) = if amplitude > 0.0 { (0, 1) } else { (1, 0) };
                return pair[with].refusal(format!(
                    "holds the solar dipole, which band {} does not; remove it from every band",
                    pair[without].name
                ));
            }
        }
        Ok(())
    }

    /// Two bands see nearly the same angles, so their Q cannot correlate while their U anticorrelate.
    fn signs_of_u_agree(&self) -> Result<()> {
        if self.spin == Spin::Zero {
            return Ok(());
        }
        let means = |band: &Band<'_>| {
            let plane = |stokes| self.sample.values(band.number, &[stokes]);
            [Stokes::Q, Stokes::U].map(|stokes| self.sample.run_means(&plane(stokes), 1))
        };
        let means: Vec<_> = self.bands.iter().map(means).collect();
        let clash = |a: usize, b: usize| {
            let [q, u] = [0, 1].map(|plane| Moments::of(&means[a][plane], &means[b][plane]));
            let least = 0.1 + 5.0 * q.chance();
            q.correlation() > least && u.correlation() < -least
        };
        let others = |band: usize| (0..means.len()).filter(move |&other| clash(band, other));
        let odd = (0..means.len()).max_by_key(|&band| others(band).count());
        let Some((band, other)) = odd.and_then(|odd| Some((odd, others(odd).next()?))) else {
            return Ok(());
        };
        self.bands[band].refusal(format!(
            "has the Q of band {} but the opposite U, so the sign of U is flipped in one of them; \
             state each file's convention as POLCCONV = 'IAU' or 'COSMO'",
            self.bands[other].name
        ))
    }

    /// A band with structure of its own must resemble a band beside it, if the others resemble
    /// one another.
    fn sky_is_shared(&self) -> Result<()> {
        let alike = |a: &Band<'_>, b: &Band<'_>| Moments::of(&a.run_means, &b.run_means);
        for (at, band) in self.bands.iter().enumerate() {
            let others = || self.bands.iter().filter(|other| other.number != band.number);
            let halves = self.sample.run_means(&band.values, 2);
            let (first, second): (Vec<_>, Vec<_>) =
                halves.chunks_exact(2).map(|h| (h[0], h[1])).unzip();
            // T always has the CMB, so there a band may not be noise alone either.
            let has_structure =
                self.spin == Spin::Zero || Moments::of(&first, &second).correlation() > 0.5;
            let beside =
                self.bands[at.saturating_sub(1)..].iter().take(if at == 0 { 2 } else { 3 });
            let mut beside = beside.filter(|other| {
                other.number != band.number && (0.55..1.8).contains(&(other.ghz / band.ghz))
            });
            let is_confirmed = |near: &&Band<'_>| {
                others()
                    .any(|far| far.number != near.number && alike(near, far).correlation() > 0.8)
            };
            let is_unlike = |other| {
                let moments = alike(band, other);
                moments.count > 90.0 && moments.correlation() < 0.3
            };
            if has_structure
                && others().all(is_unlike)
                && let Some(near) = beside.find(is_confirmed)
            {
                return band.refusal(format!(
                    "does not share the sky of band {} and the others, so its ordering or its frame \
                     is not the one stated; correct ORDERING or COORDSYS",
                    near.name
                ));
            }
        }
        Ok(())
    }

    /// Every component's spectrum is flat or curves upwards, so their sum has no peak between two
    /// bands. It is measured as the covariance with a fourth band, which noise does not bias.
    fn spectrum_has_no_peak(&self) -> Result<()> {
        for three in self.bands.windows(3) {
            let [below, band, above] = three else { continue };
            let is_other = |witness: &&Band<'_>| three.iter().all(|b| b.number != witness.number);
            for witness in self.bands.iter().filter(is_other) {
                let [low, own, high] =
                    [below, band, above].map(|b| Moments::of(&b.values, &witness.values));
                let excess = own.covariance - 1.2 * low.covariance.abs().max(high.covariance.abs());
                let significant = (8.0 * own.chance()).max(0.1);
                if excess > significant * (own.variances[0] * own.variances[1]).sqrt()
                    && own.covariance > CMB_POLARIZATION
                {
                    return band.refusal(format!(
                        "is taken as band {}, but its emission is brighter than in both {} and {}, \
                         so bands must be swapped; correct them",
                        band.name, below.name, above.name
                    ));
                }
            }
        }
        Ok(())
    }

    /// Below 45 GHz, bright polarized emission is synchrotron, and never rises with frequency.
    fn polarization_falls(&self) -> Result<()> {
        let pairs =
            self.bands.windows(2).filter(|pair| self.spin == Spin::Two && pair[1].ghz < 45.0);
        for pair in pairs {
            let [below, band] = pair else { continue };
            let is_other = |witness: &&Band<'_>| pair.iter().all(|b| b.number != witness.number);
            let Some(witness) = self.bands.iter().find(is_other) else { continue };
            let runs = band.run_means.iter().zip(&below.run_means).zip(&witness.run_means);
            let terms =
                runs.map(|((band, below), witness)| f64::from((band - 1.05 * below) * witness));
            let terms = terms.filter(|term| term.is_finite());
            if terms.clone().sum::<f64>() > 4.5 * terms.map(|term| term * term).sum::<f64>().sqrt()
                && Moments::of(&band.run_means, &witness.run_means).covariance > CMB_POLARIZATION
            {
                return band.refusal(format!(
                    "is taken as band {}, but its polarized emission is brighter than in {}, so \
                     bands must be swapped; correct them",
                    band.name, below.name
                ));
            }
        }
        Ok(())
    }
}
