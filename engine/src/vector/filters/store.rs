//! From the sums of a bundle of output channels to their place in a tensor.

use core::ops::Range;

use crate::format::Activation;
use crate::vector::activation::activate;
use crate::vector::simd::{Simd, first_halves};

/// How a bundle's values lie in the lanes of its sums.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lanes {
    /// In order, in one vector.
    One,
    /// In two vectors, four at a time in each, so that narrowing puts them in order.
    Two,
}

impl Lanes {
    /// The fewest vectors that hold this many values.
    pub fn holding<S: Simd>(values: usize) -> Self {
        if values > S::LANES { Self::Two } else { Self::One }
    }

    /// Those of a tile of `V` vectors.
    #[inline(always)]
    pub fn of<const V: usize>() -> Self {
        if V == 1 { Self::One } else { Self::Two }
    }

    pub fn vectors(self) -> usize {
        match self {
            Self::One => 1,
            Self::Two => 2,
        }
    }

    /// The lane of the bundle's value number `index`, counted through both vectors.
    pub fn of_value<S: Simd>(self, index: usize) -> usize {
        match self {
            Self::One => index,
            Self::Two => index / 4 % 2 * S::LANES + index / 8 * 4 + index % 4,
        }
    }

    /// The bundle's values in order, saturated to halves, from its first and its last vector.
    #[inline(always)]
    pub fn narrow<S: Simd>(self, simd: S, first: S::V, last: S::V) -> S::V {
        match self {
            Self::One => simd.in_order(simd.narrow(first, first)),
            Self::Two => simd.narrow(first, last),
        }
    }
}

/// What becomes of a bundle's narrowed results.
#[derive(Clone, Copy)]
pub(super) struct Store<'a, S: Simd> {
    /// The values that stand for outputs.
    filled: usize,
    /// Whether those after them are the sums of pixels past the row's end, and not zeros.
    overhangs: bool,
    activation: Activation<'a>,
    /// For each value, where the activation has them.
    slopes: S::V,
    /// Whether this is the commonest case: a ReLU on a whole vector.
    whole_relu: bool,
}

impl<'a, S: Simd> Store<'a, S> {
    /// For these `values` of a row whose places have `pitch` each.
    #[inline(always)]
    pub fn new(activation: Activation<'a>, values: Range<usize>, pitch: usize) -> Self {
        let (filled, mut slopes) = (values.len(), [bytemuck::Zeroable::zeroed()]);
        if let Activation::Prelu(stored) = activation {
            let channels = (values.start % pitch..pitch).chain((0..pitch).cycle());
            let slopes = bytemuck::cast_slice_mut::<S::V, i16>(&mut slopes);
            slopes.iter_mut().zip(channels).for_each(|(slope, c)| *slope = stored.at(c));
        }
        let whole_relu = filled == 2 * S::LANES && matches!(activation, Activation::LeakyRelu(0));
        Self { filled, overhangs: false, activation, slopes: slopes[0], whole_relu }
    }

    /// The same where the row ends after this many values.
    pub fn cut(self, filled: usize) -> Self {
        let overhangs = filled < self.filled;
        Self { filled, overhangs, whole_relu: self.whole_relu && !overhangs, ..self }
    }

    /// The same for two outputs in one vector, if each fills half of it and they lie this many `values` apart.
    pub fn for_two(self, values: usize) -> Option<Self> {
        let whole_relu = matches!(self.activation, Activation::LeakyRelu(0));
        ([self.filled, values] == [S::LANES; 2]).then_some(Self {
            filled: 2 * S::LANES,
            whole_relu,
            ..self
        })
    }

    /// Checks and activates each of `results`, and writes it `offsets[p]` values from `output`.
    ///
    /// # Safety
    /// `filled` values must be writable at each of those places.
    #[inline(always)]
    pub unsafe fn write<const P: usize>(
        &self,
        simd: S,
        mut results: [S::V; P],
        (output, offsets): (*mut i16, &[usize; P]),
        peak: &mut S::V,
    ) {
        // A count that is known here becomes one plain store.
        macro_rules! write {
            ($count:expr) => {
                for p in 0..P {
                    // SAFETY: the caller's promise, and a vector holds at least as many values.
                    unsafe { simd.store_halves(results[p], $count, output.add(offsets[p])) }
                }
            };
        }
        if self.whole_relu {
            results = activate(simd, Activation::LeakyRelu(0), results, |_| self.slopes, peak);
            write!(2 * S::LANES);
            return;
        }
        if self.overhangs {
            core::hint::cold_path();
            for p in 0..P {
                results[p] = simd.and(results[p], first_halves::<S>(self.filled));
            }
        }
        results = activate(simd, self.activation, results, |_| self.slopes, peak);
        if self.filled == 2 * S::LANES {
            write!(2 * S::LANES)
        } else if self.filled == S::LANES {
            write!(S::LANES)
        } else {
            write!(self.filled)
        }
    }
}
