//! A tensor that depends on the input: a node of the graph, seen through the file's order of axes.
//!
//! Transposes and reshapes only relabel axes here, so none of them reaches the graph.

use ndarray::{Array1, Axis as At};

use super::constant::Constant;
use super::{MAX_AXIS, MAX_CONSTANT_VALUES, Outcome};
use crate::graph::{Layout, NodeId, Shape};

/// What an axis of a tensor in the file runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Axis {
    Batch,
    Channel,
    Row,
    Column,
    /// Any axis but the batch whose length is 1.
    Unit,
    /// Repeats of one value, on their way to becoming rows or columns.
    Copies,
}

#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub node: NodeId,
    pub axes: Vec<Axis>,
    pub dims: Vec<usize>,
}

impl Flow {
    pub fn new(node: NodeId, shape: Shape, layout: Layout, batch: usize) -> Self {
        let axes = match layout {
            Layout::Vector => vec![Axis::Batch, Axis::Channel],
            Layout::ChannelsFirst => vec![Axis::Batch, Axis::Channel, Axis::Row, Axis::Column],
            Layout::ChannelsLast => vec![Axis::Batch, Axis::Row, Axis::Column, Axis::Channel],
        };
        let dims = [vec![batch], layout.dims(shape)].concat();
        Self { node, axes, dims }.normalised()
    }

    /// Forgets the meaning of axes of length 1, which exporters exchange freely.
    pub fn normalised(mut self) -> Self {
        for (axis, &dim) in self.axes.iter_mut().zip(&self.dims) {
            if dim == 1 && *axis != Axis::Batch {
                *axis = Axis::Unit;
            }
        }
        self
    }

    /// The same axes on another node.
    pub fn on(&self, node: NodeId) -> Self {
        Self { node, ..self.clone() }
    }

    /// The same axes on another node, where the one at `at` is now `axis`, with `length`.
    pub fn resized(&self, node: NodeId, at: usize, axis: Axis, length: usize) -> Self {
        let mut flow = self.on(node);
        (flow.axes[at], flow.dims[at]) = (axis, length);
        flow.normalised()
    }

    pub fn position(&self, axis: Axis) -> Option<usize> {
        self.axes.iter().position(|&other| other == axis)
    }

    pub fn length(&self, axis: Axis) -> usize {
        self.position(axis).map_or(1, |at| self.dims[at])
    }

    /// Whether the axis at `at` is, or can stand for, `axis`.
    pub fn runs_over(&self, at: usize, axis: Axis) -> bool {
        let here = self.axes.get(at);
        here == Some(&axis) || (here == Some(&Axis::Unit) && self.position(axis).is_none())
    }

    pub fn require(&self, at: usize, axis: Axis) -> Outcome<()> {
        if self.runs_over(at, axis) {
            return Ok(());
        }
        Err(format!(
            "axis {at} of its input must run over {axis:?}, but the axes are {:?}",
            self.axes
        ))
    }

    /// Demands `[batch, channels, rows, columns]`.
    pub fn require_image(&self) -> Outcome<()> {
        if self.axes.len() != 4 {
            return Err(format!("its input has {} axes; it needs 4", self.axes.len()));
        }
        let axes = [Axis::Batch, Axis::Channel, Axis::Row, Axis::Column];
        axes.into_iter().enumerate().try_for_each(|(at, axis)| self.require(at, axis))
    }

    /// Refuses a length for which later nodes would make huge arrays.
    pub fn bounded(self) -> Outcome<Self> {
        for (&axis, &length) in self.axes.iter().zip(&self.dims) {
            let limit = if axis == Axis::Batch { MAX_CONSTANT_VALUES } else { MAX_AXIS };
            if length > limit {
                return Err(format!("its {axis:?} axis has length {length}; the limit is {limit}"));
            }
        }
        Ok(self)
    }

    /// The value that a constant, broadcast against this tensor, has in each channel.
    pub fn per_channel(&self, constant: &Constant) -> Outcome<Array1<f32>> {
        let shape = constant.values.shape();
        let misfit = || {
            format!("its constant of shape {shape:?} does not fit samples of {:?}", &self.dims[1..])
        };
        let skipped = self.dims.len().checked_sub(shape.len()).ok_or_else(misfit)?;
        let mut values = constant.values.view();
        for (at, &length) in shape.iter().enumerate() {
            if length != 1 && length != self.dims[skipped + at] {
                return Err(misfit());
            }
            if length > 1 && self.axes[skipped + at] != Axis::Channel {
                let first = values.index_axis(At(at), 0);
                if values.axis_iter(At(at)).any(|other| other != first) {
                    return Err(
                        "its constant varies between pixels or samples, not only between channels"
                            .to_owned(),
                    );
                }
                values.collapse_axis(At(at), 0);
            }
        }
        Ok(values
            .iter()
            .cycle()
            .take(self.length(Axis::Channel))
            .map(|&value| value as f32)
            .collect())
    }
}
