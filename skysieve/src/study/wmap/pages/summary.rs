//! The findings, and what was done.

use serde_json::json;
use sky::spectra::Pair;

use super::Pages;
use crate::study::Report;
use crate::study::wmap::separators::NETWORK;

/// A mean this many σ from zero is called a departure.
const DEPARTURE: f64 = 3.0;

impl Pages<'_> {
    pub fn summary(&self, report: &mut Report) {
        let (survey, mask) = (&self.study.survey, &self.study.spectrometer.mask);
        let [first, last] = self.mean_range();
        report.value("stokes", json!(survey.planes));
        report.value("nside", survey.plan.nside.get());
        report.value("beam_arcmin", (!survey.plan.published).then_some(survey.plan.beam_arcmin));
        report.value("bin_edges", survey.plan.bins.edges());
        report.value("sky_fraction", mask.sky_fraction());
        report.value("halves", survey.maps.len() == 2);
        report.value("mean_range", vec![first, last]);

        if let Some(tt) = self.get(NETWORK, Pair::TT) {
            let bins = (0..self.shown("TT")).filter(|&bin| tt.values[bin].is_finite());
            if let Some(bin) = bins.max_by(|&a, &b| tt.values[a].total_cmp(&tt.values[b])) {
                let (value, error, ell) = (tt.values[bin], tt.errors()[bin], self.ell[bin]);
                let end = survey.plan.bins.edges()[self.shown("TT")] - 1.0;
                report.finding(format!(
                    "Up to ℓ = {end}, TT is highest at ℓ = {ell}: {value:.0} ± {error:.0} µK²."
                ));
            }
        }
        for pair in [Pair::EE, Pair::BB] {
            let Some(spectrum) = self.get(NETWORK, pair) else { continue };
            let (mean, error) = spectrum.mean(&self.weights);
            let sigmas = mean / error;
            let rest = match sigmas.abs() {
                size if size < DEPARTURE => {
                    format!("± {error:.2} µK², consistent with zero ({size:.1}σ)")
                }
                size if size.is_finite() => format!("± {error:.2} µK², {size:.1}σ from zero"),
                _ => "µK²; bins of one multipole have no scatter to give an error".into(),
            };
            report.finding(format!("{pair} over ℓ = {first} to {last} is {mean:.2} {rest}."));
            report.value(&format!("{pair}_mean"), json!({ "value": mean, "error": error }));
        }
        let levels = [("T", "T"), ("P", "Q and U")].iter().zip(self.estimates.noise_levels);
        for ((short, name), level) in levels.filter_map(|(names, level)| Some((names, level?))) {
            report.finding(format!("The noise power in {name} is {level:.3} times the model's."));
            report.value(&format!("noise_level_{short}"), level);
        }

        report.heading("Method");
        report.text(self.data());
        report.text(if survey.plan.published { self.as_published() } else { self.corrected() });
    }

    fn data(&self) -> String {
        let (study, survey) = (self.study, &self.study.survey);
        let origin = match self.provenance.data {
            "simulated" => {
                "The sky is simulated: Skysieve's default Galaxy and radio sources, and a ΛCDM CMB \
                 without B modes. Nothing here is a measurement of the real sky. "
            }
            _ => "",
        };
        let beam = |beam: &crate::study::wmap::beams::BandBeam| {
            beam.fwhm_arcmin.map_or("WMAP's measured beam".into(), |fwhm| format!("{fwhm:.1}′"))
        };
        let mut beams: Vec<_> = survey.beams.iter().map(beam).collect();
        beams.dedup();
        let mask = match study.own_mask {
            true => "The mask cuts the Galactic plane and where K − V is bright",
            false => "The mask is the product of those given",
        };
        let depth = match survey.weighted {
            true => "the maps' weights",
            false => "the survey's usual depth, since the maps have no weights",
        };
        format!(
            "{origin}From K to W the maps have {}. {mask}; with its taper it keeps {:.0}% of the \
             sky's modes. The noise model is white, and follows {depth}.",
            beams.join(", "),
            100.0 * study.spectrometer.mask.sky_fraction()
        )
    }

    fn corrected(&self) -> String {
        let (study, plan) = (self.study, &self.study.survey.plan);
        let noise = match study.survey.maps.len() {
            2 => {
                "The two halves were cleaned apart and crossed, so no noise was subtracted.".into()
            }
            _ => format!(
                "There are no halves to cross, so simulated noise was subtracted. Its level was \
                 fitted to a combination of bands without CMB or foregrounds. The error bars \
                 include {}% of its power. Where that combination departs from the model in a \
                 bin, the noise follows it, and the whole departure is added to the error.",
                (100.0 * study.noise_uncertainty) as f32
            ),
        };
        format!(
            "The bands were brought to a beam of {:.0}′ at nside {} and cleaned pixel by pixel. The \
             spectra are corrected for the mask's coupling, the beam, the pixel window and each \
             method's measured gain. {noise} The statistical errors come from {} simulations of \
             CMB, Galaxy and noise, and include cosmic variance. What a method leaves of the \
             simulated Galaxy is added to its errors, and not subtracted.",
            plan.beam_arcmin, plan.nside, study.simulations
        )
    }

    fn as_published(&self) -> String {
        let ranges = ["TT", "EE and BB"].iter().zip(&self.study.survey.plan.noise_ranges);
        let scaling =
            ranges.zip(self.estimates.noise_levels).filter_map(|((name, range), level)| {
                let range = range.as_ref().filter(|_| level.is_some())?;
                Some(format!("{name} over ℓ = {} to {}", range.start, range.end - 1))
            });
        let scaling = match scaling.collect::<Vec<_>>().join(", and ") {
            none if none.is_empty() => {
                "unscaled, for these maps have no range of noise alone".into()
            }
            ranges => format!("scaled to fit {ranges}"),
        };
        format!(
            "This follows Nørgaard-Nielsen (2012). The bands were mixed pixel by pixel at their own \
             beams, Q and U by the network of the NN-temp model. The mean spectrum of {} cleaned \
             noise maps was subtracted, {scaling}. One window function and the mask's area correct \
             all spectra, and the errors are the scatter within each bin. They leave out the noise \
             level, the network's gain and what remains of the Galaxy, so a departure from zero \
             here is no detection. The default method accounts for all three.",
            self.study.simulations
        )
    }
}
