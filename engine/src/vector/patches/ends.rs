//! A patch's way in and out. The rules are the scalar ones, in loops that the compiler vectorizes.

use core::ops::Range;

use crate::Threads;
use crate::arithmetic::{MARK, magnitude, need, saturate};
use crate::format::{Entry, Layout, Network, Version};
use crate::passes::{Pass, Survey};
use crate::vector::share::{SHARE, share, share_chunks};
use crate::vector::simd::Simd;

/// Pixels converted at a time, one channel after another.
const CHUNK: usize = 256;

/// As many values as `buffer` holds that lie `step` apart; copied there unless they are neighbours.
#[inline(always)]
fn spaced<'a, T: Copy>(values: &'a [T], step: usize, buffer: &'a mut [T]) -> &'a [T] {
    #[inline(always)]
    fn copy<T: Copy>(values: &[T], step: usize, buffer: &mut [T]) {
        let Some((last, most)) = buffer.split_last_mut() else { return };
        *last = values[most.len() * step];
        most.iter_mut().zip(values.chunks_exact(step)).for_each(|(to, pixel)| *to = pixel[0]);
    }
    // A step that is known here becomes shuffles.
    match step {
        1 => return &values[..buffer.len()],
        2 => copy(values, 2, buffer),
        3 => copy(values, 3, buffer),
        4 => copy(values, 4, buffer),
        _ => copy(values, step, buffer),
    }
    buffer
}

/// As many clipped values of one channel, from pixel `first`, as `buffer` holds.
#[inline(always)]
fn channel<'a>(
    entry: &Entry,
    input: &'a [f32],
    (first, channel): (usize, usize),
    buffer: &'a mut [f32],
) -> &'a [f32] {
    let at = |pixel| entry.layout.index(entry.shape, pixel, channel);
    let (values, step) = (&input[at(first)..], at(1) - at(0));
    if entry.clip.is_empty() {
        return spaced(values, step, buffer);
    }
    let (entry, unclipped) = (entry.clone(), &mut [0.0; CHUNK][..buffer.len()]);
    let values = spaced(values, step, unclipped);
    buffer.iter_mut().zip(values).for_each(|(to, &value)| *to = entry.clipped(channel, value));
    buffer
}

/// Shows `visit` the entry values `t` of these `pixels`, in any order.
#[inline(always)]
fn scan(entry: &Entry, input: &[f32], pixels: Range<usize>, mut visit: impl FnMut(f32)) {
    let mut buffer = [0.0; CHUNK];
    for first in pixels.clone().step_by(CHUNK) {
        let buffer = &mut buffer[..CHUNK.min(pixels.end - first)];
        for c in 0..entry.offset.len() {
            let scaling = entry.channel(c);
            for &value in channel(entry, input, (first, c), buffer) {
                visit(scaling.apply(value));
            }
        }
    }
}

/// What decides the patch's passes.
pub(super) fn survey<S: Simd>(
    simd: S,
    network: &Network,
    input: &[f32],
    threads: &dyn Threads,
) -> Survey {
    let (entry, mut survey) = (&network.entry, Survey::default());
    if !entry.exponent {
        return survey;
    }
    let pixels = entry.shape.pixels();
    let peak = |part: usize| {
        simd.enabled(
            #[inline(always)]
            || {
                let (mut peak, part) = (0, part * SHARE..pixels.min((part + 1) * SHARE));
                scan(entry, input, part, |scaled| peak = peak.max(magnitude(scaled)));
                peak
            },
        )
    };
    let peak = share(threads, 0..pixels.div_ceil(SHARE), &peak, u32::max);
    // With one pass, only the peak matters.
    if network.version == Version::One || need(peak) <= entry.passes.first.into() {
        survey.add(f32::from_bits(peak));
    } else {
        scan(entry, input, 0..pixels, |scaled| survey.add(scaled));
    }
    survey
}

/// Fills tensor 0 with saturated values, and returns the largest size among them.
pub(super) fn enter<S: Simd>(
    simd: S,
    entry: &Entry,
    exponent: u32,
    input: &[f32],
    tensor: &mut [i16],
    threads: &dyn Threads,
) -> u16 {
    let (channels, pairs) = (entry.offset.len(), entry.shape.paired_channels() / 2);
    let tensor: &mut [u32] =
        bytemuck::cast_slice_mut(&mut tensor[..2 * pairs * entry.shape.pixels()]);
    let job = |first: usize, tensor: &mut [u32]| {
        simd.enabled(
            #[inline(always)]
            || {
                let (mut peak, mut buffer, mut words) = (0, [0.0; CHUNK], [0; CHUNK]);
                for (chunk, tensor) in tensor.chunks_mut(CHUNK * pairs).enumerate() {
                    let (first, count) = (first + chunk * CHUNK, tensor.len() / pairs);
                    for pair in 0..pairs {
                        // An odd tensor's extra channel repeats its last.
                        for c in [(2 * pair + 1).min(channels - 1), 2 * pair] {
                            let scaling = entry.channel(c);
                            let values = channel(entry, input, (first, c), &mut buffer[..count]);
                            for (word, &value) in words.iter_mut().zip(values) {
                                let value =
                                    saturate(Entry::quantize(scaling.apply(value), exponent));
                                peak = peak.max(u32::from(value.unsigned_abs()));
                                *word = *word << 16 | u32::from(value as u16);
                            }
                        }
                        match pairs {
                            1 => tensor.copy_from_slice(&words[..count]),
                            _ => (tensor.chunks_exact_mut(pairs).zip(&words))
                                .for_each(|(pixel, &word)| pixel[pair] = word),
                        }
                    }
                }
                peak as u16
            },
        )
    };
    share_chunks(threads, (tensor, pairs), SHARE, &job, u16::max)
}

/// Gives outputs to the places that have none, from a last tensor whose places are `pitch` apart
/// and may be withheld. Says whether all have them now.
pub(super) fn overlay(
    network: &Network,
    pass: Pass,
    (tensor, pitch): (&[i16], usize),
    output: &mut [f32],
) -> bool {
    let (exit, shape) = (&network.exit, network.tensor(network.layers.len()));
    let mut whole = true;
    for (pixel, place) in tensor.chunks(pitch).take(shape.pixels()).enumerate() {
        let index = |channel| exit.layout.index(shape, pixel, channel);
        if !output[index(0)].is_nan() {
            continue;
        }
        let place = &place[..shape.channels.into()];
        let outputs = place.iter().enumerate().map(|(c, &q)| (c, exit.scaled(c, q, pass.exponent)));
        if place[0] != MARK && pass.resolves(place) && outputs.clone().all(|y| y.1.is_finite()) {
            outputs.for_each(|(channel, value)| output[index(channel)] = value);
        } else {
            whole = false;
        }
    }
    whole
}

/// Fills `output` from a last tensor that has no withheld place, and says whether it is all finite.
pub(super) fn leave<S: Simd>(
    simd: S,
    network: &Network,
    exponent: u32,
    (tensor, pitch): (&[i16], usize),
    output: &mut [f32],
    threads: &dyn Threads,
) -> bool {
    let (exit, shape) = (&network.exit, network.tensor(network.layers.len()));
    let channels = usize::from(shape.channels);
    if exit.layout == Layout::ChannelsLast && channels > 1 {
        let job = |first: usize, output: &mut [f32]| {
            simd.enabled(
                #[inline(always)]
                || {
                    let (mut good, mut buffer, mut floats) = (true, [0; CHUNK], [0.0; CHUNK]);
                    let chunks = tensor[first * pitch..].chunks(CHUNK * pitch);
                    for (output, values) in output.chunks_mut(CHUNK * channels).zip(chunks) {
                        for c in 0..channels {
                            let buffer = &mut buffer[..output.len() / channels];
                            let values = spaced(&values[c..], pitch, buffer);
                            good &=
                                convert(exit.channel(c), exponent, floats.iter_mut().zip(values));
                            for (pixel, &float) in output.chunks_exact_mut(channels).zip(&floats) {
                                pixel[c] = float;
                            }
                        }
                    }
                    good
                },
            )
        };
        return share_chunks(threads, (output, channels), SHARE, &job, bool::min);
    }
    output.chunks_exact_mut(shape.pixels()).enumerate().all(|(channel, plane)| {
        let job = |first: usize, plane: &mut [f32]| {
            let (scaling, values) = (exit.channel(channel), &tensor[first * pitch + channel..]);
            simd.enabled(
                #[inline(always)]
                || {
                    let (mut good, mut buffer) = (true, [0; CHUNK]);
                    for (plane, values) in plane.chunks_mut(CHUNK).zip(values.chunks(CHUNK * pitch))
                    {
                        let values = spaced(values, pitch, &mut buffer[..plane.len()]);
                        good &= convert(scaling, exponent, plane.iter_mut().zip(values));
                    }
                    good
                },
            )
        };
        share_chunks(threads, (plane, 1), SHARE, &job, bool::min)
    })
}

#[inline(always)]
fn convert<'a>(
    scaling: crate::ends::Scaling,
    exponent: u32,
    values: impl Iterator<Item = (&'a mut f32, &'a i16)>,
) -> bool {
    let mut good = true;
    for (output, &value) in values {
        *output = scaling.restore(value, exponent);
        good &= output.is_finite();
    }
    good
}
