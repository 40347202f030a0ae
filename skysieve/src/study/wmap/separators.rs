//! The separators that a study compares: the networks and their linear rivals.

use engine::Kernel;
use sky::analysis::Observable;
use sky::harmonics::Beam;
use sky::{Map, Observation};

use crate::separate::{self, Fitted, LeastSquares, Request};
use crate::{Result, Silent};

/// The method whose maps and spectra are the study's results.
pub const NETWORK: &str = "network";
pub const ILC: &str = "ilc";
pub const LEAST_SQUARES: &str = "least_squares";
pub const RIVALS: [&str; 2] = [ILC, LEAST_SQUARES];
/// The paper's five foreground models, each with its network `wmap-paper-NAME`.
pub const PAPER_MODELS: [&str; 5] = ["2comp", "spin", "steep", "removal", "nn-temp"];
/// Each has the network `wmap-NAME`.
pub const FOREGROUNDS: [&str; 2] = ["synchrotron", "dust"];

/// One component by one method, which may have a separator for T and another for Q and U.
pub struct Separation {
    pub name: &'static str,
    /// The names of the networks among them.
    pub networks: Vec<String>,
    /// Each separator, with its answer to an empty sky in each of its planes.
    parts: Vec<(Box<dyn Fitted>, Vec<f32>)>,
}

impl Separation {
    /// Fits the separators of these names.
    fn fit(name: &'static str, separators: &[&str], observation: &Observation<'_>) -> Result<Self> {
        let (mut networks, mut parts) = (Vec::new(), Vec::new());
        for name in separators {
            let separator = separate::load(name, Kernel::fastest())?;
            let fitted = separator.fit(observation, &Request::default(), &Silent)?;
            let mut offsets = vec![0.0; fitted.output().band.stokes.len()];
            if let Some(model) = separator.model() {
                model.run(&vec![0.0; model.input().values()], &mut offsets)?;
                networks.push(separator.name());
            }
            parts.push((fitted, offsets));
        }
        Ok(Self { name, networks, parts })
    }

    /// All the planes that it gives. A network's answer to an empty sky is taken off.
    pub fn apply(&self, observation: &Observation<'_>) -> Result<Map> {
        let mut map = Map::new(observation.grid());
        for (part, offsets) in &self.parts {
            for ((stokes, plane), offset) in part.apply(observation, &Silent)?.planes().zip(offsets)
            {
                map = map.with(stokes, plane.iter().map(|value| value - offset).collect())?;
            }
        }
        Ok(map)
    }

    /// The beam of its map, or of its T if it has several separators.
    pub fn beam(&self) -> Option<Beam> {
        self.parts.first()?.0.output().band.beam
    }

    /// A linear method's weight for each band.
    pub fn weights(&self, of: Observable) -> Option<&[f64]> {
        self.parts.iter().find_map(|(part, _)| part.weights(of.spin()))
    }
}

/// All that a study runs.
pub struct Separators {
    pub cmb: Vec<Separation>,
    pub foregrounds: Vec<Separation>,
    /// What least squares leaves of band Q: no CMB, and no foreground of the usual spectra.
    pub residual: Box<dyn Fitted>,
}

impl Separators {
    /// Fits every method to `observation`. The results in Q and U come from the network `polarized`.
    pub fn fit(observation: &Observation<'_>, polarized: &str) -> Result<Self> {
        let observables = Observable::among(&observation.stokes());
        let network = |of| match of {
            Observable::Temperature => "wmap-t",
            Observable::Polarization => polarized,
        };
        let fit = |name, separator: &str| Separation::fit(name, &[separator], observation);
        let mut cmb = vec![
            Separation::fit(
                NETWORK,
                &observables.clone().map(network).collect::<Vec<_>>(),
                observation,
            )?,
            fit(ILC, "ilc")?,
            fit(LEAST_SQUARES, "least-squares")?,
        ];
        let mut foregrounds = Vec::new();
        if observables.clone().any(|of| of == Observable::Polarization) {
            for name in PAPER_MODELS {
                cmb.push(fit(name, &format!("wmap-paper-{name}"))?);
            }
            for name in FOREGROUNDS {
                foregrounds.push(fit(name, &format!("wmap-{name}"))?);
            }
        }
        Ok(Self { cmb, foregrounds, residual: Box::new(LeastSquares::residual(observation, "Q")?) })
    }

    /// The method for the CMB that has this name.
    pub fn get(&self, name: &str) -> &Separation {
        self.cmb.iter().find(|method| method.name == name).expect("every study has that method")
    }
}
