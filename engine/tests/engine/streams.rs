//! Streams of any length, cut anywhere, against the reference on the whole signal.

use engine::format::Layout;
use engine::{Engine, Kernel, Model, Timestream};

use crate::draft::{Draft, bits, dirty, room, with_engine};
use crate::random::{Kind, Random};

/// The reference's outputs for a whole signal, which it runs as one patch. Both are `[step][channel]`.
fn whole(draft: &Draft, signal: &[f32]) -> Vec<f32> {
    let steps = signal.len() / usize::from(draft.entry.shape.channels);
    let Some(mut draft) = draft.with_length(steps as u16) else { return vec![] };
    (draft.entry.layout, draft.exit.layout) = (Layout::ChannelsLast, Layout::ChannelsLast);
    with_engine(&draft.encode(), Kernel::Reference, |engine, arena| {
        let mut output = room(engine, signal);
        engine.run(signal, &mut output, arena).unwrap();
        output
    })
}

/// A signal of this many `steps`, with glitches and gaps.
fn signal(random: &mut Random, draft: &Draft, steps: u16) -> Vec<f32> {
    let mut draft = draft.clone();
    (draft.entry.layout, draft.entry.shape.width) = (Layout::ChannelsLast, steps.clamp(1, 40));
    let mut signal = random.input(&draft, usize::from(steps).div_ceil(40));
    signal.truncate(usize::from(steps) * usize::from(draft.entry.shape.channels));
    signal
}

/// Feeds `signal` in random pieces, with random room for the outputs, in memory that moves.
fn in_pieces(random: &mut Random, engine: &Engine, signal: &[f32]) -> Vec<f32> {
    let (model, stream) =
        (engine.model(), engine.timestream(random.pick(&[1, 3, 16, 100, 5000])).unwrap());
    let [inputs, outputs] =
        [model.input(), model.output()].map(|shape| usize::from(shape.channels));
    let (mut state, mut arena) = (dirty(stream.state_bytes()), dirty(stream.arena_bytes()));
    stream.start(&mut state[1..]).unwrap();
    let (mut rest, mut all, mut withheld, most) =
        (signal, vec![], 0, random.pick(&[1, 4, 30, 1000]));
    let (latency, mut counts) = (model.latency(), vec![]);
    loop {
        let mut output = vec![0.0; (stream.burst() + random.int(0, most) as usize) * outputs];
        let piece = &rest[..rest.len().min(random.int(0, most) as usize * inputs)];
        let flow = match rest {
            [] => stream.finish(&mut state[1..], &mut output, &mut arena[1..]),
            _ => stream.feed(&mut state[1..], piece, &mut output, &mut arena[1..]),
        };
        let flow = flow.unwrap();
        (rest, withheld) = (&rest[flow.taken * inputs..], withheld + flow.withheld);
        all.extend(&output[..flow.given * outputs]);
        if flow.taken > 0 {
            counts.push(((signal.len() - rest.len()) / inputs, all.len() / outputs));
        }
        if random.one_in(20) {
            arena.fill(0x80);
        }
        if flow.ended {
            break;
        }
    }
    for &(fed, given) in counts.iter().rev().take(5) {
        assert!(given as u64 >= model.output_steps(fed.saturating_sub(latency) as u64), "late");
    }
    assert_eq!(model.output_steps((signal.len() / inputs) as u64), (all.len() / outputs) as u64);
    assert_eq!(withheld, all.iter().step_by(outputs).filter(|value: &&f32| value.is_nan()).count());
    all
}

#[test]
fn a_stream_passes_its_self_test_one_step_at_a_time() {
    for seed in 0..50 {
        let file = Random(seed).model(Kind::Stream).sealed();
        let model = Model::load(&file).unwrap();
        let stream = Timestream::portable(&model, 8).unwrap();
        let (mut state, mut arena) = (dirty(stream.state_bytes()), dirty(stream.arena_bytes()));
        let [inputs, outputs] = [model.input(), model.output()].map(|s| usize::from(s.channels));
        let mut floats = vec![0.0; inputs + stream.burst() * outputs];
        assert_eq!(stream.self_test(&mut state, &mut floats, &mut arena), Ok(()), "seed {seed}");
    }
}

#[test]
fn any_cutting_gives_the_bits_of_the_whole_signal() {
    let (mut given, mut withheld) = (0, 0);
    for seed in 0..500 {
        let mut random = Random(seed);
        let draft = random.model(Kind::Stream);
        for longest in [6, 250] {
            let steps = random.size(0, longest);
            let signal = signal(&mut random, &draft, steps);
            let expected = whole(&draft, &signal);
            for kernel in Kernel::available() {
                let found = with_engine(&draft.encode(), kernel, |engine, _| {
                    in_pieces(&mut random, engine, &signal)
                });
                assert!(bits(&found) == bits(&expected), "seed {seed}, {steps} steps, {kernel}");
            }
            given += expected.len();
            withheld += expected.iter().filter(|value| value.is_nan()).count();
        }
    }
    assert!(withheld > given / 50 && withheld < given / 2, "{withheld} of {given} withheld");
}
