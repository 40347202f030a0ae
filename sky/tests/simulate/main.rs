//! The simulator against published numbers and against the statistics it was asked for.

mod patches;

/// Fails unless `value` is within a relative `tolerance` of `expected`.
#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
}
