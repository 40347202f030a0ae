//! Every kernel, batch size, order and thread count gives the reference's bits.

use std::collections::BTreeSet;

use engine::{Digest, Kernel, RunError, Threads};

use crate::draft::{bits, room, run, with_engine};
use crate::random::{Kind, Random};

fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len() / rows;
    (0..values.len()).map(|n| values[n % rows * columns + n / rows]).collect()
}

/// Runs seeded models on every kernel, and checks that enough samples were in range to mean much.
fn agree(kind: Kind, models: u64, most_samples: i32) {
    let (mut samples, mut missing) = (0, 0);
    for seed in 0..models {
        let mut random = Random(seed);
        let (draft, count) = (random.model(kind), random.int(1, most_samples) as usize);
        missing += run(&draft.encode(), &random.input(&draft, count)).1;
        samples += count;
    }
    assert!(missing > samples / 20 && missing < samples / 2, "{missing} of {samples} missing");
}

#[test]
fn kernels_agree_on_random_per_pixel_models() {
    agree(Kind::Pixels, 1000, 400);
}

#[test]
fn kernels_agree_on_random_patch_models() {
    agree(Kind::Patch, 600, 3);
}

#[test]
fn kernels_agree_on_random_stream_models() {
    agree(Kind::Stream, 600, 2);
}

#[test]
fn kernels_agree_at_the_limits_of_the_format() {
    for seed in 0..60 {
        let mut random = Random(seed);
        let draft = random.extreme(seed);
        run(&draft.encode(), &random.input(&draft, 2));
    }
}

#[test]
fn batch_size_and_planes_do_not_matter() {
    for seed in 0..40 {
        let mut random = Random(seed);
        let draft = random.model(Kind::Pixels);
        let (file, input) = (draft.encode(), random.input(&draft, 333));
        let (expected, missing) = run(&file, &input);
        let (inputs, outputs) = (input.len() / 333, expected.len() / 333);
        for kernel in Kernel::available() {
            with_engine(&file, kernel, |engine, arena| {
                for batch in [1, 7, 16, 32, 100] {
                    let mut output = room(engine, &input);
                    let parts =
                        input.chunks(batch * inputs).zip(output.chunks_mut(batch * outputs));
                    let found: usize = parts.map(|(x, y)| engine.run(x, y, arena).unwrap()).sum();
                    assert_eq!((bits(&output), found), (bits(&expected), missing), "{kernel}");
                }
                let mut planes = room(engine, &input);
                let found = engine.run_planes(&transposed(&input, 333), &mut planes, arena);
                assert_eq!(found, Ok(missing));
                assert_eq!(bits(&transposed(&planes, outputs)), bits(&expected), "{kernel}");
                assert_eq!(engine.run(&[], &mut [], arena), Ok(0));
            });
        }
    }
}

/// Claims some threads, and does the second job first.
struct Backwards(usize);

impl Threads for Backwards {
    fn count(&self) -> usize {
        self.0
    }

    fn join(&self, first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        second();
        first();
    }
}

#[test]
fn the_split_among_threads_does_not_matter() {
    for seed in 0..60 {
        let mut random = Random(seed);
        let draft = random.model(Kind::Patch);
        let (file, input) = (draft.encode(), random.input(&draft, 2));
        with_engine(&file, Kernel::fastest(), |engine, arena| {
            let results = [1, 2, 7].map(|threads| {
                let mut output = room(engine, &input);
                arena.fill(threads as u8);
                let missing = engine.run_on(&Backwards(threads), &input, &mut output, arena);
                (bits(&output), missing)
            });
            assert!(results.iter().all(|result| *result == results[0]), "seed {seed}");
        });
    }
}

#[test]
fn an_arena_one_byte_short_is_refused_and_so_are_ragged_buffers() {
    for kind in Kind::ALL {
        let draft = Random(3).model(kind);
        let input = Random(4).input(&draft, 2);
        for kernel in Kernel::available() {
            with_engine(&draft.encode(), kernel, |engine, arena| {
                let (mut output, needed) = (room(engine, &input), arena.len());
                let short = engine.run(&input, &mut output, &mut arena[1..]);
                assert_eq!(short, Err(RunError::Arena { needed }));
                assert_eq!(engine.run(&input[1..], &mut output, arena), Err(RunError::Length));
                assert_eq!(engine.run(&input, &mut output[1..], arena), Err(RunError::Length));
            });
        }
    }
}

#[test]
fn the_self_test_passes_only_with_its_own_digest() {
    for kind in Kind::ALL {
        let mut draft = Random(8).model(kind);
        let test = |file: &[u8], kernel| {
            with_engine(file, kernel, |engine, arena| {
                let mut input = vec![0.0; engine.model().input().values()];
                let mut output = room(engine, &input);
                let found = engine.test_digest(&mut input, &mut output, arena).unwrap();
                engine.model().check_test(found)
            })
        };
        let Err(RunError::SelfTest { found, .. }) = test(&draft.encode(), Kernel::Reference) else {
            panic!("a wrong digest passed");
        };
        draft.self_test.digest = found;
        Kernel::available().for_each(|kernel| assert_eq!(test(&draft.encode(), kernel), Ok(())));
    }
}

#[test]
fn the_digest_is_xxh64() {
    assert_eq!(Digest::of(&[]), 0xef46_db37_51d8_e999);
    assert_eq!(Digest::of(&[1.0, -2.5]), 0xec08_26b1_12b5_467b);
}

#[test]
fn random_models_cover_every_operator_and_activation() {
    for (kind, operators) in [(Kind::Pixels, 4), (Kind::Patch, 11), (Kind::Stream, 11)] {
        let layers = (0..300).flat_map(|seed| Random(seed).model(kind).layers);
        let (ops, activations): (BTreeSet<_>, BTreeSet<_>) =
            layers.map(|layer| (layer.op.name(), layer.activation.name())).unzip();
        assert_eq!((ops.len(), activations.len()), (operators, 6), "{kind:?}: {ops:?}");
    }
}
