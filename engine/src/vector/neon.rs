//! NEON: four lanes. It has no product of pairs, so a sum keeps its two halves apart until the end.

use core::arch::aarch64::*;
use core::arch::aarch64::{
    vreinterpretq_f32_s32 as floats, vreinterpretq_s16_s32 as halves,
    vreinterpretq_s32_f32 as from_floats, vreinterpretq_s32_s16 as from_halves,
    vreinterpretq_s32_u16 as from_unsigned, vreinterpretq_u16_s32 as unsigned,
};

use super::simd::{Coefficients, Simd, instructions};
use crate::arithmetic::ROUNDER;

type V = int32x4_t;

/// The crate builds this kernel only for targets that always have NEON.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon;

impl Simd for Neon {
    type V = V;
    type Quad = V;
    type Sum = [V; 2];
    const LANES: usize = 4;
    const TILE: usize = 6;

    #[inline(never)]
    fn enabled<T>(self, job: impl FnOnce() -> T) -> T {
        job()
    }

    instructions! {
        fn start(initial: V) -> [V; 2] {
            [vzip1q_s32(initial, vdupq_n_s32(0)), vzip2q_s32(initial, vdupq_n_s32(0))]
        }
        fn dot(sum: [V; 2], a: V, b: V) -> [V; 2] {
            let (a, b) = (halves(a), halves(b));
            [vmlal_s16(sum[0], vget_low_s16(a), vget_low_s16(b)), vmlal_high_s16(sum[1], a, b)]
        }
        fn total(sum: [V; 2]) -> V { vpaddq_s32(sum[0], sum[1]) }

        fn splat(lane: i32) -> V { vdupq_n_s32(lane) }
        fn and(a: V, b: V) -> V { vandq_s32(a, b) }
        fn overlaps(a: V, b: V) -> bool { vmaxvq_u32(vtstq_s32(a, b)) != 0 }
        fn add(a: V, b: V) -> V { vaddq_s32(a, b) }
        fn sub(a: V, b: V) -> V { vsubq_s32(a, b) }
        fn max(a: V, b: V) -> V { vmaxq_s32(a, b) }
        fn shift_right(a: V, counts: V) -> V { vshlq_s32(a, vnegq_s32(counts)) }
        fn shift_left(a: V, counts: V) -> V { vshlq_s32(a, counts) }

        fn narrow(a: V, b: V) -> V { from_halves(vqmovn_high_s32(vqmovn_s32(a), b)) }
        fn pair(first: V, second: V) -> [V; 2] {
            let (first, second) = (halves(first), halves(second));
            [from_halves(vzip1q_s16(first, second)), from_halves(vzip2q_s16(first, second))]
        }

        fn add_halves(a: V, b: V) -> V { from_halves(vaddq_s16(halves(a), halves(b))) }
        fn add_saturating_halves(a: V, b: V) -> V { from_halves(vqaddq_s16(halves(a), halves(b))) }
        fn sub_saturating_halves(a: V, b: V) -> V { from_halves(vqsubq_s16(halves(a), halves(b))) }
        fn abs_halves(a: V) -> V { from_halves(vabsq_s16(halves(a))) }
        fn max_halves(a: V, b: V) -> V { from_halves(vmaxq_s16(halves(a), halves(b))) }
        fn min_halves(a: V, b: V) -> V { from_halves(vminq_s16(halves(a), halves(b))) }
        fn max_unsigned_halves(a: V, b: V) -> V {
            from_unsigned(vmaxq_u16(unsigned(a), unsigned(b)))
        }
        fn min_unsigned_halves(a: V, b: V) -> V {
            from_unsigned(vminq_u16(unsigned(a), unsigned(b)))
        }
        fn mul_round_halves(a: V, b: V) -> V { from_halves(vqrdmulhq_s16(halves(a), halves(b))) }
        fn mul_high_halves(a: V, b: V) -> V {
            from_halves(vqdmulhq_s16(halves(a), vshrq_n_s16::<1>(halves(b))))
        }
        fn mul_low_halves(a: V, b: V) -> V { from_halves(vmulq_s16(halves(a), halves(b))) }
        fn sign_halves(a: V, sign: V) -> V {
            from_halves(vbslq_s16(vcltzq_s16(halves(sign)), vnegq_s16(halves(a)), halves(a)))
        }
        fn split_halves(a: V) -> [V; 2] {
            // Entry n of a table is its bytes 2n and 2n + 1.
            let index = vmlaq_n_u16(vdupq_n_u16(0x100), vshrq_n_u16::<12>(unsigned(a)), 0x202);
            [from_unsigned(index), from_halves(vshlq_n_s16::<4>(halves(a)))]
        }
        fn look_up(table: &[i16; 8], index: V) -> V {
            vreinterpretq_s32_u8(vqtbl1q_u8(bytemuck::cast(*table), vreinterpretq_u8_s32(index)))
        }
        fn segments(table: &[Coefficients; 4], values: [V; 2]) -> [[V; 2]; 4] {
            let tops = vuzp2q_u8(vreinterpretq_u8_s32(values[0]), vreinterpretq_u8_s32(values[1]));
            let index = vshrq_n_u8::<2>(veorq_u8(tops, vdupq_n_u8(0x80)));
            let mut found = [values; 4];
            for power in 0..4 {
                let [low, high]: [uint8x16x4_t; 2] = bytemuck::cast(table[power]);
                let (low, high) = (vqtbl4q_u8(low, index), vqtbl4q_u8(high, index));
                found[power] = bytemuck::cast([vzip1q_u8(low, high), vzip2q_u8(low, high)]);
            }
            found
        }

        fn add_floats(a: V, b: V) -> V { from_floats(vaddq_f32(floats(a), floats(b))) }
        fn mul_floats(a: V, b: V) -> V { from_floats(vmulq_f32(floats(a), floats(b))) }
        fn round(a: V) -> V {
            // The conversion instruction would turn NaN into zero.
            let rounder = vdupq_n_f32(ROUNDER);
            vsubq_s32(from_floats(vaddq_f32(floats(a), rounder)), from_floats(rounder))
        }
        fn to_floats(a: V) -> V { from_floats(vcvtq_f32_s32(a)) }
        fn interleave(a: V, b: V) -> [V; 2] { [vzip1q_s32(a, b), vzip2q_s32(a, b)] }
    }

    #[inline(always)]
    fn in_order(self, narrowed: V) -> V {
        narrowed
    }

    #[inline(always)]
    fn insert(self, _: V, _: usize, quad: V) -> V {
        quad
    }

    #[inline(always)]
    fn extract(self, a: V, _: usize) -> V {
        a
    }

    #[inline(always)]
    fn transpose(self, [a, b, c, d]: [V; 4]) -> [V; 4] {
        let ([ac_low, ac_high], [bd_low, bd_high]) = (self.interleave(a, c), self.interleave(b, d));
        bytemuck::cast([self.interleave(ac_low, bd_low), self.interleave(ac_high, bd_high)])
    }
}
