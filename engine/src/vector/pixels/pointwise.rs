//! The layers of a per-pixel model that keep their channels apart.

use super::Strip;
use super::dense::{Source, finish};
use crate::format::Op;
use crate::operators::Site;
use crate::vector::activation::Shift;
use crate::vector::simd::Simd;

/// Fills `output` with a sum or a product of two tensors, or with an activation alone, for every
/// strip that has an entry in `peaks`.
pub(super) fn run<S: Simd>(
    simd: S,
    site: &Site,
    sources: &[Source<S>],
    peaks: &mut [S::V],
    output: &mut [Strip<S>],
) {
    let (layer, channels) = (site.layer, usize::from(site.layer.shape.channels));
    let ((first, pairs), (second, second_pairs)) = (sources[0], sources[sources.len() - 1]);
    let (shift, is_product) = match layer.op {
        Op::Add { shift, .. } => (shift, false),
        Op::Multiply { shift } => (shift, true),
        Op::Identity => (0, false),
        Op::Conv(_)
        | Op::Depthwise(_)
        | Op::MaxPool(_)
        | Op::AveragePool { .. }
        | Op::Upsample(_)
        | Op::DepthToSpace(_)
        | Op::Pad { .. }
        | Op::Resize { .. } => unreachable!("a per-pixel model has no other pointwise layer"),
    };
    // An activation alone is a sum with weights 1 and 0, and a product uses these as masks.
    let weight = |channel: usize, source: usize| match layer.op {
        _ if channel == channels => 0,
        Op::Add { weights, .. } => weights.at(2 * channel + source),
        _ if is_product => -1,
        _ => [1, 0][source],
    };
    simd.enabled(
        #[inline(always)]
        move || {
            let shift = Shift::new(simd, shift);
            // A second factor of one channel is moved to the half in which it is needed.
            let lifts =
                [simd.splat(0), simd.splat(if site.sources[1].channels == 1 { 16 } else { 0 })];
            for channel in (0..channels).step_by(2) {
                // `[half][source]`: lanes that weigh one channel of a pair.
                let mut picks = [[simd.splat(0); 2]; 2];
                for half in 0..2 {
                    for source in 0..2 {
                        let weight = weight(channel + half, source) as u16;
                        picks[half][source] = simd.splat(i32::from(weight) << (16 * half));
                    }
                }
                let there = (channel / 2).min(second_pairs - 1);
                for (strip, peak) in peaks.iter_mut().enumerate() {
                    let at = strip * pairs + channel / 2;
                    let (a, b) = (first[at], second[strip * second_pairs + there]);
                    let mut results = [simd.splat(0); 2];
                    for half in 0..2 {
                        let (mut sides, picks) = (a, picks[half]);
                        for side in 0..2 {
                            sides[side] = if is_product {
                                let factor = simd.shift_left(b[side], lifts[half]);
                                shift.rescale([(simd.and(a[side], picks[0]), factor)])
                            } else {
                                shift.rescale([(a[side], picks[0]), (b[side], picks[1])])
                            };
                        }
                        results[half] = simd.narrow(sides[0], sides[1]);
                    }
                    finish(simd, results, (layer.activation, channel), peak, &mut output[at..]);
                }
            }
        },
    );
}
