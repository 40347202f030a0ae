//! Faults of the link and of the board.

use std::time::Duration;

use engine::format::Numbers;
use engine::{Digest, Stream};
use firmware_sim::frame::{Deframer, Frame};
use firmware_sim::host::{Error, Fault, Link, Outcome, Session};
use firmware_sim::message::{Ready, Refusal, Reply, Request, Results, Room, VERSION};
use firmware_sim::{Board, partition, serve};

use crate::kit::{Vector, vector};

/// Both take more than eight requests.
fn long_runs() -> [Vector; 2] {
    ["tanh-sweep", "unet"].map(vector)
}

#[test]
fn each_link_fault_and_a_reset_are_noticed_and_overcome() {
    type Sign = fn(&Outcome) -> u64;
    let signs: [(Fault, Sign); 5] = [
        (Fault::Drop, |outcome| outcome.resent),
        (Fault::Repeat, |outcome| outcome.health.repeated_frames),
        (Fault::Reorder, |outcome| outcome.health.bad_frames),
        (Fault::Corrupt, |outcome| outcome.health.bad_frames),
        (Fault::Reset, |outcome| outcome.resets),
    ];
    for vector in long_runs() {
        for (fault, sign) in signs {
            let noticed: u64 =
                (0..5).map(|seed| sign(&vector.on_sim(&[fault], 0.2, seed).unwrap())).sum();
            assert!(noticed > 0, "{fault:?} left no trace in {}", vector.name);
        }
    }
}

#[test]
fn all_link_faults_at_once_still_give_the_right_digest() {
    let vector = vector("unet");
    for seed in 0..200 {
        vector.on_sim(&Fault::ALL[..5], 0.15, seed).unwrap();
    }
}

#[test]
fn a_flipped_bit_in_the_stored_model_is_a_named_error() {
    for vector in long_runs() {
        for (seed, kinds) in (0..20).zip([&[Fault::Flip], Fault::ALL].into_iter().cycle()) {
            let error = vector.on_sim(kinds, 0.1, seed).unwrap_err();
            assert!(matches!(error, Error::Refused(Refusal::Damaged)), "{error}");
        }
    }
}

#[test]
fn a_dead_link_is_a_named_error() {
    for fault in [Fault::Drop, Fault::Corrupt] {
        let error = vector("unet").on_sim(&[fault], 1.0, 0).unwrap_err();
        assert!(matches!(error, Error::Silent(_)), "{error}");
    }
}

/// A board that answers `Begin` as given, and everything else with one fixed reply.
struct Mock {
    model: u32,
    reply: Reply<'static>,
    pending: Option<Vec<u8>>,
}

impl Link for Mock {
    fn send(&mut self, mut frame: &[u8]) -> Result<(), Error> {
        let mut deframer = Deframer::<8192>::default();
        let Frame { sequence, message } = deframer.next(&mut frame).unwrap().unwrap();
        let message = match message {
            Request::Begin { .. } => {
                let room = Room { slot_bytes: None, ram_bytes: 1 << 20 };
                Reply::Ready(Ready {
                    model: Some(self.model),
                    room,
                    frame_values: 64,
                    ..Ready::default()
                })
            }
            _ => self.reply.clone(),
        };
        self.pending = Frame { sequence, message }.encode(&mut [0; 128]).map(Vec::from);
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.pending.take())
    }
}

#[test]
fn a_board_that_misbehaves_is_a_named_error() {
    let vector = vector("dense-tanh");
    let error = |model, reply| {
        let link = Box::new(Mock { model, reply, pending: None });
        vector.through(Session::new(link, &vector.file).unwrap()).unwrap_err()
    };
    let right = partition::checksum(&vector.file);
    let took = |taken| Reply::Results(Results { taken, ..Results::default() });
    assert!(matches!(error(!right, Reply::Accepted), Error::WrongModel));
    assert!(matches!(error(right, Reply::Lost), Error::Resetting(_)));
    assert!(matches!(error(right, took(0)), Error::Protocol));
    assert!(matches!(error(right, took(1)), Error::Digest));

    let (values, digest) = (Numbers::new(&[0; 8]), Digest::of(&[0.0; 2]));
    let pixel = Results { taken: 1, samples: 1, values, digest, ..Results::default() };
    let miscounted = Results { withheld: 2, ..pixel.clone() };
    let unasked = Results { quick_look: values, ..pixel };
    for results in [miscounted, unasked] {
        assert!(matches!(error(right, Reply::Results(results)), Error::Protocol));
    }
}

/// A board whose host sends one frame.
struct Once {
    incoming: Vec<u8>,
    written: Vec<u8>,
}

impl Board for Once {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        buffer[..self.incoming.len()].copy_from_slice(&self.incoming);
        self.incoming.drain(..).len()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.written.extend(bytes);
    }
}

#[test]
fn a_board_that_cannot_work_says_why() {
    let refusal = |partition: &[u8], arena, version| {
        let begin = Frame { sequence: 9, message: Request::Begin { version, quick_look: false } };
        let mut board =
            Once { incoming: begin.encode(&mut [0; 32]).unwrap().into(), written: Vec::new() };
        serve(&mut board, partition, &mut vec![0; arena]);
        let (mut deframer, mut written) = (Deframer::<128>::default(), &board.written[..]);
        assert_eq!(
            deframer.next(&mut written),
            Some(Ok(Frame { sequence: 0, message: Reply::Listening }))
        );
        match deframer.next(&mut written).unwrap().unwrap().message {
            Reply::Refused(refusal) | Reply::Ready(Ready { refusal: Some(refusal), .. }) => refusal,
            other => panic!("{other:?}"),
        }
    };
    let vector = vector("unet");
    let (stored, bytes) = (partition::image(&vector.file), Stream::arena_bytes(&vector.model()));
    let (needed, available) = (bytes as u32, bytes as u32 - 1);
    assert_eq!(refusal(&stored, bytes - 1, VERSION), Refusal::Arena { needed, available });
    assert_eq!(refusal(&stored, bytes, VERSION + 1), Refusal::Version(VERSION));
    assert_eq!(refusal(&[0xff; 64], bytes, VERSION), Refusal::Damaged);

    let mut network = vector.model().network().clone();
    network.self_test.digest ^= 1;
    let stored = partition::image(&network.encode::<Vec<u8>>().unwrap());
    assert_eq!(refusal(&stored, bytes, VERSION), Refusal::SelfTest);
}
