//! Files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// A hidden file beside its destination, which [`AtomicFile::commit`] renames into place.
///
/// Dropping it removes it, and whatever was at the destination stays as it was.
#[derive(Debug)]
pub struct AtomicFile {
    partial: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a file that will become `path`, or the file that `path` links to.
    pub fn create(path: &Path) -> Result<Self> {
        let path = if path.is_symlink() {
            path.canonicalize().map_err(|cause| Error::write(path, cause))?
        } else {
            path.to_owned()
        };
        if path.exists() && !path.is_file() {
            return Err(Error::file(&path, "is not a regular file; name a file to write"));
        }
        // Opened as any new file is, since temporary files are otherwise private to their owner.
        let partial = tempfile::Builder::new()
            .prefix(".skysieve-")
            .suffix(".partial")
            .make_in(folder_of(&path), |partial| File::create_new(partial))
            .map_err(|cause| Error::write(&path, cause))?;
        if let Ok(earlier) = path.metadata() {
            let kept = partial.as_file().set_permissions(earlier.permissions());
            kept.map_err(|cause| Error::write(&path, cause))?;
        }
        Ok(Self { partial, path })
    }

    /// The open file.
    pub fn file(&self) -> &File {
        self.partial.as_file()
    }

    /// The destination.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> Result<()> {
        let Self { partial, path } = self;
        partial.persist(&path).map(drop).map_err(|failed| Error::write(&path, failed.error))
    }
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes `bytes` to `path` atomically.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| out.write_all(bytes.as_ref()))
}

/// Writes to `path` atomically whatever `fill` sends to a buffered writer.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let output = AtomicFile::create(path)?;
    let mut writer = BufWriter::with_capacity(1 << 16, output.file());
    fill(&mut writer).and_then(|()| writer.flush()).map_err(|cause| Error::write(path, cause))?;
    drop(writer);
    output.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("map.fits");
        write(&path, "earlier").unwrap();
        let full = |out: &mut dyn Write| {
            out.write_all(&[0; 1 << 17]).and(Err(io::ErrorKind::StorageFull.into()))
        };
        assert!(write_with(&path, full).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), b"earlier");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
