//! The state in which a model file arrives.

use core::ops::ControlFlow;

use super::conversation::{Answerer, Desk, Next};
use crate::message::{PIECE_MULTIPLE, Refusal, Reply, Request};
use crate::store::Store;

pub(super) struct Upload<'a> {
    store: &'a mut dyn Store,
    bytes: usize,
    written: usize,
}

impl<'a> Upload<'a> {
    /// The `store` has made room for this many `bytes`.
    pub fn new(store: &'a mut dyn Store, bytes: usize) -> Self {
        Self { store, bytes, written: 0 }
    }

    fn write(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        if !self.written.is_multiple_of(PIECE_MULTIPLE) || piece.len() > self.bytes - self.written {
            return Err(Refusal::Request);
        }
        self.store.write(self.written, piece)?;
        self.written += piece.len();
        Ok(())
    }
}

impl Answerer for Upload<'_> {
    fn answer(&mut self, request: Request, _: Desk) -> ControlFlow<Next, Reply<'_>> {
        ControlFlow::Continue(match request {
            Request::Piece(piece) => {
                self.write(piece).map_or_else(Reply::Refused, |()| Reply::Accepted)
            }
            Request::Commit if self.written == self.bytes => {
                return ControlFlow::Break(Next::Commit);
            }
            // The host has started afresh. It asks again when it hears `Listening`.
            Request::Begin { .. } => return ControlFlow::Break(Next::Model),
            Request::Commit
            | Request::Upload { .. }
            | Request::Survey(_)
            | Request::Feed(_)
            | Request::FeedCounts(_)
            | Request::End
            | Request::Again
            | Request::Finish => Reply::Refused(Refusal::Request),
        })
    }
}
