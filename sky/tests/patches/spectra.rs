//! Conventions of flat spectra, and what they refuse.

use ndarray::Array2;
use sky::flat::{Apodization, Estimator, Grid, Purify, Setup};
use sky::mask::Taper;
use sky::simulate::Stream;
use sky::spectra::{Bins, Pair};

use crate::support::{assert_refused, noise};

fn estimator(mask: Array2<f64>, edges: &[f64], purify: Purify) -> sky::Result<Estimator> {
    let bins = Bins::from_edges(edges.to_vec())?;
    let setup = Setup { bins, temperature: false, polarization: true, purify };
    Estimator::new(Grid::square(64, 27.6), mask, setup, |_| [1.0; 2])
}

fn mask_with_hole() -> Array2<f64> {
    let keep = Array2::from_shape_fn((64, 64), |at| at != (20, 30));
    let taper = Apodization { taper: Taper::C1, border_degrees: 4.0, hole_degrees: 2.0 };
    taper.mask(Grid::square(64, 27.6), keep.view()).unwrap()
}

#[test]
fn a_wave_at_22_degrees_is_pure_e_with_one_sign_of_u_and_pure_b_with_the_other() {
    let estimator = estimator(Array2::ones((64, 64)), &[100.0, 200.0], Purify::Neither).unwrap();
    let angle = 2.0 * 5.0_f64.atan2(12.0);
    let phase = |(y, x)| (12 * x + 5 * y) as f64 * std::f64::consts::TAU / 64.0;
    let wave = Array2::from_shape_fn((64, 64), |at| f64::cos(phase(at)));
    let b_over_e = |sign: f64| {
        let (q, u) = (&wave * angle.cos(), &wave * sign * angle.sin());
        let field = estimator.field(None, Some([q.view(), u.view()])).unwrap();
        let power = estimator.bandpowers(&field, &field);
        power[&Pair::BB][0] / power[&Pair::EE][0]
    };
    assert!(b_over_e(-1.0).abs() < 1e-12 && b_over_e(1.0) > 1e4);
}

#[test]
fn a_missing_pixel_under_the_mask_changes_nothing_and_one_outside_it_is_refused() {
    let estimator = estimator(mask_with_hole(), &[2.0, 50.0, 100.0, 150.0], Purify::B).unwrap();
    let mut stream = Stream::new(1, 0, "noise");
    let [mut q, u] = [(); 2].map(|()| noise(Grid::square(64, 27.6), &mut stream));
    let spectra = [0.0, f64::NAN, f64::INFINITY].map(|value| {
        q[[20, 30]] = value;
        let field = estimator.field(None, Some([q.view(), u.view()])).unwrap();
        estimator.bandpowers(&field, &field)
    });
    assert!(spectra[0] == spectra[1] && spectra[0] == spectra[2]);
    q[[40, 40]] = f64::NAN;
    assert_refused(estimator.field(None, Some([q.view(), u.view()])), "missing pixel");
}

#[test]
fn a_spectrum_that_is_flat_in_each_bin_survives_coupling_and_decoupling() {
    for purify in [Purify::Neither, Purify::B, Purify::Both] {
        let estimator = estimator(mask_with_hole(), &[2.0, 50.0, 100.0], purify).unwrap();
        // Decoupling assumes no power outside the bins, and the mean is in none.
        let steps = |pair: Pair, ell: f64| {
            f64::from(pair as u8) * f64::from(ell > 0.0) * (2.0 - (ell / 50.0).floor()).max(0.0)
        };
        for (pair, values) in estimator.decouple(&estimator.couple(steps)) {
            assert!(
                (values[0] - steps(pair, 25.0)).abs() + (values[1] - steps(pair, 75.0)).abs()
                    < 1e-9
            );
        }
    }
}

#[test]
fn an_empty_mask_and_a_bin_without_modes_are_refused_by_name() {
    assert_refused(estimator(Array2::zeros((64, 64)), &[2.0, 50.0], Purify::B), "mask is empty");
    assert_refused(
        estimator(mask_with_hole(), &[2.0, 10.0, 50.0], Purify::B),
        "2 to 10 has no modes",
    );
    assert_refused(estimator(mask_with_hole(), &[2.0, 600.0, 700.0], Purify::B), "has no modes");
    assert_refused(estimator(Array2::ones((64, 32)), &[2.0, 50.0], Purify::B), "(64, 32)");
}

#[test]
fn purification_stops_the_leak_with_oblong_pixels_too() {
    let grid = Grid { nx: 80, ny: 64, dx: 0.005, dy: 0.008 };
    let taper = Apodization { taper: Taper::C1, border_degrees: 5.0, hole_degrees: 1.0 };
    let mask = taper.mask(grid, Array2::from_elem(grid.shape(), true).view()).unwrap();
    // A pure E wave at 0.4 radians that does not fit the patch.
    let (sin, cos) = 0.4_f64.sin_cos();
    let phase = |(y, x)| 57.0 * (cos * x as f64 * grid.dx + sin * y as f64 * grid.dy);
    let wave = Array2::from_shape_fn(grid.shape(), |at| f64::cos(phase(at)));
    let (q, u) = (&wave * 0.8_f64.cos(), &wave * -0.8_f64.sin());
    let [leaky, pure] = [Purify::Neither, Purify::B].map(|purify| {
        let bins = Bins::from_edges(vec![30.0, 150.0]).unwrap();
        let setup = Setup { bins, temperature: false, polarization: true, purify };
        let estimator = Estimator::new(grid, mask.clone(), setup, |_| [1.0; 2]).unwrap();
        let field = estimator.field(None, Some([q.view(), u.view()])).unwrap();
        estimator.coupled(&field, &field)[&Pair::BB][0]
    });
    assert!(pure < 1e-4 * leaky, "{pure} against {leaky}");
}
