//! How large each channel of each layer becomes.

use ndarray::{Array1, Array4, ArrayView4, Axis, s};
use rand::RngExt;
use sky::simulate::Stream;

use super::entry::{faint_level, peaks, plain_level, sizes};
use super::program::{Program, StageOp};
use crate::graph::{Graph, GraphError, NodeId, Shape};
use crate::reference;

/// The values of all layers that are held at once.
const CHUNK_VALUES: usize = 1 << 24;
/// With an exponent, a net without biases stays as precise for samples this much fainter.
const FAINTEST: f64 = 1.0 / 4096.0;
/// A sample this many times the level no longer feels the biases.
const BRIGHT: f64 = 1024.0;

/// Magnitudes in real numbers, at exponent 0. Those of stages are from before the activation.
pub(super) struct Ranges {
    /// Whether each sample has an exponent.
    pub exponent: bool,
    /// What tensor 0 reaches; with an exponent, what it never exceeds.
    pub level: Array1<f64>,
    /// What each stage reached on the calibration samples.
    pub seen: Vec<Array1<f64>>,
    /// What it reached on random signs at that level. These stand in for all that the samples lack,
    /// and cost little: the rounding of tensor 0 is amplified just as they are.
    pub probed: Vec<Array1<f64>>,
}

impl Ranges {
    /// Runs the program on `tensor`, which holds tensor 0 of each sample.
    pub fn measure(
        program: &Program,
        tensor: ArrayView4<f32>,
        exponent: bool,
    ) -> Result<Self, GraphError> {
        let float = Float::new(program)?;
        let shape = program.shape(0);
        if !exponent {
            let level = plain_level(program, tensor);
            let (seen, probed) =
                (float.peaks(tensor, None), float.peaks(probes(shape, &level).view(), None));
            return Ok(Self { exponent, level, seen, probed });
        }

        // The level sinks until the biases, which do not shrink below it, rival the signal.
        let faint = faint_level(program, tensor);
        let at_rest = float.peaks(Array4::zeros(shape.batch(1)).view(), None);
        let bright = probes(shape, &(&faint * BRIGHT));
        let signal = float.peaks(bright.view(), None);
        let shares = at_rest.iter().flatten().zip(signal.iter().flatten());
        let share = shares
            .map(|(rest, signal)| 2.0 * BRIGHT * rest / signal)
            .fold(FAINTEST, f64::max)
            .min(1.0);
        let level = faint * share;

        // Any sample may come in any brightness, and so land at the top of its octave.
        let excess = sizes(peaks(tensor).view(), &level).mapv(|size| size.max(1.0));
        let mut seen = float.peaks(tensor, Some(&excess));
        let mut probed = float.peaks(probes(shape, &level).view(), None);
        for (stage, (signal, rest)) in signal.iter().zip(&at_rest).enumerate() {
            seen[stage].zip_mut_with(rest, |peak, &rest| *peak = peak.max(rest));
            probed[stage]
                .zip_mut_with(signal, |peak, signal| *peak = peak.max(signal * share / BRIGHT));
        }
        Ok(Self { exponent, level, seen, probed })
    }
}

/// Moves the last layer's resting value to the exit, where a large offset costs no precision.
pub(super) fn centre_exit(program: &mut Program) -> Result<(), GraphError> {
    let (graph, _) = program.graph()?;
    if let Some(stage) = program.stages.last_mut()
        && stage.activation == engine::format::Activation::Linear
        && let StageOp::Filter(filter) = &mut stage.op
        && filter.bias.iter().any(|&bias| bias != 0.0)
    {
        let rest = reference::forward(&graph, Array4::zeros(graph.input_shape().batch(1)).view());
        let rest: Array1<f64> = rest
            .axis_iter(Axis(1))
            .map(|values| values.mapv(f64::from).mean().unwrap_or(0.0))
            .collect();
        filter.bias -= &rest;
        program.offset += &(rest * &program.scale);
    }
    Ok(())
}

/// Random signs: many pixels, or a few patches made of blocks of several sizes.
fn probes(shape: Shape, level: &Array1<f64>) -> Array4<f32> {
    let blocks = if shape.size() == [1, 1] { vec![1; 512] } else { vec![1, 4, 16] };
    let mut stream = Stream::new(0, 0, "range probes");
    let signs = Array4::from_shape_simple_fn(shape.batch(blocks.len()), || stream.random::<bool>());
    Array4::from_shape_fn(signs.dim(), |(n, c, y, x)| {
        (if signs[[n, c, y / blocks[n], x / blocks[n]]] { level[c] } else { -level[c] }) as f32
    })
}

/// A program on the float reference.
struct Float {
    graph: Graph,
    sums: Vec<NodeId>,
}

impl Float {
    fn new(program: &Program) -> Result<Self, GraphError> {
        program.graph().map(|(graph, sums)| Self { graph, sums })
    }

    /// The largest magnitude in each channel of each stage, with each sample divided by its `excess`.
    fn peaks(&self, tensor: ArrayView4<f32>, excess: Option<&Array1<f64>>) -> Vec<Array1<f64>> {
        let mut largest: Vec<Array1<f64>> =
            self.sums.iter().map(|&node| Array1::zeros(self.graph.shape(node).channels)).collect();
        let values: usize = self.graph.nodes().iter().map(|node| node.shape.values()).sum();
        let chunk = (CHUNK_VALUES / values).max(2);
        for (index, samples) in tensor.axis_chunks_iter(Axis(0), chunk).enumerate() {
            let activations = reference::activations(&self.graph, samples);
            for (largest, &node) in largest.iter_mut().zip(&self.sums) {
                let peaks = peaks(activations[node].view());
                for n in 0..peaks.nrows() {
                    let excess = excess.map_or(1.0, |excess| excess[index * chunk + n]);
                    largest.zip_mut_with(&peaks.slice(s![n, ..]), |largest, peak| {
                        *largest = largest.max(peak / excess)
                    });
                }
            }
        }
        largest
    }
}
