//! Every output is accurate or withheld, and a glitch costs at most its own receptive field.

use engine::arithmetic::UNSEEN;
use engine::format::Activation::{Clip, LeakyRelu, Linear};
use engine::format::{Op, Passes, Version, Window};

use crate::draft::{Draft, bits, conv, floats, run, shape, window};
use crate::random::{GLITCHES, Kind, Random};

const SIDE: usize = 24;
/// Where the bright value lies.
const CENTRE: usize = 12;
/// Two 3×3 layers, of gain about 1 and with these weights over 2¹².
const WEIGHTS: [[i16; 9]; 2] = [
    [900, -1400, 300, 2100, 1700, -800, -1, 1200, -600],
    [-1100, 700, 1500, 400, 2300, -1300, 800, 2, -900],
];

/// A leaky network of one channel, whose layers each leave a bit of headroom. At exponent 4, σ = 1
/// is a fifth of the entry's range.
fn network(version: Version) -> Vec<u8> {
    let patch = shape(SIDE as u16, SIDE as u16, 1);
    let mut draft = Draft { version, ..Draft::new(patch) };
    (draft.entry.scale, draft.exit.scale) = (floats(&[1e5]), floats(&[4e-5]));
    draft.entry.exponent = true;
    if version > Version::One {
        draft.entry.passes = Passes { first: 4, trusted: 6, bits: 8 };
    }
    for (source, (weights, activation)) in (0..).zip(WEIGHTS.iter().zip([LeakyRelu(8192), Linear]))
    {
        let weights: Vec<_> = weights.iter().flat_map(|&weight| [weight, 0]).collect();
        let op = Op::Conv(conv(window([3, 3], [1, 1], [1, 1]), &weights, &[0], 13));
        draft = draft.then(&[source], patch, op, activation);
    }
    draft.encode()
}

fn in_floats(input: &[f32]) -> Vec<f64> {
    let layer = |values: &[f64], weights: [i16; 9]| -> Vec<f64> {
        let tap = |at: usize, tap: usize| {
            let (y, x) =
                ((at / SIDE + tap / 3).wrapping_sub(1), (at % SIDE + tap % 3).wrapping_sub(1));
            if y < SIDE && x < SIDE {
                values[y * SIDE + x] * f64::from(weights[tap]) / 4096.0
            } else {
                0.0
            }
        };
        (0..SIDE * SIDE).map(|at| (0..9).map(|n| tap(at, n)).sum()).collect()
    };
    let hidden = layer(&input.iter().map(|&x| x.into()).collect::<Vec<_>>(), WEIGHTS[0]);
    layer(&hidden.iter().map(|&r| r.max(r / 4.0)).collect::<Vec<_>>(), WEIGHTS[1])
}

/// Noise of σ = 1.
fn sky() -> Vec<f32> {
    Random(2).floats(SIDE * SIDE, 3f32.sqrt())
}

fn sees_centre(at: usize) -> bool {
    (at / SIDE).abs_diff(CENTRE).max((at % SIDE).abs_diff(CENTRE)) <= 2
}

/// rms(found − exact) / rms(exact) over the chosen places.
fn relative_rms(found: &[f32], exact: &[f64], chosen: impl Fn(usize) -> bool) -> f64 {
    let places = (0..exact.len()).filter(|&at| chosen(at));
    let error: f64 = places.clone().map(|at| (f64::from(found[at]) - exact[at]).powi(2)).sum();
    (error / places.map(|at| exact[at].powi(2)).sum::<f64>()).sqrt()
}

#[test]
fn a_bright_value_costs_the_rest_of_its_patch_no_precision() {
    for bright in [30.0, 1e3, 3e4, -1e5, 1e9] {
        let mut input = sky();
        input[CENTRE * SIDE + CENTRE] = bright;
        let (exact, found) = (in_floats(&input), run(&network(Version::Two), &input).0);
        assert!(relative_rms(&found, &exact, |at| !sees_centre(at)) < 1e-3, "{bright}");
        for at in (0..exact.len()).filter(|&at| sees_centre(at)) {
            let (found, exact) = (f64::from(found[at]), exact[at]);
            // The floor is 2⁸ output steps of 4 input steps, of which the value fills over 2¹³.
            let faint = exact.abs() < f64::from(bright).abs() / 8.0;
            let accurate = (found - exact).abs() < 0.01 * exact.abs().max(1.0);
            assert!(accurate || found.is_nan() && faint, "{bright}: {found} for {exact}");
        }
    }
}

#[test]
fn version_one_keeps_its_single_exponent() {
    let mut input = sky();
    input[CENTRE * SIDE + CENTRE] = 1e5;
    let (found, missing) = run(&network(Version::One), &input);
    assert!(missing == 0 && relative_rms(&found, &in_floats(&input), |at| !sees_centre(at)) > 0.5);
}

#[test]
fn a_patch_of_any_brightness_is_given_whole() {
    for gain in [0.05, 1.0, 100.0, 1e4, 1e8] {
        let input: Vec<_> = sky().iter().map(|value| value * gain).collect();
        let (found, missing) = run(&network(Version::Two), &input);
        assert!(
            missing == 0 && relative_rms(&found, &in_floats(&input), |_| true) < 2e-3,
            "{gain}"
        );
    }
}

#[test]
fn a_faint_half_keeps_its_precision_beside_a_bright_half() {
    let mut input = sky();
    input[..SIDE * SIDE * 2 / 3].iter_mut().for_each(|value| *value *= 1e5);
    let found = run(&network(Version::Two), &input).0;
    assert!(relative_rms(&found, &in_floats(&input), |at| at / SIDE >= SIDE * 2 / 3 + 2) < 1e-3);
}

#[test]
fn a_missing_value_withholds_its_receptive_field_and_changes_nothing_else() {
    let (file, mut input) = (network(Version::Two), sky());
    let whole = run(&file, &input).0;
    for missing in [f32::NAN, f32::INFINITY, UNSEEN] {
        input[CENTRE * SIDE + CENTRE] = missing;
        let (found, count) = run(&file, &input);
        let expected = |(at, &value): (usize, &f32)| if sees_centre(at) { f32::NAN } else { value };
        assert_eq!(
            (bits(&found), count),
            (bits(&whole.iter().enumerate().map(expected).collect::<Vec<_>>()), 1)
        );
    }
}

/// Without an exponent, no output that is given can depend on how large a glitch is.
#[test]
fn in_any_network_a_glitch_changes_no_output_without_withholding_it() {
    let (mut kept, mut lost) = (0, 0);
    for seed in 0..300 {
        let mut random = Random(seed);
        let draft = random.model(Kind::Patch);
        if draft.version == Version::One || draft.entry.exponent || !draft.entry.clip.is_empty() {
            continue;
        }
        let (file, mut input) = (draft.encode(), random.floats(draft.entry.shape.values(), 0.3));
        let (clean, at) = (run(&file, &input).0, random.int(0, input.len() as i32 - 1) as usize);
        input[at] = random.pick(&GLITCHES[..4]);
        for (found, clean) in run(&file, &input).0.into_iter().zip(clean) {
            assert!(found.is_nan() || found == clean, "seed {seed}");
            (kept, lost) =
                (kept + usize::from(!found.is_nan()), lost + usize::from(found.is_nan()));
        }
    }
    assert!(kept > lost && lost > 1000, "{kept} kept, {lost} lost");
}

#[test]
fn a_clip_on_the_input_is_honoured_at_any_size() {
    let inputs = [3.0, -20.0, 1e5, -1e20, f32::MAX, f32::NAN, f32::INFINITY, UNSEEN];
    let expected = [3.0, -8.0, 9.0, -8.0, 9.0, f32::NAN, f32::NAN, f32::NAN];
    for (width, extra) in [(1, vec![]), (8, vec![]), (8, vec![0])] {
        let line = shape(1, width, 1);
        let mut draft = Draft { extra, ..Draft::new(line) }.then(&[0], line, Op::Identity, Linear);
        draft.entry.clip = floats(&[-8.0, 9.0]);
        assert_eq!(bits(&run(&draft.encode(), &inputs).0), bits(&expected));
    }
}

#[test]
fn a_clip_after_a_streams_first_filter_is_honoured_at_any_size() {
    let (line, difference) =
        (shape(1, 8, 1), Window { kernel: [1, 2], pad: [0, 1], ..Window::POINT });
    let op = Op::Conv(conv(difference, &[-256, 0, 256, 0], &[0], 8));
    let draft = Draft { extra: vec![0], ..Draft::new(line) }.then(
        &[0],
        line,
        op,
        Clip { low: -50, high: 50 },
    );
    let found = run(&draft.encode(), &[1.0, 1e25, 4e24, 0.0, 40000.0, 40007.0, f32::NAN, 2.0]).0;
    assert_eq!(bits(&found), bits(&[1.0, 50.0, -50.0, -50.0, 50.0, 7.0, f32::NAN, f32::NAN]));
}

#[test]
fn a_glitch_that_magnifies_the_rounding_of_a_weight_is_withheld() {
    let line = shape(1, 2, 1);
    let op = Op::Conv(conv(Window::POINT, &[2, 0], &[0], 14));
    let clip = Clip { low: -30000, high: 30000 };
    let draft = Draft { extra: vec![0], ..Draft::new(line) }.then(&[0], line, op, clip);
    // The true weight lies between 1.5 and 2.5, which shows at 10⁸ alone.
    let found = run(&draft.encode(), &[81920.0, 1e8, 1e9, -1e9]).0;
    assert_eq!(bits(&found), bits(&[10.0, f32::NAN, 30000.0, -30000.0]));
}
