//! The default method: skies like the data are simulated, and every method is fitted to each anew.

use std::f64::consts::PI;

use rayon::prelude::*;
use sky::analysis::{BandMaps, Calibration, Observable, Spectrometer, Teb, weighted_sum};
use sky::harmonics::{Alm, Beam, Smoothing, SmoothingOptions, Transform, pixel_window};
use sky::mask::{Mask, Tapering};
use sky::simulate::{Stream, cmb_spectrum};
use sky::spectra::{EbSplit, Mode, Pair};
use sky::{Map, Observation};

use super::given::{Given, Truth};
use super::measure::{Meter, WIDER, constrained, coupled, key};
use super::methods::{Method, Role, Separation};
use super::pages::Pages;
use super::survey::{Draw, Observed, Plan, Preparation, Survey};
use super::{Design, Options};
use crate::output::StagedFolder;
use crate::study::{Analysis, Provenance, Report, Shared, Values, observed, splits};
use crate::{Error, Progress, Result};

/// The names of the spectra of a simulation's own CMB, under the mask and under the wider one.
pub const TRUTH: &str = "true CMB";
pub const WIDER_TRUTH: &str = "true CMB, wider mask";
/// The name of the null map's spectra.
pub const NULL: &str = "null map";
/// The error of the noise power that one null map cannot check, in percent.
const NOISE_UNCERTAINTY: f64 = 5.0;
/// E and B are told apart on the whole sky if the maps hold this share of it.
const WHOLE_SKY: f64 = 0.99;

pub struct Corrected {
    pub design: Design,
    pub survey: Survey,
    /// The Gaussian to which all bands are brought, and that beam as it is cut off.
    pub beam_arcmin: f64,
    window: Beam,
    pub split: EbSplit,
    pub spectrometer: Spectrometer,
    pub wider: Option<Spectrometer>,
    pub calibration: Calibration,
    /// One draw of noise, the same for the data and every simulation, if BB has a noise bias.
    fixed_noise: Option<Observation<'static>>,
    truth: Option<Truth>,
    /// In percent of the noise power, if the user stated it.
    noise_uncertainty: Option<f64>,
}

impl Corrected {
    pub fn new(
        design: Design,
        mut given: Given,
        shared: &Shared,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (own, beam_arcmin) = (given.observation.grid().nside(), given.beam_arcmin()?);
        if let Some(asked) = shared.nside.filter(|&asked| asked > own.get()) {
            let problem = format!("`--nside {asked}` is finer than the maps; give at most {own}");
            return Err(Error::invalid(problem));
        }
        let (nside, beam) =
            (own.min(design.working_nside(shared, beam_arcmin)?), Beam::gaussian(beam_arcmin)?);
        let plan = Plan::resolved(nside, &beam);
        // A cosine takes the beam to zero past lmax, so that the bright plane does not ring.
        let window = Beam::from_fn(plan.band_lmax, |ell, mode| {
            let past = ell.saturating_sub(plan.lmax) as f64 / (plan.band_lmax - plan.lmax) as f64;
            beam.in_field(ell as f64, mode) * 0.5 * (1.0 + libm::cos(PI * past))
        })?;
        let mut truth = given.truth.take();
        if let Some(Truth { map, .. }) = &mut truth {
            let options = SmoothingOptions { nside: Some(nside), ..Default::default() };
            *map = Smoothing::new(map.nside(), &Beam::default(), &window, options)?.apply(map)?;
        }

        let split = eb_split(&given)?;
        let purifying = split == EbSplit::Purified;
        let preparation = Preparation {
            plan,
            resolve: &|split: &Observation<'static>| split.smoothed(&window, nside),
            tapering: Tapering { purifying, ..Tapering::default() },
            // Smoothing is wrong near an edge, by a share of E that is far above B.
            edge_degrees: purifying
                .then(|| (beam_arcmin / 60.0).max(nside.pixel_size().to_degrees())),
            blur_arcmin: None,
            graded: design.for_tensors,
            cut_dust: design.for_tensors && split == EbSplit::WholeSky,
            subtract_sources: split != EbSplit::Masked,
        };
        let mut survey = Survey::new(given, shared, preparation, progress)?;
        let Plan { last, lmax, band_lmax, .. } = survey.plan;
        let pixels = has_pixel_window(&survey);
        let spectrometer = |mask: &Mask| {
            Spectrometer::new(mask.clone(), (survey.bins.clone(), lmax), (&beam, pixels), split)
        };
        // Too little sky may be left under the wider mask to tell the bins apart.
        let wider = survey.wider_mask.as_ref().and_then(|mask| spectrometer(mask).ok());
        let spectrometer = spectrometer(&survey.mask)?;
        let draws =
            [survey.draw_noise(Draw::Calibration(0))?, survey.draw_noise(Draw::Calibration(1))?];
        let (bands, splits) = (survey.data.whole.bands(), &survey.maps()?);
        let maps = BandMaps { bands, splits, mask: &survey.mask, last, lmax: band_lmax };
        let mut calibration = maps.calibrate(&mut survey.noise, &draws)?;
        survey.sources.add_unresolved(&mut calibration.galaxy);
        let is_biased = !survey.has_halves() && survey.pairs().any(|pair| pair == Pair::BB);
        let fixed_noise = is_biased.then(|| survey.observe(survey.draw_noise(Draw::Probe(2))?));
        Ok(Self {
            fixed_noise: fixed_noise.transpose()?.map(|noise| noise.whole),
            calibration,
            noise_uncertainty: options.noise_uncertainty,
            design,
            survey,
            beam_arcmin,
            window,
            split,
            spectrometer,
            wider,
            truth,
        })
    }

    /// The share of the noise power that is uncertain, beyond the error of its measured level.
    pub fn noise_uncertainty(&self, of: Observable) -> f64 {
        let is_measured = self.calibration.cleaned_noise.contains_key(&of);
        self.noise_uncertainty.unwrap_or(if is_measured { 0.0 } else { NOISE_UNCERTAINTY }) / 100.0
    }

    /// The spectra of the null map of some maps, `[split][band]`.
    pub fn null(&self, maps: &[Vec<Map>]) -> Result<Values> {
        self.spectrometer.measure(NULL, vec![self.calibration.null.apply(maps)?])
    }

    /// The constrained map of each of some observations, if they have polarization.
    pub(super) fn partners<'a>(
        &self,
        of: impl IntoIterator<Item = &'a Observation<'static>>,
    ) -> Result<Vec<Map>> {
        let partner = |bands: &Observation<'_>| self.calibration.constrained(&bands.maps()?);
        of.into_iter().filter_map(|bands| partner(bands).transpose()).collect()
    }

    /// Every method's spectra of the data or, with each fitted anew, of a `simulated` sky.
    ///
    /// The noise bias of a method's BB follows its weights, and those follow the sky. So the fixed
    /// noise goes through them too, and its part in BB is kept under [`noise_bias`].
    pub fn measure(&self, simulated: Option<&Observed>) -> Result<Values> {
        let (survey, sky) = (&self.survey, simulated.unwrap_or(&self.survey.data));
        let both = |fitted: &Separation| {
            let polarized = |map: Map| map.keeping(Observable::Polarization.stokes());
            let noise = self.fixed_noise.iter().map(|noise| fitted.apply(noise).map(polarized));
            Ok([fitted.clean(&sky.splits)?, noise.collect::<Result<_>>()?])
        };
        let separate = |method: &Method| match simulated {
            Some(sky) => both(&method.fit(&sky.whole, &survey.mask)?),
            None => both(&survey.fitted[&method.name]),
        };
        let partners = [self.partners(&sky.splits)?, self.partners(&self.fixed_noise)?];
        let [mut values, noise] = survey.measure(self.meters(), &separate, &partners)?;
        for name in survey.methods.iter().map(|method| method.name.as_str()).chain([WIDER]) {
            let with = constrained(name);
            for key in [key(&with, Pair::BB), coupled(&with, Pair::BB)] {
                if let Some(bias) = noise.get(&key) {
                    values.insert(noise_bias(&key), bias.to_vec());
                }
            }
        }
        Ok(values)
    }

    pub(super) fn meters(&self) -> (&dyn Meter, Option<&Spectrometer>) {
        (&self.spectrometer, self.wider.as_ref())
    }

    /// The spectra of some maps under the mask and under the wider one, by their `names`.
    pub(super) fn under_each_mask(&self, names: [&str; 2], maps: &[Map]) -> Result<Values> {
        let meters = [&self.spectrometer].into_iter().chain(&self.wider);
        meters.zip(names).map(|(meter, name)| meter.measure(name, maps.to_vec())).collect()
    }

    /// A lensed ΛCDM CMB without tensors, through the common beam and the study's pixels.
    pub(super) fn cmb(&self, draw: Draw) -> Result<Map> {
        let (Plan { nside, band_lmax: lmax, .. }, theory) = (self.survey.plan, cmb_spectrum());
        let spectra = [Pair::TT, Pair::EE, Pair::BB, Pair::TE].map(|pair| theory.cl(pair, lmax));
        let mut stream = Stream::new(self.survey.seed, draw.number(), "cmb");
        let mut modes = Alm::gaussian_teb(lmax, spectra.each_ref().map(Vec::as_slice), &mut stream);
        for (alm, mode) in modes.iter_mut().zip([Mode::T, Mode::E, Mode::B]) {
            let pixels =
                has_pixel_window(&self.survey).then(|| pixel_window(nside, lmax, mode.spin()));
            let pixel = |ell: usize| pixels.as_ref().map_or(1.0, |window| window[ell]);
            alm.filter(|ell| self.window.in_field(ell as f64, mode) * pixel(ell));
        }
        let ([t, e, b], has) = (modes, |of| self.survey.observables().any(|own| own == of));
        let modes = Teb {
            t: has(Observable::Temperature).then_some(t),
            eb: has(Observable::Polarization).then_some([e, b]),
        };
        let map = modes.to_map(&Transform::new(nside, lmax), |_, _| 1.0)?;
        Map::from_planes(
            self.survey.mask.grid(),
            map.planes().map(|(s, plane)| (s, plane.to_vec())),
        )
    }

    /// The Galaxy plus `sign` times `noise`, `[split][band]`, with or without a CMB.
    pub(super) fn observe(
        &self,
        cmb: Option<&Map>,
        sign: f64,
        noise: &[Vec<Map>],
    ) -> Result<Observed> {
        let band = |(galaxy, noise): (&Map, &Map)| {
            weighted_sum(
                [(1.0, galaxy), (sign, noise)].into_iter().chain(cmb.map(|cmb| (1.0, cmb))),
            )
        };
        let split =
            |noise: &Vec<Map>| self.calibration.galaxy.par_iter().zip(noise).map(band).collect();
        self.survey.observe(noise.iter().map(split).collect::<Result<_>>()?)
    }
}

/// The name of the fixed noise's part in the spectrum of this key.
pub fn noise_bias(key: &str) -> String {
    format!("{key}, noise bias")
}

fn has_pixel_window(survey: &Survey) -> bool {
    survey.data.whole.bands().iter().all(|band| band.pixel_window)
}

/// A method that works pixel by pixel may fail in the Galactic plane, which must then not reach B.
fn eb_split(given: &Given) -> Result<EbSplit> {
    let polarized =
        Observable::in_any(given.observation.bands()).any(|of| of == Observable::Polarization);
    if !polarized
        || given.methods.iter().any(|method| method.role == Role::Headline && method.per_pixel)
    {
        return Ok(EbSplit::Masked);
    }
    let is_whole = observed(&splits(&given.observation))?.sky_fraction() >= WHOLE_SKY;
    Ok(if is_whole { EbSplit::WholeSky } else { EbSplit::Purified })
}

impl Analysis for Corrected {
    fn simulate(&self, number: usize) -> Result<Values> {
        let (survey, draw) = (&self.survey, Draw::Simulation(number));
        let (cmb, noise) = rayon::join(|| self.cmb(draw), || survey.draw_noise(draw));
        let (cmb, noise) = (cmb?, noise?);
        let cleaned = self.measure(Some(&self.observe(Some(&cmb), 1.0, &noise)?))?;
        let truth = self.under_each_mask([TRUTH, WIDER_TRUTH], &[cmb])?;
        Ok([cleaned, self.null(&noise)?, truth].into_iter().collect())
    }

    fn assemble(
        &self,
        simulations: &[Values],
        folder: &StagedFolder,
        provenance: &Provenance,
        progress: &dyn Progress,
    ) -> Result<Report> {
        progress.step("assembling", 0, 2)?;
        let (estimates, checks) = self.estimates(simulations)?;
        let truth = self.truth.as_ref().map(|truth| {
            let modes = [self.spectrometer.modes(truth.map.clone())?];
            Ok::<_, Error>((truth, self.spectrometer.spectra(&modes, &modes)))
        });
        let pages = Pages {
            survey: &self.survey,
            estimates,
            provenance,
            folder,
            truth: truth.transpose()?,
            beam_arcmin: Some(self.beam_arcmin),
            bin_model: &|pair, cl| self.spectrometer.model(pair, cl),
        };
        progress.step("assembling", 1, 2)?;
        let mut report = Report::new(self.design.title);
        pages.null_failures(&checks, &mut report);
        pages.tensor_findings(&checks, &mut report);
        pages.results(&mut report)?;
        pages.tensors(&checks, &mut report)?;
        pages.errors(&checks, &self.spectrometer, &mut report)?;
        pages.stability(&checks, &mut report);
        pages.methods(&mut report)?;
        (self.design.appendix)(&pages, &mut report)?;
        progress.step("assembling", 2, 2)?;
        Ok(report)
    }
}
