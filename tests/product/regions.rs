//! `regions`, from files to its table.

use serde_json::Value;
use skysieve::sky::fits::{Header, write_map};
use skysieve::sky::harmonics::{Alm, Beam, Spin, Transform, pixel_window};
use skysieve::sky::mask::Mask;
use skysieve::sky::observation::{Filter, ObservedBand};
use skysieve::sky::simulate::Stream;
use skysieve::sky::{Frame, Grid, Map, Nside, Ordering, Stokes, UNSEEN};

use crate::bands::Style;
use crate::support::Scratch;

fn grid(nside: usize) -> Grid {
    Grid::ring(Nside::new(nside).unwrap())
}

/// EE = 2·(ℓ/80)^−3 and BB a quarter of that, through a 1° beam.
fn sky() -> Map {
    let (grid, beam) = (grid(128), Beam::gaussian(60.0).unwrap());
    let window = pixel_window(grid.nside(), 383, Spin::Two);
    let mut stream = Stream::new(1, 0, "sky");
    let [e, b] = [2.0, 0.5].map(|amplitude| {
        let power = |ell: usize| {
            let seen = window[ell] * beam.at(ell as f64, Spin::Two);
            amplitude * (ell.max(2) as f64 / 80.0).powi(-3) * seen * seen
        };
        Alm::gaussian(&(0..=383).map(power).collect::<Vec<_>>(), &mut stream)
    });
    let [q, u] = Transform::new(grid.nside(), 383).synthesize_polarization(&e, &b);
    Map::new(grid).with(Stokes::Q, q).unwrap().with(Stokes::U, u).unwrap()
}

fn with_sky(map: &Map) -> Scratch {
    let scratch = Scratch::new();
    scratch.save("sky.fits", map, &Style::default());
    scratch
}

fn write_plane(scratch: &Scratch, name: &str, grid: Grid, value: impl Fn([f64; 3]) -> f32) {
    let values = (0..grid.pixels()).map(|pixel| value(grid.vector(pixel))).collect();
    let map = Map::new(grid).with(Stokes::T, values).unwrap();
    write_map(&scratch.path(name), &map, &Header::new()).unwrap();
}

fn words(line: &str) -> Vec<&str> {
    ["regions", "-o", "fit.csv"].into_iter().chain(line.split(' ')).collect()
}

fn rows(scratch: &Scratch, line: &str) -> Vec<Value> {
    scratch.json(words(line))["regions"].as_array().unwrap().clone()
}

/// How many errors a fitted quantity lies from `truth`.
fn pull(measured: &Value, truth: f64) -> f64 {
    (measured["value"].as_f64().unwrap() - truth) / measured["error"].as_f64().unwrap()
}

#[test]
fn the_twelve_patches_are_fitted_except_the_two_outside_the_survey() {
    let mut map = sky();
    let footprint = Mask::quijote(map.grid()).unwrap();
    map.blank(&footprint.values().iter().map(|&kept| kept == 0.0).collect::<Vec<_>>());
    let scratch = with_sky(&map);
    for row in rows(&scratch, "sky.fits --beam 60") {
        let fit = &row["fit"];
        assert_eq!(fit.is_null(), row["region"] == 9 || row["region"] == 20, "{row}");
        if !fit.is_null() {
            let pulls = [
                (&fit["ee"]["amplitude"], 2.0),
                (&fit["ee"]["slope"], -3.0),
                (&fit["ratio"], 0.25),
            ];
            assert!(
                pulls.iter().all(|&(measured, truth)| pull(measured, truth).abs() < 4.0),
                "{row}"
            );
        }
    }
    let table = std::fs::read_to_string(scratch.path("fit.csv")).unwrap();
    let lines: Vec<_> = table.lines().collect();
    assert!(
        lines.len() == 13 && lines[0].starts_with("lon,lat,A_EE,A_EE_err,alpha_EE,alpha_EE_err,")
    );
    assert_eq!(lines[7], "275,-75,,,,,,,,,,,,,0,9,not enough data");
    assert_eq!(scratch.names(), ["fit.csv", "fit.png", "sky.fits"]);
}

#[test]
fn ordering_unit_convention_threads_and_a_stated_beam_change_nothing() {
    let map = sky();
    let scratch = with_sky(&map);
    let header = Header::new().with("POLCCONV", "IAU", "").with_beam(60.0);
    let factors = [1e-6, 1e-6, -1e-6];
    let style =
        Style { ordering: Ordering::Nested, unit: "K_CMB", factors, header, ..Style::default() };
    scratch.save("other.fits", &map, &style);
    let expected = rows(&scratch, "sky.fits --beam 60 --at -30,-80 --threads 1");
    assert_eq!(rows(&scratch, "sky.fits --beam 60 --at -30,-80 --threads 3"), expected);
    for line in ["other.fits --at 330,-80", "other.fits sky.fits --beam 60 --at -30,-80"] {
        let fit = &rows(&scratch, line)[0]["fit"];
        for (spectrum, quantity) in [("ee", "amplitude"), ("bb", "amplitude"), ("bb", "slope")] {
            let usual = expected[0]["fit"][spectrum][quantity]["value"].as_f64().unwrap();
            assert!(pull(&fit[spectrum][quantity], usual).abs() < 1e-3, "{line}");
        }
    }
}

#[test]
fn what_a_masked_pixel_holds_does_not_matter() {
    let mut map = sky();
    let scratch = Scratch::new();
    let nested = grid(64).with_ordering(Ordering::Nested).unwrap();
    write_plane(&scratch, "mask.fits", nested, |[x, _, _]| f32::from(x < 0.999));
    let at = map.grid().pixel_towards([1.0, 0.0, 0.0]);
    let fits = [0.0, UNSEEN, f32::NAN, 1e9].map(|value| {
        map.plane_mut(Stokes::Q).unwrap()[at] = value;
        scratch.save("sky.fits", &map, &Style::default());
        rows(&scratch, "sky.fits --beam 60 --mask mask.fits --at 2,3")
    });
    assert!(fits.iter().all(|fit| *fit == fits[0]));
    assert!(pull(&fits[0][0]["fit"]["ee"]["slope"], -3.0).abs() < 4.0);
}

#[test]
fn a_mask_keeps_every_pixel_whose_weight_is_above_zero() {
    let scratch = with_sky(&sky());
    let weight = |[x, y, _]: [f64; 3]| if x > 0.999 { 0.0 } else { 0.1 + 0.9 * y.abs() as f32 };
    write_plane(&scratch, "weights.fits", grid(64), weight);
    write_plane(&scratch, "sharp.fits", grid(64), |vector| f32::from(weight(vector) > 0.0));
    let [weighted, sharp] = ["weights.fits", "sharp.fits"]
        .map(|mask| rows(&scratch, &format!("sky.fits --beam 60 --at 2,3 --mask {mask}")));
    assert!(weighted == sharp && sharp[0]["observed"].as_f64().unwrap() > 0.9);
}

#[test]
fn b_has_its_own_beam_and_two_maps_have_theirs() {
    let scratch = with_sky(&sky());
    let row = |ell: usize| {
        let [e, b] =
            [60.0, 70.0].map(|fwhm| Beam::gaussian(fwhm).unwrap().at(ell as f64, Spin::Two));
        format!("{ell} 1 {e} {b}\n")
    };
    let table: String = (0..400).map(row).collect();
    std::fs::write(scratch.path("beams.txt"), format!("l T E B\n{table}")).unwrap();
    let slope = |beams: &str, spectrum: &str| {
        let fit = &rows(&scratch, &format!("sky.fits sky.fits --at 0,45 {beams}"))[0]["fit"];
        fit[spectrum]["slope"]["value"].as_f64().unwrap()
    };
    assert!((slope("--beam beams.txt", "ee") - slope("--beam 60", "ee")).abs() < 1e-3);
    assert!((slope("--beam beams.txt", "bb") - slope("--beam 70", "bb")).abs() < 1e-3);
    assert!((slope("--beam 10 --beam 70", "ee") - slope("--beam 50", "ee")).abs() < 1e-9);
}

#[test]
fn a_map_that_a_network_has_filtered_is_refused() {
    let scratch = Scratch::new();
    let band = ObservedBand {
        component: Some("synchrotron".into()),
        filters: vec![Filter::Wiener],
        ..ObservedBand::default()
    };
    band.write(&scratch.path("out.fits"), &sky(), &Header::new()).unwrap();
    for command in ["regions", "spectra"] {
        scratch.refuses([command, "out.fits", "-o", "fit.csv"], &["out.fits", "filtered", "study"]);
    }
    assert!(rows(&scratch, "out.fits --at 0,45 --trust-inputs")[0]["fit"].is_object());
}

#[test]
fn a_label_map_keeps_each_patch_inside_its_region() {
    let mut map = sky();
    let grid = map.grid();
    for (pixel, q) in map.plane_mut(Stokes::Q).unwrap().iter_mut().enumerate() {
        *q *= if grid.vector(pixel)[2] < -0.02 { 1000.0 } else { 1.0 };
    }
    let scratch = with_sky(&map);
    write_plane(&scratch, "labels.fits", self::grid(64), |[x, _, z]| match (x, z) {
        (..0.0, _) => 0.0,
        (_, 0.0..) => 7.0,
        _ => 8.0,
    });
    let rows = rows(&scratch, "sky.fits --beam 60 --labels labels.fits --at 0,5 --at 180,5");
    assert!(rows[0]["region"] == 7 && rows[0]["observed"] == 1.0);
    assert!(pull(&rows[0]["fit"]["ee"]["amplitude"], 2.0).abs() < 4.0, "{}", rows[0]);
    assert!(rows[1]["region"].is_null() && rows[1]["fit"].is_null());
}

#[test]
fn centres_are_galactic_in_a_map_of_another_frame() {
    let equatorial = Grid::new(grid(128).nside(), Ordering::Ring, Frame::Equatorial).unwrap();
    let (sky, mut map) = (sky(), Map::new(equatorial));
    for (stokes, values) in sky.planes() {
        map = map.with(stokes, values.to_vec()).unwrap();
    }
    let southern = (0..equatorial.pixels()).map(|pixel| equatorial.vector(pixel)[2] < 0.0);
    map.blank(&southern.collect::<Vec<_>>());
    // These lie at declinations of 33° and −29°.
    let rows = rows(&with_sky(&map), "sky.fits --at 120,-30 --at 0,0");
    assert!(rows[0]["observed"] == 1.0 && rows[1]["observed"] == 0.0);
}

#[test]
fn mistakes_get_a_message_and_leave_no_file() {
    let map = sky();
    let scratch = with_sky(&map);
    scratch.save("coarse.fits", &map.resample(grid(32).nside()).unwrap(), &Style::default());
    write_plane(&scratch, "zeros.fits", grid(8), |_| 0.0);
    write_plane(&scratch, "halves.fits", grid(8), |_| 0.5);
    let equatorial = Grid::new(grid(8).nside(), Ordering::Ring, Frame::Equatorial).unwrap();
    write_plane(&scratch, "turned.fits", equatorial, |_| 1.0);
    std::fs::write(scratch.path("beam.txt"), "0 1\n100 0.8\n").unwrap();
    for (line, expected) in [
        ("zeros.fits", &["zeros.fits", "Stokes Q"][..]),
        ("coarse.fits", &["nside 32"]),
        ("sky.fits coarse.fits", &["nside 32"]),
        ("sky.fits --beam beam.txt", &["beam.txt", "ends at ℓ = 100"]),
        ("sky.fits --beam -3", &["beam"]),
        ("sky.fits --mask zeros.fits", &["zeros.fits", "keeps no pixel"]),
        ("sky.fits --mask turned.fits", &["turned.fits", "frame"]),
        ("sky.fits --labels turned.fits", &["turned.fits", "frame"]),
        ("sky.fits --labels halves.fits", &["halves.fits", "whole numbers"]),
        ("sky.fits --bin 5", &["no modes"]),
        ("sky.fits --bin nan", &["bins"]),
        ("sky.fits --lmin 180", &["three"]),
        ("sky.fits --size 16", &["smaller pixels"]),
        ("sky.fits --size 100000", &["on a side"]),
        ("sky.fits --apodize 0", &["width"]),
    ] {
        scratch.refuses(words(line), expected);
    }
    scratch.refuses(["regions", "sky.fits", "-o", "sky.fits"], &["sky.fits", "input"]);
    assert_eq!(scratch.run(words("sky.fits --at 30,120")).status.code(), Some(2));
}
