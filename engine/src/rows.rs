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
            // Not `chunks`: zipped, they leave a division that the compiler thinks may panic.
            let sources = [source(0, row), source(1, row)];
            for start in (0..usize::from(size.width)).map(|column| column * pitch) {
                let [first, second] = sources.map(|row| row.get(start..).unwrap_or_default());
                let output = output.get_mut(start..).unwrap_or_default();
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
                for x in across.reach(0) {
                    // The first column whose tap lies in the source, and where.
                    let stride = across.stride.max(1) as usize;
                    let column = (x.min(0).unsigned_abs() as usize).div_ceil(stride);
                    let x = (x + (column * stride) as i32) as usize;
                    let from = source(0, y).get(x * pitch..).unwrap_or_default();
                    let to = output.get_mut(column * pitch..).unwrap_or_default();
                    merge((from, stride * pitch), (to, pitch), pitch, i16::max);
                }
            }
        }
        Op::Upsample([down, across]) => {
            let (from, across) = (source(0, row / usize::from(*down).max(1)), usize::from(*across));
            for x in 0..across {
                let to = output.get_mut(x * pitch..).unwrap_or_default();
                merge((from, pitch), (to, across * pitch), pitch, |_, value| value);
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

/// Merges pixels of `pitch` values into others; each side comes with its step between pixels.
/// Pieces of a fixed width become single instructions, and `rule` must bear their overlap.
#[inline(always)]
fn merge(
    from: (&[i16], usize),
    to: (&mut [i16], usize),
    pitch: usize,
    rule: impl Fn(i16, i16) -> i16,
) {
    #[inline(always)]
    fn pieces<const N: usize>(
        (from, from_step): (&[i16], usize),
        (to, to_step): (&mut [i16], usize),
        pitch: usize,
        rule: impl Fn(i16, i16) -> i16,
    ) {
        for piece in 0..pitch.div_ceil(N) {
            let first = (piece * N).min(pitch.saturating_sub(N));
            let (mut here, mut there) = (first, first);
            while let Some(from) = from.get(here..).and_then(<[_]>::first_chunk::<N>).copied()
                && let Some(to) = to.get_mut(there..).and_then(<[_]>::first_chunk_mut::<N>)
            {
                let mut merged = *to;
                for lane in 0..N {
                    merged[lane] = rule(merged[lane], from[lane]);
                }
                *to = merged;
                (here, there) = (here + from_step, there + to_step);
            }
        }
    }
    match pitch {
        32.. if cfg!(vector) => pieces::<32>(from, to, pitch, rule),
        8.. if cfg!(vector) => pieces::<8>(from, to, pitch, rule),
        _ => pieces::<2>(from, to, pitch, rule),
    }
}

/// `copy_from_slice` without its panic.
#[inline(always)]
fn copy(from: &[i16], to: &mut [i16]) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = from);
}
