//! Recognizes linear interpolation along time as PyTorch's newer exporter spells it:
//! `a + (b − a)·w`, where `a` and `b` gather the steps on either side of each output.

use std::collections::HashMap;

use super::Outcome;
use super::call::Call;
use super::flow::{Axis, Flow};
use super::import::Builder;
use super::proto::{self, Node};
use crate::graph::{Grid, Op, Resize, gcd};

/// The operator that stands for the whole pattern. It takes the tensor, both sets of indices and `w`.
pub(super) const OPERATOR: &str = "linear interpolation";

/// Replaces the last node of each such pattern, which leaves the others unneeded.
pub(super) fn recognize(graph: &mut proto::Graph) {
    let makers: HashMap<&String, &Node> =
        graph.node.iter().filter_map(|node| Some((node.output.first()?, node))).collect();
    let inputs = |name: &String, op: &str| {
        makers.get(name).filter(|node| node.op_type == op).map(|node| &node.input[..])
    };
    let transposed = |name: &String, order: [i64; 3]| {
        makers.get(name)?.attribute.first().filter(|perm| perm.ints == order)?;
        inputs(name, "Transpose")?.first()
    };
    let gathered = |name: &String| {
        let [time_first, indices] = inputs(transposed(name, [1, 2, 0])?, "GatherND")? else {
            return None;
        };
        Some((transposed(time_first, [2, 0, 1])?, indices))
    };
    let pattern = |node: &Node| {
        let [a, product] = inputs(node.output.first()?, "Add")? else { return None };
        let [difference, weights] = inputs(product, "Mul")? else { return None };
        let [b, subtracted] = inputs(difference, "Sub")? else { return None };
        let ((source, before), (other, after)) = (gathered(a)?, gathered(b)?);
        (subtracted == a && other == source)
            .then(|| [source, before, after, weights].map(String::clone))
    };
    let found = Vec::from_iter(graph.node.iter().map(pattern));
    for (node, inputs) in graph.node.iter_mut().zip(found) {
        if let Some(inputs) = inputs {
            (node.op_type, node.input) = (OPERATOR.to_owned(), inputs.into());
        }
    }
}

impl Builder {
    pub fn interpolate(&mut self, call: &Call) -> Outcome<Flow> {
        let (flow, roles) = self.arrange(call.flow(0)?, &[Axis::Channel, Axis::Column])?;
        let [before, after, weights] =
            [1, 2, 3].map(|input| call.constant(input).map(|given| &given.values));
        let places = before?.iter().zip(after?).zip(weights?).map(|((a, b), w)| a + (b - a) * w);
        let (places, from) = (Vec::from_iter(places), flow.dims()[2]);
        let (n, m) = (from as i64, places.len().max(2) as i64);
        // Half-pixel alignment, and aligned corners.
        let grids = [[2 * n, n - m, 2 * m], [(n - 1).max(1), 0, m - 1]].map(|parts| {
            let common =
                parts.iter().fold(0, |common, part| gcd(common, part.unsigned_abs() as usize));
            let [step, start, divisor] = parts.map(|part| part / common as i64);
            Grid { step, start, divisor }
        });
        // The exporter worked its places out in 32-bit floats.
        let fits = |grid: &Grid| {
            places.iter().enumerate().all(|(output, place)| {
                let (first, beyond) = grid.source(output, from);
                (first as f64 + f64::from(beyond) - place).abs() < 1e-4 + 4e-7 * place
            })
        };
        let grid = grids.into_iter().find(fits).filter(|_| roles[1] == Axis::Column);
        let grids =
            [Grid::SAME, grid.ok_or("it interpolates at uneven places; resize by a whole factor")?];
        let node = self.push(
            Op::Resize(Resize { grids, linear: true, size: [1, places.len()] }),
            &[flow.node],
        )?;
        Ok(flow.resized(node, 2, Axis::Column, places.len()))
    }
}
