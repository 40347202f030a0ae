//! One round of a stream: every tensor gains the steps that the latest inputs settle.
//!
//! In the arena, a tensor's buffer is its history followed by its new steps. The history comes from
//! the stream's state, and its latest steps go back there.

use bytemuck::{cast_slice, cast_slice_mut};

use super::piece::Piece;
use super::schedule::{Counts, Pace, at, shortest};
use super::series::{Samples, Series, enter, leave};
use super::{Pair, Timestream};
use crate::arithmetic::MARK;
use crate::format::{MAX_LAYERS, MAX_SOURCES};
use crate::rows::copy;

/// Is shown a tensor's number and its new steps.
pub(super) type Watch<'a> = &'a mut dyn FnMut(usize, &[i16]);

/// The counts of every tensor before a round and after it.
pub(super) struct Round<'a> {
    pub stream: &'a Timestream<'a>,
    pub before: &'a Counts,
    pub after: &'a Counts,
}

/// The memory of one call.
pub(super) struct Memory<'a, 'w> {
    /// For each tensor, whether its history has a withheld place.
    pub marked: &'a mut [u8],
    /// That of the unrounded entry values, and then each tensor's.
    pub histories: &'a mut [u8],
    pub buffers: &'a mut [Pair],
    pub scratch: &'a mut [u8],
    pub watch: Option<Watch<'w>>,
}

/// Takes the next `history` from the state, and restores it at the start of `buffer`.
fn restore<'a>(
    state: &mut &'a mut [u8],
    history: usize,
    buffer: &mut [Pair],
) -> Option<&'a mut [u8]> {
    let kept = state.split_off_mut(..history * size_of::<Pair>())?;
    copy(kept, cast_slice_mut(buffer));
    Some(kept)
}

impl Round<'_> {
    /// Takes `input` from its step `.1` on and writes `output` likewise, and counts the withheld
    /// outputs. `None` is ruled out by the plan.
    #[inline(never)]
    pub fn run(
        &self,
        memory: &mut Memory,
        input: (Series<Samples>, usize),
        output: (&mut Series<&mut [f32]>, usize),
    ) -> Option<usize> {
        let (stream, network) = (self.stream, self.stream.model.network());
        let (mut state, mut marked) = (&mut *memory.histories, [false; MAX_LAYERS + 1]);
        let gained = |tensor| (at(self.after, tensor) - at(self.before, tensor)) as usize;
        let (unrounded, buffers) = memory.buffers.split_at_mut_checked(stream.unrounded)?;
        let wide = if stream.unrounded > 0 { network.entry.offset.len() } else { 0 };
        let kept_wide = restore(&mut state, stream.schedule.history(0) * wide, unrounded)?;
        for tensor in 0..=network.layers.len() {
            let pairs = network.tensor(tensor).paired_channels() / 2;
            let (old, new) = (stream.schedule.history(tensor) * pairs, gained(tensor) * pairs);
            let (earlier, buffer) = buffers.split_at_mut_checked(stream.start_of(tensor))?;
            let kept = restore(&mut state, old, buffer)?;
            let steps: &mut [i16] = cast_slice_mut(buffer.get_mut(old..old + new)?);
            let clear = if tensor == 0 {
                let room = unrounded.get_mut(stream.schedule.history(0) * wide..)?;
                let clear = enter(&network.entry, input, steps, room);
                copy(cast_slice(unrounded.get(gained(0) * wide..)?), kept_wide);
                clear
            } else {
                new == 0
                    || self.layer(
                        tensor - 1,
                        (earlier, unrounded),
                        &marked,
                        memory.scratch,
                        steps,
                    )?
            };
            if let Some(watch) = &mut memory.watch {
                watch(tensor, steps);
            }
            if tensor == network.layers.len() {
                return Some(leave(&network.exit, steps, output));
            }
            let (history, flag) = (buffer.get(new..new + old)?, memory.marked.get_mut(tensor)?);
            copy(cast_slice(history), kept);
            let any = *flag != 0 || !clear;
            let mut firsts = cast_slice::<_, i16>(history).iter().step_by(2 * pairs.max(1));
            (*marked.get_mut(tensor)?, *flag) = (any, (any && firsts.any(|&v| v == MARK)).into());
        }
        None
    }

    /// Makes the new steps of one layer, and says whether none is withheld.
    #[inline(never)]
    fn layer(
        &self,
        index: usize,
        (buffers, unrounded): (&[Pair], &[u32]),
        marked: &[bool],
        scratch: &mut [u8],
        output: &mut [i16],
    ) -> Option<bool> {
        let (stream, model) = (self.stream, self.stream.model);
        let (network, made) = (model.network(), at(self.before, index + 1));
        let (mut layer, pace) = (network.layers.get(index)?.clone(), Pace::of(network, index)?);
        let end = shortest(&layer, self.after);
        let first = pace.oldest(made).min(end - pace.kept()).max(0);
        layer.op.move_origin(made, first);
        layer.shape.width = (at(self.after, index + 1) - made) as u16;
        let (mut site, width) = (network.site(&layer), (end - first) as usize);
        let (mut sources, mut any, mut skipped) = ([&[][..]; MAX_SOURCES], false, 0);
        for ((&tensor, shape), source) in
            layer.sources.iter().zip(&mut site.sources).zip(&mut sources)
        {
            let (tensor, pairs) = (usize::from(tensor), shape.paired_channels() / 2);
            // A piece that reads nothing may start before what a longer source has kept.
            let oldest = at(self.before, tensor) - stream.schedule.history(tensor) as i32;
            skipped = (first - oldest).max(0) as usize;
            let start = stream.start_of(tensor) + skipped * pairs;
            (*source, shape.width) = (
                cast_slice(buffers.get(start..start + width * pairs + stream.steps.slack())?),
                width as u16,
            );
            any |= *marked.get(tensor)?;
        }
        let unrounded = unrounded.get(skipped * network.entry.offset.len()..).unwrap_or_default();
        Some(Piece { model, index, site, sources, marked: any }.make(
            stream.steps,
            unrounded,
            scratch,
            output,
        ))
    }
}
