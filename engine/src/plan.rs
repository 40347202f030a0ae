//! Where whole tensors lie in the arena. Tensors that are never needed at once share space.

use core::ops::Range;

use crate::format::{MAX_LAYERS, Network};

/// A place for each tensor, in units that the kernel chooses.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    places: [[u32; 2]; MAX_LAYERS + 1],
    /// The units that all tensors need.
    pub length: usize,
}

impl Plan {
    /// Gives each tensor, in turn, the first gap between those still to be read.
    pub fn new(network: &Network, size: impl Fn(usize) -> usize) -> Self {
        let mut last_reader = [0; MAX_LAYERS + 1];
        for (index, layer) in network.layers.iter().enumerate() {
            layer.sources.iter().for_each(|&source| last_reader[usize::from(source)] = index + 1);
        }
        let mut plan = Self { places: [[0; 2]; MAX_LAYERS + 1], length: 0 };
        for tensor in 0..=network.layers.len() {
            let live = (0..tensor).filter(|&other| last_reader[other] >= tensor);
            let live = live.map(|other| plan.place(other));
            let (mut start, size) = (0, size(tensor));
            while let Some(taken) = live.clone().find(|t| t.start < start + size && start < t.end) {
                start = taken.end;
            }
            plan.places[tensor] = [start as u32, (start + size) as u32];
            plan.length = plan.length.max(start + size);
        }
        plan
    }

    /// Where `tensor` lies.
    #[inline(always)]
    pub fn place(&self, tensor: usize) -> Range<usize> {
        let [start, end] = self.places[tensor];
        start as usize..end as usize
    }

    /// Opens `tensor` for writing and the others for reading, with `scale` items to a unit.
    #[inline(always)]
    pub fn split<'a, T>(
        &'a self,
        arena: &'a mut [T],
        tensor: usize,
        scale: usize,
    ) -> (Sources<'a, T>, &'a mut [T]) {
        let place = self.place(tensor);
        let (before, rest) = arena.split_at_mut(place.start * scale);
        let (output, after) = rest.split_at_mut(place.len() * scale);
        (Sources { plan: self, before, after, after_start: place.end, scale }, output)
    }
}

/// The tensors that a layer may read while it writes its own.
pub(crate) struct Sources<'a, T> {
    plan: &'a Plan,
    before: &'a [T],
    after: &'a [T],
    after_start: usize,
    scale: usize,
}

impl<'a, T> Sources<'a, T> {
    /// One of the layer's sources.
    #[inline(always)]
    pub fn get(&self, tensor: u16) -> &'a [T] {
        let place = self.plan.place(tensor.into());
        let (side, start) = match place.start.checked_sub(self.after_start) {
            Some(start) => (self.after, start),
            None => (self.before, place.start),
        };
        &side[start * self.scale..][..place.len() * self.scale]
    }
}

/// The bytes that hold `count` items at this `alignment`, wherever those bytes start.
pub(crate) const fn padded<T>(count: usize, alignment: usize) -> usize {
    count * size_of::<T>() + alignment - 1
}

/// As many whole items as `bytes` hold from their first multiple of `alignment`.
pub(crate) fn aligned<T: bytemuck::Pod>(bytes: &mut [u8], alignment: usize) -> &mut [T] {
    let skip = bytes.as_ptr().addr().wrapping_neg() & (alignment - 1);
    bytemuck::pod_align_to_mut(bytes.get_mut(skip..).unwrap_or_default()).1
}
