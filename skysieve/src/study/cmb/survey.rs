//! The bands at a study's resolution, with their noise, the mask and the methods.

use std::collections::BTreeMap;

use sky::analysis::{Brightness, MapNoise, Observable, PolarizedSources, mean_map, mean_of_splits};
use sky::harmonics::{Beam, Spin};
use sky::mask::{Mask, Taper, Tapering};
use sky::observation::ObservedBand;
use sky::simulate::Stream;
use sky::spectra::{Bins, Pair, Theory};
use sky::{Map, Nside, Observation, Stokes};

use super::given::Given;
use super::methods::{Method, Role, Separation};
use crate::study::{Shared, observed, splits};
use crate::{Progress, Result};

/// Spectra end where the beam passes this share of the power: ℓ = 363 for 1°.
const FAINT_POWER: f64 = 7e-4;
const USUAL_BIN: usize = 30;
/// The resolution at which WMAP's smoothed maps were made, whatever theirs is now.
pub const RELEASED_NSIDE: usize = 512;
/// A study's own mask cuts this share of the sky for each tracer of foregrounds, and the wider mask
/// the second share of what is left.
const BRIGHT_SHARE: f64 = 0.2;
const WIDER_SHARE: f64 = 0.1;
/// Where r is sought on the whole sky, this share is cut for polarized dust, whose residual grows with
/// its brightness. On more sky, the residual's uncertain shape costs more than the modes gain.
const DUSTY_SHARE: f64 = 0.5;
const PLANE_DEGREES: f64 = 5.0;

/// The resolution and multipoles that a method works at.
#[derive(Clone, Copy)]
pub struct Plan {
    pub nside: Nside,
    /// The last multipole that is reported.
    pub last: usize,
    /// The last multipole of the cleaned maps' analysis, a little past the bins.
    pub lmax: usize,
    /// The last multipole in smoothed maps of the bands.
    pub band_lmax: usize,
}

impl Plan {
    pub fn new(nside: Nside, last: usize, lmax: usize) -> Self {
        Self { nside, last, lmax, band_lmax: (lmax + lmax / 5).min(3 * nside.get() - 1) }
    }

    /// As far as `beam` resolves. HEALPix maps alias past about 2.4 nside.
    pub fn resolved(nside: Nside, beam: &Beam) -> Self {
        let last = reach(beam, 12 * nside.get() / 5);
        Self::new(nside, last, (last + last / 10).max(last + 2))
    }

    /// The coarsest nside that holds nearly all that `beam` resolves.
    pub fn least_nside(beam: &Beam) -> usize {
        (2 * reach(beam, 3 * Nside::MAX) / 5).next_power_of_two()
    }

    /// Bins of the width that is asked for. Without one they are even, or `graded` for a mask.
    fn bins(&self, shared: &Shared, graded: Option<&Mask>) -> Result<Bins> {
        let usual = (self.last / 8).clamp(1, USUAL_BIN);
        match (shared.bin, graded) {
            (None, Some(mask)) => Bins::graded(mask.sky_fraction(), usual, self.last),
            (asked, _) => Bins::linear(asked.unwrap_or(usual), self.last),
        }
    }
}

/// The last multipole below `end` that a beam resolves.
fn reach(beam: &Beam, end: usize) -> usize {
    let passes = |&ell: &usize| beam.at(ell as f64, Spin::Zero).powi(2) > FAINT_POWER;
    (2..end).take_while(passes).last().unwrap_or(2)
}

/// A use of random numbers.
#[derive(Clone, Copy)]
pub enum Draw {
    /// 0 or 1.
    Calibration(u64),
    /// 0 to 2.
    Probe(u64),
    Simulation(usize),
}

impl Draw {
    /// Far from the numbers of the skies that `simulate` draws with the same seed.
    pub fn number(self) -> u64 {
        (1 << 32)
            + match self {
                Self::Calibration(at) => at,
                Self::Probe(at) => 2 + at,
                Self::Simulation(number) => 5 + number as u64,
            }
    }
}

/// How the given maps and masks become a [`Survey`].
pub struct Preparation<'a> {
    pub plan: Plan,
    /// Brings one split to the plan's resolution.
    pub resolve: &'a dyn Fn(&Observation<'static>) -> Result<Observation<'static>>,
    /// How the masks' edges are tapered.
    pub tapering: Tapering,
    /// The width of a strip along the edges of the observed sky that is left out.
    pub edge_degrees: Option<f64>,
    /// A Gaussian that blurs the mask.
    pub blur_arcmin: Option<f64>,
    /// Whether the bins narrow towards low ℓ.
    pub graded: bool,
    /// Whether the study's own mask also cuts the [`DUSTY_SHARE`].
    pub cut_dust: bool,
    /// Whether polarized sources are subtracted.
    pub subtract_sources: bool,
}

/// One sky in every band.
pub struct Observed {
    /// The mean of the splits, to which methods are fitted.
    pub whole: Observation<'static>,
    /// The whole survey, or its two halves.
    pub splits: Vec<Observation<'static>>,
}

pub struct Survey {
    pub plan: Plan,
    pub bins: Bins,
    pub seed: u64,
    pub data: Observed,
    /// The noise of each split.
    pub noise: Vec<MapNoise>,
    pub mask: Mask,
    /// The same with the brightest of its sky cut too, if enough is left.
    pub wider_mask: Option<Mask>,
    /// Those that were taken off the data.
    pub sources: PolarizedSources,
    pub methods: Vec<Method>,
    /// Each method as it is fitted to the data, by its name.
    pub fitted: BTreeMap<String, Separation>,
    pub theories: Vec<Theory>,
    /// What the maps and the mask are, for the report.
    pub description: String,
    /// Each band's weights, where files state them and a method uses them.
    weights: Vec<Map>,
}

impl Survey {
    pub fn new(
        given: Given,
        shared: &Shared,
        preparation: Preparation<'_>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let Preparation {
            plan,
            resolve,
            tapering,
            edge_degrees,
            blur_arcmin,
            graded,
            cut_dust,
            subtract_sources,
        } = preparation;
        let (originals, mut working, mut noise) =
            (splits(&given.observation), Vec::new(), Vec::new());
        let stokes = Observable::in_any(given.observation.bands()).flat_map(|of| of.stokes());
        let mut masks = shared.masks(&stokes.copied().collect::<Vec<_>>())?;
        for original in &originals {
            progress.step("preparing the bands", working.len(), originals.len())?;
            let made_at = |band: &ObservedBand| match &band.own_beam {
                Some(own) if own.fwhm_arcmin().is_none() && band.beam != band.own_beam => {
                    Nside::new(RELEASED_NSIDE)
                }
                _ => Ok(original.grid().nside()),
            };
            let made_at = original.bands().iter().map(made_at).collect::<Result<Vec<_>>>()?;
            let split = resolve(original)?;
            let split = split.with_maps(split.maps()?)?;
            noise.push(MapNoise::new([original, &split], plan.band_lmax, &made_at)?);
            working.push(split);
        }
        let mut seen = observed(&working)?;
        if let Some(degrees) = edge_degrees {
            let inside = seen.apodize(Taper::default(), degrees.min(60.0))?;
            seen = Mask::new(
                seen.grid(),
                inside.values().iter().map(|&w| f32::from(w == 1.0)).collect(),
            )?;
        }
        // Simulations get the gaps of the data from this cut.
        let like = working[0].clone().masked(seen.values().iter().map(|&w| w == 0.0).collect());
        let weights = stated_weights(&given, plan.nside)?;
        let maps = working.into_iter().map(|split| split.maps()).collect::<Result<_>>()?;
        let mut data = observe(&like, &weights, maps)?;

        let brightness = Brightness::of(&data.whole, plan.band_lmax)?;
        let mut sources = PolarizedSources::default();
        if subtract_sources {
            let faint = Tapering::default()
                .apply(&[brightness.faint_sky(&seen, BRIGHT_SHARE)?], &seen)?
                .mask;
            let stream = &mut Stream::new(shared.seed, Draw::Calibration(0).number(), "sources");
            let mut maps = data.splits.iter().map(Observation::maps).collect::<Result<Vec<_>>>()?;
            let (masks, ends) = ([&seen, &faint], [plan.last, plan.band_lmax]);
            sources = PolarizedSources::subtract(&data.whole, &mut maps, masks, ends, stream)?;
            data = observe(&like, &weights, maps)?;
        }
        if masks.is_empty() {
            masks.push(Mask::latitude_cut(seen.grid(), PLANE_DEGREES)?);
            masks.push(brightness.faint_sky(&seen, BRIGHT_SHARE)?);
            if cut_dust {
                masks.push(brightness.clear_of_dust(&seen, DUSTY_SHARE)?);
            }
            // A taper wide enough to purify with would cost too much sky around each source.
            if !tapering.purifying {
                masks.push(brightness.without_sources()?);
            }
        }
        if sources.count > 0 && !tapering.purifying {
            masks.push(sources.without_remains(seen.grid())?);
        }
        let mask = tapering.apply(&masks, &seen)?.mask;
        masks.push(brightness.faint_sky(&mask, WIDER_SHARE)?);
        let wider_mask = tapering.apply(&masks, &seen).ok().map(|tapered| tapered.mask);
        let mask = blur_arcmin.map_or(Ok(mask.clone()), |arcmin| mask.blur(arcmin))?;
        let bins = plan.bins(shared, graded.then_some(&mask))?;
        let fit = |method: &Method| Ok((method.name.clone(), method.fit(&data.whole, &mask)?));
        let fitted = given.methods.iter().map(fit).collect::<Result<_>>()?;
        progress.step("preparing the bands", originals.len(), originals.len())?;
        Ok(Self {
            description: describe(&given.observation, shared, &mask, &noise[0]),
            seed: shared.seed,
            theories: given.theories,
            methods: given.methods,
            plan,
            bins,
            data,
            noise,
            mask,
            wider_mask,
            sources,
            fitted,
            weights,
        })
    }

    /// The method whose maps and spectra are the study's results.
    pub fn headline(&self) -> &Method {
        self.in_role(Role::Headline).next().expect("every study has one")
    }

    pub fn in_role(&self, role: Role) -> impl Iterator<Item = &Method> {
        self.methods.iter().filter(move |method| method.role == role)
    }

    /// The headline method and its rivals.
    pub fn compared(&self) -> impl Iterator<Item = &Method> {
        self.in_role(Role::Headline).chain(self.in_role(Role::Rival))
    }

    pub fn has_halves(&self) -> bool {
        self.data.splits.len() == 2
    }

    /// A map without the monopole and dipole that its T has under the mask.
    pub fn levelled(&self, mut map: Map) -> Map {
        if let Some(t) = map.plane_mut(Stokes::T) {
            self.mask.remove_dipole(t);
        }
        map
    }

    pub fn observables(&self) -> impl Iterator<Item = Observable> + Clone + use<> {
        Observable::in_any(self.data.whole.bands())
    }

    /// The spectra that those allow.
    pub fn pairs(&self) -> impl Iterator<Item = Pair> + Clone + use<> {
        let held = self.observables();
        let has = move |mode| held.clone().any(|each| each == Observable::of(mode));
        Pair::ALL.into_iter().filter(move |pair| pair.modes().into_iter().all(&has))
    }

    /// The data as `[split][band]`.
    pub fn maps(&self) -> Result<Vec<Vec<Map>>> {
        self.data.splits.iter().map(Observation::maps).collect()
    }

    /// Noise as `[split][band]`.
    pub fn draw_noise(&self, draw: Draw) -> Result<Vec<Vec<Map>>> {
        let noise = self.noise.iter().zip(2 * draw.number()..);
        noise.map(|(noise, number)| noise.draw(self.seed, number)).collect()
    }

    /// Other maps, `[split][band]`, with the data's beams, gaps and weights.
    pub fn observe(&self, maps: Vec<Vec<Map>>) -> Result<Observed> {
        observe(&self.data.whole, &self.weights, maps)
    }

    /// A method's map of the data: the mean of the halves, which are cleaned apart.
    pub fn map_of(&self, method: &Method) -> Result<Map> {
        let fitted = &self.fitted[&method.name];
        fitted.result().map_or_else(|| mean_map(&fitted.clean(&self.data.splits)?), Ok)
    }
}

/// Smoothing drops the bands' weights, which still tell a needlet method where the survey is deep.
fn stated_weights(given: &Given, nside: Nside) -> Result<Vec<Map>> {
    let whole = given.observation.whole().at_nside(nside)?;
    let is_used = given.methods.iter().any(|method| !method.per_pixel);
    let weights = |band: usize| {
        let mut map = Map::new(whole.grid());
        if is_used && whole.has_weights(band) {
            map = whole.weighted_map(band)?;
            Stokes::ALL.into_iter().for_each(|stokes| drop(map.take(stokes)));
        }
        Ok(map)
    };
    (0..whole.bands().len()).map(weights).collect()
}

fn observe(like: &Observation<'_>, weights: &[Map], maps: Vec<Vec<Map>>) -> Result<Observed> {
    let weigh = |(map, weights): (Map, &Map)| {
        weights
            .weights()
            .try_fold(map, |map, (kind, values)| map.with_weight(kind, values.to_vec()))
    };
    let whole = mean_of_splits(&maps)?.into_iter().zip(weights).map(weigh);
    let whole = like.with_maps(whole.collect::<Result<_>>()?)?;
    let splits = match maps.len() {
        1 => vec![whole.clone()],
        _ => maps.into_iter().map(|maps| like.with_maps(maps)).collect::<Result<_>>()?,
    };
    Ok(Observed { whole, splits })
}

fn describe(
    observation: &Observation<'_>,
    shared: &Shared,
    mask: &Mask,
    noise: &MapNoise,
) -> String {
    let bands = observation.bands();
    let beam = |band: &ObservedBand| match band.beam.as_ref().and_then(Beam::fwhm_arcmin) {
        Some(fwhm) => format!("{} ({fwhm:.1}′)", band.name),
        None => format!("{} (measured beam)", band.name),
    };
    let origin = match shared.mask.is_empty() {
        true => "cuts the Galactic plane and where differences between bands are bright",
        false => "is the product of those given",
    };
    let is_stated = |of: Observable| of.bands(bands).iter().all(|&band| noise.is_stated(band, of));
    let depth = if (0..bands.len()).all(|band| observation.has_weights(band)) {
        "follows the maps' weights"
    } else if noise.has_weights() {
        "is even where a map has no weights"
    } else if Observable::in_any(bands).all(is_stated) {
        "has the instrument's levels, and varies over the sky as any null map does"
    } else {
        "is measured from the maps where nothing states it"
    };
    format!(
        "The bands are {}. The mask {origin}; with its taper it keeps {:.0}% of the sky's modes. The \
         noise model {depth}.",
        bands.iter().map(beam).collect::<Vec<_>>().join(", "),
        100.0 * mask.sky_fraction()
    )
}
