//! The power laws of one patch of a HEALPix map: cut, taper, bandpowers and fit, planned once.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use crate::flat::{self, Apodization, Estimator, Field, Fitter, Mode, PolarizedFit, Purify, Setup};
use crate::harmonics::{Beam, Spin, pixel_window};
use crate::mask::Taper;
use crate::patch::{Centre, Cutter, Patch, Sampling};
use crate::spectra::Bins;
use crate::{Error, Grid, Map, Result};

/// The multipole at which amplitudes are given.
pub const PIVOT: f64 = 80.0;
/// The least share of a region that must be observed.
pub const LEAST_OBSERVED: f64 = 0.5;
/// The least share of a patch's power that its tapered mask must keep.
pub const LEAST_TAPERED: f64 = 0.08;
/// Bins reach this factor past the fit, so that decoupling sees what leaks down into it.
const GUARD: f64 = 1.5;
/// Bins below the fit are at least this many modes wide. Wide ones would add scatter, because a
/// steep spectrum is far from flat across them.
const LOW_BIN_MODES: f64 = 1.3;
/// A multipole ℓ has the wavenumber ℓ + ½. Without the half, amplitudes come out 2% high.
const WAVENUMBER_EXCESS: f64 = 0.5;

/// How patches are cut and fitted. The default is the patch and range of Casas et al.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The patch's pixels.
    pub grid: flat::Grid,
    /// The multipoles that are fitted.
    pub multipoles: Range<f64>,
    /// The width of a bin. One starts at the first multipole that is fitted.
    pub bin: f64,
    /// The mask's taper.
    pub apodization: Apodization,
    /// Which modes are purified.
    pub purify: Purify,
    /// Whether maps hold the HEALPix pixel window, as observed ones do.
    pub pixel_window: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grid: flat::Grid::square(128, 13.8),
            multipoles: 50.0..200.0,
            bin: 25.0,
            apodization: Apodization { taper: Taper::C2, border_degrees: 6.0, hole_degrees: 3.0 },
            purify: Purify::Both,
            pixel_window: true,
        }
    }
}

impl Settings {
    /// A fitter for images that are flat from the start, such as simulated patches.
    /// `transfer` is the factor by which beam and pixels have multiplied each mode.
    pub fn fitter(
        &self,
        keep: ArrayView2<bool>,
        transfer: impl Fn(&Mode) -> f64,
    ) -> Result<Fitter> {
        let mask = self.apodization.mask(self.grid, keep)?;
        self.fitter_on(self.grid, mask, self.bins(f64::INFINITY)?, 0.0, transfer)
    }

    fn fitter_on(
        &self,
        grid: flat::Grid,
        mask: Array2<f64>,
        bins: Bins,
        excess: f64,
        transfer: impl Fn(&Mode) -> f64,
    ) -> Result<Fitter> {
        let setup = Setup { bins, temperature: false, polarization: true, purify: self.purify };
        let estimator = Estimator::new(grid, mask, setup, |mode| [transfer(mode); 2])?;
        Fitter::new(estimator, self.multipoles.clone(), PIVOT, excess)
    }

    /// Bins from zero to well past the fit, but not past `limit`.
    fn bins(&self, limit: f64) -> Result<Bins> {
        let (Range { start, end }, width) = (self.multipoles.clone(), self.bin);
        let (spacing, nyquist) = (self.grid.fundamental(), self.grid.nyquist());
        let spacing = spacing.0.max(spacing.1);
        let problem = if !(start >= LOW_BIN_MODES * spacing && end >= start + 3.0 * width) {
            format!(
                "ℓ = {start} to {end} cannot be fitted in bins of {width}; give a range of three \
                 or more bins that starts well above this patch's first mode, ℓ = {spacing:.1}"
            )
        } else if width < spacing {
            format!(
                "a bin of {width} has no modes of its own, since this patch's are {spacing:.1} \
                 apart; use wider bins or a larger patch"
            )
        } else if end > nyquist {
            format!("the patch's pixels hold ℓ up to {nyquist:.0}, not {end}; use smaller pixels")
        } else {
            let low_width = (LOW_BIN_MODES * spacing).max(start / 8.0);
            let below = (start / low_width).floor().max(1.0);
            let above = ((limit.min(nyquist).min(GUARD * end) - start) / width).floor();
            let low = (0..below as usize).map(|step| start * step as f64 / below);
            let high = (0..=above as usize).map(|step| start + step as f64 * width);
            return Bins::from_edges(low.chain(high).collect());
        };
        Err(Error::invalid(problem))
    }
}

/// One patch's geometry and coupling, for any number of maps with the same grid and footprint.
pub struct Region {
    cutter: Cutter,
    fitter: Fitter,
    pixels: Pixels,
}

/// What the two pixelizations do to the sky.
struct Pixels {
    /// How much the projection widens the mean pixel.
    stretch: f64,
    /// The HEALPix window at each multipole.
    healpix: Vec<f64>,
}

impl Pixels {
    fn grid(&self, plane: flat::Grid) -> flat::Grid {
        flat::Grid { dx: plane.dx / self.stretch, dy: plane.dy / self.stretch, ..plane }
    }

    fn window(&self, cutter: &Cutter, mode: &Mode) -> f64 {
        let on_plane = Mode { lx: mode.lx / self.stretch, ly: mode.ly / self.stretch, ..*mode };
        let healpix = self.healpix.get(multipole(mode).round() as usize).copied().unwrap_or(0.0);
        healpix * cutter.window(&on_plane)
    }
}

/// The multipole of a mode in a patch of the sphere.
pub fn multipole(mode: &Mode) -> f64 {
    (mode.ell - WAVENUMBER_EXCESS).max(0.0)
}

/// What planning a region found.
pub struct Plan {
    /// The share of the region's part of the patch that is observed.
    pub observed: f64,
    /// None if too little is observed, or too little is left after tapering.
    pub region: Option<Region>,
}

impl Region {
    /// Plans the patch at `centre` for maps on `sky` that are seen through `beam`.
    ///
    /// `observed` says which HEALPix pixels have data. `outline`, if given, says which belong to the
    /// region; otherwise the whole patch does.
    pub fn plan(
        centre: Centre,
        sky: Grid,
        beam: &Beam,
        settings: &Settings,
        observed: impl Fn(usize) -> bool,
        outline: Option<&dyn Fn(usize) -> bool>,
    ) -> Result<Plan> {
        let patch = Patch::new(centre, settings.grid)?;
        let (nside, lmax) = (sky.nside(), settings.multipoles.end.ceil() as usize);
        beam.require(lmax)?;
        let bins = settings.bins(beam.lmax().map_or(f64::INFINITY, |lmax| lmax as f64))?;
        if lmax > 2 * nside.get() {
            return Err(Error::invalid(format!(
                "nside {nside} is reliable up to ℓ = {}, but the fit reaches {lmax}; use a finer \
                 map or lower multipoles",
                2 * nside.get()
            )));
        }

        let inside = |pixel| outline.is_none_or(|inside| inside(pixel));
        let cut =
            |keep: &dyn Fn(usize) -> bool| Cutter::within(&patch, sky, Sampling::Average, keep);
        let kept = |cutter: &Cutter| cutter.coverage().mapv(|share| share >= 0.5);
        let count = |cells: &Array2<bool>| cells.iter().filter(|&&kept| kept).count();
        let cutter = cut(&|pixel| inside(pixel) && observed(pixel))?;
        let keep = kept(&cutter);
        let whole = if outline.is_some() { count(&kept(&cut(&inside)?)) } else { keep.len() };
        let observed = count(&keep) as f64 / whole.max(1) as f64;
        let mask = settings.apodization.mask(settings.grid, keep.view())?;
        let power = mask.pow2();
        if observed < LEAST_OBSERVED || power.sum() < LEAST_TAPERED * power.len() as f64 {
            return Ok(Plan { observed, region: None });
        }

        // The projection stretches the sky by 2% on average, which at ℓ = 200 behind a 1° beam is
        // 10% in power. So the spectra are measured with the mean pixel's true size.
        let stretched =
            |((row, column), power): (_, &f64)| power * patch.magnification(row, column).sqrt();
        let stretch = power.indexed_iter().map(stretched).sum::<f64>() / power.sum();
        let reach = (2.0 * stretch * settings.grid.nyquist()) as usize;
        let healpix = match settings.pixel_window {
            true => pixel_window(nside, reach, Spin::Two),
            false => vec![1.0; reach + 1],
        };
        let pixels = Pixels { stretch, healpix };
        let grid = pixels.grid(settings.grid);
        let fitter = settings.fitter_on(grid, mask, bins, WAVENUMBER_EXCESS, |mode| {
            beam.at(multipole(mode), Spin::Two) * pixels.window(&cutter, mode)
        })?;
        Ok(Plan { observed, region: Some(Self { cutter, fitter, pixels }) })
    }

    /// The patch's grid with the mean pixel's true size, on which spectra are measured.
    pub fn grid(&self) -> flat::Grid {
        self.pixels.grid(self.cutter.patch().grid())
    }

    /// The factor by which the map's pixels and the cut multiply a mode of that grid.
    pub fn window(&self, mode: &Mode) -> f64 {
        self.pixels.window(&self.cutter, mode)
    }

    /// The cut.
    pub fn cutter(&self) -> &Cutter {
        &self.cutter
    }

    /// The fitter, whose estimator gives bandpowers too.
    pub fn fitter(&self) -> &Fitter {
        &self.fitter
    }

    /// Cuts, masks and transforms a map's Q and U.
    pub fn field(&self, map: &Map) -> Result<Field> {
        let cut = self.cutter.polarization(map)?;
        self.fitter.field(cut.q.view(), cut.u.view())
    }

    /// Fits the cross-spectra of two maps, or the auto-spectra of one.
    pub fn fit(&self, first: &Map, second: Option<&Map>) -> Result<PolarizedFit> {
        let second = second.map(|map| self.field(map)).transpose()?;
        self.fitter.fit(&self.field(first)?, second.as_ref())
    }
}
