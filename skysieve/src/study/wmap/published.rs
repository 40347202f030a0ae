//! The paper's method: maps of noise alone are scaled to the data at high ℓ and subtracted.

use std::ops::Range;

use sky::harmonics::{Spin, pixel_window};
use sky::spectra::{Pair, dl_per_cl};

use super::Wmap;
use super::estimate::{Estimates, Spectrum, average};
use super::modes::{product, slot, spin_of, stokes_of, sum};
use super::separators::Separator;
use super::spectrometer::{CROSSED, key};
use crate::Result;
use crate::study::Values;
use crate::study::statistics::standard_deviation;

/// The step by which a band is moved to find a network's response to it, in µK.
const STEP_UK: f32 = 20.0;
/// Where the window passes less power than this, nothing is reported.
const FAINT_POWER: f64 = 1e-4;

impl Wmap {
    /// The power that a separator passes at each ℓ: the bands' beams, weighted by its responses.
    fn window(&self, separator: &Separator) -> Result<Vec<f64>> {
        let (spin, stokes) = (separator.spin, stokes_of(separator.spin));
        let mask = self.spectrometer.mask.values();
        let mut bands: Vec<_> = self.survey.maps[0]
            .iter()
            .map(|map| sum(stokes, [(1.0, map)]))
            .collect::<Result<_>>()?;
        let before = separator.apply(&bands)?;
        let mut step = sky::Map::new(before.grid());
        for &stokes in stokes {
            step = step.with(stokes, vec![STEP_UK; before.grid().pixels()])?;
        }
        let mut responses = Vec::new();
        for band in 0..bands.len() {
            let moved = sum(stokes, [(1.0, &bands[band]), (1.0, &step)])?;
            let unmoved = std::mem::replace(&mut bands[band], moved);
            let change = sum(stokes, [(1.0, &separator.apply(&bands)?), (-1.0, &before)])?;
            responses.push(product(&change, &step, spin, mask)?);
            bands[band] = unmoved;
        }
        let (plan, total) = (&self.survey.plan, responses.iter().sum::<f64>());
        let power = |(ell, pixel): (usize, f64)| {
            let beams = self.survey.beams.iter().map(|beam| beam.map.at(ell, Spin::Zero));
            let beam: f64 = beams.zip(&responses).map(|(beam, share)| beam * share / total).sum();
            Some((beam * pixel).powi(2)).filter(|&power| power > FAINT_POWER).unwrap_or(f64::NAN)
        };
        Ok(pixel_window(plan.nside, plan.lmax, Spin::Zero)
            .into_iter()
            .enumerate()
            .map(power)
            .collect())
    }

    pub(super) fn as_published(&self, simulations: &[Values]) -> Result<Estimates> {
        let data = self.measure(&self.survey.maps)?;
        let noise = |name: &str| average(simulations.iter().map(|values| &values[name]));
        let plan = &self.survey.plan;
        let factor = |method: &str, spin: Spin| {
            let range: Range<usize> = plan.noise_ranges[slot(spin)].clone()?;
            let pairs: &[Pair] =
                if spin == Spin::Zero { &[Pair::TT] } else { &[Pair::EE, Pair::BB] };
            let total = |cl: &dyn Fn(&str) -> Vec<f64>| -> f64 {
                pairs
                    .iter()
                    .map(|pair| cl(&key(method, pair))[range.clone()].iter().sum::<f64>())
                    .sum()
            };
            Some(total(&|name| data[name].to_vec()) / total(&noise))
        };
        let binned = |name: &str, factor: f64, window: &[f64]| {
            let (data, noise) = (&data[name], noise(name));
            let mut spectrum = Spectrum::default();
            for ells in plan.bins.multipoles() {
                let dl = |cl: f64, ell: usize| cl * dl_per_cl(ell as f64) / window[ell];
                let count = ells.len() as f64;
                let left = ells.clone().map(|ell| dl(data[ell] - factor * noise[ell], ell));
                let left: Vec<_> = left.collect();
                spectrum.values.push(left.iter().sum::<f64>() / count);
                spectrum.scatter.push(standard_deviation(&left) / count.sqrt());
                spectrum
                    .noise
                    .push(ells.map(|ell| dl(factor * noise[ell], ell)).sum::<f64>() / count);
            }
            spectrum
        };

        // One window serves all six spectra: that of T, if there is T.
        let mut estimates = Estimates::default();
        let (network, planes) = (&self.methods.cmb[0], self.survey.planes);
        let network_window = self.window(&network.separators[0])?;
        for method in &self.methods.cmb {
            let is_rival = method.separators[0].model().is_none();
            let own = is_rival.then(|| self.window(&method.separators[0])).transpose()?;
            for pair in planes.pairs() {
                let [first, second] = pair.modes();
                let factor = (first == second).then(|| factor(method.name, spin_of(first)));
                let factor = factor.map_or(0.0, |fitted| fitted.unwrap_or(1.0));
                let name = key(method.name, pair);
                let spectrum = binned(&name, factor, own.as_ref().unwrap_or(&network_window));
                estimates.spectra.insert(name, spectrum);
            }
        }
        for &spin in planes.spins() {
            estimates.noise_levels[slot(spin)] = factor(network.name, spin);
        }
        for foreground in &self.methods.foregrounds {
            for name in CROSSED.map(|modes| key(foreground.name, modes)) {
                let factor = estimates.noise_levels[1].unwrap_or(1.0);
                estimates.spectra.insert(name.clone(), binned(&name, factor, &network_window));
            }
        }
        Ok(estimates)
    }
}
