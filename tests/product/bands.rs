//! Small five-band skies for tests, and the files that hold them.

use skysieve::sky::fits::{Header, ReadOptions, Table, TableColumn, read_map, write_tables};
use skysieve::sky::healpix::reorder;
use skysieve::sky::simulate::{Law, Planes, Settings, Simulator, SkyModel, Stream};
use skysieve::sky::{Grid, Instrument, Map, Nside, Ordering, Stokes};

use crate::support::Scratch;

pub const BANDS: [&str; 5] = ["K", "Ka", "Q", "V", "W"];
pub const FILES: [&str; 5] = ["K.fits", "Ka.fits", "Q.fits", "V.fits", "W.fits"];
pub const OWN_BEAMS: [f64; 5] = [52.8, 39.6, 30.6, 21.0, 13.2];

/// T, Q and U of WMAP's bands: a white CMB, a synchrotron plane and a little noise.
pub fn five_bands(nside: usize) -> Vec<Map> {
    let grid = Grid::ring(Nside::new(nside).unwrap());
    let band = |band: &skysieve::sky::Band| {
        let (mut sky, mut noise) = (Stream::new(1, 0, "sky"), Stream::new(1, 0, &band.name));
        let synchrotron = Law::power(-3.0).scale(band, 22.8);
        let planes = [(Stokes::T, 70.0, 3000.0), (Stokes::Q, 2.0, 200.0), (Stokes::U, 2.0, -90.0)];
        planes.into_iter().fold(Map::new(grid), |map, (stokes, cmb, plane)| {
            let value = |pixel| {
                let galaxy = plane / (1.0 + 20.0 * grid.vector(pixel)[2].abs());
                (cmb * sky.normal() + synchrotron * galaxy + 2.0 * noise.normal()) as f32
            };
            map.with(stokes, (0..grid.pixels()).map(value).collect()).unwrap()
        })
    };
    Instrument::load("wmap").unwrap().bands.iter().map(band).collect()
}

/// The simulated default sky in T, at the bands' own beams or smoothed to one.
pub fn simulated(nside: usize, smooth_arcmin: Option<f64>) -> Vec<Map> {
    let settings = Settings::new(Nside::new(nside).unwrap(), Planes::Temperature);
    let (wmap, model) = (Instrument::load("wmap").unwrap(), SkyModel::load("default").unwrap());
    let simulator = Simulator::new(&wmap, &model, Settings { smooth_arcmin, ..settings }).unwrap();
    let sky = simulator.sky(1, 0);
    (0..5).map(|band| sky.observed(band).unwrap()).collect()
}

/// A map without weights, in which each value is `change(stokes, pixel, value)`.
pub fn changed(map: &Map, change: impl Fn(Stokes, usize, f32) -> f32) -> Map {
    let plane = |(stokes, values): (Stokes, &[f32])| {
        (stokes, values.iter().enumerate().map(|(pixel, &v)| change(stokes, pixel, v)).collect())
    };
    Map::from_planes(map.grid(), map.planes().map(plane)).unwrap()
}

/// How a map is saved.
#[derive(Clone)]
pub struct Style {
    pub ordering: Ordering,
    pub unit: &'static str,
    /// Stored T, Q and U for each µK.
    pub factors: [f32; 3],
    pub names: [&'static str; 3],
    pub per_row: usize,
    pub header: Header,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            ordering: Ordering::Ring,
            unit: "uK_CMB",
            factors: [1.0; 3],
            names: ["TEMPERATURE", "Q_POLARISATION", "U_POLARISATION"],
            per_row: 1,
            header: Header::new(),
        }
    }
}

impl Style {
    pub fn at_beam(fwhm_arcmin: f64) -> Self {
        Self { header: Header::new().with_beam(fwhm_arcmin), ..Self::default() }
    }

    pub fn with(keyword: &str, value: &str) -> Self {
        Self { header: Header::new().with(keyword, value, ""), ..Self::default() }
    }
}

impl Scratch {
    /// Saves a RING map.
    pub fn save(&self, name: &str, map: &Map, style: &Style) {
        let stored = |(stokes, values): (Stokes, &[f32])| {
            let values: Vec<_> =
                values.iter().map(|v| v * style.factors[stokes as usize]).collect();
            let nested = style.ordering == Ordering::Nested;
            let values =
                if nested { reorder(map.nside(), &values, Ordering::Nested) } else { values };
            (style.names[stokes as usize], values)
        };
        let planes: Vec<_> = map.planes().map(stored).collect();
        let columns =
            planes.iter().map(|(name, values)| TableColumn { name, unit: style.unit, values });
        let grid = map.grid().with_ordering(style.ordering).unwrap();
        let header = Header::healpix(grid).merged(&style.header);
        let table = Table { header, columns: columns.collect(), per_row: style.per_row };
        write_tables(&self.path(name), &Header::new(), &[table]).unwrap();
    }

    /// A folder with `maps` saved as [`FILES`].
    pub fn with_bands(maps: &[Map], style: &Style) -> Self {
        let scratch = Self::new();
        FILES.iter().zip(maps).for_each(|(name, map)| scratch.save(name, map, style));
        scratch
    }

    /// Reads a map in RING order.
    pub fn read(&self, name: &str) -> Map {
        let map = read_map(self.path(name), &ReadOptions::default()).unwrap();
        map.into_ordering(Ordering::Ring).unwrap()
    }
}

/// The arguments that clean [`FILES`] into `out.fits`.
pub fn cleaning<'a>(model: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["clean", model], &FILES[..], &["-o", "out.fits"], more].concat()
}

/// The rms difference of two maps over the pixels that both have.
pub fn distance(a: &Map, b: &Map) -> f64 {
    let pairs = a.planes().zip(b.planes()).flat_map(|((_, a), (_, b))| a.iter().zip(b));
    let squares: Vec<_> =
        pairs.map(|(a, b)| f64::from(a - b).powi(2)).filter(|d| !d.is_nan()).collect();
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt()
}
