//! Chooses the inputs that a table covers, and fits it.

use engine::arithmetic::{LIMIT, look_up};
use engine::format::{Numbers, TABLE_SEGMENTS, Table};

const SEGMENTS: f64 = TABLE_SEGMENTS as f64;
/// A table is good if it is nowhere further than this from its function, as a share of the
/// function's rms over the inputs that were seen.
const GOOD: f64 = 5e-4;
/// It is of no use if it is further than this share of the function's largest value.
const USELESS: f64 = 0.03;

/// A table that gives `function(centre + r·input_step) / output_step`.
pub(super) struct Fitted {
    pub centre: f64,
    pub input_step: f64,
    pub output_step: f64,
    /// As little-endian bytes.
    pub coefficients: Vec<u8>,
    pub saturate: [bool; 2],
    /// The largest error, in real numbers.
    error: f64,
}

/// The table for inputs that were `seen` to span an interval, and should be free to span `wanted`.
///
/// With `honour`, a function that is constant on both sides gets all of its curve, however little
/// of that is wanted, so that it takes inputs of any size.
pub(super) fn fit(
    function: &dyn Fn(f64) -> f64,
    seen: [f64; 2],
    wanted: [f64; 2],
    honour: bool,
) -> Option<Fitted> {
    let values = Vec::from_iter(across(seen, 64).map(function));
    let peak = values.iter().fold(f64::MIN_POSITIVE, |peak, value| value.abs().max(peak));
    let rms = (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt();
    let width = wanted[1] - wanted[0];
    let height = function(1e30).abs().max(function(-1e30).abs());
    let tolerance = 1e-5 * if height < 1e20 { height.max(peak) } else { peak };
    let flat = [-1.0, 1.0].map(|side| flat_beyond(function, side, tolerance));

    // Each edge lies where the function turns constant; or else as far out as is wanted, unless
    // the function grows much faster than its input, or is not defined there.
    let ceiling = 1.25 * peak * width / (seen[1] - seen[0]);
    let bounded = honour && flat.iter().all(Option::is_some);
    let saturated = [0, 1].map(|side| {
        let beyond = |at: &f64| if side == 0 { wanted[0] - at } else { at - wanted[1] };
        flat[side]
            .filter(|at| (bounded || beyond(at) < width / 4.0) && beyond(at) > -width)
            .or(flat[side].filter(|_| bounded))
    });
    let edges = [0, 1].map(|side| {
        let outwards = across([seen[side], wanted[side]], 64);
        let allowed = outwards.take_while(|&x| function(x).abs() <= ceiling.max(peak)).last();
        saturated[side].or(allowed).unwrap_or(seen[side])
    });

    // Near a singularity no cubic follows, so an edge may have to retreat towards what was seen.
    let mut best: Option<Fitted> = None;
    for shares in [[1.0, 1.0], [0.5, 1.0], [1.0, 0.5], [0.25, 0.5], [0.25, 0.25]] {
        let window = [0, 1].map(|side| {
            saturated[side].unwrap_or(seen[side] + shares[side] * (edges[side] - seen[side]))
        });
        for fitted in knots(window, saturated.map(|edge| edge.is_some()))
            .filter_map(|(start, segment)| table(function, start, segment, flat))
        {
            if fitted.error <= (GOOD * rms).max(4.0 * fitted.output_step) {
                return Some(fitted);
            }
            if best.as_ref().is_none_or(|best| fitted.error < 0.7 * best.error) {
                best = Some(fitted);
            }
        }
    }
    best.filter(|best| best.error <= USELESS * best.output_step * f64::from(LIMIT))
}

/// The first knot and the segment's width of tables that cover `window`. Round widths come first:
/// they put a knot on 0, and on kinks such as hard-swish's at ±3. Spare segments go to a side that
/// is `saturated`, where they do not widen the range of outputs.
fn knots([low, high]: [f64; 2], saturated: [bool; 2]) -> impl Iterator<Item = (f64, f64)> {
    let spare = 1e-3 * (high - low).abs().max(1e-20);
    let (low, high) = (low.min(high) - spare, high.max(low) + spare);
    let least = (high - low) / (SEGMENTS - 1.0);
    let octave = libm::exp2(libm::log2(least).floor());
    let widths = [1.25, 1.5, 2.0, 2.5, 3.0, 4.0].map(|width| width * octave);
    let round = widths.into_iter().filter(move |&width| width >= least).take(3);
    let start = move |width: f64| match saturated {
        [true, false] => (high / width).ceil() - SEGMENTS,
        [false, true] => (low / width).floor(),
        [true, true] | [false, false] => ((low + high) / 2.0 / width).round() - SEGMENTS / 2.0,
    };
    round.map(move |width| (start(width) * width, width)).chain([(low, (high - low) / SEGMENTS)])
}

fn table(
    function: &dyn Fn(f64) -> f64,
    start: f64,
    segment: f64,
    flat: [Option<f64>; 2],
) -> Option<Fitted> {
    let end = start + SEGMENTS * segment;
    let (centre, input_step) = ((start + end) / 2.0, segment / 1024.0);
    let results = || (i16::MIN + 2..i16::MAX).step_by(127);
    let values = Vec::from_iter(results().map(|r| function(centre + f64::from(r) * input_step)));
    let peak = values.iter().fold(1e-30, |peak: f64, value| value.abs().max(peak));
    // The engine keeps values within this peak, so a probability cannot pass 1.
    let output_step = peak / f64::from(LIMIT);
    let coefficients = Table::fit(|r| function(centre + r * input_step) / output_step)?;
    let coefficients = Vec::from_iter(coefficients.iter().flat_map(|value| value.to_le_bytes()));
    let errors = results().zip(values).map(|(r, value)| {
        (f64::from(look_up(Numbers::new(&coefficients), r)) * output_step - value).abs()
    });
    let error = errors.max_by(f64::total_cmp).filter(|error| error.is_finite())?;
    let saturate = [flat[0].is_some_and(|at| start <= at), flat[1].is_some_and(|at| at <= end)];
    Some(Fitted { centre, input_step, output_step, coefficients, saturate, error })
}

/// The input beyond which, on the `side` of −1 or 1, a function stays within `tolerance` of a limit.
pub(super) fn flat_beyond(function: &dyn Fn(f64) -> f64, side: f64, tolerance: f64) -> Option<f64> {
    let limit = function(side * 1e30);
    let is_flat = |x: f64| (function(x) - limit).abs() <= tolerance;
    // From 2⁴⁰ on that side, through zero, to 2⁴⁰ on the other, in steps of a quarter octave.
    let sizes = (-120..=160).map(|quarters| side * libm::exp2(f64::from(quarters) / 4.0));
    let mut inwards = sizes.clone().rev().chain(sizes.map(|size| -size));
    let mut outer = inwards.next().filter(|&x| limit.abs() < 1e20 && is_flat(x))?;
    let mut inner = inwards.find(|&x| {
        outer = if is_flat(x) { x } else { outer };
        outer != x
    })?;
    for _ in 0..16 {
        let middle = (outer + inner) / 2.0;
        *(if is_flat(middle) { &mut outer } else { &mut inner }) = middle;
    }
    // Softsign and arctangent near their limits so slowly that no table could reach that far.
    let slow = outer * side > 0.0 && (function(outer / 8.0) - limit).abs() < 16.0 * tolerance;
    (!slow).then_some(outer)
}

/// `count + 1` evenly spaced inputs from the first to the second.
fn across([from, to]: [f64; 2], count: u32) -> impl Iterator<Item = f64> {
    (0..=count).map(move |k| from + (to - from) * f64::from(k) / f64::from(count))
}
