//! An STM32F405 at 168 MHz from its internal oscillator, on USART1: PA9 sends and PA10 receives.
//! It starts without a model, and keeps those that it is sent in two slots of its flash.
//!
//! QEMU's `netduinoplus2` has neither the part's clock tree, nor its flash interface, nor a cycle
//! counter. There the image keeps its model in RAM, and reports no cycles.

use cortex_m::peripheral::{DWT, NVIC, SCB};
use cortex_m_rt::{ExceptionFrame, entry, exception};
use embedded_storage::nor_flash::{ErrorType, NorFlash, ReadNorFlash};
use firmware_sim::{CycleCounter, MappedFlash, Slots};
use stm32f4xx_hal::flash::{FlashExt, LockedFlash};
use stm32f4xx_hal::pac::{self, Interrupt, USART1};
use stm32f4xx_hal::prelude::*;
use stm32f4xx_hal::{nb, rcc, serial};

use super::memory;

const CORE_HERTZ: u32 = 168_000_000;

#[entry]
fn main() -> ! {
    // A received byte then ends a sleep without entering a handler.
    cortex_m::interrupt::disable();
    memory::paint_stack();
    // SAFETY: `main` runs once, and nothing else takes the peripherals or the arena. With interrupts
    // off, unmasking one breaks no critical section.
    let (mut core, part, arena) = unsafe {
        NVIC::unmask(Interrupt::USART1);
        (cortex_m::Peripherals::steal(), pac::Peripherals::steal(), memory::arena())
    };
    // A real part starts on this oscillator, so it is always ready.
    let is_real = part.RCC.cr().read().hsirdy().bit();
    let mut rcc = match is_real {
        true => part.RCC.freeze(rcc::Config::hsi().sysclk(CORE_HERTZ.Hz())),
        false => part.RCC.constrain(),
    };
    let pins = part.GPIOA.split(&mut rcc);
    let pins = (pins.pa9, pins.pa10.into_alternate().internal_pull_up(true));
    let Ok(mut usart) = part.USART1.serial(pins, firmware_sim::DEFAULT_BAUD.bps(), &mut rcc) else {
        SCB::sys_reset()
    };
    usart.listen(serial::Event::RxNotEmpty);
    let mut board = firmware_sim::Serial {
        stream: Usart(usart),
        counter: None,
        stack_used: memory::stack_used,
    };

    if is_real {
        core.DCB.enable_trace();
        core.DWT.enable_cycle_counter();
        board.counter = Some(CycleCounter::new(DWT::cycle_count, CORE_HERTZ));
        let (flash, region) =
            (Flash(LockedFlash::new(part.FLASH)), memory::partition().as_ptr_range());
        let offsets =
            region.start.addr() - flash.0.address()..region.end.addr() - flash.0.address();
        firmware_sim::serve_slots(&mut board, &mut Slots::new(flash, offsets), arena);
    } else {
        firmware_sim::serve(&mut board, memory::partition(), arena);
    }
    SCB::sys_reset()
}

/// The HAL's USART as an `embedded-io` stream that sleeps between frames.
struct Usart(serial::Serial<USART1>);

impl embedded_io::ErrorType for Usart {
    type Error = embedded_io::ErrorKind;
}

impl embedded_io::Read for Usart {
    /// The USART holds a single byte, so one is handed on at a time. At 921,600 baud the next comes
    /// 1,800 cycles later.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Self::Error> {
        let Some(first) = buffer.first_mut() else { return Ok(0) };
        loop {
            NVIC::unpend(Interrupt::USART1);
            match self.0.read() {
                Ok(byte) => break *first = byte,
                Err(nb::Error::WouldBlock) => cortex_m::asm::wfi(),
                Err(nb::Error::Other(_)) => return Err(embedded_io::ErrorKind::InvalidData),
            }
        }
        Ok(1)
    }
}

impl embedded_io::Write for Usart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Self::Error> {
        self.0.bwrite_all(bytes).map(|()| bytes.len()).map_err(|_| embedded_io::ErrorKind::Other)
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.0.bflush().map_err(|_| embedded_io::ErrorKind::Other)
    }
}

/// The HAL's flash, unlocked for one operation at a time.
struct Flash(LockedFlash);

impl Flash {
    /// Drops what the flash's data cache holds, which an erase or a write may have made stale.
    fn forget_cached<T>(result: T) -> T {
        // SAFETY: only the cache's own two bits change, in the order that the reference manual gives.
        let control = unsafe { pac::FLASH::steal() };
        control.acr().modify(|_, bits| bits.dcen().clear_bit());
        control.acr().modify(|_, bits| bits.dcrst().set_bit());
        control.acr().modify(|_, bits| bits.dcrst().clear_bit());
        control.acr().modify(|_, bits| bits.dcen().set_bit());
        result
    }
}

impl ErrorType for Flash {
    type Error = stm32f4xx_hal::flash::Error;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        ReadNorFlash::read(&mut self.0, offset, bytes)
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = 128 << 10;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        Self::forget_cached(NorFlash::erase(&mut self.0.unlocked(), from, to))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        Self::forget_cached(self.0.unlocked().write(offset, bytes))
    }
}

impl MappedFlash for Flash {
    fn mapped(&self) -> &[u8] {
        FlashExt::read(&self.0)
    }
}

// The host notices a reset, and begins again.
#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    SCB::sys_reset()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    SCB::sys_reset()
}
