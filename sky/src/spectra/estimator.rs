//! Full-sky bandpowers of masked maps.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::coupling::{Binning, Columns, Coupling, Window};
use super::deprojection::losses;
use super::purify::Purifier;
use super::{Bins, Mode, Pair, dl_per_cl};
use crate::harmonics::{Alm, Beam, Spin, Transform, check_lmax, pixel_window};
use crate::mask::{Dipole, Mask, Masks};
use crate::{Error, ErrorKind, Map, Nside, Result, Stokes};

/// The coupling takes time as the cube of the number of bins.
const MAX_BINS: usize = 4096;

/// What bandpowers measure, and take to be flat within a bin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// D_ℓ = ℓ(ℓ+1)C_ℓ/2π.
    Dl,
    /// C_ℓ.
    Cl,
}

impl Form {
    pub(super) fn per_cl(self, ell: usize) -> f64 {
        if self == Self::Dl { dl_per_cl(ell as f64) } else { 1.0 }
    }
}

/// How E is kept out of B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EbSplit {
    /// Q and U are masked. What leaks is undone in the mean, but its scatter stays in B.
    Masked,
    /// The same with B purified, for which the mask must be smooth (Smith 2006).
    Purified,
    /// E and B are told apart on the whole sky, and then masked as T is. Nothing leaks and no
    /// large scale is lost, but the maps must have no gaps.
    WholeSky,
}

/// The choices of an [`Estimator`].
#[derive(Clone, Debug)]
pub struct Settings {
    /// The bins, between ℓ = 2 and `lmax`. Power outside them is taken to be zero, so the last bin
    /// is biased by what lies above it.
    pub bins: Bins,
    /// The last multipole analyzed.
    pub lmax: usize,
    /// The last multipole of the mask. By default 2·`lmax`, but at most 3·nside − 1; when
    /// purifying, at most the larger of 2·nside − 1 and `lmax`.
    pub mask_lmax: Option<usize>,
    /// D_ℓ by default.
    pub form: Form,
    /// The beams of the first and the second map, which are divided out. None by default.
    pub beams: [Beam; 2],
    /// Whether the pixel window is divided out. It is by default.
    pub pixel_window: bool,
    /// Whether B modes are purified, which needs a tapered mask. They are not by default.
    pub purify_b: bool,
    /// Iterations of each analysis. 3 by default, as in NaMaster; 0 is about five times as fast.
    pub iterations: usize,
}

impl Settings {
    /// The defaults, with bins of `width` multipoles from ℓ = 2.
    pub fn new(width: usize, lmax: usize) -> Result<Self> {
        check_lmax(Nside::new(Nside::MAX)?, lmax)?;
        Ok(Self {
            bins: Bins::linear(width, lmax)?,
            lmax,
            mask_lmax: None,
            form: Form::Dl,
            beams: Default::default(),
            pixel_window: true,
            purify_b: false,
            iterations: 3,
        })
    }

    /// Sets the beam of both maps.
    #[must_use]
    pub fn with_beam(self, beam: Beam) -> Self {
        Self { beams: [beam.clone(), beam], ..self }
    }

    fn split(&self) -> EbSplit {
        if self.purify_b { EbSplit::Purified } else { EbSplit::Masked }
    }

    fn mask_lmax(&self, nside: Nside) -> usize {
        // A mask smooth enough to purify with has died out by 2·nside.
        let limit = if self.purify_b { 2 } else { 3 } * nside.get() - 1;
        self.mask_lmax.unwrap_or((2 * self.lmax).min(limit).max(self.lmax))
    }

    fn check_bins(&self) -> Result<()> {
        let (lmax, count) = (self.lmax, self.bins.count());
        let outside = |ells: &std::ops::Range<usize>| ells.start < 2 || ells.end > lmax + 1;
        if let Some(bin) = self.bins.multipoles().position(|ells| ells.is_empty() || outside(&ells))
        {
            let [low, high] = [bin, bin + 1].map(|edge| self.bins.edges()[edge]);
            return Err(Error::invalid(format!(
                "the bin from ℓ = {low} to {high} has no modes, or leaves the range 2 to {lmax}; \
                 move its edges"
            )));
        }
        if count > MAX_BINS {
            return Err(Error::invalid(format!(
                "{count} bins are over {MAX_BINS}; use wider bins"
            )));
        }
        Ok(())
    }

    /// What the sky's C_ℓ is multiplied by, in a spectrum of two fields of these spins.
    fn transfer(&self, nside: Nside, spins: [Spin; 2]) -> Result<Vec<f64>> {
        let mut product = vec![1.0; self.lmax + 1];
        for (beam, spin) in self.beams.iter().zip(spins) {
            let values = beam.transfer(self.lmax, spin)?;
            let ells = self.bins.multipoles();
            let mut dark =
                ells.filter(|ells| values[ells.clone()].iter().all(|b| b.abs() < 1e-100));
            if let Some(ells) = dark.next() {
                return Err(Error::invalid(format!(
                    "the beam, {beam}, leaves no modes from ℓ = {} up; lower ℓmax",
                    ells.start
                )));
            }
            let window = self.pixel_window.then(|| pixel_window(nside, self.lmax, spin));
            for factors in window.iter().chain([&values]) {
                product.iter_mut().zip(factors).for_each(|(product, factor)| *product *= factor);
            }
        }
        Ok(product)
    }

    /// The beams of a pair's two modes, over those that [`Settings::transfer`] has, in which B goes
    /// by the beam of E. None if they are the same.
    fn b_over_e(&self, pair: Pair) -> Option<Vec<f64>> {
        let sides = self.beams.iter().zip(pair.modes()).filter(|(_, mode)| *mode == Mode::B);
        let sides: Vec<_> = sides.map(|(beam, _)| (beam.of(Mode::B), beam.of(Mode::E))).collect();
        let ratio = |ell: usize| {
            let each = sides.iter().map(|(b, e)| [b, e].map(|beam| beam.at(ell as f64, Spin::Two)));
            each.map(|[b, e]| if e == 0.0 { 0.0 } else { b / e }).product()
        };
        sides.iter().any(|(b, e)| b != e).then(|| (0..=self.lmax).map(ratio).collect())
    }
}

/// Bandpowers in µK².
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bandpowers {
    /// The mean multipole of each bin.
    pub ell: Vec<f64>,
    /// The spectra that the maps allow.
    pub spectra: BTreeMap<Pair, Vec<f64>>,
}

impl Bandpowers {
    /// One spectrum, if the maps allow it.
    pub fn get(&self, pair: Pair) -> Option<&[f64]> {
        self.spectra.get(&pair).map(Vec::as_slice)
    }
}

/// The modes of one masked map, ready to be paired with any other from the same [`Estimator`].
#[derive(Clone, Debug)]
pub struct Field {
    modes: [Option<Alm>; 3],
    dipole: Option<Dipole>,
}

impl Field {
    /// What an estimator from [`Estimator::without_dipole`] removed from T.
    pub fn dipole(&self) -> Option<Dipole> {
        self.dipole
    }

    /// The masked harmonics of one mode, if the map had it.
    pub(crate) fn mode(&self, mode: Mode) -> Option<&Alm> {
        self.modes[mode as usize].as_ref()
    }

    /// The masked C_ℓ of one mode of this field and one of `other`, if both have theirs.
    pub fn pseudo_spectrum(&self, other: &Self, [own, others]: [Mode; 2]) -> Option<Vec<f64>> {
        let (a, b) =
            self.modes[own as usize].as_ref().zip(other.modes[others as usize].as_ref())?;
        Some(a.cross_spectrum(b))
    }
}

/// A pseudo-C_ℓ estimator for one mask, or one for T and one for polarization. The costly work on
/// them is done once, for any number of maps.
pub struct Estimator {
    masks: Masks,
    transform: Transform,
    binning: Binning,
    coupling: Coupling,
    purifier: Option<Purifier>,
    iterations: usize,
    removes_dipole: bool,
}

impl Estimator {
    /// Prepares for maps of the masks' nside and frame.
    pub fn new(masks: impl Into<Masks>, settings: &Settings) -> Result<Self> {
        Self::build(masks.into(), settings, settings.split(), false)
    }

    /// The same, but T's monopole and dipole are fitted under the mask and removed. The coupling
    /// allows for the part of the sky that goes with them.
    pub fn without_dipole(masks: impl Into<Masks>, settings: &Settings) -> Result<Self> {
        Self::build(masks.into(), settings, settings.split(), true)
    }

    /// With [`EbSplit::WholeSky`] the caller makes the masked harmonics, since `field` cannot.
    pub(crate) fn build(
        Masks { temperature, polarization }: Masks,
        settings: &Settings,
        split: EbSplit,
        removes_dipole: bool,
    ) -> Result<Self> {
        let masks =
            Masks { polarization: polarization.fitted_to(temperature.grid())?, temperature };
        let (nside, lmax) = (masks.temperature.grid().nside(), settings.lmax);
        check_lmax(nside, lmax.max(settings.mask_lmax.unwrap_or(0)))?;
        settings.check_bins()?;
        let is_sharp = |mask: &Mask| mask.is_binary() && mask.values().contains(&0.0);
        if settings.purify_b && is_sharp(&masks.polarization) {
            return Err(Error::invalid(
                "B cannot be purified under a sharp mask; apodize it first",
            ));
        }
        let iterations = settings.iterations;
        let mask_transform = Transform::new(nside, settings.mask_lmax(nside));
        let analyze = |mask: &Mask| mask_transform.analyze(mask.values(), iterations);
        let (of_p, own_t) = (
            analyze(&masks.polarization),
            (!masks.are_same()).then(|| analyze(&masks.temperature)),
        );
        let of_t = own_t.as_ref().unwrap_or(&of_p);
        let window = |first: &Alm, second: &Alm, spins| -> Result<Window> {
            let transfer = settings.transfer(nside, spins)?;
            Ok(Window { mask_spectrum: first.cross_spectrum(second), transfer })
        };
        let spin = if split == EbSplit::WholeSky { Spin::Zero } else { Spin::Two };
        let scalar = window(of_t, of_t, [Spin::Zero, Spin::Zero])?;
        let mixed = window(of_t, &of_p, [Spin::Zero, spin])?;
        let tensor = window(&of_p, &of_p, [spin, spin])?;
        let binning = Binning { bins: settings.bins.clone(), form: settings.form };
        let losses = || losses((&masks, &scalar.mask_spectrum), (&binning, lmax), split);
        // The whole sky loses only ℓ = 0 and 1.
        let is_cut = masks.temperature.values().iter().any(|&weight| weight != 1.0);
        let losses = (removes_dipole && is_cut).then(losses).transpose()?;
        let coupling = Coupling::new([&scalar, &mixed, &tensor], &binning, split, losses)?
            .with_filters(&binning, |pair| settings.b_over_e(pair));
        let purifier = settings.purify_b.then(|| Purifier::new(&mask_transform, of_p));
        let transform = Transform::new(nside, lmax);
        Ok(Self { masks, transform, binning, coupling, purifier, iterations, removes_dipole })
    }

    /// The mask of T.
    pub fn mask(&self) -> &Mask {
        &self.masks.temperature
    }

    /// The bins.
    pub fn bins(&self) -> &Bins {
        &self.binning.bins
    }

    /// Masks and transforms a map of any ordering. The mask must cut its missing pixels, which
    /// [`Mask::without_missing`] sees to.
    pub fn field(&self, map: &Map) -> Result<Field> {
        let map = map.in_ring_order()?;
        self.check(&map)?;
        let (mut modes, mut dipole) = ([None, None, None], None);
        if let Some(t) = map.plane(Stokes::T) {
            let mut t = Cow::Borrowed(t);
            dipole = self.removes_dipole.then(|| self.mask().remove_dipole(t.to_mut()));
            modes[0] = Some(self.transform.analyze_from(&self.mask().times(&t), self.iterations));
        }
        if let Some([q, u]) = map.polarization()? {
            let [e, mut b] = self.transform.analyze_spin_from(
                Spin::Two,
                [&self.masks.polarization.times(q), &self.masks.polarization.times(u)],
                self.iterations,
            );
            if let Some(purifier) = &self.purifier {
                purifier.correct(&self.transform, [q, u], self.iterations, &mut b);
            }
            (modes[1], modes[2]) = (Some(e), Some(b));
        }
        Ok(Field { modes, dipole })
    }

    /// The spectra of two fields, which may be the same. TE is T of `first` with E of `second`, and
    /// likewise for TB and EB.
    pub fn bandpowers(&self, first: &Field, second: &Field) -> Bandpowers {
        self.decouple(|modes| first.pseudo_spectrum(second, modes))
    }

    /// Bandpowers from masked C_ℓ, as [`Field::pseudo_spectrum`] gives them: the place to subtract
    /// a noise bias. A spectrum is zero past its end.
    pub fn decouple(&self, pseudo: impl Fn([Mode; 2]) -> Option<Vec<f64>>) -> Bandpowers {
        let binned =
            |cl: Vec<f64>| self.binning.mean(1, |ell, _| cl.get(ell).copied().unwrap_or(0.0));
        self.collect(self.coupling.decouple(|modes| pseudo(modes).map(binned)))
    }

    /// The bandpowers expected of a sky whose C_ℓ, before beam and pixel window, are `model(pair)`.
    /// A spectrum is zero past its end, so an empty one stands for none.
    pub fn bin_model(&self, model: impl Fn(Pair) -> Vec<f64>) -> Bandpowers {
        let apply = |response: &Columns, pair| {
            let mut cl = model(pair);
            cl.resize(response.ncols(), 0.0);
            response * Columns::from_vec(cl.len(), 1, cl)
        };
        self.collect(self.coupling.decouple(|modes| Some(self.coupling.couple(modes, apply))))
    }

    /// The binned masked spectrum of a sky that has these C_ℓ in that spectrum, and no other.
    pub(crate) fn coupled_model(&self, pair: Pair, cl: &[f64]) -> Vec<f64> {
        let apply = |response: &Columns, source| {
            let own = |ell: usize, _| cl.get(ell).filter(|_| source == pair).map_or(0.0, |&cl| cl);
            response * Columns::from_fn(response.ncols(), 1, own)
        };
        self.coupling.couple(pair.modes(), apply).data.into()
    }

    /// For each bin of `measured`, its response to the sky's C_ℓ of `source` at each ℓ.
    pub fn windows(&self, measured: Pair, source: Pair) -> Vec<Vec<f64>> {
        let apply = |response: &Columns, pair| response * f64::from(pair == source);
        let windows = self.coupling.decouple(|modes| Some(self.coupling.couple(modes, apply)));
        windows[&measured].row_iter().map(|row| row.iter().copied().collect()).collect()
    }

    fn collect(&self, spectra: BTreeMap<Pair, Columns>) -> Bandpowers {
        let spectra = spectra.into_iter().map(|(pair, column)| (pair, column.data.into()));
        Bandpowers { ell: self.bins().centres(), spectra: spectra.collect() }
    }

    fn check(&self, map: &Map) -> Result<()> {
        let (ours, theirs) = (self.mask().grid(), map.grid());
        if ours != theirs {
            return Err(ErrorKind::Mismatch.error(format!(
                "the map has nside {} in the {} frame, and the mask nside {} in the {} frame; \
                 fit the mask to the map",
                theirs.nside(),
                theirs.frame(),
                ours.nside(),
                ours.frame()
            )));
        }
        for (stokes, plane) in map.planes() {
            let pixels = plane.iter().zip(self.masks.of(stokes).values());
            let gaps = pixels.filter(|&(value, &kept)| !value.is_finite() & (kept > 0.0)).count();
            if gaps > 0 {
                return Err(Error::invalid(format!(
                    "{gaps} pixels that the mask keeps are missing in {stokes}; add them to the mask"
                )));
            }
        }
        Ok(())
    }
}
