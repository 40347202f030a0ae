//! From the caller's floats to a block of tensor 0.

use super::Strip;
use crate::arithmetic::{EXPONENT_MARGIN, EXPONENT_OF_RANGE};
use crate::batch::Batch;
use crate::format::{Activation, Network, Numbers};
use crate::vector::activation::activate;
use crate::vector::simd::Simd;

/// How far ahead of the strip in hand the input is fetched, in floats.
const READ_AHEAD: usize = 1024;

/// What the entry fills.
pub(super) struct Block<'a, S: Simd> {
    /// `[strip][channel]`, if the exit needs them.
    pub inputs: &'a mut [Strip<S>],
    pub exponents: &'a mut [Strip<S>],
    pub peaks: &'a mut [S::V],
    pub tensor: &'a mut [Strip<S>],
}

/// The input channels that are kept for the exit's bypass.
pub(super) fn kept(network: &Network) -> usize {
    if network.exit.bypass.is_empty() { 0 } else { network.entry.shape.channels.into() }
}

/// Fills `block` from the pixels that start at `first`.
pub(super) fn run<S: Simd>(
    simd: S,
    network: &Network,
    batch: &Batch,
    first: usize,
    block: Block<S>,
    scratch: &mut [Strip<S>],
) {
    simd.enabled(
        #[inline(always)]
        move || {
            let (entry, kept) = (network.entry.clone(), kept(network));
            let (channels, mixed) = (usize::from(entry.shape.channels), entry.offset.len());
            let (own, scaled) = scratch.split_at_mut(scratch.len() / 2);
            let scaled = &mut scaled[..mixed];
            for (strip, tensor) in block.tensor.chunks_exact_mut(mixed.div_ceil(2)).enumerate() {
                let inputs = match kept {
                    0 => &mut own[..channels],
                    _ => &mut block.inputs[strip * kept..][..kept],
                };
                gather(simd, batch, first + strip * 2 * S::LANES, inputs);
                block.peaks[strip] = if entry.mix || entry.exponent {
                    for (channel, scaled) in scaled.iter_mut().enumerate() {
                        let offset = [simd.splat_float(entry.offset.at(channel)); 2];
                        *scaled = if entry.mix {
                            mix(simd, offset, entry.scale.row(channel, channels), inputs)
                        } else {
                            add_product(simd, offset, entry.scale.at(channel), inputs[channel])
                        };
                    }
                    let mut factor = [simd.splat_float(1.0); 2];
                    if entry.exponent {
                        block.exponents[strip] = exponents(simd, scaled);
                        for side in 0..2 {
                            let step =
                                simd.shift_left(block.exponents[strip][side], simd.splat(23));
                            factor[side] = simd.sub(factor[side], step);
                        }
                    }
                    quantize(simd, scaled, tensor, Shrunk::<S>(factor))
                } else {
                    quantize(simd, inputs, tensor, Plain(entry.scale, entry.offset))
                };
            }
        },
    );
}

/// The last step before a channel is rounded.
trait Scaling<S: Simd>: Copy {
    fn apply(self, simd: S, channel: usize, values: Strip<S>) -> Strip<S>;
}

/// Scales and offsets.
#[derive(Clone, Copy)]
struct Plain<'a>(Numbers<'a, f32>, Numbers<'a, f32>);

impl<S: Simd> Scaling<S> for Plain<'_> {
    #[inline(always)]
    fn apply(self, simd: S, channel: usize, values: Strip<S>) -> Strip<S> {
        add_product(simd, [simd.splat_float(self.1.at(channel)); 2], self.0.at(channel), values)
    }
}

/// Each pixel's `2⁻ᵉ`.
#[derive(Clone, Copy)]
struct Shrunk<S: Simd>(Strip<S>);

impl<S: Simd> Scaling<S> for Shrunk<S> {
    #[inline(always)]
    fn apply(self, simd: S, _: usize, values: Strip<S>) -> Strip<S> {
        [simd.mul_floats(values[0], self.0[0]), simd.mul_floats(values[1], self.0[1])]
    }
}

/// Rounds a strip's channels into pairs, and returns their peak.
#[inline(always)]
fn quantize<S: Simd>(
    simd: S,
    channels: &[Strip<S>],
    tensor: &mut [Strip<S>],
    scaling: impl Scaling<S>,
) -> S::V {
    let mut peak = simd.splat(0);
    let (pairs, odd) = channels.as_chunks::<2>();
    for (index, (pair, tensor)) in pairs.iter().zip(&mut *tensor).enumerate() {
        let first = narrow(simd, scaling.apply(simd, 2 * index, pair[0]), &mut peak);
        let second = narrow(simd, scaling.apply(simd, 2 * index + 1, pair[1]), &mut peak);
        *tensor = simd.pair(first, second);
    }
    if let ([values], Some(tensor)) = (odd, tensor.last_mut()) {
        let last = narrow(simd, scaling.apply(simd, channels.len() - 1, *values), &mut peak);
        *tensor = simd.pair(last, last);
    }
    peak
}

#[inline(always)]
fn narrow<S: Simd>(simd: S, values: Strip<S>, peak: &mut S::V) -> S::V {
    let values = simd.narrow(simd.round(values[0]), simd.round(values[1]));
    activate(simd, Activation::Linear, values, peak)
}

/// [`arithmetic::exponent`](crate::arithmetic::exponent) of each pixel's largest value.
#[inline(always)]
fn exponents<S: Simd>(simd: S, scaled: &[Strip<S>]) -> Strip<S> {
    let mut peak = [simd.splat(0); 2];
    for values in scaled {
        for side in 0..2 {
            peak[side] = simd.max(peak[side], simd.and(values[side], simd.splat(i32::MAX)));
        }
    }
    for side in 0..2 {
        let excess = simd.splat(EXPONENT_MARGIN.wrapping_sub(EXPONENT_OF_RANGE << 23) as i32);
        let excess = simd.max(simd.add(peak[side], excess), simd.splat(0));
        peak[side] = simd.shift_right(excess, simd.splat(23));
    }
    peak
}

#[inline(always)]
fn add_product<S: Simd>(simd: S, sum: Strip<S>, weight: f32, values: Strip<S>) -> Strip<S> {
    let weight = simd.splat_float(weight);
    [
        simd.add_floats(sum[0], simd.mul_floats(weight, values[0])),
        simd.add_floats(sum[1], simd.mul_floats(weight, values[1])),
    ]
}

/// `sum + Σ row[i]·inputs[i]`, from left to right.
#[inline(always)]
pub(super) fn mix<S: Simd>(
    simd: S,
    mut sum: Strip<S>,
    row: Numbers<f32>,
    inputs: &[Strip<S>],
) -> Strip<S> {
    for (weight, &values) in row.iter().zip(inputs) {
        sum = add_product(simd, sum, weight, values);
    }
    sum
}

/// Reads each channel of the strip that starts at pixel `first`; zeros past the batch's end.
#[inline(always)]
fn gather<S: Simd>(simd: S, batch: &Batch, first: usize, inputs: &mut [Strip<S>]) {
    let (channels, pixels) = (inputs.len(), 2 * S::LANES);
    if (batch.planes || channels == 1) && first + pixels <= batch.samples {
        for (channel, input) in inputs.iter_mut().enumerate() {
            let floats = &batch.input[channel * batch.samples + first..][..pixels];
            *input = bytemuck::pod_read_unaligned(bytemuck::cast_slice(floats));
        }
    } else if !batch.planes && (first + pixels) * channels + 3 <= batch.input.len() {
        let rows = batch.input[first * channels..].as_ptr();
        for line in 0..channels * pixels / 16 {
            simd.prefetch(rows.wrapping_add(READ_AHEAD + 16 * line));
        }
        let (fours, rest) = inputs.as_chunks_mut::<4>();
        for (index, four) in fours.iter_mut().enumerate() {
            // SAFETY: the strip's rows, and three floats after them, lie in the input.
            unsafe { transpose(simd, rows.add(4 * index), channels, four) };
        }
        // SAFETY: likewise. A short count lets the compiler drop the unused shuffles.
        unsafe {
            let rows = rows.add(channels & !3);
            match rest.len() {
                0 => {}
                1 => transpose(simd, rows, channels, &mut rest[..1]),
                2 => transpose(simd, rows, channels, &mut rest[..2]),
                _ => transpose(simd, rows, channels, &mut rest[..3]),
            }
        }
    } else {
        for (channel, input) in inputs.iter_mut().enumerate() {
            *input = [simd.splat(0); 2];
            let floats: &mut [f32] = bytemuck::cast_slice_mut(input);
            for (float, pixel) in floats.iter_mut().zip(first..batch.samples) {
                *float = batch.get(pixel, 0, channel);
            }
        }
    }
}

/// # Safety
/// Four floats must be readable at each of a strip's rows, which lie `stride` apart.
#[inline(always)]
unsafe fn transpose<S: Simd>(simd: S, rows: *const f32, stride: usize, inputs: &mut [Strip<S>]) {
    for side in 0..2 {
        // SAFETY: the caller's promise.
        let columns = unsafe { simd.columns(rows.add(side * S::LANES * stride), stride) };
        for (input, column) in inputs.iter_mut().zip(columns) {
            input[side] = column;
        }
    }
}
