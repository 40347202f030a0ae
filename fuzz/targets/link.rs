//! Both ends of the link. The first byte chooses the end and the model, and the rest is records of
//! a length, a manner and that many bytes. Most records are framed with a right CRC and number.
#![no_main]

use std::collections::VecDeque;
use std::io::Read;
use std::time::Duration;

use engine::{Digest, Model, Samples, Stream};
use firmware_sim::frame::{Deframer, Frame, frame_bytes};
use firmware_sim::host::{Error, Link, Session};
use firmware_sim::message::{MAX_VALUES, Reply, Request};
use firmware_sim::{Board, partition, serve};

const BYTES: usize = frame_bytes(MAX_VALUES);
const MODELS: [&[u8]; 6] = [
    include_bytes!("../../tests/conformance/dense-graph.sieve"),
    include_bytes!("../../tests/conformance/exit-overflow.sieve"),
    include_bytes!("../../tests/conformance/pool-upsample.sieve"),
    include_bytes!("../../tests/conformance/unet.sieve"),
    include_bytes!("../../tests/conformance/passes.sieve"),
    include_bytes!("../../tests/conformance/stream-strided.sieve"),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, mut rest)) = bytes.split_first() else { return };
    let mut records = VecDeque::new();
    while let Some(&[length, manner]) = rest.split_off(..2) {
        let length = usize::from(length) << (manner >> 5);
        let body = rest.split_off(..length.min(rest.len())).unwrap_or_default();
        records.push_back(Record { manner, body: body.to_vec() });
    }
    let file = MODELS[usize::from(choice % 4 + choice / 16 * 4) % MODELS.len()];
    if choice & 4 == 0 { board(file, records) } else { host(file, records, choice & 8 != 0) }
});

struct Record {
    manner: u8,
    body: Vec<u8>,
}

impl Record {
    /// The bytes on the wire, when `sequence` is the number that is due.
    fn wire(&self, sequence: u32) -> Vec<u8> {
        let sequence = match self.manner % 8 {
            0 => return self.body.clone(),
            1 => sequence.wrapping_sub(1),
            2 => u32::MAX,
            _ => sequence,
        };
        let mut frame = postcard::to_extend(&sequence, Vec::new()).unwrap();
        frame.extend(&self.body);
        let checksum = const { crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC) }.checksum(&frame);
        frame.extend(checksum.to_le_bytes());
        let mut wire = vec![0; cobs::max_encoding_length(frame.len()) + 2];
        let length = cobs::encode(&frame, &mut wire[1..]);
        wire.truncate(length + 2);
        wire
    }
}

/// A board whose host sends the records.
struct Scripted {
    records: VecDeque<Record>,
    unread: VecDeque<u8>,
    answered: u32,
}

impl Board for Scripted {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        while self.unread.is_empty()
            && let Some(mut record) = self.records.pop_front()
        {
            // The CRC must follow the message at once.
            if let Ok((_, rest)) = postcard::take_from_bytes::<Request>(&record.body) {
                record.body.truncate(record.body.len() - rest.len());
            }
            self.unread = record.wire(self.answered.wrapping_add(1)).into();
        }
        self.unread.read(buffer).unwrap()
    }

    /// Every answer is one sound frame.
    fn write(&mut self, mut bytes: &[u8]) {
        let mut deframer = Deframer::<BYTES>::default();
        let Frame { sequence, message } = deframer.next::<Reply>(&mut bytes).unwrap().unwrap();
        assert!(bytes.is_empty());
        if !matches!(message, Reply::Lost | Reply::Listening) {
            self.answered = sequence;
        }
    }
}

fn board(file: &[u8], records: VecDeque<Record>) {
    // With room for an uploaded model too.
    let mut arena = vec![0xa5; Stream::arena_bytes(&Model::load(file).unwrap()) + 1024];
    let mut board = Scripted { records, unread: VecDeque::new(), answered: 0 };
    serve(&mut board, &partition::image(file), &mut arena);
}

/// A link whose board answers with the records, their model checksum and digest made right.
struct Replies {
    records: VecDeque<Record>,
    checksum: u32,
    digest: Digest,
    asked: u32,
}

impl Link for Replies {
    fn send(&mut self, mut frame: &[u8]) -> Result<(), Error> {
        let mut deframer = Deframer::<BYTES>::default();
        self.asked = deframer.next::<Request>(&mut frame).unwrap().unwrap().sequence;
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>, Error> {
        let Some(mut record) = self.records.pop_front() else { return Ok(None) };
        if let Ok(mut reply) = postcard::from_bytes::<Reply>(&record.body.clone())
            && record.manner % 8 > 3
        {
            match &mut reply {
                Reply::Ready(ready) => {
                    (ready.model, self.digest) = (Some(self.checksum), Digest::default())
                }
                Reply::Results(results) => {
                    self.digest.update(&results.values.iter().collect::<Vec<_>>());
                    results.digest = self.digest.value();
                }
                _ => {}
            }
            record.body = postcard::to_extend(&reply, Vec::new()).unwrap();
        }
        Ok(Some(record.wire(self.asked)))
    }
}

fn host(file: &[u8], records: VecDeque<Record>, quick_look: bool) {
    let model = Model::load(file).unwrap();
    let (checksum, digest) = (partition::checksum(file), Digest::default());
    let link = Box::new(Replies { records, checksum, digest, asked: 0 });
    let session = Session::new(link, file).unwrap();
    let mut session = if quick_look { session.with_quick_look() } else { session };
    if model.is_stream() {
        let (from, to) = (model.input().channels, model.output().channels);
        let mut output = vec![0.0; model.output_steps(9) as usize * usize::from(to)];
        let counts = vec![1; 9 * usize::from(from)];
        _ = session.run_stream(Samples::Counts(&counts), &mut output, &mut |_| Ok(()));
        return;
    }
    let samples = if model.is_per_pixel() { 3 } else { 1 };
    let mut output = vec![0.0; samples * model.output().values()];
    if let Ok(outcome) = session.run(&vec![1.0; samples * model.input().values()], &mut output) {
        assert!(outcome.missing <= samples);
        assert_eq!(outcome.quick_look.len(), if quick_look { output.len() / 2 } else { 0 });
    }
}
