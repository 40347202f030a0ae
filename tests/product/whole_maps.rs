//! `clean` and `validate` with patch models.

use skysieve::sky::fits::{Header, MapFile, Table, TableColumn, write_tables};
use skysieve::sky::harmonics::{Alm, Beam, Spin, Transform, match_beam};
use skysieve::sky::simulate::{Law, Stream};
use skysieve::sky::{Grid, Instrument, Map, Nside, Ordering, Stokes, Weight};

use crate::bands::{changed, distance};
use crate::support::Scratch;

const FILES: [&str; 4] = ["11ghz.fits", "13ghz.fits", "17ghz.fits", "19ghz.fits"];
const NSIDE: usize = 128;

/// Synchrotron of C_EE = 5·(ℓ/80)^−3 at 11.1 GHz, scaled and through a beam.
fn synchrotron(nside: usize, scale: f64, fwhm_arcmin: f64) -> Map {
    let (nside, beam) = (Nside::new(nside).unwrap(), Beam::gaussian(fwhm_arcmin).unwrap());
    let mut stream = Stream::new(1, 0, "sky");
    let [e, b] = [5.0, 1.5].map(|amplitude| {
        let power = |ell: u16| amplitude * (f64::from(ell.max(8)) / 80.0).powi(-3);
        let mut alm = Alm::gaussian(&(0..=300).map(power).collect::<Vec<_>>(), &mut stream);
        alm.filter(|ell| scale * beam.at(ell as f64, Spin::Two));
        alm
    });
    let [q, u] = Transform::new(nside, 300).synthesize_polarization(&e, &b);
    Map::new(Grid::ring(nside)).with(Stokes::Q, q).unwrap().with(Stokes::U, u).unwrap()
}

/// QUIJOTE's bands north of latitude 30°, with `noise` times the survey's white noise.
fn bands(noise: f64, weighted: bool) -> Vec<Map> {
    bands_at(NSIDE, noise, weighted)
}

fn bands_at(nside: usize, noise: f64, weighted: bool) -> Vec<Map> {
    let observe = |band: &skysieve::sky::Band| {
        let mut map = synchrotron(nside, Law::power(-3.1).scale(band, 11.1), band.fwhm_arcmin);
        let variance = band.noise.polarization_power() / map.nside().pixel_area();
        let (mut stream, pixels) = (Stream::new(1, 0, &band.name), map.grid().pixels());
        let (q, u) = map.polarization_mut().unwrap();
        q.iter_mut()
            .chain(u)
            .for_each(|v| *v += (noise * variance.sqrt() * stream.normal()) as f32);
        for weight in [Weight::QQ, Weight::UU].into_iter().filter(|_| weighted) {
            map = map.with_weight(weight, vec![(1.0 / variance) as f32; pixels]).unwrap();
        }
        map.blank(&(0..pixels).map(|pixel| pixel >= pixels / 4).collect::<Vec<_>>());
        map
    };
    Instrument::load("quijote").unwrap().bands.iter().map(observe).collect()
}

fn folder(bands: &[Map]) -> Scratch {
    let scratch = Scratch::new();
    for (name, map) in FILES.iter().zip(bands) {
        let columns = [
            ("Q_STOKES", "uK_CMB", map.plane(Stokes::Q)),
            ("U_STOKES", "uK_CMB", map.plane(Stokes::U)),
            ("WEI_Q", "(uK_CMB)^(-2)", map.weight(Weight::QQ)),
            ("WEI_U", "(uK_CMB)^(-2)", map.weight(Weight::UU)),
        ];
        let column = |(name, unit, values): (_, _, Option<_>)| {
            Some(TableColumn { name, unit, values: values? })
        };
        let columns = columns.into_iter().filter_map(column).collect();
        let table = Table { header: Header::healpix(map.grid()), columns, per_row: 1024 };
        write_tables(&scratch.path(name), &Header::new(), &[table]).unwrap();
    }
    scratch
}

fn cleaning<'a>(model: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["clean", model], &FILES[..], &["-o", "out.fits"], more].concat()
}

#[test]
fn quijote_removes_most_noise_and_keeps_the_footprint_exactly() {
    let mut bands = bands(1.0, true);
    bands[2].plane_mut(Stokes::U).unwrap()[1234] = f32::NAN;
    let scratch = folder(&bands);
    let summary = scratch.json(cleaning("quijote", &[]));
    assert_eq!(summary["missing"], 9 * NSIDE * NSIDE + 1);
    let (cleaned, truth) = (scratch.read("out.fits"), synchrotron(NSIDE, 1.0, 60.0));
    assert!(cleaned.require(Stokes::Q).unwrap()[1234].is_nan());
    // Smoothing the 11 GHz map to 1° would leave over twice this.
    assert!(distance(&cleaned, &truth) < 30.0, "{}", distance(&cleaned, &truth));
}

#[test]
fn quijote_gives_the_same_bits_for_any_threads_and_ordering() {
    let bands = bands(1.0, true);
    let scratch = folder(&bands);
    let expected = scratch.json(cleaning("quijote", &["--threads", "1"]));
    assert_eq!(scratch.json(cleaning("quijote", &["--threads", "5"])), expected);
    let nested = |map: Map| map.into_ordering(Ordering::Nested).unwrap();
    let other = folder(&bands.into_iter().map(nested).collect::<Vec<_>>());
    other.json(cleaning("quijote", &[]));
    assert_eq!(distance(&other.read("out.fits"), &scratch.read("out.fits")), 0.0);
}

#[test]
fn maps_without_weights_take_the_survey_s_noise() {
    let [with, without] = [true, false].map(|weighted| {
        let scratch = folder(&bands(1.0, weighted));
        let output = scratch.run(cleaning("quijote", &[]));
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("no weights"), !weighted);
        scratch.read("out.fits")
    });
    assert!(distance(&with, &without) < 0.1, "{}", distance(&with, &without));
}

/// The same bands with `change` applied to Q and U, and their weights multiplied by `factor`.
fn altered(bands: &[Map], factor: f32, change: impl Fn(usize, &Map) -> Map) -> Scratch {
    let alter = |(at, band): (usize, &Map)| {
        let weights = band.weight(Weight::QQ).unwrap().iter().map(|weight| weight * factor);
        let (map, weights) = (change(at, band), weights.collect::<Vec<_>>());
        map.with_weight(Weight::QQ, weights.clone())
            .unwrap()
            .with_weight(Weight::UU, weights)
            .unwrap()
    };
    folder(&bands.iter().enumerate().map(alter).collect::<Vec<_>>())
}

/// The rms error of a cleaning, in µK.
fn error(scratch: &Scratch, more: &[&str]) -> f64 {
    scratch.json(cleaning("quijote", more));
    let cleaned = scratch.read("out.fits");
    distance(&cleaned, &synchrotron(cleaned.nside().get(), 1.0, 60.0))
}

#[test]
fn an_unstated_smoothing_is_found_and_one_beyond_the_outputs_is_refused() {
    // In coarser pixels, cutting a patch smooths the noise nearly as much.
    let (bands, own) = (bands_at(256, 1.0, true), Instrument::load("quijote").unwrap().bands);
    let smoothed = |arcmin: f64| {
        let beam = |arcmin| Beam::gaussian(arcmin).unwrap();
        altered(&bands, 1.0, |at, map| {
            match_beam(map, &beam(own[at].fwhm_arcmin), &beam(arcmin)).unwrap()
        })
    };
    let degree = smoothed(60.0);
    assert_eq!(error(&degree, &[]), error(&degree, &["--beam", "60"]));
    let wide = smoothed(120.0);
    wide.refuses(cleaning("quijote", &[]), &["sharpen"]);
    wide.refuses(cleaning("quijote", &["--beam", "120"]), &["sharpen", "120"]);
}

#[test]
fn weights_that_contradict_the_maps_give_way() {
    let bands = bands(1.0, true);
    let right = error(&folder(&bands), &[]);
    for factor in [1e-6, 0.04, 100.0] {
        let scratch = altered(&bands, factor, |_, map| map.clone());
        let (corrected, trusted) = (error(&scratch, &[]), error(&scratch, &["--trust-inputs"]));
        assert!(
            corrected < 1.02 * right && trusted > corrected,
            "{factor}: {corrected} {trusted} {right}"
        );
    }
}

#[test]
fn a_deeper_or_shallower_survey_needs_no_weights() {
    for noise in [0.0, 0.1, 10.0] {
        let scratch = folder(&bands(noise, false));
        let (measured, assumed) = (error(&scratch, &[]), error(&scratch, &["--trust-inputs"]));
        assert!(measured < 0.8 * assumed, "{noise}: {measured} against {assumed}");
    }
}

#[test]
fn a_wrong_unit_and_swapped_bands_are_refused() {
    let mut bands = bands(1.0, true);
    for factor in [1e-3f32, 1e3] {
        let scaled = |_, map: &Map| {
            let mut map = map.clone();
            let (q, u) = map.polarization_mut().unwrap();
            q.iter_mut().chain(u).for_each(|value| *value *= factor);
            map
        };
        altered(&bands, factor.powi(-2), scaled).refuses(cleaning("quijote", &[]), &["unit"]);
    }
    for pair in [(0, 1), (1, 2), (2, 3), (0, 3)] {
        bands.swap(pair.0, pair.1);
        folder(&bands).refuses(cleaning("quijote", &[]), &["swapped"]);
        bands.swap(pair.0, pair.1);
    }
}

#[test]
fn a_flipped_u_and_one_map_as_two_bands_are_refused() {
    let bands = bands(1.0, true);
    for (odd, name) in FILES.iter().enumerate() {
        let flip = |at, map: &Map| {
            changed(map, |stokes, _, v| if (at, stokes) == (odd, Stokes::U) { -v } else { v })
        };
        altered(&bands, 1.0, flip).refuses(cleaning("quijote", &[]), &[name, "sign of U"]);
    }
    let twice = |at: usize, _: &Map| bands[at.min(2)].clone();
    altered(&bands, 1.0, twice).refuses(cleaning("quijote", &[]), &["19ghz.fits", "as two bands"]);
}

#[test]
fn a_coarse_map_states_the_beam_that_it_has() {
    let scratch = Scratch::new();
    scratch.json(["simulate", "quijote", "--nside", "64", "--stokes", "qu", "-o", "."]);
    let files = [11, 13, 17, 19].map(|ghz| format!("quijote_mfi_skymap_{ghz}ghz_64_dr1.fits"));
    let files = files.iter().map(String::as_str);
    scratch.json(["clean", "quijote", "-o", "out.fits"].into_iter().chain(files));
    assert_eq!(MapFile::open(scratch.path("out.fits")).unwrap().beam_arcmin(), Some(78.0));
}

#[cfg(feature = "train")]
mod trained {
    use ndarray::{Array1, Array4};
    use skysieve::Card;
    use skysieve::card::{Geometry, PatchLayout, Separation, Target};
    use skysieve::sky::channels::Encoding;
    use trainer::graph::{Graph, Layout, Op, Shape};

    use super::*;

    /// A model with CENN's encoding whose network passes the 11 GHz band through.
    fn passing(layout: Layout, card_size: usize) -> Vec<u8> {
        let mut graph = Graph::new(Shape::new(4, 128, 128), layout).unwrap();
        let weights = Array4::from_shape_fn((1, 4, 3, 3), |at| f32::from(at == (0, 0, 1, 1)));
        graph.then("pass", Op::conv_same(weights, Array1::zeros(1), [1, 1], [128, 128])).unwrap();
        let target =
            Target { component: "synchrotron".into(), ghz: Some(11.1), beam_arcmin: Some(60.0) };
        let mut maps =
            Separation::new(&Instrument::load("quijote").unwrap(), &[Stokes::Q, Stokes::U], target);
        let patch = PatchLayout { size: card_size, pixel_arcmin: 13.8, encoding: Encoding::MinMax };
        maps.geometry = Geometry::Patch(patch);
        let card = Card { maps: Some(maps), ..Card::new("passing") }.to_toml();
        let calibration: Vec<_> = (0..4 * 128 * 128).map(|at| (at % 11) as f32 / 10.0).collect();
        trainer::quantize::quantize(&graph, &calibration, &card).unwrap().bytes
    }

    #[test]
    fn a_network_on_q_and_u_apart_keeps_scale_and_direction_in_either_layout() {
        // A smooth sky, so that taking the nearest pixel costs little.
        let bands = [1.0, 0.63, 0.28, 0.2].map(|scale| synchrotron(NSIDE, scale, 240.0));
        let scratch = folder(&bands);
        let digests = [Layout::ChannelsFirst, Layout::ChannelsLast].map(|layout| {
            std::fs::write(scratch.path("net.sieve"), passing(layout, 128)).unwrap();
            scratch.json(cleaning("net.sieve", &[]))["digest"].take()
        });
        assert_eq!(digests[0], digests[1]);
        let error = distance(&scratch.read("out.fits"), &bands[0]);
        assert!(error < 0.01 * distance(&bands[0], &bands[3]), "{error}");
        std::fs::write(scratch.path("net.sieve"), passing(Layout::ChannelsFirst, 64)).unwrap();
        scratch.refuses(cleaning("net.sieve", &[]), &["net.sieve", "[4, 64, 64]"]);
    }

    #[test]
    fn quijote_s_engine_follows_its_float_network_on_whole_maps() {
        let report =
            folder(&bands(1.0, true)).json([&["validate", "quijote"], &FILES[..]].concat());
        assert!(report["relative_rms"].as_f64().unwrap() < 2e-3, "{report}");
    }
}
