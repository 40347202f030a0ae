//! Starting values for weights.

use ndarray::{Array, Dimension, ShapeBuilder};
use sky::simulate::Stream;

/// Glorot's uniform weights, as Keras draws them. The first two axes are the channels, in either
/// order, and any others are the kernel's.
pub fn glorot<D: Dimension>(
    shape: impl ShapeBuilder<Dim = D>,
    stream: &mut Stream,
) -> Array<f32, D> {
    let mut weights = Array::zeros(shape);
    let (channels, kernel) = weights.shape().split_at(2);
    let fans = channels.iter().sum::<usize>() * kernel.iter().product::<usize>();
    let limit = (6.0 / fans as f64).sqrt();
    weights.map_inplace(|weight| *weight = stream.uniform(-limit, limit) as f32);
    weights
}

/// He's normal weights, which keep the variance of a signal through sums of `terms` rectified
/// values.
pub fn he<D: Dimension>(
    shape: impl ShapeBuilder<Dim = D>,
    terms: usize,
    stream: &mut Stream,
) -> Array<f32, D> {
    let deviation = (2.0 / terms as f64).sqrt();
    Array::from_shape_simple_fn(shape, || (deviation * stream.normal()) as f32)
}
