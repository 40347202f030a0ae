//! The application on a thread of this process.
//!
//! The board says when it waits for bytes, so a lost frame costs no time and a seed always gives
//! the same history.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{thread, time::Duration};

use super::{Error, Link, Rig};
use crate::{Board, serve};

enum Event {
    Bytes(Vec<u8>),
    Reset,
    Overwrite(Vec<u8>),
}

struct Simulated {
    events: Receiver<Event>,
    /// For each event, the frames that it brought about.
    answers: Sender<Vec<Vec<u8>>>,
    unread: VecDeque<u8>,
    written: Vec<Vec<u8>>,
    partition: Vec<u8>,
    powered: bool,
}

impl Board for Simulated {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        while self.unread.is_empty() {
            _ = self.answers.send(std::mem::take(&mut self.written));
            match self.events.recv() {
                Ok(Event::Bytes(bytes)) => self.unread = bytes.into(),
                Ok(Event::Overwrite(partition)) => self.partition = partition,
                end => {
                    self.powered = end.is_ok();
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
    fn reread<'a>(&'a self, _: &'a [u8]) -> &'a [u8] {
        &self.partition
    }
}

/// The host's end of a simulated board.
pub(super) struct Sim {
    events: Sender<Event>,
    answers: Receiver<Vec<Vec<u8>>>,
    frames: VecDeque<Vec<u8>>,
}

impl Sim {
    pub fn start(partition: Vec<u8>, arena_bytes: usize) -> Result<Self, Error> {
        let ((events, board_events), (board_answers, answers)) = (mpsc::channel(), mpsc::channel());
        let mut board = Simulated {
            events: board_events,
            answers: board_answers,
            unread: VecDeque::new(),
            written: Vec::new(),
            partition,
            powered: true,
        };
        thread::Builder::new().spawn(move || {
            while board.powered {
                let partition = board.partition.clone();
                // RAM does not wake up zeroed.
                serve(&mut board, &partition, &mut vec![0xa5; arena_bytes]);
            }
        })?;
        let mut sim = Self { events, answers, frames: VecDeque::new() };
        sim.settle()?;
        Ok(sim)
    }

    fn apply(&mut self, event: Event) -> Result<(), Error> {
        _ = self.events.send(event);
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
        self.apply(Event::Bytes(frame.to_vec()))
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.frames.pop_front())
    }
}

impl Rig for Sim {
    fn reset(&mut self) -> Result<(), Error> {
        self.apply(Event::Reset)
    }

    fn overwrite(&mut self, partition: &[u8]) -> Result<(), Error> {
        self.apply(Event::Overwrite(partition.to_vec()))
    }
}
