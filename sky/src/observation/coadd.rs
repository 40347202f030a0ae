//! Adding maps of one sky by their weights.

use rayon::prelude::*;

use crate::{ErrorKind, Map, Result, Stokes, Weight};

/// The inverse-variance mean of maps on one grid, whose weights are the sums of theirs.
///
/// Unless all the maps have weights they count alike, and the mean has none. A pixel is missing
/// only where it is missing in every map.
pub fn coadd(maps: &[Map]) -> Result<Map> {
    let weighted = maps.iter().all(Map::has_weights);
    let prepare = |map: &Map| match weighted {
        true => Ok(map.clone()),
        false => map.clone().with_even_weights(|_| Some(1.0)),
    };
    let mean = sum(maps.iter().map(prepare))?;
    Ok(if weighted { mean } else { mean.without_weights() })
}

/// The same for maps that all have weights, of which only two are in memory at once.
pub(super) fn sum(mut maps: impl Iterator<Item = Result<Map>>) -> Result<Map> {
    let first = maps.next().unwrap_or_else(|| Err(ErrorKind::Invalid.error("no map to add")))?;
    maps.try_fold(first, |mean, map| add(&mean, &map?))
}

/// m = (W₁ + W₂)⁻¹ (W₁ m₁ + W₂ m₂) in each pixel, where W is 1 × 1 for T and 2 × 2 for Q and U.
fn add(first: &Map, second: &Map) -> Result<Map> {
    if first.grid() != second.grid() {
        return Err(ErrorKind::Mismatch.error("maps on different grids cannot be added"));
    }
    let mut mean = Map::new(first.grid());
    let is_pair = first.plane(Stokes::Q).and(first.plane(Stokes::U)).is_some();
    for (stokes, _) in first.planes().filter(|&(stokes, _)| stokes == Stokes::T || !is_pair) {
        let weight = Weight::of(stokes);
        let terms = [first, second].map(|map| map.plane(stokes).zip(map.weight(weight)));
        let [Some(a), Some(b)] = terms else { return Err(lacking(stokes)) };
        let pixel = |at: usize| {
            let (mut sum, mut total) = (0.0, 0.0);
            for (values, weights) in [a, b].into_iter().filter(|(values, _)| !values[at].is_nan()) {
                sum += f64::from(weights[at]) * f64::from(values[at]);
                total += f64::from(weights[at]);
            }
            ((sum / total) as f32, total as f32)
        };
        let (values, weights) = (0..first.grid().pixels()).into_par_iter().map(pixel).unzip();
        mean = mean.with(stokes, values)?.with_weight(weight, weights)?;
    }
    if is_pair {
        let terms = [Polarized::of(first)?, Polarized::of(second)?];
        let pixel = |at: usize| {
            let [a, b] = terms.each_ref().map(|term| term.weighted(at));
            let [q, u, qq, qu, uu] = std::array::from_fn(|element| a[element] + b[element]);
            let determinant = qq * uu - qu * qu;
            let mean = [uu * q - qu * u, qq * u - qu * q].map(|value| value / determinant);
            [mean[0], mean[1], qq, qu, uu].map(|value| value as f32)
        };
        let pixels: Vec<_> = (0..first.grid().pixels()).into_par_iter().map(pixel).collect();
        let [q, u, qq, qu, uu] =
            std::array::from_fn(|element| pixels.iter().map(|pixel| pixel[element]).collect());
        mean = mean.with(Stokes::Q, q)?.with(Stokes::U, u)?.with_weight(Weight::QQ, qq)?;
        mean = mean.with_weight(Weight::QU, qu)?.with_weight(Weight::UU, uu)?;
    }
    Ok(mean)
}

struct Polarized<'a> {
    q: &'a [f32],
    u: &'a [f32],
    qq: &'a [f32],
    qu: Option<&'a [f32]>,
    uu: &'a [f32],
}

impl<'a> Polarized<'a> {
    fn of(map: &'a Map) -> Result<Self> {
        let weight = |stokes| map.weight(Weight::of(stokes)).ok_or_else(|| lacking(stokes));
        Ok(Self {
            q: map.require(Stokes::Q)?,
            u: map.require(Stokes::U)?,
            qq: weight(Stokes::Q)?,
            qu: map.weight(Weight::QU),
            uu: weight(Stokes::U)?,
        })
    }

    /// W·(Q, U) and the elements QQ, QU and UU of W; all zero where the pixel is missing.
    fn weighted(&self, at: usize) -> [f64; 5] {
        let [q, u, qq, uu] = [self.q, self.u, self.qq, self.uu].map(|plane| f64::from(plane[at]));
        let qu = self.qu.map_or(0.0, |plane| f64::from(plane[at]));
        if (q + u).is_nan() { [0.0; 5] } else { [qq * q + qu * u, qu * q + uu * u, qq, qu, uu] }
    }
}

fn lacking(stokes: Stokes) -> crate::Error {
    ErrorKind::Mismatch.error(format!("one of the maps to add has no Stokes {stokes}"))
}
