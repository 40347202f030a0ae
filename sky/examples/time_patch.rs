//! Times the purified bandpowers of one flat patch, for `bench/patches.py`.
//!
//! `time_patch FILE ARCMIN EDGE...` reads the mask, Q and U of a square patch as native `f64`s,
//! and prints the seconds from the file to the bandpowers, the seconds for each further map under
//! the same mask, and then EE and BB.

use std::error::Error;
use std::time::Instant;

use ndarray::{ArrayView3, Axis};
use sky::flat::{Estimator, Grid, Purify, Setup};
use sky::spectra::{Bins, Pair};

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let path = args.next().ok_or("usage: time_patch FILE ARCMIN EDGE...")?;
    let numbers = args.map(|word| word.parse()).collect::<Result<Vec<f64>, _>>()?;
    let (&pixel, edges) = numbers.split_first().ok_or("give the pixel's size")?;

    let start = Instant::now();
    let bytes = std::fs::read(path)?;
    let values: Vec<_> = bytes.as_chunks().0.iter().copied().map(f64::from_ne_bytes).collect();
    let side = (values.len() / 3).isqrt();
    let images = ArrayView3::from_shape((3, side, side), &values)?;
    let [mask, q, u] = [0, 1, 2].map(|at| images.index_axis(Axis(0), at));
    let bins = Bins::from_edges(edges.to_vec())?;
    let setup = Setup { bins, temperature: false, polarization: true, purify: Purify::B };
    let estimator =
        Estimator::new(Grid::square(side, pixel), mask.to_owned(), setup, |_| [1.0; 2])?;
    let coupled = Instant::now();
    let field = estimator.field(None, Some([q, u]))?;
    let power = estimator.bandpowers(&field, &field);

    println!("{} {}", start.elapsed().as_secs_f64(), coupled.elapsed().as_secs_f64());
    power[&Pair::EE].iter().chain(&power[&Pair::BB]).for_each(|value| println!("{value:e}"));
    Ok(())
}
