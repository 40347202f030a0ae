//! The operators that make each value from the values at the same place, and their formulas.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Op;

/// A function of one value, named as in ONNX.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "`Unary::at` has each formula")]
pub enum Unary {
    Abs,
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Ceil,
    Celu {
        alpha: f32,
    },
    /// The same number everywhere: how a constant operand joins a [`Binary`].
    Constant(f32),
    Cos,
    Cosh,
    /// ELU if `gamma` is 1, else SELU.
    Elu {
        alpha: f32,
        gamma: f32,
    },
    Erf,
    Erfc,
    Exp,
    Floor,
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    HardSwish,
    IsNonzero,
    Log,
    Mish,
    Not,
    Reciprocal,
    Round,
    Shrink {
        bias: f32,
        lambda: f32,
    },
    Sigmoid,
    Sign,
    Sin,
    Sinh,
    Softplus,
    Softsign,
    Sqrt,
    Swish {
        alpha: f32,
    },
    Tan,
    ThresholdedRelu {
        alpha: f32,
    },
}

impl Unary {
    /// Its value, by `libm`, so that a table made from it is the same on every processor.
    pub fn at(self, x: f64) -> f64 {
        let sigmoid = |x: f64| 1.0 / (1.0 + libm::exp(-x));
        let softplus = |x: f64| x.max(0.0) + libm::log1p(libm::exp(-x.abs()));
        match self {
            Self::Abs => x.abs(),
            Self::Acos => libm::acos(x),
            Self::Acosh => libm::acosh(x),
            Self::Asin => libm::asin(x),
            Self::Asinh => libm::asinh(x),
            Self::Atan => libm::atan(x),
            Self::Atanh => libm::atanh(x),
            Self::Ceil => x.ceil(),
            Self::Celu { .. } if x > 0.0 => x,
            Self::Celu { alpha } => f64::from(alpha) * libm::expm1(x / f64::from(alpha)),
            Self::Constant(value) => value.into(),
            Self::Cos => libm::cos(x),
            Self::Cosh => libm::cosh(x),
            Self::Elu { gamma, .. } if x > 0.0 => f64::from(gamma) * x,
            Self::Elu { alpha, gamma } => f64::from(gamma * alpha) * libm::expm1(x),
            Self::Erf => libm::erf(x),
            Self::Erfc => libm::erfc(x),
            Self::Exp => libm::exp(x),
            Self::Floor => x.floor(),
            Self::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
            Self::GeluTanh => {
                let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x);
                x * sigmoid(2.0 * inner)
            }
            Self::HardSigmoid { alpha, beta } => {
                (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0)
            }
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::IsNonzero => (x != 0.0).into(),
            Self::Log => libm::log(x),
            Self::Mish => x * libm::tanh(softplus(x)),
            Self::Not => (x == 0.0).into(),
            Self::Reciprocal => x.recip(),
            Self::Round => x.round_ties_even(),
            Self::Shrink { lambda, .. } if x.abs() <= lambda.into() => 0.0,
            Self::Shrink { bias, .. } => x - x.signum() * f64::from(bias),
            Self::Sigmoid => sigmoid(x),
            Self::Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
            Self::Sin => libm::sin(x),
            Self::Sinh => libm::sinh(x),
            Self::Softplus => softplus(x),
            Self::Softsign => x / (1.0 + x.abs()),
            Self::Sqrt => x.sqrt(),
            Self::Swish { alpha } => x * sigmoid(f64::from(alpha) * x),
            Self::Tan => libm::tan(x),
            Self::ThresholdedRelu { alpha } if x > alpha.into() => x,
            Self::ThresholdedRelu { .. } => 0.0,
        }
    }
}

/// A function of two values, named as in ONNX. Truth is 1 and falsehood 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Binary::at` has each formula")]
pub enum Binary {
    And,
    Div,
    Equal,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Max,
    Min,
    /// The remainder with the divisor's sign.
    Mod,
    Mul,
    Or,
    Pow,
    /// The remainder with the dividend's sign.
    Rem,
    Xor,
}

impl Binary {
    /// Its value.
    pub fn at(self, a: f64, b: f64) -> f64 {
        match self {
            Self::And => (a != 0.0 && b != 0.0).into(),
            Self::Div => a / b,
            Self::Equal => (a == b).into(),
            Self::Greater => (a > b).into(),
            Self::GreaterOrEqual => (a >= b).into(),
            Self::Less => (a < b).into(),
            Self::LessOrEqual => (a <= b).into(),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::Mod => a - b * (a / b).floor(),
            Self::Mul => a * b,
            Self::Or => (a != 0.0 || b != 0.0).into(),
            Self::Pow if b == 2.0 => a * a,
            Self::Pow => libm::pow(a, b),
            Self::Rem => a % b,
            Self::Xor => ((a != 0.0) != (b != 0.0)).into(),
        }
    }
}

/// Elementwise operators in order. Value 0 is the argument, and step `i` makes value `i + 1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// Each operator, and the earlier values that it reads.
    pub(crate) steps: Vec<(Op, Vec<usize>)>,
}

impl Curve {
    /// The most steps.
    pub const MAX_STEPS: usize = 31;

    /// The last step's value.
    pub fn at(&self, x: f64) -> f64 {
        let mut values = [x; Self::MAX_STEPS + 1];
        for (index, (op, inputs)) in self.steps.iter().enumerate() {
            let operands = [0, 1, 2].map(|k| inputs.get(k).map_or(0.0, |&input| values[input]));
            values[index + 1] = op.at(0, operands).expect("every step is elementwise");
        }
        values[self.steps.len()]
    }
}

impl Op {
    /// Whether it is elementwise and treats all channels alike.
    pub fn is_uniform(&self) -> bool {
        let same = |values: &ndarray::Array1<f32>| values.iter().all(|&value| value == values[0]);
        if let Self::Affine { scale: a, offset: b } | Self::Clip { low: a, high: b } = self {
            same(a) && same(b)
        } else if let Self::PRelu(slopes) = self {
            same(slopes)
        } else {
            self.at(0, [0.0; 3]).is_some()
        }
    }

    /// Its value in `channel`, given those of its inputs there; `None` if it is not elementwise.
    #[inline]
    pub fn at(&self, channel: usize, [x, second, third]: [f64; 3]) -> Option<f64> {
        let own = |values: &ndarray::Array1<f32>| f64::from(values[channel]);
        let leaky = |slope: f64| if x > 0.0 { x } else { slope * x };
        Some(match self {
            Self::Affine { scale, offset } => own(scale) * x + own(offset),
            Self::Add => x + second,
            &Self::LeakyRelu { slope } => leaky(slope.into()),
            Self::PRelu(slopes) => leaky(own(slopes)),
            Self::Tanh => libm::tanh(x),
            Self::Clip { .. } if x.is_nan() => x,
            Self::Clip { low, high } => x.max(own(low)).min(own(high)),
            Self::Unary(function) => function.at(x),
            Self::Curve(curve) => curve.at(x),
            Self::Binary(function) => function.at(x, second),
            Self::Where if x != 0.0 => second,
            Self::Where => third,
            Self::Input
            | Self::Dense { .. }
            | Self::Conv(_)
            | Self::ConvTranspose(_)
            | Self::Concat
            | Self::Channels(_)
            | Self::Softmax
            | Self::MaxPool(_)
            | Self::AveragePool(_)
            | Self::Upsample { .. }
            | Self::Resize(_)
            | Self::Pad(_)
            | Self::DepthToSpace(_) => return None,
        })
    }
}
