//! Prints the seconds of the quickest training step of a patch recipe, on samples that are ready.
//!
//! `time_training RECIPE`, for `bench/training.py`.

use std::error::Error;
use std::ops::{ControlFlow, Range};
use std::time::Instant;

use ndarray::{Array4, s};
use trainer::fit::{Batch, Device, Job, Source, Split, fit};
use trainer::patch::Problem;
use trainer::recipe::Recipe;

fn main() -> Result<(), Box<dyn Error>> {
    let problem = Problem::new(&Recipe::load(std::env::args().nth(1).ok_or("name a recipe")?)?)?;
    let settings = &problem.recipe().training;
    let ready = problem.samples(Split::Training, 0..settings.batch);
    let source = |_, numbers: Range<u64>| {
        let count = numbers.count();
        let first = |all: &Array4<f32>| all.slice(s![..count, .., .., ..]).to_owned();
        let weights = ready.weights.as_ref().map(first);
        Batch { inputs: first(&ready.inputs), targets: first(&ready.targets), weights }
    };
    let job = Job {
        graph: &problem.start()?,
        biases: problem.biases(),
        settings,
        source: &source,
        identity: "",
        checkpoint: None,
        device: Device::Cpu,
    };
    let (mut last, mut least) = (Instant::now(), f64::INFINITY);
    fit(job, &mut |_| {
        (least, last) = (least.min(last.elapsed().as_secs_f64()), Instant::now());
        ControlFlow::Continue(())
    })?;
    println!("{least}");
    Ok(())
}
