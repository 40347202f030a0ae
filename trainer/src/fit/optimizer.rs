//! Turns a gradient into a change of the parameters.
//!
//! Burn's optimizers cannot start AdaGrad's accumulator as Keras does, nor clip the norm of the
//! whole gradient, and the published CENN needs both.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Optimizer, Settings};

const BETAS: [f32; 2] = [0.9, 0.999];

/// What an optimizer remembers about each parameter.
#[derive(Serialize, Deserialize)]
pub enum Memory {
    AdamW { mean: Vec<f32>, square: Vec<f32> },
    AdaGrad { square: Vec<f32> },
}

impl Memory {
    pub fn new(optimizer: Optimizer, count: usize) -> Self {
        match optimizer {
            Optimizer::AdamW => Self::AdamW { mean: vec![0.0; count], square: vec![0.0; count] },
            Optimizer::AdaGrad => Self::AdaGrad { square: vec![0.1; count] },
        }
    }

    /// Takes step number `step`. Only the parameters in `weights` are regularised, and one whose
    /// gradient has always been zero does not move otherwise.
    pub fn update(
        &mut self,
        settings: &Settings,
        step: u64,
        weights: &[Range<usize>],
        gradient: &mut [f32],
        parameters: &mut [f32],
    ) {
        let rate = settings.rate(step);
        let pull = (2.0 * settings.l2) as f32;
        let shrink = (1.0 - rate * settings.weight_decay) as f32;
        for range in weights {
            let pairs = gradient[range.clone()].iter_mut().zip(&mut parameters[range.clone()]);
            for (slope, weight) in pairs {
                *slope += pull * *weight;
                *weight *= shrink;
            }
        }
        let shorten = settings.clip.map_or(1.0, |clip| {
            let norm = gradient.iter().map(|&slope| f64::from(slope * slope)).sum::<f64>().sqrt();
            (clip / norm).min(1.0) as f32
        });
        let pairs = parameters.iter_mut().zip(gradient.iter().map(|slope| slope * shorten));
        match self {
            Self::AdamW { mean, square } => {
                let [first, second] =
                    BETAS.map(|beta| 1.0 - libm::pow(beta.into(), (step + 1) as f64));
                let (rate, unbias) = ((rate / first) as f32, (1.0 / second) as f32);
                for ((parameter, slope), (mean, square)) in pairs.zip(mean.iter_mut().zip(square)) {
                    *mean += (1.0 - BETAS[0]) * (slope - *mean);
                    *square += (1.0 - BETAS[1]) * (slope * slope - *square);
                    *parameter -= rate * *mean / ((*square * unbias).sqrt() + 1e-8);
                }
            }
            Self::AdaGrad { square } => {
                for ((parameter, slope), square) in pairs.zip(square) {
                    *square += slope * slope;
                    *parameter -= rate as f32 * slope / (*square + 1e-7).sqrt();
                }
            }
        }
    }
}
