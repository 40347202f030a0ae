//! A convolution, its adjoint and its weight gradient: all that dense, convolution and transposed
//! convolution layers need, forward and backward.
//!
//! A convolution takes a *fine* image to a *coarse* one, and a transposed convolution is its
//! adjoint. Images are `[sample, row, column, channel]`, and weights are
//! `[kernel row, kernel column, fine channel, coarse channel]`.

use burn::tensor::module::{conv_transpose2d, conv2d, conv2d_weight_backward};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{Device, Tensor, TensorData};
use ndarray::{ArrayView2, Axis};

use super::kernel::{Panels, Row, Terms, multiply_add};
use super::{CHANNELS_FIRST, CHANNELS_LAST, floats};
use crate::graph::Shape;

/// Which fine pixels each coarse pixel sees.
#[derive(Clone, Copy)]
pub struct Windows {
    pub fine: Shape,
    pub coarse: Shape,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub pad_before: [usize; 2],
}

/// A convolution with its weights made ready.
pub struct Convolution {
    windows: Windows,
    weights: Weights,
}

enum Weights {
    /// For our own kernel: the weights as a matrix, and the transpose of each kernel row.
    Packed { forward: Panels, adjoint: Vec<Panels> },
    /// For burn's operations, which run on any device.
    Tensor(Tensor<4>),
}

impl Convolution {
    /// A convolution on this machine's cores.
    pub fn packed(windows: Windows, weights: &[f32]) -> Self {
        let shape = (windows.kernel[0] * windows.row_values(), windows.coarse.channels);
        let matrix = ArrayView2::from_shape(shape, weights).expect("one weight for each tap");
        let rows = matrix.axis_chunks_iter(Axis(0), windows.row_values());
        let adjoint = rows.map(|row| Panels::new(row.t())).collect();
        Self { windows, weights: Weights::Packed { forward: Panels::new(matrix), adjoint } }
    }

    /// A convolution by burn's own operations.
    pub fn on_device(windows: Windows, weights: &[f32], device: &Device) -> Self {
        let Windows { kernel: [rows, columns], fine, coarse, .. } = windows;
        let shape = [rows, columns, fine.channels, coarse.channels];
        let weights = Tensor::<4>::from_data(TensorData::new(weights.to_vec(), shape), device);
        Self { windows, weights: Weights::Tensor(weights.permute([3, 2, 0, 1])) }
    }

    /// Frames a fine image with zeros, and drops the pixels that no window reaches.
    pub fn pad(&self, fine: Tensor<4>) -> Tensor<4> {
        self.reframe(fine, [0, 0], self.windows.pad_before, self.windows.padded().size())
    }

    /// The coarse image of a padded fine one.
    pub fn apply(&self, padded: Tensor<4>) -> Tensor<4> {
        let windows = &self.windows;
        match &self.weights {
            Weights::Packed { forward, .. } => {
                let (samples, device) = (padded.dims()[0], padded.device());
                let runs = (0..windows.kernel[0]).map(|row| row * windows.pitch()).collect();
                let terms = Terms { runs, length: windows.row_values(), step: 1 };
                let rows = windows.pixels(samples, |window, pixel| Row { from: window, to: pixel });
                let mut coarse = vec![0.0; samples * windows.coarse.values()];
                multiply_add(&mut coarse, floats(&padded.into_data()), &rows, &terms, forward);
                image(coarse, samples, windows.coarse, &device)
            }
            Weights::Tensor(weights) => {
                conv2d(padded.permute(CHANNELS_FIRST), weights.clone(), None, windows.options())
                    .permute(CHANNELS_LAST)
            }
        }
    }

    /// The fine image, without padding, to which a coarse one spreads.
    pub fn adjoint(&self, coarse: Tensor<4>) -> Tensor<4> {
        let windows = &self.windows;
        let padded = match &self.weights {
            Weights::Packed { adjoint, .. } => {
                let (samples, device) = (coarse.dims()[0], coarse.device());
                let terms = Terms { runs: vec![0], length: windows.coarse.channels, step: 1 };
                let rows = windows.pixels(samples, |window, pixel| Row { from: pixel, to: window });
                let coarse = coarse.into_data();
                let mut padded = vec![0.0; samples * windows.padded().values()];
                for (row, weights) in adjoint.iter().enumerate() {
                    let shifted = &mut padded[row * windows.pitch()..];
                    multiply_add(shifted, floats(&coarse), &rows, &terms, weights);
                }
                image(padded, samples, windows.padded(), &device)
            }
            Weights::Tensor(weights) => {
                let options = ConvTransposeOptions::new(windows.stride, [0; 2], [0; 2], [1; 2], 1);
                conv_transpose2d(coarse.permute(CHANNELS_FIRST), weights.clone(), None, options)
                    .permute(CHANNELS_LAST)
            }
        };
        self.reframe(padded, windows.pad_before, [0, 0], windows.fine.size())
    }

    /// Adds to `gradient` the derivative of `Σ coarse · apply(padded)` by each weight.
    pub fn add_weight_gradient(&self, padded: Tensor<4>, coarse: Tensor<4>, gradient: &mut [f32]) {
        let windows = &self.windows;
        match &self.weights {
            Weights::Packed { .. } => {
                let Shape { channels, height, width } = windows.coarse;
                let (samples, coarse) = (coarse.dims()[0], coarse.into_data());
                let pixels = (samples * height * width, channels);
                let coarse = ArrayView2::from_shape(pixels, floats(&coarse)).expect("whole pixels");
                let terms = Terms {
                    runs: windows.row_starts(samples).collect(),
                    length: width,
                    step: windows.step(),
                };
                let span = windows.row_values();
                let taps = (0..windows.kernel[0] * span).map(|tap| Row {
                    from: tap / span * windows.pitch() + tap % span,
                    to: tap * channels,
                });
                let (taps, padded): (Vec<Row>, _) = (taps.collect(), padded.into_data());
                multiply_add(gradient, floats(&padded), &taps, &terms, &Panels::new(coarse));
            }
            Weights::Tensor(weights) => {
                let [padded, coarse] = [padded, coarse].map(|x| x.permute(CHANNELS_FIRST));
                let sums =
                    conv2d_weight_backward(padded, weights.clone(), coarse, windows.options());
                super::add_to(gradient, floats(&sums.permute([2, 3, 1, 0]).into_data()));
            }
        }
    }

    /// An image of `size`, zero but for what fits of `source` with its pixel `from` placed at `to`.
    fn reframe(
        &self,
        source: Tensor<4>,
        from: [usize; 2],
        to: [usize; 2],
        size: [usize; 2],
    ) -> Tensor<4> {
        let ([samples, height, width, channels], device) = (source.dims(), source.device());
        if from == to && from == [0, 0] && size == [height, width] {
            return source;
        }
        let rows = height.saturating_sub(from[0]).min(size[0].saturating_sub(to[0]));
        let columns = width.saturating_sub(from[1]).min(size[1].saturating_sub(to[1]));
        let zeros = || Tensor::zeros([samples, size[0], size[1], channels], &device);
        if rows == 0 || columns == 0 {
            return zeros();
        }
        if let Weights::Tensor(_) = self.weights {
            let region =
                |[y, x]: [usize; 2]| [0..samples, y..y + rows, x..x + columns, 0..channels];
            return zeros().slice_assign(region(to), source.slice(region(from)));
        }
        // On the CPU, whole rows are copied at once.
        let (source, shape) = (source.into_data(), Shape::new(channels, size[0], size[1]));
        let (source, length) = (floats(&source), columns * channels);
        let mut framed = Vec::with_capacity(samples * shape.values());
        for (sample, row) in ndarray::indices((samples, rows)) {
            let start = |[y, x]: [usize; 2], [height, width]: [usize; 2]| {
                ((sample * height + y + row) * width + x) * channels
            };
            framed.resize(start(to, size), 0.0);
            framed.extend_from_slice(&source[start(from, [height, width])..][..length]);
        }
        framed.resize(samples * shape.values(), 0.0);
        image(framed, samples, shape, &device)
    }
}

impl Windows {
    /// The number of weights.
    pub fn weights(&self) -> usize {
        self.kernel[0] * self.row_values() * self.coarse.channels
    }

    /// The part of the fine image and its padding that the windows cover.
    fn padded(&self) -> Shape {
        let reach = |axis: usize| (self.coarse.size()[axis] - 1) * self.stride[axis];
        Shape::new(self.fine.channels, reach(0) + self.kernel[0], reach(1) + self.kernel[1])
    }

    /// Values in one row of a window.
    fn row_values(&self) -> usize {
        self.kernel[1] * self.fine.channels
    }

    /// Values in one row of the padded image.
    fn pitch(&self) -> usize {
        self.padded().width * self.fine.channels
    }

    /// Values from one window to the next in a row.
    fn step(&self) -> usize {
        self.stride[1] * self.fine.channels
    }

    /// Where each row of windows starts in the padded images.
    fn row_starts(&self, samples: usize) -> impl Iterator<Item = usize> {
        let (image, row) = (self.padded().values(), self.stride[0] * self.pitch());
        let rows = self.coarse.height;
        (0..samples).flat_map(move |sample| (0..rows).map(move |y| sample * image + y * row))
    }

    /// Pairs the start of each window with the start of its coarse pixel.
    fn pixels(&self, samples: usize, pair: impl Fn(usize, usize) -> Row) -> Vec<Row> {
        let (Shape { channels, height, width }, step) = (self.coarse, self.step());
        let mut rows = Vec::with_capacity(samples * height * width);
        for start in self.row_starts(samples) {
            let first = rows.len();
            rows.extend((0..width).map(|x| pair(start + x * step, (first + x) * channels)));
        }
        rows
    }

    fn options(&self) -> ConvOptions<2> {
        ConvOptions::new(self.stride, [0; 2], [1; 2], 1)
    }
}

fn image(values: Vec<f32>, samples: usize, shape: Shape, device: &Device) -> Tensor<4> {
    let shape = [samples, shape.height, shape.width, shape.channels];
    Tensor::from_data(TensorData::new(values, shape), device)
}
