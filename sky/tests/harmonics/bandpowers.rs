use sky::harmonics::{Alm, Beam, Spin, Transform, pixel_window};
use sky::mask::{Mask, Masks, Taper};
use sky::spectra::{Bandpowers, Bins, Estimator, Form, Mode, Pair, Settings, dl_per_cl};
use sky::{Grid, Map, Stokes};

use crate::support::*;

const LMAX: usize = 61;

fn tapered_mask() -> Mask {
    Mask::quijote(Grid::ring(nside(32))).unwrap().apodize(Taper::C2, 15.0).unwrap()
}

/// Spectra that fall as ℓ⁻³, without B modes.
fn model(pair: Pair) -> Vec<f64> {
    let amplitude = [4.0, 1.0, 0.0, 1.0, 0.0, 0.0][pair as usize];
    (0..=LMAX).map(|ell| if ell < 2 { 0.0 } else { amplitude * (ell as f64).powi(-3) }).collect()
}

/// A sky of that model, seen through `beam` and the pixels of nside 32.
fn observed(seed: u64, beam: &Beam) -> Map {
    let spectra = [Pair::TT, Pair::EE, Pair::BB, Pair::TE].map(model);
    let mut modes = Alm::gaussian_teb(LMAX, spectra.each_ref().map(Vec::as_slice), &mut rng(seed));
    for (alm, spin) in modes.iter_mut().zip([Spin::Zero, Spin::Two, Spin::Two]) {
        let window = pixel_window(nside(32), LMAX, spin);
        alm.filter(|ell| window[ell] * beam.at(ell as f64, spin));
    }
    let transform = Transform::new(nside(32), LMAX);
    let [q, u] = transform.synthesize_polarization(&modes[1], &modes[2]);
    map_of(32, Stokes::ALL.into_iter().zip([transform.synthesize(&modes[0]), q, u]))
}

fn auto_spectra(estimator: &Estimator, map: &Map) -> Bandpowers {
    let field = estimator.field(map).unwrap();
    estimator.bandpowers(&field, &field)
}

/// A disc of this share of the sky about a pixel of nside 32.
fn disc(centre: usize, share: f64) -> Mask {
    let grid = Grid::ring(nside(32));
    let cosine =
        |pixel| grid.vector(pixel).iter().zip(grid.vector(centre)).map(|(a, b)| a * b).sum::<f64>();
    let inside = |pixel| f32::from(cosine(pixel) > 1.0 - 2.0 * share);
    Mask::new(grid, (0..grid.pixels()).map(inside).collect()).unwrap()
}

#[test]
fn the_mean_of_many_skies_is_the_binned_model() {
    const SKIES: usize = 100;
    let beam = Beam::gaussian(180.0).unwrap();
    let settings = |purify_b, width| Settings {
        purify_b,
        ..Settings::new(width, LMAX).unwrap().with_beam(beam.clone())
    };
    // Here the dipole takes much of the first bin with it.
    let small = || disc(700, 0.15).apodize(Taper::C1, 25.0).unwrap();
    for estimator in [
        Estimator::new(tapered_mask(), &settings(false, 10)),
        Estimator::new(tapered_mask(), &settings(true, 15)),
        Estimator::without_dipole(small(), &settings(false, 15)),
        Estimator::without_dipole(small(), &settings(true, 15)),
    ] {
        let estimator = estimator.unwrap();
        let skies: Vec<_> = (0..SKIES as u64)
            .map(|seed| auto_spectra(&estimator, &observed(seed, &beam)))
            .collect();
        let expected = estimator.bin_model(model);
        for (pair, spectrum) in &expected.spectra {
            for (bin, value) in spectrum.iter().enumerate() {
                let offsets = || skies.iter().map(|sky| sky.spectra[pair][bin] - value);
                let mean = offsets().sum::<f64>() / SKIES as f64;
                let error =
                    offsets().map(|x| (x - mean).powi(2)).sum::<f64>().sqrt() / SKIES as f64;
                // Purified BB is left with only the positive trace of pixelization.
                let floor =
                    if *pair == Pair::BB { 2e-3 * expected.spectra[&Pair::EE][bin] } else { 0.0 };
                assert!(mean.abs() < 3.5 * error + floor, "{pair} {bin}: {mean} ± {error}");
            }
        }
    }
}

#[test]
fn a_pure_e_sky_has_no_purified_b_wherever_it_is_cut() {
    for disc in [0, 700, 6000, 12_287].map(|centre| disc(centre, 0.25)) {
        let settings = Settings { purify_b: true, ..Settings::new(15, LMAX).unwrap() };
        let estimator = Estimator::new(disc.apodize(Taper::C1, 25.0).unwrap(), &settings).unwrap();
        let Bandpowers { spectra, .. } = auto_spectra(&estimator, &observed(1, &Beam::default()));
        let ratios = spectra[&Pair::BB].iter().zip(&spectra[&Pair::EE]).map(|(b, e)| (b / e).abs());
        assert_below(ratios.fold(0.0, f64::max), 0.002, "BB/EE");
    }
}

#[test]
fn flat_spectra_come_back_unchanged_and_windows_agree_with_the_binned_model() {
    for purify_b in [false, true] {
        let settings = Settings::new(10, LMAX).unwrap().with_beam(Beam::gaussian(200.0).unwrap());
        let estimator = Estimator::new(tapered_mask(), &Settings { purify_b, ..settings }).unwrap();
        let level = |pair: Pair| pair as usize as f64 + 1.0;
        let flat = |pair| {
            (0..=LMAX)
                .map(|l| f64::from(l >= 2) * level(pair) / dl_per_cl(l.max(1) as f64))
                .collect()
        };
        for (pair, got) in estimator.bin_model(flat).spectra {
            assert_below(relative_error(&got, &[level(pair); 6]), 1e-9, "flat");
        }
        let through =
            |window: &Vec<f64>| window.iter().zip(model(Pair::EE)).map(|(w, c)| w * c).sum();
        let got: Vec<f64> = estimator.windows(Pair::EE, Pair::EE).iter().map(through).collect();
        let expected = &estimator.bin_model(model).spectra[&Pair::EE];
        assert_below(relative_error(&got, expected), 1e-12, "windows");
    }
}

#[test]
fn b_is_divided_by_its_own_beam() {
    let tables = [180.0, 210.0, 240.0]
        .map(|fwhm| Beam::gaussian(fwhm).unwrap().transfer(LMAX, Spin::Zero).unwrap());
    let beam = Beam::from_tables(&tables[0], &tables[1], &tables[2]).unwrap();
    let [t, e, b] = [1, 2, 3].map(|seed| white(LMAX, seed));
    let transform = Transform::new(nside(32), LMAX);
    let spectra = |beam: &Beam| {
        let [t, e, b] = [(&t, Mode::T), (&e, Mode::E), (&b, Mode::B)].map(|(alm, mode)| {
            let (mut alm, beam) = (alm.clone(), beam.of(mode));
            alm.filter(|ell| beam.at(ell as f64, Spin::Zero));
            alm
        });
        let [q, u] = transform.synthesize_polarization(&e, &b);
        let map = map_of(32, Stokes::ALL.into_iter().zip([transform.synthesize(&t), q, u]));
        let settings = Settings::new(1, LMAX).unwrap().with_beam(beam.clone());
        auto_spectra(&Estimator::new(Mask::full(map.grid()).unwrap(), &settings).unwrap(), &map)
    };
    let (got, expected) = (spectra(&beam), spectra(&Beam::default()));
    for (pair, expected) in &expected.spectra {
        assert_below(relative_error(&got.spectra[pair], expected), 1e-3, &pair.to_string());
    }
}

#[test]
fn t_and_polarization_may_have_masks_of_their_own() {
    let temperature = Mask::latitude_cut(Grid::ring(nside(32)), 10.0).unwrap();
    let masks = Masks { temperature: temperature.clone(), polarization: tapered_mask() };
    let settings = Settings::new(15, LMAX).unwrap();
    let [both, t, p] = [masks, temperature.into(), tapered_mask().into()]
        .map(|masks| Estimator::new(masks, &settings).unwrap());
    let map = observed(1, &Beam::default());
    for (pair, alone) in [(Pair::TT, &t), (Pair::EE, &p), (Pair::EB, &p)] {
        assert_eq!(auto_spectra(&both, &map).get(pair), auto_spectra(alone, &map).get(pair));
    }
    let te = |seed| auto_spectra(&both, &observed(seed, &Beam::default())).spectra[&Pair::TE][2];
    let mean = (0..60).map(te).sum::<f64>() / 60.0;
    // One sky's TE in this bin scatters by 12%, and the mean of 60 by 1.6%.
    assert!((mean / both.bin_model(model).spectra[&Pair::TE][2] - 1.0).abs() < 0.05, "{mean}");
}

#[test]
fn a_missing_pixel_under_the_mask_counts_as_zero_even_when_purifying() {
    let settings = Settings { purify_b: true, ..Settings::new(10, LMAX).unwrap() };
    let estimator = Estimator::new(tapered_mask(), &settings).unwrap();
    let with = |pixel: usize, value: f32| {
        let mut map = observed(1, &Beam::default());
        map.plane_mut(Stokes::Q).unwrap()[pixel] = value;
        map
    };
    let find = |weight: f32| estimator.mask().values().iter().position(|&w| w == weight).unwrap();
    let [zero, missing] = [0.0, f32::NAN].map(|v| auto_spectra(&estimator, &with(find(0.0), v)));
    assert_eq!(zero, missing);
    assert_refused(estimator.field(&with(find(1.0), f32::NAN)), "missing in Q");
}

#[test]
fn requests_without_an_answer_are_refused() {
    let settings = || Settings::new(10, LMAX).unwrap();
    let refused = |mask, settings, words| assert_refused(Estimator::new(mask, &settings), words);
    let bins = Bins::from_edges(vec![2.0, 10.2, 10.8, 20.0]).unwrap();
    refused(tapered_mask(), Settings { bins, ..settings() }, "10.2 to 10.8 has no modes");
    refused(tapered_mask(), Settings::new(10, 96).unwrap(), "at most 95");
    refused(tapered_mask(), settings().with_beam(Beam::gaussian(9000.0).unwrap()), "no modes");
    let cap = Mask::declination_band(Grid::ring(nside(32)), 70.0..=90.0).unwrap();
    refused(cap.clone(), Settings { purify_b: true, ..settings() }, "apodize");
    refused(cap.clone(), Settings::new(2, LMAX).unwrap(), "wider bins");
    assert!(Estimator::new(cap, &settings()).is_ok());
    assert!(Estimator::new(tapered_mask(), &Settings::new(2, LMAX).unwrap()).is_ok());
    assert_refused(Settings::new(0, LMAX), "no modes");
}

#[test]
#[ignore = "needs SKYSIEVE_DATA"]
fn the_six_full_sky_benchmarks_of_namaster_are_reproduced() {
    let map = stored_map("namaster/mps.fits");
    let mask = Mask::read(&data("namaster/msk.fits"), None).unwrap();
    for (purify_b, name) in [(false, "np"), (true, "yp")] {
        let defaults = Settings::new(16, 191).unwrap();
        let settings = Settings { purify_b, form: Form::Cl, pixel_window: false, ..defaults };
        let estimator = Estimator::new(mask.clone(), &settings).unwrap();
        let field = estimator.field(&map).unwrap();
        // The benchmarks have this white noise taken off the masked spectra.
        let got = estimator.decouple(|modes| {
            let noise = match modes {
                [Mode::T, Mode::T] => 1.120_082_444_4e-8,
                [a, b] if a == b => 8.781_446_364_3e-10,
                _ => 0.0,
            };
            Some(field.pseudo_spectrum(&field, modes)?.iter().map(|cl| cl - noise).collect())
        });
        let places = [("00", 1), ("22", 1), ("22", 4), ("02", 1), ("02", 2), ("22", 2)];
        for (pair, (spins, column)) in Pair::ALL.into_iter().zip(places) {
            let path = data(&format!("namaster/bm_nc_{name}_c{spins}.txt"));
            let expected = rows(&std::fs::read_to_string(path).unwrap());
            let ratios =
                got.spectra[&pair].iter().zip(&expected).map(|(got, row)| got / row[column]);
            let error = relative_error(&ratios.collect::<Vec<_>>(), &[1.0; 11]);
            assert_below(error, 1e-3, &format!("benchmark {name} {pair}"));
        }
    }
}
