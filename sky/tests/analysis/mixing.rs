use nalgebra::{DMatrix, dmatrix, dvector};
use sky::analysis::{Observable, quiet_covariance, unmixing};
use sky::simulate::Stream;

use crate::assert_near;

#[test]
fn one_component_in_independent_noise_gets_inverse_variance_weights() {
    let noise = DMatrix::from_diagonal(&dvector![1.0, 2.0, 4.0]);
    let weights = unmixing(&DMatrix::repeat(3, 1, 1.0), &noise).unwrap();
    assert!((weights - dmatrix![4.0; 2.0; 1.0] / 7.0).amax() < 1e-12);
}

/// The CMB and a ν⁻³ synchrotron at WMAP's five frequencies.
#[test]
fn the_fitted_components_drop_out_of_the_covariance() {
    let mixing = dmatrix![1.0, 1.0; 1.0, 0.335; 1.0, 0.182; 1.0, 0.057; 1.0, 0.018];
    let noise =
        DMatrix::from_diagonal(&dvector![63.0, 64.0, 61.0, 75.0, 90.0].map(|rms| rms * rms));
    let weights = unmixing(&mixing, &noise).unwrap();
    assert!((weights.transpose() * &mixing - DMatrix::identity(2, 2)).amax() < 1e-12);
    let normal = mixing.transpose() * noise.clone().try_inverse().unwrap();
    let textbook = (&normal * &mixing).try_inverse().unwrap() * normal;
    assert!((weights.transpose() - textbook).amax() < 1e-9);
    let sky = &mixing * dmatrix![5e3, 2e3; 2e3, 1e6] * mixing.transpose();
    assert!((unmixing(&mixing, &(noise + sky)).unwrap() - weights).amax() < 1e-6);
}

#[test]
fn components_that_the_bands_cannot_tell_apart_have_no_weights() {
    let noise = DMatrix::identity(3, 3);
    assert!(unmixing(&dmatrix![1.0, 2.0; 1.0, 2.0; 1.0, 2.0], &noise).is_none());
    assert!(unmixing(&DMatrix::identity(3, 4), &noise).is_none());
    assert!(unmixing(&DMatrix::repeat(3, 1, 1.0), &DMatrix::zeros(3, 3)).is_none());
}

/// A twentieth of the sky has a foreground a thousand times the noise. The rest keeps all of its
/// CMB.
#[test]
fn a_bright_plane_and_zero_levels_are_left_out_of_the_quiet_covariance() {
    let mut stream = Stream::new(1, 0, "samples");
    let mut samples = DMatrix::zeros(3, 40_000);
    for (at, mut pixel) in samples.column_iter_mut().enumerate() {
        let (cmb, plane) =
            (10.0 * stream.normal(), 1e3 * stream.normal() * f64::from(at % 20 == 0));
        let noise = dvector![1.0, 1.0, 1.0].map(|rms: f64| rms * stream.normal());
        pixel.copy_from(
            &(dvector![500.0, -20.0, 0.0] + dvector![1.0, 0.3, 0.1] * plane + noise)
                .add_scalar(cmb),
        );
    }
    let covariance = quiet_covariance(&samples, Observable::Temperature);
    let weights = unmixing(&DMatrix::repeat(3, 1, 1.0), &covariance).unwrap();
    // The CMB's 100, and the 0.79 of noise that removing this foreground leaves.
    assert_near((weights.transpose() * &covariance * &weights)[0], 100.8, 2.5);
    // Over the whole sky the first band has a variance of 50,000. The cut keeps the plane's pixels
    // within about 1.7 × √50,000 of zero, which leave 0.05 × 0.3 × 380²/3 = 720 beside the CMB's 100.
    assert!(covariance.max() < 900.0, "{covariance}");
}
