//! `skysieve simulate`: its files as healpy and Skysieve read them, and its refusals.

use std::fs;

use skysieve::sky::fits::{ReadOptions, read_map};
use skysieve::sky::simulate::{Planes, Settings, Simulator, SkyModel};
use skysieve::sky::{Instrument, Nside, Ordering, Stokes, Weight};

use crate::bands::{Style, five_bands};
use crate::support::Scratch;

const TELESCOPE: &str = r#"
name = "mine"
survey.scan = "wmap"

[[band]]
name = "low"
ghz = 5
fwhm_arcmin = 120
noise = { unit = "uk_arcmin", temperature = 900, polarization = 500 }
"#;

#[test]
fn every_layout_reads_back_as_the_library_simulated_it() {
    let scratch = Scratch::new();
    fs::write(scratch.path("mine.toml"), TELESCOPE).unwrap();
    for name in ["wmap", "quijote", scratch.path("mine.toml").to_str().unwrap()] {
        let args = ["simulate", name, "-o", "out", "--nside", "8", "--seed", "4", "--number", "2"];
        let written = scratch.json(args);
        let instrument = Instrument::load(name).unwrap();
        let sigma0 = instrument.bands[0].sigma0;
        let options = ReadOptions { weights: true, sigma0, ..ReadOptions::default() };
        let read = read_map(scratch.path(written["maps"][0].as_str().unwrap()), &options).unwrap();
        let read = read.into_ordering(Ordering::Ring).unwrap();
        let settings = Settings::new(Nside::new(8).unwrap(), Planes::All);
        let model = SkyModel::load("default").unwrap();
        let made = Simulator::new(&instrument, &model, settings).unwrap().sky(4, 2).observed(0);
        let made = made.unwrap();
        assert_eq!(read.missing(), made.missing());
        let planes = Stokes::ALL.map(|stokes| (read.plane(stokes), made.plane(stokes)));
        let weights = Weight::ALL.map(|weight| (read.weight(weight), made.weight(weight)));
        for (read, made) in planes.into_iter().chain(weights) {
            for (a, b) in read.unwrap().iter().zip(made.unwrap()).filter(|(_, b)| !b.is_nan()) {
                assert!((a - b).abs() <= 1e-4 * b.abs(), "{name}: {a} against {b}");
            }
        }
    }
}

#[test]
fn the_written_descriptions_repeat_the_simulation_on_any_number_of_threads() {
    let scratch = Scratch::new();
    let run =
        |line: &str| scratch.json(line.split(' '))["halves"][3][1].as_str().unwrap().to_owned();
    let first = run("simulate quijote -o a --nside 16 --halves --sky curved --noise literal");
    let again = run("simulate a/simulated_instrument.toml -o b --nside 16 --halves --threads 1 \
         --sky a/simulated_sky.toml");
    assert!(first.ends_with("quijote_mfi_skymap_19ghz_16_dr1_half2.fits"));
    assert!(fs::read(scratch.path(first)).unwrap() == fs::read(scratch.path(again)).unwrap());
}

#[test]
fn bad_requests_are_refused_and_leave_nothing() {
    let scratch = Scratch::new();
    fs::write(scratch.path("sky.toml"), "base = 'default'\ncmb.bmodes = false").unwrap();
    fs::write(scratch.path("lost.toml"), "cmb.template.file = 'lost.fits'").unwrap();
    fs::write(scratch.path("blank.toml"), "\n").unwrap();
    for (options, words) in [
        ("--sky sky.toml", &["sky.toml", "bmodes"][..]),
        ("--sky lost.toml", &["lost.fits"]),
        ("--sky blank.toml", &["blank.toml", "empty"]),
        ("--sky s5", &["s5", "curved"]),
        ("--smooth 30", &["sharpened"]),
        ("--noise literal", &["no noise preset"]),
        ("--beam X=60", &["no band", "Ka"]),
        ("--nside 4096", &["nside", "2048"]),
        ("--nside 48", &["NESTED"]),
    ] {
        scratch.refuses(
            ["simulate", "wmap", "-o", "out"].into_iter().chain(options.split(' ')),
            words,
        );
    }
}

#[test]
fn a_simulation_replaces_an_earlier_one_but_never_the_released_maps() {
    let (scratch, line) = (Scratch::new(), "simulate wmap -o . --nside 4 --sky cmb".split(' '));
    scratch.json(line.clone());
    let name = scratch.json(line.clone())["maps"][4].as_str().unwrap().to_owned();
    scratch.save(&name, &five_bands(4)[4], &Style::default());
    scratch.refuses(line, &[&name, "not simulated"]);
}

#[test]
#[ignore = "needs SKYSIEVE_PYTHON"]
fn healpy_finds_the_released_layouts_and_the_stated_noise_and_spectrum() {
    let scratch = Scratch::new();
    scratch.json("simulate wmap -o . --nside 64 --signal".split(' '));
    scratch.json("simulate quijote -o . --nside 64 --sky gaussian --halves".split(' '));
    let printed = scratch.python(
        r#"
import healpy as hp, numpy as np
from astropy.io import fits

name = "wmap_band_iqumap_r6_9yr_K_v5.fits"
file = fits.open(name)
file.verify("exception")
assert file[0].header["ORDERING"] == "NESTED" and file[0].header["FREQ"] == "K band"
assert file[1].columns.names == ["TEMPERATURE", "Q_POLARISATION", "U_POLARISATION", "N_OBS"]
assert file[2].columns.names == ["N_OBS", "QQ", "QU", "UU"] and file[1].header["TFORM1"] == "E"
t, q, u = hp.read_map(name, (0, 1, 2)) - 1e-3 * hp.read_map("signal_K.fits", None)
hits, qq, qu, uu = hp.read_map(name, None, hdu=2)
assert abs(np.mean(t * t * hits) / 1.429**2 - 1) < 0.03
assert abs(np.mean(qq * q * q + 2 * qu * q * u + uu * u * u) / (2 * 1.435**2) - 1) < 0.02
assert np.allclose(qq + uu, hits, rtol=0.2) and np.abs(qu / hits).max() > 0.05

# The weights' axes follow ecliptic meridians, so there they have no QU part.
angle = hp.Rotator(coord="GE").angle_ref(*hp.pix2ang(64, np.arange(len(t))))
assert np.abs(((qq - uu) / 2 * np.sin(4 * angle) + qu * np.cos(4 * angle)) / hits).max() < 1e-3

names = [f"quijote_mfi_skymap_11ghz_64_dr1_half{half}.fits" for half in (1, 2)]
table = fits.open(names[0])[1]
assert table.header["TFORM9"] == "1024E" and table.header["ORDERING"] == "RING"
assert table.columns.names == (
    "I_STOKES Q_STOKES U_STOKES NHITS_I NHITS_QU WEI_I WEI_Q WEI_U COV_QU".split()
)
(first, weight), (second, _) = (hp.read_map(name, (1, 6)) for name in names)
seen = weight > 0
assert (first[~seen] == np.float32(hp.UNSEEN)).all() and 0.55 < seen.mean() < 0.65
assert abs(np.mean(1e6 / weight[seen]) / 2 * hp.nside2pixarea(64) / 0.613 - 1) < 0.01

ell = np.arange(20, 128)
_, ee, bb = hp.anafast(hp.read_map("truth_synchrotron.fits", None), lmax=127)[:3, 20:]
beam = hp.gauss_beam(np.radians(1), 127, pol=True)[20:, 1]
pixel = np.exp(-((ell * hp.nside2resol(64)) ** 2) / 24)
model = 1.52 * 1.00319**2 * (ell / 80.0) ** -3 * (beam * pixel) ** 2
assert abs(np.mean(ee / model) - 1) < 0.04 and abs(np.mean(bb / model) / 0.34 - 1) < 0.04
print("checked")
"#,
    );
    assert_eq!(printed.trim(), "checked");
}

#[test]
fn a_folder_never_holds_a_mixture_of_simulations() {
    let scratch = Scratch::new();
    let run = |line: &str| scratch.json(line.split(' '));
    let names = |folder: &str| {
        let entries = scratch.path(folder).read_dir().unwrap();
        entries.map(|entry| entry.unwrap().file_name()).collect::<std::collections::BTreeSet<_>>()
    };
    run("simulate wmap -o used --nside 4 --halves --signal --smooth 300");
    fs::copy(scratch.path("used/truth_dust.fits"), scratch.path("used/truth_kept.fits")).unwrap();
    for folder in ["used", "fresh"] {
        run(&format!("simulate wmap -o {folder} --nside 8 --seed 2 --sky cmb"));
    }
    let mut expected = names("fresh");
    expected.insert("truth_kept.fits".into());
    assert_eq!(names("used"), expected);
    for options in ["--halves", "--smooth 300", ""] {
        run(format!("simulate wmap -o used --nside 8 --seed 2 --sky cmb {options}").trim());
    }
    assert_eq!(names("used"), expected);

    fs::write(scratch.path("sky.toml"), "cmb.template.file = 'used/truth_cmb.fits'").unwrap();
    let again = ["simulate", "wmap", "-o", "used", "--nside", "8", "--sky", "sky.toml"];
    scratch.refuses(again, &["truth_cmb.fits", "is also an input"]);
}

#[test]
fn plancks_highest_bands_have_no_polarization() {
    let scratch = Scratch::new();
    let maps = |stokes: &str| {
        let args = ["simulate", "planck", "-o", stokes, "--nside", "4", "--stokes", stokes];
        let written = scratch.json(args)["maps"].as_array().unwrap().clone();
        let read = |path: &serde_json::Value| {
            read_map(scratch.path(path.as_str().unwrap()), &ReadOptions::default()).unwrap()
        };
        written.iter().map(|path| read(path).planes().count()).collect::<Vec<_>>()
    };
    assert_eq!(maps("tqu"), [3, 3, 3, 3, 3, 3, 3, 1, 1]);
    assert_eq!(maps("qu"), [2; 7]);
}
