//! A file's bytes, readable at any offset from any thread.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use crate::{Error, Result};

/// The most that a gzip file or a pipe may hold: nine columns at nside 8192 take 27 GiB.
pub const MAX_UNPACKED_BYTES: u64 = 32 << 30;

/// Bytes after the last HDU that are unpacked in order to reach the checksum.
const MAX_TRAILING_BYTES: u64 = 1 << 20;

/// A plain file is read in place. Gzip files and pipes are copied to an unnamed temporary file,
/// which keeps memory flat, and only as far as headers already checked ask for.
pub(super) struct Source {
    path: PathBuf,
    file: File,
    len: u64,
    unread: Option<Box<dyn Read + Send + Sync>>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::read(path, cause);
        let file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let mut magic = Vec::new();
        (&file).take(2).read_to_end(&mut magic).map_err(failed)?;
        let gzip = magic == [0x1f, 0x8b];
        if metadata.is_file() && !gzip {
            return Ok(Self { path: path.into(), file, len: metadata.len(), unread: None });
        }
        let stream = io::Cursor::new(magic).chain(file);
        let unread: Box<dyn Read + Send + Sync> =
            if gzip { Box::new(MultiGzDecoder::new(stream)) } else { Box::new(stream) };
        let file = tempfile::tempfile().map_err(|e| Error::write(&std::env::temp_dir(), e))?;
        Ok(Self { path: path.into(), file, len: 0, unread: Some(unread) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether reaching further means unpacking.
    pub fn is_packed(&self) -> bool {
        self.unread.is_some()
    }

    /// The bytes known so far.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the file has at least `end` bytes, which can then be read.
    pub fn reaches(&mut self, end: u64) -> Result<bool> {
        if let Some(unread) = self.unread.as_mut().filter(|_| end > self.len) {
            if end > MAX_UNPACKED_BYTES {
                let limit = MAX_UNPACKED_BYTES >> 30;
                let problem = format!("would unpack to more than {limit} GiB; unpack it first");
                return Err(Error::file(&self.path, problem));
            }
            let mut wanted = io::BufReader::with_capacity(1 << 18, unread.take(end - self.len));
            let copied = io::copy(&mut wanted, &mut self.file);
            self.len += copied.map_err(|cause| match cause.kind() {
                io::ErrorKind::StorageFull => Error::write(&std::env::temp_dir(), cause),
                _ => Error::file(
                    &self.path,
                    format!("is truncated or damaged ({cause}); copy it again"),
                ),
            })?;
        }
        Ok(end <= self.len)
    }

    /// Reads on to the end of a gzip file, where its checksum is.
    pub fn finish(&mut self) -> Result<()> {
        self.reaches(self.len + MAX_TRAILING_BYTES)?;
        self.unread = None;
        Ok(())
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        read_exact_at(&self.file, bytes, offset).map_err(|cause| Error::read(&self.path, cause))
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

/// Seeks and reads as one step, and leaves the position at the end, where unpacking goes on.
#[cfg(not(unix))]
fn read_exact_at(mut file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    use std::io::{Seek, SeekFrom};
    static SEEKING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = SEEKING.lock();
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)?;
    file.seek(SeekFrom::End(0)).map(drop)
}
