use std::path::PathBuf;
use std::process::Command;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use sky::fits::{ReadOptions, read_map};
use sky::harmonics::Alm;
use sky::{Grid, Map, Nside, Stokes};

pub fn nside(nside: usize) -> Nside {
    Nside::new(nside).unwrap()
}

pub fn rng(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

/// A white field without monopole and dipole.
pub fn white(lmax: usize, seed: u64) -> Alm {
    let spectrum: Vec<f64> = (0..=lmax).map(|ell| f64::from(ell >= 2)).collect();
    Alm::gaussian(&spectrum, &mut rng(seed))
}

pub fn required(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable} to run this test")).into()
}

pub fn data(relative: &str) -> PathBuf {
    required("SKYSIEVE_DATA").join(relative)
}

/// The largest difference over the largest expected value. NaN anywhere gives NaN.
pub fn relative_error<A: Copy + Into<f64>, B: Copy + Into<f64>>(got: &[A], expected: &[B]) -> f64 {
    assert_eq!(got.len(), expected.len());
    let differences = got.iter().zip(expected).map(|(&a, &b)| (a.into() - b.into()).abs());
    let largest = expected.iter().map(|&value| value.into().abs()).fold(0.0, f64::max);
    differences.max_by(f64::total_cmp).unwrap() / largest
}

pub fn alm_error(got: &Alm, expected: &Alm) -> f64 {
    let floats =
        |alm: &Alm| -> Vec<f64> { alm.values().iter().flat_map(|v| [v.re, v.im]).collect() };
    relative_error(&floats(got), &floats(expected))
}

#[track_caller]
pub fn assert_below(value: f64, limit: f64, what: &str) {
    println!("{what}: {value:.1e}");
    assert!(value < limit, "{what}: {value:e} is not below {limit:e}");
}

#[track_caller]
pub fn assert_refused<T>(result: sky::Result<T>, words: &str) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(message.contains(words), "{words:?} is not in: {message}");
}

/// A file of test data, with its values as they are stored.
pub fn stored_map(relative: &str) -> Map {
    let options = ReadOptions { unit: Some("uK".parse().unwrap()), ..Default::default() };
    read_map(data(relative), &options).unwrap()
}

pub fn map_of(n: usize, planes: impl IntoIterator<Item = (Stokes, Vec<f32>)>) -> Map {
    let empty = Map::new(Grid::ring(nside(n)));
    planes.into_iter().fold(empty, |map, (stokes, plane)| map.with(stokes, plane).unwrap())
}

/// A map of `value(θ, φ)`.
pub fn sampled(n: usize, value: impl Fn(f64, f64) -> f64) -> Vec<f32> {
    let grid = Grid::ring(nside(n));
    (0..grid.pixels()).map(|pixel| grid.angles(pixel)).map(|(t, p)| value(t, p) as f32).collect()
}

/// Runs a script with the Python that `variable` names, and returns the rows of numbers it prints.
pub fn python(variable: &str, script: &str) -> Vec<Vec<f64>> {
    let script =
        format!("import numpy as np\ndef show(row): print(*np.ravel(row).tolist())\n{script}");
    let output = Command::new(required(variable)).args(["-c", &script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    rows(&String::from_utf8(output.stdout).unwrap())
}

pub fn rows(text: &str) -> Vec<Vec<f64>> {
    let row = |line: &str| line.split_whitespace().map(|word| word.parse().unwrap()).collect();
    text.lines().map(row).collect()
}
