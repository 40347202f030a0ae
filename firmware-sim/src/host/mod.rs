//! The host's end of the link, and boards to talk to.

mod boards;
mod emulator;
mod error;
mod exchange;
mod faults;
mod port;
mod session;
mod sim;

use std::time::Duration;

pub use boards::Platform;
pub use error::Error;
pub use faults::{Fault, Faults};
pub use port::Port;
pub use session::{Outcome, Session};

/// A byte stream to a board. It may lose, repeat, reorder and damage what it carries.
pub trait Link: Send {
    /// Sends one frame, without waiting for the board.
    fn send(&mut self, frame: &[u8]) -> Result<(), Error>;

    /// The next bytes from the board, or `None` if none come in this time.
    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, Error>;
}

/// A board that can be mistreated.
trait Rig: Link {
    /// Starts it again with nothing but its flash.
    fn reset(&mut self) -> Result<(), Error>;

    /// Writes its model partition while it runs.
    fn overwrite(&mut self, partition: &[u8]) -> Result<(), Error>;
}
