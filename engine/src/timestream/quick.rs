//! The two ends of a stream while nothing is missing or out of range, in loops that a compiler puts
//! on vectors. Each says whether that was so; if not, [`series`](super::series) does it again.

use super::series::{Samples, Series};
use crate::arithmetic::{MARK, UNSEEN, in_range, round};
use crate::format::{Entry, Exit};

/// The steps of one channel that are converted at once.
const STEPS: usize = 128;

/// Sets each of `to` from every `stride`th of `from`.
#[inline(always)]
fn gather<T: Copy + Into<f32>>(from: &[T], stride: usize, to: &mut [f32]) {
    match stride {
        1 => to.iter_mut().zip(from).for_each(|(to, &from)| *to = from.into()),
        _ => to.iter_mut().enumerate().for_each(|(step, to)| *to = from[step * stride].into()),
    }
}

pub(super) fn enter(
    entry: &Entry,
    (input, first): (Series<Samples>, usize),
    tensor: &mut [i16],
) -> bool {
    let (pitch, mut ordinary) = (entry.shape.paired_channels(), true);
    let (mut inputs, mut values) = ([0.0; STEPS], [0; STEPS]);
    for (places, first) in tensor.chunks_mut(STEPS * pitch).zip((first..).step_by(STEPS)) {
        let inputs = &mut inputs[..places.len() / pitch];
        for channel in 0..entry.offset.len() {
            let start = first * input.step_stride + channel * input.channel_stride;
            match input.values {
                Samples::Floats(all) => gather(&all[start..], input.step_stride, inputs),
                Samples::Counts(all) => gather(&all[start..], input.step_stride, inputs),
            }
            let (scaling, [low, high]) = (entry.channel(channel), entry.bounds(channel));
            for (value, &input) in values.iter_mut().zip(&*inputs) {
                let raised = if input < low { low } else { input };
                let rounded = round(scaling.apply(if raised > high { high } else { raised }));
                ordinary &= in_range(rounded) & (input.abs() < -UNSEEN);
                *value = rounded as i16;
            }
            places
                .chunks_exact_mut(pitch)
                .zip(&values)
                .for_each(|(place, &value)| place[channel] = value);
        }
    }
    ordinary
}

pub(super) fn leave(
    exit: &Exit,
    tensor: &[i16],
    (output, first): (&mut Series<&mut [f32]>, usize),
) -> bool {
    let (pitch, mut ordinary) = (exit.scale.len().next_multiple_of(2), true);
    let (mut values, mut outputs) = ([0; STEPS], [0.0; STEPS]);
    for (places, first) in tensor.chunks(STEPS * pitch).zip((first..).step_by(STEPS)) {
        let outputs = &mut outputs[..places.len() / pitch];
        for channel in 0..exit.scale.len() {
            values
                .iter_mut()
                .zip(places.chunks_exact(pitch))
                .for_each(|(value, place)| *value = place[channel]);
            let scaling = exit.channel(channel);
            for (output, &value) in outputs.iter_mut().zip(&values) {
                *output = scaling.restore(value, 0);
                ordinary &= output.is_finite() & (value != MARK);
            }
            let to =
                &mut output.values[first * output.step_stride + channel * output.channel_stride..];
            match output.step_stride {
                1 => to[..outputs.len()].copy_from_slice(outputs),
                stride => outputs.iter().enumerate().for_each(|(step, &y)| to[step * stride] = y),
            }
        }
    }
    ordinary
}
