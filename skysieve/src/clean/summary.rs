//! What is reported and recorded about a cleaned map.

use std::fmt;
use std::path::Path;

use engine::Digest;
use serde::Serialize;
use sha2::{Digest as _, Sha256};
use sky::fits::Header;
use sky::harmonics::Spin;
use sky::observation::ObservedBand;
use sky::{Grid, Map, Observation};

use crate::separate::{Fitted, Separator};

/// The outcome of cleaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// The name of the model or the method.
    pub model: String,
    /// The output's resolution.
    pub nside: usize,
    /// The output's ordering.
    pub ordering: String,
    /// The FWHM of the output's beam, if that is a known Gaussian.
    pub beam_arcmin: Option<f64>,
    /// Pixels on the sky.
    pub pixels: usize,
    /// Pixels withheld, for missing or out-of-range input.
    pub missing: usize,
    /// Those among them whose inputs were all there.
    pub out_of_range: usize,
    /// The engine's digest of the output, pixel after pixel, as 16 hexadecimal digits.
    pub digest: String,
    /// The same for each half, if the inputs had halves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub half_digests: Option<[String; 2]>,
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
        let Self { model, nside, ordering, pixels, missing, out_of_range, digest, .. } = self;
        writeln!(f, "model    {model}")?;
        writeln!(f, "pixels   {pixels} (nside {nside}, {ordering})")?;
        if let Some(fwhm) = self.beam_arcmin {
            writeln!(f, "beam     {fwhm:.1}′")?;
        }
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
    pub fn of(map: &Map) -> Self {
        const BLOCK: usize = 1 << 14;
        let (mut tally, pixels) = (Self::default(), map.grid().pixels());
        for first in (0..pixels).step_by(BLOCK) {
            let block = map.planes().map(|(_, values)| &values[first..pixels.min(first + BLOCK)]);
            tally.add(&block.collect::<Vec<_>>());
        }
        tally
    }

    pub fn digest(&self) -> String {
        format!("{:016x}", self.digest.value())
    }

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

    pub fn finish(
        self,
        model: &str,
        grid: Grid,
        band: &ObservedBand,
        out_of_range: usize,
    ) -> Summary {
        Summary {
            model: model.into(),
            nside: grid.nside().get(),
            ordering: grid.ordering().to_string(),
            beam_arcmin: band.beam.as_ref().and_then(|beam| beam.fwhm_arcmin()),
            pixels: grid.pixels(),
            missing: self.missing,
            out_of_range,
            digest: self.digest(),
            half_digests: None,
        }
    }
}

/// What went into a map. It has no date and no folders, so equal runs give equal files.
pub fn provenance(separator: &dyn Separator, observation: &Observation<'_>) -> Header {
    let mut header = Header::new()
        .with("CREATOR", concat!("Skysieve ", env!("CARGO_PKG_VERSION")), "")
        .with("MODEL", separator.name(), "");
    let mut instrument = observation.instrument().map(|instrument| instrument.name.clone());
    if let Some(model) = separator.model() {
        let sha256 = Sha256::digest(model.bytes());
        header = header.with(
            "MODELSHA",
            String::from_iter(sha256.iter().map(|b| format!("{b:02x}"))),
            "",
        );
        instrument = instrument.or_else(|| Some(model.card().ok()?.maps?.instrument));
    }
    if let Some(instrument) = instrument {
        header = header.with("INSTRUME", instrument, "");
    }
    for (band, number) in observation.bands().iter().zip(1..1000) {
        header = header.with(&format!("BAND{number}"), band.name.as_str(), "");
        header =
            header.with(&format!("INPUT{number}"), file_name(observation.label(number - 1)), "");
    }
    header.merged(&observation.split().header())
}

/// Each band's weight in T and in polarization, if the method has one for the whole sky.
pub fn weights(fitted: &dyn Fitted) -> Header {
    let mut header = Header::new();
    for (spin, stem) in [(Spin::Zero, "TWGHT"), (Spin::Two, "PWGHT")] {
        for (&weight, number) in fitted.weights(spin).unwrap_or_default().iter().zip(1..1000) {
            header = header.with(&format!("{stem}{number}"), weight, "the band's weight");
        }
    }
    header
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
