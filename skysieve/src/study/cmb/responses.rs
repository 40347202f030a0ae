//! What each method makes of the parts of a sky like the data: its Galaxy, noise, CMB and sources.

use sky::analysis::{mean_map, weighted_sum};
use sky::{Map, Observation};

use super::corrected::{Corrected, TRUTH, WIDER_TRUTH};
use super::measure::Meter;
use super::methods::Method;
use super::survey::Draw;
use crate::study::Values;
use crate::{Error, Result};

/// The names of the constrained map's spectra, under the mask and under the wider one.
pub const CONSTRAINED: &str = "constrained map";
pub const WIDER_CONSTRAINED: &str = "constrained map, wider mask";
/// The rms of the CMB that is added to a sky to measure a method's gain, over that of the sky's own.
const PROBE: f64 = 0.3;

/// The spectra of what each method makes of the parts of a sky like the data.
pub struct Responses {
    /// Of the Galaxy alone.
    pub galaxy: Values,
    /// Of one split's noise alone, in two draws. These have the constrained map's spectra too.
    pub noise: [Values; 2],
    /// Of the change that more CMB makes, crossed with that CMB; and of that CMB itself.
    pub change: Values,
    pub probe: Values,
    /// Of the unresolved sources, if there are any, with their own at 100 GHz in place of the true CMB's.
    pub sources: Values,
}

fn difference(more: &Map, less: &Map) -> Result<Map> {
    weighted_sum([(1.0, more), (-1.0, less)])
}

impl Corrected {
    /// Fits every method to two skies, and sends the parts of those skies through its weights.
    ///
    /// A network's answer depends on the noise, so the Galaxy goes in with noise of both signs, which
    /// cancels; and the two skies' residuals are crossed. For the gain the weights are fitted again
    /// with more CMB, so it includes the share of the CMB that they remove by chance correlation.
    pub fn responses(&self) -> Result<Responses> {
        let (survey, probe) = (&self.survey, weighted_sum([(PROBE, &self.cmb(Draw::Probe(2))?)])?);
        let draw =
            |at| Ok::<_, Error>((self.cmb(Draw::Probe(at))?, survey.draw_noise(Draw::Probe(at))?));
        let draws = [draw(0)?, draw(1)?];
        let separate = |method: &Method| {
            let (mut galaxy, mut noises, mut change) =
                (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
            for ((cmb, noise), alone) in draws.iter().zip(&mut noises) {
                let sky = self.observe(Some(cmb), 1.0, noise)?;
                let fitted = method.fit(&sky.whole, &survey.mask)?;
                let with = |sign| fitted.apply(&self.observe(None, sign, &noise[..1])?.whole);
                let (plus, minus) = (with(1.0)?, with(-1.0)?);
                galaxy.push(weighted_sum([(0.5, &plus), (0.5, &minus)])?);
                alone.push(weighted_sum([(0.5, &plus), (-0.5, &minus)])?);
                if change.is_empty() {
                    let more = self.observe(
                        Some(&weighted_sum([(1.0, cmb), (1.0, &probe)])?),
                        1.0,
                        noise,
                    )?;
                    let after =
                        mean_map(&method.fit(&more.whole, &survey.mask)?.clean(&more.splits)?)?;
                    let before = mean_map(&fitted.clean(&sky.splits)?)?;
                    change = vec![difference(&after, &before)?, probe.clone()];
                }
            }
            let [first, second] = noises;
            Ok([galaxy, first, second, change])
        };
        let partner =
            |bands: &[Map]| Ok::<_, Error>(Vec::from_iter(self.calibration.constrained(bands)?));
        let of_galaxy = partner(&self.calibration.galaxy)?;
        let [first, second] = draws.each_ref().map(|(_, noise)| partner(&noise[0]));
        let partners = [[of_galaxy.clone(), of_galaxy].concat(), first?, second?, Vec::new()];
        let [galaxy, first, second, change] =
            survey.measure(self.meters(), &separate, &partners)?;
        let probe = self.spectrometer.measure(TRUTH, vec![probe])?;
        let with_partner = |own: Values, partner: &[Map]| {
            let beside = self.under_each_mask([CONSTRAINED, WIDER_CONSTRAINED], partner)?;
            Ok::<_, Error>([own, beside].into_iter().collect())
        };
        let noise = [with_partner(first, &partners[1])?, with_partner(second, &partners[2])?];
        Ok(Responses { galaxy, noise, change, probe, sources: self.of_sources()? })
    }

    /// The change that more unresolved sources make in the data's maps, with the weights held.
    fn of_sources(&self) -> Result<Values> {
        let survey = &self.survey;
        let Some(unresolved) = &survey.sources.unresolved else { return Ok(Values::default()) };
        let mut maps = survey.data.whole.maps()?;
        survey.sources.add_unresolved(&mut maps);
        let (more, less) = (&survey.observe(vec![maps])?.whole, &survey.data.whole);
        let separate = |method: &Method| {
            let apply = |sky: &Observation<'static>| survey.fitted[&method.name].apply(sky);
            Ok([vec![difference(&apply(more)?, &apply(less)?)?]])
        };
        let partners = self.partners([more, less])?;
        let partner = difference(&partners[0], &partners[1])?;
        let [left] = survey.measure(self.meters(), &separate, &[vec![partner]])?;
        let own = self.under_each_mask([TRUTH, WIDER_TRUTH], std::slice::from_ref(unresolved))?;
        Ok([left, own].into_iter().collect())
    }
}
