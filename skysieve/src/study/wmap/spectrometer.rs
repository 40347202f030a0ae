//! From cleaned maps to their spectra, before noise and gain are dealt with.

use rayon::prelude::*;
use sky::harmonics::{Beam, Transform};
use sky::mask::Mask;
use sky::spectra::{Bins, Estimator, Mode, Pair, Settings};
use sky::{Map, Stokes};

use super::modes::Modes;
use super::plan::Plan;
use super::separators::{Method, Methods, Separator};
use crate::Result;
use crate::spectra::dipole;
use crate::study::Values;

/// The CMB's mode and the foreground's in each of their cross-spectra.
pub const CROSSED: [&str; 4] = ["EE", "EB", "BE", "BB"];

/// The name of a method's spectrum among [`Values`].
pub fn key(method: &str, spectrum: impl std::fmt::Display) -> String {
    format!("{method} {spectrum}")
}

pub struct Spectrometer {
    pub mask: Mask,
    /// None for the paper's method, which divides each multipole by the mask's area.
    pub estimator: Option<Estimator>,
    bins: usize,
    transform: Transform,
    /// The mean of the mask's square.
    area: f64,
}

impl Spectrometer {
    pub fn new(mask: Mask, plan: &Plan) -> Result<Self> {
        let estimator = (!plan.published).then(|| estimator(&mask, plan)).transpose()?;
        let (grid, weights) = (mask.grid(), mask.values());
        let squares = weights.iter().map(|&weight| f64::from(weight * weight));
        Ok(Self {
            estimator,
            bins: plan.bins.count(),
            transform: Transform::new(plan.nside, plan.lmax),
            area: squares.sum::<f64>() / grid.pixels() as f64,
            mask,
        })
    }

    /// Takes the monopole and the dipole out of T.
    pub fn level(&self, map: &mut Map) {
        if let Some(t) = map.plane_mut(Stokes::T) {
            dipole::remove(t, &self.mask);
        }
    }

    fn modes(&self, mut map: Map) -> Modes {
        self.level(&mut map);
        for plane in Stokes::ALL {
            let pixels = map.plane_mut(plane).into_iter().flatten().zip(self.mask.values());
            pixels.for_each(|(value, weight)| *value *= weight);
        }
        Modes::of(&map, &self.transform)
    }

    /// The spectra of one map, under the keys of `name`.
    pub fn add_map(&self, name: &str, map: Map, values: &mut Values) {
        let modes = [self.modes(map)];
        for (pair, spectrum) in self.spectra(&modes, &modes) {
            values.insert(key(name, pair), spectrum);
        }
    }

    /// Every method's spectra, and the network's cross-spectra with the foregrounds. `separate`
    /// gives a separator's map of one of the `splits`.
    pub fn measure(
        &self,
        methods: &Methods,
        splits: usize,
        separate: &(dyn Fn(&Separator, usize) -> Result<Map> + Sync),
    ) -> Result<Values> {
        let modes_of = |method: &Method| -> Result<Vec<Modes>> {
            let modes = |split| Ok(self.modes(method.map(|each| separate(each, split))?));
            (0..splits).map(modes).collect()
        };
        let all = methods.cmb.par_iter().chain(&methods.foregrounds).map(modes_of);
        let mut cmb = all.collect::<Result<Vec<_>>>()?;
        let (foregrounds, network) = (cmb.split_off(methods.cmb.len()), cmb[0].clone());
        let mut values = Values::default();
        for (method, mut modes) in methods.cmb.iter().zip(cmb) {
            // The paper's models give only Q and U, and take T from the network.
            for (modes, network) in modes.iter_mut().zip(&network) {
                modes.0[0] = modes.0[0].take().or_else(|| network.0[0].clone());
            }
            for (pair, spectrum) in self.spectra(&modes, &modes) {
                values.insert(key(method.name, pair), spectrum);
            }
        }
        for (foreground, modes) in methods.foregrounds.iter().zip(foregrounds) {
            let reversed = self.spectra(&modes, &network).filter(|(pair, _)| *pair == Pair::EB);
            let forward = self.spectra(&network, &modes).map(|(pair, dl)| (pair.to_string(), dl));
            for (name, spectrum) in forward.chain(reversed.map(|(_, dl)| ("BE".into(), dl))) {
                if CROSSED.contains(&name.as_str()) {
                    values.insert(key(foreground.name, name), spectrum);
                }
            }
        }
        Ok(values)
    }

    /// Bandpowers, or the paper's C_ℓ. Of two halves, only each with the other is taken.
    fn spectra(&self, a: &[Modes], b: &[Modes]) -> impl Iterator<Item = (Pair, Vec<f64>)> + use<> {
        let masked = |modes: [Mode; 2]| {
            let crossed = a.iter().zip(b.iter().rev()).map(|(a, b)| a.cross(b, modes));
            let crossed = crossed.collect::<Option<Vec<_>>>()?;
            let mean = |ell| crossed.iter().map(|cl| cl[ell]).sum::<f64>() / a.len() as f64;
            Some((0..crossed[0].len()).map(mean).collect::<Vec<f64>>())
        };
        let spectra: Vec<_> = match &self.estimator {
            Some(estimator) => {
                let bandpowers = estimator.decouple(masked).spectra.into_iter();
                bandpowers.map(|(pair, dl)| (pair, dl[..self.bins].to_vec())).collect()
            }
            None => {
                let divided = |cl: Vec<f64>| cl.iter().map(|cl| cl / self.area).collect();
                let spectrum = |pair: Pair| Some((pair, divided(masked(pair.modes())?)));
                Pair::ALL.into_iter().filter_map(spectrum).collect()
            }
        };
        spectra.into_iter()
    }
}

/// One more bin than is reported takes up the power just past the others.
fn estimator(mask: &Mask, plan: &Plan) -> Result<Estimator> {
    let edges = plan.bins.edges().iter().copied().chain([(plan.lmax + 1) as f64]);
    let settings = Settings {
        bins: Bins::from_edges(edges.collect())?,
        iterations: 0,
        ..Settings::new(1, plan.lmax)?.with_beam(Beam::gaussian(plan.beam_arcmin)?)
    };
    Ok(Estimator::new(mask.clone(), &settings)?)
}
