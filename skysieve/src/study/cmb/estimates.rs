//! From the spectra of the data and of the simulations to bandpowers with errors, and to r.

use std::collections::BTreeMap;

use sky::analysis::statistics::{mean, mean_spectrum};
use sky::analysis::{
    BinnedSpectrum, NullTest, Observable, PartsOfBb, RawSpectrum, SharedNoise, Spectrometer,
    TensorFit, TensorLikelihood, diffuse_residual, smooth_ratio,
};
use sky::simulate::tensor_spectrum;
use sky::spectra::{EbSplit, Mode, Pair};

use super::corrected::{Corrected, NULL, TRUTH, WIDER_TRUTH, noise_bias};
use super::measure::{CROSSED, WIDER, constrained, coupled, key};
use super::methods::Role;
use super::responses::{CONSTRAINED, Responses, WIDER_CONSTRAINED};
use crate::Result;
use crate::study::Values;

/// Without halves, a null map of a bright sky holds some of its foregrounds. A bin is therefore
/// judged only where the noise is at least this share of the cleaned map's power.
const LEAST_NOISE: f64 = 0.02;
/// Below this multipole a map's BB is its own. There every method cancels the foregrounds, while the
/// constrained map's one set of weights can leave enough dust to make a cross-spectrum negative.
const CROSSED_FROM: f64 = 20.0;

/// What a study's method makes of the data and the simulations.
#[derive(Default)]
pub struct Estimates {
    /// By [`key`].
    pub spectra: BTreeMap<String, BinnedSpectrum>,
    /// Each method's mean response to the CMB, where it was measured.
    pub gains: BTreeMap<(String, Observable), f64>,
    /// The noise power over the model's, where it was measured.
    pub noise_levels: BTreeMap<Observable, f64>,
    /// The r that the expected spectra have if no theory is given. None if the errors are too
    /// incomplete for a comparison with ΛCDM.
    pub expected_r: Option<f64>,
    /// What was done.
    pub method: String,
}

/// What only the default method gives.
pub struct Checks {
    pub nulls: BTreeMap<Observable, NullTest>,
    /// Whether each bin of a null test is judged.
    pub judged: BTreeMap<Observable, Vec<bool>>,
    /// By the name of the method, or [`WIDER`].
    pub tensors: BTreeMap<String, (TensorLikelihood, TensorFit)>,
    /// The share of the sky's modes under the wider mask.
    pub wider_share: Option<f64>,
}

/// Everything that was measured.
struct Measured<'a> {
    study: &'a Corrected,
    data: Values,
    simulations: &'a [Values],
    responses: Responses,
    nulls: BTreeMap<Observable, NullTest>,
}

/// One method under one mask.
struct View<'a> {
    name: &'a str,
    spectrometer: &'a Spectrometer,
    /// The names that its simulations' CMB, the constrained map and its gain are measured under.
    truth: &'a str,
    partner: &'a str,
    gain: &'a str,
}

impl Corrected {
    pub fn estimates(&self, simulations: &[Values]) -> Result<(Estimates, Checks)> {
        let (survey, null) = (&self.survey, self.null(&self.survey.maps()?)?);
        let test = |of: Observable| {
            let power = |values: &Values| {
                let each = of.pairs().iter().map(|&pair| values.get(&coupled(NULL, pair)));
                each.collect::<Option<Vec<_>>>().map(mean_spectrum)
            };
            let simulated = simulations.iter().map(power).collect::<Option<Vec<_>>>()?;
            let test = NullTest::new(&power(&null)?, &simulated);
            Some(match self.calibration.cleaned_noise.get(&of) {
                Some(&level) => (of, test.with_level(level)),
                None => (of, test),
            })
        };
        let measured = Measured {
            study: self,
            data: self.measure(None)?,
            responses: self.responses()?,
            nulls: survey.observables().filter_map(test).collect(),
            simulations,
        };

        let headline = survey.headline().name.as_str();
        let view = |name| View {
            name,
            spectrometer: &self.spectrometer,
            truth: TRUTH,
            partner: CONSTRAINED,
            gain: name,
        };
        let of_cmb = survey.methods.iter().filter(|method| method.role != Role::Foreground);
        let wider = self.wider.as_ref();
        let wider = wider.map(|spectrometer| View {
            name: WIDER,
            spectrometer,
            truth: WIDER_TRUTH,
            partner: WIDER_CONSTRAINED,
            gain: headline,
        });
        let (mut estimates, mut tensors) = (Estimates::default(), BTreeMap::new());
        for view in of_cmb.map(|method| view(&method.name)).chain(wider) {
            tensors
                .extend(measured.add_cmb(&view, &mut estimates).map(|fit| (view.name.into(), fit)));
        }
        for foreground in survey.in_role(Role::Foreground) {
            for modes in CROSSED {
                let (name, gain) = (key(&foreground.name, modes), measured.gain(headline, Mode::E));
                let no_cmb = vec![0.0; survey.bins.count()];
                // Noise counts in full in both maps, as it does in B.
                let raw = gain.and_then(|gain| measured.raw(&name, [Mode::B; 2], no_cmb, gain));
                // These spectra test for what is left of the Galaxy, so it is not their error.
                let spectrum =
                    raw.map(|raw| BinnedSpectrum { foreground: Vec::new(), ..raw.corrected() });
                estimates.spectra.extend(spectrum.map(|spectrum| (name, spectrum)));
            }
        }
        let judged = |&of: &Observable| {
            let name = coupled(headline, of.pairs()[of.pairs().len() - 1]);
            let bins = measured.noise(&name).into_iter().zip(&measured.data[&name]);
            (
                of,
                bins.map(|(noise, all)| survey.has_halves() || noise > LEAST_NOISE * all).collect(),
            )
        };
        let judged: BTreeMap<_, Vec<bool>> = measured.nulls.keys().map(judged).collect();
        let level = |(of, level): (&Observable, &f64)| {
            judged.get(of)?.contains(&true).then(|| (*of, level * measured.nulls[of].level))
        };
        estimates.noise_levels = self.calibration.noise_levels.iter().filter_map(level).collect();
        let detected =
            |(_, fit): &(_, TensorFit)| if fit.r > 3.0 * fit.error() { fit.r } else { 0.0 };
        estimates.expected_r = Some(tensors.get(headline).map_or(0.0, detected));
        estimates.method = self.describe(simulations.len(), &measured.nulls);
        let wider_share = self.wider.as_ref().map(|wider| wider.mask().sky_fraction());
        Ok((estimates, Checks { nulls: measured.nulls, judged, tensors, wider_share }))
    }

    fn describe(&self, simulations: usize, nulls: &BTreeMap<Observable, NullTest>) -> String {
        let percent = |of: Observable| {
            let measured = nulls.get(&of).map_or(0.0, |null| null.level_error);
            format!(
                "{:.1}% of its power in {of}",
                100.0 * self.noise_uncertainty(of).hypot(measured)
            )
        };
        let percent = Vec::from_iter(self.survey.observables().map(percent)).join(" and ");
        let noise = if self.survey.has_halves() {
            "The two halves were cleaned with one set of weights and crossed, so their noise cancels.".into()
        } else if nulls.is_empty() {
            format!(
                "There are no halves to cross, and too few bands for a null map, so the noise model \
                 was subtracted unchecked. The error bars include {percent}."
            )
        } else {
            format!(
                "There are no halves to cross, so simulated noise was subtracted. Its level was \
                 fitted to combinations of bands without CMB or foregrounds. The error bars \
                 include {percent}. Where the null map departs from the model in a bin, the noise \
                 follows it, and the whole departure is added to the error."
            )
        };
        let split = match self.split {
            EbSplit::Masked => "",
            EbSplit::Purified => " B was purified of the E that the mask would leak into it.",
            EbSplit::WholeSky => " E and B were told apart on the whole sky, before masking.",
        };
        format!(
            "The bands were brought to a beam of {:.0}′ at nside {} and cleaned.{split} The spectra \
             are corrected for the mask's coupling, the beam, the pixel window and each method's \
             measured gain. {noise} The statistical errors come from {simulations} simulations, \
             and include cosmic variance. Each has a ΛCDM CMB, noise, and a Galaxy that was \
             estimated from the maps themselves. Every method was fitted anew to each, so the \
             power that its weights remove by chance correlation is put back. What a method leaves \
             of that Galaxy is added to the errors of its spectra, and not subtracted.",
            self.beam_arcmin, self.survey.plan.nside
        )
    }
}

impl Measured<'_> {
    /// A method's response to a mode of the CMB in each bin, if it gives that mode.
    fn gain(&self, method: &str, mode: Mode) -> Option<Vec<f64>> {
        let pair = Pair::ALL.into_iter().find(|pair| pair.modes() == [mode; 2])?;
        let Responses { change, probe, .. } = &self.responses;
        let change = change.get(&coupled(method, pair))?;
        Some(smooth_ratio(change, &probe[&coupled(TRUTH, pair)], &self.study.survey.bins))
    }

    fn simulated(&self, name: &str) -> Vec<&[f64]> {
        self.simulations.iter().map(|values| &values[name]).collect()
    }

    /// The noise of one split in the spectrum of this key.
    fn noise(&self, name: &str) -> Vec<f64> {
        mean_spectrum(self.responses.noise.iter().map(|values| &values[name]))
    }

    /// The null test of a polarized mode, and the share of that mode's power that is noise. B has too
    /// little CMB to count.
    fn noisy(&self, mode: Mode) -> Option<(&NullTest, Vec<f64>)> {
        let survey = &self.study.survey;
        let null = self.nulls.get(&Observable::Polarization).filter(|_| mode != Mode::T)?;
        if mode == Mode::B {
            return Some((null, vec![1.0; survey.bins.count()]));
        }
        let noise = self.noise(&coupled(&survey.headline().name, Pair::EE));
        let cmb = mean_spectrum(self.simulated(&coupled(TRUTH, Pair::EE)));
        Some((null, noise.iter().zip(cmb).map(|(noise, cmb)| noise / (noise + cmb)).collect()))
    }

    /// The spectrum of this key, between two modes, if it was measured.
    fn raw(
        &self,
        name: &str,
        modes: [Mode; 2],
        cmb: Vec<f64>,
        gain: Vec<f64>,
    ) -> Option<RawSpectrum<'_>> {
        let (data, fields) = (self.data.get(name)?, modes.map(Observable::of));
        // Only maps of one kind and one split share their noise.
        let shares_noise = fields[0] == fields[1] && !self.study.survey.has_halves();
        Some(RawSpectrum {
            data,
            simulations: self.simulated(name),
            galaxy: self.responses.galaxy[name].to_vec(),
            noisy: modes.into_iter().filter_map(|mode| self.noisy(mode)).collect(),
            shared_noise: shares_noise.then(|| SharedNoise {
                power: self.noise(name),
                null: self.nulls.get(&fields[0]),
                uncertainty: self.study.noise_uncertainty(fields[0]),
            }),
            cmb,
            gain,
        })
    }

    /// One of a view's spectra, under the keys that `name` makes.
    fn of_cmb(
        &self,
        view: &View<'_>,
        pair: Pair,
        name: fn(&str, Pair) -> String,
    ) -> Option<RawSpectrum<'_>> {
        let [first, second] = pair.modes().map(|mode| self.gain(view.gain, mode));
        let gain = first?.iter().zip(second?).map(|(a, b)| a * b).collect();
        let cmb = mean_spectrum(self.simulated(&name(view.truth, pair)));
        self.raw(&name(view.name, pair), pair.modes(), cmb, gain)
    }

    /// The number of bins below [`CROSSED_FROM`].
    fn uncrossed(&self) -> usize {
        self.study.survey.bins.centres().partition_point(|&ell| ell < CROSSED_FROM)
    }

    /// A view's BB with the constrained map from [`CROSSED_FROM`] on, under the keys that `name` makes,
    /// and the mean of the simulations' true BB. The data and each simulation are first brought to the
    /// mean noise bias.
    fn constrained_bb(
        &self,
        view: &View<'_>,
        name: fn(&str, Pair) -> String,
    ) -> Option<(BinnedSpectrum, Vec<f64>)> {
        let (gain, crossed) =
            (self.gain(view.gain, Mode::B)?, name(&constrained(view.name), Pair::BB));
        let bias = noise_bias(&crossed);
        let mean = self.data.get(&bias).map(|_| mean_spectrum(self.simulated(&bias)));
        let at_mean = |values: &Values| -> Vec<f64> {
            let change =
                |bin: usize| mean.as_ref().map_or(0.0, |mean| mean[bin] - values[&bias][bin]);
            values[&crossed].iter().enumerate().map(|(bin, power)| power + change(bin)).collect()
        };
        let (data, simulations) =
            (at_mean(&self.data), Vec::from_iter(self.simulations.iter().map(at_mean)));
        let own = self.of_cmb(view, Pair::BB, name)?;
        let raw = RawSpectrum {
            data: &data,
            simulations: simulations.iter().map(Vec::as_slice).collect(),
            ..self.raw(&crossed, [Mode::B; 2], own.cmb.clone(), gain)?
        };
        let mut bb = raw.corrected();
        bb.splice(self.uncrossed(), &own.corrected());
        // What it holds of the foregrounds is fitted with r.
        bb.foreground.fill(0.0);
        Some((bb, own.cmb))
    }

    /// r, and the C_ℓ of the residuals that were fitted with it.
    fn tensors(&self, view: &View<'_>) -> Option<(TensorLikelihood, TensorFit, Vec<f64>)> {
        let (survey, meter) = (&self.study.survey, view.spectrometer);
        let (bb, lensing) = self.constrained_bb(view, coupled)?;
        let [crossed, partner] =
            [&constrained(view.name), view.partner].map(|name| coupled(name, Pair::BB));
        // The noise that sets the scatter: that of the whole survey, though crossed halves cancel it.
        let (split, halves) = (self.noise(&coupled(view.name, Pair::BB)), survey.has_halves());
        let noise = |(half, bias): (&f64, &f64)| {
            if halves { 0.5 * half + bias.max(0.0) } else { bias.max(0.5 * half) }
        };
        let more = self.noise(&partner).into_iter().zip(self.noise(&crossed));
        let (splits, lmax) = (survey.data.splits.len() as f64, survey.plan.lmax);
        let model = |cl: Vec<f64>| meter.coupled_model(Pair::BB, &cl);
        // A method passes more of the sources at higher ℓ, where it cancels less synchrotron.
        let of_sources =
            [&crossed, &coupled(view.truth, Pair::BB)].map(|name| self.responses.sources.get(name));
        let passed = match of_sources {
            [Some(left), Some(all)] => {
                left.iter().zip(all).map(|(left, all)| (left / all).max(0.0)).collect()
            }
            _ => vec![0.0; survey.bins.count()],
        };
        let sources = model(vec![survey.sources.unresolved_cl; lmax + 1]);
        let mut parts = PartsOfBb {
            lensing,
            noise: split.iter().zip(&bb.noise).map(noise).collect(),
            more_noise: more.map(|(own, shared)| (own - shared) / splits).collect(),
            tensors: model(tensor_spectrum().cl(Pair::BB, lmax)),
            diffuse: model(diffuse_residual(lmax)),
            sources: sources.iter().zip(&passed).map(|(all, share)| all * share).collect(),
            modes: meter.modes_per_bin(),
        };
        parts.more_noise[..self.uncrossed()].fill(0.0);
        let (likelihood, [diffuse, sources]) = TensorLikelihood::new(&bb, &survey.bins, &parts)?;
        let white = sources * mean(passed) * survey.sources.unresolved_cl;
        let residual = diffuse_residual(lmax).iter().map(|cl| diffuse * cl + white).collect();
        likelihood.fit().map(|fit| (likelihood, fit, residual))
    }

    /// Adds a view's spectra and gains, and returns its r.
    fn add_cmb(
        &self,
        view: &View<'_>,
        estimates: &mut Estimates,
    ) -> Option<(TensorLikelihood, TensorFit)> {
        let (survey, tensors) = (&self.study.survey, self.tensors(view));
        let corrected = |pair| Some((pair, self.of_cmb(view, pair, key)?.corrected()));
        let mut spectra: BTreeMap<_, _> = survey.pairs().filter_map(corrected).collect();
        if let Some((likelihood, fit, residual)) = &tensors {
            let (meter, for_tensors) = (view.spectrometer, self.study.design.for_tensors);
            if for_tensors {
                let constrained = self.constrained_bb(view, key)?.0;
                spectra.get_mut(&Pair::BB)?.splice(likelihood.modes.len(), &constrained);
            }
            // What no band can tell from the CMB shows only in BB, but E has at least as much of it.
            for pair in [Pair::BB].into_iter().chain(for_tensors.then_some(Pair::EE)) {
                let powers = spectra.get_mut(&pair)?.foreground.iter_mut();
                powers
                    .zip(meter.model(pair, residual))
                    .for_each(|(power, fitted)| *power += fitted);
            }
            // The simulations have neither the fitted residual nor tensors. What the maps surely
            // hold of those adds √(2/ν) of its power to BB's scatter.
            let tensor = meter.model(Pair::BB, &tensor_spectrum().cl(Pair::BB, survey.plan.lmax));
            let residual = meter.model(Pair::BB, residual);
            let (errors, modes) = (spectra[&Pair::BB].statistical_errors(), meter.modes_per_bin());
            let power = |bin: usize| fit.interval[0].max(0.0) * tensor[bin] + residual[bin];
            let added = |bin: usize| power(bin).max(0.0) * (2.0 / modes[bin]).sqrt();
            for (pair, spectrum) in &mut spectra {
                let share =
                    0.5 * pair.modes().iter().filter(|&&mode| mode == Mode::B).count() as f64;
                spectrum.widen(|bin| (1.0 + added(bin) / errors[bin]).powf(share));
            }
        }
        estimates.spectra.extend(spectra.into_iter().map(|(pair, dl)| (key(view.name, pair), dl)));
        for of in survey.observables() {
            let gain = self.gain(view.gain, of.modes()[0]).map(mean);
            estimates.gains.extend(gain.map(|gain| ((view.name.into(), of), gain)));
        }
        tensors.map(|(likelihood, fit, _)| (likelihood, fit))
    }
}
