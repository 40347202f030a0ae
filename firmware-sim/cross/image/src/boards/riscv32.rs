//! A 32-bit RISC-V core in machine mode, timed by its count of retired instructions.

use core::arch::{asm, global_asm};

// The loader has placed the data and zeroed the rest, so only the stack and the trap are left.
global_asm!(
    ".section .start, \"ax\"",
    ".global _start",
    "_start:",
    "la sp, _stack_start",
    "la t0, 1f",
    "csrw mtvec, t0",
    "j {main}",
    ".balign 4",
    "1: j {trap}",
    main = sym main,
    trap = sym trap,
);

extern "C" fn main() -> ! {
    // SAFETY: `main` runs once.
    unsafe { super::semihosted::serve(ticks) }
}

extern "C" fn trap() -> ! {
    semihosting::process::exit(1)
}

fn ticks() -> u64 {
    loop {
        let (high, low, again): (u32, u32, u32);
        // SAFETY: reading these counters changes nothing.
        unsafe {
            asm!("csrr {}, minstreth", "csrr {}, minstret", "csrr {}, minstreth",
                out(reg) high, out(reg) low, out(reg) again);
        }
        if high == again {
            return u64::from(high) << 32 | u64::from(low);
        }
    }
}
