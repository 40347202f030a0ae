//! Natural bicubic splines through the pixels of Q and U.
//!
//! With four pixels to a wave a spline loses 1.4% of its amplitude, where linear interpolation
//! loses 19%.

use ndarray::{Array2, ArrayView2, ArrayViewMut1, Axis, s};

/// Coefficients beyond each edge, so that the outer half pixel needs no special case.
const PAD: usize = 2;

/// The passes that grow known values into a gap. What they do not reach is too far away to ring.
const FILL_PASSES: usize = 6;

pub(super) struct Spline {
    /// B-spline coefficients of Q and U, side by side.
    coefficients: Vec<[f32; 2]>,
    width: usize,
    known: Array2<bool>,
}

impl Spline {
    /// Both images have the same shape, of at least 2 × 2. A pixel that is not finite is a gap.
    pub fn new(q: ArrayView2<f32>, u: ArrayView2<f32>) -> Self {
        let known = ndarray::Zip::from(q).and(u).map_collect(|q, u| q.is_finite() && u.is_finite());
        let [q, u] = [q, u].map(|image| coefficients(filled(image, known.clone())));
        let coefficients = q.iter().zip(&u).map(|(&q, &u)| [q, u]).collect();
        Self { coefficients, width: q.ncols(), known }
    }

    /// Q and U at a column and row inside the image; none in a gap.
    #[inline]
    pub fn at(&self, x: f64, y: f64) -> Option<(f32, f32)> {
        if !*self.known.get([(y + 0.5) as u32 as usize, (x + 0.5) as u32 as usize])? {
            return None;
        }
        let ((column, across), (row, up)) = (basis(x), basis(y));
        let mut blended = [0.0; 8];
        for (step, share) in up.into_iter().enumerate() {
            let line = self.coefficients[(row + step) * self.width + column..][..4].as_flattened();
            blended = std::array::from_fn(|i| blended[i] + share * line[i]);
        }
        let sum =
            |first: usize| (0..4).fold(0.0, |sum, i| sum + across[i] * blended[first + 2 * i]);
        Some((sum(0), sum(1)))
    }
}

/// The first of the four coefficients that matter at `at`, and their shares.
#[inline]
fn basis(at: f64) -> (usize, [f32; 4]) {
    let shifted = at + (PAD - 1) as f64;
    let first = shifted as u32;
    let t = (shifted - f64::from(first)) as f32;
    let far = |t: f32| t * t * t * (1.0 / 6.0);
    let near = |t: f32| 2.0 / 3.0 - t * t * (1.0 - 0.5 * t);
    (first as usize, [far(1.0 - t), near(t), near(1.0 - t), far(t)])
}

/// The image with its gaps filled from their rims, so that the spline does not ring beside them.
fn filled(image: ArrayView2<f32>, mut known: Array2<bool>) -> Array2<f32> {
    let mut image =
        ndarray::Zip::from(image).and(&known).map_collect(|&v, &k| if k { v } else { 0.0 });
    for _ in 0..FILL_PASSES {
        let mut rim = Vec::new();
        for ((row, column), _) in known.indexed_iter().filter(|(_, known)| !**known) {
            let (above, before) = (row.wrapping_sub(1), column.wrapping_sub(1));
            let (sum, count) =
                [[above, column], [row + 1, column], [row, before], [row, column + 1]]
                    .into_iter()
                    .filter(|&at| known.get(at) == Some(&true))
                    .fold((0.0, 0.0), |(sum, count), at| (sum + image[at], count + 1.0));
            if count > 0.0 {
                rim.push(([row, column], sum / count));
            }
        }
        if rim.is_empty() {
            break;
        }
        for (at, value) in rim {
            (image[at], known[at]) = (value, true);
        }
    }
    image
}

fn coefficients(image: Array2<f32>) -> Array2<f32> {
    let (rows, columns) = image.dim();
    let mut padded = Array2::zeros((rows + 2 * PAD, columns + 2 * PAD));
    padded.slice_mut(s![PAD..rows + PAD, PAD..columns + PAD]).assign(&image);
    for axis in [Axis(1), Axis(0)] {
        // The pivots of the tridiagonal system (1, 4, 1) are the same for every line.
        let next = |pivot: &f32| Some(1.0 / (4.0 - pivot));
        let pivots: Vec<_> =
            std::iter::successors(Some(0.0), next).take(image.len_of(axis)).collect();
        padded.lanes_mut(axis).into_iter().for_each(|line| solve(line, &pivots));
    }
    padded
}

/// Turns a padded line of values into coefficients that continue straight beyond its ends.
fn solve(mut line: ArrayViewMut1<f32>, pivots: &[f32]) {
    let last = PAD + pivots.len() - 1;
    for i in PAD + 1..last {
        line[i] = (6.0 * line[i] - line[i - 1]) * pivots[i - PAD];
    }
    for i in (PAD + 1..last).rev() {
        line[i] -= pivots[i - PAD] * line[i + 1];
    }
    for step in 1..=PAD {
        line[PAD - step] = 2.0 * line[PAD - step + 1] - line[PAD - step + 2];
        line[last + step] = 2.0 * line[last + step - 1] - line[last + step - 2];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spline_passes_through_every_pixel_and_a_gap_stays_its_own_size() {
        let mut q = Array2::from_shape_fn((9, 12), |(y, x)| ((7 * x + 3 * y * y) % 11) as f32);
        q[[4, 5]] = f32::NAN;
        let spline = Spline::new(q.view(), (-&q).view());
        for ((y, x), &value) in q.indexed_iter() {
            match spline.at(x as f64, y as f64) {
                Some((q, u)) => assert!((q - value).abs() < 1e-4 && u == -q, "{x}, {y}"),
                None => assert!(value.is_nan()),
            }
        }
        assert!(spline.at(5.4, 4.4).is_none() && spline.at(5.6, 4.0).is_some());
    }

    #[test]
    fn a_slope_is_exact_out_to_the_border() {
        let q = Array2::from_shape_fn((8, 8), |(y, x)| x as f32 - 2.0 * y as f32);
        let spline = Spline::new(q.view(), q.view());
        for (x, y) in [(-0.49, -0.49), (7.49, 7.49), (3.3, 0.2)] {
            assert!((spline.at(x, y).unwrap().0 - (x - 2.0 * y) as f32).abs() < 1e-4);
        }
    }
}
