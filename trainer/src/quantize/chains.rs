//! Finds the chains of elementwise operators on one tensor, each of which becomes one table.
//!
//! Exporters write SiLU as `x·sigmoid(x)` and GELU as five nodes around Erf. Whatever the chain, its
//! last node is a function of the nearest node through which all of its paths pass.

use std::collections::BTreeSet;

use crate::graph::{Binary, Curve, Graph, NodeId, Op, Unary};

/// For each node that ends a chain, the node that the chain starts from, and its function.
pub(super) fn curves(graph: &Graph) -> Vec<Option<(NodeId, Curve)>> {
    let (nodes, readers) = (graph.nodes(), graph.readers());
    // The nearest node of which each is a function, value by value: its immediate dominator.
    let mut parents: Vec<Option<NodeId>> = Vec::new();
    for node in nodes {
        let meet = |mut a: NodeId, &b: &NodeId| {
            let mut b = b;
            while a != b {
                (a, b) = (parents[a.max(b)]?, a.min(b));
            }
            Some(a)
        };
        let inputs = node.inputs.split_first().filter(|_| node.op.is_uniform());
        parents.push(inputs.and_then(|(&first, rest)| rest.iter().try_fold(first, meet)));
    }
    let is_affine = |id: NodeId| matches!(nodes[id].op, Op::Affine { .. });
    let chain = |last: NodeId| {
        // Normalisations at either end stay outside, where they fold into weights for nothing.
        let mut root = parents[last].filter(|_| !is_affine(last))?;
        let (mut top, mut inside) = (root, between(graph, root, last)?);
        // A clip stays a layer of its own, which takes inputs of any size.
        while !matches!(nodes[top].op, Op::Clip { .. })
            && readers[top].iter().all(|reader| inside.contains(reader))
            && let Some(parent) = parents[top]
            && let Some(longer) = between(graph, parent, last)
        {
            root = if is_affine(top) { root } else { parent };
            (top, inside) = (parent, longer);
        }
        let inside = Vec::from_iter(between(graph, root, last)?);
        let ops = || inside.iter().map(|&id| &nodes[id].op);
        if inside.len() == 1 && nodes[last].inputs.len() == 1 || ops().all(scales_with_its_input) {
            return None;
        }
        let value = |input: &NodeId| inside.binary_search(input).map_or(0, |step| step + 1);
        let step =
            |&id: &NodeId| (nodes[id].op.clone(), nodes[id].inputs.iter().map(value).collect());
        Some((root, Curve { steps: inside.iter().map(step).collect() }))
    };
    (0..nodes.len()).map(chain).collect()
}

/// The nodes after `root` on which `last` depends, with `last`; `None` if a curve cannot hold them.
fn between(graph: &Graph, root: NodeId, last: NodeId) -> Option<BTreeSet<NodeId>> {
    let (mut inside, mut waiting) = (BTreeSet::new(), vec![last]);
    while let Some(id) = waiting.pop() {
        if id != root && inside.insert(id) {
            waiting.extend(&graph.nodes()[id].inputs);
        }
        if inside.len() > Curve::MAX_STEPS {
            return None;
        }
    }
    Some(inside)
}

/// Whether it is made of sums and ReLUs. Those are exact without a table, and allow an exponent.
fn scales_with_its_input(op: &Op) -> bool {
    let one_sided =
        matches!(op, Op::Clip { low, high } if low[0].is_infinite() || high[0].is_infinite());
    one_sided
        || matches!(
            op,
            Op::Affine { .. }
                | Op::Add
                | Op::LeakyRelu { .. }
                | Op::PRelu(_)
                | Op::Unary(Unary::Abs)
                | Op::Binary(Binary::Max | Binary::Min)
        )
}
