//! What is reported and recorded about a cleaned map.

use std::fmt;
use std::path::Path;

use engine::Digest;
use serde::Serialize;
use sha2::{Digest as _, Sha256};
use sky::Grid;
use sky::fits::Header;

use super::Source;
use super::bands::Band;
use crate::Model;
use crate::card::Separation;

/// The outcome of cleaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// The model's name.
    pub model: String,
    /// The output's resolution.
    pub nside: usize,
    /// The output's ordering.
    pub ordering: String,
    /// Pixels on the sky.
    pub pixels: usize,
    /// Pixels withheld, for missing or out-of-range input.
    pub missing: usize,
    /// Those among them whose inputs were all there.
    pub out_of_range: usize,
    /// The engine's digest of the output, pixel after pixel, as 16 hexadecimal digits.
    pub digest: String,
}

impl Summary {
    pub(super) fn header(&self) -> Header {
        Header::new().with("NMISSING", self.missing, "pixels withheld").with(
            "DIGEST",
            self.digest.as_str(),
            "XXH64 of the values",
        )
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, nside, ordering, pixels, missing, out_of_range, digest } = self;
        writeln!(f, "model    {model}")?;
        writeln!(f, "pixels   {pixels} (nside {nside}, {ordering})")?;
        writeln!(f, "missing  {missing} ({out_of_range} out of range)")?;
        writeln!(f, "digest   {digest}")
    }
}

/// Hashes and counts output as it passes.
#[derive(Default)]
pub struct Tally {
    digest: Digest,
    missing: usize,
    rows: Vec<f32>,
}

impl Tally {
    pub fn add(&mut self, planes: &[&[f32]]) {
        self.missing += planes[0].iter().map(|value| usize::from(value.is_nan())).sum::<usize>();
        // Processors differ in the NaN that arithmetic gives.
        let plain = |&value: &f32| if value.is_nan() { engine::arithmetic::MISSING } else { value };
        self.rows.resize(planes.len() * planes[0].len(), 0.0);
        match planes {
            [t] => self.rows.iter_mut().zip(*t).for_each(|(row, t)| *row = plain(t)),
            [q, u] => {
                for (row, (q, u)) in self.rows.as_chunks_mut().0.iter_mut().zip(q.iter().zip(*u)) {
                    *row = [plain(q), plain(u)];
                }
            }
            _ => {
                for (at, row) in self.rows.chunks_mut(planes.len()).enumerate() {
                    row.iter_mut()
                        .zip(planes)
                        .for_each(|(value, plane)| *value = plain(&plane[at]));
                }
            }
        }
        self.digest.update(&self.rows);
    }

    pub fn finish(self, model: &str, grid: Grid, out_of_range: usize) -> Summary {
        Summary {
            model: model.into(),
            nside: grid.nside().get(),
            ordering: grid.ordering().to_string(),
            pixels: grid.pixels(),
            missing: self.missing,
            out_of_range,
            digest: format!("{:016x}", self.digest.value()),
        }
    }
}

/// What went into a map. It has no date and no folders, so equal runs give equal files.
pub fn provenance(
    model: &Model,
    model_name: &str,
    maps: &Separation,
    bands: &[Band<'_>],
    mask: Option<&Source<'_>>,
    beam_arcmin: Option<f64>,
) -> Header {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let sha256: String = Sha256::digest(model.bytes()).iter().map(|b| format!("{b:02x}")).collect();
    let mut header = Header::new()
        .with("CREATOR", concat!("Skysieve ", env!("CARGO_PKG_VERSION")), "")
        .with("MODEL", model_name, "")
        .with("MODELSHA", sha256, "")
        .with("INSTRUME", maps.instrument.as_str(), "")
        .with("COMPNENT", maps.target.component.as_str(), "what was extracted");
    if let Some(ghz) = maps.target.ghz {
        header = header.with("FREQ", ghz, "[GHz]");
    }
    if let Some(beam) = beam_arcmin {
        header = header.with_beam(beam);
    }
    for ((band, input), number) in maps.bands.iter().zip(bands).zip(1..1000) {
        header = header.with(&format!("BAND{number}"), band.name.as_str(), "");
        header = header.with(&format!("INPUT{number}"), name(&input.label), "");
    }
    match mask {
        Some(mask) => header.with("MASK", mask.path().map_or("an array".into(), name), ""),
        None => header,
    }
}
