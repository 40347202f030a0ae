//! Signals of any length over the link.

use engine::{Kernel, Model, Samples};
use firmware_sim::host::{Fault, Faults, Platform};

use crate::draft::{bits, with_engine};
use crate::random::{Kind, Random};

/// The outputs of a whole signal on the reference kernel, and the steps withheld.
fn reference(file: &[u8], input: &[f32]) -> (Vec<f32>, usize) {
    with_engine(file, Kernel::Reference, |engine, _| {
        let (plan, model) = (engine.timestream(256).unwrap(), engine.model());
        let steps = model.output_steps((input.len() / usize::from(model.input().channels)) as u64);
        let channels = usize::from(model.output().channels);
        let mut output = vec![0.0; steps as usize * channels];
        let (mut state, mut arena) = (vec![0; plan.state_bytes()], vec![0; plan.arena_bytes()]);
        plan.start(&mut state).unwrap();
        let body = plan.feed(&mut state, input, &mut output, &mut arena).unwrap();
        let tail =
            plan.finish(&mut state, &mut output[body.given * channels..], &mut arena).unwrap();
        (output, body.withheld + tail.withheld)
    })
}

#[test]
fn floats_and_counts_of_any_length_give_the_references_bits_through_faults_and_a_reset() {
    let mut resets = 0;
    for seed in 0..60 {
        let mut random = Random(seed);
        let file = random.model(Kind::Stream).sealed();
        let channels = usize::from(Model::load(&file).unwrap().input().channels);
        let values = channels * random.pick(&[0, 1, 9, 6000 / channels, 9000 / channels]);
        let counts: Vec<i16> = (0..values)
            .map(|_| if random.one_in(500) { i16::MIN } else { random.int(-1, 1) as i16 })
            .collect();
        let floats: Vec<f32> = counts.iter().map(|&count| count.into()).collect();
        let (expected, withheld) = reference(&file, &floats);
        for input in [Samples::Floats(&floats), Samples::Counts(&counts)] {
            let faults = Faults { kinds: Fault::ALL[..5].to_vec(), rate: 0.05, seed };
            let (mut session, mut output) =
                (Platform::SIM.start(&file, &faults).unwrap(), vec![0.0; expected.len()]);
            let outcome = session.run_stream(input, &mut output, &mut |_| Ok(()));
            let outcome = outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(bits(&output) == bits(&expected) && outcome.missing == withheld, "seed {seed}");
            resets += outcome.resets;
        }
    }
    assert!(resets > 30, "only {resets} resets were met");
}
