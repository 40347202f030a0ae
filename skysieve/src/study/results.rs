//! A finished study, and its files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::{Provenance, Report};
use crate::Result;
use crate::output::{self, StagedFolder};
use crate::table::Table;

pub(super) const REPORT: &str = "report.html";
pub(super) const RESULTS: &str = "results.json";

/// What `results.json` holds.
#[derive(Clone, Debug, Serialize)]
pub struct Results {
    /// What the results came from.
    #[serde(flatten)]
    pub provenance: Provenance,
    /// The main results in words, after any check that failed.
    pub findings: Vec<String>,
    /// Settings that were used, and single numbers.
    pub values: BTreeMap<String, Value>,
    /// Each CSV file, by its name without the ending.
    pub tables: BTreeMap<String, Table>,
    /// The names of the files written.
    pub files: Vec<PathBuf>,
    /// Where they are.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Results {
    pub(super) fn write(
        report: Report,
        provenance: &Provenance,
        staged: StagedFolder,
        folder: &Path,
    ) -> Result<Self> {
        output::write(&staged.path(REPORT), report.html(provenance)?)?;
        let Report { failures, findings, values, tables, images, .. } = report;
        let findings = [failures, findings].concat();
        for (name, bytes) in images {
            output::write(&staged.path(name), bytes)?;
        }
        for (name, table) in &tables {
            table.write_csv(&staged.path(format!("{name}.csv")))?;
        }
        let written = staged.commit()?;
        let names = written.iter().filter_map(|path| path.strip_prefix(folder).ok());
        let files = names.chain([Path::new(RESULTS)]).map(Path::to_owned).collect();
        let (provenance, folder) = (provenance.clone(), folder.to_owned());
        let results = Self { provenance, findings, values, tables, files, folder };
        output::write_with(&results.folder.join(RESULTS), |out| {
            Ok(serde_json::to_writer_pretty(out, &results)?)
        })?;
        Ok(results)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Provenance { study, method, data, simulations, .. } = self.provenance;
        writeln!(f, "{study} study of {data} maps: {method} method, {simulations} simulations")?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "- {finding}"))?;
        writeln!(f, "open {}", self.folder.join(REPORT).display())
    }
}
