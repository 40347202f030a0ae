//! Separable smoothing of small images, with zeros beyond their edges.

use ndarray::Array2;

/// A symmetric kernel of unit sum, applied along rows and then along columns.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// From the centre outward.
    taps: Vec<f32>,
}

impl Kernel {
    /// The discrete Gaussian with this variance in pixels², which it has even when that is far
    /// below 1. A negative variance smooths nothing.
    pub fn new(variance: f64) -> Self {
        // Diffusion in steps of variance at most 1/3, where a step has a Gaussian's fourth moment.
        let variance = variance.clamp(0.0, 1e3);
        let steps = libm::ceil(3.0 * variance) as usize;
        let side = 0.5 * variance / steps.max(1) as f64;
        let mut taps = vec![1.0];
        for _ in 0..steps {
            let at = |index: usize| taps.get(index).copied().unwrap_or(0.0);
            let spread = |i: usize| at(i) + side * (at(i.abs_diff(1)) + at(i + 1) - 2.0 * at(i));
            taps = (0..=taps.len()).map(spread).collect();
        }
        taps.truncate(libm::ceil(2.75 * libm::sqrt(variance)) as usize + 1);
        let sum = 2.0 * taps.iter().sum::<f64>() - taps[0];
        Self { taps: taps.iter().map(|tap| (tap / sum) as f32).collect() }
    }

    /// The smoothed image. Wider vectors change no bit of it.
    pub fn apply(&self, image: &Array2<f32>) -> Array2<f32> {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || self.smooth(image),
        )
    }

    #[inline(always)]
    fn smooth(&self, image: &Array2<f32>) -> Array2<f32> {
        let (rows, columns) = image.dim();
        // In one long line with a margin of zeros, both passes are sums of shifted copies.
        let reach = self.taps.len() - 1;
        let pitch = columns + reach;
        let margin = reach * pitch;
        let mut line = vec![0.0; rows * pitch + 2 * margin];
        for (row, values) in image.outer_iter().enumerate() {
            ndarray::aview_mut1(&mut line[margin + row * pitch..][..columns]).assign(&values);
        }
        let mut sums = vec![0.0; rows * pitch];
        for step in [1, pitch] {
            let part = |start: usize| &line[start..][..rows * pitch];
            for (sum, centre) in sums.iter_mut().zip(part(margin)) {
                *sum = centre * self.taps[0];
            }
            for (distance, tap) in self.taps.iter().enumerate().skip(1) {
                let (before, after) =
                    (part(margin - distance * step), part(margin + distance * step));
                for ((sum, before), after) in sums.iter_mut().zip(before).zip(after) {
                    *sum += tap * (before + after);
                }
            }
            line[margin..][..rows * pitch].copy_from_slice(&sums);
        }
        let mut smoothed = Vec::with_capacity(rows * columns);
        for row in 0..rows {
            smoothed.extend_from_slice(&line[margin + row * pitch..][..columns]);
        }
        Array2::from_shape_vec((rows, columns), smoothed).expect("one value for each pixel")
    }
}
