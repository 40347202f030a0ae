//! Rotations between coordinate systems, at J2000.

use crate::Frame;

/// The Galactic axes in equatorial coordinates (ESA 1997, The Hipparcos Catalogue, section 1.5.3).
const GALACTIC_AXES: [[f64; 3]; 3] = [
    [-0.054_875_560_416_215_4, -0.873_437_090_234_885, -0.483_835_015_548_713_2],
    [0.494_109_427_875_583_7, -0.444_829_629_960_011_2, 0.746_982_244_497_219],
    [-0.867_666_149_019_004_7, -0.198_076_373_431_201_5, 0.455_983_776_175_066_9],
];
const OBLIQUITY_DEGREES: f64 = 23.439_291_1;

impl Frame {
    /// The matrix R, by rows, for which R·v is this frame's vector v in the frame `other`. So its
    /// last row is the north pole of `other` in this frame.
    pub fn rotation_to(self, other: Self) -> [[f64; 3]; 3] {
        let dot = |a: [f64; 3], b: [f64; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        other.axes().map(|row| self.axes().map(|column| dot(row, column)))
    }

    fn axes(self) -> [[f64; 3]; 3] {
        let tilted = |(sin, cos): (f64, f64)| [[1.0, 0.0, 0.0], [0.0, cos, sin], [0.0, -sin, cos]];
        match self {
            Self::Galactic => GALACTIC_AXES,
            Self::Equatorial => tilted((0.0, 1.0)),
            Self::Ecliptic => tilted(libm::sincos(OBLIQUITY_DEGREES.to_radians())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_poles_lie_at_their_known_galactic_coordinates() {
        for (frame, l, b) in
            [(Frame::Equatorial, 122.932, 27.128), (Frame::Ecliptic, 96.384, 29.811)]
        {
            let [x, y, z] = Frame::Galactic.rotation_to(frame)[2];
            assert!((y.atan2(x).to_degrees() - l).abs() < 1e-3, "{frame}");
            assert!((z.asin().to_degrees() - b).abs() < 1e-3, "{frame}");
        }
    }
}
