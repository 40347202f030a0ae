//! One region's share of the survey's maps.

use ndarray::{Array2, Array3, ArrayView2, Axis, Zip, s};
use sky::flat::{Fft2, Modes};
use sky::patch::Cutter;

use super::survey::Survey;
use super::{BANDS, Tools};
use crate::clean::{Cut, PatchCleaner};
use crate::{Error, Result};

/// One patch of every band, in two halves with independent noise and as a whole.
#[derive(Clone)]
pub struct Observation {
    pub halves: [Cut; 2],
    pub whole: Cut,
}

impl Observation {
    /// Cuts a survey. One without halves gets two copies of the whole at half its weight.
    pub fn cut(survey: &Survey, cutter: &Cutter, cleaner: &PatchCleaner) -> Result<Self> {
        let whole = cleaner.cut(cutter, &survey.whole)?;
        let halves = match &survey.halves {
            Some([first, second]) => [cleaner.cut(cutter, first)?, cleaner.cut(cutter, second)?],
            None => [(); 2].map(|()| Cut { weights: &whole.weights * 0.5, ..whole.clone() }),
        };
        Ok(Self { halves, whole })
    }

    /// Two halves, and their weighted mean.
    pub fn of(halves: [Cut; 2]) -> Self {
        let weights = &halves[0].weights + &halves[1].weights;
        let share = (&halves[1].weights / &weights).insert_axis(Axis(1));
        let values = (&halves[1].values - &halves[0].values) * &share + &halves[0].values;
        Self { halves, whole: Cut { values, weights } }
    }

    /// The difference of the halves in one band, in units of the rms that the weights state.
    pub fn difference(&self, band: usize, stokes: usize) -> Array2<f32> {
        let [first, second] = &self.halves;
        let [a, b] = [first, second].map(|half| half.values.slice(s![band, stokes, .., ..]));
        let [wa, wb] = [first, second].map(|half| half.weights.index_axis(Axis(0), band));
        let scaled = |a: &f32, b: &f32, wa: &f32, wb: &f32| (a - b) * (wa * wb / (wa + wb)).sqrt();
        Zip::from(a).and(b).and(wa).and(wb).map_collect(scaled)
    }
}

/// A sum of the bands, as `[Q or U, row, column]`.
pub fn mixed(cut: &Cut, shares: &[f64; BANDS]) -> Array3<f32> {
    let mut sum = Array3::zeros(cut.values.index_axis(Axis(0), 0).dim());
    for (band, &share) in cut.values.outer_iter().zip(shares) {
        sum.scaled_add(share as f32, &band);
    }
    sum
}

/// An image less its mean under `mask`, with zero where it is missing; and that mean.
pub fn centred(image: ArrayView2<f32>, mask: ArrayView2<f64>) -> (Array2<f64>, f64) {
    let known = |value: f64| if value.is_nan() { 0.0 } else { value };
    let mean = (image.mapv(|value| known(value.into())) * mask).sum() / mask.sum();
    (image.mapv(|value| known(f64::from(value) - mean)), mean)
}

/// The modes of an image under a tapered mask.
pub fn tapered(image: ArrayView2<f32>, mask: ArrayView2<f64>, fft: &Fft2) -> Modes {
    fft.forward((centred(image, mask).0 * mask).view())
}

/// Refuses halves that do not show the same sky.
pub fn check_halves(patches: &[(&Observation, ArrayView2<f64>)], tools: &Tools) -> Result<()> {
    /// Synchrotron falls by a third from one band to the next, and calibrations agree to 5%.
    const GAIN_TOLERANCE: f64 = 0.15;
    let name = |band: usize| &tools.instrument.bands[band].name;
    let modes = tools.fft.grid().modes();
    for band in (1..BANDS).filter(|_| !tools.trust) {
        // Each half is crossed with the first band's other half, so noise biases neither sum.
        let (mut sums, mut variance) = ([0.0; 2], 0.0);
        for (&(patch, mask), stokes) in patches.iter().flat_map(|patch| [(patch, 0), (patch, 1)]) {
            let [[a1, a2], [b1, b2]] = [band, 0].map(|band| {
                let image = |half: &Cut| half.values.slice(s![band, stokes, .., ..]).to_owned();
                patch.halves.each_ref().map(|half| tapered(image(half).view(), mask, &tools.fft))
            });
            let scale = Zip::from(&b1).and(&b2).and(&modes).fold(0.0, |sum, one, other, mode| {
                sum + f64::from(mode.ell < 80.0) * (mode.ell * (one + other).norm()).powi(2)
            });
            for (at, mode) in modes.indexed_iter().filter(|(_, mode)| mode.ell < 80.0) {
                let crossed = [a1[at] * b2[at].conj(), a2[at] * b1[at].conj()];
                let [one, other] = crossed.map(|product| product.re * mode.ell * mode.ell / scale);
                sums = [sums[0] + one, sums[1] + other];
                // The taper ties each mode to about one more.
                variance += 2.0 * (one - other).powi(2);
            }
        }
        let gap = (sums[0] - sums[1]).abs();
        if gap > (5.0 * variance.sqrt()).max(GAIN_TOLERANCE * sums[0].max(sums[1])) {
            return Err(Error::invalid(format!(
                "the sky is {:.0}% fainter in one half than in the other, in band {} or in band \
                 {}, so a half must be of another band; check the files, or pass --trust-inputs",
                100.0 * gap / sums[0].abs().max(sums[1].abs()),
                name(0),
                name(band)
            )));
        }
    }
    Ok(())
}
