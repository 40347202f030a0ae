//! Builds FITS files byte by byte, independently of the crate's writer.

use std::io::Write;

use sky::fits::{MapFile, ReadOptions};
use sky::{Map, Result};
use tempfile::NamedTempFile;

/// A binary table under construction.
#[derive(Clone, Default)]
pub struct Table {
    cards: Vec<String>,
    /// Each column's bytes, and the bytes of one cell.
    columns: Vec<(Vec<u8>, usize)>,
}

impl Table {
    /// A table with the keywords that healpy writes.
    pub fn healpix(nside: usize, ordering: &str) -> Self {
        Self::default().card("NSIDE", nside).text("ORDERING", ordering)
    }

    pub fn card(mut self, keyword: &str, value: impl ToString) -> Self {
        self.cards.push(format!("{keyword:8}= {:>20}", value.to_string()));
        self
    }

    pub fn text(mut self, keyword: &str, value: &str) -> Self {
        self.cards.push(format!("{keyword:8}= '{value}'"));
        self
    }

    pub fn column(self, name: &str, format: &str, unit: &str, values: &[f64]) -> Self {
        let (repeat, code) = format.split_at(format.len() - 1);
        let encode = |&value: &f64| match code {
            "L" => vec![if value > 0.0 { b'T' } else { b'F' }],
            "B" => vec![value as u8],
            "I" => (value as i16).to_be_bytes().to_vec(),
            "J" => (value as i32).to_be_bytes().to_vec(),
            "K" => (value as i64).to_be_bytes().to_vec(),
            "E" => (value as f32).to_be_bytes().to_vec(),
            _ => value.to_be_bytes().to_vec(),
        };
        let key = |stem: &str| format!("{stem}{}", self.columns.len() + 1);
        let mut table = self
            .clone()
            .text(&key("TTYPE"), name)
            .text(&key("TFORM"), format)
            .text(&key("TUNIT"), unit);
        let cell = encode(&0.0).len() * repeat.parse().unwrap_or(1);
        table.columns.push((values.iter().flat_map(encode).collect(), cell));
        table
    }

    /// The table as an extension.
    pub fn hdu(&self) -> Vec<u8> {
        let rows = self.columns[0].0.len() / self.columns[0].1;
        let mut header = Self::default()
            .text("XTENSION", "BINTABLE")
            .card("BITPIX", 8)
            .card("NAXIS", 2)
            .card("NAXIS1", self.columns.iter().map(|(_, cell)| cell).sum::<usize>())
            .card("NAXIS2", rows)
            .card("PCOUNT", 0)
            .card("GCOUNT", 1)
            .card("TFIELDS", self.columns.len());
        header.cards.extend(self.cards.clone());
        let mut bytes = header.header();
        for row in 0..rows {
            self.columns.iter().for_each(|(all, cell)| bytes.extend(&all[row * cell..][..*cell]));
        }
        bytes.resize(bytes.len().next_multiple_of(2880), 0);
        bytes
    }

    /// A whole file.
    pub fn bytes(&self) -> Vec<u8> {
        let primary = Self::default().card("SIMPLE", "T").card("BITPIX", 8).card("NAXIS", 0);
        [primary.header(), self.hdu()].concat()
    }

    pub fn read(&self) -> Result<Map> {
        read(&self.bytes(), &ReadOptions::default())
    }

    fn header(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for card in self.cards.iter().map(String::as_str).chain(["END"]) {
            bytes.extend(card.bytes());
            bytes.resize(bytes.len().next_multiple_of(80), b' ');
        }
        bytes.resize(bytes.len().next_multiple_of(2880), b' ');
        bytes
    }
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn read(bytes: &[u8], options: &ReadOptions) -> Result<Map> {
    MapFile::open(saved(bytes))?.planes(options)?.to_map()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// Whole numbers that every numeric type holds exactly, and that differ from pixel to pixel.
pub fn sky(nside: usize, seed: usize) -> Vec<f64> {
    (0..12 * nside * nside).map(|pixel| ((pixel * 37 + seed * 11) % 251) as f64).collect()
}

pub fn scaled(values: &[f64], factor: f64) -> Vec<f64> {
    values.iter().map(|value| value * factor).collect()
}

#[track_caller]
pub fn assert_close(found: Option<&[f32]>, expected: &[f64]) {
    assert_eq!(found.unwrap().len(), expected.len());
    for (pixel, (&found, expected)) in found.unwrap().iter().zip(expected).enumerate() {
        let close = (f64::from(found) - expected).abs() <= 1e-5 * expected.abs();
        assert!(close || found.is_nan() && expected.is_nan(), "{pixel}: {found}, not {expected}");
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    let message = outcome.err().expect("a refusal").to_string();
    assert!(message.contains(cause) && message.contains(".tmp"), "{message}");
}
