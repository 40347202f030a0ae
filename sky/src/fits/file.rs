//! The HDUs of a file, and the numbers in them.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::column::{Column, Sample};
use super::header::{BLOCK, Header, damaged};
use super::source::Source;
use crate::{Error, Result};

/// The longest header accepted, in blocks of 36 cards.
const MAX_HEADER_BLOCKS: usize = 1000;
/// The most HDUs accepted in one file.
const MAX_HDUS: usize = 1000;
/// Bytes read at once: few enough to stay in a core's cache until they are decoded.
const READ_BYTES: usize = 1 << 17;

/// An open FITS file, plain or gzip. Its headers are in memory; its data is read on demand.
#[derive(Clone, Debug)]
pub struct Fits {
    /// The header and data units, the primary one first. There is at least one.
    pub hdus: Vec<Hdu>,
}

/// A header with its table or image.
#[derive(Clone)]
pub struct Hdu {
    /// The keywords.
    pub header: Header,
    layout: Layout,
    source: Arc<Source>,
}

/// Where an HDU's data lies; all of it is inside the file.
#[derive(Clone, Debug)]
struct Layout {
    start: u64,
    end: u64,
    rows: usize,
    row_bytes: usize,
    columns: Vec<Column>,
    /// An image's axes, slowest first; none for a table.
    shape: Option<Vec<usize>>,
}

impl Fits {
    /// Reads and checks all headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_checked(path.as_ref(), |_, _| Ok(()))
    }

    /// Shows `check` each header of a gzip file or a pipe, with the length of its longest numeric
    /// column, before any of its data is unpacked.
    pub(super) fn open_checked(
        path: &Path,
        check: impl FnMut(&Header, usize) -> Result<()>,
    ) -> Result<Self> {
        let mut source = Source::open(path)?;
        let units = scan(&mut source, check).map_err(|error| error.in_file(path))?;
        source.finish()?;
        let source = Arc::new(source);
        let hdu = |(header, layout)| Hdu { header, layout, source: source.clone() };
        Ok(Self { hdus: units.into_iter().map(hdu).collect() })
    }
}

fn scan(
    source: &mut Source,
    mut check: impl FnMut(&Header, usize) -> Result<()>,
) -> Result<Vec<(Header, Layout)>> {
    if !starts_with(source, 0, b"SIMPLE  ")? {
        let cause = if source.len() == 0 { "is empty" } else { "is not a FITS file" };
        return Err(Error::invalid(format!("{cause}; give a FITS file, plain or gzip")));
    }
    let (mut units, mut offset) = (Vec::new(), 0);
    while offset == 0 || starts_with(source, offset, b"XTENSION")? {
        if units.len() == MAX_HDUS {
            return Err(Error::invalid(format!("has more than {MAX_HDUS} HDUs; split it")));
        }
        let blocks = header_blocks(source, offset)?;
        let start = offset + blocks.len() as u64;
        let header = Header::parse(blocks)?;
        let layout = Layout::new(&header, start)?;
        if source.is_packed() {
            let cells = layout.columns.iter().filter(|column| column.is_numeric());
            let repeat = cells.map(|column| column.repeat).max().unwrap_or(0);
            check(&header, layout.rows.saturating_mul(repeat))?;
        }
        if !source.reaches(layout.end)? {
            return Err(truncated(source, layout.end));
        }
        offset = layout.end.next_multiple_of(BLOCK as u64);
        units.push((header, layout));
    }
    Ok(units)
}

fn starts_with(source: &mut Source, offset: u64, keyword: &[u8; 8]) -> Result<bool> {
    let mut found = [0; 8];
    if source.reaches(offset + 8)? {
        source.read_at(offset, &mut found)?;
    }
    Ok(found == *keyword)
}

fn header_blocks(source: &mut Source, start: u64) -> Result<Vec<u8>> {
    let mut blocks = Vec::new();
    for _ in 0..MAX_HEADER_BLOCKS {
        let (offset, mut block) = (start + blocks.len() as u64, [0; BLOCK]);
        if !source.reaches(offset + BLOCK as u64)? {
            return Err(truncated(source, offset + BLOCK as u64));
        }
        source.read_at(offset, &mut block)?;
        blocks.extend(block);
        if block.chunks(80).any(|card| card.starts_with(b"END     ")) {
            return Ok(blocks);
        }
    }
    Err(damaged("it has no END"))
}

fn truncated(source: &Source, promised: u64) -> Error {
    Error::invalid(format!(
        "is truncated: it holds {} bytes where its header promises {promised}; copy it again",
        source.len()
    ))
}

impl Layout {
    fn new(header: &Header, start: u64) -> Result<Self> {
        let axes = (1..=header.required("NAXIS")?.min(1000))
            .map(|axis| header.required(&format!("NAXIS{axis}")))
            .collect::<Result<Vec<_>>>()?;
        let (rows, row_bytes, columns, shape) = match (header.text("XTENSION"), &axes[..]) {
            (Some(kind @ ("BINTABLE" | "A3DTABLE" | "TABLE")), &[row_bytes, rows]) => {
                (rows, row_bytes, Column::of_table(header, kind == "TABLE", row_bytes)?, None)
            }
            (Some("BINTABLE" | "A3DTABLE" | "TABLE"), _) => {
                return Err(damaged("a table's NAXIS must be 2"));
            }
            _ => {
                let column = Column::of_image(header)?;
                let values = axes.iter().copied().reduce(usize::saturating_mul).unwrap_or(0);
                (values, column.size, vec![column], Some(axes.into_iter().rev().collect()))
            }
        };
        let heap = header.count("PCOUNT").unwrap_or(0) as u64;
        let end = (rows as u64).saturating_mul(row_bytes as u64).saturating_add(heap);
        Ok(Self { start, end: end.saturating_add(start), rows, row_bytes, columns, shape })
    }
}

impl Hdu {
    /// The file that this came from.
    pub fn path(&self) -> &Path {
        self.source.path()
    }

    /// A table's columns, or an image's single one.
    pub fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// A table's rows, or an image's values.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// An image's axes with the slowest first, as NumPy gives them; none for a table.
    pub fn shape(&self) -> Option<&[usize]> {
        self.layout.shape.as_deref()
    }

    /// All values of the column with this name, in any letter case, cell after cell.
    pub fn column(&self, name: &str) -> Result<Vec<f64>> {
        self.values(self.find(name)?)
    }

    /// All values of column number `index`, counted from 0.
    pub fn column_at(&self, index: usize) -> Result<Vec<f64>> {
        let absent = || Error::file(self.path(), format!("has no column number {}", index + 1));
        self.values(self.columns().get(index).ok_or_else(absent)?)
    }

    /// An image's values, with the last axis of [`Hdu::shape`] fastest.
    pub fn image(&self) -> Result<Vec<f64>> {
        self.shape().ok_or_else(|| Error::file(self.path(), "holds a table, not an image"))?;
        self.column_at(0)
    }

    pub(super) fn find(&self, name: &str) -> Result<&Column> {
        let found = self.columns().iter().find(|column| column.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            Error::file(self.path(), format!("has no column {name}; it has {}", self.names()))
        })
    }

    /// The columns' names, for a message.
    pub(super) fn names(&self) -> String {
        self.columns().iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn values<T: Sample>(&self, column: &Column) -> Result<Vec<T>> {
        if !column.is_numeric() {
            let problem = format!("column {} does not hold numbers", column.name);
            return Err(Error::file(self.path(), problem));
        }
        let mut values = vec![T::default(); self.rows() * column.repeat];
        self.read(&[column], 0, &mut [&mut values])?;
        Ok(values)
    }

    /// Fills each of `out` from its column, from value number `first` on. The columns are numeric
    /// and have the same `repeat`, and the outputs the same length, inside the table.
    pub(super) fn read<T: Sample>(
        &self,
        columns: &[&Column],
        first: usize,
        out: &mut [&mut [T]],
    ) -> Result<()> {
        thread_local!(static BYTES: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]));
        BYTES.with_borrow_mut(|bytes| {
            // A few values are read faster from their cells than with the whole of a wide row.
            let (repeat, len) =
                (columns.first().map_or(0, |c| c.repeat), out.first().map_or(0, |o| o.len()));
            if self.layout.row_bytes <= bytes.len() && repeat < 8 * len {
                return self.read_rows(columns, first, out, bytes);
            }
            let mut pairs = columns.iter().zip(out);
            pairs.try_for_each(|(column, out)| self.read_cells(column, first, out, bytes))
        })
    }

    /// Reads many whole rows at once.
    fn read_rows<T: Sample>(
        &self,
        columns: &[&Column],
        first: usize,
        out: &mut [&mut [T]],
        bytes: &mut [u8],
    ) -> Result<()> {
        let (Some(column), Some(len)) = (columns.first(), out.first().map(|out| out.len())) else {
            return Ok(());
        };
        let (repeat, row_bytes, mut done) = (column.repeat, self.layout.row_bytes, 0);
        while done < len {
            let (row, skip) = ((first + done) / repeat, (first + done) % repeat);
            let rows = (skip + len - done).div_ceil(repeat).min(bytes.len() / row_bytes);
            let (bytes, count) =
                (&mut bytes[..rows * row_bytes], (rows * repeat - skip).min(len - done));
            self.source.read_at(self.layout.start + row as u64 * row_bytes as u64, bytes)?;
            for (column, out) in columns.iter().zip(&mut *out) {
                let out = &mut out[done..done + count];
                if repeat == 1 {
                    column.decode(&bytes[column.offset..], row_bytes, out);
                    continue;
                }
                let (head, rest) = out.split_at_mut(count.min(repeat - skip));
                column.decode(&bytes[column.offset + skip * column.size..], column.size, head);
                for (cell, row) in rest.chunks_mut(repeat).zip(bytes.chunks(row_bytes).skip(1)) {
                    column.decode(&row[column.offset..], column.size, cell);
                }
            }
            done += count;
        }
        Ok(())
    }

    /// Reads parts of cells, for rows too wide to read whole.
    fn read_cells<T: Sample>(
        &self,
        column: &Column,
        mut first: usize,
        mut out: &mut [T],
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        bytes.resize(bytes.len().max(column.size), 0);
        while !out.is_empty() {
            let (row, skip) = (first / column.repeat, first % column.repeat);
            let count = out.len().min(column.repeat - skip).min(bytes.len() / column.size);
            let inside = row * self.layout.row_bytes + column.offset + skip * column.size;
            let bytes = &mut bytes[..count * column.size];
            self.source.read_at(self.layout.start + inside as u64, bytes)?;
            let (part, rest) = out.split_at_mut(count);
            column.decode(bytes, column.size, part);
            (first, out) = (first + count, rest);
        }
        Ok(())
    }
}

impl fmt::Debug for Hdu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hdu").field("path", &self.path()).field("layout", &self.layout).finish()
    }
}
