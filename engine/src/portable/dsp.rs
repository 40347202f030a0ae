//! The innermost loops for a Cortex-M with the DSP extension and floating point. Each gives the
//! bits of its namesake in `plain.rs`.
//!
//! One `ldm` fetches a pair for several lanes, and one `ldr`, which may be unaligned, the weights
//! for all four. The loops use every register, so they save r6 and r7, which `asm!` cannot name.
#![allow(unsafe_code)]

use core::arch::asm;

use super::block::Channel;
use super::floats::{Input, Output};
use super::{LANES, Pair, Quad, WeightPair};
use crate::arithmetic::{LIMIT, TANH};
use crate::format::{Activation, Entry, Exit};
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

#[inline(always)]
pub(super) fn interleave(quads: &mut [Quad], pairs: &[Pair], step: usize) {
    if quads.is_empty() || step.saturating_mul(LANES - 1).saturating_add(quads.len()) > pairs.len()
    {
        return;
    }
    // SAFETY: it writes `quads`, and reads as many pairs for each lane, which has been checked.
    unsafe {
        asm!(
            "2:",
            "ldr r9, [{from}, {step}, lsl #2]",
            "ldr r10, [{from}, {step}, lsl #3]",
            "ldr r11, [{from}, {three_steps}, lsl #2]",
            "ldr r8, [{from}], #4",
            "stm {to}!, {{r8-r11}}",
            "subs {count}, #1",
            "bne 2b",
            from = inout(reg) pairs.as_ptr() => _, to = inout(reg) quads.as_mut_ptr() => _,
            count = inout(reg) quads.len() => _, step = in(reg) step, three_steps = in(reg) 3 * step,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            options(nostack),
        );
    }
}

/// `smlald` sums in 64 bits at the price of `smlad`, so the safe run does not matter.
///
/// The sums fill r4 to r11, which leaves three registers for values, so a step takes three pairs.
/// Spare pairs go first. The unrolled loop is then entered as far in as makes its steps come out even.
#[inline(never)]
pub(super) fn accumulate(sums: &mut [i64; LANES], quads: &[Quad], weights: &[WeightPair], _: Run) {
    const STEPS: usize = 16;
    const STEP_BYTES: usize = 19 * 4;
    let pairs = quads.len().min(weights.len());
    let skip = (STEPS - pairs / 3 % STEPS) * STEP_BYTES;
    // SAFETY: it reads `pairs` items of each slice, and writes only `sums`. The jump lands between
    // steps, whose instructions all have four bytes. r6, r7 and the stack pointer are restored.
    unsafe {
        asm!(
            "push {{r3-r7}}",
            "ldm r3, {{r4-r11}}",
            "cbz r2, 3f",
            "2:",
            "ldr lr, [r1], #4",
            "ldm r0!, {{r3, r12}}",
            "smlald r4, r5, r3, lr",
            "smlald r6, r7, r12, lr",
            "ldm r0!, {{r3, r12}}",
            "smlald r8, r9, r3, lr",
            "smlald r10, r11, r12, lr",
            "subs r2, #1",
            "bne 2b",
            "3:",
            "ldr r2, [sp, #8]",
            "add pc, r2", // counts from the instruction after the next
            "nop",
            "4:",
            ".rept {steps}",
            "ldm r0!, {{r2, r3, r12}}",
            "ldr lr, [r1], #4",
            "smlald r4, r5, r2, lr",
            "smlald r6, r7, r3, lr",
            "smlald r8, r9, r12, lr",
            "ldm r0!, {{r2, r3, r12}}",
            "smlald r10, r11, r2, lr",
            "ldr lr, [r1], #4",
            "smlald r4, r5, r3, lr",
            "smlald r6, r7, r12, lr",
            "ldm r0!, {{r2, r3, r12}}",
            "smlald r8, r9, r2, lr",
            "smlald r10, r11, r3, lr",
            "ldr lr, [r1], #4",
            "smlald r4, r5, r12, lr",
            "ldm r0!, {{r2, r3, r12}}",
            "smlald r6, r7, r2, lr",
            "smlald r8, r9, r3, lr",
            "smlald r10, r11, r12, lr",
            ".endr",
            "ldrd r3, r2, [sp]",
            "cmp r0, r2",
            "blo 4b",
            "stm r3, {{r4-r11}}",
            "pop {{r3-r7}}",
            steps = const STEPS,
            inout("r0") quads.as_ptr() => _, inout("r1") weights.as_ptr() => _,
            inout("r2") pairs % 3 => _, in("r3") sums.as_mut_ptr(),
            in("r4") quads.as_ptr().add(pairs), in("r5") skip,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _, out("r12") _, out("lr") _,
        );
    }
}

/// Takes all but tanh, unless a lane has no slot or is out of range.
#[inline(always)]
pub(super) fn activate(
    activation: Activation,
    sums: &[i64; LANES],
    shift: u8,
    slots: &mut [i16],
    step: usize,
) -> bool {
    let slope: i32 = match activation {
        Activation::Linear => 1 << 15,
        Activation::LeakyRelu(slope) => slope.into(),
        Activation::Tanh
        | Activation::Prelu(_)
        | Activation::Clip { .. }
        | Activation::Table(_) => return false,
    };
    if step.saturating_mul(LANES - 1) >= slots.len() {
        return false;
    }
    let last: u32;
    // SAFETY: it reads `sums`, and writes the four slots that have been checked.
    unsafe {
        asm!(
            ".irp lane, 0, 1, 2, 3",
            "ldrd {value}, {other}, [{sums}, #8 * \\lane]",
            "lsr {value}, {shift}",
            "mla {value}, {other}, {carry}, {value}",
            "add {other}, {value}, {limit}",
            "cmp {other}, {limit}, lsl #1",
            "bhi 2f",
            "mla {other}, {value}, {slope}, {half}",
            "cmp {value}, {other}, asr #15",
            "it lt",
            "asrlt {value}, {other}, #15",
            "strh {value}, [{slot}]",
            "add {slot}, {slot}, {step}, lsl #1",
            ".endr",
            "movs {other}, #0",
            "2:",
            value = out(reg) _, other = out(reg) last, slot = inout(reg) slots.as_mut_ptr() => _,
            sums = in(reg) sums, step = in(reg) step, shift = in(reg) u32::from(shift),
            // Multiplying by it moves the high word into place.
            carry = in(reg) (1u64 << 32 >> (shift % 32)) as u32,
            limit = in(reg) LIMIT, slope = in(reg) slope, half = in(reg) 1 << 14,
            options(nostack),
        );
    }
    last == 0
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
pub(super) fn enter(entry: &Entry, input: Input, quads: &mut [Quad]) -> usize {
    let (channels, pairs) = (entry.scale.len(), entry.scale.len() / 2);
    let plain = !entry.mix && !entry.exponent && input.channel_step == 1 && channels % 2 == 0;
    let enter = |pair| enter_pair(entry, input, Channel { quads, pairs, index: 2 * pair });
    if plain && (0..pairs).all(enter) { input.pixels / LANES } else { 0 }
}

/// The next pixel's two floats, onto their offsets and into a pair. `vmla` rounds its product.
macro_rules! lane {
    ($pair:literal, $first:literal, $second:literal) => {
        concat!(
            "vldm r0, {{s0, s1}}\n add r0, r1\n",
            concat!("vmla.f32 ", $first, ", s0, s2\n vmla.f32 ", $second, ", s1, s3\n"),
            concat!("vmul.f32 s0, ", $first, ", s4\n vmul.f32 s0, ", $second, ", s4\n"),
            concat!("vcvtr.s32.f32 s0, ", $first, "\n vcvtr.s32.f32 s1, ", $second, "\n"),
            concat!("vmov ", $pair, ", r12, s0, s1\n"),
            concat!("pkhbt ", $pair, ", ", $pair, ", r12, lsl #16"),
        )
    };
}

/// Fills an even `channel` and the next, and says whether that succeeded.
#[inline(always)]
fn enter_pair(entry: &Entry, input: Input, mut channel: Channel) -> bool {
    let (groups, index) = (input.pixels / LANES, channel.index);
    let Some((values, step)) = channel.reach(groups) else { return false };
    let last = (groups * LANES - 1) * input.pixel_step + index + 1;
    if index % 2 != 0 || last >= input.values.len() {
        return false;
    }
    /// A product with this overflows unless the other factor rounds to a value in range.
    const TRIPWIRE: f32 = f32::MAX / LIMIT as f32;
    /// The sticky flags for an overflow, and for converting what is not finite.
    const FLAGS: usize = 0b101;
    let [scales, offsets] =
        [entry.scale, entry.offset].map(|all| [all.at(index), all.at(index + 1)]);
    let constants = [offsets, offsets, offsets, offsets, scales, [TRIPWIRE; 2]];
    let flags: usize;
    // SAFETY: it reads `constants` and floats up to `last`, and writes whole pairs in the groups that
    // `reach` has checked. Of the floating-point status it changes only flags.
    unsafe {
        asm!(
            "add r12, r5, #32",
            "vldm r12, {{s2-s4}}",
            "vmrs r12, fpscr",
            "bic r12, #{flags}",
            "vmsr fpscr, r12",
            "2:",
            "vldm r5, {{s8-s15}}",
            lane!("r8", "s8", "s9"),
            lane!("r9", "s10", "s11"),
            lane!("r10", "s12", "s13"),
            lane!("r11", "s14", "s15"),
            "stm r2, {{r8-r11}}",
            "add r2, r3",
            "subs r4, #1",
            "bne 2b",
            "vmrs r12, fpscr",
            flags = const FLAGS,
            inout("r0") input.values.as_ptr().add(index) => _,
            in("r1") input.pixel_step * size_of::<f32>(),
            inout("r2") values => _, in("r3") step, inout("r4") groups => _,
            in("r5") constants.as_ptr(), out("r12") flags,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            out("d0") _, out("d1") _, out("d2") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
        );
    }
    flags & FLAGS == 0
}

/// Takes the whole groups, if no value can overflow.
#[inline(always)]
pub(super) fn leave(exit: &Exit, channel: &mut Channel, output: &mut Output) -> usize {
    let (groups, index) = (output.pixels / LANES, channel.index);
    let Some((values, step)) = channel.reach(groups) else { return 0 };
    let (scale, offset) = (exit.scale.at(index), exit.offset.at(index));
    let first = index * output.channel_step;
    let last = first + (groups * LANES - 1) * output.pixel_step;
    if !(32768.0 * scale.abs() + offset.abs()).is_finite() || last >= output.values.len() {
        return 0;
    }
    // SAFETY: it reads the groups that `reach` has checked, and writes floats up to `last`.
    unsafe {
        asm!(
            "vmov s2, s3, {scale}, {offset}",
            "2:",
            ".irp lane, 0, 1, 2, 3",
            "ldrsh {scale}, [{from}, #4 * \\lane]",
            "vmov s0, {scale}",
            "vcvt.f32.s32 s0, s0",
            "vmul.f32 s0, s0, s2",
            "vadd.f32 s0, s0, s3",
            "vstr s0, [{to}]",
            "add {to}, {to}, {pixel_step}, lsl #2",
            ".endr",
            "add {from}, {step}",
            "subs {groups}, #1",
            "bne 2b",
            scale = inout(reg) scale.to_bits() => _, offset = in(reg) offset.to_bits(),
            from = inout(reg) values => _, step = in(reg) step, groups = inout(reg) groups => _,
            to = inout(reg) output.values.as_mut_ptr().add(first) => _,
            pixel_step = in(reg) output.pixel_step, out("d0") _, out("d1") _,
            options(nostack),
        );
    }
    groups
}
