//! Summaries of what simulations measured. NaN stands for a fit that failed.

fn known(values: &[f64]) -> impl Iterator<Item = f64> {
    values.iter().copied().filter(|value| !value.is_nan())
}

/// The mean of the values that are not NaN.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values: Vec<_> = values.into_iter().collect();
    known(&values).sum::<f64>() / known(&values).count() as f64
}

/// The sample standard deviation, √(Σ(x − mean)²/(n − 1)), of the values that are not NaN.
pub fn standard_deviation(values: &[f64]) -> f64 {
    let centre = mean(known(values));
    let squares: f64 = known(values).map(|value| (value - centre).powi(2)).sum();
    (squares / (known(values).count() as f64 - 1.0)).sqrt()
}

/// The median of the values that are not NaN.
pub fn median(values: &[f64]) -> f64 {
    quantile(known(values).collect(), 0.5)
}

/// The half width about the median that holds 68.3% of the values. Failures lie outside it.
pub fn half_width(values: &[f64]) -> f64 {
    let centre = median(values);
    quantile(values.iter().map(|value| (value - centre).abs()).collect(), 0.683)
}

/// The value that a further draw would lie below with probability `share`.
fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let last = values.len().saturating_sub(1) as f64;
    let place = (share * (values.len() + 1) as f64 - 1.0).clamp(0.0, last);
    let at = |place: f64| values.get(place as usize).copied().unwrap_or(f64::NAN);
    at(place) + place.fract() * (at(place.ceil()) - at(place))
}

/// The mean of each bin over several spectra.
pub fn mean_spectrum(spectra: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Vec<f64> {
    let (mut sums, mut count) = (Vec::new(), 0.0);
    for spectrum in spectra {
        sums.resize(spectrum.as_ref().len(), 0.0);
        sums.iter_mut().zip(spectrum.as_ref()).for_each(|(sum, value)| *sum += value);
        count += 1.0;
    }
    sums.iter().map(|sum| sum / count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_widen_the_interval_and_leave_the_centre() {
        let mut values: Vec<_> = (-50..=50).map(f64::from).collect();
        assert_eq!((median(&values), half_width(&values).round()), (0.0, 35.0));
        values.extend([f64::NAN; 20]);
        assert_eq!((median(&values), half_width(&values).round()), (0.0, 41.0));
        assert_eq!(mean(values.clone()), 0.0);
        values.extend([f64::NAN; 40]);
        assert!(half_width(&values).is_nan() && median(&[f64::NAN]).is_nan());
    }
}
