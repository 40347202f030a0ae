//! The application on a thread of this process.
//!
//! The board says when it waits for bytes, so a lost frame costs no time and a seed always gives
//! the same history.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{thread, time::Duration};

use super::sim_flash::{Power, SimFlash, Supply};
use super::{Error, Link, Rig};
use crate::{Board, Slots, partition, serve, serve_slots};

/// What RAM holds when the board wakes.
const UNSET: u8 = 0xa5;

enum Stimulus {
    Bytes(Vec<u8>),
    Reset,
    Overwrite(Vec<u8>),
}

struct Simulated {
    stimuli: Receiver<Stimulus>,
    /// For each stimulus, the frames that it brought about.
    answers: Sender<Vec<Vec<u8>>>,
    unread: VecDeque<u8>,
    written: Vec<Vec<u8>>,
    /// The partition, if it has changed since start-up.
    overwritten: Option<Vec<u8>>,
    /// Whether the host's end still exists.
    wanted: bool,
}

impl Board for Simulated {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        while self.unread.is_empty() {
            _ = self.answers.send(std::mem::take(&mut self.written));
            match self.stimuli.recv() {
                Ok(Stimulus::Bytes(bytes)) => self.unread = bytes.into(),
                Ok(Stimulus::Overwrite(partition)) => self.overwritten = Some(partition),
                end @ (Ok(Stimulus::Reset) | Err(_)) => {
                    self.wanted = end.is_ok();
                    return 0;
                }
            }
        }
        self.unread.read(buffer).unwrap_or(0)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.written.push(bytes.to_vec());
    }

    // Safe Rust cannot change borrowed weights, so the engine reads a copy made at start-up.
    fn reread<'a>(&'a self, partition: &'a [u8]) -> &'a [u8] {
        self.overwritten.as_deref().unwrap_or(partition)
    }
}

/// The host's end of a board in this process. Its clones lead to the same board.
#[derive(Clone)]
pub struct Sim {
    wires: Arc<Mutex<Wires>>,
    power: Power,
}

struct Wires {
    stimuli: Sender<Stimulus>,
    answers: Receiver<Vec<Vec<u8>>>,
    frames: VecDeque<Vec<u8>>,
}

impl Sim {
    /// A board that was flashed with the model `file`, and keeps any other in its RAM.
    pub fn holding(file: &[u8], ram_bytes: usize) -> Result<Self, Error> {
        let mut partition = partition::image(file);
        Self::start(Power::default(), move |board| {
            if let Some(changed) = board.overwritten.take() {
                partition = changed;
            }
            serve(board, &partition, &mut vec![UNSET; ram_bytes]);
        })
    }

    /// A board without a model, whose flash is divided into two slots.
    pub fn with_slots(flash_bytes: usize, ram_bytes: usize) -> Result<Self, Error> {
        let power = Power::default();
        let mut slots = Slots::new(SimFlash::erased(flash_bytes, power.clone()), 0..flash_bytes);
        Self::start(power, move |board| serve_slots(board, &mut slots, &mut vec![UNSET; ram_bytes]))
    }

    /// Has the power fail once this many more bytes of flash have been erased or written.
    pub fn cut_power_after(&self, bytes: usize) {
        self.power.set(Supply::Failing { bytes });
    }

    /// Starts the board again, on steady power, with nothing but its flash.
    pub fn power_cycle(&self) -> Result<(), Error> {
        self.power.set(Supply::Steady);
        self.wires().apply(Stimulus::Reset)
    }

    /// Runs `boot` at the start and after each reset.
    fn start(
        power: Power,
        mut boot: impl FnMut(&mut Simulated) + Send + 'static,
    ) -> Result<Self, Error> {
        let ((stimuli, board_stimuli), (board_answers, answers)) =
            (mpsc::channel(), mpsc::channel());
        let mut board = Simulated {
            stimuli: board_stimuli,
            answers: board_answers,
            unread: VecDeque::new(),
            written: Vec::new(),
            overwritten: None,
            wanted: true,
        };
        thread::Builder::new().spawn(move || {
            while board.wanted {
                boot(&mut board);
            }
        })?;
        let mut wires = Wires { stimuli, answers, frames: VecDeque::new() };
        wires.settle()?;
        Ok(Self { wires: Arc::new(Mutex::new(wires)), power })
    }

    fn wires(&self) -> MutexGuard<'_, Wires> {
        self.wires.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wires {
    fn apply(&mut self, stimulus: Stimulus) -> Result<(), Error> {
        _ = self.stimuli.send(stimulus);
        self.settle()
    }

    /// Waits until the board waits.
    fn settle(&mut self) -> Result<(), Error> {
        self.frames.extend(self.answers.recv().map_err(|_| Error::Closed(String::new()))?);
        Ok(())
    }
}

impl Link for Sim {
    fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        let mut wires = self.wires();
        wires.apply(Stimulus::Bytes(frame.to_vec()))?;
        if self.power.get() == Supply::Off {
            wires.frames.clear();
            return Err(Error::Closed("its power failed".to_owned()));
        }
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.wires().frames.pop_front())
    }
}

impl Rig for Sim {
    fn reset(&mut self) -> Result<(), Error> {
        self.power_cycle()
    }

    fn overwrite(&mut self, partition: &[u8]) -> Result<(), Error> {
        self.wires().apply(Stimulus::Overwrite(partition.to_vec()))
    }
}
