//! AVX-512 with VNNI: sixteen lanes, with one instruction for each pair of products.

use core::arch::asm;
use core::arch::x86_64::*;
use core::arch::x86_64::{_mm512_castps_si512 as bits, _mm512_castsi512_ps as floats};

use super::simd::{Coefficients, Simd, instructions};

type V = __m512i;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        cpufeatures::new!(features, "avx512f", "avx512bw", "avx512vl", "avx512vnni");
        features::get().then_some(Self(()))
    }
}

impl Simd for Avx512 {
    type V = V;
    type Quad = __m128i;
    type Sum = V;
    const LANES: usize = 16;
    const TILE: usize = 8;
    const STORE_COST: usize = 3;

    #[inline(always)]
    fn enabled<T>(self, job: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        #[inline(never)]
        fn call<T>(job: impl FnOnce() -> T) -> T {
            job()
        }
        // SAFETY: `self` proves that the processor has those features.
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
        fn dot(sum: V, a: V, b: V) -> V { _mm512_dpwssd_epi32(sum, a, b) }
        fn splat(lane: i32) -> V { _mm512_set1_epi32(lane) }
        fn and(a: V, b: V) -> V { _mm512_and_si512(a, b) }
        fn overlaps(a: V, b: V) -> bool { _mm512_test_epi32_mask(a, b) != 0 }
        fn add(a: V, b: V) -> V { _mm512_add_epi32(a, b) }
        fn sub(a: V, b: V) -> V { _mm512_sub_epi32(a, b) }
        fn max(a: V, b: V) -> V { _mm512_max_epi32(a, b) }
        fn shift_right(a: V, counts: V) -> V { _mm512_srav_epi32(a, counts) }
        fn shift_left(a: V, counts: V) -> V { _mm512_sllv_epi32(a, counts) }

        fn narrow(a: V, b: V) -> V { _mm512_packs_epi32(a, b) }
        fn in_order(narrowed: V) -> V {
            _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), narrowed)
        }
        fn pair(first: V, second: V) -> [V; 2] {
            [_mm512_unpacklo_epi16(first, second), _mm512_unpackhi_epi16(first, second)]
        }

        fn add_halves(a: V, b: V) -> V { _mm512_add_epi16(a, b) }
        fn add_saturating_halves(a: V, b: V) -> V { _mm512_adds_epi16(a, b) }
        fn sub_saturating_halves(a: V, b: V) -> V { _mm512_subs_epi16(a, b) }
        fn abs_halves(a: V) -> V { _mm512_abs_epi16(a) }
        fn max_halves(a: V, b: V) -> V { _mm512_max_epi16(a, b) }
        fn min_halves(a: V, b: V) -> V { _mm512_min_epi16(a, b) }
        fn max_unsigned_halves(a: V, b: V) -> V { _mm512_max_epu16(a, b) }
        fn min_unsigned_halves(a: V, b: V) -> V { _mm512_min_epu16(a, b) }
        fn mul_round_halves(a: V, b: V) -> V { _mm512_mulhrs_epi16(a, b) }
        fn mul_high_halves(a: V, b: V) -> V { _mm512_mulhi_epi16(a, b) }
        fn mul_low_halves(a: V, b: V) -> V { _mm512_mullo_epi16(a, b) }
        fn sign_halves(a: V, sign: V) -> V {
            _mm512_mask_sub_epi16(a, _mm512_movepi16_mask(sign), _mm512_setzero_si512(), a)
        }
        fn split_halves(a: V) -> [V; 2] { [_mm512_srli_epi16::<12>(a), _mm512_slli_epi16::<4>(a)] }
        fn look_up(table: &[i16; 8], index: V) -> V {
            _mm512_permutexvar_epi16(index, _mm512_broadcast_i32x4(bytemuck::cast(*table)))
        }
        fn segments(table: &[Coefficients; 4], values: [V; 2]) -> [[V; 2]; 4] {
            let mut found = [values; 4];
            for power in 0..4 {
                let [below, above]: [V; 2] = bytemuck::cast(table[power]);
                for n in 0..2 {
                    // As unsigned numbers, the negative values come last.
                    let index = _mm512_srli_epi16::<10>(values[n]);
                    found[power][n] = _mm512_permutex2var_epi16(above, index, below);
                }
            }
            found
        }

        fn add_floats(a: V, b: V) -> V { bits(_mm512_add_ps(floats(a), floats(b))) }
        fn mul_floats(a: V, b: V) -> V { bits(_mm512_mul_ps(floats(a), floats(b))) }
        fn round(a: V) -> V { _mm512_cvtps_epi32(floats(a)) }
        fn to_floats(a: V) -> V { bits(_mm512_cvtepi32_ps(a)) }
        fn interleave(a: V, b: V) -> [V; 2] {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_epi32(a, low, b), _mm512_permutex2var_epi32(a, high, b)]
        }
        fn insert(a: V, index: usize, quad: __m128i) -> V {
            match index {
                0 => _mm512_castsi128_si512(quad),
                1 => _mm512_inserti32x4::<1>(a, quad),
                2 => _mm512_inserti32x4::<2>(a, quad),
                _ => _mm512_inserti32x4::<3>(a, quad),
            }
        }
        fn extract(a: V, index: usize) -> __m128i {
            match index {
                0 => _mm512_castsi512_si128(a),
                1 => _mm512_extracti32x4_epi32::<1>(a),
                2 => _mm512_extracti32x4_epi32::<2>(a),
                _ => _mm512_extracti32x4_epi32::<3>(a),
            }
        }
        fn transpose(rows: [V; 4]) -> [V; 4] {
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            [
                _mm512_unpacklo_epi64(ab_low, cd_low),
                _mm512_unpackhi_epi64(ab_low, cd_low),
                _mm512_unpacklo_epi64(ab_high, cd_high),
                _mm512_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    #[inline(always)]
    fn arrange(stored: &Coefficients) -> Coefficients {
        *stored
    }

    #[inline(always)]
    unsafe fn store_halves(self, a: V, count: usize, to: *mut i16) {
        // SAFETY: `self` proves AVX-512, and the caller that the halves in the mask are writable.
        unsafe { _mm512_mask_storeu_epi16(to, ((1u64 << count) - 1) as u32, a) }
    }

    #[inline(always)]
    fn hold(self, a: V) -> V {
        #[target_feature(enable = "avx512f")]
        #[inline]
        fn hold(mut a: V) -> V {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} */", inout(zmm_reg) a, options(nomem, nostack, preserves_flags)) };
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
