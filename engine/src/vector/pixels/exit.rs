//! From a block of the last tensor to the caller's floats.

use super::entry::{kept, mix};
use super::{Notes, Strip};
use crate::arithmetic::{LIMIT, MISSING};
use crate::batch::Batch;
use crate::format::Network;
use crate::vector::activation::saturated;
use crate::vector::simd::Simd;

/// What the exit reads.
pub(super) struct Block<'a, S: Simd> {
    /// `[strip][channel]`, if there is a bypass.
    pub inputs: &'a [Strip<S>],
    pub notes: Notes<'a, S>,
    pub peaks: &'a [S::V],
    pub tensor: &'a [Strip<S>],
}

/// Writes the pixels that start at `first`, and counts those that are missing.
pub(super) fn run<S: Simd>(
    simd: S,
    network: &Network,
    batch: &mut Batch,
    first: usize,
    block: Block<S>,
    scratch: &mut [Strip<S>],
) -> usize {
    simd.enabled(
        #[inline(always)]
        move || {
            let (exit, kept) = (network.exit.clone(), kept(network));
            let outputs = &mut scratch[..exit.scale.len()];
            let mut missing = 0;
            for (strip, tensor) in block.tensor.chunks_exact(outputs.len().div_ceil(2)).enumerate()
            {
                let mut largest = simd.splat(0);
                for (channel, output) in outputs.iter_mut().enumerate() {
                    let mut values = tensor[channel / 2];
                    for side in 0..2 {
                        let lift = simd.splat(if channel % 2 == 0 { 16 } else { 0 });
                        let value = simd.shift_left(values[side], lift);
                        let value = simd.to_floats(simd.shift_right(value, simd.splat(16)));
                        let mut value =
                            simd.mul_floats(value, simd.splat_float(exit.scale.at(channel)));
                        if block.notes.scaled {
                            let exponent = block.notes.exponents[strip][side];
                            let step = simd.shift_left(exponent, simd.splat(23));
                            value = simd.mul_floats(value, simd.add(simd.splat_float(1.0), step));
                        }
                        values[side] =
                            simd.add_floats(value, simd.splat_float(exit.offset.at(channel)));
                    }
                    if kept > 0 {
                        let inputs = &block.inputs[strip * kept..][..kept];
                        values = mix(simd, values, exit.bypass.row(channel, kept), inputs);
                    }
                    for side in 0..2 {
                        largest = simd.max(largest, simd.and(values[side], simd.splat(i32::MAX)));
                    }
                    *output = values;
                }
                let first = first + strip * 2 * S::LANES;
                // One more step of the exponent carries infinity and NaN into the sign.
                let infinite =
                    simd.overlaps(simd.add(largest, simd.splat(1 << 23)), simd.splat(i32::MIN));
                if infinite || saturated(simd, block.peaks[strip]) {
                    let peaks = simd.pair(block.peaks[strip], simd.splat(0));
                    missing += withhold::<S>(outputs, peaks, batch.samples - first);
                }
                scatter(simd, outputs, batch, first);
            }
            missing
        },
    )
}

/// Marks and counts, among the first `pixels`, those out of range or with an output not finite.
#[inline(always)]
fn withhold<S: Simd>(outputs: &mut [Strip<S>], mut peaks: Strip<S>, pixels: usize) -> usize {
    let peaks: &mut [i32] = bytemuck::cast_slice_mut(&mut peaks);
    for output in &*outputs {
        for (peak, value) in peaks.iter_mut().zip(bytemuck::cast_slice::<_, f32>(output)) {
            *peak = if value.is_finite() { *peak } else { i32::MAX };
        }
    }
    for output in outputs {
        for (value, &peak) in bytemuck::cast_slice_mut::<_, f32>(output).iter_mut().zip(&*peaks) {
            *value = if peak > LIMIT { MISSING } else { *value };
        }
    }
    peaks.iter().take(pixels).filter(|&&peak| peak > LIMIT).count()
}

/// Writes each channel of the strip that starts at pixel `first`, up to the batch's end.
#[inline(always)]
fn scatter<S: Simd>(simd: S, outputs: &[Strip<S>], batch: &mut Batch, first: usize) {
    let (channels, pixels) = (outputs.len(), 2 * S::LANES);
    if first + pixels > batch.samples {
        for (channel, output) in outputs.iter().enumerate() {
            for (&value, pixel) in bytemuck::cast_slice(output).iter().zip(first..batch.samples) {
                batch.set(pixel, 0, channel, value);
            }
        }
    } else if batch.planes || channels == 1 {
        for (channel, output) in outputs.iter().enumerate() {
            let plane = &mut batch.output[channel * batch.samples + first..][..pixels];
            plane.copy_from_slice(bytemuck::cast_slice(output));
        }
    } else if let [a, b] = outputs {
        let rows = [simd.interleave(a[0], b[0]), simd.interleave(a[1], b[1])];
        batch.output[2 * first..][..2 * pixels].copy_from_slice(bytemuck::cast_slice(&rows));
    } else {
        let rows = &mut batch.output[channels * first..][..channels * pixels];
        for (channel, output) in outputs.iter().enumerate() {
            let values: &[f32] = bytemuck::cast_slice(output);
            for pixel in 0..pixels {
                // SAFETY: `rows` holds `channels` values for each of the strip's pixels.
                unsafe { *rows.get_unchecked_mut(pixel * channels + channel) = values[pixel] };
            }
        }
    }
}
