//! The weighted mean squared error of a network on numbered samples, and its gradient.

use std::ops::Range;

use rayon::prelude::*;

use super::{Job, Split};
use crate::network::{BurnGraph, Device, add_to, samples_per_shard};

/// The most gradient values held at once by shards that wait to be added up.
const WAITING_VALUES: usize = 1 << 24;

/// The mean loss over `samples`. For training samples also its gradient; otherwise that is empty.
pub fn measure(
    job: &Job,
    parameters: &[f32],
    split: Split,
    samples: Range<u64>,
) -> (f64, Vec<f32>) {
    let (graph, training) = (job.graph, split == Split::Training);
    let network = BurnGraph::new(graph, parameters, job.device);
    let values = (samples.end - samples.start) as f64 * graph.output_shape().values() as f64;
    let blank = || vec![0.0; if training { parameters.len() } else { 0 }];
    let size = match job.device == Device::Cpu {
        true => samples_per_shard(graph),
        false => job.settings.batch as usize,
    };
    let shard = |&first: &u64| {
        let batch = job.source.samples(split, first..samples.end.min(first + size as u64));
        let activations = network.forward(batch.inputs.view());
        let errors = activations.array(graph.output()) - &batch.targets;
        let mut slopes = errors.clone();
        if let Some(weights) = &batch.weights {
            slopes *= weights;
        }
        let loss: f64 = errors.iter().zip(&slopes).map(|(e, s)| f64::from(e * s)).sum();
        let mut gradient = blank();
        if training {
            slopes *= (2.0 / values) as f32;
            network.backward(activations, slopes.view(), job.biases, &mut gradient);
        }
        (loss, gradient)
    };

    let (mut loss, mut gradient) = (0.0, blank());
    let firsts: Vec<u64> = samples.clone().step_by(size).collect();
    let at_once = (WAITING_VALUES / gradient.len().max(1)).max(rayon::current_num_threads());
    for firsts in firsts.chunks(at_once) {
        for part in firsts.par_iter().map(shard).collect::<Vec<_>>() {
            loss += part.0;
            add_to(&mut gradient, &part.1);
        }
    }
    (loss / values, gradient)
}
