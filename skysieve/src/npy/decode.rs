//! The bytes of a `.npy` file as an array.

use half::f16;
use ndarray::{ArrayD, ShapeBuilder};
use ndarray_npy::npy::header::Header;

/// NumPy itself refuses longer headers.
pub(super) const MAX_HEADER_BYTES: usize = 10_000;

/// An array in C order.
#[derive(Clone, Debug, PartialEq)]
pub enum Samples {
    /// From any type of real number but int16.
    Floats(ArrayD<f32>),
    /// A detector's int16 counts, which a stream takes as they are.
    Counts(ArrayD<i16>),
}

impl Samples {
    /// The same values as float32.
    pub fn into_floats(self) -> ArrayD<f32> {
        match self {
            Self::Floats(floats) => floats,
            Self::Counts(counts) => counts.mapv(f32::from),
        }
    }
}

/// The array in a file, or why there is none.
pub(super) fn decode(file: &[u8]) -> Result<Samples, String> {
    check_header(file)?;
    let mut data = file;
    let header = Header::from_reader(&mut data).map_err(|cause| cause.to_string())?;
    array(&header, data)
}

/// The array whose items, as `header` describes them, are `data`.
pub(super) fn array(header: &Header, data: &[u8]) -> Result<Samples, String> {
    let descr = header.type_descriptor.as_string().map_or("", String::as_str);
    let unknown = || format!("it holds values of type '{descr}', which are not real numbers");
    let (order, kind) = descr.split_at_checked(1).ok_or_else(unknown)?;
    let body = Body { header, data, big_endian: order == ">" };
    let floats = match kind {
        "i2" => return body.array(i16::from_le_bytes).map(Samples::Counts),
        "f2" => body.array(|bytes| f16::from_le_bytes(bytes).into()),
        "f4" => body.array(f32::from_le_bytes),
        "f8" => body.array(|bytes| f64::from_le_bytes(bytes) as f32),
        "i1" => body.array(|bytes| i8::from_le_bytes(bytes).into()),
        "i4" => body.array(|bytes| i32::from_le_bytes(bytes) as f32),
        "i8" => body.array(|bytes| i64::from_le_bytes(bytes) as f32),
        "b1" | "u1" => body.array(|[byte]: [u8; 1]| byte.into()),
        "u2" => body.array(|bytes| u16::from_le_bytes(bytes).into()),
        "u4" => body.array(|bytes| u32::from_le_bytes(bytes) as f32),
        "u8" => body.array(|bytes| u64::from_le_bytes(bytes) as f32),
        _ => Err(unknown()),
    };
    floats.map(Samples::Floats)
}

/// The header's parser allocates the length that it is told, and its time doubles with each nested
/// bracket. A plain array's header has two: the dictionary's and the shape's.
pub(super) fn check_header(file: &[u8]) -> Result<(), &'static str> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ if file.starts_with(b"PK") => return Err("it is an archive of arrays, from numpy.savez"),
        _ => return Err("it does not start as one"),
    };
    let text = rest.get(..length as usize).filter(|text| text.len() <= MAX_HEADER_BYTES);
    let text = text.ok_or("its header is cut short, or too long")?;
    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return Err("it holds records or nested values, not plain numbers");
    }
    Ok(())
}

struct Body<'a> {
    header: &'a Header,
    data: &'a [u8],
    big_endian: bool,
}

impl Body<'_> {
    /// `value` decodes `N` little-endian bytes.
    fn array<T: Clone, const N: usize>(
        &self,
        value: impl Fn([u8; N]) -> T,
    ) -> Result<ArrayD<T>, String> {
        let (items, _) = self.data.as_chunks::<N>();
        let values = items.iter().map(|&(mut bytes)| {
            if self.big_endian {
                bytes.reverse();
            }
            value(bytes)
        });
        let Header { shape, layout, .. } = self.header;
        let array =
            ArrayD::from_shape_vec(shape.clone().set_f(layout.is_fortran()), values.collect());
        let array = array.map_err(|_| {
            format!("its header promises {shape:?}, but it holds {} values", items.len())
        })?;
        Ok(if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() })
    }
}
