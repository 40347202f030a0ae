//! The fixed outline of a component's intensity.

use std::f64::consts::TAU;

use super::fields::{each_pixel, each_ring};
use crate::Nside;
use crate::simulate::Intensity;

/// The slab with its clouds and loops.
pub fn outline(intensity: &Intensity, nside: Nside) -> Vec<f32> {
    let gaussian = |x: f64| if x.abs() < 6.0 { (-0.5 * x * x).exp() } else { 0.0 };
    let mut values = each_ring(nside, |ring, run: &mut [f32]| {
        let slab = intensity.pole / ring.cos_theta.hypot(intensity.thickness.to_radians().sin());
        run.fill(slab as f32);
        let latitude = 90.0 - ring.theta().to_degrees();
        // A ring stands for its whole height, or a thin disc would be too bright on coarse maps.
        let half = (1.0 / (3.0 * nside.get() as f64)).to_degrees();
        for cloud in &intensity.clouds {
            let [along, across] = cloud.size;
            let edge = |side: f64| ((latitude - cloud.at[1] + side * half) / across).atan();
            let height = (edge(1.0) - edge(-1.0)) * across / (2.0 * half);
            // The tails fade within a few lengths of the cloud, and meet at the poles.
            let tails = gaussian((latitude - cloud.at[1]) / (3.0 * along.max(across)));
            let peak = cloud.peak * height * tails * ring.sin_theta
                / cloud.at[1].to_radians().cos().max(0.1);
            for (index, value) in run.iter_mut().enumerate().filter(|_| peak > 0.0) {
                let turns = (ring.phi(index) - cloud.at[0].to_radians()) / TAU;
                let degrees = 360.0 * (turns - turns.round());
                *value += (peak * gaussian(degrees / along)) as f32;
            }
        }
    });
    for circle in &intensity.loops {
        let (sin, cos) = circle.at[1].to_radians().sin_cos();
        let glow = each_pixel(nside, |ring, phi| {
            let along = (phi - circle.at[0].to_radians()).cos();
            let cosine = ring.cos_theta * sin + ring.sin_theta * cos * along;
            let distance = cosine.clamp(-1.0, 1.0).acos().to_degrees();
            (circle.peak * gaussian((distance - circle.radius) / circle.width)) as f32
        });
        values.iter_mut().zip(glow).for_each(|(value, glow)| *value += glow);
    }
    values
}
