use sky::harmonics::{
    Beam, Smoothing, SmoothingOptions, Spin, Transform, match_beam, pixel_window, smooth,
};
use sky::{Map, Ordering, Stokes, Weight};

use crate::support::*;

fn gaussian(fwhm_arcmin: f64) -> Beam {
    Beam::gaussian(fwhm_arcmin).unwrap()
}

/// Polarization that is uniform across the north pole, where Q and U themselves wind.
fn uniform_over_the_pole(n: usize) -> Map {
    let size = |theta: f64| ((1.0 + theta.cos()) / 2.0).powi(2);
    let q = sampled(n, |theta, phi| size(theta) * (2.0 * phi).cos());
    let u = sampled(n, |theta, phi| -size(theta) * (2.0 * phi).sin());
    map_of(n, [(Stokes::Q, q), (Stokes::U, u)])
}

fn polar_amplitude(map: &Map) -> f32 {
    map.plane(Stokes::Q).unwrap()[0].hypot(map.plane(Stokes::U).unwrap()[0])
}

fn map_error(got: &Map, expected: &Map) -> f64 {
    let values = |map: &Map| -> Vec<f32> { map.planes().flat_map(|(_, p)| p.to_vec()).collect() };
    relative_error(&values(got), &values(expected))
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_w_map_is_smoothed_as_healpix_does() {
    let options = SmoothingOptions { lmax: Some(64), gaps_as_zero: true, ..Default::default() };
    let smoothing = Smoothing::new(nside(32), &Beam::default(), &gaussian(600.0), options).unwrap();
    let name = "wmap_band_iqumap_r9_7yr_W_v4_udgraded32";
    for (folder, suffix) in [("wmap/maps_7yr_n32", ""), ("fits_zoo/healpy_tests", "_masked")] {
        let map = stored_map(&format!("{folder}/{name}{suffix}.fits"));
        let got = smoothing.apply(&map).unwrap();
        assert_eq!(got.missing(), map.missing());
        let expected = format!("fits_zoo/healpy_tests/{name}{suffix}_smoothed10deg_fortran.fits");
        for ((_, got), (_, expected)) in got.planes().zip(stored_map(&expected).planes()) {
            let pixels = got.iter().zip(expected).filter(|(got, _)| !got.is_nan());
            let (got, expected): (Vec<f32>, Vec<f32>) = pixels.unzip();
            assert_below(relative_error(&got, &expected), 1e-5, "smoothing");
        }
    }
}

#[test]
fn a_missing_pixel_stays_missing_and_neither_spreads_nor_dims_its_neighbours() {
    for bad in [f32::NAN, f32::INFINITY] {
        let mut ones = vec![1.0; 3072];
        ones[1500] = bad;
        let map = map_of(16, Stokes::ALL.map(|stokes| (stokes, ones.clone())));
        let smoothed = smooth(&map, &gaussian(600.0)).unwrap();
        let t = smoothed.plane(Stokes::T).unwrap();
        assert!(smoothed.missing() == 1 && t[1500].is_nan());
        assert!(t.iter().all(|value| value.is_nan() || (value - 1.0).abs() < 1e-5));
    }
}

#[test]
fn polarization_keeps_its_size_up_to_the_edge_of_a_footprint() {
    let mut map = uniform_over_the_pole(32);
    let whole = smooth(&map, &gaussian(300.0)).unwrap();
    map.blank(&(0..12_288).map(|pixel| map.grid().vector(pixel)[0] < 0.0).collect::<Vec<_>>());
    let half = smooth(&map, &gaussian(300.0)).unwrap();
    assert_eq!(half.missing(), map.missing());
    let pixels = half.planes().zip(whole.planes()).flat_map(|((_, a), (_, b))| a.iter().zip(b));
    // With the gap counted as zero, the edge would be off by 0.3.
    assert_below(pixels.map(|(a, b)| f64::from((a - b).abs())).fold(0.0, f64::max), 0.04, "edge");
}

#[test]
fn ordering_makes_no_difference() {
    let ring = uniform_over_the_pole(16).with(Stokes::T, sampled(16, |t, _| t.cos())).unwrap();
    let nested = |map: Map| map.into_ordering(Ordering::Nested).unwrap();
    let smoothed = |map: &Map| smooth(map, &gaussian(400.0)).unwrap();
    assert!(smoothed(&nested(ring.clone())) == nested(smoothed(&ring)));
    let coarse = |map: &Map| map.resample(nside(4)).unwrap();
    assert!(coarse(&nested(ring.clone())) == nested(coarse(&ring)));
}

#[test]
fn polarization_survives_smoothing_and_resampling_at_the_pole() {
    let map = uniform_over_the_pole(64);
    let smoothed = smooth(&map, &gaussian(300.0)).unwrap();
    assert!((polar_amplitude(&smoothed) - 0.998).abs() < 1e-3);
    let coarse = map.resample(nside(8)).unwrap();
    assert!((polar_amplitude(&coarse) - 0.995).abs() < 3e-3);
    // A pixel's mean differs a little from the value at its centre; without transport, by 0.24.
    for n in [8, 12, 63, 128] {
        let error = map_error(&map.resample(nside(n)).unwrap(), &uniform_over_the_pole(n));
        assert_below(error, 1e-2, "resampling");
    }
}

#[test]
fn coarser_pixels_average_what_is_there_and_add_its_weights() {
    let grid = sky::Grid::new(nside(2), Ordering::Nested, sky::Frame::Galactic).unwrap();
    let repeat = |values: [f32; 4]| values.repeat(12);
    let mut map = Map::new(grid).with(Stokes::T, repeat([1.0, 2.0, 6.0, f32::NAN])).unwrap();
    map.plane_mut(Stokes::T).unwrap()[4..8].fill(f32::NAN);
    let plain = map.resample(nside(1)).unwrap();
    assert_eq!((plain.plane(Stokes::T).unwrap()[0], plain.missing()), (3.0, 1));

    let map = map.with_weight(Weight::TT, repeat([4.0, 3.0, 1.0, 9.0])).unwrap();
    let weighted = map.resample(nside(1)).unwrap();
    assert_eq!(weighted.plane(Stokes::T).unwrap()[0], 2.0);
    assert_eq!(weighted.weight(Weight::TT).unwrap()[..2], [8.0, 0.0]);
    assert_eq!(weighted.resample(nside(2)).unwrap().weight(Weight::TT).unwrap()[0], 2.0);

    let weigh = |map: Map, weight| map.with_weight(weight, vec![2.0; 3072]).unwrap();
    let polarized = [Weight::QQ, Weight::UU].into_iter().fold(uniform_over_the_pole(16), weigh);
    let coarse = polarized.resample(nside(4)).unwrap();
    assert_below(relative_error(coarse.weight(Weight::UU).unwrap(), &[32.0; 192]), 1e-6, "weights");
}

#[test]
fn matching_beams_and_resolution_gives_the_sky_as_seen_with_them() {
    let seen = |n: usize, fwhm: f64| {
        let [t, e, b] = [(1, Spin::Zero), (2, Spin::Two), (3, Spin::Two)].map(|(seed, spin)| {
            let (mut alm, window) = (white(40, seed), pixel_window(nside(n), 40, spin));
            alm.filter(|ell| window[ell] * gaussian(fwhm).at(ell as f64, spin));
            alm
        });
        let transform = Transform::new(nside(n), 40);
        let [q, u] = transform.synthesize_polarization(&e, &b);
        map_of(n, Stokes::ALL.into_iter().zip([transform.synthesize(&t), q, u]))
    };
    let (map, from, to) = (seen(64, 120.0), gaussian(120.0), gaussian(500.0));
    assert_below(map_error(&match_beam(&map, &from, &to).unwrap(), &seen(64, 500.0)), 1e-5, "beam");
    let options = SmoothingOptions { nside: Some(nside(16)), ..Default::default() };
    let coarse = Smoothing::new(nside(64), &from, &to, options).unwrap().apply(&map).unwrap();
    assert_below(map_error(&coarse, &seen(16, 500.0)), 1e-5, "resolution");
    assert!(match_beam(&map, &from, &from).unwrap() == map);
    assert_refused(match_beam(&map, &to, &from), "sharpen");
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn every_wmap_beam_widens_to_one_degree_but_k_does_not_narrow_to_w() {
    let beam =
        |name| Beam::read(&data(&format!("wmap/beams_9yr/wmap_ampl_bl_{name}_9yr_v5p1.txt")));
    let filter = |from, to: &Beam| Smoothing::new(nside(512), &from, to, Default::default());
    for name in ["K1", "Ka1", "Q1", "V1", "W1"] {
        filter(beam(name).unwrap(), &gaussian(60.0)).unwrap();
    }
    assert_refused(filter(beam("K1").unwrap(), &beam("W1").unwrap()), "sharpen");
    assert_refused(filter(beam("K1").unwrap(), &gaussian(45.0)), "sharpen");
}
