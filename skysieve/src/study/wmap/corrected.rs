//! The default method: whole skies are simulated, and give the noise, the gain and the errors.

use rayon::prelude::*;
use sky::Map;
use sky::harmonics::{Alm, Spin};
use sky::simulate::{Stream, cmb_spectrum};
use sky::spectra::Pair;

use super::estimate::{Estimates, Spectrum, average};
use super::modes::{Modes, mean, product, slot, spin_of, stokes_of, sum};
use super::separators::Separator;
use super::spectrometer::{CROSSED, key};
use super::survey::Splits;
use super::{Draw, Planes, Wmap};
use crate::Result;
use crate::study::Values;
use crate::study::statistics::standard_deviation;

pub const TRUTH: &str = "truth";
const NULL: &str = "null";
/// A bin of the null spectrum counts as departing from the noise model past this many σ.
const SIGNIFICANT: f64 = 2.0;

/// How far the noise of one spin is from the simulations'.
struct NoiseCheck {
    /// The null map's power over the simulations', where noise rules.
    level: f64,
    level_error: f64,
    /// The same in each bin over `level`, with errors.
    ratios: [Vec<f64>; 2],
}

impl NoiseCheck {
    fn new(data: &Values, simulations: &[Values], spin: Spin) -> Self {
        let powers: Vec<_> = simulations.iter().map(|values| null_power(values, spin)).collect();
        let (data, usual) = (null_power(data, spin), average(powers.iter().map(Vec::as_slice)));
        let level = noise_level(&data, &usual);
        let spread = |of: &dyn Fn(&Vec<f64>) -> f64| {
            standard_deviation(&powers.iter().map(of).collect::<Vec<_>>())
                * mean_inflation(powers.len())
        };
        let ratios = data.iter().zip(&usual).map(|(data, usual)| data / (level * usual)).collect();
        let errors = (0..usual.len()).map(|bin| spread(&|power| power[bin] / usual[bin]));
        let level_error = spread(&|power| noise_level(power, &usual));
        Self { level, level_error, ratios: [ratios, errors.collect()] }
    }

    /// The share by which a bin's noise departs from the model, beyond what chance explains.
    fn departure(&self, bin: usize) -> f64 {
        let (excess, error) = (self.ratios[0][bin] - 1.0, self.ratios[1][bin]);
        (excess.powi(2) - (SIGNIFICANT * error).powi(2)).max(0.0).sqrt().copysign(excess)
    }
}

fn null_power(values: &Values, spin: Spin) -> Vec<f64> {
    let pairs: &[Pair] = if spin == Spin::Zero { &[Pair::TT] } else { &[Pair::EE, Pair::BB] };
    average(pairs.iter().map(|pair| &values[&key(NULL, pair)]))
}

/// One null spectrum over another in the upper half of the bins, where foregrounds are faintest.
fn noise_level(measured: &[f64], expected: &[f64]) -> f64 {
    let upper = |power: &[f64]| power[power.len() / 2..].iter().sum::<f64>();
    (upper(measured) / upper(expected)).max(1e-12)
}

/// Subtracting the mean of so many simulations adds its own error.
fn mean_inflation(simulations: usize) -> f64 {
    (1.0 + 1.0 / simulations as f64).sqrt()
}

/// The C_ℓ of the simulations' CMB, which has no B modes.
pub fn fiducial(pair: Pair, lmax: usize) -> Vec<f64> {
    if pair == Pair::BB { Vec::new() } else { cmb_spectrum().cl(pair, lmax) }
}

impl Wmap {
    /// Scales the simulated noise to the data's null map, given `noise` at the stated level.
    pub(super) fn calibrate(&mut self, noise: &Splits) -> Result<()> {
        let (mut data, mut model) = (Values::default(), Values::default());
        self.add_null(&self.survey.maps, &mut data)?;
        self.add_null(noise, &mut model)?;
        for &spin in self.survey.planes.spins() {
            self.survey.noise_levels[slot(spin)] =
                noise_level(&null_power(&data, spin), &null_power(&model, spin));
        }
        Ok(())
    }

    /// The spectra of a map of noise alone: half the difference of the halves, if there are any.
    fn add_null(&self, splits: &Splits, values: &mut Values) -> Result<()> {
        let map = match &splits[..] {
            [first, second] => self.methods.cmb[2].map(|fit| {
                sum(stokes_of(fit.spin), [(0.5, &fit.apply(first)?), (-0.5, &fit.apply(second)?)])
            })?,
            _ => self.methods.null.map(|residual| residual.apply(&splits[0]))?,
        };
        self.spectrometer.add_map(NULL, map, values);
        Ok(())
    }

    fn cmb(&self, draw: Draw) -> Result<Map> {
        let (lmax, planes) = (self.survey.plan.band_lmax, self.survey.planes);
        let spectra = [Pair::TT, Pair::EE, Pair::BB, Pair::TE].map(|pair| fiducial(pair, lmax));
        let mut stream = Stream::new(self.seed, draw.number(), "cmb");
        let [t, e, b] = Alm::gaussian_teb(lmax, spectra.each_ref().map(Vec::as_slice), &mut stream);
        let [e, b] = [e, b].map(|modes| (planes != Planes::T).then_some(modes));
        self.survey.observe(Modes([(planes != Planes::Qu).then_some(t), e, b]))
    }

    /// The Galaxy and a multiple of `noise` in each band, with or without a CMB.
    fn bands(&self, cmb: Option<&Map>, (factor, noise): (f64, &[Map])) -> Result<Vec<Map>> {
        let band = |(galaxy, noise)| {
            let terms = [(1.0, galaxy), (factor, noise)].into_iter();
            sum(self.survey.planes.stokes(), terms.chain(cmb.map(|cmb| (1.0, cmb))))
        };
        self.galaxy.par_iter().zip(noise).map(band).collect()
    }

    pub(super) fn simulate_sky(&self, draw: Draw) -> Result<Values> {
        let (cmb, noise) =
            rayon::join(|| self.cmb(draw), || self.survey.noise(self.seed, draw.number()));
        let (cmb, noise) = (cmb?, noise?);
        let splits = noise.iter().map(|noise| self.bands(Some(&cmb), (1.0, noise)));
        let mut values = self.measure(&splits.collect::<Result<_>>()?)?;
        self.add_null(&noise, &mut values)?;
        self.spectrometer.add_map(TRUTH, cmb, &mut values);
        Ok(values)
    }

    /// Each method's response to a CMB that is added to the Galaxy and noise.
    fn gains(&self, estimates: &mut Estimates) -> Result<()> {
        let cmb = self.cmb(Draw::Gain)?;
        let noise = (1.0, &self.survey.noise(self.seed, Draw::Gain.number())?[0][..]);
        let (with, without) = (self.bands(Some(&cmb), noise)?, self.bands(None, noise)?);
        let mask = self.spectrometer.mask.values();
        for method in &self.methods.cmb {
            let mut gains = [None; 2];
            for separator @ &Separator { spin, .. } in &method.separators {
                let answers = [separator.apply(&with)?, separator.apply(&without)?];
                let change = sum(stokes_of(spin), [1.0, -1.0].into_iter().zip(&answers))?;
                gains[slot(spin)] =
                    Some(product(&change, &cmb, spin, mask)? / product(&cmb, &cmb, spin, mask)?);
            }
            estimates.gains.insert(method.name, gains);
        }
        Ok(())
    }

    /// The spectra of what each method leaves of the Galaxy. A network's answer depends on the
    /// noise, so it gets noise of both signs, which cancels; and two such maps are crossed.
    fn residual_galaxy(&self) -> Result<Values> {
        let both_signs = |draw: Draw| -> Result<_> {
            let noise = &self.survey.noise(self.seed, draw.number())?[0];
            Ok([self.bands(None, (1.0, noise))?, self.bands(None, (-1.0, noise))?])
        };
        let inputs = [both_signs(Draw::Galaxy(0))?, both_signs(Draw::Galaxy(1))?];
        self.spectrometer.measure(&self.methods, 2, &|separator, at| {
            mean(&[separator.apply(&inputs[at][0])?, separator.apply(&inputs[at][1])?])
        })
    }

    pub(super) fn corrected(&self, simulations: &[Values]) -> Result<Estimates> {
        let mut data = self.measure(&self.survey.maps)?;
        self.add_null(&self.survey.maps, &mut data)?;
        let mut estimates = Estimates::default();
        self.gains(&mut estimates)?;
        let mut checks = [None, None];
        for &spin in self.survey.planes.spins() {
            let (check, at) = (NoiseCheck::new(&data, simulations, spin), slot(spin));
            estimates.noise_levels[at] = Some(self.survey.noise_levels[at] * check.level);
            estimates.null[at] = Some(check.ratios.clone());
            checks[at] = Some(check);
        }
        let correction = Correction {
            data,
            simulations,
            galaxy: self.residual_galaxy()?,
            checks,
            halves: self.survey.maps.len() == 2,
            noise_uncertainty: self.noise_uncertainty,
        };

        let network = estimates.gains[self.methods.cmb[0].name];
        for (method, gains) in &estimates.gains {
            for pair in self.survey.planes.pairs() {
                let spins = pair.modes().map(spin_of);
                let gain = |spin| gains[slot(spin)].or(network[slot(spin)]).unwrap_or(1.0);
                let (name, gain) = (key(method, pair), spins.map(gain).iter().product());
                let spectrum = correction.apply(&name, Some(pair), spins, gain);
                estimates.spectra.insert(name, spectrum);
            }
        }
        for foreground in &self.methods.foregrounds {
            for name in CROSSED.map(|modes| key(foreground.name, modes)) {
                let spectrum =
                    correction.apply(&name, None, [Spin::Two; 2], network[1].unwrap_or(1.0));
                // These spectra test for what is left of the Galaxy, so it is not their error.
                estimates.spectra.insert(name, Spectrum { foreground: Vec::new(), ..spectrum });
            }
        }
        if let Some(cmb) = &self.survey.true_cmb {
            let mut truth = Values::default();
            self.spectrometer.add_map(TRUTH, cmb.clone(), &mut truth);
            for name in self.survey.planes.pairs().map(|pair| key(TRUTH, pair)) {
                let values = truth[&name].to_vec();
                estimates.spectra.insert(name, Spectrum { values, ..Spectrum::default() });
            }
        }
        Ok(estimates)
    }
}

/// Turns the data's raw bandpowers into estimates.
struct Correction<'a> {
    data: Values,
    simulations: &'a [Values],
    galaxy: Values,
    checks: [Option<NoiseCheck>; 2],
    halves: bool,
    noise_uncertainty: f64,
}

impl Correction<'_> {
    /// The spectrum `name`, which holds the CMB's `pair` times `gain`, or else no CMB.
    fn apply(&self, name: &str, pair: Option<Pair>, spins: [Spin; 2], gain: f64) -> Spectrum {
        let mean = |name: &str| average(self.simulations.iter().map(|values| &values[name]));
        let (data, galaxy, usual) = (&self.data[name], &self.galaxy[name], mean(name));
        let cmb = pair.map_or_else(|| vec![0.0; data.len()], |pair| mean(&key(TRUTH, pair)));
        let each = |value: &dyn Fn(usize) -> f64| (0..data.len()).map(value).collect::<Vec<_>>();

        // Noise is shared only by maps of one spin and one split.
        let check = self.checks[slot(spins[0])].as_ref();
        let check = check.filter(|_| spins[0] == spins[1] && !self.halves);
        let modelled = each(&|bin| {
            check.map_or(0.0, |check| check.level * ((usual[bin] - galaxy[bin]) / gain - cmb[bin]))
        });
        let noise = each(&|bin| modelled[bin] * (1.0 + check.map_or(0.0, |c| c.departure(bin))));
        // The null map mixes the bands otherwise, so all of its departure is in doubt.
        let doubt = |check: &NoiseCheck, bin| {
            let parts = [self.noise_uncertainty, check.level_error, check.departure(bin)];
            parts.iter().map(|part| part * part).sum::<f64>().sqrt()
        };

        // Polarization is nearly all noise, so any that the model lacks widens its scatter.
        let excess =
            |bin| self.checks[1].as_ref().map_or(0.0, |check| check.departure(bin).max(0.0));
        let polarized = spins.iter().filter(|&&spin| spin == Spin::Two).count() as i32;
        let count = self.simulations.len();
        let inflation = if check.is_some() { mean_inflation(count) } else { 1.0 };
        let per_simulation = inflation / (gain * (count as f64 - 1.0).sqrt());
        let scale = each(&|bin| per_simulation * (1.0 + excess(bin)).sqrt().powi(polarized));
        let shift = |values: &Values| {
            let drawn = &values[name];
            each(&|bin| (drawn[bin] - usual[bin]) * scale[bin])
        };
        Spectrum {
            values: each(&|bin| data[bin] / gain - noise[bin]),
            statistical: self.simulations.iter().map(shift).collect(),
            noise_level: each(&|bin| check.map_or(0.0, |check| modelled[bin] * doubt(check, bin))),
            foreground: each(&|bin| galaxy[bin] / gain),
            scatter: Vec::new(),
            noise,
        }
    }
}
