//! Imports the operators that treat each pixel alone.

use ndarray::{Array1, Array2, Ix1, Ix2};

use super::Outcome;
use super::call::{Call, Value};
use super::constant::{Constant, bounded};
use super::flow::{Axis, Flow};
use super::import::Builder;
use crate::graph::Op;

impl Builder {
    /// Gemm and MatMul, with the weights on either side.
    pub fn dense(&mut self, call: &Call) -> Outcome<Flow> {
        let side = usize::from(call.flow(0).is_err());
        let mut flow = call.flow(side)?.clone();
        let mut weights = call.constant(1 - side)?.weights::<Ix2>()?;
        let transposed = [call.int("transA", 0) != 0, call.int("transB", 0) != 0];
        if call.op() == "Gemm" && flow.axes.len() != 2 {
            return Err(format!("its input has {} axes; it needs 2", flow.axes.len()));
        }
        if transposed[side] {
            flow.axes.reverse();
            flow.dims.reverse();
        }
        if transposed[1 - side] != (side == 0) {
            weights = weights.t().as_standard_layout().into_owned();
        }
        let at = flow.axes.len().saturating_sub(1 + side);
        flow.require(at, Axis::Channel)?;

        let outputs = weights.nrows();
        let result = flow.resized(flow.node, at, Axis::Channel, outputs);
        let bias = match call.optional(2)? {
            Some(bias) => result.per_channel(bias)? * call.float("beta", 1.0),
            None => Array1::zeros(outputs),
        };
        let weights = weights * call.float("alpha", 1.0);
        Ok(result.on(self.push(Op::Dense { weights, bias }, &[flow.node])?))
    }

    /// Add, Sum, Sub, Mul and Div.
    pub fn arithmetic(&mut self, call: &Call) -> Outcome<Flow> {
        let mut result = call.value(0)?.clone();
        for index in 1..call.inputs.len() {
            result = Value::Flow(match (&result, call.value(index)?) {
                (Value::Flow(left), Value::Flow(right)) => self.combine(call.op(), left, right)?,
                (Value::Flow(flow), Value::Constant(constant)) => {
                    self.with_constant(call.op(), flow, constant, false)?
                }
                (Value::Constant(constant), Value::Flow(flow)) => {
                    self.with_constant(call.op(), flow, constant, true)?
                }
                _ => return Err("its first two inputs are both constant".to_owned()),
            });
        }
        match result {
            Value::Flow(flow) => Ok(flow),
            Value::Constant(_) => Err("it has one input".to_owned()),
        }
    }

    fn with_constant(
        &mut self,
        op: &str,
        flow: &Flow,
        constant: &Constant,
        constant_first: bool,
    ) -> Outcome<Flow> {
        let values = flow.per_channel(constant)?;
        let (zeros, ones) = (Array1::zeros(values.len()), Array1::ones(values.len()));
        match (op, constant_first) {
            ("Sub", false) => self.affine(flow, ones, -values),
            ("Sub", true) => self.affine(flow, -ones, values),
            ("Mul", _) => self.affine(flow, values, zeros),
            ("Div", false) => self.affine(flow, values.recip(), zeros),
            ("Div", true) => Err("it divides by a tensor; Div needs a constant divisor".to_owned()),
            _ => self.affine(flow, ones, values),
        }
    }

    fn combine(&mut self, op: &str, left: &Flow, right: &Flow) -> Outcome<Flow> {
        let right = match op {
            "Add" | "Sum" => right.clone(),
            "Sub" => self.uniform(right, -1.0, 0.0)?,
            _ => return Err(format!("it applies {op} to two tensors; one side must be constant")),
        };
        let (left, right) = (self.spread_like(left, &right)?, self.spread_like(&right, left)?);
        let sum = self.push(Op::Add, &[left.node, right.node])?;
        if left.axes != right.axes || left.dims != right.dims {
            return Err(format!("it adds axes {:?} to {:?}", left.axes, right.axes));
        }
        Ok(left.on(sum))
    }

    /// Broadcasts a tensor of one channel to as many as `other` has.
    fn spread_like(&mut self, flow: &Flow, other: &Flow) -> Outcome<Flow> {
        match other.position(Axis::Channel) {
            Some(at) if flow.length(Axis::Channel) == 1 && flow.runs_over(at, Axis::Channel) => {
                self.select_channels(flow, at, &vec![0; other.dims[at]])
            }
            _ => Ok(flow.clone()),
        }
    }

    /// The listed channels of a tensor whose channel axis is `at`.
    pub fn select_channels(&mut self, flow: &Flow, at: usize, channels: &[usize]) -> Outcome<Flow> {
        let dims = [channels.len(), flow.dims[at]];
        bounded(&dims)?;
        let weights = Array2::from_shape_fn(dims, |(to, from)| f32::from(channels[to] == from));
        let node = self.push(Op::Dense { weights, bias: Array1::zeros(dims[0]) }, &[flow.node])?;
        Ok(flow.resized(node, at, Axis::Channel, dims[0]))
    }

    /// Neg, BatchNormalization, and scikit-learn's Scaler.
    pub fn normalisation(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = call.flow(0)?;
        if call.op() == "Neg" {
            return self.uniform(flow, -1.0, 0.0);
        }
        if call.op() == "Scaler" {
            let [scale, centre] = [("scale", 1.0), ("offset", 0.0)].map(|(name, default)| {
                let values =
                    call.attribute(name).map_or(vec![default], |given| given.floats.clone());
                flow.per_channel(&Constant::list(values.into_iter().map(f64::from), false))
            });
            return self.standardise(flow, centre?, scale?, None);
        }
        if call.int("training_mode", 0) != 0 {
            return Err("it is in training mode; export the network for inference".to_owned());
        }
        flow.require(1, Axis::Channel)?;
        let [gain, bias, mean, variance] = [1, 2, 3, 4].map(|index| {
            let values = call.constant(index)?.weights::<Ix1>()?;
            let wrong = format!("it has {} values for {} channels", values.len(), flow.dims[1]);
            (values.len() == flow.dims[1]).then_some(values).ok_or(wrong)
        });
        let scale = gain? / (variance? + call.float("epsilon", 1e-5)).sqrt();
        self.standardise(flow, mean?, scale, Some(bias?))
    }

    /// `(x − centre)·scale + bias`, in that order, which keeps the digits of inputs far from zero.
    fn standardise(
        &mut self,
        flow: &Flow,
        centre: Array1<f32>,
        scale: Array1<f32>,
        bias: Option<Array1<f32>>,
    ) -> Outcome<Flow> {
        let channels = centre.len();
        let centred = self.affine(flow, Array1::ones(channels), -centre)?;
        self.affine(&centred, scale, bias.unwrap_or_else(|| Array1::zeros(channels)))
    }

    /// The activations, and the operators that exporters use to spell ReLU.
    pub fn activation(&mut self, call: &Call) -> Outcome<Flow> {
        let side = usize::from(call.op() == "Max" && call.flow(0).is_err());
        let flow = call.flow(side)?;
        let single = || {
            let values = flow.per_channel(call.constant(1 - side)?)?;
            let same = values.iter().all(|&value| value == values[0]);
            same.then_some(values[0])
                .ok_or(format!("{} needs one value for all channels", call.op()))
        };
        let slope = match call.op() {
            "Tanh" => return self.apply(flow, Op::Tanh),
            "Sigmoid" => {
                let half = self.uniform(flow, 0.5, 0.0)?;
                let tanh = self.apply(&half, Op::Tanh)?;
                return self.uniform(&tanh, 0.5, 0.5);
            }
            "Relu" => 0.0,
            "LeakyRelu" => call.float("alpha", 0.01),
            "PRelu" => single()?,
            "Max" if call.inputs.len() == 2 && single()? == 0.0 => 0.0,
            "Clip" if clips_at_zero_only(call)? => 0.0,
            op => return Err(format!("{op} is supported only where it is a ReLU")),
        };
        self.apply(flow, Op::LeakyRelu { slope })
    }

    fn uniform(&mut self, flow: &Flow, scale: f32, offset: f32) -> Outcome<Flow> {
        let [scale, offset] =
            [scale, offset].map(|value| Array1::from_elem(flow.length(Axis::Channel), value));
        self.affine(flow, scale, offset)
    }

    fn affine(&mut self, flow: &Flow, scale: Array1<f32>, offset: Array1<f32>) -> Outcome<Flow> {
        self.apply(flow, Op::Affine { scale, offset })
    }

    fn apply(&mut self, flow: &Flow, op: Op) -> Outcome<Flow> {
        Ok(flow.on(self.push(op, &[flow.node])?))
    }
}

fn clips_at_zero_only(call: &Call) -> Outcome<bool> {
    let unbounded = call.number(2, "max")?.is_none_or(|max| max >= f32::MAX.into());
    Ok(unbounded && call.number(1, "min")? == Some(0.0))
}
