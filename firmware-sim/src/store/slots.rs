//! Two slots of NOR flash, so that a power cut at any byte leaves the old model or the new one.
//!
//! A slot is a header and a model file. An upload erases the spare slot, writes the file, and writes
//! the header last. The header ends in four little-endian words: the slot's generation, its
//! complement, the complement of the file's length, and that length. Writing only clears bits and
//! erasing only sets them, so a word matches its complement only if neither was cut short.

use core::ops::Range;

use embedded_storage::nor_flash::NorFlash;
use engine::format::Network;

use super::{Held, Store};
use crate::message::{PIECE_MULTIPLE, Refusal, Room};
use crate::partition;

/// One write of any flash, so that the file starts on a boundary too.
const HEADER_BYTES: usize = PIECE_MULTIPLE;
const ERASED: u8 = 0xff;

/// Flash that the processor can read in place, as the engine does with weights.
pub trait MappedFlash: NorFlash {
    /// All of it, from offset zero.
    fn mapped(&self) -> &[u8];
}

/// A part of a board's flash, divided into two slots for models.
#[derive(Debug)]
pub struct Slots<Flash> {
    flash: Flash,
    start: usize,
    slot_bytes: usize,
}

impl<Flash: MappedFlash> Slots<Flash> {
    /// Uses as many whole erase blocks as lie within `offsets`, half of them for each slot.
    pub fn new(flash: Flash, offsets: Range<usize>) -> Self {
        const { assert!(PIECE_MULTIPLE.is_multiple_of(Flash::WRITE_SIZE)) };
        let start = offsets.start.next_multiple_of(Flash::ERASE_SIZE);
        let blocks =
            offsets.end.min(flash.mapped().len()).saturating_sub(start) / Flash::ERASE_SIZE;
        Self { flash, start, slot_bytes: blocks / 2 * Flash::ERASE_SIZE }
    }

    fn offset(&self, slot: usize) -> usize {
        self.start + slot * self.slot_bytes
    }

    fn bytes(&self, slot: usize) -> &[u8] {
        self.flash.mapped().get(self.offset(slot)..self.offset(slot + 1)).unwrap_or_default()
    }

    /// The header's last word and the file.
    fn partition(&self, slot: usize) -> &[u8] {
        self.bytes(slot).get(HEADER_BYTES - partition::HEADER_BYTES..).unwrap_or_default()
    }

    /// The generation of a slot whose header and file are whole.
    fn generation(&self, slot: usize) -> Option<u32> {
        let words = self.bytes(slot).get(..HEADER_BYTES)?.as_chunks().0.last_chunk()?;
        let [generation, not_generation, not_length, length] = words.map(u32::from_le_bytes);
        let whole = generation == !not_generation
            && length == !not_length
            && Network::verify(partition::file(self.partition(slot))).is_ok();
        whole.then_some(generation)
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Refusal> {
        self.flash.write(offset as u32, bytes).map_err(|_| Refusal::Storage)
    }
}

/// The slots of a running board.
pub(crate) struct InSlots<'a, Flash> {
    slots: &'a mut Slots<Flash>,
    arena: &'a mut [u8],
    /// The slot that the next upload takes. The other is in use, if there is a `generation`.
    spare: usize,
    generation: Option<u32>,
    staged_bytes: usize,
}

impl<'a, Flash: MappedFlash> InSlots<'a, Flash> {
    /// Uses the newest slot that is whole.
    pub fn new(slots: &'a mut Slots<Flash>, arena: &'a mut [u8]) -> Self {
        let [first, second] = [0, 1].map(|slot| slots.generation(slot));
        let (spare, generation) = (usize::from(first > second), first.max(second));
        Self { slots, arena, spare, generation, staged_bytes: 0 }
    }

    fn capacity(&self) -> usize {
        self.slots.slot_bytes.saturating_sub(HEADER_BYTES)
    }
}

impl<Flash: MappedFlash> Store for InSlots<'_, Flash> {
    fn room(&self) -> Room {
        Room { slot_bytes: Some(self.capacity() as u32), ram_bytes: self.arena.len() as u32 }
    }

    fn current(&mut self) -> Held<'_> {
        let partition = self.generation.map_or(&[][..], |_| self.slots.partition(1 - self.spare));
        Held { partition, arena: self.arena, in_flash: true }
    }

    fn begin(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes == 0 || bytes > self.capacity() {
            return Err(Refusal::Storage);
        }
        self.staged_bytes = bytes;
        let start = self.slots.offset(self.spare);
        let end = start + (HEADER_BYTES + bytes).next_multiple_of(Flash::ERASE_SIZE);
        self.slots.flash.erase(start as u32, end as u32).map_err(|_| Refusal::Storage)
    }

    fn write(&mut self, offset: usize, piece: &[u8]) -> Result<(), Refusal> {
        let offset = self.slots.offset(self.spare) + HEADER_BYTES + offset;
        let (whole, rest) = piece.as_chunks::<PIECE_MULTIPLE>();
        self.slots.write(offset, whole.as_flattened())?;
        let mut last = [ERASED; PIECE_MULTIPLE];
        last[..rest.len()].copy_from_slice(rest);
        let last = &last[..rest.len().next_multiple_of(Flash::WRITE_SIZE)];
        self.slots.write(offset + size_of_val(whole), last)
    }

    fn staged(&mut self) -> (&[u8], &mut [u8]) {
        (&self.slots.bytes(self.spare)[HEADER_BYTES..][..self.staged_bytes], self.arena)
    }

    fn commit(&mut self) -> Result<(), Refusal> {
        let generation = self.generation.map_or(0, |old| old.wrapping_add(1));
        let length = self.staged_bytes as u32;
        let words = [generation, !generation, !length, length].map(u32::to_le_bytes);
        let mut header = [ERASED; HEADER_BYTES];
        header[HEADER_BYTES - size_of_val(&words)..].copy_from_slice(words.as_flattened());
        self.slots.write(self.slots.offset(self.spare), &header)?;
        self.generation = Some(self.slots.generation(self.spare).ok_or(Refusal::Storage)?);
        self.spare = 1 - self.spare;
        Ok(())
    }
}
