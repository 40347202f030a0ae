//! Why a run on a board ended without a result.

use std::{io, path::PathBuf};

use thiserror::Error;

use crate::message::Refusal;

/// Why a run on a board ended without a result. Each message continues "on BOARD: ".
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// The host cannot load the model either.
    #[error(transparent)]
    Model(#[from] engine::LoadError),
    /// The arrays do not suit the model.
    #[error(transparent)]
    Arrays(#[from] engine::RunError),
    /// The emulator is not installed.
    #[error(
        "{program} is not installed; on Debian or Ubuntu, run `sudo apt-get install {packages}`"
    )]
    NoEmulator {
        /// What was looked for on the path.
        program: &'static str,
        /// What provides it.
        packages: &'static str,
    },
    /// The firmware has not been built.
    #[error(
        "there is no firmware image at {}; in Skysieve's source, run `firmware-sim/cross/build {board}`",
        path.display()
    )]
    NoImage {
        /// The board's name.
        board: &'static str,
        /// Where the image should be.
        path: PathBuf,
    },
    /// The model does not fit in the partition.
    #[error("the model has {needed} bytes and the flash holds {available}; use a larger board")]
    Flash {
        /// Bytes.
        needed: usize,
        /// Bytes.
        available: usize,
    },
    /// The board said no.
    #[error("{0}")]
    Refused(Refusal),
    /// The board holds some other model, even after it was sent this one.
    #[error("it still holds another model after an upload; build the image again")]
    WrongModel,
    /// A board without flash slots cannot hold the model beside its arena.
    #[error(
        "the model and its arena need {needed} bytes of RAM and it has {available}; flash the \
         model, or use a larger board"
    )]
    Ram {
        /// Bytes.
        needed: usize,
        /// Bytes.
        available: usize,
    },
    /// The device does not exist.
    #[error("the device is absent; plug the board in, and check the device's name")]
    Absent,
    /// Another program has the device.
    #[error("the device is busy; close the other program that has it open")]
    Busy,
    /// The user may not open the device.
    #[error("permission is denied; on Linux, join the group that owns it, usually `dialout`")]
    Denied,
    /// The path is not a serial port, or cannot be set to the baud rate.
    #[error("it cannot be used as a serial port at {baud} baud: {cause}")]
    NotSerial {
        /// What was asked for.
        baud: u32,
        /// What the system said.
        cause: String,
    },
    /// Nothing at all came in answer to the first frame.
    #[error(
        "the device is silent; check that the board has power and Skysieve's image, and its wiring"
    )]
    Mute,
    /// Only noise came in answer to the first frame.
    #[error(
        "only garbled bytes came at {0} baud, so the board is probably at another baud rate; give \
         that with `--baud`"
    )]
    Garbled(u32),
    /// Text, an echo or frames of another protocol came in answer to the first frame.
    #[error("the device is running other firmware, which sent {0}; flash Skysieve's image")]
    Foreign(String),
    /// The device went away and has not come back.
    #[error("the device was unplugged and has not come back; check its cable")]
    Unplugged,
    /// The [`Observer`](super::Observer) stopped the run.
    #[error("the run was interrupted")]
    Interrupted,
    /// No intact reply came to a request.
    #[error("no reply came in {0} tries; check the link")]
    Silent(u32),
    /// The board forgot its session time after time.
    #[error("it was reset {0} times without completing a sample; check its power and watchdog")]
    Resetting(u32),
    /// The results do not hash to the digest that came with them.
    #[error("its running digest is not that of the results that arrived; run again")]
    Digest,
    /// An intact reply made no sense.
    #[error("its reply does not fit the request; build the image again")]
    Protocol,
    /// The other end closed the link, perhaps with a message.
    #[error("it stopped and closed the link{}{}", if .0.is_empty() { "" } else { ": " }, .0)]
    Closed(String),
    /// The host could not start the emulator or write its files.
    #[error("it could not be started: {0}")]
    Io(#[from] io::Error),
}
