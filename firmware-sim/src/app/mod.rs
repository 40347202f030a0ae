//! The instrument application: one body of logic for every board.
//!
//! It alternates between two states. While it holds a model, which borrows the store, it answers
//! with [`Work`]. An `Upload` request drops the model, and [`Upload`] writes to the store.

mod conversation;
mod upload;
mod work;

use engine::format::BOARD_LAYERS;
use engine::{LoadError, Model, ModelSlot, RunError, Stream};

use self::conversation::{Conversation, Next};
use self::upload::Upload;
use self::work::Work;
#[cfg(feature = "host")]
pub(crate) use self::work::pack;
use crate::message::{MAX_VALUES, Ready, Refusal, Reply, SMALL_FRAME_VALUES};
use crate::store::{Held, InRam, InSlots, Store};
use crate::{Board, MappedFlash, Slots, partition};

/// The most floats in this build's frames.
const VALUES: usize = if cfg!(feature = "small-frames") { SMALL_FRAME_VALUES } else { MAX_VALUES };

/// Loads the model in `partition`, tests it, and answers the host until the link closes. A model
/// that the host sends is kept at the start of `arena`, until the next reset.
pub fn serve(board: &mut impl Board, partition: &[u8], arena: &mut [u8]) {
    run(board, &mut InRam::new(partition, arena));
}

/// Like [`serve`], for a board that keeps the models which it is sent in flash.
pub fn serve_slots(board: &mut impl Board, slots: &mut Slots<impl MappedFlash>, arena: &mut [u8]) {
    run(board, &mut InSlots::new(slots, arena));
}

fn run(board: &mut dyn Board, store: &mut dyn Store) {
    let mut conversation = Conversation::new(board);
    let mut next = Next::Model;
    loop {
        next = match next {
            Next::Model => hold(&mut conversation, store),
            Next::Upload { bytes } => match store.begin(bytes) {
                Ok(()) => {
                    conversation.owe(Reply::Accepted);
                    conversation.converse(&mut Upload::new(store, bytes))
                }
                Err(refusal) => {
                    conversation.owe(Reply::Refused(refusal));
                    Next::Model
                }
            },
            Next::Commit => {
                conversation.owe(commit(store).map_or_else(Reply::Refused, |()| Reply::Accepted));
                Next::Model
            }
            Next::Stop => return,
        };
    }
}

// A model's table of layers is large. Not inlined, `hold` and `commit` share their stack.
#[inline(never)]
fn hold(conversation: &mut Conversation, store: &mut dyn Store) -> Next {
    let room = store.room();
    let Held { partition, arena, in_flash } = store.current();
    let (file, mut slot, mut stream) = (partition::file(partition), ModelSlot::default(), None);
    let refusal = start(file, &mut slot, arena, &mut stream).err();
    let model = (refusal != Some(Refusal::Damaged)).then(|| partition::checksum(file));
    let (frame_values, cycles_per_second) = (VALUES as u16, conversation.cycles_per_second());
    let ready = Ready { model, refusal, in_flash, room, frame_values, cycles_per_second };
    Work::converse(conversation, ready, partition, stream.as_mut())
}

/// Makes the uploaded file the board's model, if it runs.
#[inline(never)]
fn commit(store: &mut dyn Store) -> Result<(), Refusal> {
    let (file, arena) = store.staged();
    start(file, &mut ModelSlot::default(), arena, &mut None)?;
    store.commit()
}

/// Loads and tests a model. The caller lends the room for both results, to spare their copies.
#[inline(never)]
fn start<'a, 'file: 'a>(
    file: &'file [u8],
    slot: &'a mut ModelSlot<'file>,
    arena: &'a mut [u8],
    stream: &mut Option<Stream<'a>>,
) -> Result<(), Refusal> {
    let model = slot.load(file).map_err(|error| match error {
        LoadError::NotAModel | LoadError::Checksum => Refusal::Damaged,
        _ => Refusal::Unsupported,
    })?;
    // Under an operating system the engine takes more, but every board must answer alike.
    if model.network().layers.len() > BOARD_LAYERS {
        return Err(Refusal::Unsupported);
    }
    if usize::from(model.input().channels.max(model.output().channels)) > VALUES {
        return Err(Refusal::Channels(VALUES as u16));
    }
    let available = arena.len() as u32;
    let tested = plan(model, arena, stream).and_then(Stream::self_test);
    tested.map_err(|error| {
        *stream = None;
        match error {
            RunError::Arena { needed } => Refusal::Arena { needed: needed as u32, available },
            _ => Refusal::SelfTest,
        }
    })
}

// Not inlined, so that the copies which it makes are off the stack before the self-test.
#[inline(never)]
fn plan<'a, 'room>(
    model: &'a Model<'a>,
    arena: &'a mut [u8],
    room: &'room mut Option<Stream<'a>>,
) -> Result<&'room mut Stream<'a>, RunError> {
    Ok(room.insert(Stream::new(model, arena)?))
}
