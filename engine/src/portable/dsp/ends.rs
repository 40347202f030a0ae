//! Entries and exits on a floating-point unit.

use core::arch::asm;

use crate::arithmetic::{LIMIT, power_of_two};
use crate::format::{Entry, Exit};
use crate::portable::block::Channel;
use crate::portable::floats::{Input, Output};
use crate::portable::{LANES, Quad};

/// A product with this overflows unless the other factor rounds to a value in range.
const TRIPWIRE: f32 = f32::MAX / LIMIT as f32;
/// The sticky flags for an overflow, and for converting what is not finite.
const FLAGS: usize = 0b101;

#[inline(always)]
pub(in crate::portable) fn enter_channel(
    entry: &Entry,
    input: Input,
    channel: usize,
    exponent: u32,
    places: &mut [i16],
) -> bool {
    let (span, pitch) = (input.span(channel), entry.shape.paired_channels());
    if input.pixels == 0
        || span.end > input.values.len()
        || (input.pixels - 1) * pitch + channel >= places.len()
    {
        return false;
    }
    let shrink = power_of_two(-(exponent as i32));
    let constants = [entry.scale.at(channel), entry.offset.at(channel), shrink, TRIPWIRE];
    let flags: usize;
    // SAFETY: it reads `constants` and the channel's floats and writes its slots, which have been checked. Of the
    // floating-point status it changes only flags.
    unsafe {
        asm!(
            "vldm {constants}, {{s2-s5}}",
            "vmrs {value}, fpscr",
            "bic {value}, #{flags}",
            "vmsr fpscr, {value}",
            "2:",
            "vldr s0, [{from}]",
            "add {from}, {from}, {from_step}, lsl #2",
            "vmul.f32 s0, s0, s2",
            "vadd.f32 s0, s0, s3",
            "vmul.f32 s0, s0, s4",
            "vmul.f32 s1, s0, s5",
            "vcvtr.s32.f32 s0, s0",
            "vmov {value}, s0",
            "strh {value}, [{to}]",
            "add {to}, {to}, {pitch}, lsl #1",
            "subs {count}, #1",
            "bne 2b",
            "vmrs {value}, fpscr",
            flags = const FLAGS, value = out(reg) flags, count = inout(reg) input.pixels => _,
            from = inout(reg) input.values.as_ptr().add(span.start) => _, from_step = in(reg) input.pixel_step,
            to = inout(reg) places.as_mut_ptr().add(channel) => _, pitch = in(reg) pitch,
            constants = in(reg) constants.as_ptr(), out("d0") _, out("d1") _, out("d2") _,
            options(nostack),
        );
    }
    flags & FLAGS == 0
}

/// Takes the whole groups of a plain entry, unless any value in them is out of range.
pub(in crate::portable) fn enter(entry: &Entry, input: Input, quads: &mut [Quad]) -> usize {
    let (channels, pairs) = (entry.scale.len(), entry.scale.len() / 2);
    let plain = !entry.mix
        && entry.clip.is_empty()
        && !entry.exponent
        && input.channel_step == 1
        && channels % 2 == 0;
    let enter = |pair| enter_pair(entry, input, Channel { quads, pairs, index: 2 * pair });
    if plain && (0..pairs).all(enter) { input.pixels / LANES } else { 0 }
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
    let Entry { scale, offset, .. } = entry;
    let constants =
        [scale.at(index), scale.at(index + 1), offset.at(index), offset.at(index + 1), TRIPWIRE];
    let flags: usize;
    // SAFETY: it reads `constants` and floats up to `last`, and writes whole pairs in the groups that `reach` has
    // checked. Of the floating-point status it changes only flags.
    unsafe {
        asm!(
            "vldm r5, {{s2-s6}}",
            "vmrs r12, fpscr",
            "bic r12, #{flags}",
            "vmsr fpscr, r12",
            "2:",
            ".irp pair, r8, r9, r10, r11",
            "vldm r0, {{s0, s1}}",
            "add r0, r1",
            "vmul.f32 s0, s0, s2", "vmul.f32 s1, s1, s3",
            "vadd.f32 s0, s0, s4", "vadd.f32 s1, s1, s5",
            "vmul.f32 s7, s0, s6", "vmul.f32 s7, s1, s6",
            "vcvtr.s32.f32 s0, s0", "vcvtr.s32.f32 s1, s1",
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
            inout("r2") values => _, in("r3") step, inout("r4") groups => _, out("r12") flags,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            in("r5") constants.as_ptr(), out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            options(nostack),
        );
    }
    flags & FLAGS == 0
}

/// Takes the whole groups, if no value can overflow.
#[inline(always)]
pub(in crate::portable) fn leave(exit: &Exit, channel: &mut Channel, output: &mut Output) -> usize {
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

#[inline(always)]
pub(in crate::portable) fn restore(
    exit: &Exit,
    place: &[i16],
    exponent: u32,
    slots: &mut [f32],
    step: usize,
) -> bool {
    let count = place.len();
    if count == 0
        || count > exit.scale.len().min(exit.offset.len())
        || (count - 1) * step >= slots.len()
    {
        return false;
    }
    let probe: u32;
    // SAFETY: it reads `count` values, scales and offsets, and writes as many slots, all checked.
    unsafe {
        asm!(
            "vmov s4, {value}",
            "vsub.f32 s5, s4, s4",
            "2:",
            "ldrsh {value}, [{from}], #2",
            "ldr {scale}, [{scales}], #4",
            "ldr {offset}, [{offsets}], #4",
            "vmov s0, {value}",
            "vmov s2, s3, {scale}, {offset}",
            "vcvt.f32.s32 s0, s0",
            "vmul.f32 s0, s0, s2",
            "vmul.f32 s0, s0, s4",
            "vadd.f32 s0, s0, s3",
            "vmul.f32 s5, s5, s0", // stays zero unless an output is not finite
            "vstr s0, [{to}]",
            "add {to}, {to}, {step}, lsl #2",
            "subs {count}, #1",
            "bne 2b",
            "vmov {value}, s5",
            value = inout(reg) power_of_two(exponent as i32).to_bits() => probe,
            scale = out(reg) _, offset = out(reg) _, count = inout(reg) count => _,
            from = inout(reg) place.as_ptr() => _, to = inout(reg) slots.as_mut_ptr() => _, step = in(reg) step,
            scales = inout(reg) exit.scale.bytes().as_ptr() => _, offsets = inout(reg) exit.offset.bytes().as_ptr() => _,
            out("d0") _, out("d1") _, out("d2") _,
            options(nostack),
        );
    }
    f32::from_bits(probe) == 0.0
}
