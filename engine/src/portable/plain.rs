//! The innermost loops, for any processor.

use bytemuck::cast;

use super::block::Channel;
use super::conv::Filters;
use super::floats::{Input, Output};
use super::gather::Interleaving;
use super::{LANES, Pair, Quad, WeightPair};
use crate::arithmetic;
use crate::format::{Activation, Entry, Exit, Numbers, Shape};
use crate::overflow::Run;

/// The most pairs that [`short_sums`] takes.
pub(super) const SHORT: usize = 1 << 15;

#[inline(always)]
fn dot(mut sums: [i32; LANES], quads: &[Quad], weights: &[WeightPair]) -> [i32; LANES] {
    for (quad, &[a, b, c, d]) in quads.iter().zip(weights) {
        let weights =
            [i32::from(i16::from_le_bytes([a, b])), i32::from(i16::from_le_bytes([c, d]))];
        each_lane!(|lane| {
            let [first, second]: [i16; 2] = cast(quad[lane]);
            sums[lane] += i32::from(first) * weights[0] + i32::from(second) * weights[1];
        });
    }
    sums
}

/// Copies as `copy` says. `None` if a slice is too short.
pub(super) fn interleave(copy: Interleaving, row: &[Pair], quads: &mut [Quad]) -> Option<()> {
    for lane in 0..copy.groups * LANES {
        let quads = quads.get_mut(lane / LANES * copy.quads..)?.get_mut(..copy.pairs)?;
        let pairs = row.get(lane * copy.lane_step..)?;
        quads.iter_mut().zip(pairs).for_each(|(quad, &pair)| quad[lane % LANES] = pair);
    }
    Some(())
}

/// Adds to each lane's sum the products of its pairs with the first of `weights`.
#[inline(never)]
pub(super) fn accumulate(
    sums: &mut [i64; LANES],
    quads: &[Quad],
    weights: &[WeightPair],
    run: Run,
) {
    let run = match run {
        Run::Whole => quads.len(),
        Run::Pairs(pairs) => pairs as usize,
    };
    for (quads, weights) in quads.chunks(run.max(1)).zip(weights.chunks(run.max(1))) {
        let parts = dot([0; LANES], quads, weights);
        sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += i64::from(part));
    }
}

/// Whether [`weigh`] ever succeeds.
pub(super) const WEIGHS: bool = false;

/// Whether [`weigh`] can apply this activation.
pub(super) fn fuses(_: Activation) -> bool {
    false
}

/// Writes the results of all `filters` on gathered windows, saturated or with an activation that it
/// [`fuses`], if there is a quick way to, and says whether it did. Here there is none. The windows
/// come with their groups, and the quads in each.
pub(super) fn weigh(
    _: &Filters,
    _: Option<Activation>,
    _: (&[Quad], usize, usize),
    _: &mut [i16],
) -> bool {
    false
}

/// Writes a row of an `Add`'s saturated results, if there is a quick way to, and says whether they are
/// surely in range. Here there is none.
pub(super) fn add(
    _: Shape,
    _: Numbers<i16>,
    _shift: u8,
    _: [&[i16]; 2],
    _: &mut [i16],
) -> Option<bool> {
    None
}

/// Writes a `place` of the last tensor to every `step`th of `slots`, and says whether its outputs are
/// finite.
#[inline(never)]
pub(super) fn restore(
    exit: &Exit,
    place: &[i16],
    exponent: u32,
    slots: &mut [f32],
    step: usize,
) -> bool {
    place.iter().enumerate().all(|(channel, &value)| {
        let output = exit.scaled(channel, value, exponent);
        slots.get_mut(channel * step).map(|slot| *slot = output).is_some() && output.is_finite()
    })
}

/// Sets each group's sums to `start` plus its products with `weights`, which must fit in 32 bits.
pub(super) fn short_sums(
    sums: &mut [[i32; LANES]],
    quads: &[Quad],
    weights: &[WeightPair],
    start: i32,
) {
    for (sums, quads) in sums.iter_mut().zip(quads.chunks(weights.len().max(1))) {
        *sums = dot([start; LANES], quads, weights);
    }
}

/// Fills `channel` with the tanh of the shifted sums.
pub(super) fn tanh(sums: &[[i32; LANES]], shift: u8, mut channel: Channel) {
    for (group, sums) in sums.iter().enumerate() {
        let Some(values) = channel.group(group) else { return };
        for lane in 0..LANES {
            values[2 * lane] = arithmetic::tanh(sums[lane].wrapping_shr(shift.into()));
        }
    }
}

/// Fills tensor 0 for as many of the first groups as there is a quick way to, and counts them. Here
/// there is none.
pub(super) fn enter(_: &Entry, _: Input, _: &mut [Quad]) -> usize {
    0
}

/// Fills one `channel` of some `places` of a patch's tensor 0, if there is a quick way to and every
/// value is in range, and says whether it did. Here there is none.
pub(super) fn enter_channel(
    _: &Entry,
    _: Input,
    _channel: usize,
    _exponent: u32,
    _places: &mut [i16],
) -> bool {
    false
}

/// Like [`enter`], for one channel of an exit that has neither exponent nor bypass.
pub(super) fn leave(_: &Exit, _: &mut Channel, _: &mut Output) -> usize {
    0
}
