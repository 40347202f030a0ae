//! The innermost loops for a Cortex-M with the DSP extension and floating point. Each gives the bits of its namesake
//! in `plain.rs`.
//!
//! One `ldm` fetches a pair for several lanes, and one `ldr`, which may be unaligned, the weights
//! for all four. The loops use every register, so they save r6 and r7, which `asm!` cannot name.
#![allow(unsafe_code)]

use core::arch::asm;

use super::block::Channel;
use super::floats::Input;
use super::{LANES, Quad, WeightPair};
use crate::arithmetic::{LIMIT, TANH};
use crate::format::Entry;
use crate::overflow::Run;

/// The most pairs that [`short_sums`] takes.
pub(super) const SHORT: usize = 8;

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

/// Three pairs into the sums in r4 to r11, through the three registers that are left for values.
macro_rules! three_pairs {
    () => {
        "ldm r0!, {{r2, r3, r12}}
        ldr lr, [r1], #4
        smlald r4, r5, r2, lr
        smlald r6, r7, r3, lr
        smlald r8, r9, r12, lr
        ldm r0!, {{r2, r3, r12}}
        smlald r10, r11, r2, lr
        ldr lr, [r1], #4
        smlald r4, r5, r3, lr
        smlald r6, r7, r12, lr
        ldm r0!, {{r2, r3, r12}}
        smlald r8, r9, r2, lr
        smlald r10, r11, r3, lr
        ldr lr, [r1], #4
        smlald r4, r5, r12, lr
        ldm r0!, {{r2, r3, r12}}
        smlald r6, r7, r2, lr
        smlald r8, r9, r3, lr
        smlald r10, r11, r12, lr"
    };
}

/// `smlald` sums in 64 bits at the price of `smlad`, so the safe run does not matter.
#[inline(never)]
pub(super) fn accumulate(sums: &mut [i64; LANES], quads: &[Quad], weights: &[WeightPair], _: Run) {
    let pairs = quads.len().min(weights.len());
    // SAFETY: it reads `pairs` items of each slice, and writes only `sums`. r6, r7 and the stack
    // pointer are restored.
    unsafe {
        all_registers!(
            [quads.as_ptr(), weights.as_ptr(), pairs, sums.as_mut_ptr(), quads.as_ptr().add(pairs)],
            "push {{r3, r4, r6, r7}}",
            "ldm r3, {{r4-r11}}",
            // r2 counts the bytes of quads that are left.
            "lsls r2, r2, #4",
            "cmp r2, #12 * 16",
            "blo 3f",
            "sub r2, r2, #12 * 16",
            "add r2, r0",
            "str r2, [sp, #-8]!",
            "2:",
            ".rept 4",
            three_pairs!(),
            ".endr",
            "ldr r2, [sp]",
            "cmp r0, r2",
            "bls 2b",
            "add sp, #8",
            "b 4f",
            "3:",
            "cmp r2, #3 * 16",
            "blo 5f",
            "6:",
            three_pairs!(),
            "4:",
            "ldr r2, [sp, #4]",
            "subs r2, r2, r0",
            "cmp r2, #3 * 16",
            "bhs 6b",
            "5:",
            "cbz r2, 8f",
            "7:",
            "ldr lr, [r1], #4",
            "ldm r0!, {{r3, r12}}",
            "smlald r4, r5, r3, lr",
            "smlald r6, r7, r12, lr",
            "ldm r0!, {{r3, r12}}",
            "smlald r8, r9, r3, lr",
            "smlald r10, r11, r12, lr",
            "subs r2, #16",
            "bne 7b",
            "8:",
            "ldr r3, [sp]",
            "stm r3, {{r4-r11}}",
            "pop {{r3, r4, r6, r7}}",
        );
    }
}

#[inline(always)]
pub(super) fn short_sums(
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
    fn reach(&mut self, groups: usize) -> Option<(*mut i16, usize)> {
        let fits =
            groups > 0 && self.index / 2 < self.pairs && groups * self.pairs <= self.quads.len();
        let pair = self.quads.as_mut_ptr().wrapping_add(self.index / 2).cast::<i16>();
        fits.then_some((pair.wrapping_add(self.index % 2), self.pairs * size_of::<Quad>()))
    }
}

#[inline(never)]
pub(super) fn tanh(sums: &[[i32; LANES]], shift: u8, mut channel: Channel) {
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

/// Takes the whole groups of a plain entry, unless any value in them is out of range.
#[inline(never)]
pub(super) fn enter_pair(entry: &Entry, input: Input, mut channel: Channel) -> usize {
    let (groups, index) = (input.pixels / LANES, channel.index);
    let Some((values, step)) = channel.reach(groups) else { return 0 };
    let last = (groups * LANES - 1) * input.pixel_step + index + 1;
    let plain = !entry.mix && !entry.exponent && input.channel_step == 1;
    if !plain || index % 2 != 0 || index + 1 >= entry.scale.len() || last >= input.values.len() {
        return 0;
    }
    /// A product with this overflows unless the other factor rounds to a value in range.
    const TRIPWIRE: f32 = f32::MAX / LIMIT as f32;
    /// The sticky flags for an overflow, and for converting what is not finite.
    const FLAGS: usize = 0b101;
    let (scale, offset) = (entry.scale, entry.offset);
    let constants =
        [scale.at(index), scale.at(index + 1), offset.at(index), offset.at(index + 1), TRIPWIRE];
    let flags: usize;
    // SAFETY: it reads floats up to `last`, and writes whole pairs in the groups that `reach` has
    // checked. Of the floating-point status it changes only flags.
    unsafe {
        asm!(
            "vldm r12, {{s2-s6}}",
            "vmrs r12, fpscr",
            "bic r12, #{flags}",
            "vmsr fpscr, r12",
            "2:",
            ".irp pair, r8, r9, r10, r11",
            "vldm r0, {{s0, s1}}",
            "add r0, r1",
            "vmul.f32 s0, s0, s2",
            "vmul.f32 s1, s1, s3",
            "vadd.f32 s0, s0, s4",
            "vadd.f32 s1, s1, s5",
            "vmul.f32 s7, s0, s6",
            "vmul.f32 s7, s1, s6",
            "vcvtr.s32.f32 s0, s0",
            "vcvtr.s32.f32 s1, s1",
            "vmov \\pair, r12, s0, s1",
            "pkhbt \\pair, \\pair, r12, lsl #16",
            ".endr",
            "stm r2, {{r8-r11}}",
            "add r2, r3",
            "subs r4, #1",
            "bne 2b",
            "vmrs r12, fpscr",
            flags = const FLAGS,
            inout("r0") input.values.as_ptr().add(index) => _,
            in("r1") input.pixel_step * size_of::<f32>(),
            inout("r2") values => _, in("r3") step, inout("r4") groups => _,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            inout("r12") constants.as_ptr().expose_provenance() => flags,
            out("s0") _, out("s1") _, out("s2") _, out("s3") _,
            out("s4") _, out("s5") _, out("s6") _, out("s7") _,
        );
    }
    if flags & FLAGS == 0 { groups * LANES } else { 0 }
}
