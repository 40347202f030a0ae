//! Frequency scaling against PySM's own outputs.

use std::path::{Path, PathBuf};

use sky::fits::{Header, ReadOptions, read_map, write_map};
use sky::harmonics::Beam;
use sky::simulate::{Frequency, Law, Planes, cmb_spectrum};
use sky::spectra::{Pair, Theory};
use sky::units::cmb_per_rj;
use sky::{Map, Stokes};

use crate::{assert_near, instrument, plane, settings, simulator};

fn data(relative: &str) -> PathBuf {
    Path::new(&std::env::var("SKYSIEVE_DATA").expect("SKYSIEVE_DATA is not set")).join(relative)
}

fn path(name: &str, ghz: f64) -> PathBuf {
    data(&format!("pysm/n64_components/{name}_{ghz}p0_64.fits"))
}

/// A plane at 30, 100 and 353 GHz in µK_RJ, pixel by pixel.
fn pysm(name: &str, stokes: Stokes) -> Vec<[f64; 3]> {
    let [low, middle, high] = [30.0, 100.0, 353.0].map(|ghz| {
        let options = ReadOptions { ghz: Some(ghz), ..ReadOptions::default() };
        let map = read_map(path(name, ghz), &options).unwrap();
        plane(&map, stokes).map(|value| value / cmb_per_rj(ghz)).collect::<Vec<_>>()
    });
    (0..low.len()).map(|pixel| [low[pixel], middle[pixel], high[pixel]]).collect()
}

/// The `x` between two limits at which a monotonic `law(x)` carries 30 GHz to `ratio` at 100.
fn fit(law: impl Fn(f64) -> Law, ratio: f64, [mut low, mut high]: [f64; 2]) -> f64 {
    for _ in 0..40 {
        let middle = (low + high) / 2.0;
        *(if law(middle).rj(100.0, 30.0) < ratio { &mut low } else { &mut high }) = middle;
    }
    low
}

/// The largest relative error at 353 GHz when each pixel's index is taken from 30 and 100 GHz.
fn worst(name: &str, reference: f64, law: impl Fn(f64) -> Law) -> f64 {
    let pixels = pysm(name, Stokes::T).into_iter().step_by(7).filter(|pixel| pixel[0] > 0.0);
    let error = |[low, middle, high]: [f64; 3]| {
        let shift = |index| (law(index).rj(100.0, reference) / law(index).rj(30.0, reference)).ln();
        let index = ((middle / low).ln() - shift(0.0)) / (shift(1.0) - shift(0.0));
        (low * law(index).rj(353.0, reference) / law(index).rj(30.0, reference) / high - 1.0).abs()
    };
    pixels.map(error).fold(0.0, f64::max)
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn synchrotron_and_free_free_scale_as_in_pysm() {
    let curved = |index| Law::Power { index, curvature: -0.052 };
    let free_free = pysm("check4freef", Stokes::T).into_iter().filter(|pixel| pixel[0] > 0.0);
    let free_free = free_free.flat_map(|[low, middle, high]| {
        [(100.0, middle), (353.0, high)]
            .map(|(ghz, value)| (low * Law::FREE_FREE.rj(ghz, 30.0) / value - 1.0).abs())
    });
    for (name, error) in [
        ("s1", worst("check2synch", 23.0, Law::power)),
        ("s2", worst("check7synch", 23.0, Law::power)),
        ("s3", worst("check10synch", 23.0, curved)),
        ("f1", free_free.fold(0.0, f64::max)),
    ] {
        println!("{name}: {error:.1e}");
        assert!(error < 1e-3, "{name} is off by {error}");
    }
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_cmb_scales_as_in_pysm() {
    let pixels = pysm("check5cmb", Stokes::T).into_iter().filter(|pixel| pixel[0].abs() > 1.0);
    let error = |[low, _, high]: [f64; 3]| (low * Law::Cmb.rj(353.0, 30.0) / high - 1.0).abs();
    let error = pixels.map(error).fold(0.0, f64::max);
    println!("c1: {error:.1e}");
    assert!(error < 1e-3);
}

/// PySM's d1 and d2 have one map of temperature and two of the index. So d1's three frequencies
/// give each pixel's temperature, d2's first two its index, and its third is a prediction.
#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn dust_scales_as_in_pysm() {
    let predicted_over_found = |[low, middle, high]: [f64; 3], kelvin| {
        let index = fit(|index| Law::Dust { index, kelvin }, middle / low, [0.0, 3.0]);
        low * Law::Dust { index, kelvin }.rj(353.0, 30.0) / high
    };
    let error = |(d1, d2)| {
        let (mut cold, mut warm) = (8.0, 60.0);
        for _ in 0..30 {
            let kelvin = (cold + warm) / 2.0;
            *(if predicted_over_found(d1, kelvin) < 1.0 { &mut cold } else { &mut warm }) = kelvin;
        }
        (predicted_over_found(d2, cold) - 1.0).abs()
    };
    let pixels = pysm("check1therm", Stokes::T).into_iter().zip(pysm("check6therm", Stokes::T));
    let error = pixels.step_by(97).map(error).fold(0.0, f64::max);
    println!("d2 from d1: {error:.1e}");
    assert!(error < 1e-3);
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn spinning_dust_follows_pysms_table() {
    let text = std::fs::read_to_string(data("pysm/aux/emissivity.txt")).unwrap();
    let rows = text.lines().map(|line| {
        let cells: Vec<f64> = line.split_whitespace().map(|cell| cell.parse().unwrap()).collect();
        (cells[0], cells[1] / (cells[0] * cells[0]))
    });
    let rows: Vec<_> = rows.filter(|row| (4.0..=470.0).contains(&row.0)).collect();
    let &(reference, unit) = rows.iter().find(|row| row.0 > 30.0).unwrap();
    let law = Law::Ame { peak_ghz: 30.0 };
    let errors = rows.iter().map(|&(ghz, rj)| (law.rj(ghz, reference) * unit / rj - 1.0).abs());
    let error = errors.fold(0.0, f64::max);
    println!("spinning dust: {error:.1e}");
    assert!(error < 1e-3);
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn a_template_with_an_index_map_gives_pysms_map_at_another_frequency() {
    let folder = tempfile::tempdir().unwrap();
    let indices = pysm("check2synch", Stokes::T).into_iter();
    let indices =
        indices.map(|[low, middle, _]| ((middle / low).ln() / f64::ln(10.0 / 3.0)) as f32);
    let settings = settings(64, Planes::All);
    let map = Map::new(sky::Grid::ring(settings.nside)).with(Stokes::T, indices.collect()).unwrap();
    let index_file = folder.path().join("index.fits");
    write_map(&index_file, &map, &Header::new()).unwrap();
    let [scaled, direct] = [30.0, 353.0].map(|ghz| {
        let file = path("check2synch", ghz);
        let model = format!(
            "[component.s]\nghz = {ghz}\ntemplate.file = {file:?}\nlaw.power.index.map = {index_file:?}"
        );
        let simulator = simulator(&instrument("wmap"), &model, settings.clone());
        simulator.sky(0, 0).truth("s", Frequency::Ghz(353.0), &Beam::gaussian(180.0).unwrap()).unwrap()
    });
    for stokes in Stokes::ALL {
        let errors = plane(&scaled, stokes).zip(plane(&direct, stokes)).map(|(a, b)| (a - b).abs());
        let error = errors.fold(0.0, f64::max) / plane(&direct, stokes).fold(0.0, f64::max);
        println!("template {stokes}: {error:.1e}");
        assert!(error < 1e-3);
    }
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_built_in_cmb_spectrum_is_plancks() {
    let planck = Theory::read(&data("cmb_theory/planck2018_lcdm_cl_v3.fits")).unwrap();
    for (pair, tolerance) in [(Pair::TT, 0.01), (Pair::EE, 0.02), (Pair::BB, 0.03)] {
        let (ours, theirs) = (cmb_spectrum().cl(pair, 1500), planck.cl(pair, 1500));
        (30..=1500).for_each(|ell| assert_near(ours[ell], theirs[ell], tolerance));
    }
}
