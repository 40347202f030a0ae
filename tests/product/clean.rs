//! `clean` gives one result however the maps were saved.

use skysieve::clean::{Arrays, Cleaned, Input, Options, clean};
use skysieve::sky::fits::{Header, MapFile};
use skysieve::sky::harmonics::{Beam, smooth};
use skysieve::sky::units::cmb_per_rj;
use skysieve::sky::{Grid, Map, Nside, Ordering, Stokes, UNSEEN};
use skysieve::{Model, Silent};

use crate::bands::{BANDS, FILES, OWN_BEAMS, Style, cleaning, distance, five_bands, simulated};
use crate::support::{Scratch, data};

#[test]
fn kernels_threads_and_the_order_of_arguments_give_one_file() {
    // Several waves of blocks, the last one short.
    let scratch = Scratch::with_bands(&five_bands(160), &Style::default());
    let expected = scratch.json(cleaning("wmap-p", &[]));
    let file = std::fs::read(scratch.path("out.fits")).unwrap();
    let kernels = scratch.json(["inspect", "wmap-p"])["kernels"].take();
    let kernels =
        kernels.as_array().unwrap().iter().map(|name| ["--kernel", name.as_str().unwrap()]);
    for more in kernels.chain([["--threads", "1"], ["--threads", "5"]]) {
        let mut args = cleaning("wmap-p", &more);
        args[2..7].reverse();
        assert_eq!(scratch.json(args), expected, "{more:?}");
        assert!(std::fs::read(scratch.path("out.fits")).unwrap() == file, "{more:?}");
    }
    let written = MapFile::open(scratch.path("out.fits")).unwrap();
    assert_eq!(written.text("DIGEST"), expected["digest"].as_str());
    assert_eq!([written.text("MODEL"), written.text("INPUT2")], [Some("wmap-p"), Some("Ka.fits")]);
}

#[test]
fn inputs_may_differ_in_ordering_unit_convention_and_layout() {
    let maps = five_bands(32);
    let scratch = Scratch::with_bands(&maps, &Style::default());
    let digest = scratch.json(cleaning("wmap-p", &[]))["digest"].take();
    let plain = scratch.read("out.fits");
    let nested = Style { ordering: Ordering::Nested, ..Style::default() };
    let names = ["I_STOKES", "q_stokes", "U-POLARISATION"];
    scratch.save("K.fits", &maps[0], &nested);
    scratch.save(
        "Ka.fits",
        &maps[1],
        &Style { factors: [1.0, 1.0, -1.0], ..Style::with("POLCCONV", "IAU") },
    );
    scratch.save("Q.fits", &maps[2], &Style { names, per_row: 1024, ..nested.clone() });
    assert_eq!(scratch.json(cleaning("wmap-p", &[]))["digest"], digest);

    let rj = [1e-3 / cmb_per_rj(93.5) as f32; 3];
    scratch.save("V.fits", &maps[3], &Style { unit: "", factors: [1e-6; 3], ..nested });
    scratch.save("W.fits", &maps[4], &Style { unit: "mK_RJ", factors: rj, ..Style::default() });
    assert_eq!(scratch.json(cleaning("wmap-p", &["--unit", "K"]))["ordering"], "NESTED");
    assert!(distance(&scratch.read("out.fits"), &plain) < 0.01);
}

#[test]
fn a_band_comes_from_the_header_or_the_argument() {
    let maps = five_bands(4);
    let scratch = Scratch::with_bands(&maps, &Style::default());
    let expected = scratch.json(cleaning("wmap-t", &[]));
    scratch.save("a.fits", &maps[0], &Style::with("FREQ", "K band"));
    scratch.save("b.fits", &maps[1], &Style::with("FREQ", "33 GHz"));
    scratch.save("c.fits", &maps[2], &Style::with("FREQ", " band "));
    scratch.save("nside=4_V.fits", &maps[3], &Style::default());
    let args = [
        "clean",
        "wmap-t",
        "W.fits",
        "q=c.fits",
        "b.fits",
        "nside=4_V.fits",
        "a.fits",
        "-o",
        "2.fits",
    ];
    assert_eq!(scratch.json(args), expected);
}

#[test]
fn a_pixel_missing_or_masked_in_any_band_is_missing_and_counted() {
    let mut maps = five_bands(8);
    let whole = Scratch::with_bands(&maps, &Style::default());
    whole.json(cleaning("wmap-p", &[]));
    maps[0].plane_mut(Stokes::Q).unwrap()[700] = UNSEEN;
    maps[4].plane_mut(Stokes::U).unwrap()[701] = f32::INFINITY;
    maps[2].plane_mut(Stokes::T).unwrap()[702] = f32::NAN;
    let scratch = Scratch::with_bands(&maps, &Style::default());
    // The four pixels at the north pole, at the map's nside, a coarser one and a finer one.
    for (nside, ordering, cut) in
        [(8, Ordering::Nested, 4), (4, Ordering::Ring, 16), (64, Ordering::Nested, 4)]
    {
        let grid = Grid::ring(Nside::new(nside).unwrap());
        let mask = (0..grid.pixels()).map(|pixel| if pixel < 4 { 0.0 } else { 0.5 }).collect();
        let mask = Map::new(grid).with(Stokes::T, mask).unwrap();
        scratch.save("mask.fits", &mask, &Style { ordering, unit: "", ..Style::default() });
        let summary = scratch.json(cleaning("wmap-p", &["--mask", "mask.fits"]));
        assert_eq!([&summary["missing"], &summary["out_of_range"]], [cut + 2, 0]);
        let cleaned = scratch.read("out.fits");
        for (_, values) in cleaned.planes() {
            assert!([0, 3, 700, 701].iter().all(|&pixel| values[pixel].is_nan()));
        }
        assert_eq!(
            (cleaned.missing(), distance(&cleaned, &whole.read("out.fits"))),
            (cut + 2, 0.0)
        );
    }
}

#[test]
fn arrays_in_memory_give_the_command_s_file() {
    let maps = five_bands(16);
    let style = Style { unit: "mK", factors: [1e-3; 3], ..Style::default() };
    let scratch = Scratch::with_bands(&maps, &style);
    let expected = scratch.json(cleaning("wmap-t", &[]));
    let millikelvin =
        |map: &Map| map.require(Stokes::T).unwrap().iter().map(|t| t * 1e-3).collect();
    let values: Vec<Vec<f32>> = maps.iter().map(millikelvin).collect();
    let arrays =
        values.iter().map(|t| Arrays { planes: vec![(Stokes::T, t)], ..Arrays::default() });
    let inputs: Vec<_> =
        BANDS.iter().zip(arrays).map(|(&band, arrays)| Input::arrays(band, arrays)).collect();
    let model = Model::load("wmap-t").unwrap();
    let mut options = Options::default();
    options.open.ordering = Some(Ordering::Ring);
    let refusal = clean(&model, &inputs, &options, &Silent).unwrap_err().to_string();
    assert!(refusal.contains("band K") && refusal.contains("no unit"), "{refusal}");
    options.open.unit = "mK".parse().ok();
    assert_eq!(
        clean(&model, &inputs, &options, &Silent).unwrap().summary.digest,
        expected["digest"]
    );

    let files = FILES.map(|name| Input::file(scratch.path(name)));
    let cleaned = clean(&model, &files, &Options::default(), &Silent).unwrap();
    assert!(cleaned.write(&scratch.path("K.fits")).is_err());
    cleaned.write(&scratch.path("library.fits")).unwrap();
    let [library, command] =
        ["library.fits", "out.fits"].map(|name| std::fs::read(scratch.path(name)).unwrap());
    assert!(library == command);
}

#[test]
#[cfg(unix)]
fn inputs_are_known_by_absolute_paths_so_that_no_change_of_folder_exposes_them() {
    use std::path::{Component, PathBuf};

    use skysieve::sky::Observation;

    let scratch = Scratch::with_bands(&five_bands(4), &Style::default());
    let here = std::env::current_dir().unwrap();
    let relative = |name| {
        let (path, upwards) = (scratch.path(name), here.components().map(|_| Component::ParentDir));
        Input::file(PathBuf::from_iter(upwards.chain(path.components().skip(1))))
    };
    let (options, expected) = Default::default();
    let observation = Observation::open(&[relative("V.fits")], &options, &expected).unwrap();
    let [(_, path)] = &observation.files()[..] else { panic!("one file was read") };
    assert!(path.is_absolute() && path.is_file(), "{path:?}");
}

#[test]
fn bands_at_unequal_beams_are_brought_to_the_widest() {
    let temperature =
        |mut map: Map| Map::new(map.grid()).with(Stokes::T, map.take(Stokes::T).unwrap());
    let at = |map: &Map, fwhm| smooth(map, &Beam::gaussian(fwhm).unwrap()).unwrap();
    let maps: Vec<_> =
        five_bands(32).into_iter().map(|map| at(&temperature(map).unwrap(), 300.0)).collect();
    let cleaned = |beams: [f64; 5]| {
        let scratch = Scratch::new();
        for ((name, map), beam) in FILES.iter().zip(&maps).zip(beams) {
            let header = Header::new().with_beam(beam);
            scratch.save(name, &at(map, beam), &Style { header, ..Style::default() });
        }
        scratch.json(cleaning("wmap-t", &[]));
        assert_eq!(MapFile::open(scratch.path("out.fits")).unwrap().beam_arcmin(), Some(480.0));
        scratch.read("out.fits")
    };
    let apart = distance(&cleaned([480.0, 360.0, 280.0, 190.0, 120.0]), &cleaned([480.0; 5]));
    assert!(apart < 0.1, "{apart} µK");
}

/// `wmap-t` on maps in memory, with their beams stated or not.
fn in_memory(maps: &[Map], beams: Option<[f64; 5]>) -> Cleaned {
    let input = |at: usize| Input {
        beam_arcmin: beams.map(|beams| beams[at]),
        ..Input::map(BANDS[at], &maps[at])
    };
    let inputs: Vec<_> = (0..5).map(input).collect();
    clean(&Model::load("wmap-t").unwrap(), &inputs, &Options::default(), &Silent).unwrap()
}

#[test]
fn maps_that_state_no_beam_show_whether_they_were_smoothed() {
    for nside in [64, 128, 256] {
        for (smooth_arcmin, beams) in [(None, OWN_BEAMS), (Some(60.0), [60.0; 5])] {
            let maps = simulated(nside, smooth_arcmin);
            let [unstated, stated] = [None, Some(beams)].map(|beams| in_memory(&maps, beams));
            assert_eq!(unstated.summary, stated.summary, "{smooth_arcmin:?}");
        }
    }
}

#[test]
fn matching_beams_leaves_no_mark_beside_a_gap() {
    let mut maps = simulated(128, None);
    let mut whole = in_memory(&maps, Some(OWN_BEAMS)).map;
    let north = |pixel: usize| pixel < 30_000;
    maps[3].blank(&(0..196_608).map(|pixel| north(pixel) && pixel % 97 == 0).collect::<Vec<_>>());
    let holed = in_memory(&maps, Some(OWN_BEAMS));
    assert_eq!(holed.summary.missing, 310);
    whole.blank(&(0..196_608).map(|pixel| !north(pixel)).collect::<Vec<_>>());
    assert!(distance(&holed.map, &whole) < 1.5, "{} µK", distance(&holed.map, &whole));
}

#[test]
#[cfg(unix)]
fn names_and_header_strings_stay_text_in_the_output() {
    let maps = five_bands(4);
    let scratch = Scratch::with_bands(&maps, &Style::default());
    let name = format!("K_o'clock & é\nEND{:77}{}.fits", "", "' NSIDE = 1".repeat(9));
    scratch.save(&name, &maps[0], &Style::default());
    let mut args = cleaning("wmap-t", &[]);
    args[2] = &name;
    scratch.json(args);
    let written = MapFile::open(scratch.path("out.fits")).unwrap();
    let escaped = name.replace('é', "\\u{e9}").replace('\n', "\\n");
    assert_eq!((written.text("INPUT1"), written.nside().get()), (Some(escaped.as_str()), 4));
}

/// The real maps again, each as another program would save it.
const RESAVE: &str = r#"
import os
import healpy as hp, numpy as np
from astropy.io import fits
name = os.environ["SKYSIEVE_DATA"] + "/wmap/temperature_9yr_n128/wmap_band_smth_imap_r7_9yr_%s_v5.fits"
K, Ka, Q, V, W = (hp.read_map(name % band, dtype=np.float32) for band in "K Ka Q V W".split())

def table(columns, form, **keys):
    cells = lambda values: values.reshape(-1, int(form[:-1] or 1))
    hdu = fits.BinTableHDU.from_columns([fits.Column(n, form, u, array=cells(v)) for n, u, v in columns])
    hdu.header.update(keys)
    return hdu

ones, primary = np.ones_like(K), fits.PrimaryHDU()
primary.header.update(ORDERING="NESTED", NSIDE=128, DATE=0, TELESCOP="WMAP", FREQ="K band")
stokes = [(n, "mK,thermodynamic", hp.reorder(K, r2n=True)) for n in ("TEMPERATURE", "Q_POLARISATION", "U_POLARISATION")]
counts = [(n, "counts", ones) for n in ("N_OBS", "QQ", "QU", "UU")]
fits.HDUList([primary, table(stokes + counts[:1], "E"), table(counts, "E")]).writeto("wmap_layout.fits")
columns = [(s + "_STOKES", "mK_CMB", Ka) for s in "IQU"] + [("WEI_" + s, "(mK_CMB)^(-2)", ones) for s in "IQU"]
table(columns, "1024E", ORDERING="RING", NSIDE=128).writeto("quijote_layout_Ka.fits")
hp.write_map("double_Q.fits.gz", Q, dtype=np.float64, column_units="mK_CMB")
order = np.random.default_rng(0).permutation(V.size)
listed = [fits.Column("PIXEL", "K", array=order), fits.Column("SIGNAL", "E", "mK", array=V[order])]
header = fits.Header(dict(ORDERING="RING", NSIDE="128", INDXSCHM="EXPLICIT"))
fits.BinTableHDU.from_columns(listed, header).writeto("listed_V.fits")
hp.write_map("no_unit_W.fits", hp.reorder(W, r2n=True), nest=True, dtype=np.float32)
"#;

#[test]
#[ignore = "needs SKYSIEVE_DATA and SKYSIEVE_PYTHON"]
fn real_maps_give_one_digest_in_any_layout_and_healpy_reads_the_result() {
    let scratch = Scratch::new();
    let real = |band| {
        data(&format!("wmap/temperature_9yr_n128/wmap_band_smth_imap_r7_9yr_{band}_v5.fits"))
    };
    let cleaned =
        |maps: &[&str]| scratch.json([&["clean", "wmap-t", "-o", "out.fits"], maps].concat());
    let expected = cleaned(&BANDS.map(real).each_ref().map(String::as_str));
    assert_eq!(expected["missing"], 0);
    scratch.python(RESAVE);
    let resaved = [
        "wmap_layout.fits",
        "quijote_layout_Ka.fits",
        "double_Q.fits.gz",
        "listed_V.fits",
        "no_unit_W.fits",
    ];
    assert_eq!(cleaned(&[&resaved[..], &["--unit", "mK"]].concat()), expected);

    let mask = data("wmap/maps_7yr_n32/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits");
    let masked = cleaned(&[&resaved[..], &["--unit", "mK", "--mask", &mask]].concat());
    let unseen = scratch.python(&format!(
        "import healpy as hp; from astropy.io import fits\n\
         fits.open('out.fits').verify('exception')\n\
         cmb, kept = hp.read_map('out.fits'), hp.ud_grade(hp.read_map({mask:?}), 128) > 0\n\
         assert (hp.mask_good(cmb) == kept).all() and 65 < cmb[kept].std() < 75\n\
         print((~kept).sum())"
    ));
    assert_eq!(masked["missing"].to_string(), unseen.trim());

    for (a, b) in [(0, 1), (1, 2), (2, 3), (0, 4)] {
        let mut maps = BANDS.map(|band| scratch.read(&real(band)));
        maps.swap(a, b);
        let swapped = Scratch::with_bands(&maps, &Style::default());
        swapped.refuses(cleaning("wmap-t", &[]), &["must be swapped"]);
    }
}
