//! A study's findings, and the one self-contained page that shows them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{Environment, context};
use serde::Serialize;
use serde_json::Value;

use super::Provenance;
use crate::picture::{Picture, png};
use crate::plot::{Figure, Plot};
use crate::table::{Cell, Table};
use crate::{Error, Result};

/// A table longer than this starts folded.
const OPEN_ROWS: usize = 16;

/// Filled from top to bottom. All text is escaped.
#[derive(Clone, Debug, Default)]
pub(super) struct Report {
    title: String,
    blocks: Vec<Block>,
    /// The checks that failed, which lead the findings.
    pub failures: Vec<String>,
    pub findings: Vec<String>,
    pub values: BTreeMap<String, Value>,
    pub tables: BTreeMap<String, Table>,
    /// Each figure's file, by its name.
    pub images: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Block {
    Heading { text: String },
    Text { text: String },
    Image { caption: String, name: String, media: &'static str, base64: String },
    Table { caption: String, name: String, names: Vec<String>, rows: Vec<Vec<String>>, open: bool },
}

/// One row of a table, whose cells go by the names of their columns.
#[derive(Clone, Debug, Default)]
pub(super) struct Row(Vec<(String, Cell)>);

impl Row {
    pub fn new(name: &str, cell: impl Into<Cell>) -> Self {
        Self::default().with(name, cell)
    }

    pub fn with(mut self, name: impl ToString, cell: impl Into<Cell>) -> Self {
        self.0.push((name.to_string(), cell.into()));
        self
    }

    pub fn with_all(
        self,
        cells: impl IntoIterator<Item = (impl ToString, impl Into<Cell>)>,
    ) -> Self {
        cells.into_iter().fold(self, |row, (name, cell)| row.with(name, cell))
    }

    /// The table of these rows. It has every column that any of them has, blank in the others.
    pub fn table(rows: impl IntoIterator<Item = Self>) -> Table {
        let (rows, mut names): (Vec<_>, Vec<&String>) = (rows.into_iter().collect(), Vec::new());
        for (name, _) in rows.iter().flat_map(|row: &Self| &row.0) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let mut table = Table::new(names.iter().copied());
        for Self(cells) in &rows {
            let cells: BTreeMap<_, _> = cells.iter().map(|(name, cell)| (name, cell)).collect();
            table.push(names.iter().map(|name| cells.get(name).copied().cloned()));
        }
        table
    }
}

impl Report {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    /// A sentence for the top of the page, which the command also prints.
    pub fn finding(&mut self, text: impl Into<String>) {
        self.findings.push(text.into());
    }

    /// The same for a check that failed. It comes before all other findings.
    pub fn failure(&mut self, text: impl std::fmt::Display) {
        self.failures.push(format!("Failed check: {text}"));
    }

    /// An entry of `values` in `results.json`.
    pub fn value(&mut self, name: &str, value: impl Into<Value>) {
        self.values.insert(name.into(), value.into());
    }

    pub fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading { text: text.into() });
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text { text: text.into() });
    }

    /// Plots in two columns, for the page and for the file `name` with `.svg` added.
    pub fn figure(&mut self, name: &str, caption: &str, panels: impl IntoIterator<Item = Plot>) {
        self.image(format!("{name}.svg"), caption, "svg+xml", Figure::new(panels, 2).svg().into());
    }

    /// Maps in rows, for the page and for the file `name` with `.png` added.
    pub fn pictures(
        &mut self,
        name: &str,
        caption: &str,
        maps: &[Picture],
        columns: usize,
    ) -> Result<()> {
        self.image(format!("{name}.png"), caption, "png", png(maps, columns)?);
        Ok(())
    }

    fn image(&mut self, name: String, caption: &str, media: &'static str, bytes: Vec<u8>) {
        let base64 = BASE64_STANDARD.encode(&bytes);
        self.blocks.push(Block::Image {
            caption: caption.into(),
            name: name.clone(),
            media,
            base64,
        });
        self.images.insert(name, bytes);
    }

    /// A table for the page, for `results.json`, and for the file `name` with `.csv` added.
    pub fn table(&mut self, name: &str, caption: impl Into<String>, table: Table) {
        let rows = table.rows().iter().map(|row| row.iter().map(shown).collect());
        self.blocks.push(Block::Table {
            caption: caption.into(),
            name: name.into(),
            names: table.names().to_vec(),
            open: rows.len() <= OPEN_ROWS,
            rows: rows.collect(),
        });
        self.tables.insert(name.into(), table);
    }

    pub fn html(&self, provenance: &Provenance) -> Result<String> {
        let Self { title, blocks, failures, findings, .. } = self;
        // The name's ending turns escaping on.
        let page = Environment::new().render_named_str(
            "report.html",
            include_str!("report.html"),
            context! { title, blocks, failures, findings, provenance },
        );
        page.map_err(|cause| Error::invalid(format!("the report cannot be made: {cause}")))
    }
}

/// A cell with four significant digits.
fn shown(cell: &Cell) -> String {
    match *cell {
        Cell::Text(ref text) => text.clone(),
        Cell::Number(number) if number.is_nan() => String::new(),
        Cell::Number(number) if number.fract() == 0.0 && number.abs() < 1e7 => number.to_string(),
        Cell::Number(number) if (1e-3..1e5).contains(&number.abs()) => {
            format!("{number:.*}", (3.0 - number.abs().log10().floor()).max(0.0) as usize)
        }
        Cell::Number(number) => format!("{number:.2e}"),
    }
}
