use std::path::{Path, PathBuf};
use std::process::Command;

use ndarray::{Array2, Zip, s};
use sky::flat::{self, Fft2};
use sky::harmonics::{Alm, Beam, Spin, Transform, pixel_window};
use sky::patch::{Centre, Patch};
use sky::simulate::Stream;
use sky::{Grid, Map, Nside, Stokes};

pub fn ring(nside: usize) -> Grid {
    Grid::ring(Nside::new(nside).unwrap())
}

pub fn patch(lon: f64, lat: f64, side: usize, pixel_arcmin: f64) -> Patch {
    Patch::new(Centre { lon, lat }, flat::Grid::square(side, pixel_arcmin)).unwrap()
}

pub fn polarized(grid: Grid, [q, u]: [Vec<f32>; 2]) -> Map {
    Map::new(grid).with(Stokes::Q, q).unwrap().with(Stokes::U, u).unwrap()
}

pub fn one_degree(ell: f64) -> f64 {
    Beam::gaussian(60.0).unwrap().at(ell, Spin::Two)
}

/// C_EE = amplitude·(ℓ/80)^slope and C_BB = ratio·C_EE.
#[derive(Clone, Copy, Debug)]
pub struct Truth {
    pub amplitude: f64,
    pub slope: f64,
    pub ratio: f64,
}

impl Truth {
    pub fn ee(self, ell: f64) -> f64 {
        if ell < 2.0 { 0.0 } else { self.amplitude * (ell / 80.0).powf(self.slope) }
    }

    /// A Gaussian sky through a 1° beam and the HEALPix pixel window.
    pub fn sky(self, transform: &Transform, number: u64) -> Map {
        let (nside, mut stream) = (transform.nside(), Stream::new(7, number, "sky"));
        let window = pixel_window(nside, transform.lmax(), Spin::Two);
        let [e, b] = [1.0, self.ratio].map(|share| {
            let seen = |(ell, window): (usize, &f64)| {
                share * self.ee(ell as f64) * (window * one_degree(ell as f64)).powi(2)
            };
            Alm::gaussian(&window.iter().enumerate().map(seen).collect::<Vec<_>>(), &mut stream)
        });
        polarized(Grid::ring(nside), transform.synthesize_polarization(&e, &b))
    }

    /// Four 64 × 64 patches through a 1° beam, from a periodic plane of 256 × 256.
    pub fn patches(self, fft: &Fft2, number: u64) -> [[Array2<f64>; 2]; 4] {
        let (grid, mut stream) = (fft.grid(), Stream::new(8, number, "plane"));
        let mut white = || fft.forward(noise(grid, &mut stream).view());
        let (mut q, mut u) = (white(), white());
        Zip::from(&mut q).and(&mut u).and(&grid.modes()).for_each(|q, u, mode| {
            let scale = self.ee(mode.ell).sqrt() * one_degree(mode.ell);
            (*q, *u) = mode.qu(*q * scale, *u * scale * self.ratio.sqrt());
        });
        let planes = [fft.inverse(q), fft.inverse(u)];
        [(0, 0), (0, 128), (128, 0), (128, 128)]
            .map(|(y, x)| planes.each_ref().map(|p| p.slice(s![y..y + 64, x..x + 64]).to_owned()))
    }
}

/// White noise of C_ℓ = 1.
pub fn noise(grid: flat::Grid, stream: &mut Stream) -> Array2<f64> {
    Array2::from_shape_simple_fn(grid.shape(), || stream.normal() / grid.pixel_area().sqrt())
}

pub fn required(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable} to run this test")).into()
}

/// Runs a script in `folder` with the Python that `variable` names.
pub fn python(variable: &str, folder: &Path, script: &str) {
    let mut command = Command::new(required(variable));
    let output = command.args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A table of numbers with spaces between them.
pub fn read_table(path: &Path) -> Array2<f64> {
    let text = std::fs::read_to_string(path).unwrap();
    let values: Vec<f64> = text.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let rows = text.lines().count();
    Array2::from_shape_vec((rows, values.len() / rows), values).unwrap()
}

#[track_caller]
pub fn assert_refused<T>(result: sky::Result<T>, words: &str) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(words), "{words:?} is not in: {message}");
}
