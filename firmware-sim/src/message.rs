//! What host and board say to each other. The host asks, and the board answers each request once.

use engine::format::Numbers;
use serde::{Deserialize, Serialize};
use thiserror::Error;

/// Changes whenever a message does. `Begin` and `Refused(Version)` stay as they are.
pub const VERSION: u16 = 1;
/// The most floats in a frame, on any board.
pub const MAX_VALUES: usize = 1024;

/// From the host. Floats are whole pixels, `[pixel][channel]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Starts a session, with a fresh digest, at this frame's sequence number.
    Begin {
        /// The host's [`VERSION`].
        version: u16,
        /// Whether the two outputs are Q and U, and their amplitude and angle are wanted.
        quick_look: bool,
    },
    /// More of the coming patch, for a model that needs its peak before its first row.
    Survey(#[serde(borrow)] Numbers<'a, f32>),
    /// More pixels; or none, to fetch the end of a patch.
    Feed(Numbers<'a, f32>),
    /// Asks whether the stored model is still whole. Results count only after this.
    Finish,
}

/// From the board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply<'a> {
    /// The request cannot be met, now or later.
    Refused(Refusal),
    /// The request does not follow the last one that the board knows of, as after a reset.
    Lost,
    /// To `Begin`: the model has loaded and passed its self-test.
    Ready {
        /// The stored model's [`checksum`](crate::partition::checksum).
        model: u32,
        /// The most floats that this board takes or gives in one frame.
        frame_values: u16,
    },
    /// To `Survey` and `Feed`.
    Results(#[serde(borrow)] Results<'a>),
    /// To `Finish`.
    Finished(Health),
}

/// What one request brought about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results<'a> {
    /// The pixels that were used. The host sends the rest again.
    pub taken: u16,
    /// The samples that were completed.
    pub samples: u16,
    /// How many of those are withheld. The rows already given of a withheld patch are void.
    pub withheld: u16,
    /// Output pixels.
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
    /// Pixels or patches completed.
    pub samples: u64,
    /// Those withheld because an input was not finite.
    pub missing: u64,
    /// Those withheld because a value was out of range.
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
    #[error("its stored model is absent or damaged; flash the model again")]
    Damaged,
    /// The model is whole, but fails a check of this build of the engine.
    #[error("it cannot load the model, which may have more than a bare board's 32 layers")]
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
}
