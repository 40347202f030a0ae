//! Imports the operators that only move values: transposes, reshapes, joins and cuts.

use super::Outcome;
use super::call::{Call, broadcast, index};
use super::flow::{Axis, Flow};
use super::import::Builder;
use crate::graph::{MAX_VALUES, NodeId, Op};

pub(super) fn transpose(call: &Call) -> Outcome<Flow> {
    let flow = call.flow(0)?;
    let order = call.permutation(flow.axes.len())?;
    let (axes, dims) = order.into_iter().map(|at| (flow.axes[at], flow.dims[at])).unzip();
    Ok(Flow { node: flow.node, axes, dims })
}

/// Tile and Expand along axes of length 1, with which Keras starts to repeat rows or columns.
pub(super) fn repeat(call: &Call) -> Outcome<Flow> {
    let mut flow = call.flow(0)?.clone();
    let given = call.constant(1)?.integers();
    let given: Vec<usize> = given.iter().map(|&n| n.clamp(0, MAX_VALUES as i64) as usize).collect();
    let dims = match call.op() {
        "Expand" => broadcast(&flow.dims, &given)?,
        _ => flow.dims.iter().zip(&given).map(|(dim, times)| dim * times).collect(),
    };
    if dims.len() != flow.dims.len() || dims.contains(&0) {
        return Err(format!("{given:?} does not fit its input's {} axes", flow.dims.len()));
    }
    for (at, length) in dims.into_iter().enumerate() {
        if length != flow.dims[at] {
            if flow.axes[at] != Axis::Unit {
                return Err(format!(
                    "{} is supported only as part of nearest upsampling",
                    call.op()
                ));
            }
            flow = flow.resized(flow.node, at, Axis::Copies, length);
        }
    }
    Ok(flow)
}

impl Builder {
    /// Reshapes that add or drop axes of length 1, or merge copies into rows or columns.
    pub fn reshape(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = call.flow(0)?;
        let refusal = || {
            format!(
                "it regroups the axes {:?}; {} may only add or drop axes of length 1",
                flow.axes,
                call.op()
            )
        };
        let dims = call.reshaped(&flow.dims)?;
        let old = flow.axes.iter().copied().zip(flow.dims.iter().copied());
        let mut old = old.filter(|&(axis, _)| axis != Axis::Unit).peekable();
        let (mut axes, mut factor) = (Vec::new(), [1, 1]);
        for &dim in &dims {
            let Some((axis, length)) = old.next_if(|&(_, length)| dim > 1 || length == 1) else {
                axes.push(Axis::Unit);
                continue;
            };
            if length != dim {
                let spatial = spatial(axis).ok_or_else(refusal)?;
                let copies =
                    old.next().filter(|&(next, n)| next == Axis::Copies && n * length == dim);
                factor[spatial] = copies.ok_or_else(refusal)?.1;
            }
            axes.push(axis);
        }
        if old.next().is_some() {
            return Err(refusal());
        }
        Ok(Flow { node: self.upsample(flow.node, factor)?, axes, dims })
    }

    /// Upsamples a node, in one step with any upsampling that made it.
    pub fn upsample(&mut self, source: NodeId, factor: [usize; 2]) -> Outcome<NodeId> {
        let node = &self.graph.nodes()[source];
        match node.op {
            _ if factor == [1, 1] => Ok(source),
            Op::Upsample { factor: first } => {
                let factor = [0, 1].map(|a| first[a].saturating_mul(factor[a]));
                self.push(Op::Upsample { factor }, &[node.inputs[0]])
            }
            _ => self.push(Op::Upsample { factor }, &[source]),
        }
    }

    pub fn concat(&mut self, call: &Call) -> Outcome<Flow> {
        let first = call.flow(0)?;
        let at = index(call.int("axis", 1), first.axes.len())?;
        let others = |flow: &Flow| flow.resized(0, at, Axis::Unit, 1).axes;
        let parts: Vec<&Flow> =
            (0..call.inputs.len()).map(|i| call.flow(i)).collect::<Outcome<_>>()?;
        parts.iter().try_for_each(|part| part.require(at, Axis::Channel))?;
        let node =
            self.push(Op::Concat, &parts.iter().map(|part| part.node).collect::<Vec<_>>())?;
        if let Some(odd) = parts.iter().find(|part| others(part) != others(first)) {
            return Err(format!("it joins axes {:?} with {:?}", first.axes, odd.axes));
        }
        Ok(first.resized(node, at, Axis::Channel, self.graph.shape(node).channels))
    }

    /// Slice, Split and Gather: any choice of channels, or a crop.
    pub fn pick(&mut self, call: &Call) -> Outcome<Flow> {
        let mut flow = call.flow(0)?.clone();
        let whole = self.graph.shape(flow.node).size();
        let (mut start, mut size) = ([0, 0], whole);
        for (at, kept) in call.picks(&flow.dims)? {
            let axis = flow.axes[at];
            let adjacent = kept.windows(2).all(|pair| pair[0] + 1 == pair[1]);
            match spatial(axis) {
                _ if adjacent && kept.len() == flow.dims[at] => {}
                Some(spatial) if adjacent && !kept.is_empty() => {
                    (start[spatial], size[spatial]) = (kept[0] as i64, kept.len());
                    flow = flow.resized(flow.node, at, axis, kept.len());
                }
                _ if flow.runs_over(at, Axis::Channel) => {
                    flow = self.select_channels(&flow, at, &kept)?
                }
                _ => {
                    return Err(format!(
                        "along {axis:?}, it must keep one unbroken run of rows or columns"
                    ));
                }
            }
            if call.drops_axis() {
                if flow.axes.remove(at) == Axis::Batch {
                    return Err("it drops the batch axis".to_owned());
                }
                flow.dims.remove(at);
            }
        }
        Ok(flow.on(self.frame(flow.node, start, size)?))
    }
}

/// An axis's place in a `[rows, columns]` pair.
pub(super) fn spatial(axis: Axis) -> Option<usize> {
    [Axis::Row, Axis::Column].iter().position(|&other| other == axis)
}
