//! What host and board say to each other. The host asks, and the board answers each request once.

use engine::format::{BOARD_LAYERS, Numbers};
use serde::{Deserialize, Serialize};
use thiserror::Error;

/// Changes whenever a message does. `Begin` and `Refused(Version)` stay as they are.
pub const VERSION: u16 = 2;
/// The most floats in a frame, on any board.
pub const MAX_VALUES: usize = 1024;
/// The most floats in a frame, on a board built with `small-frames`.
pub const SMALL_FRAME_VALUES: usize = 64;
/// Every piece of an upload but the last has a multiple of this many bytes.
pub const PIECE_MULTIPLE: usize = 32;

/// From the host. Inputs are whole pixels or time steps, `[pixel][channel]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Starts a session, with a fresh digest, at this frame's sequence number.
    Begin {
        /// The host's [`VERSION`].
        version: u16,
        /// Whether the two outputs are Q and U, and their amplitude and angle are wanted.
        quick_look: bool,
    },
    /// More of the coming patch, for a model that needs to see it before its first row.
    Survey(#[serde(borrow)] Numbers<'a, f32>),
    /// More pixels or steps; or none, to fetch the end of a patch.
    Feed(Numbers<'a, f32>),
    /// Asks whether the stored model is still whole. Results count only after this.
    Finish,
    /// More steps of a stream, as 16-bit counts.
    FeedCounts(Numbers<'a, i16>),
    /// The stream has ended: fetches its last outputs, until it counts as a sample.
    End,
    /// The patch that has just ended will be fed again, for its next pass.
    Again,
    /// Starts the upload of a model file.
    Upload {
        /// The file's length.
        bytes: u32,
    },
    /// The next piece of that file.
    Piece(&'a [u8]),
    /// The file is whole. If it loads and passes its self-test, it becomes the board's model.
    Commit,
}

/// From the board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply<'a> {
    /// The request cannot be met, now or later.
    Refused(Refusal),
    /// The request does not follow the last one that the board knows of, as after a reset.
    Lost,
    /// To `Begin`.
    Ready(Ready),
    /// To `Survey`, `Feed`, `FeedCounts` and `End`.
    Results(#[serde(borrow)] Results<'a>),
    /// To `Finish`.
    Finished {
        /// The board's counts.
        health: Health,
        /// The ticks since `Begin` from bytes in to bytes out, without the waits for the host.
        busy_ticks: u64,
    },
    /// To `Again`, `Upload`, `Piece` and `Commit`.
    Accepted,
    /// Unasked, with sequence number zero: the board has just started, or met a damaged frame.
    Listening,
}

/// What a board holds and can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ready {
    /// The [`checksum`](crate::partition::checksum) of its model; `None` if absent or damaged.
    pub model: Option<u32>,
    /// Why it cannot run that model; `None` if the model has loaded and passed its self-test.
    pub refusal: Option<Refusal>,
    /// Whether that model outlives a reset.
    pub in_flash: bool,
    /// What there is for another model.
    pub room: Room,
    /// The most floats that this board takes or gives in one frame.
    pub frame_values: u16,
    /// The core's frequency, if the board's ticks are its cycles.
    pub cycles_per_second: Option<u32>,
}

/// A board's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// The longest file that a flash slot holds. Without slots, an uploaded file goes to RAM.
    pub slot_bytes: Option<u32>,
    /// For the arena, and for a file that is kept in RAM.
    pub ram_bytes: u32,
}

/// What one request brought about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results<'a> {
    /// The pixels or steps that were used. The host sends the rest again.
    pub taken: u16,
    /// The pixels, passes over a patch, or streams that were completed.
    pub samples: u16,
    /// As [`Fed::missing`](engine::Fed::missing).
    pub withheld: u16,
    /// Whether a patch has ended whose withheld places another pass may fill.
    pub again: bool,
    /// Output pixels or steps.
    #[serde(borrow)]
    pub values: Numbers<'a, f32>,
    /// If asked for, the [amplitude and angle](crate::QuickLook) of each.
    pub quick_look: Numbers<'a, f32>,
    /// The [`Digest`](engine::Digest) of all `values` in this session so far.
    pub digest: u64,
    /// The time that the engine took, by the board's clock.
    pub ticks: u64,
}

/// Counts since the board last started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Pixels, passes over a patch, or streams completed.
    pub samples: u64,
    /// Those with a withheld place and an input that was not finite.
    pub missing: u64,
    /// The others with a withheld place: a value was out of range.
    pub out_of_range: u64,
    /// Frames that were damaged or out of sequence.
    pub bad_frames: u64,
    /// Requests that came again and got the same reply.
    pub repeated_frames: u64,
    /// The deepest that the stack has been; zero on a board that does not measure it.
    pub stack_bytes: u32,
}

/// Why a board will not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum Refusal {
    /// The image is from another release.
    #[error("its firmware speaks version {0} of the link, not {VERSION}; build the image again")]
    Version(u16),
    /// The model partition is erased, or a bit in it has changed.
    #[error("its stored model is absent or damaged; run again to send it anew")]
    Damaged,
    /// The model is whole, but fails a check of this build of the engine.
    #[error("it cannot load the model; a board takes at most {BOARD_LAYERS} layers, so use fewer")]
    Unsupported,
    /// The board has too little RAM.
    #[error(
        "the model needs an arena of {needed} bytes and it has {available}; use a larger board"
    )]
    Arena {
        /// Bytes.
        needed: u32,
        /// Bytes.
        available: u32,
    },
    /// The board computes other bits than the host did.
    #[error("the model's self-test gave the wrong digest; build the image again")]
    SelfTest,
    /// One pixel does not fit in a frame.
    #[error("a pixel has more than the {0} values that fit in its frames; use a larger board")]
    Channels(u16),
    /// A request made no sense for the model.
    #[error("it was sent pixels that do not suit its model")]
    Request,
    /// An upload does not fit, or the flash failed.
    #[error("it could not store the model; check its flash and its power")]
    Storage,
}
