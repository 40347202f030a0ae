//! What the application needs of a board.

/// The baud rate of the `stm32f405` image, and of the host unless it is told another.
pub const DEFAULT_BAUD: u32 = 921_600;

/// A byte stream to the host, and what the board can measure of itself.
pub trait Board {
    /// Waits for bytes from the host and says how many came. Zero ends the application.
    fn read(&mut self, buffer: &mut [u8]) -> usize;

    /// Sends bytes to the host.
    fn write(&mut self, bytes: &[u8]);

    /// A clock that never runs backwards, if there is one.
    fn ticks(&mut self) -> u64 {
        0
    }

    /// The core's frequency, if [`ticks`](Self::ticks) counts its cycles.
    fn cycles_per_second(&self) -> Option<u32> {
        None
    }

    /// The most bytes that the stack has held, if that is measured.
    fn stack_used(&self) -> u32 {
        0
    }

    /// The model partition as it reads now, which radiation may have changed since start-up.
    fn reread<'a>(&'a self, partition: &'a [u8]) -> &'a [u8] {
        core::hint::black_box(partition)
    }
}

/// A [`Board`] made of any `embedded-io` stream, such as a HAL's UART or a USB serial class.
#[derive(Debug)]
pub struct Serial<Stream> {
    /// The link to the host.
    pub stream: Stream,
    /// The core's cycle counter, if it has one.
    pub counter: Option<CycleCounter>,
    /// As [`Board::stack_used`].
    pub stack_used: fn() -> u32,
}

/// A 32-bit count of the core's cycles, made longer by reading it at least once a turn.
#[derive(Debug)]
pub struct CycleCounter {
    read: fn() -> u32,
    hertz: u32,
    cycles: u64,
}

impl CycleCounter {
    /// `read` gives the count, which rises `hertz` times a second.
    pub fn new(read: fn() -> u32, hertz: u32) -> Self {
        Self { read, hertz, cycles: 0 }
    }
}

impl<Stream: embedded_io::Read + embedded_io::Write> Board for Serial<Stream> {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        self.stream.read(buffer).unwrap_or_else(|_| {
            // A framing error or an overrun ends the frame as damaged. The board then speaks, and
            // a host at another baud rate can tell that from silence.
            buffer.iter_mut().zip([2, 0]).map(|(slot, byte)| *slot = byte).count()
        })
    }

    fn write(&mut self, bytes: &[u8]) {
        // The host asks again for a reply that it does not get.
        _ = self.stream.write_all(bytes).and_then(|()| self.stream.flush());
    }

    fn ticks(&mut self) -> u64 {
        self.counter.as_mut().map_or(0, |counter| {
            counter.cycles += u64::from((counter.read)().wrapping_sub(counter.cycles as u32));
            counter.cycles
        })
    }

    fn cycles_per_second(&self) -> Option<u32> {
        self.counter.as_ref().map(|counter| counter.hertz)
    }

    fn stack_used(&self) -> u32 {
        (self.stack_used)()
    }
}
