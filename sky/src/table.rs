//! Tables by multipole, such as beams and spectra, as programs and spreadsheets save them.

use std::path::Path;

use crate::fits::Fits;
use crate::{Error, Result};

const MAX_COLUMNS: usize = 256;

const MULTIPOLE: &[&str] = &["l", "ell", "ℓ", "multipole", "leff"];

/// Columns of equal length, with at least one row.
#[derive(Debug, PartialEq)]
pub(crate) struct Table {
    /// The lines above the numbers.
    pub preamble: Vec<String>,
    /// Each column's name in lower case, letters and digits only; or none at all.
    pub names: Vec<String>,
    pub columns: Vec<Vec<f64>>,
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        let text = crate::text::read(path)?;
        let is_fits = text.starts_with("SIMPLE  =");
        let table = if is_fits { Self::from_fits(&Fits::open(path)?) } else { Self::parse(&text) };
        table.map_err(|error| error.in_file(path))
    }

    /// The first table of a FITS file, with squared temperatures in µK². Without a column of ℓ,
    /// rows count from ℓ = 0.
    fn from_fits(fits: &Fits) -> Result<Self> {
        let mut table = Self { preamble: Vec::new(), names: Vec::new(), columns: Vec::new() };
        if let Some(hdu) = fits.hdus.iter().find(|hdu| hdu.shape().is_none() && hdu.rows() > 0) {
            for (index, column) in hdu.columns().iter().enumerate() {
                let unit = column.unit.as_deref().and_then(|unit| unit.strip_suffix('2'));
                let unit = unit.and_then(|unit| unit.trim_end_matches(['^', '*']).parse().ok());
                let scale = unit.map_or(Ok(1.0), |unit: crate::Unit| unit.in_uk_cmb(None))?.powi(2);
                table.columns.push(hdu.column_at(index)?.iter().map(|v| v * scale).collect());
                table.names.push(plain_name(&column.name));
            }
        }
        let rows = table.columns.first().map_or(0, Vec::len);
        let whole =
            |column: &Vec<f64>| column.len() == rows && column.iter().all(|v| v.is_finite());
        if rows == 0 || !table.columns.iter().all(whole) {
            return Err(Error::invalid("has no table of finite numbers; give a row for each ℓ"));
        }
        if table.position(MULTIPOLE).is_none() {
            table.names.push("ell".into());
            table.columns.push((0..rows).map(|ell| ell as f64).collect());
        }
        Ok(table)
    }

    /// Columns without any number, such as notes, are left out.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let (mut preamble, mut columns, mut rows) = (Vec::new(), Vec::<TextColumn>::new(), 0);
        for (line_number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let cells = cells(line.split('#').next().unwrap_or_default());
            let starts_with_number = cells.first().is_some_and(|cell| number(cell).is_some());
            let words = cells.iter().filter(|cell| number(cell).is_none()).count();
            if rows == 0 && (!starts_with_number || 2 * words > cells.len()) {
                preamble.push(line.to_owned());
            } else if cells.len() > MAX_COLUMNS {
                return Err(Error::invalid(format!(
                    "line {line_number} has over {MAX_COLUMNS} values; give a row for each ℓ"
                )));
            } else if !cells.is_empty() {
                columns.resize_with(columns.len().max(cells.len()), TextColumn::default);
                for (index, column) in columns.iter_mut().enumerate() {
                    column.push(cells.get(index).map_or("", String::as_str), rows, line_number);
                }
                rows += 1;
            }
        }
        let numeric: Vec<bool> = columns.iter().map(|column| !column.values.is_empty()).collect();
        columns.retain(|column| !column.values.is_empty());
        if columns.is_empty() {
            return Err(Error::invalid("holds no rows of numbers; give a table as UTF-8 text"));
        }
        if let Some((line, fault)) = columns.iter().filter_map(|column| column.fault.as_ref()).min()
        {
            return Err(Error::invalid(format!(
                "line {line}: {fault}; correct it, or start it with #"
            )));
        }
        let mut headers = preamble.iter().rev().map(|line| names(line));
        let mut names = headers.find(|names| !names.is_empty()).unwrap_or_default();
        if names.len() == numeric.len() {
            let mut numeric = numeric.into_iter();
            names.retain(|_| numeric.next() == Some(true));
        }
        if !is_header(&names, columns.len()) {
            names.clear();
        }
        let columns = columns.into_iter().map(|column| column.values).collect();
        Ok(Self { preamble, names, columns })
    }

    /// The first column with one of these names.
    pub fn position(&self, names: &[&str]) -> Option<usize> {
        self.names.iter().position(|name| names.contains(&name.as_str()))
    }

    /// Takes out the column of ℓ (the one so named, or else the first) and sorts the rows by it.
    /// A lone column is taken to start at ℓ = 0.
    pub fn split_multipoles(mut self) -> Result<(Vec<f64>, Self)> {
        let rows = self.columns[0].len();
        if self.columns.len() == 1 {
            return Ok(((0..rows).map(|ell| ell as f64).collect(), self));
        }
        let position = self.position(MULTIPOLE).unwrap_or(0);
        let unsorted = self.columns.remove(position);
        if !self.names.is_empty() {
            self.names.remove(position);
        }
        let mut order: Vec<usize> = (0..rows).collect();
        order.sort_by(|&a, &b| unsorted[a].total_cmp(&unsorted[b]));
        let sorted = |column: &[f64]| order.iter().map(|&row| column[row]).collect::<Vec<_>>();
        let ells = sorted(&unsorted);
        self.columns.iter_mut().for_each(|column| *column = sorted(column));
        match ells.windows(2).find(|pair| pair[0] < 0.0 || pair[1] - pair[0] < 1.0) {
            None => Ok((ells, self)),
            Some(pair) => Err(Error::invalid(format!(
                "has rows at ℓ = {} and ℓ = {}; give the multipole in the first column, once each",
                pair[0], pair[1]
            ))),
        }
    }
}

/// A column of a text table as it is read.
#[derive(Default)]
struct TextColumn {
    values: Vec<f64>,
    /// The first line at which it is not a column of numbers, and why.
    fault: Option<(usize, String)>,
}

impl TextColumn {
    fn push(&mut self, cell: &str, row: usize, line: usize) {
        let value = number(cell).filter(|value| value.is_finite());
        if self.fault.is_none() {
            self.fault = match value {
                None if cell.is_empty() => Some((line, "a value is missing".into())),
                None => Some((line, format!("{cell:?} is not a finite number"))),
                Some(_) if self.values.len() < row => {
                    Some((line, "it has more values than the lines above".into()))
                }
                Some(_) => None,
            };
        }
        self.values.extend(value);
    }
}

/// The line through the points (`xs`, `ys`) at `x`: level before the first, and none after the last.
pub(crate) fn interpolate(xs: &[f64], ys: &[f64], x: f64) -> Option<f64> {
    let above = xs.partition_point(|&known| known < x);
    let (&x1, &y1) = xs.get(above).zip(ys.get(above))?;
    let Some(below) = above.checked_sub(1) else { return Some(y1) };
    Some(y1 + (ys[below] - y1) * (x1 - x) / (x1 - xs[below]))
}

/// Splits a line. A comma separates cells unless something else does; then it is a decimal mark.
fn cells(line: &str) -> Vec<String> {
    let delimited = |delimiter: char| {
        let mut quoted = false;
        let cells = line.split(move |c| {
            quoted ^= c == '"';
            c == delimiter && !quoted
        });
        cells.map(|cell| cell.trim().trim_matches(['"', '\'']).trim().to_owned()).collect()
    };
    let spaced_numbers = |cell: &String| {
        cell.contains(char::is_whitespace) && cell.split_whitespace().all(|w| number(w).is_some())
    };
    let found = [';', '|', ','].into_iter().filter(|&delimiter| line.contains(delimiter));
    let mut cells: Vec<String> = (found.map(delimited))
        .find(|cells: &Vec<String>| !cells.iter().any(spaced_numbers))
        .unwrap_or_else(|| line.split_whitespace().map(|w| w.trim_matches('"').into()).collect());
    // Spreadsheets pad a table with empty columns; an empty cell inside it stays an error.
    let filled = |cell: &String| !cell.is_empty();
    cells.truncate(cells.iter().rposition(filled).map_or(0, |last| last + 1));
    cells.drain(..cells.iter().position(filled).unwrap_or(0));
    cells
}

fn number(cell: &str) -> Option<f64> {
    // Fortran writes 1.0D+03, and word processors a typographic minus.
    let plain = || cell.replace(',', ".").replace(['D', 'd'], "e").replace('−', "-");
    cell.parse().or_else(|_| plain().parse()).ok()
}

/// The names in a header line.
fn names(line: &str) -> Vec<String> {
    let cells = cells(line.trim_start_matches(['#', '%', '!', ' ']));
    // Between blanks, a unit is a cell of its own; and a rule of dashes names nothing.
    let named = |cell: &&String| cell.is_empty() || !plain_name(cell).is_empty();
    cells.iter().filter(named).map(|cell| plain_name(cell)).collect()
}

/// Tells column names from a sentence of as many words: they include the multipole, and no number.
fn is_header(names: &[String], width: usize) -> bool {
    let multipole = |name: &String| MULTIPOLE.contains(&name.as_str()) || name.starts_with("ell");
    names.len() == width
        && names.iter().all(|name| number(name).is_none())
        && (width == 1 || names[0].starts_with(['l', 'm']) || names.iter().any(multipole))
}

/// A name in lower case, without punctuation or a unit in brackets.
pub(crate) fn plain_name(text: &str) -> String {
    let name = text.split(['[', '(']).next().unwrap_or_default().to_lowercase();
    name.chars().filter(|c| c.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "# l b_l\n0 1\n1 0.5\n",
            "L,B_L\r\n0,1\r\n\r\n1,0.5",
            "9 year beam of K1\n\nl;b_l;\n0;1,0;\n;;\n1;0,5;\n",
            "l\tb_l [1]\r0\t1\r1\t0,5\r",
            "\"l\",\"b_l\"\n\"0\",\"1\"\n\"1\",\"0,5\"\n",
            "% l, b_l\n 0.0e0 , 1D0 # the monopole\n 1 , 5.0D-01\n# end\n",
            "l,,b_l,note\n0,,1,\n1,,0.5,checked twice\n",
            "b_l l\n0.5 1\n1 0\n",
        ] {
            let (ells, table) = Table::parse(text).unwrap().split_multipoles().unwrap();
            assert_eq!((ells, table.columns), (vec![0.0, 1.0], vec![vec![1.0, 0.5]]), "{text:?}");
            assert_eq!(table.names, ["bl"], "{text:?}");
        }
    }

    #[test]
    fn a_damaged_table_is_refused_with_its_cause() {
        for (text, cause) in [
            ("0 1\n1 O.5\n", "line 2: \"O.5\""),
            ("0 1\n1 nan\n", "line 2: \"nan\""),
            ("0 1 3\n1 2\n", "line 2: a value is missing"),
            ("0,\n1,2\n", "line 2: it has more values"),
            ("0 1\n0 1\n", "once each"),
            ("l b_l\n", "no rows"),
        ] {
            let error = Table::parse(text).and_then(Table::split_multipoles).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
