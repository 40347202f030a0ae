//! Making sure that the board holds the model.

use engine::Stream;

use super::job::Job;
use super::{Break, Error, Event, begin};
use crate::message::{MAX_VALUES, PIECE_MULTIPLE, Ready, Refusal, Request};
use crate::partition;

impl Job<'_, '_> {
    /// Starts a session, and sends the model `file` first if the board holds another or none.
    pub(super) fn meet(&mut self, file: &[u8]) -> Result<(), Break> {
        let holds_it = |ready: Ready| ready.model == Some(partition::checksum(file));
        let mut ready = begin(self.exchange, self.quick_look, self.observer)?;
        if !holds_it(ready) {
            // A model that has vanished from flash may have been damaged while it gave results.
            if self.ready.is_some_and(|before| before.in_flash) {
                return Err(Error::Refused(Refusal::Damaged).into());
            }
            self.check_room(ready, file)?;
            self.upload(ready, file)?;
            ready = begin(self.exchange, self.quick_look, self.observer)?;
        }
        match ready.refusal {
            Some(refusal) => Err(Error::Refused(refusal).into()),
            None if holds_it(ready) => {
                self.ready = Some(ready);
                Ok(())
            }
            None => Err(Error::WrongModel.into()),
        }
    }

    /// Refuses before the upload what the board would refuse after it.
    fn check_room(&self, Ready { room, .. }: Ready, file: &[u8]) -> Result<(), Error> {
        let (arena, ram) = (Stream::arena_bytes(self.model), room.ram_bytes as usize);
        let both = partition::HEADER_BYTES + file.len() + arena;
        match room.slot_bytes.map(|bytes| bytes as usize) {
            _ if arena > ram => {
                let needed = u32::try_from(arena).unwrap_or(u32::MAX);
                Err(Error::Refused(Refusal::Arena { needed, available: room.ram_bytes }))
            }
            Some(available) if file.len() > available => {
                Err(Error::Flash { needed: file.len(), available })
            }
            None if both > ram => Err(Error::Ram { needed: both, available: ram }),
            Some(_) | None => Ok(()),
        }
    }

    fn upload(&mut self, ready: Ready, file: &[u8]) -> Result<(), Break> {
        let frame_bytes = usize::from(ready.frame_values).min(MAX_VALUES) * size_of::<f32>();
        let piece_bytes = (frame_bytes / PIECE_MULTIPLE).max(1) * PIECE_MULTIPLE;
        self.exchange.tell(self.observer, Request::Upload { bytes: file.len() as u32 })?;
        for (index, piece) in file.chunks(piece_bytes).enumerate() {
            (self.observer)(Event::Uploading { done: index * piece_bytes, total: file.len() })?;
            self.exchange.tell(self.observer, Request::Piece(piece))?;
        }
        self.exchange.tell(self.observer, Request::Commit)?;
        self.outcome.uploads += 1;
        Ok((self.observer)(Event::Uploading { done: file.len(), total: file.len() })?)
    }
}
