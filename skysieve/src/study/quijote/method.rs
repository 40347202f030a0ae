//! The default analysis, and the paper's.

use sky::Observation;
use sky::analysis::{
    ASSUMED_SLOPE_ERROR, DETECTION, Estimate, NoiseCovariance, NoiseLevels, PatchMask, SplitCut,
    without_sources,
};

use super::field::Estimator;
use crate::{ErrorKind, Result};

/// The maps' polarization is calibrated to this share.
const CALIBRATION: f64 = 0.04;

/// A way from the regions' maps to their results and errors.
pub trait Method: Send + Sync {
    /// The estimator whose spectra are the study's results.
    fn headline(&self) -> Estimator;

    /// The estimators that it is compared with.
    fn rivals(&self) -> &'static [Estimator];

    /// The headline and its rivals.
    fn estimators(&self) -> Vec<Estimator> {
        [&[self.headline()], self.rivals()].concat()
    }

    /// The maps whose spectra are measured. It refuses a survey without halves if it needs them.
    fn select(&self, survey: &Observation<'static>) -> Result<Observation<'static>>;

    /// The noise to simulate, and each patch's levels. `white` is what the weights state.
    fn noise(
        &self,
        patches: &[(&SplitCut, &PatchMask)],
        white: NoiseCovariance,
    ) -> (NoiseCovariance, Vec<NoiseLevels>);

    /// The share of an amplitude that calibration leaves uncertain.
    fn calibration(&self) -> f64;

    /// The correlation of two regions' statistical errors, given how far they overlap.
    fn correlation(&self, overlap: f64) -> f64;

    /// A group's BB/EE, from the mean of its regions' ratios and the ratio of its mean amplitudes.
    fn ratio(&self, mean: Option<Estimate>, of_means: Option<Estimate>) -> Option<Estimate>;

    /// What was done, for the report.
    fn describe(&self, simulations: usize, has_halves: bool) -> String;
}

/// The two halves of the bands' sum of least noise, crossed. That is linear, so it has no prior,
/// and its gain is 1 on any sky. A network's gain follows the local brightness.
pub struct CrossSpectra;

impl Method for CrossSpectra {
    fn headline(&self) -> Estimator {
        Estimator::Wiener
    }

    fn rivals(&self) -> &'static [Estimator] {
        &[Estimator::Cross]
    }

    /// Bright radio sources would count as synchrotron, so they are cut.
    fn select(&self, survey: &Observation<'static>) -> Result<Observation<'static>> {
        let problem = "no half of the survey is given, and the default method crosses the two; give \
                       each band's _half1 and _half2 files, or state a half as in 11half1=FILE. \
                       `--as-published` runs on the whole maps alone";
        survey.halves().ok_or_else(|| ErrorKind::Mismatch.error(problem))?;
        let kept = without_sources(survey)?.kept(survey.grid())?;
        Ok(survey.clone().masked(kept.iter().map(|kept| !kept).collect()))
    }

    fn noise(
        &self,
        patches: &[(&SplitCut, &PatchMask)],
        _: NoiseCovariance,
    ) -> (NoiseCovariance, Vec<NoiseLevels>) {
        NoiseCovariance::measure(patches)
    }

    /// Power goes as the square of a map.
    fn calibration(&self) -> f64 {
        2.0 * CALIBRATION
    }

    fn correlation(&self, overlap: f64) -> f64 {
        overlap
    }

    /// Faint regions have no ratio of their own, but they count in the mean amplitudes.
    fn ratio(&self, _: Option<Estimate>, of_means: Option<Estimate>) -> Option<Estimate> {
        of_means
    }

    fn describe(&self, simulations: usize, _: bool) -> String {
        format!(
            "The network gives the map. The spectra come from the bands' sum of least noise, which \
             is a Wiener filter with its transfer function divided out: its two halves are \
             crossed, so noise adds no bias, and radio sources above 5σ are cut. \
             The same fit is made to {simulations} simulated skies \
             for each region, with that region's spectra and uneven brightness, and with the noise \
             that the halves' difference shows. The statistical error holds 68% of those fits, and \
             the systematic error is their bias. A calibration error of {}% in the maps is twice \
             that in an amplitude. A slope is fitted only where the amplitude is {DETECTION} errors \
             above zero. Elsewhere it is assumed, and the effect of changing it by \
             {ASSUMED_SLOPE_ERROR} joins the systematic error.",
            100.0 * CALIBRATION
        )
    }
}

/// The auto-spectrum of the network's map, as in Casas et al.
pub struct AsPublished;

impl Method for AsPublished {
    fn headline(&self) -> Estimator {
        Estimator::Network
    }

    fn rivals(&self) -> &'static [Estimator] {
        &[Estimator::Wiener, Estimator::Cross]
    }

    fn select(&self, survey: &Observation<'static>) -> Result<Observation<'static>> {
        Ok(survey.clone())
    }

    fn noise(
        &self,
        patches: &[(&SplitCut, &PatchMask)],
        white: NoiseCovariance,
    ) -> (NoiseCovariance, Vec<NoiseLevels>) {
        let bands = white.at(0.0).nrows();
        (white, vec![NoiseLevels::repeat(bands, 1.0); patches.len()])
    }

    /// The paper takes the maps' share as that of their power.
    fn calibration(&self) -> f64 {
        CALIBRATION
    }

    /// The paper averages the statistical errors, as if all regions shared one.
    fn correlation(&self, _: f64) -> f64 {
        1.0
    }

    fn ratio(&self, mean: Option<Estimate>, of_means: Option<Estimate>) -> Option<Estimate> {
        mean.or(of_means)
    }

    fn describe(&self, simulations: usize, has_halves: bool) -> String {
        let linear = match has_halves {
            true => "cross the two halves",
            false => "subtract simulated white noise, so any 1/f noise stays in their results",
        };
        format!(
            "As in Casas et al., the auto-spectrum of the network's map is fitted by unweighted \
             least squares, with no transfer function and no correction for noise. The statistical \
             error is the standard deviation over {simulations} skies for each region, with white \
             noise. The systematic error is their bias, which is not subtracted, and calibration \
             adds {}% of each amplitude. Unlike the paper, this uses the built-in network, divides \
             out the beam, draws independent skies, takes the noise from the survey's weights, and \
             does not mask where regions overlap. The linear methods {linear}.",
            100.0 * CALIBRATION
        )
    }
}
