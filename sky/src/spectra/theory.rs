//! Theoretical and published spectra, from the files that hold them.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Pair, dl_per_cl};
use crate::table::{Table, interpolate};
use crate::{Error, Result};

/// One spectrum at rising multipoles from ℓ = 2 up.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// Multipoles, or the centres of bins.
    pub ell: Vec<f64>,
    /// D_ℓ = ℓ(ℓ+1)C_ℓ/2π in µK².
    pub dl: Vec<f64>,
    /// The error of each D_ℓ, if published.
    pub error: Option<Vec<f64>>,
}

/// The spectra of one file.
#[derive(Clone, Debug, PartialEq)]
pub struct Theory {
    curves: BTreeMap<Pair, Curve>,
}

/// Where a table holds a spectrum, and in what form.
struct Column {
    pair: Pair,
    index: usize,
    error: Option<usize>,
    /// The factor that gives D_ℓ.
    scale: fn(f64) -> f64,
}

impl Theory {
    /// Reads CAMB's or WMAP's text files, HEALPix's FITS files, or a table with named columns.
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_table(Table::read(path)?).map_err(|error| error.in_file(path))
    }

    /// Reads the text of such a file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_table(Table::parse(text)?)
    }

    /// A spectrum as the file has it.
    pub fn curve(&self, pair: Pair) -> Option<&Curve> {
        self.curves.get(&pair)
    }

    /// The last multipole.
    pub fn lmax(&self) -> usize {
        self.curves.values().find_map(|curve| curve.ell.last()).map_or(0, |&ell| ell as usize)
    }

    /// C_ℓ in µK² for ℓ = 0 to `lmax`, interpolated in D_ℓ. It is zero below ℓ = 2, past the end of
    /// the file, and for a spectrum that the file lacks.
    pub fn cl(&self, pair: Pair, lmax: usize) -> Vec<f64> {
        let at = |ell: f64| {
            let curve = self.curve(pair).filter(|_| ell >= 2.0)?;
            Some(interpolate(&curve.ell, &curve.dl, ell)? / dl_per_cl(ell))
        };
        (0..=lmax).map(|ell| at(ell as f64).unwrap_or(0.0)).collect()
    }

    fn from_table(table: Table) -> Result<Self> {
        let (ells, table) = table.split_multipoles()?;
        let mut columns = named_columns(&table);
        columns.extend(described_column(&table).filter(|_| columns.is_empty()));
        if columns.is_empty() {
            columns = camb_columns(&table)?;
        }
        let first = ells.partition_point(|&ell| ell < 2.0);
        if first == ells.len() {
            return Err(Error::invalid("has no row at ℓ = 2 or above; give a longer spectrum"));
        }
        let curve = |column: &Column| {
            let as_dl = |index: usize| -> Vec<f64> {
                let rows = table.columns[index].iter().zip(&ells).skip(first);
                rows.map(|(value, &ell)| value * (column.scale)(ell)).collect()
            };
            let (dl, error) = (as_dl(column.index), column.error.map(as_dl));
            (column.pair, Curve { ell: ells[first..].to_vec(), dl, error })
        };
        let theory = Self { curves: columns.iter().map(curve).collect() };
        theory.check_units()?;
        Ok(theory)
    }

    /// Few files state their unit, and the wrong ones differ by many powers of ten.
    fn check_units(&self) -> Result<()> {
        let values = self.curves.values().flat_map(|curve| &curve.dl);
        let largest = values.fold(0.0, |largest, value| value.abs().max(largest));
        if largest > 0.0 && largest < 1e-7 {
            return Err(Error::invalid(format!(
                "its largest D_ℓ is {largest:e}, which cannot be µK²; convert the spectra to µK²"
            )));
        }
        let falls_like_cl = self.curve(Pair::TT).is_some_and(|tt| {
            interpolate(&tt.ell, &tt.dl, 200.0).is_some_and(|dl| dl > 0.0 && tt.dl[0] > 500.0 * dl)
        });
        if falls_like_cl {
            return Err(Error::invalid(
                "TT falls like C_ℓ where D_ℓ = ℓ(ℓ+1)C_ℓ/2π is expected; convert it, or name the \
                 columns Cl_TT, Cl_EE and so on",
            ));
        }
        Ok(())
    }
}

/// Columns under names such as `TT`, `Dl_TT` or `Cl_TT`, or under those that HEALPix gives to C_ℓ.
fn named_columns(table: &Table) -> Vec<Column> {
    let find = |pair: Pair| {
        let name = pair.to_string().to_lowercase();
        let under = |prefixes: &[&str]| {
            let spellings = prefixes.iter().flat_map(|p| [format!("{p}{name}"), name.clone() + p]);
            spellings.into_iter().find_map(|spelling| table.position(&[&spelling]))
        };
        let error = table.position(&[&format!("{name}err")]);
        let dl = under(&["", "d", "dl"]).map(|index| Column { pair, index, error, scale: |_| 1.0 });
        let healpix: &[&str] = match pair {
            Pair::TT => &["temperature"],
            Pair::EE => &["gradient"],
            Pair::BB => &["curl"],
            Pair::TE => &["tg", "gt"],
            Pair::TB => &["tc", "ct"],
            Pair::EB => &["gc", "cg"],
        };
        let cl = under(&["c", "cl"]).or(table.position(healpix));
        dl.or(cl.map(|index| Column { pair, index, error, scale: dl_per_cl }))
    };
    Pair::ALL.into_iter().filter_map(find).collect()
}

/// WMAP's files say "Column 2 = TT power spectrum", and follow it with its error.
fn described_column(table: &Table) -> Option<Column> {
    table.preamble.iter().find_map(|line| {
        let (number, meaning) = line.split_once("Column")?.1.split_once('=')?;
        let describes = |pair: &Pair| meaning.contains(&format!("{pair} power spectrum"));
        let pair = Pair::ALL.into_iter().find(describes)?;
        let index = number.trim().parse::<usize>().ok()?.checked_sub(2)?;
        let error = Some(index + 1).filter(|&error| error < table.columns.len());
        // The binned TE file holds (ℓ+1)C_ℓ/2π.
        let scale = if meaning.contains(" (l+1)/2pi") { |ell| ell } else { |_| 1.0 };
        (index < table.columns.len()).then_some(Column { pair, index, error, scale })
    })
}

/// CAMB's layouts, for its files without a header.
fn camb_columns(table: &Table) -> Result<Vec<Column>> {
    use Pair::{BB, EE, TE, TT};
    let pairs: &[Pair] = match table.columns.len() {
        3 | 5 => &[TT, EE, TE],
        4 | 7 => &[TT, EE, BB, TE],
        _ => &[],
    };
    let physical = |row: usize| {
        let value = |index: usize| table.columns[index][row];
        let te = pairs.len() - 1;
        (0..te).all(|index| value(index) >= 0.0) && value(te).powi(2) <= 1.01 * value(0) * value(1)
    };
    if pairs.is_empty() || !(0..table.columns[0].len()).all(physical) {
        return Err(Error::invalid(
            "its columns are neither named nor in CAMB's order; add a first line such as \
             \"ell TT EE BB TE\"",
        ));
    }
    let column = |(index, &pair)| Column { pair, index, error: None, scale: |_| 1.0 };
    Ok(pairs.iter().enumerate().map(column).collect())
}
