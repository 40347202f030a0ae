use sky::harmonics::{Beam, Spin, Transform, pixel_window};
use sky::simulate::{Frequency, Planes, Settings, Simulator, SkyModel, cmb_spectrum};
use sky::spectra::Pair;
use sky::units::cmb_per_rj;
use sky::{Map, Stokes};

use crate::{assert_near, instrument, mean, modes, plane, ratio, settings, simulator};

/// The square of a Gaussian beam times the pixel window.
fn window(map: &Map, fwhm_arcmin: f64, spin: Spin) -> impl Fn(usize) -> f64 {
    let (beam, pixel) =
        (Beam::gaussian(fwhm_arcmin).unwrap(), pixel_window(map.nside(), 512, spin));
    move |ell| (beam.at(ell as f64, spin) * pixel[ell]).powi(2)
}

#[test]
fn a_sky_of_chosen_slope_and_b_over_e_has_them() {
    for (slope, b_over_e, scatter) in [(-2.0, 1.0, 0.0), (-3.6, 0.1, 0.0), (-3.0, 0.25, 0.1)] {
        let mut model = SkyModel::known(11.1, 1.5, slope, b_over_e);
        let index = sky::simulate::Parameter::Gaussian { mean: -3.1, scatter };
        model.components.get_mut("synchrotron").unwrap().law =
            sky::simulate::Emission::Power { index, curvature: 0.0.into() };
        let settings = settings(128, Planes::Polarization);
        let simulator = Simulator::new(&instrument("quijote"), &model, settings).unwrap();
        let maps = [0, 1, 2, 3].map(|number| simulator.sky(1, number).signal(0));
        let (modes, window) = (maps.each_ref().map(modes), window(&maps[0], 55.38, Spin::Two));
        let model = |ell| 1.5 * (ell as f64 / 80.0).powf(slope) * window(ell);
        // Four standard errors of the mean of four skies.
        for (ells, tolerance) in [(20..100, 0.029), (100..256, 0.012)] {
            for (mode, expected) in [(0, 1.0), (1, b_over_e)] {
                let each =
                    modes.iter().map(|sky| ratio(&sky[mode].spectrum(), ells.clone(), model));
                assert_near(mean(each), expected, tolerance);
            }
        }
    }
}

#[test]
fn the_cmb_has_its_spectra_and_can_go_without_b_modes() {
    let simulator =
        simulator(&instrument("wmap"), "cmb.b_modes = false", settings(128, Planes::All));
    let map = simulator.sky(2, 0).signal(4);
    let t = Transform::new(map.nside(), 256).analyze(map.require(Stokes::T).unwrap(), 1);
    let [e, b] = modes(&map);
    let model = |pair, spin| {
        let (cl, window) = (cmb_spectrum().cl(pair, 256), window(&map, 13.2, spin));
        move |ell: usize| cl[ell] * window(ell)
    };
    assert_near(ratio(&t.spectrum(), 20..256, model(Pair::TT, Spin::Zero)), 1.0, 0.02);
    assert_near(ratio(&e.spectrum(), 20..256, model(Pair::EE, Spin::Two)), 1.0, 0.02);
    assert_near(ratio(&t.cross_spectrum(&e), 100..180, model(Pair::TE, Spin::Two)), 1.0, 0.05);
    assert!(ratio(&b.spectrum(), 20..256, model(Pair::EE, Spin::Two)) < 1e-4);
}

#[test]
fn the_cmb_is_the_same_in_every_band() {
    let settings = Settings { smooth_arcmin: Some(120.0), ..settings(16, Planes::All) };
    let simulator = simulator(&instrument("wmap"), "[cmb]", settings);
    let sky = simulator.sky(3, 0);
    assert_eq!(sky.signal(0), sky.signal(4));
    assert!(mean(plane(&sky.signal(4), Stokes::T).map(|t| t * t)).sqrt() > 30.0);
}

#[test]
fn a_source_of_one_jansky_peaks_at_765_microkelvin() {
    let model = "sources = { ghz = 11.1, counts = 300, faintest_jy = 1, brightest_jy = 1.001 }";
    let settings = Settings { pixel_window: false, ..settings(192, Planes::Temperature) };
    let simulator = simulator(&instrument("quijote"), model, settings);
    let beam = Beam::gaussian(60.0).unwrap();
    let map = simulator.sky(4, 0).truth("sources", Frequency::Ghz(11.1), &beam).unwrap();
    assert_near(plane(&map, Stokes::T).fold(0.0, f64::max) / cmb_per_rj(11.1), 765.0, 0.003);
}

#[test]
fn the_signal_is_the_sum_of_its_truths() {
    let (wmap, model) = (instrument("wmap"), SkyModel::load("curved").unwrap());
    let simulator = Simulator::new(&wmap, &model, settings(16, Planes::All)).unwrap();
    let sky = simulator.sky(5, 0);
    let truth = |name| sky.truth(name, (&wmap.bands[1]).into(), simulator.beam(1)).unwrap();
    let truths: Vec<_> = model.names().into_iter().map(truth).collect();
    let signal = sky.signal(1);
    for stokes in Stokes::ALL {
        for (pixel, total) in plane(&signal, stokes).enumerate() {
            let sum: f32 = truths.iter().map(|map| map.require(stokes).unwrap()[pixel]).sum();
            assert!((f64::from(sum) - total).abs() < 0.01);
        }
    }
}

#[test]
fn ame_is_two_percent_polarized_at_the_dust_angle() {
    let model = "
        [component.dust]
        ghz = 353
        law.dust = { index = 1.5, kelvin = 20 }
        polarization = { amplitude = 1e-6, slope = -6, turnover = 2 }
        [component.ame]
        ghz = 22.8
        law.ame.peak_ghz = 20
        intensity = { pole = 100, thickness = 90 }
        aligned = { with = 'dust', fraction = 0.02 }";
    let simulator = simulator(&instrument("wmap"), model, settings(64, Planes::All));
    let sky = simulator.sky(6, 0);
    let [ame, dust] = ["ame", "dust"]
        .map(|name| sky.truth(name, Frequency::Ghz(30.0), &Beam::default()).unwrap());
    let along = (0..ame.grid().pixels()).map(|pixel| {
        let [[t, q, u], [_, dust_q, dust_u]] =
            [&ame, &dust].map(|map| Stokes::ALL.map(|s| f64::from(map.require(s).unwrap()[pixel])));
        (q * dust_q + u * dust_u) / dust_q.hypot(dust_u) / t
    });
    assert_near(mean(along), 0.02, 0.01);
}

#[test]
fn a_simulation_is_the_same_whoever_computes_it() {
    let observe = |threads, planes, earlier: &[u64]| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            let simulator =
                simulator(&instrument("quijote"), "base = 'default'", settings(48, planes));
            let observe = |number| simulator.sky(7, number).observed(1).unwrap();
            earlier.iter().for_each(|&number| drop(observe(number)));
            plane(&observe(3), Stokes::U).map(f64::to_bits).collect::<Vec<_>>()
        })
    };
    assert!(observe(1, Planes::Polarization, &[]) == observe(3, Planes::All, &[5, 0]));
}

#[test]
fn leaving_a_component_out_leaves_the_others_as_they_were() {
    let dust = |model, number| {
        let simulator = simulator(&instrument("wmap"), model, settings(8, Planes::All));
        simulator.sky(8, number).truth("dust", Frequency::Ghz(94.0), &Beam::default()).unwrap()
    };
    let fewer = "base = 'default'\nwithout = ['cmb', 'ame', 'synchrotron']";
    assert_eq!(dust("base = 'default'", 0), dust(fewer, 0));
    assert_ne!(dust(fewer, 0), dust(fewer, 1));
}

#[test]
fn smoothed_maps_have_smoothed_noise_and_cannot_be_sharpened() {
    let smoothed =
        |arcmin| Settings { smooth_arcmin: Some(arcmin), ..settings(64, Planes::Polarization) };
    let wmap = instrument("wmap");
    let map = simulator(&wmap, "", smoothed(120.0)).sky(9, 0).observed(0).unwrap();
    let kernel = Beam::gaussian(f64::sqrt(120.0 * 120.0 - 52.8 * 52.8)).unwrap();
    let model =
        |ell| wmap.bands[0].noise.polarization_power() * kernel.at(ell as f64, Spin::Two).powi(2);
    assert_near(ratio(&modes(&map)[0].spectrum(), 10..128, model), 1.0, 0.04);
    let error = Simulator::new(&wmap, &SkyModel::default(), smoothed(30.0)).err().unwrap();
    assert!(error.to_string().contains("sharpened"));
}
