//! Gathering the windows of a convolution, and weighing them.

use core::arch::asm;
use core::mem::offset_of;

use crate::arithmetic::{LIMIT, half};
use crate::format::Activation;
use crate::overflow::Run;
use crate::portable::conv::Filters;
use crate::portable::{LANES, Pair, Quad, WeightPair};

#[inline(always)]
pub(in crate::portable) fn interleave(quads: &mut [Quad], pairs: &[Pair], step: usize) {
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
pub(in crate::portable) fn accumulate(
    sums: &mut [i64; LANES],
    quads: &[Quad],
    weights: &[WeightPair],
    _: Run,
) {
    const STEPS: usize = 6;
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

pub(in crate::portable) const WEIGHS: bool = true;

pub(in crate::portable) fn fuses(activation: Activation) -> bool {
    matches!(activation, Activation::Linear | Activation::LeakyRelu(_))
}

/// What [`weigh_pairs`] reads, in the order in which it loads it. Distances are in bytes.
#[repr(C)]
struct Tile {
    quads: *const Quad,
    /// From the first filter of a pair to the second, and likewise for their biases.
    to_second: usize,
    biases: *const [u8; 4],
    to_second_bias: usize,
    exponent: u32,
    half: i32,
    /// How far into the unrolled loop to start, so that its steps come out even.
    skip: usize,

    shift: u32,
    /// From past the last weight that a filter uses to the first that the next one uses.
    to_next: usize,

    slots: *mut i16,
    pairs_of_filters: usize,
    lane_step: usize,
    /// A leaky ReLU's slope, [`LINEAR`] or [`SATURATE`].
    slope: i32,
    /// Adding `x² + y²` to this overflows if `x` or `y` is out of range.
    tripwire: i32,
}

const LINEAR: i32 = -1;
const SATURATE: i32 = -2;
/// The pairs in one turn of the unrolled loop, and the bytes of code for each.
const STEPS: usize = 12;
const STEP_BYTES: usize = 14 * 4;

/// Sums in 32 bits, which leaves registers for two filters on four lanes. That is exact unless a sum
/// overflows, which sets the sticky Q flag, as does a result out of range. The caller then takes its
/// slower way.
#[inline(always)]
pub(in crate::portable) fn weigh(
    filters: &Filters,
    activation: Option<Activation>,
    quads: &[Quad],
    slots: &mut [i16],
) -> bool {
    let (count, length, pairs) = (filters.biases.len(), filters.length, quads.len());
    let last_slot = (LANES - 1) * filters.lane_step + count.next_multiple_of(2);
    if count == 0
        || pairs == 0
        || (count - 1) * length + pairs > filters.weights.len()
        || last_slot > slots.len()
    {
        return false;
    }
    let mut tile = Tile {
        quads: quads.as_ptr(),
        to_second: length * size_of::<WeightPair>(),
        biases: filters.biases.as_ptr(),
        to_second_bias: size_of::<i32>(),
        exponent: filters.exponent,
        half: half(filters.shift),
        skip: (STEPS - 1 - (pairs - 1) % STEPS) * STEP_BYTES,
        shift: filters.shift.into(),
        to_next: length.wrapping_sub(pairs).wrapping_mul(size_of::<WeightPair>()),
        slots: slots.as_mut_ptr(),
        pairs_of_filters: count / 2,
        lane_step: filters.lane_step * size_of::<i16>(),
        slope: match activation {
            None => SATURATE,
            Some(Activation::LeakyRelu(slope)) => slope.into(),
            Some(_) => LINEAR,
        },
        tripwire: i32::MAX - LIMIT * LIMIT,
    };
    let (weights, end) = (filters.weights.as_ptr(), quads.as_ptr_range().end);
    // SAFETY: the weights, biases and slots of `count` filters have been checked. An odd last filter
    // is paired with itself, and its second result goes to the extra channel.
    unsafe {
        if count > 1 && !weigh_pairs(&mut tile, weights, end) {
            return false;
        }
        count % 2 == 0 || {
            (tile.to_second, tile.to_second_bias, tile.pairs_of_filters) = (0, 0, 1);
            weigh_pairs(&mut tile, weights.add((count - 1) * length), end)
        }
    }
}

/// Says whether nothing overflowed. It leaves the tile's biases and slots at those of the next filter.
///
/// # Safety
/// The tile has at least one pair of filters, whose first `weights`, biases and slots exist, and at
/// least one quad before `end`.
#[inline(never)]
unsafe fn weigh_pairs(tile: &mut Tile, weights: *const WeightPair, end: *const Quad) -> bool {
    const Q: u32 = 1 << 27;
    let flags: u32;
    // SAFETY: it stays within what the caller promises. The jump lands between steps, whose
    // instructions all have four bytes. r6, r7 and the stack pointer are restored.
    unsafe {
        asm!(
            "push {{r0, r2, r6, r7}}",
            "movs r3, #0",
            "msr apsr_nzcvq, r3",
            // The sums of the first filter are r4 to r7, and those of the second r8 to r11.
            "2:",
            "ldr r3, [sp]",
            "ldm r3, {{r0, r2, r5, r6, r7, r9, r12}}",
            "add r2, r1",
            "ldr r8, [r5, r6]",
            "ldr r4, [r5], #8",
            "str r5, [r3, #{biases}]",
            "asrs r4, r7",
            "asr r8, r7",
            "qadd r4, r4, r9",
            "qadd r8, r8, r9",
            ".irp sum, r5, r6, r7", "mov \\sum, r4", ".endr",
            ".irp sum, r9, r10, r11", "mov \\sum, r8", ".endr",
            "add pc, r12", // counts from the instruction after the next
            "nop",
            "3:",
            ".rept {steps}",
            "ldr r12, [r1], #4",
            "ldr lr, [r2], #4",
            "ldr r3, [r0], #4", "smlad r4, r3, r12, r4", "smlad r8, r3, lr, r8",
            "ldr r3, [r0], #4", "smlad r5, r3, r12, r5", "smlad r9, r3, lr, r9",
            "ldr r3, [r0], #4", "smlad r6, r3, r12, r6", "smlad r10, r3, lr, r10",
            "ldr r3, [r0], #4", "smlad r7, r3, r12, r7", "smlad r11, r3, lr, r11",
            ".endr",
            "ldr r3, [sp, #4]",
            "cmp r0, r3",
            "blo 3b",
            "mrs r0, apsr",
            "lsls r0, #4",
            "bmi 7f",
            // Each lane's two results become a pair, in r4 to r7.
            "ldr r3, [sp]",
            "ldrd r0, r1, [r3, #{shift}]",
            "add r1, r2",
            ".irp sum, r4, r5, r6, r7, r8, r9, r10, r11",
            "asrs \\sum, r0",
            "ssat \\sum, #16, \\sum",
            ".endr",
            "pkhbt r4, r4, r8, lsl #16",
            "pkhbt r5, r5, r9, lsl #16",
            "pkhbt r6, r6, r10, lsl #16",
            "pkhbt r7, r7, r11, lsl #16",
            "adds r3, #{slots}",
            "ldm r3, {{r0, r2, r8, r9, r10}}",
            ".irp pair, r4, r5, r6, r7", "smlad r12, \\pair, \\pair, r10", ".endr",
            "cmp r9, #0",
            "blt 5f",
            "bgt 4f",
            // `sadd16` tells `sel` the sign of each half.
            ".irp pair, r4, r5, r6, r7", "sadd16 r12, \\pair, r9", "sel \\pair, \\pair, r9", ".endr",
            "b 6f",
            "4:",
            "mov r10, #0x4000",
            ".irp pair, r4, r5, r6, r7",
            "smlabb r11, \\pair, r9, r10",
            "smlatb r12, \\pair, r9, r10",
            "add r12, r12",
            "pkhtb r11, r12, r11, asr #15",
            "sadd16 r12, \\pair, \\pair",
            "sel \\pair, \\pair, r11",
            ".endr",
            "b 6f",
            "5:",
            "adds r9, #-{saturate}",
            "it eq",
            "msreq apsr_nzcvq, r9",
            "6:",
            "str r4, [r0]",
            "str r5, [r0, r8]",
            "str r6, [r0, r8, lsl #1]",
            "add r4, r0, r8",
            "str r7, [r4, r8, lsl #1]",
            "adds r0, #4",
            "subs r2, #1",
            "stm r3!, {{r0, r2}}",
            "bne 2b",
            "7:",
            "pop {{r0, r2, r6, r7}}",
            "mrs r0, apsr",
            steps = const STEPS, saturate = const SATURATE,
            biases = const offset_of!(Tile, biases), shift = const offset_of!(Tile, shift),
            slots = const offset_of!(Tile, slots),
            inout("r0") core::ptr::from_mut(tile) => flags, inout("r1") weights => _, in("r2") end,
            out("r3") _, out("r4") _, out("r5") _,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _, out("r12") _, out("lr") _,
        );
    }
    flags & Q == 0
}
