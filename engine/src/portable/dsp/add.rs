//! The weighted sum of two rows, two channels at a time.

use core::arch::asm;

use super::{Q, TRIPWIRE};
use crate::arithmetic::half;
use crate::format::{Numbers, Shape};

#[inline(never)]
pub(in crate::portable) fn add(
    shape: Shape,
    weights: Numbers<i16>,
    shift: u8,
    [first, second]: [&[i16]; 2],
    output: &mut [i16],
) -> Option<bool> {
    let (pitch, weights) = (shape.paired_channels(), weights.bytes().as_chunks().0);
    let (length, mut flags) = (usize::from(shape.width) * pitch, 0);
    if length == 0 || first.len().min(second.len()).min(output.len()) < length {
        return None;
    }
    for channel in (0..pitch / 2).map(|pair| 2 * pair) {
        let weights =
            |channel: usize| weights.get(channel).map_or(0, |&both| u32::from_le_bytes(both));
        let constants = [
            weights(channel),
            weights(channel + 1),
            half(shift) as u32,
            shift.into(),
            TRIPWIRE as u32,
        ];
        let pair_flags: u32;
        // SAFETY: it reads `constants`, and moves the pair at `channel` of each place in the `length`
        // that has been checked. It restores r6, r7 and the stack pointer.
        unsafe {
            asm!(
                "push {{r6, r7}}",
                "ldm r5, {{r8-r12}}",
                "movs r5, #0",
                "msr apsr_nzcvq, r5",
                "2:",
                "ldr r5, [r0, r3]",
                "ldr r6, [r1, r3]",
                "pkhbt r7, r5, r6, lsl #16",
                "pkhtb r6, r6, r5, asr #16",
                "smlad r7, r7, r8, r10",
                "smlad r6, r6, r9, r10",
                ".irp sum, r7, r6", "asr \\sum, r11", "ssat \\sum, #16, \\sum", ".endr",
                "pkhbt r7, r7, r6, lsl #16",
                "smlad r6, r7, r7, r12",
                "str r7, [r2, r3]",
                "subs r3, r4",
                "bpl 2b",
                "pop {{r6, r7}}",
                "mrs r5, apsr",
                in("r0") first.as_ptr(), in("r1") second.as_ptr(), in("r2") output.as_mut_ptr(),
                inout("r3") (length - pitch + channel) * size_of::<i16>() => _, in("r4") pitch * size_of::<i16>(),
                inout("r5") constants.as_ptr() => pair_flags,
                out("r8") _, out("r9") _, out("r10") _, out("r11") _, out("r12") _,
            );
        }
        flags |= pair_flags;
    }
    Some(flags & Q == 0)
}
