//! A graph run in 32-bit floats: what the engine's results are measured against.
//!
//! Arrays are `[sample, channel, row, column]`, whatever the graph's layouts say.

use ndarray::{Array4, ArrayView4, Axis};
use rayon::prelude::*;

use crate::graph::{Graph, NodeId};
use crate::network::{Device, Network, parameters, samples_per_shard};

/// The graph's output for each sample.
///
/// # Panics
///
/// If the samples do not have the graph's input shape.
pub fn forward(graph: &Graph, inputs: ArrayView4<f32>) -> Array4<f32> {
    outputs_of(graph, inputs, &[graph.output()]).remove(0)
}

/// The output of every node, by [`NodeId`].
///
/// # Panics
///
/// If the samples do not have the graph's input shape.
pub fn activations(graph: &Graph, inputs: ArrayView4<f32>) -> Vec<Array4<f32>> {
    outputs_of(graph, inputs, &Vec::from_iter(0..graph.nodes().len()))
}

fn outputs_of(graph: &Graph, inputs: ArrayView4<f32>, nodes: &[NodeId]) -> Vec<Array4<f32>> {
    let samples = inputs.len_of(Axis(0));
    assert_eq!(inputs.dim(), graph.input_shape().batch(samples), "the graph takes another shape");
    let network = Network::new(graph, &parameters::gather(graph), Device::Cpu);
    let shard = samples_per_shard(graph);
    let blank = |&node: &NodeId| Array4::zeros(graph.shape(node).batch(samples));
    let mut outputs: Vec<Array4<f32>> = nodes.iter().map(blank).collect();
    let mut shards: Vec<_> =
        inputs.axis_chunks_iter(Axis(0), shard).map(|inputs| (inputs, Vec::new())).collect();
    for output in &mut outputs {
        for ((_, places), place) in
            shards.iter_mut().zip(output.axis_chunks_iter_mut(Axis(0), shard))
        {
            places.push(place);
        }
    }
    shards.into_par_iter().for_each(|(inputs, places)| {
        let activations = network.forward(inputs);
        for (&node, mut place) in nodes.iter().zip(places) {
            place.assign(&activations.array(node));
        }
    });
    outputs
}
