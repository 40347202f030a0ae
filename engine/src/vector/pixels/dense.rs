//! One layer of a per-pixel model on a block.

use super::{Notes, Strip};
use crate::Model;
use crate::format::{Activation, Conv, MAX_SOURCES, Numbers, Op};
use crate::overflow::Run;
use crate::plan::Sources;
use crate::vector::activation::{Shift, activate};
use crate::vector::simd::Simd;

/// Output channels in a tile: with a strip's two vectors, twelve sums.
const GROUP: usize = 6;

/// The packed size of a dense layer.
pub(super) fn words(conv: &Conv) -> usize {
    conv.weights.len() / 2 + conv.bias.len()
}

/// Packs each group of outputs as its biases and then `[pair][output]`.
pub(super) fn pack(conv: &Conv, packed: &mut [i32]) {
    let pairs = conv.weights.len() / conv.bias.len() / 2;
    let weights = Numbers::<i32>::new(conv.weights.bytes());
    for (group, packed) in packed.chunks_mut(GROUP * (pairs + 1)).enumerate() {
        let width = packed.len() / (pairs + 1);
        for (step, words) in packed.chunks_mut(width).enumerate() {
            for (word, output) in words.iter_mut().zip(group * GROUP..) {
                *word = match step.checked_sub(1) {
                    None => conv.bias.at(output),
                    Some(pair) => weights.at(output * pairs + pair),
                };
            }
        }
    }
}

/// Fills `output` with layer `index` of every strip that has an entry in `peaks`.
#[allow(clippy::too_many_arguments)]
pub(super) fn layer<S: Simd>(
    simd: S,
    model: &Model,
    index: usize,
    packed: &[i32],
    tensors: &Sources<Strip<S>>,
    notes: Notes<S>,
    peaks: &mut [S::V],
    output: &mut [Strip<S>],
) {
    let (network, layer) = (model.network(), &model.network().layers[index]);
    let mut sources = [(&[][..], 0); MAX_SOURCES];
    for (source, &tensor) in sources.iter_mut().zip(&layer.sources) {
        *source = (tensors.get(tensor), network.tensor(tensor.into()).paired_channels() / 2);
    }
    let (sources, activation) = (&sources[..layer.sources.len()], layer.activation);
    let channels = usize::from(layer.shape.channels);
    let Op::Conv(conv) = &layer.op else {
        return elementwise(simd, &layer.op, activation, sources, channels, peaks, output);
    };
    let pairs: usize = sources.iter().map(|source| source.1).sum();
    let (run, stride) = (model.run_of(index), channels.div_ceil(2));
    for first in (0..channels).step_by(GROUP) {
        let width = GROUP.min(channels - first);
        let packed = &packed[first * (pairs + 1)..][..width * (pairs + 1)];
        let group = Group { simd, sources, packed, notes, shift: conv.shift, run, activation };
        let output = &mut output[first / 2..];
        match width {
            1 => group.run::<1>(peaks, output, stride),
            2 => group.run::<2>(peaks, output, stride),
            3 => group.run::<3>(peaks, output, stride),
            4 => group.run::<4>(peaks, output, stride),
            5 => group.run::<5>(peaks, output, stride),
            _ => group.run::<GROUP>(peaks, output, stride),
        }
    }
}

/// A source's block, and its pairs in each strip.
type Source<'a, S> = (&'a [Strip<S>], usize);

/// Up to [`GROUP`] output channels of a dense layer.
#[derive(Clone, Copy)]
struct Group<'a, S: Simd> {
    simd: S,
    sources: &'a [Source<'a, S>],
    packed: &'a [i32],
    notes: Notes<'a, S>,
    shift: u8,
    run: Run,
    activation: Activation,
}

impl<S: Simd> Group<'_, S> {
    /// Writes `N` channels at the start of each `stride` pairs of `output`.
    fn run<const N: usize>(self, peaks: &mut [S::V], output: &mut [Strip<S>], stride: usize) {
        // Each case gets a loop of its own, free of the others' branches and constants.
        macro_rules! strips {
            ($activation:expr, $sums:expr) => {
                self.simd.enabled(
                    #[inline(always)]
                    move || {
                        for (strip, peak) in peaks.iter_mut().enumerate() {
                            let output = &mut output[strip * stride..][..N.div_ceil(2)];
                            finish::<S, N>(
                                self.simd,
                                $sums(self, strip),
                                $activation,
                                peak,
                                output,
                            );
                        }
                    },
                )
            };
        }
        match (self.run, self.sources.len(), self.activation) {
            (Run::Whole, 1, Activation::Tanh) => strips!(Activation::Tanh, Self::whole),
            (Run::Whole, 1, Activation::Linear) => strips!(Activation::Linear, Self::whole),
            (Run::Whole, 1, Activation::LeakyRelu(slope)) => {
                strips!(Activation::LeakyRelu(slope), Self::whole)
            }
            _ => strips!(self.activation, Self::in_runs),
        }
    }

    #[inline(always)]
    fn bias(self, bias: i32, strip: usize) -> Strip<S> {
        let bias = self.simd.splat(bias);
        if !self.notes.scaled {
            return [bias; 2];
        }
        let exponents = self.notes.exponents[strip];
        [self.simd.shift_right(bias, exponents[0]), self.simd.shift_right(bias, exponents[1])]
    }

    /// The narrowed results of one source whose sums need no carry.
    #[inline(always)]
    fn whole<const N: usize>(self, strip: usize) -> [S::V; N] {
        let (simd, shift) = (self.simd, Shift::new(self.simd, self.shift));
        let (bias, weights) = self.packed.split_at(N);
        let mut sums = [[simd.start(simd.splat(0)); 2]; N];
        for n in 0..N {
            let bias = self.bias(bias[n], strip);
            sums[n] = [simd.start(shift.rounded(bias[0])), simd.start(shift.rounded(bias[1]))];
        }
        let (source, pairs) = self.sources[0];
        accumulate(simd, &mut sums, &source[strip * pairs..][..pairs], weights.as_chunks().0);
        let mut results = [simd.splat(0); N];
        for n in 0..N {
            let [a, b] = sums[n];
            results[n] = simd.narrow(shift.high(simd.total(a)), shift.high(simd.total(b)));
        }
        results
    }

    /// The narrowed results of any layer.
    #[inline(always)]
    fn in_runs<const N: usize>(self, strip: usize) -> [S::V; N] {
        let (simd, shift) = (self.simd, Shift::new(self.simd, self.shift));
        let (bias, weights) = self.packed.split_at(N);
        let mut weights = weights.as_chunks::<N>().0;
        let mut sums = [[simd.start(simd.splat(0)); 2]; N];
        let mut high = [[simd.splat(0); 2]; N];
        for n in 0..N {
            for (side, bias) in self.bias(bias[n], strip).into_iter().enumerate() {
                (sums[n][side], high[n][side]) = match self.run {
                    Run::Whole => (simd.start(shift.rounded(bias)), simd.splat(0)),
                    Run::Pairs(_) => (simd.start(shift.rounded(shift.low(bias))), shift.high(bias)),
                };
            }
        }
        // Keeps the high parts in memory, so that the sums keep the registers.
        let high = core::hint::black_box(&mut high);
        let run = if let Run::Pairs(pairs) = self.run { pairs as usize } else { usize::MAX };
        let mut room = run;
        for &(source, pairs) in self.sources {
            let mut values = &source[strip * pairs..][..pairs];
            while !values.is_empty() {
                if room == 0 {
                    for n in 0..N {
                        shift.carry(&mut sums[n][0], &mut high[n][0]);
                        shift.carry(&mut sums[n][1], &mut high[n][1]);
                    }
                    room = run;
                }
                let steps = room.min(values.len());
                accumulate(simd, &mut sums, &values[..steps], weights);
                (values, weights, room) = (&values[steps..], &weights[steps..], room - steps);
            }
        }
        let mut results = [simd.splat(0); N];
        for n in 0..N {
            shift.carry(&mut sums[n][0], &mut high[n][0]);
            shift.carry(&mut sums[n][1], &mut high[n][1]);
            results[n] = simd.narrow(high[n][0], high[n][1]);
        }
        results
    }
}

/// The innermost tile.
#[inline(always)]
fn accumulate<S: Simd, const N: usize>(
    simd: S,
    sums: &mut [[S::Sum; 2]; N],
    values: &[Strip<S>],
    weights: &[[i32; N]],
) {
    for (values, weights) in values.iter().zip(weights) {
        for n in 0..N {
            let weight = simd.splat(weights[n]);
            sums[n] =
                [simd.dot(sums[n][0], values[0], weight), simd.dot(sums[n][1], values[1], weight)];
        }
    }
}

/// Activates `N` narrowed channels and stores them in pairs.
#[inline(always)]
fn finish<S: Simd, const N: usize>(
    simd: S,
    mut results: [S::V; N],
    activation: Activation,
    peak: &mut S::V,
    output: &mut [Strip<S>],
) {
    for n in 0..N {
        results[n] = activate(simd, activation, results[n], peak);
    }
    for pair in 0..N.div_ceil(2) {
        output[pair] = simd.pair(results[2 * pair], results[(2 * pair + 1).min(N - 1)]);
    }
}

/// A sum of two tensors, or an activation alone, which is a sum with weights 1 and 0.
fn elementwise<S: Simd>(
    simd: S,
    op: &Op,
    activation: Activation,
    sources: &[Source<S>],
    channels: usize,
    peaks: &mut [S::V],
    output: &mut [Strip<S>],
) {
    simd.enabled(
        #[inline(always)]
        move || {
            let (first, second) = (sources[0].0, sources[sources.len() - 1].0);
            let (weights, shift) = match op {
                Op::Add { weights, shift } => (Some(*weights), *shift),
                _ => (None, 0),
            };
            let (shift, pairs) = (Shift::new(simd, shift), channels.div_ceil(2));
            for channel in (0..channels).step_by(2) {
                // Lanes that pick one channel of a pair from each source; zeros past the last.
                let mut picks = [[simd.splat(0); 2]; 2];
                for half in 0..2.min(channels - channel) {
                    for source in 0..2 {
                        let weight = match weights {
                            Some(weights) => weights.at(2 * (channel + half) + source),
                            None => [1, 0][source],
                        };
                        picks[half][source] = simd.splat(i32::from(weight as u16) << (16 * half));
                    }
                }
                for (strip, peak) in peaks.iter_mut().enumerate() {
                    let at = strip * pairs + channel / 2;
                    let mut results = [simd.splat(0); 2];
                    for half in 0..2 {
                        let mut sides = [simd.splat(0); 2];
                        for side in 0..2 {
                            let sum = simd.start(shift.rounded(simd.splat(0)));
                            let sum = simd.dot(sum, first[at][side], picks[half][0]);
                            let sum = simd.dot(sum, second[at][side], picks[half][1]);
                            sides[side] = shift.high(simd.total(sum));
                        }
                        results[half] = simd.narrow(sides[0], sides[1]);
                    }
                    finish(simd, results, activation, peak, &mut output[at..]);
                }
            }
        },
    );
}
