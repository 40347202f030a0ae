//! The operators that only imported networks have, and that therefore need no derivative. Images
//! are `[sample, row, column, channel]`, in that order in memory.

use ndarray::{Array4, ArrayView3, ArrayView4, ArrayViewMut1, Axis, Zip, s};

use super::kernel::{Panels, Row, Terms, multiply_add};
use crate::graph::{Conv, Op, Pad, PadMode, Resize, Shape, Window};

fn blank(samples: usize, Shape { channels, height, width }: Shape) -> Array4<f32> {
    Array4::zeros((samples, height, width, channels))
}

/// An image of `shape`, each of whose pixels `fill` makes from its sample of `input`, its row and
/// its column.
fn by_pixel(
    input: ArrayView4<f32>,
    shape: Shape,
    fill: impl Fn(ArrayView3<f32>, [usize; 2], ArrayViewMut1<f32>),
) -> Array4<f32> {
    let mut output = blank(input.dim().0, shape);
    for (sample, mut made) in input.outer_iter().zip(output.outer_iter_mut()) {
        for (index, pixel) in made.rows_mut().into_iter().enumerate() {
            fill(sample, [index / shape.width, index % shape.width], pixel);
        }
    }
    output
}

pub(super) fn elementwise(op: &Op, inputs: &[ArrayView4<f32>], shape: Shape) -> Array4<f32> {
    let mut output = blank(inputs[0].dim().0, shape);
    let [a, b, c] = [0, 1, 2].map(|k| {
        let input = inputs.get(k).unwrap_or(&inputs[0]);
        input.broadcast(output.dim()).expect("the graph has checked the shapes")
    });
    Zip::indexed(&mut output).and(a).and(b).and(c).for_each(|(.., channel), made, &a, &b, &c| {
        *made = op.at(channel, [a, b, c].map(f64::from)).expect("it is elementwise") as f32;
    });
    output
}

pub(super) fn channels(input: ArrayView4<f32>, channels: &[usize], shape: Shape) -> Array4<f32> {
    by_pixel(input, shape, |sample, [y, x], mut pixel| {
        pixel.iter_mut().zip(channels).for_each(|(made, &c)| *made = sample[[y, x, c]]);
    })
}

pub(super) fn softmax(input: ArrayView4<f32>) -> Array4<f32> {
    let mut output = input.as_standard_layout().into_owned();
    for mut pixel in output.rows_mut() {
        let largest = pixel.fold(f32::MIN, |largest, &logit| largest.max(logit));
        pixel.mapv_inplace(|logit| libm::expf(logit - largest));
        pixel /= pixel.sum();
    }
    output
}

pub(super) fn pool(
    input: ArrayView4<f32>,
    window: &Window,
    average: bool,
    shape: Shape,
) -> Array4<f32> {
    let (_, height, width, _) = input.dim();
    by_pixel(input, shape, |sample, [y, x], mut pixel| {
        let (rows, columns) = (window.sources(0, y, height), window.sources(1, x, width));
        let count = (rows.len() * columns.len()) as f64;
        for (c, made) in pixel.iter_mut().enumerate() {
            let values = rows.clone().flat_map(|y| columns.clone().map(move |x| sample[[y, x, c]]));
            *made = match average {
                true => (values.map(f64::from).sum::<f64>() / count) as f32,
                false => values.fold(f32::NEG_INFINITY, f32::max),
            };
        }
    })
}

pub(super) fn resize(input: ArrayView4<f32>, resize: &Resize, shape: Shape) -> Array4<f32> {
    let size = [input.dim().1, input.dim().2];
    by_pixel(input, shape, |sample, at, mut pixel| {
        let [rows, columns] = [0, 1].map(|a| {
            let (first, beyond) = resize.grids[a].source(at[a], size[a]);
            let beyond = if resize.linear { beyond } else { 0.0 };
            [(first, 1.0 - beyond), (first + 1, beyond)].into_iter().filter(|tap| tap.1 > 0.0)
        });
        for (y, down) in rows {
            for (x, across) in columns.clone() {
                let source = sample.index_axis_move(Axis(0), y).index_axis_move(Axis(0), x);
                pixel.scaled_add(down * across, &source);
            }
        }
    })
}

pub(super) fn pad(input: ArrayView4<f32>, pad: &Pad) -> Array4<f32> {
    let (_, height, width, channels) = input.dim();
    by_pixel(input, Shape::new(channels, pad.size[0], pad.size[1]), |sample, [y, x], mut pixel| {
        if let Some((y, x)) = pad.source(0, y, height).zip(pad.source(1, x, width)) {
            pixel.assign(&sample.index_axis_move(Axis(0), y).index_axis_move(Axis(0), x));
        }
    })
}

pub(super) fn depth_to_space(
    input: ArrayView4<f32>,
    [down, across]: [usize; 2],
    shape: Shape,
) -> Array4<f32> {
    by_pixel(input, shape, |sample, [y, x], mut pixel| {
        let first = (y % down * across + x % across) * shape.channels;
        pixel.assign(&sample.slice(s![y / down, x / across, first..first + shape.channels]));
    })
}

/// A convolution with any groups and dilation: one matrix product for each group.
pub(super) fn convolve(input: ArrayView4<f32>, conv: &Conv, shape: Shape) -> Array4<f32> {
    let (window, (samples, .., channels)) = (conv.window, input.dim());
    let size = [0, 1].map(|a| window.reach(a));
    let padded = pad(
        input,
        &Pad { before: window.pad_before.map(|n| n as isize), size, mode: PadMode::Zeros },
    );
    let start =
        |sample: usize, y: usize, x: usize| ((sample * size[0] + y) * size[1] + x) * channels;
    let pixels = ndarray::indices((samples, shape.height, shape.width)).into_iter().enumerate();
    let rows = Vec::from_iter(pixels.map(|(index, (sample, y, x))| Row {
        from: start(sample, y * window.stride[0], x * window.stride[1]),
        to: index * shape.channels,
    }));
    let taps = ndarray::indices(window.kernel).into_iter();
    let runs =
        taps.map(|(y, x)| start(0, y * window.dilation[0], x * window.dilation[1])).collect();
    let terms = Terms { runs, length: channels / conv.groups, step: 1 };

    let (mut output, filters) = (blank(samples, shape) + &conv.bias, shape.channels / conv.groups);
    let (from, to) =
        (padded.as_slice().expect("it is new"), output.as_slice_mut().expect("it is new"));
    for (group, weights) in conv.weights.axis_chunks_iter(Axis(0), filters).enumerate() {
        let weights = weights.permuted_axes([2, 3, 1, 0]);
        let matrix = weights.to_shape((weights.len() / filters, filters)).expect("same size");
        let (from, to) = (&from[group * terms.length..], &mut to[group * filters..]);
        multiply_add(to, from, &rows, &terms, &Panels::new(matrix.view()));
    }
    output
}

/// A transposed convolution with any groups and dilation, by its definition.
pub(super) fn scatter(input: ArrayView4<f32>, conv: &Conv, shape: Shape) -> Array4<f32> {
    let (window, (inputs, filters, ..)) = (conv.window, conv.weights.dim());
    let mut output = blank(input.dim().0, shape) + &conv.bias;
    for ((sample, y, x, c), &value) in input.indexed_iter() {
        for (ky, kx) in ndarray::indices(window.kernel) {
            let [y, x] = [(0, y, ky), (1, x, kx)].map(|(a, at, tap)| {
                (at * window.stride[a] + tap * window.dilation[a])
                    .wrapping_sub(window.pad_before[a])
            });
            if y < shape.height && x < shape.width {
                let first = c / (inputs / conv.groups) * filters;
                for filter in 0..filters {
                    output[[sample, y, x, first + filter]] +=
                        value * conv.weights[[c, filter, ky, kx]];
                }
            }
        }
    }
    output
}
