//! QUIJOTE's maps in memory: the user's files or a simulated survey, masked alike in every band.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sky::harmonics::Beam;
use sky::mask::Mask;
use sky::simulate::{Planes, Settings, Simulator, SkyModel};
use sky::{Grid, Instrument, Map, Nside, Ordering, Stokes, Weight};

use super::Tools;
use crate::clean::{self, BandMap, Cleaner, Input};
use crate::study::Shared;
use crate::study::splits::Split;
use crate::{Error, Progress, Result};

/// The shares of the survey's time, by their names in messages.
const SPLITS: [&str; 3] = ["whole survey", "half 1", "half 2"];

/// Every map is in RING order, has weights, and lacks the same pixels.
pub struct Survey {
    /// The files that were read, each with its role.
    pub files: Vec<(String, PathBuf)>,
    /// Each band over the whole survey.
    pub whole: Vec<BandMap>,
    pub halves: Option<[Vec<BandMap>; 2]>,
    /// The synchrotron that the network should give, if the sky is simulated.
    pub truth: Option<Map>,
}

impl Survey {
    /// Checks the headers of all files, and only then reads them.
    pub fn read(shared: &Shared, tools: &Tools, progress: &dyn Progress) -> Result<Self> {
        let inputs = sort(shared)?;
        let options = clean::Options {
            unit: shared.unit,
            ordering: shared.ordering,
            beam_arcmin: shared.beam,
            trust: shared.trust_inputs,
            ..Default::default()
        };
        let mut opened = Vec::new();
        for (split, inputs) in inputs.iter().enumerate().filter(|(_, inputs)| !inputs.is_empty()) {
            let cleaner = Cleaner::open(&tools.model, inputs, &options, progress);
            let named = |error| Error::invalid(format!("{}: {error}", SPLITS[split]));
            opened.push((split, cleaner.map_err(named)?));
        }
        let sky = |cleaner: &Cleaner| (cleaner.grid().nside(), cleaner.grid().frame());
        if let Some((split, odd)) = opened.iter().find(|(_, other)| sky(other) != sky(&opened[0].1))
        {
            let [odd, usual] =
                [odd, &opened[0].1].map(sky).map(|(n, f)| format!("nside {n} ({f})"));
            return Err(Error::invalid(format!(
                "{} has {odd}, but {} has {usual}; give all maps on one grid",
                SPLITS[*split], SPLITS[opened[0].0]
            )));
        }
        let keep = kept(&shared.mask, shared.ordering, opened[0].1.grid())?;

        let (mut files, mut splits) = (Vec::new(), [None, None, None]);
        for (done, (split, cleaner)) in opened.iter().enumerate() {
            progress.step("reading", done, opened.len())?;
            let role = |band: &sky::Band| format!("{}, band {}", SPLITS[*split], band.name);
            let roles = tools.instrument.bands.iter().map(role);
            files.extend(roles.zip(cleaner.labels().map(Path::to_owned)));
            splits[*split] = Some(complete(cleaner.band_maps()?, *split, tools, progress)?);
        }
        require_one_beam(&splits, &tools.instrument)?;
        let [whole, first, second] = splits;
        if let Some((first, second)) = first.as_ref().zip(second.as_ref()) {
            require_two_maps([first, second], &tools.instrument)?;
        }
        Self::new(files, whole, first.zip(second).map(Into::into), None, &keep)
    }

    /// The default sky as the survey would release it, but with or without FDEC.
    pub fn simulate(
        (nside, seed): (Nside, u64),
        fdec: bool,
        keep: &Mask,
        tools: &Tools,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut instrument = tools.instrument.clone();
        instrument.survey.fdec = fdec;
        let (model, settings) =
            (SkyModel::load("default")?, Settings::new(nside, Planes::Polarization));
        let simulator = Simulator::new(&instrument, &model, settings)?;
        let sky = simulator.sky(seed, 0);
        let mut halves = [Vec::new(), Vec::new()];
        for (at, band) in instrument.bands.iter().enumerate() {
            progress.step("simulating the survey", at, instrument.bands.len())?;
            for (half, map) in halves.iter_mut().zip(sky.halves(at)?) {
                half.push(BandMap { map, beam_arcmin: Some(band.fwhm_arcmin) });
            }
        }
        let beam = Beam::gaussian(tools.target.fwhm_arcmin)?;
        let truth = sky.truth("synchrotron", (&instrument.bands[0]).into(), &beam)?;
        Self::new(Vec::new(), None, Some(halves), Some(truth), keep)
    }

    /// Cuts from all maps what any of them lacks, and makes the whole from the halves if need be.
    fn new(
        files: Vec<(String, PathBuf)>,
        mut whole: Option<Vec<BandMap>>,
        mut halves: Option<[Vec<BandMap>; 2]>,
        mut truth: Option<Map>,
        keep: &Mask,
    ) -> Result<Self> {
        let splits = whole.iter_mut().chain(halves.iter_mut().flatten());
        let mut maps: Vec<_> = splits.flatten().map(|band| &mut band.map).collect();
        let mut cut: Vec<_> = keep.values().iter().map(|&share| share < 0.5).collect();
        for map in &maps {
            let pixels = map.require(Stokes::Q)?.iter().zip(map.require(Stokes::U)?);
            // Some surveys blank with exact zeros.
            let lacks = pixels.map(|(&q, &u)| (q + u).is_nan() || q == 0.0 && u == 0.0);
            cut.iter_mut().zip(lacks).for_each(|(cut, lacks)| *cut |= lacks);
        }
        maps.extend(&mut truth);
        maps.into_par_iter().for_each(|map| map.blank(&cut));
        let means = || {
            let [first, second] = halves.as_ref().expect("there are halves if there is no whole");
            first.par_iter().zip(second).map(|(first, second)| mean(first, second)).collect()
        };
        Ok(Self { files, whole: whole.map_or_else(means, Ok)?, halves, truth })
    }

    pub fn grid(&self) -> Grid {
        self.whole[0].map.grid()
    }
}

/// The product of `masks`, or with none the survey's own analysis mask.
pub fn kept(masks: &[PathBuf], ordering: Option<Ordering>, grid: Grid) -> Result<Mask> {
    if masks.is_empty() {
        return Ok(Mask::quijote(grid)?);
    }
    masks.iter().try_fold(Mask::full(grid)?, |all, path| {
        Ok(all.product(&Mask::read(path, ordering)?).map_err(|error| error.in_file(path))?)
    })
}

/// The inputs of each of the [`SPLITS`].
fn sort(shared: &Shared) -> Result<[Vec<Input<'static>>; 3]> {
    let mut splits = [Vec::new(), Vec::new(), Vec::new()];
    for argument in &shared.maps {
        let mut input = Input::parse(argument);
        let named = if let Split::Half(half) = Split::of(input.label()) { half.into() } else { 0 };
        let band = input.band.take().unwrap_or_default().to_lowercase();
        let stated = [1, 2].map(|half| Some((band.strip_suffix(&format!("half{half}"))?, half)));
        let (band, split) = stated.into_iter().flatten().next().unwrap_or((&band, named));
        if named > 0 && named != split && !shared.trust_inputs {
            let problem = format!(
                "is given as half {split}, against its name; correct that, or pass --trust-inputs"
            );
            return Err(Error::file(input.label(), problem));
        }
        input.band = (!band.is_empty()).then(|| band.into());
        splits[split].push(input);
    }
    let remedy = "give each band's _half1 and _half2 files, or state a half as in 11half1=FILE";
    match [1, 2].map(|half| splits[half].is_empty()) {
        [true, true] if !shared.as_published => Err(Error::invalid(format!(
            "no half of the survey is given, and the default method crosses the two; {remedy}. \
             --as-published runs on the whole maps alone"
        ))),
        [true, false] => Err(Error::invalid(format!("half 1 is missing; {remedy}"))),
        [false, true] => Err(Error::invalid(format!("half 2 is missing; {remedy}"))),
        _ => Ok(splits),
    }
}

/// The bands in RING order, with the instrument's noise where their files have no weights.
fn complete(
    bands: Vec<BandMap>,
    split: usize,
    tools: &Tools,
    progress: &dyn Progress,
) -> Result<Vec<BandMap>> {
    let complete = |(given, band): (BandMap, &sky::Band)| {
        let mut map = given.map.into_ordering(Ordering::Ring)?;
        if map.weight(Weight::QQ).and(map.weight(Weight::UU)).is_none() {
            let (name, share) = (&band.name, if split == 0 { 1.0 } else { 0.5 });
            progress.note(&format!("{}, band {name}: no weights; taken as even", SPLITS[split]));
            let weight = share * map.nside().pixel_area() / band.noise.polarization_power();
            let even = vec![weight as f32; map.grid().pixels()];
            map = map.with_weight(Weight::QQ, even.clone())?.with_weight(Weight::UU, even)?;
        }
        Ok(BandMap { map, beam_arcmin: given.beam_arcmin })
    };
    bands.into_iter().zip(&tools.instrument.bands).map(complete).collect()
}

fn require_one_beam(splits: &[Option<Vec<BandMap>>; 3], instrument: &Instrument) -> Result<()> {
    for (at, band) in instrument.bands.iter().enumerate() {
        let beam = |(maps, split): (&Option<Vec<BandMap>>, _)| {
            Some((maps.as_ref()?[at].beam_arcmin.unwrap_or(band.fwhm_arcmin), split))
        };
        let beams: Vec<_> = splits.iter().zip(SPLITS).filter_map(beam).collect();
        let (usual, first) = beams[0];
        if let Some((odd, split)) = beams.iter().find(|(beam, _)| (beam - usual).abs() > 0.1) {
            return Err(Error::invalid(format!(
                "band {} has a beam of {odd}′ in {split}, but {usual}′ in {first}; give all its \
                 maps smoothed, or none",
                band.name
            )));
        }
    }
    Ok(())
}

/// Refuses one map that is given as both halves, even in another unit or precision.
fn require_two_maps([first, second]: [&[BandMap]; 2], instrument: &Instrument) -> Result<()> {
    for ((first, second), band) in first.iter().zip(second).zip(&instrument.bands) {
        let mut pixels = first.map.require(Stokes::Q)?.iter().zip(second.map.require(Stokes::Q)?);
        if !pixels.any(|(a, b)| (a - b).abs() > 1e-4 * a.abs()) {
            return Err(Error::invalid(format!(
                "the halves of band {} are the same map, so crossing them cancels no noise; give \
                 both halves",
                band.name
            )));
        }
    }
    Ok(())
}

/// The weighted mean of two halves.
fn mean(first: &BandMap, second: &BandMap) -> Result<BandMap> {
    let mut map = Map::new(first.map.grid());
    for (stokes, weight) in [(Stokes::Q, Weight::QQ), (Stokes::U, Weight::UU)] {
        let [ones, others] = [first, second].map(|half| {
            let weights = half.map.weight(weight).unwrap_or_default();
            half.map.require(stokes).map(|values| values.iter().zip(weights))
        });
        let (values, weights) = (ones?.zip(others?))
            .map(|((a, wa), (b, wb))| ((a * wa + b * wb) / (wa + wb), wa + wb))
            .unzip();
        map = map.with(stokes, values)?.with_weight(weight, weights)?;
    }
    Ok(BandMap { map, beam_arcmin: first.beam_arcmin })
}
