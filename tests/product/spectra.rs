//! `skysieve spectra`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use skysieve::sky::fits::{Header, Table, TableColumn, write_map, write_tables};
use skysieve::sky::harmonics::{Alm, Transform};
use skysieve::sky::mask::{Mask, Taper};
use skysieve::sky::simulate::Stream;
use skysieve::sky::spectra::{Pair, Theory, dl_per_cl};
use skysieve::sky::{Frame, Grid, Map, Nside, Ordering, Stokes};

use crate::support::{Scratch, data, required};

type Columns = BTreeMap<String, Vec<f64>>;

fn grid(nside: usize, frame: Frame) -> Grid {
    Grid::new(Nside::new(nside).unwrap(), Ordering::Ring, frame).unwrap()
}

/// A sky of nside 32 without B modes.
fn sky() -> Map {
    let grid = grid(32, Frame::Galactic);
    let cl: Vec<f64> = (0..48).map(|l| f64::from(l >= 2) / f64::from(l * l + 1)).collect();
    let [t, e, b] = Alm::gaussian_teb(47, [&cl, &cl, &[], &[]], &mut Stream::new(1, 0, "sky"));
    let transform = Transform::new(grid.nside(), 47);
    let [q, u] = transform.synthesize_polarization(&e, &b);
    let planes = Stokes::ALL.into_iter().zip([transform.synthesize(&t), q, u]);
    planes.fold(Map::new(grid), |map, (stokes, plane)| map.with(stokes, plane).unwrap())
}

fn save(scratch: &Scratch, name: &str, map: &Map) {
    write_map(&scratch.path(name), map, &Header::new()).unwrap();
}

/// A folder with `sky.fits` and a sharp `mask.fits`.
fn scene() -> (Scratch, Mask) {
    let (scratch, mask) = (Scratch::new(), Mask::quijote(sky().grid()).unwrap());
    save(&scratch, "sky.fits", &sky());
    save(&scratch, "mask.fits", &mask.to_map().unwrap());
    (scratch, mask)
}

fn words(arguments: &str) -> impl Iterator<Item = &str> {
    ["spectra"].into_iter().chain(arguments.split_whitespace())
}

fn read_csv(scratch: &Scratch, name: &str) -> Columns {
    let text = fs::read_to_string(scratch.path(name)).unwrap();
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split(',').collect()).collect();
    let column = |at: usize| rows[1..].iter().map(|row| row[at].parse().unwrap()).collect();
    rows[0].iter().enumerate().map(|(at, name)| (name.to_string(), column(at))).collect()
}

#[track_caller]
fn spectra(scratch: &Scratch, arguments: &str) -> Columns {
    scratch.json(words(arguments).chain(["-o", "cl.csv"]));
    read_csv(scratch, "cl.csv")
}

/// The largest difference in any bin, over √(XX·YY) of that bin for the spectrum XY.
fn difference(got: &Columns, expected: &Columns) -> f64 {
    assert!(got.keys().eq(expected.keys()) && got["ell"].len() == expected["ell"].len());
    assert!(got["ell"].iter().zip(&expected["ell"]).all(|(a, b)| (a - b).abs() < 1e-9));
    let errors = expected.iter().filter(|(name, _)| *name != "ell").flat_map(|(name, values)| {
        let [a, b] = [&name[..1], &name[1..]].map(|mode| &expected[&mode.repeat(2)]);
        (0..a.len())
            .map(move |at| (got[name][at] - values[at]).abs() / (a[at] * b[at]).abs().sqrt())
    });
    errors.max_by(f64::total_cmp).unwrap()
}

#[test]
fn the_table_has_the_spectra_that_the_maps_allow_and_a_plot_beside_it() {
    let (scratch, _) = scene();
    let all = spectra(&scratch, "sky.fits --mask mask.fits --bin 10 --lmax 45");
    assert!(
        fs::read_to_string(scratch.path("cl.csv")).unwrap().starts_with("ell,TT,EE,BB,TE,TB,EB\n")
    );
    assert_eq!(all["ell"], [6.5, 16.5, 26.5, 36.5]);
    assert!(fs::read(scratch.path("cl.png")).unwrap().starts_with(b"\x89PNG"));

    let mut polarization = sky();
    let t = polarization.take(Stokes::T).unwrap();
    save(&scratch, "t.fits", &Map::new(sky().grid()).with(Stokes::T, t).unwrap());
    save(&scratch, "p.fits", &polarization);
    for (maps, names) in [
        ("t.fits", ["TT", "ell"].as_slice()),
        ("p.fits", &["BB", "EB", "EE", "ell"]),
        ("p.fits t.fits", &["TB", "TE", "ell"]),
    ] {
        let part = spectra(&scratch, &format!("{maps} --mask mask.fits --bin 10 --lmax 45"));
        assert!(part.keys().eq(names) && part.iter().all(|(name, values)| *values == all[name]));
    }
}

#[test]
fn the_way_that_files_were_saved_and_the_thread_count_make_no_difference() {
    let (scratch, mask) = scene();
    let expected = spectra(&scratch, "sky.fits --mask mask.fits --threads 1");
    save(&scratch, "nested.fits", &sky().into_ordering(Ordering::Nested).unwrap());
    let fine = mask.fitted_to(grid(64, Frame::Galactic)).unwrap().to_map().unwrap();
    save(&scratch, "fine.fits", &fine.into_ordering(Ordering::Nested).unwrap());
    for arguments in [
        "nested.fits --mask mask.fits --threads 3",
        "sky.fits nested.fits --mask fine.fits",
        "sky.fits --quijote-footprint",
    ] {
        assert_eq!(spectra(&scratch, arguments), expected, "{arguments}");
    }

    let scaled = |stokes, factor: f32| -> Vec<f32> {
        sky().plane(stokes).unwrap().iter().map(|value| value * factor).collect()
    };
    let planes = [scaled(Stokes::T, 1e-6), scaled(Stokes::Q, 1e-6), scaled(Stokes::U, -1e-6)];
    let columns = ["I_STOKES", "Q_STOKES", "U_STOKES"].into_iter().zip(&planes);
    let columns =
        columns.map(|(name, values)| TableColumn { name, unit: "K_CMB", values }).collect();
    let header = Header::healpix(sky().grid()).with("POLCCONV", "IAU", "");
    let table = Table { header, columns, per_row: 1024 };
    write_tables(&scratch.path("iau.fits"), &Header::new(), &[table]).unwrap();
    assert!(difference(&spectra(&scratch, "iau.fits --mask mask.fits"), &expected) < 1e-3);
}

#[test]
fn missing_pixels_join_the_mask() {
    let (scratch, mask) = scene();
    let (mut holed, mut kept) = (sky(), mask.values().to_vec());
    let pixel = kept.iter().position(|&weight| weight > 0.0).unwrap();
    (holed.plane_mut(Stokes::U).unwrap()[pixel], kept[pixel]) = (f32::NAN, 0.0);
    save(&scratch, "holed.fits", &holed);
    save(&scratch, "cut.fits", &Mask::new(mask.grid(), kept).unwrap().to_map().unwrap());
    for options in ["", "--purify-b"] {
        let got = spectra(&scratch, &format!("sky.fits holed.fits --mask mask.fits {options}"));
        let expected = spectra(&scratch, &format!("sky.fits holed.fits --mask cut.fits {options}"));
        assert_eq!(got, expected);
    }
    assert_eq!(scratch.json(words("holed.fits --mask mask.fits -o cl.csv"))["missing"], 1);
}

#[test]
fn a_zero_level_or_a_dipole_does_not_reach_the_bins() {
    let (scratch, _) = scene();
    let expected = spectra(&scratch, "sky.fits --cut-latitude 20 --bin 15 --lmax 46");
    for (monopole, dipole) in [(1e4, 0.0), (0.0, 30.0)] {
        let (mut map, grid) = (sky(), sky().grid());
        for (pixel, t) in map.plane_mut(Stokes::T).unwrap().iter_mut().enumerate() {
            *t += (monopole + dipole * grid.vector(pixel)[0]) as f32;
        }
        save(&scratch, "offset.fits", &map);
        let got = spectra(&scratch, "offset.fits --cut-latitude 20 --bin 15 --lmax 46");
        let mut bins = got["TT"].iter().zip(&expected["TT"]);
        assert!(bins.all(|(got, expected)| (got / expected - 1.0).abs() < 0.01), "{got:?}");
    }
}

#[test]
fn purification_tapers_a_sharp_mask_and_leaves_a_tapered_one() {
    let (scratch, mask) = scene();
    let leak = |arguments: &str| {
        let columns = spectra(&scratch, &format!("sky.fits --bin 20 {arguments}"));
        (columns["BB"][0] / columns["EE"][0]).abs()
    };
    assert!(leak("--mask mask.fits --purify-b") < 0.002);
    save(&scratch, "tapered.fits", &mask.apodize(Taper::C1, 15.0).unwrap().to_map().unwrap());
    let asked = leak("--mask mask.fits --apodize 15 --taper c1 --purify-b");
    assert_eq!(leak("--mask tapered.fits --purify-b"), asked);
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn a_sharp_mask_does_not_inflate_the_real_sky_where_the_beam_dims_it() {
    let scratch = Scratch::new();
    let map = data("wmap/temperature_9yr_n128/wmap_band_smth_imap_r7_9yr_W_v5.fits");
    let mask = data("wmap/maps_7yr_n32/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits");
    scratch.json(words("-o cl.csv --beam 60 --bin 30 --lmax 331 --mask").chain([&*mask, &*map]));
    let published = data("wmap/spectra_7yr/wmap_binned_tt_spectrum_7yr_v4p1.txt");
    let cl = Theory::read(published.as_ref()).unwrap().cl(Pair::TT, 331);
    for (bin, got) in read_csv(&scratch, "cl.csv")["TT"].iter().enumerate().take(10).skip(1) {
        let ells = 2 + 30 * bin..32 + 30 * bin;
        let expected = ells.map(|ell| cl[ell] * dl_per_cl(ell as f64)).sum::<f64>() / 30.0;
        // One band with its foregrounds and noise; under the untapered mask the last is 80% high.
        assert!((got / expected - 1.0).abs() < 0.15, "bin {bin}: {got} for {expected}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (scratch, mask) = scene();
    let plane =
        |grid: Grid, value| Map::new(grid).with(Stokes::T, vec![value; grid.pixels()]).unwrap();
    save(&scratch, "empty.fits", &plane(mask.grid(), 0.0));
    save(&scratch, "unseen.fits", &plane(mask.grid(), f32::NAN));
    save(&scratch, "celestial.fits", &plane(grid(32, Frame::Equatorial), 1.0));
    save(&scratch, "coarse.fits", &plane(grid(8, Frame::Galactic), 1.0));
    fs::write(scratch.path("short.txt"), "0 1\n1 1\n2 0.9\n").unwrap();
    for (arguments, expected) in [
        ("sky.fits --mask empty.fits", ["empty.fits", "keeps no pixel"]),
        ("sky.fits --mask celestial.fits", ["celestial.fits", "frame"]),
        ("sky.fits celestial.fits", ["celestial.fits", "equatorial"]),
        ("sky.fits coarse.fits", ["coarse.fits", "nside 8"]),
        ("unseen.fits", ["unseen.fits", "missing"]),
        ("sky.fits --beam short.txt", ["short.txt", "ends at ℓ = 2"]),
        ("sky.fits --beam=-3", ["-3", "impossible"]),
        ("sky.fits --bin 0", ["bin", "no modes"]),
        ("sky.fits --bin 30 --lmax 20", ["bin", "no modes"]),
        ("sky.fits --lmax 96", ["nside 32", "at most 95"]),
        ("sky.fits --cut-latitude 90", ["mask", "empty"]),
    ] {
        scratch.refuses(words(arguments).chain(["-o", "cl.csv"]), &expected);
    }
    scratch.refuses(words("sky.fits --mask mask.fits -o mask.fits"), &["also an input"]);
    scratch.refuses(words("-o mask.fits sky.fits"), &["mask.fits", "CSV"]);
}

/// Writes two noisy maps and two masks, and NaMaster's table for each case.
const NAMASTER_CASES: &str = r#"
import healpy as hp, numpy as np, pymaster as nmt
np.random.seed(5)
nside, ell = 64, np.arange(192)
cl = (ell >= 2) * 100 / (ell + 3.0) ** 2.5
sky = hp.synfast([4 * cl, cl, 0.2 * cl, cl], nside, new=True, fwhm=np.radians(1))
maps = [(sky + np.random.normal(0, 0.3, sky.shape)).astype("f4") for _ in "ab"]
x, y, z = hp.pix2vec(nside, np.arange(sky.shape[1]))
sharp = 1.0 * (abs(z + 0.2 * x) > 0.25) * (y < 0.99)
tapered = nmt.mask_apodization(sharp, 8.0, "C1")
for name, values in zip(["a", "b", "sharp", "tapered"], maps + [sharp, tapered]):
    hp.write_map(name + ".fits", values, dtype=np.float32, column_units="uK")
pixels = [hp.read_cl(WINDOW)[spin] for spin in (0, 1)]

def case(name, second, mask, width, lmax, fwhm=0, window=False, purify=False):
    beams = hp.gauss_beam(np.radians(fwhm / 60), lmax, pol=True).T
    def field(planes, spin):
        beam = beams[spin] * (pixels[spin][: lmax + 1] if window else 1)
        return nmt.NmtField(mask, planes.astype("f8"), beam=beam, lmax=lmax, lmax_mask=lmax if purify else 191, purify_b=purify and spin == 1)
    (t1, p1), (t2, p2) = [(field(m[:1], 0), field(m[1:], 1)) for m in (maps[0], maps[second])]
    bins = nmt.NmtBin.from_lmax_linear(lmax, width, is_Dell=True)
    tt, tp, pp = [nmt.compute_full_master(*pair, bins) for pair in [(t1, t2), (t1, p2), (p1, p2)]]
    table = np.transpose([bins.get_effective_ells(), tt[0], pp[0], pp[3], tp[0], tp[1], pp[1]])
    np.savetxt(name, table, delimiter=",", header="ell,TT,EE,BB,TE,TB,EB", comments="")

case("0.csv", 0, sharp, 10, 191, fwhm=60, window=True)
case("1.csv", 1, tapered, 7, 100, fwhm=60)
case("2.csv", 1, tapered, 16, 191, window=True, purify=True)
case("3.csv", 0, np.ones_like(sharp), 1, 40)
case("4.csv", 0, tapered, 12, 100, fwhm=60, purify=True)
"#;

#[test]
#[ignore = "needs SKYSIEVE_NAMASTER_PYTHON and SKYSIEVE_DATA"]
fn fresh_cases_match_namaster() {
    let scratch = Scratch::new();
    let script =
        format!("WINDOW = {:?}{NAMASTER_CASES}", data("healpix_aux/pixel_window_n0064.fits"));
    let mut python = Command::new(required("SKYSIEVE_NAMASTER_PYTHON"));
    let output = python.args(["-c", &script]).current_dir(scratch.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases = [
        "a.fits --mask sharp.fits --apodize 0 --bin 10 --beam 60",
        "a.fits b.fits --mask tapered.fits --bin 7 --lmax 100 --beam 60 --no-pixel-window",
        "a.fits b.fits --mask tapered.fits --bin 16 --purify-b",
        "a.fits --bin 1 --lmax 40 --no-pixel-window",
        "a.fits --mask tapered.fits --bin 12 --lmax 100 --beam 60 --purify-b --no-pixel-window",
    ];
    for (number, arguments) in cases.into_iter().enumerate() {
        let expected = read_csv(&scratch, &format!("{number}.csv"));
        let difference = difference(&spectra(&scratch, arguments), &expected);
        println!("{arguments}: {difference:.1e}");
        assert!(difference < 1e-3, "{arguments}: {difference:e}");
    }
}
