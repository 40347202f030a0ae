//! Passes over a tensor's values in storage order, which waste no lanes whatever its channels.

use super::activation::{Lookup, activate, checked_side, clamp, saturated};
use super::simd::{SLACK, Simd, largest_half, load};
use crate::arithmetic::{LIMIT, MARK};
use crate::format::{Activation, Shape};
use crate::rows;

/// Places that are checked together: as many as a mask has bits.
const PLACES: usize = u64::BITS as usize;

/// What is known of a finished tensor.
#[derive(Clone, Copy, Default)]
pub(super) struct Bound {
    /// No value of a place that is not withheld is larger.
    pub peak: u16,
    /// Whether any place is withheld.
    pub marked: bool,
}

impl Bound {
    /// What holds for both.
    pub fn join(self, other: Self) -> Self {
        Self { peak: self.peak.max(other.peak), marked: self.marked || other.marked }
    }
}

/// Shows `visit` two vectors of `values` at a time; the last are filled up with zeros.
#[inline(always)]
fn scan<S: Simd>(values: &[i16], mut visit: impl FnMut([S::V; 2])) {
    let (whole, mut last) = (values.chunks_exact(4 * S::LANES), [0; 2 * SLACK]);
    let rest = whole.remainder();
    for values in whole {
        visit([load::<S>(values, 0), load::<S>(values, 2 * S::LANES)]);
    }
    if !rest.is_empty() {
        last[..rest.len()].copy_from_slice(rest);
        visit([load::<S>(&last, 0), load::<S>(&last, 2 * S::LANES)]);
    }
}

/// Replaces `values` by what `rule` makes of them, two vectors at a time.
#[inline(always)]
fn map<S: Simd>(values: &mut [i16], mut rule: impl FnMut([S::V; 2]) -> [S::V; 2]) {
    let (whole, rest) = values.split_at_mut(values.len() / (4 * S::LANES) * (4 * S::LANES));
    let mut last = [0; 2 * SLACK];
    last[..rest.len()].copy_from_slice(rest);
    for values in [whole, &mut last[..rest.len().next_multiple_of(4 * S::LANES)]] {
        for values in values.chunks_exact_mut(4 * S::LANES) {
            let results = rule([load::<S>(values, 0), load::<S>(values, 2 * S::LANES)]);
            values.copy_from_slice(bytemuck::cast_slice(&results));
        }
    }
    rest.copy_from_slice(&last[..rest.len()]);
}

/// The largest size of `values`.
pub(super) fn peak<S: Simd>(simd: S, values: &[i16]) -> u16 {
    simd.enabled(
        #[inline(always)]
        move || {
            let mut peaks = [simd.splat(0); 2];
            scan::<S>(
                values,
                #[inline(always)]
                |[a, b]| peaks = [simd.peak_halves(peaks[0], a), simd.peak_halves(peaks[1], b)],
            );
            largest_half::<S>(simd.max_unsigned_halves(peaks[0], peaks[1]))
        },
    )
}

/// As [`rows::activate`], on saturated results whose places have `pitch` values each. That is the
/// shape's paired channels if the activation has slopes.
pub(super) fn finish<S: Simd>(
    simd: S,
    activation: Activation,
    (shape, pitch): (Shape, usize),
    values: &mut [i16],
) -> Bound {
    simd.enabled(
        #[inline(always)]
        move || {
            let lookup = match activation {
                Activation::Prelu(_) => {
                    let marked = !rows::activate(activation, shape, values);
                    return Bound { peak: LIMIT as u16, marked };
                }
                Activation::Table(table) => Some(Lookup::new(simd, table)),
                Activation::Linear
                | Activation::LeakyRelu(_)
                | Activation::Tanh
                | Activation::Clip { .. } => None,
            };
            let (zero, sides) = (simd.splat(0), checked_side(activation));
            let (mut peak, mut marked) = (zero, false);
            for chunk in values.chunks_mut(PLACES * pitch) {
                let mut checked = zero;
                if !activation.saturates() {
                    scan::<S>(
                        chunk,
                        #[inline(always)]
                        |[a, b]| {
                            let larger = simd.abs_halves(clamp(simd, a, sides));
                            let larger = simd.peak_halves(larger, clamp(simd, b, sides));
                            checked = simd.max_unsigned_halves(checked, larger);
                        },
                    );
                }
                let withheld = match saturated(simd, checked) {
                    true => outside(activation, (shape, pitch), chunk),
                    false => 0,
                };
                macro_rules! apply {
                    (|$values:ident| $results:expr) => {
                        map::<S>(
                            chunk,
                            #[inline(always)]
                            |$values| {
                                let results: [S::V; 2] = $results;
                                peak = simd
                                    .peak_halves(simd.peak_halves(peak, results[0]), results[1]);
                                results
                            },
                        )
                    };
                }
                match &lookup {
                    Some(lookup) => apply!(|values| lookup.apply(values)),
                    None => {
                        apply!(|values| activate(simd, activation, values, |_| zero, &mut checked))
                    }
                }
                if withheld != 0 {
                    marked = true;
                    let places = chunk.chunks_mut(pitch).enumerate();
                    places
                        .filter(|(n, _)| withheld >> n & 1 == 1)
                        .for_each(|(_, place)| place[0] = MARK);
                }
            }
            Bound { peak: largest_half::<S>(peak), marked }
        },
    )
}

/// Bit `n` says that place `n` of `results` has one that the activation does not take.
#[inline(always)]
fn outside(activation: Activation, (shape, pitch): (Shape, usize), results: &[i16]) -> u64 {
    let (low, high) = activation.domain().into_inner();
    let bit = |(n, place): (usize, &[i16])| {
        let values = place.iter().take(shape.channels.into());
        u64::from(values.fold(false, |any, &value| any | (value < low) | (value > high))) << n
    };
    results.chunks(pitch).enumerate().map(bit).sum()
}
