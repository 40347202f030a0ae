//! Parts of `.npy` files that are too long to hold in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use engine::Digest;
use ndarray::{Array0, ArrayViewD};
use ndarray_npy::WriteNpyExt;
use ndarray_npy::npy::header::Header;

use super::decode::{self, MAX_HEADER_BYTES, Samples};
use crate::output::AtomicFile;
use crate::{Error, Result};

/// Some of the first axis and some of one other, with all of the rest.
#[derive(Clone, Debug)]
pub(crate) struct Slab {
    pub batch: Range<usize>,
    pub axis: usize,
    pub along: Range<usize>,
}

impl Slab {
    fn shape(&self, whole: &[usize]) -> Vec<usize> {
        let mut shape = whole.to_vec();
        (shape[0], shape[self.axis]) = (self.batch.len(), self.along.len());
        shape
    }

    /// Its unbroken stretches of items in a file, in order. In Fortran order it must take the whole
    /// batch.
    fn stretches(&self, header: &Header) -> impl Iterator<Item = Range<usize>> {
        let (shape, length) = (&header.shape, header.shape[self.axis]);
        let before: usize = shape[1..self.axis].iter().product();
        let after: usize = shape[self.axis + 1..].iter().product();
        let (mut outer, inner) = match header.layout.is_fortran() {
            true => (0..after, shape[0] * before),
            false => (self.batch.start * before..self.batch.end * before, after),
        };
        let mut items = self.along.start * inner..self.along.end * inner;
        if self.along.len() == length {
            (items.end, outer.end) = (outer.len() * items.end, outer.end.min(outer.start + 1));
        }
        outer.map(move |n| n * length * inner + items.start..n * length * inner + items.end)
    }
}

/// An array that is read a slab at a time.
pub(crate) struct SlabReader {
    file: File,
    path: PathBuf,
    header: Header,
    /// Where the items start, and the size of each, in bytes.
    start: u64,
    item: usize,
}

impl SlabReader {
    /// `None` unless this is a regular file with a whole array of real numbers, at least one. Reading it whole
    /// then works, or says what is wrong.
    pub fn open(path: &Path) -> Option<Self> {
        let length = path.metadata().ok().filter(|facts| facts.is_file())?.len();
        let (file, mut first) = (File::open(path).ok()?, Vec::new());
        (&file).take(2 * MAX_HEADER_BYTES as u64).read_to_end(&mut first).ok()?;
        decode::check_header(&first).ok()?;
        let mut rest = &first[..];
        let header = Header::from_reader(&mut rest).ok()?;
        let item = header.type_descriptor.as_string()?.get(2..)?.parse().ok()?;
        let start = (first.len() - rest.len()) as u64;
        let bytes =
            header.shape.iter().try_fold(item, |size: usize, &axis| size.checked_mul(axis))?;
        decode::array(&Header { shape: vec![0], ..header.clone() }, &[]).ok()?;
        (bytes > 0 && length - start == bytes as u64).then(|| Self {
            file,
            path: path.into(),
            header,
            start,
            item,
        })
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// Whether the first axis varies fastest, so that a slab must take all of it.
    pub fn interleaves_batch(&self) -> bool {
        self.header.layout.is_fortran()
    }

    pub fn read(&mut self, slab: &Slab) -> Result<Samples> {
        let shape = slab.shape(self.shape());
        let mut bytes = vec![0; shape.iter().product::<usize>() * self.item];
        let mut rest = &mut bytes[..];
        for items in slab.stretches(&self.header) {
            let stretch;
            (stretch, rest) = rest.split_at_mut(items.len() * self.item);
            (self.file.seek(SeekFrom::Start(self.start + (items.start * self.item) as u64)))
                .and_then(|_| self.file.read_exact(stretch))
                .map_err(|cause| Error::read(&self.path, cause))?;
        }
        let header = Header { shape, ..self.header.clone() };
        decode::array(&header, &bytes).map_err(|problem| Error::file(&self.path, problem))
    }
}

/// A float32 array that is written a slab at a time, and appears only when it is committed.
pub(crate) struct SlabWriter {
    file: AtomicFile,
    header: Header,
    /// Where the items start, in bytes.
    start: u64,
}

impl SlabWriter {
    pub fn create(path: &Path, shape: &[usize]) -> Result<Self> {
        let file = AtomicFile::create(path)?;
        let start = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            // The header of this machine's float32, with another shape.
            let mut bytes = Vec::new();
            Array0::<f32>::zeros(()).write_npy(&mut bytes)?;
            let header = Header { shape: shape.to_vec(), ..Header::from_reader(&mut &bytes[..])? };
            header.write(file.file())?;
            Ok((header, file.file().stream_position()?))
        };
        let (header, start) =
            start().map_err(|cause| Error::write(path, io::Error::other(cause)))?;
        Ok(Self { file, header, start })
    }

    /// `values` has the slab's shape.
    pub fn write(&mut self, slab: &Slab, values: ArrayViewD<f32>) -> Result<()> {
        let (values, mut file) = (values.as_standard_layout(), self.file.file());
        let mut rest = values.as_slice().unwrap_or_default();
        for items in slab.stretches(&self.header) {
            let stretch;
            (stretch, rest) = rest.split_at(items.len());
            file.seek(SeekFrom::Start(self.start + (items.start * size_of::<f32>()) as u64))
                .and_then(|_| file.write_all(bytemuck::cast_slice(stretch)))
                .map_err(|cause| Error::write(self.file.path(), cause))?;
        }
        Ok(())
    }

    /// Puts the file in place, and returns the digest of its values.
    pub fn commit(self) -> Result<u64> {
        let (mut file, mut digest, mut block) =
            (self.file.file(), Digest::default(), vec![0.0; 1 << 16]);
        let failed = |cause| Error::write(self.file.path(), cause);
        file.seek(SeekFrom::Start(self.start)).map_err(failed)?;
        let mut left: usize = self.header.shape.iter().product();
        while left > 0 {
            block.truncate(left);
            file.read_exact(bytemuck::cast_slice_mut(&mut block)).map_err(failed)?;
            digest.update(&block);
            left -= block.len();
        }
        self.file.commit()?;
        Ok(digest.value())
    }
}
