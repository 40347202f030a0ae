//! A board whose link is the standard input and output of its debugger or emulator.

use semihosting::{
    io::{self, Read, Stdin, Stdout, Write},
    process,
};

use super::memory;

struct Semihosted<Clock> {
    input: Stdin,
    output: Stdout,
    clock: Clock,
}

impl<Clock: FnMut() -> u64> firmware_sim::Board for Semihosted<Clock> {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        self.input.read(buffer).unwrap_or(0)
    }

    fn write(&mut self, bytes: &[u8]) {
        // The host asks again for a reply that it does not get.
        _ = self.output.write_all(bytes);
    }

    fn ticks(&mut self) -> u64 {
        (self.clock)()
    }

    fn stack_used(&self) -> u32 {
        memory::stack_used()
    }
}

/// Runs the application until the host closes the link.
///
/// # Safety
/// Call it once.
pub unsafe fn serve(clock: impl FnMut() -> u64) -> ! {
    memory::paint_stack();
    let (Ok(input), Ok(output)) = (io::stdin(), io::stdout()) else { process::exit(1) };
    // SAFETY: this is the only call, as the caller promises.
    let arena = unsafe { memory::arena() };
    firmware_sim::serve(&mut Semihosted { input, output, clock }, memory::partition(), arena);
    process::exit(0)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    process::exit(1)
}
