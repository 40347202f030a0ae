//! The ways from five bands to one component: the networks and their linear rivals.

use nalgebra::{DMatrix, DVector};
use sky::harmonics::Spin;
use sky::simulate::Law;
use sky::{Instrument, Map};

use super::Planes;
use super::beams::DEGREE;
use super::modes::{product, stokes_of, sum};
use crate::clean::{self, Input};
use crate::{Error, Model, Result, Silent};

/// The method whose maps and spectra are the study's results.
pub const NETWORK: &str = "network";
pub const RIVALS: [&str; 2] = ["ilc", "least_squares"];
/// The paper's five foreground models, each with its network `wmap-paper-NAME`.
pub const PAPER_MODELS: [&str; 5] = ["2comp", "spin", "steep", "removal", "nn-temp"];
pub const FOREGROUNDS: [&str; 2] = ["synchrotron", "dust"];

/// Takes one spin's planes of each band, and gives those of one component.
pub struct Separator {
    pub spin: Spin,
    rule: Rule,
}

enum Rule {
    Network { model: Box<Model>, bands: Vec<String>, offsets: Vec<f32> },
    Linear(Vec<f64>),
}

/// A separator for T, one for Q and U, or both.
pub struct Method {
    pub name: &'static str,
    pub separators: Vec<Separator>,
}

impl Separator {
    /// A built-in network. Unless `raw`, its answer to an empty sky is taken off.
    fn network(name: &str, spin: Spin, instrument: &Instrument, raw: bool) -> Result<Self> {
        let model = Model::load(name)?;
        let mut offsets = vec![0.0; stokes_of(spin).len()];
        if !raw {
            model.run(&vec![0.0; model.input().values()], &mut offsets)?;
        }
        let bands = instrument.bands.iter().map(|band| band.name.clone()).collect();
        Ok(Self { spin, rule: Rule::Network { model: Box::new(model), bands, offsets } })
    }

    fn linear(spin: Spin, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { spin, rule: Rule::Linear(weights.into_iter().collect()) }
    }

    pub fn model(&self) -> Option<&Model> {
        match &self.rule {
            Rule::Network { model, .. } => Some(model),
            Rule::Linear(_) => None,
        }
    }

    pub fn weights(&self) -> Option<&[f64]> {
        match &self.rule {
            Rule::Network { .. } => None,
            Rule::Linear(weights) => Some(weights),
        }
    }

    pub fn apply(&self, maps: &[Map]) -> Result<Map> {
        let (model, bands, offsets) = match &self.rule {
            Rule::Linear(weights) => {
                return sum(stokes_of(self.spin), weights.iter().copied().zip(maps));
            }
            Rule::Network { model, bands, offsets } => (model, bands, offsets),
        };
        // The maps are mixed as they are: their beams are the study's concern.
        let input = |(band, map): (&String, _)| Input::map(band, map).with_beam(DEGREE);
        let inputs: Vec<_> = bands.iter().zip(maps).map(input).collect();
        let options = clean::Options { trust: true, ..clean::Options::default() };
        let mut map = clean::clean(model, &inputs, &options, &Silent)?.map;
        for (&stokes, offset) in stokes_of(self.spin).iter().zip(offsets) {
            map.plane_mut(stokes).into_iter().flatten().for_each(|value| *value -= offset);
        }
        Ok(map)
    }
}

impl Method {
    /// All the planes that it gives, from `separate` of each separator.
    pub fn map(&self, separate: impl Fn(&Separator) -> Result<Map>) -> Result<Map> {
        let mut map = separate(&self.separators[0])?;
        for separator in &self.separators[1..] {
            let mut more = separate(separator)?;
            for &stokes in stokes_of(separator.spin) {
                map = map.with(stokes, more.take(stokes).unwrap_or_default())?;
            }
        }
        Ok(map)
    }
}

/// All that a study runs.
pub struct Methods {
    /// The network first, then its rivals, then the paper's models.
    pub cmb: Vec<Method>,
    pub foregrounds: Vec<Method>,
    /// What least squares leaves of band Q: no CMB, and no foreground of the usual spectra.
    pub null: Method,
}

impl Methods {
    /// The linear weights are fitted to `data` and to `noise` under the `mask`.
    pub fn new(
        instrument: &Instrument,
        planes: Planes,
        published: bool,
        [data, noise]: [&[Map]; 2],
        mask: &[f32],
    ) -> Result<Self> {
        let method = |name, separator: &dyn Fn(Spin) -> Result<Separator>| {
            let separators = planes.spins().iter().map(|&spin| separator(spin));
            Ok::<_, Error>(Method { name, separators: separators.collect::<Result<_>>()? })
        };
        let network = |name: &str, spin| Separator::network(name, spin, instrument, published);
        let main = |spin| match (spin, published) {
            (Spin::Zero, _) => network("wmap-t", spin),
            (_, false) => network("wmap-p", spin),
            (_, true) => network("wmap-paper-nn-temp", spin),
        };
        let fit = |spin| LeastSquares::new(instrument, noise, spin, mask);
        let mut cmb = vec![
            method(NETWORK, &main)?,
            method(RIVALS[0], &|spin| ilc(data, spin, mask))?,
            method(RIVALS[1], &|spin| Ok(fit(spin)?.cmb()))?,
        ];
        let mut foregrounds = Vec::new();
        if planes != Planes::T {
            let polarized = |prefix: &str, name| {
                let separators = vec![network(&format!("{prefix}{name}"), Spin::Two)?];
                Ok::<_, Error>(Method { name, separators })
            };
            for name in PAPER_MODELS {
                cmb.push(polarized("wmap-paper-", name)?);
            }
            for name in FOREGROUNDS {
                foregrounds.push(polarized("wmap-", name)?);
            }
        }
        Ok(Self { cmb, foregrounds, null: method("null", &|spin| Ok(fit(spin)?.residual(2)))? })
    }
}

/// The combination of bands with the least variance that keeps the CMB.
fn ilc(maps: &[Map], spin: Spin, mask: &[f32]) -> Result<Separator> {
    let (grid, count) = (maps[0].grid(), maps.len());
    let mut means = vec![0.0; count];
    if spin == Spin::Zero {
        let ones = Map::new(grid).with(sky::Stokes::T, vec![1.0; grid.pixels()])?;
        means = maps.iter().map(|map| product(map, &ones, spin, mask)).collect::<Result<_>>()?;
    }
    let mut covariance = DMatrix::zeros(count, count);
    for (a, b) in (0..count).flat_map(|a| (0..=a).map(move |b| (a, b))) {
        covariance[(a, b)] = product(&maps[a], &maps[b], spin, mask)? - means[a] * means[b];
    }
    // Maps without noise would leave it singular.
    covariance += DMatrix::identity(count, count) * (1e-10 * covariance.trace());
    let solved = covariance.cholesky().map(|root| root.solve(&DVector::repeat(count, 1.0)));
    let weights = solved.ok_or_else(|| blank_planes(spin))?;
    Ok(Separator::linear(spin, weights.iter().map(|weight| weight / weights.sum())))
}

fn blank_planes(spin: Spin) -> Error {
    let (blank, other) = if spin == Spin::Zero { ("T", "qu") } else { ("Q and U", "t") };
    Error::invalid(format!("the maps hold nothing in {blank}; pass --stokes {other}"))
}

/// The fit of the CMB, synchrotron, dust and, in T, free-free emission, with fixed spectra.
struct LeastSquares {
    spin: Spin,
    /// Each component's brightness in each band.
    mixing: DMatrix<f64>,
    /// From the bands to the components.
    unmixing: DMatrix<f64>,
}

impl LeastSquares {
    fn new(instrument: &Instrument, noise: &[Map], spin: Spin, mask: &[f32]) -> Result<Self> {
        let dust = Law::Dust { index: 1.6, kelvin: 19.6 };
        let laws = [Law::Cmb, Law::power(-3.0), dust, Law::FREE_FREE];
        let laws = &laws[..if spin == Spin::Zero { 4 } else { 3 }];
        let bands = &instrument.bands;
        let mixing = DMatrix::from_fn(bands.len(), laws.len(), |band, law| {
            laws[law].scale(&bands[band], 40.0) / Law::Cmb.scale(&bands[band], 40.0)
        });
        let weights = noise.iter().map(|map| Ok(product(map, map, spin, mask)?.recip()));
        let weights = DVector::from_vec(weights.collect::<Result<_>>()?);
        let weighted = mixing.transpose() * DMatrix::from_diagonal(&weights);
        let inverse = (&weighted * &mixing).try_inverse().ok_or_else(|| blank_planes(spin))?;
        Ok(Self { spin, mixing, unmixing: inverse * weighted })
    }

    fn cmb(&self) -> Separator {
        Separator::linear(self.spin, self.unmixing.row(0).iter().copied())
    }

    fn residual(&self, band: usize) -> Separator {
        let fitted = self.mixing.row(band) * &self.unmixing;
        let left = |(at, fitted): (usize, &f64)| f64::from(at == band) - fitted;
        Separator::linear(self.spin, fitted.iter().enumerate().map(left))
    }
}
