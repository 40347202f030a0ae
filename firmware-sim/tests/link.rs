//! The conformance kit on this processor and through the application, with and without faults.
//! `tests/platforms` runs the same vectors on the other processors.

use std::{fs, path::Path, time::Duration};

use engine::format::Numbers;
use engine::{Digest, Engine, Kernel, Model, RunError, Stream};
use firmware_sim::frame::{Deframer, Frame};
use firmware_sim::host::{Error, Fault, Faults, Link, Outcome, Platform, Session};
use firmware_sim::message::{Refusal, Reply, Request, Results, VERSION};
use firmware_sim::{Board, partition, serve};
use ndarray::ArrayD;

struct Vector {
    name: String,
    file: Vec<u8>,
    input: Vec<f32>,
    /// The digest, and the number of missing samples.
    expected: (u64, usize),
}

fn kit() -> Vec<Vector> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/conformance");
    let vector = |(name, input, digest, missing): (String, String, String, usize)| {
        let input: ArrayD<f32> = ndarray_npy::read_npy(folder.join(input)).unwrap();
        let expected = (u64::from_str_radix(&digest, 16).unwrap(), missing);
        let file = fs::read(folder.join(&name)).unwrap();
        Vector { name, file, input: input.into_iter().collect(), expected }
    };
    let mut table = csv::Reader::from_path(folder.join("digests.csv")).unwrap();
    table.deserialize().map(|row| vector(row.unwrap())).collect()
}

fn vector(name: &str) -> Vector {
    kit().into_iter().find(|vector| vector.name == format!("{name}.sieve")).unwrap()
}

impl Vector {
    fn model(&self) -> Model<'_> {
        Model::load(&self.file).unwrap()
    }

    fn output(&self) -> Vec<f32> {
        let model = self.model();
        vec![0.0; self.input.len() / model.input().values() * model.output().values()]
    }

    /// Never `Ok` with a wrong result.
    fn through(&self, mut session: Session) -> Result<Outcome, Error> {
        let mut output = self.output();
        let outcome = session.run(&self.input, &mut output)?;
        assert_eq!((Digest::of(&output), outcome.missing), self.expected, "{}", self.name);
        Ok(outcome)
    }

    fn on_sim(&self, kinds: &[Fault], rate: f64, seed: u64) -> Result<Outcome, Error> {
        self.through(
            Platform::SIM.start(&self.file, &Faults { kinds: kinds.to_vec(), rate, seed })?,
        )
    }
}

#[test]
fn every_kernel_gives_the_kits_digests() {
    for vector in kit() {
        for kernel in Kernel::available() {
            let mut packed = vec![0; Engine::packed_bytes(&vector.model(), kernel)];
            let engine = Engine::new(vector.model(), kernel, &mut packed).unwrap();
            let (mut output, mut arena) = (vector.output(), vec![0xa5; engine.arena_bytes()]);
            let missing = engine.run(&vector.input, &mut output, &mut arena).unwrap();
            assert_eq!(
                (Digest::of(&output), missing),
                vector.expected,
                "{} on {kernel}",
                vector.name
            );
        }
    }
}

#[test]
fn the_application_gives_the_kits_digests() {
    for vector in kit() {
        let outcome = vector.on_sim(&[], 0.0, 0).unwrap();
        assert_eq!((outcome.resent, outcome.resets, outcome.health.bad_frames), (0, 0, 0));
    }
}

#[test]
fn the_stated_arena_is_enough_at_any_alignment_and_one_byte_less_is_refused() {
    for vector in kit() {
        let model = vector.model();
        let needed = Stream::arena_bytes(&model);
        let mut memory = vec![0xff; needed + 4];
        for arena in (0..4).map(|skip| skip..skip + needed) {
            let short = Stream::new(&model, &mut memory[arena.start..arena.end - 1]);
            assert_eq!(short.err(), Some(RunError::Arena { needed }));
            assert_eq!(Stream::new(&model, &mut memory[arena]).unwrap().self_test(), Ok(()));
        }
    }
}

#[test]
fn a_patch_that_needs_a_survey_is_not_fed_without_one() {
    let vector = vector("unet");
    let (model, mut arena) = (vector.model(), vec![0; 1 << 16]);
    let mut stream = Stream::new(&model, &mut arena).unwrap();
    stream.survey(&vector.input[..model.input().values() - 2]).unwrap();
    assert_eq!(stream.feed(&vector.input[..2], &mut [0.0; 2]), Err(RunError::Survey));
    assert_eq!(stream.survey(&vector.input[..4]), Err(RunError::Survey));
}

#[test]
fn health_tells_missing_input_from_input_out_of_range() {
    // Each has one NaN and one infinite sample; any other that is withheld is out of range.
    for (name, samples) in [("dense-tanh", 203), ("conv", 8), ("unet", 8)] {
        let vector = vector(name);
        let health = vector.on_sim(&[], 0.0, 0).unwrap().health;
        assert_eq!((health.samples, health.missing), (samples, 2));
        assert_eq!(health.out_of_range as usize, vector.expected.1 - 2);
    }
}

#[test]
fn some_of_the_kits_outputs_overflow() {
    // Five samples are withheld for their inputs.
    assert!((8..32).contains(&vector("exit-overflow").expected.1));
}

#[test]
fn quick_look_describes_each_output_pixel() {
    for vector in ["dense-tanh", "unet"].map(vector) {
        let session = Platform::SIM.start(&vector.file, &Faults::default()).unwrap();
        let mut output = vector.output();
        let outcome = session.with_quick_look().run(&vector.input, &mut output).unwrap();
        assert_eq!(
            (Digest::of(&output), 2 * outcome.quick_look.len()),
            (vector.expected.0, output.len())
        );
        for (look, &[q, u]) in outcome.quick_look.iter().zip(output.as_chunks().0) {
            assert_eq!(look.amplitude.is_nan(), q.is_nan());
            let error = (look.angle_degrees - u.atan2(q).to_degrees() / 2.0).abs();
            assert!(
                q.is_nan() || (error < 0.1 && (look.amplitude / q.hypot(u) - 1.0).abs() < 1e-6)
            );
        }
    }
}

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
            Request::Begin { .. } => Reply::Ready { model: self.model, frame_values: 64 },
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
    assert!(matches!(error(!right, Reply::Lost), Error::WrongModel));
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
        match Deframer::<128>::default().next(&mut &board.written[..]) {
            Some(Ok(Frame { sequence: 9, message: Reply::Refused(refusal) })) => refusal,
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
