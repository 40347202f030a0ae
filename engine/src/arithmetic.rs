//! The rules for single values. Every kernel gives these bits.

use crate::format::Activation;

/// The largest magnitude of a value in range. Saturation to 16 bits always lands outside it, so a
/// vector kernel can narrow first and check after.
pub const LIMIT: i32 = 32766;
/// What stands in every output of a missing sample.
pub const MISSING: f32 = f32::from_bits(0x7fc0_0000);
/// The largest exponent. No measurement needs more, and markers of missing data such as HEALPix's
/// −1.6375e30 stay out of range.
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

/// Adding this to a float below 2²² leaves its nearest integer, ties to even, in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// Added to a float's bits, this carries 32766 up to 2¹⁵.
pub(crate) const EXPONENT_MARGIN: u32 = 0x400;
/// The biased exponent of floats from 2¹⁴ up to 2¹⁵.
pub(crate) const EXPONENT_OF_RANGE: u32 = 141;

/// Half of the step that `shift` makes; zero for no shift.
#[inline(always)]
pub const fn half(shift: u8) -> i32 {
    1i32.wrapping_shl(shift as u32) >> 1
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

/// The least `e ≥ 0` that brings this [`magnitude`] below 32766 when divided by `2ᵉ`, or else
/// [`MAX_EXPONENT`].
#[inline(always)]
pub fn exponent(peak: u32) -> u32 {
    (peak.wrapping_add(EXPONENT_MARGIN) >> 23).saturating_sub(EXPONENT_OF_RANGE).min(MAX_EXPONENT)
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

impl Activation {
    /// The tensor's value for an operator's result, and whether that result was in range.
    #[inline(always)]
    pub fn apply(self, value: i32) -> (i16, bool) {
        match self {
            Self::Linear => (value as i16, in_range(value)),
            Self::LeakyRelu(slope) => (leaky_relu(value as i16, slope), in_range(value)),
            Self::Tanh => (tanh(value), true),
        }
    }
}
