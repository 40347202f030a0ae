//! A model of the Cortex-M4's cycles: QEMU's trace, weighed by the timings of Arm's Technical
//! Reference Manual at zero wait states.
//!
//! QEMU lists a block's instructions once, when it translates the block, and then prints a line each
//! time that it runs it:
//!
//! ```text
//! IN: symbol
//! 0x000001a4:  f851 eb04  ldr      lr, [r1], #4
//! Trace 0: 0x7f5c3c000100 [00800400/000001a4/00000130/ff200200] symbol
//! ```

use std::collections::HashMap;
use std::io::BufRead;

/// The cycles that refill the pipeline after a taken branch.
const REFILL: u64 = 2;

/// What inference cost in a traced run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// Executed.
    pub instructions: u64,
    /// Modelled.
    pub cycles: u64,
}

/// Instructions that run straight through.
#[derive(Clone, Copy, Default)]
struct Block {
    cost: Profile,
    start: u32,
    /// The address after the last instruction.
    end: u32,
    ends_in_load: bool,
    /// What running it says about whether inference is under way.
    inference: Option<bool>,
}

impl Block {
    /// Adds the instruction on one `line` of a listing.
    fn push(&mut self, line: &str) -> Option<()> {
        let (address, rest) = line.strip_prefix("0x")?.split_once(':')?;
        let (code, text) = rest.trim_start().split_once("  ")?;
        let (mnemonic, operands) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        let address = u32::from_str_radix(address, 16).ok()?;
        if self.cost.instructions == 0 {
            self.start = address;
        }
        self.end = address + 2 * code.split(' ').count() as u32;
        let (cycles, is_load) = timing(mnemonic, operands, self.ends_in_load);
        self.cost.instructions += 1;
        self.cost.cycles += cycles;
        self.ends_in_load = is_load;
        Some(())
    }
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

/// Adds up the blocks that run between the application's two markers of inference.
pub(super) fn profile(mut trace: impl BufRead) -> Profile {
    // By the address of their translation, since QEMU may translate one place in several ways.
    let mut blocks: HashMap<u64, Block> = HashMap::new();
    let (mut total, mut listed, mut line) = (Profile::default(), None, String::new());
    let (mut inferring, mut next_address) = (false, 0);
    while trace.read_line(&mut line).is_ok_and(|bytes| bytes > 0) {
        if let Some(rest) = line.strip_prefix("Trace 0: 0x")
            && let Some((key, _)) = rest.split_once(' ')
            && let Ok(key) = u64::from_str_radix(key, 16)
        {
            blocks.extend(listed.take().map(|block| (key, block)));
            let block = blocks.get(&key).copied().unwrap_or_default();
            inferring = block.inference.unwrap_or(inferring);
            if inferring {
                total.instructions += block.cost.instructions;
                total.cycles += block.cost.cycles + REFILL * u64::from(block.start != next_address);
            }
            next_address = block.end;
        } else if let Some(symbol) = line.strip_prefix("IN:") {
            let markers = [("inference_starts", true), ("inference_stops", false)];
            let marker = markers.into_iter().find(|(name, _)| symbol.contains(name));
            listed = Some(Block { inference: marker.map(|(_, on)| on), ..Block::default() });
        } else if let Some(block) = &mut listed {
            block.push(&line);
        }
        line.clear();
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_costs_what_the_manual_says() {
        let trace = "\
IN: _ZN16inference_starts17h0E
0x00000100:  bf00       nop
Trace 0: 0x7f10 [00800400/00000100/00000130/ff200200] _ZN16inference_starts17h0E
IN: kernel
0x00000102:  f851 eb04  ldr      lr, [r1], #4
0x00000106:  6808       ldr      r0, [r1]
0x00000108:  e8b0 100c  ldm.w    r0!, {r2, r3, ip}
0x0000010c:  ed2d 8b04  vpush    {d8, d9}
0x00000110:  ee00 4a01  vmla.f32 s8, s0, s2
0x00000114:  d1f5       bne      #0x102
Trace 0: 0x7f20 [00800400/00000102/00000130/ff200200] kernel
Trace 0: 0x7f20 [00800400/00000102/00000130/ff200200] kernel
IN: _ZN15inference_stops17h0E
0x00000116:  4770       bx       lr
Trace 0: 0x7f30 [00800400/00000116/00000130/ff200200] _ZN15inference_stops17h0E
Trace 0: 0x7f20 [00800400/00000102/00000130/ff200200] kernel
";
        // The marker is reached by a branch, and the loop's own branch is taken once.
        let cycles = (REFILL + 1) + 2 * (2 + 1 + 4 + 5 + 3 + 1) + REFILL;
        assert_eq!(profile(trace.as_bytes()), Profile { instructions: 13, cycles });
    }
}
