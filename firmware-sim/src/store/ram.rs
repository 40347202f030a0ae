//! A board that cannot write its flash keeps an uploaded model at the start of its RAM.

use super::{Held, Store};
use crate::message::{Refusal, Room};
use crate::partition::HEADER_BYTES;

pub(crate) struct InRam<'a> {
    /// The model that was flashed with the image; in use until an upload is whole.
    partition: &'a [u8],
    ram: &'a mut [u8],
    /// The bytes of RAM that the latest upload takes, as a partition.
    taken: usize,
    committed: bool,
}

impl<'a> InRam<'a> {
    pub fn new(partition: &'a [u8], ram: &'a mut [u8]) -> Self {
        Self { partition, ram, taken: 0, committed: false }
    }
}

impl Store for InRam<'_> {
    fn room(&self) -> Room {
        Room { slot_bytes: None, ram_bytes: self.ram.len() as u32 }
    }

    fn current(&mut self) -> Held<'_> {
        if self.committed {
            let (partition, arena) = self.ram.split_at_mut(self.taken);
            Held { partition, arena, in_flash: false }
        } else {
            Held { partition: self.partition, arena: self.ram, in_flash: true }
        }
    }

    fn begin(&mut self, bytes: usize) -> Result<(), Refusal> {
        let (header, rest) = self.ram.split_first_chunk_mut().ok_or(Refusal::Storage)?;
        if bytes > rest.len() {
            return Err(Refusal::Storage);
        }
        *header = (bytes as u32).to_le_bytes();
        (self.taken, self.committed) = (HEADER_BYTES + bytes, false);
        Ok(())
    }

    fn write(&mut self, offset: usize, piece: &[u8]) -> Result<(), Refusal> {
        self.ram[HEADER_BYTES + offset..][..piece.len()].copy_from_slice(piece);
        Ok(())
    }

    fn staged(&mut self) -> (&[u8], &mut [u8]) {
        let (partition, arena) = self.ram.split_at_mut(self.taken);
        (crate::partition::file(partition), arena)
    }

    fn commit(&mut self) -> Result<(), Refusal> {
        self.committed = true;
        Ok(())
    }
}
