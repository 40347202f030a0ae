//! The entry and exit of a block of pixels, on a floating-point unit.

use core::arch::asm;

use crate::arithmetic::LIMIT;
use crate::format::{Entry, Exit};
use crate::portable::block::Channel;
use crate::portable::floats::{Input, Output};
use crate::portable::{LANES, Quad};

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
