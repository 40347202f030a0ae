//! A LEON3 (SPARC V8, big-endian) with GRLIB's UART and timer.

use core::ptr;

use super::memory;

const UART_DATA: Register = Register(0x8000_0100);
const UART_STATUS: Register = Register(0x8000_0104);
const UART_CONTROL: Register = Register(0x8000_0108);
const DATA_READY: u32 = 1 << 0;
const TRANSMITTER_EMPTY: u32 = 1 << 2;
const RECEIVE_TRANSMIT_INTERRUPT: u32 = 0b111;

const INTERRUPT_CLEAR: Register = Register(0x8000_020c);
const INTERRUPT_MASK: Register = Register(0x8000_0240);
const UART_INTERRUPT: u32 = 1 << 3;

const SCALER_RELOAD: Register = Register(0x8000_0304);
const TIMER_VALUE: Register = Register(0x8000_0310);
const TIMER_RELOAD: Register = Register(0x8000_0314);
const TIMER_CONTROL: Register = Register(0x8000_0318);
const ENABLE_RESTART_LOAD: u32 = 0b111;
const SECOND_TIMER_RELOAD: Register = Register(0x8000_0324);
const SECOND_TIMER_CONTROL: Register = Register(0x8000_0328);
const ENABLE_LOAD: u32 = 0b101;

// In `leon3.s`.
unsafe extern "C" {
    safe fn halt() -> !;
    safe fn power_down();
}

struct Register(usize);

impl Register {
    fn read(&self) -> u32 {
        // SAFETY: each `Register` above is the address of a device register.
        unsafe { ptr::with_exposed_provenance::<u32>(self.0).read_volatile() }
    }

    fn write(&self, value: u32) {
        // SAFETY: likewise.
        unsafe { ptr::with_exposed_provenance_mut::<u32>(self.0).write_volatile(value) }
    }
}

struct Leon3 {
    ticks: u64,
}

impl firmware_sim::Board for Leon3 {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        let ready = || UART_STATUS.read() & DATA_READY != 0;
        // A byte that comes after the clearing leaves an interrupt pending, which ends the sleep.
        INTERRUPT_CLEAR.write(UART_INTERRUPT);
        while !ready() {
            // QEMU refills a FIFO that was full only when something wakes its main loop. Under
            // `-icount` the sleep does that; otherwise this timer does, as it runs out.
            SECOND_TIMER_RELOAD.write(1000);
            SECOND_TIMER_CONTROL.write(ENABLE_LOAD);
            power_down();
        }
        buffer.iter_mut().take_while(|_| ready()).map(|byte| *byte = UART_DATA.read() as u8).count()
    }

    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            while UART_STATUS.read() & TRANSMITTER_EMPTY == 0 {}
            UART_DATA.write(byte.into());
        }
    }

    fn ticks(&mut self) -> u64 {
        // The timer counts down in 32 bits; no one step of inference lasts a whole turn.
        self.ticks += u64::from((!TIMER_VALUE.read()).wrapping_sub(self.ticks as u32));
        self.ticks
    }

    fn stack_used(&self) -> u32 {
        memory::stack_used()
    }
}

/// Called by `leon3.s`.
#[unsafe(no_mangle)]
extern "C" fn main() {
    UART_CONTROL.write(RECEIVE_TRANSMIT_INTERRUPT);
    INTERRUPT_MASK.write(UART_INTERRUPT);
    SCALER_RELOAD.write(0);
    TIMER_RELOAD.write(u32::MAX - 1);
    TIMER_CONTROL.write(ENABLE_RESTART_LOAD);
    memory::paint_stack();
    // SAFETY: `main` runs once.
    let arena = unsafe { memory::arena() };
    firmware_sim::serve(&mut Leon3 { ticks: 0 }, memory::partition(), arena);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    halt()
}
