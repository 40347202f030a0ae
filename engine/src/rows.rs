//! Every operator but the convolution, and every activation, one row at a time. Rows are
//! `[column][channel]` with channels made even; the extra channel of an odd tensor may hold anything.

use crate::arithmetic::{MARK, half, leaky_relu, look_up, prelu, saturate, shrink, tanh};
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
    let (shape, size) = (site.layer.shape, site.sources[0]);
    let (pitch, width) = (shape.paired_channels(), shape.width.into());
    let job = Row { site, row, pitch, width };
    let read = |number: usize| source(number, site.rows_read(number, row).start);
    match &site.layer.op {
        Op::Conv(_) => {}
        Op::Add { weights, shift } => job.add([read(0), read(1)], *weights, *shift, output),
        Op::Multiply { shift } => job.multiply([read(0), read(1)], *shift, output),
        Op::Identity => copy(read(0), output),
        Op::Depthwise(filter) => job.depthwise(filter, exponent, |y| source(0, y), output),
        Op::MaxPool(window) => job.max_pool(window, |y| source(0, y), output),
        Op::AveragePool { window, gain } => job.average(window, *gain, |y| source(0, y), output),
        Op::Upsample([_, across]) => {
            let (from, across) = (read(0), usize::from(*across));
            for x in 0..across {
                merge((from, pitch), (job.rest(output, x), across * pitch), pitch, |_, value| {
                    value
                });
            }
        }
        Op::DepthToSpace([down, across]) => {
            let (from, across) = (read(0), usize::from(*across).max(1));
            let (first, channels) =
                (row % usize::from(*down).max(1) * across, shape.channels.into());
            for column in 0..width {
                let start = column / across * size.paired_channels();
                let share = part(from, start + (first + column % across) * channels, channels);
                copy(share, job.rest(output, column));
            }
        }
        Op::Pad { before, border } => {
            let from = if site.rows_read(0, row).is_empty() { &[] } else { read(0) };
            job.pad(from, before[ACROSS].into(), *border, output);
        }
        Op::Resize { grids, linear } => job.resize(grids, *linear, |y| source(0, y), output),
    }
}

/// Turns a row of saturated results into a tensor of this `shape`, marks the places that the
/// activation does not take, and says whether there was none. The row may have any length.
#[cfg_attr(vector, inline(always))]
#[cfg_attr(not(vector), inline(never))]
pub(crate) fn activate(activation: Activation, shape: Shape, row: &mut [i16]) -> bool {
    let (low, high) = activation.domain().into_inner();
    if row.iter().fold(false, |outside, &value| outside | (value < low) | (value > high)) {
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
        Activation::Table(table) => map(row, |value| look_up(table.coefficients, value)),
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

    #[inline(always)]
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

    #[inline(always)]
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

    #[inline(always)]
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

    #[inline(always)]
    fn max_pool<'b>(
        &self,
        window: &Window,
        source: impl Fn(usize) -> &'b [i16],
        output: &mut [i16],
    ) {
        let ([down, across], pitch) = (window.axes(false), self.pitch);
        output.fill(i16::MIN);
        for y in down.sources(self.row, self.site.sources[0].height) {
            for x in across.reach(0) {
                // The first column whose tap lies in the source, and where.
                let stride = across.stride.max(1) as usize;
                let column = (x.min(0).unsigned_abs() as usize).div_ceil(stride);
                let x = (x + (column * stride) as i32) as usize;
                let from = source(y).get(x * pitch..).unwrap_or_default();
                merge((from, stride * pitch), (self.rest(output, column), pitch), pitch, i16::max);
            }
        }
    }

    #[inline(always)]
    fn average<'b>(
        &self,
        window: &Window,
        gain: u8,
        source: impl Fn(usize) -> &'b [i16],
        output: &mut [i16],
    ) {
        let ([down, across], size) = (window.axes(false), self.site.sources[0]);
        let rows = down.sources(self.row, size.height);
        for column in 0..self.width {
            let columns = across.sources(column, size.width);
            for first in (0..self.pitch).step_by(SUMS) {
                let (mut totals, count) = ([0i64; SUMS], SUMS.min(self.pitch - first));
                for values in rows.clone().map(&source) {
                    // A row has under 2¹⁶ values, so its sum fits 32 bits.
                    let mut sums = [0i32; SUMS];
                    for x in columns.clone() {
                        let values = part(values, x * self.pitch + first, count);
                        sums.iter_mut().zip(values).for_each(|(sum, &v)| *sum += i32::from(v));
                    }
                    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += i64::from(sum));
                }
                let slots = self.rest(output, column).iter_mut().skip(first).take(count);
                for (slot, total) in slots.zip(totals) {
                    *slot = saturate(average(total, rows.len() * columns.len(), gain));
                }
            }
        }
    }

    /// An empty row `from` stands for one of zeros.
    #[inline(always)]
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

    #[inline(always)]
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

/// Merges pixels of `pitch` values into others; each side comes with its step between pixels.
/// Pieces of a fixed width become single instructions, and `rule` must bear their overlap.
#[inline(always)]
fn merge(
    from: (&[i16], usize),
    to: (&mut [i16], usize),
    pitch: usize,
    rule: impl Fn(i16, i16) -> i16,
) {
    #[inline(always)]
    fn pieces<const N: usize>(
        (from, from_step): (&[i16], usize),
        (to, to_step): (&mut [i16], usize),
        pitch: usize,
        rule: impl Fn(i16, i16) -> i16,
    ) {
        for piece in 0..pitch.div_ceil(N) {
            let first = (piece * N).min(pitch.saturating_sub(N));
            let (mut here, mut there) = (first, first);
            while let Some(from) = from.get(here..).and_then(<[_]>::first_chunk::<N>).copied()
                && let Some(to) = to.get_mut(there..).and_then(<[_]>::first_chunk_mut::<N>)
            {
                let mut merged = *to;
                for lane in 0..N {
                    merged[lane] = rule(merged[lane], from[lane]);
                }
                *to = merged;
                (here, there) = (here + from_step, there + to_step);
            }
        }
    }
    match pitch {
        32.. if cfg!(vector) => pieces::<32>(from, to, pitch, rule),
        8.. if cfg!(vector) => pieces::<8>(from, to, pitch, rule),
        _ => pieces::<2>(from, to, pitch, rule),
    }
}

/// `copy_from_slice` without its panic.
#[inline(always)]
fn copy(from: &[i16], to: &mut [i16]) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = from);
}
