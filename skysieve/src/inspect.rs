//! What a map or a model holds.

use std::fmt;
use std::io::Read;
use std::path::Path;

use engine::format::{MAGIC, Op};
use engine::{Kernel, Stream};
use serde::Serialize;
use sky::fits::{Column, MapFile};
use sky::{Frame, Stokes};

use crate::card::{Card, Geometry};
use crate::{Model, Result};

/// A description of a map or of a model.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Inspection {
    /// A HEALPix file.
    Map(MapFacts),
    /// A `.sieve` file or a built-in model.
    Model(Box<ModelFacts>),
}

/// A map as found in its file. What the file does not state is none.
#[derive(Clone, Debug, Serialize)]
pub struct MapFacts {
    /// The resolution.
    pub nside: usize,
    /// `RING` or `NESTED`.
    pub ordering: Option<String>,
    /// The coordinate system.
    pub frame: Option<Frame>,
    /// `COSMO` or `IAU`.
    pub convention: Option<&'static str>,
    /// The frequency.
    pub ghz: Option<f64>,
    /// The beam's FWHM.
    pub beam_arcmin: Option<f64>,
    /// The pixels that the file lists; fewer than 12·nside² for a partial sky.
    pub pixels: usize,
    /// The names of all columns.
    pub columns: Vec<String>,
    /// The numeric columns, as stored.
    pub values: Vec<ColumnFacts>,
}

/// One column of a map, in its own unit.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnFacts {
    /// Its name.
    pub name: String,
    /// The Stokes parameter that it is read as.
    pub stokes: Option<Stokes>,
    /// Its unit, as written.
    pub unit: Option<String>,
    /// Pixels that are UNSEEN, not finite or not listed.
    pub missing: usize,
    /// The least of the others.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// Their root mean square.
    pub rms: f64,
}

/// A model's size, shape and card.
#[derive(Clone, Debug, Serialize)]
pub struct ModelFacts {
    /// The axes of one input sample.
    pub input: Vec<usize>,
    /// The axes of one output sample.
    pub output: Vec<usize>,
    /// The number of layers.
    pub layers: usize,
    /// The 16-bit weights and 32-bit biases stored.
    pub parameters: usize,
    /// The least arena of the portable kernel, which is what firmware needs.
    pub ram_bytes: usize,
    /// The size of the model file.
    pub flash_bytes: usize,
    /// The kernels that this host can run, slowest first.
    pub kernels: Vec<&'static str>,
    /// What the model says of itself.
    #[serde(flatten)]
    pub card: Card,
}

/// Describes a map file, a model file or a built-in model.
pub fn inspect(name_or_path: &Path) -> Result<Inspection> {
    let mut magic = MAGIC.map(|_| 0);
    let has_magic = name_or_path.is_file()
        && std::fs::File::open(name_or_path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == MAGIC;
    let is_model = match name_or_path.extension() {
        Some(extension) => extension == "sieve",
        None => !name_or_path.exists() || name_or_path.is_dir(),
    };
    Ok(if has_magic || is_model {
        Inspection::Model(Box::new(ModelFacts::of(&Model::load(name_or_path)?)?))
    } else {
        Inspection::Map(MapFacts::of(&MapFile::open(name_or_path)?)?)
    })
}

impl MapFacts {
    /// Reads every column once.
    pub fn of(file: &MapFile) -> Result<Self> {
        Ok(Self {
            nside: file.nside().get(),
            ordering: file.ordering()?.map(|ordering| ordering.to_string()),
            frame: file.frame()?,
            convention: file.is_iau()?.map(|iau| if iau { "IAU" } else { "COSMO" }),
            ghz: file.ghz(),
            beam_arcmin: file.beam_arcmin(),
            pixels: file.listed_pixels().unwrap_or(file.nside().pixels()),
            columns: file.hdu().columns().iter().map(|column| column.name.clone()).collect(),
            values: file
                .columns()
                .map(|column| ColumnFacts::of(file, column))
                .collect::<Result<_>>()?,
        })
    }
}

impl ColumnFacts {
    fn of(file: &MapFile, column: &Column) -> Result<Self> {
        let (mut min, mut max, mut squares, mut count) = (f32::NAN, f32::NAN, 0.0, 0);
        file.visit_column(column, |values| {
            sky::calibrate(values, 1.0, None);
            for &value in values.iter().filter(|value| !value.is_nan()) {
                (min, max) = (min.min(value), max.max(value));
                (squares, count) = (squares + f64::from(value) * f64::from(value), count + 1);
            }
        })?;
        Ok(Self {
            name: column.name.clone(),
            stokes: Stokes::ALL.into_iter().find(|&s| file.stokes_column(s) == Some(column)),
            unit: column.unit.clone(),
            missing: file.nside().pixels().saturating_sub(count),
            min: min.into(),
            max: max.into(),
            rms: (squares / count as f64).sqrt(),
        })
    }
}

impl ModelFacts {
    /// Describes a loaded model.
    pub fn of(model: &Model) -> Result<Self> {
        let layers = &model.checked().network().layers;
        let parameters = layers.iter().map(|layer| match &layer.op {
            Op::Conv(conv) => conv.weights.len() + conv.bias.len(),
            _ => 0,
        });
        Ok(Self {
            input: model.input_axes(),
            output: model.output_axes(),
            layers: layers.len(),
            parameters: parameters.sum(),
            ram_bytes: Stream::arena_bytes(model.checked()),
            flash_bytes: model.bytes().len(),
            kernels: Kernel::available().map(Kernel::name).collect(),
            card: model.card()?,
        })
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map(map) => map.fmt(f),
            Self::Model(model) => model.fmt(f),
        }
    }
}

impl fmt::Display for MapFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "nside       {} ({} pixels listed)", self.nside, self.pixels)?;
        for (label, value) in [
            ("ordering", self.ordering.clone()),
            ("frame", self.frame.map(|frame| frame.to_string())),
            ("convention", self.convention.map(String::from)),
            ("frequency", self.ghz.map(|ghz| format!("{ghz} GHz"))),
            ("beam", self.beam_arcmin.map(|fwhm| format!("{fwhm:.1}′"))),
        ] {
            writeln!(f, "{label:11} {}", value.as_deref().unwrap_or("not stated"))?;
        }
        let width = self.values.iter().map(|column| column.name.len()).fold(6, usize::max);
        writeln!(
            f,
            "\n{:width$} Stokes   missing        min        max        rms  unit",
            "column"
        )?;
        for ColumnFacts { name, stokes, unit, missing, min, max, rms } in &self.values {
            let stokes = stokes.map(|stokes| stokes.to_string()).unwrap_or_default();
            let unit = unit.as_deref().unwrap_or("not stated");
            writeln!(
                f,
                "{name:width$} {stokes:6} {missing:9} {min:10.3e} {max:10.3e} {rms:10.3e}  {unit}"
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for ModelFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input, output, layers, parameters, ram_bytes, flash_bytes, kernels, card } =
            self;
        writeln!(f, "model    {}", card.name)?;
        if !card.description.is_empty() {
            writeln!(f, "         {}", card.description)?;
        }
        if let Some(maps) = &card.maps {
            let band = |band: &crate::card::InputBand| format!("{} ({} GHz)", band.name, band.ghz);
            let bands: Vec<_> = maps.bands.iter().map(band).collect();
            let beam = |arcmin: Option<f64>| {
                arcmin.map(|arcmin| format!(", beam {arcmin}′")).unwrap_or_default()
            };
            let at = maps.target.ghz.map(|ghz| format!(" at {ghz} GHz")).unwrap_or_default();
            let (instrument, common) = (&maps.instrument, beam(maps.common_beam_arcmin));
            writeln!(
                f,
                "takes    {:?} of {instrument} {}{common}",
                maps.stokes_in,
                bands.join(", ")
            )?;
            let (component, beam) = (&maps.target.component, beam(maps.target.beam_arcmin));
            writeln!(f, "gives    {:?} of {component}{at}{beam}", maps.stokes_out)?;
            if let Geometry::Patch(patch) = &maps.geometry {
                writeln!(f, "patch    {0}×{0} pixels of {1}′", patch.size, patch.pixel_arcmin)?;
            }
        }
        writeln!(f, "network  {input:?} to {output:?}, {layers} layers, {parameters} parameters")?;
        writeln!(f, "memory   {flash_bytes} bytes of flash, {ram_bytes} of RAM")?;
        writeln!(f, "kernels  {}", kernels.join(", "))
    }
}
