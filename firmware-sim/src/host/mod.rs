//! The host's end of the link, and boards to talk to.

mod boards;
mod device;
mod emulator;
mod error;
mod exchange;
mod faults;
mod port;
mod session;
mod sim;
mod sim_flash;

use std::time::Duration;

pub use boards::{Platform, fits_stm32f405};
pub use device::Device;
pub use error::Error;
pub use faults::{Fault, Faults};
pub use port::Port;
pub use session::{Event, Observer, Outcome, Session};
pub use sim::Sim;

/// A byte stream to a board. It may lose, repeat, reorder and damage what it carries.
pub trait Link: Send {
    /// Sends one frame, without waiting for the board.
    fn send(&mut self, frame: &[u8]) -> Result<(), Error>;

    /// The next bytes from the board, or `None` if none come in this time.
    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, Error>;

    /// Its bits a second, if it is a serial line. Anything may be at the other end of one, so the
    /// host sends a single frame until it has heard the firmware.
    fn baud(&self) -> Option<u32> {
        None
    }

    /// The cycles of all inference so far, if it leads to an emulator that models them.
    fn modelled_cycles(&self) -> Option<u64> {
        None
    }

    /// After [`Error::Unplugged`], tries to open it again and says whether that worked.
    fn reconnect(&mut self) -> bool {
        false
    }
}

/// A board that can be mistreated.
trait Rig: Link {
    /// Starts it again with nothing but its flash.
    fn reset(&mut self) -> Result<(), Error>;

    /// Writes its model partition while it runs.
    fn overwrite(&mut self, partition: &[u8]) -> Result<(), Error>;
}
