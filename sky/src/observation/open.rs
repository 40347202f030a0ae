//! From inputs to an observation: each is identified, opened and put in its band and split.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::identity::{self, Identity};
use super::layer::{Layer, Part};
use super::matching::Clues;
use super::sample::Sample;
use super::stored::{Medium, Stored, Values, Zeros};
use super::{Expected, Input, Observation, ObservedBand, OpenOptions, Source, Split};
use super::{beams, checks, levels};
use crate::fits::{MapFile, ReadOptions};
use crate::{Error, ErrorKind, Grid, Note, Nside, Ordering, Result, Stokes};

impl<'a> Observation<'a> {
    /// Opens maps that come in any order, settles what they are, and checks that on their pixels.
    pub fn open(inputs: &[Input<'a>], options: &OpenOptions, expected: &Expected) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::invalid("no map is given; give one for each band"));
        }
        let open = |input: &Input<'_>| match &input.source {
            Source::File(argument) => MapFile::open(argument).map(Some),
            Source::Arrays(_) => Ok(None),
        };
        let files = in_order(inputs.par_iter().map(open))?;
        let labels: Vec<_> = inputs.iter().map(label).collect();
        let clues =
            |at: usize| Clues::new(&labels[at], inputs[at].band.as_deref(), files[at].as_ref());
        let clues: Vec<_> = (0..inputs.len()).map(clues).collect();

        let mut notes = Vec::new();
        let roster = identity::identify(&clues, options, expected, &mut notes)?;
        let mut bands = roster.bands.clone();
        let stated = beams::stated(inputs, &clues, &roster, options, &mut notes)?;

        let open = |(at, identity): (usize, &Identity)| {
            let values =
                open_values(&inputs[at], clues[at].file, identity, &roster, options, expected);
            values.map(Arc::new).map_err(|error| error.in_file(&labels[at]))
        };
        let values = in_order(roster.inputs.par_iter().enumerate().map(open))?;
        notes.extend(file_notes(&values, &roster));
        let stored: Vec<_> = (0..inputs.len())
            .map(|at| {
                let is_witness = |&other: &usize| {
                    roster.inputs[other].band != roster.inputs[at].band
                        && values[other].grid.nside() == values[at].grid.nside()
                };
                let witness = (0..inputs.len()).find(is_witness).map(|other| values[other].clone());
                let zeros = (!options.keep_zeros).then(|| Zeros { witness, ..Zeros::default() });
                Arc::new(Stored { label: labels[at].clone(), values: values[at].clone(), zeros })
            })
            .collect();
        let grid = common_grid(stored.iter().map(|stored| &**stored))?;
        notes.extend(stored.iter().filter_map(|stored| grid_note(stored, grid)));

        let mut splits: BTreeMap<Split, Vec<Layer<'a>>> = BTreeMap::new();
        for (identity, stored) in roster.inputs.iter().zip(&stored) {
            let empty = || bands.iter().map(|_| Layer::new(Vec::new())).collect();
            let part = Part { stored: stored.clone(), share: identity.share, zero_level: 0.0 };
            splits.entry(identity.split).or_insert_with(empty)[identity.band].parts.push(part);
        }
        let is_alone = bands.len() == 1;
        for (at, band) in bands.iter_mut().enumerate() {
            let all = splits.values().flat_map(|layers| layers[at].stored());
            band.stokes = usable_stokes(all, options, expected, is_alone, &mut notes)?;
        }
        let mut sample = None;
        if !options.trust_inputs {
            sample = check_splits(&bands, &splits, grid)?;
            levels::align_parts(&bands, &mut splits, grid)?;
        }

        let (split, layers, halves) = arrange(splits);
        let files = roster.inputs.iter().zip(inputs).filter_map(|(identity, input)| {
            Some((identity.role(&bands), input.source.path()?.to_owned()))
        });
        let files = files.chain(stated.files()).chain(roster.file.clone());
        let files = files.map(|(role, path)| (role, std::path::absolute(&path).unwrap_or(path)));
        let (files, instrument) = (files.collect(), roster.instrument.clone());
        let mut observation =
            Self { grid, bands, layers, halves, split, cut: None, instrument, files, notes };
        beams::settle(&mut observation, stated, sample, expected, options.trust_inputs)?;
        Ok(observation)
    }
}

/// Gathers all results first, so that the error does not depend on which thread was quickest.
fn in_order<T: Send>(results: impl ParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}

fn label(input: &Input<'_>) -> PathBuf {
    match (&input.source, &input.band) {
        (Source::Arrays(_), Some(band)) => format!("the array of band {band}").into(),
        (Source::Arrays(_), None) | (Source::File(_), _) => input.label().into(),
    }
}

fn open_values<'a>(
    input: &Input<'a>,
    file: Option<&MapFile>,
    identity: &Identity,
    roster: &identity::Roster,
    options: &OpenOptions,
    expected: &Expected,
) -> Result<Values<'a>> {
    let ghz = roster.bands[identity.band].ghz;
    let arrays = match (&input.source, file) {
        (Source::Arrays(arrays), _) => arrays,
        (Source::File(argument), file) => {
            let file = file.cloned().map_or_else(|| MapFile::open(argument), Ok)?;
            let planes = file.planes(&ReadOptions {
                stokes: expected.stokes.clone(),
                unit: options.unit,
                ordering: options.ordering,
                ghz,
                weights: true,
                sigma0: identity.sigma0,
            })?;
            let (grid, stokes) = (planes.grid(), planes.stokes());
            return Ok(Values { grid, stokes, medium: Medium::File(Box::new(planes)) });
        }
    };
    let grid = arrays.grid(options.ordering)?;
    let unit = arrays.unit.or(options.unit).ok_or_else(|| {
        ErrorKind::Unstated.error("has no unit; give one, such as `--unit mK_CMB`")
    })?;
    let mut stokes = expected.stokes.clone();
    if stokes.is_empty() {
        stokes.extend(Stokes::ALL.into_iter().filter(|&stokes| arrays.plane(stokes).is_ok()));
    }
    stokes.iter().try_for_each(|&stokes| arrays.plane(stokes).map(drop))?;
    let medium = Medium::Borrowed { arrays: arrays.clone(), factor: unit.in_uk_cmb(ghz)? };
    Ok(Values { grid, stokes, medium })
}

/// Each thing that was assumed about files, once, with the bands that it applies to.
fn file_notes(values: &[Arc<Values<'_>>], roster: &identity::Roster) -> Vec<Note> {
    let mut notes: Vec<(&Note, BTreeSet<usize>)> = Vec::new();
    for (values, identity) in values.iter().zip(&roster.inputs) {
        let Medium::File(planes) = &values.medium else { continue };
        for note in planes.notes() {
            match notes.iter_mut().find(|(known, _)| *known == note) {
                Some((_, bands)) => bands.extend([identity.band]),
                None => notes.push((note, [identity.band].into())),
            }
        }
    }
    let headed = |(note, bands): (&Note, BTreeSet<usize>)| {
        let names: Vec<_> = bands.iter().map(|&band| roster.bands[band].name.as_str()).collect();
        note.about(names.join(", "))
    };
    notes.into_iter().map(headed).collect()
}

/// The coarsest nside and the commonest ordering. Maps in different frames are refused.
pub(super) fn common_grid<'s, 'a: 's>(maps: impl Iterator<Item = &'s Stored<'a>>) -> Result<Grid> {
    let maps: Vec<_> = maps.collect();
    let frame = |map: &Stored<'_>| map.grid().frame();
    let alike = |map: &&&Stored<'_>| maps.iter().filter(|other| frame(other) == frame(map)).count();
    // The odd one out is the file to name.
    let usual = maps.iter().rev().max_by_key(alike);
    let usual = usual.ok_or_else(|| Error::invalid("an observation needs a band"))?;
    if let Some(odd) = maps.iter().find(|map| frame(map) != frame(usual)) {
        let (own, other, theirs) = (frame(odd), usual.label.display(), frame(usual));
        let problem = format!("is in the {own} frame, but {other} in the {theirs}; rotate it");
        return Err(ErrorKind::Mismatch.file(&odd.label, problem));
    }
    let nested = maps.iter().filter(|map| map.grid().ordering() == Ordering::Nested).count();
    let nside = maps.iter().map(|map| map.grid().nside()).fold(usual.grid().nside(), Nside::min);
    let is_nested = 2 * nested > maps.len() && nside.get().is_power_of_two();
    Grid::new(nside, if is_nested { Ordering::Nested } else { Ordering::Ring }, frame(usual))
}

/// `grid` at another nside, in RING order if that nside has no NESTED one.
pub(super) fn grid_at(grid: Grid, nside: Nside) -> Result<Grid> {
    let ordering = if nside.get().is_power_of_two() { grid.ordering() } else { Ordering::Ring };
    Grid::new(nside, ordering, grid.frame())
}

fn grid_note(stored: &Stored<'_>, grid: Grid) -> Option<Note> {
    let own = stored.grid();
    let text = match own.nside() == grid.nside() {
        true if own == grid => return None,
        true => format!("reordered to {}", grid.ordering()),
        false => format!("has nside {}, and the coarsest map has {}", own.nside(), grid.nside()),
    };
    Some(Note::Info(text).about(stored.label.display()))
}

/// The Stokes parameters that all the maps of one band hold. A field that is zero everywhere was
/// not observed, unless the map `is_alone`, when the zeros can harm no other band.
fn usable_stokes<'s, 'a: 's>(
    maps: impl Iterator<Item = &'s Stored<'a>>,
    options: &OpenOptions,
    expected: &Expected,
    is_alone: bool,
    notes: &mut Vec<Note>,
) -> Result<Vec<Stokes>> {
    let mut usable: Option<Vec<Stokes>> = None;
    for Stored { label, values, .. } in maps {
        let mut blank = Vec::new();
        for field in Stokes::fields(&values.stokes) {
            if !options.trust_inputs && !options.keep_zeros && values.is_blank(field)? {
                blank.extend(field);
            }
        }
        let names = blank.iter().map(Stokes::to_string).collect::<Vec<_>>().join(" and ");
        if blank == values.stokes || !blank.is_empty() && !expected.stokes.is_empty() {
            return Err(ErrorKind::Implausible.file(label, format!(
                "is zero everywhere in {names}; give a map that holds data, or pass `--keep-zeros`"
            )));
        } else if is_alone {
            blank.clear();
        } else if !blank.is_empty() {
            let text = format!("is zero everywhere in {names}, which is left out");
            notes.push(Note::Info(text).about(label.display()));
        }
        let usable = usable.get_or_insert_with(|| values.stokes.clone());
        usable.retain(|stokes| values.stokes.contains(stokes) && !blank.contains(stokes));
        if usable.is_empty() {
            let problem = "shares no Stokes parameter with the other maps of its band";
            return Err(ErrorKind::Mismatch.file(label, problem));
        }
    }
    Ok(usable.unwrap_or_default())
}

/// Checks each split, and returns the whole survey's sample if that was among them.
fn check_splits(
    bands: &[ObservedBand],
    splits: &BTreeMap<Split, Vec<Layer<'_>>>,
    grid: Grid,
) -> Result<Option<Sample>> {
    if bands.len() == 1 && splits.len() == 1 {
        return Ok(None);
    }
    let mut whole = None;
    let mut earlier: Vec<(Sample, Vec<&Path>)> = Vec::new();
    for (split, layers) in splits {
        let sample = Sample::draw(bands, layers, grid)?;
        let labels: Vec<_> = layers.iter().map(Layer::label).collect();
        checks::check(bands, &labels, &sample)?;
        if *split != Split::Whole {
            for (other, their_labels) in &earlier {
                checks::splits_differ([other, &sample], [their_labels, &labels])?;
            }
            earlier.push((sample, labels));
        } else {
            whole = Some(sample);
        }
    }
    Ok(whole)
}

/// The split that the maps make up, its layers, and those of its two halves.
fn arrange<'a>(
    mut splits: BTreeMap<Split, Vec<Layer<'a>>>,
) -> (Split, Vec<Layer<'a>>, Option<[Vec<Layer<'a>>; 2]>) {
    if splits.len() == 1
        && let Some((split, layers)) = splits.pop_first()
    {
        return (split, layers, None);
    }
    let whole = splits.remove(&Split::Whole);
    let shares: Vec<_> = splits.values().collect();
    let sum = |first: usize, step: usize| -> Vec<Layer<'a>> {
        let chosen = || shares[first..].iter().step_by(step);
        (0..shares[0].len()).map(|band| Layer::sum(chosen().map(|split| &split[band]))).collect()
    };
    (Split::Whole, whole.unwrap_or_else(|| sum(0, 1)), Some([sum(0, 2), sum(1, 2)]))
}
