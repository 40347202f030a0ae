//! Seeded mistreatment of a board and its link.

use std::collections::VecDeque;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Error, Link, Rig};

/// A reset or a flip comes before one of this many first requests.
const EARLY_REQUESTS: u64 = 8;

/// One way in which things go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Frames are lost.
    Drop,
    /// Frames arrive twice.
    Repeat,
    /// Frames are held back until a later one has passed.
    Reorder,
    /// Frames have a bit flipped.
    Corrupt,
    /// The board is reset once, in mid-run.
    Reset,
    /// One bit of the stored model flips, in mid-run.
    Flip,
}

impl Fault {
    /// Every kind.
    pub const ALL: &[Self] =
        &[Self::Drop, Self::Repeat, Self::Reorder, Self::Corrupt, Self::Reset, Self::Flip];

    /// Its name on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Drop => "drop",
            Self::Repeat => "repeat",
            Self::Reorder => "reorder",
            Self::Corrupt => "corrupt",
            Self::Reset => "reset",
            Self::Flip => "flip",
        }
    }
}

/// What is to go wrong. By default nothing does.
#[derive(Clone, Debug, PartialEq)]
pub struct Faults {
    /// The kinds.
    pub kinds: Vec<Fault>,
    /// The chance of each kind of link fault for each frame, in either direction.
    pub rate: f64,
    /// Chooses the frames and the bits.
    pub seed: u64,
}

impl Default for Faults {
    fn default() -> Self {
        Self { kinds: Vec::new(), rate: 0.02, seed: 0 }
    }
}

/// One direction of the link.
#[derive(Default)]
struct Wire {
    held: Option<Vec<u8>>,
    arrived: VecDeque<Vec<u8>>,
}

struct Dice {
    faults: Faults,
    generator: Xoshiro256PlusPlus,
}

impl Dice {
    fn strikes(&mut self, fault: Fault) -> bool {
        self.faults.kinds.contains(&fault) && self.generator.random::<f64>() < self.faults.rate
    }

    /// The request before which a fault of the board comes, if it does. The first is spared.
    fn moment(&mut self, fault: Fault) -> Option<u64> {
        self.faults.kinds.contains(&fault).then(|| self.generator.random_range(1..EARLY_REQUESTS))
    }

    fn flip(&mut self, bytes: &mut [u8]) {
        let bit = self.generator.random_range(0..8 * bytes.len());
        bytes[bit / 8] ^= 1 << (bit % 8);
    }

    fn carry(&mut self, wire: &mut Wire, mut frame: Vec<u8>) {
        if self.strikes(Fault::Drop) {
            return;
        }
        if self.strikes(Fault::Corrupt) {
            self.flip(&mut frame);
        }
        if self.strikes(Fault::Repeat) {
            wire.arrived.push_back(frame.clone());
        }
        if wire.held.is_none() && self.strikes(Fault::Reorder) {
            wire.held = Some(frame);
            return;
        }
        wire.arrived.push_back(frame);
        // Its own resending comes first, so it must stay longer to be truly out of order.
        wire.arrived.extend(wire.held.take_if(|_| self.generator.random_ratio(1, 2)));
    }
}

/// A link that inflicts [`Faults`].
pub(super) struct Faulty {
    rig: Box<dyn Rig>,
    partition: Vec<u8>,
    dice: Dice,
    /// Not counting those sent again, which depend on the board's speed.
    requests: u64,
    last_request: Vec<u8>,
    /// A UART delivers a frame in many pieces.
    partial_reply: Vec<u8>,
    reset_at: Option<u64>,
    flip_at: Option<u64>,
    up: Wire,
    down: Wire,
}

impl Faulty {
    pub fn new(rig: Box<dyn Rig>, partition: Vec<u8>, faults: &Faults) -> Self {
        let generator = Xoshiro256PlusPlus::seed_from_u64(faults.seed);
        let mut dice = Dice { faults: faults.clone(), generator };
        let (reset_at, flip_at) = (dice.moment(Fault::Reset), dice.moment(Fault::Flip));
        let (requests, last_request, partial_reply, up, down) = Default::default();
        Self {
            rig,
            partition,
            dice,
            requests,
            last_request,
            partial_reply,
            reset_at,
            flip_at,
            up,
            down,
        }
    }

    fn mistreat_board(&mut self) -> Result<(), Error> {
        if self.flip_at == Some(self.requests) {
            self.dice.flip(&mut self.partition);
            self.rig.overwrite(&self.partition)?;
        }
        if self.reset_at == Some(self.requests) {
            self.rig.reset()?;
        }
        Ok(())
    }
}

impl Link for Faulty {
    fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        if frame != self.last_request {
            self.mistreat_board()?;
            (self.requests, self.last_request) = (self.requests + 1, frame.to_vec());
        }
        self.dice.carry(&mut self.up, frame.to_vec());
        self.up.arrived.drain(..).try_for_each(|frame| self.rig.send(&frame))
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, Error> {
        while self.down.arrived.is_empty()
            && let Some(bytes) = self.rig.receive(patience)?
        {
            for byte in bytes {
                self.partial_reply.push(byte);
                if let [_, .., 0] = self.partial_reply[..] {
                    self.dice.carry(&mut self.down, std::mem::take(&mut self.partial_reply));
                }
            }
        }
        Ok(self.down.arrived.pop_front())
    }

    fn modelled_cycles(&self) -> Option<u64> {
        self.rig.modelled_cycles()
    }
}
