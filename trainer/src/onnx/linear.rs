//! Imports dense layers, normalisations and softmax: the operators that work across channels.

use ndarray::{Array1, Array2, Ix1, Ix2};

use super::Outcome;
use super::call::{Call, index};
use super::constant::Constant;
use super::flow::{Axis, Factor, Flow, SPATIAL, count};
use super::import::Builder;
use super::proto::DataType;
use crate::graph::{Op, Unary};

impl Builder {
    /// Gemm and MatMul, with the weights on either side.
    pub fn dense(&mut self, call: &Call) -> Outcome<Flow> {
        let side = usize::from(call.flow(0).is_err());
        let mut flow = call.flow(side)?.clone();
        let attention = |_| {
            "it is a matrix product of two tensors, as in self-attention; gate with an elementwise \
             product instead"
        };
        let mut weights = call.constant(1 - side).map_err(attention)?.clone();
        let vector = weights.values.ndim() == 1;
        if vector {
            weights.values.insert_axis_inplace(ndarray::Axis(1 - side));
        }
        let mut weights = weights.weights::<Ix2>()?;
        let transposed = [call.int("transA", 0) != 0, call.int("transB", 0) != 0];
        if flow.rank() <= side || (call.op() == "Gemm" && flow.rank() != 2) {
            return Err(format!("its input has {} axes; it needs 2", flow.rank()));
        }
        if transposed[side] {
            flow.factors.reverse();
        }
        if transposed[1 - side] != (side == 0) {
            weights = weights.t().as_standard_layout().into_owned();
        }
        let (at, outputs) = (flow.rank() - 1 - side, weights.nrows());
        let bias = match call.optional(2)? {
            Some(bias) => {
                let mut dims = flow.dims();
                dims[at] = outputs;
                let along =
                    bias.along(&dims)?.filter(|&(along, _)| along.is_none_or(|along| along == at));
                let values = along.ok_or("its bias varies between samples")?.1;
                values
                    .iter()
                    .cycle()
                    .take(outputs)
                    .map(|bias| bias * call.float("beta", 1.0))
                    .collect()
            }
            None => Array1::zeros(outputs),
        };
        let mut result = self.contract(&flow, at, weights * call.float("alpha", 1.0), bias)?;
        if vector {
            result.factors.remove(at);
        }
        Ok(result)
    }

    /// scikit-learn's linear models.
    pub fn linear_model(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = call.flow(0)?;
        let [weights, bias] = ["coefficients", "intercepts"]
            .map(|name| Array1::from(call.floats(name).unwrap_or_default()).mapv(|v| v as f32));
        let inputs = flow
            .dims()
            .get(1)
            .copied()
            .filter(|_| flow.rank() == 2)
            .ok_or("its input is no vector")?;
        let outputs = weights.len() / inputs;
        let weights = weights
            .into_shape_with_order((outputs, inputs))
            .map_err(|_| "its coefficients do not fit its input")?;
        let scores = self.contract(
            flow,
            1,
            weights,
            if bias.is_empty() { Array1::zeros(outputs) } else { bias },
        )?;
        match call.text("post_transform", "NONE").as_str() {
            "NONE" => Ok(scores),
            "SOFTMAX" if outputs > 1 => self.apply(&scores, Op::Softmax),
            "LOGISTIC" if outputs > 1 => self.apply(&scores, Op::Unary(Unary::Sigmoid)),
            other => {
                Err(format!("its post_transform {other} is not supported; export its raw scores"))
            }
        }
    }

    /// A dense layer along the axis at `at`, which holds the channels and may hold flattened pixels.
    fn contract(
        &mut self,
        flow: &Flow,
        at: usize,
        weights: Array2<f32>,
        bias: Array1<f32>,
    ) -> Outcome<Flow> {
        let (shape, order) = (self.graph.shape(flow.node), &flow.factors[at]);
        if weights.ncols() != count(order) {
            let (from, found) = (weights.ncols(), count(order));
            return Err(format!("its weights take {from} channels, but its input has {found}"));
        }
        let within = |axis| {
            count(&Vec::from_iter(order.iter().copied().filter(|f: &Factor| f.axis == axis)))
        };
        if within(Axis::Channel) != shape.channels || within(Axis::Batch) > 1 {
            return Err(
                "it is a dense layer along pixels or time that leaves the channels apart; \
                        flatten first, or use a convolution"
                    .to_owned(),
            );
        }
        let (block, outputs) = (SPATIAL.map(within), weights.nrows());
        let node = self.gather(flow.node, block, order, Some((weights, bias)))?;
        let mut result = flow.resized(node, at, Axis::Channel, outputs);
        for factor in result.factors.iter_mut().flatten() {
            factor.stride /= factor.axis.spatial().map_or(1, |a| block[a]);
        }
        Ok(result)
    }

    pub fn batch_normalization(&mut self, call: &Call) -> Outcome<Flow> {
        // Before operator set 14, only further outputs mark training.
        let outputs = call.node.output.iter().filter(|name| !name.is_empty()).count();
        if call.int("training_mode", 0) != 0 || outputs > 1 {
            return Err("it is a BatchNormalization in training mode; export the network for \
                        inference, as after PyTorch's eval()"
                .to_owned());
        }
        let flow = call.flow(0)?;
        let (flow, _) = self.along(flow, index(1, flow.rank())?, &[Axis::Channel])?;
        let channels = flow.dims()[1];
        let [gain, bias, mean, variance] = [1, 2, 3, 4].map(|index| {
            let values = call.constant(index)?.weights::<Ix1>()?;
            let wrong = format!("it has {} values for {channels} channels", values.len());
            (values.len() == channels).then_some(values).ok_or(wrong)
        });
        let scale = gain? / (variance? + call.float("epsilon", 1e-5)).sqrt();
        self.standardise(&flow, mean?, scale, bias?)
    }

    /// scikit-learn's scalers.
    pub fn scaler(&mut self, call: &Call) -> Outcome<Flow> {
        let [scale, centre] = [("scale", 1.0), ("offset", 0.0)].map(|(name, default)| {
            Constant::list(call.floats(name).unwrap_or(vec![default]), DataType::Float)
        });
        let (flow, scale) = self.per_channel(call.flow(0)?, &scale)?;
        let (flow, centre) = self.per_channel(&flow, &centre)?;
        let bias = Array1::zeros(scale.len());
        self.standardise(&flow, centre, scale, bias)
    }

    /// `(x − centre)·scale + bias`, in that order, which keeps the digits of inputs far from zero.
    fn standardise(
        &mut self,
        flow: &Flow,
        centre: Array1<f32>,
        scale: Array1<f32>,
        bias: Array1<f32>,
    ) -> Outcome<Flow> {
        let centred =
            self.apply(flow, Op::Affine { scale: Array1::ones(centre.len()), offset: -centre })?;
        self.apply(&centred, Op::Affine { scale, offset: bias })
    }

    /// Softmax and LogSoftmax.
    pub fn softmax(&mut self, call: &Call, logarithm: bool) -> Outcome<Flow> {
        let flow = call.flow(0)?;
        let at = index(call.int("axis", if call.opset < 13 { 1 } else { -1 }), flow.rank())?;
        // Before operator set 13, it ran over all axes from that one on.
        let axes = Vec::from_iter(at..if call.opset < 13 { flow.rank() } else { at + 1 });
        let over = self.whole_axes(flow, &axes).unwrap_or(vec![Axis::Batch]);
        let flow = if over == [Axis::Channel] {
            flow.clone()
        } else if flow.rank() == 2 && at == 1 {
            self.arrange(flow, &[Axis::Channel])?.0
        } else {
            let op = call.op();
            return Err(format!(
                "it is a {op} over pixels or time; take it over channels, or gate with a sigmoid"
            ));
        };
        if logarithm {
            return Ok(flow.on(self.graph.log_softmax(&self.name, flow.node)?));
        }
        self.apply(&flow, Op::Softmax)
    }
}
