//! The [overflow proof](crate::overflow) for packed weights, in their own order of steps.

use crate::overflow::budget;
use crate::vector::simd::{MAX_LANES, Simd};

/// Windows of 1, 2, 4 and so on up to [`LONGEST`] steps have bounds of their own.
const WINDOWS: usize = 6;
const LONGEST: usize = 1 << (WINDOWS - 1);

/// How large the sums of some steps can become, in any lane, as multiples of the largest value.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bounds {
    /// For any 2ⁿ consecutive steps.
    windows: [u32; WINDOWS],
    /// For all steps.
    whole: u32,
}

// SAFETY: it is integers without padding, and any bits are valid.
unsafe impl bytemuck::Zeroable for Bounds {}
// SAFETY: likewise.
unsafe impl bytemuck::Pod for Bounds {}

impl Bounds {
    /// Those of no steps.
    pub const EMPTY: Self = Self { windows: [0; WINDOWS], whole: 0 };
    /// Those that allow no step at all.
    pub const ENDLESS: Self = Self { windows: [u32::MAX; WINDOWS], whole: u32::MAX };

    /// Those of `[step][lane]`, `width` lanes wide. Where values are `nonnegative`, only weights of
    /// one sign can add up.
    pub fn of<S: Simd>(simd: S, (steps, width): (&[i32], usize), nonnegative: bool) -> Self {
        let positive = |weight: i32| weight.max(0);
        match nonnegative {
            true => Self::of_sizes(simd, (steps, width), positive).join(Self::of_sizes(
                simd,
                (steps, width),
                |weight| positive(-weight),
            )),
            false => Self::of_sizes(simd, (steps, width), i32::abs),
        }
    }

    /// Those of steps in which each weight counts as its `size`.
    fn of_sizes<S: Simd>(
        simd: S,
        (steps, width): (&[i32], usize),
        size: impl Fn(i32) -> i32,
    ) -> Self {
        simd.enabled(
            #[inline(always)]
            || {
                // The sums up to each of the last steps, modulo 2³². A window is a difference of two.
                let mut earlier = [[0u32; 2 * MAX_LANES]; LONGEST];
                let mut windows = [[0u32; 2 * MAX_LANES]; WINDOWS];
                let [mut sums, mut whole] = [[0u32; 2 * MAX_LANES]; 2];
                for (number, step) in steps.chunks(width).enumerate() {
                    for (lane, size) in pair_sizes(step, &size).into_iter().enumerate() {
                        sums[lane] = sums[lane].wrapping_add(size);
                        whole[lane] = whole[lane].saturating_add(size);
                    }
                    for (power, largest) in windows.iter_mut().enumerate() {
                        let before = &earlier[(number + LONGEST - (1 << power)) % LONGEST];
                        for lane in 0..2 * MAX_LANES {
                            largest[lane] =
                                largest[lane].max(sums[lane].wrapping_sub(before[lane]));
                        }
                    }
                    earlier[number % LONGEST] = sums;
                }
                let largest = |lanes: [u32; 2 * MAX_LANES]| lanes.into_iter().fold(0, u32::max);
                Self { windows: windows.map(largest), whole: largest(whole) }
            },
        )
    }

    /// What holds for both.
    pub fn join(self, other: Self) -> Self {
        let windows = core::array::from_fn(|n| self.windows[n].max(other.windows[n]));
        Self { windows, whole: self.whole.max(other.whole) }
    }

    /// The steps that can be summed between carries for values no larger than `peak`; `None` if all
    /// can. A run is as many windows as fit, the longest first.
    pub fn safe_run(self, shift: u8, peak: u16) -> Option<usize> {
        let mut room = (budget(shift) << 15) / u32::from(peak).max(1);
        (self.whole > room).then(|| {
            let steps = |(power, &window): (usize, &u32)| {
                let count = room / window;
                room %= window;
                (count as usize) << power
            };
            self.windows.iter().enumerate().rev().map(steps).sum()
        })
    }
}

/// The sum of the `size`s of each lane's pair of weights, and then zeros.
#[inline(always)]
pub(super) fn pair_sizes(words: &[i32], size: impl Fn(i32) -> i32) -> [u32; 2 * MAX_LANES] {
    let mut sizes = [0; 2 * MAX_LANES];
    for (sum, &word) in sizes.iter_mut().zip(words) {
        *sum = (size(i32::from(word as i16)) + size(word >> 16)) as u32;
    }
    sizes
}
