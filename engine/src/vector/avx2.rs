//! AVX2: eight lanes, with a multiply and an add for each pair of products.

use core::arch::asm;
use core::arch::x86_64::*;
use core::arch::x86_64::{_mm256_castps_si256 as bits, _mm256_castsi256_ps as floats};

use super::simd::{Coefficients, Simd, instructions};

type V = __m256i;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        cpufeatures::new!(features, "avx2");
        features::get().then_some(Self(()))
    }
}

impl Simd for Avx2 {
    type V = V;
    type Quad = __m128i;
    type Sum = V;
    const LANES: usize = 8;
    const TILE: usize = 6;

    #[inline(always)]
    fn enabled<T>(self, job: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2")]
        #[inline(never)]
        fn call<T>(job: impl FnOnce() -> T) -> T {
            job()
        }
        // SAFETY: `self` proves that the processor has AVX2.
        unsafe { call(job) }
    }

    #[inline(always)]
    fn start(self, initial: V) -> V {
        initial
    }

    #[inline(always)]
    fn total(self, sum: V) -> V {
        sum
    }

    instructions! {
        fn dot(sum: V, a: V, b: V) -> V { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) }
        fn splat(lane: i32) -> V { _mm256_set1_epi32(lane) }
        fn and(a: V, b: V) -> V { _mm256_and_si256(a, b) }
        fn overlaps(a: V, b: V) -> bool { _mm256_testz_si256(a, b) == 0 }
        fn add(a: V, b: V) -> V { _mm256_add_epi32(a, b) }
        fn sub(a: V, b: V) -> V { _mm256_sub_epi32(a, b) }
        fn max(a: V, b: V) -> V { _mm256_max_epi32(a, b) }
        fn shift_right(a: V, counts: V) -> V { _mm256_srav_epi32(a, counts) }
        fn shift_left(a: V, counts: V) -> V { _mm256_sllv_epi32(a, counts) }

        fn narrow(a: V, b: V) -> V { _mm256_packs_epi32(a, b) }
        fn in_order(narrowed: V) -> V { _mm256_permute4x64_epi64::<0b11_01_10_00>(narrowed) }
        fn pair(first: V, second: V) -> [V; 2] {
            [_mm256_unpacklo_epi16(first, second), _mm256_unpackhi_epi16(first, second)]
        }

        fn add_halves(a: V, b: V) -> V { _mm256_add_epi16(a, b) }
        fn add_saturating_halves(a: V, b: V) -> V { _mm256_adds_epi16(a, b) }
        fn sub_saturating_halves(a: V, b: V) -> V { _mm256_subs_epi16(a, b) }
        fn abs_halves(a: V) -> V { _mm256_abs_epi16(a) }
        fn max_halves(a: V, b: V) -> V { _mm256_max_epi16(a, b) }
        fn min_halves(a: V, b: V) -> V { _mm256_min_epi16(a, b) }
        fn max_unsigned_halves(a: V, b: V) -> V { _mm256_max_epu16(a, b) }
        fn min_unsigned_halves(a: V, b: V) -> V { _mm256_min_epu16(a, b) }
        fn mul_round_halves(a: V, b: V) -> V { _mm256_mulhrs_epi16(a, b) }
        fn mul_high_halves(a: V, b: V) -> V { _mm256_mulhi_epi16(a, b) }
        fn mul_low_halves(a: V, b: V) -> V { _mm256_mullo_epi16(a, b) }
        fn sign_halves(a: V, sign: V) -> V { _mm256_sign_epi16(a, sign) }
        fn split_halves(a: V) -> [V; 2] {
            // Entry n of a table is its bytes 2n and 2n + 1.
            let twice = _mm256_mullo_epi16(_mm256_srli_epi16::<12>(a), _mm256_set1_epi16(0x202));
            [_mm256_add_epi16(twice, _mm256_set1_epi16(0x100)), _mm256_slli_epi16::<4>(a)]
        }
        fn look_up(table: &[i16; 8], index: V) -> V {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(*table)), index)
        }
        fn segments(table: &[Coefficients; 4], values: [V; 2]) -> [[V; 2]; 4] {
            // A shuffle looks up 16 bytes, and gives zero for an index whose top bit is set.
            macro_rules! shuffle {
                ($bytes:expr, $index:expr) => {{
                    let bytes: [u8; 16] = bytemuck::pod_read_unaligned(&$bytes[..16]);
                    _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(bytes)), $index)
                }};
            }
            let [a, b] = [_mm256_srai_epi16::<10>(values[0]), _mm256_srai_epi16::<10>(values[1])];
            let signed = _mm256_packs_epi16(a, b);
            let (middle, zero) = (_mm256_add_epi8(signed, _mm256_set1_epi8(8)), _mm256_setzero_si256());
            let mut bytes = [[zero; 2]; 4];
            // Most values leave two bits of headroom, and so lie in the middle 16 segments.
            if _mm256_testz_si256(middle, _mm256_set1_epi8(-16)) != 0 {
                for power in 0..4 {
                    bytes[power] = [shuffle!(table[power][24..], middle), shuffle!(table[power][88..], middle)];
                }
            } else {
                for quarter in 0..4 {
                    let index = _mm256_add_epi8(signed, _mm256_set1_epi8(32 - 16 * quarter as i8));
                    let index = _mm256_adds_epu8(index, _mm256_set1_epi8(0x70));
                    for power in 0..4 {
                        for plane in 0..2 {
                            let found = shuffle!(table[power][64 * plane + 16 * quarter..], index);
                            bytes[power][plane] = _mm256_or_si256(bytes[power][plane], found);
                        }
                    }
                }
            }
            for [low, high] in &mut bytes {
                (*low, *high) = (_mm256_unpacklo_epi8(*low, *high), _mm256_unpackhi_epi8(*low, *high));
            }
            bytes
        }

        fn add_floats(a: V, b: V) -> V { bits(_mm256_add_ps(floats(a), floats(b))) }
        fn mul_floats(a: V, b: V) -> V { bits(_mm256_mul_ps(floats(a), floats(b))) }
        fn round(a: V) -> V { _mm256_cvtps_epi32(floats(a)) }
        fn to_floats(a: V) -> V { bits(_mm256_cvtepi32_ps(a)) }
        fn interleave(a: V, b: V) -> [V; 2] {
            let (low, high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            [
                _mm256_permute2x128_si256::<0x20>(low, high),
                _mm256_permute2x128_si256::<0x31>(low, high),
            ]
        }
        fn insert(a: V, index: usize, quad: __m128i) -> V {
            if index == 0 { _mm256_castsi128_si256(quad) } else { _mm256_inserti128_si256::<1>(a, quad) }
        }
        fn extract(a: V, index: usize) -> __m128i {
            if index == 0 { _mm256_castsi256_si128(a) } else { _mm256_extracti128_si256::<1>(a) }
        }
        fn transpose(rows: [V; 4]) -> [V; 4] {
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    #[inline(always)]
    fn hold(self, a: V) -> V {
        #[target_feature(enable = "avx2")]
        #[inline]
        fn hold(mut a: V) -> V {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} */", inout(ymm_reg) a, options(nomem, nostack, preserves_flags)) };
            a
        }
        // SAFETY: `self` proves that the processor has that feature.
        unsafe { hold(a) }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
