//! The simulator against published numbers and against the statistics it was asked for.

mod laws;
mod models;
mod noise;
mod patches;
mod sphere;

use sky::harmonics::{Alm, Transform};
use sky::simulate::{Planes, Settings, Simulator, SkyModel};
use sky::{Instrument, Map, Nside, Stokes};

/// Fails unless `value` is within a relative `tolerance` of `expected`.
#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (count, sum) = values.into_iter().fold((0.0, 0.0), |(n, sum), v| (n + 1.0, sum + v));
    sum / count
}

fn instrument(name: &str) -> Instrument {
    Instrument::load(name).unwrap()
}

fn settings(nside: usize, planes: Planes) -> Settings {
    Settings::new(Nside::new(nside).unwrap(), planes)
}

/// A simulator of the sky that `toml` describes.
fn simulator(instrument: &Instrument, toml: &str, settings: Settings) -> Simulator {
    Simulator::new(instrument, &SkyModel::from_toml(toml).unwrap(), settings).unwrap()
}

fn plane(map: &Map, stokes: Stokes) -> impl Iterator<Item = f64> + Clone {
    map.require(stokes).unwrap().iter().map(|&value| value.into())
}

/// E and B up to twice the map's nside.
fn modes(map: &Map) -> [Alm; 2] {
    let [q, u] = [Stokes::Q, Stokes::U].map(|stokes| map.require(stokes).unwrap());
    Transform::new(map.nside(), 2 * map.nside().get()).analyze_polarization(q, u, 1)
}

/// The mean of a spectrum over a model, each multipole counted by its modes.
fn ratio(spectrum: &[f64], ells: std::ops::Range<usize>, model: impl Fn(usize) -> f64) -> f64 {
    mean(ells.clone().map(|ell| ell as f64 * spectrum[ell] / model(ell)))
        / mean(ells.map(|ell| ell as f64))
}
