//! All the regions of one survey, from its maps to their results.

use std::sync::Arc;

use ndarray::ArrayView2;
use rayon::prelude::*;
use sky::Stokes;
use sky::harmonics::Beam;
use sky::patch::Sampling;
use sky::region::{Plan, Region};
use sky::simulate::Stream;

use super::Tools;
use super::estimate::{Calibration, Measurement};
use super::field::{Field, Method, Setting};
use super::noise::{Levels, Noise};
use super::patch::{Observation, check_halves};
use super::simulation::Simulation;
use super::survey::Survey;
use crate::clean::PatchCleaner;
use crate::regions::{Labels, Site};
use crate::study::Values;
use crate::{Error, Progress, Result};

/// A region, whether or not the survey covers it.
pub struct Place {
    pub site: Site,
    /// The share of it that has data.
    pub observed: f64,
    /// None if that is too little.
    pub field: Option<Field>,
}

/// A region that the survey covers, with its simulations and each method's result.
pub struct Fitted<'a> {
    /// Its position among the places.
    pub place: usize,
    pub field: &'a Field,
    pub simulations: Vec<Simulation>,
    /// These two are by method, so the network's come first.
    pub calibrations: [Calibration<'a>; 3],
    pub measurements: [Measurement; 3],
}

/// Cuts the regions from a survey, measures its noise, and prepares each for simulations.
pub fn plan(
    survey: &Survey,
    sites: &[Site],
    labels: Option<&Labels>,
    tools: &Arc<Tools>,
    progress: &dyn Progress,
) -> Result<Vec<Place>> {
    let grid = survey.grid();
    let cleaner =
        PatchCleaner::new(&tools.model, &tools.layout, &survey.whole, tools.trust, progress)?;
    let network_beam = network_beam(survey, tools)?;
    let first = survey.whole[0].map.require(Stokes::Q)?;
    let plan = |site: &Site, beam: &Beam| {
        site.plan(grid, beam, &tools.settings, |pixel| !first[pixel].is_nan(), labels)
    };
    let cut = |site: &Site| -> Result<_> {
        let (site, Plan { observed, region }) = plan(site, &network_beam)?;
        let data =
            region.as_ref().map(|region| Observation::cut(survey, region.cutter(), &cleaner));
        Ok((Place { site, observed, field: None }, region.zip(data.transpose()?)))
    };
    let (mut places, cuts): (Vec<_>, Vec<_>) =
        in_order(sites.par_iter().map(cut))?.into_iter().unzip();
    progress.step("regions", 0, sites.len())?;

    let patches: Vec<(&Observation, ArrayView2<f64>)> = (cuts.iter().flatten())
        .map(|(region, data)| (data, region.fitter().estimator().mask()))
        .collect();
    let Some((any, _)) = cuts.iter().flatten().next() else {
        return Err(Error::invalid(
            "no region has data in half of its patch; check the mask, or give other centres with --at",
        ));
    };
    if survey.halves.is_some() {
        check_halves(&patches, tools)?;
    }
    let (noise, levels) = if tools.published {
        let white = Noise::stated(any.cutter(), &cleaner.beams, false, tools)?;
        (white, vec![Levels::repeat(1.0); patches.len()])
    } else {
        Noise::measure(&patches, tools)?
    };
    let setting = Arc::new(Setting { tools: tools.clone(), cleaner, network_beam, noise });

    let covered = cuts.into_iter().enumerate().filter_map(|(at, cut)| Some((at, cut?)));
    let covered: Vec<_> = covered.zip(levels).collect();
    let field = |((at, (region, mut data)), levels): ((usize, (Region, Observation)), Levels)| {
        if survey.halves.is_none() {
            // Crossing the whole plus and minus simulated noise subtracts that noise's power.
            let stream = Stream::new(tools.seed, at as u64, "subtracted noise");
            let noise = setting.noise.draw(&levels, &data.whole.weights, None, stream, tools);
            data.halves[0].values += &noise;
            data.halves[1].values -= &noise;
        }
        let again = |beam: &Beam| {
            Ok(plan(&sites[at], beam)?.1.region.expect("a beam does not change the footprint"))
        };
        let field = Field::new(setting.clone(), at, (data, levels), region, again);
        Ok((at, field.map_err(|error| sites[at].blame(error))?))
    };
    for (at, field) in in_order(covered.into_par_iter().map(field))? {
        places[at].field = Some(field);
    }
    progress.step("regions", sites.len(), sites.len())?;
    Ok(places)
}

/// The network gives the sky at its pixels' centres, and a region divides out the average over a
/// pixel and the cut's blur. So its beam is narrowed by those.
fn network_beam(survey: &Survey, tools: &Tools) -> Result<Beam> {
    let (pixel, source) = (tools.layout.pixel_arcmin, survey.grid().nside().pixel_size());
    let blur = Sampling::Average.blur(pixel, 60.0 * source.to_degrees());
    let average = pixel * pixel * 8.0 * std::f64::consts::LN_2 / 12.0;
    let square = tools.target.fwhm_arcmin.powi(2) - average - blur * blur;
    Ok(Beam::gaussian(square.max(0.0).sqrt())?)
}

/// Gathered first, so that the error reported does not depend on which thread was quickest.
pub fn in_order<T: Send>(results: impl ParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}

/// Applies `work` to each region that the survey covers, given its position among the places.
fn each_field<'a, T: Send>(
    places: &'a [Place],
    work: impl Fn(usize, &'a Field) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    in_order(places.par_iter().enumerate().filter_map(|(at, Place { site, field, .. })| {
        Some(work(at, field.as_ref()?).map_err(|error| site.blame(error)))
    }))
}

/// One simulated sky of each region.
pub fn simulate(places: &[Place], number: usize) -> Result<Values> {
    let mut values = Values::default();
    for (at, simulation) in
        each_field(places, |at, field| Ok((at, Simulation::run(field, number)?)))?
    {
        simulation.store(at, &mut values);
    }
    Ok(values)
}

/// Fits the data by every method.
pub fn fit<'a>(places: &'a [Place], simulations: &[Values]) -> Result<Vec<Fitted<'a>>> {
    each_field(places, |place, field| {
        let load = |values| Simulation::load(place, values);
        let simulations = simulations.iter().map(load).collect::<Result<Vec<_>>>()?;
        let [network, wiener, cross] = Method::ALL.map(|method| -> Result<_> {
            let calibration = Calibration::new(field, method, &simulations)?;
            let measurement = calibration.measure(&field.bandpowers(method, &field.data)?)?;
            Ok((calibration, measurement))
        });
        let (network, wiener, cross) = (network?, wiener?, cross?);
        let (calibrations, measurements) =
            ([network.0, wiener.0, cross.0], [network.1, wiener.1, cross.1]);
        Ok(Fitted { place, field, simulations, calibrations, measurements })
    })
}
