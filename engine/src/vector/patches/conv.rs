//! The loops of a convolution.
//!
//! Outputs are cut into rectangles whose windows all lose the same taps to the padding. Within one,
//! any pixels can share a tile, and no padding is ever multiplied.

use core::ops::Range;

use super::panels::{Panels, advance, period};
use super::share;
use super::tile::{Source, Tile};
use crate::Threads;
use crate::format::MAX_SOURCES;
use crate::geometry::clip;
use crate::overflow::stretch;
use crate::plan::Sources;
use crate::vector::simd::Simd;

/// The source values under one band of rows, which every panel reads in turn from the second-level
/// cache.
const BAND_VALUES: usize = 96 << 10;
/// Jobs for each thread, so that none waits long for the last.
const JOBS: usize = 16;

/// The output tensor, of which each job writes its own part.
#[derive(Clone, Copy)]
struct Output(*mut i16);

// SAFETY: jobs differ in band, phase or group, and so never write the same value.
unsafe impl Sync for Output {}

/// What is known of a patch when a layer starts.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    pub exponent: u32,
    /// No value of the layer's sources is larger.
    pub peak: u16,
}

/// Fills `output`, and returns the largest size of the results that must be in range.
pub(super) fn run<S: Simd>(
    simd: S,
    panels: &Panels,
    packed: &[i32],
    patch: Patch,
    tensors: &Sources<i16>,
    output: &mut [i16],
    threads: &dyn Threads,
) -> u16 {
    let (network, layer) = (panels.network, panels.layer);
    let size = network.source(layer);
    let mut sources = [Source::default(); MAX_SOURCES];
    for (source, &tensor) in sources.iter_mut().zip(&layer.sources) {
        let pairs = network.tensor(tensor.into()).paired_channels() / 2;
        *source = Source {
            words: &bytemuck::cast_slice(tensors.get(tensor))[..size.pixels() * pairs],
            pairs,
        };
    }
    let output = Output(output[..layer.shape.pixels() * panels.pitch].as_mut_ptr());
    let layer = Convolution {
        simd,
        panels,
        packed,
        patch,
        sources: &sources[..layer.sources.len()],
        output,
    };

    let count = panels.phases * panels.groups;
    let rows = usize::from(panels.layer.shape.height).div_ceil(period(panels.down));
    let for_cache = (size.pixels() * 2 * panels.pairs).div_ceil(BAND_VALUES);
    let for_threads = (JOBS * (threads.count() - 1)).div_ceil(count);
    // A band shorter than a tile would leave the tiles at the left and right edges part empty.
    let bands = for_cache.max(for_threads).min(rows / S::TILE).max(1);
    let band = rows.div_ceil(bands).next_multiple_of(if bands > 1 { S::TILE } else { 1 });
    let job = |job: usize| {
        let (first, panel) = (job / count * band, job % count);
        layer.band(first..first + band, panel / panels.groups, panel % panels.groups)
    };
    share(threads, 0..rows.div_ceil(band) * count, &job, u16::max)
}

struct Convolution<'a, S: Simd> {
    simd: S,
    panels: &'a Panels<'a>,
    packed: &'a [i32],
    patch: Patch,
    sources: &'a [Source<'a>],
    output: Output,
}

impl<S: Simd> Convolution<'_, S> {
    /// Computes one group of every period, in the rows of one phase that have these numbers.
    fn band(&self, band: Range<usize>, phase: usize, group: usize) -> u16 {
        let panels = self.panels;
        let (size, shape) = (panels.network.source(panels.layer), panels.layer.shape);
        let (panel, (words, run)) =
            (panels.panel(phase, group), panels.packed(self.packed, phase, group));
        let (bias, weights) = words.split_at(panels.blocking.lanes.into());
        let run = stretch(run, self.patch.peak).min(weights.len() / bias.len());
        let (phases, pixels) = (period(panels.down), usize::from(panels.blocking.period));
        let (down, across) = (advance(panels.down, phases), advance(panels.across, pixels));
        let (row_values, period_values) =
            (usize::from(shape.width) * panels.pitch, pixels * panels.pitch);
        let rows = band.start..band.end.min((usize::from(shape.height) - phase).div_ceil(phases));
        let periods = 0..(row_values - panel.values.start).div_ceil(period_values);
        let filled =
            |n: usize| panel.values.len().min(row_values - n * period_values - panel.values.start);

        let mut peak = bytemuck::Zeroable::zeroed();
        for (rows, taps_down) in alike(rows, |n| taps(&panel.rows, n * down, size.height)) {
            let kind = |n| (taps(&panel.columns, n * across, size.width), filled(n));
            for (periods, (taps_across, filled)) in alike(periods.clone(), kind) {
                // Without taps nothing is read, wherever these point.
                let top = panel.rows.start + (rows.start * down + taps_down.start) as i32;
                let left =
                    panel.columns.start + (periods.start * across + taps_across.start) as i32;
                let width = usize::from(size.width);
                let first =
                    (rows.start * phases + phase) * row_values + periods.start * period_values;
                let tile = Tile {
                    simd: self.simd,
                    sources: self.sources,
                    source_width: width,
                    source_start: top.max(0) as usize * width + left.max(0) as usize,
                    source_steps: [down * width, across],
                    output: self.output.0.wrapping_add(first + panel.values.start),
                    output_steps: [phases * row_values, period_values],
                    filled,
                    bias,
                    weights,
                    panel: [panel.rows.len(), panel.columns.len()],
                    rows: if taps_across.is_empty() { 0..0 } else { taps_down.clone() },
                    columns: taps_across,
                    run,
                    shift: panels.conv.shift,
                    exponent: self.patch.exponent,
                    activation: panels.layer.activation,
                };
                // SAFETY: `taps` keeps every window of the rectangle inside the sources and the
                // panel, and `rows`, `periods` and `filled` keep its outputs inside this job's part.
                unsafe { tile.cover(rows.len(), periods.len(), &mut peak) };
            }
        }
        bytemuck::cast_slice(&[peak]).iter().copied().fold(0, u16::max)
    }
}

/// Which of a panel's positions, counted from its first, lie in the source once moved by `offset`.
fn taps(positions: &Range<i32>, offset: usize, size: u16) -> Range<usize> {
    let first = positions.start + offset as i32;
    let inside = clip(first..positions.end + offset as i32, size);
    if inside.is_empty() {
        return 0..0;
    }
    (inside.start as i32 - first) as usize..(inside.end as i32 - first) as usize
}

/// Cuts `all` into stretches of one kind.
fn alike<K: PartialEq>(
    mut all: Range<usize>,
    kind: impl Fn(usize) -> K,
) -> impl Iterator<Item = (Range<usize>, K)> {
    core::iter::from_fn(move || {
        let start = all.next()?;
        let first = kind(start);
        all.start = all.clone().find(|&n| kind(n) != first).unwrap_or(all.end);
        Some((start..all.start, first))
    })
}
