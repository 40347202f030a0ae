//! Small dense layers and tanh, on a block of pixels.

use core::arch::asm;

use crate::arithmetic::TANH;
use crate::portable::block::Channel;
use crate::portable::{LANES, Quad, WeightPair};

/// The most pairs that [`short_sums`] takes.
pub(in crate::portable) const SHORT: usize = crate::portable::DSP_SHORT;

/// `asm!` with every general register but r6 and r7 clobbered, and these in r0, r1 and so on.
macro_rules! all_registers {
    ([$r0:expr, $r1:expr, $r2:expr, $r3:expr, $r4:expr], $($code:tt)*) => {
        asm!(
            $($code)*
            inout("r0") $r0 => _, inout("r1") $r1 => _, inout("r2") $r2 => _,
            inout("r3") $r3 => _, inout("r4") $r4 => _,
            out("r5") _, out("r8") _, out("r9") _, out("r10") _, out("r11") _, out("r12") _,
            out("lr") _,
        )
    };
}

#[inline(always)]
pub(in crate::portable) fn short_sums(
    sums: &mut [[i32; LANES]],
    quads: &[Quad],
    weights: &[WeightPair],
    start: i32,
) {
    type Unrolled = unsafe fn(*mut [i32; LANES], *const Quad, *const WeightPair, i32, usize);
    const UNROLLED: [Unrolled; SHORT] = [
        unrolled::<1>,
        unrolled::<2>,
        unrolled::<3>,
        unrolled::<4>,
        unrolled::<5>,
        unrolled::<6>,
        unrolled::<7>,
        unrolled::<8>,
    ];
    if let Some(unrolled) = UNROLLED.get(weights.len().wrapping_sub(1))
        && !sums.is_empty()
        && quads.len() >= sums.len() * weights.len()
    {
        // SAFETY: the lengths have just been checked.
        unsafe { unrolled(sums.as_mut_ptr(), quads.as_ptr(), weights.as_ptr(), start, sums.len()) }
    }
}

/// # Safety
/// There are `groups` sums, at least one, `groups · PAIRS` quads and `PAIRS` weights.
unsafe fn unrolled<const PAIRS: usize>(
    sums: *mut [i32; LANES],
    quads: *const Quad,
    weights: *const WeightPair,
    start: i32,
    groups: usize,
) {
    // SAFETY: it stays within those lengths, and restores r6, r7 and the stack pointer.
    unsafe {
        all_registers!(
            [sums, quads, weights, start, groups],
            "push {{r6, r7}}",
            "2:",
            "ldm r1!, {{r5-r8}}",
            "ldr lr, [r2]",
            "smlad r5, r5, lr, r3",
            "smlad r6, r6, lr, r3",
            "smlad r7, r7, lr, r3",
            "smlad r8, r8, lr, r3",
            ".irp pair, 1, 2, 3, 4, 5, 6, 7",
            ".if \\pair < {pairs}",
            "ldm r1!, {{r9-r12}}",
            "ldr lr, [r2, #4 * \\pair]",
            "smlad r5, r9, lr, r5",
            "smlad r6, r10, lr, r6",
            "smlad r7, r11, lr, r7",
            "smlad r8, r12, lr, r8",
            ".endif",
            ".endr",
            "stm r0!, {{r5-r8}}",
            "subs r4, #1",
            "bne 2b",
            "pop {{r6, r7}}",
            pairs = const PAIRS,
        );
    }
}

/// `[7 − segment][power]`, so placed that clearing bits of one address selects a segment.
#[repr(align(256))]
struct Segments([[i32; 8]; 8]);

static SEGMENTS: Segments = {
    let (mut table, mut index) = ([[0; 8]; 8], 0);
    while index < 5 * 8 {
        table[7 - index % 8][index / 8] = TANH[index / 8][index % 8] as i32;
        index += 1;
    }
    Segments(table)
};

impl Channel<'_> {
    /// The channel's first value and the bytes between groups, if it has this many, and any.
    #[inline(always)]
    pub(super) fn reach(&mut self, groups: usize) -> Option<(*mut i16, usize)> {
        let fits =
            groups > 0 && self.index / 2 < self.pairs && groups * self.pairs <= self.quads.len();
        let pair = self.quads.as_mut_ptr().wrapping_add(self.index / 2).cast::<i16>();
        fits.then_some((pair.wrapping_add(self.index % 2), self.pairs * size_of::<Quad>()))
    }
}

#[inline(never)]
pub(in crate::portable) fn tanh(sums: &[[i32; LANES]], shift: u8, mut channel: Channel) {
    let Some((values, step)) = channel.reach(sums.len()) else { return };
    // A shift reads only its register's low byte, so the rest counts the groups.
    let count_and_shift = (sums.len() - 1) << 8 | usize::from(shift);
    let first_segment = SEGMENTS.0.as_ptr().wrapping_add(7);
    // SAFETY: it reads `sums` and the table, writes as many groups of the channel, which `reach`
    // has checked, and restores r6, r7 and the stack pointer.
    unsafe {
        all_registers!(
            [sums.as_ptr(), values, step, count_and_shift, first_segment],
            "push {{r6, r7}}",
            "movs r5, #1",
            "mov lr, #0x8000",
            "2:",
            ".irp lane, 0, 1, 2, 3",
            "ldr r6, [r0], #4",
            "asrs r6, r3",
            "orr r7, r5, r6, asr #31", // the sign, as 1 or -1
            "muls r6, r7, r6",
            "usat r6, #15, r6",
            "bic r8, r4, r6, lsr #7",
            "eor r6, lr, r6, lsl #4", // the offset in the segment, in the low half
            "ldm r8, {{r8-r12}}",
            "smlawb r12, r12, r6, r11",
            "smlawb r12, r12, r6, r10",
            "smlawb r12, r12, r6, r9",
            "smlawb r12, r12, r6, r8",
            "mul r7, r12, r7",
            "strh r7, [r1, #4 * \\lane]",
            ".endr",
            "add r1, r2",
            "subs r3, #0x100",
            "bpl 2b",
            "pop {{r6, r7}}",
        );
    }
}
