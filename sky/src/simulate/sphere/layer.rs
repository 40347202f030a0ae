//! One component's T, or its Q and U, in one simulation, and its scaling in frequency.

use std::sync::Arc;

use rayon::prelude::*;

use super::fields::Pixels;
use crate::Nside;
use crate::harmonics::{Alm, Spin};
use crate::simulate::{Component, Frequency};

/// Pixels that are scaled at once.
const RUN: usize = 1024;

/// A component's field of one spin.
pub struct Layer<'a> {
    pub name: &'a str,
    pub spin: Spin,
    pub body: Body,
    /// None for the CMB, which is the same at every frequency.
    pub spectrum: Option<Sed<'a>>,
}

/// A field, in µK_RJ at its component's frequency.
#[derive(Clone)]
pub enum Body {
    /// T, or E and B. The spectrum must be the same everywhere.
    Modes(Arc<Vec<Alm>>),
    /// Planes, and the number of iterations that their analysis deserves.
    Pixels { nside: Nside, planes: Arc<Pixels>, iterations: usize },
}

/// A law's parameter over the sky.
#[derive(Clone)]
pub struct Values {
    least: f32,
    most: f32,
    /// None if the same everywhere.
    pixels: Option<Arc<Vec<f32>>>,
}

/// A component's law with its two parameters.
#[derive(Clone)]
pub struct Sed<'a> {
    pub component: &'a Component,
    pub parameters: [Values; 2],
}

impl Values {
    pub fn constant(value: f64) -> Self {
        Self { least: value as f32, most: value as f32, pixels: None }
    }

    pub fn varying(pixels: Vec<f32>) -> Self {
        let start = (f32::MAX, f32::MIN);
        let (least, most) = pixels.iter().fold(start, |(low, high), &v| (low.min(v), high.max(v)));
        Self { least, most, pixels: (most > least).then(|| Arc::new(pixels)) }
    }

    /// Evenly spaced values that span the parameter's.
    fn nodes(&self, steps: usize) -> Vec<f64> {
        let steps = if self.pixels.is_some() { steps } else { 1 };
        let step = f64::from(self.most - self.least) / steps as f64;
        (0..=steps).map(|node| f64::from(self.least) + step * node as f64).collect()
    }

    /// For the pixels from `first` on, the node below the value and the share of the way to the next.
    fn place(&self, first: usize, steps: usize, places: &mut [(u32, f32)]) {
        let Some(pixels) = &self.pixels else { return };
        let (scale, last) = (steps as f32 / (self.most - self.least), (steps - 1) as f32);
        for (to, value) in places.iter_mut().zip(&pixels[first..]) {
            let place = (value - self.least) * scale;
            let node = place.min(last) as i32;
            *to = (node as u32, place - node as f32);
        }
    }
}

impl Sed<'_> {
    pub fn is_uniform(&self) -> bool {
        self.parameters.iter().all(|values| values.pixels.is_none())
    }

    /// µK_CMB per µK_RJ for the middle of the parameters' ranges; exact if they are uniform.
    pub fn typical_scale(&self, frequency: Frequency) -> f64 {
        let middle = self.parameters.each_ref().map(|v| f64::from(v.least + v.most) / 2.0);
        frequency.scale(self.component.law.at(middle), self.component.ghz)
    }

    /// Adds `planes`, carried to `frequency`, to `sums`. The law is tabulated, since evaluating
    /// it over a bandpass in every pixel would cost more than the transforms.
    pub fn add(&self, planes: &Pixels, frequency: Frequency, sums: &mut Pixels) {
        let [first, second] = &self.parameters;
        let steps = [if second.pixels.is_some() { 256 } else { 2048 }, 128];
        let (rows, columns) = (first.nodes(steps[0]), second.nodes(steps[1]));
        let scale =
            |a, b| frequency.scale(self.component.law.at([a, b]), self.component.ghz) as f32;
        let row = |&a: &f64| columns.iter().map(move |&b| scale(a, b));
        let table: Vec<f32> = rows.par_iter().flat_map_iter(row).collect();
        let mut factors = vec![0.0; planes[0].len()];
        factors.par_chunks_mut(RUN).enumerate().for_each(|(run, factors)| {
            let [mut rows, mut across] = [[(0, 0.0); RUN]; 2];
            first.place(run * RUN, steps[0], &mut rows);
            second.place(run * RUN, steps[1], &mut across);
            for ((factor, &(row, down)), &(column, along)) in
                factors.iter_mut().zip(&rows).zip(&across)
            {
                let corner = row as usize * columns.len() + column as usize;
                let between = |at: usize| table[at] + along * (table[at + 1] - table[at]);
                let (above, below) = (between(corner), between(corner + columns.len()));
                *factor = above + down * (below - above);
            }
        });
        for (sum, plane) in sums.iter_mut().zip(planes) {
            let terms = plane.iter().zip(&factors);
            sum.iter_mut().zip(terms).for_each(|(sum, (value, factor))| *sum += value * factor);
        }
    }
}
