use std::f64::consts::PI;

use sky::fits::Fits;
use sky::harmonics::{Alm, Complex, Spin, Transform, pixel_window};
use sky::{Grid, Stokes};

use crate::support::*;

/// The harmonic of spin `s` at φ = 0, by the explicit sum of Goldberg et al. (1967).
fn harmonic(s: i32, l: i32, m: i32, theta: f64) -> f64 {
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let choose = |n: i32, k: i32| factorial(n) / (factorial(k) * factorial(n - k));
    let (sin, cos) = (theta / 2.0).sin_cos();
    let term = |r: i32| {
        let power = 2 * r + s - m;
        let sign = (-1f64).powi(l - r - s + m);
        sign * choose(l - s, r)
            * choose(l + s, r + s - m)
            * cos.powi(power)
            * sin.powi(2 * l - power)
    };
    let ratio = factorial(l + m) * factorial(l - m) / (factorial(l + s) * factorial(l - s));
    let sum: f64 = ((m - s).max(0)..=(l - s).min(l + m)).map(term).sum();
    (ratio * f64::from(2 * l + 1) / (4.0 * PI)).sqrt() * sum
}

/// Σ (a + ib)·Y over all orders, for the real fields a and b.
fn direct_sum(s: i32, a: &Alm, b: &Alm, (theta, phi): (f64, f64)) -> Complex {
    let term = |(l, m): (i32, i32)| {
        let [a, b] = [a, b].map(|alm| alm[(l as usize, m.unsigned_abs() as usize)]);
        let [a, b] = [a, b].map(|v| if m < 0 { v.conj() * (-1f64).powi(m) } else { v });
        (a + b * Complex::I) * harmonic(s, l, m, theta) * Complex::cis(f64::from(m) * phi)
    };
    (s..=a.lmax() as i32).flat_map(|l| (-l..=l).map(move |m| (l, m))).map(term).sum()
}

#[test]
fn synthesis_equals_the_sum_of_the_harmonics() {
    for (n, lmax) in [(1, 2), (1, 9), (2, 5), (3, 12), (5, 7)] {
        let (transform, grid) = (Transform::new(nside(n), lmax), Grid::ring(nside(n)));
        let (a, b) = (Alm::gaussian(&vec![1.0; lmax + 1], &mut rng(1)), white(lmax, 2));
        let sums = |s| (0..grid.pixels()).map(|p| direct_sum(s, &a, &b, grid.angles(p))).collect();
        let (scalar, tensor): (Vec<_>, Vec<_>) = (sums(0), sums(2));
        let [q, u] = transform.synthesize_polarization::<f64>(&a, &b);
        for (got, expected) in [
            (transform.synthesize(&a), scalar.iter().map(|v| v.re).collect::<Vec<_>>()),
            (q, tensor.iter().map(|v| -v.re).collect()),
            (u, tensor.iter().map(|v| -v.im).collect()),
        ] {
            assert_below(relative_error(&got, &expected), 1e-12, "synthesis");
        }
    }
}

#[test]
fn analysis_is_the_adjoint_of_synthesis() {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let alm_dot = |a: &Alm, b: &Alm| -> f64 {
        a.cross_spectrum(b).iter().enumerate().map(|(l, cl)| (2 * l + 1) as f64 * cl).sum()
    };
    for (n, lmax) in [(1, 3), (7, 30), (4, 700), (100, 11), (64, 191)] {
        let transform = Transform::new(nside(n), lmax);
        let [e, b, x, y] = [1, 2, 3, 4].map(|seed| white(lmax, seed));
        let [x, y] = [x, y].map(|alm| transform.synthesize::<f64>(&alm));
        let [q, u] = transform.synthesize_polarization(&e, &b);
        let [xe, xb] = transform.analyze_polarization(&x, &y, 0);
        let harmonic =
            [alm_dot(&transform.analyze(&x, 0), &e), alm_dot(&xe, &e) + alm_dot(&xb, &b)];
        let pixel = [dot(&transform.synthesize(&e), &x), dot(&q, &x) + dot(&u, &y)];
        let pixel = pixel.map(|sum| sum * nside(n).pixel_area());
        assert_below(relative_error(&harmonic, &pixel), 1e-10, "adjoint");
    }
}

#[test]
fn iterations_recover_a_band_limited_sky() {
    let transform = Transform::new(nside(64), 128);
    let (e, b) = (white(128, 1), white(128, 2));
    let t = transform.analyze(&transform.synthesize::<f64>(&e), 10);
    let [q, u] = transform.synthesize_polarization::<f64>(&e, &b);
    let [got_e, got_b] = transform.analyze_polarization(&q, &u, 10);
    for (got, expected) in [(t, &e), (got_e, &e), (got_b, &b)] {
        assert_below(alm_error(&got, expected), 1e-9, "round trip");
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let [one, five] = [1, 5].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let transform = Transform::new(nside(96), 200);
            let [q, u] = transform.synthesize_polarization::<f64>(&white(200, 1), &white(200, 2));
            transform.analyze_polarization(&q, &u, 1)
        })
    });
    assert!(one == five);
}

#[test]
fn every_processor_gives_these_bits() {
    let map: Vec<f64> = (0..nside(24).pixels()).map(|at| (at * at % 101) as f64).collect();
    let transform = Transform::new(nside(24), 71);
    let [e, b] = transform.analyze_polarization(&map, &map, 1);
    let maps = transform.synthesize_polarization::<f64>(&e, &b).concat();
    let bits = maps.iter().fold(0, |sum: u64, value| sum.rotate_left(7) ^ value.to_bits());
    assert_eq!(bits, 13_059_393_412_426_802_795);
}

#[test]
fn gaussian_skies_have_the_spectra_asked_for_and_grow_by_detail() {
    let spectra = [4.0, 2.0, 0.5, -1.5].map(|power| vec![power; 201]);
    let draw = |lmax| Alm::gaussian_teb(lmax, spectra.each_ref().map(Vec::as_slice), &mut rng(7));
    let [t, e, b] = draw(200);
    let mean = |a: &Alm, b: &Alm| a.cross_spectrum(b)[100..200].iter().sum::<f64>() / 100.0;
    let got = [mean(&t, &t), mean(&e, &e), mean(&b, &b), mean(&t, &e), mean(&e, &b)];
    assert_below(relative_error(&got, &[4.0, 2.0, 0.5, -1.5, 0.0]), 0.025, "spectra");
    assert_eq!(draw(50)[1].cross_spectrum(&e), e.spectrum()[..=50]);
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn pixel_windows_match_those_of_healpix() {
    for n in [16, 32, 64, 128, 256, 512] {
        let fits = Fits::open(data(&format!("healpix_aux/pixel_window_n{n:04}.fits"))).unwrap();
        for (column, spin) in [Spin::Zero, Spin::Two].into_iter().enumerate() {
            let (ours, theirs) =
                (pixel_window(nside(n), 3 * n, spin), fits.hdus[1].column_at(column));
            let ratios: Vec<f64> = ours.iter().zip(theirs.unwrap()).map(|(a, b)| a / b).collect();
            let error = relative_error(&ratios[2..], &vec![1.0; 3 * n - 1]);
            assert_below(error, 5e-3, &format!("pixel window, nside {n}, {spin:?}"));
        }
    }
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_w_map_has_the_spectra_that_anafast_found() {
    let mut map = stored_map("wmap/maps_7yr_n32/wmap_band_iqumap_r9_7yr_W_v4_udgraded32.fits");
    let mask = "wmap/maps_7yr_n32/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits";
    let kept = stored_map(mask).take(Stokes::T).unwrap();
    let masked = |plane: Vec<f32>| -> Vec<f64> {
        plane.iter().zip(&kept).map(|(&value, &kept)| f64::from(value * kept)).collect()
    };
    let [t, q, u] = Stokes::ALL.map(|stokes| masked(map.take(stokes).unwrap()));
    let monopole = t.iter().sum::<f64>() / f64::from(kept.iter().sum::<f32>());
    let t: Vec<f64> =
        t.iter().zip(&kept).map(|(t, &kept)| t - monopole * f64::from(kept)).collect();
    let transform = Transform::new(nside(32), 64);
    let (t, [e, b]) = (transform.analyze(&t, 3), transform.analyze_polarization(&q, &u, 3));
    let name = "cl_wmap_band_iqumap_r9_7yr_W_v4_udgraded32_IQU_lmax64_rmmono_3iter.fits";
    let fits = Fits::open(data("fits_zoo/healpy_tests").join(name)).unwrap();
    let pairs = [(&t, &t), (&e, &e), (&b, &b), (&t, &e), (&t, &b), (&e, &b)];
    for (column, (a, b)) in pairs.into_iter().enumerate() {
        let expected = fits.hdus[1].column_at(column).unwrap();
        assert_below(relative_error(&a.cross_spectrum(b), &expected), 1e-5, "anafast");
    }
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON"]
fn analysis_of_noise_matches_healpy() {
    let script = "
import healpy as hp
maps = np.random.default_rng(1).normal(size=(3, 12 * 48**2))
for row in maps: show(row)
for iterations in (0, 3):
    for alm in hp.map2alm(maps, lmax=143, iter=iterations): show(alm.view(float))";
    let rows = python("SKYSIEVE_PYTHON", script);
    let transform = Transform::new(nside(48), 143);
    for (iterations, expected) in [0, 3].into_iter().zip(rows[3..].chunks(3)) {
        let [e, b] = transform.analyze_polarization(&rows[1], &rows[2], iterations);
        for (alm, expected) in [transform.analyze(&rows[0], iterations), e, b].iter().zip(expected)
        {
            let got: Vec<f64> = alm.values().iter().flat_map(|v| [v.re, v.im]).collect();
            assert_below(relative_error(&got, expected), 1e-10, "healpy");
        }
    }
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON"]
fn nside_2048_matches_ducc0_from_pole_to_equator() {
    const RINGS: [usize; 8] = [0, 1, 9, 150, 760, 2047, 4095, 8190];
    let script = format!(
        "
import ducc0
info = ducc0.healpix.Healpix_Base(2048, 'RING').sht_info()
m = np.repeat(np.arange(4097), np.arange(4097, 0, -1))
ell = np.arange(m.size) - m * (2 * 4096 + 1 - m) // 2
e = (ell * ell * 31 + m * m * 17 + ell * m) % 101 - 50 + 1j * (m * (ell + 3) % 7)
rings = {{key: info[key][{RINGS:?}] for key in ('theta', 'nphi', 'phi0')}}
start = np.cumsum(rings['nphi']) - rings['nphi']
alm = np.array([e, 0 * e]) * (ell >= 2)
for row in ducc0.sht.synthesis(alm=alm, spin=2, lmax=4096, ringstart=start, **rings): show(row)"
    );
    let mut e = Alm::zeros(4096);
    for (l, m) in (0..=4096).flat_map(|m| (m..=4096).map(move |l| (l, m))) {
        let re = ((l * l * 31 + m * m * 17 + l * m) % 101) as f64 - 50.0;
        e[(l, m)] = Complex::new(re, (m * (l + 3) % 7) as f64);
    }
    let maps = Transform::new(nside(2048), 4096).synthesize_polarization::<f32>(&e, &Alm::zeros(0));
    for (map, expected) in maps.iter().zip(python("SKYSIEVE_PYTHON", &script)) {
        let mut rest = expected.as_slice();
        for ring in RINGS.map(|index| nside(2048).ring(index)) {
            let expected = rest.split_off(..ring.len).unwrap();
            assert_below(relative_error(&map[ring.pixels()], expected), 2e-7, "ducc0");
        }
    }
}
