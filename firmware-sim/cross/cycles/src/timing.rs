//! The cycles of Cortex-M4 instructions, from Arm's Technical Reference Manual, at zero wait states.

/// The cycles that refill the pipeline after a taken branch.
pub const REFILL: u64 = 2;

/// The cycles of instructions that run straight through, as a disassembler writes them.
pub fn straight_through<'a>(instructions: impl IntoIterator<Item = &'a str>) -> u64 {
    let (mut total, mut after_load) = (0, false);
    for text in instructions {
        let (mnemonic, operands) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        let cycles;
        (cycles, after_load) = timing(mnemonic, operands.trim(), after_load);
        total += cycles;
    }
    total
}

/// The cycles of one instruction, and whether it is a single load, with which the next one overlaps.
fn timing(mnemonic: &str, operands: &str, after_load: bool) -> (u64, bool) {
    let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| mnemonic.starts_with(prefix));
    let words = |registers: &str| -> u64 {
        registers.split(',').map(|name| if name.trim().starts_with('d') { 2 } else { 1 }).sum()
    };
    if let Some((_, list)) = operands.split_once('{') {
        (1 + words(list), false)
    } else if is(&["ldrd", "strd"]) || (is(&["vldr", "vstr"]) && operands.starts_with('d')) {
        (3, false)
    } else if is(&["ldr", "vldr"]) {
        (if after_load { 1 } else { 2 }, true)
    } else if is(&["vmla", "vmls", "vnml", "vfma", "vfms", "vfnm"]) {
        (3, false)
    } else if is(&["sdiv", "udiv"]) {
        (7, false)
    } else if is(&["vdiv", "vsqrt"]) {
        (14, false)
    } else {
        (1, false)
    }
}

#[test]
fn instructions_cost_what_the_manual_says() {
    let block = [
        ("ldr lr, [r1], #4", 2),
        ("ldr.w r0, [r1]", 1),
        ("ldm.w r0!, {r2, r3, ip}", 4),
        ("ldrsh r2, [r0]", 2),
        ("ldrd r0, r1, [r3, #0x1c]", 3),
        ("vpush {d8, d9}", 5),
        ("vmla.f32 s8, s0, s2", 3),
        ("udiv r0, r1, r2", 7),
        ("vdiv.f32 s0, s0, s1", 14),
        ("nop", 1),
    ];
    assert_eq!(straight_through(block.map(|(text, _)| text)), block.iter().map(|(_, n)| n).sum());
}
