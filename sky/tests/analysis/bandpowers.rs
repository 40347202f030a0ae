use sky::analysis::statistics::{mean, standard_deviation};
use sky::analysis::{
    BinnedSpectrum, NullTest, RawSpectrum, SharedNoise, chance_among, chance_of_chi_squared,
    gaussian_of_t,
};
use sky::simulate::Stream;
use sky::spectra::Bins;

use crate::assert_near;

/// `count` spectra with these means and a scatter of 1%.
fn draws(means: &[f64], count: usize, stream: &mut Stream) -> Vec<Vec<f64>> {
    let mut draw = || means.iter().map(|mean| mean * (1.0 + 0.01 * stream.normal())).collect();
    (0..count).map(|_| draw()).collect()
}

#[test]
fn a_null_test_finds_the_level_of_the_noise_and_the_bin_that_departs() {
    let simulations = draws(&[4.0; 8], 400, &mut Stream::new(1, 0, "null"));
    let mut data = [4.0 * 1.06; 8];
    assert!(NullTest::new(&data, &simulations).sigmas.iter().all(|sigmas| sigmas.abs() < 0.3));
    data[1] *= 1.08;
    let null = NullTest::new(&data, &simulations);
    assert_near(null.level, 1.06, 0.001);
    assert_near(null.level_error, 0.01 / 2.0, 0.0005);
    assert_near(null.departure(1), (0.08_f64.powi(2) - 0.02_f64.powi(2)).sqrt(), 0.002);
    assert_eq!((null.departure(0), null.worst(|_| true, 8).unwrap().0), (0.0, 1));
    // The level's own error of 0.5% adds to the bin's 1%.
    assert_near(null.sigmas[1], 8.0 / 1.0_f64.hypot(0.5), 0.7);
}

/// Student's t of 5 with 4 degrees of freedom has the tail of a Gaussian at 2.67σ, and a χ² of 10
/// degrees passes 29.59 once in a thousand.
#[test]
fn chances_are_those_of_the_tables() {
    assert_near(gaussian_of_t(-5.0, 4.0), -2.67, 0.02);
    assert_near(chance_of_chi_squared(29.59, 10), 1e-3, 1e-4);
    assert_near(chance_among(0.1, 3), 0.271, 1e-12);
}

/// The first bins have so few modes that their power is far from Gaussian.
#[test]
fn a_true_noise_model_fails_no_more_often_than_stated_however_few_the_simulations() {
    let mut stream = Stream::new(4, 0, "null");
    for count in [3, 10, 40] {
        let mut draw = || {
            let modes = [3, 5, 8, 12, 20, 30, 40, 50];
            modes.map(|modes| mean((0..modes).map(|_| stream.normal().powi(2)))).to_vec()
        };
        let mut chance = |_| {
            let simulations: Vec<_> = (0..count).map(|_| draw()).collect();
            NullTest::new(&draw(), &simulations).worst(|_| true, 8).unwrap().1
        };
        let chances: Vec<_> = (0..2000).map(&mut chance).collect();
        let below = |limit: f64| chances.iter().filter(|&&chance| chance < limit).count();
        assert!(
            (120..260).contains(&below(0.1)) && below(1e-3) <= 7,
            "{} {}",
            below(0.1),
            below(1e-3)
        );
    }
}

#[test]
fn a_cleaned_maps_noise_level_replaces_the_null_maps_and_their_disagreement_is_an_error() {
    let null = NullTest::new(&[1.1; 4], &draws(&[1.0; 4], 2000, &mut Stream::new(2, 0, "null")));
    let with = |value| null.clone().with_level(sky::flat::Measured { value, error: 0.005 });
    let (near, far) = (with(1.11), with(1.3));
    assert_eq!((near.level, far.level), (1.11, 1.3));
    assert_near(near.level * near.level_error, 0.005, 1e-9);
    assert_near(far.level * far.level_error, 0.2, 0.002);
}

#[test]
fn gain_and_noise_are_undone_and_what_is_left_of_the_galaxy_is_an_error() {
    let (gain, cmb, noise, galaxy) = (0.64, 100.0, 300.0, [8.0; 4]);
    let mut stream = Stream::new(2, 0, "spectra");
    let simulations = draws(&[gain * (cmb + noise) + 8.0; 4], 2000, &mut stream);
    let null = NullTest::new(&[1.1; 4], &draws(&[1.0; 4], 2000, &mut stream));
    let mut raw = RawSpectrum {
        data: &[gain * (150.0 + 1.1 * noise); 4],
        simulations: simulations.iter().map(Vec::as_slice).collect(),
        cmb: vec![cmb; 4],
        galaxy: galaxy.to_vec(),
        gain: vec![gain; 4],
        noisy: vec![(&null, vec![1.0; 4]); 2],
        shared_noise: Some(SharedNoise {
            power: vec![gain * noise; 4],
            null: Some(&null),
            uncertainty: 0.05,
        }),
    };
    let found = raw.corrected();
    assert_near(found.values[0], 150.0, 0.5);
    assert_near(found.noise_level[0], 330.0 * 0.05_f64.hypot(0.01 / 2.0_f64.sqrt()), 0.1);
    assert_near(found.statistical_errors()[0], 0.01 * (400.0 + 8.0 / gain), 0.25);
    // The two systematic parts move all bins together, so they do not average down.
    assert_near(found.mean(&[0.25; 4]).1, 2.06_f64.hypot(16.66).hypot(12.5), 0.15);
    // Without a null test, only what the simulations hold is subtracted.
    raw.shared_noise = None;
    assert_near(raw.corrected().values[0], 180.0, 0.5);
    // A bin with eleven times the model's noise, where that is a tenth of the power, scatters twice as much.
    let null = NullTest::new(&[11.0, 1.0, 1.0, 1.0], &draws(&[1.0; 4], 2000, &mut stream));
    raw.noisy = vec![(&null, vec![0.1; 4]); 2];
    assert_near(raw.corrected().statistical_errors()[0] / found.statistical_errors()[0], 2.0, 0.01);
}

#[test]
fn chi_squared_discounts_a_shift_that_a_systematic_error_allows() {
    let independent = (0..4).map(|bin| (0..4).map(|at| 2.0 * f64::from(at == bin)).collect());
    let (values, statistical) = (vec![6.0; 4], independent.collect());
    let mut spectrum = BinnedSpectrum { values, statistical, ..BinnedSpectrum::default() };
    let (model, modes) = ([0.0, 0.0, 0.0, f64::NAN], [128.0; 4]);
    assert_eq!(spectrum.chi_squared(&model, &modes), Some((27.0, 3)));
    spectrum.foreground = vec![6.0; 4];
    assert_near(spectrum.chi_squared(&model, &modes).unwrap().0, 27.0 / 28.0, 1e-12);
}

/// The first bins are those of the reionization bump under a mask: skewed, and opposed to their neighbours.
#[test]
fn chi_squared_fails_a_true_spectrum_no_more_often_than_stated_and_still_fails_a_false_one() {
    let (mut stream, counts) = (Stream::new(5, 0, "bins"), [5, 9, 12, 16, 30, 50, 100, 100]);
    let (modes, truth) = (counts.map(f64::from), [0.0; 8]);
    let mut draw = || -> Vec<f64> {
        let own = counts.map(|count| mean((0..count).map(|_| stream.normal().powi(2))) - 1.0);
        let beside = |bin: usize| if bin < 4 { own[bin ^ 1] } else { 0.0 };
        (0..8).map(|bin| own[bin] - 0.3 * beside(bin)).collect()
    };
    let statistical = (0..400).map(|_| draw().iter().map(|v| v / 20.0).collect()).collect();
    let mut spectrum = BinnedSpectrum { statistical, ..BinnedSpectrum::default() };
    let mut chance = |values| {
        spectrum.values = values;
        let (chi_squared, terms) = spectrum.chi_squared(&truth, &modes).unwrap();
        chance_of_chi_squared(chi_squared, terms)
    };
    let alarms = (0..10_000).filter(|_| chance(draw()) < 1e-3).count();
    assert!(alarms < 30, "{alarms}");
    assert!(chance(vec![1.5, 1.5, 1.5, 1.5, 0.0, 0.0, 0.0, 0.0]) < 1e-3);
}

#[test]
fn a_peak_and_its_errors_are_recovered_from_the_scatter_within_bins() {
    let bins = Bins::linear(10, 361).unwrap();
    let peak = |ell: usize| 5750.0 * (-0.5 * ((ell as f64 - 220.0) / 95.0).powi(2)).exp();
    let fit = |number| {
        let mut stream = Stream::new(3, number, "peak");
        let dl: Vec<_> = (0..362).map(|ell| peak(ell) * (1.0 + 0.15 * stream.normal())).collect();
        BinnedSpectrum::from_scatter(&bins, |ell| dl[ell])
            .peak(&bins.centres(), 130.0..310.0)
            .unwrap()
    };
    let fits: Vec<_> = (0..200).map(fit).collect();
    for (at, truth) in [220.0, 5750.0].into_iter().enumerate() {
        let values: Vec<_> = fits.iter().map(|fit| fit[at].value).collect();
        assert_near(mean(values.clone()) / truth, 1.0, 0.005);
        let stated = mean(fits.iter().map(|fit| fit[at].error));
        assert_near(standard_deviation(&values) / stated, 1.1, 0.2);
    }
    let rising = BinnedSpectrum::from_scatter(&bins, |ell| (ell * ell) as f64);
    assert!(rising.peak(&bins.centres(), 130.0..310.0).is_none());
}
