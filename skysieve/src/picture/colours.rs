//! Colour maps, and the range of values that each shows.

use kuva::render::color::Color;

const MISSING: Color = Color::Rgb(150, 150, 150);
/// The share of the pixels that may lie beyond an end of the colour bar.
const SATURATED: f64 = 0.02;

/// A colour map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colours {
    /// Blue through white to red, centred on zero: for T, Q, U and differences.
    Diverging,
    /// Dark violet through green to yellow, rising in lightness: for amplitudes, counts and errors.
    Sequential,
    /// Dark at 0 and light at 1: for masks.
    Mask,
    /// The same colour at −90° and 90°: for polarization angles.
    Cyclic,
}

impl Colours {
    /// The colours that suit finite `values`.
    pub(super) fn suiting(mut values: Vec<f64>) -> Self {
        let [least, low, high, most] =
            [0.0, SATURATED, 1.0 - SATURATED, 1.0].map(|share| quantile(&mut values, share));
        if least > -0.1 && least < 0.01 && (0.99..1.1).contains(&most) && high > 0.0 {
            Self::Mask
        } else if low > -0.1 * high {
            Self::Sequential
        } else {
            Self::Diverging
        }
    }

    /// Round ends for finite `values`. Exact zeros, which stand for unobserved sky, do not count.
    pub(super) fn fitting_range(self, mut values: Vec<f64>) -> [f64; 2] {
        values.retain(|&value| value != 0.0);
        match self {
            Self::Mask => [0.0, 1.0],
            Self::Cyclic => [-90.0, 90.0],
            Self::Diverging => {
                values.iter_mut().for_each(|value| *value = value.abs());
                let [_, limit] = rounded_out(0.0, quantile(&mut values, 1.0 - SATURATED));
                [-limit, limit]
            }
            Self::Sequential => {
                let [low, high] = [SATURATED, 1.0 - SATURATED].map(|at| quantile(&mut values, at));
                rounded_out(if low.abs() < 0.5 * high { 0.0 } else { low }, high)
            }
        }
    }

    /// The colour at a place from 0 to 1; places beyond take the ends'.
    pub(super) fn at(self, place: f64) -> Color {
        let stops: &[u32] = match self {
            Self::Diverging => {
                &[0x0a1e6e, 0x2369be, 0x82c3eb, 0xfaf3e6, 0xfaaf5f, 0xd74b23, 0x6e0514]
            }
            Self::Sequential => &[0x2d0a4b, 0x41408a, 0x2a788e, 0x22a884, 0x7ad151, 0xfae72d],
            Self::Mask => &[0x0b1d3a, 0x3c6ea5, 0xe1ecf7],
            Self::Cyclic => &[0xe2d9e2, 0x6276ba, 0x2f1436, 0xb25652, 0xe2d9e2],
        };
        if place.is_nan() {
            return MISSING;
        }
        let place = place.clamp(0.0, 1.0) * (stops.len() - 1) as f64;
        let below = (place as usize).min(stops.len() - 2);
        let mix = |shift: u32| {
            let [from, to] = [below, below + 1].map(|at| f64::from((stops[at] >> shift) & 0xff));
            (from + (to - from) * (place - below as f64)).round() as u8
        };
        Color::Rgb(mix(16), mix(8), mix(0))
    }
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((share * last as f64) as usize, f64::total_cmp).1
}

/// The ends moved apart to the first digit of their distance.
fn rounded_out(low: f64, high: f64) -> [f64; 2] {
    if high <= low {
        return [low, low + low.abs().max(1.0)];
    }
    let exponent = (high - low).log10().floor();
    let step = 10f64.powf(exponent);
    // Through text, which gives 0.3 and not 0.30000000000000004.
    let end = |steps: f64| format!("{steps}e{exponent}").parse().unwrap_or(steps * step);
    [end((low / step).floor()), end((high / step).ceil())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_amplitudes_and_signed_maps_get_their_own_colours_and_round_ends() {
        let ramp = |from: f64, to: f64| {
            (0..=100).map(move |at| from + (to - from) * f64::from(at) / 100.0)
        };
        for (values, colours, range) in [
            (ramp(0.0, 1.0), Colours::Mask, [0.0, 1.0]),
            (ramp(3.0, 270.0), Colours::Sequential, [0.0, 300.0]),
            (ramp(2712.0, 2738.0), Colours::Sequential, [2710.0, 2740.0]),
            (ramp(-35.0, 20.0), Colours::Diverging, [-40.0, 40.0]),
        ] {
            assert_eq!(Colours::suiting(values.clone().collect()), colours);
            assert_eq!(colours.fitting_range(values.collect()), range);
        }
    }
}
