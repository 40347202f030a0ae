//! The conformance kit and random models, on this processor and through the application.

use engine::format::{Activation, BOARD_LAYERS, Op, Shape};
use engine::{Digest, Engine, Kernel, RunError, Stream};
use firmware_sim::host::{Error, Faults, Platform};
use firmware_sim::message::Refusal;

use crate::draft::{self, Draft, bits};
use crate::kit::{kit, vector};
use crate::random::{Kind, Random};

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

#[test]
fn the_application_gives_the_references_bits_on_random_models() {
    for seed in 0..300 {
        let mut random = Random(seed);
        let draft = random.model(Kind::ALL[seed as usize % 3]);
        let (input, file) = (random.input(&draft, 3), draft.sealed());
        let (expected, missing) = draft::with_engine(&file, Kernel::Reference, |engine, arena| {
            let mut output = draft::room(engine, &input);
            let missing = engine.run(&input, &mut output, arena).unwrap();
            (output, missing)
        });
        let mut output = vec![0.0; expected.len()];
        let mut session = Platform::SIM.start(&file, &Faults::default()).unwrap();
        let outcome =
            session.run(&input, &mut output).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!((bits(&output), outcome.missing), (bits(&expected), missing), "seed {seed}");
    }
}

#[test]
fn every_board_takes_the_same_number_of_layers() {
    let deep = |layers: usize| {
        let (shape, mut draft) = (Shape::pixel(2), Draft::new(Shape::pixel(2)));
        for source in 0..layers as u16 {
            draft = draft.then(&[source], shape, Op::Identity, Activation::Linear);
        }
        Platform::SIM.start(&draft.sealed(), &Faults::default())?.run(&[1.0, 2.0], &mut [0.0; 2])
    };
    assert!(deep(BOARD_LAYERS).is_ok());
    assert!(matches!(deep(BOARD_LAYERS + 1), Err(Error::Refused(Refusal::Unsupported))));
}
