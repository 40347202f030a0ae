//! A link over any blocking byte stream, such as a pipe or a serial port.

use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::{thread, time::Duration};

use super::{Error, Link};

/// A byte stream with a thread at each end, so that a stuck board cannot block the host.
#[derive(Debug)]
pub struct Port {
    outgoing: Sender<Vec<u8>>,
    incoming: Receiver<Vec<u8>>,
}

impl Port {
    /// Joins the two directions of a stream.
    pub fn new(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static) -> Self {
        let (outgoing, frames) = mpsc::channel::<Vec<u8>>();
        let (chunks, incoming) = mpsc::sync_channel(1024);
        thread::spawn(move || {
            frames.iter().try_for_each(|frame| to.write_all(&frame).and_then(|()| to.flush()))
        });
        thread::spawn(move || {
            let mut buffer = [0; 1 << 13];
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && chunks.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        Self { outgoing, incoming }
    }
}

impl Link for Port {
    fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        self.outgoing.send(frame.to_vec()).map_err(|_| Error::Closed(String::new()))
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, Error> {
        match self.incoming.recv_timeout(patience) {
            Err(RecvTimeoutError::Disconnected) => Err(Error::Closed(String::new())),
            chunk => Ok(chunk.ok()),
        }
    }
}
