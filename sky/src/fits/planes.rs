//! A file's Stokes planes, converted to µK_CMB and COSMO as they are read.

use std::cell::RefCell;

use rayon::prelude::*;

use super::map_file::CHUNK;
use super::{Column, MapFile, names, weights};
use crate::instrument::Sigma0;
use crate::units::Scale;
use crate::{ErrorKind, Grid, Map, Note, Ordering, Result, Stokes, Unit, calibrate};

/// What to read from a map file, and what to assume where it is silent.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// The planes wanted, which must all be there. Empty means all that the file has.
    pub stokes: Vec<Stokes>,
    /// The unit of a file that states none.
    pub unit: Option<Unit>,
    /// The ordering of a file that states none.
    pub ordering: Option<Ordering>,
    /// The band's frequency, for Rayleigh-Jeans units. Without it the header's is used.
    pub ghz: Option<f64>,
    /// Whether to read weights too, if the file has them.
    pub weights: bool,
    /// The band's noise per observation. Without it counts give no weights.
    pub sigma0: Option<Sigma0>,
}

/// Some of a file's Stokes planes, ready to be read whole or by blocks from any thread.
///
/// A pixel is missing if it is UNSEEN, NaN, infinite, the header's `BAD_DATA` or not listed, or if
/// its weight or count of observations is not positive.
#[derive(Debug)]
pub struct Planes {
    pub(super) file: MapFile,
    pub(super) planes: Vec<Plane>,
    pub(super) options: ReadOptions,
    grid: Grid,
    /// The planes' columns, then the weights and counts that guard them.
    columns: Vec<Column>,
    /// For a partial sky, the table and the values of each of `columns`.
    stored: Option<Vec<(MapFile, Vec<f32>)>>,
    bad_data: Option<f32>,
    notes: Vec<Note>,
}

#[derive(Debug)]
pub(super) struct Plane {
    pub stokes: Stokes,
    /// µK_CMB per stored value; negative for U in the IAU convention.
    pub factor: f64,
    /// Whether its table has counts of observations.
    pub has_counts: bool,
    /// The place in `columns` of what must be positive where the pixel was seen.
    guard: Option<usize>,
}

impl MapFile {
    /// Settles ordering, units and signs, or refuses the file if they are in doubt.
    pub fn planes(&self, options: &ReadOptions) -> Result<Planes> {
        let mut notes = Vec::new();
        let grid = self.grid(options.ordering)?;
        if options.ordering.is_some_and(|given| given != grid.ordering()) {
            notes.push(Note::Info(format!("the header's ordering, {}, is used", grid.ordering())));
        }
        if self.frame()?.is_none() {
            notes.push(Note::Info("no frame is stated; taken as Galactic".into()));
        }
        let mut wanted =
            if options.stokes.is_empty() { self.stokes() } else { options.stokes.clone() };
        if wanted.is_empty() {
            wanted.push(Stokes::T);
        }
        let mut columns = wanted
            .iter()
            .map(|&stokes| Ok((self.table_of(stokes), self.required(stokes)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut planes = Vec::new();
        for (at, &stokes) in wanted.iter().enumerate() {
            let unit = self.unit(columns[at].1, options.unit, &mut notes)?;
            let mut factor =
                unit.in_uk_cmb(options.ghz.or(self.ghz())).map_err(|e| self.named(e))?;
            match (stokes == Stokes::U).then(|| self.is_iau()).transpose()? {
                Some(Some(true)) => factor = -factor,
                Some(None) => notes.push(Note::Info(
                    "no POLCCONV is stated; taken as COSMO, as in HEALPix".into(),
                )),
                _ => {}
            }
            let table = self.table_of(stokes);
            let counts = table.filled_column(names::OBSERVATIONS)?;
            let guard =
                names::find(table.hdu().columns(), names::weight(stokes)).or(counts).map(|guard| {
                    columns
                        .iter()
                        .position(|(_, known)| std::ptr::eq(*known, guard))
                        .filter(|&at| at >= wanted.len())
                        .unwrap_or_else(|| {
                            columns.push((table, guard));
                            columns.len() - 1
                        })
                });
            planes.push(Plane { stokes, factor, has_counts: counts.is_some(), guard });
        }
        columns.iter().try_for_each(|(table, column)| table.check_length(table.hdu(), column))?;
        let values =
            |&(table, column): &(&Self, &Column)| Ok((table.clone(), table.hdu().values(column)?));
        let stored = self
            .listed_pixels()
            .map(|_| columns.iter().map(values).collect::<Result<_>>())
            .transpose()?;
        let columns = columns.into_iter().map(|(_, column)| column.clone()).collect();
        // HEALPix's own BAD_DATA is UNSEEN, which is always recognized.
        let bad_data = self.number("BAD_DATA").map(|bad| bad as f32).filter(|bad| bad.abs() < 1e29);
        notes.dedup();
        let (file, options) = (self.clone(), options.clone());
        Ok(Planes { file, planes, options, grid, columns, stored, bad_data, notes })
    }

    fn required(&self, stokes: Stokes) -> Result<&Column> {
        self.stokes_column(stokes).ok_or_else(|| {
            self.refusal(format!(
                "has no column for Stokes {stokes} among {}; give a map that has one, named {}, or choose its columns as in FILE:COLUMN or FILE:Q,U",
                self.hdu().names(),
                super::write::column_name(stokes)
            ))
        })
    }

    /// A column's unit: its own, another Stokes column's, the header's, or the one `given`.
    fn unit(&self, column: &Column, given: Option<Unit>, notes: &mut Vec<Note>) -> Result<Unit> {
        let siblings = Stokes::ALL.into_iter().filter_map(|stokes| self.stokes_column(stokes));
        let silent = ["unknown", "none", "n/a", "na"];
        let stated = [column]
            .into_iter()
            .chain(siblings)
            .filter_map(|column| column.unit.as_deref())
            .chain(["BUNIT", "UNITS", "UNIT"].into_iter().filter_map(|key| self.text(key)))
            .find(|text| !silent.iter().any(|word| text.eq_ignore_ascii_case(word)));
        let Some(text) = stated else {
            return given.ok_or_else(|| {
                let problem = "states no unit; give one with `--unit`, such as mK_CMB or uK_RJ";
                ErrorKind::Unstated.file(self.path(), problem)
            });
        };
        let mut unit = match (text.parse::<Unit>(), given) {
            (Ok(unit), _) => unit,
            // A flux density is no misspelt temperature.
            (Err(_), Some(given)) if !text.to_lowercase().contains("jy") => {
                let text = format!("the header's unit, {text:?}, is taken to be {given}");
                notes.push(Note::Assumption(text));
                return Ok(given);
            }
            (Err(error), _) => return Err(self.named(error)),
        };
        let antenna =
            self.text("TEMPTYPE").is_some_and(|kind| kind.eq_ignore_ascii_case("ANTENNA"));
        if antenna && text.ends_with(['K', 'k']) {
            unit.scale = Scale::RayleighJeans;
        }
        if given.is_some_and(|given| given != unit) {
            notes.push(Note::Info(format!("the header's unit, {unit}, is used")));
        }
        Ok(unit)
    }
}

impl Planes {
    /// The file's grid.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// What was assumed about the file.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The Stokes parameters, in the order in which they are read.
    pub fn stokes(&self) -> Vec<Stokes> {
        self.planes.iter().map(|plane| plane.stokes).collect()
    }

    /// Whether the file states the weights of a Stokes parameter.
    pub fn has_weights(&self, stokes: Stokes) -> bool {
        weights::are_stated(self, stokes)
    }

    /// The pixels that a partial sky lists, in rising order.
    pub fn listed(&self) -> Option<Vec<usize>> {
        let mut listed: Vec<_> =
            self.stored.as_ref()?.iter().flat_map(|(table, _)| table.listed()).collect();
        listed.sort();
        listed.dedup();
        Some(listed)
    }

    /// Fills one slice of `out` for each plane with the pixels from `first` on.
    ///
    /// # Panics
    /// Unless there is a slice for each plane, all of one length and inside the sky.
    pub fn read(&self, first: usize, out: &mut [&mut [f32]]) -> Result<()> {
        thread_local!(static GUARDS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
        let len = out[0].len();
        assert!(out.len() == self.planes.len() && first + len <= self.grid.pixels());
        GUARDS.with_borrow_mut(|guards| {
            guards.resize((self.columns.len() - out.len()) * len, 0.0);
            let planes = out.iter_mut().map(|plane| &mut **plane);
            let mut all: Vec<_> = planes.chain(guards.chunks_mut(len.max(1))).collect();
            self.read_stored(first, &mut all)?;
            let (values, guards) = all.split_at_mut(self.planes.len());
            for (plane, values) in self.planes.iter().zip(values) {
                if let Some(bad) = self.bad_data {
                    values.iter_mut().filter(|value| **value == bad).for_each(|v| *v = f32::NAN);
                }
                let guard = plane.guard.and_then(|at| guards.get(at - self.planes.len()));
                calibrate(values, plane.factor, guard.map(|guard| &**guard));
            }
            Ok(())
        })
    }

    fn read_stored(&self, first: usize, out: &mut [&mut [f32]]) -> Result<()> {
        if let Some(stored) = &self.stored {
            stored
                .iter()
                .zip(out)
                .for_each(|((table, stored), out)| table.scatter(stored, first, out));
            return Ok(());
        }
        // Columns of one length in one table have the same number of values in a cell.
        self.file.hdu().read(&self.columns.iter().collect::<Vec<_>>(), first, out)
    }

    /// Reads the whole sky, with weights if the options asked for them.
    pub fn to_map(&self) -> Result<Map> {
        self.read_map(self.options.weights)
    }

    /// Reads the whole sky, with the weights that the file states if `weighted`.
    pub fn read_map(&self, weighted: bool) -> Result<Map> {
        let pixels = self.grid.pixels();
        let mut planes: Vec<_> = self.planes.iter().map(|_| vec![0.0; pixels]).collect();
        let mut chunks: Vec<_> = planes.iter_mut().map(|plane| plane.chunks_mut(CHUNK)).collect();
        let blocks: Vec<Vec<_>> = (0..pixels.div_ceil(CHUNK))
            .map(|_| chunks.iter_mut().filter_map(Iterator::next).collect())
            .collect();
        blocks
            .into_par_iter()
            .enumerate()
            .try_for_each(|(at, mut out)| self.read(at * CHUNK, &mut out))?;
        let map = Map::from_planes(self.grid, self.stokes().into_iter().zip(planes))?;
        if weighted { weights::add(self, map) } else { Ok(map) }
    }
}
