//! Noise columns of the WMAP, QUIJOTE and Planck layouts, as inverse covariances in µK_CMB⁻².

use rayon::prelude::*;

use super::{Planes, names};
use crate::{Map, Result, Stokes, Weight};

/// Adds the weights that the file has. A pixel with an unusable weight becomes missing, and a
/// missing pixel has weight zero.
pub fn add(planes: &Planes, mut map: Map) -> Result<Map> {
    let factor = |stokes| planes.planes.iter().find(|p| p.stokes == stokes).map(|p| p.factor);
    if let Some(factor) = factor(Stokes::T)
        && let Some(mut tt) = temperature(planes, factor)?
        && let Some(t) = map.plane_mut(Stokes::T)
    {
        (t, &mut tt).into_par_iter().for_each(|(t, tt)| {
            if t.is_nan() || !usable(*tt) {
                (*t, *tt) = (f32::NAN, 0.0);
            }
        });
        map = map.with_weight(Weight::TT, tt)?;
    }
    if let Some(factors) = factor(Stokes::Q).zip(factor(Stokes::U))
        && let Some([mut qq, mut qu, mut uu]) = polarization(planes, factors)?
        && let Some((q, u)) = map.polarization_mut()
    {
        (q, u, &mut qq, &mut qu, &mut uu).into_par_iter().for_each(|(q, u, qq, qu, uu)| {
            if q.is_nan() || u.is_nan() || !usable(*qq) || !usable(*uu) {
                (*q, *u, *qq, *uu) = (f32::NAN, f32::NAN, 0.0, 0.0);
            }
            if !is_definite(*qq, *qu, *uu) {
                *qu = 0.0;
            }
        });
        map = map.with_weight(Weight::QQ, qq)?.with_weight(Weight::QU, qu)?;
        map = map.with_weight(Weight::UU, uu)?;
    }
    Ok(map)
}

/// Whether [`add`] finds the weights of a Stokes parameter.
pub fn are_stated(planes: &Planes, stokes: Stokes) -> bool {
    let has = |names: &[&str]| {
        planes.file.hdus().iter().any(|hdu| names::find(hdu.columns(), names).is_some())
    };
    let plane = |stokes| planes.planes.iter().find(|plane| plane.stokes == stokes);
    let has_variance = |stokes| {
        let errors = planes.file.table_of(stokes).filled_column(names::ERROR);
        has(names::weight(stokes))
            || has(names::variance(stokes))
            || errors.is_ok_and(|found| found.is_some())
    };
    let has_counts = |stokes| plane(stokes).is_some_and(|plane| plane.has_counts);
    let counted = planes.options.sigma0.is_some();
    match stokes {
        Stokes::T => has_variance(stokes) || counted && has_counts(stokes),
        Stokes::Q | Stokes::U => {
            let pair = [Stokes::Q, Stokes::U];
            let has_matrix = [["QQ"], ["QU"], ["UU"]].iter().all(|name| has(name));
            pair.iter().all(|&stokes| plane(stokes).is_some())
                && (pair.into_iter().all(has_variance)
                    || counted && (has_matrix || has_counts(stokes)))
        }
    }
}

/// A map's weights as the columns of its covariance, in µK_CMB². They are 0 where it has no weight.
pub fn covariances(map: &Map) -> Vec<(&'static str, Vec<f32>)> {
    let inverse = |weight: &f32| if *weight > 0.0 { weight.recip() } else { 0.0 };
    let mut columns = Vec::from_iter(
        map.weight(Weight::TT).map(|tt| ("II_COV", tt.iter().map(inverse).collect())),
    );
    if let Some((qq, uu)) = map.weight(Weight::QQ).zip(map.weight(Weight::UU)) {
        let element = |numerator: fn([f64; 3]) -> f64| {
            let pixel = |at: usize| {
                let qu = map.weight(Weight::QU).map_or(0.0, |qu| qu[at]);
                let [qq, qu, uu] = [qq[at], qu, uu[at]].map(f64::from);
                if qq * uu > 0.0 {
                    (numerator([qq, qu, uu]) / (qq * uu - qu * qu)) as f32
                } else {
                    0.0
                }
            };
            (0..qq.len()).map(pixel).collect()
        };
        columns.push(("QQ_COV", element(|[_, _, uu]| uu)));
        columns.push(("QU_COV", element(|[_, qu, _]| -qu)));
        columns.push(("UU_COV", element(|[qq, _, _]| qq)));
    }
    columns
}

fn temperature(planes: &Planes, factor: f64) -> Result<Option<Vec<f32>>> {
    if let Some(variance) = variance(planes, Stokes::T, factor)? {
        return Ok(Some(mapped(variance, f64::recip)));
    }
    let Some(sigma) = planes.options.sigma0.map(|sigma0| sigma0.temperature_uk) else {
        return Ok(None);
    };
    Ok(own_column(planes, Stokes::T, names::OBSERVATIONS)?
        .map(|counts| mapped(counts, |n| n / (sigma * sigma))))
}

/// QQ, QU and UU. `u_factor` is negative for an IAU file, whose QU changes sign with U.
fn polarization(
    planes: &Planes,
    (q_factor, u_factor): (f64, f64),
) -> Result<Option<[Vec<f32>; 3]>> {
    if let Some(mut qq) = variance(planes, Stokes::Q, q_factor)?
        && let Some(mut uu) = variance(planes, Stokes::U, u_factor)?
    {
        let covariance = read(planes, names::COVARIANCE)?.unwrap_or_else(|| vec![0.0; qq.len()]);
        let mut qu = mapped(covariance, |stored| stored * q_factor * u_factor);
        (&mut qq, &mut qu, &mut uu).into_par_iter().for_each(|(qq, qu, uu)| {
            let cross = if is_definite(*qq, *qu, *uu) { f64::from(*qu) } else { 0.0 };
            let (q, u) = (f64::from(*qq), f64::from(*uu));
            let determinant = q * u - cross * cross;
            [*qq, *qu, *uu] = [u, -cross, q].map(|element| (element / determinant) as f32);
        });
        return Ok(Some([qq, qu, uu]));
    }
    let Some(sigma) = planes.options.sigma0.map(|sigma0| sigma0.polarization_uk) else {
        return Ok(None);
    };
    let scaled = |counts, by: f64| mapped(counts, |n| n * by / (sigma * sigma));
    if let Some(qq) = read(planes, &["QQ"])?
        && let Some(qu) = read(planes, &["QU"])?
        && let Some(uu) = read(planes, &["UU"])?
    {
        return Ok(Some([scaled(qq, 1.0), scaled(qu, u_factor.signum()), scaled(uu, 1.0)]));
    }
    // Each observation measures one direction, so Q and U share the count.
    let halves =
        own_column(planes, Stokes::Q, names::OBSERVATIONS)?.map(|counts| scaled(counts, 0.5));
    Ok(halves.map(|half| [half.clone(), vec![0.0; half.len()], half]))
}

/// A plane's variance in µK², from a column of weights, errors or variances in the plane's own unit.
fn variance(planes: &Planes, stokes: Stokes, factor: f64) -> Result<Option<Vec<f32>>> {
    if let Some(weights) = read(planes, names::weight(stokes))? {
        return Ok(Some(mapped(weights, |weight| factor * factor / weight)));
    }
    if let Some(errors) = own_column(planes, stokes, names::ERROR)? {
        return Ok(Some(mapped(errors, |error| factor * factor * error * error)));
    }
    let variances = read(planes, names::variance(stokes))?;
    Ok(variances.map(|variances| mapped(variances, |variance| factor * factor * variance)))
}

/// A column of the table that holds a Stokes parameter, unless it is absent or all zeros.
fn own_column(planes: &Planes, stokes: Stokes, names: &[&str]) -> Result<Option<Vec<f32>>> {
    let table = planes.file.table_of(stokes);
    table.filled_column(names)?.map(|column| table.read_column(column)).transpose()
}

/// The first column with one of `names` in any HDU: WMAP keeps QQ, QU and UU in a second table.
fn read(planes: &Planes, names: &[&str]) -> Result<Option<Vec<f32>>> {
    let mut hdus = planes.file.hdus().iter();
    let found = hdus.find_map(|hdu| Some((hdu, names::find(hdu.columns(), names)?)));
    found.map(|(hdu, column)| planes.file.read_from(hdu, column)).transpose()
}

fn mapped(mut values: Vec<f32>, change: impl Fn(f64) -> f64 + Sync) -> Vec<f32> {
    values.par_iter_mut().for_each(|value| *value = change(f64::from(*value)) as f32);
    values
}

fn usable(weight: f32) -> bool {
    weight > 0.0 && weight.is_finite()
}

fn is_definite(qq: f32, qu: f32, uu: f32) -> bool {
    f64::from(qu) * f64::from(qu) < f64::from(qq) * f64::from(uu)
}
