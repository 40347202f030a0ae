//! A study's findings, and the one self-contained page that shows them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{Environment, context};
use serde::Serialize;
use serde_json::Value;

use super::Provenance;
use crate::plot::Figure;
use crate::table::{Cell, Table};
use crate::{Error, Result};

/// A table longer than this starts folded.
const OPEN_ROWS: usize = 16;

/// Filled from top to bottom. All text is escaped.
#[derive(Clone, Debug, Default)]
pub(super) struct Report {
    title: String,
    blocks: Vec<Block>,
    pub findings: Vec<String>,
    pub values: BTreeMap<String, Value>,
    pub tables: BTreeMap<String, Table>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Block {
    Heading { text: String },
    Text { text: String },
    Image { caption: String, media: &'static str, base64: String },
    Table { caption: String, name: String, names: Vec<String>, rows: Vec<Vec<String>>, open: bool },
}

impl Report {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    /// A sentence for the top of the page, which the command also prints.
    pub fn finding(&mut self, text: impl Into<String>) {
        self.findings.push(text.into());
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

    pub fn figure(&mut self, caption: impl Into<String>, figure: &Figure) {
        let base64 = BASE64_STANDARD.encode(figure.svg());
        self.blocks.push(Block::Image { caption: caption.into(), media: "svg+xml", base64 });
    }

    pub fn picture(&mut self, caption: impl Into<String>, png: &[u8]) {
        let base64 = BASE64_STANDARD.encode(png);
        self.blocks.push(Block::Image { caption: caption.into(), media: "png", base64 });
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

    /// Shows the table that was just added, however long it is.
    pub fn unfold(&mut self) {
        if let Some(Block::Table { open, .. }) = self.blocks.last_mut() {
            *open = true;
        }
    }

    pub fn html(&self, provenance: &Provenance) -> Result<String> {
        let Self { title, blocks, findings, .. } = self;
        // The name's ending turns escaping on.
        let page = Environment::new().render_named_str(
            "report.html",
            include_str!("report.html"),
            context! { title, blocks, findings, provenance },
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
