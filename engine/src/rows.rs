//! Every operator but the convolution, and every activation, one row at a time. Rows are
//! `[column][channel]` with channels made even; the extra channel of an odd tensor may hold anything.

use crate::arithmetic::{MARK, each, half, leaky_relu, look_up, prelu, saturate, shrink, tanh};
use crate::format::{Activation, Border, Depthwise, Grid, Numbers, Op, Shape, Window};
use crate::operators::{ACROSS, DOWN, Site, average, corner_weights};

/// The channels whose sums are held at once. Channels come in pairs, so two always divide them.
const SUMS: usize = if cfg!(vector) { 16 } else { 2 };

/// Writes the results of one `row` of a layer that is not a convolution, saturated to 16 bits and
/// before the activation. `source(n, y)` is row `y` of source number `n`.
#[cfg_attr(vector, inline(always))]
#[cfg_attr(not(vector), inline(never))]
pub(crate) fn results<'a>(
    site: &Site,
    row: usize,
    exponent: u32,
    source: impl Fn(usize, usize) -> &'a [i16],
    output: &mut [i16],
) {
    let shape = site.layer.shape;
    let (pitch, width) = (shape.paired_channels(), shape.width.into());
    let job = Row { site, row, pitch, width };
    let read =
        |number: usize| site.rows_read(number, row).next().map_or(&[][..], |y| source(number, y));
    let first = |y: usize| source(0, y);
    match &site.layer.op {
        Op::Conv(_) => {}
        Op::Add { weights, shift } => job.add([read(0), read(1)], *weights, *shift, output),
        Op::Multiply { shift } => job.multiply([read(0), read(1)], *shift, output),
        Op::Depthwise(filter) => job.depthwise(filter, exponent, first, output),
        Op::MaxPool(window) => job.pool(window, None, first, output),
        Op::AveragePool { window, gain } => job.pool(window, Some(*gain), first, output),
        Op::Upsample([_, across]) => job.blocks(read(0), *across, 0, 0, output),
        Op::DepthToSpace([down, across]) => {
            let share = usize::from(shape.channels);
            let start = row % usize::from(*down).max(1) * usize::from(*across) * share;
            job.blocks(read(0), *across, start, share, output);
        }
        Op::Identity => job.pad(read(0), 0, Border::Zero, output),
        Op::Pad { before, border } => job.pad(read(0), before[ACROSS].into(), *border, output),
        Op::Resize { grids, linear } => job.resize(grids, *linear, first, output),
    }
}

/// Turns a row of saturated results into a tensor of this `shape`, marks the places that the
/// activation does not take, and says whether there was none. The row may have any length.
#[cfg_attr(vector, inline(always))]
#[cfg_attr(not(vector), inline(never))]
pub(crate) fn activate(activation: Activation, shape: Shape, row: &mut [i16]) -> bool {
    let (low, high) = activation.domain().into_inner();
    let outside = |outside, &value: &i16| outside | (value < low) | (value > high);
    if !activation.saturates() && row.iter().fold(false, outside) {
        return activate_places(activation, shape, row);
    }
    #[inline(always)]
    fn map(row: &mut [i16], rule: impl Fn(i16) -> i16) {
        row.iter_mut().for_each(|value| *value = rule(*value));
    }
    match activation {
        Activation::Linear => {}
        Activation::LeakyRelu(slope) => map(row, |value| leaky_relu(value, slope)),
        Activation::Tanh => map(row, |value| tanh(value.into())),
        Activation::Clip { low, high } => map(row, |value| value.max(low).min(high)),
        Activation::Table(table) => {
            // A lone channel, as at the end of a flagger, leaves every other value unused.
            let step = if shape.channels == 1 { 2 } else { 1 };
            each(row, step, |value| *value = look_up(table.coefficients, *value));
        }
        Activation::Prelu(slopes) => {
            for place in row.chunks_mut(shape.paired_channels().max(1)) {
                for (value, &slope) in place.iter_mut().zip(slopes.bytes().as_chunks().0) {
                    *value = prelu(*value, i16::from_le_bytes(slope));
                }
            }
        }
    }
    true
}

#[inline(never)]
fn activate_places(activation: Activation, shape: Shape, row: &mut [i16]) -> bool {
    let mut clear = true;
    for place in row.chunks_mut(shape.paired_channels().max(1)) {
        let mut taken = true;
        for (channel, value) in place.iter_mut().enumerate().take(shape.channels.into()) {
            let (activated, fits) = activation.apply((*value).into(), channel);
            (*value, taken) = (activated, taken & fits);
        }
        if let (false, [first, ..]) = (taken, place) {
            (*first, clear) = (MARK, false);
        }
    }
    clear
}

/// One row to be made, of `width` places with `pitch` values each.
struct Row<'a> {
    site: &'a Site<'a>,
    row: usize,
    pitch: usize,
    width: usize,
}

impl Row<'_> {
    /// The output from `column` on.
    #[inline(always)]
    fn rest<'b>(&self, output: &'b mut [i16], column: usize) -> &'b mut [i16] {
        output.get_mut(column * self.pitch..).unwrap_or_default()
    }

    /// One place of a source row that has the layer's channels.
    #[inline(always)]
    fn place<'b>(&self, row: &'b [i16], column: usize) -> &'b [i16] {
        part(row, column * self.pitch, self.pitch)
    }

    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn add(&self, [a, b]: [&[i16]; 2], weights: Numbers<i16>, shift: u8, output: &mut [i16]) {
        let weights = weights.bytes().as_chunks::<4>().0;
        for column in 0..self.width {
            let terms = self.place(a, column).iter().zip(self.place(b, column)).zip(weights);
            for (output, ((&a, &b), &weights)) in self.rest(output, column).iter_mut().zip(terms) {
                let weights = i32::from_le_bytes(weights);
                let sum = i32::from(a) * i32::from(weights as i16) + i32::from(b) * (weights >> 16);
                *output = narrow(sum, shift);
            }
        }
    }

    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn multiply(&self, [a, b]: [&[i16]; 2], shift: u8, output: &mut [i16]) {
        let second = self.site.sources[1];
        let step = if second.width == 1 { 0 } else { second.paired_channels() };
        let product = |a: i16, b: i16| narrow(i32::from(a) * i32::from(b), shift);
        for column in 0..self.width {
            let pairs = self.rest(output, column).iter_mut().zip(self.place(a, column));
            match part(b, column * step, second.channels.into()) {
                &[b] => pairs.for_each(|(output, &a)| *output = product(a, b)),
                b => pairs.zip(b).for_each(|((output, &a), &b)| *output = product(a, b)),
            }
        }
    }

    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn depthwise<'b>(
        &self,
        filter: &Depthwise,
        exponent: u32,
        source: impl Fn(usize) -> &'b [i16],
        output: &mut [i16],
    ) {
        let ([down, across], size) = (filter.window.axes(false), self.site.sources[0]);
        let (rows, weights) = (down.taps(self.row, size.height), filter.weights.bytes());
        let weights = weights.as_chunks::<2>().0;
        for column in 0..self.width {
            let columns = across.taps(column, size.width);
            for first in (0..self.pitch).step_by(SUMS) {
                let (mut sums, count) = ([0; SUMS], SUMS.min(self.pitch - first));
                for (sum, channel) in sums.iter_mut().zip(first..) {
                    *sum = shrink(filter.bias.at(channel), exponent);
                }
                for (y, tap_row) in rows.weighted() {
                    let values = source(y);
                    for (x, tap) in columns.weighted() {
                        let tap = tap_row * across.kernel as usize + tap;
                        let weights = part(weights, tap * self.pitch + first, count);
                        let terms = part(values, x * self.pitch + first, count).iter().zip(weights);
                        for (sum, (&value, &weight)) in sums.iter_mut().zip(terms) {
                            *sum += i32::from(value) * i32::from(i16::from_le_bytes(weight));
                        }
                    }
                }
                let slots = self.rest(output, column).iter_mut().skip(first).take(count);
                slots.zip(sums).for_each(|(slot, sum)| *slot = narrow(sum, filter.shift));
            }
        }
    }

    /// The mean of each window times `2^gain`, or without a gain its largest value.
    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn pool<'b>(
        &self,
        window: &Window,
        gain: Option<u8>,
        source: impl Fn(usize) -> &'b [i16],
        output: &mut [i16],
    ) {
        let ([down, across], size) = (window.axes(false), self.site.sources[0]);
        let rows = down.sources(self.row, size.height);
        for column in 0..self.width {
            let columns = across.sources(column, size.width);
            let slots = self.rest(output, column);
            for (first, slots) in (0..self.pitch).step_by(SUMS).zip(slots.chunks_mut(SUMS)) {
                let (mut sums, mut peaks) = ([0i64; SUMS], [i16::MIN; SUMS]);
                let count = SUMS.min(self.pitch - first);
                for values in rows.clone().map(&source) {
                    for x in columns.clone() {
                        let values = part(values, x * self.pitch + first, count);
                        for ((sum, peak), &value) in sums.iter_mut().zip(&mut peaks).zip(values) {
                            (*sum, *peak) = (*sum + i64::from(value), value.max(*peak));
                        }
                    }
                }
                for ((slot, &sum), &peak) in slots.iter_mut().zip(&sums).zip(&peaks) {
                    let mean = |gain| saturate(average(sum, rows.len() * columns.len(), gain));
                    *slot = gain.map_or(peak, mean);
                }
            }
        }
    }

    /// Makes `across` places from each of the source's. Their channels start at its `first`, and
    /// then each a `share` further on.
    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn blocks(&self, from: &[i16], across: u16, first: usize, share: usize, output: &mut [i16]) {
        let (pitch, channels) =
            (self.site.sources[0].paired_channels(), self.site.layer.shape.channels);
        let across = usize::from(across).max(1);
        for column in 0..self.width {
            let start = column / across * pitch + first + column % across * share;
            copy(part(from, start, channels.into()), self.rest(output, column));
        }
    }

    /// An empty row `from` stands for one of zeros.
    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn pad(&self, from: &[i16], before: i32, border: Border, output: &mut [i16]) {
        let (size, mut column) = (self.site.sources[0].width, 0);
        while column < self.width {
            let position = column as i32 - before;
            let inside = (0..size.into()).contains(&position);
            let places = if inside { usize::from(size) - position as usize } else { 1 };
            let (to, count) = (self.rest(output, column), places * self.pitch);
            match border.position(position, size).filter(|_| !from.is_empty()) {
                Some(x) => copy(part(from, x * self.pitch, count), to),
                None => to.iter_mut().take(count).for_each(|value| *value = 0),
            }
            column += places;
        }
    }

    #[cfg_attr(vector, inline(always))]
    #[cfg_attr(not(vector), inline(never))]
    fn resize<'b>(
        &self,
        grids: &[Grid; 2],
        linear: bool,
        source: impl Fn(usize) -> &'b [i16],
        output: &mut [i16],
    ) {
        let size = self.site.sources[0];
        let (y, down) = grids[DOWN].locate(self.row, size.height, linear);
        let (upper, lower) = (source(y), source(y + usize::from(down > 0)));
        for column in 0..self.width {
            let (left, across) = grids[ACROSS].locate(column, size.width, linear);
            let right = left + usize::from(across > 0);
            let weigh = |[p, q]: [i32; 2], (&a, &b): (&i16, &i16)| p * a as i32 + q * b as i32;
            let pairs = |row| self.place(row, left).iter().zip(self.place(row, right));
            let [above, below] = corner_weights(down, across);
            let corners = pairs(upper).zip(pairs(lower));
            for (output, (upper, lower)) in self.rest(output, column).iter_mut().zip(corners) {
                *output = narrow(weigh(above, upper) + weigh(below, lower), 14);
            }
        }
    }
}

/// `count` values from `start`; none if they are not all there.
#[inline(always)]
fn part<T>(values: &[T], start: usize, count: usize) -> &[T] {
    values.get(start..start + count).unwrap_or_default()
}

/// A sum that has room for its rounding half, rescaled and saturated.
#[inline(always)]
fn narrow(sum: i32, shift: u8) -> i16 {
    saturate((sum + half(shift)).wrapping_shr(shift.into()))
}

/// Copies what both have room for.
#[cfg_attr(vector, inline(always))]
#[cfg_attr(not(vector), inline(never))]
pub(crate) fn copy<T: Copy>(from: &[T], to: &mut [T]) {
    let length = from.len().min(to.len());
    if let (Some(from), Some(to)) = (from.get(..length), to.get_mut(..length)) {
        to.copy_from_slice(from);
    }
}
