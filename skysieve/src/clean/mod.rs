//! From one map for each band to a map of one component.
//!
//! ```no_run
//! use skysieve::clean::{Input, Options, clean};
//! use skysieve::{Model, Silent};
//!
//! let model = Model::load("wmap-t")?;
//! let inputs = ["K", "Ka", "Q", "V", "W"].map(|band| Input::file(format!("wmap_{band}.fits")));
//! let cleaned = clean(&model, &inputs, &Options::default(), &Silent)?;
//! cleaned.write("cmb.fits".as_ref())?;
//! # Ok::<(), skysieve::Error>(())
//! ```

mod bands;
mod beams;
mod input;
mod mask;
mod matching;
mod network;
mod patches;
mod pixels;
mod plausible;
mod sample;
mod summary;
mod whole;

use std::path::{Path, PathBuf};

use sky::fits::{Header, MapWriter, write_map};
use sky::{Grid, Map};

use self::bands::Band;
pub use self::input::{Arrays, Input, Options, Source};
pub use self::network::Network;
pub(crate) use self::patches::{Cut, PatchCleaner};
use self::sample::Sample;
pub use self::summary::Summary;
use self::summary::Tally;
pub(crate) use self::whole::ReadMap;
use crate::card::{Geometry, PatchLayout, Separation};
use crate::{Error, Model, Progress, Result, output};

/// Cleans maps with the engine, into memory.
pub fn clean(
    model: &Model,
    inputs: &[Input<'_>],
    options: &Options<'_>,
    progress: &dyn Progress,
) -> Result<Cleaned> {
    Cleaner::open(model, inputs, options, progress)?.to_map(model, progress)
}

/// A cleaned map in memory.
#[derive(Clone, Debug)]
pub struct Cleaned {
    /// The component, in the ordering that most inputs had.
    pub map: Map,
    /// Its digest and counts.
    pub summary: Summary,
    /// Its provenance, as [`Cleaned::write`] records it.
    pub header: Header,
    files: Vec<PathBuf>,
}

impl Cleaned {
    /// Writes the FITS file that the `clean` command would, unless `path` was an input.
    pub fn write(&self, path: &Path) -> Result<()> {
        output::check(path, &self.files)?;
        Ok(write_map(path, &self.map, &self.header)?)
    }
}

/// One band as a patch model takes it.
#[derive(Clone, Debug)]
pub struct BandMap {
    /// Values, and weights if the input had any. Masked pixels are missing.
    pub map: Map,
    /// The beam, if anything states it.
    pub beam_arcmin: Option<f64>,
}

/// Inputs that are matched to a model's bands and checked, and that any [`Network`] can now clean.
#[derive(Debug)]
pub struct Cleaner<'a> {
    name: String,
    maps: Separation,
    axes: patches::Axes,
    trust: bool,
    bands: Vec<Band<'a>>,
    cut: Option<Vec<bool>>,
    provenance: Header,
    files: Vec<PathBuf>,
}

/// Takes the output's planes, block after block.
type Sink<'a> = dyn FnMut(&[&[f32]]) -> Result<()> + Send + 'a;

impl<'a> Cleaner<'a> {
    /// Opens and checks the inputs, which may come in any order.
    pub fn open(
        model: &Model,
        inputs: &[Input<'a>],
        options: &Options<'_>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (name, separation) = network::separation(model)?;
        let maps = &separation;
        let axes = patches::Axes::of(model, maps)?;
        let mut bands = bands::open(maps, inputs, options, progress)?;
        let cut = options.mask.as_ref().map(|mask| mask::cut_pixels(mask, bands[0].grid, options));
        let cut = cut.transpose()?;
        let sample = Sample::draw(&bands, maps.stokes_in.len())?;
        if !options.trust {
            plausible::check(maps, &bands, &sample)?;
        }
        let beam = beams::equalize(maps, &mut bands, &sample, progress)?;
        let mask = options.mask.as_ref();
        let sources = inputs.iter().map(|input| &input.source).chain(mask);
        let files =
            sources.filter_map(Source::path).chain(model.path()).map(Path::to_owned).collect();
        let provenance = summary::provenance(model, &name, maps, &bands, mask, beam);
        Ok(Self {
            name,
            maps: separation,
            axes,
            trust: options.trust,
            bands,
            cut,
            provenance,
            files,
        })
    }

    /// The output's grid.
    pub fn grid(&self) -> Grid {
        self.bands[0].grid
    }

    /// The inputs' files, in the model's order.
    pub(crate) fn labels(&self) -> impl Iterator<Item = &Path> {
        self.bands.iter().map(|band| band.label.as_path())
    }

    /// The whole inputs, in the model's order and without the mask.
    pub(crate) fn band_maps(&self) -> Result<Vec<BandMap>> {
        let read =
            |band: &Band<'_>| Ok(BandMap { map: band.to_map()?, beam_arcmin: band.beam_arcmin });
        self.bands.iter().map(read).collect()
    }

    /// Cleans into memory.
    pub fn to_map(&self, network: &dyn Network, progress: &dyn Progress) -> Result<Cleaned> {
        let stokes = &self.maps.stokes_out;
        let mut planes: Vec<_> =
            stokes.iter().map(|_| Vec::with_capacity(self.grid().pixels())).collect();
        let mut sink = |block: &[&[f32]]| {
            planes
                .iter_mut()
                .zip(block)
                .for_each(|(plane, values)| plane.extend_from_slice(values));
            Ok(())
        };
        let summary = self.run(network, &mut sink, progress)?;
        let map = (stokes.iter().zip(planes))
            .try_fold(Map::new(self.grid()), |map, (&stokes, values)| map.with(stokes, values))?;
        let header = self.provenance.clone().merged(&summary.header());
        Ok(Cleaned { map, summary, header, files: self.files.clone() })
    }

    /// Cleans into a FITS file. A per-pixel model never holds the whole sky in memory.
    pub fn to_file(
        &self,
        path: &Path,
        network: &dyn Network,
        progress: &dyn Progress,
    ) -> Result<Summary> {
        output::check(path, &self.files)?;
        let header = self.provenance.clone().merged(&Summary::default().header());
        let mut writer =
            MapWriter::create(path, self.grid(), &self.maps.stokes_out, None, &header)?;
        let summary = self.run(network, &mut |block| Ok(writer.append(block)?), progress)?;
        writer.commit_with(&summary.header())?;
        Ok(summary)
    }

    fn run(
        &self,
        network: &dyn Network,
        sink: &mut Sink<'_>,
        progress: &dyn Progress,
    ) -> Result<Summary> {
        let mut tally = Tally::default();
        let mut counted = |block: &[&[f32]]| {
            tally.add(block);
            sink(block)
        };
        let out_of_range = match &self.maps.geometry {
            Geometry::Pixel => {
                let (maps, bands, cut) = (&self.maps, &self.bands[..], self.cut.as_deref());
                pixels::Stream { maps, bands, cut, network }.run(&mut counted, progress)?
            }
            Geometry::Patch(layout) => self.run_patches(layout, network, &mut counted, progress)?,
        };
        let summary = tally.finish(&self.name, self.grid(), out_of_range);
        if summary.missing == summary.pixels {
            return Err(Error::invalid(format!(
                "no pixel is left: {} are missing, masked or without weight in some band, and \
                 {out_of_range} are out of the model's range; check the mask and the units",
                summary.pixels - out_of_range
            )));
        }
        Ok(summary)
    }

    /// Returns the number of pixels withheld although their inputs were there.
    fn run_patches(
        &self,
        layout: &PatchLayout,
        network: &dyn Network,
        sink: &mut Sink<'_>,
        progress: &dyn Progress,
    ) -> Result<usize> {
        let mut absent = self.cut.clone().unwrap_or_else(|| vec![false; self.grid().pixels()]);
        let mut bands = self.band_maps()?;
        for (_, values) in bands.iter().flat_map(|band| band.map.planes()) {
            absent.iter_mut().zip(values).for_each(|(absent, value)| *absent |= value.is_nan());
        }
        bands.iter_mut().for_each(|band| band.map.blank(&absent));
        let cleaner =
            PatchCleaner::with(&self.maps, layout, self.axes, &bands, self.trust, progress)?;
        let mut map = cleaner.separate(&self.maps, layout, &bands, network, progress)?;
        map.blank(&absent);
        let planes = self.maps.stokes_out.iter().map(|&stokes| map.require(stokes));
        sink(&planes.collect::<Result<Vec<_>, _>>()?)?;
        Ok(map.missing() - absent.iter().filter(|&&absent| absent).count())
    }
}
