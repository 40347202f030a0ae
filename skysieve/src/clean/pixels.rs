//! Per-pixel models: the sky streams through in blocks, so memory does not grow with nside.

use std::cell::RefCell;

use rayon::prelude::*;

use super::Network;
use super::bands::Band;
use crate::card::Separation;
use crate::{Progress, Result};

/// Pixels that one task reads and runs: its channels stay in the core's cache.
pub const BLOCK: usize = 8 * sky::fits::MapWriter::ROW;
/// Blocks for each thread between two hand-overs to the sink.
const BLOCKS_PER_THREAD: usize = 16;

/// The inputs of a per-pixel run.
pub struct Stream<'a> {
    pub maps: &'a Separation,
    pub bands: &'a [Band<'a>],
    pub cut: Option<&'a [bool]>,
    pub network: &'a dyn Network,
}

impl Stream<'_> {
    /// Gives `sink` each block's output planes in order, while the next blocks are computed.
    /// Returns the number of pixels withheld although their inputs were there.
    pub fn run(
        &self,
        sink: &mut (dyn FnMut(&[&[f32]]) -> Result<()> + Send),
        progress: &dyn Progress,
    ) -> Result<usize> {
        let (pixels, outputs) = (self.bands[0].grid.pixels(), self.maps.stokes_out.len());
        let wave = BLOCK * BLOCKS_PER_THREAD * rayon::current_num_threads().min(16);
        let mut drain = |ready: &[f32]| {
            let mut blocks = ready.chunks(outputs * BLOCK);
            blocks.try_for_each(|block| {
                sink(&block.chunks(block.len() / outputs).collect::<Vec<_>>())
            })
        };
        let (mut ready, mut next, mut out_of_range) = (Vec::new(), Vec::new(), 0);
        for first in (0..pixels).step_by(wave) {
            progress.step("cleaning", first, pixels)?;
            next.resize(outputs * wave.min(pixels - first), 0.0);
            let blocks = next.par_chunks_mut(outputs * BLOCK).with_max_len(1).enumerate();
            let compute = || {
                blocks.map(|(at, out)| self.block(first + at * BLOCK, out)).sum::<Result<usize>>()
            };
            let (drained, withheld) = rayon::join(|| drain(&ready), compute);
            out_of_range += drained.and(withheld)?;
            std::mem::swap(&mut ready, &mut next);
        }
        drain(&ready)?;
        progress.step("cleaning", pixels, pixels)?;
        Ok(out_of_range)
    }

    fn block(&self, first: usize, output: &mut [f32]) -> Result<usize> {
        // Taken, not borrowed: a network that uses the thread pool may start another block here.
        thread_local!(static INPUT: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
        let (maps, mut input) = (self.maps, INPUT.take());
        let len = output.len() / maps.stokes_out.len();
        input.resize(len * maps.channels(), 0.0);
        self.read(first, len, &mut input)?;
        self.network.run_planes(len, &input, output)?;
        scale(output, maps.unit.in_uk_cmb(maps.target.ghz)? * maps.output_scale);
        let withheld = (0..len).filter(|&at| output[at].is_nan());
        let had_input = |&at: &usize| !input[at..].iter().step_by(len).any(|value| value.is_nan());
        let any_withheld = output[..len].iter().fold(false, |any, value| any | value.is_nan());
        let out_of_range = if any_withheld { withheld.filter(had_input).count() } else { 0 };
        INPUT.set(input);
        Ok(out_of_range)
    }

    /// Fills the network's input planes.
    fn read(&self, first: usize, len: usize, input: &mut [f32]) -> Result<()> {
        let maps = self.maps;
        let mut channels: Vec<_> = input.chunks_mut(len).collect();
        for (at, band) in self.bands.iter().enumerate() {
            let take = |stokes| std::mem::take(&mut channels[maps.channel(at, stokes)]);
            let mut planes: Vec<_> = (0..maps.stokes_in.len()).map(take).collect();
            band.read(first, &mut planes)?;
            let factor = maps.input_scale / maps.unit.in_uk_cmb(Some(maps.bands[at].ghz))?;
            planes.into_iter().for_each(|plane| scale(plane, factor));
        }
        // One missing channel is enough for the network to withhold a pixel.
        for (value, &cut) in
            input.iter_mut().zip(self.cut.map_or(&[][..], |cut| &cut[first..first + len]))
        {
            *value = if cut { f32::NAN } else { *value };
        }
        Ok(())
    }
}

fn scale(values: &mut [f32], factor: f64) {
    if factor != 1.0 {
        sky::calibrate(values, factor, None);
    }
}
