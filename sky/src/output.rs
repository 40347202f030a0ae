//! Files that appear whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, ErrorKind, Result};

/// The paths of every [`Partial`] of this process.
static PARTIALS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn partials() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    PARTIALS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every unfinished output, and runs `exit` while no other can be begun or put in place.
/// A program calls it when it is told to stop.
pub fn abandon_all(exit: impl FnOnce()) {
    let partials = partials();
    partials.iter().for_each(|path| remove(path));
    exit();
}

fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// A hidden file or folder for unfinished output. Dropping it removes it, as does [`abandon_all`].
#[derive(Debug)]
pub struct Partial(PathBuf);

impl Partial {
    /// Calls `create` with a new name in `folder`.
    pub fn new<T>(folder: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let mut partials = partials();
        let mut builder = tempfile::Builder::new();
        builder.prefix(".skysieve-").suffix(".partial").disable_cleanup(true);
        let (made, path) = builder.make_in(std::path::absolute(folder)?, create)?.into_parts();
        partials.insert(path.to_path_buf());
        Ok((Self(path.to_path_buf()), made))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `rename`, which puts the output in place, to its end even if the program is told to stop.
    pub fn finish<T>(&self, rename: impl FnOnce(&Path) -> T) -> T {
        let _uninterrupted = partials();
        rename(&self.0)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let mut partials = partials();
        remove(&self.0);
        partials.remove(&self.0);
    }
}

/// Gives the file `new` the permissions of `earlier`, which it will replace, if that exists.
pub fn keep_permissions(earlier: &Path, new: &Path) -> io::Result<()> {
    earlier.metadata().map_or(Ok(()), |earlier| fs::set_permissions(new, earlier.permissions()))
}

/// A hidden file beside its destination, which [`AtomicFile::commit`] renames into place.
///
/// Dropping it removes it, and whatever was at the destination stays as it was.
#[derive(Debug)]
pub struct AtomicFile {
    file: File,
    partial: Partial,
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
            let problem = "is not a regular file; name a file to write";
            return Err(ErrorKind::Overwrite.file(&path, problem));
        }
        let failed = |cause| Error::write(&path, cause);
        let (partial, file) =
            Partial::new(folder_of(&path), |partial| File::create_new(partial)).map_err(failed)?;
        keep_permissions(&path, partial.path()).map_err(failed)?;
        Ok(Self { file, partial, path })
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The destination.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> Result<()> {
        let renamed = self.partial.finish(|partial| fs::rename(partial, &self.path));
        renamed.map_err(|cause| Error::write(&self.path, cause))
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
        assert_eq!(fs::read(&path).unwrap(), b"earlier");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
