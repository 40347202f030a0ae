//! Operations that are written as several nodes.

use ndarray::{Array1, Array2};

use super::{Binary, Graph, GraphError, NodeId, Op, Unary};

impl Graph {
    /// Appends `scale·x + offset`.
    pub fn scaled(
        &mut self,
        name: &str,
        x: NodeId,
        scale: f32,
        offset: f32,
    ) -> Result<NodeId, GraphError> {
        let [scale, offset] = [scale, offset].map(|v| Array1::from_elem(self.shape(x).channels, v));
        self.push(name, Op::Affine { scale, offset }, &[x])
    }

    /// Appends `a − b`.
    pub fn difference(&mut self, name: &str, a: NodeId, b: NodeId) -> Result<NodeId, GraphError> {
        let negative = self.scaled(name, b, -1.0, 0.0)?;
        self.push(name, Op::Add, &[a, negative])
    }

    /// Appends the sum of all channels.
    pub fn channel_sum(&mut self, name: &str, x: NodeId) -> Result<NodeId, GraphError> {
        let weights = Array2::ones((1, self.shape(x).channels));
        self.push(name, Op::Dense { weights, bias: Array1::zeros(1) }, &[x])
    }

    /// Appends the largest of all channels, found by comparing halves until one is left.
    pub fn channel_max(&mut self, name: &str, mut x: NodeId) -> Result<NodeId, GraphError> {
        while let channels @ 2.. = self.shape(x).channels {
            let first = self.push(name, Op::Channels((0..channels.div_ceil(2)).collect()), &[x])?;
            let second = self.push(name, Op::Channels((channels / 2..channels).collect()), &[x])?;
            x = self.push(name, Op::Binary(Binary::Max), &[first, second])?;
        }
        Ok(x)
    }

    /// Appends `d − log Σ exp(d)`, where `d` is `x` less its largest channel.
    pub fn log_softmax(&mut self, name: &str, x: NodeId) -> Result<NodeId, GraphError> {
        let largest = self.channel_max(name, x)?;
        let below = self.difference(name, x, largest)?;
        let powers = self.then(name, Op::Unary(Unary::Exp))?;
        self.channel_sum(name, powers)?;
        let logarithm = self.then(name, Op::Unary(Unary::Log))?;
        self.difference(name, below, logarithm)
    }
}
