//! Each activation's rule, the results that it takes, and what loading checks of it.

use core::ops::RangeInclusive;

use crate::Fault;
use crate::arithmetic::{LIMIT, in_range, leaky_relu, look_up, prelu, saturate, tanh};
use crate::check::require;
use crate::format::{Activation, TABLE_SEGMENTS, Table};

impl Activation<'_> {
    /// Its name in the manual.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Linear => "Linear",
            Self::LeakyRelu(_) => "LeakyRelu",
            Self::Tanh => "Tanh",
            Self::Prelu(_) => "Prelu",
            Self::Clip { .. } => "Clip",
            Self::Table(_) => "Table",
        }
    }

    /// The tensor's value for an operator's result in `channel`, and whether the activation takes
    /// that result. `Linear` leaves a result that is out of range saturated.
    #[cfg_attr(vector, inline(always))]
    pub fn apply(self, result: i32, channel: usize) -> (i16, bool) {
        let value = saturate(result);
        match self {
            Self::Linear => (value, in_range(result)),
            Self::LeakyRelu(slope) => (leaky_relu(value, slope), in_range(result)),
            Self::Tanh => (tanh(result), true),
            Self::Prelu(slopes) => (prelu(value, slopes.at(channel)), in_range(result)),
            Self::Clip { low, high } => (value.max(low).min(high), true),
            Self::Table(table) => {
                (look_up(table.coefficients, value), self.domain().contains(&value))
            }
        }
    }

    /// The results, saturated to 16 bits, that it takes. Any other withholds its place.
    #[inline(always)]
    pub fn domain(self) -> RangeInclusive<i16> {
        let [below, above] = match self {
            Self::Linear | Self::LeakyRelu(_) | Self::Prelu(_) => [false; 2],
            Self::Tanh | Self::Clip { .. } => [true; 2],
            Self::Table(table) => table.saturate,
        };
        let limit = LIMIT as i16;
        (if below { i16::MIN } else { -limit })..=(if above { i16::MAX } else { limit })
    }

    /// Whether it takes results of any size.
    pub fn saturates(self) -> bool {
        self.domain() == (i16::MIN..=i16::MAX)
    }

    /// Whether doubling a result doubles its value. Such an activation makes no value larger.
    pub const fn scales(self) -> bool {
        match self {
            Self::Linear | Self::LeakyRelu(_) | Self::Prelu(_) => true,
            Self::Tanh | Self::Clip { .. } | Self::Table(_) => false,
        }
    }

    pub(crate) fn check(self, channels: usize) -> Result<(), Fault> {
        match self {
            Self::Linear | Self::Tanh => Ok(()),
            Self::LeakyRelu(slope) => require(slope >= 0, Fault::Value),
            Self::Prelu(slopes) => require(slopes.len() == channels, Fault::Length),
            Self::Clip { low, high } => {
                require(low <= high && in_range(low.into()) && in_range(high.into()), Fault::Value)
            }
            Self::Table(Table { coefficients, .. }) => {
                require(coefficients.len() == 4 * TABLE_SEGMENTS, Fault::Length)?;
                require(Table::is_bounded(|index| coefficients.at(index)), Fault::Value)
            }
        }
    }
}

impl Table<'_> {
    /// The coefficients that follow `function`, which maps a result to its value, both in steps.
    /// `None` if it is not finite, leaves 16 bits, or is steeper than about 32.
    ///
    /// A kink costs nothing at a multiple of 1024.
    pub fn fit(function: impl Fn(f64) -> f64) -> Option<[i16; 4 * TABLE_SEGMENTS]> {
        // The four Chebyshev nodes of a segment lie at ±cos(3π/8)/2 and ±cos(π/8)/2.
        const NODES: [f64; 2] = [0.191_341_716_182_544_9, 0.461_939_766_255_643_4];
        let mut coefficients = [0; 4 * TABLE_SEGMENTS];
        for segment in 0..TABLE_SEGMENTS {
            let at = |u: f64| function((segment as f64 + 0.5 + u) * 1024.0 - 32768.0);
            // The even part is c₀ + c₂u², and the odd part over u is c₁ + c₃u².
            let [near, far] = NODES.map(|u| u * u);
            let solve = |[inner, outer]: [f64; 2]| {
                let slope = (outer - inner) / (far - near);
                (inner - slope * near, slope)
            };
            let (c0, c2) = solve(NODES.map(|u| (at(u) + at(-u)) / 2.0));
            let (c1, c3) = solve(NODES.map(|u| (at(u) - at(-u)) / (2.0 * u)));
            // Each Horner step rounds down, by half a step on average, unless its factor is zero.
            let mut constant = true;
            for (power, exact) in [c0, c1, c2, c3].into_iter().enumerate().rev() {
                let rounded = libm::round(if constant { exact } else { exact + 0.499 });
                coefficients[power * TABLE_SEGMENTS + segment] =
                    (libm::fabs(rounded) <= i16::MAX.into()).then_some(rounded as i16)?;
                constant &= rounded == 0.0;
            }
        }
        Self::is_bounded(|index| coefficients[index]).then_some(coefficients)
    }

    /// Whether every Horner step but the last stays within 16 bits.
    fn is_bounded(coefficient: impl Fn(usize) -> i16) -> bool {
        (0..TABLE_SEGMENTS).all(|segment| {
            let mut bound = 0u32;
            (1..4).rev().all(|power| {
                let size = coefficient(power * TABLE_SEGMENTS + segment).unsigned_abs();
                bound = bound.div_ceil(2) + u32::from(size);
                bound < 1 << 15
            })
        })
    }
}
