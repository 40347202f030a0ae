//! One request and its reply, over a link that cannot be trusted.

use std::thread;
use std::time::{Duration, Instant};

use super::{Error, Event, Link, Observer};
use crate::frame::{BadFrame, Deframer, Frame, frame_bytes};
use crate::message::{MAX_VALUES, Reply, Request};

const BYTES: usize = frame_bytes(MAX_VALUES);
/// Each try waits this much longer than the last, which makes a little over two minutes in all.
const PATIENCE: Duration = Duration::from_millis(250);
const TRIES: u32 = 32;
/// What a serial line adds to each wait, besides the time of its bits: adapters hold bytes back.
const SERIAL_DELAY: Duration = Duration::from_millis(500);
/// A start bit, eight data bits and a stop bit.
const BITS_A_BYTE: u32 = 10;
/// How long an unknown device may take to show that it runs the firmware.
const GREETING: Duration = Duration::from_secs(6);
/// How long an unplugged device may stay away.
const ABSENCE: Duration = Duration::from_secs(120);

/// Why a session ended early.
pub(super) enum Break {
    /// The board has forgotten it; a new one may succeed.
    Lost,
    Failed(Error),
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a device has sent that has not yet shown itself to be the firmware.
#[derive(Default)]
struct Stranger {
    /// Its first bytes.
    heard: Vec<u8>,
    /// Whether it sent an intact frame that holds no reply, as an echo of the request does.
    framed: bool,
}

impl Stranger {
    const KEPT: usize = 4096;
    const QUOTED: usize = 40;

    fn diagnose(&self, baud: u32) -> Error {
        // At a wrong baud rate, about 4 in 10 bytes are text by chance.
        let is_text = |byte: &&u8| byte.is_ascii_graphic() || b" \t\r\n\x1b".contains(byte);
        let text: Vec<u8> = self.heard.iter().filter(is_text).copied().collect();
        let others = self.heard.iter().filter(|&&byte| byte != 0).count() - text.len();
        if self.heard.is_empty() {
            Error::Mute
        } else if self.framed {
            Error::Foreign("an echo, or messages of its own".to_owned())
        } else if text.len() >= 2 && 4 * others <= text.len() {
            let start = text[..text.len().min(Self::QUOTED)].trim_ascii();
            Error::Foreign(format!("\"{}\"", start.escape_ascii()))
        } else {
            Error::Garbled(baud)
        }
    }
}

pub(super) struct Exchange {
    pub link: Box<dyn Link>,
    deframer: Deframer<BYTES>,
    sequence: u32,
    /// `None` once the other end is known to be the firmware.
    stranger: Option<Stranger>,
    /// Requests sent again.
    pub resent: u64,
    /// Bytes sent and received.
    pub bytes: u64,
}

impl Exchange {
    pub fn new(link: Box<dyn Link>) -> Self {
        let stranger = link.baud().map(|_| Stranger::default());
        Self { link, deframer: Deframer::default(), sequence: 0, stranger, resent: 0, bytes: 0 }
    }

    /// Sends `message` until its reply comes, and has `read` make something of that. A reply that
    /// `read` cannot use is an error.
    pub fn ask<T>(
        &mut self,
        observer: &mut Observer,
        message: Request,
        read: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, Break> {
        match self.try_asking(observer, message, read) {
            Err(Break::Failed(Error::Unplugged)) => {
                self.await_return(observer)?;
                Err(Break::Lost)
            }
            other => other,
        }
    }

    /// Like [`ask`](Self::ask), for a request that is merely accepted.
    pub fn tell(&mut self, observer: &mut Observer, message: Request) -> Result<(), Break> {
        self.ask(observer, message, |reply| (reply == Reply::Accepted).then_some(()))
    }

    fn try_asking<T>(
        &mut self,
        observer: &mut Observer,
        message: Request,
        read: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, Break> {
        self.sequence = self.sequence.wrapping_add(1);
        let (sequence, mut buffer) = (self.sequence, [0; BYTES]);
        let request = Frame { sequence, message }.encode(&mut buffer).ok_or(Error::Protocol)?;
        let bits = Duration::from_secs((request.len() + BYTES) as u64) * BITS_A_BYTE;
        let transit =
            self.link.baud().map_or(Duration::ZERO, |baud| SERIAL_DELAY + bits / baud.max(1));
        for attempt in 1..=TRIES {
            self.link.send(request)?;
            self.bytes += request.len() as u64;
            let sent = Instant::now();
            loop {
                let wait =
                    if self.stranger.is_some() { GREETING } else { transit + PATIENCE * attempt };
                let Some(patience) = wait.checked_sub(sent.elapsed()) else { break };
                let Some(chunk) = self.link.receive(patience)? else { break };
                self.bytes += chunk.len() as u64;
                if let Some(Stranger { heard, .. }) = &mut self.stranger {
                    heard.extend(chunk.iter().take(Stranger::KEPT - heard.len()));
                }
                // What follows the reply can only be a copy of it, or older.
                let mut incoming = &chunk[..];
                while let Some(frame) = self.deframer.next(&mut incoming) {
                    let frame = match (frame, &mut self.stranger) {
                        (Ok(frame), _) => frame,
                        (Err(BadFrame::Unknown), Some(stranger)) => {
                            stranger.framed = true;
                            continue;
                        }
                        (Err(_), _) => continue,
                    };
                    self.stranger = None;
                    match frame.message {
                        _ if frame.sequence != sequence => {}
                        Reply::Listening => {}
                        Reply::Lost => return Err(Break::Lost),
                        Reply::Refused(refusal) => return Err(Error::Refused(refusal).into()),
                        reply => return Ok(read(reply).ok_or(Error::Protocol)?),
                    }
                }
            }
            if let Some((stranger, baud)) = self.stranger.as_ref().zip(self.link.baud()) {
                return Err(stranger.diagnose(baud).into());
            }
            observer(Event::Waiting)?;
            self.resent += 1;
        }
        Err(Error::Silent(TRIES).into())
    }

    /// Waits until the device is there again. It need not be the same one.
    fn await_return(&mut self, observer: &mut Observer) -> Result<(), Error> {
        observer(Event::Unplugged)?;
        let unplugged = Instant::now();
        while unplugged.elapsed() < ABSENCE {
            thread::sleep(PATIENCE);
            if self.link.reconnect() {
                (self.stranger, self.deframer) = (Some(Stranger::default()), Deframer::default());
                return Ok(());
            }
            observer(Event::Waiting)?;
        }
        Err(Error::Unplugged)
    }
}
