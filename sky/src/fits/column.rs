//! A table's columns, and the decoding of their numbers.

use fitsio_pure::bintable::{BinaryColumnType, binary_type_byte_size, parse_tform_binary};
use fitsio_pure::table::{AsciiColumnFormat, parse_tform_ascii};

use super::header::{Header, damaged};
use crate::Result;
use crate::simd::vectorized;

/// How one number is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Logical,
    U8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Decimal,
    /// Text, bits, complex numbers and arrays of varying length.
    Other,
}

/// One column of a table. An image is a table of one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// `TTYPE`, or nothing.
    pub name: String,
    /// `TUNIT`, as written.
    pub unit: Option<String>,
    /// `TFORM`, as written.
    pub format: String,
    /// Values in one cell.
    pub repeat: usize,
    /// Bytes from the start of a row to the cell.
    pub(super) offset: usize,
    /// Bytes of one value.
    pub(super) size: usize,
    encoding: Encoding,
    scale: f64,
    zero: f64,
    null: Option<f64>,
}

/// The types that values are read as.
pub(super) trait Sample: Copy + Default + Send {
    fn from_f64(value: f64) -> Self;
    fn from_f32(value: f32) -> Self;
}

impl Sample for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }
}

impl Sample for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value.into()
    }
}

impl Column {
    /// The columns of a binary or ASCII table, each checked to lie inside a row.
    pub(super) fn of_table(header: &Header, ascii: bool, row_bytes: usize) -> Result<Vec<Self>> {
        let fields = header.required("TFIELDS")?;
        let (mut columns, mut next) = (Vec::new(), 0usize);
        for number in 1..=fields.min(1000) {
            let key = |stem: &str| format!("{stem}{number}");
            let unreadable = || damaged(format!("{} is absent or unknown", key("TFORM")));
            let format = header.text(&key("TFORM")).ok_or_else(unreadable)?;
            let cell = if ascii { ascii_cell(format) } else { binary_cell(format) };
            let (encoding, size, repeat) = cell.ok_or_else(unreadable)?;
            let offset = if ascii { header.required(&key("TBCOL"))?.wrapping_sub(1) } else { next };
            next = offset.saturating_add(size.saturating_mul(repeat));
            if next > row_bytes {
                return Err(damaged("the columns are wider than NAXIS1"));
            }
            columns.push(Self {
                name: header.text(&key("TTYPE")).unwrap_or_default().into(),
                unit: header.text(&key("TUNIT")).map(String::from),
                format: format.into(),
                repeat,
                offset,
                size,
                encoding,
                scale: header.number(&key("TSCAL")).unwrap_or(1.0),
                zero: header.number(&key("TZERO")).unwrap_or(0.0),
                null: header.number(&key("TNULL")),
            });
        }
        if !ascii && next != row_bytes {
            return Err(damaged("the columns are narrower than NAXIS1"));
        }
        Ok(columns)
    }

    /// An image's values.
    pub(super) fn of_image(header: &Header) -> Result<Self> {
        let formats =
            [(8.0, "B"), (16.0, "I"), (32.0, "J"), (64.0, "K"), (-32.0, "E"), (-64.0, "D")];
        let (format, (encoding, size, repeat)) = formats
            .into_iter()
            .find(|&(bits, _)| header.number("BITPIX") == Some(bits))
            .and_then(|(_, format)| Some((format, binary_cell(format)?)))
            .ok_or_else(|| damaged("BITPIX is absent or unknown"))?;
        Ok(Self {
            name: String::new(),
            unit: header.text("BUNIT").map(String::from),
            format: format.into(),
            repeat,
            offset: 0,
            size,
            encoding,
            scale: header.number("BSCALE").unwrap_or(1.0),
            zero: header.number("BZERO").unwrap_or(0.0),
            null: header.number("BLANK"),
        })
    }

    /// Whether the cells hold real numbers or truth values.
    pub fn is_numeric(&self) -> bool {
        self.encoding != Encoding::Other && self.repeat > 0 && self.size > 0
    }

    /// Decodes values that start every `stride` bytes. Null values become NaN.
    pub(super) fn decode<T: Sample>(&self, bytes: &[u8], stride: usize, out: &mut [T]) {
        if self.encoding == Encoding::F32 && self.scale == 1.0 && self.zero == 0.0 {
            // Fixed strides let the compiler use vector shuffles: vector cells, and WMAP's rows.
            return vectorized(
                pulp::Arch::new(),
                #[inline(always)]
                || match stride {
                    4 => floats(bytes, 4, out),
                    16 => floats(bytes, 16, out),
                    _ => floats(bytes, stride, out),
                },
            );
        }
        let whole = |value: f64| if Some(value) == self.null { f64::NAN } else { value };
        let cells = bytes.chunks(stride);
        match self.encoding {
            Encoding::Logical => self.fill(cells, out, |[byte]| f64::from(byte == b'T')),
            Encoding::U8 => self.fill(cells, out, |[byte]| whole(byte.into())),
            Encoding::I16 => self.fill(cells, out, |be| whole(i16::from_be_bytes(be).into())),
            Encoding::I32 => self.fill(cells, out, |be| whole(i32::from_be_bytes(be).into())),
            Encoding::I64 => self.fill(cells, out, |be| whole(i64::from_be_bytes(be) as f64)),
            Encoding::F32 => self.fill(cells, out, |be| f32::from_be_bytes(be).into()),
            Encoding::F64 => self.fill(cells, out, f64::from_be_bytes),
            Encoding::Decimal | Encoding::Other => {
                for (value, cell) in out.iter_mut().zip(cells) {
                    let text = String::from_utf8_lossy(&cell[..self.size]).replace(['D', 'd'], "E");
                    let number = text.trim().parse().map_or(f64::NAN, whole);
                    *value = T::from_f64(number * self.scale + self.zero);
                }
            }
        }
    }

    fn fill<T: Sample, const SIZE: usize>(
        &self,
        cells: std::slice::Chunks<'_, u8>,
        out: &mut [T],
        number: impl Fn([u8; SIZE]) -> f64,
    ) {
        for (value, cell) in out.iter_mut().zip(cells) {
            let stored = cell.first_chunk().map_or(f64::NAN, |bytes| number(*bytes));
            *value = T::from_f64(stored * self.scale + self.zero);
        }
    }
}

#[inline(always)]
fn floats<T: Sample>(bytes: &[u8], stride: usize, out: &mut [T]) {
    let float = |cell: &[u8]| T::from_f32(f32::from_be_bytes([cell[0], cell[1], cell[2], cell[3]]));
    // The last value may have less than a stride of bytes after it.
    let Some((last, others)) = out.split_last_mut() else { return };
    *last = float(&bytes[others.len() * stride..]);
    for (value, cell) in others.iter_mut().zip(bytes.chunks_exact(stride.max(4))) {
        *value = float(cell);
    }
}

/// The encoding, bytes per value and values per cell of a binary table's format.
fn binary_cell(format: &str) -> Option<(Encoding, usize, usize)> {
    // The parser drops a length in brackets too, but panics if that leaves nothing.
    let format = format.split('(').next()?;
    let (repeat, kind) = parse_tform_binary(&format.to_ascii_uppercase()).ok()?;
    let encoding = match kind {
        BinaryColumnType::Bit => return Some((Encoding::Other, 1, repeat.div_ceil(8))),
        BinaryColumnType::Logical => Encoding::Logical,
        BinaryColumnType::Byte => Encoding::U8,
        BinaryColumnType::Short => Encoding::I16,
        BinaryColumnType::Int => Encoding::I32,
        BinaryColumnType::Long => Encoding::I64,
        BinaryColumnType::Float => Encoding::F32,
        BinaryColumnType::Double => Encoding::F64,
        _ => Encoding::Other,
    };
    Some((encoding, binary_type_byte_size(&kind), repeat))
}

/// The same for an ASCII table's format.
fn ascii_cell(format: &str) -> Option<(Encoding, usize, usize)> {
    let format = parse_tform_ascii(&format.to_ascii_uppercase()).ok()?;
    let text = matches!(format, AsciiColumnFormat::Character(_));
    Some((if text { Encoding::Other } else { Encoding::Decimal }, format.width(), 1))
}
