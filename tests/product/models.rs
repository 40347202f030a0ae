//! What the built-in per-pixel models achieve in the engine. `--nocapture` prints the figures.

use nalgebra::{Matrix5, Matrix5x3, Vector5};
use ndarray::{Array1, Array2, Axis, s};
use sky::fits::{ReadOptions, read_map, read_mask};
use sky::simulate::{Law, Stream};
use sky::units::cmb_per_rj;
use sky::{Band, Instrument, Map, Ordering, Stokes};
use skysieve::Model;

use crate::support::data;

const POLARIZED: [&str; 3] = ["wmap-p", "wmap-synchrotron", "wmap-dust"];

fn bands() -> Vec<Band> {
    Instrument::load("wmap").unwrap().bands
}

/// One row of outputs for each row of inputs. No pixel may be withheld.
#[track_caller]
fn run(model: &str, inputs: &Array2<f64>) -> Array2<f64> {
    let values: Vec<f32> = inputs.iter().map(|&value| value as f32).collect();
    let mut outputs = Array2::zeros((inputs.nrows(), inputs.ncols() / 5));
    Model::load(model).unwrap().run(&values, outputs.as_slice_mut().unwrap()).unwrap();
    assert!(outputs.iter().all(|value: &f32| value.is_finite()), "{model} withheld a pixel");
    outputs.mapv(f64::from)
}

fn rms<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    Array1::from_iter(values.into_iter().map(|value| value * value)).mean().unwrap().sqrt()
}

/// WMAP's noise at nside 512, in Q and U of each band.
fn noise(pixels: usize) -> Array2<f64> {
    let (bands, mut stream) = (bands(), Stream::new(1, 0, "noise"));
    Array2::from_shape_fn((pixels, 10), |(_, at)| {
        bands[at / 2].noise.polarization * stream.normal()
    })
}

/// The noise of the least-squares CMB, with synchrotron of index −3 and dust of index 2.
fn least_squares_noise() -> f64 {
    let bands = bands();
    let whitened = Matrix5x3::from_fn(|band, component| {
        let Band { ghz, noise, .. } = &bands[band];
        let law = [Law::Cmb, Law::power(-3.0), Law::power(2.0)][component];
        law.rj(*ghz, 40.0) * cmb_per_rj(*ghz) / cmb_per_rj(40.0) / noise.polarization
    });
    (whitened.transpose() * whitened).try_inverse().unwrap()[(0, 0)].sqrt()
}

fn real_maps() -> Vec<Map> {
    let path = |band: &Band| {
        data(&format!("wmap/temperature_9yr_n128/wmap_band_smth_imap_r7_9yr_{}_v5.fits", band.name))
    };
    bands().iter().map(|band| read_map(path(band), &ReadOptions::default()).unwrap()).collect()
}

/// Q and U of a PySM component in WMAP's bands, by each pixel's index between 30 and 100 GHz.
fn pysm(component: &str, through_bandpass: bool) -> Array2<f64> {
    let [low, high] = [30.0, 100.0].map(|ghz| {
        let path = data(&format!("pysm/n64_components/{component}_{ghz}p0_64.fits"));
        let map = read_map(path, &ReadOptions { ghz: Some(ghz), ..Default::default() }).unwrap();
        let rj = |uk: &f32| f64::from(*uk) / cmb_per_rj(ghz);
        [Stokes::Q, Stokes::U].map(|s| Vec::from_iter(map.plane(s).unwrap().iter().map(rj)))
    });
    let mut bands = bands();
    if !through_bandpass {
        bands.iter_mut().for_each(|band| band.bandpass.clear());
    }
    Array2::from_shape_fn((low[0].len(), 10), |(pixel, at)| {
        let ratio = high[0][pixel].hypot(high[1][pixel]) / low[0][pixel].hypot(low[1][pixel]);
        let index = ratio.ln() / (100.0f64 / 30.0).ln();
        low[at % 2][pixel] * Law::power(index).scale(&bands[at / 2], 30.0)
    })
}

#[test]
fn the_cmb_passes_at_gain_one_and_stays_out_of_the_foreground_maps() {
    let bands = bands();
    for (model, wanted, tolerance) in [
        ("wmap-t", 1.0, 0.005),
        ("wmap-p", 1.0, 0.01),
        ("wmap-synchrotron", 0.0, 0.01),
        ("wmap-dust", 0.0, 0.01),
    ] {
        let (stokes, level) = if model == "wmap-t" { (1, 70.0) } else { (2, 1.0) };
        let mut stream = Stream::new(2, 0, model);
        let mut sky = noise(20_000).slice_move(s![.., ..5 * stokes]);
        let cmb = Array2::from_shape_simple_fn((20_000, stokes), || level * stream.normal());
        let mut with_cmb = sky.clone();
        for pixel in 0..20_000 {
            let synchrotron = stream.log_uniform(1.0, 1e5);
            for at in 0..5 * stokes {
                sky[[pixel, at]] += synchrotron * Law::power(-3.0).scale(&bands[at / stokes], 22.8);
                with_cmb[[pixel, at]] = sky[[pixel, at]] + cmb[[pixel, at % stokes]];
            }
        }
        let response = run(model, &with_cmb) - run(model, &sky);
        let gain = (response * &cmb).sum() / cmb.pow2().sum();
        println!("{model}: gain {gain:.5}");
        assert!((gain - wanted).abs() <= tolerance, "{model}: {gain}");
    }
}

#[test]
fn no_pixel_is_too_bright_or_too_odd() {
    // Up to 1000 K, in every direction: the Crab at nside 512 has 0.2 K.
    let mut stream = Stream::new(3, 0, "bright");
    let pixels = Array2::from_shape_fn((450_000, 10), |(row, _)| {
        10f64.powi(1 + row as i32 % 9) * stream.normal()
    });
    run("wmap-t", &pixels.slice(s![.., ..5]).to_owned());
    for model in POLARIZED {
        run(model, &pixels);
    }
}

#[test]
fn wmap_p_has_no_more_noise_than_least_squares_at_any_nside() {
    let noise = noise(200_000);
    for level in [1.0, 1.0 / 16.0] {
        let found = rms(&run("wmap-p", &(&noise * level))) / level;
        println!("noise {found:.1} µK, least squares {:.1} µK", least_squares_noise());
        assert!(found <= least_squares_noise());
    }
}

#[test]
fn noise_leaves_no_offset_in_q_or_u() {
    let noise = noise(20_000);
    for model in POLARIZED {
        let even = (run(model, &noise) + run(model, &-&noise)) / 2.0;
        let offset = even.mean_axis(Axis(0)).unwrap();
        println!("{model}: noise {:.0} µK, offset {offset:.4}", rms(&run(model, &noise)));
        assert!(offset.iter().all(|uk| uk.abs() < 0.02), "{model}: {offset}");
    }
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn wmap_t_matches_the_minimum_variance_map_and_cleans_the_plane() {
    let maps = real_maps();
    let grid = maps[0].grid();
    let sky = Array2::from_shape_fn((grid.pixels(), 5), |(pixel, band)| {
        f64::from(maps[band].plane(Stokes::T).unwrap()[pixel])
    });
    let mask = data("wmap/maps_7yr_n32/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits");
    let mask = read_mask(mask, Some(Ordering::Ring)).unwrap();
    let kept = |&pixel: &usize| {
        mask.plane(Stokes::T).unwrap()[mask.grid().pixel_towards(grid.vector(pixel))] > 0.5
    };
    let kept: Vec<usize> = (0..grid.pixels()).filter(kept).collect();
    let outside = sky.select(Axis(0), &kept);
    let centred = &outside - outside.mean_axis(Axis(0)).unwrap();
    let covariance = Matrix5::from_iterator(centred.t().dot(&centred));
    let weights = covariance.try_inverse().unwrap() * Vector5::repeat(1.0);
    let linear = outside.dot(&Array1::from_iter(weights.iter().map(|w| w / weights.sum())));

    let cmb = run("wmap-t", &sky).remove_axis(Axis(1));
    let apart = cmb.select(Axis(0), &kept) - linear;
    println!("apart {:.2} µK ({:.2} about the mean)", rms(&apart), apart.std(0.0));
    println!("whole sky {:.2} µK ({:.2} about the mean)", rms(&cmb), cmb.std(0.0));
    assert!(rms(&apart) <= 5.0);
    assert!(rms(&cmb) <= 73.0);
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn wmap_p_removes_pysm_foregrounds() {
    for through_bandpass in [false, true] {
        let synchrotron = pysm("check2synch", through_bandpass);
        let dust = pysm("check1therm", through_bandpass);
        // The noise of nside 512, that of nside 64, and none.
        for level in [1.0, 0.125, 0.0] {
            let noise = noise(dust.nrows()) * level;
            let all = run("wmap-p", &(&synchrotron + &dust + &noise));
            let kept = |component: &Array2<f64>, other: &Array2<f64>, band: usize| {
                let alone = run("wmap-p", &(component + &noise)) - run("wmap-p", &noise);
                let beside = &all - run("wmap-p", &(other + &noise));
                rms(&alone).max(rms(&beside)) / rms(component.slice(s![.., 2 * band..2 * band + 2]))
            };
            let (of_k, of_w) = (kept(&synchrotron, &dust, 0), kept(&dust, &synchrotron, 4));
            let added = rms(&(&all - run("wmap-p", &(&synchrotron + &dust))));
            println!(
                "bandpass {through_bandpass}, noise ×{level}: keeps {of_k:.4} and {of_w:.3}, adds {added:.2} µK"
            );
            assert!(of_k <= 0.02 && of_w <= 0.15);
            assert!(added <= level * least_squares_noise());
        }
    }
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_foreground_models_recover_pysm_foregrounds() {
    let (synchrotron, dust) = (pysm("check2synch", true), pysm("check1therm", true));
    let noise = noise(dust.nrows());
    for (model, wanted, band, other, other_band, most_kept) in [
        ("wmap-synchrotron", &synchrotron, 0, &dust, 4, 0.3),
        ("wmap-dust", &dust, 4, &synchrotron, 0, 0.02),
    ] {
        let response = |sky: &Array2<f64>| run(model, &(sky + &noise)) - run(model, &noise);
        let truth = wanted.slice(s![.., 2 * band..2 * band + 2]);
        let gain = (response(wanted) * truth).sum() / truth.pow2().sum();
        let kept =
            rms(&response(other)) / rms(other.slice(s![.., 2 * other_band..2 * other_band + 2]));
        println!("{model}: gain {gain:.3}, keeps {kept:.3} of the other foreground");
        assert!((gain - 1.0).abs() <= 0.05 && kept <= most_kept, "{model}");
    }
}

#[cfg(feature = "train")]
mod recipes {
    use skysieve::validate::{FloatNetwork, validate_array};
    use trainer::pixel::{Distribution, Sed, SlopeRelations};
    use trainer::recipe::{Kind, Recipe};

    use super::*;

    #[test]
    fn each_built_in_model_was_trained_to_the_end_of_its_recipe() {
        for built_in in skysieve::builtin::ALL {
            let recipe = Recipe::load(built_in.name).unwrap();
            let model = Model::load(built_in.name).unwrap();
            // The card's recipe may be in an earlier format.
            let trained = Recipe::parse(&model.card().unwrap().recipe, "the card").unwrap();
            let same = Recipe { text: recipe.text.clone(), ..trained } == recipe;
            assert!(same, "retrain {}", built_in.name);
            assert_eq!(model.card().unwrap().training["finished"], true.into());
        }
    }

    #[test]
    fn every_per_pixel_model_follows_its_float_network_on_a_sky_of_nside_512() {
        let (bands, mut sky) = (bands(), noise(20_000));
        let mut stream = Stream::new(4, 0, "synchrotron");
        for mut pixel in sky.rows_mut() {
            let stokes = [0; 2].map(|_| 50.0 * stream.normal());
            for (at, value) in pixel.iter_mut().enumerate() {
                *value += stokes[at % 2] * Law::power(-3.0).scale(&bands[at / 2], 22.8);
            }
        }
        for built_in in skysieve::builtin::ALL.iter().filter(|of| of.name.starts_with("wmap")) {
            let model = Model::load(built_in.name).unwrap();
            let step = (10 / model.input().values()) as isize;
            let inputs = sky.slice(s![.., ..;step]).mapv(|value| value as f32).into_dyn();
            let float = FloatNetwork::of(&model, None).unwrap();
            let found = validate_array(&model, &float, inputs.view(), &skysieve::Silent).unwrap();
            println!("{}: relative rms {:.1e}", built_in.name, found.relative_rms);
            assert!(found.relative_rms <= 2e-3 && found.missing == 0, "{}", built_in.name);
        }
    }

    #[test]
    #[ignore = "needs SKYSIEVE_DATA"]
    fn the_slope_relations_are_the_fit_to_the_real_maps() {
        let maps = real_maps();
        let planes: Vec<_> = maps.iter().map(|map| map.plane(Stokes::T).unwrap()).collect();
        let fitted = SlopeRelations::fit(&bands(), &planes, 5000.0).unwrap();
        let numbers = |relations: &SlopeRelations| {
            let SlopeRelations { first, gain, offset, scatter } = relations.clone();
            let first = if let Distribution::Normal(first) = first { first.into() } else { vec![] };
            [gain, offset, scatter.concat(), first].concat()
        };
        for (name, count) in [("wmap-t", 14), ("wmap-paper-nn-temp", 6)] {
            let Kind::Pixel(recipe) = Recipe::load(name).unwrap().kind else { panic!("{name}") };
            let galaxy = &recipe.skies.last().unwrap().components[0];
            let Sed::Slopes(written) = &galaxy.spectrum else { panic!("{name}") };
            assert_eq!(numbers(written).len(), count);
            for (written, fitted) in numbers(written).into_iter().zip(numbers(&fitted)) {
                assert!((written - fitted).abs() < 1e-4, "{name}: {written} for {fitted}");
            }
        }
    }
}
