//! The board's end of the link: frames in, sequence numbers, frames out.

use core::ops::ControlFlow;

use super::VALUES;
use crate::Board;
use crate::frame::{Deframer, Frame, frame_bytes};
use crate::message::{Health, Reply, Request};

const BYTES: usize = frame_bytes(VALUES);
/// The bytes that hold a frame with `Lost` or `Listening`.
const SHORT_FRAME: usize = 16;

/// What the application turns to when a conversation ends.
pub(super) enum Next {
    /// Running the model that the store holds.
    Model,
    /// Receiving a file of this length.
    Upload { bytes: usize },
    /// Testing that file, and making it the model.
    Commit,
    /// The link has closed.
    Stop,
}

/// What an [`Answerer`] may use.
pub(super) struct Desk<'a> {
    pub board: &'a mut dyn Board,
    pub health: &'a mut Health,
    /// The ticks from the latest `Begin` to this request, without the waits for the host.
    pub busy_ticks: u64,
    /// Room for the request's values, at the alignment that the engine wants.
    pub scratch: &'a mut [f32],
}

/// One state of the application.
pub(super) trait Answerer {
    /// Carries out a request, or leaves it to the next state.
    fn answer(&mut self, request: Request, desk: Desk) -> ControlFlow<Next, Reply<'_>>;
}

/// What outlasts a change of state.
pub(super) struct Conversation<'a> {
    board: &'a mut dyn Board,
    health: Health,
    /// The number of the latest request that was taken up.
    sequence: Option<u32>,
    /// The reply to that request, if the next state is to give it.
    owed: Option<Reply<'static>>,
}

impl<'a> Conversation<'a> {
    pub fn new(board: &'a mut dyn Board) -> Self {
        Self { board, health: Health::default(), sequence: None, owed: None }
    }

    pub fn cycles_per_second(&self) -> Option<u32> {
        self.board.cycles_per_second()
    }

    /// Sets the reply to the request that ended the previous state.
    pub fn owe(&mut self, reply: Reply<'static>) {
        self.owed = Some(reply);
    }

    /// Has `answerer` answer each request once, until it or the host ends the conversation.
    #[inline(never)]
    pub fn converse(&mut self, answerer: &mut dyn Answerer) -> Next {
        let mut deframer = Deframer::<BYTES>::default();
        let mut chunk = [0; VALUES / 4];
        // It holds a request's values, and then the reply, for as long as that may be asked for again.
        let mut scratch = [0.0_f32; BYTES.div_ceil(size_of::<f32>())];
        let mut reply_bytes = match self.sequence.zip(self.owed.take()) {
            Some((sequence, message)) => self.reply(Frame { sequence, message }, &mut scratch),
            None => {
                self.sequence = None;
                self.remark(0, Reply::Listening);
                0
            }
        };
        let mut busy_ticks = 0;
        loop {
            let count = self.board.read(&mut chunk);
            let Some(mut incoming @ [_, ..]) = chunk.get(..count) else { return Next::Stop };
            let mut woken = self.board.ticks();
            while let Some(frame) = deframer.next(&mut incoming) {
                let Ok(Frame { sequence, message }) = frame else {
                    self.health.bad_frames += 1;
                    self.remark(0, Reply::Listening);
                    continue;
                };
                let begins = matches!(message, Request::Begin { .. });
                match self.sequence.map(|last| sequence.wrapping_sub(last)) {
                    step if begins || step == Some(1) => {
                        if begins {
                            (busy_ticks, woken) = (0, self.board.ticks());
                        }
                        self.sequence = Some(sequence);
                        let (board, health) = (&mut *self.board, &mut self.health);
                        let desk = Desk { board, health, busy_ticks, scratch: &mut scratch };
                        reply_bytes = match answerer.answer(message, desk) {
                            ControlFlow::Continue(message) => {
                                self.reply(Frame { sequence, message }, &mut scratch)
                            }
                            ControlFlow::Break(next) => return next,
                        };
                    }
                    Some(0) => {
                        self.health.repeated_frames += 1;
                        self.board.write(&bytemuck::cast_slice(&scratch)[..reply_bytes]);
                    }
                    _ => {
                        self.health.bad_frames += 1;
                        self.remark(sequence, Reply::Lost);
                    }
                }
            }
            busy_ticks += self.board.ticks().saturating_sub(woken);
        }
    }

    /// Sends a reply, leaves its bytes in `scratch`, and counts them.
    fn reply(&mut self, frame: Frame<Reply>, scratch: &mut [f32]) -> usize {
        let bytes = frame.encode(bytemuck::cast_slice_mut(scratch)).unwrap_or_default();
        self.board.write(bytes);
        bytes.len()
    }

    /// Sends a short message that is not kept.
    fn remark(&mut self, sequence: u32, message: Reply) {
        self.reply(Frame { sequence, message }, &mut [0.0; SHORT_FRAME / size_of::<f32>()]);
    }
}
