//! `skysieve spectra`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use rand::RngExt;
use skysieve::sky::fits::{Header, Table, TableColumn, write_map, write_tables};
use skysieve::sky::harmonics::{Alm, Beam, Spin, Transform, pixel_window};
use skysieve::sky::mask::{Mask, Taper};
use skysieve::sky::simulate::{Law, Stream, cmb_spectrum};
use skysieve::sky::spectra::{Pair, Theory, dl_per_cl};
use skysieve::sky::{Frame, Grid, Instrument, Map, Nside, Ordering, Stokes};

use crate::bands::{BANDS, FILES, Style, cleaning};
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
    holed.plane_mut(Stokes::T).unwrap()[pixel] = f32::NAN;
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
fn a_zero_level_or_a_dipole_of_any_size_does_not_reach_the_bins() {
    let (scratch, _) = scene();
    let expected = spectra(&scratch, "sky.fits --mask mask.fits --bin 15 --lmax 46");
    for (monopole, dipole) in [(0.3, 0.0), (0.0, 0.3), (1e3, 30.0)] {
        let (mut map, grid) = (sky(), sky().grid());
        for (pixel, t) in map.plane_mut(Stokes::T).unwrap().iter_mut().enumerate() {
            *t += (monopole + dipole * grid.vector(pixel)[0]) as f32;
        }
        save(&scratch, "offset.fits", &map);
        let got = spectra(&scratch, "offset.fits --mask mask.fits --bin 15 --lmax 46");
        assert!(difference(&got, &expected) < 1e-4, "{monopole} {dipole}");
    }
}

#[test]
fn a_map_times_its_mask_has_the_spectra_of_the_masked_map() {
    let (scratch, mask) = scene();
    let mut zeroed = sky();
    for stokes in Stokes::ALL {
        zeroed.plane_mut(stokes).unwrap().iter_mut().zip(mask.values()).for_each(|(v, w)| *v *= w);
    }
    save(&scratch, "zeroed.fits", &zeroed);
    assert_eq!(spectra(&scratch, "zeroed.fits"), spectra(&scratch, "sky.fits --mask mask.fits"));
}

/// The CMB's T through a Gaussian beam and the pixels of `nside`, and the same sky's own D_ℓ.
fn cmb(nside: usize, fwhm_arcmin: f64, lmax: usize) -> (Vec<f32>, Vec<f64>) {
    let nside = Nside::new(nside).unwrap();
    let mut alm = Alm::gaussian(&cmb_spectrum().cl(Pair::TT, lmax), &mut Stream::new(2, 0, "cmb"));
    let dl = (0..).zip(alm.spectrum()).map(|(ell, cl)| cl * dl_per_cl(f64::from(ell))).collect();
    let (beam, window) =
        (Beam::gaussian(fwhm_arcmin).unwrap(), pixel_window(nside, lmax, Spin::Zero));
    alm.filter(|ell| beam.at(ell as f64, Spin::Zero) * window[ell]);
    (Transform::new(nside, lmax).synthesize(&alm), dl)
}

#[test]
fn a_stated_beam_is_divided_out_as_far_as_it_resolves() {
    let (scratch, (t, dl)) = (Scratch::new(), cmb(64, 180.0, 191));
    let map = Map::new(grid(64, Frame::Galactic)).with(Stokes::T, t).unwrap();
    scratch.save(
        "stated.fits",
        &map,
        &Style { header: Header::new().with_beam(180.0), ..Style::default() },
    );
    save(&scratch, "silent.fits", &map);
    // exp(−ℓ(ℓ+1)σ²) = 10⁻³ at ℓ = 117.7, for σ = 180′/2.355.
    let report = scratch.json(words("stated.fits --cut-latitude 5 -o cl.csv"));
    assert!(
        report["lmax"] == 117 && report["bin"] == 16 && report["resolved_bins"] == 7,
        "{report}"
    );
    let stated = read_csv(&scratch, "cl.csv");
    assert_eq!(stated["TT"].len(), 7);
    for (got, truth) in stated["TT"].iter().zip(dl[2..].chunks(16)) {
        assert!((got * 16.0 / truth.iter().sum::<f64>() - 1.0).abs() < 0.06, "{stated:?}");
    }
    assert_eq!(spectra(&scratch, "silent.fits --cut-latitude 5 --beam 180"), stated);
    assert_eq!(spectra(&scratch, "stated.fits --beam 0"), spectra(&scratch, "silent.fits"));

    let warns = |arguments| {
        let stderr = scratch.run(words(arguments).chain(["-o", "cl.csv"])).stderr;
        String::from_utf8(stderr).unwrap().contains("warning: no beam is stated")
    };
    assert!(warns("silent.fits") && !warns("silent.fits --beam 0") && !warns("stated.fits"));
    scratch.refuses(words("stated.fits silent.fits -o cl.csv"), &["silent.fits", "--beam"]);
}

#[test]
fn a_finer_map_is_brought_to_the_grid_of_the_other() {
    let scratch = Scratch::new();
    for nside in [32, 64] {
        let map = Map::new(grid(nside, Frame::Galactic)).with(Stokes::T, cmb(nside, 0.0, 40).0);
        save(&scratch, &format!("{nside}.fits"), &map.unwrap());
    }
    let [mixed, alike] =
        ["64.fits 32.fits --lmax 31", "64.fits --lmax 31"].map(|maps| spectra(&scratch, maps));
    assert!(difference(&mixed, &alike) < 0.005);
}

/// Saves columns of nside 32 without a unit.
fn save_columns(scratch: &Scratch, name: &str, columns: &[(&str, &[f32])]) {
    let columns = columns.iter().map(|&(name, values)| TableColumn { name, unit: "", values });
    let table =
        Table { header: Header::healpix(sky().grid()), columns: columns.collect(), per_row: 1 };
    write_tables(&scratch.path(name), &Header::new(), &[table]).unwrap();
}

#[test]
fn t_and_polarization_take_their_own_masks_and_weights_have_any_scale() {
    let (scratch, mask) = scene();
    let (sky, plane) = (sky(), Mask::latitude_cut(mask.grid(), 15.0).unwrap());
    let t = sky.plane(Stokes::T).unwrap();
    save_columns(
        &scratch,
        "planck.fits",
        &[("I_STOKES", t), ("TMASK", plane.values()), ("PMASK", mask.values())],
    );
    let both = spectra(&scratch, "sky.fits --mask planck.fits");
    assert_eq!(both["TT"], spectra(&scratch, "sky.fits --cut-latitude 15")["TT"]);
    assert_eq!(both["EE"], spectra(&scratch, "sky.fits --mask planck.fits:PMASK")["EE"]);
    scratch.refuses(words("sky.fits --mask sky.fits -o cl.csv"), &["sky.fits", "not a mask"]);
    scratch.refuses(words("sky.fits --mask planck.fits:PMASK -o planck.fits"), &["also an input"]);

    let depth = mask.apodize(Taper::C1, 20.0).unwrap();
    let hits: Vec<_> = depth.values().iter().map(|weight| 4096.0 * weight).collect();
    save_columns(&scratch, "depth.fits", &[("HITS", &hits), ("WEIGHT", depth.values())]);
    assert_eq!(
        spectra(&scratch, "sky.fits --mask depth.fits:HITS"),
        spectra(&scratch, "sky.fits --mask depth.fits:WEIGHT")
    );
}

#[test]
fn the_plot_replaces_only_the_one_that_was_drawn_for_the_same_table() {
    let (scratch, _) = scene();
    scratch.json(["plot", "mask.fits", "-o", "sky.png"]);
    let picture = fs::read(scratch.path("sky.png")).unwrap();
    for table in ["sky.csv", "sky.csv", "cl_0.5", "cl_0.7", "cl.csv", "cl.txt", "cl.csv"] {
        scratch.json(words("mask.fits --keep-zeros --lmax 11 -o").chain([table]));
    }
    let plots: Vec<_> = scratch.names().into_iter().filter(|name| name.ends_with(".png")).collect();
    assert_eq!(
        plots,
        ["cl.png", "cl.txt.png", "cl_0.5.png", "cl_0.7.png", "sky.csv.png", "sky.png"]
    );
    assert_eq!(fs::read(scratch.path("sky.png")).unwrap(), picture);
    fs::write(scratch.path("taken.png"), "a drawing").unwrap();
    scratch.refuses(words("sky.fits -o taken"), &["taken.png", "did not draw"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_small_file_of_a_fine_grid_takes_little_memory() {
    let scratch = Scratch::new();
    let fine = Grid::new(Nside::new(8192).unwrap(), Ordering::Nested, Frame::Galactic).unwrap();
    let pixels: Vec<f32> = (0..1000).map(|pixel| pixel as f32).collect();
    let values: Vec<f32> = pixels.iter().map(|pixel| 100.0 * pixel.sin()).collect();
    let columns = vec![
        TableColumn { name: "PIXEL", unit: "", values: &pixels },
        TableColumn { name: "T", unit: "uK", values: &values },
    ];
    let table = Table { header: Header::healpix(fine), columns, per_row: 1 };
    write_tables(&scratch.path("fine.fits"), &Header::new(), &[table]).unwrap();
    save(&scratch, "sky.fits", &sky());
    for (arguments, code, message) in [
        ("plot fine.fits -o out.png", 0, ""),
        ("spectra fine.fits -o out.csv --lmax 100 --iterations 0 --apodize 0", 1, "too little sky"),
        ("spectra fine.fits -o out.csv", 1, "--lmax"),
        ("spectra sky.fits -o out.csv --mask fine.fits", 1, "GiB"),
    ] {
        let capped = format!("ulimit -v 2000000 && exec \"$0\" --threads 1 {arguments}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &capped, env!("CARGO_BIN_EXE_skysieve")]).current_dir(scratch.path(""));
        let output = shell.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && stderr.contains(message),
            "{arguments}: {stderr}"
        );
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
#[ignore = "needs SKYSIEVE_DATA"]
fn the_real_maps_give_the_published_spectrum_by_default() {
    let scratch = Scratch::new();
    let band = |band| {
        data(&format!("wmap/temperature_9yr_n128/wmap_band_smth_imap_r7_9yr_{band}_v5.fits"))
    };
    let bands = BANDS.map(band);
    scratch.json(
        ["clean", "wmap-t", "-o", "cmb.fits"].into_iter().chain(bands.iter().map(String::as_str)),
    );
    let mask = data("wmap/maps_7yr_n32/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits");
    scratch.json(words("cmb.fits -o cl.csv --mask").chain([&*mask]));
    let published = Theory::read(data("wmap/spectra_7yr/wmap_tt_spectrum_7yr_v4p1.txt").as_ref());
    let dl = published.unwrap().curve(Pair::TT).unwrap().dl.clone();
    let got = read_csv(&scratch, "cl.csv");
    let ratios =
        got["TT"].iter().zip(dl.chunks(30)).map(|(got, dl)| 30.0 * got / dl.iter().sum::<f64>());
    let ratios: Vec<_> = ratios.take(9).collect();
    println!("over the published spectrum, from ℓ = 2 to 271: {ratios:.3?}");
    assert!(got["ell"][8] == 256.5 && ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.1));
}

#[test]
fn a_sky_saved_in_any_way_gives_the_same_bandpowers_through_clean() {
    const LMAX: usize = 150;
    let (coarse, wmap) = (grid(64, Frame::Galactic), Instrument::load("wmap").unwrap());
    let draw = |cl: &[f64], name: &str| Alm::gaussian(cl, &mut Stream::new(3, 0, name));
    let cmb = draw(&cmb_spectrum().cl(Pair::TT, LMAX), "cmb");
    // A plane-parallel Galaxy, whose brightness goes as csc|b|.
    let slab = (0..coarse.pixels()).map(|at| (150.0 / (0.05 + coarse.vector(at)[2].abs())) as f32);
    let galaxy = Transform::new(coarse.nside(), LMAX).analyze(&slab.collect::<Vec<_>>(), 0);
    let footprint = Mask::declination_band(coarse, -50.0..=90.0).unwrap();

    // Seed 0 is the plain way: 1°, nside 64, RING, µK and UNSEEN.
    let bandpowers = |seed: u64| {
        let (scratch, mut stream) = (Scratch::new(), Stream::new(seed, 0, "ways"));
        let mut pick = |choices: usize| if seed == 0 { 0 } else { stream.random_range(0..choices) };
        for (at, (band, file)) in wmap.bands.iter().zip(FILES).enumerate() {
            let nside = Nside::new(if at == 2 { 64 } else { [64, 128][pick(2)] }).unwrap();
            let (fwhm, level) =
                ([60.0, band.fwhm_arcmin, 55.0][pick(3)], [0.0, 20.0, -3000.0][pick(3)]);
            let (beam, window) =
                (Beam::gaussian(fwhm).unwrap(), pixel_window(nside, LMAX, Spin::Zero));
            let mut alm = draw(&[1e-3; LMAX + 1], &band.name);
            alm.add_filtered(&cmb, |_| 1.0);
            alm.add_filtered(&galaxy, |_| Law::power(-3.0).scale(band, 22.8));
            alm.filter(|ell| beam.at(ell as f64, Spin::Zero) * window[ell]);
            let (kept, blank) =
                (footprint.kept(Grid::ring(nside)).unwrap(), [f32::NAN, 0.0][pick(2)]);
            let t = Transform::new(nside, LMAX).synthesize::<f32>(&alm).into_iter().zip(kept);
            let t = t.map(|(t, kept)| if kept { t + level } else { blank }).collect();
            let (unit, factor) = [("uK_CMB", 1.0), ("mK", 1e-3), ("K_CMB", 1e-6)][pick(3)];
            let style = Style {
                ordering: [Ordering::Ring, Ordering::Nested][pick(2)],
                unit,
                factors: [factor; 3],
                header: Header::new().with_beam(fwhm),
                ..Style::default()
            };
            scratch.save(file, &Map::new(Grid::ring(nside)).with(Stokes::T, t).unwrap(), &style);
        }
        scratch.json(cleaning("wmap-t", &[]));
        // The bins up to 2·nside, above which HEALPix maps alias.
        spectra(&scratch, "out.fits")["TT"][..8].to_vec()
    };
    let expected = bandpowers(0);
    for seed in 1..=6 {
        let errors =
            bandpowers(seed).into_iter().zip(&expected).map(|(got, plain)| got / plain - 1.0);
        let errors: Vec<_> = errors.collect();
        println!("seed {seed}: {errors:.4?}");
        assert!(errors.iter().all(|error| error.abs() < 0.02), "seed {seed}: {errors:?}");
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
    fs::write(scratch.path("short.txt"), "0 1\n1 1\n2 0.9\n").unwrap();
    for (arguments, expected) in [
        ("sky.fits --mask empty.fits", ["empty.fits", "keeps no pixel"]),
        ("sky.fits --mask celestial.fits", ["celestial.fits", "frame"]),
        ("sky.fits celestial.fits", ["celestial.fits", "equatorial"]),
        ("unseen.fits", ["unseen.fits", "missing"]),
        ("sky.fits --beam short.txt --lmax 40", ["short.txt", "ends at ℓ = 2"]),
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
small = nmt.mask_apodization(1.0 * (z + 0.3 * x > 0.8) * (y < 0.4), 12.0, "C1")
for name, values in zip(["a", "b", "sharp", "tapered", "small"], maps + [sharp, tapered, small]):
    hp.write_map(name + ".fits", values, dtype=np.float32, column_units="uK")
pixels = [hp.read_cl(WINDOW)[spin] for spin in (0, 1)]

def case(name, second, mask, width, lmax, fwhm=0, window=False, purify=False):
    beams = hp.gauss_beam(np.radians(fwhm / 60), lmax, pol=True).T
    def field(planes, spin):
        beam = beams[spin] * (pixels[spin][: lmax + 1] if window else 1)
        dipole = None if spin else [[np.ones_like(x)], [x], [y], [z]]
        return nmt.NmtField(mask, planes.astype("f8"), templates=dipole, beam=beam, lmax=lmax, lmax_mask=lmax if purify else 191, purify_b=purify and spin == 1)
    (t1, p1), (t2, p2) = [(field(m[:1], 0), field(m[1:], 1)) for m in (maps[0], maps[second])]
    bins = nmt.NmtBin.from_lmax_linear(lmax, width, is_Dell=True)
    def measure(first, second, beam):
        """NaMaster's bias of the templates needs the sky's spectrum, so the bandpowers are fed back."""
        workspace = nmt.NmtWorkspace.from_fields(first, second, bins)
        pseudo = nmt.compute_coupled_cell(first, second)
        dl = workspace.decouple_cell(pseudo)
        for _ in range(12 if first is t1 else 0):
            dl = workspace.decouple_cell(pseudo, nmt.deprojection_bias(first, second, beam * bins.unbin_cell(dl)))
        return dl
    tt, tp, pp = [measure(a, b, a.beam * b.beam) for a, b in [(t1, t2), (t1, p2), (p1, p2)]]
    table = np.transpose([bins.get_effective_ells(), tt[0], pp[0], pp[3], tp[0], tp[1], pp[1]])
    np.savetxt(name, table, delimiter=",", header="ell,TT,EE,BB,TE,TB,EB", comments="")

case("0.csv", 0, sharp, 10, 191, fwhm=60, window=True)
case("1.csv", 1, tapered, 7, 100, fwhm=60)
case("2.csv", 1, tapered, 16, 191, window=True, purify=True)
case("3.csv", 0, np.ones_like(sharp), 1, 40)
case("4.csv", 0, tapered, 12, 100, fwhm=60, purify=True)
case("5.csv", 0, small, 14, 99, fwhm=60)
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
        "a.fits --mask small.fits --bin 14 --lmax 99 --beam 60 --no-pixel-window",
    ];
    for (number, arguments) in cases.into_iter().enumerate() {
        let expected = read_csv(&scratch, &format!("{number}.csv"));
        let difference = difference(&spectra(&scratch, arguments), &expected);
        println!("{arguments}: {difference:.1e}");
        assert!(difference < 1e-3, "{arguments}: {difference:e}");
    }
}
