//! A tensor that depends on the input: a node of the graph, seen through the file's axes.
//!
//! Each of the file's axes is a product of *factors*, and each factor runs over part of one of the
//! node's axes. Flattening `[channel, row, column]` gives one axis of three factors, and a pixel
//! shuffle splits the channels into three and moves two of them. So transposes, reshapes and repeats
//! only rewrite factors, and cost nothing until an operator needs the values in another order.

use super::Outcome;
use crate::graph::{NodeId, Shape};

/// What a factor runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Axis {
    Batch,
    Channel,
    Row,
    Column,
    /// Repeats of one value.
    Copies,
}

/// The axes of a `[rows, columns]` pair.
pub(super) const SPATIAL: [Axis; 2] = [Axis::Row, Axis::Column];

impl Axis {
    /// Its place in a `[rows, columns]` pair.
    pub fn spatial(self) -> Option<usize> {
        SPATIAL.iter().position(|&other| other == self)
    }

    /// Its length in one sample of this shape.
    pub fn length(self, shape: Shape) -> usize {
        match self {
            Self::Channel => shape.channels,
            Self::Row => shape.height,
            Self::Column => shape.width,
            Self::Batch | Self::Copies => 1,
        }
    }
}

/// Positions `0, stride, … (length − 1)·stride` along an axis. Its length is at least 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Factor {
    pub axis: Axis,
    pub stride: usize,
    pub length: usize,
}

impl Factor {
    /// All `length` positions of an axis; no factor if there is only one.
    pub fn whole(axis: Axis, length: usize) -> Vec<Self> {
        let stride = usize::from(axis != Axis::Copies);
        Vec::from_iter((length > 1).then_some(Self { axis, stride, length }))
    }
}

/// The same positions in the fewest factors.
pub(super) fn merged(factors: impl IntoIterator<Item = Factor>) -> Vec<Factor> {
    let mut merged: Vec<Factor> = Vec::new();
    for inner in factors {
        match merged.last_mut() {
            Some(outer)
                if (outer.axis, outer.stride) == (inner.axis, inner.stride * inner.length) =>
            {
                *outer = Factor { length: outer.length * inner.length, ..inner };
            }
            Some(_) | None => merged.push(inner),
        }
    }
    merged
}

/// The positions that some factors make together.
pub(super) fn count(factors: &[Factor]) -> usize {
    factors.iter().fold(1, |count, factor| count.saturating_mul(factor.length))
}

#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub node: NodeId,
    /// For each of the file's axes, its factors from the slowest to the fastest.
    pub factors: Vec<Vec<Factor>>,
}

impl Flow {
    /// A node of this shape whose axes after the batch run over `roles`.
    pub fn new(node: NodeId, shape: Shape, batch: usize, roles: &[Axis]) -> Self {
        let sample = roles.iter().map(|&axis| Factor::whole(axis, axis.length(shape)));
        Self {
            node,
            factors: [Factor::whole(Axis::Batch, batch)].into_iter().chain(sample).collect(),
        }
    }

    pub fn rank(&self) -> usize {
        self.factors.len()
    }

    pub fn dims(&self) -> Vec<usize> {
        self.factors.iter().map(|factors| count(factors)).collect()
    }

    /// The same axes on another node.
    pub fn on(&self, node: NodeId) -> Self {
        Self { node, factors: self.factors.clone() }
    }

    /// The same axes on another node, where the one at `at` is now `axis`, with `length`.
    pub fn resized(&self, node: NodeId, at: usize, axis: Axis, length: usize) -> Self {
        let mut flow = self.on(node);
        flow.factors[at] = Factor::whole(axis, length);
        flow
    }

    /// With axes of length 1 in front, as broadcasting adds them.
    pub fn with_rank(&self, rank: usize) -> Self {
        let added = vec![Vec::new(); rank.saturating_sub(self.rank())];
        Self { node: self.node, factors: [added, self.factors.clone()].concat() }
    }

    /// The node's axis that the one at `at` is the whole of. An axis of length 1 may be any of the
    /// node's that has length 1 too, and is taken for the first such in `wanted`.
    pub fn role(&self, at: usize, shape: Shape, wanted: &[Axis]) -> Option<Axis> {
        let whole = |axis: &Axis| self.factors[at] == Factor::whole(*axis, axis.length(shape));
        wanted.iter().copied().find(whole)
    }

    /// The same values in the same order, under other lengths whose product is the same.
    pub fn reshaped(&self, dims: &[usize]) -> Outcome<Self> {
        let mut left = merged(self.factors.concat());
        left.reverse();
        let mut take = |mut length: usize| {
            let mut taken = Vec::new();
            while length > 1 {
                let mut factor = left.pop()?;
                if !length.is_multiple_of(factor.length) {
                    if !factor.length.is_multiple_of(length) || factor.axis == Axis::Batch {
                        return None;
                    }
                    let inner = Factor { length: factor.length / length, ..factor };
                    factor = Factor { stride: inner.stride * inner.length, length, ..factor };
                    left.push(inner);
                }
                length /= factor.length;
                taken.push(factor);
            }
            Some(taken)
        };
        let factors: Option<_> = dims.iter().map(|&length| take(length)).collect();
        let misfit = "its new axes cut across the batch, channels or rows; reshape by whole axes";
        Ok(Self { node: self.node, factors: factors.ok_or(misfit)? })
    }
}
