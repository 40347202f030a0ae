//! The noise of the bands in a patch, in units of the rms that the weights state.

use std::f64::consts::TAU;

use nalgebra::{Matrix4, Vector4};
use ndarray::{Array2, Array3, Array4, ArrayView2, Zip, s};
use sky::flat::{Complex64, Fft2, Mode, Modes};
use sky::harmonics::{Beam, Spin};
use sky::patch::Cutter;
use sky::simulate::Stream;

use super::patch::{Observation, tapered};
use super::{BANDS, Tools};
use crate::study::statistics::mean;
use crate::{Error, Result};

/// The edges of the shells in which the halves' difference is measured.
const EDGES: [f64; 15] =
    [6., 24., 36., 50., 66., 85., 110., 140., 175., 215., 260., 310., 370., 440., 600.];
/// The shells that set a region's own level: those of the multipoles that are fitted.
const LEVEL_SHELLS: std::ops::Range<usize> = 2..9;

/// A covariance between the bands at each multipole. White noise has the identity.
pub struct Noise {
    spectrum: Covariances,
    /// Its Cholesky factor at each mode of the canvas.
    roots: Array2<Matrix4<f64>>,
}

/// Multipoles, rising, and the covariance at each.
type Covariances = Vec<(f64, Matrix4<f64>)>;

/// The factor on each band's rms in one region.
pub type Levels = Vector4<f64>;

impl Noise {
    /// The noise that the differences of the halves show, whatever its 1/f part, correlations and
    /// smoothing. One patch has too few modes, so all share a spectrum and each has its levels.
    pub fn measure(
        patches: &[(&Observation, ArrayView2<f64>)],
        tools: &Tools,
    ) -> Result<(Self, Vec<Levels>)> {
        let modes = tools.fft.grid().modes();
        let shell = |mode: &Mode| EDGES.partition_point(|&edge| edge <= mode.ell).checked_sub(1);
        let shells = modes.map(|mode| shell(mode).filter(|&shell| shell + 1 < EDGES.len()));
        let (mut counts, mut multipoles) = ([0.0; EDGES.len() - 1], [0.0; EDGES.len() - 1]);
        for (shell, mode) in shells.iter().zip(&modes) {
            if let &Some(shell) = shell {
                counts[shell] += 1.0;
                multipoles[shell] += mode.ell;
            }
        }
        let measure = |&(patch, mask): &(&Observation, ArrayView2<f64>)| {
            let mut sums = [Matrix4::zeros(); EDGES.len() - 1];
            let scale = 0.5 / mask.pow2().sum();
            for stokes in 0..2 {
                let bands: [Modes; BANDS] = std::array::from_fn(|band| {
                    tapered(patch.difference(band, stokes).view(), mask, &tools.fft)
                });
                for (at, shell) in shells.indexed_iter().filter_map(|(at, s)| Some((at, (*s)?))) {
                    let product = |a: usize, b: usize| (bands[a][at] * bands[b][at].conj()).re;
                    sums[shell] += Matrix4::from_fn(product) * (scale / counts[shell]);
                }
            }
            sums
        };
        let each: Vec<_> = patches.iter().map(measure).collect();
        let pooled = |shell: usize| {
            each.iter().map(|sums| sums[shell]).sum::<Matrix4<f64>>() / each.len() as f64
        };
        let spectrum: Vec<_> = (0..counts.len())
            .map(|shell| (multipoles[shell] / counts[shell], pooled(shell)))
            .collect();
        let levels = each.iter().map(|sums| {
            let own = |shell: usize| {
                sums[shell].diagonal().component_div(&spectrum[shell].1.diagonal()) * counts[shell]
            };
            let total: f64 = counts[LEVEL_SHELLS].iter().sum();
            (LEVEL_SHELLS.map(own).sum::<Levels>() / total).map(f64::sqrt)
        });
        let levels = levels.collect();
        Ok((Self::new(unspread(spectrum, &shells, patches, &tools.fft), tools)?, levels))
    }

    /// The noise that the weights state in maps with these `beams`: white, or `coloured` with the
    /// instrument's 1/f part and its correlations between bands.
    pub fn stated(cutter: &Cutter, beams: &[f64], coloured: bool, tools: &Tools) -> Result<Self> {
        let bands = &tools.instrument.bands;
        let extra = |(band, beam): (&sky::Band, &f64)| {
            Beam::gaussian((beam * beam - band.fwhm_arcmin.powi(2)).max(0.0).sqrt())
        };
        let smoothing = bands.iter().zip(beams).map(extra).collect::<sky::Result<Vec<_>>>()?;
        let mut correlation = Matrix4::identity();
        for (at, band) in bands.iter().enumerate().filter(|_| coloured) {
            let Some(shared) = &band.noise.shared else { continue };
            let Some(other) = tools.instrument.band_index(&shared.band) else { continue };
            correlation[(at, other)] = shared.polarization;
            correlation[(other, at)] = shared.polarization;
        }
        let grid = tools.fft.grid();
        let at = |ell: f64| {
            let rms = Vector4::from_fn(|band, _| {
                // Averaging into the patch's pixels folds finer modes in.
                let folded = ndarray::indices((7, 7)).into_iter().map(|(x, y)| {
                    let alias = |step: usize| (step as f64 - 3.0) * TAU / grid.dx;
                    let (lx, ly) = (0.92 * ell + alias(x), 0.39 * ell + alias(y));
                    let window = cutter.window(&Mode { lx, ly, ..grid.mode(0, 0) });
                    (window * smoothing[band].at(lx.hypot(ly), Spin::Zero)).powi(2)
                });
                let knee = bands[band].noise.polarization_knee.filter(|_| coloured);
                (folded.sum::<f64>() * (1.0 + knee.map_or(0.0, |knee| knee.excess(ell)))).sqrt()
            });
            (ell, correlation.component_mul(&(rms * rms.transpose())))
        };
        Self::new((1..=60).map(|step| at(f64::from(10 * step))).collect(), tools)
    }

    fn new(spectrum: Covariances, tools: &Tools) -> Result<Self> {
        let mut noise = Self { spectrum, roots: Array2::default((0, 0)) };
        let root = |mode: &Mode| {
            // Bands may share all their noise.
            let mut covariance = noise.at(mode.ell);
            covariance.set_diagonal(&(covariance.diagonal() * 1.000001));
            Some(covariance.cholesky()?.unpack())
        };
        let modes = tools.canvas.grid().modes();
        let roots = modes.iter().map(root).collect::<Option<_>>();
        noise.roots = roots
            .and_then(|roots| Array2::from_shape_vec(modes.dim(), roots).ok())
            .ok_or_else(|| Error::invalid("a band has no noise to measure; check its halves"))?;
        Ok(noise)
    }

    /// The covariance at a multipole.
    pub fn at(&self, ell: f64) -> Matrix4<f64> {
        interpolate(&self.spectrum, ell)
    }

    /// Noise in µK for pixels with these weights, as `[band, Q or U, row, column]`; NaN where
    /// there is no weight. A `filter` multiplies its modes on the canvas.
    pub fn draw(
        &self,
        levels: &Levels,
        weights: &Array3<f32>,
        filter: Option<&Array2<f64>>,
        mut stream: Stream,
        tools: &Tools,
    ) -> Array4<f32> {
        let (grid, (_, rows, columns)) = (tools.canvas.grid(), weights.dim());
        let rms =
            weights.mapv(|weight| if weight > 0.0 { weight.sqrt().recip() } else { f32::NAN });
        let mut noise = Array4::zeros((BANDS, 2, rows, columns));
        for stokes in 0..2 {
            let white = [(); BANDS].map(|()| grid.white(grid.pixel_area(), || stream.normal()));
            for band in 0..BANDS {
                let mut modes = Modes::from_elem(grid.mode_shape(), Complex64::ZERO);
                for (source, white) in white.iter().enumerate().take(band + 1) {
                    let add = |sum: &mut Complex64, white: &Complex64, root: &Matrix4<f64>| {
                        *sum += white * root[(band, source)];
                    };
                    Zip::from(&mut modes).and(white).and(&self.roots).for_each(add);
                }
                if let Some(filter) = filter {
                    modes.zip_mut_with(filter, |mode, share| *mode *= share);
                }
                Zip::from(noise.slice_mut(s![band, stokes, .., ..]))
                    .and(tools.canvas.inverse(modes).slice(s![..rows, ..columns]))
                    .and(rms.slice(s![band, .., ..]))
                    .for_each(|noise, unit, rms| *noise = (unit * levels[band]) as f32 * rms);
            }
        }
        noise
    }
}

fn interpolate(spectrum: &Covariances, ell: f64) -> Matrix4<f64> {
    let above = spectrum.partition_point(|&(known, _)| known < ell).clamp(1, spectrum.len() - 1);
    let ((low, first), (high, second)) = (spectrum[above - 1], spectrum[above]);
    first + (second - first) * ((ell - low) / (high - low)).clamp(0.0, 1.0)
}

/// The spectrum that gives `measured` in these shells under the patches' masks. A taper spreads
/// 1/f power upwards by several percent, and the network's gain would follow.
fn unspread(
    measured: Covariances,
    shells: &Array2<Option<usize>>,
    patches: &[(&Observation, ArrayView2<f64>)],
    fft: &Fft2,
) -> Covariances {
    let (modes, mut spectrum) = (fft.grid().modes(), measured.clone());
    let mut overlap = Array2::zeros(fft.grid().shape());
    for (_, mask) in patches {
        let own = fft.inverse(fft.forward(*mask).map(|mode| mode.norm_sqr().into()));
        overlap.scaled_add(1.0 / (own[[0, 0]] * patches.len() as f64), &own);
    }
    for (_round, band) in ndarray::indices((2, BANDS)) {
        let mut power = modes.map(|mode| interpolate(&spectrum, mode.ell)[(band, band)].into());
        // A patch is measured without its mean.
        power[[0, 0]] = Complex64::ZERO;
        let seen = fft.forward((fft.inverse(power) * &overlap).view());
        for (shell, (_, covariance)) in spectrum.iter_mut().enumerate() {
            let inside = seen.iter().zip(shells).filter(|(_, own)| **own == Some(shell));
            let seen = mean(&inside.map(|(power, _)| power.re).collect::<Vec<_>>());
            let factor = (measured[shell].1[(band, band)] / seen).sqrt();
            covariance.row_mut(band).scale_mut(factor);
            covariance.column_mut(band).scale_mut(factor);
        }
    }
    spectrum
}
