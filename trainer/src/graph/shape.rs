//! The size of a sample, and the order of its values in the caller's arrays.

use std::fmt;

use ndarray::ArrayView4;

/// The size of one sample of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Values at each position.
    pub channels: usize,
    /// Rows.
    pub height: usize,
    /// Columns.
    pub width: usize,
}

impl Shape {
    /// A patch.
    pub fn new(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width }
    }

    /// One pixel.
    pub fn vector(channels: usize) -> Self {
        Self::new(channels, 1, 1)
    }

    /// Rows and columns.
    pub fn size(self) -> [usize; 2] {
        [self.height, self.width]
    }

    /// The dimensions of an array of this many samples: `[sample, channel, row, column]`.
    pub fn batch(self, samples: usize) -> (usize, usize, usize, usize) {
        (samples, self.channels, self.height, self.width)
    }

    /// Values in one sample.
    pub fn values(self) -> usize {
        self.channels.saturating_mul(self.height).saturating_mul(self.width)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} channels of {}x{}", self.channels, self.height, self.width)
    }
}

/// The axes of the arrays that a graph takes or gives. Weights do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `[batch, channels]`.
    Vector,
    /// `[batch, channels, height, width]`, as in PyTorch and burn.
    ChannelsFirst,
    /// `[batch, height, width, channels]`, as in Keras.
    ChannelsLast,
}

impl Layout {
    /// The array's dimensions after the batch.
    pub fn dims(self, Shape { channels, height, width }: Shape) -> Vec<usize> {
        match self {
            Self::Vector => vec![channels * height * width],
            Self::ChannelsFirst => vec![channels, height, width],
            Self::ChannelsLast => vec![height, width, channels],
        }
    }

    /// The whole samples in `values`, seen as `[sample, channel, row, column]`.
    pub fn samples(self, shape: Shape, values: &[f32]) -> ArrayView4<'_, f32> {
        let (count, Shape { channels, height, width }) = (values.len() / shape.values(), shape);
        let (dims, order) = match self {
            Self::ChannelsLast => ([count, height, width, channels], [0, 3, 1, 2]),
            Self::Vector | Self::ChannelsFirst => ([count, channels, height, width], [0, 1, 2, 3]),
        };
        let view = ArrayView4::from_shape(dims, &values[..count * shape.values()]);
        view.expect("the slice holds exactly these samples").permuted_axes(order)
    }

    /// The values of `[sample, channel, row, column]` in this layout's order.
    pub fn flatten(self, samples: ArrayView4<f32>) -> Vec<f32> {
        let order = if self == Self::ChannelsLast { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let samples = samples.permuted_axes(order);
        samples.as_standard_layout().as_slice().unwrap_or_default().to_vec()
    }
}

/// The lengths of the input's and the output's axes after the batch. Their values lie in the order
/// of the graph's [`Layout`]s, so these only say how to reshape them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes {
    /// The input's.
    pub input: Vec<usize>,
    /// The output's.
    pub output: Vec<usize>,
}

impl Axes {
    /// Stands for the length of a stream's time axis, which may be any.
    pub const TIME: usize = 0;
}
