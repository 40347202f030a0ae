//! Polarization amplitude and angle for an operator's display. No digest covers them.

/// The polarization of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct QuickLook {
    /// `√(Q² + U²)`, in the unit of Q and U, with no correction for noise bias.
    pub amplitude: f32,
    /// `atan2(U, Q) / 2` in degrees, in the convention of Q and U, good to 0.1°.
    pub angle_degrees: f32,
}

impl QuickLook {
    /// From Stokes parameters. A missing pixel stays missing.
    pub fn new(q: f32, u: f32) -> Self {
        // micromath's own square root is 6% off.
        let amplitude = libm::hypotf(q, u);
        // Its arctangent multiplies its arguments, so they are brought near 1 first.
        let angle = match amplitude {
            0.0 => 0.0,
            _ if amplitude.is_nan() => f32::NAN,
            _ => micromath::F32Ext::atan2(u / amplitude, q / amplitude),
        };
        Self { amplitude, angle_degrees: angle.to_degrees() / 2.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_angle_is_good_to_a_tenth_of_a_degree_at_any_amplitude() {
        for amplitude in [1e-30, 1.0, 1e30] {
            for tenths in -899..900 {
                let degrees = tenths as f32 / 10.0;
                let (sin, cos) = libm::sincosf(2.0 * degrees.to_radians());
                let look = QuickLook::new(amplitude * cos, amplitude * sin);
                assert!((look.angle_degrees - degrees).abs() < 0.1, "{look:?} at {degrees}");
                assert!((look.amplitude / amplitude - 1.0).abs() < 1e-6);
            }
        }
    }

    #[test]
    fn no_polarization_has_angle_zero_and_a_missing_pixel_has_none() {
        assert_eq!(QuickLook::new(0.0, 0.0), QuickLook { amplitude: 0.0, angle_degrees: 0.0 });
        assert!(QuickLook::new(f32::NAN, f32::NAN).angle_degrees.is_nan());
    }
}
