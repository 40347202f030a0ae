//! Power laws fitted to one method's bandpowers, with errors from the same fit to simulations.

use nalgebra::DVector;
use sky::flat::{ASSUMED_SLOPE, Fitter, Measured, PolarizedFit, PowerLaw};

use super::field::{Field, Method, PAIRS};
use super::response::Response;
use super::simulation::Simulation;
use crate::Result;
use crate::study::statistics::{half_width, mean, median, standard_deviation};

/// The quantities, in the order of Table 2 and of every list of five here.
pub const QUANTITIES: [&str; 5] = ["A_EE", "A_BB", "alpha_EE", "alpha_BB", "ratio"];
pub const RATIO: usize = 4;
/// An amplitude this many errors above zero has a slope, and can divide another.
pub const DETECTION: f64 = 3.0;
/// The maps' polarization is calibrated to this share.
pub const CALIBRATION: f64 = 0.04;
/// How far an assumed slope may be off, which adds to the amplitude's systematic error.
pub const SLOPE_DOUBT: f64 = 0.5;

/// A value and the parts of its error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub statistical: f64,
    /// What the fit adds to the simulations' truth, and what an assumed slope could add.
    pub bias: f64,
    pub doubt: f64,
    pub calibration: f64,
}

impl Estimate {
    pub fn systematic(self) -> f64 {
        self.bias.hypot(self.doubt)
    }

    /// With the error that is its own. Calibration moves all amplitudes together.
    pub fn own(self) -> Measured {
        Measured { value: self.value, error: self.statistical.hypot(self.systematic()) }
    }

    pub fn total(self) -> Measured {
        Measured { value: self.value, error: self.own().error.hypot(self.calibration) }
    }

    /// This over `other`, with errors by equation 3 of Casas et al. Calibration cancels.
    pub fn over(self, other: Self) -> Self {
        let value = self.value / other.value;
        let error = |above: f64, below: f64| above.hypot(value * below) / other.value.abs();
        Self {
            value,
            statistical: error(self.statistical, other.statistical),
            bias: (self.bias - value * other.bias) / other.value,
            doubt: error(self.doubt, other.doubt),
            calibration: 0.0,
        }
    }
}

/// What one method finds in one region.
pub struct Measurement {
    /// Each of the [`QUANTITIES`], unless the sky is too faint for it.
    pub estimates: [Option<Estimate>; 5],
    /// The same in the form of `regions`, with the bandpowers.
    pub fit: PolarizedFit,
    /// For EE and BB, the slope that was assumed if none was fitted.
    pub assumed: [Option<f64>; 2],
    /// The errors of the two amplitudes were their slopes known, by which methods are compared.
    pub sensitivity: [f64; 2],
    /// What went into the simulations, and what came out.
    pub recovered: [Option<(f64, Measured)>; 5],
}

/// One method in one region or in the mean of several, with what its simulations have shown.
pub struct Calibration<'a> {
    fitter: &'a Fitter,
    /// The simulated skies' slopes, and their bandpowers without noise or chance.
    slopes: [f64; 2],
    exact: DVector<f64>,
    /// Whether the paper's fit is followed: unweighted, and always with a slope.
    published: bool,
    /// The share of an amplitude that calibration leaves uncertain.
    calibration: f64,
    pub response: Option<Response>,
    /// Each simulation's bandpowers less their mean, the sums of their squares, and that mean.
    deviations: Vec<DVector<f64>>,
    squares: DVector<f64>,
    mean: DVector<f64>,
}

/// One parameter's fits to the simulations.
#[derive(Clone, Copy)]
struct Scatter {
    input: f64,
    centre: f64,
    width: f64,
}

impl Scatter {
    fn around(self, value: f64) -> Estimate {
        let bias = self.centre - self.input;
        Estimate { value, statistical: self.width, bias, doubt: 0.0, calibration: 0.0 }
    }
}

fn parameters(law: &PowerLaw) -> [f64; 2] {
    [law.amplitude.value, law.slope.map_or(f64::NAN, |slope| slope.value)]
}

impl<'a> Calibration<'a> {
    pub fn new(field: &'a Field, method: Method, simulations: &[Simulation]) -> Result<Self> {
        let (network, published) = (method == Method::Network, field.tools().published);
        let response = (network && !published).then(|| Response::measure(field, simulations));
        let response = response.transpose()?;
        let powers = simulations.iter().map(|each| &each.powers[method as usize]);
        let powers: Vec<_> = powers.map(|raw| corrected(response.as_ref(), raw)).collect();
        let mean = powers.iter().sum::<DVector<f64>>() / powers.len() as f64;
        let deviations: Vec<_> = powers.iter().map(|powers| powers - &mean).collect();
        Ok(Self {
            fitter: field.fitter(method),
            slopes: field.spectra.map(|spectrum| spectrum.slope),
            exact: field.expected(method, field.spectra),
            published: network && published,
            // Power goes as the square of a map. The paper takes the map's share as it is.
            calibration: if published { CALIBRATION } else { 2.0 * CALIBRATION },
            squares: squares(&deviations),
            response,
            deviations,
            mean,
        })
    }

    /// The same for the mean of several regions' corrected bandpowers. Their windows differ little
    /// once they are decoupled, so the first region's serve.
    pub fn average(members: &[&Self]) -> Self {
        let average = |of: &dyn Fn(&Self) -> DVector<f64>| {
            members.iter().map(|&member| of(member)).sum::<DVector<f64>>() / members.len() as f64
        };
        let numbers = 0..members[0].deviations.len();
        let deviations: Vec<_> =
            numbers.map(|number| average(&|member| member.deviations[number].clone())).collect();
        let slopes = average(&|member| DVector::from_row_slice(&member.slopes));
        Self {
            slopes: [slopes[0], slopes[1]],
            exact: average(&|member| member.exact.clone()),
            mean: average(&|member| member.mean.clone()),
            response: None,
            squares: squares(&deviations),
            deviations,
            ..*members[0]
        }
    }

    /// Fits a method's bandpowers of the data.
    pub fn measure(&self, raw: &DVector<f64>) -> Result<Measurement> {
        let (powers, errors) = (corrected(self.response.as_ref(), raw), self.errors(None));
        let (mut estimates, mut recovered) = ([None; 5], [None; 5]);
        let (mut assumed, mut sensitivity, mut laws) = ([None; 2], [0.0; 2], Vec::new());
        // BB that is too faint for a slope of its own takes that of EE.
        let mut usual = ASSUMED_SLOPE;
        for side in 0..2 {
            let fit = |slope| self.law(side, &powers, &errors, slope);
            let known = Some(self.slopes[side]);
            let amplitude = self.scatter(side, known)?[0].around(fit(known)?.amplitude.value).own();
            sensitivity[side] = amplitude.error;
            let (mut law, mut scatter) = (fit(None)?, self.scatter(side, None)?);
            let detected = self.published || amplitude.value > DETECTION * amplitude.error;
            let mut doubt = 0.0;
            if !(detected && law.slope.is_some() && scatter[1].width.is_finite()) {
                assumed[side] = Some(usual);
                (law, scatter) = (fit(Some(usual))?, self.scatter(side, Some(usual))?);
                let [flat, steep] = [SLOPE_DOUBT, -SLOPE_DOUBT].map(|step| fit(Some(usual + step)));
                doubt = 0.5 * (flat?.amplitude.value - steep?.amplitude.value);
            }
            let mut amplitude = scatter[0].around(law.amplitude.value);
            amplitude.doubt = doubt.abs();
            amplitude.calibration = self.calibration * amplitude.value.abs();
            let slope = law.slope.map(|slope| scatter[1].around(slope.value));
            usual = slope.map_or(usual, |slope| slope.value);
            for (at, estimate, scatter) in
                [(side, Some(amplitude), scatter[0]), (2 + side, slope, scatter[1])]
            {
                let out = Measured { value: scatter.centre, error: scatter.width };
                (estimates[at], recovered[at]) = (estimate, estimate.map(|_| (scatter.input, out)));
            }
            (law.amplitude, law.slope) = (amplitude.own(), slope.map(Estimate::own));
            laws.push(with_errors(law, &errors.as_slice()[side * errors.len() / 2..]));
        }
        if let ([Some(e), Some(b), ..], [Some((e_in, e_out)), Some((b_in, b_out)), ..]) =
            (estimates, recovered)
            && (self.published || e.value > DETECTION * sensitivity[0])
        {
            let ratio = b.over(e);
            let out = Measured { value: b_out.value / e_out.value, error: ratio.statistical };
            (estimates[RATIO], recovered[RATIO]) = (Some(ratio), Some((b_in / e_in, out)));
        }
        let [ee, bb]: [PowerLaw; 2] = laws.try_into().expect("one law for each spectrum");
        let (ell, ratio) = (self.fitter.multipoles(), estimates[RATIO]);
        let fit = PolarizedFit { ell, ee, bb, ratio: ratio.map(Estimate::own) };
        Ok(Measurement { estimates, fit, assumed, sensitivity, recovered })
    }

    /// The quantities of other bandpowers, fitted as `measurement` was; NaN where it has none.
    pub fn refit(&self, measurement: &Measurement, raw: &DVector<f64>) -> Result<[f64; 5]> {
        self.quantities(measurement, &corrected(self.response.as_ref(), raw))
    }

    /// The same for the network's mean over the simulations, with no transfer function.
    pub fn uncorrected(&self, measurement: &Measurement) -> Result<[f64; 5]> {
        self.quantities(measurement, self.response.as_ref().map_or(&self.mean, |r| &r.mean))
    }

    fn quantities(&self, measurement: &Measurement, powers: &DVector<f64>) -> Result<[f64; 5]> {
        // Only the weights matter here, and small errors let any amplitude have a slope.
        let errors = self.errors(None) * 1e-6;
        let [e, b] = [0, 1].map(|side| self.law(side, powers, &errors, measurement.assumed[side]));
        let (e, b) = (parameters(&e?), parameters(&b?));
        let all = [e[0], b[0], e[1], b[1], b[0] / e[0]];
        Ok(std::array::from_fn(|at| measurement.estimates[at].map_or(f64::NAN, |_| all[at])))
    }

    /// The bandpowers' scatter. A simulation is fitted `without` its own part in that, as the
    /// data are.
    fn errors(&self, without: Option<&DVector<f64>>) -> DVector<f64> {
        let count = self.deviations.len() as f64;
        let variance = without.map_or(&self.squares / (count - 1.0), |own| {
            (&self.squares - own.component_mul(own) * (count / (count - 1.0))) / (count - 2.0)
        });
        variance.map(f64::sqrt)
    }

    fn law(
        &self,
        side: usize,
        powers: &DVector<f64>,
        errors: &DVector<f64>,
        slope: Option<f64>,
    ) -> Result<PowerLaw> {
        let bins = powers.len() / 2;
        // Equal errors make the fit unweighted, and tiny ones let any amplitude have a slope.
        let equal = self.published.then(|| 1e-6 * errors.max());
        let band = |at: usize| Measured { value: powers[at], error: equal.unwrap_or(errors[at]) };
        let bands: Vec<_> = (side * bins..(side + 1) * bins).map(band).collect();
        Ok(self.fitter.law(PAIRS[side], &bands, slope)?)
    }

    /// The amplitude and the slope over the simulations. A faint sky's slope has long tails, which
    /// would swell a standard deviation past the 68% that an error bar stands for.
    fn scatter(&self, side: usize, slope: Option<f64>) -> Result<[Scatter; 2]> {
        let fit = |own| self.law(side, &(&self.mean + own), &self.errors(Some(own)), slope);
        let fits = self.deviations.iter().map(fit).collect::<Result<Vec<_>>>()?;
        let input = parameters(&self.law(side, &self.exact, &self.errors(None), slope)?);
        Ok([0, 1].map(|at| {
            let values: Vec<_> = fits.iter().map(|law| parameters(law)[at]).collect();
            let (centre, width) = match self.published {
                true => (mean(&values), standard_deviation(&values)),
                false => (median(&values), half_width(&values)),
            };
            Scatter { input: input[at], centre, width }
        }))
    }
}

fn squares(deviations: &[DVector<f64>]) -> DVector<f64> {
    deviations.iter().map(|each| each.component_mul(each)).sum()
}

fn corrected(response: Option<&Response>, raw: &DVector<f64>) -> DVector<f64> {
    response.map_or_else(|| raw.clone(), |response| response.undo(raw))
}

/// The law with the bandpowers' real errors, which an unweighted fit was not told.
fn with_errors(mut law: PowerLaw, errors: &[f64]) -> PowerLaw {
    law.bandpowers.iter_mut().zip(errors).for_each(|(band, &e)| band.error = e);
    let pulls = law.bandpowers.iter().zip(&law.model);
    law.chi_squared = pulls.map(|(band, model)| ((band.value - model) / band.error).powi(2)).sum();
    law
}
