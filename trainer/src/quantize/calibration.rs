//! The calibration samples: without missing values, clipped as the graph says, and with or without
//! their outliers. Arrays are `[sample, channel, row, column]`.

use ndarray::{Array, Array1, Array4, ArrayView, ArrayView4, Axis, RemoveAxis, Slice};

use super::QuantizeError;
use super::rewrite::Bounds;

/// Larger values mark missing pixels, as HEALPix's UNSEEN does.
const LARGEST_INPUT: f32 = 1e30;
/// A channel's bulk is judged from at most this many of its values.
const BULK_VALUES: usize = 512;
/// Outliers lie more than these many times as far from a channel's median as nine tenths of its
/// values do. For Gaussian noise that is 105σ and 13σ.
const OUTLIER_LIMITS: [f32; 2] = [64.0, 8.0];

/// Samples from which a model can be made.
pub(super) struct Samples {
    pub values: Array4<f32>,
    /// How many values were outliers, and are not among them.
    pub outliers: usize,
}

pub(super) struct Calibration {
    /// All samples, and then, if they have outliers, fewer and fewer of those. The last has none.
    pub sets: Vec<Samples>,
    /// The samples that were left out for holding a missing value.
    pub skipped: usize,
}

impl Calibration {
    pub fn new(given: ArrayView4<f32>, clip: Option<&Bounds>) -> Result<Self, QuantizeError> {
        let (count, _, height, width) = given.dim();
        let present = |value: &f32| value.abs() < LARGEST_INPUT;
        let mut values = if given.fold(true, |all, value| all & present(value)) {
            given.to_owned()
        } else {
            // Streams and masked patches may all have gaps, which are then filled.
            let complete = matching(given, |sample| sample.iter().all(present));
            let enough = height * width == 1 || 2 * complete.len() >= count;
            let kept = if enough {
                complete
            } else {
                matching(given, |sample| sample.iter().any(present))
            };
            given.select(Axis(0), &kept)
        };
        if !values.iter().any(|value| present(value) && *value != 0.0) {
            return Err(QuantizeError::NoSamples);
        }
        let mut bulks = Vec::new();
        for (c, mut channel) in values.axis_iter_mut(Axis(1)).enumerate() {
            let [low, high] =
                clip.map_or([f32::MIN, f32::MAX], |clip| clip[c].map(|bound| bound as f32));
            // A large prime step visits the values in no pattern of rows or columns.
            let visited =
                (0..channel.len().min(BULK_VALUES)).map(|k| k * 1_000_003 % channel.len());
            let some =
                visited.map(|at| channel[[at / (height * width), at / width % height, at % width]]);
            let bulk =
                Bulk::of(some.filter(present).map(|value| value.clamp(low, high).into()).collect());
            let mut furthest = 0f32;
            channel.map_inplace(|value| {
                *value = if present(value) { value.clamp(low, high) } else { bulk.median };
                furthest = furthest.max((*value - bulk.median).abs());
            });
            bulks.push(Bulk { furthest, ..bulk });
        }
        let skipped = count - values.dim().0;
        let mut sets = vec![Samples { values, outliers: 0 }];
        for limit in OUTLIER_LIMITS {
            let fewer = without_outliers(sets[0].values.view(), &bulks, limit);
            sets.extend(fewer.filter(|fewer| fewer.outliers > sets[sets.len() - 1].outliers));
        }
        Ok(Self { sets, skipped })
    }
}

fn matching(
    samples: ArrayView4<f32>,
    test: impl Fn(ndarray::ArrayView3<f32>) -> bool,
) -> Vec<usize> {
    (0..samples.dim().0).filter(|&n| test(samples.index_axis(Axis(0), n))).collect()
}

/// Where most of a channel's values lie.
struct Bulk {
    median: f32,
    /// Nine tenths of the values that differ from the median lie within this of it.
    spread: f32,
    /// All lie within this.
    furthest: f32,
}

impl Bulk {
    fn of(values: Array1<f64>) -> Self {
        let [median] = quantiles(values.clone(), [0.5]);
        let distances =
            Array1::from_iter(values.iter().map(|v| (v - median).abs()).filter(|&d| d > 0.0));
        // A few values say too little about the bulk for any to be called an outlier.
        let spread =
            if distances.len() < 20 { f64::INFINITY } else { quantiles(distances, [0.9])[0] };
        Self { median: median as f32, spread: spread as f32, furthest: 0.0 }
    }
}

/// Pixels that hold an outlier are dropped. In a patch or a stream, the median takes its place.
fn without_outliers(samples: ArrayView4<f32>, bulks: &[Bulk], limit: f32) -> Option<Samples> {
    if bulks.iter().all(|bulk| bulk.furthest <= limit * bulk.spread) {
        return None;
    }
    let (mut values, mut outliers) = (samples.to_owned(), 0);
    for (mut channel, bulk) in values.axis_iter_mut(Axis(1)).zip(bulks) {
        channel.map_inplace(|value| {
            if (*value - bulk.median).abs() > limit * bulk.spread {
                (*value, outliers) = (bulk.median, outliers + 1);
            }
        });
    }
    if samples.dim().2 * samples.dim().3 == 1 {
        let unchanged =
            |&n: &usize| (0..bulks.len()).all(|c| values[[n, c, 0, 0]] == samples[[n, c, 0, 0]]);
        let kept = Vec::from_iter((0..samples.dim().0).filter(unchanged));
        values = Array4::from_shape_fn((kept.len(), bulks.len(), 1, 1), |(n, c, ..)| {
            values[[kept[n], c, 0, 0]]
        });
    }
    (!values.is_empty()).then_some(Samples { values, outliers })
}

/// At most `count` samples, evenly spaced.
pub(super) fn spread_out<T: Clone, D: RemoveAxis>(
    samples: ArrayView<T, D>,
    count: usize,
) -> Array<T, D> {
    let step = samples.len_of(Axis(0)).div_ceil(count).max(1);
    samples
        .slice_axis(Axis(0), Slice::new(0, None, step as isize))
        .as_standard_layout()
        .into_owned()
}

/// The values below which these shares of all lie; zeros if there are none.
pub(super) fn quantiles<const N: usize>(values: Array1<f64>, shares: [f64; N]) -> [f64; N] {
    let mut values = values.to_vec();
    shares.map(|share| match (share * values.len() as f64) as usize {
        rank if rank < values.len() => *values.select_nth_unstable_by(rank, f64::total_cmp).1,
        _ => 0.0,
    })
}
