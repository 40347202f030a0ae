//! Imports the operators that only move values: transposes, reshapes, repeats, joins, cuts and pads.

use super::Outcome;
use super::call::{Call, Cut, Reshaping, broadcast, index, indices};
use super::constant::sizes;
use super::flow::{Axis, Factor, Flow, SPATIAL, merged};
use super::import::Builder;
use super::windows::MAX_STEP;
use crate::graph::{NodeId, Op, Pad, PadMode, Window};

/// What an axis of length 1 is taken for when it is joined or cut.
const ANY: [Axis; 3] = [Axis::Channel, Axis::Column, Axis::Row];

pub(super) fn transpose(flow: &Flow, order: &[usize]) -> Flow {
    Flow { node: flow.node, factors: order.iter().map(|&at| flow.factors[at].clone()).collect() }
}

pub(super) fn reshape(call: &Call, how: Reshaping) -> Outcome<Flow> {
    let flow = call.flow(0)?;
    flow.reshaped(&call.reshaped(how, &flow.dims())?)
}

pub(super) fn expand(call: &Call) -> Outcome<Flow> {
    let flow = call.flow(0)?;
    let wanted: Vec<usize> = call.constant(1)?.values.iter().map(|&n| n as usize).collect();
    let dims = broadcast(&flow.dims(), &wanted)?;
    let flow = flow.with_rank(dims.len());
    repeat(&flow, &dims.iter().zip(flow.dims()).map(|(to, from)| to / from).collect::<Vec<_>>())
}

pub(super) fn tile(call: &Call) -> Outcome<Flow> {
    repeat(call.flow(0)?, &sizes(&call.constant(1)?.integers())?)
}

fn repeat(flow: &Flow, times: &[usize]) -> Outcome<Flow> {
    if times.len() != flow.rank() || times.contains(&0) {
        return Err(format!("{times:?} does not fit its input's {} axes", flow.rank()));
    }
    let repeated = |(factors, &times): (&Vec<Factor>, &usize)| {
        [Factor::whole(Axis::Copies, times), factors.clone()].concat()
    };
    Ok(Flow { node: flow.node, factors: flow.factors.iter().zip(times).map(repeated).collect() })
}

/// DepthToSpace and SpaceToDepth, as the reshapes and the transpose by which ONNX defines them.
pub(super) fn shuffle(call: &Call, to_space: bool) -> Outcome<Flow> {
    let (flow, block) = (call.flow(0)?, call.int("blocksize", 0).clamp(0, MAX_STEP) as usize);
    let misfit = || format!("blocks of {block} do not fit its input");
    let [n, c, h, w] = flow.dims().try_into().map_err(|_| misfit())?;
    let divided =
        |length: usize, by| length.is_multiple_of(by).then(|| length / by).ok_or_else(misfit);
    let (split, order, joined) = if to_space {
        let c = divided(c, block * block)?;
        let joined = [n, c, h * block, w * block];
        match call.text("mode", "DCR").as_str() {
            "DCR" => ([n, block, block, c, h, w], [0, 3, 4, 1, 5, 2], joined),
            "CRD" => ([n, c, block, block, h, w], [0, 1, 4, 2, 5, 3], joined),
            mode => return Err(format!("its mode {mode} is neither DCR nor CRD")),
        }
    } else {
        let (h, w) = (divided(h, block)?, divided(w, block)?);
        let order =
            if call.text("mode", "DCR") == "CRD" { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        ([n, c, h, block, w, block], order, [n, c * block * block, h, w])
    };
    transpose(&flow.reshaped(&split)?, &order).reshaped(&joined)
}

impl Builder {
    pub fn concat(&mut self, call: &Call) -> Outcome<Flow> {
        let parts = (0..call.inputs.len()).map(|input| {
            let constant = "it joins a constant to a tensor; give that as channels of the input";
            call.flow(input).map_err(|_| constant.to_owned())
        });
        let parts: Vec<&Flow> = parts.collect::<Outcome<_>>()?;
        let at = index(call.int("axis", 1), parts[0].rank())?;
        if parts.iter().any(|part| part.rank() != parts[0].rank()) {
            return Err("its inputs differ in their number of axes".to_owned());
        }
        // The longest part has the best claim to know what the axis runs over.
        let longest = parts.iter().max_by_key(|part| part.dims()[at]).ok_or("it has no input")?;
        let (model, axis) = self.along(longest, at, &ANY)?;
        let others = |flow: &Flow| flow.resized(0, at, axis, 1).factors;
        let mut joined = Vec::new();
        for part in parts {
            joined.push(self.along(part, at, &[axis])?.0);
        }
        if joined.iter().any(|part| others(part) != others(&model)) {
            let roles = self.plain(&model)?.1;
            for part in &mut joined {
                let (arranged, found) = self.arrange(part, &roles)?;
                if found != roles || at == 0 || roles[at - 1] != axis {
                    return Err("its inputs have their axes in different orders".to_owned());
                }
                *part = arranged;
            }
        }
        let nodes: Vec<NodeId> = joined.iter().map(|part| part.node).collect();
        let node = match axis.spatial() {
            Some(a) => self.abut(&nodes, a)?,
            None => self.push(Op::Concat, &nodes)?,
        };
        if joined.iter().any(|part| others(part) != others(&joined[0])) {
            return Err("its inputs differ in shape".to_owned());
        }
        Ok(joined[0].resized(node, at, axis, axis.length(self.graph.shape(node))))
    }

    /// Joins nodes along rows (`a` = 0) or columns. That is how exporters write circular padding,
    /// and rolls; in any other case each part is padded with zeros, and they are added.
    fn abut(&mut self, parts: &[NodeId], a: usize) -> Outcome<NodeId> {
        let lengths: Vec<usize> =
            parts.iter().map(|&part| self.graph.shape(part).size()[a]).collect();
        let mut size = self.graph.shape(parts[0]).size();
        size[a] = lengths.iter().sum();
        self.spend(size[a])?;
        // The node from which a part is cut along this axis, and where the cut starts.
        let origin = |&part: &NodeId| {
            let node = &self.graph.nodes()[part];
            if let Op::Pad(pad) = node.op {
                let after = pad.after(self.graph.shape(node.inputs[0]).size());
                if pad.before[a].max(after[a]) <= 0 && [pad.before[1 - a], after[1 - a]] == [0, 0] {
                    return (node.inputs[0], pad.before[a].unsigned_abs());
                }
            }
            (part, 0)
        };
        let origins: Vec<(NodeId, usize)> = parts.iter().map(origin).collect();
        let (source, mut placed) = (origins[0].0, 0);
        let length = self.graph.shape(source).size()[a];
        if origins.iter().all(|origin| origin.0 == source) {
            let runs = origins.iter().zip(&lengths).flat_map(|(origin, n)| origin.1..origin.1 + n);
            let positions: Vec<usize> = runs.collect();
            for mode in [PadMode::Wrap, PadMode::Edge] {
                let mut before = [0; 2];
                before[a] = match mode == PadMode::Wrap {
                    true => (length - positions[0]) % length,
                    false => positions.iter().take_while(|&&at| at == 0).count().max(1) - 1,
                } as isize;
                let pad = Pad { before, size, mode };
                if (0..size[a]).all(|at| pad.source(a, at, length) == Some(positions[at])) {
                    return self.padded(source, pad);
                }
            }
        }
        self.rearrangements += 1;
        let mut sum = None;
        for (&part, length) in parts.iter().zip(lengths) {
            let mut before = [0; 2];
            (before[a], placed) = (placed as isize, placed + length);
            let padded = self.padded(part, Pad { before, size, mode: PadMode::Zeros })?;
            sum = Some(sum.map_or(Ok(padded), |sum| self.push(Op::Add, &[sum, padded]))?);
        }
        sum.ok_or_else(|| "it has no input".to_owned())
    }

    /// Slice, Split and Gather: any choice of channels, or evenly spaced rows and columns.
    pub fn pick(&mut self, call: &Call, cut: Cut) -> Outcome<Flow> {
        let mut flow = call.flow(0)?.clone();
        for (at, kept) in call.picks(cut, &flow.dims())? {
            self.spend(kept.len())?;
            if !kept.iter().copied().eq(0..flow.dims()[at]) {
                flow = self.keep(&flow, at, kept)?;
            }
            if call.drops_axis(cut) {
                flow.factors.remove(at);
            }
        }
        Ok(flow)
    }

    fn keep(&mut self, flow: &Flow, at: usize, kept: Vec<usize>) -> Outcome<Flow> {
        let (flow, axis) = self.along(flow, at, &ANY)?;
        let (length, whole) = (kept.len(), self.graph.shape(flow.node).size());
        let first = *kept.first().ok_or("it keeps nothing")?;
        let Some(a) = axis.spatial() else {
            let node = self.push(Op::Channels(kept), &[flow.node])?;
            return Ok(flow.resized(node, at, axis, length));
        };
        let step = kept.get(1).map_or(1, |second| second.saturating_sub(first));
        if step == 0 || kept.windows(2).any(|pair| pair[0] + step != pair[1]) {
            return Err("along rows, columns or time it must go forwards in even steps".to_owned());
        }
        let mut crop = Pad { before: [0, 0], size: whole, mode: PadMode::Zeros };
        // The end stays as it is if no further step fits, so that the cut suits any length.
        let to_the_end = first + length * step >= whole[a];
        crop.before[a] = -(first as isize);
        crop.size[a] = if to_the_end { whole[a] - first } else { length * step };
        let mut node = self.padded(flow.node, crop)?;
        if step > 1 {
            let mut window = Window::tiles([1, 1], crop.size);
            (window.stride[a], window.output[a]) = (step, length);
            window.leftover = (crop.size[1] - 1) % window.stride[1];
            node = self.push(Op::MaxPool(window), &[node])?;
        }
        Ok(flow.resized(node, at, axis, length))
    }

    pub fn pad(&mut self, call: &Call) -> Outcome<Flow> {
        let mut flow = call.flow(0)?.clone();
        let (rank, pads) = (flow.rank(), call.argument(1, "pads")?.unwrap_or_default());
        let axes = call.argument(3, "axes")?.unwrap_or_else(|| (0..rank as i64).collect());
        let axes = indices(&axes, rank)?;
        if pads.len() != 2 * axes.len()
            || pads.iter().any(|pad| pad.unsigned_abs() > MAX_STEP as u64)
        {
            return Err(format!("its pads {pads:?} do not fit its input"));
        }
        let mode = match call.text("mode", "constant").as_str() {
            "constant" => PadMode::Zeros,
            "reflect" => PadMode::Reflect,
            "edge" => PadMode::Edge,
            "wrap" => PadMode::Wrap,
            mode => {
                return Err(format!("it pads in mode {mode}; use zeros, reflect, edge or wrap"));
            }
        };
        let value =
            call.number(2, "value")?.filter(|_| mode == PadMode::Zeros).unwrap_or(0.0) as f32;
        if value != 0.0 {
            flow = self.scaled(&flow, 1.0, -value)?;
        }
        for (i, &at) in axes.iter().enumerate() {
            let (before, after) = (pads[i] as isize, pads[axes.len() + i] as isize);
            if (before, after) == (0, 0) {
                continue;
            }
            let (arranged, axis) =
                self.along(&flow, at, &[Axis::Column, Axis::Row, Axis::Channel])?;
            let (shape, a) = (self.graph.shape(arranged.node), axis.spatial().unwrap_or(0));
            let mut pad = Pad { before: [0, 0], size: shape.size(), mode };
            pad.before[a] = before;
            pad.size[a] = axis.length(shape).saturating_add_signed(before + after);
            if mode != PadMode::Zeros && before.min(after) < 0 && before.max(after) > 0 {
                return Err("it both crops and mirrors one axis; do that in two steps".to_owned());
            }
            let node = if SPATIAL.contains(&axis) {
                self.padded(arranged.node, pad)?
            } else {
                let sources: Vec<_> =
                    (0..pad.size[a]).map(|c| pad.source(a, c, shape.channels)).collect();
                let channels = sources.iter().map(|source| source.unwrap_or(0)).collect();
                let scale: ndarray::Array1<f32> =
                    sources.iter().map(|s| s.is_some().into()).collect();
                self.rearrangements += 1;
                let copied = self.push(Op::Channels(channels), &[arranged.node])?;
                self.push(Op::Affine { offset: &scale * 0.0, scale }, &[copied])?
            };
            flow = arranged.resized(node, at, axis, pad.size[a]);
        }
        if value != 0.0 { self.scaled(&flow, 1.0, value) } else { Ok(flow) }
    }

    /// Pads a node, in one step with any padding of its other axis.
    pub fn padded(&mut self, source: NodeId, pad: Pad) -> Outcome<NodeId> {
        let (node, size) = (&self.graph.nodes()[source], self.graph.shape(source).size());
        let idle =
            |pad: &Pad, size: [usize; 2], a: usize| (pad.before[a], pad.size[a]) == (0, size[a]);
        if idle(&pad, size, 0) && idle(&pad, size, 1) {
            return Ok(source);
        }
        if let Op::Pad(first) = node.op
            && first.mode == pad.mode
            && let original = self.graph.shape(node.inputs[0]).size()
            && (0..2).all(|a| idle(&first, original, a) || idle(&pad, size, a))
        {
            let before = [0, 1].map(|a| first.before[a] + pad.before[a]);
            return self.push(Op::Pad(Pad { before, ..pad }), &[node.inputs[0]]);
        }
        self.push(Op::Pad(pad), &[source])
    }

    /// The whole axes of a node that some of a flow's axes make up, if they hold nothing else.
    pub fn whole_axes(&self, flow: &Flow, axes: &[usize]) -> Option<Vec<Axis>> {
        let shape = self.graph.shape(flow.node);
        let factors = merged(axes.iter().flat_map(|&at| flow.factors[at].clone()));
        let whole = |factor: &Factor| {
            (ANY.contains(&factor.axis) && factor.length == factor.axis.length(shape))
                .then_some(factor.axis)
        };
        factors.iter().map(whole).collect()
    }
}
