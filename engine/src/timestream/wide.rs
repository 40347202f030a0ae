//! A filter on a stream's input that is followed by a clip takes glitches of any size: where its
//! window holds a value out of range, it sums in floats.

use crate::arithmetic::{MISSING, UNSEEN, power_of_two, round};
use crate::format::{Activation, Layer, Op};
use crate::operators::Site;

/// The most steps by which the rounding of its weights may leave a value uncertain.
const TOLERANCE: u16 = 512;

/// The entry value `t` that a wide layer reads for an `input`: not finite if that is missing.
#[inline(always)]
pub(crate) fn known(input: f32, scaled: f32) -> f32 {
    if input == UNSEEN { MISSING } else { scaled }
}

/// Whether this layer of a stream takes entry values of any size.
pub(super) fn takes(layer: &Layer) -> bool {
    let filter = matches!(layer.op, Op::Conv(_) | Op::Depthwise(_));
    filter && matches!(layer.sources[..], [0]) && layer.activation.saturates()
}

/// Fills the `place` at one `column` from tensor 0's `value(position, channel)`. It is false, and
/// the place withheld, for any other layer or if a value is uncertain.
#[inline(never)]
pub(crate) fn compute(
    site: &Site,
    column: usize,
    value: impl Fn(usize, usize) -> f32,
    place: &mut [i16],
) -> bool {
    let (layer, inputs) = (site.layer, usize::from(site.sources[0].channels));
    let Some((window, transposed)) = layer.op.window().filter(|_| takes(layer)) else {
        return false;
    };
    place.iter_mut().enumerate().take(layer.shape.channels.into()).all(|(channel, slot)| {
        // The filter's first weight, the weights from tap to tap, and the channels that it reads.
        let (weights, bias, shift, start, length, channels) = if let Op::Conv(conv) = &layer.op {
            let (length, first) = (conv.tap_length(site), conv.first_channel(site, channel));
            let (start, channels) =
                (channel * window.taps() * length, first..inputs.min(first + length));
            (conv.weights, conv.bias, conv.shift, start, length, channels)
        } else if let Op::Depthwise(each) = &layer.op {
            (each.weights, each.bias, each.shift, channel, site.tap_length(), channel..channel + 1)
        } else {
            return false;
        };
        // Each weight was rounded, so the true sum lies within half the size of what was weighed.
        let (mut sum, mut size) = (bias.at(channel) as f32, 0.0);
        window.visit(transposed, site, [0, column], |_, position, tap| {
            for (index, input) in channels.clone().enumerate() {
                let (weight, value) =
                    (weights.at(start + tap * length + index), value(position, input));
                sum += f32::from(weight) * value;
                size += if weight == 0 { 0.0 } else { value.abs() };
            }
        });
        let activated = |sum: f32| activate(layer.activation, sum, shift);
        *slot = activated(sum);
        sum.is_finite()
            && activated(sum + 0.5 * size).abs_diff(activated(sum - 0.5 * size)) <= TOLERANCE
    })
}

/// The value for a `sum` of any size. A wide layer's activation is the same in every channel.
#[inline(never)]
fn activate(activation: Activation, sum: f32, shift: u8) -> i16 {
    let result = (sum * power_of_two(-i32::from(shift))).clamp(-32768.0, 32768.0);
    activation.apply(round(result), 0).0
}
