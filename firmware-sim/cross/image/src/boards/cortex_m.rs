//! Any Cortex-M, timed by SysTick.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use cortex_m_rt::{ExceptionFrame, entry, exception};

const PERIOD: u32 = 1 << 24;
static PERIODS: AtomicU32 = AtomicU32::new(0);

#[entry]
fn main() -> ! {
    // SAFETY: nothing else takes the peripherals.
    let mut timer = unsafe { cortex_m::Peripherals::steal() }.SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(PERIOD - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
    // SAFETY: `main` runs once.
    unsafe { super::semihosted::serve(ticks) }
}

fn ticks() -> u64 {
    loop {
        let periods = PERIODS.load(Relaxed);
        let left = SYST::get_current();
        // At zero it is open whether this period has been counted.
        if left != 0 && periods == PERIODS.load(Relaxed) {
            return u64::from(periods) * u64::from(PERIOD) + u64::from(PERIOD - left);
        }
    }
}

#[exception]
fn SysTick() {
    // The Cortex-M0 has no atomic addition, and only this handler writes.
    PERIODS.store(PERIODS.load(Relaxed) + 1, Relaxed);
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    semihosting::process::exit(1)
}
