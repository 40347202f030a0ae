//! From the caller's floats to a block of tensor 0.

use super::dense::finish;
use super::floats::{Floats, fours};
use super::{Strip, places};
use crate::arithmetic::{EXPONENT_MARGIN, EXPONENT_OF_RANGE, MAX_EXPONENT};
use crate::format::{Activation, Entry, Network, Numbers};
use crate::vector::simd::Simd;

/// What the entry fills.
pub(super) struct Block<'a, S: Simd> {
    /// `[strip][channel]`, if they are [`kept`].
    pub inputs: &'a mut [Strip<S>],
    pub exponents: &'a mut [Strip<S>],
    pub peaks: &'a mut [S::V],
    pub tensor: &'a mut [Strip<S>],
}

/// The input channels that stay as floats: to be clipped, or because something needs all of a
/// pixel's at once.
pub(super) fn kept(network: &Network) -> usize {
    let Network { entry, exit, .. } = network;
    if entry.mix || entry.exponent || !entry.clip.is_empty() || !exit.bypass.is_empty() {
        entry.shape.channels.into()
    } else {
        0
    }
}

/// Fills `block` from the pixels that start at `first`. `scratch` holds a strip of tensor 0.
pub(super) fn run<S: Simd>(
    simd: S,
    network: &Network,
    input: &Floats<&[f32]>,
    first: usize,
    mut block: Block<S>,
    scratch: &mut [Strip<S>],
) {
    let entry = &network.entry;
    block.peaks.fill(bytemuck::Zeroable::zeroed());
    if kept(network) == 0 {
        fours!(input.channels, |channel, N| direct::<S, N>(
            simd, entry, input, first, channel, &mut block
        ));
    } else {
        fours!(input.channels, |channel, N| keep::<S, N>(
            simd,
            input,
            first,
            channel,
            block.inputs
        ));
        if !entry.clip.is_empty() {
            clip(simd, entry, block.inputs);
        }
        from_kept(simd, entry, block, scratch);
    }
}

fn clip<S: Simd>(simd: S, entry: &Entry, inputs: &mut [Strip<S>]) {
    simd.enabled(
        #[inline(always)]
        move || {
            let entry = entry.clone();
            for (strip, channel) in inputs.iter_mut().zip((0..entry.shape.channels.into()).cycle())
            {
                for value in bytemuck::cast_slice_mut(strip) {
                    *value = entry.clipped(channel, *value);
                }
            }
        },
    );
}

/// Reads, scales and rounds `N` channels from number `channel`.
fn direct<S: Simd, const N: usize>(
    simd: S,
    entry: &Entry,
    input: &Floats<&[f32]>,
    first: usize,
    channel: usize,
    block: &mut Block<S>,
) {
    simd.enabled(
        #[inline(always)]
        move || {
            let mut scaling = [[simd.splat(0); 2]; N];
            for n in 0..N {
                scaling[n][0] = simd.splat_float(entry.scale.at(channel + n));
                scaling[n][1] = simd.splat_float(entry.offset.at(channel + n));
            }
            let strips = block.peaks.len();
            let tensor = places(
                &mut block.tensor[channel / 2..],
                input.channels.div_ceil(2),
                N.div_ceil(2),
                strips,
            );
            let input = input.strips::<S, N>(first, channel, strips);
            for (strip, (peak, tensor)) in block.peaks.iter_mut().zip(tensor).enumerate() {
                // SAFETY: there is a peak for each strip.
                let mut values = unsafe { input.read::<S, N>(simd, strip) };
                for n in 0..N {
                    values[n] = add_product(simd, [scaling[n][1]; 2], scaling[n][0], values[n]);
                }
                quantize(simd, values, peak, tensor);
            }
        },
    );
}

/// Reads `N` channels from number `channel` into `inputs`.
fn keep<S: Simd, const N: usize>(
    simd: S,
    input: &Floats<&[f32]>,
    first: usize,
    channel: usize,
    inputs: &mut [Strip<S>],
) {
    simd.enabled(
        #[inline(always)]
        move || {
            let (strips, channels) = (inputs.len() / input.channels, input.channels);
            let input = input.strips::<S, N>(first, channel, strips);
            for (strip, inputs) in places(&mut inputs[channel..], channels, N, strips).enumerate() {
                // SAFETY: there is a place for each strip.
                inputs.copy_from_slice(&unsafe { input.read::<S, N>(simd, strip) });
            }
        },
    );
}

/// Scales or mixes the kept inputs, finds any exponents, and rounds.
fn from_kept<S: Simd>(simd: S, entry: &Entry, block: Block<S>, scaled: &mut [Strip<S>]) {
    simd.enabled(
        #[inline(always)]
        move || {
            let (entry, channels) = (entry.clone(), usize::from(entry.shape.channels));
            let tensors = block.tensor.chunks_mut(scaled.len().div_ceil(2));
            let notes = block.peaks.iter_mut().zip(block.exponents);
            for ((inputs, tensor), (peak, exponent)) in
                block.inputs.chunks(channels).zip(tensors).zip(notes)
            {
                fours!(scaled.len(), |channel, N| {
                    let mut sums = [[simd.splat(0); 2]; N];
                    for n in 0..N {
                        sums[n] = [simd.splat_float(entry.offset.at(channel + n)); 2];
                    }
                    if entry.mix {
                        sums = mix(simd, sums, entry.scale, channel, inputs);
                    } else {
                        for n in 0..N {
                            let scale = simd.splat_float(entry.scale.at(channel + n));
                            sums[n] = add_product(simd, sums[n], scale, inputs[channel + n]);
                        }
                    }
                    scaled[channel..][..N].copy_from_slice(&sums);
                });
                let mut factor = [simd.splat_float(1.0); 2];
                if entry.exponent {
                    *exponent = exponents(simd, scaled);
                    for side in 0..2 {
                        let step = simd.shift_left(exponent[side], simd.splat(23));
                        factor[side] = simd.sub(factor[side], step);
                    }
                }
                for (pair, tensor) in scaled.chunks(2).zip(tensor.chunks_mut(1)) {
                    let mut pair = [pair[0], pair[pair.len() - 1]];
                    for values in &mut pair {
                        *values = [
                            simd.mul_floats(values[0], factor[0]),
                            simd.mul_floats(values[1], factor[1]),
                        ];
                    }
                    quantize(simd, pair, peak, tensor);
                }
            }
        },
    );
}

/// Rounds `N` channels of a strip into pairs.
#[inline(always)]
fn quantize<S: Simd, const N: usize>(
    simd: S,
    values: [Strip<S>; N],
    peak: &mut S::V,
    tensor: &mut [Strip<S>],
) {
    let mut narrowed = [*peak; N];
    for n in 0..N {
        narrowed[n] = simd.narrow(simd.round(values[n][0]), simd.round(values[n][1]));
    }
    finish(simd, narrowed, (Activation::Linear, 0), peak, tensor);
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
        let exponent = simd.shift_right(excess, simd.splat(23));
        peak[side] = simd.min_unsigned_halves(exponent, simd.splat(MAX_EXPONENT as i32));
    }
    peak
}

#[inline(always)]
fn add_product<S: Simd>(simd: S, sum: Strip<S>, weight: S::V, values: Strip<S>) -> Strip<S> {
    [
        simd.add_floats(sum[0], simd.mul_floats(weight, values[0])),
        simd.add_floats(sum[1], simd.mul_floats(weight, values[1])),
    ]
}

/// `sums[n] + Σ matrix[first + n][i]·inputs[i]`, from left to right.
#[inline(always)]
pub(super) fn mix<S: Simd, const N: usize>(
    simd: S,
    mut sums: [Strip<S>; N],
    matrix: Numbers<f32>,
    first: usize,
    inputs: &[Strip<S>],
) -> [Strip<S>; N] {
    let mut rows: [&[[u8; 4]]; N] = [&[]; N];
    for n in 0..N {
        rows[n] = &matrix.bytes().as_chunks().0[(first + n) * inputs.len()..][..inputs.len()];
    }
    for (index, &values) in inputs.iter().enumerate() {
        for n in 0..N {
            sums[n] =
                add_product(simd, sums[n], simd.splat(i32::from_le_bytes(rows[n][index])), values);
        }
    }
    sums
}
