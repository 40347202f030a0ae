//! Inputs at the edges of one model's arithmetic, with the outputs that a port must give.

use std::fmt;
use std::path::{Path, PathBuf};

use engine::arithmetic::{LIMIT, MAX_EXPONENT, UNSEEN};
use engine::format::{Entry, Shape};
use ndarray::ArrayD;
use rand::RngExt;
use serde::Serialize;
use sky::simulate::Stream;

use super::folder::Folder;
use crate::{Error, Model, Result, arrays};

const MODEL_FILE: &str = "model.sieve";
/// The samples in a set of ordinary inputs hold about this many values, or one sample's.
const VALUES: usize = 1 << 12;
/// The input channels whose edges are probed hold about this many values, or one channel's.
const PROBED_VALUES: usize = 1 << 10;

/// The vectors that were written.
#[derive(Clone, Debug, Serialize)]
pub struct Vectors {
    /// Their folder.
    #[serde(serialize_with = "crate::output::lossy")]
    pub folder: PathBuf,
    /// The rows of `digests.csv` there.
    pub vectors: Vec<Vector>,
}

/// One row of a conformance table.
#[derive(Clone, Debug, Serialize)]
pub struct Vector {
    /// The model's file.
    pub model: String,
    /// The input's file.
    pub input: String,
    /// The digest of the output.
    pub digest: String,
    /// The samples with a withheld output.
    pub missing: usize,
}

/// Writes `model`, inputs at its edges, their outputs and `digests.csv` into `folder`, in the form
/// of the conformance kit. The same `seed` gives the same files.
pub fn vectors(model: &Model, folder: &Path, seed: u64) -> Result<Vectors> {
    let inputs = model.path();
    let mut files = Folder::new(folder, "vectors.txt", inputs.as_slice())?;
    files.bytes(MODEL_FILE, model.bytes())?;
    let mut maker = Maker {
        model: model.checked(),
        shape: model.input(),
        random: Stream::new(seed, 0, "edge vectors"),
    };
    let mut vectors = Vec::new();
    let mut write = |name: &str, shape: Shape, values: Vec<f32>| -> Result<()> {
        let timed = |axis| if axis == 0 { shape.width.into() } else { axis };
        let axes = [values.len() / shape.values()]
            .into_iter()
            .chain(model.input_axes().into_iter().map(timed));
        let input = ArrayD::from_shape_vec(axes.collect::<Vec<_>>(), values)
            .map_err(|_| Error::invalid("the axes in the model's card do not fit its input"))?;
        let (output, summary) = arrays::run(model, model, input.view())?;
        files.array(&format!("{name}.npy"), input.view())?;
        files.array(&format!("{name}-output.npy"), output.view())?;
        let (model, input) = (MODEL_FILE.to_owned(), format!("{name}.npy"));
        vectors.push(Vector { model, input, digest: summary.digest, missing: summary.missing });
        Ok(())
    };
    for (name, make) in SETS {
        let values = make(&mut maker);
        if !values.is_empty() {
            write(name, maker.shape, values)?;
        }
    }
    for steps in lengths(model.checked()) {
        maker.shape.width = steps;
        write(&format!("length-{steps}"), maker.shape, maker.sample())?;
    }
    let mut table = csv::Writer::from_writer(Vec::new());
    vectors.iter().try_for_each(|row| table.serialize(row)).expect("a row is text and a number");
    files.bytes("digests.csv", table.into_inner().expect("it is in memory"))?;
    files.commit()?;
    Ok(Vectors { folder: folder.to_owned(), vectors })
}

/// For a stream: the shortest signals, those about its latency and receptive field, and one in
/// each of the first phases of its strides.
fn lengths(model: &engine::Model) -> Vec<u16> {
    let (latency, field) = (model.latency(), model.latency() + model.history());
    let phases = (1..=model.stream_period().min(16)).map(|phase| 2 * field + phase);
    let all = [1, 2, latency, latency + 1, field, field + 1].into_iter().chain(phases);
    let given = all.filter(|&steps| model.output_steps(steps as u64) > 0);
    let mut lengths: Vec<u16> = given.filter_map(|steps| steps.try_into().ok()).collect();
    lengths.sort_unstable();
    lengths.dedup();
    lengths
}

/// Makes whole samples in the model's layout; none where the model lacks that edge.
type Set = fn(&mut Maker) -> Vec<f32>;

const SETS: [(&str, Set); 8] = [
    ("ordinary", |maker| maker.ordinary()),
    ("faint", |maker| maker.times(&[0.0, -0.0, 1e-3, 1e-20, 1e-42])),
    ("bright", |maker| maker.times(&[4.0, 100.0, 1e5, 1e12, 1e30])),
    ("ties", |maker| maker.ties()),
    ("range", |maker| maker.range()),
    ("clip", |maker| maker.clip()),
    ("glitches", |maker| maker.glitches()),
    ("missing", |maker| maker.probed(0, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, UNSEEN])),
];

struct Maker<'a> {
    model: &'a engine::Model<'a>,
    /// Of the samples to come.
    shape: Shape,
    random: Stream,
}

impl<'a> Maker<'a> {
    fn entry(&self) -> &'a Entry<'a> {
        &self.model.network().entry
    }

    /// A sample whose value at each `(pixel, channel)` is given.
    fn filled(&self, mut value: impl FnMut(usize, usize) -> f32) -> Vec<f32> {
        let mut sample = vec![0.0; self.shape.values()];
        for pixel in 0..self.shape.pixels() {
            for channel in 0..self.shape.channels.into() {
                sample[self.entry().layout.index(self.shape, pixel, channel)] =
                    value(pixel, channel);
            }
        }
        sample
    }

    /// Each pixel lies somewhere between two of the model's own test pixels.
    fn sample(&mut self) -> Vec<f32> {
        let (stored, channels) =
            (self.model.network().self_test.pixels, usize::from(self.shape.channels));
        let mut pick =
            || stored.row(self.random.random_range(0..stored.len() / channels), channels);
        let ends: Vec<_> = (0..self.shape.pixels()).map(|_| [pick(), pick()]).collect();
        let shares: Vec<f32> = ends.iter().map(|_| self.random.random()).collect();
        self.filled(|pixel, channel| {
            let [from, to] = ends[pixel].map(|end| end.at(channel));
            from + shares[pixel] * (to - from)
        })
    }

    fn ordinary(&mut self) -> Vec<f32> {
        (0..VALUES.div_ceil(self.shape.values())).flat_map(|_| self.sample()).collect()
    }

    fn times(&mut self, factors: &[f32]) -> Vec<f32> {
        factors
            .iter()
            .flat_map(|&factor| self.sample().into_iter().map(move |x| x * factor))
            .collect()
    }

    /// One sample for each of the `values`, which replaces `channel` of the first, the middle or
    /// the last pixel in turn.
    fn probed(&mut self, channel: usize, values: &[f32]) -> Vec<f32> {
        let pixels = [
            0,
            self.shape.pixels() / 2 + usize::from(self.shape.width) / 2,
            self.shape.pixels() - 1,
        ];
        let mut samples = Vec::new();
        for (&value, pixel) in values.iter().zip(pixels.into_iter().cycle()) {
            let mut sample = self.sample();
            sample[self.entry().layout.index(self.shape, pixel % self.shape.pixels(), channel)] =
                value;
            samples.extend(sample);
        }
        samples
    }

    fn probed_channels(&self) -> std::ops::Range<usize> {
        0..PROBED_VALUES.div_ceil(self.shape.values()).min(self.shape.channels.into())
    }

    /// Entry values at or next to halfway between two integers.
    fn ties(&mut self) -> Vec<f32> {
        let entry = self.entry();
        let tie = |step: usize, channel: usize| {
            (((step + channel) % 16) as f32 - 7.5 - entry.offset.at(channel))
                / entry.scale.at(channel)
        };
        let samples = if entry.mix { 0 } else { 16usize.div_ceil(self.shape.pixels()) };
        (0..samples)
            .flat_map(|sample| self.filled(|pixel, channel| tie(sample + pixel, channel)))
            .collect()
    }

    /// Pairs of neighbouring floats, on both sides of where a value leaves the range or its
    /// exponent changes.
    fn range(&mut self) -> Vec<f32> {
        let (entry, limit) = (self.entry(), LIMIT as f32);
        let exponents = [0, entry.passes.first.into(), entry.passes.trusted.into(), MAX_EXPONENT];
        let mut limits: Vec<_> = match entry.exponent {
            true => exponents.iter().map(|&e| (limit * 2f32.powi(e as i32)).next_down()).collect(),
            false => vec![limit + 0.5],
        };
        limits.dedup();
        let mut samples = Vec::new();
        for channel in self.probed_channels() {
            // The first test pixel, with this `value` in the channel.
            let input = |value: f32, c: usize| {
                if c == channel { value } else { self.model.test_input(0, c) }
            };
            let peak = |value: f32| {
                let sizes =
                    (0..entry.offset.len()).map(|j| entry.scaled(j, |c| input(value, c)).abs());
                sizes.fold(0.0, f32::max)
            };
            let inside = self.model.test_input(0, channel);
            let ends =
                limits.iter().flat_map(|&limit| [f32::MIN, f32::MAX].map(|end| (limit, end)));
            for value in ends.flat_map(|(limit, end)| boundary(inside, end, |x| peak(x) <= limit)) {
                samples.extend(self.filled(|pixel, c| {
                    if pixel == 0 { input(value, c) } else { self.model.test_input(pixel, c) }
                }));
            }
        }
        samples
    }

    fn clip(&mut self) -> Vec<f32> {
        let around = |bound: f32| [bound.next_down(), bound, bound.next_up()];
        let clip = self.entry().clip;
        let bounds = |channel| clip.row(channel, 2).iter().flat_map(around).collect::<Vec<_>>();
        self.probed_channels().flat_map(|channel| self.probed(channel, &bounds(channel))).collect()
    }

    fn glitches(&mut self) -> Vec<f32> {
        let size = self.sample().into_iter().map(f32::abs).fold(f32::MIN_POSITIVE, f32::max);
        let values = [3.0, -10.0, 30.0, -300.0, 1e4, -1e5, 1e9, -1e20].map(|factor| factor * size);
        self.probed_channels().flat_map(|channel| self.probed(channel, &values)).collect()
    }
}

/// The last float from `inside` towards `outside` of which `holds` is true, and the next one.
fn boundary(mut inside: f32, mut outside: f32, holds: impl Fn(f32) -> bool) -> [f32; 2] {
    loop {
        let middle = inside.midpoint(outside);
        if middle == inside || middle == outside || middle.is_nan() {
            return [inside, outside];
        }
        *if holds(middle) { &mut inside } else { &mut outside } = middle;
    }
}

impl fmt::Display for Vectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Vector { input, digest, missing, .. } in &self.vectors {
            writeln!(f, "{input:<18} {digest}  {missing} missing")?;
        }
        writeln!(f, "wrote {}", self.folder.join("digests.csv").display())
    }
}
