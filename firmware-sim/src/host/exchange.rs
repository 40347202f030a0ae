//! One request and its reply, over a link that cannot be trusted.

use std::time::{Duration, Instant};

use super::{Error, Link};
use crate::frame::{Deframer, Frame, frame_bytes};
use crate::message::{MAX_VALUES, Reply, Request};

const BYTES: usize = frame_bytes(MAX_VALUES);
/// Each try waits this much longer than the last, which makes a little over two minutes in all.
const PATIENCE: Duration = Duration::from_millis(250);
const TRIES: u32 = 32;

/// Why a session ended early.
pub(super) enum Break {
    /// The board has forgotten it; a new one may succeed.
    Lost,
    Failed(Error),
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Exchange {
    link: Box<dyn Link>,
    deframer: Deframer<BYTES>,
    sequence: u32,
    /// Requests sent again.
    pub resent: u64,
}

impl Exchange {
    pub fn new(link: Box<dyn Link>) -> Self {
        Self { link, deframer: Deframer::default(), sequence: 0, resent: 0 }
    }

    /// Sends `message` until its reply comes, and has `read` make something of that. A reply that
    /// `read` cannot use is an error.
    pub fn ask<T>(
        &mut self,
        message: Request,
        read: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, Break> {
        self.sequence = self.sequence.wrapping_add(1);
        let (sequence, mut buffer) = (self.sequence, [0; BYTES]);
        let request = Frame { sequence, message }.encode(&mut buffer).ok_or(Error::Protocol)?;
        for attempt in 1..=TRIES {
            self.link.send(request)?;
            let deadline = Instant::now() + PATIENCE * attempt;
            while let Some(patience) = deadline.checked_duration_since(Instant::now())
                && let Some(chunk) = self.link.receive(patience)?
            {
                // What follows the reply can only be a copy of it, or older.
                let mut incoming = &chunk[..];
                while let Some(frame) = self.deframer.next(&mut incoming) {
                    match frame.ok().filter(|frame| frame.sequence == sequence).map(|f| f.message) {
                        None => {}
                        Some(Reply::Lost) => return Err(Break::Lost),
                        Some(Reply::Refused(refusal)) => return Err(Error::Refused(refusal).into()),
                        Some(reply) => return Ok(read(reply).ok_or(Error::Protocol)?),
                    }
                }
            }
            self.resent += 1;
        }
        Err(Error::Silent(TRIES).into())
    }
}
