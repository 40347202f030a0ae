//! One patch of every band in two halves of a survey, and measurements under the patch's mask.

use ndarray::{Array2, Array3, ArrayView2, Axis, Zip, s};

use crate::flat::{Fft2, Modes};
use crate::patch::Cut;

/// One patch of every band: in two halves with independent noise, and as a whole.
#[derive(Clone, Debug)]
pub struct SplitCut {
    /// The two halves.
    pub halves: [Cut; 2],
    /// The whole survey.
    pub whole: Cut,
}

impl SplitCut {
    /// Two halves, with their weighted mean as the whole.
    pub fn new(halves: [Cut; 2]) -> Self {
        let [first, second] = &halves;
        let weights = &first.weights + &second.weights;
        let share = (&second.weights / &weights).insert_axis(Axis(1));
        let values = (&second.values - &first.values) * &share + &first.values;
        Self { halves, whole: Cut { values, weights } }
    }

    /// (a − b)/√(1/w_a + 1/w_b) for one band's Q or U: unit white noise, if the weights are right.
    pub fn difference(&self, band: usize, stokes: usize) -> Array2<f32> {
        let [a, b] = self.halves.each_ref().map(|half| half.values.slice(s![band, stokes, .., ..]));
        let [wa, wb] = self.halves.each_ref().map(|half| half.weights.index_axis(Axis(0), band));
        let scaled = |a: &f32, b: &f32, wa: &f32, wb: &f32| (a - b) * (wa * wb / (wa + wb)).sqrt();
        Zip::from(a).and(b).and(wa).and(wb).map_collect(scaled)
    }
}

impl Cut {
    /// Σ weight·band over the first bands, as `[Q or U, row, column]`.
    pub fn mixed(&self, weights: &[f64]) -> Array3<f32> {
        let mut sum = Array3::zeros(self.values.index_axis(Axis(0), 0).dim());
        for (band, &weight) in self.values.outer_iter().zip(weights) {
            sum.scaled_add(weight as f32, &band);
        }
        sum
    }
}

/// A patch's tapered mask, with the transform of its grid.
#[derive(Clone)]
pub struct PatchMask {
    /// The weight of each pixel, from 0 to 1.
    pub weights: Array2<f64>,
    /// The transform.
    pub fft: Fft2,
}

impl PatchMask {
    /// An image less its mean under the mask, with zero where it is missing; and that mean.
    pub fn centred(&self, image: ArrayView2<f32>) -> (Array2<f64>, f64) {
        let known = |value: f64| if value.is_nan() { 0.0 } else { value };
        let sum = (image.mapv(|value| known(value.into())) * &self.weights).sum();
        let mean = sum / self.weights.sum();
        (image.mapv(|value| known(f64::from(value) - mean)), mean)
    }

    /// The modes of the centred image times the mask.
    pub fn modes(&self, image: ArrayView2<f32>) -> Modes {
        self.fft.forward((self.centred(image).0 * &self.weights).view())
    }

    /// The mean of a·b over the planes of two `[plane, row, column]` arrays, weighted by mask².
    pub fn product(&self, a: &Array3<f32>, b: &Array3<f32>) -> f64 {
        let squares = self.weights.pow2();
        let sum = Zip::from(a).and(b).and_broadcast(&squares).fold(0.0, |sum, a, b, &weight| {
            if weight > 0.0 { sum + weight * f64::from(a * b) } else { sum }
        });
        sum / (a.len_of(Axis(0)) as f64 * squares.sum())
    }

    /// The rms of such an array.
    pub fn rms(&self, map: &Array3<f32>) -> f64 {
        self.product(map, map).sqrt()
    }

    /// Pearson's correlation of two such arrays, each plane about its own mean.
    pub fn correlation(&self, a: &Array3<f32>, b: &Array3<f32>) -> f64 {
        let [a, b] = [a, b].map(|map| {
            let mut map = map.clone();
            for mut plane in map.outer_iter_mut() {
                plane -= self.centred(plane.view()).1 as f32;
            }
            map
        });
        self.product(&a, &b) / (self.rms(&a) * self.rms(&b))
    }
}

/// The share by which the sky is fainter in one half than in the other, in `band` or in `witness`;
/// none unless that is over 5σ. It compares band₁×witness₂ with band₂×witness₁ below ℓ = 80, and
/// neither of those has a noise bias.
pub fn gain_mismatch(
    patches: &[(&SplitCut, &PatchMask)],
    band: usize,
    witness: usize,
) -> Option<f64> {
    let (mut forward, mut backward, mut variance) = (0.0, 0.0, 0.0);
    for (&(patch, mask), stokes) in patches.iter().flat_map(|patch| [(patch, 0), (patch, 1)]) {
        // A factor ℓ on each map evens out a steep spectrum.
        let filter = mask.fft.grid().modes().map(|mode| mode.ell * f64::from(mode.ell < 80.0));
        let [[a1, a2], [b1, b2]] = [band, witness].map(|band| {
            let modes = |half: &Cut| mask.modes(half.values.slice(s![band, stokes, .., ..]));
            patch.halves.each_ref().map(|half| modes(half) * &filter)
        });
        let power: f64 = (&b1 + &b2).iter().map(|mode| mode.norm_sqr()).sum();
        Zip::from(&a1).and(&a2).and(&b1).and(&b2).for_each(|a1, a2, b1, b2| {
            let (one, other) = ((a1 * b2.conj()).re / power, (a2 * b1.conj()).re / power);
            (forward, backward) = (forward + one, backward + other);
            // The taper ties each mode to about one more.
            variance += 2.0 * (one - other).powi(2);
        });
    }
    let gap = f64::abs(forward - backward);
    (gap > 5.0 * variance.sqrt()).then(|| gap / forward.abs().max(backward.abs()))
}
