//! The components' maps, as files and as pictures.

use std::path::Path;

use sky::fits::{Header, Table, TableColumn, write_tables};
use sky::{Map, Nside, Stokes, Unit};

use super::Wmap;
use super::modes::{mean, sum};
use super::separators::Method;
use crate::Result;
use crate::output::StagedFolder;
use crate::picture::{Picture, png};
use crate::study::{Provenance, Report};

/// Polarization is drawn in pixels this coarse, as in the paper, to show more than noise.
const DRAWN_NSIDE: usize = 64;

impl Wmap {
    /// A method's map of the data: the mean of the halves, which are cleaned apart.
    pub(super) fn map_of(&self, method: &Method) -> Result<Map> {
        let cleaned = |bands: &Vec<Map>| method.map(|separator| separator.apply(bands));
        mean(&self.survey.maps.iter().map(cleaned).collect::<Result<Vec<_>>>()?)
    }

    pub(super) fn add_maps(
        &self,
        report: &mut Report,
        folder: &StagedFolder,
        provenance: &Provenance,
    ) -> Result<()> {
        let (plan, mask) = (&self.survey.plan, &self.spectrometer.mask);
        let header = Header::healpix(mask.grid()).merged(&provenance.header());
        write(&folder.path("mask.fits"), header.clone(), &[("MASK", "", mask.values())])?;
        let header = header.with("POLCCONV", "COSMO", "sign of U").with("BAD_DATA", -1.6375e30, "");
        let header = if plan.published { header } else { header.with_beam(plan.beam_arcmin) };
        let save = |name: &str, map: &Map, header: Header| {
            write_component(&folder.path(format!("{name}.fits")), map, header)
        };

        report.heading("Maps");
        let cmb = self.map_of(&self.methods.cmb[0])?;
        save("cmb", &cmb, header.clone().with("COMPNENT", "cmb", ""))?;
        let weights = Picture::sky("Tapered mask", mask.values(), mask.grid())?;
        let mut pictures = vec![weights.scaled([0.0, 1.0], "")];
        let mut temperature = |title: &str, map: &Map| -> Result<()> {
            if let Some(t) = map.plane(Stokes::T) {
                pictures.push(Picture::sky(title, t, map.grid())?);
            }
            Ok(())
        };
        temperature("CMB T", &cmb)?;
        if let Some(truth) = &self.survey.true_cmb {
            save("cmb_truth", truth, header.clone().with("COMPNENT", "cmb", "the simulation's"))?;
            temperature("True CMB T", truth)?;
            temperature(
                "CMB T − truth",
                &sum(self.survey.planes.stokes(), [(1.0, &cmb), (-1.0, truth)])?,
            )?;
        }
        let caption = "The mask that the spectra use. The maps in the files cover the whole sky.";
        report.picture(caption, &png(&pictures, 2)?);

        if cmb.plane(Stokes::Q).is_some() {
            let mut masked = cmb;
            masked.blank(&mask.values().iter().map(|&weight| weight < 0.5).collect::<Vec<_>>());
            let caption = "cmb.fits outside the mask. WMAP's polarization maps of the CMB are \
                           mostly noise, which is least where the survey is deepest.";
            report.picture(caption, &polarization("CMB", &masked)?);
        }
        for (foreground, band) in self.methods.foregrounds.iter().zip(["K", "W"]) {
            let (name, map) = (foreground.name, self.map_of(foreground)?);
            save(name, &map, header.clone().with("COMPNENT", name, "").with("BAND", band, ""))?;
            let caption = format!("{name}.fits: the emission in band {band}, in µK_CMB.");
            report.picture(caption, &polarization(name, &map)?);
        }
        Ok(())
    }
}

/// The polarized amplitude, and the direction ½·atan2(U, Q) in radians.
fn amplitude_and_direction(map: &Map) -> Option<[Vec<f32>; 2]> {
    let pixels = map.plane(Stokes::Q)?.iter().zip(map.plane(Stokes::U)?);
    let both = pixels.map(|(&q, &u)| (libm::hypotf(q, u), 0.5 * libm::atan2f(u, q)));
    Some(<(Vec<_>, Vec<_>)>::from_iter(both).into())
}

fn write_component(path: &Path, map: &Map, header: Header) -> Result<()> {
    let unit = Unit::UK_CMB.to_string();
    let name = |stokes| ["TEMPERATURE", "Q_POLARISATION", "U_POLARISATION"][stokes as usize];
    let mut columns: Vec<_> = map.planes().map(|(s, values)| (name(s), &*unit, values)).collect();
    let derived = amplitude_and_direction(map);
    if let Some([amplitude, direction]) = &derived {
        columns.extend([("AMPLITUDE", &*unit, &amplitude[..]), ("DIRECTION", "rad", direction)]);
    }
    write(path, header, &columns)
}

fn write(path: &Path, header: Header, columns: &[(&str, &str, &[f32])]) -> Result<()> {
    let per_row = if columns[0].2.len().is_multiple_of(1024) { 1024 } else { 1 };
    let columns = columns.iter().map(|&(name, unit, values)| TableColumn { name, unit, values });
    Ok(write_tables(
        path,
        &Header::new(),
        &[Table { header, columns: columns.collect(), per_row }],
    )?)
}

fn polarization(name: &str, map: &Map) -> Result<Vec<u8>> {
    let map = map.resample(Nside::new(DRAWN_NSIDE)?.min(map.nside()))?;
    let [amplitude, direction] = amplitude_and_direction(&map).unwrap_or_default();
    let picture =
        |what, values: &[f32]| Picture::sky(format!("{name}: {what}"), values, map.grid());
    let amplitude = picture("amplitude", &amplitude)?;
    let brightest = amplitude.range()[1];
    let degrees: Vec<_> = direction.iter().map(|angle| angle.to_degrees()).collect();
    let pictures = [
        picture("Q", map.require(Stokes::Q)?)?,
        picture("U", map.require(Stokes::U)?)?,
        amplitude.scaled([0.0, brightest], "µK"),
        picture("direction", &degrees)?.scaled([-90.0, 90.0], "degrees"),
    ];
    png(&pictures, 2)
}
