//! The corrections that one node could make to the weights it inherits, and the evidence for each.

use nalgebra::{DMatrix, DVector};

use super::gain::{Evidence, Example, FEATURES, MAX_FEATURE};
use super::moments::Local;

/// A combination of the bands in which the CMB cancels.
pub struct Direction {
    /// v: an eigenvector of the covariance C, with Σv = 0 and noise of variance 1.
    pub vector: DVector<f64>,
    /// λ = vᵀCv.
    pub power: f64,
    /// β = vᵀCw/λ: an ILC would subtract β·v from the weights w.
    pub coefficient: f64,
}

/// One node before its gains are known.
pub struct Node {
    inherited: DVector<f64>,
    /// The brightest first.
    pub directions: Vec<Direction>,
    /// The variance that the inherited weights leave.
    before: f64,
    /// The variance that an ILC would leave, corrected for the modes that it fits.
    pub after: f64,
}

/// Where a node stands among the others.
pub struct Place<'a> {
    /// The variance that an ILC leaves on the faint sky: that of the CMB and the noise.
    pub floor: f64,
    pub global: &'a Local,
    /// The nearest node of the coarser lattice.
    pub wider: Option<&'a Local>,
    pub finest: bool,
    /// Whether the whole sky's weights started from those of a finer needlet.
    pub guided: bool,
    /// All the needlet's modes over their effective number.
    pub steepness: f64,
}

/// vᵀ·M·v.
pub fn form(matrix: &DMatrix<f64>, vector: &DVector<f64>) -> f64 {
    vector.dot(&(matrix * vector))
}

impl Node {
    pub fn new(local: &Local, inherited: DVector<f64>) -> Self {
        let leftover = &local.covariance * &inherited;
        let regress = |(vector, power): (DVector<f64>, f64)| Direction {
            coefficient: vector.dot(&leftover) / power,
            vector,
            power,
        };
        let directions: Vec<_> = eigenvectors(local).into_iter().map(regress).collect();
        let before = inherited.dot(&leftover).max(f64::MIN_POSITIVE);
        let fitted: f64 = directions.iter().map(|d| d.power * d.coefficient * d.coefficient).sum();
        let freedom = (1.0 - directions.len() as f64 / local.modes).max(0.2);
        let after = (before - fitted).max(1e-12 * before) / freedom;
        Self { inherited, directions, before, after }
    }

    /// The weights after each correction has been applied with the next of the `gains`.
    pub fn corrected(self, gains: &mut impl Iterator<Item = f64>) -> DVector<f64> {
        let steps = self.directions.into_iter().zip(gains);
        steps.fold(self.inherited, |sum, (d, gain)| sum - d.vector * (gain * d.coefficient))
    }

    /// What is known about the correction in each direction.
    pub fn evidence(&self, local: &Local, place: &Place) -> Vec<Evidence> {
        let modes = local.modes.max(1.0);
        // Filled sky has almost no CMB, and would make every correction look significant.
        let variance = self.after.max(0.3 * place.floor.min(self.before));
        let noise_term = local.noise.component_mul(&self.inherited);
        let noise = noise_term.dot(&self.inherited);
        // Chance gives β an rms of √(variance/(λ·modes)).
        let per_chance = |d: &Direction| (d.power * modes / variance).sqrt();
        let significance = |d: &Direction| d.coefficient * per_chance(d);
        let squares: f64 = self.directions.iter().map(|d| significance(d).powi(2)).sum();
        let count = self.directions.len() as f64;
        let faintest = self.directions.last().map_or(1.0, |faintest| faintest.power);
        let describe = |(rank, direction): (usize, &Direction)| {
            let (&Direction { ref vector, power, coefficient }, t) =
                (direction, significance(direction));
            let over = |other: &Local| libm::log(power / form(&other.covariance, vector).max(1e-6));
            let from_noise = vector.dot(&noise_term) / power * per_chance(direction) * t.signum();
            let features: [f64; FEATURES] = [
                // The direction's power over its noise, and how surely it exceeds that.
                libm::log(power) / 3.0,
                libm::asinh((power - 1.0) * (modes / count).sqrt() / 2.0) / 3.0,
                // The correction's significance, and that of the other directions'.
                libm::log(t * t + 0.25) / 2.0,
                libm::log((squares - t * t).max(0.0) / (count - 1.0).max(1.0) + 0.25) / 2.0,
                // The noise that it would add, and the part of it that noise alone asks for.
                libm::asinh(4.0 * coefficient.abs() / noise.sqrt()) / 2.0,
                libm::asinh(from_noise),
                // The direction's power here over that in the surroundings and on the whole sky.
                place.wider.map_or(0.0, over) / 2.0,
                over(place.global) / 3.0,
                // The map's variance over its noise, and over the faint sky's after and before.
                libm::log(variance / noise) / 3.0,
                libm::asinh(2.0 * libm::log(self.after / place.floor)),
                libm::asinh(2.0 * libm::log(self.before / place.floor)),
                // The faintest direction shows whether the noise is as stated.
                libm::log(faintest) / 2.0,
                libm::log(local.unevenness.max(1.0)),
                libm::log(modes.min(3e4) / 300.0) / 2.0,
                libm::log(count / 6.0),
                libm::log(1.0 + rank as f64) - 1.0,
                f64::from(place.wider.is_none()),
                f64::from(place.finest),
                f64::from(place.guided),
                libm::log(place.steepness),
            ];
            Evidence {
                features: features.map(|value| (value as f32).clamp(-MAX_FEATURE, MAX_FEATURE)),
                power,
                significance: t,
                chance: variance / modes,
            }
        };
        self.directions.iter().enumerate().map(describe).collect()
    }

    /// The gains that would leave the least foreground and noise, given those two in `truth`.
    pub fn examples(&self, evidence: &[Evidence], truth: Local) -> Vec<Example> {
        let error = truth.covariance + DMatrix::from_diagonal(&truth.noise);
        let ones = DVector::from_element(self.inherited.len(), 1.0);
        let Some(best) = error.clone().cholesky().map(|root| root.solve(&ones)) else {
            return Vec::new();
        };
        let (least_error, leftover) = (1.0 / best.sum(), &error * &self.inherited);
        let example = |(direction, evidence): (&Direction, &Evidence)| {
            let power = form(&error, &direction.vector);
            let best = direction.vector.dot(&leftover) / power / direction.coefficient;
            evidence.example(best, power, least_error)
        };
        self.directions.iter().zip(evidence).filter_map(example).collect()
    }
}

/// The eigenvectors of the covariance among combinations that cancel the CMB, with their λ.
fn eigenvectors(local: &Local) -> Vec<(DVector<f64>, f64)> {
    let (bands, whiten) = (local.noise.len(), local.noise.map(|variance| 1.0 / variance.sqrt()));
    let cmb = whiten.normalize();
    let white = |i: usize, j: usize| whiten[i] * local.covariance[(i, j)] * whiten[j];
    let white = DMatrix::from_fn(bands, bands, white);
    let along = &white * &cmb;
    // (1 − uuᵀ)·C·(1 − uuᵀ) − uuᵀ, in which the CMB's direction u alone has a negative eigenvalue.
    let both = along.dot(&cmb) - 1.0;
    let projected = DMatrix::from_fn(bands, bands, |i, j| {
        white[(i, j)] - cmb[i] * along[j] - along[i] * cmb[j] + cmb[i] * cmb[j] * both
    });
    let Some(eigen) = projected.try_symmetric_eigen(f64::EPSILON, 1000) else { return Vec::new() };
    let mut pairs: Vec<_> = eigen.eigenvectors.column_iter().zip(&eigen.eigenvalues).collect();
    pairs.sort_by(|a, b| a.0.dot(&cmb).abs().total_cmp(&b.0.dot(&cmb).abs()));
    pairs.truncate(bands - 1);
    pairs.sort_by(|a, b| b.1.total_cmp(a.1));
    let in_bands = |(vector, &power): (nalgebra::DVectorView<f64>, &f64)| {
        ((vector - &cmb * vector.dot(&cmb)).component_mul(&whiten), power.max(1e-6))
    };
    pairs.into_iter().map(in_bands).collect()
}
