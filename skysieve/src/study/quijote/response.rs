//! The network's transfer function, measured around one region's own spectra.
//!
//! Its bandpowers n answer the sky's, c, as n = m + G·(c − c₀) + G·H·z. Here c₀ is the simulated
//! spectrum and m the network's mean there, G its gain in each bin, z the part of c − c₀ that
//! changes amplitudes and slopes, and H how the gain follows those: a brighter sky is filtered
//! less. Inverting this is a Newton step from a linear estimate, so no training prior is left.

use nalgebra::{DMatrix, DVector};

use super::field::{Field, Method};
use super::simulation::{NUDGES, Simulation, direction, nudged};
use crate::{Error, Result};

/// A gain that rises with the sky narrows the scatter once it is undone. An H that widens the
/// variance by more than this is mostly chance, and is cut down.
const MOST_GROWTH: f64 = 1.25;

pub struct Response {
    /// G: how the network's bandpower follows the Wiener filter's, which has a gain of 1.
    pub gain: DVector<f64>,
    simulated: DVector<f64>,
    /// m.
    pub mean: DVector<f64>,
    /// From (n − m)/G to c − c₀.
    inverse: DMatrix<f64>,
}

impl Response {
    pub fn measure(field: &Field, simulations: &[Simulation]) -> Result<Self> {
        let [(network_mean, network), (linear_mean, linear)] = [Method::Network, Method::Wiener]
            .map(|method| {
                let columns: Vec<_> =
                    simulations.iter().map(|each| each.powers[method as usize].clone()).collect();
                let mut powers = DMatrix::from_columns(&columns);
                let mean = powers.column_mean();
                powers.column_iter_mut().for_each(|mut column| column -= &mean);
                (mean, powers)
            });
        let products = |a: &DMatrix<f64>, b: &DMatrix<f64>| a.component_mul(b).column_sum();
        let gain = products(&network, &linear).component_div(&products(&linear, &linear));
        // The linear method's mean is known, so the chance that both share can be taken out.
        let chance = linear_mean - field.expected(Method::Wiener, field.spectra);
        let mean = network_mean - gain.component_mul(&chance);

        let simulated = field.expected(Method::Network, field.spectra);
        let bins = simulated.len();
        let weights = gain.component_mul(&gain).component_div(&products(&network, &network));
        let square = |change: &DVector<f64>| change.component_mul(change).dot(&weights);
        let varied = &simulations[..simulations.len().min(field.tools().varied)];
        let count = varied.len() as f64;
        let (mut steps, mut extra) = (DMatrix::zeros(bins, NUDGES), DMatrix::zeros(bins, NUDGES));
        for nudge in 0..NUDGES {
            let step = |number| {
                let spectra = nudged(field.spectra, nudge, number);
                (field.expected(Method::Network, spectra) - &simulated) * direction(number)
            };
            let beyond = |(number, simulation): (usize, &Simulation)| {
                let network = simulation.change(nudge, Method::Network).component_div(&gain);
                (network - simulation.change(nudge, Method::Wiener)) * direction(number)
            };
            let step = (0..varied.len()).map(step).sum::<DVector<f64>>() / count;
            let each: Vec<_> = varied.iter().enumerate().map(beyond).collect();
            let beyond = each.iter().sum::<DVector<f64>>() / count;
            // A very faint sky leaves H so uncertain that it could undo the step. It then fades.
            let scatter: f64 = each.iter().map(|one| square(&(one - &beyond))).sum();
            let doubt = scatter / (count * (count - 1.0) * square(&step));
            extra.set_column(nudge, &(beyond / (1.0 + doubt)));
            steps.set_column(nudge, &step);
        }
        let weighted = steps.transpose() * DMatrix::from_diagonal(&weights);
        let scaled = DMatrix::from_diagonal(&gain.map(f64::recip)) * &network;
        let inverse = [1.0, 0.5, 0.25, 0.0].into_iter().find_map(|share| {
            let to_z = (&weighted * (&steps + share * &extra)).lu().solve(&weighted)?;
            let inverse = DMatrix::identity(bins, bins) - share * &extra * to_z;
            let undone = &inverse * &scaled;
            let growth = products(&undone, &undone).dot(&weights) / bins as f64;
            (growth < MOST_GROWTH).then_some(inverse)
        });
        let problem = "the network's output does not follow the sky; check the maps' weights";
        let inverse = inverse.ok_or_else(|| Error::invalid(problem))?;
        Ok(Self { gain, simulated, mean, inverse })
    }

    /// The sky's bandpowers, from the network's.
    pub fn undo(&self, network: &DVector<f64>) -> DVector<f64> {
        &self.simulated + &self.inverse * (network - &self.mean).component_div(&self.gain)
    }
}
