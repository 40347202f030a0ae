//! Proofs, from the weights alone, that sums fit in 32 bits.
//!
//! A kernel keeps a sum as `high·2^shift + low`. It adds products to `low`, and after each *run*
//! of weight pairs carries: `high += low >> shift; low &= 2^shift − 1`. No bit is lost, so the
//! result does not depend on where the runs end.

use crate::arithmetic::half;
use crate::format::{Conv, Numbers};

/// The size of the largest 16-bit value, in range or not.
const VALUE: u64 = 1 << 15;

/// How far a layer's sums can go in 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    /// A whole filter, its bias and the rounding half fit: no carry is needed.
    Whole,
    /// Any this many consecutive pairs of a filter fit, from a `low` below `2^(shift + 1)`.
    Pairs(u32),
}

/// The largest `Σ|w|` of one run.
pub const fn budget(shift: u8) -> u32 {
    ((i32::MAX as u64).saturating_sub(2u64.wrapping_shl(shift as u32)) / VALUE) as u32
}

/// The longest run of steps, at most `steps`, whose sum stays within `budget` wherever it starts.
/// `cost` gives the `Σ|w|` of one step.
fn longest_run(steps: usize, budget: u32, cost: impl Fn(usize) -> u32) -> usize {
    let (mut longest, mut first, mut sum) = (steps, 0, 0);
    for step in 0..steps {
        sum += cost(step);
        loop {
            let length = step + 1 - first;
            if sum > budget {
                longest = longest.min(length - 1);
            } else if length < longest || length == 0 {
                break;
            }
            sum -= cost(first);
            first += 1;
        }
    }
    longest
}

fn size(weights: Numbers<i16>) -> u64 {
    weights.iter().map(|weight| u64::from(weight.unsigned_abs())).sum()
}

/// The run that is safe in every filter of `conv`, each of `length` weights. `None` if even one
/// pair, or the rescaled result, might not fit.
pub fn prove(conv: &Conv, length: usize) -> Option<Run> {
    let (mut whole, mut pairs) = (true, u32::MAX);
    for (channel, bias) in conv.bias.iter().enumerate() {
        let filter = conv.weights.row(channel, length);
        let size = size(filter);
        let bound = size * VALUE + u64::from(bias.unsigned_abs()) + half(conv.shift) as u64;
        if bound.wrapping_shr(conv.shift.into()) >= i32::MAX as u64 {
            return None;
        }
        whole &= bound <= i32::MAX as u64;
        let run = if size <= budget(conv.shift).into() {
            length / 2
        } else {
            let weight = |index| u32::from(filter.at(index).unsigned_abs());
            longest_run(length / 2, budget(conv.shift), |pair| {
                weight(2 * pair) + weight(2 * pair + 1)
            })
        };
        pairs = pairs.min(run as u32);
    }
    match pairs {
        0 => None,
        _ if whole => Some(Run::Whole),
        _ => Some(Run::Pairs(pairs)),
    }
}
