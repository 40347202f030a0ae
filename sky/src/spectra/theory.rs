//! Theoretical and published spectra, from the files that hold them.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Pair, dl_per_cl};
use crate::table::{Column, Table, interpolate};
use crate::units::T_CMB;
use crate::{Error, Result, Unit};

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

/// What a column's values are.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    /// D_ℓ = ℓ(ℓ+1)C_ℓ/2π.
    Dl,
    /// D_ℓ by CAMB's convention, though the file does not say so.
    Unstated,
    Cl,
    /// (ℓ+1)C_ℓ/2π, as in WMAP's binned TE.
    DlOverEll,
}

/// A spectrum in a table.
struct Found<'a> {
    pair: Pair,
    quantity: Quantity,
    values: &'a Column,
    error: Option<&'a Column>,
    /// µK² in one of the unit that ends the column's name, as in `TT_mK2`.
    named_unit: Option<f64>,
}

impl Theory {
    /// Reads the text files of CAMB, CLASS, WMAP and Planck, HEALPix's FITS files, or a table with
    /// named columns.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::from_table(Table::read(path)?, &name).map_err(|error| error.in_file(path))
    }

    /// Reads the text of such a file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_table(Table::parse(text)?, "")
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

    fn from_table(table: Table, file_name: &str) -> Result<Self> {
        let (ells, table) = table.split_multipoles()?;
        let mut spectra = named_columns(&table)?;
        if spectra.is_empty() {
            let single = wmap_column(&table).map(Ok).or_else(|| planck_column(&table, file_name));
            spectra = single.map_or_else(|| camb_columns(&table), |found| Ok(vec![found?]))?;
        }
        let first = ells.partition_point(|&ell| ell < 2.0);
        if first == ells.len() {
            return Err(Error::invalid("has no row at ℓ = 2 or above; give a longer spectrum"));
        }
        let mut curves = BTreeMap::new();
        for found in spectra {
            let unit = found.unit(&table)?;
            let as_dl = |column: &Column| -> Vec<f64> {
                let rows = column.values.iter().zip(&ells).skip(first);
                rows.map(|(value, &ell)| value * unit * found.quantity.dl_per_value(ell)).collect()
            };
            let (dl, error) = (as_dl(found.values), found.error.map(as_dl));
            let curve = Curve { ell: ells[first..].to_vec(), dl, error };
            if found.quantity == Quantity::Unstated && curve.looks_like_cl(found.pair) {
                return Err(Error::invalid(format!(
                    "{0} looks like C_ℓ where D_ℓ = ℓ(ℓ+1)C_ℓ/2π is expected; say which it is by \
                     naming the columns Cl_{0} or Dl_{0}, and so on",
                    found.pair
                )));
            }
            curves.insert(found.pair, curve);
        }
        // Few files state their unit, and the wrong ones differ by many powers of ten.
        let values = curves.values().flat_map(|curve| &curve.dl);
        let largest = values.fold(0.0, |largest, value| value.abs().max(largest));
        if largest > 0.0 && largest < 1e-7 {
            return Err(Error::invalid(format!(
                "its largest D_ℓ is {largest:e}, which cannot be µK²; state the unit, as in TT [K^2]"
            )));
        }
        Ok(Self { curves })
    }
}

impl Quantity {
    fn dl_per_value(self, ell: f64) -> f64 {
        match self {
            Self::Dl | Self::Unstated => 1.0,
            Self::Cl => dl_per_cl(ell),
            Self::DlOverEll => ell,
        }
    }
}

impl Curve {
    /// Up to ℓ = 200 the CMB's D_ℓ of TT is level or rises, where its C_ℓ falls faster than 1/ℓ.
    /// Past ℓ = 50 its D_ℓ of EE is over 0.1 µK², and its C_ℓ under 0.002 µK².
    fn looks_like_cl(&self, pair: Pair) -> bool {
        let end = self.ell.partition_point(|&ell| ell <= 200.0).saturating_sub(1);
        let small_scales = &self.dl[self.ell.partition_point(|&ell| ell < 50.0)..];
        let largest = small_scales.iter().copied().fold(0.0, f64::max);
        match pair {
            Pair::TT => {
                let (fall, rise) = (self.dl[0] / self.dl[end], self.ell[end] / self.ell[0]);
                self.dl[end] > 0.0 && fall > 1.05 * rise
            }
            Pair::EE => (1e-7..0.002).contains(&largest),
            Pair::BB | Pair::TE | Pair::TB | Pair::EB => false,
        }
    }
}

impl<'a> Found<'a> {
    fn new(pair: Pair, quantity: Quantity, values: &'a Column) -> Self {
        Self { pair, quantity, values, error: None, named_unit: None }
    }

    /// µK² in one of the column's unit: the one in its heading, or else in the lines above.
    fn unit(&self, table: &Table) -> Result<f64> {
        // HEALPix squares a unit that it does not know.
        let unknown = |unit: &&str| ["", "unknown"].contains(&unit.trim_end_matches(['^', '2']));
        if let Some(unit) = self.values.unit.as_deref().filter(|unit| !unknown(unit)) {
            return squared_unit(unit).ok_or_else(|| {
                Error::invalid(format!("{} is in {unit}; give K^2, mK^2 or uK^2", self.pair))
            });
        }
        if let Some(unit) = self.named_unit {
            return Ok(unit);
        }
        // A prefix may stand apart from its K, as in LaTeX's "\mu K^2".
        let join = |text: String, prefix: &str| text.replace(&format!("{prefix} "), prefix);
        let text =
            ["mu", "µ", "μ", "micro", "milli"].into_iter().fold(table.preamble.join(" "), join);
        let words = text.split([' ', '\t', ',', ';', '=']).filter(|word| *word != "K2");
        let mut stated: Vec<f64> = words.filter_map(squared_unit).collect();
        stated.dedup();
        // CLASS gives (ΔT/T)², and says so in its first line.
        let relative = table.preamble.iter().any(|line| line.starts_with("# dimensionless"));
        match stated[..] {
            [] if relative => Ok((1e6 * T_CMB).powi(2)),
            [] => Ok(1.0),
            [unit] => Ok(unit),
            _ => Err(Error::invalid(
                "its header names several units; give each column its own, as in TT [uK^2]",
            )),
        }
    }
}

/// µK² in one of a squared temperature, such as `mK^2`, `[microK]^2`, `($\mu K^2$)` or `uK2_CMB`.
fn squared_unit(text: &str) -> Option<f64> {
    let text = text.replace('²', "2").replace("\\mathrm", "").replace("\\rm", "");
    let (before, after) = text.split_once('2')?;
    let unit: Unit = format!("{before}{after}").parse().ok()?;
    Some(unit.in_uk_cmb(None).ok()?.powi(2))
}

/// Columns under names such as `TT`, `Dl_TT` or `C_ell^TT`, or under those that HEALPix gives C_ℓ.
fn named_columns<'a>(table: &'a Table) -> Result<Vec<Found<'a>>> {
    let mut spectra = Vec::new();
    for pair in Pair::ALL {
        let name = pair.to_string().to_lowercase();
        let healpix: &[&str] = match pair {
            Pair::TT => &["temperature"],
            Pair::EE => &["gradient"],
            Pair::BB => &["curl"],
            Pair::TE => &["tg", "gt"],
            Pair::TB => &["tc", "ct"],
            Pair::EB => &["gc", "cg"],
        };
        let understood = |values: &'a Column| {
            let whole = &values.name;
            let (before, after) = whole.split_once(&name)?;
            let named_unit = squared_unit(after);
            let rest =
                if named_unit.is_some() { before.into() } else { format!("{before}{after}") };
            let quantity = match rest.as_str() {
                "" => Quantity::Unstated,
                "d" | "dl" | "dell" | "ll1cl2pi" | "ellell1cell2pi" => Quantity::Dl,
                "c" | "cl" | "cell" => Quantity::Cl,
                _ => return None,
            };
            let error = table.named(&[&format!("{whole}err"), &format!("{name}err")]);
            Some(Found { error, named_unit, ..Found::new(pair, quantity, values) })
        };
        let by_healpix = || Some(Found::new(pair, Quantity::Cl, table.named(healpix)?));
        let mentions = |column: &&Column| column.heading.contains(&pair.to_string());
        if let Some(found) = table.columns.iter().find_map(understood).or_else(by_healpix) {
            spectra.push(found);
        } else if let Some(Column { heading, .. }) = table.columns.iter().find(mentions) {
            return Err(Error::invalid(format!(
                "the column {heading:?} is not understood; name it Dl_{pair} or Cl_{pair}"
            )));
        }
    }
    Ok(spectra)
}

/// WMAP's files say "Column 2 = TT power spectrum", and follow it with its error.
fn wmap_column(table: &Table) -> Option<Found<'_>> {
    table.preamble.iter().find_map(|line| {
        let (number, meaning) = line.split_once("Column")?.1.split_once('=')?;
        let describes = |pair: &Pair| meaning.contains(&format!("{pair} power spectrum"));
        let pair = Pair::ALL.into_iter().find(describes)?;
        let index = number.trim().parse::<usize>().ok()?.checked_sub(2)?;
        let quantity =
            if meaning.contains(" (l+1)/2pi") { Quantity::DlOverEll } else { Quantity::Dl };
        let found = Found::new(pair, quantity, table.columns.get(index)?);
        Some(Found { error: table.columns.get(index + 1), ..found })
    })
}

/// Planck's files have the columns `l Dl -dDl +dDl`, and only the file's name says of what. No
/// spectrum but TT has a mean D_ℓ of 200 µK².
fn planck_column<'a>(table: &'a Table, file_name: &str) -> Option<Result<Found<'a>>> {
    let values = table.named(&["dl", "dell"])?;
    let words = || file_name.split(|letter: char| !letter.is_alphanumeric());
    let is_named = |pair: &Pair| words().any(|word| word.eq_ignore_ascii_case(&pair.to_string()));
    let mean = values.values.iter().sum::<f64>() / values.values.len() as f64;
    let pair = Pair::ALL.into_iter().find(is_named).or((mean > 200.0).then_some(Pair::TT));
    let found =
        |pair| Found { error: table.named(&["ddl"]), ..Found::new(pair, Quantity::Dl, values) };
    Some(pair.map(found).ok_or_else(|| {
        Error::invalid("does not say which spectrum its Dl is; name the column Dl_EE or the like")
    }))
}

/// CAMB's layouts, for its files without a header.
fn camb_columns(table: &Table) -> Result<Vec<Found<'_>>> {
    use Pair::{BB, EE, TE, TT};
    let pairs: &[Pair] = match table.columns.len() {
        3 | 5 => &[TT, EE, TE],
        4 | 7 => &[TT, EE, BB, TE],
        _ => &[],
    };
    let physical = |row: usize| {
        let value = |index: usize| table.columns[index].values[row];
        let te = pairs.len() - 1;
        (0..te).all(|index| value(index) >= 0.0) && value(te).powi(2) <= 1.01 * value(0) * value(1)
    };
    let names_a_pair = |line: &&String| Pair::ALL.iter().any(|p| line.contains(&p.to_string()));
    let has_headings = table.columns.iter().any(|column| !column.name.is_empty());
    let header = table.preamble.iter().rfind(|line| has_headings || names_a_pair(line));
    let problem = match header {
        Some(line) => format!("the header {:?} is not understood", line.trim()),
        None if pairs.is_empty() || !(0..table.columns[0].values.len()).all(physical) => {
            "its columns are neither named nor in CAMB's order".into()
        }
        None => {
            let found = |(&pair, values)| Found::new(pair, Quantity::Unstated, values);
            return Ok(pairs.iter().zip(&table.columns).map(found).collect());
        }
    };
    Err(Error::invalid(format!(
        "{problem}; name the columns in a line such as \"ell TT EE BB TE\""
    )))
}
