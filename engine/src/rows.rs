//! The operators without taps to weigh, one row at a time. Rows are `[column][channel]` with
//! channels made even; the extra channel of an odd tensor may hold anything.

use crate::arithmetic::{half, in_range, leaky_relu, tanh};
use crate::format::{Activation, Layer, Op, Shape};

/// Writes row `row` of a layer that is not a convolution, and says whether it is in range.
/// `source(n, y)` is row `y` of the layer's source number `n`, whose shape is `size`.
#[inline(always)]
pub(crate) fn fill<'a>(
    layer: &Layer,
    size: Shape,
    row: usize,
    source: impl Fn(usize, usize) -> &'a [i16],
    output: &mut [i16],
) -> bool {
    let pitch = layer.shape.paired_channels().max(1);
    let mut good = true;
    match &layer.op {
        Op::Conv(_) => {}
        Op::Add { weights, shift } => {
            let weights = weights.bytes().as_chunks::<4>().0;
            let pixels = source(0, row).chunks(pitch).zip(source(1, row).chunks(pitch));
            for (output, (first, second)) in output.chunks_mut(pitch).zip(pixels) {
                let terms = first.iter().zip(second).zip(weights);
                for (output, ((&a, &b), &weights)) in output.iter_mut().zip(terms) {
                    let weights = i32::from_le_bytes(weights);
                    let sum = i32::from(a) * i32::from(weights as i16)
                        + i32::from(b) * (weights >> 16)
                        + half(*shift);
                    let value = sum.wrapping_shr((*shift).into());
                    good &= in_range(value);
                    *output = value.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
                }
            }
        }
        Op::Identity => copy(source(0, row), output),
        Op::MaxPool(window) => {
            let [down, across] = window.axes(false);
            output.fill(i16::MIN);
            for y in down.sources(row, size.height) {
                let source = source(0, y);
                for (column, output) in output.chunks_mut(pitch).enumerate() {
                    for x in across.sources(column, size.width) {
                        let pixel = source.get(x * pitch..).unwrap_or_default();
                        output.iter_mut().zip(pixel).for_each(|(o, &value)| *o = value.max(*o));
                    }
                }
            }
        }
        Op::Upsample([down, across]) => {
            let source = source(0, row / usize::from(*down).max(1)).chunks(pitch);
            let repeats = output.chunks_mut((pitch * usize::from(*across)).max(1));
            for (pixel, repeats) in source.zip(repeats) {
                repeats.chunks_mut(pitch).for_each(|output| copy(pixel, output));
            }
        }
    }
    match layer.activation {
        Activation::Linear => good,
        Activation::LeakyRelu(slope) => {
            output.iter_mut().for_each(|value| *value = leaky_relu(*value, slope));
            good
        }
        Activation::Tanh => {
            output.iter_mut().for_each(|value| *value = tanh((*value).into()));
            true
        }
    }
}

/// `copy_from_slice` without its panic.
#[inline(always)]
fn copy(from: &[i16], to: &mut [i16]) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = from);
}
