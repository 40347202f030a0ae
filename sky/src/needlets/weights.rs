//! The bands' weights in one needlet, refined from the whole sky down to small neighbourhoods.
//!
//! The weights w start from those of the next finer needlet, or in the finest as the inverse noise
//! variances. On each lattice, a node takes those of the
//! coarser lattice and looks at the eigenvectors v of its covariance C among the combinations that
//! cancel the CMB (Σv = 0), scaled to unit noise so that λ = vᵀCv. An ILC would subtract β·v with
//! β = vᵀCw/λ. Part of β is a chance correlation with the CMB, so only g·β·v is subtracted, with a
//! gain g from 0 to 1. Whatever the gains are, Σw stays 1.

use nalgebra::{DMatrix, DVector};

use super::gain::{Example, Gain};
use super::lattice::Lattice;
use super::moments::{Coefficients, Local, Moments};
use super::node::{Direction, Node, Place, form};
use crate::Result;

/// Noise of this share of the CMB's rms is assumed in every band beside its own. Without it, the
/// weights could cancel the CMB through small errors of calibration and beams.
const CALIBRATION: f64 = 0.005;
/// The classical method's kernels hold enough modes to lose only this share of the CMB.
const ILC_BIAS: f64 = 0.005;

/// The finest tents hold this many modes, and so many more for each band.
const TENT_MODES: f64 = 90.0;
const TENT_MODES_PER_BAND: f64 = 6.0;
/// A foreground with less power than this, in units of the noise, says little about the next needlet.
const LEAST_POWER: f64 = 1.0;

/// The weights of one needlet.
pub struct Weights {
    pub lattice: Lattice,
    /// For each node; each adds up to 1.
    pub local: Vec<DVector<f64>>,
    /// Those of the whole sky.
    pub guide: Guide,
    /// The factor that the data put on each band's stated noise variance.
    pub noise_factors: DVector<f64>,
    /// For each node, from 0 where foregrounds are bright to 1 where they are faint.
    pub faintness: Vec<f64>,
}

/// What the whole sky says of each band's noise.
struct NoiseScale {
    factors: DVector<f64>,
    floor: f64,
}

impl NoiseScale {
    /// The part of a band that the others cannot predict, 1/(C⁻¹)ᵢᵢ, bounds its noise from above. It
    /// stands in where no noise is stated, and overrules a statement that is too high.
    fn new(global: &Local, stated: &[bool]) -> Self {
        let bands = stated.len();
        let floor = (CALIBRATION.powi(2) * global.covariance.diagonal().min()).max(1e-30);
        let ridge =
            DMatrix::from_diagonal(&global.covariance.diagonal().map(|c| 1e-12 * c + 1e-30));
        let inverse = (&global.covariance + ridge).cholesky().map(|root| root.inverse());
        let freedom = (1.0 - bands as f64 / global.modes).max(0.05);
        let factor = |band: usize| {
            let unexplained = inverse.as_ref().map_or(0.0, |inverse| 1.0 / inverse[(band, band)]);
            let most = unexplained / freedom / global.noise[band];
            if stated[band] { (most * (1.2 + 6.0 / global.modes.sqrt())).min(1.0) } else { most }
        };
        Self { factors: DVector::from_fn(bands, |band, _| factor(band)), floor }
    }

    fn apply(&self, mut local: Local) -> Local {
        local.noise = local.noise.component_mul(&self.factors).add_scalar(self.floor);
        local.covariance.set_diagonal(&local.covariance.diagonal().add_scalar(self.floor));
        local
    }
}

/// How many modes a needlet has on the whole sky.
#[derive(Clone, Copy)]
pub struct Modes {
    /// All of them, which set how finely its weights can vary.
    pub all: f64,
    /// The effective number for a spectrum as steep as the sky's, which sets chance correlations.
    pub effective: f64,
}

/// What a needlet found on the whole sky, as a start for the next wider one, which has fewer modes.
#[derive(Clone)]
pub struct Guide {
    pub weights: DVector<f64>,
    /// Each direction v, with its foreground power λ − 1 and with vᵀNw for the noise N.
    directions: Vec<(DVector<f64>, f64, f64)>,
}

impl Guide {
    fn new(global: &Local, weights: DVector<f64>) -> Self {
        let noise_term = global.noise.component_mul(&weights);
        let directions = Node::new(global, weights.clone()).directions.into_iter();
        let describe = |d: Direction| {
            let left = d.vector.dot(&noise_term);
            (d.vector, d.power - 1.0, left)
        };
        Self { weights, directions: directions.map(describe).collect() }
    }

    /// The same for more bands: `places` has each one's position among the present ones, if any.
    pub fn widened(&self, places: &[Option<usize>]) -> Self {
        let widen = |vector: &DVector<f64>| {
            DVector::from_fn(places.len(), |band, _| places[band].map_or(0.0, |at| vector[at]))
        };
        let directions = self.directions.iter().map(|(v, power, left)| (widen(v), *power, *left));
        Self { weights: widen(&self.weights), directions: directions.collect() }
    }

    /// The weights for a needlet with the same foregrounds at other strengths beside the noise.
    ///
    /// The best weights leave as much foreground F along v as saves noise: vᵀFw = −vᵀNw. Where that
    /// foreground is s times as strong, they move along v by (s·vᵀNw − vᵀN′w)/vᵀC′v.
    fn start(&self, global: &Local) -> DVector<f64> {
        let noise_term = global.noise.component_mul(&self.weights);
        self.directions.iter().fold(self.weights.clone(), |weights, (v, power, left)| {
            let (total, noise) =
                (form(&global.covariance, v), v.dot(&global.noise.component_mul(v)));
            let stronger = (total - noise).max(0.0) / power.max(LEAST_POWER);
            weights + v * ((stronger * left - v.dot(&noise_term)) / total.max(noise))
        })
    }
}

impl Weights {
    /// Fits the weights to `data`, in whose bands the noise is `stated` or not.
    ///
    /// `truth` is the same sky without CMB and noise, and takes the examples that it gives.
    pub fn fit(
        (data, stated): (&Coefficients, &[bool]),
        modes: Modes,
        guide: Option<Guide>,
        gain: Gain,
        mut truth: Option<(&Coefficients, &mut Vec<Example>)>,
    ) -> Result<Self> {
        let mut lattices = lattices(gain, stated.len(), modes.all);
        let lattice = lattices.pop().unwrap_or(Lattice::new(0));
        let finest = Moments::measure(data, lattice.clone(), modes.effective);
        let faintness = finest.faintness();
        let global = finest.coarsened(Lattice::new(0), &faintness).local(0);
        let scale = NoiseScale::new(&global, stated);
        let global = scale.apply(global);
        // The whole sky comes twice. As it is, the bright plane measures the foregrounds' spectra
        // with little chance; weighted by faintness, it corrects them for the rest of the sky.
        let all_levels = |finest: Moments| {
            let even = vec![1.0; faintness.len()];
            let first =
                lattices.first().map(|whole_sky| finest.coarsened(whole_sky.clone(), &even));
            let coarser =
                lattices.iter().map(|coarse| finest.coarsened(coarse.clone(), &faintness));
            let mut levels: Vec<_> = first.into_iter().chain(coarser).collect();
            levels.push(finest);
            levels
        };
        let levels = all_levels(finest);
        let true_levels = (truth.as_ref()).map(|(truth, _)| {
            all_levels(Moments::measure(truth, lattice.clone(), modes.effective))
        });

        let inverse_noise = global.noise.map(|variance| 1.0 / variance);
        let start = guide.as_ref().map(|guide| guide.start(&global));
        let mut weights = vec![start.unwrap_or(&inverse_noise / inverse_noise.sum())];
        let floor = Node::new(&global, weights[0].clone()).after;
        let (mut whole_sky, one_node) = (weights[0].clone(), Lattice::new(0));
        for (level, moments) in levels.iter().enumerate() {
            let parent = level.checked_sub(1).map(|parent| &levels[parent]);
            let above = parent.map_or(&one_node, |parent| &parent.lattice);
            let nodes = above.interpolate(&moments.lattice.circles, |at, tents| {
                let inherited = tents.iter().map(|&(node, tent)| &weights[node] * tent).sum();
                let local = scale.apply(moments.local(at));
                let node = Node::new(&local, inherited);
                let nearest = tents.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
                let wider = parent.zip(nearest).map(|(all, (at, _))| scale.apply(all.local(at)));
                let (finest, guided) = (level + 1 == levels.len(), guide.is_some());
                let (wider, steepness) = (wider.as_ref(), modes.all / modes.effective);
                let place = Place { floor, global: &global, wider, finest, guided, steepness };
                let evidence = node.evidence(&local, &place);
                (node, evidence)
            });
            if let Some(((_, examples), truth)) = truth.as_mut().zip(true_levels.as_ref()) {
                // Each level counts about alike, however many nodes it has.
                let share = 1.0 / (nodes.len() + 6) as f32;
                let observed = nodes.iter().enumerate().filter(|(at, _)| moments.modes[*at] > 2.0);
                for (at, (node, evidence)) in observed {
                    let found = node.examples(evidence, truth[level].local(at)).into_iter();
                    examples.extend(found.map(|one| Example { weight: share * one.weight, ..one }));
                }
            }
            let evidence: Vec<_> = nodes.iter().flat_map(|(_, evidence)| evidence).collect();
            let mut gains = gain.decide(&evidence)?.into_iter();
            weights = nodes.into_iter().map(|(node, _)| node.corrected(&mut gains)).collect();
            if level <= 1 {
                whole_sky = weights.iter().sum::<DVector<f64>>() / weights.len() as f64;
            }
        }
        let guide = Guide::new(&global, whole_sky);
        Ok(Self { lattice, local: weights, guide, noise_factors: scale.factors, faintness })
    }
}

/// The lattices on which the weights are corrected, the coarsest first.
fn lattices(gain: Gain, bands: usize, modes: f64) -> Vec<Lattice> {
    let with_tents_of = |tent_modes: f64| Lattice::with_tents_of(tent_modes / modes);
    if matches!(gain, Gain::Classical) {
        return vec![with_tents_of((bands - 1) as f64 / ILC_BIAS)];
    }
    let mut lattices = vec![with_tents_of(TENT_MODES + TENT_MODES_PER_BAND * bands as f64)];
    while lattices[0].steps() > 0 {
        let steps = (lattices[0].steps() + 1) / 3;
        lattices.insert(0, Lattice::new(if steps < 3 { 0 } else { steps }));
    }
    lattices
}
