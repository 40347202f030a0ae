//! Appends the nodes that put a [`Flow`]'s values where an operator needs them.

use ndarray::{Array1, Array2, Array4};

use super::Outcome;
use super::constant::bounded;
use super::flow::{Axis, Factor, Flow, SPATIAL, count, merged};
use super::import::Builder;
use crate::graph::{Conv, NodeId, Op, Window};

/// What the axes after the batch run over, for each number of them: channels first, then last.
pub(super) fn conventions(rank: usize) -> &'static [&'static [Axis]] {
    use Axis::{Channel, Column, Row};
    match rank {
        1 => &[&[]],
        2 => &[&[Channel], &[Column]],
        3 => &[&[Channel, Column], &[Column, Channel], &[Row, Column]],
        4 => &[&[Channel, Row, Column], &[Row, Column, Channel]],
        _ => &[],
    }
}

const TANGLED: &str = "its input mixes samples, or trades channels for pixels both ways; keep the \
                       batch first, and channels, rows and columns on axes of their own";

impl Builder {
    /// The flow with each axis a whole axis of its node, in the convention that is nearest.
    pub fn plain(&mut self, flow: &Flow) -> Outcome<(Flow, Vec<Axis>)> {
        let agreement = |roles: &&&[Axis]| {
            let leading = flow.factors[1..].iter().map(|factors| factors.first());
            let agrees = |(first, role): &(Option<&Factor>, &Axis)| {
                first.is_some_and(|first| first.axis == **role)
            };
            leading.zip(**roles).filter(agrees).count()
        };
        // A flattened patch is a vector, whichever axis is slowest in it.
        let flattened = flow.rank() == 2 && flow.factors[1].len() > 1;
        let choices = conventions(flow.rank());
        let roles = choices[..if flattened { 1 } else { choices.len() }].iter().rev();
        self.arrange(flow, roles.max_by_key(agreement).ok_or(TANGLED)?)
    }

    /// The flow with its axis at `at` a whole axis of its node, and which that is.
    pub fn along(&mut self, flow: &Flow, at: usize, wanted: &[Axis]) -> Outcome<(Flow, Axis)> {
        if let Some(axis) = flow.role(at, self.graph.shape(flow.node), wanted) {
            return Ok((flow.clone(), axis));
        }
        if at == 0 {
            return Err("it works along the batch; samples must stay apart".to_owned());
        }
        let (plain, roles) = self.plain(flow)?;
        if wanted.contains(&roles[at - 1]) {
            return Ok((plain, roles[at - 1]));
        }
        let fitting = conventions(flow.rank()).iter().find(|roles| wanted.contains(&roles[at - 1]));
        let misfit = || format!("it works along a {:?} axis, not {wanted:?}", roles[at - 1]);
        let (arranged, roles) = self.arrange(flow, fitting.ok_or_else(misfit)?)?;
        Ok((arranged, roles[at - 1]))
    }

    /// The flow on a node whose own axes are its axes after the batch, and what each runs over:
    /// `roles`, but with rows and columns exchanged if the flow has them so.
    pub fn arrange(&mut self, flow: &Flow, roles: &[Axis]) -> Outcome<(Flow, Vec<Axis>)> {
        let (batch, sample) = flow.factors.split_first().ok_or(TANGLED)?;
        if *batch != Factor::whole(Axis::Batch, self.batch) || sample.len() != roles.len() {
            return Err(TANGLED.to_owned());
        }
        let crossed = sample.iter().zip(roles).any(|(factors, role)| {
            let leading = factors.first().and_then(|first| first.axis.spatial());
            leading.zip(role.spatial()).is_some_and(|(found, wanted)| found != wanted)
        });
        let exchange =
            |&role: &Axis| role.spatial().map_or(role, |a| SPATIAL[a ^ usize::from(crossed)]);
        let roles: Vec<Axis> = roles.iter().map(exchange).collect();
        let of =
            |axis| roles.iter().position(|&role| role == axis).map_or(&[][..], |at| &sample[at]);

        // Along rows and along columns: the `block` of pixels that goes into the channels, and the
        // factors that come out of them.
        let size = self.graph.shape(flow.node).size();
        let [(rows, down), (columns, across)] = [0, 1].map(|a| match of(SPATIAL[a]) {
            [first, rest @ ..]
                if first.axis == SPATIAL[a] && first.stride * first.length == size[a] =>
            {
                (first.stride, rest)
            }
            all => (size[a], all),
        });
        let (block, growth, spread) =
            ([rows, columns], [count(down), count(across)], [down, across].concat());
        if block != [1, 1] && growth != [1, 1] {
            return Err(TANGLED.to_owned());
        }
        let node = if spread.iter().all(|factor| factor.axis == Axis::Copies) {
            let gathered = self.gather(flow.node, block, of(Axis::Channel), None)?;
            self.upsample(gathered, growth)?
        } else {
            self.rearrangements += 1;
            let order = [&spread, of(Axis::Channel)].concat();
            let gathered = self.gather(flow.node, block, &order, None)?;
            self.push(Op::DepthToSpace(growth), &[gathered])?
        };
        Ok((Flow::new(node, self.graph.shape(node), self.batch, &roles), roles))
    }

    /// A node whose channels are the positions of `order` within each `block` of a node's pixels;
    /// or, with a `dense` layer's weights and biases, that layer's results on those.
    pub fn gather(
        &mut self,
        node: NodeId,
        block: [usize; 2],
        order: &[Factor],
        dense: Option<(Array2<f32>, Array1<f32>)>,
    ) -> Outcome<NodeId> {
        let shape = self.graph.shape(node);
        if block == [1, 1]
            && merged(order.iter().copied()) == Factor::whole(Axis::Channel, shape.channels)
        {
            let layer = dense.map(|(weights, bias)| Op::Dense { weights, bias });
            return layer.map_or(Ok(node), |layer| self.push(layer, &[node]));
        }
        let outputs = dense.as_ref().map_or(count(order), |(weights, _)| weights.nrows());
        self.spend(count(order))?;
        // The [channel, row, column] within the block of each position.
        let mut places = vec![[0; 3]];
        for factor in order {
            let step = [Axis::Channel, Axis::Row, Axis::Column]
                .map(|axis| usize::from(axis == factor.axis) * factor.stride);
            let along = |from: [usize; 3]| {
                (0..factor.length).map(move |i| [0, 1, 2].map(|k| from[k] + i * step[k]))
            };
            places = places.into_iter().flat_map(along).collect();
        }
        if places.iter().any(|place| place[1] >= block[0] || place[2] >= block[1]) {
            return Err(TANGLED.to_owned());
        }
        if block == [1, 1] && dense.is_none() {
            return self.push(Op::Channels(places.iter().map(|place| place[0]).collect()), &[node]);
        }
        self.rearrangements += usize::from(block != [1, 1]);
        let dims = [outputs, shape.channels, block[0], block[1]];
        bounded(&dims).map_err(|_| {
            format!("it works on {shape} flattened; let a dense layer follow the flattening")
        })?;
        let mut weights = Array4::zeros(dims);
        for (position, &[channel, row, column]) in places.iter().enumerate() {
            let mut taps = weights.slice_mut(ndarray::s![.., channel, row, column]);
            match &dense {
                Some((matrix, _)) => taps += &matrix.column(position),
                None => taps[position] = 1.0,
            }
        }
        let bias = dense.map_or(Array1::zeros(outputs), |(_, bias)| bias);
        let window = Window::tiles(block, shape.size());
        self.push(Op::Conv(Conv { weights, bias, groups: 1, window }), &[node])
    }

    /// Upsamples a node, in one step with any upsampling that made it.
    pub fn upsample(&mut self, source: NodeId, factor: [usize; 2]) -> Outcome<NodeId> {
        let node = &self.graph.nodes()[source];
        if factor == [1, 1] {
            Ok(source)
        } else if let Op::Upsample { factor: first } = node.op {
            let factor = [0, 1].map(|a| first[a].saturating_mul(factor[a]));
            self.push(Op::Upsample { factor }, &[node.inputs[0]])
        } else {
            self.push(Op::Upsample { factor }, &[source])
        }
    }
}
