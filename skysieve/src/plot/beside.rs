//! The plot that a command writes beside its table, under a name that the user did not choose.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use png::text_metadata::{EncodableTextChunk, ITXtChunk};

use super::Figure;
use crate::{Error, ErrorKind, Result, output};

/// The PNG keyword under which a plot names its command and its table.
const SOURCE: &str = "Source";
/// A PNG file's signature and header chunk, which other chunks must follow.
const HEADER_BYTES: usize = 33;

/// A place for a table's plot. It is free, or holds the plot that the same command drew for a table
/// of the same name.
#[derive(Debug)]
pub struct PlotBeside {
    path: PathBuf,
    source: String,
}

impl PlotBeside {
    /// [`Figure::path_beside`], or the table's whole name and `.png` if another file has that.
    pub fn reserve(command: &str, table: &Path) -> Result<Self> {
        let name = table.file_name().unwrap_or_default().to_string_lossy();
        let source = format!("skysieve {command} -o {name}");
        let paths = [Figure::path_beside(table), table.with_added_extension("png")];
        let is_ours = |path: &&PathBuf| !path.exists() || source_of(path).as_ref() == Some(&source);
        let path = paths.iter().find(is_ours).cloned().ok_or_else(|| {
            let problem = format!(
                "would be replaced by the plot, but `{command}` did not draw it; move it, or choose \
                 another name for the table"
            );
            ErrorKind::Overwrite.file(&paths[1], problem)
        })?;
        output::check(&path, [table])?;
        Ok(Self { path, source })
    }

    /// Writes the plot, atomically, and returns its path.
    pub fn write(self, figure: &Figure) -> Result<PathBuf> {
        let (png, mut chunk) = (figure.png()?, Vec::new());
        let encoded = ITXtChunk::new(SOURCE, self.source).encode(&mut chunk);
        encoded.map_err(|cause| Error::write(&self.path, cause.into()))?;
        output::write(&self.path, [&png[..HEADER_BYTES], &chunk, &png[HEADER_BYTES..]].concat())?;
        Ok(self.path)
    }
}

fn source_of(path: &Path) -> Option<String> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    let reader = png::Decoder::new(BufReader::new(file)).read_info().ok()?;
    reader.info().utf8_text.iter().find(|chunk| chunk.keyword == SOURCE)?.get_text().ok()
}
