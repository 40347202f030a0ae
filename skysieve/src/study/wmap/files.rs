//! The user's maps: matched to bands and halves, checked, and read.

use std::path::PathBuf;

use nalgebra::{Matrix3, Vector3};
use rayon::prelude::*;
use sky::fits::{MapFile, ReadOptions};
use sky::{Frame, Instrument, Map, Nside, Ordering, Stokes, Weight};

use super::beams::{BandBeam, DEGREE, look_smoothed};
use super::survey::{Source, has_weights};
use super::{Options, Planes};
use crate::clean::{self, Cleaner, Input};
use crate::study::Shared;
use crate::study::splits::Split;
use crate::{Error, Model, Progress, Result, Silent};

/// Five bands for each split that is used.
pub struct Files<'a> {
    shared: &'a Shared,
    instrument: &'a Instrument,
    planes: Planes,
    nside: Nside,
    splits: Vec<(Split, Vec<PathBuf>)>,
    /// Whether the splits are added into one map, and not into two halves.
    joined: bool,
    beams: Vec<BandBeam>,
}

impl<'a> Files<'a> {
    pub fn open(
        shared: &'a Shared,
        options: &Options,
        instrument: &'a Instrument,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let groups = chosen_splits(shared, progress)?;
        let all = groups.iter().flat_map(|(_, inputs)| inputs);
        let opened =
            all.map(|input| MapFile::open(input.label())).collect::<Result<Vec<_>, _>>()?;
        let planes = options.stokes.unwrap_or_else(|| common_planes(&opened, progress));
        let nside = opened[0].nside();
        for file in &opened {
            let refusal = |problem| Err(Error::file(file.path(), problem));
            if let Some(frame) = file.frame()?.filter(|&frame| frame != Frame::Galactic) {
                return refusal(format!("is in the {frame} frame; rotate it to Galactic"));
            }
            let name = file.path().file_name().unwrap_or_default().to_string_lossy();
            if name.to_lowercase().contains("forered") && !shared.trust_inputs {
                return refusal(
                    "has had its foregrounds removed; give the band's plain map".into(),
                );
            }
            if file.nside() != nside {
                let (own, other) = (file.nside(), opened[0].path().display());
                return refusal(format!(
                    "has nside {own}, but {other} has {nside}; bring all to one nside"
                ));
            }
        }
        let matched = |(split, inputs): &(Split, Vec<Input<'_>>)| {
            let paths = match_bands(inputs, planes, shared, progress);
            let named = |error| Error::invalid(format!("{split}: {error}"));
            Ok((*split, if *split == Split::Whole { paths? } else { paths.map_err(named)? }))
        };
        let splits = groups.iter().map(matched).collect::<Result<Vec<_>>>()?;
        let joined = shared.as_published || splits.len() == 1;
        let mut files =
            Self { shared, instrument, planes, nside, splits, joined, beams: Vec::new() };
        files.beams = files.find_beams(&opened, progress)?;
        Ok(files)
    }

    /// Each file with its role.
    pub fn roles(&self) -> Vec<(String, PathBuf)> {
        let roles = self.splits.iter().flat_map(|(split, paths)| {
            let bands = self.instrument.bands.iter().zip(paths);
            bands.map(move |(band, path)| (format!("{split}, band {}", band.name), path.clone()))
        });
        roles.collect()
    }

    fn find_beams(&self, opened: &[MapFile], progress: &dyn Progress) -> Result<Vec<BandBeam>> {
        let file = |path: &PathBuf| opened.iter().find(|file| file.path() == path);
        let stated = |path| file(path).and_then(MapFile::beam_arcmin).or(self.shared.beam);
        let first = &self.splits[0].1;
        let mut others = self.splits.iter().flat_map(|(_, paths)| paths.iter().zip(first));
        if let Some((odd, usual)) = others.find(|(path, usual)| stated(path) != stated(usual)) {
            let problem = format!("has another beam than {}; smooth both alike", usual.display());
            return Err(Error::file(odd, problem));
        }
        let mut assumed = None;
        if first.iter().any(|path| stated(path).is_none()) {
            let smoothed = look_smoothed(&self.read(first, 3)?, &self.read(first, 4)?)?;
            assumed = smoothed.then_some(DEGREE);
            progress.note(match assumed {
                Some(_) => "no beam is stated, and the noise is smooth; taken as 60′",
                None => "no beam is stated; taken as WMAP's measured beams",
            });
        }
        let bands = self.instrument.bands.iter().zip(first).enumerate();
        let beam = |(at, (band, path))| {
            let released = file(path).is_some_and(|file| file.number("FWHM").is_none());
            BandBeam::new(at, band, stated(path).or(assumed), released)
        };
        bands.map(beam).collect()
    }

    fn read(&self, paths: &[PathBuf], band: usize) -> Result<Map> {
        let options = ReadOptions {
            stokes: self.planes.stokes().to_vec(),
            unit: self.shared.unit,
            ordering: self.shared.ordering,
            ghz: Some(self.instrument.bands[band].ghz),
            weights: true,
            sigma0: self.instrument.bands[band].sigma0,
        };
        Ok(sky::fits::read_map(&paths[band], &options)?.into_ordering(Ordering::Ring)?)
    }
}

impl Source for Files<'_> {
    fn nside(&self) -> Nside {
        self.nside
    }

    fn planes(&self) -> Planes {
        self.planes
    }

    fn splits(&self) -> usize {
        if self.joined { 1 } else { 2 }
    }

    fn beams(&self) -> &[BandBeam] {
        &self.beams
    }

    /// Years go to the two halves in turn.
    fn band(&self, band: usize) -> Result<Vec<Map>> {
        let half = |half: usize| {
            let mut later = self.splits[half..].iter().step_by(self.splits()).enumerate().skip(1);
            later.try_fold(self.read(&self.splits[half].1, band)?, |mean, (count, (_, paths))| {
                coadd(&mean, count, &self.read(paths, band)?)
            })
        };
        let maps = (0..self.splits()).map(half).collect::<Result<Vec<_>>>()?;
        if let [first, second] = &maps[..]
            && !self.shared.trust_inputs
            && first.planes().zip(second.planes()).any(|((_, a), (_, b))| same_values(a, b))
        {
            let other = self.splits[0].1[band].display();
            return Err(Error::file(
                &self.splits[1].1[band],
                format!(
                    "has the same values as {other}, so their noise would pass for signal; give \
                     independent halves, or pass --trust-inputs"
                ),
            ));
        }
        Ok(maps)
    }
}

fn same_values(a: &[f32], b: &[f32]) -> bool {
    a.iter().any(|value| value.is_normal())
        && a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits())
}

/// The halves or the years if they are given, and otherwise the whole survey.
fn chosen_splits(
    shared: &Shared,
    progress: &dyn Progress,
) -> Result<Vec<(Split, Vec<Input<'static>>)>> {
    let mut groups = Split::group(&shared.maps);
    let halves = [1, 2].map(|half| groups.contains_key(&Split::Half(half)));
    if halves[0] != halves[1] {
        let (absent, given) = if halves[0] { (2, 1) } else { (1, 2) };
        return Err(Error::invalid(format!(
            "half {absent} is missing; give both halves of every band, or leave half {given} out"
        )));
    }
    let years = groups.keys().filter(|split| matches!(split, Split::Year(_))).count();
    let whole = groups.contains_key(&Split::Whole);
    if years > 0 && halves[0] || years == 1 && whole {
        return Err(Error::invalid(
            "the maps are split in ways that do not go together; give two halves, two or more \
             years, or the whole survey",
        ));
    }
    if whole && groups.len() > 1 {
        progress.note("the whole survey's maps are not needed beside its splits, and are left out");
        groups.remove(&Split::Whole);
    }
    Ok(groups.into_iter().collect())
}

/// The Stokes parameters that every file has.
fn common_planes(files: &[MapFile], progress: &dyn Progress) -> Planes {
    let lacking = |stokes| files.iter().filter(move |file| file.stokes_column(stokes).is_none());
    for stokes in [Stokes::T, Stokes::Q].into_iter().filter(|&s| lacking(s).count() < files.len()) {
        if let Some(file) = lacking(stokes).next() {
            progress.note(&format!("{}: has no Stokes {stokes}", file.path().display()));
        }
    }
    match [Stokes::T, Stokes::Q].map(|stokes| lacking(stokes).count() == 0) {
        [true, true] => Planes::Tqu,
        [false, true] => Planes::Qu,
        _ => Planes::T,
    }
}

/// One split's files in the order of the bands, after the checks that `clean` makes.
fn match_bands(
    inputs: &[Input<'_>],
    planes: Planes,
    shared: &Shared,
    progress: &dyn Progress,
) -> Result<Vec<PathBuf>> {
    // With one beam stated for all, opening smooths nothing.
    let inputs: Vec<_> = inputs.iter().map(|input| input.clone().with_beam(DEGREE)).collect();
    let options = clean::Options {
        unit: shared.unit,
        ordering: shared.ordering,
        trust: shared.trust_inputs,
        ..clean::Options::default()
    };
    let open = |model, progress| Cleaner::open(&Model::load(model)?, &inputs, &options, progress);
    let cleaner = open(if planes == Planes::T { "wmap-t" } else { "wmap-p" }, progress)?;
    if planes == Planes::Tqu {
        open("wmap-t", &Silent)?;
    }
    Ok(cleaner.labels().map(PathBuf::from).collect())
}

/// The mean of two maps, weighted if they have weights. `first` is itself a mean of `count` maps.
fn coadd(first: &Map, count: usize, second: &Map) -> Result<Map> {
    let own = |stokes| [Weight::TT, Weight::QQ, Weight::UU][stokes as usize];
    let weighted = has_weights(first) && has_weights(second);
    let pixel = |map: &Map, count: usize, at: usize| {
        let value = |stokes| map.plane(stokes).map_or(0.0, |plane| f64::from(plane[at]));
        let values = Vector3::from(Stokes::ALL.map(value));
        if values.sum().is_nan() {
            return (Matrix3::zeros(), Vector3::zeros());
        }
        let weight = |weight| Some(f64::from(map.weight(weight).filter(|_| weighted)?[at]));
        let [tt, qq, uu] = Stokes::ALL.map(|stokes| weight(own(stokes)).unwrap_or(count as f64));
        let qu = weight(Weight::QU).unwrap_or(0.0);
        let weights = Matrix3::new(tt, 0.0, 0.0, 0.0, qq, qu, 0.0, qu, uu);
        (weights, weights * values)
    };
    let sum = |at: usize| {
        let (a, b) = (pixel(first, count, at), pixel(second, 1, at));
        let w = a.0 + b.0;
        let mean =
            w.try_inverse().map_or(Vector3::repeat(f64::NAN), |inverse| inverse * (a.1 + b.1));
        [mean.x, mean.y, mean.z, w.m11, w.m22, w.m23, w.m33].map(|value| value as f32)
    };
    let sums: Vec<_> = (0..first.grid().pixels()).into_par_iter().map(sum).collect();
    let column = |at: usize| sums.iter().map(|sum| sum[at]).collect();
    let mut map = Map::new(first.grid());
    for (stokes, _) in first.planes() {
        map = map.with(stokes, column(stokes as usize))?;
    }
    for weight in
        Weight::ALL.into_iter().filter(|&weight| weighted && first.weight(weight).is_some())
    {
        map = map.with_weight(weight, column(3 + weight as usize))?;
    }
    Ok(map)
}
