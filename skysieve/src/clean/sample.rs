//! A few thousand pixels from all over the sky, by which inputs are judged before the work starts.

use rayon::prelude::*;

use super::bands::Band;
use crate::Result;

/// Pixels in a run; the smallest sky has twelve.
const RUN: usize = 32;
const RUNS: usize = 512;

/// The same pixels of every band, in µK_CMB.
pub struct Sample {
    /// Each band's values. Values 2i and 2i + 1 are neighbours on the sky.
    pub bands: Vec<Vec<f32>>,
}

impl Sample {
    pub fn draw(bands: &[Band<'_>], planes: usize) -> Result<Self> {
        let pixels = bands[0].grid.pixels();
        let (len, starts) = if pixels <= RUNS * RUN {
            (pixels, vec![0])
        } else {
            // Steps of the golden ratio never fall in with the rings or the faces.
            let runs = (pixels / RUN) as f64;
            let start =
                |at: usize| RUN * ((at as f64 * 0.618_033_988_749_895).fract() * runs) as usize;
            (RUN, (0..RUNS).map(start).collect())
        };
        let read = |band: &Band<'_>| {
            let mut values = vec![0.0; starts.len() * planes * len];
            for (&start, run) in starts.iter().zip(values.chunks_mut(planes * len)) {
                band.read(start, &mut run.chunks_mut(len).collect::<Vec<_>>())?;
            }
            Ok(values)
        };
        Ok(Self { bands: bands.par_iter().map(read).collect::<Result<_>>()? })
    }

    /// A band's median size, without missing pixels and exact zeros.
    pub fn level(&self, band: usize) -> Option<f64> {
        median_size(self.bands[band].iter().copied())
    }

    /// The median step between neighbouring pixels, over the median size.
    pub fn roughness(&self, band: usize) -> Option<f64> {
        let steps = self.bands[band].chunks_exact(2).map(|pair| pair[0] - pair[1]);
        Some(median_size(steps)? / self.level(band)?)
    }

    /// Whether band `wide` surely has less of the CMB's fine detail than band `narrow`. Detail is
    /// the step between neighbours, multiplied by that in a third band so that noise cancels.
    pub fn is_blurrier(&self, [wide, narrow, witness]: [usize; 3]) -> bool {
        let pairs = |band: usize| self.bands[band].as_chunks::<2>().0.iter();
        let step = |[a, b]: &[f32; 2]| f64::from(a - b);
        // For each pair, how bright the Galaxy is, and its term in the comparison.
        let mut terms: Vec<(f32, f64)> = (pairs(wide).zip(pairs(narrow)).zip(pairs(witness)))
            .map(|((wide, narrow), witness)| {
                let galaxy = (wide[0] + wide[1]) - (witness[0] + witness[1]);
                (galaxy, (step(wide) - 0.95 * step(narrow)) * step(witness))
            })
            .filter(|(_, term)| term.is_finite())
            .collect();
        terms.sort_by(|a, b| a.0.total_cmp(&b.0));
        let quiet = terms[..terms.len() / 2].iter().map(|&(_, term)| term);
        quiet.clone().sum::<f64>() < -5.0 * quiet.map(|term| term * term).sum::<f64>().sqrt()
    }

    /// Whether band `bright` surely holds more than band `faint` of what a third band shows. Sums
    /// over runs of pixels keep the sky and lose most of the noise.
    pub fn is_brighter(&self, bands: [usize; 3]) -> bool {
        let sum = |run: &[f32]| run.iter().copied().map(f64::from).sum::<f64>();
        let [bright, faint, witness] = bands.map(|band| self.bands[band].chunks(RUN).map(sum));
        let terms = (bright.zip(faint).zip(witness))
            .map(|((bright, faint), witness)| (bright - 1.05 * faint) * witness)
            .filter(|term| term.is_finite());
        terms.clone().sum::<f64>() > 4.5 * terms.map(|term| term * term).sum::<f64>().sqrt()
    }

    /// The bands' covariances, and the number of values behind them. Pixels brighter than any real
    /// sky are left out.
    pub fn covariance(&self) -> (Vec<Vec<f64>>, usize) {
        let sound = |&at: &usize| self.bands.iter().all(|band| band[at].abs() < 1e6);
        let kept: Vec<_> = (0..self.bands[0].len()).filter(sound).collect();
        let count = kept.len() as f64;
        let centre = |band: &Vec<f32>| {
            let mean = kept.iter().map(|&at| f64::from(band[at])).sum::<f64>() / count;
            kept.iter().map(|&at| f64::from(band[at]) - mean).collect::<Vec<_>>()
        };
        let centred: Vec<_> = self.bands.iter().map(centre).collect();
        let product =
            |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / count;
        let row = |a: &Vec<f64>| centred.iter().map(|b| product(a, b)).collect();
        (centred.iter().map(row).collect(), kept.len())
    }
}

fn median_size(values: impl Iterator<Item = f32>) -> Option<f64> {
    let mut sizes: Vec<_> = values.map(f32::abs).filter(|&size| size > 0.0).collect();
    // A handful of pixels says nothing about a map.
    let middle = Some(sizes.len() / 2).filter(|&middle| middle >= 20)?;
    Some((*sizes.select_nth_unstable_by(middle, f32::total_cmp).1).into())
}
