//! Cuts against healpy and against fields that are known everywhere.

use ndarray::Array2;
use sky::flat::{self, Estimator, Setup};
use sky::harmonics::{Alm, Beam, Transform};
use sky::patch::{Centre, Cutter, Patch, Sampling, to_sphere};
use sky::region::{Region, Settings};
use sky::simulate::Stream;
use sky::spectra::{Bins, Pair};
use sky::{Map, Ordering, Stokes, Weight};

use crate::support::{Truth, assert_refused, patch, polarized, python, read_table, ring};

const PURE_E: Truth = Truth { amplitude: 1.0, slope: -3.0, ratio: 0.0 };

fn region(lon: f64, lat: f64, map: &Map, settings: &Settings) -> Region {
    let beam = Beam::gaussian(60.0).unwrap();
    let plan = Region::plan(Centre { lon, lat }, map.grid(), &beam, settings, |_| true, None);
    plan.unwrap().region.unwrap()
}

fn average(patch: &Patch, map: &Map) -> sky::patch::PolarizedCut {
    Cutter::new(patch, map.grid(), Sampling::Average).unwrap().polarization(map).unwrap()
}

/// Q + iU = e^(−2iφ)·((1 + cos θ)/2)², which is uniform across the north pole.
fn uniform_at_the_pole(nside: usize) -> Map {
    let grid = ring(nside);
    let plane = |part: fn(f64) -> f64| {
        let value = |(theta, phi): (f64, f64)| part(-2.0 * phi) * (0.5 + 0.5 * theta.cos()).powi(2);
        (0..grid.pixels()).map(|pixel| value(grid.angles(pixel)) as f32).collect()
    };
    polarized(grid, [plane(f64::cos), plane(f64::sin)])
}

#[test]
fn a_pure_e_sky_has_no_b_wherever_it_is_cut() {
    let sky = PURE_E.sky(&Transform::new(ring(256).nside(), 450), 0);
    let mut stream = Stream::new(2, 0, "centres");
    let fixed = [
        (90.0, 0.0),
        (120.0, -30.0),
        (45.0, 45.0),
        (60.0, 75.0),
        (340.0, 90.0),
        (0.0, -90.0),
        (359.9, 89.9),
    ];
    let random = [(); 20]
        .map(|()| (stream.uniform(0.0, 360.0), stream.uniform(-1.0, 1.0).asin().to_degrees()));
    for (side, pixel) in [(64, 27.6), (128, 13.8), (256, 6.9)] {
        let settings = Settings { grid: flat::Grid::square(side, pixel), ..Settings::default() };
        let mut worst = 0.0_f64;
        for (lon, lat) in fixed.into_iter().chain(random) {
            let fit = region(lon, lat, &sky, &settings).fit(&sky, None).unwrap();
            let sum =
                |law: &flat::PowerLaw| law.bandpowers.iter().map(|band| band.value).sum::<f64>();
            worst =
                worst.max((sum(&fit.bb) / sum(&fit.ee)).abs()).max(fit.ratio.unwrap().value.abs());
        }
        println!("pixels of {pixel}′: BB/EE at most {worst:.5}");
        assert!(worst < 0.002);
    }
}

#[test]
fn one_sky_gives_one_fit_whatever_its_nside_and_the_patch_s_pixels() {
    let truth = Truth { ratio: 0.3, ..PURE_E };
    let skies = [512, 128].map(|nside| truth.sky(&Transform::new(ring(nside).nside(), 380), 1));
    for (lon, lat) in [(10.0, 5.0), (50.0, 70.0)] {
        let fit = |sky: &Map, side: usize| {
            let settings = Settings {
                grid: flat::Grid::square(side, 1766.4 / side as f64),
                ..Settings::default()
            };
            let law = region(lon, lat, sky, &settings).fit(sky, None).unwrap().ee;
            (law.amplitude.value, law.slope.unwrap().value)
        };
        let reference = fit(&skies[0], 128);
        for (sky, side) in [(0, 64), (0, 256), (1, 128), (1, 64)] {
            let (amplitude, slope) = fit(&skies[sky], side);
            println!("sky {sky}, side {side}: {amplitude:.3} {slope:.3} against {reference:.3?}");
            assert!(
                (amplitude / reference.0 - 1.0).abs() < 0.02 && (slope - reference.1).abs() < 0.05
            );
        }
    }
}

#[test]
fn te_and_eb_have_the_signs_that_they_have_on_the_sphere() {
    let transform = Transform::new(ring(64).nside(), 128);
    let spectrum: Vec<_> = (0..=128).map(|ell| f64::from(ell >= 2)).collect();
    let alm = Alm::gaussian(&spectrum, &mut Stream::new(3, 0, "sky"));
    let sky = polarized(ring(64), transform.synthesize_polarization(&alm, &alm));
    let patch = patch(200.0, 60.0, 64, 27.6);
    let cutter = Cutter::new(&patch, ring(64), Sampling::Average).unwrap();
    let (t, cut) =
        (cutter.scalar(&transform.synthesize(&alm), None).unwrap(), average(&patch, &sky));
    let [t, q, u] = [t.values, cut.q, cut.u].map(|image| image.mapv(f64::from));
    let keep = Array2::from_elem((64, 64), true);
    let mask = Settings::default().apodization.mask(patch.grid(), keep.view()).unwrap();
    let bins = Bins::from_edges(vec![0.0, 40.0, 90.0, 150.0]).unwrap();
    let setup =
        Setup { bins, temperature: true, polarization: true, purify: flat::Purify::Neither };
    let estimator = Estimator::new(patch.grid(), mask, setup, |_| [1.0; 2]).unwrap();
    let field = estimator.field(Some(t.view()), Some([q.view(), u.view()])).unwrap();
    let power = estimator.bandpowers(&field, &field);
    for pair in Pair::ALL {
        assert!((power[&pair][1] / power[&Pair::TT][1] - 1.0).abs() < 0.15, "{pair}: {power:?}");
    }
}

#[test]
fn averaging_across_the_pole_keeps_the_polarization() {
    let cut = average(&patch(0.0, 90.0, 9, 240.0), &uniform_at_the_pole(64));
    assert!((cut.q[[4, 4]] - 1.0).abs() < 1e-3 && cut.u[[4, 4]].abs() < 1e-3, "{}", cut.q);
}

#[test]
fn weights_add_and_values_average() {
    let grid = ring(256);
    let weights = |value: f32| vec![value; grid.pixels()];
    let map = polarized(grid, [weights(3.0), weights(4.0)]);
    let map = map.with_weight(Weight::QQ, weights(1.0)).unwrap();
    let map = map.with_weight(Weight::UU, weights(1.0 / 3.0)).unwrap();
    let patch = patch(30.0, 20.0, 16, 60.0);
    let cut = average(&patch, &map);
    let mut mean_excess = 0.0;
    for ((row, column), &weight) in cut.weight.indexed_iter() {
        let pixels = patch.grid().pixel_area()
            / patch.magnification(row, column)
            / grid.nside().pixel_area();
        // The two lattices beat against each other, so one pixel's share varies a little.
        let excess = f64::from(weight) / (0.5 * pixels) - 1.0;
        assert!(excess.abs() < 0.05, "{excess}");
        mean_excess += excess / 256.0;
        assert!((cut.q[[row, column]].hypot(cut.u[[row, column]]) - 5.0).abs() < 1e-3);
    }
    assert!(mean_excess.abs() < 2e-3, "{mean_excess}");
}

#[test]
fn no_pixel_size_leaves_gaps_and_missing_pixels_do_not_spread() {
    let mut map = uniform_at_the_pole(64);
    for (side, pixel) in [(256, 6.9), (96, 55.0), (32, 100.0)] {
        for lat in [0.0, 42.0, 65.0, 90.0] {
            assert!(
                average(&patch(3.0, lat, side, pixel), &map).coverage.iter().all(|&c| c >= 0.5)
            );
        }
    }
    let at = map.grid().pixel_at(1.0, 1.0);
    let cuts = [f32::NAN, f32::INFINITY].map(|bad| {
        map.plane_mut(Stokes::Q).unwrap()[at] = bad;
        average(&patch(57.0, 33.0, 16, 120.0), &map)
    });
    assert!(cuts[0] == cuts[1] && cuts[0].q.iter().all(|q| q.abs() < 1.0));
}

#[test]
fn ring_and_nested_maps_give_the_same_bits() {
    let map = uniform_at_the_pole(64);
    let (nested, patch) =
        (map.clone().into_ordering(Ordering::Nested).unwrap(), patch(-20.0, 50.0, 32, 60.0));
    assert_eq!(average(&patch, &map), average(&patch, &nested));
    let cutter = Cutter::new(&patch, map.grid(), Sampling::Average).unwrap();
    assert_refused(cutter.polarization(&nested), "ordering");
}

#[test]
fn the_way_back_restores_the_sphere_inside_the_patch_and_nothing_outside() {
    let map = uniform_at_the_pole(128);
    let patch = patch(77.0, 82.0, 32, 55.0);
    let cut = average(&patch, &map);
    let back = to_sphere(&patch, cut.q.view(), cut.u.view(), map.grid()).unwrap();
    let covered = (map.grid().pixels() - back.missing()) as f64 * map.nside().pixel_area();
    let half = 16.0 * patch.grid().dx;
    assert!((covered / (4.0 * (half * half / (1.0 + half * half)).asin()) - 1.0).abs() < 0.01);
    for ((_, before), (_, after)) in map.planes().zip(back.planes()) {
        assert!(before.iter().zip(after).all(|(a, b)| b.is_nan() || (a - b).abs() < 1e-3));
    }
}

#[test]
fn impossible_patches_are_refused() {
    let new =
        |lat, side, pixel| Patch::new(Centre { lon: 0.0, lat }, flat::Grid::square(side, pixel));
    assert_refused(new(91.0, 64, 10.0), "latitude");
    assert_refused(new(0.0, 1 << 20, 0.2), "pixels on a side");
    for pixel in [0.0, -5.0, f64::NAN, 200.0] {
        assert_refused(new(0.0, 64, pixel), "wide");
    }
    assert_refused(Cutter::new(&patch(0.0, 0.0, 64, 10.0), ring(4), Sampling::Average), "coarse");
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON"]
fn nearest_pixels_are_those_of_healpy_s_gnomonic_projection() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
import healpy as hp, numpy as np
for k, centre in enumerate([(91.3, 0.7), (120.1, -30.2), (60.4, 75), (340.3, 90)]):
    view = hp.projector.GnomonicProj(rot=centre, xsize=40, reso=30)
    np.savetxt(str(k), view.projmap(np.arange(12 * 64**2), lambda *v: hp.vec2pix(64, *v)))
"#;
    python("SKYSIEVE_PYTHON", folder.path(), script);
    let numbers: Vec<_> = (0..ring(64).pixels()).map(|pixel| pixel as f32).collect();
    for (k, (lon, lat)) in
        [(91.3, 0.7), (120.1, -30.2), (60.4, 75.0), (340.3, 90.0)].into_iter().enumerate()
    {
        let cutter = Cutter::new(&patch(lon, lat, 40, 30.0), ring(64), Sampling::Nearest).unwrap();
        let ours = cutter.scalar(&numbers, None).unwrap().values.mapv(f64::from);
        assert_eq!(ours, read_table(&folder.path().join(k.to_string())));
    }
}

#[test]
fn linear_shares_halve_the_noise_and_keep_the_weights() {
    let (grid, mut stream) = (ring(256), sky::simulate::Stream::new(1, 0, "noise"));
    let noise: Vec<f32> = (0..grid.pixels()).map(|_| stream.normal() as f32).collect();
    let [average, linear] = [Sampling::Average, Sampling::Linear].map(|sampling| {
        let cutter = Cutter::new(&patch(30.0, 20.0, 32, 55.0), grid, sampling).unwrap();
        cutter.scalar(&noise, None).unwrap()
    });
    // Along each axis, the squared shares sum to 2/3 in place of 11/12.
    let ratio = linear.values.pow2().sum() / average.values.pow2().sum();
    assert!((ratio - 0.53).abs() < 0.06, "{ratio}");
    assert!((linear.weight.sum() / average.weight.sum() - 1.0).abs() < 0.01);
}
