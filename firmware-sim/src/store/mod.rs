//! Where a board keeps its model, and where a new one goes.

mod ram;
mod slots;

pub(crate) use ram::InRam;
pub(crate) use slots::InSlots;
pub use slots::{MappedFlash, Slots};

use crate::message::{Refusal, Room};

/// A model's [partition](crate::partition), and the RAM that is left to run it in.
pub(crate) struct Held<'a> {
    pub partition: &'a [u8],
    pub arena: &'a mut [u8],
    /// Whether the model outlives a reset.
    pub in_flash: bool,
}

/// An upload calls `begin`, then `write` for each piece in order, then `staged` and `commit`.
pub(crate) trait Store {
    /// What there is for a new model.
    fn room(&self) -> Room;

    /// The model in use, which may be absent or damaged.
    fn current(&mut self) -> Held<'_>;

    /// Makes room for a file of this many `bytes`.
    fn begin(&mut self, bytes: usize) -> Result<(), Refusal>;

    /// Stores a `piece` that starts at this `offset` and ends within the file.
    fn write(&mut self, offset: usize, piece: &[u8]) -> Result<(), Refusal>;

    /// The file that is being uploaded, and the RAM that it would have.
    fn staged(&mut self) -> (&[u8], &mut [u8]);

    /// Makes that file the model in use.
    fn commit(&mut self) -> Result<(), Refusal>;
}
