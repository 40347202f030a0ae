//! What a study of the CMB takes from its maps, and the likelihood of r.

use nalgebra::{DMatrix, DVector};
use sky::analysis::statistics::{mean, standard_deviation};
use sky::analysis::{
    NullMap, Observable, Scales, Spectrometer, Teb, TensorLikelihood, foreground_filter,
    noise_in_mix, unmixing, unshared_variance,
};
use sky::harmonics::{Alm, Beam, Transform};
use sky::mask::{Mask, Taper};
use sky::observation::ObservedBand;
use sky::simulate::{Law, Stream, cmb_spectrum, tensor_spectrum};
use sky::spectra::{Bins, EbSplit, Pair, dl_per_cl};
use sky::{Grid, Instrument, Nside};

use crate::assert_near;

/// Bins of 3 to 2,000 modes, in which r = 0.01 is from ten times to a tenth of the rest.
fn likelihood() -> TensorLikelihood {
    let modes = vec![3.0, 6.0, 12.0, 40.0, 150.0, 600.0, 2000.0];
    let tensors = vec![1000.0, 600.0, 200.0, 30.0, 40.0, 25.0, 10.0];
    let baseline = vec![1.0; 7];
    TensorLikelihood { measured: baseline.clone(), baseline, tensors, modes, nuisances: Vec::new() }
}

/// With x = P̂/P, 4·(x − 1 − ln x) = 1 at x = 1.882714 and 0.448782.
#[test]
fn one_bin_has_the_interval_of_its_chi_squared_distribution() {
    let [measured, baseline, tensors, modes] = [3.0, 1.0, 2.0, 4.0].map(|value| vec![value]);
    let one = TensorLikelihood { measured, baseline, tensors, modes, nuisances: Vec::new() };
    let fit = one.fit().unwrap();
    assert_near(fit.r, 1.0, 1e-4);
    assert_near(fit.interval[0], (3.0 / 1.882714 - 1.0) / 2.0, 1e-4);
    assert_near(fit.interval[1], (3.0 / 0.448782 - 1.0) / 2.0, 1e-4);
    assert!(TensorLikelihood { tensors: vec![0.0], ..one }.fit().is_none());
}

#[test]
fn many_modes_give_a_gaussian_to_which_a_nuisance_adds_in_quadrature() {
    let [measured, baseline, tensors, modes] = [1.0, 1.0, 1.0, 2e8].map(|value| vec![value]);
    let mut one = TensorLikelihood { measured, baseline, tensors, modes, nuisances: Vec::new() };
    assert_near(one.fit().unwrap().upper_limit, 1.96e-4, 0.01e-4);
    one.nuisances.push(vec![2e-4]);
    assert_near(one.fit().unwrap().error(), 1e-4 * 5.0_f64.sqrt(), 1e-6);
}

#[test]
fn intervals_cover_r_when_the_residual_is_as_uncertain_as_stated() {
    let mut stream = Stream::new(1, 0, "skies");
    let residual = vec![0.3, 0.3, 0.25, 0.2, 0.1, 0.05, 0.02];
    for r in [0.0, 0.01] {
        let mut draw = || {
            let (mut sky, eta) = (likelihood(), stream.normal().clamp(-3.0, 3.0));
            for (bin, measured) in sky.measured.iter_mut().enumerate() {
                let squares = mean((0..sky.modes[bin] as usize).map(|_| stream.normal().powi(2)));
                *measured = (1.0 + r * sky.tensors[bin] + eta * residual[bin]) * squares;
            }
            TensorLikelihood { nuisances: vec![residual.clone()], ..sky }.fit().unwrap()
        };
        let fits: Vec<_> = (0..300).map(|_| draw()).collect();
        let covers = mean(fits.iter().map(|fit| f64::from((fit.r - r).abs() < fit.error())));
        let bias =
            mean(fits.iter().map(|fit| fit.r - r)) / mean(fits.iter().map(|fit| fit.error()));
        assert_near(covers, 0.68, 0.09);
        assert_near(bias, 0.0, 0.2);
    }
}

/// The covariance of a CMB, two foregrounds and noise in six bands; and of the last two alone.
fn sky() -> [DMatrix<f64>; 3] {
    let spectra = [[30.0, 9.0, 3.0, 1.0, 0.4, 0.2], [0.1, 0.2, 0.5, 1.0, 3.0, 8.0]];
    let outer = |spectrum: [f64; 6]| {
        DVector::from(spectrum.to_vec()) * DVector::from(spectrum.to_vec()).transpose()
    };
    let foregrounds = outer(spectra[0]) + outer(spectra[1]);
    let noise = DMatrix::from_diagonal(&vec![9.0, 4.0, 1.0, 1.0, 2.0, 6.0].into());
    [outer([5.0; 6]) + &foregrounds + &noise, foregrounds, noise]
}

#[test]
fn the_foregrounds_are_recovered_without_the_cmb_and_without_the_noise() {
    let [all, foregrounds, noise] = sky();
    let filter = foreground_filter(&all, &noise, 1e9).unwrap();
    assert!((&filter * DVector::repeat(6, 1.0)).norm() < 1e-9);
    assert!((&filter * &all * filter.transpose() - &foregrounds).norm() < 1e-5);

    let mut stream = Stream::new(1, 0, "noise");
    let drawn = noise.map(f64::sqrt) * DMatrix::from_fn(6, 100, |_, _| stream.normal());
    let filter = foreground_filter(&(&drawn * drawn.transpose() / 100.0), &noise, 100.0).unwrap();
    assert_eq!(filter.norm(), 0.0);
}

/// The covariance of a sky through LiteBIRD, and each band's noise variance.
fn sky_and_noise() -> (DMatrix<f64>, DVector<f64>) {
    let instrument = Instrument::load("litebird").unwrap();
    let spectrum = |law: Law| {
        DVector::from_iterator(15, instrument.bands.iter().map(|band| law.scale(band, 100.0)))
    };
    let noise = DVector::from_iterator(
        15,
        instrument.bands.iter().map(|band| band.noise.polarization.powi(2)),
    );
    let laws = [Law::Cmb, Law::power(-3.0), Law::Dust { index: 1.6, kelvin: 19.6 }];
    (laws.map(|law| 400.0 * spectrum(law) * spectrum(law).transpose()).into_iter().sum(), noise)
}

#[test]
fn the_noise_of_each_band_follows_from_their_disagreement() {
    let (sky, noise) = sky_and_noise();
    let found = unshared_variance(&(sky + DMatrix::from_diagonal(&noise)), 1e9).unwrap();
    let ratios = found.component_div(&noise);
    assert!(ratios.rows(1, 13).iter().all(|ratio| (ratio - 1.0).abs() < 0.1), "{ratios}");
}

/// The deepest band has half as much noise again as its model gives it.
#[test]
fn many_bands_tell_the_noise_in_their_mix_to_its_stated_error_and_few_bands_do_not() {
    let ((sky, model), modes) = (sky_and_noise(), 15_000);
    let mut noise = model.clone();
    noise[7] *= 1.5;
    let covariance = sky + DMatrix::from_diagonal(&noise);
    let weights = unmixing(&DMatrix::repeat(15, 1, 1.0), &covariance).unwrap();
    let squares = weights.map(|weight| weight * weight);
    let (truth, root) = (
        squares.dot(&noise) / squares.dot(&model),
        covariance.clone().cholesky().unwrap().unpack(),
    );
    let pull = |number| {
        let mut stream = Stream::new(1, number, "modes");
        let drawn = &root * DMatrix::from_fn(15, modes, |_, _| stream.normal());
        let found = noise_in_mix(
            &(&drawn * drawn.transpose() / modes as f64),
            modes as f64,
            &model,
            weights.as_slice(),
        )
        .unwrap();
        assert!(found.error < 0.02);
        (found.value - truth) / found.error
    };
    let pulls: Vec<_> = (0..200).map(pull).collect();
    assert!(truth > 1.04);
    assert_near(mean(pulls.clone()), 0.0, 0.5);
    assert_near(standard_deviation(&pulls), 1.0, 0.2);
    let few = covariance.view((4, 4), (7, 7)).into_owned();
    assert!(noise_in_mix(&few, 1e4, &model.rows(4, 7).into_owned(), &[1.0; 7]).is_none());
}

#[test]
fn a_null_map_cancels_foregrounds_whose_spectra_it_was_not_told() {
    let instrument = Instrument::load("litebird").unwrap();
    let bands: Vec<_> = instrument.bands.iter().map(ObservedBand::from).collect();
    let choose = |count: usize, halves| {
        let noise = DMatrix::identity(count, count);
        NullMap::default()
            .choose(Observable::Polarization, &bands[..count], &noise, halves)
            .unwrap()
    };
    let weights = choose(15, false).unwrap();
    for law in [Law::Cmb, Law::power(-3.15), Law::Dust { index: 1.53, kelvin: 21.0 }] {
        let spectrum =
            DVector::from_iterator(15, instrument.bands.iter().map(|b| law.scale(b, 100.0)));
        assert!(weights.dot(&spectrum).abs() < 1e-4 * weights.norm() * spectrum.norm());
    }
    assert!(choose(3, false).is_none());
    let synchrotron =
        DVector::from_fn(3, |at, _| Law::power(-3.0).scale(&instrument.bands[at], 70.0));
    let of_halves = choose(3, true).unwrap();
    assert!(of_halves.sum() > 0.5 && of_halves.dot(&synchrotron).abs() < 1e-6);
}

#[test]
fn ranges_of_scale_share_each_multipole_and_bins_widen_with_the_mask() {
    let scales = Scales::new(300, 0.6);
    for ell in 0..400 {
        assert_near((0..scales.count()).map(|range| scales.weight(range, ell)).sum(), 1.0, 1e-12);
    }
    assert_eq!(Bins::graded(0.6, 30, 20).unwrap().edges(), [2., 4., 6., 8., 10., 13., 17.]);
    assert_eq!(Bins::graded(0.42, 30, 10).unwrap().edges(), [2., 4., 6., 8., 10.]);
    assert_eq!(Bins::graded(0.05, 30, 70).unwrap().edges(), [2., 22., 42., 62.]);
    assert!(Bins::graded(0.001, 30, 70).unwrap_err().to_string().contains("0.10% of the sky"));
}

#[test]
fn b_is_measured_without_bias_and_with_far_less_scatter_once_e_is_kept_out() {
    let (nside, lmax) = (Nside::new(16).unwrap(), 32);
    let mask =
        Mask::latitude_cut(Grid::ring(nside), 20.0).unwrap().apodize(Taper::C2, 20.0).unwrap();
    let ee = cmb_spectrum().cl(Pair::EE, lmax);
    let bb: Vec<_> = tensor_spectrum().cl(Pair::BB, lmax).iter().map(|cl| 0.01 * cl).collect();
    let scatter = |split| {
        let bins = (Bins::linear(6, 25).unwrap(), lmax);
        let meter =
            Spectrometer::new(mask.clone(), bins, (&Beam::default(), false), split).unwrap();
        let draw = |number| {
            let mut stream = Stream::new(1, number, "cmb");
            let eb = Some([&ee, &bb].map(|cl| Alm::gaussian(cl, &mut stream)));
            let map = Teb { t: None, eb }.to_map(&Transform::new(nside, lmax), |_, _| 1.0).unwrap();
            let modes = [meter.modes(map).unwrap()];
            [meter.spectra(&modes, &modes), meter.coupled(&modes, &modes)]
                .map(|dl| dl[&Pair::BB][2])
        };
        let (decoupled, coupled): (Vec<_>, Vec<_>) = (0..200).map(|at| draw(at).into()).unzip();
        let (model, scatter) = (meter.model(Pair::BB, &bb)[2], standard_deviation(&decoupled));
        assert_near(mean(decoupled), model, 0.25 * scatter);
        if split != EbSplit::Masked {
            assert_near(mean(coupled) / meter.coupled_model(Pair::BB, &bb)[2], 1.0, 0.05);
        }
        scatter / model / (2.0 / meter.modes_per_bin()[2]).sqrt()
    };
    let [masked, pure, whole] =
        [EbSplit::Masked, EbSplit::Purified, EbSplit::WholeSky].map(scatter);
    assert!(whole < 1.3 && pure < 1.3 && masked > 3.0, "{masked} {pure} {whole}");
}

#[test]
fn a_small_footprint_keeps_the_first_bins_of_tt_te_and_tb_although_the_dipole_goes() {
    let (nside, lmax) = (Nside::new(16).unwrap(), 32);
    let cap = Mask::declination_band(Grid::ring(nside), 40.0..=90.0).unwrap();
    let (mask, transform) = (cap.apodize(Taper::C1, 30.0).unwrap(), Transform::new(nside, lmax));
    // T, E and B are one field with D_ℓ = 1, whose modes go through the estimator one by one.
    for split in [EbSplit::Masked, EbSplit::Purified, EbSplit::WholeSky] {
        let bins = (Bins::linear(10, 21).unwrap(), lmax);
        let meter =
            Spectrometer::new(mask.clone(), bins, (&Beam::default(), false), split).unwrap();
        let mut first = [0.0; 3];
        for (ell, m) in (2..22).flat_map(|ell| (0..=ell).map(move |m| (ell, m))) {
            let parts = if m == 0 { vec![(1.0, 0.0)] } else { vec![(0.5, 0.0), (0.0, 0.5)] };
            for (re, im) in parts {
                let (mut alm, cl) = (Alm::zeros(lmax), dl_per_cl(ell as f64).recip());
                (alm[(ell, m)].re, alm[(ell, m)].im) = ((re * cl).sqrt(), (im * cl).sqrt());
                let modes = Teb { t: Some(alm.clone()), eb: Some([alm.clone(), alm]) };
                let modes = [meter.modes(modes.to_map(&transform, |_, _| 1.0).unwrap()).unwrap()];
                let dl = meter.spectra(&modes, &modes);
                for (sum, pair) in first.iter_mut().zip([Pair::TT, Pair::TE, Pair::TB]) {
                    *sum += dl[&pair][0];
                }
            }
        }
        first.into_iter().for_each(|dl| assert_near(dl, 1.0, 1e-4));
    }
}

/// The grid's quadrature mixes multipoles past 2 nside, most of all near the poles that a mask keeps.
#[test]
fn e_that_reaches_the_grids_last_multipole_leaks_little_into_b_on_the_whole_sky() {
    let (nside, lmax, beam) = (Nside::new(32).unwrap(), 95, Beam::gaussian(140.0).unwrap());
    let mask = Mask::latitude_cut(Grid::ring(nside), 30.0).unwrap();
    let bins = (Bins::from_edges(vec![2.0, 50.0, 60.0, 70.0]).unwrap(), 84);
    let meter = Spectrometer::new(mask, bins, (&beam, false), EbSplit::WholeSky).unwrap();
    let e = Alm::gaussian(&vec![1.0; lmax + 1], &mut Stream::new(1, 0, "e"));
    let modes = Teb { t: None, eb: Some([e, Alm::zeros(lmax)]) };
    let map = modes.to_map(&Transform::new(nside, lmax), |ell, of| beam.at(ell as f64, of.spin()));
    let modes = [meter.modes(map.unwrap()).unwrap()];
    let dl = meter.coupled(&modes, &modes);
    // Lensing gives B about 0.005 of E's power.
    assert_near(dl[&Pair::BB][2] / dl[&Pair::EE][2], 0.0, 1e-4);
}
