//! Turns a gradient into a change of the parameters.
//!
//! Burn's optimizers cannot start AdaGrad's accumulator as Keras does, nor clip the norm of the
//! whole gradient, and the published CENN needs both.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use super::{Optimizer, Settings};
use crate::network::parameters::Slot;

const BETAS: [f32; 2] = [0.9, 0.999];

/// What an optimizer remembers about each parameter.
#[derive(Serialize, Deserialize)]
pub enum OptimizerState {
    AdamW { mean: Vec<f32>, square: Vec<f32> },
    AdaGrad { square: Vec<f32> },
}

impl OptimizerState {
    pub fn new(optimizer: Optimizer, count: usize) -> Self {
        match optimizer {
            Optimizer::AdamW | Optimizer::Muon => {
                Self::AdamW { mean: vec![0.0; count], square: vec![0.0; count] }
            }
            Optimizer::AdaGrad => Self::AdaGrad { square: vec![0.1; count] },
        }
    }

    /// Takes step number `step`. Only weights are regularised, and a parameter whose
    /// gradient has always been zero does not move otherwise.
    pub fn update(
        &mut self,
        settings: &Settings,
        step: u64,
        layers: &[Slot],
        gradient: &mut [f32],
        parameters: &mut [f32],
    ) {
        let rate = settings.rate(step);
        let pull = (2.0 * settings.l2) as f32;
        let shrink = (1.0 - rate * settings.weight_decay) as f32;
        for Slot { weights: range, .. } in layers {
            let pairs = gradient[range.clone()].iter_mut().zip(&mut parameters[range.clone()]);
            for (slope, weight) in pairs {
                *slope += pull * *weight;
                *weight *= shrink;
            }
        }
        if let Some(clip) = settings.clip {
            let norm = gradient.iter().map(|&slope| f64::from(slope * slope)).sum::<f64>().sqrt();
            let shorten = (clip / norm).min(1.0) as f32;
            gradient.iter_mut().for_each(|slope| *slope *= shorten);
        }
        // From here on `gradient` becomes the direction of the step.
        match self {
            Self::AdamW { mean, square } => {
                let unbias = |beta: f32| 1.0 / (1.0 - libm::pow(beta.into(), (step + 1) as f64));
                let [first, second] = BETAS.map(|beta| unbias(beta) as f32);
                for (slope, (mean, square)) in gradient.iter_mut().zip(mean.iter_mut().zip(square))
                {
                    *mean += (1.0 - BETAS[0]) * (*slope - *mean);
                    *square += (1.0 - BETAS[1]) * (*slope * *slope - *square);
                    *slope = *mean * first / ((*square * second).sqrt() + 1e-8);
                }
                if settings.optimizer == Optimizer::Muon {
                    for layer in layers {
                        let range = layer.weights.clone();
                        orthogonalize(&mean[range.clone()], layer.columns, &mut gradient[range]);
                    }
                }
            }
            Self::AdaGrad { square } => {
                for (slope, square) in gradient.iter_mut().zip(square) {
                    *square += *slope * *slope;
                    *slope /= (*square + 1e-7).sqrt();
                }
            }
        }
        for (parameter, direction) in parameters.iter_mut().zip(gradient) {
            *parameter -= rate as f32 * *direction;
        }
    }
}

/// Muon's direction for one layer, with the rms that AdamW's typically has. Leaves `direction` as
/// it is for a thin layer.
fn orthogonalize(momentum: &[f32], columns: usize, direction: &mut [f32]) {
    let rows = momentum.len() / columns.max(1);
    if rows.min(columns) < 8 {
        return;
    }
    let momentum = ArrayView2::from_shape((rows, columns), momentum).expect("whole rows");
    let scaled = &momentum / (momentum.pow2().sum().sqrt() + 1e-20);
    // Five Newton-Schulz steps X ← X·p(XᵀX), carried out on the small square matrix alone.
    let (mut gram, identity) = (scaled.t().dot(&scaled), Array2::<f32>::eye(columns));
    let mut product = identity.clone();
    for _ in 0..5 {
        let factor = &identity * 3.4445 - &gram * 4.775 + gram.dot(&gram) * 2.0315;
        gram = factor.dot(&gram).dot(&factor);
        product = product.dot(&factor);
    }
    let size = 0.2 * (rows.max(columns) as f32).sqrt();
    direction
        .iter_mut()
        .zip(&scaled.dot(&product))
        .for_each(|(place, value)| *place = size * value);
}
