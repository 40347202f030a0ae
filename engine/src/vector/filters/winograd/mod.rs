//! Winograd's F(2×2, 3×3) in exact integers: 16 products for the 36 of four neighbouring outputs.
//!
//! For a 4×4 *block* of inputs `d` and a 3×3 kernel `g`, four times the block's 2×2 sums are
//!
//! ```text
//! Aᵀ·M·A,   M = Σ over channels of (G·g·Gᵀ) ⊙ (Bᵀ·d·B)
//!
//!      ⎡1  0 −1  0⎤        ⎡1  0  0⎤
//! Bᵀ = ⎢0  1  1  0⎥    G = ⎢1  1  1⎥    Aᵀ = ⎡2  1  1  0⎤
//!      ⎢0 −1  1  0⎥        ⎢1 −1  1⎥         ⎣0  1 −1 −2⎦
//!      ⎣0  1  0 −1⎦        ⎣0  0  1⎦
//! ```
//!
//! Nothing is rounded on the way, so the bits are those of the direct sum. Three things can
//! overflow, and each is excluded:
//!
//! - `Bᵀ·d·B` is computed with saturation. Where it saturates, those rows are summed directly. Its
//!   element (1, 1) adds four values, which would saturate on any bright smooth map, so that one is
//!   kept as two halves.
//! - A transformed weight that needs more than 16 bits is split over several steps.
//! - Each of the 16 *elements* of `M` is summed in *chunks* of steps that provably fit 32 bits, with a
//!   carry after each, as in the [overflow proof](crate::overflow). Its high and its low part go
//!   through `Aᵀ·M·A` apart.

mod inputs;
mod run;

use core::marker::PhantomData;
use core::ops::Range;

use super::bounds::pair_sizes;
use super::panels::STEP_COST;
use super::store::Lanes;
use super::{Connection, Filter};
use crate::geometry::Axis;
use crate::vector::simd::{MAX_LANES, Simd};

const ELEMENTS: usize = 16;
/// The element (1, 1), and the place of its second half among a block's transformed inputs.
const HALVED: usize = 5;
const SECOND_HALF: usize = ELEMENTS;
/// The most pairs of channels. With no more, the high part of a sum fits 32 bits.
const MAX_PAIRS: usize = 400;
/// The most bits in the low part of a sum.
const LOW_BITS: u8 = 16;
/// Chunks are planned for transformed inputs of up to 1, 2, … [`LEVELS`] times this size.
const LEVEL: usize = 4096;
const LEVELS: usize = 8;
/// The most threads that can share a layer; each has its own part of the scratch.
const SLOTS: usize = 16;
/// The most tiles of blocks that are transformed together, and the most blocks in those.
const MOST_TILES: usize = 4;
const MOST_BLOCKS: usize = 8 * MOST_TILES;
/// Weights of more words than this leave the second-level cache between uses.
const CACHED_WORDS: usize = 48 << 10;

/// Steps of one element that are summed between two carries.
#[derive(Clone, Copy)]
#[repr(C)]
struct Chunk {
    /// The word of a transformed block that the first step takes; each later step takes the next.
    input: u16,
    /// The bundle's first step of weights, likewise.
    step: u16,
    steps: u16,
    element: u8,
    /// [`FIRST`] and [`LAST`], if it is that among the element's chunks.
    ends: u8,
}

const FIRST: u8 = 1;
const LAST: u8 = 2;
const CHUNK_WORDS: usize = size_of::<Chunk>() / size_of::<i32>();

// SAFETY: it is integers without padding, and any bits are valid.
unsafe impl bytemuck::Zeroable for Chunk {}
// SAFETY: likewise.
unsafe impl bytemuck::Pod for Chunk {}

/// A step that holds the rest of some split weights.
#[derive(Clone, Copy)]
struct Rest {
    element: usize,
    pair: usize,
}

/// A filter that suits the algorithm.
///
/// Packed, it is a cache line whose first word says whether the weights found room, and then for
/// each bundle of output channels: its biases, `[step][lane]`, and for each level the number of
/// chunks and the chunks. There are none where they would be too short to pay.
pub(super) struct Winograd<'a, S> {
    filter: &'a Filter<'a>,
    /// Pairs of channels, over all sources.
    pairs: usize,
    simd: PhantomData<S>,
}

/// The blocks along an axis of this many outputs. One block's outputs lie a dilation apart.
fn blocks(axis: Axis, outputs: usize) -> usize {
    let dilation = axis.dilation as usize;
    outputs / (2 * dilation) * dilation + dilation.min(outputs % (2 * dilation))
}

impl<'a, S: Simd> Winograd<'a, S> {
    pub fn suits(filter: &Filter) -> bool {
        let suits = |axis: Axis| (axis.kernel, axis.stride, axis.transposed) == (3, 1, false);
        filter.connection == Connection::Grouped(1)
            && !filter.stream
            && suits(filter.down)
            && suits(filter.across)
            && filter.pairs() <= MAX_PAIRS
    }

    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, pairs: filter.pairs(), simd: PhantomData }
    }

    /// As for [`Panels::best`](super::panels::Panels::best).
    pub fn cost(&self) -> usize {
        let Filter { down, across, size, pitch, sources, .. } = self.filter;
        let blocks = (blocks(*down, size[0]) * blocks(*across, size[1])).next_multiple_of(S::TILE);
        let inputs: usize = sources.iter().map(|pairs| pairs.div_ceil(S::LANES)).sum();
        // In steps: carries add a sixth, and each transform of a vector costs a few dozen beside its stores.
        let output = (ELEMENTS + 1) * self.pairs * 7 / 6 + 58 + 2 * ELEMENTS * S::STORE_COST;
        let input = 34 + ELEMENTS * S::STORE_COST;
        blocks * (pitch.div_ceil(S::LANES) * output + inputs * input) * STEP_COST
    }

    /// The steps that a bundle has room for, those of split weights included.
    fn most_steps(&self) -> usize {
        (ELEMENTS + 2) * self.pairs + ELEMENTS
    }

    /// The words of a bundle's biases and weights.
    fn weight_words(&self) -> usize {
        (1 + self.most_steps()) * 2 * S::LANES
    }

    /// The words of one level's chunks, with their number. Fewer steps in each would not pay.
    fn list_words(&self) -> usize {
        1 + CHUNK_WORDS * (ELEMENTS + 1) * (1 + self.pairs / 3)
    }

    fn bundle_words(&self) -> usize {
        (self.weight_words() + LEVELS * self.list_words()).next_multiple_of(MAX_LANES)
    }

    /// Words from one element of a transformed block to the next. Vectors may overrun a source.
    fn element_words(&self) -> usize {
        let overrun = if self.filter.sources.len() > 1 { S::LANES - 1 } else { 0 };
        (self.pairs + overrun).next_multiple_of(S::LANES)
    }

    /// The packed size, a whole number of cache lines.
    pub fn words(&self) -> usize {
        MAX_LANES + self.filter.bundles::<S>().len() * self.bundle_words()
    }

    pub fn pack(&self, simd: S, packed: &mut [i32]) {
        let (header, bundles) = packed[..self.words()].split_at_mut(MAX_LANES);
        let mut bundles = self.filter.bundles::<S>().zip(bundles.chunks_mut(self.bundle_words()));
        let fits = bundles.all(|(bundle, words)| {
            simd.enabled(
                #[inline(always)]
                || self.pack_bundle(bundle, words).is_some(),
            )
        });
        header[0] = fits.into();
    }

    /// `None` if too many weights have to be split.
    #[inline(always)]
    fn pack_bundle(&self, (values, lanes): (Range<usize>, Lanes), words: &mut [i32]) -> Option<()> {
        let filter = self.filter;
        let width = lanes.vectors() * S::LANES;
        words.fill(0);
        let (weights, lists) = words.split_at_mut(self.weight_words());
        let (bias, weights) = weights[..(1 + self.most_steps()) * width].split_at_mut(width);
        // The steps that hold the rest of split weights come last.
        let (regular, spare) = weights.split_at_mut(ELEMENTS * self.pairs * width);
        let mut spare = spare.chunks_mut(width);
        let mut rests = heapless::Vec::<Rest, { 2 * MAX_PAIRS + ELEMENTS }>::new();
        let channels = values.start..values.end.min(filter.channels);
        for (index, channel) in channels.clone().enumerate() {
            bias[lanes.of_value::<S>(index)] = filter.bias.at(channel);
        }
        for pair in 0..self.pairs {
            // `[element][lane][half]`.
            let mut left = [[[0; 2]; 2 * MAX_LANES]; ELEMENTS];
            for (index, channel) in channels.clone().enumerate() {
                for half in 0..2 {
                    let weight = |tap| {
                        filter.weights.at(2 * ((9 * channel + tap) * self.pairs + pair) + half)
                    };
                    for (left, value) in left.iter_mut().zip(transformed(weight)) {
                        left[lanes.of_value::<S>(index)][half] = value;
                    }
                }
            }
            for (element, left) in left.iter_mut().enumerate() {
                let mut step = &mut regular[(element * self.pairs + pair) * width..][..width];
                while !take_halves(left, step) {
                    rests.push(Rest { element, pair }).ok()?;
                    step = spare.next()?;
                }
            }
        }
        for (level, list) in lists.chunks_exact_mut(self.list_words()).take(LEVELS).enumerate() {
            let budget = (((1 << 31) - (1 << LOW_BITS)) / (LEVEL * (level + 1))) as u32;
            let (count, chunks) = list.split_at_mut(1);
            let chunks = bytemuck::cast_slice_mut(chunks);
            count[0] = self.plan((weights, width), &rests, budget, chunks).unwrap_or(0) as i32;
        }
        Some(())
    }

    /// Cuts each element's steps into the fewest `chunks` in which no lane's `Σ|w|` passes `budget`,
    /// and returns their number, if there is room. `weights` is `[step][lane]`, `width` lanes wide.
    #[inline(always)]
    fn plan(
        &self,
        (weights, width): (&[i32], usize),
        rests: &[Rest],
        budget: u32,
        chunks: &mut [Chunk],
    ) -> Option<usize> {
        let mut count = 0;
        for element in 0..ELEMENTS {
            let (first, inputs) = (count, [element, SECOND_HALF]);
            for input in &inputs[..if element == HALVED { 2 } else { 1 }] {
                let mut add = |pair: usize, step: usize, steps: usize| {
                    let input = (input * self.element_words() + pair) as u16;
                    let (step, steps, element) = (step as u16, steps as u16, element as u8);
                    *chunks.get_mut(count)? = Chunk { input, step, steps, element, ends: 0 };
                    count += 1;
                    Some(())
                };
                let (mut start, mut sums, before) = (0, [0; 2 * MAX_LANES], element * self.pairs);
                for pair in 0..self.pairs {
                    let sizes = pair_sizes(&weights[(before + pair) * width..][..width], i32::abs);
                    sums.iter_mut().zip(sizes).for_each(|(sum, size)| *sum += size);
                    // One step always fits: the least budget is 65534.
                    if sums.iter().fold(0, |largest, &sum| sum.max(largest)) > budget {
                        add(start, before + start, pair - start)?;
                        (start, sums) = (pair, sizes);
                    }
                }
                add(start, before + start, self.pairs - start)?;
                for (rest, step) in rests.iter().zip(ELEMENTS * self.pairs..) {
                    if rest.element == element {
                        add(rest.pair, step, 1)?;
                    }
                }
            }
            chunks[first].ends |= FIRST;
            chunks[count - 1].ends |= LAST;
        }
        Some(count)
    }
}

/// `G·g·Gᵀ`, row after row, for the kernel with this weight at each tap.
#[inline(always)]
fn transformed(weight: impl Fn(usize) -> i16) -> [i32; ELEMENTS] {
    let spread = |[a, b, c]: [i32; 3]| [a, a + b + c, a - b + c, c];
    let columns = [0, 1, 2].map(|column| spread([0, 3, 6].map(|row| weight(row + column).into())));
    bytemuck::cast([0, 1, 2, 3].map(|row| spread(columns.map(|column| column[row]))))
}

/// Moves as much of each weight as a half holds from `left` to `step`. Says whether that was all.
#[inline(always)]
fn take_halves(left: &mut [[i32; 2]], step: &mut [i32]) -> bool {
    let mut done = true;
    for (word, left) in step.iter_mut().zip(left) {
        let taken = left.map(|weight| weight.clamp(-32767, 32767));
        *word = taken[0] & 0xffff | taken[1] << 16;
        *left = [left[0] - taken[0], left[1] - taken[1]];
        done &= *left == [0; 2];
    }
    done
}
