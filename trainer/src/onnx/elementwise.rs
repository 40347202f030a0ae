//! Imports arithmetic and activations. Chains of them stay as they are written; the quantizer
//! joins each into one table.

use ndarray::Array1;

use super::Outcome;
use super::call::{Call, Value, broadcast};
use super::constant::Constant;
use super::flow::{Axis, Factor, Flow, count};
use super::import::Builder;
use super::proto::DataType;
use crate::graph::{Binary, Op, Unary};

/// Exporters write the largest float for a bound that is not there.
const UNBOUNDED: f32 = 1e30;

/// The operator of one input, without weights, that a node names.
pub(super) fn unary(call: &Call) -> Option<Op> {
    let alpha = |default| call.float("alpha", default);
    Some(Op::Unary(match call.op() {
        "Relu" => return Some(Op::LeakyRelu { slope: 0.0 }),
        "LeakyRelu" => return Some(Op::LeakyRelu { slope: alpha(0.01) }),
        "Tanh" => return Some(Op::Tanh),
        "Abs" => Unary::Abs,
        "Acos" => Unary::Acos,
        "Acosh" => Unary::Acosh,
        "Asin" => Unary::Asin,
        "Asinh" => Unary::Asinh,
        "Atan" => Unary::Atan,
        "Atanh" => Unary::Atanh,
        "Ceil" => Unary::Ceil,
        "Celu" => Unary::Celu { alpha: alpha(1.0) },
        "Cos" => Unary::Cos,
        "Cosh" => Unary::Cosh,
        "Elu" => Unary::Elu { alpha: alpha(1.0), gamma: 1.0 },
        "Erf" => Unary::Erf,
        // Not in the standard, but Keras writes its GELU with it.
        "Erfc" => Unary::Erfc,
        "Exp" => Unary::Exp,
        "Floor" => Unary::Floor,
        "Gelu" if call.text("approximate", "none") == "tanh" => Unary::GeluTanh,
        "Gelu" => Unary::Gelu,
        "HardSigmoid" => Unary::HardSigmoid { alpha: alpha(0.2), beta: call.float("beta", 0.5) },
        "HardSwish" => Unary::HardSwish,
        "Log" => Unary::Log,
        "Mish" => Unary::Mish,
        "Not" => Unary::Not,
        "Reciprocal" => Unary::Reciprocal,
        "Round" => Unary::Round,
        "Selu" => Unary::Elu { alpha: alpha(1.673_263_2), gamma: call.float("gamma", 1.050_701) },
        "Shrink" => {
            Unary::Shrink { bias: call.float("bias", 0.0), lambda: call.float("lambd", 0.5) }
        }
        "Sigmoid" => Unary::Sigmoid,
        "Sign" => Unary::Sign,
        "Sin" => Unary::Sin,
        "Sinh" => Unary::Sinh,
        "Softplus" => Unary::Softplus,
        "Softsign" => Unary::Softsign,
        "Sqrt" => Unary::Sqrt,
        "Swish" => Unary::Swish { alpha: alpha(1.0) },
        "Tan" => Unary::Tan,
        "ThresholdedRelu" => Unary::ThresholdedRelu { alpha: alpha(1.0) },
        _ => return None,
    }))
}

/// The function of two inputs that a node names, other than a sum or a difference.
pub(super) fn binary(call: &Call) -> Option<Binary> {
    Some(match call.op() {
        "And" => Binary::And,
        "Div" => Binary::Div,
        "Equal" => Binary::Equal,
        "Greater" => Binary::Greater,
        "GreaterOrEqual" => Binary::GreaterOrEqual,
        "Less" => Binary::Less,
        "LessOrEqual" => Binary::LessOrEqual,
        "Max" => Binary::Max,
        "Min" => Binary::Min,
        "Mod" if call.int("fmod", 0) != 0 => Binary::Rem,
        "Mod" => Binary::Mod,
        "Mul" => Binary::Mul,
        "Or" => Binary::Or,
        "Pow" => Binary::Pow,
        "Xor" => Binary::Xor,
        _ => return None,
    })
}

/// An operator that takes its inputs two at a time.
#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Other(Binary),
}

impl Arithmetic {
    pub fn at(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Other(function) => function.at(a, b),
        }
    }
}

impl Builder {
    pub fn apply(&mut self, flow: &Flow, op: Op) -> Outcome<Flow> {
        Ok(flow.on(self.push(op, &[flow.node])?))
    }

    pub fn scaled(&mut self, flow: &Flow, scale: f32, offset: f32) -> Outcome<Flow> {
        Ok(flow.on(self.graph.scaled(&self.name, flow.node, scale, offset)?))
    }

    /// The value in each channel of a constant that is broadcast against a flow, and that flow.
    pub fn per_channel(
        &mut self,
        flow: &Flow,
        constant: &Constant,
    ) -> Outcome<(Flow, Array1<f32>)> {
        let flow = flow.with_rank(constant.values.ndim());
        let by_pixel = || {
            "its constant varies between pixels or samples, not only between channels; give it as \
             a channel of the input"
                .to_owned()
        };
        let dims = broadcast(&flow.dims(), constant.values.shape())?;
        let mut flow =
            Flow { factors: flow.factors.iter().zip(&dims).map(widened).collect(), ..flow };
        let (along, values) = constant.along(&dims)?.ok_or_else(by_pixel)?;
        if let Some(at) = along {
            flow = self.along(&flow, at, &[Axis::Channel]).map_err(|_| by_pixel())?.0;
        }
        let channels = self.graph.shape(flow.node).channels;
        Ok((flow, values.iter().copied().cycle().take(channels).collect()))
    }

    pub fn arithmetic(&mut self, call: &Call, how: Arithmetic) -> Outcome<Flow> {
        // Only operators that commute take more than two inputs, so a tensor may go first.
        let mut inputs: Vec<&Value> =
            (0..call.inputs.len()).map(|i| call.value(i)).collect::<Outcome<_>>()?;
        if inputs.len() > 2 {
            inputs.sort_by_key(|input| matches!(input, Value::Constant(_)));
        }
        let mut result = inputs[0].clone();
        for &input in &inputs[1..] {
            result = Value::Flow(match (&result, input, how) {
                (Value::Flow(flow), Value::Constant(constant), _) => {
                    self.with_constant(how, flow, constant, false)?
                }
                (Value::Constant(constant), Value::Flow(flow), _) => {
                    self.with_constant(how, flow, constant, true)?
                }
                (_, _, Arithmetic::Add) => self.combine(Op::Add, &[&result, input])?,
                (_, _, Arithmetic::Other(function)) => {
                    self.combine(Op::Binary(function), &[&result, input])?
                }
                (_, _, Arithmetic::Sub) => {
                    let negative = Value::Flow(self.scaled(call.flow(1)?, -1.0, 0.0)?);
                    self.combine(Op::Add, &[&result, &negative])?
                }
            });
        }
        result.flow().cloned().ok_or_else(|| "it has no tensor among its inputs".to_owned())
    }

    fn with_constant(
        &mut self,
        how: Arithmetic,
        flow: &Flow,
        constant: &Constant,
        constant_first: bool,
    ) -> Outcome<Flow> {
        let (mut flow, values) = self.per_channel(flow, constant)?;
        let all = |value: f32| Array1::from_elem(values.len(), value);
        let op = match how {
            Arithmetic::Add => Op::Affine { scale: all(1.0), offset: values },
            Arithmetic::Sub if constant_first => Op::Affine { scale: all(-1.0), offset: values },
            Arithmetic::Sub => Op::Affine { scale: all(1.0), offset: -values },
            Arithmetic::Other(Binary::Mul) => Op::Affine { offset: all(0.0), scale: values },
            Arithmetic::Other(Binary::Div) if constant_first => {
                flow = self.apply(&flow, Op::Unary(Unary::Reciprocal))?;
                Op::Affine { offset: all(0.0), scale: values }
            }
            Arithmetic::Other(Binary::Div) => {
                Op::Affine { offset: all(0.0), scale: values.recip() }
            }
            Arithmetic::Other(Binary::Max) => Op::clip(bound(&values), all(f32::INFINITY)),
            Arithmetic::Other(Binary::Min) => Op::clip(all(f32::NEG_INFINITY), bound(&values)),
            Arithmetic::Other(function) => {
                let mut operands = [&Value::Flow(flow), &Value::Constant(constant.clone().into())];
                operands.rotate_left(usize::from(constant_first));
                return self.combine(Op::Binary(function), &operands);
            }
        };
        self.apply(&flow, op)
    }

    /// An operator whose inputs broadcast. Constants among them must be one number.
    pub fn combine(&mut self, op: Op, inputs: &[&Value]) -> Outcome<Flow> {
        let rank = inputs.iter().map(|input| input.dims().len()).max().unwrap_or(0);
        let tensor = inputs
            .iter()
            .find_map(|input| input.flow())
            .ok_or("it has no tensor among its inputs")?;
        let mut flows = Vec::new();
        for input in inputs {
            flows.push(match input {
                Value::Flow(flow) => flow.with_rank(rank),
                Value::Constant(constant) => {
                    let (flow, values) = self.per_channel(&tensor.with_rank(rank), constant)?;
                    if values.iter().any(|&value| value != values[0]) {
                        return Err("its constant must be the same for all channels".to_owned());
                    }
                    self.apply(&flow, Op::Unary(Unary::Constant(values[0])))?
                }
            });
        }
        flows.iter().try_fold(Vec::new(), |dims, flow| broadcast(&dims, &flow.dims()))?;
        if self.common_axes(&flows).is_none() {
            let largest = flows.iter().max_by_key(|flow| count(&flow.factors.concat()));
            let roles = self.plain(largest.unwrap_or(tensor))?.1;
            for flow in &mut flows {
                *flow = self.arrange(flow, &roles)?.0;
            }
        }
        let factors =
            self.common_axes(&flows).ok_or("its inputs have their axes in different orders")?;
        Ok(Flow {
            node: self.push(op, &Vec::from_iter(flows.iter().map(|flow| flow.node)))?,
            factors,
        })
    }

    /// The axes of the result, if broadcasting the flows is the same as broadcasting their nodes.
    fn common_axes(&self, flows: &[Flow]) -> Option<Vec<Vec<Factor>>> {
        let repeats = |factors: &[Factor]| factors.iter().all(|factor| factor.axis == Axis::Copies);
        let joint = |at: usize| {
            let all = flows.iter().map(|flow| &flow.factors[at]);
            let chosen = all.clone().max_by_key(|factors| (!repeats(factors), count(factors)))?;
            all.into_iter()
                .all(|factors| factors == chosen || repeats(factors))
                .then(|| chosen.clone())
        };
        let factors: Vec<Vec<Factor>> = (0..flows[0].rank()).map(joint).collect::<Option<_>>()?;
        let once = |axis: Axis| {
            let found = factors.iter().flatten().copied().filter(|factor| factor.axis == axis);
            let found = count(&Vec::from_iter(found));
            let length = |flow: &Flow| {
                if axis == Axis::Batch {
                    self.batch
                } else {
                    axis.length(self.graph.shape(flow.node))
                }
            };
            flows.iter().map(length).all(|length| length == 1 || length == found)
        };
        [Axis::Batch, Axis::Channel, Axis::Row, Axis::Column]
            .into_iter()
            .all(once)
            .then_some(factors)
    }

    pub fn clip(&mut self, call: &Call) -> Outcome<Flow> {
        let flow = call.flow(0)?;
        let channels = self.graph.shape(flow.node).channels;
        let [low, high] = [(1, "min", f64::NEG_INFINITY), (2, "max", f64::INFINITY)].map(
            |(input, name, default)| {
                call.number(input, name).map(|given| {
                    bound(&Array1::from_elem(channels, given.unwrap_or(default) as f32))
                })
            },
        );
        self.apply(flow, Op::clip(low?, high?))
    }

    pub fn prelu(&mut self, call: &Call) -> Outcome<Flow> {
        let (flow, slopes) = self.per_channel(call.flow(0)?, call.constant(1)?)?;
        let slope = slopes[0];
        let same = slopes.iter().all(|&other| other == slope);
        self.apply(&flow, if same { Op::LeakyRelu { slope } } else { Op::PRelu(slopes) })
    }

    /// Tensors are held as real numbers, so only the loss of a fraction or a size changes them.
    pub fn cast(&mut self, call: &Call) -> Outcome<Flow> {
        let (flow, kind) = (call.flow(0)?, call.cast_type()?);
        if kind == DataType::Bool {
            self.apply(flow, Op::Unary(Unary::IsNonzero))
        } else if kind.is_float() {
            Ok(flow.clone())
        } else {
            Err("it casts a tensor to integers; keep it in floats, and round the output yourself"
                .to_owned())
        }
    }
}

/// An axis of length 1 repeated to `length`; any other as it is.
fn widened((factors, &length): (&Vec<Factor>, &usize)) -> Vec<Factor> {
    if factors.is_empty() { Factor::whole(Axis::Copies, length) } else { factors.clone() }
}

fn bound(values: &Array1<f32>) -> Array1<f32> {
    values.mapv(|value| if value.abs() < UNBOUNDED { value } else { value * f32::INFINITY })
}
