//! A patch's way in and out. The rules are the scalar ones, in loops that the compiler vectorizes.

use super::{SHARE, pitch, share, share_chunks};
use crate::Threads;
use crate::arithmetic::{self, in_range, magnitude};
use crate::format::{Entry, Layout, Network};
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

/// As many values of one channel, from pixel `first`, as `buffer` holds.
#[inline(always)]
fn channel<'a>(
    entry: &Entry,
    input: &'a [f32],
    (first, channel): (usize, usize),
    buffer: &'a mut [f32],
) -> &'a [f32] {
    let at = |pixel| entry.layout.index(entry.shape, pixel, channel);
    spaced(&input[at(first)..], at(1) - at(0), buffer)
}

/// The patch's exponent.
pub(super) fn exponent<S: Simd>(
    simd: S,
    entry: &Entry,
    input: &[f32],
    threads: &dyn Threads,
) -> u32 {
    if !entry.exponent {
        return 0;
    }
    let pixels = entry.shape.pixels();
    let peak = |part: usize| {
        simd.enabled(
            #[inline(always)]
            || {
                let (mut peak, mut buffer) = (0, [0.0; CHUNK]);
                for first in (part * SHARE..pixels.min((part + 1) * SHARE)).step_by(CHUNK) {
                    let buffer = &mut buffer[..CHUNK.min(pixels - first)];
                    for c in 0..entry.offset.len() {
                        let scaling = entry.channel(c);
                        for &value in channel(entry, input, (first, c), buffer) {
                            peak = peak.max(magnitude(scaling.apply(value)));
                        }
                    }
                }
                peak
            },
        )
    };
    arithmetic::exponent(share(threads, 0..pixels.div_ceil(SHARE), &peak, u32::max))
}

/// Fills tensor 0, and says whether it is in range.
pub(super) fn enter<S: Simd>(
    simd: S,
    entry: &Entry,
    exponent: u32,
    input: &[f32],
    tensor: &mut [i16],
    threads: &dyn Threads,
) -> bool {
    let (channels, pairs) = (entry.offset.len(), entry.shape.paired_channels() / 2);
    let tensor: &mut [u32] =
        bytemuck::cast_slice_mut(&mut tensor[..2 * pairs * entry.shape.pixels()]);
    share_chunks(threads, tensor, pairs, 0, &|first, tensor| {
        simd.enabled(
            #[inline(always)]
            || {
                let (mut good, mut buffer, mut words) = (true, [0.0; CHUNK], [0; CHUNK]);
                for (chunk, tensor) in tensor.chunks_mut(CHUNK * pairs).enumerate() {
                    let (first, count) = (first + chunk * CHUNK, tensor.len() / pairs);
                    for pair in 0..pairs {
                        // An odd tensor's extra channel repeats its last.
                        for c in [(2 * pair + 1).min(channels - 1), 2 * pair] {
                            let scaling = entry.channel(c);
                            let values = channel(entry, input, (first, c), &mut buffer[..count]);
                            for (word, &value) in words.iter_mut().zip(values) {
                                let value = Entry::quantize(scaling.apply(value), exponent);
                                good &= in_range(value);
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
                good
            },
        )
    })
}

/// Fills `output` from the last tensor, and says whether it is all finite.
pub(super) fn leave<S: Simd>(
    simd: S,
    network: &Network,
    exponent: u32,
    tensor: &[i16],
    output: &mut [f32],
    threads: &dyn Threads,
) -> bool {
    let (exit, last) = (&network.exit, network.layers.len());
    let (shape, pitch) = (network.tensor(last), pitch(network, last));
    let channels = usize::from(shape.channels);
    if exit.layout == Layout::ChannelsLast && channels > 1 {
        return share_chunks(threads, output, channels, 0, &|first, output| {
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
        });
    }
    output.chunks_exact_mut(shape.pixels()).enumerate().all(|(channel, plane)| {
        share_chunks(threads, plane, 1, 0, &|first, plane| {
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
        })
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
