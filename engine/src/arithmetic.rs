//! The rules for single values. Every kernel gives these bits.

use crate::format::{Numbers, TABLE_SEGMENTS};

/// The largest magnitude of a value in range. Saturation to 16 bits always lands outside it, so a
/// vector kernel can narrow first and check after.
pub const LIMIT: i32 = 32766;
/// What channel 0 of a withheld place holds. Its other channels may hold anything.
pub const MARK: i16 = i16::MIN;
/// HEALPix's marker of missing data.
pub const UNSEEN: f32 = -1.6375e30;
/// What stands in every output that is withheld.
pub const MISSING: f32 = f32::from_bits(0x7fc0_0000);
/// The largest exponent. No measurement needs more, and markers of missing data such as
/// [`UNSEEN`] stay out of range.
pub const MAX_EXPONENT: u32 = 48;
/// The input of tanh that stands for 1. Sixteen bits then reach 5⅓, where tanh has settled.
pub const TANH_INPUT_ONE: i32 = 6144;
/// The output of tanh that stands for 1.
pub const TANH_OUTPUT_ONE: i32 = 32767;

/// `[power][segment]`: a quartic for each eighth of the positive inputs. Eight 16-bit entries fill
/// the table of one byte shuffle, and a Horner step is one multiply-high.
pub(crate) const TANH: [[i16; 8]; 5] = [
    [10535, 24956, 30510, 32157, 32605, 32725, 32756, 32765],
    [19584, 9179, 2907, 807, 216, 58, 15, 5],
    [-4185, -4664, -1803, -527, -140, -41, -7, -6],
    [-1951, 942, 690, 229, 65, 15, 9, 1],
    [957, 212, -156, -71, -21, 2, -10, 0],
];

/// `2ᶠ` for `|f| ≤ ½`, within 3·10⁻⁶, from the highest power down.
pub(crate) const EXP2: [f32; 5] = [0.009_582_7, 0.055_906_9, 0.240_241, 0.693_124_1, 1.0];

/// Adding this to a float below 2²² leaves its nearest integer, ties to even, in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// Added to a float's bits, this carries 32766 up to 2¹⁵.
pub(crate) const EXPONENT_MARGIN: u32 = 0x400;
/// The biased exponent of floats from 2¹⁴ up to 2¹⁵.
pub(crate) const EXPONENT_OF_RANGE: u32 = 141;

/// Half of the step that `shift` makes; zero for no shift.
#[inline(always)]
pub const fn half(shift: u8) -> i32 {
    (1u32.wrapping_shl(shift as u32) >> 1) as i32
}

/// `sum / 2^shift`, to the nearest integer with ties upward. This is a layer's only rounding.
#[inline(always)]
pub const fn rescale(sum: i64, shift: u8) -> i32 {
    (sum + half(shift) as i64).wrapping_shr(shift as u32) as i32
}

/// The bias in a sample of this exponent.
#[inline(always)]
pub fn shrink(bias: i32, exponent: u32) -> i32 {
    bias >> exponent.min(31)
}

/// Whether `value` may enter a tensor.
#[inline(always)]
pub const fn in_range(value: i32) -> bool {
    value.wrapping_add(LIMIT) as u32 <= 2 * LIMIT as u32
}

/// `value` kept within 16 bits. What is out of range stays so.
#[inline(always)]
pub fn saturate(value: i32) -> i16 {
    value.clamp(i16::MIN.into(), i16::MAX.into()) as i16
}

/// The nearest integer, ties to even. Anything too large, or not finite, comes out of range.
#[inline(always)]
pub fn round(value: f32) -> i32 {
    (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// A float's size as bits, which order as the sizes do, with NaN last.
#[inline(always)]
pub const fn magnitude(value: f32) -> u32 {
    value.to_bits() & 0x7fff_ffff
}

/// The least `e ≥ 0` that brings this [`magnitude`] below 32766 when divided by `2ᵉ`. It is over
/// [`MAX_EXPONENT`] for a value that is not finite.
#[inline(always)]
pub fn need(magnitude: u32) -> u32 {
    (magnitude.wrapping_add(EXPONENT_MARGIN) >> 23).saturating_sub(EXPONENT_OF_RANGE)
}

/// The [`need`] of a peak, or else [`MAX_EXPONENT`].
#[inline(always)]
pub fn exponent(peak: u32) -> u32 {
    need(peak).min(MAX_EXPONENT)
}

/// `2^power`, for powers from −126 to 127.
#[inline(always)]
pub const fn power_of_two(power: i32) -> f32 {
    f32::from_bits((power.wrapping_add(127) as u32) << 23)
}

/// Negative values times `slope·2⁻¹⁵`, to the nearest integer with ties upward.
#[inline(always)]
pub fn leaky_relu(value: i16, slope: i16) -> i16 {
    value.max(((i32::from(value) * i32::from(slope) + (1 << 14)) >> 15) as i16)
}

/// Like [`leaky_relu`], for a slope of either sign.
#[inline(always)]
pub fn prelu(value: i16, slope: i16) -> i16 {
    if value < 0 { ((i32::from(value) * i32::from(slope) + (1 << 14)) >> 15) as i16 } else { value }
}

/// The cubic of the segment in which `value` lies, from `coefficients[power][segment]`.
#[cfg_attr(vector, inline(always))]
#[cfg_attr(not(vector), inline(never))]
pub fn look_up(coefficients: Numbers<i16>, value: i16) -> i16 {
    let Some(table) = coefficients.bytes().as_chunks().0.first_chunk::<{ 4 * TABLE_SEGMENTS }>()
    else {
        return 0;
    };
    let position = value as u16 ^ 0x8000;
    let (segment, offset) = (usize::from(position >> 10), i32::from(position & 0x3ff) * 64 - 32768);
    let at = |power: usize| i32::from(i16::from_le_bytes(table[power * TABLE_SEGMENTS + segment]));
    let horner = |sum: i32, power| ((sum * offset) >> 16) + at(power);
    horner(horner(horner(at(3), 2), 1), 0).clamp(-LIMIT, LIMIT) as i16
}

/// `32767·tanh(value / 6144)`, within 1.25 for 16-bit values and within 2 beyond them.
#[inline(always)]
pub fn tanh(value: i32) -> i16 {
    let size = value.unsigned_abs().min(32767);
    let segment = (size >> 12) as usize;
    let offset = ((size & 0xfff) << 4) as i32 - 32768;
    let horner = |sum: i32, power: &[i16; 8]| ((sum * offset) >> 16) + i32::from(power[segment]);
    let result = TANH.iter().rfold(0, horner) as i16;
    if value < 0 { -result } else { result }
}

/// `2^(logit − largest)`, but at least 2⁻¹⁰⁰.
#[inline(always)]
pub(crate) fn softmax_term(logit: f32, largest: f32) -> f32 {
    let below = if logit - largest > -100.0 { logit - largest } else { -100.0 };
    let whole = round(below);
    let fraction = below - whole as f32;
    EXP2.iter().fold(0.0, |sum, term| sum * fraction + term) * power_of_two(whole)
}

/// Visits every `step`th of `values`, in less code than `step_by` makes.
#[inline(always)]
pub(crate) fn each<T>(values: &mut [T], step: usize, mut visit: impl FnMut(&mut T)) {
    let mut index = 0;
    while let Some(value) = values.get_mut(index) {
        visit(value);
        index += step.max(1);
    }
}

/// Turns the finite logits of one place, to base 2, into probabilities. They are every `step`th of
/// `values`, from the first.
pub fn softmax(values: &mut [f32], step: usize) {
    let (mut largest, mut sum) = (f32::MIN, 0.0);
    each(values, step, |&mut value| largest = if value > largest { value } else { largest });
    each(values, step, |value| {
        *value = softmax_term(*value, largest);
        sum += *value;
    });
    each(values, step, |value| *value /= sum);
}
